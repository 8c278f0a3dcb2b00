"""Stored features of real images: agreement with float32 timm, nearest neighbours, and cold-item recommendations."""

import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import timm
import torch
from PIL import Image

from benchmarks.simulated_events import USER_COUNT, simulate_events, write_events
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.features import run_features
from hvacf.pipeline.runner import run_pipeline
from hvacf.sources.paths import InputPaths
from hvacf.warehouse.image_features import read_image_features
from hvacf.warehouse.tables import RECOMMENDATIONS
from hvacf.warehouse.warehouse import Warehouse

NEIGHBOUR_COUNT = 5
COLD_ITEM_FRACTION = 0.2


def compute_timm_features(files: list[Path]) -> np.ndarray:
    """Return the float32 Inception V3 features of the image `files`, with timm's own preprocessing."""
    network = timm.create_model("inception_v3.tv_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=network))
    with torch.inference_mode():
        batches = (transform(Image.open(file).convert("RGB"))[None] for file in files)
        return np.concatenate([network(batch).numpy() for batch in batches])


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` with each row scaled to unit length."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def evaluate_cold_items(context: RunContext, items: pd.DataFrame, temp_directory: Path) -> None:
    """Print how often, and to whom, the pipeline recommends those of `items` that get no simulated events.

    The warehouse of `context` holds their image features and no catalogue. The events go in `temp_directory`.
    """
    is_cold = np.random.default_rng(1).random(len(items)) < COLD_ITEM_FRACTION
    cold_items = items[is_cold]
    preferred_categories, events = simulate_events(items[~is_cold])
    events_file = temp_directory / "events.csv"
    write_events(events, context.cutoff_micros, events_file)
    run_pipeline(context, InputPaths(str(events_file)))

    recommendations = context.warehouse.open_dataset(RECOMMENDATIONS).to_table().to_pandas()
    cold_rows = recommendations.merge(cold_items, on="item_id")
    matches_preference = cold_rows.category == preferred_categories[cold_rows.user_id.astype(int)]
    random_match_rate = np.mean(cold_items.category.to_numpy()[:, None] == preferred_categories)
    for k in (20, 100):
        is_in_top_k = cold_rows["rank"] <= k
        print(
            f"cold items in the top {k}: {is_in_top_k.sum() / (k * USER_COUNT):.1%} of recommendations, "
            f"{cold_rows.item_id[is_in_top_k].nunique()} of {len(cold_items)} items, "
            f"{matches_preference[is_in_top_k].mean():.1%} to users who prefer their category "
            f"(random: {random_match_rate:.1%})"
        )


def run_benchmark(data_directory: Path) -> None:
    """Print the results for clothing-photos in `data_directory`."""
    image_directory = data_directory / "clothing-photos" / "images"
    items = pd.read_csv(data_directory / "clothing-photos" / "items.csv", dtype=str)
    with tempfile.TemporaryDirectory() as temp_directory:
        context = RunContext(Warehouse.from_uri(f"{temp_directory}/warehouse"), requested_date=date(2025, 1, 1))
        features_result = run_features(context, InputPaths(images=str(image_directory)))
        images = read_image_features(context.warehouse, context.run_date, pa.array(items.item_id))
        assert images
        evaluate_cold_items(context, items, Path(temp_directory))

    stored_features = normalize_vectors(images.features[images.row_indices])
    image_files = [image_directory / f"{item_id}.jpg" for item_id in items.item_id]
    cosines = (stored_features * normalize_vectors(compute_timm_features(image_files))).sum(axis=1)
    neighbour_indices = np.argsort(-stored_features @ stored_features.T)[:, 1 : NEIGHBOUR_COUNT + 1]
    categories = items.category.to_numpy()
    is_same_category = categories[neighbour_indices] == categories[:, None]
    print(
        f"images: {len(items)} in {features_result.duration_seconds} s; "
        f"cosine to timm {cosines.mean():.5f} mean, {cosines.min():.5f} minimum; "
        f"same category: {is_same_category[:, 0].mean():.1%} of nearest, "
        f"{is_same_category.mean():.1%} of {NEIGHBOUR_COUNT} nearest"
    )
