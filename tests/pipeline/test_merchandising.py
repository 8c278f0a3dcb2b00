"""The default model on a catalogue with size variants: product grouping, fold-in, rules and similar items."""

import shutil

import numpy as np
import pandas as pd
import pytest

import hvacf
from hvacf.pipeline.ingest.stage import run_ingest
from hvacf.pipeline.runner import republish_recommendations, run_pipeline
from hvacf.sources.paths import InputPaths
from hvacf.sources.synthetic.generator import STYLES
from tests.support import create_context, read_recommendations, read_table, write_file

RUN_DATE = "2025-05-01"
SETTINGS = ("score.k=10", "score.similar_k=10", "data.product_column=design")
FEATURELESS_USER_ID = "featureless"  # has no attribute and no event


@pytest.fixture(scope="module")
def items(synthetic_dataset):
    """Every design in two sizes."""
    designs = synthetic_dataset.items.rename(columns={"item_id": "design"})
    variants = designs.merge(pd.DataFrame({"size": ["S", "M"]}), how="cross")
    return variants.assign(item_id=variants.design + "-" + variants["size"])


@pytest.fixture(scope="module")
def events(synthetic_dataset):
    """The interactions, 90% of them with size M."""
    interactions = synthetic_dataset.interactions
    size_suffixes = np.random.default_rng(0).choice(["-S", "-M"], len(interactions), p=[0.1, 0.9])
    return interactions.assign(design=interactions.item_id, item_id=interactions.item_id + size_suffixes)


@pytest.fixture(scope="module")
def published_warehouse(spark, synthetic_dataset, items, events, tmp_path_factory):
    directory = tmp_path_factory.mktemp("variants")
    users = pd.concat([synthetic_dataset.users, pd.DataFrame({"user_id": [FEATURELESS_USER_ID]})])
    paths = InputPaths(
        write_file(directory / "events.csv", events),
        write_file(directory / "items.csv", items),
        write_file(directory / "users.csv", users),
    )
    run_pipeline(create_context(directory / "w", RUN_DATE, *SETTINGS), paths)
    return directory / "w"


@pytest.fixture
def warehouse(published_warehouse, tmp_path):
    """A copy that a test may modify."""
    return shutil.copytree(published_warehouse, tmp_path / "w")


def compute_style_match_fraction(rows):
    return np.mean([kind in STYLES[style] for kind, style in zip(rows.kind, rows["style"], strict=True)])


def test_product_is_indexed_excluded_and_listed_as_one_item(published_warehouse, items, events):
    rows = read_recommendations(published_warehouse).merge(items, on="item_id")
    assert len(read_table(published_warehouse, "item_index")) == items.design.nunique()
    assert rows.merge(events, on=["user_id", "design"]).empty
    assert set(rows.groupby("user_id").design.nunique()) == {10}
    assert np.mean(rows["size"] == "M") > 0.99  # the best-selling variant


def test_cold_user_is_ranked_by_attributes_or_else_by_trend(published_warehouse, synthetic_dataset, items, events):
    rows = read_recommendations(published_warehouse)
    cold_rows = rows[~rows.user_id.isin(events.user_id)]
    cold_rows = cold_rows.merge(items, on="item_id").merge(synthetic_dataset.users, on="user_id")
    assert set(rows.user_id[rows.source == "trending"]) == {FEATURELESS_USER_ID}
    assert compute_style_match_fraction(cold_rows) > 0.9


def test_similar_items_share_attributes_and_exclude_own_product(published_warehouse, items):
    pairs = read_table(published_warehouse, "similar_items").merge(items, on="item_id")
    pairs = pairs.merge(items, left_on="similar_item_id", right_on="item_id", suffixes=("", "_similar"))
    assert pairs.groupby("item_id")["rank"].agg(sorted).tolist() == [list(range(1, 11))] * len(items)
    assert (pairs.design != pairs.design_similar).all()

    style_by_kind = {kind: style for style, kinds in STYLES.items() for kind in kinds}
    has_same_style = pairs.kind.map(style_by_kind) == pairs.kind_similar.map(style_by_kind)
    is_match = has_same_style & (pairs.colour == pairs.colour_similar)
    assert np.mean(is_match[pairs["rank"] == 1]) > 0.8  # 0.05 by chance

    expected_ids = pairs[pairs.item_id == "0007-S"].sort_values("rank").similar_item_id.tolist()
    assert len(expected_ids) == 10
    assert [similar.item_id for similar in hvacf.load(published_warehouse).similar_items("0007-S")] == expected_ids


