"""The contract that every model satisfies when it is fitted."""

import json
import logging
import re

import numpy as np
import pytest

from hvacf import HvacfError
from hvacf.data.arrays import MISSING_INDEX
from hvacf.distributed import LocalCommunicator
from hvacf.models.factory import MODEL_CLASSES
from hvacf.retrieval.metrics import Ranking
from hvacf.study.plan import ABLATIONS
from tests.datasets import TRAINABLE_MODELS, UNTRAINED_MODELS, compute_scores, create_dataset, fit_model

LOGGER_NAME = "hvacf.training.model_selection"


@pytest.mark.parametrize("model_name", TRAINABLE_MODELS)
def test_model_recovers_clusters_and_trains_for_best_epoch_count(model_name, clustered_dataset):
    result = fit_model(clustered_dataset, model_name)
    assert result.validation.model.auc > 0.9
    assert result.validation.best_sellers.auc < 0.6
    validation_scores = result.validation.scores.by_epoch_count
    assert len(result.losses) == max(validation_scores, key=validation_scores.get)
    top_items = compute_scores(result, clustered_dataset).argmax(1)
    assert np.mean(top_items % 5 == np.arange(500) % 5) > 0.9


@pytest.mark.parametrize("model_name", TRAINABLE_MODELS)
def test_fixed_epoch_count_skips_validation_and_seed_determines_model(model_name, clustered_dataset):
    result = fit_model(clustered_dataset, model_name, "train.epochs=2", "seed=1")
    same_seed_result = fit_model(clustered_dataset, model_name, "train.epochs=2", "seed=1")
    other_seed_result = fit_model(clustered_dataset, model_name, "train.epochs=2", "seed=2")
    assert len(result.losses) == 2
    assert result.validation is None
    scores = compute_scores(result, clustered_dataset)
    assert np.array_equal(scores, compute_scores(same_seed_result, clustered_dataset))
    assert not np.array_equal(scores, compute_scores(other_seed_result, clustered_dataset))


@pytest.mark.parametrize("model_name", MODEL_CLASSES)
@pytest.mark.parametrize(
    ("baskets", "item_count", "interval_days"),
    [
        pytest.param([[0]], 1, 6, id="single item"),
        pytest.param([[0], [1], [2]], 3, 6, id="one interaction per user"),
        pytest.param([[0, 1, 2], [1]], 3, 6, id="user saw every item"),
        pytest.param([range(1000), [5, 6]], 1001, 0.1, id="very long history"),
        pytest.param([[0, 1], [1, 2]], 4, 0, id="equal timestamps"),
    ],
)
def test_degenerate_dataset_ranks_all_unseen_items(model_name, baskets, item_count, interval_days):
    features = np.random.default_rng(0).random((item_count, 3), np.float32)
    age_days = np.arange(sum(map(len, baskets)), dtype=float) * interval_days
    dataset = create_dataset(baskets, item_count, features, age_days)
    result = fit_model(dataset, model_name, "model.max_epochs=2", "model.min_steps=2")
    is_rankable = dataset.items.counts.total > 0
    ranking = Ranking(compute_scores(result, dataset), np.eye(item_count), is_rankable, dataset.users.interactions)
    ranked_items = [set(row) - {MISSING_INDEX} for row in ranking.get_top_k(item_count + 5)]
    assert ranked_items == [set(np.flatnonzero(is_rankable)) - set(basket) for basket in baskets]


@pytest.mark.parametrize("model_name", UNTRAINED_MODELS)
def test_untrained_model_prefers_expected_item(model_name):
    """Item 0 has the most interactions, all old. Item 1 has fewer, all recent."""
    expected_items = {"rand": {0, 1}, "best-sellers": {0}, "trending": {1}}
    baskets = [[0, 2]] * 30 + [[1]] * 10 + [[0]]
    age_days = np.array([300, 20] * 30 + [11] * 10 + [300], float)
    dataset = create_dataset(baskets, 3, age_days=age_days)
    scores = compute_scores(fit_model(dataset, model_name), dataset)
    assert set(scores[:, :2].argmax(1)) == expected_items[model_name]


