"""Runs a study's trials as Spark tasks. Each task stores its outcome, so an interrupted study resumes."""

import hashlib
import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import date
from functools import lru_cache, partial
from typing import Self

import tomli_w
import torch
from threadpoolctl import threadpool_limits

from hvacf.config import Settings
from hvacf.config.settings import SparkSettings
from hvacf.data.dataset import Dataset
from hvacf.distributed import LOCAL_COMMUNICATOR
from hvacf.errors import HvacfError
from hvacf.models.factory import MODEL_CLASSES
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.spark.session import translate_spark_errors
from hvacf.pipeline.spark.tables import SparkTables
from hvacf.pipeline.triplets import INPUT_TABLES, run_triplets
from hvacf.storage import Location
from hvacf.study.figures import render_figures
from hvacf.study.plan import FULL_SEARCH_SPACE, QUICK_SEARCH_SPACE, StudyPlan
from hvacf.study.results import TrialOutcome, decode_outcome, encode_outcome
from hvacf.study.split import TemporalSplit
from hvacf.study.summary import DatasetStatistics
from hvacf.study.tables import describe_method, render_csv_files, render_study_markdown, render_tuning_markdown
from hvacf.study.trial import Trial
from hvacf.training.loader import read_triplets
from hvacf.warehouse.registry.stage_log import read_stage_results
from hvacf.warehouse.registry.stage_results import TripletsResult
from hvacf.warehouse.tables import IMAGE_FEATURES, TRIPLETS
from hvacf.warehouse.warehouse import Warehouse

POLL_INTERVAL_SECONDS = 1

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyContext:
    """Everything that a Spark task needs to run a trial."""

    warehouse: Warehouse  # with pinned table versions
    settings: Settings
    run_date: date
    cutoff_micros: int
    split_mode: str

    @classmethod
    def from_run_context(cls, context: RunContext, split_mode: str) -> Self:
        """Return the context of a study with `split_mode`, after writing the triplets of `context` if out of date."""
        warehouse = context.warehouse
        triplets_result = read_stage_results(warehouse, TripletsResult).get(context.run_date)
        if not triplets_result or not _are_triplets_current(context, triplets_result):
            triplets_result = run_triplets(replace(context, stored_sections=()))
        table_versions = triplets_result.table_versions | warehouse.get_versions(IMAGE_FEATURES)
        settings = context.settings.model_copy(update={"spark": SparkSettings()})
        return cls(
            warehouse.pin_versions(table_versions), settings, context.run_date, context.cutoff_micros, split_mode
        )

    def __hash__(self) -> int:
        return hash((self.run_date, self.split_mode))

    @property
    def directory(self) -> Location:
        """The study's directory, named by a hash of everything besides the trial that an outcome depends on.

        A study resumes by this name, so the `repr` of the hashed values must not change.
        """
        identity = (
            self.warehouse.get_versions(*INPUT_TABLES, IMAGE_FEATURES),
            self.cutoff_micros,
            self.split_mode,
            self.settings.data,
            self.settings.seed,
            self.settings.train.validation_customers,
        )
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
        return self.warehouse.root / "studies" / f"{self.run_date}-{digest}"

    def read_dataset(self) -> Dataset:
        """Return the dataset of the run date's triplets."""
        product_column = self.settings.data.product_column
        triplets = read_triplets(
            self.warehouse, self.run_date, self.cutoff_micros, product_column, "arrow", LOCAL_COMMUNICATOR
        )
        return triplets.dataset

    def split_dataset(self, dataset: Dataset) -> TemporalSplit:
        """Return the training, validation and test periods of `dataset`."""
        validation_user_count = self.settings.train.validation_customers
        return TemporalSplit.from_dataset(dataset, self.split_mode, validation_user_count, self.settings.seed)


@translate_spark_errors()
def run_study(
    context: RunContext, model_names: Sequence[str], split_mode: str, quick: bool, output: str | None
) -> tuple[Location, str]:
    """Compare `model_names`, or all models if it is empty, and return the file `study.md` and its text.

    `split_mode` is "global" or "per-customer", and `quick` reduces the search space. The tables and figures are
    written to the directory `output`, by default the study's own.
    """
    plan, study_context, statistics = _prepare_study(context, model_names, split_mode, quick)
    summary = plan.compare_models(list(dict.fromkeys(model_names or MODEL_CLASSES)))
    method_description = describe_method(study_context.run_date, split_mode, plan.search_space)
    markdown = render_study_markdown(summary, statistics, method_description)
    files = render_csv_files(summary, statistics) | render_figures(summary) | {"study.md": markdown.encode()}
    output_directory = Location.from_uri(output) if output else study_context.directory
    for file_name, content in files.items():
        (output_directory / file_name).write_bytes(content)
    return output_directory / "study.md", markdown


