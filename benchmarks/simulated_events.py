"""Simulated purchases of real items that have images, in which each user mostly buys one category."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from hvacf.data.dataset import ATTRIBUTES_TYPE, Dataset, ImageFeatures, ItemFeatures, UserFeatures
from hvacf.data.interactions import InteractionCounts, InteractionMatrix
from hvacf.vision.decode import crop_center, decode_image
from hvacf.vision.encoder import ImageEncoder
from hvacf.vision.weights import find_weights

USER_COUNT = 3000
PURCHASES_PER_USER = 6
PREFERRED_CATEGORY_WEIGHT = 40.0  # relative to an item of any other category


def simulate_events(items: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Return each user's preferred category, and events on `items` whose `user_id` is the user's index."""
    rng = np.random.default_rng(0)
    preferred_categories = rng.choice(items.category, USER_COUNT)
    events = []
    for user_index, category in enumerate(preferred_categories):
        weights = np.where(items.category == category, PREFERRED_CATEGORY_WEIGHT, 1.0)
        item_ids = rng.choice(items.item_id, PURCHASES_PER_USER, replace=False, p=weights / weights.sum())
        events += [(user_index, item_id, rng.uniform(0.1, 180)) for item_id in item_ids]
    return preferred_categories, pd.DataFrame(events, columns=["user_id", "item_id", "age_days"])


def write_events(events: pd.DataFrame, cutoff_micros: int, file: Path) -> None:
    """Write `events` to the CSV `file`, with a `timestamp` in seconds that is `age_days` before `cutoff_micros`."""
    timestamps = (cutoff_micros / 1e6 - events.age_days * 86_400).astype(int)
    events.assign(timestamp=timestamps).to_csv(file, index=False)


def build_simulated_dataset(directory: Path) -> Dataset:
    """Return a dataset of simulated events on the `items.csv` in `directory`, with the features of its `images`."""
    items = pd.read_csv(directory / "items.csv", dtype=str)
    encoder = ImageEncoder(str(find_weights(None)))
    image_files = [directory / "images" / f"{item_id}.jpg" for item_id in items.item_id]
    crops = [crop_center(decode_image(file.read_bytes())) for file in image_files]
    features = np.vstack([encoder.encode_images([crop]) for crop in crops])
    images = ImageFeatures("inception", features, np.arange(len(items)))

    _, events = simulate_events(items)
    item_indices = pd.Index(items.item_id).get_indexer(events.item_id)
    interactions = InteractionMatrix.from_events(
        events.user_id.to_numpy(), item_indices, events.age_days.to_numpy(), USER_COUNT
    )
    counts = InteractionCounts.from_interactions(interactions, len(items))
    return Dataset(
        UserFeatures(pa.array(map(str, range(USER_COUNT))), pa.nulls(USER_COUNT, ATTRIBUTES_TYPE), interactions),
        ItemFeatures(pa.array(items.item_id), pa.nulls(len(items), ATTRIBUTES_TYPE), images, counts),
    )
