"""The merge of incoming events with stored ones, in one shuffle.

An event is stored once, under one batch. Each other batch that contains it has a row in `repeated_events`. Identical
rows of a guest in one batch are separate events, so as many are stored as the batch with the most of them has.
"""

import math
import pickle
from collections.abc import Iterator, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hvacf.data.arrays import BoolArray, IndexArray
from hvacf.pipeline.spark.tables import RecordBatches, SparkTables
from hvacf.warehouse.data_files import DataFile, write_data_file
from hvacf.warehouse.event_times import read_time_bounds
from hvacf.warehouse.parquet_files import TimeRange
from hvacf.warehouse.tables import EVENT_KEY, EVENTS, REPEATED_EVENTS, Table

STORED_INDEX = -1  # the `batch_index` of a stored event, which sorts before that of every incoming one
TASK_ROW_COUNT = 1_000_000  # a task holds its rows in memory
SORT_COLUMNS = ["timestamp", "user_id", "item_id", "is_return"]


class MergedFiles(NamedTuple):
    """Uncommitted data files of `events` and `repeated_events`."""

    new_files: list[DataFile]
    repeated_files: list[DataFile]


class StoredEvents(NamedTuple):
    """Rows of `events` or `repeated_events`, and an upper bound on their number."""

    rows: DataFrame
    max_row_count: int


def read_overlapping_events(spark_tables: SparkTables, table: Table, time_ranges: Sequence[TimeRange]) -> StoredEvents:
    """Return at least the rows of `table` within any of `time_ranges`, without opening a file that has none."""
    entries = [
        entry
        for entry, bounds in read_time_bounds(spark_tables.warehouse, table).items()
        if any(bounds.min_micros <= end and bounds.max_micros >= start for start, end in time_ranges)
    ]
    start_time = F.timestamp_micros(F.lit(min(time_range.min_micros for time_range in time_ranges)))
    end_time = F.timestamp_micros(F.lit(max(time_range.max_micros for time_range in time_ranges)))
    rows = spark_tables.read_data_files(table, [entry.file for entry in entries])
    # A file without a row count in the log has fewer rows than bytes.
    max_row_count = sum(entry.row_count or entry.size_bytes for entry in entries)
    return StoredEvents(rows.where(F.col("timestamp").between(start_time, end_time)), max_row_count)


def write_merged_events(
    spark_tables: SparkTables,
    incoming_events: DataFrame,
    stored_events: DataFrame,
    batch_ids: Sequence[str],
    row_count: int,
    loaded_on: date | None,
) -> MergedFiles:
    """Write the `incoming_events` that `stored_events` lacks, and return the files without committing them.

    `batch_index` in `incoming_events` indexes `batch_ids`, and `row_count` is at least the number of rows on both
    sides. The repeated events are written to the partition `loaded_on`, or not at all if it is None.
    """
    root = spark_tables.warehouse.root
    batch_id_array = pa.array(batch_ids, pa.string())

    def label_rows(rows: pa.Table) -> RecordBatches:
        return rows.append_column("batch", batch_id_array.take(rows["batch_index"])).to_batches()

    def write_partition(batches: RecordBatches) -> Iterator[pa.RecordBatch]:
        if partition := list(batches):
            new_rows, repeated_rows = split_events(pa.Table.from_batches(partition))
            new_files = write_data_file(root, EVENTS, None, label_rows(new_rows))
            repeated_files = []
            if loaded_on:
                repeated_files = write_data_file(root, REPEATED_EVENTS, loaded_on, label_rows(repeated_rows))
            yield pa.record_batch({"files": [pickle.dumps(MergedFiles(new_files, repeated_files))]})

    stored_rows = stored_events.select(*EVENT_KEY, F.lit(STORED_INDEX).alias("batch_index"))
    rows = incoming_events.select(*EVENT_KEY, "batch_index").unionByName(stored_rows)
    # Each file then covers a short period, so that a later load can skip it by its statistics.
    rows = rows.repartitionByRange(max(1, math.ceil(row_count / TASK_ROW_COUNT)), *SORT_COLUMNS)
    results = [pickle.loads(row.files) for row in rows.mapInArrow(write_partition, "files binary").collect()]
    return MergedFiles(
        new_files=[file for result in results for file in result.new_files],
        repeated_files=[file for result in results for file in result.repeated_files],
    )


def split_events(rows: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Return the incoming events of `rows` that are new, and those that are repeated, both sorted by time.

    A new event belongs to the least `batch_index` that contains it. If any of a batch's identical guest rows is
    repeated, all of them are, so that `repeated_events` alone tells how many the batch has.
    """
    rows = rows.combine_chunks().sort_by([(name, "ascending") for name in (*SORT_COLUMNS, "batch_index")])
    is_key_start = _mark_changes(rows, EVENT_KEY)
    # A group is the rows that have the same event and batch.
    group_starts = np.flatnonzero(is_key_start | _mark_changes(rows, ["batch_index"]))
    is_guest = np.asarray(rows["user_id"].is_null())[group_starts]
    event_counts = np.where(is_guest, np.diff(group_starts, append=len(rows)), 1)
    earlier_counts = _compute_earlier_maxima(event_counts, is_key_start[group_starts])
    is_incoming = np.asarray(rows["batch_index"])[group_starts] != STORED_INDEX
    new_counts = np.where(is_incoming, np.maximum(event_counts - earlier_counts, 0), 0)
    repeated_counts = np.where(is_incoming & (earlier_counts > 0), event_counts, 0)
    return rows.take(np.repeat(group_starts, new_counts)), rows.take(np.repeat(group_starts, repeated_counts))


def _mark_changes(rows: pa.Table, columns: Sequence[str]) -> BoolArray:
    """Return whether each of `rows` differs from the previous one in any of `columns`. Two nulls are equal."""
    is_changed = np.zeros(len(rows), bool)
    is_changed[0] = True
    for name in columns:
        values = rows[name][1:]
        previous_values = rows[name][:-1]
        has_one_null = pc.xor(values.is_null(), previous_values.is_null())
        is_changed[1:] |= np.asarray(pc.coalesce(pc.not_equal(values, previous_values), has_one_null), bool)
    return is_changed


def _compute_earlier_maxima(counts: IndexArray, is_segment_start: BoolArray) -> IndexArray:
    """Return the greatest of the `counts` that precede each one in its segment, or 0 for a segment's first."""
    offsets = np.cumsum(is_segment_start) * (counts.max() + 1)  # lifts each segment above all earlier ones
    running_maxima = np.maximum.accumulate(counts + offsets) - offsets
    return np.where(is_segment_start, 0, np.roll(running_maxima, 1))
