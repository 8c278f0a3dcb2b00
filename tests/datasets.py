"""Datasets built from arrays, and model fits on them. Nothing here needs Spark."""

import numpy as np
import pyarrow as pa

from hvacf.config import load_settings
from hvacf.data.arrays import MISSING_INDEX
from hvacf.data.dataset import ATTRIBUTES_TYPE, Dataset, ImageFeatures, ItemFeatures, Triplets, UserFeatures
from hvacf.data.interactions import InteractionCounts, InteractionMatrix
from hvacf.data.negative_sampling import sample_negatives
from hvacf.models.factory import MODEL_CLASSES
from hvacf.training.model_selection import ModelSelector

UNTRAINED_MODELS = ["rand", "best-sellers", "trending"]
TRAINABLE_MODELS = [name for name in MODEL_CLASSES if name not in UNTRAINED_MODELS]
VALIDATION_DAYS = 10


def create_interactions(baskets, age_days=None):
    """Return the matrix in which user n has the item indices `baskets[n]`. `age_days` defaults to 1 for each."""
    user_indices = np.repeat(np.arange(len(baskets)), [len(basket) for basket in baskets])
    item_indices = np.array([item for basket in baskets for item in basket], int)
    if age_days is None:
        age_days = np.ones(len(item_indices))
    return InteractionMatrix.from_events(user_indices, item_indices, age_days, len(baskets))


def create_dataset(baskets, item_count, features=None, age_days=None, item_attributes=None, user_attributes=None):
    """Return a dataset of `baskets` over `item_count` items. An all-zero row of `features` means no image."""
    interactions = create_interactions(baskets, age_days)
    images = None
    if features is not None:
        images = ImageFeatures("test", features, np.where(features.any(1), np.arange(item_count), MISSING_INDEX))
    counts = InteractionCounts.from_interactions(interactions, item_count)
    users = UserFeatures(_create_ids(len(baskets)), _create_attributes(user_attributes, len(baskets)), interactions)
    items = ItemFeatures(_create_ids(item_count), _create_attributes(item_attributes, item_count), images, counts)
    return Dataset(users, items)


def create_clustered_dataset():
    """Return 500 users and 100 items, where user n interacts only with items congruent to n modulo 5."""
    rng = np.random.default_rng(0)
    baskets = [rng.choice(20, 8, replace=False) * 5 + user % 5 for user in range(500)]
    features = (np.eye(5, 16)[np.arange(100) % 5] + rng.random((100, 16)) / 4).astype(np.float32)
    return create_dataset(baskets, 100, features, rng.random(4000) * 100)


def fit_model(dataset, model_name, *overrides, **selector_options):
    """Return the FitResult of `model_name` on `dataset`, with the settings `overrides`."""
    interactions = dataset.users.interactions
    negatives = sample_negatives(interactions, np.arange(len(interactions)), len(dataset.items), seed=0, epoch=0)
    settings = load_settings(overrides=[f"model.name={model_name}", *overrides])
    triplets = Triplets(dataset, negatives, is_validation=interactions.age_days < VALIDATION_DAYS)
    return ModelSelector(settings, **selector_options).fit_model(triplets)


def compute_scores(fit_result, dataset):
    """Return the (users, items) scores that the embedder of `fit_result` gives `dataset`."""
    item_embeddings = fit_result.embedder.embed_items(dataset.items)
    queries, _ = fit_result.embedder.embed_users(dataset.users, item_embeddings)
    return queries @ item_embeddings.keys.T


def _create_ids(count):
    return pa.array([f"{index:04}" for index in range(count)])


def _create_attributes(rows, count):
    return pa.array(rows or [None] * count, ATTRIBUTES_TYPE)
