"""Queries on a shop with variants, a majority of guests, and a sold item that its full catalogue omits."""

import shutil

import pytest

import hvacf
from hvacf.pipeline.runner import run_pipeline
from hvacf.report.samples import RecommendationSamples
from hvacf.serving.published_run import PublishedRun
from hvacf.sources.paths import InputPaths
from tests.support import create_context, invoke_cli, read_table, write_file

ITEMS = """item_id,style_id,title
tee-black,tee,Black tee
tee-red,tee,Red tee
tee-yellow,tee,Yellow tee
jeans,denim,Blue jeans
hat,jeans,Red hat
scarf,scarves,Blue scarf
"""
EVENTS = """user_id,item_id,timestamp,event_type
a,tee-black,2025-01-01,purchase
a,tee-yellow,2025-01-02,purchase
a,tee-red,2025-01-03,purchase
a,tee-red,2025-01-04,return
b,tee-black,2025-01-02,purchase
b,jeans,2025-01-03,purchase
c,tee-black,2025-01-04,purchase
c,hat,2025-01-05,purchase
d,jeans,2025-01-06,purchase
d,discontinued,2025-01-01,purchase
"""
GUEST_EVENTS = ",scarf,2025-01-06,purchase\n" * 20


@pytest.fixture(scope="module")
def warehouse(spark, tmp_path_factory):
    directory = tmp_path_factory.mktemp("variants")
    events_file = write_file(directory / "events.csv", EVENTS + GUEST_EVENTS)
    paths = InputPaths(interactions=events_file, items=write_file(directory / "items.csv", ITEMS))
    run_pipeline(create_context(directory / "w", None, "data.product_column=style_id", "train.epochs=1"), paths)
    return directory / "w"


@pytest.fixture(scope="module")
def model(warehouse):
    return hvacf.load(warehouse)


def test_explanation_cites_most_recent_kept_variant(model):
    assert [term.name for term in model.explain("a", "jeans").customer if term.kind == "purchase"] == ["tee-yellow"]


def test_report_sample_shows_most_recent_kept_variant(warehouse):
    samples = RecommendationSamples.from_run(PublishedRun.load_live(warehouse), show_ids=True)
    purchased_ids = {user.label: user.purchased_ids for user in samples.users}
    assert purchased_ids["a"] == ["tee-yellow"]
    assert purchased_ids["b"] == ["jeans", "tee-black"]


def test_queries_accept_product_id(model):
    assert model.similar_items("tee") == model.similar_items("tee-red")
    assert model.ask("item:tee") == model.ask("item:tee-red")
    assert model.explain("d", "tee") == model.explain("d", "tee-red")


def test_item_id_wins_over_equal_product_id(model):
    assert model.similar_items("jeans") == model.similar_items("denim")
    assert model.similar_items("jeans") != model.similar_items("hat")


def test_item_outside_full_catalogue_is_a_query_but_never_a_result(warehouse, model):
    assert model.similar_items("discontinued")
    assert "discontinued" not in set(read_table(warehouse, "recommendations").item_id)
    assert "discontinued" not in set(read_table(warehouse, "similar_items").similar_item_id)
    assert "discontinued" not in [entry.item_id for entry in model.recommend("unknown")]
    assert "discontinued" not in [answer.id for answer in model.ask("item:jeans")]


def test_guests_lead_the_trend_and_are_not_users(warehouse, model):
    assert model.recommend("unknown")[0].item_id == "scarf"
    assert read_table(warehouse, "guest_purchases").purchase_count.sum() == 20
    assert set(read_table(warehouse, "recommendations").user_id) == set("abcd")
    assert {answer.id for answer in model.ask("item:scarf", among="users")} == set("abcd")


def test_loaded_model_drops_forgotten_user(warehouse, tmp_path):
    warehouse_copy = shutil.copytree(warehouse, tmp_path / "w")
    model = hvacf.load(warehouse_copy)
    assert model.recommend("a")[0].source == "model"
    assert "a" in [answer.id for answer in model.ask("item:scarf", among="users")]
    invoke_cli("forget", "a", "--warehouse", warehouse_copy)

    assert model.recommend("a")[0].source == "trending"
    assert model.recommend("b")[0].source == "model"
    assert "a" not in [answer.id for answer in model.ask("item:scarf", among="users")]
    with pytest.raises(hvacf.HvacfError, match="customer"):
        model.explain("a", "jeans")
