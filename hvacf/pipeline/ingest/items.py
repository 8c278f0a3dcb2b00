"""The snapshot of the catalogue."""

from collections.abc import Collection
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hvacf.data.columns import CATEGORY_COLUMNS, STOCK_STATUS_COLUMNS, VALUE_SEPARATOR, find_column
from hvacf.data.html_entities import decode_attributes, decode_entities
from hvacf.errors import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.ingest.snapshots import (
    SEPARATOR_PATTERN,
    Snapshot,
    deduplicate_rows,
    find_previous_date,
    read_previous_snapshot,
)
from hvacf.pipeline.ingest.stock import (
    collect_availability_cells,
    describe_availability,
    parse_availability_cells,
    require_level_values,
)
from hvacf.serving.availability import find_catalogue_level_column
from hvacf.warehouse.tables import ITEMS


def build_items_snapshot(context: RunContext, rows: DataFrame, column_names: Collection[str]) -> Snapshot:
    """Return the items in `rows` and the earlier items missing from them, which past interactions still refer to.

    Under `input.catalogue=full`, a missing item is no longer `listed`. `column_names` are those of the input.
    """
    items = deduplicate_rows(rows, "item_id")
    items = items.mapInArrow(partial(decode_attributes, context.settings.data.product_column), items.schema)
    items = items.withColumn("listed", F.lit(True))
    cells = collect_availability_cells(rows, context.settings.rules)
    notes = _check_availability(context, cells, column_names)
    if context.settings.input.catalogue != "full":
        context.warehouse.get_snapshot_date(ITEMS, context.run_date)  # raises if the catalogue to update was pruned
    previous_items = read_previous_snapshot(context, ITEMS)
    if previous_items is None:
        return Snapshot(items, notes)
    missing_items = previous_items.join(rows, "item_id", "left_anti")
    if context.settings.input.catalogue == "full":
        _check_delisted_count(context, cells)
        missing_items = missing_items.withColumn("listed", F.lit(False))
    else:
        _require_same_level_column(context, cells)
    return Snapshot(items.unionByName(missing_items), notes)


def filter_by_category(items: DataFrame, category: str) -> DataFrame:
    """Return the `items` that have `category`, ignoring case, in a category column. An empty result is an error."""
    cells = [F.try_element_at("attributes", F.lit(name)) for name in CATEGORY_COLUMNS]
    decoded_cells = F.udf(decode_entities, useArrow=False)(F.concat_ws(VALUE_SEPARATOR, *cells))
    categories = F.split(F.lower(decoded_cells), SEPARATOR_PATTERN)
    expected_value = decode_entities(category).strip().lower()
    matching_items = items.where(F.exists(categories, lambda value: F.trim(value) == expected_value))
    if matching_items.isEmpty():
        raise HvacfError(f"input.category: no item has {category!r} in its column category or categories")
    return matching_items


def _check_availability(context: RunContext, cells: pa.Table, column_names: Collection[str]) -> list[str]:
    """Return the summary lines about the availability `cells`, or raise HvacfError if they cannot be interpreted."""
    rules = context.settings.rules
    if column := find_catalogue_level_column(cells["attributes"].chunk(0), rules):
        return [describe_availability("items", column, parse_availability_cells(cells, column, rules))]
    if context.settings.input.catalogue == "full":
        # A blank quantity column is ordinary in the catalogue of a store that does not count its stock.
        status_columns = (rules.availability_column, find_column(column_names, STOCK_STATUS_COLUMNS))
        require_level_values(cells, [name for name in column_names if name in status_columns], rules)
    return []


def _read_omitted_items(context: RunContext, cells: pa.Table, column: str) -> tuple[pa.Array, int]:
    """Return `column` of the previously listed items that `cells` omits, and the number of previously listed items."""
    dataset = context.warehouse.open_dataset(ITEMS, find_previous_date(context, ITEMS))
    is_listed = pc.field("listed")
    is_omitted = ~pc.field("item_id").isin(cells["item_id"].chunk(0))
    return dataset.to_table([column], is_listed & is_omitted)[column].combine_chunks(), dataset.count_rows(is_listed)


def _check_delisted_count(context: RunContext, cells: pa.Table) -> None:
    delisted_ids, listed_count = _read_omitted_items(context, cells, "item_id")
    if len(delisted_ids) > context.settings.input.max_delisted_share * listed_count:
        raise HvacfError(
            f"the items file lacks {len(delisted_ids):,} of the {listed_count:,} items in the catalogue: set "
            "input.catalogue=changes if it holds only changes, or raise input.max_delisted_share to delist them"
        )


def _require_same_level_column(context: RunContext, cells: pa.Table) -> None:
    """Raise HvacfError if the changes in `cells` bring an availability column that is blank for all other items."""
    rules = context.settings.rules
    column = find_catalogue_level_column(cells["attributes"].chunk(0), rules)
    if column is None:
        return
    omitted_attributes, _ = _read_omitted_items(context, cells, "attributes")
    if len(omitted_attributes) and column not in omitted_attributes.keys.unique().to_pylist():
        raise HvacfError(
            f"{cells['file'][0].as_py()}: column {column} would make the {len(omitted_attributes):,} stored items "
            "that lack it unavailable: load every item with it, or rename it with input.columns"
        )
