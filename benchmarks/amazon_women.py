"""Synthetic data of the size of the paper's Amazon Women dataset, with long-tailed user and item frequencies."""

import numpy as np
import pyarrow as pa

from hvacf.data.arrays import IndexArray
from hvacf.data.dataset import ATTRIBUTES_TYPE, Dataset, ImageFeatures, ItemFeatures, UserFeatures
from hvacf.data.interactions import InteractionCounts, InteractionMatrix

USER_COUNT = 30_631
ITEM_COUNT = 285_269
EVENT_COUNT = 594_860
FEATURE_DIMENSION = 2048
DAY_COUNT = 730


def generate_amazon_women(with_images: bool) -> Dataset:
    """Return the dataset, with uniform random image features if `with_images`."""
    rng = np.random.default_rng(0)
    user_indices = _sample_long_tailed(rng, USER_COUNT, min_frequency=5)
    item_indices = _sample_long_tailed(rng, ITEM_COUNT, min_frequency=1)
    age_days = rng.random(EVENT_COUNT) * DAY_COUNT
    interactions = InteractionMatrix.from_events(user_indices, item_indices, age_days, USER_COUNT)
    images = None
    if with_images:
        images = ImageFeatures("random", rng.random((ITEM_COUNT, FEATURE_DIMENSION), np.float32), np.arange(ITEM_COUNT))
    counts = InteractionCounts.from_interactions(interactions, ITEM_COUNT)
    return Dataset(
        UserFeatures(_create_ids(USER_COUNT), pa.nulls(USER_COUNT, ATTRIBUTES_TYPE), interactions),
        ItemFeatures(_create_ids(ITEM_COUNT), pa.nulls(ITEM_COUNT, ATTRIBUTES_TYPE), images, counts),
    )


def _sample_long_tailed(rng: np.random.Generator, index_count: int, min_frequency: int) -> IndexArray:
    """Return EVENT_COUNT indices below `index_count`, each of which occurs at least `min_frequency` times."""
    weights = rng.lognormal(0, 1.2, index_count)
    required_indices = np.repeat(np.arange(index_count), min_frequency)
    sampled_indices = rng.choice(index_count, EVENT_COUNT - len(required_indices), p=weights / weights.sum())
    return rng.permutation(np.concatenate([required_indices, sampled_indices]))


def _create_ids(count: int) -> pa.Array:
    return pa.array([f"{index:06}" for index in range(count)])
