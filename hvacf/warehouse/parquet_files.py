"""A table's Parquet files, which are written by the tasks that produce their rows and committed by the driver."""

import posixpath
import uuid
from collections.abc import Iterable, Iterator
from datetime import date
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hvacf.storage import Location
from hvacf.warehouse.tables import Table

ROW_GROUP_BYTES = 32 * 2**20


class TimeRange(NamedTuple):
    """Inclusive bounds, in microseconds since the Unix epoch."""

    min_micros: int
    max_micros: int


def read_file_batches(table: Table, file: Location) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `file` in batches of `table.file_schema`, whichever program wrote it."""
    with file.open_seekable() as source:
        yield from _cast_batches(_open_reader(source).iter_batches(), table.file_schema)


def read_file_time_range(file: Location, column: str) -> TimeRange:
    """Return the exact range of the timestamps in `column` of `file`, from its footer if that has statistics."""
    with file.open_seekable() as source:
        reader = _open_reader(source)
        column_index = reader.schema_arrow.get_field_index(column)
        row_groups = map(reader.metadata.row_group, range(reader.num_row_groups))
        statistics = [row_group.column(column_index).statistics for row_group in row_groups]
        if all(entry is not None and entry.has_min_max for entry in statistics):
            times = pa.array([time for entry in statistics for time in (entry.min, entry.max)], pa.timestamp("us"))
        else:  # Spark writes none for INT96
            times = reader.read([column])[column]
    bounds = pc.min_max(times.cast(pa.int64())).as_py()
    return TimeRange(bounds["min"], bounds["max"])


def generate_path(table: Table, partition_date: date | None) -> str:
    """Return an unused path in the partition `partition_date`, relative to the directory of `table`."""
    directory = f"{table.partition_column}={partition_date}" if table.partition_column else ""
    return posixpath.join(directory, f"{uuid.uuid4()}.parquet")


def write_parquet(file: Location, table: Table, batches: Iterable[pa.RecordBatch]) -> bool:
    """Write and sync `batches` as `file` of `table`. Return False, and create no file, if they have no rows."""
    schema = table.file_schema
    row_groups = _collect_row_groups(_cast_batches(batches, schema))
    first_row_group = next(row_groups, None)
    if first_row_group is None:
        return False
    try:
        with file.open_output_stream() as stream, pq.ParquetWriter(stream, schema, store_schema=False) as writer:
            for row_group in chain([first_row_group], row_groups):
                writer.write_table(row_group)
    except Exception:
        file.delete()  # frees the space after a write to a full disk
        raise
    file.sync_to_disk()
    return True


def _open_reader(source: pa.NativeFile) -> pq.ParquetFile:
    # Spark writes timestamps as INT96, which overflows in Arrow's default unit of nanoseconds.
    return pq.ParquetFile(source, coerce_int96_timestamp_unit="us")


def _cast_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Yield the non-empty `batches` with the columns and types of `schema`. Columns that they lack are null."""
    for batch in filter(len, batches):
        columns = [
            batch[field.name] if field.name in batch.schema.names else pa.nulls(len(batch), field.type)
            for field in schema
        ]
        yield pa.RecordBatch.from_arrays(columns, schema.names).cast(schema)


def _collect_row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield `batches` in tables of at least ROW_GROUP_BYTES, except for the last."""
    pending_batches = []
    pending_bytes = 0
    for batch in batches:
        pending_batches.append(batch)
        pending_bytes += batch.nbytes
        if pending_bytes >= ROW_GROUP_BYTES:
            yield pa.Table.from_batches(pending_batches)
            pending_batches = []
            pending_bytes = 0
    if pending_batches:
        yield pa.Table.from_batches(pending_batches)
