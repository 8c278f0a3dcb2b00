"""HVACF against the literal transcription of the paper's equations."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from benchmarks import literal
from hvacf.config import load_settings
from hvacf.models.hvacf import Hvacf
from hvacf.training.trainer import Trainer
from tests.datasets import create_dataset

ITEM_COUNT = 40
DIMENSION = 6
NEIGHBOUR_COUNT = 4
CURVATURE = 0.7
HISTORY_LENGTHS = [1, 2, 4, 5, 6, 13]


def create_trainer(learn_base_point):
    """Return the trainer of an HVACF model with random float64 weights."""
    rng = np.random.default_rng(0)
    has_image = np.arange(ITEM_COUNT) % 4 > 0
    features = rng.random((ITEM_COUNT, 9)) * has_image[:, None]
    baskets = [rng.choice(ITEM_COUNT, length, replace=False) for length in HISTORY_LENGTHS]
    overrides = [
        "model.name=hvacf",
        f"model.dimensions={DIMENSION}",
        f"model.neighbours={NEIGHBOUR_COUNT}",
        f"model.curvature={CURVATURE}",
        f"model.learn_base_point={learn_base_point}",
        "train.device=cpu",
    ]
    trainer = Trainer(Hvacf, create_dataset(baskets, ITEM_COUNT, features), load_settings(overrides=overrides))
    for path, parameter in trainer.model.double().named_parameters():
        is_attention_weight = path.startswith("neighbour_attention.") and "context_embeddings" not in path
        torch.nn.init.normal_(parameter, std=1.0 if is_attention_weight else 0.2)
    return trainer


def create_reference_model(model):
    """Return the literal transcription with the weights of `model`, and a nonzero b₂, which must have no effect."""
    features = torch.from_numpy(model.dataset.items.images.features)
    reference = literal.LiteralHvacf(len(HISTORY_LENGTHS), features, DIMENSION, CURVATURE).double()
    weights = collect_by_symbol(model, lambda parameter: parameter)
    reference.load_state_dict({**reference.state_dict(), **weights, "b_2": torch.tensor(0.3)})
    return reference


def collect_by_symbol(model, get_tensor):
    """Return `get_tensor(parameter)` for the parameters of `model`, keyed by the paper's symbols."""
    attention = model.neighbour_attention
    w_u, w_v, w_p = get_tensor(attention.hidden_layer.weight).split(DIMENSION, 1)
    tensors = {
        "U": get_tensor(model.user_embeddings.weight),
        "V": get_tensor(model.item_embeddings.weight),
        "P": get_tensor(attention.context_embeddings.weight),
        "W_u": w_u,
        "W_v": w_v,
        "W_p": w_p,
        "W_f": get_tensor(attention.image_embeddings.projection.weight),
        "b_1": get_tensor(attention.hidden_layer.bias),
        "w_2": get_tensor(attention.output_layer.weight)[0],
    }
    if model.base_point is not None:
        tensors["q"] = get_tensor(model.base_point)
    return tensors


def get_neighbours(batch, row):
    """Return the other items in the window of `row`."""
    is_in_window = batch.window_indices == batch.window_indices[row]
    return batch.item_indices[is_in_window & (batch.item_indices != batch.item_indices[row])]


def pad_sequences(sequences):
    return torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=-1)


@pytest.mark.parametrize("learn_base_point", ["false", "true"])
def test_windowed_loss_and_gradients_match_literal_equations(learn_base_point):
    trainer = create_trainer(learn_base_point)
    reference = create_reference_model(trainer.model)
    (batch,) = trainer.sample_batches(0)
    rows = batch.is_positive.nonzero()[:, 0]
    expected_loss = reference.compute_loss(
        users=batch.user_indices[batch.window_indices[rows]],
        positives=batch.item_indices[rows],
        negatives=batch.negative_indices[rows],
        neighbours=pad_sequences([get_neighbours(batch, row) for row in rows]),
    )

    loss = trainer.model.compute_loss(batch)

    assert len(rows) == sum(HISTORY_LENGTHS)
    assert_close(loss, expected_loss)
    loss.backward()
    expected_loss.backward()
    for symbol, gradient in collect_by_symbol(trainer.model, lambda parameter: parameter.grad.to_dense()).items():
        assert gradient.abs().max() > 1e-6, symbol
        assert_close(gradient, reference.get_parameter(symbol).grad, msg=symbol)


def test_exported_embedder_ranks_items_by_literal_distance():
    model = create_trainer(learn_base_point="false").model
    reference = create_reference_model(model)
    dataset = model.dataset

    embedder = model.export_embedder()
    embeddings = embedder.embed_items(dataset.items)
    queries, _ = embedder.embed_users(dataset.users, embeddings)

    assert embeddings.is_known.tolist() == (dataset.items.counts.total > 0).tolist()
    histories = pad_sequences(torch.from_numpy(dataset.users.interactions.item_indices).split(HISTORY_LENGTHS))
    user_points = reference.map_to_ball(reference.embed_users(torch.arange(len(HISTORY_LENGTHS)), histories))
    item_points = reference.map_to_ball(reference.V)[embeddings.is_known]
    distances = literal.compute_distance(user_points[:, None], item_points, CURVATURE)
    scores = queries @ embeddings.keys[embeddings.is_known].T
    assert np.argsort(-scores).tolist() == distances.argsort().tolist()
