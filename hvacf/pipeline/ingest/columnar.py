"""Parquet files and Delta tables, read by Spark's own readers with their partition values and native types."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from hvacf.pipeline.ingest.typed_rows import FILE_INDEX_COLUMN, LINE_COLUMN, get_column, select_columns
from hvacf.pipeline.spark.session import has_delta_connector
from hvacf.pipeline.spark.tables import SparkTables
from hvacf.sources.chunk import TableFile
from hvacf.storage import Location
from hvacf.warehouse.warehouse import open_delta_table

PATH_COLUMN = "_path"
# With no reader feature but these, a Delta table's rows are exactly those of the Parquet files that its log lists.
PLAIN_DELTA_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
COLUMN_MAPPING_READER_VERSION = 2
PRIMITIVE_TYPES = {
    *(pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64()),
    *(pa.bool_(), pa.date32(), pa.string(), pa.large_string(), pa.binary(), pa.large_binary()),
}


class FileColumn(NamedTuple):
    """A column that is read from Parquet files."""

    name: str  # canonical
    header: str
    arrow_type: pa.DataType


def requires_delta_connector(file: TableFile) -> bool:
    """Return whether `file` is a Delta table with a feature such as deletion vectors or column mapping."""
    if file.format != "delta":
        return False
    protocol = open_delta_table(file.location).protocol()
    has_other_features = not PLAIN_DELTA_FEATURES.issuperset(protocol.reader_features or ())
    return has_other_features or protocol.min_reader_version == COLUMN_MAPPING_READER_VERSION


def read_columnar_files(spark_tables: SparkTables, files: Sequence[TableFile]) -> tuple[list[DataFrame], list[int]]:
    """Return the rows of those `files` that Spark can read, and the indices of the others.

    Parquet files with the same columns share a DataFrame.
    """
    spark = spark_tables.spark
    has_s3 = not spark_tables.warehouse.root.is_local  # only then is the session sure to have S3A
    frames = []
    other_indices = []
    parquet_groups = defaultdict(list)
    for index, file in enumerate(files):
        if file.format not in ("parquet", "delta") or not (file.location.is_local or has_s3):
            other_indices.append(index)
        elif file.format == "delta" and has_delta_connector(spark):
            table = spark.read.format("delta").load(file.location.uri)
            frames.append(_add_directory_values(select_columns(table, file.columns, index), file))
        elif not _is_readable_as_parquet(file):
            other_indices.append(index)
        elif file.format == "delta":
            frames.append(_add_directory_values(_read_delta_files(spark, file, index), file))
        else:
            parquet_groups[_list_columns(file), tuple(file.partition_values)].append(index)
    for (columns, partition_names), indices in parquet_groups.items():
        file_values = {FILE_INDEX_COLUMN: pa.array(indices, pa.int32())}
        for name in partition_names:
            file_values[name] = pa.array([files[index].partition_values[name] for index in indices], pa.string())
        frames.append(_read_parquet(spark, [files[index].location for index in indices], columns, file_values))
    return frames, other_indices


def _list_columns(file: TableFile) -> tuple[FileColumn, ...]:
    return tuple(FileColumn(name, header, file.column_types[name]) for name, header in file.columns.items())


def _is_readable_as_parquet(file: TableFile) -> bool:
    """Return whether Spark's Parquet reader supports the name, the features and the column types of `file`."""
    name = file.location.name
    if file.needs_arrow or name.startswith((".", "_")) or ":" in name or requires_delta_connector(file):
        return False
    has_distinct_names = len(file.columns) == len(file.names_by_index)
    return has_distinct_names and all(_get_read_type(column) is not None for column in _list_columns(file))


def _get_read_type(column: FileColumn) -> T.DataType | None:
    """Return the type as which Spark's Parquet reader reads `column`, or None if it cannot."""
    arrow_type = column.arrow_type
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    if pa.types.is_string_view(arrow_type):
        return T.StringType()
    if pa.types.is_unsigned_integer(arrow_type):
        return T.DecimalType(20, 0) if arrow_type == pa.uint64() else T.LongType()
    if pa.types.is_timestamp(arrow_type):
        if arrow_type.unit == "ns":
            return T.LongType() if column.name == "timestamp" else None
        return T.TimestampType() if arrow_type.tz else T.TimestampNTZType()
    return from_arrow_type(arrow_type) if _is_common_type(arrow_type) else None


