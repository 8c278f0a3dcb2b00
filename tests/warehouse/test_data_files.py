import json
import string
from datetime import UTC, date, datetime
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import QueryBuilder

from hvacf.errors import HvacfError
from hvacf.warehouse.data_files import commit_files, commit_replacements, rewrite_data_file, write_data_file
from hvacf.warehouse.tables import EVENTS, IMAGE_FEATURES, REPEATED_EVENTS, USERS

FIRST_DATE = date(2025, 1, 1)
SECOND_DATE = date(2025, 1, 2)
TIMESTAMP = datetime(2024, 12, 31, 23, 59, 59, 123456, UTC)
TEMPLATE_ROW = {
    "item_id": "item",
    "timestamp": TIMESTAMP,
    "is_return": False,
    "batch": "batch",
    "attributes": [("age", "30")],
    "encoded_at": TIMESTAMP,
    "features": [0.5, 1.5],
    "thumbnail": b"jpeg",
}

with_event_tables = pytest.mark.parametrize("table", [EVENTS, REPEATED_EVENTS], ids=["unpartitioned", "partitioned"])
with_all_column_types = pytest.mark.parametrize("table", [EVENTS, USERS, IMAGE_FEATURES], ids=lambda table: table.name)


def get_id_column(table):
    return table.file_schema.names[0]


def create_batch(table, ids, **values):
    rows = [TEMPLATE_ROW | values | {get_id_column(table): row_id} for row_id in ids]
    return pa.RecordBatch.from_pylist(rows, table.file_schema)


def write_rows(warehouse, table, ids, partition_date=FIRST_DATE, mode="append"):
    files = write_data_file(warehouse.root, table, partition_date, [create_batch(table, ids)])
    commit_files(warehouse, table, partition_date, files, mode)


def add_foreign_file(warehouse, table, rows, encoded_name, **parquet_options):
    """Write `rows` and commit them as another Delta writer would, with `encoded_name` verbatim in the log."""
    version = warehouse.create_table(table).version() + 1
    table_directory = Path(warehouse.root.path, table.name)
    partition_values = {}
    encoded_path = encoded_name
    if table.partition_column:
        partition_values = {table.partition_column: str(FIRST_DATE)}
        encoded_path = f"{table.partition_column}={FIRST_DATE}/{encoded_name}"
    file = table_directory / unquote(encoded_path)
    file.parent.mkdir(exist_ok=True)
    pq.write_table(rows, file, **parquet_options)
    action = {
        "path": encoded_path,
        "partitionValues": partition_values,
        "size": file.stat().st_size,
        "modificationTime": 0,
        "dataChange": True,
    }
    (table_directory / "_delta_log" / f"{version:020}.json").write_text(json.dumps({"add": action}))


def rewrite_without_id(warehouse, table, file, deleted_id):
    def drop_id(batches):
        for batch in batches:
            assert batch.schema == table.file_schema
            yield batch.filter(pc.field(get_id_column(table)) != deleted_id)

    return rewrite_data_file(warehouse.root, table, file, drop_id)


def delete_id(warehouse, table, deleted_id):
    replacements = [rewrite_without_id(warehouse, table, file, deleted_id) for file in warehouse.list_files(table)]
    commit_replacements(warehouse, table, replacements)


def read_ids(warehouse, table, partition_date=None):
    return sorted(warehouse.open_dataset(table, partition_date).to_table()[get_id_column(table)].to_pylist())


def query_rows(warehouse, table):
    """Return the rows without the partition column, through deltalake's own reader."""
    query = QueryBuilder().register("t", warehouse.open_table(table))
    rows = query.execute(f"select * from t order by {get_id_column(table)}").read_all()
    return pa.table(rows).select(table.file_schema.names).to_pylist()


@pytest.mark.parametrize(
    ("mode", "expected_ids"),
    [("append", ["a", "b", "c"]), ("replace_date", ["a", "c"]), ("replace_table", ["c"])],
)
def test_write_mode_selects_replaced_files(warehouse, mode, expected_ids):
    write_rows(warehouse, USERS, "a", FIRST_DATE)
    write_rows(warehouse, USERS, "b", SECOND_DATE)
    write_rows(warehouse, USERS, "c", SECOND_DATE, mode)
    assert read_ids(warehouse, USERS) == expected_ids


@with_event_tables
def test_replacements_are_one_commit_and_keep_other_files(warehouse, table):
    for ids in ("ab", "bc", "bd"):
        write_rows(warehouse, table, ids)
    old_versions = warehouse.get_versions(table)
    untouched_file, *old_files = warehouse.list_files(table)

    replacements = [rewrite_without_id(warehouse, table, file, "b") for file in old_files]
    assert read_ids(warehouse, table) == list("abbbcd")
    commit_replacements(warehouse, table, replacements)

    assert read_ids(warehouse, table) == list("abcd")
    assert untouched_file in warehouse.list_files(table)
    assert warehouse.open_table(table).version() == old_versions[table.name] + 1
    assert read_ids(warehouse.pin_versions(old_versions), table) == list("abbbcd")


