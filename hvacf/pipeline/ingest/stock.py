"""The snapshot of the stock levels, and the checks of availability cells that it shares with the catalogue."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hvacf.config.settings import RuleSettings
from hvacf.data.arrays import BoolArray
from hvacf.data.columns import AVAILABILITY_COLUMNS, COLUMN_PUNCTUATION_PATTERN
from hvacf.errors import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.ingest.snapshots import Snapshot, find_previous_date
from hvacf.pipeline.spark.tables import SparkTables
from hvacf.serving.availability import InvalidAvailabilityError, compute_availability, find_level_column
from hvacf.warehouse.tables import STOCK


def build_stock_snapshot(context: RunContext, rows: DataFrame, column_names: Collection[str]) -> Snapshot:
    """Return whether each item in `rows` is `available`. `column_names` are those of the input, blank or not.

    An item with several rows, such as one per depot, is available if any row is. Without other columns, all items are.
    """
    rules = context.settings.rules
    cells = collect_availability_cells(rows, rules)
    column = find_level_column(cells["attributes"].chunk(0).keys.unique().to_pylist(), rules)
    if column:
        is_available = parse_availability_cells(cells, column, rules)
    else:
        require_level_values(cells, column_names, rules)
        _require_only_ids(cells, column_names)
        is_available = np.ones(len(cells), bool)
    levels = pa.table({"item_id": cells["item_id"], "available": is_available})
    stock = levels.group_by("item_id").aggregate([("available", "any")]).rename_columns({"available_any": "available"})
    _check_item_count(context, stock, cells["file"][0].as_py(), has_levels=bool(column))
    notes = [describe_availability("stock", column, np.asarray(stock["available"]))] if column else []
    return Snapshot(SparkTables.from_context(context).spark.createDataFrame(stock), notes)


def collect_availability_cells(rows: DataFrame, rules: RuleSettings) -> pa.Table:
    """Return the distinct (item_id, attributes) of `rows`, sorted by the `file` and `line` of their first occurrence.

    `attributes` has only the known availability columns and that of `rules`.
    """
    attributes = F.map_filter(
        "attributes",
        lambda name, _: (
            F.regexp_replace(name, COLUMN_PUNCTUATION_PATTERN, "").isin(*AVAILABILITY_COLUMNS)
            | (name == rules.availability_column)
        ),
    )
    cells = (
        rows.groupBy("item_id", F.map_entries(attributes).alias("entries"))
        .agg(F.min(F.struct("file", "line")).alias("origin"))
        .select("item_id", F.map_from_entries("entries").alias("attributes"), "origin.file", "origin.line")
        .toArrow()
    )
    return cells.sort_by([("file", "ascending"), ("line", "ascending")]).combine_chunks()


def parse_availability_cells(cells: pa.Table, column: str, rules: RuleSettings) -> BoolArray:
    """Return a mask of the `cells` that are available by `column` and `rules`. An unknown value raises HvacfError."""
    try:
        return compute_availability(cells["attributes"].chunk(0), column, rules)
    except InvalidAvailabilityError as error:
        file = cells["file"][error.row_index].as_py()
        line = cells["line"][error.row_index].as_py()
        raise HvacfError(f"{file} line {line}: {error}") from None


def require_level_values(cells: pa.Table, column_names: Collection[str], rules: RuleSettings) -> None:
    """Raise HvacfError if `column_names` has an availability column under `rules`, although `cells` has no value."""
    if column := find_level_column(list(column_names), rules):
        raise HvacfError(
            f"{cells['file'][0].as_py()}: column {column} is blank in every row: export it again, "
            "remove the column if every item is available, or set rules.availability_column to another"
        )


def describe_availability(input_name: str, column: str, is_available: BoolArray) -> str:
    """Return the summary line for `input_name`, whose `column` gave the mask `is_available`."""
    return f"{input_name}: {is_available.sum():,} of {len(is_available):,} items are available by the column {column}"


def _require_only_ids(cells: pa.Table, column_names: Collection[str]) -> None:
    if other_columns := sorted(set(column_names) - {"item_id"}):
        raise HvacfError(
            f"{cells['file'][0].as_py()}: set rules.availability_column to the stock file's stock level, "
            f"one of: {', '.join(other_columns)}"
        )


def _check_item_count(context: RunContext, stock: pa.Table, file: str, has_levels: bool) -> None:
    """Raise HvacfError if `stock` has so many fewer items than the previous snapshot that `file` seems truncated."""
    previous_date = find_previous_date(context, STOCK)
    if previous_date is None:
        return
    settings = context.settings.input
    was_available = np.asarray(context.warehouse.open_dataset(STOCK, previous_date).to_table(["available"])[0])
    # A file that lists only the available items shrinks whenever items sell out.
    if not has_levels or (was_available.all() and pc.all(stock["available"]).as_py()):
        previous_count = int(was_available.sum())
        max_fraction = settings.max_sold_out_share
        setting = "input.max_sold_out_share"
    else:
        previous_count = len(was_available)
        max_fraction = settings.max_delisted_share
        setting = "input.max_delisted_share"
    if previous_count - len(stock) > max_fraction * previous_count:
        raise HvacfError(
            f"{file} has {len(stock):,} items, against {previous_count:,} in the stock of {previous_date}: "
            f"load the complete file, or raise {setting} to make the omitted items unavailable"
        )
