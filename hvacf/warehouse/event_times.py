"""Queries on the times of stored events that read the Delta log and Parquet footers, but no rows."""

from hvacf.warehouse.log_entries import MAX_TRUNCATION_MICROS, LogEntry
from hvacf.warehouse.parquet_files import TimeRange, read_file_time_range
from hvacf.warehouse.tables import EVENTS, Table
from hvacf.warehouse.warehouse import Warehouse


def read_time_bounds(warehouse: Warehouse, table: Table) -> dict[LogEntry, TimeRange]:
    """Return a range that encloses the times of each non-empty file of `table`, to within 1 ms.

    The footer is read of a file that has no statistics in the log, as in format 1.
    """
    return {
        entry: entry.time_bounds or read_file_time_range(entry.file, str(table.time_column))
        for entry in warehouse.read_log_entries(table)
        if entry.row_count != 0
    }


def read_time_range(warehouse: Warehouse) -> TimeRange | None:
    """Return the exact times of the oldest and newest events in `warehouse`, or None if it has none."""
    bounds_by_entry = read_time_bounds(warehouse, EVENTS)
    if not bounds_by_entry:
        return None
    first_limit = min(bounds.min_micros for bounds in bounds_by_entry.values()) + MAX_TRUNCATION_MICROS
    last_limit = max(bounds.max_micros for bounds in bounds_by_entry.values()) - MAX_TRUNCATION_MICROS
    exact_ranges = [
        read_file_time_range(entry.file, str(EVENTS.time_column))
        for entry, bounds in bounds_by_entry.items()
        if bounds.min_micros <= first_limit or bounds.max_micros >= last_limit
    ]
    return TimeRange(min(exact.min_micros for exact in exact_ranges), max(exact.max_micros for exact in exact_ranges))
