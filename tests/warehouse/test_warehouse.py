import json
from dataclasses import replace
from datetime import date

import pyarrow as pa
import pytest

from hvacf.errors import HvacfError
from hvacf.warehouse.tables import EVENTS, STOCK
from hvacf.warehouse.warehouse import Warehouse


def append_stock(warehouse, day, item_id):
    warehouse.append_rows(STOCK, [{"valid_from": date(2025, 1, day), "item_id": item_id, "available": True}])


def read_item_ids(warehouse):
    return sorted(warehouse.open_dataset(STOCK).to_table()["item_id"].to_pylist())


def test_size_is_sum_of_committed_files(warehouse):
    assert warehouse.get_size_bytes(STOCK) == 0
    append_stock(warehouse, 1, "a")
    append_stock(warehouse, 2, "b")
    (warehouse.root / STOCK.name / "uncommitted.parquet").write_bytes(b"content")

    sizes = [file.get_info().size for file in warehouse.list_files(STOCK)]
    assert len(sizes) == 2
    assert warehouse.get_size_bytes(STOCK) == sum(sizes)


@pytest.mark.parametrize(("day", "expected_id"), [(1, "a"), (10, "a"), (19, "a"), (20, "b"), (30, "b")])
def test_snapshot_is_latest_up_to_date_or_else_first(warehouse, day, expected_id):
    append_stock(warehouse, 10, "a")
    append_stock(warehouse, 20, "b")
    assert warehouse.read_snapshot(STOCK, date(2025, 1, day))["item_id"].to_pylist() == [expected_id]


def test_pinned_warehouse_reads_old_version_until_purge(warehouse):
    append_stock(warehouse, 1, "a")
    pinned = warehouse.pin_versions(warehouse.get_versions(STOCK))
    append_stock(warehouse, 2, "b")
    assert read_item_ids(pinned) == ["a"]
    assert read_item_ids(warehouse.pin_versions({})) == []

    warehouse.mark_purged(STOCK)
    assert read_item_ids(pinned) == ["a", "b"]


def test_lock_excludes_second_writer_until_released(warehouse):
    with warehouse.lock_tables(STOCK):
        with pytest.raises(HvacfError, match="another run is writing stock"), warehouse.lock_tables(EVENTS, "stock"):
            pass
        with warehouse.lock_tables(EVENTS):
            pass
    with warehouse.lock_tables(STOCK):
        pass


def test_newer_format_version_is_rejected(tmp_path):
    (tmp_path / "warehouse.json").write_text('{"format_version": 3}')
    with pytest.raises(HvacfError, match="has format 3, and this hvacf reads up to 2"):
        Warehouse.from_uri(str(tmp_path))


def test_first_write_raises_format_version(tmp_path):
    format_file = tmp_path / "warehouse.json"
    format_file.write_text('{"format_version": 1}')
    warehouse = Warehouse.from_uri(str(tmp_path))
    assert read_item_ids(warehouse) == []
    assert format_file.read_text() == '{"format_version": 1}'
    with warehouse.lock_tables(STOCK):
        append_stock(warehouse, 1, "a")
    assert json.loads(format_file.read_text()) == {"format_version": 2}


def test_append_adds_column_that_older_table_lacks(warehouse):
    older_table = replace(STOCK, schema=STOCK.schema.remove(STOCK.schema.get_field_index("available")))
    warehouse.append_rows(older_table, [{"valid_from": date(2025, 1, 1), "item_id": "a"}])
    append_stock(warehouse, 2, "b")
    rows = pa.table(warehouse.open_table(STOCK).scan()).select(["valid_from", "available"]).sort_by("valid_from")
    assert rows["available"].to_pylist() == [None, True]
