"""An input's rows, cached and counted in one pass, and split into valid and rejected rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType, StructField, StructType

from hvacf.errors import HvacfError
from hvacf.pipeline.spark.tables import RecordBatches, SparkTables
from hvacf.sources.chunk import TOTALS_ROW_REASON
from hvacf.warehouse.registry.erasure_list import ErasureList
from hvacf.warehouse.tables import REJECTS

MAX_REJECT_TEXT_LENGTH = 2000
MAX_EXAMPLE_TEXT_LENGTH = 80
EXAMPLE_COUNT = 3  # of rows or ids in an error message

type CacheFunction = Callable[[DataFrame], DataFrame]  # caches its argument until the load ends, and returns it


def format_reject_text(columns: Sequence[str]) -> Column:
    """Return the cells of `columns` joined by commas, or null if there are none, as in a row that was not split."""
    cells = [F.col(name).cast("string") for name in columns]
    if not cells:
        return F.lit(None).cast("string")
    text = F.concat_ws(",", *(F.coalesce(cell, F.lit("")) for cell in cells))
    return F.when(F.coalesce(*cells).isNotNull(), F.substring(text, 1, MAX_REJECT_TEXT_LENGTH))


def get_file_name(file_names: Sequence[str]) -> Column:
    """Return the element of `file_names` at a row's `file_index`."""
    # One literal, which Spark parses once: a Column for each name would be a call to the JVM.
    return F.get(F.split(F.lit("\0".join(file_names)), "\0"), "file_index")


def mark_erased_users(rows: DataFrame, erasure_list: ErasureList | None) -> DataFrame:
    """Return `rows` with `is_erased`, which tells whether `user_id` is in `erasure_list`."""
    if erasure_list is None:
        return rows.withColumn("is_erased", F.lit(False))

    def mark_batches(batches: RecordBatches) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield batch.append_column("is_erased", pa.array(erasure_list.match_ids(batch["user_id"])))

    return rows.mapInArrow(mark_batches, StructType([*rows.schema, StructField("is_erased", BooleanType())]))


@dataclass(frozen=True)
class ParsedInput:
    """The cached rows of one input, with their counts. The rows of erased users are not counted."""

    name: str  # stored as `rejects.source`
    rows: DataFrame  # `reason` is null on a valid row
    file_names: Sequence[str]  # by `file_index`
    row_count: int
    reject_counts: dict[str, int]  # by reason
    summaries: list[Row]  # for each `file_index` and `reason`, those columns and the requested aggregates

    @classmethod
    def from_rows(
        cls, name: str, rows: DataFrame, file_names: Sequence[str], aggregates: Sequence[Column] = ()
    ) -> Self:
        """Return the input `name` with the counts and `aggregates` of its cached `rows`, computed in one job."""
        row_count = F.count_if(~F.col("is_erased")).alias("row_count")
        summaries = rows.groupBy("file_index", "reason").agg(row_count, *aggregates).collect()
        if not summaries:
            raise HvacfError(f"{file_names[0]} has no rows")
        reject_counts: Counter[str] = Counter()
        for summary in summaries:
            if summary.reason:
                reject_counts[summary.reason] += summary.row_count
        total_count = sum(summary.row_count for summary in summaries)
        return cls(name, rows, file_names, total_count, dict(reject_counts), summaries)

    @property
    def reject_count(self) -> int:
        """The number of rejected rows."""
        return sum(self.reject_counts.values())

    @property
    def valid_summaries(self) -> list[Row]:
        """The summary of each file's valid rows."""
        return [summary for summary in self.summaries if not summary.reason]

    @property
    def valid_rows(self) -> DataFrame:
        """The rows that have no reject reason and belong to no erased user."""
        return self.rows.where(F.col("reason").isNull() & ~F.col("is_erased"))

    @property
    def rejected_rows(self) -> DataFrame:
        """The rows that have a reject reason and belong to no erased user."""
        return self.rows.where(F.col("reason").isNotNull() & ~F.col("is_erased"))

    def check_reject_fraction(self, max_fraction: float) -> None:
        """Raise HvacfError if all rows were rejected, or more than `max_fraction` excluding rows of totals."""
        lost_row_count = self.reject_count - self.reject_counts.get(TOTALS_ROW_REASON, 0)
        if 0 < self.reject_count == self.row_count or lost_row_count > max_fraction * self.row_count:
            examples = self.rejected_rows.orderBy("file_index", "line", "text").take(EXAMPLE_COUNT)
            raise HvacfError(
                f"{self.reject_count:,} of {self.row_count:,} {self.name} rows are bad (see input.max_rejected_share): "
                + "; ".join(map(self._describe_reject, examples))
            )

    def store_rejects(self, spark_tables: SparkTables) -> None:
        """Append the rejected rows that the `rejects` table of `spark_tables` does not already hold."""
        if not self.reject_count:
            return
        rejects = self.rejected_rows.withColumn("file", get_file_name(self.file_names))
        rejects = rejects.withColumn("source", F.lit(self.name)).select(REJECTS.schema.names)
        stored_rejects = spark_tables.read_table(REJECTS)
        is_same_reject = [rejects[name].eqNullSafe(stored_rejects[name]) for name in REJECTS.schema.names]
        spark_tables.append_rows(REJECTS, None, rejects.join(stored_rejects, is_same_reject, "left_anti"))

    def _describe_reject(self, row: Row) -> str:
        line = f" line {row.line}" if row.line else ""
        text = f", {row.text[:MAX_EXAMPLE_TEXT_LENGTH]!r}" if row.text else ""
        return f"{self.file_names[row.file_index]}{line}{text}: {row.reason}"


def parse_attribute_rows(
    name: str,
    frames: Sequence[DataFrame],
    file_names: Sequence[str],
    erasure_list: ErasureList | None,
    cache_rows: CacheFunction,
) -> ParsedInput:
    """Return the rows in `frames` of the input `name`, which is items, users or stock, with the column `file`."""
    rows = reduce(DataFrame.unionByName, frames).drop("is_unterminated")
    is_users = name == "users"
    rows = mark_erased_users(rows, erasure_list if is_users else None)
    text = format_reject_text([] if is_users else ["item_id"])  # even a user's id is left out
    rows = rows.withColumns({"text": text, "file": get_file_name(file_names)})
    return ParsedInput.from_rows(name, cache_rows(rows), file_names)
