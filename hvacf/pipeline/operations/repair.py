"""Makes a damaged warehouse readable: restores what has a copy, and removes from the logs what is lost."""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from hvacf.errors import HvacfError
from hvacf.pipeline.operations.lost_events import (
    LOST_EVENTS_FILE,
    EventLoss,
    describe_files_to_reload,
    record_event_loss,
)
from hvacf.pipeline.operations.maintain import TRAINING_TABLES, list_retained_runs
from hvacf.warehouse import tables
from hvacf.warehouse.damage import DamagedFileError, find_damaged_entries
from hvacf.warehouse.data_files import remove_files
from hvacf.warehouse.log_entries import LogEntry
from hvacf.warehouse.lost_commits import replace_lost_commit
from hvacf.warehouse.registry.artifact import Artifact
from hvacf.warehouse.registry.model_log import ModelStatus, read_decisions, record_decision
from hvacf.warehouse.registry.models import get_model_directory
from hvacf.warehouse.registry.runs import get_live_run, read_runs
from hvacf.warehouse.state_files import restore_state_files
from hvacf.warehouse.tables import Table
from hvacf.warehouse.warehouse import FORMAT_FILE, PURGED_VERSIONS_FILE, Warehouse, check_format_version

EVENT_TABLES = (tables.EVENTS, tables.REPEATED_EVENTS)
RELOADED_TABLES = (tables.BATCHES, *EVENT_TABLES)  # loading the same input files again restores their rows
NUMBERED_TABLES = (tables.RUNS, tables.MODEL_LOG)  # the `number` of a new row is the table's row count
ROW_LOG_TABLES = (*EVENT_TABLES, tables.IMAGE_FEATURES)  # the only partitioned tables whose partitions may be partial


def repair_warehouse(warehouse: Warehouse) -> list[str]:
    """Repair `warehouse`, and return a line for each thing that was restored or lost; none if it was intact.

    Later stages run without the lost events, whose input files can still be loaded again.
    """
    root = warehouse.root
    if not (root / FORMAT_FILE.name).exists() and not (root / tables.EVENTS.name).exists():
        raise HvacfError(f"{root} is not a warehouse: check --warehouse")
    notes = [f"restored {root / name}" for name in restore_state_files(root)]
    try:
        if stored_format := FORMAT_FILE.read_document(root):
            check_format_version(stored_format["format_version"], root)
    except DamagedFileError:
        FORMAT_FILE.delete(root)  # taking a lock writes it
        notes.append(f"rebuilt {root / FORMAT_FILE.name}")
    with warehouse.lock_tables(*tables.ALL_TABLES, on_restore=notes.append):
        try:
            warehouse.get_purged_versions()
        except DamagedFileError:
            PURGED_VERSIONS_FILE.delete(root)  # the versions that are unreadable are marked again below
            notes.append(f"rebuilt {root / PURGED_VERSIONS_FILE.name}")
        notes += _repair_tables(warehouse, tuple(tables.ALL_TABLES))
        notes += _prune_damaged_models(warehouse)
        if files := describe_files_to_reload(warehouse):
            notes.append(f"load these inputs again, which may have lost events: {files}")
        LOST_EVENTS_FILE.delete(root)
    return notes


def repair_before_ingest(warehouse: Warehouse) -> list[str]:
    """Repair the damage to `warehouse` that loses nothing or that a reload reverses; return a line for each repair."""
    pinned_versions = _read_newest_pinned_versions(warehouse)
    if not any(_is_damaged(warehouse, table, pinned_versions.get(table.name, -1)) for table in tables.ALL_TABLES):
        return []
    notes: list[str] = []
    with warehouse.lock_tables(*tables.ALL_TABLES, on_restore=notes.append):
        for table in tables.ALL_TABLES:
            notes += _restore_log(warehouse, table)
            if table not in RELOADED_TABLES:
                notes += _discard_unfinished_commit(warehouse, table)
        notes += _repair_tables(warehouse, RELOADED_TABLES)
    return notes


def _is_damaged(warehouse: Warehouse, table: Table, min_version: int) -> bool:
    try:
        warehouse.get_log(table).require_intact(min_version)
        if table in RELOADED_TABLES:
            warehouse.read_log_entries(table)
    except DamagedFileError:
        return True
    return False


def _read_newest_pinned_versions(warehouse: Warehouse) -> dict[str, int]:
    """Return the newest version of each table that a run pins. Without copies, only this shows a lost last commit."""
    versions: dict[str, int] = {}
    with suppress(DamagedFileError):
        for run in read_runs(warehouse):
            versions |= {name: max(version, versions.get(name, 0)) for name, version in run.table_versions.items()}
    return versions


def _restore_log(warehouse: Warehouse, table: Table) -> list[str]:
    return [f"table {table.name}: restored {file}" for file in warehouse.get_log(table).restore_files(is_deep=True)]


