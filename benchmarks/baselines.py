"""Our BPRMF against implicit's BPR, and our VBPR against Cornac's, on the study's split and one thread."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from pathlib import Path

import cornac
import numpy as np
import torch
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.amazon_women import generate_amazon_women
from benchmarks.public_datasets import read_dataset
from benchmarks.simulated_events import build_simulated_dataset
from benchmarks.timing import measure_median_seconds, time_call
from hvacf.config import Settings, load_settings
from hvacf.data.arrays import FloatArray
from hvacf.data.dataset import Dataset
from hvacf.models.baselines.vbpr import Vbpr
from hvacf.retrieval.embedders.base import Embedder
from hvacf.retrieval.embedders.fixed import FixedEmbedder
from hvacf.study.plan import FULL_SEARCH_SPACE
from hvacf.study.results import TrialResult
from hvacf.study.split import TemporalSplit
from hvacf.study.trial import Trial
from hvacf.training.trainer import Trainer

LEARNING_RATES = (0.01, 0.001)
WEIGHT_DECAYS = (0.1, 0.01, 0.001)


def tune_hvacf_baseline(model_name: str, split: TemporalSplit) -> float:
    """Return the test AUC of our `model_name` at the grid point with the best validation score on `split`."""
    base_trial = Trial(load_settings(overrides=[f"model.name={model_name}"]).model, seed=0)
    base_trial = base_trial.override_settings(**FULL_SEARCH_SPACE.epoch_schedule)
    grid = [
        base_trial.override_settings(learning_rate=learning_rate, weight_decay=weight_decay)
        for learning_rate, weight_decay in product(LEARNING_RATES, WEIGHT_DECAYS)
    ]
    outcomes = [trial.evaluate_model(split, Settings()) for trial in grid]
    results = [outcome for outcome in outcomes if isinstance(outcome, TrialResult)]
    return max(results, key=lambda result: result.validation_score).auc


def tune_reference(
    fit_function: Callable[[Dataset, float, float, int], Embedder],
    grid: Iterable[tuple[float, float, int]],
    split: TemporalSplit,
) -> float:
    """Return the test AUC of `fit_function` at the point of `grid` with the best validation AUC on `split`.

    A point is a learning rate, a weight decay and an epoch count.
    """

    def compute_validation_auc(embedder: Embedder) -> float:
        return split.validation.compute_score(split.validation.rank_with_embedder(embedder), "auc")

    embedders = [fit_function(split.train_dataset, *point) for point in grid]
    return split.compute_test_metrics(max(embedders, key=compute_validation_auc))["auc"]


def fit_implicit_bpr(dataset: Dataset, learning_rate: float, weight_decay: float, epoch_count: int) -> Embedder:
    """Return the factors of implicit's BPR after `epoch_count` epochs on `dataset`."""
    model = BayesianPersonalizedRanking(
        50, learning_rate, weight_decay, iterations=epoch_count, num_threads=1, random_state=0
    )
    model.fit(sparse.csr_matrix(dataset.users.interactions.to_csr(len(dataset.items))), show_progress=False)
    return _create_embedder(dataset, model.user_factors, model.item_factors)


def fit_cornac_vbpr(dataset: Dataset, learning_rate: float, weight_decay: float, epoch_count: int) -> Embedder:
    """Return the factors of Cornac's VBPR after `epoch_count` epochs on `dataset`, whose items must all have images."""
    interactions = dataset.users.interactions
    images = dataset.items.images
    assert images
    user_count = len(dataset.users)
    item_count = len(dataset.items)
    user_index_map = {index: index for index in range(user_count)}
    item_index_map = {index: index for index in range(item_count)}
    ratings = (interactions.user_indices, interactions.item_indices, np.ones(len(interactions.item_indices)))
    train_set = cornac.data.Dataset(user_count, item_count, user_index_map, item_index_map, ratings, seed=0)
    train_set.add_modalities(item_image=cornac.data.ImageModality(features=images.features[images.row_indices]))
    model = cornac.models.VBPR(
        "VBPR", 25, 25, epoch_count, 512, learning_rate, weight_decay, weight_decay, verbose=False, seed=0
    )
    model.fit(train_set)
    user_vectors = np.column_stack([model.gamma_user, model.theta_user, np.ones(user_count)])
    item_vectors = np.column_stack([model.gamma_item, model.theta_item, model.beta_item + model.visual_bias])
    return _create_embedder(dataset, user_vectors, item_vectors)


def _create_embedder(dataset: Dataset, user_vectors: FloatArray, item_vectors: FloatArray) -> Embedder:
    vectors = {"user_queries": user_vectors, "item_queries": item_vectors, "item_keys": item_vectors}
    return FixedEmbedder.from_vectors(dataset.users.ids, dataset.items.ids, vectors)


def compare_bprmf_auc(dataset: Dataset) -> None:
    """Print the test AUC of our BPRMF and implicit's on `dataset`."""
    split = TemporalSplit.from_dataset(dataset, "global", validation_user_count=8000, seed=0)
    implicit_auc = tune_reference(fit_implicit_bpr, product((0.01, 0.05), WEIGHT_DECAYS, (30, 100)), split)
    print(f"BPRMF on amazon-clothing: AUC {tune_hvacf_baseline('bprmf', split):.4f}, implicit's {implicit_auc:.4f}")


def compare_vbpr_auc(dataset: Dataset) -> None:
    """Print the test AUC of our VBPR and Cornac's on `dataset`."""
    split = TemporalSplit.from_dataset(dataset, "global", validation_user_count=8000, seed=0)
    cornac_auc = tune_reference(fit_cornac_vbpr, product(LEARNING_RATES, WEIGHT_DECAYS[:2], (5, 20)), split)
    print(f"VBPR on simulated events: AUC {tune_hvacf_baseline('vbpr', split):.4f}, Cornac's {cornac_auc:.4f}")


def compare_vbpr_epoch(dataset: Dataset) -> None:
    """Print the duration of an epoch of our VBPR and Cornac's on `dataset`, without Cornac's setup time."""
    trainer = Trainer(Vbpr, dataset, load_settings(overrides=["model.name=vbpr", "train.device=cpu"]))
    hvacf_seconds = time_call(trainer.run_epoch)
    fit_cornac = partial(fit_cornac_vbpr, dataset, learning_rate=0.001, weight_decay=0.01)
    setup_seconds = measure_median_seconds(partial(fit_cornac, epoch_count=0), repeat_count=1, warmup_count=1)
    cornac_seconds = time_call(partial(fit_cornac, epoch_count=1)) - setup_seconds
    print(
        f"a VBPR epoch at Amazon Women's size: {hvacf_seconds:.1f} s, Cornac's {cornac_seconds:.1f} s: "
        f"{cornac_seconds / hvacf_seconds:.1f}x"
    )


def run_benchmark(data_directory: Path) -> None:
    """Print the three comparisons, with the real data in `data_directory`."""
    torch.set_num_threads(1)
    with threadpool_limits(1):
        compare_bprmf_auc(read_dataset(data_directory, "amazon-clothing"))
        compare_vbpr_auc(build_simulated_dataset(data_directory / "clothing-photos"))
        compare_vbpr_epoch(generate_amazon_women(with_images=True))
