"""The add and remove actions of a Delta log."""

import json
import time
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.transaction import AddAction, RemoveAction

from hvacf.errors import HvacfError
from hvacf.storage import Location
from hvacf.warehouse.parquet_files import TimeRange
from hvacf.warehouse.tables import Table

UNENCODED_PATH_CHARACTERS = "!$&'()+,/:;=@"  # the punctuation that deltalake does not percent-encode in a log's paths
UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MAX_TRUNCATION_MICROS = 999  # Delta truncates timestamp statistics to milliseconds


class LogEntry(NamedTuple):
    """A data file's add action in a Delta log."""

    file: Location
    encoded_path: str  # as in the log: relative to the table's directory, and percent-encoded
    size_bytes: int
    partition_date: date | None
    row_count: int | None  # None if the file's writer logged no statistics
    time_bounds: TimeRange | None  # encloses the file's times, to within 1 ms; None without statistics


def read_entries(delta_table: DeltaTable, directory: Location, table: Table) -> list[LogEntry]:
    """Return an entry for each data file of `delta_table`, which stores `table` in `directory`, sorted by path."""
    return sorted(
        LogEntry(
            file=directory / unquote(action["path"]),
            encoded_path=action["path"],
            size_bytes=action["size_bytes"],
            partition_date=action.get(f"partition.{table.partition_column}"),
            row_count=action.get("num_records"),
            time_bounds=_get_time_bounds(action, table),
        )
        for action in pa.table(delta_table.get_add_actions(flatten=True)).to_pylist()
    )


def format_statistics(table: Table, row_count: int, time_range: TimeRange | None) -> str:
    """Return the statistics of a file of `table` as the JSON of an add action. They never include an id."""
    statistics: dict[str, Any] = {"numRecords": row_count}
    if time_range:
        statistics["minValues"] = {table.time_column: _format_time(time_range.min_micros)}
        statistics["maxValues"] = {table.time_column: _format_time(time_range.max_micros)}
    return json.dumps(statistics)


def build_add_action(
    table: Table, partition_date: date | None, path: str, size_bytes: int, statistics: str, is_data_change: bool
) -> AddAction:
    """Return the action that adds the file at `path` to the partition `partition_date` of `table`."""
    partition_values = _get_partition_values(table, partition_date)
    return AddAction(path, size_bytes, partition_values, _get_time_millis(), is_data_change, statistics)


def build_remove_action(table: Table, entry: LogEntry, is_data_change: bool) -> RemoveAction:
    """Return the action that removes the file of `entry` from `table`."""
    # deltalake encodes the path itself. If the result differed from the logged path, the commit would succeed and
    # leave the old rows in the table.
    path = unquote(entry.encoded_path)
    if quote(path, safe=UNENCODED_PATH_CHARACTERS) != entry.encoded_path:
        raise HvacfError(
            f"deltalake cannot remove {entry.file}, whose path is encoded as {entry.encoded_path} in the Delta log: "
            "rewrite the table with the program that added this file"
        )
    partition_values = _get_partition_values(table, entry.partition_date)
    return RemoveAction(path, is_data_change, _get_time_millis(), entry.size_bytes, partition_values)


def _get_time_bounds(action: dict[str, Any], table: Table) -> TimeRange | None:
    min_time = action.get(f"min.{table.time_column}")
    max_time = action.get(f"max.{table.time_column}")
    if min_time is None or max_time is None:
        return None
    microsecond = timedelta(microseconds=1)
    max_micros = (max_time - UNIX_EPOCH) // microsecond + MAX_TRUNCATION_MICROS
    return TimeRange((min_time - UNIX_EPOCH) // microsecond, max_micros)


def _format_time(micros: int) -> str:
    return (UNIX_EPOCH + timedelta(microseconds=micros)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _get_time_millis() -> int:
    return time.time_ns() // 1_000_000


def _get_partition_values(table: Table, partition_date: date | None) -> dict[str, str | None]:
    return {table.partition_column: str(partition_date)} if table.partition_column else {}