def _is_common_type(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type`, with all its elements, means the same to Spark."""
    if pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type):
        return _is_common_type(arrow_type.value_type)
    if pa.types.is_struct(arrow_type):
        return all(_is_common_type(field.type) for field in arrow_type)
    return arrow_type in PRIMITIVE_TYPES or pa.types.is_decimal128(arrow_type)


def _select_column(column: FileColumn) -> Column:
    """Return `column` under its canonical name. Nanoseconds, which Spark reads as integers, become a timestamp."""
    values = get_column(column.header)
    if pa.types.is_timestamp(column.arrow_type) and column.arrow_type.unit == "ns":
        micros = F.call_function("div", values, F.lit(1000))
        local_time = F.timestamp_add("microsecond", micros, F.expr("timestamp_ntz '1970-01-01'"))
        values = F.timestamp_micros(micros) if column.arrow_type.tz else local_time
    return values.alias(column.name)


def _read_parquet(
    spark: SparkSession, files: Sequence[Location], columns: Sequence[FileColumn], file_values: Mapping[str, pa.Array]
) -> DataFrame:
    """Return `columns` of `files`, and a column for each of `file_values`, which has one value per file.

    Spark's partition discovery is not used: it would read the directory `item_id=007` as the number 7.
    """
    uris = [file.uri for file in files]
    schema = T.StructType([T.StructField(column.header, _get_read_type(column)) for column in columns])  # type: ignore[arg-type]
    rows = spark.read.schema(schema).option("__globPaths__", False).parquet(*uris)
    metadata = rows.metadataColumn("_metadata")
    rows = rows.select(
        *map(_select_column, columns),
        (metadata["row_index"] + 1).alias(LINE_COLUMN),
        metadata["file_path"].alias(PATH_COLUMN),
    )
    hadoop_path = spark._jvm.org.apache.hadoop.fs.Path  # type: ignore[union-attr]
    encoded_paths = pa.array([hadoop_path(uri).toUri().toString() for uri in uris], pa.string())  # as in `_metadata`
    values_by_path = spark.createDataFrame(pa.table({PATH_COLUMN: encoded_paths, **file_values}))
    rows = rows.join(F.broadcast(values_by_path), PATH_COLUMN, "left")
    file_index = F.coalesce(FILE_INDEX_COLUMN, F.raise_error(F.concat(F.lit("unexpected file "), PATH_COLUMN)))
    return rows.withColumn(FILE_INDEX_COLUMN, file_index).drop(PATH_COLUMN)


def _read_delta_files(spark: SparkSession, file: TableFile, file_index: int) -> DataFrame:
    """Return the rows of the Delta table `file` from the Parquet files and partition values in its log."""
    delta_table = open_delta_table(file.location)
    actions = pa.table(delta_table.get_add_actions(flatten=True))
    partition_headers = delta_table.metadata().partition_columns
    file_values = {FILE_INDEX_COLUMN: pa.repeat(pa.scalar(file_index, pa.int32()), len(actions))}
    stored_columns = []
    for column in _list_columns(file):
        if column.header in partition_headers:
            file_values[column.name] = actions[f"partition.{column.header}"].combine_chunks()
        else:
            stored_columns.append(column)
    data_files = [_resolve_data_file(file.location, path) for path in actions["path"].to_pylist()]
    return _read_parquet(spark, data_files, stored_columns, file_values)


def _resolve_data_file(directory: Location, encoded_path: str) -> Location:
    """Return the file at `encoded_path` of a Delta log, which is absolute in a shallow clone."""
    path = unquote(encoded_path)
    if path.startswith("file:"):
        return Location.from_uri(f"/{path.removeprefix('file:').lstrip('/')}")
    return Location.from_uri(path) if "://" in path else directory / path


def _add_directory_values(rows: DataFrame, file: TableFile) -> DataFrame:
    """Return `rows` with the values of the key=value directories above the Delta table `file`."""
    return rows.withColumns({name: F.lit(value).cast("string") for name, value in file.partition_values.items()})
