"""Changes to a table: data files are written and synced first, and then added or removed in one commit.

A file that no commit references, such as one left by a killed task, is never read, and a vacuum deletes it.
"""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from typing import TYPE_CHECKING, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake.transaction import AddAction, RemoveAction

from hvacf.errors import HvacfError
from hvacf.storage import Location
from hvacf.warehouse.log_entries import LogEntry, build_add_action, build_remove_action, format_statistics
from hvacf.warehouse.parquet_files import generate_path, read_file_batches, read_file_time_range, write_parquet
from hvacf.warehouse.tables import Table

if TYPE_CHECKING:
    from hvacf.warehouse.warehouse import Warehouse

WriteMode = Literal["append", "replace_date", "replace_table"]


class DataFile(NamedTuple):
    """A Parquet file that is ready to be committed."""

    path: str  # relative to the table's directory
    size_bytes: int
    row_count: int


class FileReplacement(NamedTuple):
    """A committed data file, and the files of the same partition that are to replace it, if any."""

    old_file: Location
    new_files: list[DataFile]


def write_data_file(
    root: Location, table: Table, partition_date: date | None, batches: Iterable[pa.RecordBatch]
) -> list[DataFile]:
    """Write `batches` to a new file of `table` in the warehouse at `root`. Return that file, or none without rows."""
    return _write_file(root, table, generate_path(table, partition_date), batches)


def rewrite_data_file(
    root: Location,
    table: Table,
    file: Location,
    transform: Callable[[Iterator[pa.RecordBatch]], Iterable[pa.RecordBatch]],
) -> FileReplacement:
    """Write the result of `transform` on the rows of `file` to a new file in the same partition of `table`.

    `transform` receives batches of `table.file_schema`, whichever program wrote `file`. Nothing is committed.
    """
    old_path = file.path.removeprefix(f"{(root / table.name).path}/")
    new_path = posixpath.join(posixpath.dirname(old_path), posixpath.basename(generate_path(table, None)))
    return FileReplacement(file, _write_file(root, table, new_path, transform(read_file_batches(table, file))))


def copy_and_commit(
    warehouse: Warehouse, table: Table, partition_date: date, source_files: list[Location], mode: WriteMode
) -> None:
    """Copy `source_files` into the partition `partition_date` of `table` and commit them, without decoding a row."""
    files = []
    for source_file in source_files:
        path = generate_path(table, partition_date)
        target_file = warehouse.root / table.name / path
        source_file.copy_to(target_file)
        files.append(_describe_file(path, target_file))
    commit_files(warehouse, table, partition_date, files, mode)


def commit_files(
    warehouse: Warehouse, table: Table, partition_date: date | None, files: list[DataFile], mode: WriteMode
) -> None:
    """Add `files` to the partition `partition_date` of `table` in one commit, and remove what `mode` replaces."""
    actions = _build_add_actions(warehouse, table, [(partition_date, file) for file in files])
    _commit_actions(warehouse, table, [*actions], mode, partition_date)


def commit_rows(warehouse: Warehouse, table: Table, rows: pa.Table, mode: Literal["append", "replace_table"]) -> None:
    """Write `rows` of any partitions of `table` from this process and commit them, removing what `mode` replaces."""
    partitions: dict[date | None, pa.Table] = {None: rows}
    if column := table.partition_column:
        partitions = {day: rows.filter(pc.field(column) == day) for day in rows[column].unique().to_pylist()}
    files = [
        (partition_date, file)
        for partition_date, partition_rows in partitions.items()
        for file in write_data_file(warehouse.root, table, partition_date, partition_rows.to_batches())
    ]
    _commit_actions(warehouse, table, [*_build_add_actions(warehouse, table, files)], mode)


def commit_replacements(
    warehouse: Warehouse, table: Table, replacements: list[FileReplacement], is_data_change: bool = True
) -> None:
    """Remove the old file and add the new files of each of `replacements` in one commit to `table`.

    The caller holds the table's lock. The old files stay on disk until a vacuum. `is_data_change` is False if the
    table keeps the same rows, so that streaming readers skip the commit.
    """
    if not replacements:
        return
    entries = {entry.file: entry for entry in warehouse.read_unverified_entries(table)}
    actions: list[AddAction | RemoveAction] = []
    added_files = []
    for old_file, new_files in replacements:
        entry = entries.pop(old_file, None)
        if entry is None:
            raise HvacfError(f"cannot replace {old_file}, which is no longer part of {table.name}: run again")
        actions.append(build_remove_action(table, entry, is_data_change))
        added_files += [(entry.partition_date, file) for file in new_files]
    actions += _build_add_actions(warehouse, table, added_files, is_data_change)
    _commit_actions(warehouse, table, actions, "append")


def remove_files(warehouse: Warehouse, table: Table, entries: list[LogEntry]) -> None:
    """Remove the files of `entries` from `table` in one commit, if there are any. The caller holds the table's lock."""
    if entries:
        _commit_actions(warehouse, table, [build_remove_action(table, entry, True) for entry in entries], "append")


def _commit_actions(
    warehouse: Warehouse,
    table: Table,
    actions: list[AddAction | RemoveAction],
    mode: WriteMode,
    partition_date: date | None = None,
) -> None:
    partition_filters = None
    if mode == "replace_date":
        partition_filters = [(str(table.partition_column), "=", str(partition_date))]
    with warehouse.open_for_commit(table) as delta_table:
        if actions or mode != "append":
            delta_mode = "append" if mode == "append" else "overwrite"
            delta_table.create_write_transaction(
                actions, delta_mode, table.schema, table.partition_column, partition_filters
            )


def _build_add_actions(
    warehouse: Warehouse, table: Table, files: list[tuple[date | None, DataFile]], is_data_change: bool = True
) -> list[AddAction]:
    """Return an action for each of `files`, which pairs a partition date with a file."""

    def build_action(dated_file: tuple[date | None, DataFile]) -> AddAction:
        partition_date, file = dated_file
        time_range = None
        if table.time_column:
            time_range = read_file_time_range(warehouse.root / table.name / file.path, table.time_column)
        statistics = format_statistics(table, file.row_count, time_range)
        return build_add_action(table, partition_date, file.path, file.size_bytes, statistics, is_data_change)

    with ThreadPoolExecutor() as executor:  # on S3, each footer is a request
        return list(executor.map(build_action, files))


def _write_file(root: Location, table: Table, path: str, batches: Iterable[pa.RecordBatch]) -> list[DataFile]:
    file = root / table.name / path
    return [_describe_file(path, file)] if write_parquet(file, table, batches) else []


def _describe_file(path: str, file: Location) -> DataFile:
    with file.open_seekable() as source:
        return DataFile(path, source.size(), pq.read_metadata(source).num_rows)