def test_rewritten_files_stay_in_their_partitions(warehouse):
    write_rows(warehouse, USERS, "ab", FIRST_DATE)
    write_rows(warehouse, USERS, "bc", SECOND_DATE)
    delete_id(warehouse, USERS, "b")

    assert read_ids(warehouse, USERS, FIRST_DATE) == ["a"]
    assert read_ids(warehouse, USERS, SECOND_DATE) == ["c"]
    rows = warehouse.open_dataset(USERS).to_table().sort_by("user_id")
    assert rows["valid_from"].to_pylist() == [FIRST_DATE, SECOND_DATE]


@with_event_tables
def test_file_without_remaining_rows_is_only_removed(warehouse, table):
    write_rows(warehouse, table, "bb")
    (old_file,) = warehouse.list_files(table)
    replacement = rewrite_without_id(warehouse, table, old_file, "b")
    assert replacement.new_files == []

    commit_replacements(warehouse, table, [replacement])
    assert warehouse.list_files(table) == []
    warehouse.open_table(table).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert not old_file.exists()


def test_no_replacements_make_no_commit(warehouse):
    write_rows(warehouse, EVENTS, "a")
    old_versions = warehouse.get_versions(EVENTS)
    commit_replacements(warehouse, EVENTS, [])
    assert warehouse.get_versions(EVENTS) == old_versions


def test_replacing_removed_file_is_rejected(warehouse):
    write_rows(warehouse, EVENTS, "ab")
    replacement = rewrite_without_id(warehouse, EVENTS, warehouse.list_files(EVENTS)[0], "b")
    commit_replacements(warehouse, EVENTS, [replacement])
    with pytest.raises(HvacfError, match="no longer part of events"):
        commit_replacements(warehouse, EVENTS, [replacement])
    assert read_ids(warehouse, EVENTS) == ["a"]


@with_all_column_types
def test_compacted_file_is_rewritten(warehouse, table):
    write_rows(warehouse, table, "ab")
    write_rows(warehouse, table, "bc")
    assert warehouse.open_table(table).optimize.compact()["numFilesRemoved"] == 2
    warehouse.open_table(table).create_checkpoint()
    delete_id(warehouse, table, "b")
    assert query_rows(warehouse, table) == create_batch(table, "ac").to_pylist()


@with_all_column_types
@pytest.mark.parametrize(
    "parquet_options",
    [
        {"use_deprecated_int96_timestamps": True, "store_schema": False},
        {"use_compliant_nested_type": False, "store_schema": False},
        {"store_schema": True},
    ],
    ids=["spark int96", "legacy list names", "arrow schema"],
)
def test_file_with_other_physical_schema_is_rewritten(warehouse, table, parquet_options):
    foreign_types = {
        "timestamp": pa.timestamp("ns", "UTC"),
        "encoded_at": pa.timestamp("ns"),
        "features": pa.list_(pa.field("array_element", pa.float32())),
        "attributes": pa.map_(pa.field("keys", pa.string(), nullable=False), pa.field("values", pa.string())),
        "item_id": pa.large_string(),
    }
    foreign_schema = pa.schema({field.name: foreign_types.get(field.name, field.type) for field in table.file_schema})
    rows = pa.table(create_batch(table, "abc")).cast(foreign_schema)
    add_foreign_file(warehouse, table, rows, "part-00000-1f.c000.snappy.parquet", **parquet_options)
    delete_id(warehouse, table, "b")

    expected_rows = create_batch(table, "ac").to_pylist()
    assert query_rows(warehouse, table) == expected_rows
    assert warehouse.open_dataset(table).to_table(table.file_schema.names).to_pylist() == expected_rows


def test_int96_timestamp_outside_nanosecond_range_is_preserved(warehouse):
    timestamp = datetime(1600, 1, 1, tzinfo=UTC)
    rows = pa.table(create_batch(EVENTS, "ab", timestamp=timestamp))
    add_foreign_file(warehouse, EVENTS, rows, "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    delete_id(warehouse, EVENTS, "b")
    assert warehouse.open_dataset(EVENTS).to_table()["timestamp"].to_pylist() == [timestamp]


@with_event_tables
@pytest.mark.parametrize("encoded_name", ["a%20b.parquet", "a%2520b.parquet", "%C3%A9%23%3F.parquet"])
def test_file_with_percent_encoded_path_is_replaced(warehouse, table, encoded_name):
    add_foreign_file(warehouse, table, pa.table(create_batch(table, "ab")), encoded_name)
    assert read_ids(warehouse, table) == ["a", "b"]
    delete_id(warehouse, table, "b")
    assert query_rows(warehouse, table) == create_batch(table, "a").to_pylist()


@pytest.mark.parametrize("character", string.punctuation.replace("/", "") + "é")
def test_old_file_is_removed_for_exactly_one_encoding_and_otherwise_rejected(warehouse, character):
    """deltalake would commit a removal that matches no file, which would keep the old rows beside the new."""
    percent_encoded = "".join(f"%{byte:02X}" for byte in character.encode())
    errors = []
    for table, encoding in ((USERS, character), (REPEATED_EVENTS, percent_encoded)):
        add_foreign_file(warehouse, table, pa.table(create_batch(table, "ab")), f"x{encoding}y.parquet")
        expected_ids = ["a"]
        try:
            delete_id(warehouse, table, "b")
        except HvacfError as error:
            errors.append(str(error))
            expected_ids = ["a", "b"]
        assert read_ids(warehouse, table) == expected_ids
    assert len(errors) == 1
    assert "deltalake cannot remove" in errors[0]
