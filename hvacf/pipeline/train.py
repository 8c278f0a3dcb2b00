"""The train stage: fits a model to the run date's triplets and saves it. A single worker does not need Spark."""

import os
from contextlib import nullcontext
from datetime import date, timedelta
from importlib.util import find_spec

from hvacf.config.settings import SparkSettings, TrainSettings
from hvacf.distributed import LOCAL_COMMUNICATOR
from hvacf.errors import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.stage import record_result
from hvacf.warehouse import tables
from hvacf.warehouse.registry.model_log import filter_approved, read_decisions
from hvacf.warehouse.registry.stage_log import read_stage_results
from hvacf.warehouse.registry.stage_results import TrainResult, TripletsResult


def require_training_packages(settings: TrainSettings) -> None:
    """Raise HvacfError if the reader or the engine in `settings` needs a package that is not installed."""
    if settings.reader == "petastorm" and not find_spec("petastorm"):
        raise HvacfError("petastorm is not installed: run `pip install petastorm==0.12.1`, or set train.reader=arrow")
    if settings.workers > 1 and settings.engine == "horovod" and not find_spec("horovod"):
        raise HvacfError("horovod is not installed: run `make horovod`, or set train.engine=torch")


def get_training_lock_name(run_date: date) -> str:
    """Return the name of the lock that is held while the model of `run_date` is trained."""
    return f"train-{run_date}"


def run_train(context: RunContext) -> TrainResult | None:
    """Train and save the model of the run date in `context`. Under horovodrun, ranks other than 0 return None."""
    require_training_packages(context.settings.train)  # before the run date is resolved, which needs stored events
    return _train_model(context)


@record_result(TrainResult)
def _train_model(context: RunContext) -> TrainResult | None:
    warehouse = context.warehouse
    train_settings = context.settings.train
    triplets = _read_triplets_result(context)
    from hvacf.training.backends import HorovodCommunicator  # torch takes seconds to import
    from hvacf.training.worker import TrainingTask

    # The default `spark` section replaces the command's, because spark.conf may hold credentials.
    settings = context.settings.model_copy(update={"data": triplets.data_settings, "spark": SparkSettings()})
    task = TrainingTask(
        warehouse=warehouse.pin_versions(triplets.table_versions | warehouse.get_versions(tables.IMAGE_FEATURES)),
        settings=settings,
        run_date=context.run_date,
        cutoff_micros=triplets.cutoff_micros,
        warm_start_version=_find_warm_start_version(context),
    )
    lock = warehouse.lock_tables(get_training_lock_name(context.run_date)) if context.is_leader else nullcontext()
    with lock:
        if "HOROVOD_RANK" in os.environ:  # started by horovodrun
            return task.run_worker(HorovodCommunicator(train_settings), context.track_progress)
        if train_settings.workers == 1:
            return task.run_worker(LOCAL_COMMUNICATOR, context.track_progress)
        from hvacf.pipeline.spark.launcher import run_on_executors
        from hvacf.pipeline.spark.tables import SparkTables

        return run_on_executors(SparkTables.from_context(context).spark, train_settings, task.run_worker)


def _read_triplets_result(context: RunContext) -> TripletsResult:
    """Return the run date's result of the triplets stage, or raise HvacfError if it or its files are missing."""
    run_date = context.run_date
    result = read_stage_results(context.warehouse, TripletsResult).get(run_date)
    if not result or not context.warehouse.pin_versions(result.table_versions).list_files(tables.TRIPLETS, run_date):
        raise HvacfError(f"there are no triplets for {run_date}: run `hvacf triplets` first")
    return result


def _find_warm_start_version(context: RunContext) -> str | None:
    """Return the newest approved model of an earlier date, if there is one and `train.warm_start` is set."""
    if not context.settings.train.warm_start:
        return None
    approved = filter_approved(read_decisions(context.warehouse), context.run_date - timedelta(days=1))
    return approved[-1].model_version if approved else None