@translate_spark_errors()
def tune_model(
    context: RunContext, model_name: str, split_mode: str, quick: bool, output: str | None
) -> tuple[Location, str]:
    """Search the grid of `model_name`, and return a settings file and the grid as Markdown.

    The file holds the settings of `context` with the best point as its model. The other parameters are those of
    `run_study`.
    """
    plan, study_context, _ = _prepare_study(context, [model_name], split_mode, quick)
    tuning = plan.tune_model(model_name)
    best_settings = tuning.best_settings
    settings = context.settings.model_dump(mode="json", exclude_defaults=True, exclude={"spark": {"conf"}})
    settings["model"] = {
        "name": model_name,
        "learning_rate": best_settings.learning_rate,
        "weight_decay": best_settings.weight_decay,
        **best_settings.model_dump(mode="json", exclude_defaults=True),
    }
    output_directory = Location.from_uri(output) if output else study_context.directory
    settings_file = output_directory / f"{model_name}.toml"
    settings_file.write_bytes(tomli_w.dumps(settings).encode())
    return settings_file, render_tuning_markdown(tuning, MODEL_CLASSES[model_name].selection_metric)


def _prepare_study(
    context: RunContext, model_names: Sequence[str], split_mode: str, quick: bool
) -> tuple[StudyPlan, StudyContext, DatasetStatistics]:
    for model_name in model_names:
        if model_name not in MODEL_CLASSES:
            raise HvacfError(f"there is no model {model_name!r}: choose among {', '.join(MODEL_CLASSES)}")
    # Fix the date, which events ingested during the study would otherwise move.
    context = context.with_date(context.run_date)
    study_context = StudyContext.from_run_context(context, split_mode)
    dataset = study_context.read_dataset()
    statistics = DatasetStatistics.from_split(dataset, study_context.split_dataset(dataset))
    plan = StudyPlan(
        context.settings,
        QUICK_SEARCH_SPACE if quick else FULL_SEARCH_SPACE,
        has_images=statistics.train_image_count > 0,
        run_trials=partial(_run_trials, context, study_context),
    )
    return plan, study_context, statistics


def _are_triplets_current(context: RunContext, result: TripletsResult) -> bool:
    """Return whether the triplets of `result` still exist, and match the inputs and settings of `context`."""
    warehouse = context.warehouse
    return (
        result.cutoff_micros == context.cutoff_micros
        and result.data_settings.model_dump() == context.settings.data.model_dump()
        and warehouse.get_versions(*INPUT_TABLES).items() <= result.table_versions.items()
        and bool(warehouse.list_files(TRIPLETS, context.run_date))
    )


def _run_trials(
    context: RunContext, study_context: StudyContext, trials: list[Trial], description: str
) -> dict[str, TrialOutcome]:
    """Run those of `trials` that have no stored outcome, and return the outcomes of all by `Trial.key`."""
    trials_directory = study_context.directory / "trials"
    trials_by_file_name = {_get_file_name(trial): trial for trial in trials}

    def list_pending_trials() -> list[Trial]:
        stored_names = {entry.base_name for entry in trials_directory.list_entries()}
        return [trial for file_name, trial in trials_by_file_name.items() if file_name not in stored_names]

    pending_trials = list_pending_trials()
    task_count = len(pending_trials)
    logger.info("study, %s: %d of %d trials to run", description, task_count, len(trials_by_file_name))
    if pending_trials:
        tasks = SparkTables.from_context(context).spark.sparkContext.parallelize(pending_trials, task_count)
        spark_job: Future[None] = ThreadPoolExecutor(1).submit(tasks.foreach, partial(_run_task, study_context))
        for task_index in context.track_progress(range(task_count), f"{description}: {task_count} trials"):
            while not spark_job.done() and task_count - len(list_pending_trials()) <= task_index:
                time.sleep(POLL_INTERVAL_SECONDS)
        spark_job.result()
    return {
        trial.key: decode_outcome((trials_directory / file_name).read_bytes())
        for file_name, trial in trials_by_file_name.items()
    }


def _run_task(study_context: StudyContext, trial: Trial) -> None:
    """Run `trial` in a Spark worker, and store its outcome."""
    outcome = trial.evaluate_model(_load_worker_split(study_context), study_context.settings)
    outcome_file = study_context.directory / "trials" / _get_file_name(trial)
    outcome_file.write_bytes(encode_outcome(outcome, trial.model_settings))


@lru_cache(maxsize=1)
def _load_worker_split(study_context: StudyContext) -> TemporalSplit:
    """Return the split, read once per Spark worker. Limit the worker to one thread, as Spark runs one per core."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    return study_context.split_dataset(study_context.read_dataset())


def _get_file_name(trial: Trial) -> str:
    return f"{trial.key}.json"
