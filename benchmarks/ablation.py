"""hvacf-plus with each component removed, evaluated on the newest 20% of the interactions before each cutoff."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.holdout import Accuracy
from benchmarks.public_datasets import CUTOFF_DATES, hold_out_newest, read_dataset
from hvacf.config import load_settings
from hvacf.data.dataset import Dataset
from hvacf.retrieval.embedders.base import Embedder
from hvacf.retrieval.embedders.plus import PRIOR_BLEND
from hvacf.retrieval.evaluation import REPORT_K, ValidationSplit
from hvacf.training.model_selection import ModelSelector

ABLATION_OVERRIDES = {
    "cosine instead of hyperbolic": "model.radius_range=0",
    "no attention": "model.attention=false",
    "no popularity offset": "model.popularity_offset=0",
    "no averaging": "model.averaging=0",
}


def evaluate_ablations(dataset: Dataset) -> dict[str, str]:
    """Return "recall / NDCG" on `dataset` for the complete model and each ablation that applies, by label."""
    test_split = ValidationSplit.from_triplets(hold_out_newest(dataset, 0.2), len(dataset.users), seed=0)
    assert test_split
    train_triplets = hold_out_newest(test_split.train_dataset, 0.1)

    def fit_embedder(*overrides: str) -> Embedder:
        return ModelSelector(load_settings(overrides=overrides)).fit_model(train_triplets).embedder

    def evaluate_embedder(embedder: Embedder) -> str:
        recommendations = test_split.rank_with_embedder(embedder).get_top_k(REPORT_K)
        accuracy = Accuracy.from_recommendations(recommendations, test_split.ground_truth)
        return f"{accuracy.recall:.4f} / {accuracy.ndcg:.4f}"

    complete_embedder = fit_embedder()
    results = {
        "complete": evaluate_embedder(complete_embedder),
        "complete, another seed": evaluate_embedder(fit_embedder("seed=1")),
    }
    for label, blend in _build_ablated_blends(complete_embedder.arrays["blend"]).items():
        results[label] = evaluate_embedder(complete_embedder.replace_arrays({"blend": blend}))
    for label, override in (ABLATION_OVERRIDES | _build_attribute_overrides(dataset)).items():
        results[label] = evaluate_embedder(fit_embedder(override))
    return results


def _build_ablated_blends(fitted_blend: np.ndarray) -> dict[str, np.ndarray]:
    """Return `fitted_blend` with each non-zero weight in turn set to 0, and then the prior blend, by label."""
    blends = {}
    for index, block_name in enumerate(PRIOR_BLEND._fields):
        if fitted_blend[index]:
            blend = fitted_blend.copy()
            blend[index] = 0
            blends[f"{block_name} block's weight at 0"] = blend
    blends["blend not fitted"] = np.array(PRIOR_BLEND)
    return blends


def _build_attribute_overrides(dataset: Dataset) -> dict[str, str]:
    """Return the overrides that ignore all item attributes and all user attributes that `dataset` has, by label."""
    attributes_by_label = {
        "no tags or titles": dataset.items.attributes,
        "no user attributes": dataset.users.attributes,
    }
    overrides = {}
    for label, attributes in attributes_by_label.items():
        if column_names := attributes.keys.unique().to_pylist():
            overrides[label] = f"model.ignore_columns={column_names}"
    return overrides


def run_benchmark(data_directory: Path) -> None:
    """Print a table of the ablations, with a column for each public dataset in `data_directory`."""
    results = pd.DataFrame({name: evaluate_ablations(read_dataset(data_directory, name)) for name in CUTOFF_DATES})
    print(f"Recall@{REPORT_K} / NDCG@{REPORT_K} before the cutoff")
    print(results.fillna("-").to_string())
