"""Tracks the batches whose events were lost with a damaged file, until their input files are loaded again."""

from collections import Counter
from typing import NamedTuple

from hvacf.errors import HvacfError
from hvacf.pipeline.ingest.batch_state import BatchState
from hvacf.warehouse.damage import find_damaged_entries, format_repair_command
from hvacf.warehouse.parquet_files import read_file_batches
from hvacf.warehouse.state_files import StateFile
from hvacf.warehouse.tables import BATCHES, EVENTS, REPEATED_EVENTS, Table
from hvacf.warehouse.warehouse import Warehouse

# While this file exists, no stage runs on the incomplete events. `row_count` is the batches' events before the loss.
LOST_EVENTS_FILE = StateFile("lost_events.json", ["batch_ids", "row_count"])
MAX_NAMED_FILES = 5


class EventLoss(NamedTuple):
    """What a repair could not restore of the tables that hold events."""

    has_lost_commit: bool
    row_count: int | None  # of the damaged data files of `events`; None if the log does not say


def record_event_loss(warehouse: Warehouse, loss: EventLoss) -> None:
    """Mark the batches that `loss` may have affected, so that ingest loads their files again.

    A commit holds whole batches, while a data file can hold any part of one. The caller holds the lock of `batches`.
    """
    event_counts = _count_readable_rows(warehouse, EVENTS)
    stored_counts = event_counts + _count_readable_rows(warehouse, REPEATED_EVENTS)
    batches = warehouse.open_dataset(BATCHES).to_table().to_pylist()
    deficits = {row["batch"]: max(0, row["rows"] - stored_counts[row["batch"]]) for row in batches}
    if loss.has_lost_commit and loss.row_count == 0:
        batch_ids = {batch_id for batch_id in deficits if not stored_counts[batch_id]}
    else:
        batch_ids = {batch_id for batch_id, deficit in deficits.items() if deficit}
    # A batch that was loaded twice also repeats its own events, which can hide its deficit.
    if sum(deficits.values()) < (loss.row_count or 0):
        batch_ids = set(deficits)
    earlier_loss = LOST_EVENTS_FILE.read_document(warehouse.root)
    row_count = None
    if earlier_loss:
        batch_ids |= set(earlier_loss["batch_ids"])
    elif loss.row_count is not None and not loss.has_lost_commit:
        row_count = loss.row_count + sum(event_counts[batch_id] for batch_id in batch_ids)
    state = BatchState.load(warehouse)
    state.damaged_ids |= batch_ids
    state.save(warehouse)
    LOST_EVENTS_FILE.write_document(warehouse.root, {"batch_ids": sorted(batch_ids), "row_count": row_count})


def describe_files_to_reload(warehouse: Warehouse) -> str | None:
    """Return the names of the input files that may still lack events in `warehouse`, or None if none does."""
    loss = LOST_EVENTS_FILE.read_document(warehouse.root)
    if loss is None:
        return None
    if loss["row_count"] is not None:
        event_counts = _count_readable_rows(warehouse, EVENTS)
        if sum(event_counts[batch_id] for batch_id in loss["batch_ids"]) >= loss["row_count"]:
            return None
    pending_ids = BatchState.load(warehouse).damaged_ids.intersection(loss["batch_ids"])
    batches = warehouse.open_dataset(BATCHES).to_table().to_pylist()
    files = sorted({row["file"] for row in batches if row["batch"] in pending_ids})
    if len(files) > MAX_NAMED_FILES:
        files[MAX_NAMED_FILES:] = [f"and {len(files) - MAX_NAMED_FILES:,} more"]
    return ", ".join(files) or None


def require_complete_events(warehouse: Warehouse) -> None:
    """Raise HvacfError if `warehouse` has lost events that were neither loaded again nor given up by a repair."""
    if LOST_EVENTS_FILE.read_document(warehouse.root) is None:
        return
    if files := describe_files_to_reload(warehouse):
        raise HvacfError(
            f"table {EVENTS.name}: events of {files} were lost with a damaged file: load those inputs again, or run "
            f"{format_repair_command(warehouse.root)} to continue without them"
        )
    with warehouse.lock_tables(EVENTS, BATCHES):
        warehouse.mark_purged(EVENTS)  # published runs now read the complete events
        LOST_EVENTS_FILE.delete(warehouse.root)


def _count_readable_rows(warehouse: Warehouse, table: Table) -> Counter[str]:
    """Return the number of rows of each batch id in the intact files of `table`."""
    entries = warehouse.read_unverified_entries(table)
    row_counts: Counter[str] = Counter()
    for entry in set(entries).difference(find_damaged_entries(warehouse.root / table.name, entries)):
        for batch in read_file_batches(table, entry.file):
            value_counts = batch["batch"].value_counts().to_pylist()
            row_counts.update({count["values"]: count["counts"] for count in value_counts})
    return row_counts
