"""Each exported embedder gives the score of its model's definition. Local names are the definition's symbols."""

from itertools import combinations

import numpy as np
import pytest
import torch

from benchmarks import literal
from hvacf.config import load_settings
from hvacf.models.batch import Batch
from hvacf.models.factory import MODEL_CLASSES
from hvacf.training.trainer import Trainer
from tests.datasets import create_dataset

BASKETS = [[0, 1, 2], [2, 3, 4, 5]] * 5
ITEM_COUNT = 6
FEATURES = np.random.default_rng(0).random((ITEM_COUNT, 3), np.float32)


def create_random_model(model_name):
    """Return the model `model_name` with random weights."""
    item_attributes = [{"category": "ab"[item % 2], "size": "ab"[item // 3]} for item in range(ITEM_COUNT)]
    user_attributes = [{"fit": "tall"}] * len(BASKETS)
    dataset = create_dataset(
        BASKETS, ITEM_COUNT, FEATURES, item_attributes=item_attributes, user_attributes=user_attributes
    )
    settings = load_settings(overrides=[f"model.name={model_name}", "model.dimensions=4"])
    model = Trainer(MODEL_CLASSES[model_name], dataset, settings).model.cpu()
    for parameter in model.requires_grad_(False).parameters():
        parameter.uniform_(-0.4, 0.4)
    return model


def compute_served_scores(model):
    """Return the score of each item for user 0, from the embedder that `model` exports."""
    embedder = model.export_embedder()
    embeddings = embedder.embed_items(model.dataset.items)
    queries, _ = embedder.embed_users(model.dataset.users, embeddings)
    return embeddings.keys @ queries[0]


def to_hyperboloid(ball_points):
    squared_norms = ball_points.square().sum(-1, keepdim=True)
    return torch.cat([1 + squared_norms, 2 * ball_points], -1) / (1 - squared_norms)


def compute_lorentz_product(x, y):
    return (x * y).sum(-1) - 2 * x[..., 0] * y[..., 0]


def get_feature_vectors(features, row):
    """Return x v for each nonzero feature of `row` in the FeatureEmbedding `features`."""
    values = features.feature_matrix.toarray()[row]
    return [value * features.weight[column] for column, value in enumerate(values) if value]


def compute_fm_score(vectors):
    """Return the sum of the biases of `vectors` and of the dot products of all their pairs."""
    biases = sum(vector[-1] for vector in vectors)
    return biases + sum(left[:-1] @ right[:-1] for left, right in combinations(vectors, 2))


def test_fm_scores_all_feature_pairs():
    model = create_random_model("fm")
    user_features = get_feature_vectors(model.user_features, 0)
    item_features = [get_feature_vectors(model.item_features, item) for item in range(ITEM_COUNT)]
    expected = np.array([compute_fm_score(user_features + features) for features in item_features])

    (user_vector,), user_bias = model.embed_rows(model.user_features, np.arange(1))
    item_vectors, item_biases = model.embed_rows(model.item_features, np.arange(ITEM_COUNT))
    assert (item_vectors @ user_vector + user_bias + item_biases).numpy() == pytest.approx(expected, abs=1e-4)
    # Serving omits the user's own terms, which are the same for every item.
    assert compute_served_scores(model) + float(compute_fm_score(user_features)) == pytest.approx(expected, abs=1e-4)


def test_lfm_score_matches_definition():
    model = create_random_model("lfm")
    u = to_hyperboloid(model.user_embeddings.weight[0])
    v = to_hyperboloid(model.item_embeddings.weight)
    expected = (1 - compute_lorentz_product(u, v) - u[0] - v[:, 0]) / (u[0] * v[:, 0])
    assert compute_served_scores(model) == pytest.approx(expected.numpy(), abs=1e-5)


def test_hrec_score_matches_definition():
    model = create_random_model("hrec")
    item_points = to_hyperboloid(model.item_embeddings.weight)
    history_sum = item_points[BASKETS[0]].sum(0)
    midpoint = history_sum / (-compute_lorentz_product(history_sum, history_sum)).sqrt()
    assert compute_served_scores(model) == pytest.approx(compute_lorentz_product(midpoint, item_points).numpy())


def test_hbpr_ranking_matches_definition():
    model = create_random_model("hbpr")
    distances = literal.compute_distance(model.user_embeddings.weight[0], model.item_embeddings.weight, 1)
    assert compute_served_scores(model).argsort().tolist() == (model.distance_scale * distances).argsort().tolist()


def test_vbpr_score_matches_definition():
    model = create_random_model("vbpr")
    u, t = model.user_embeddings.weight[0].split(2)
    v, b = model.item_embeddings.weight.split(2, 1)
    e, w = model.image_projection.weight.split(2)
    f = torch.from_numpy(FEATURES)
    expected = b[:, 0] + v @ u + f @ e.T @ t + f @ w[0]
    assert compute_served_scores(model) == pytest.approx(expected.numpy(), abs=1e-5)


def test_vbpr_loss_is_bpr_of_served_scores_plus_l2_penalty():
    model = create_random_model("vbpr")
    positive_item = 1
    negative_item = 4
    batch = Batch(
        seed=(0,),
        user_indices=torch.tensor([0]),
        window_indices=torch.tensor([0]),
        item_indices=torch.tensor([positive_item]),
        age_days=torch.zeros(1),
        negative_indices=torch.tensor([negative_item]),
        is_positive=torch.tensor([True]),
    )
    scores = compute_served_scores(model)
    bpr_loss = np.log1p(np.exp(scores[negative_item] - scores[positive_item]))
    user_factors = model.user_embeddings.weight[0]
    item_factors = model.item_embeddings.weight[[positive_item, negative_item]]
    l2_penalty = 0.01 * float(user_factors.square().sum() + item_factors.square().sum())
    assert float(model.compute_loss(batch)) == pytest.approx(bpr_loss + l2_penalty, abs=1e-5)


def test_deepstyle_score_matches_definition():
    model = create_random_model("deepstyle")
    image_vectors = torch.from_numpy(FEATURES) @ model.image_embeddings.projection.weight.T
    style_vectors = image_vectors - model.category_embeddings.weight[[0, 1] * 3]
    expected = (style_vectors + model.item_embeddings.weight) @ model.user_embeddings.weight[0]
    assert compute_served_scores(model) == pytest.approx(expected.numpy(), abs=1e-5)
