"""What the snapshots of items, users and stock share."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hvacf.data.columns import VALUE_SEPARATOR
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.spark.tables import SparkTables
from hvacf.warehouse.tables import Table

SEPARATOR_PATTERN = f"[{VALUE_SEPARATOR}]"


class Snapshot(NamedTuple):
    """A table's rows for the run date, and lines about them for the summary."""

    rows: DataFrame
    notes: Sequence[str] = ()


def find_previous_date(context: RunContext, table: Table) -> date | None:
    """Return the date of the newest snapshot of `table` on or before the run date, or None."""
    return max((day for day in context.warehouse.list_dates(table) if day <= context.run_date), default=None)


def read_previous_snapshot(context: RunContext, table: Table) -> DataFrame | None:
    """Return the newest snapshot of `table` on or before the run date, or None."""
    previous_date = find_previous_date(context, table)
    if previous_date is None:
        return None
    return SparkTables.from_context(context).read_table(table, previous_date)


def deduplicate_rows(rows: DataFrame, id_column: str) -> DataFrame:
    """Return the row with the most attributes for each value of `id_column`, independently of the order of `rows`."""
    sort_key = F.struct(F.size("attributes").alias("size"), F.map_entries("attributes").alias("entries"))
    return rows.groupBy(id_column).agg(F.map_from_entries(F.max(sort_key)["entries"]).alias("attributes"))
