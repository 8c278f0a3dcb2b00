import pandas as pd
import pytest

from hvacf import HvacfError
from hvacf.pipeline.ingest.stage import run_ingest
from hvacf.pipeline.spark.session import REQUIRED_CONF
from hvacf.pipeline.triplets import run_triplets
from hvacf.sources.paths import InputPaths
from tests.support import create_context, read_table, write_file

pytestmark = pytest.mark.usefixtures("spark")

HEADER = "user_id,item_id,timestamp\n"
BATCH_SIZE_KEY = "spark.sql.execution.arrow.maxRecordsPerBatch"


def test_triplets_hold_first_purchases_with_unseen_negatives_and_temporal_split(tmp_path, synthetic_dataset, spark):
    warehouse = tmp_path / "w"
    events = synthetic_dataset.interactions.assign(timestamp=lambda rows: rows.timestamp.dt.floor("D"))
    repeat_purchases = events.head(50).assign(timestamp=pd.Timestamp("2025-03-31"))
    context = create_context(warehouse, "2025-04-01")
    run_ingest(context, InputPaths(write_file(tmp_path / "events.csv", pd.concat([events, repeat_purchases]))))
    run_triplets(context)
    rows = read_table(warehouse, "triplets", "user_index", "positive")
    user_ids = read_table(warehouse, "user_index", "user_index").user_id.to_numpy()
    item_ids = read_table(warehouse, "item_index", "item_index").product_id.to_numpy()

    timestamps = rows.timestamp.dt.tz_localize(None)
    purchases = list(zip(user_ids[rows.user_index], item_ids[rows.positive], timestamps, strict=True))
    assert purchases == sorted(events[events.timestamp < "2025-04-01"].itertuples(index=False, name=None))
    assert rows.negative.notna().all()
    assert rows.merge(rows, left_on=["user_index", "negative"], right_on=["user_index", "positive"]).empty
    assert rows.timestamp[~rows.held_out].max() < rows.timestamp[rows.held_out].min()
    assert 0.1 <= rows.held_out.mean() < 0.12

    spark.conf.set(BATCH_SIZE_KEY, "37")
    try:
        run_triplets(context)
    finally:
        spark.conf.set(BATCH_SIZE_KEY, REQUIRED_CONF[BATCH_SIZE_KEY])
    assert read_table(warehouse, "triplets", "user_index", "positive").equals(rows)


def test_k_core_iterates_to_fixed_point(tmp_path):
    warehouse = tmp_path / "w"
    pairs = ["a,1", "a,2", "b,1", "b,2", "c,2", "c,3", "d,3", "d,4"]
    events_file = write_file(tmp_path / "events.csv", HEADER + "".join(f"{pair},2024-03-01\n" for pair in pairs))
    run_ingest(create_context(warehouse), InputPaths(events_file))
    assert run_triplets(create_context(warehouse, None, "data.k_core=2")).row_count == 4
    rows = read_table(warehouse, "triplets")
    assert len(rows) == 4
    assert read_table(warehouse, "user_index", "user_index").user_id.tolist() == ["a", "b"]
    assert rows.negative.isna().all()  # both users purchased every remaining item
    assert not rows.held_out.any()  # all timestamps are equal
    with pytest.raises(HvacfError, match="leaves no purchases"):
        run_triplets(create_context(warehouse, None, "data.k_core=3"))


def test_warehouse_path_may_contain_glob_and_uri_characters(tmp_path):
    paths = InputPaths(write_file(tmp_path / "events.csv", HEADER + "a,1,2024-03-01\nb,2,2024-03-01\n"))
    context = create_context(tmp_path / "warehouse {a,b} 100%20 *")
    run_ingest(context, paths)
    assert run_triplets(context).row_count == 2
    with pytest.raises(HvacfError, match=r"holds \[ or \]"):
        run_ingest(create_context(tmp_path / "warehouse [1]"), paths)
