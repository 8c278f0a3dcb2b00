"""Warehouse maintenance: prunes old models, snapshots and partitions, compacts and vacuums. It needs no Spark."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from hvacf.config.settings import MaintenanceSettings
from hvacf.errors import HvacfError
from hvacf.serving.serving_index import delete_unused_indexes
from hvacf.storage import Location
from hvacf.warehouse import tables
from hvacf.warehouse.compaction import compact_table
from hvacf.warehouse.registry.model_log import ModelStatus, filter_approved, read_decisions, record_decision
from hvacf.warehouse.registry.models import get_model_directory
from hvacf.warehouse.registry.runs import RunRecord, get_live_run, list_restorable_runs
from hvacf.warehouse.warehouse import Warehouse, select_snapshot_date

TRAINING_TABLES = (tables.USER_INDEX, tables.ITEM_INDEX, tables.TRIPLETS, tables.GUEST_PURCHASES)
SNAPSHOT_TABLES = (tables.ITEMS, tables.USERS, tables.STOCK)
LIST_TABLES = (tables.RECOMMENDATIONS, tables.SIMILAR_ITEMS)
# These grow by appends. `triplets` must keep its files, each of which is a shard of whole users.
COMPACTED_TABLES = (
    tables.EVENTS,
    tables.BATCHES,
    tables.REJECTS,
    tables.IMAGE_FEATURES,
    tables.STAGE_LOG,
    tables.MODEL_LOG,
    tables.RUNS,
)


@dataclass(frozen=True)
class MaintenanceResult:
    """What `maintain_warehouse` removed."""

    pruned_model_count: int
    pruned_triplet_date_count: int
    pruned_snapshot_count: int
    pruned_list_date_count: int | None  # None if `maintenance.keep_list_days` is unset
    compacted_file_count: int
    vacuumed_file_count: int


def maintain_warehouse(warehouse: Warehouse, settings: MaintenanceSettings) -> MaintenanceResult:
    """Prune, compact and vacuum `warehouse` by the retention periods in `settings`, and return the counts.

    Dated rows age from the live run date, so a warehouse whose schedule has stopped does not lose everything.
    """
    live_run = get_live_run(warehouse)
    if not live_run:
        raise HvacfError(f"{warehouse.root} has no published lists: run `hvacf run` first")
    today = datetime.now(UTC).date()
    reference_date = min(live_run.run_date, today + timedelta(1))  # format 1 allowed any future date to go live
    with warehouse.lock_tables(*tables.ALL_TABLES):
        for table in tables.ALL_TABLES:  # what is kept depends on the rows of several tables
            warehouse.get_log(table).require_intact(is_deep=True)
            warehouse.read_log_entries(table)
        pruned_model_count = _prune_models(warehouse, settings.keep_models)

        oldest_triplet_date = reference_date - timedelta(settings.keep_triplet_days)
        pruned_triplet_date_count = _prune_partitions(warehouse, TRAINING_TABLES, oldest_triplet_date)
        _prune_dated_entries(warehouse.root / "checkpoints", oldest_triplet_date)
        _expire_batches(warehouse, today - timedelta(settings.keep_batch_days))

        oldest_snapshot_date = reference_date - timedelta(settings.keep_snapshot_days)
        pruned_snapshot_count = _prune_snapshots(warehouse, oldest_snapshot_date)

        pruned_list_date_count = None
        if settings.keep_list_days is not None:
            oldest_list_date = reference_date - timedelta(settings.keep_list_days)
            pruned_list_date_count = _prune_partitions(warehouse, LIST_TABLES, oldest_list_date)
            _prune_dated_entries(warehouse.root / "reports", oldest_list_date)

        compacted_file_count = sum(compact_table(warehouse, table) for table in COMPACTED_TABLES)
        vacuumed_file_count = _vacuum_tables(warehouse, settings.vacuum_hours)
    return MaintenanceResult(
        pruned_model_count,
        pruned_triplet_date_count,
        pruned_snapshot_count,
        pruned_list_date_count,
        compacted_file_count,
        vacuumed_file_count,
    )


def list_retained_runs(warehouse: Warehouse) -> list[RunRecord]:
    """Return the runs whose inputs must stay readable: the live one, and those that a rollback can restore."""
    return [run for run in (*list_restorable_runs(warehouse), get_live_run(warehouse)) if run]


def _prune_models(warehouse: Warehouse, retained_count: int) -> int:
    """Delete the models older than the `retained_count` newest approved ones, except the live one; return the count."""
    decisions = read_decisions(warehouse)
    live_run = get_live_run(warehouse)  # read under the lock
    retained_decisions = filter_approved(decisions, date.max)[-retained_count:]
    first_retained_index = decisions.index(retained_decisions[0]) if retained_decisions else 0
    expired_decisions = [
        decision
        for decision in decisions[:first_retained_index]
        if decision.status != ModelStatus.PRUNED and live_run and decision.model_version != live_run.model_version
    ]
    for decision in expired_decisions:
        record_decision(warehouse, replace(decision, status=ModelStatus.PRUNED))
    # Includes the models that an interrupted call marked but did not delete.
    for decision in read_decisions(warehouse):
        if decision.status == ModelStatus.PRUNED:
            get_model_directory(warehouse, decision.model_version).delete()
    delete_unused_indexes(warehouse)
    return len(expired_decisions)


def _prune_partitions(warehouse: Warehouse, pruned_tables: tuple[tables.Table, ...], oldest_date: date) -> int:
    """Delete the partitions of `pruned_tables` before `oldest_date`, and return the number of distinct dates."""
    expired_dates = {day for table in pruned_tables for day in warehouse.list_dates(table) if day < oldest_date}
    for table in pruned_tables:
        warehouse.delete_partitions(table, expired_dates)
    return len(expired_dates)


def _prune_snapshots(warehouse: Warehouse, oldest_date: date) -> int:
    """Delete the snapshots that apply to no date from `oldest_date` and to no retained run; return their number."""
    retained_run_dates = {oldest_date, *(run.run_date for run in list_retained_runs(warehouse))}
    snapshot_count = 0
    for table in SNAPSHOT_TABLES:
        dates = warehouse.list_dates(table)
        retained_dates = {select_snapshot_date(dates, run_date) for run_date in retained_run_dates}
        expired_dates = [day for day in dates if day < oldest_date and day not in retained_dates]
        warehouse.prune_snapshots(table, expired_dates)
        snapshot_count += len(expired_dates)
    return snapshot_count


def _prune_dated_entries(directory: Location, oldest_date: date) -> None:
    """Delete the entries of `directory` whose names start with a date before `oldest_date`."""
    for entry in directory.list_entries():
        if entry.base_name < str(oldest_date):
            (directory / entry.base_name).delete()


def _expire_batches(warehouse: Warehouse, oldest_date: date) -> None:
    """Mark the batches loaded before `oldest_date` as not retractable, and prune `repeated_events` to that date.

    Only a later batch repeats a batch's events, so the batches that stay retractable need none of the pruned rows.
    """
    batches = warehouse.open_dataset(tables.BATCHES).to_table()
    is_recent = pc.greater_equal(batches["loaded_at"].cast(pa.date32()), oldest_date)
    can_retract = pc.and_(batches["can_retract"], is_recent)
    if not can_retract.equals(batches["can_retract"]):
        warehouse.overwrite_rows(
            tables.BATCHES, batches.drop_columns("can_retract").append_column("can_retract", can_retract)
        )
    _prune_partitions(warehouse, (tables.REPEATED_EVENTS,), oldest_date)


def _vacuum_tables(warehouse: Warehouse, retention_hours: int) -> int:
    """Return the number of files deleted. The versions that `hvacf.load` reads or a rollback restores are kept."""
    pinned_warehouses = [warehouse.pin_versions(run.table_versions) for run in list_retained_runs(warehouse)]
    file_count = 0
    for table in tables.ALL_TABLES:
        kept_versions = {version for pinned in pinned_warehouses for version in pinned.get_versions(table).values()}
        file_count += warehouse.vacuum_table(table, retention_hours, kept_versions)
    return file_count
