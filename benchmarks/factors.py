"""Our lightfm and fm against the LightFM package, and hvacf-plus against ALS, on amazon-clothing and one thread."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from lightfm import LightFM
from scipy import sparse
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from benchmarks.holdout import Accuracy, HoldoutEvaluator
from benchmarks.nights import ALS_GRID, fit_als
from benchmarks.public_datasets import hold_out_newest
from benchmarks.timing import time_call
from hvacf.config import load_settings
from hvacf.models.factory import MODEL_CLASSES
from hvacf.retrieval.embedders.vocabulary import Vocabulary
from hvacf.training.model_selection import ModelSelector
from hvacf.training.trainer import Trainer

LIGHTFM_OPTIONS = {"no_components": 64, "loss": "warp", "item_alpha": 1e-4, "user_alpha": 1e-4, "max_sampled": 30}
LIGHTFM_EPOCH_COUNT = 25
EVALUATIONS_PER_PASS = 8


def to_32_bit_csr(matrix: sparse.sparray) -> sparse.csr_matrix:
    """Return `matrix` with int32 indices and float32 values, the only types that the LightFM package accepts."""
    csr = matrix.tocsr()
    indices, offsets = sparse.safely_cast_index_arrays(csr, np.int32)
    return sparse.csr_matrix((csr.data, indices, offsets), csr.shape, np.float32)


def evaluate_lightfm_package(evaluator: HoldoutEvaluator, with_titles: bool) -> tuple[Accuracy, float]:
    """Return the package's accuracy and fit time in seconds, with ids, tags and if `with_titles` titles as features."""
    items = evaluator.dataset.items
    ignored_columns = [] if with_titles else ["title"]
    token_weights = Vocabulary.fit(items.attributes, 2, ignored_columns).compute_weights(items.attributes)
    item_features = to_32_bit_csr(sparse.hstack([sparse.eye(len(items)), normalize(token_weights)]))
    interactions = to_32_bit_csr(evaluator.dataset.users.interactions.to_csr(len(items)))
    model = LightFM(**LIGHTFM_OPTIONS, random_state=0)
    fit_seconds = time_call(partial(model.fit, interactions, item_features=item_features, epochs=LIGHTFM_EPOCH_COUNT))

    _, user_embeddings = model.get_user_representations()
    item_biases, item_embeddings = model.get_item_representations(item_features)
    queries = np.pad(user_embeddings, ((0, 0), (0, 1)), constant_values=1)
    keys = np.column_stack([item_embeddings, item_biases])
    return evaluator.evaluate_vectors(queries, keys), fit_seconds


def describe_time_to_recall(evaluator: HoldoutEvaluator, model_name: str, target_recall: float) -> str:
    """Return how many passes over the interactions and how long `model_name` trains to reach `target_recall`.

    The time covers building the model, its steps and one export, but not the evaluations.
    """
    epoch_size = len(evaluator.dataset.users.interactions.item_indices) // EVALUATIONS_PER_PASS
    overrides = [f"model.name={model_name}", f"model.epoch_purchases={epoch_size}", "model.min_steps=1"]
    settings = load_settings(overrides=overrides)
    start_time = time.perf_counter()
    trainer = Trainer(MODEL_CLASSES[model_name], evaluator.dataset, settings)
    train_seconds = time.perf_counter() - start_time
    for epoch_count in range(1, settings.model.max_epochs * EVALUATIONS_PER_PASS + 1):
        train_seconds += time_call(trainer.run_epoch)
        start_time = time.perf_counter()
        embedder = trainer.model.export_embedder()
        export_seconds = time.perf_counter() - start_time
        if evaluator.evaluate_embedder(embedder).recall >= target_recall:
            pass_count = epoch_count / EVALUATIONS_PER_PASS
            return f"reaches recall {target_recall} in {pass_count} passes and {train_seconds + export_seconds:.1f} s"
    return f"never reaches recall {target_recall}"


def compare_with_lightfm_package(evaluator: HoldoutEvaluator) -> None:
    """Print the accuracy and time of the package and of our lightfm and fm under `evaluator`."""
    target_recall = 0.0
    for with_titles in (False, True):
        accuracy, fit_seconds = evaluate_lightfm_package(evaluator, with_titles)
        print(f"the LightFM package, {'with' if with_titles else 'without'} titles: {accuracy}, {fit_seconds:.1f} s")
        target_recall = max(target_recall, accuracy.recall)
    for model_name in ("lightfm", "fm"):
        start_time = time.perf_counter()
        selector = ModelSelector(load_settings(overrides=[f"model.name={model_name}"]))
        embedder = selector.fit_model(hold_out_newest(evaluator.dataset, 0.1)).embedder
        fit_seconds = time.perf_counter() - start_time
        print(
            f"{model_name}: {evaluator.evaluate_embedder(embedder)}, {fit_seconds:.1f} s with validation; "
            f"{describe_time_to_recall(evaluator, model_name, target_recall)}"
        )


def compare_with_als(evaluator: HoldoutEvaluator) -> None:
    """Print the fit time of implicit's ALS, and the time that hvacf-plus takes to reach its recall."""
    start_time = time.perf_counter()
    model = fit_als(evaluator.dataset, ALS_GRID[0], thread_count=1)
    fit_seconds = time.perf_counter() - start_time
    target_recall = evaluator.evaluate_vectors(model.user_factors, model.item_factors).recall
    time_to_recall = describe_time_to_recall(evaluator, "hvacf-plus", target_recall)
    print(f"implicit ALS fits in {fit_seconds:.1f} s; hvacf-plus {time_to_recall}")


def run_benchmark(data_directory: Path) -> None:
    """Print both comparisons on amazon-clothing in `data_directory`."""
    evaluator = HoldoutEvaluator(data_directory, "amazon-clothing")
    torch.set_num_threads(1)
    with threadpool_limits(1):
        compare_with_lightfm_package(evaluator)
        compare_with_als(evaluator)
