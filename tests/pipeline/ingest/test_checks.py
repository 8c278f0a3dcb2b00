"""The checks for ids that an export changed, and for events that do not match the catalogue."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from hvacf import HvacfError
from hvacf.config.inputs import InputSettings
from hvacf.pipeline.ingest.checks import require_catalogue_match
from hvacf.pipeline.ingest.ids import find_changed_ids, group_by_number, require_unchanged_ids
from hvacf.warehouse.tables import EVENTS
from hvacf.warehouse.warehouse import Warehouse

START_TIME = datetime(2024, 1, 1, tzinfo=UTC)


def create_warehouse(directory, user_ids, item_id):
    warehouse = Warehouse.from_uri(str(directory))
    event = {"item_id": item_id, "timestamp": START_TIME, "is_return": False, "batch": "a"}
    warehouse.append_rows(EVENTS, [event | {"user_id": user_id} for user_id in user_ids])
    return warehouse


def check_catalogue(spark, daily_item_ids, catalogue_ids):
    """Check a log with one event a day, whose items are `daily_item_ids`, against `catalogue_ids`."""
    timestamps = [START_TIME + timedelta(days=index) for index in range(len(daily_item_ids))]
    events = spark.createDataFrame(pa.table({"item_id": daily_item_ids, "timestamp": timestamps}))
    require_catalogue_match(events, spark.createDataFrame(pa.table({"item_id": catalogue_ids})), InputSettings())


@pytest.mark.parametrize(
    ("new_ids", "stored_ids", "expected"),
    [
        ("123.0 124 125", "123 124 125", {"123.0": "123"}),
        ("7.00", "007", {"7.00": "007"}),
        ("123", "123.0", {"123": "123.0"}),
        ("5.55E+12 5,55E+12 5.55E12 12", "12", dict.fromkeys(["5.55E+12", "5,55E+12", "5.55E12"])),
        ("7 1000 1001 1002", "0007 1000 1001 1002", {"7": "0007"}),
        ("0007 1000 1001", "7 1000 1001", {"0007": "7"}),
        ("8 009 10.5 12E345 1e5", "7 007", {}),
        ("7", "7 007", {}),
        ("7 007", "007", {}),
        ("7 008", "007 008", {}),
        ("007 8", "7 8", {}),
    ],
)
def test_find_changed_ids_separates_changed_from_new_ids(new_ids, stored_ids, expected):
    assert find_changed_ids(set(new_ids.split()), group_by_number(stored_ids.split()), 0.5) == expected


def test_max_fraction_of_one_accepts_every_id():
    assert find_changed_ids({"7", "8.0"}, group_by_number(["007", "8"]), 1) == {}


def test_error_names_file_with_changed_ids(spark, tmp_path):
    warehouse = create_warehouse(tmp_path, ["001", "002", "003"], "10")
    columns = {"file_index": [0, 0, 0, 1], "user_id": ["001", "002", None, "3"], "item_id": ["10", "11", "12", "10"]}
    rows = spark.createDataFrame(pa.table(columns))
    with pytest.raises(HvacfError, match=r"user_id column of b\.csv .*'3' for '003'.*input\.max_changed_id_share"):
        require_unchanged_ids(warehouse, InputSettings(), rows, ["a.csv", "b.csv"])


def test_rows_are_not_read_without_stored_numeric_ids(spark, tmp_path):
    unreadable_rows = spark.sql("select 0 as file_index, string(raise_error('read')) as user_id")
    require_unchanged_ids(Warehouse.from_uri(str(tmp_path)), InputSettings(), unreadable_rows, ["a.csv"])
    require_unchanged_ids(create_warehouse(tmp_path, ["u1"], "a"), InputSettings(), unreadable_rows, ["a.csv"])


def test_long_history_matches_current_catalogue(spark):
    item_ids = [f"item{index}" for index in range(130)]
    check_catalogue(spark, item_ids[:100], item_ids[90:])


def test_catalogue_of_other_ids_raises_error(spark):
    with pytest.raises(HvacfError, match=r"2 of 3 events match no catalogue row.*'b', 'c', and the catalogue 'a', 'x'"):
        check_catalogue(spark, ["a", "b", "c"], ["a", "x", "y"])


def test_minority_of_ids_without_leading_zeros_raises_error(spark):
    with pytest.raises(HvacfError, match="'99' for '099'"):
        check_catalogue(spark, ["99", "100", "101"], ["099", "100", "101"])
