"""Batches. A batch is the events of one input file, and can later be retracted."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime

from pyspark.sql import Column, Row
from pyspark.sql import functions as F

from hvacf.warehouse.tables import BATCHES, EVENT_KEY, EVENTS, REPEATED_EVENTS
from hvacf.warehouse.warehouse import Warehouse

BATCH_TABLES = (EVENTS, REPEATED_EVENTS, BATCHES)  # the tables that storing or retracting a batch writes
HALF_HASH_BITS = 32


@dataclass(frozen=True)
class IngestBatch:
    """The valid events of one input file."""

    batch_id: str  # a hash of the events, so a file is one batch however often it is loaded
    file: str
    file_index: int
    row_count: int
    min_timestamp_micros: int
    max_timestamp_micros: int
    has_local_times: bool  # whether any timestamp was read in the configured time zone
    unterminated_micros: int | None  # the time of the file's last row, if no line break ends it


@dataclass(frozen=True)
class BatchRecord:
    """A row of the `batches` table."""

    batch_id: str
    file: str
    row_count: int
    loaded_at: datetime
    run_date: date
    can_retract: bool


def list_batch_aggregates() -> list[Column]:
    """Return the aggregates over a file's valid rows from which `build_batches` derives its batch.

    The checksum includes the rows of erased users, so that an erasure does not change the id of an unchanged file.
    """
    is_event = F.col("is_return").isNotNull()
    is_stored = is_event & ~F.col("is_erased")
    event_hash = F.when(is_event, F.xxhash64(*EVENT_KEY))
    timestamp_micros = F.when(is_stored, F.unix_micros("timestamp"))
    return [
        # The halves are summed apart: that cannot overflow, and a decimal sum is several times slower.
        F.sum(F.shiftright(event_hash, HALF_HASH_BITS)).alias("high_checksum"),
        F.sum(event_hash.bitwiseAND(2**HALF_HASH_BITS - 1)).alias("low_checksum"),
        F.count(timestamp_micros).alias("event_count"),
        F.min(timestamp_micros).alias("min_micros"),
        F.max(timestamp_micros).alias("max_micros"),
        F.bool_or(is_stored & ~F.col("has_offset")).alias("has_local_times"),
        F.max(F.when(F.col("is_unterminated"), timestamp_micros)).alias("unterminated_micros"),
    ]


def build_batches(summaries: Sequence[Row], file_names: Sequence[str]) -> list[IngestBatch]:
    """Return a batch for each of `summaries` that has events, sorted by file.

    A summary has the columns of `list_batch_aggregates`, and a `file_index` into `file_names`.
    """
    batches = [_build_batch(summary, file_names[summary.file_index]) for summary in summaries if summary.event_count]
    return sorted(batches, key=lambda batch: batch.file)


def read_batches(warehouse: Warehouse) -> list[BatchRecord]:
    """Return the batches that are loaded in `warehouse`, sorted by load time and then by file."""
    rows = warehouse.open_dataset(BATCHES).to_table().sort_by([("loaded_at", "ascending"), ("file", "ascending")])
    return [
        BatchRecord(row["batch"], row["file"], row["rows"], row["loaded_at"], row["run_date"], row["can_retract"])
        for row in rows.to_pylist()
    ]


def _build_batch(summary: Row, file_name: str) -> IngestBatch:
    checksum = (summary.high_checksum << HALF_HASH_BITS) + summary.low_checksum  # independent of the row order
    return IngestBatch(
        batch_id=hashlib.sha256(str(checksum).encode()).hexdigest()[:12],
        file=file_name,
        file_index=summary.file_index,
        row_count=summary.event_count,
        min_timestamp_micros=summary.min_micros,
        max_timestamp_micros=summary.max_micros,
        has_local_times=bool(summary.has_local_times),
        unterminated_micros=summary.unterminated_micros,
    )
