import pandas as pd
import pytest

from hvacf.config import load_settings
from hvacf.pipeline.runner import run_pipeline
from hvacf.pipeline.spark.session import get_spark_session
from hvacf.sources.paths import InputPaths
from hvacf.sources.synthetic.generator import generate_dataset
from tests.support import INJECTION_TEXT, create_context, write_file


@pytest.fixture(scope="session")
def spark():
    """The shared Spark session, started as a nightly run starts it. Every stage finds and reuses it."""
    session = get_spark_session(load_settings(overrides=["spark.master=local[2]"]))
    yield session
    session.stop()


@pytest.fixture(scope="session")
def synthetic_dataset():
    return generate_dataset(user_count=600)


@pytest.fixture(scope="session")
def demo_directory(spark, tmp_path_factory):
    """The demo's inputs and warehouse `w`, plus an unsold item, and a title and a tag that hold markup."""
    directory = tmp_path_factory.mktemp("demo")
    dataset = generate_dataset()
    paths = dataset.write_files(directory)
    items = dataset.items.assign(maker=[INJECTION_TEXT if kind == "skirt" else None for kind in dataset.items.kind])
    items.loc[items.kind == "jacket", "title"] = INJECTION_TEXT
    unsold_item = pd.DataFrame(
        [{"item_id": "=new", "title": "Red striped skirt", "kind": "skirt", "colour": "red", "category": "bottoms"}]
    )
    write_file(directory / "items.csv", pd.concat([items, unsold_item]))
    run_pipeline(create_context(directory / "w"), InputPaths(**paths))
    return directory


@pytest.fixture(scope="session", autouse=True)
def isolate_user_configuration(tmp_path_factory):
    """Keep the keys that `forget` creates out of the real home directory, in subprocesses too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.delenv("HVACF_FORGET_KEY", raising=False)
        yield