def _discard_unfinished_commit(warehouse: Warehouse, table: Table) -> list[str]:
    """Discard a damaged last commit that directly follows the last copy: its stage never finished."""
    log = warehouse.get_log(table)
    listing = log.list_files()
    version = max(listing.copy_sizes, default=-1) + 1
    if version != listing.last_version or log.read_actions(version):
        return []
    replace_lost_commit(log, table, version)
    return [f"table {table.name}: discarded the unfinished commit {log.get_commit_file(version)}"]


def _repair_tables(warehouse: Warehouse, repaired_tables: tuple[Table, ...]) -> list[str]:
    """Remove the lost commits and data files from `repaired_tables`, and return a line for each."""
    notes = []
    has_lost_event_commit = False
    pinned_versions = _read_newest_pinned_versions(warehouse)
    for table in repaired_tables:
        notes += _restore_log(warehouse, table)
        log = warehouse.get_log(table)
        min_version = pinned_versions.get(table.name, -1)
        for version in log.find_damaged_versions(log.list_files(), min_version, is_deep=True):
            replace_lost_commit(log, table, version)
            has_lost_event_commit |= table in EVENT_TABLES
            notes.append(f"table {table.name}: lost the changes of the commit {log.get_commit_file(version)}")
        log.sync_new_commits()

    damaged_entries = {table: _list_damaged_entries(warehouse, table) for table in repaired_tables}
    for table in repaired_tables:
        if table not in EVENT_TABLES:
            notes += _remove_damaged_files(warehouse, table, damaged_entries[table])
    # The loss is recorded before the log stops showing it, so an interrupted repair can be repeated.
    if has_lost_event_commit or any(damaged_entries[table] for table in EVENT_TABLES):
        row_counts = [entry.row_count for entry in damaged_entries[tables.EVENTS]]
        row_count = None if None in row_counts else sum(filter(None, row_counts))
        record_event_loss(warehouse, EventLoss(has_lost_event_commit, row_count))
    for table in EVENT_TABLES:
        notes += _remove_damaged_files(warehouse, table, damaged_entries[table])

    for table in repaired_tables:
        if table in NUMBERED_TABLES:
            _renumber_rows(warehouse, table)
        notes += _release_damaged_versions(warehouse, table)
    return notes


def _list_damaged_entries(warehouse: Warehouse, table: Table) -> list[LogEntry]:
    return find_damaged_entries(warehouse.root / table.name, warehouse.read_unverified_entries(table))


def _remove_damaged_files(warehouse: Warehouse, table: Table, entries: list[LogEntry]) -> list[str]:
    """Remove the damaged `entries` from `table`, with the rest of any partition that is valid only as a whole."""
    if not entries:
        return []
    if table.partition_column and table not in ROW_LOG_TABLES:
        dates = sorted({entry.partition_date for entry in entries if entry.partition_date})
        for dependent_table in TRAINING_TABLES if table in TRAINING_TABLES else (table,):
            warehouse.delete_partitions(dependent_table, dates)
            if table in TRAINING_TABLES:  # the stage log pins their versions
                warehouse.mark_purged(dependent_table)
        return [f"table {table.name}: lost the rows of {entry.partition_date} with {entry.file}" for entry in entries]
    remove_files(warehouse, table, entries)
    return [f"table {table.name}: lost {entry.row_count or 'the'} rows of {entry.file}" for entry in entries]


def _renumber_rows(warehouse: Warehouse, table: Table) -> None:
    """Close the gaps that lost rows left in `number`, so that the next row of `table` sorts last."""
    rows = warehouse.open_dataset(table).to_table().sort_by("number")
    numbers = list(range(len(rows)))
    if rows["number"].to_pylist() != numbers:
        warehouse.overwrite_rows(table, rows.drop_columns("number").append_column("number", pa.array(numbers)))


def _release_damaged_versions(warehouse: Warehouse, table: Table) -> list[str]:
    """Make the retained runs read the current version of `table` if a version that they pin has a damaged file."""
    try:
        runs = list_retained_runs(warehouse)
    except DamagedFileError:  # `runs` or `model_log` is not among the repaired tables
        return []
    if not any(_list_damaged_entries(warehouse.pin_versions(run.table_versions), table) for run in runs):
        return []
    warehouse.mark_purged(table)
    return [f"table {table.name}: published runs now read its current version"]


def _prune_damaged_models(warehouse: Warehouse) -> list[str]:
    """Mark each damaged model as pruned, so that it never serves. Only the live one keeps its remaining files."""
    live_run = get_live_run(warehouse)
    notes = []
    for decision in read_decisions(warehouse):
        if decision.status == ModelStatus.PRUNED:
            continue
        directory = get_model_directory(warehouse, decision.model_version)
        try:
            Artifact.load(directory)
        except DamagedFileError:
            record_decision(warehouse, replace(decision, status=ModelStatus.PRUNED, reason="damaged"))
            if not (live_run and live_run.model_version == decision.model_version):
                directory.delete()
            notes.append(f"lost the model {decision.model_version}")
    return notes
