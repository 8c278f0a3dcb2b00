"""Access to a warehouse through Arrow and deltalake, so that training and serving need no JVM."""

import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, Self

import pyarrow as pa
import pyarrow.dataset as ds
from deltalake import DeltaTable, Schema

from hvacf.errors import HvacfError
from hvacf.storage import Location
from hvacf.warehouse.damage import build_table_error, find_damaged_entries
from hvacf.warehouse.data_files import commit_rows, remove_files
from hvacf.warehouse.delta_log import DeltaLog
from hvacf.warehouse.locks import acquire_locks
from hvacf.warehouse.log_entries import LogEntry, read_entries
from hvacf.warehouse.state_files import StateFile
from hvacf.warehouse.tables import DATE_TYPE, Table

FORMAT_VERSION = 2
FORMAT_FILE = StateFile("warehouse.json", ["format_version"], remedy=None)
PURGED_VERSIONS_FILE = StateFile("purged.json", remedy=None)
PRUNED_SNAPSHOTS_FILE = StateFile("pruned_snapshots.json")  # {table name: {date: table version before pruning}}
UNSUPPORTED_PATH_CHARACTERS = set("[]|")  # in a local path, these crash deltalake

logger = logging.getLogger(__name__)


def check_format_version(format_version: int, location: Location) -> None:
    """Raise HvacfError if `format_version`, read from `location`, is newer than this package supports."""
    if format_version > FORMAT_VERSION:
        raise HvacfError(
            f"{location} has format {format_version}, and this hvacf reads up to {FORMAT_VERSION}: upgrade hvacf"
        )


def open_delta_table(directory: Location, version: int | None = None) -> DeltaTable:
    """Return the Delta table in `directory` at `version`, by default the latest."""
    return DeltaTable(str(directory), version, _get_storage_options(directory))


def select_snapshot_date(dates: Collection[date], run_date: date) -> date | None:
    """Return the latest of `dates` up to `run_date`, or else the first, or None if there are none."""
    return max((day for day in dates if day <= run_date), default=min(dates, default=None))


def _get_storage_options(directory: Location) -> dict[str, str] | None:
    """Unlike Spark and Arrow, deltalake refuses an http:// endpoint by default."""
    if not directory.is_local and os.getenv("AWS_ENDPOINT_URL"):
        return {"allow_http": "true"}
    return None


def _upgrade_table(delta_table: DeltaTable, table: Table) -> None:
    """Add the properties and columns of `table` that `delta_table` lacks, having been created in an older format."""
    if not table.properties.items() <= delta_table.metadata().configuration.items():
        delta_table.alter.set_table_properties(table.properties)
    stored_names = {field.name for field in delta_table.schema().fields}
    if new_fields := [field for field in Schema.from_arrow(table.schema).fields if field.name not in stored_names]:
        delta_table.alter.add_columns(new_fields)