@pytest.mark.parametrize("model_name", ["vbpr", "dvbpr", "deepstyle"])
def test_visual_model_requires_images(model_name):
    with pytest.raises(HvacfError, match=f"{model_name} needs photos"):
        fit_model(create_dataset([[0, 1]], 2), model_name)


@pytest.mark.parametrize("model_name", ["lightfm", "fm"])
@pytest.mark.parametrize("loss", ["bpr", "logistic"])
def test_alternative_loss_recovers_clusters(model_name, loss, clustered_dataset):
    result = fit_model(clustered_dataset, model_name, f"model.loss={loss}")
    assert result.validation.model.auc > 0.9


@pytest.mark.parametrize("changes", ABLATIONS.values(), ids=ABLATIONS)
def test_ablation_changes_scores(changes, clustered_dataset):
    overrides = [f"model.{key}={json.dumps(value)}" for key, value in changes.items()]
    complete_result = fit_model(clustered_dataset, "hvacf", "train.epochs=1")
    ablated_result = fit_model(clustered_dataset, "hvacf", "train.epochs=1", *overrides)
    complete_scores = compute_scores(complete_result, clustered_dataset)
    ablated_scores = compute_scores(ablated_result, clustered_dataset)
    assert np.isfinite(ablated_scores).all()
    if changes:
        assert not np.array_equal(ablated_scores, complete_scores)
    else:
        assert np.array_equal(ablated_scores, complete_scores)


def test_projected_image_features_recover_clusters(clustered_dataset):
    result = fit_model(clustered_dataset, "hvacf", "model.photo_dimensions=4")
    assert result.validation.model.auc > 0.9
    assert result.weights["final"].arrays["neighbours.w_f.1.weight"].shape[1] == 4


@pytest.mark.parametrize("model_name", ["hvacf-plus", "hvacf", "lightfm", "bprmf"])
def test_non_finite_loss_raises(model_name, clustered_dataset):
    with pytest.raises(HvacfError, match="nothing is saved"):
        fit_model(clustered_dataset, model_name, "model.learning_rate=1e30", "train.epochs=3")


def get_phase_messages(caplog, phase):
    """Return the INFO messages of `phase`, with each duration replaced by a placeholder."""
    return [
        re.sub(r"\d+\.\d\d s", "DURATION", message)
        for logger_name, level, message in caplog.record_tuples
        if logger_name == LOGGER_NAME and level == logging.INFO and message.startswith(f"{phase} phase")
    ]


def test_each_epoch_is_logged_with_loss_duration_and_score(clustered_dataset, caplog):
    caplog.set_level(logging.INFO, LOGGER_NAME)
    result = fit_model(clustered_dataset, "bprmf", "model.min_epochs=2", "model.max_epochs=2")
    validation_losses = result.validation.losses
    score = result.validation.scores.by_epoch_count[2]
    assert get_phase_messages(caplog, "validation") == [
        f"validation phase, epoch 1: loss {validation_losses[0]:.4f}, DURATION",
        f"validation phase, epoch 2: loss {validation_losses[1]:.4f}, DURATION, validation auc {score:.4f}",
    ]
    assert get_phase_messages(caplog, "final") == [
        f"final phase, epoch 1: loss {result.losses[0]:.4f}, DURATION",
        f"final phase, epoch 2: loss {result.losses[1]:.4f}, DURATION",
    ]


@pytest.mark.parametrize(("rank", "expected_message_count"), [(0, 1), (1, 0)])
def test_only_rank_zero_logs_epochs(rank, expected_message_count, clustered_dataset, caplog):
    caplog.set_level(logging.INFO, LOGGER_NAME)
    communicator = LocalCommunicator()
    communicator.rank = rank
    fit_model(clustered_dataset, "bprmf", "train.epochs=1", communicator=communicator)
    assert len(get_phase_messages(caplog, "final")) == expected_message_count
