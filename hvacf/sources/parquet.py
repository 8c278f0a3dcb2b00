"""The Arrow readers for Parquet files and Delta tables. They convert each column to the text of a CSV export."""

import uuid
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hvacf.sources.chunk import CHUNK_ROW_COUNT, Chunk, Header, Split, TableFile, format_value, join_values
from hvacf.sources.files import InputFile, get_compression, open_stream
from hvacf.sources.schema import InputSchema
from hvacf.storage import Location
from hvacf.warehouse.tables import TIMESTAMP_TYPE
from hvacf.warehouse.warehouse import open_delta_table

PANDAS_INDEX_PREFIX = "__index_level_"


def open_parquet(file: Location) -> pq.ParquetFile:
    """Return a reader for `file`. A compressed file is read into memory, since Parquet needs random access."""
    source = pa.BufferReader(open_stream(file).read()) if get_compression(file) else file.open_seekable()
    return pq.ParquetFile(source, coerce_int96_timestamp_unit="us")


def read_header(file: InputFile) -> Header:
    """Return the column names and types of the Parquet `file`."""
    parquet_file = open_parquet(file.location)
    # Spark's default timestamps are instants, although the file does not mark them as UTC.
    instant_columns = {column.name for column in parquet_file.schema if column.physical_type == "INT96"}
    return _build_header(
        field.with_type(TIMESTAMP_TYPE) if field.name in instant_columns else field
        for field in parquet_file.schema_arrow
    )


def read_delta_header(directory: InputFile) -> tuple[Header, int]:
    """Return the column names and types of the Delta table in `directory`, and the total size of its data files."""
    table = open_delta_table(directory.location)
    size = pc.sum(pa.table(table.get_add_actions())["size_bytes"], min_count=0).as_py()
    return _build_header(pa.schema(table.schema().to_arrow())), size


def read_chunks(split: Split, _: InputSchema) -> Iterator[Chunk]:
    """Yield the rows of the Parquet file of `split`."""
    headers = [split.file.header.fields[index] for index in split.file.names_by_index]
    return _convert_batches(
        split.file, open_parquet(split.file.location).iter_batches(CHUNK_ROW_COUNT, columns=headers)
    )


def read_delta_chunks(split: Split, _: InputSchema) -> Iterator[Chunk]:
    """Yield the rows of the newest version of the Delta table of `split`."""
    return _convert_batches(split.file, pa.RecordBatchReader.from_stream(open_delta_table(split.file.location).scan()))


def format_column(column: pa.Array) -> pa.Array:
    """Return `column` as strings, or as lists of strings if it holds lists."""
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        values = join_values(format_column(column.values))
        return pa.ListArray.from_arrays(column.offsets, values)
    if column.type == pa.uuid():
        return _format_uuids(column)
    if pa.types.is_nested(column.type) or pa.types.is_floating(column.type):
        return pa.array([format_value(value) for value in column.to_pylist()], pa.string())
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:
        return _format_uuids(column)  # Spark and MySQL store them as plain binary


def _format_uuids(column: pa.Array) -> pa.Array:
    """Return the 16-byte values of `column` as hyphenated text."""
    values = column.cast(pa.binary(16)).to_pylist()
    return pa.array([value and str(uuid.UUID(bytes=value)) for value in values], pa.string())


def _build_header(fields: Iterable[pa.Field]) -> Header:
    data_fields = [field for field in fields if not field.name.startswith(PANDAS_INDEX_PREFIX)]
    return Header([field.name for field in data_fields], types=[field.type for field in data_fields])


def _convert_batches(file: TableFile, batches: Iterable[pa.RecordBatch]) -> Iterator[Chunk]:
    """Yield a chunk for each of the `batches` of `file`."""
    header = file.header
    row_number = 1
    for batch in batches:
        columns = [
            (name, format_column(batch[header.fields[index]].cast(header.types[index])))
            for index, name in file.names_by_index.items()
        ]
        yield Chunk(columns, np.arange(row_number, row_number + len(batch)))
        row_number += len(batch)
