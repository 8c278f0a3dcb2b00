"""Models of the demo dataset, in which each style prefers two kinds of garment and each user one colour."""

import shutil

import pandas as pd
import pytest

import hvacf
from hvacf.pipeline.runner import run_pipeline
from hvacf.sources.paths import InputPaths
from tests.support import create_context


@pytest.fixture(scope="session")
def items(demo_directory):
    return pd.read_csv(demo_directory / "items.csv", dtype=str).set_index("item_id")


@pytest.fixture(scope="session")
def users(demo_directory):
    return pd.read_csv(demo_directory / "users.csv").set_index("user_id")


@pytest.fixture(scope="session")
def interactions(demo_directory):
    return pd.read_csv(demo_directory / "interactions.csv", dtype=str)


@pytest.fixture(scope="session")
def models_by_name(demo_directory, tmp_path_factory):
    models = {"hvacf-plus": hvacf.load(demo_directory / "w")}
    for name in ("lightfm", "fm", "hvacf"):
        warehouse_directory = shutil.copytree(demo_directory / "w", tmp_path_factory.mktemp(name) / "w")
        context = create_context(warehouse_directory, None, f"model.name={name}", "train.epochs=12", "score.k=60")
        run_pipeline(context, InputPaths())
        models[name] = hvacf.load(warehouse_directory)
    return models


@pytest.fixture(params=["hvacf-plus", "lightfm", "fm"])
def tagged_model(request, models_by_name):
    """Each model that embeds tags and words."""
    return models_by_name[request.param]
