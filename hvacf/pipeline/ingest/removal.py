"""Removal of a batch's events. The commits name files, but no user id."""

from collections import defaultdict

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F

from hvacf.pipeline.ingest.batches import read_batches
from hvacf.pipeline.ingest.merge import read_overlapping_events, write_merged_events
from hvacf.pipeline.spark.tables import SparkTables
from hvacf.warehouse.data_files import DataFile, FileReplacement, commit_replacements
from hvacf.warehouse.parquet_files import TimeRange
from hvacf.warehouse.tables import EVENTS, REPEATED_EVENTS, Table


def remove_events(spark_tables: SparkTables, is_removed: Column) -> None:
    """Remove the rows that match `is_removed` from `events`, and then from `repeated_events`.

    A removed event that another batch also contains is reassigned to that batch, in the same commit.
    """
    replacements, time_ranges = _rewrite_files(spark_tables, EVENTS, is_removed)
    if replacements:
        replacements[0].new_files.extend(_write_reassigned_events(spark_tables, is_removed, time_ranges))
        commit_replacements(spark_tables.warehouse, EVENTS, replacements)
    remove_repeated_events(spark_tables, is_removed)


def remove_repeated_events(spark_tables: SparkTables, is_removed: Column) -> None:
    """Remove the rows that match `is_removed` from `repeated_events`."""
    replacements, _ = _rewrite_files(spark_tables, REPEATED_EVENTS, is_removed)
    commit_replacements(spark_tables.warehouse, REPEATED_EVENTS, replacements)


def _rewrite_files(
    spark_tables: SparkTables, table: Table, is_removed: Column
) -> tuple[list[FileReplacement], list[TimeRange]]:
    """Return uncommitted replacements for the files of `table` with rows that match `is_removed`, and their times."""
    entries = {entry.file.name: entry for entry in spark_tables.warehouse.read_log_entries(table)}
    if not entries:
        return [], []
    timestamp_micros = F.unix_micros("timestamp")
    removed_rows = spark_tables.read_table(table).where(is_removed)
    summaries = removed_rows.groupBy("_metadata.file_name").agg(F.min(timestamp_micros), F.max(timestamp_micros))
    files_by_date = defaultdict(list)
    time_ranges = []
    for file_name, min_micros, max_micros in summaries.collect():
        files_by_date[entries[file_name].partition_date].append(entries[file_name].file)
        time_ranges.append(TimeRange(min_micros, max_micros))

    replacements = []
    for partition_date, files in files_by_date.items():
        remaining_rows = spark_tables.read_data_files(table, files).where(~is_removed)
        # The new files replace the old ones as a group, so they are attached to only one replacement.
        replacements.append(FileReplacement(files[0], spark_tables.write_files(table, partition_date, remaining_rows)))
        replacements.extend(FileReplacement(file, []) for file in files[1:])
    return replacements, time_ranges


def _write_reassigned_events(
    spark_tables: SparkTables, is_removed: Column, time_ranges: list[TimeRange]
) -> list[DataFile]:
    """Merge the remaining repeated events within `time_ranges` with the remaining events, and return the new files."""
    repeated_events = read_overlapping_events(spark_tables, REPEATED_EVENTS, time_ranges)
    batch_ids = sorted({batch.batch_id for batch in read_batches(spark_tables.warehouse)})
    if not repeated_events.max_row_count or not batch_ids:
        return []
    # A repeated event can lie between `time_ranges`, so the stored events there are needed too.
    min_micros = min(time_range.min_micros for time_range in time_ranges)
    max_micros = max(time_range.max_micros for time_range in time_ranges)
    stored_events = read_overlapping_events(spark_tables, EVENTS, [TimeRange(min_micros, max_micros)])
    batch_indices = pa.table({"batch": batch_ids, "batch_index": pa.array(range(len(batch_ids)), pa.int32())})
    incoming_events = repeated_events.rows.where(~is_removed).join(
        F.broadcast(spark_tables.spark.createDataFrame(batch_indices)), "batch", "inner"
    )
    row_count = repeated_events.max_row_count + stored_events.max_row_count
    remaining_events = stored_events.rows.where(~is_removed)
    return write_merged_events(spark_tables, incoming_events, remaining_events, batch_ids, row_count, None).new_files
