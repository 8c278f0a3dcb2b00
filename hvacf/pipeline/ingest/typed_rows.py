"""Converts the natively typed rows of Spark's readers to the columns that every input has."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from hvacf.data.dataset import ATTRIBUTES_TYPE
from hvacf.pipeline.spark.tables import RecordBatches
from hvacf.sources.schema import InputSchema
from hvacf.sources.table import convert_columns
from hvacf.warehouse.tables import TIMESTAMP_TYPE

# An input may have a column named `line`, so these have other names until its columns are converted.
FILE_INDEX_COLUMN = "_file_index"
LINE_COLUMN = "_line"
WHITESPACE = "".join(character for character in map(chr, range(0x3001)) if character.isspace())
TEXT_TYPES = (T.StringType, T.IntegralType, T.BooleanType)  # Spark casts these to the text that Arrow would
TIME_TYPES = (T.TimestampType, T.TimestampNTZType, T.DateType, T.NumericType)


def get_column(name: str) -> Column:
    """Return the column `name`, which may contain dots and backticks."""
    return F.col(f"`{name.replace('`', '``')}`")


def select_columns(table: DataFrame, headers: Mapping[str, str], file_index: int) -> DataFrame:
    """Return the columns of `table` that `headers` maps from their canonical names, as the file `file_index`."""
    return table.select(
        *(get_column(header).alias(name) for name, header in headers.items()),
        F.lit(file_index).alias(FILE_INDEX_COLUMN),
        F.lit(None).cast("long").alias(LINE_COLUMN),  # a table's rows have no order
    )


def convert_typed_rows(rows: DataFrame, input_schema: InputSchema) -> DataFrame:
    """Return `rows` with the columns of `input_schema` as text, except for a `timestamp` that has a native type."""
    types = {field.name: field.dataType for field in rows.schema if field.name not in (FILE_INDEX_COLUMN, LINE_COLUMN)}
    native_names = [FILE_INDEX_COLUMN, LINE_COLUMN]
    if input_schema.is_event_log and isinstance(types["timestamp"], TIME_TYPES):
        native_names.append("timestamp")
    is_simple = all(name in native_names or isinstance(data_type, TEXT_TYPES) for name, data_type in types.items())
    convert_rows = _convert_in_spark if is_simple and input_schema.extra_columns is not None else _convert_in_arrow
    converted_rows = convert_rows(rows, input_schema, native_names).withColumn("is_unterminated", F.lit(False))
    return converted_rows.withColumnsRenamed({FILE_INDEX_COLUMN: "file_index", LINE_COLUMN: "line"})


def _convert_in_spark(rows: DataFrame, input_schema: InputSchema, native_names: list[str]) -> DataFrame:
    """Convert columns of TEXT_TYPES without sending the rows to Python."""
    columns = {}
    for name in input_schema.named_columns:
        if name not in rows.columns:
            columns[name] = F.lit(None).cast("string")
        elif isinstance(rows.schema[name].dataType, T.StringType):
            columns[name] = F.nullif(F.btrim(name, F.lit(WHITESPACE)), F.lit(""))
        elif name not in native_names:
            columns[name] = F.col(name).cast("string")
    reason = F.when(F.col("item_id").isNull(), "no item_id").when(F.col("timestamp").isNull(), "no timestamp")
    return rows.withColumns(columns).withColumn("reason", reason)


def _convert_in_arrow(rows: DataFrame, input_schema: InputSchema, native_names: list[str]) -> DataFrame:
    """Convert columns of any type with the code that formats Parquet columns outside Spark."""
    types = dict.fromkeys((*input_schema.named_columns, "reason"), T.StringType())
    schema = T.StructType(
        [T.StructField(name, data_type) for name, data_type in types.items() if name not in native_names]
    )
    if input_schema.extra_columns is None:
        schema.add("attributes", from_arrow_type(ATTRIBUTES_TYPE))
    for name in native_names:
        schema.add(rows.schema[name])
    output_names = schema.names

    def convert_batches(batches: RecordBatches) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            input_names = [name for name in batch.schema.names if name not in (FILE_INDEX_COLUMN, LINE_COLUMN)]
            columns = convert_columns(input_schema, {name: _convert_to_utc(batch[name]) for name in input_names})
            columns |= {name: batch[name] for name in native_names}
            yield pa.record_batch({name: columns[name] for name in output_names})

    return rows.mapInArrow(convert_batches, schema)


def _convert_to_utc(column: pa.Array) -> pa.Array:
    """Return `column` in UTC if it holds instants, which Spark labels with the session's time zone."""
    return column.cast(TIMESTAMP_TYPE) if pa.types.is_timestamp(column.type) and column.type.tz else column
