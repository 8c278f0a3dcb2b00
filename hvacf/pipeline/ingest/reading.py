"""Tabular inputs as DataFrames: files through Spark's readers or in Python tasks, and catalog tables."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self
from urllib.parse import unquote

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from hvacf.errors import HvacfError
from hvacf.pipeline.ingest.columnar import read_columnar_files, requires_delta_connector
from hvacf.pipeline.ingest.typed_rows import convert_typed_rows, select_columns
from hvacf.pipeline.spark.tables import RecordBatches, SparkTables
from hvacf.sources.chunk import Split, TableFile
from hvacf.sources.schema import InputSchema
from hvacf.sources.splits import scan_range
from hvacf.sources.table import TableSource

CATALOG_TABLE_PREFIX = "table:"
PARTITION_VALUE = re.compile(r"(?<==)[^/]+(?=/)")
TASK_BYTES = 32 * 2**20
OPEN_COST_BYTES = 2**18  # opening a file takes about as long as parsing this much
COMPRESSION_RATIO = 4  # typical of text


class InputRows(NamedTuple):
    """An input's rows, in one DataFrame for each way of reading them, and lines about them for the summary.

    The columns are those of `TableSource.arrow_schema`, with `file_index` in place of `file`. `timestamp` may have a
    native type, which can differ between the DataFrames, and an optional column that no file has may be missing.
    """

    frames: list[DataFrame]
    column_names: set[str]  # the canonical names of the columns that any file has
    notes: Sequence[str]


@dataclass(frozen=True)
class TabularInput:
    """The files or the catalog table at `uri`."""

    uri: str
    input_schema: InputSchema
    source: TableSource | None  # None for a catalog table

    @classmethod
    def from_uri(cls, uri: str, input_schema: InputSchema) -> Self:
        """Return the input at `uri` with the columns of `input_schema`. Files are checked without starting Spark."""
        source = None if uri.startswith(CATALOG_TABLE_PREFIX) else TableSource.from_uri(uri, input_schema)
        return cls(uri, input_schema, source)

    @property
    def files(self) -> Sequence[TableFile]:
        """The files, of which a catalog table has none."""
        return self.source.files if self.source else []

    @property
    def file_names(self) -> list[str]:
        """The name of each `file_index`."""
        return [get_stored_name(file) for file in self.files] or [self.uri]

    @property
    def needs_delta_connector(self) -> bool:
        """Whether a Delta table of the input can be read in parallel only by Delta's Spark connector."""
        return any(requires_delta_connector(file) for file in self.files)

    def read_rows(self, spark_tables: SparkTables) -> InputRows:
        """Return the rows, valid or not, in the session of `spark_tables`."""
        if self.source is None:
            return self._read_catalog_table(spark_tables.spark)
        typed_frames, other_indices = read_columnar_files(spark_tables, self.files)
        frames = [convert_typed_rows(rows, self.input_schema) for rows in typed_frames]
        if other_indices:
            file_indices = {str(self.files[index].location): index for index in other_indices}
            frames.append(_read_splits(spark_tables.spark, self.source, file_indices))
        column_names = {name for file in self.files for name in (*file.columns, *file.partition_values)}
        # Spark generates less code without the absent columns. A JSON object may have keys that the first ones lack.
        if all(file.format != "json" for file in self.files):
            absent_names = set(self.input_schema.named_columns) - column_names
            frames = [rows.drop(*absent_names) for rows in frames]
        return InputRows(frames, column_names, self.source.notes)

    def _read_catalog_table(self, spark: SparkSession) -> InputRows:
        try:
            table = spark.table(self.uri.removeprefix(CATALOG_TABLE_PREFIX))
            headers = table.columns
        except AnalysisException as error:
            raise HvacfError(
                f"cannot read {self.uri} ({error.getCondition()}): check the name, and that spark.conf configures its "
                "catalog, as spark.sql.catalogImplementation=hive does for a Hive metastore"
            ) from None
        names = self.input_schema.match_columns(self.uri, headers)
        columns = {name: header for name, header in zip(names, headers, strict=True) if name}
        rows = convert_typed_rows(select_columns(table, columns, file_index=0), self.input_schema)
        return InputRows([rows], set(columns), self.input_schema.describe_matches(self.uri, columns.items()))


def get_stored_name(file: TableFile) -> str:
    """Return the path of `file`, with `*` for a user id in a key=value directory, which `forget` could not erase."""
    user_id = file.partition_values.get("user_id")
    return PARTITION_VALUE.sub(lambda value: "*" if unquote(value[0]) == user_id else value[0], str(file.location))


def pack_splits(splits: Sequence[Split]) -> list[list[Split]]:
    """Return `splits` in consecutive groups, each of which is about TASK_BYTES of work for one task."""
    groups: list[list[Split]] = []
    group_bytes = TASK_BYTES
    for split in splits:
        split_bytes = OPEN_COST_BYTES + split.size * (COMPRESSION_RATIO if split.file.compression else 1)
        if group_bytes + split_bytes > TASK_BYTES:
            groups.append([])
            group_bytes = 0
        groups[-1].append(split)
        group_bytes += split_bytes
    return groups


def _read_splits(spark: SparkSession, source: TableSource, file_indices: Mapping[str, int]) -> DataFrame:
    """Return the rows of the files of `source` that `file_indices` names, read by Python tasks.

    Spark's text readers are not used: they match CSV columns by position and replace undecodable bytes.
    """
    ranges = source.list_ranges(TASK_BYTES)
    summaries = spark.sparkContext.parallelize(ranges, len(ranges)).map(scan_range).collect() if ranges else []
    groups = pack_splits([split for split in source.plan_splits(summaries) if str(split.file.location) in file_indices])
    file_column = source.arrow_schema.get_field_index("file")
    index_field = pa.field("file_index", pa.int32())

    def read_groups(batches: RecordBatches) -> Iterator[pa.RecordBatch]:
        for split in (split for batch in batches for index in batch["id"].to_pylist() for split in groups[index]):
            file_index = pa.scalar(file_indices[str(split.file.location)], index_field.type)
            for rows in source.read_split(split):
                yield rows.set_column(file_column, index_field, pa.repeat(file_index, len(rows)))

    schema = from_arrow_schema(source.arrow_schema.set(file_column, index_field))
    return spark.range(len(groups), numPartitions=max(1, len(groups))).mapInArrow(read_groups, schema)
