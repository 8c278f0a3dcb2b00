"""Merges a table's small data files. Files of events are merged in time order, so that a load can skip most of them."""

from collections.abc import Iterator
from itertools import chain, groupby

from hvacf.warehouse.data_files import FileReplacement, commit_replacements, write_data_file
from hvacf.warehouse.event_times import read_time_bounds
from hvacf.warehouse.log_entries import LogEntry
from hvacf.warehouse.parquet_files import read_file_batches
from hvacf.warehouse.tables import Table
from hvacf.warehouse.warehouse import Warehouse

TARGET_FILE_BYTES = 64 * 2**20


def compact_table(warehouse: Warehouse, table: Table) -> int:
    """Merge the small files of `table` in one commit, and return their number. The caller holds the table's lock."""
    if table.time_column:
        bounds = read_time_bounds(warehouse, table)
        entries = sorted(bounds, key=lambda entry: (entry.partition_date, bounds[entry].max_micros))
    else:
        entries = warehouse.read_log_entries(table)
    replacements = []
    for partition_date, partition_entries in groupby(entries, lambda entry: entry.partition_date):
        for first_entry, *other_entries in _group_adjacent_entries(partition_entries):
            if other_entries:
                files = [entry.file for entry in (first_entry, *other_entries)]
                batches = chain.from_iterable(read_file_batches(table, file) for file in files)
                merged_files = write_data_file(warehouse.root, table, partition_date, batches)
                replacements.append(FileReplacement(first_entry.file, merged_files))
                replacements += [FileReplacement(entry.file, []) for entry in other_entries]
    commit_replacements(warehouse, table, replacements, is_data_change=False)
    return len(replacements)


def _group_adjacent_entries(entries: Iterator[LogEntry]) -> list[list[LogEntry]]:
    """Return `entries` in consecutive groups, each of one file or of at most TARGET_FILE_BYTES."""
    groups: list[list[LogEntry]] = []
    group_bytes = 0
    for entry in entries:
        if not groups or group_bytes + entry.size_bytes > TARGET_FILE_BYTES:
            groups.append([])
            group_bytes = 0
        groups[-1].append(entry)
        group_bytes += entry.size_bytes
    return groups