@dataclass(frozen=True)
class Warehouse:
    """A directory of Delta tables, read at their latest or at pinned versions."""

    root: Location
    pinned_versions: Mapping[str, int] | None = None  # by table name; if set, a table that it omits reads as empty
    lease_wait_seconds: float = 600

    @classmethod
    def from_uri(cls, uri: str, lease_wait_seconds: float = 600) -> Self:
        """Return the warehouse at `uri`, which need not exist. Writers wait `lease_wait_seconds` for their locks."""
        root = Location.from_uri(uri)
        if root.get_info().is_file:
            raise HvacfError(f"the warehouse must be a directory, and {root} is a file")
        if stored_format := FORMAT_FILE.read_document(root):
            check_format_version(stored_format["format_version"], root)
        return cls(root, lease_wait_seconds=lease_wait_seconds)

    @contextmanager
    def lock_tables(
        self, *resources: Table | str, on_restore: Callable[[str], None] = logger.warning
    ) -> Iterator[None]:
        """Hold the write lock of each of `resources`: a table, or the name of any other resource.

        A damaged commit of a locked table is restored from its copy, and `on_restore` receives a line about it.
        """
        unsupported = sorted(UNSUPPORTED_PATH_CHARACTERS & set(self.root.path))
        if unsupported and self.root.is_local:
            raise HvacfError(f"Delta cannot write to a path that holds {' or '.join(unsupported)}: rename {self.root}")
        if FORMAT_FILE.read_document(self.root) != {"format_version": FORMAT_VERSION}:
            FORMAT_FILE.write_document(self.root, {"format_version": FORMAT_VERSION})
        names = [resource.name if isinstance(resource, Table) else resource for resource in resources]
        with acquire_locks(self.root / "leases", names, self.lease_wait_seconds):
            for resource in resources:
                if isinstance(resource, Table):
                    self._restore_commits(resource, on_restore)
                    self.get_log(resource).sync_new_commits()  # those of format 1, or of an interrupted writer
            yield

    def get_log(self, table: Table) -> DeltaLog:
        """Return the Delta log of `table`, which need not exist."""
        return DeltaLog(self.root, table.name)

    def get_versions(self, *tables: Table) -> dict[str, int]:
        """Return the version of each of `tables` that exists, by table name."""
        delta_tables = {table.name: self.open_table(table) for table in tables}
        return {name: delta_table.version() for name, delta_table in delta_tables.items() if delta_table}

    def pin_versions(self, versions: Mapping[str, int]) -> Self:
        """Return a view of the warehouse that reads each table at its version in `versions`."""
        return replace(self, pinned_versions=versions)

    def get_purged_versions(self) -> dict[str, int]:
        """Return the oldest readable version of each purged table. A pin to an older version reads this one."""
        return PURGED_VERSIONS_FILE.read_document(self.root) or {}

    def mark_purged(self, *tables: Table) -> None:
        """Record that the current version of each of `tables` is its oldest readable one."""
        versions = self.get_purged_versions() | self.get_versions(*tables)
        PURGED_VERSIONS_FILE.write_document(self.root, versions)

    def open_table(self, table: Table) -> DeltaTable | None:
        """Return `table` for reading at its pinned or latest version, or None if it does not exist.

        Raise DamagedFileError if its log is damaged.
        """
        version = None
        if self.pinned_versions is not None:
            if table.name not in self.pinned_versions:
                return None
            version = max(self.pinned_versions[table.name], self.get_purged_versions().get(table.name, 0))
        log = self.get_log(table)
        if not log.require_intact(-1 if version is None else version).commit_sizes:
            return None
        with log.diagnose_errors():
            return open_delta_table(self.root / table.name, version)

    def read_unverified_entries(self, table: Table) -> list[LogEntry]:
        """Return an entry for each data file of `table`, sorted by path, without accessing those files."""
        delta_table = self.open_table(table)
        with self.get_log(table).diagnose_errors():
            return read_entries(delta_table, self.root / table.name, table) if delta_table else []

    def read_log_entries(self, table: Table, partition_date: date | None = None) -> list[LogEntry]:
        """Return an entry for each data file of `table` in `partition_date`, by default in all partitions, by path.

        Raise DamagedFileError if one of those files is missing or damaged.
        """
        all_entries = self.read_unverified_entries(table)
        entries = [entry for entry in all_entries if partition_date in (None, entry.partition_date)]
        if damaged_entries := find_damaged_entries(self.root / table.name, entries):
            raise build_table_error(self.root, table.name, damaged_entries[0].file)
        return entries

    def list_files(self, table: Table, partition_date: date | None = None) -> list[Location]:
        """Return the data files of `table` in the partition `partition_date`, by default in all partitions."""
        return [entry.file for entry in self.read_log_entries(table, partition_date)]

    def get_size_bytes(self, table: Table) -> int:
        """Return the total size of the data files of `table`."""
        return sum(entry.size_bytes for entry in self.read_unverified_entries(table))

    def list_dates(self, table: Table) -> list[date]:
        """Return the partition dates of `table` in ascending order."""
        return sorted({entry.partition_date for entry in self.read_unverified_entries(table) if entry.partition_date})

    def get_snapshot_date(self, table: Table, run_date: date) -> date | None:
        """Return the latest partition date of `table` up to `run_date`, or else its first, or None if it is empty.

        Raise HvacfError if that snapshot has been pruned.
        """
        stored_dates = self.list_dates(table)
        snapshot_date = select_snapshot_date([*stored_dates, *self._list_pruned_dates(table)], run_date)
        if snapshot_date and snapshot_date not in stored_dates:
            raise HvacfError(
                f"the {table.name} snapshot of {snapshot_date}, which applies to {run_date}, was pruned by "
                f"maintenance.keep_snapshot_days: load one for that date with --{table.name}"
            )
        return snapshot_date

    def open_dataset(self, table: Table, partition_date: date | None = None) -> ds.Dataset:
        """Return an Arrow dataset of the partition `partition_date` of `table`, by default of all partitions."""
        partitioning = None
        if table.partition_column:
            partitioning = ds.partitioning(pa.schema({table.partition_column: DATE_TYPE}), flavor="hive")
        paths = [file.path for file in self.list_files(table, partition_date)]
        directory = self.root / table.name
        return ds.dataset(paths, table.schema, "parquet", directory.filesystem, partitioning, directory.path)

    def read_snapshot(self, table: Table, run_date: date, where: ds.Expression | None = None) -> pa.Table:
        """Return the rows that match `where` in the snapshot of `table` that applies to `run_date`."""
        return self.open_dataset(table, self.get_snapshot_date(table, run_date)).to_table(filter=where)

    def create_table(self, table: Table) -> DeltaTable:
        """Return the Delta table of `table`, which is created if it does not exist."""
        with self.open_for_commit(table) as delta_table:
            return delta_table

    @contextmanager
    def open_for_commit(self, table: Table) -> Iterator[DeltaTable]:
        """Yield the Delta table of `table`, which is created if it does not exist, and then sync its new commits.

        Every commit is made in this context, by a holder of the table's lock.
        """
        self._restore_commits(table, logger.warning)
        log = self.get_log(table)
        delta_table = self.open_table(table)
        if delta_table is None:
            delta_table = DeltaTable.create(
                str(self.root / table.name),
                table.schema,
                partition_by=table.partition_column,
                configuration=table.properties,
                storage_options=_get_storage_options(self.root),
            )
            log.sync_new_commits()
        with log.diagnose_errors():
            _upgrade_table(delta_table, table)
            yield delta_table
        log.sync_new_commits()

    def append_rows(self, table: Table, rows: list[dict[str, Any]]) -> None:
        """Append `rows`, which are keyed by column name, to `table` in one commit."""
        commit_rows(self, table, pa.Table.from_pylist(rows, table.schema), "append")

    def overwrite_rows(self, table: Table, rows: pa.Table) -> None:
        """Replace the contents of `table` with `rows` in one commit."""
        commit_rows(self, table, rows, "replace_table")

    def delete_partitions(self, table: Table, dates: Collection[date]) -> None:
        """Remove the partitions `dates` from `table` in one commit."""
        entries = self.read_unverified_entries(table)
        remove_files(self, table, [entry for entry in entries if entry.partition_date in dates])

    def prune_snapshots(self, table: Table, dates: Collection[date]) -> None:
        """Remove the snapshots `dates` from `table`, and record them, so that no run uses another in their place."""
        if dates:
            pruned_snapshots = PRUNED_SNAPSHOTS_FILE.read_document(self.root) or {}
            version = self.get_versions(table)[table.name]
            pruned_snapshots.setdefault(table.name, {}).update({str(day): version for day in dates})
            PRUNED_SNAPSHOTS_FILE.write_document(self.root, pruned_snapshots)
            self.delete_partitions(table, dates)

    def vacuum_table(self, table: Table, retention_hours: int, kept_versions: Collection[int] = ()) -> int:
        """Delete the files that `table` has not referenced for `retention_hours`, and return their number.

        The files of `kept_versions` stay. Nothing is deleted if the log is damaged: its files would look unreferenced.
        """
        if not self.get_log(table).require_intact(is_deep=True).commit_sizes:
            return 0
        with self.open_for_commit(table) as delta_table:
            deleted_files = delta_table.vacuum(
                retention_hours,
                dry_run=False,
                enforce_retention_duration=False,
                full=True,
                keep_versions=sorted(kept_versions),
            )
        return len(deleted_files)

    def _list_pruned_dates(self, table: Table) -> list[date]:
        versions_by_date = (PRUNED_SNAPSHOTS_FILE.read_document(self.root) or {}).get(table.name, {})
        return [
            date.fromisoformat(day)
            for day, version in versions_by_date.items()
            if self.pinned_versions is None or version < self.pinned_versions.get(table.name, 0)
        ]

    def _restore_commits(self, table: Table, on_restore: Callable[[str], None]) -> None:
        for file in self.get_log(table).restore_files():
            on_restore(f"table {table.name}: restored {file}")
