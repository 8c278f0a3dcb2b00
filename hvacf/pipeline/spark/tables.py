"""The warehouse's tables as Spark DataFrames.

The driver reads and commits the Delta logs, and tasks write the data files from Python. Delta's Spark connector is not
used: it takes seconds to start, and rows computed in Python would cross to the JVM only to be written.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Self

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from hvacf.pipeline.context import RunContext
from hvacf.pipeline.spark.session import get_spark_session
from hvacf.storage import Location
from hvacf.warehouse.data_files import (
    DataFile,
    WriteMode,
    commit_files,
    commit_replacements,
    rewrite_data_file,
    write_data_file,
)
from hvacf.warehouse.tables import EVENTS, Table
from hvacf.warehouse.warehouse import Warehouse

GLOB_CHARACTER = re.compile(r"[][{}*?\\]")
DATA_FILE_SCHEMA = "path string, size_bytes long, row_count long"

RecordBatches = Iterable[pa.RecordBatch]
BatchTransform = Callable[[RecordBatches], RecordBatches]  # computes a table's rows in the task that writes them


@dataclass(frozen=True)
class SparkTables:
    """Reads and writes the tables of `warehouse` through `spark`."""

    spark: SparkSession
    warehouse: Warehouse

    @classmethod
    def from_context(cls, context: RunContext, input_bytes: int = 0, use_delta: bool = False) -> Self:
        """Return the tables of `context`. A new session is tuned for the stored events plus `input_bytes`.

        It loads Delta's connector if `use_delta`.
        """
        warehouse = context.warehouse
        data_bytes = input_bytes
        if SparkSession.getActiveSession() is None:
            data_bytes += warehouse.get_size_bytes(EVENTS)
        return cls(get_spark_session(context.settings, not warehouse.root.is_local, data_bytes, use_delta), warehouse)

    @property
    def parallelism(self) -> int:
        """The number of tasks that Spark runs at once."""
        return self.spark.sparkContext.defaultParallelism

    def pin_versions(self, versions: Mapping[str, int]) -> Self:
        """Return the tables at `versions`, which is keyed by table name."""
        return type(self)(self.spark, self.warehouse.pin_versions(versions))

    def read_table(self, table: Table, partition_date: date | None = None) -> DataFrame:
        """Return the rows of `table`, or of one `partition_date`, without the partition column; empty if unwritten."""
        return self.read_data_files(table, self.warehouse.list_files(table, partition_date))

    def read_data_files(self, table: Table, files: Sequence[Location]) -> DataFrame:
        """Return the rows in `files`, which are data files of `table`, without the partition column."""
        uris = [GLOB_CHARACTER.sub(r"\\\g<0>", file.uri) for file in files]
        return self.spark.read.schema(from_arrow_schema(table.file_schema)).parquet(*uris)

    def read_snapshot(self, table: Table, run_date: date) -> DataFrame:
        """Return the snapshot of `table` that is in effect on `run_date`."""
        return self.read_table(table, self.warehouse.get_snapshot_date(table, run_date))

    def read_events_before(self, cutoff_micros: int) -> DataFrame:
        """Return (user_id, item_id, time, is_return) of the events before `cutoff_micros`.

        The time is in microseconds, and a guest's user_id is null.
        """
        events = self.read_table(EVENTS).where(F.col("timestamp") < F.timestamp_micros(F.lit(cutoff_micros)))
        return events.select("user_id", "item_id", F.unix_micros("timestamp").alias("time"), "is_return")

    def read_files(
        self, files: Sequence[Location], read_file: Callable[[Location], RecordBatches], schema: pa.Schema
    ) -> DataFrame:
        """Return the rows of `schema` that `read_file` yields for `files`, which are distributed among tasks."""

        def read_indexed_files(batches: RecordBatches) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for file_index in batch["id"].to_pylist():
                    yield from read_file(files[file_index])

        file_indices = self.spark.range(len(files), numPartitions=self._count_file_tasks(files))
        return file_indices.mapInArrow(read_indexed_files, from_arrow_schema(schema))

    def append_rows(
        self, table: Table, partition_date: date | None, rows: DataFrame, transform: BatchTransform = iter
    ) -> int:
        """Append the `transform` of `rows` to `partition_date` of `table`, and return the number of rows added."""
        return self._write_and_commit(table, partition_date, rows, transform, "append")

    def replace_date(
        self, table: Table, partition_date: date, rows: DataFrame, transform: BatchTransform = iter
    ) -> int:
        """Replace `partition_date` of `table` with the `transform` of `rows` in one commit; return its row count."""
        return self._write_and_commit(table, partition_date, rows, transform, "replace_date")

    def rewrite_files(self, table: Table, files: Sequence[Location], transform: BatchTransform) -> None:
        """Replace each of `files` (at least one) of `table` with the `transform` of its rows, in one commit."""
        rewrite_file = partial(rewrite_data_file, self.warehouse.root, table, transform=transform)
        distributed_files = self.spark.sparkContext.parallelize(files, self._count_file_tasks(files))
        commit_replacements(self.warehouse, table, distributed_files.map(rewrite_file).collect())

    def write_files(
        self, table: Table, partition_date: date | None, rows: DataFrame, transform: BatchTransform = iter
    ) -> list[DataFile]:
        """Write the `transform` of `rows` to `partition_date` of `table`, and return the files without committing them.

        Each Spark partition that has rows becomes one file.
        """
        root = self.warehouse.root

        def write_partition(batches: RecordBatches) -> Iterator[pa.RecordBatch]:
            for file in write_data_file(root, table, partition_date, transform(batches)):
                yield pa.RecordBatch.from_pylist([file._asdict()])

        return [DataFile(*row) for row in rows.mapInArrow(write_partition, DATA_FILE_SCHEMA).collect()]

    def _count_file_tasks(self, files: Sequence[Location]) -> int:
        return min(len(files), 2 * self.parallelism)

    def _write_and_commit(
        self, table: Table, partition_date: date | None, rows: DataFrame, transform: BatchTransform, mode: WriteMode
    ) -> int:
        files = self.write_files(table, partition_date, rows, transform)
        commit_files(self.warehouse, table, partition_date, files, mode)
        return sum(file.row_count for file in files)
