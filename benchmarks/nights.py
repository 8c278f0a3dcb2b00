"""`hvacf run` on each public dataset: time, memory, and accuracy against popularity and implicit's ALS."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.commands import profile_pipeline, read_validation_report
from benchmarks.holdout import Accuracy, HoldoutEvaluator
from benchmarks.public_datasets import CUTOFF_DATES, find_input_files
from hvacf.data.dataset import Dataset
from hvacf.retrieval.evaluation import HALF_LIVES


class AlsSettings(NamedTuple):
    """Hyperparameters of implicit's ALS."""

    factors: int
    alpha: float
    regularization: float


ALS_GRID = [AlsSettings(192, 40, 100), AlsSettings(192, 40, 300), AlsSettings(64, 20, 100)]


def fit_als(dataset: Dataset, settings: AlsSettings, thread_count: int = 0) -> AlternatingLeastSquares:
    """Return implicit's ALS with `settings`, fitted to `dataset` on `thread_count` threads, or on all cores if 0."""
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(**settings._asdict(), num_threads=thread_count, random_state=0)
        model.fit(sparse.csr_matrix(dataset.users.interactions.to_csr(len(dataset.items))), show_progress=False)
    return model


def evaluate_baselines(evaluator: HoldoutEvaluator) -> dict[str, Accuracy]:
    """Return each baseline's best accuracy under `evaluator`. Tuning on the test period biases these upwards."""
    dataset = evaluator.dataset
    counts = dataset.items.counts
    constant_queries = np.ones((len(dataset.users), 1))
    trends = (counts.compute_trend(half_life) for half_life in HALF_LIVES)
    als_models = (fit_als(dataset, settings) for settings in ALS_GRID)
    return {
        "best sellers": evaluator.evaluate_vectors(constant_queries, counts.total[:, None]),
        "trending": max(evaluator.evaluate_vectors(constant_queries, trend[:, None]) for trend in trends),
        "implicit ALS": max(evaluator.evaluate_vectors(model.user_factors, model.item_factors) for model in als_models),
    }


def run_at_cutoff(data_directory: Path, dataset_name: str, warehouse_uri: str, *overrides: str) -> str:
    """Run the pipeline on `dataset_name` at its cutoff with `overrides`, and describe its cost and validation AUC."""
    options = [f"--date={CUTOFF_DATES[dataset_name]}", *(f"--set={override}" for override in overrides)]
    usage = profile_pipeline(warehouse_uri, find_input_files(data_directory, dataset_name), *options)
    validation = read_validation_report(warehouse_uri)
    if not validation:
        return usage
    return f"{usage}, validation AUC {validation.model.auc:.3f}, best sellers {validation.best_sellers.auc:.3f}"


def run_benchmark(data_directory: Path) -> None:
    """Print the results of the pipeline and the baselines for each public dataset in `data_directory`."""
    for dataset_name in CUTOFF_DATES:
        evaluator = HoldoutEvaluator(data_directory, dataset_name)
        model_names = ["hvacf-plus", "hvacf"] if dataset_name == "amazon-clothing" else ["hvacf-plus"]
        for model_name in model_names:
            with tempfile.TemporaryDirectory() as warehouse_uri:
                usage = run_at_cutoff(data_directory, dataset_name, warehouse_uri, f"model.name={model_name}")
                print(f"{dataset_name}, {model_name}: {evaluator.evaluate_warehouse(warehouse_uri)}; {usage}")
        for baseline_name, accuracy in evaluate_baselines(evaluator).items():
            print(f"{dataset_name}, {baseline_name}: {accuracy}")
