"""The names in warm starts of format version 1. If one changes, saved weights no longer load."""

import numpy as np
import pytest

from hvacf.config import load_settings
from hvacf.distributed import LOCAL_COMMUNICATOR
from hvacf.models.factory import MODEL_CLASSES
from tests.datasets import TRAINABLE_MODELS, create_dataset

# For each model, the embedding tables, which are stored with row ids.
TABLE_NAMES = {
    "rand": set(),
    "bprmf": {"u.weight", "v.weight"},
    "hbpr": {"u.weight", "v.weight"},
    "hrec": {"v.weight"},
    "lfm": {"u.weight", "v.weight"},
    "hml": {"u.weight", "v.weight"},
    "vbpr": {"u.weight", "v.weight"},
    "dvbpr": {"u.weight"},
    "deepstyle": {"u.weight", "v.weight", "categories.weight"},
    "acf": {"u.weight", "v.weight", "neighbours.p.weight"},
    "hvacf": {"u.weight", "v.weight", "neighbours.p.weight"},
    "best-sellers": set(),
    "trending": set(),
    "lightfm": {"user.table", "item.table"},
    "fm": {"user.table", "item.table"},
    "hvacf-plus": {"ids.weight", "item_tags.table", "user_tags.table"},
}
# The other arrays of a warm start.
DENSE_NAMES = {
    "hbpr": {"beta"},
    "vbpr": {"e.weight"},
    "dvbpr": {"hidden.1.weight", "hidden.1.bias", "output.weight", "output.bias"},
    "deepstyle": {"e.1.weight"},
    "acf": {"neighbours.w_uvp.weight", "neighbours.w_uvp.bias", "neighbours.w_2.weight", "neighbours.w_f.1.weight"},
    "hvacf": {"neighbours.w_uvp.weight", "neighbours.w_uvp.bias", "neighbours.w_2.weight", "neighbours.w_f.1.weight"},
    "hvacf-plus": {"attention_gap", "attention_output", "attention_item.weight", "attention_item.bias"},
}
REINITIALIZED_PARAMETERS = {"hvacf-plus": {"image_embeddings"}}


def create_model(model_name, *overrides):
    features = np.random.default_rng(0).random((4, 3), np.float32)
    dataset = create_dataset([[0, 1], [1, 2], [2, 3]], 4, features)
    settings = load_settings(overrides=[f"model.name={model_name}", *overrides])
    return MODEL_CLASSES[model_name](settings.model, dataset, LOCAL_COMMUNICATOR)


@pytest.mark.parametrize("model_name", MODEL_CLASSES)
def test_stored_names_are_unchanged(model_name):
    model = create_model(model_name)
    warm_start_names = TABLE_NAMES[model_name] | DENSE_NAMES.get(model_name, set())
    assert set(model.get_row_ids()) == TABLE_NAMES[model_name]
    assert set(model.get_warm_start_parameters()) == warm_start_names


@pytest.mark.parametrize("model_name", TRAINABLE_MODELS)
def test_trainable_parameters_have_stored_names(model_name):
    model = create_model(model_name)
    trainable_paths = {path for path, parameter in model.named_parameters() if parameter.requires_grad}
    assert trainable_paths
    assert trainable_paths - set(model.stored_names) == REINITIALIZED_PARAMETERS.get(model_name, set())


@pytest.mark.parametrize("model_name", ["hml", "hvacf"])
def test_learned_base_point_is_stored_as_q(model_name):
    model = create_model(model_name, "model.learn_base_point=true")
    assert model.get_warm_start_parameters()["q"] is model.base_point