def test_older_model_folds_in_new_purchases_users_and_items(
    warehouse, published_warehouse, synthetic_dataset, items, tmp_path
):
    earlier_rows = read_recommendations(published_warehouse)
    top_item_id = earlier_rows.query("user_id == 'c0001'").item_id.iloc[0]
    jackets = items[items.kind == "jacket"]
    all_items = pd.concat([items, jackets.head(1).assign(item_id="new-M", design="new")])
    new_events = pd.DataFrame(
        {
            "user_id": ["new-user"] * 4 + ["c0001"],
            "item_id": [*jackets.item_id[:8:2], top_item_id],
            "timestamp": RUN_DATE,
        }
    )
    context = create_context(warehouse, "2025-05-02", "score.k=40")
    paths = InputPaths(write_file(tmp_path / "events.csv", new_events), write_file(tmp_path / "items.csv", all_items))
    run_ingest(context, paths)
    republish_recommendations(context)

    rows = read_recommendations(warehouse)
    assert set(rows.model_version) == set(earlier_rows.model_version)
    new_user_rows = rows.query("user_id == 'new-user' and rank <= 10").merge(all_items, on="item_id")
    assert compute_style_match_fraction(new_user_rows.assign(style="office")) > 0.7
    updated_ids = set(rows.item_id[rows.user_id == "c0001"])
    assert len(updated_ids) == 40
    assert top_item_id not in updated_ids
    users = synthetic_dataset.users
    new_item_users = users[users.user_id.isin(rows.user_id[rows.item_id == "new-M"])]
    assert len(new_item_users) > 30
    assert np.mean(new_item_users["style"] == "office") > 0.8


def test_rules_apply_before_top_k_to_every_list_type(warehouse, items, tmp_path):
    items_file = write_file(tmp_path / "items.csv", items.assign(available=items.kind != "skirt"))
    run_ingest(create_context(warehouse, RUN_DATE), InputPaths(items=items_file))
    stock = items[items.colour != "red"]
    stock = stock.assign(quantity=np.where((stock.colour == "navy") & (stock["size"] == "M"), 0, 3))
    stock_file = write_file(tmp_path / "stock.csv", stock[["item_id", "quantity"]])
    striped_designs = items.design[items.pattern == "striped"].unique()
    block_file = write_file(tmp_path / "block.csv", pd.DataFrame({"item_id": striped_designs[1:]}))
    rules = [
        f"rules.block=['{striped_designs[0]}']",
        f"rules.block_file={block_file}",
        "rules.max_per={kind=2, colour=4}",
    ]
    republish_recommendations(create_context(warehouse, RUN_DATE, *SETTINGS, *rules), stock_file)

    recommendations = read_recommendations(warehouse)
    assert set(recommendations.source) == {"model", "trending"}
    user_lists = recommendations.rename(columns={"user_id": "query_id"})
    item_lists = read_table(warehouse, "similar_items")
    item_lists = item_lists.rename(columns={"item_id": "query_id", "similar_item_id": "item_id"})
    for lists in (user_lists, item_lists):
        rows = lists.merge(items, on="item_id")
        assert set(rows.groupby("query_id").size()) == {10}
        assert "red" not in set(rows.colour)
        assert "striped" not in set(rows.pattern)
        assert "skirt" not in set(rows.kind)
        assert set(rows["size"][rows.colour == "navy"]) == {"S"}
        assert rows.groupby(["query_id", "kind"]).size().max() == 2
        assert rows.groupby(["query_id", "colour"]).size().max() == 4


def test_rule_on_missing_column_is_rejected(warehouse):
    with pytest.raises(hvacf.HvacfError, match=r"rules\.max_per names brand, which is not among"):
        republish_recommendations(create_context(warehouse, RUN_DATE, "rules.max_per.brand=1"))
