import numpy as np
import pytest
import torch

from hvacf.config import load_settings
from hvacf.data.dataset import Triplets
from hvacf.models.batch import Batch
from hvacf.models.plus import Plus
from hvacf.retrieval.embedders import polar
from hvacf.retrieval.metrics import Ranking
from hvacf.training.model_selection import ModelSelector
from hvacf.training.trainer import Trainer
from tests.datasets import VALIDATION_DAYS, create_dataset

CATEGORIES = ["coat", "scarf", "boot", "dress", "hat"]
USER_COUNT = 1000
WARM_ITEM_COUNT = 200
ITEM_COUNT = 250
ITEM_CATEGORIES = np.arange(ITEM_COUNT) % len(CATEGORIES)


def fit_plus(dataset, *overrides):
    triplets = Triplets(dataset, negatives=None, is_validation=dataset.users.interactions.age_days < VALIDATION_DAYS)
    return ModelSelector(load_settings(overrides=overrides)).fit_model(triplets)


def create_cold_start_dataset(content_type):
    """Return a dataset in which only `content_type` describes items, and those from WARM_ITEM_COUNT on are cold.

    Item n has category n modulo 5, as do most of the items of user n.
    """
    rng = np.random.default_rng(0)
    affinities = np.where(ITEM_CATEGORIES[:WARM_ITEM_COUNT] == np.arange(5)[:, None], 40, 1)
    probabilities = affinities / affinities.sum(axis=1, keepdims=True)
    baskets = [rng.choice(WARM_ITEM_COUNT, 6, replace=False, p=probabilities[user % 5]) for user in range(USER_COUNT)]
    features = rng.normal(size=(5, 256))[ITEM_CATEGORIES] + 3 * rng.normal(size=(ITEM_COUNT, 256))
    content_options = {
        "images": {"features": features.astype(np.float32)},
        "tags": {"item_attributes": [{"kind": CATEGORIES[category]} for category in ITEM_CATEGORIES]},
        "titles": {"item_attributes": [{"title": f"Warm {CATEGORIES[category]}"} for category in ITEM_CATEGORIES]},
    }
    return create_dataset(
        baskets, ITEM_COUNT, age_days=rng.random(6 * USER_COUNT) * 100, **content_options[content_type]
    )


def test_serving_query_matches_training_query():
    age_days = np.array([400.0, 2.0, 45.0])
    dataset = create_dataset([[0, 1, 2]], 4, age_days=age_days)
    model = Trainer(Plus, dataset, load_settings(overrides=["train.device=cpu"])).model
    torch.nn.init.normal_(model.attention_gap)
    torch.nn.init.normal_(model.attention_output)
    # A fourth interaction, at the cutoff, attends to the three in the dataset.
    batch = Batch(
        seed=(0,),
        user_indices=torch.tensor([0]),
        window_indices=torch.zeros(4, dtype=torch.long),
        item_indices=torch.arange(4),
        age_days=torch.tensor([*age_days, 0.0]).float(),
        negative_indices=torch.zeros(4, dtype=torch.long),
        is_positive=torch.ones(4, dtype=torch.bool),
    )
    context_vectors, _ = model.embed_contexts(batch, model.item_embeddings.weight)
    training_query = polar.compute_user_queries(torch, context_vectors)[3].detach().numpy()

    embedder = model.export_embedder()
    (learned_block, *_), _ = embedder.compute_query_blocks(dataset.users, embedder.embed_items(dataset.items))

    assert learned_block[0] == pytest.approx(training_query, abs=1e-5)


@pytest.mark.parametrize("content_type", ["images", "tags", "titles"])
def test_cold_items_are_recommended_from_content(content_type):
    dataset = create_cold_start_dataset(content_type)
    embedder = fit_plus(dataset).embedder
    embeddings = embedder.embed_items(dataset.items)
    queries, _ = embedder.embed_users(dataset.users, embeddings)
    ranking = Ranking(queries, embeddings.keys, embeddings.is_known, dataset.users.interactions)
    recommendations = ranking.get_top_k(45)  # about the size of a category

    is_cold = recommendations >= WARM_ITEM_COUNT
    user_indices, _ = np.nonzero(is_cold)
    assert is_cold.sum() > 8 * USER_COUNT
    assert np.mean(ITEM_CATEGORIES[recommendations[is_cold]] == user_indices % 5) > 0.7  # 0.2 by chance

    cold_index = WARM_ITEM_COUNT
    cold_item = dataset.filter_items(np.arange(ITEM_COUNT) == cold_index).items
    key_terms = embedder.decompose_key(cold_item, cold_index, embeddings)
    assert sum(key_terms.values()) == pytest.approx(embeddings.keys[cold_index], abs=1e-4)
    assert not key_terms["id", "what is bought with it"].any()


def test_item_without_interactions_or_content_is_unknown():
    dataset = create_dataset([[0, 1], [1, 2]], 4)
    embeddings = fit_plus(dataset, "train.epochs=1").embedder.embed_items(dataset.items)
    assert embeddings.is_known.tolist() == [True, True, True, False]


def test_model_is_no_worse_than_trending_when_only_trend_matters():
    rng = np.random.default_rng(0)
    age_days = rng.random((3000, 5)) * 100
    baskets = (age_days * 2 + rng.normal(0, 8, age_days.shape)).clip(0, 199).astype(int)  # each item sells briefly
    report = fit_plus(create_dataset(baskets, 200, age_days=age_days.ravel()), "model.max_epochs=2").validation
    assert min(report.fitted_arrays["blend"]) >= 0
    assert report.model.ndcg >= report.trending.ndcg
    assert report.trending.ndcg > report.best_sellers.ndcg
