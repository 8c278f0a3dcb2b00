"""Parquet files, Delta tables, catalog tables and split text files give the events of the equivalent CSV."""

import gzip
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from hvacf import HvacfError
from hvacf.pipeline.ingest import merge, reading
from hvacf.pipeline.ingest.stage import run_ingest
from hvacf.sources.paths import InputPaths
from hvacf.warehouse.tables import EVENTS
from tests.support import create_context, read_table, write_file

pytestmark = pytest.mark.usefixtures("spark")
NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)
TOKYO_EVENING = datetime(2024, 3, 1, 21)  # the same instant


def write_parquet(file, **columns):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), file)


def ingest_events(tmp_path, uri, *overrides):
    """Load `uri` into a new warehouse, and return its events."""
    run_ingest(create_context(tmp_path / "w", None, *overrides), InputPaths(str(uri)))
    return read_table(tmp_path / "w", "events", "item_id", "user_id")


def test_partition_directories_are_text_columns(tmp_path):
    directory = tmp_path / "a b%20+é[1]"
    for event_type in ("purchase", "return", "view"):
        file = directory / f"event_type={event_type}" / "item_id=007" / "part-0.parquet"
        write_parquet(file, user_id=[event_type], timestamp=[NOON])
    events = ingest_events(tmp_path, directory)
    assert events.user_id.tolist() == ["purchase", "return"]
    assert events.item_id.tolist() == ["007", "007"]
    assert events.is_return.tolist() == [False, True]


def test_files_with_different_native_types_give_the_same_ids_and_times(tmp_path):
    user_uuid = uuid.uuid4()
    columns_by_name = {
        "float.parquet": ([7.0], pa.array([NOON], pa.timestamp("ns", "UTC"))),
        "padded.parquet": (["\t7 "], pa.array([TOKYO_EVENING], pa.timestamp("ns"))),
        "no-extension": (pa.array([7], pa.uint32()), pa.array([TOKYO_EVENING], pa.timestamp("ms"))),
        "binary.parquet": ([b"7"], [int(NOON.timestamp())]),
        "decimal.parquet": ([Decimal(7)], ["2024-03-01 21:00"]),
        "uuid.parquet": (pa.array([user_uuid.bytes], pa.uuid()), [NOON]),
        "12:00.parquet": (["7"], [NOON]),
        "zipped.parquet.gz": (["7"], [NOON]),
    }
    directory = tmp_path / "in"
    for name, (user_ids, timestamps) in columns_by_name.items():
        write_parquet(directory / name, user_id=user_ids, item_id=[name], timestamp=timestamps)
    write_file(directory / "zipped.parquet.gz", gzip.compress((directory / "zipped.parquet.gz").read_bytes()))

    events = ingest_events(tmp_path, directory, "timezone=Asia/Tokyo")

    expected_users = dict.fromkeys(columns_by_name, "7") | {"uuid.parquet": str(user_uuid)}
    assert dict(zip(events.item_id, events.user_id, strict=True)) == expected_users
    assert set(events.timestamp) == {NOON}


def test_parquet_reject_names_its_file_and_row(tmp_path):
    write_parquet(tmp_path / "a.parquet", user_id=["u", "v"], item_id=["a", " "], timestamp=[date(2024, 3, 1)] * 2)
    with pytest.raises(HvacfError, match=r"a\.parquet line 2, 'v,,2024-03-01': no item_id"):
        ingest_events(tmp_path, tmp_path / "a.parquet")


def test_nested_attributes_are_read_as_text(tmp_path):
    file = tmp_path / "items" / "brand=007" / "0.parquet"
    write_parquet(file, item_id=[7], line=["eco"], tags=[["x", "y"]], size=[{"eu": 38}], price=[9.5], stars=[4.0])
    run_ingest(create_context(tmp_path / "w", "2024-03-02"), InputPaths(items=str(tmp_path / "items")))
    (item,) = read_table(tmp_path / "w", "items").itertuples()
    assert item.item_id == "7"
    expected = {"brand": "007", "line": "eco", "tags": "x|y", "size": "{'eu': 38}", "price": "9.5", "stars": "4"}
    assert item.attributes == expected


def test_delta_table_loads_its_current_files_without_the_connector(tmp_path):
    def write_version(user_ids):
        rows = {"user_id": user_ids, "item_id": ["007", "a b/c"], "timestamp": [NOON, NOON]}
        write_deltalake(tmp_path / "delta", pa.table(rows), partition_by=["item_id"], mode="overwrite")

    write_version(["old", "old"])
    write_version(["u", "v"])
    events = ingest_events(tmp_path, tmp_path / "delta")
    assert events.user_id.tolist() == ["u", "v"]
    assert events.item_id.tolist() == ["007", "a b/c"]
    assert read_table(tmp_path / "w", "batches").file.tolist() == [str(tmp_path / "delta")]


def test_catalog_tables_are_inputs(spark, tmp_path):
    spark.sql("select 7 userId, 'a' itemId, date '2024-03-01' timestamp").createOrReplaceGlobalTempView("o")
    spark.sql("select 'a' item_id, array('x', 'y') tags").createOrReplaceGlobalTempView("i")
    context = create_context(tmp_path / "w")
    run_ingest(context, InputPaths("table:global_temp.o", "table:global_temp.i"))
    assert read_table(tmp_path / "w", "events").user_id.tolist() == ["7"]
    assert read_table(tmp_path / "w", "items").attributes.tolist() == [{"tags": "x|y"}]
    with pytest.raises(HvacfError, match=r"cannot read table:shop\.missing.*spark\.conf"):
        run_ingest(context, InputPaths("table:shop.missing"))


def test_large_file_is_read_in_splits_and_stored_by_period(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "TASK_BYTES", 1000)
    monkeypatch.setattr(merge, "TASK_ROW_COUNT", 60)
    rows = "".join(f"u,{index},2024-03-{1 + index % 28:02}\n" for index in range(100))
    file = write_file(tmp_path / "a.csv", f"user_id,item_id,timestamp\n{rows}{rows}u,a,soon\n")
    assert len(ingest_events(tmp_path, file)) == 100
    assert read_table(tmp_path / "w", "rejects").line.tolist() == [202]
    entries = create_context(tmp_path / "w").warehouse.read_log_entries(EVENTS)
    periods = sorted(entry.time_bounds for entry in entries)
    assert len(periods) == 4
    assert periods[0].max_micros < periods[-1].min_micros
