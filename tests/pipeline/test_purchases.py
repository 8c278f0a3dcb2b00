"""Training and serving count the same purchases, under returns, variants, a k-core and guests."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from hvacf import HvacfError
from hvacf.data.arrays import find_indices, sort_unique_ids
from hvacf.data.dataset import ATTRIBUTES_TYPE
from hvacf.distributed import LOCAL_COMMUNICATOR
from hvacf.pipeline.popularity import PurchaseCounts
from hvacf.pipeline.purchases import read_first_purchases
from hvacf.pipeline.spark.tables import SparkTables
from hvacf.pipeline.triplets import run_triplets
from hvacf.serving.serving_index import ServingIndex
from hvacf.training.loader import read_triplets
from hvacf.warehouse import tables
from hvacf.warehouse.catalogue import Catalogue
from tests.support import create_context, read_table

pytestmark = pytest.mark.usefixtures("spark")

START_TIME = datetime(2025, 1, 1, tzinfo=UTC)
RUN_DATE = "2025-01-12"
CATALOGUE_ITEM_COUNT = 24


def store_events(context, events):
    """Append `events`, each (user_id, item_id, hours after START_TIME, is_return)."""
    rows = [
        {
            "user_id": user_id,
            "item_id": item_id,
            "timestamp": START_TIME + timedelta(hours=hours),
            "is_return": is_return,
        }
        for user_id, item_id, hours, is_return in events
    ]
    context.warehouse.append_rows(tables.EVENTS, rows)


def count_for_serving(context):
    data_settings = context.settings.data
    catalogue = Catalogue.from_warehouse(context.warehouse, context.run_date, data_settings.product_column)
    inputs = SparkTables.from_context(context)
    return PurchaseCounts.from_tables(inputs, context.cutoff_micros, catalogue, data_settings.k_core)


def map_daily_counts(product_ids, counts):
    entries = counts.daily.tocoo()
    keys = zip(product_ids.take(entries.row).to_pylist(), entries.col.tolist(), strict=True)
    return dict(zip(keys, entries.data.tolist(), strict=True))


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    """Random events with equal times, returns, guests and uncatalogued items; a style has three variants."""
    directory = tmp_path_factory.mktemp("purchases") / "w"
    context = create_context(directory, RUN_DATE, "data.product_column=style", "data.k_core=3")
    rng = np.random.default_rng(0)
    events = [
        (
            None if rng.random() < 0.2 else f"u{rng.geometric(0.08)}",
            f"i{rng.geometric(0.08) - 1}",
            int(rng.integers(8)) * 41,
            bool(rng.random() < 0.25),
        )
        for _ in range(900)
    ]
    store_events(context, [*events, ("u1", "outside", 5, False), *[(None, "guests-only", 7, False)] * 2])
    items = [
        {
            "valid_from": START_TIME.date(),
            "item_id": f"i{index}",
            "attributes": {"style": f"s{index // 3}"},
            "listed": True,
        }
        for index in range(CATALOGUE_ITEM_COUNT)
    ]
    context.warehouse.append_rows(tables.ITEMS, items)
    return context


@pytest.fixture(scope="module")
def training_dataset(context):
    run_triplets(context)
    cutoff_micros = context.cutoff_micros
    return read_triplets(
        context.warehouse, context.run_date, cutoff_micros, "style", "arrow", LOCAL_COMMUNICATOR
    ).dataset


@pytest.fixture(scope="module")
def serving_counts(context):
    return count_for_serving(context)


@pytest.mark.parametrize("attribute", ["counts", "guest_counts", "popularity"])
def test_serving_counts_equal_training_counts(training_dataset, serving_counts, attribute):
    trained = training_dataset.items
    served = serving_counts.build_item_features(None)
    expected = map_daily_counts(trained.ids, getattr(trained, attribute))
    assert len(expected) > 50
    assert map_daily_counts(served.ids, getattr(served, attribute)) == expected


def test_serving_trend_equals_training_trend(training_dataset, serving_counts):
    trained = training_dataset.items
    served = serving_counts.build_item_features(None)
    assert len(served) > len(trained)
    served_trend = served.popularity.compute_trend(7.0)[find_indices(trained.ids, served.ids)]
    assert served_trend.tolist() == trained.popularity.compute_trend(7.0).tolist()


def test_item_outside_k_core_is_indexed_without_counts(training_dataset, serving_counts):
    served = serving_counts.build_item_features(None)
    assert "outside" not in training_dataset.items.ids.to_pylist()
    assert served.popularity.total[served.ids.to_pylist().index("outside")] == 0


def test_each_guest_purchase_counts_under_k_core_and_is_no_interaction(context, training_dataset):
    items = training_dataset.items
    item_index = items.ids.to_pylist().index("guests-only")
    assert items.popularity.total[item_index] == 2
    assert items.counts.total[item_index] == 0
    assert read_table(context.warehouse.root, "user_index").user_id.notna().all()


def test_spark_and_serving_index_cancel_the_same_purchases(context, serving_counts):
    catalogue = serving_counts.catalogue
    first_purchases = read_first_purchases(SparkTables.from_context(context), context.cutoff_micros, catalogue)
    expected = {
        (row.user_id, row.product_id): (context.cutoff_micros - row.time) / 86_400e6
        for row in first_purchases.where("user_id is not null").collect()
    }

    product_ids = sort_unique_ids(catalogue.product_ids)
    index = ServingIndex(
        item_ids=catalogue.ids,
        product_indices=find_indices(catalogue.product_ids, product_ids),
        eligible_items=None,
        embeddings=None,
        trend=np.zeros(len(product_ids)),
        group_limits=None,
        cutoff_micros=context.cutoff_micros,
        allow_repeats=False,
    )
    events = context.warehouse.open_dataset(tables.EVENTS).to_table(tables.EVENT_KEY).drop_null()
    events = events.filter(np.asarray(events["timestamp"].cast(pa.int64())) < context.cutoff_micros)
    user_ids = events["user_id"].unique()
    attributes = pa.nulls(len(user_ids), ATTRIBUTES_TYPE)
    users = index.build_users(user_ids, attributes, find_indices(events["user_id"], user_ids), events)
    history = users.interactions
    keys = zip(
        user_ids.take(history.user_indices).to_pylist(), product_ids.take(history.item_indices).to_pylist(), strict=True
    )
    assert len(users.returns.item_indices) > 10
    assert dict(zip(keys, history.age_days.tolist(), strict=True)) == expected


def test_empty_k_core_stops_training_but_not_serving(tmp_path):
    context = create_context(tmp_path / "w", RUN_DATE, "data.k_core=2")
    store_events(context, [("u", "a", 0, False), (None, "a", 1, False), (None, "a", 2, True), (None, "b", 1, False)])
    counts = count_for_serving(context)
    assert counts.build_item_features(None).popularity.total.tolist() == [2, 1]  # the guest's return cancels nothing
    with pytest.raises(HvacfError, match="guest purchases alone cannot train"):
        run_triplets(context)
