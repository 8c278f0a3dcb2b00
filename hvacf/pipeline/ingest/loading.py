"""Stores the batches of one load. The caller holds the locks of BATCH_TABLES."""

from collections.abc import Sequence
from datetime import UTC, date, datetime

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hvacf.pipeline.ingest.batch_state import BatchState, UnterminatedRow, compute_tail_digest
from hvacf.pipeline.ingest.batches import IngestBatch, read_batches
from hvacf.pipeline.ingest.merge import read_overlapping_events, write_merged_events
from hvacf.pipeline.ingest.reading import get_stored_name
from hvacf.pipeline.ingest.removal import remove_events, remove_repeated_events
from hvacf.pipeline.spark.tables import SparkTables
from hvacf.sources.chunk import TableFile
from hvacf.warehouse.data_files import commit_files
from hvacf.warehouse.parquet_files import TimeRange
from hvacf.warehouse.tables import BATCHES, EVENT_KEY, EVENTS, REPEATED_EVENTS


def store_batches(
    spark_tables: SparkTables, run_date: date, events: DataFrame, batches: Sequence[IngestBatch], state: BatchState
) -> int:
    """Store the `events` of those `batches` that are not loaded yet, and return the number of new events.

    A batch that `state` marks as damaged is loaded again. `state` is updated, but not saved.
    """
    warehouse = spark_tables.warehouse
    loaded_ids = {record.batch_id for record in read_batches(warehouse)}
    new_batches = _select_new_batches(batches, loaded_ids - state.damaged_ids)
    if not new_batches:
        return 0
    batch_ids = [batch.batch_id for batch in new_batches]
    if reloaded_ids := loaded_ids.intersection(batch_ids):
        remove_repeated_events(spark_tables, F.col("batch").isin(*reloaded_ids))

    loaded_at = datetime.now(UTC)
    time_ranges = [TimeRange(batch.min_timestamp_micros, batch.max_timestamp_micros) for batch in new_batches]
    stored_events = read_overlapping_events(spark_tables, EVENTS, time_ranges)
    row_count = stored_events.max_row_count + sum(batch.row_count for batch in new_batches)
    incoming_events = _assign_batch_indices(events, new_batches)
    files = write_merged_events(
        spark_tables, incoming_events, stored_events.rows, batch_ids, row_count, loaded_at.date()
    )
    commit_files(warehouse, EVENTS, None, files.new_files, "append")
    if files.repeated_files:
        commit_files(warehouse, REPEATED_EVENTS, loaded_at.date(), files.repeated_files, "append")

    batch_rows = [
        {
            "batch": batch.batch_id,
            "file": batch.file,
            "rows": batch.row_count,
            "loaded_at": loaded_at,
            "run_date": run_date,
            "can_retract": True,
        }
        for batch in new_batches
        if batch.batch_id not in loaded_ids
    ]
    if batch_rows:
        warehouse.append_rows(BATCHES, batch_rows)
    state.retracted_ids.difference_update(batch_ids)
    state.damaged_ids.difference_update(batch_ids)
    return sum(file.row_count for file in files.new_files)


def correct_unterminated_rows(
    spark_tables: SparkTables,
    events: DataFrame,
    batches: Sequence[IngestBatch],
    files: Sequence[TableFile],
    state: BatchState,
) -> list[str]:
    """Remove each event that was read from an incomplete last row of one of `files`, and return a line about it.

    `events` and `batches` are the present content of `files`. Their unterminated rows replace those in `state`.
    """
    batches_by_index = {batch.file_index: batch for batch in batches}
    notes = []
    for file_index, file in enumerate(files):
        file_name = get_stored_name(file)
        batch = batches_by_index.get(file_index)
        old_row = state.unterminated_rows.pop(file_name, None)
        if old_row and batch and old_row.batch_id == batch.batch_id and batch.unterminated_micros is not None:
            state.unterminated_rows[file_name] = old_row
            continue
        is_changed = old_row and (batch is None or batch.batch_id != old_row.batch_id)
        if old_row and is_changed and old_row.is_continued_in(file.location, file.size):
            complete_events = events.where((F.col("file_index") == file_index) & ~F.col("is_unterminated"))
            if _remove_false_event(spark_tables, old_row, complete_events):
                notes.append(f"removed an event that was read from {file_name} while its last row was incomplete")
        if batch and batch.unterminated_micros is not None:
            tail_digest = compute_tail_digest(file.location, file.size)
            new_row = UnterminatedRow(batch.batch_id, batch.unterminated_micros, file.size, tail_digest)
            state.unterminated_rows[file_name] = new_row
    return notes


def _remove_false_event(spark_tables: SparkTables, row: UnterminatedRow, complete_events: DataFrame) -> bool:
    """Remove the event of the batch and time of `row` that `complete_events` lacks; return whether there was one."""
    time_ranges = [TimeRange(row.timestamp_micros, row.timestamp_micros)]
    is_at_time = F.unix_micros("timestamp") == row.timestamp_micros
    is_candidate = is_at_time & (F.col("batch") == row.batch_id)
    own_events, repeated_events = (
        read_overlapping_events(spark_tables, table, time_ranges).rows.where(is_candidate).select(EVENT_KEY)
        for table in (EVENTS, REPEATED_EVENTS)
    )
    # A guest's event can have rows in both tables, and the batch has the greater of the two numbers.
    batch_events = own_events.exceptAll(repeated_events).union(repeated_events)
    false_events = batch_events.exceptAll(complete_events.where(is_at_time).select(EVENT_KEY))
    false_event = false_events.select("user_id", "item_id", "is_return").first()
    if false_event is None:
        return False
    is_false_event = is_candidate
    for name, value in false_event.asDict().items():
        is_false_event &= F.col(name).eqNullSafe(value)
    remove_events(spark_tables, is_false_event)
    return True


def _select_new_batches(batches: Sequence[IngestBatch], loaded_ids: set[str]) -> list[IngestBatch]:
    """Return the `batches` that are not in `loaded_ids`, sorted by id. Of several with one id, the first is kept."""
    new_batches: dict[str, IngestBatch] = {}
    for batch in batches:
        if batch.batch_id not in loaded_ids:
            new_batches.setdefault(batch.batch_id, batch)
    return [new_batches[batch_id] for batch_id in sorted(new_batches)]


def _assign_batch_indices(events: DataFrame, batches: Sequence[IngestBatch]) -> DataFrame:
    """Return the `events` whose file is in `batches`, with the index of its batch as `batch_index`."""
    indices_by_file = {batch.file_index: str(index) for index, batch in enumerate(batches)}
    # One SQL literal: a Column for each file would be a call to the JVM.
    elements = ", ".join(indices_by_file.get(index, "null") for index in range(max(indices_by_file) + 1))
    indexed_events = events.withColumn("batch_index", F.get(F.expr(f"array({elements})"), "file_index"))
    return indexed_events.where(F.col("batch_index").isNotNull())
