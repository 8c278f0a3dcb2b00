"""Which items a run may list, by the catalogue, stock and blocks. It does not need Spark."""

from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvacf.data.arrays import MISSING_INDEX, BoolArray, find_indices, take_or_null
from hvacf.pipeline.blocks import get_product_columns, read_blocked_ids
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.dates import find_later_live_date, get_max_date, list_published_runs
from hvacf.serving.availability import find_available_items
from hvacf.serving.rules import require_any_column
from hvacf.warehouse.catalogue import Catalogue
from hvacf.warehouse.registry.state import read_ingest_state
from hvacf.warehouse.tables import ITEMS, STOCK, Table
from hvacf.warehouse.warehouse import Warehouse


@dataclass(frozen=True)
class Eligibility:
    """The state of some items under the rules of one run. Every field has one entry for each item."""

    is_available: BoolArray  # active and in stock, in every snapshot that binds the run
    is_blocked: BoolArray
    catalogues: list[Catalogue]  # the snapshots that bind the run, oldest first

    @property
    def is_allowed(self) -> BoolArray:
        """A mask of the items that may be listed."""
        return self.is_available & ~self.is_blocked


def compute_eligibility(
    context: RunContext, warehouse: Warehouse, item_ids: pa.Array, product_column: str | None
) -> Eligibility:
    """Return the eligibility of the sorted `item_ids` in the run of `context`, whose model has `product_column`.

    The snapshots are read from `warehouse`, which may be pinned.
    """
    rules = context.settings.rules
    has_full_catalogue = read_ingest_state(context.warehouse).has_full_catalogue
    catalogues = [
        _read_catalogue(warehouse, snapshot_date, item_ids, product_column, has_full_catalogue)
        for snapshot_date in _list_binding_dates(context, warehouse, ITEMS) or [context.run_date]
    ]
    stock_dates = _list_binding_dates(context, warehouse, STOCK)
    if rules.availability_column and not stock_dates:
        require_any_column(catalogues, rules.availability_column, "rules.availability_column")

    is_available = np.all([find_available_items(catalogue, rules) for catalogue in catalogues], axis=0)
    for stock_date in stock_dates:
        in_stock_ids = warehouse.read_snapshot(STOCK, stock_date, pc.field("available"))["item_id"]
        is_available &= find_indices(item_ids, in_stock_ids) != MISSING_INDEX

    blocked_ids = read_blocked_ids(context.settings)
    is_blocked = find_indices(item_ids, blocked_ids) != MISSING_INDEX
    for column in get_product_columns(context.settings, product_column):
        for catalogue in catalogues:
            is_blocked |= find_indices(catalogue.get_column(column), blocked_ids) != MISSING_INDEX
    return Eligibility(is_available, is_blocked, catalogues)


def describe_uncatalogued_items(context: RunContext, warehouse: Warehouse, item_ids: pa.Array) -> list[str]:
    """Return a summary line if the full catalogue in `warehouse` lacks some of `item_ids` on the date of `context`."""
    snapshot_date = warehouse.get_snapshot_date(ITEMS, context.run_date)
    if not (snapshot_date and read_ingest_state(context.warehouse).has_full_catalogue):
        return []
    missing_count = len(item_ids) - warehouse.open_dataset(ITEMS, snapshot_date).count_rows()
    return [f"{missing_count:,} sold items are not in the catalogue, so are not listed"] if missing_count else []


def _list_binding_dates(context: RunContext, warehouse: Warehouse, table: Table) -> list[date]:
    """Return the dates of the snapshots of `table` that the run of `context` must obey, in ascending order.

    Every run obeys the snapshot of its own date. One that replaces live lists also obeys that of the newest date that
    has been live, and a newer one, unless `table` is as it was before the first publication: a replay of history
    that was loaded in advance sees no later snapshot.
    """
    run_date = context.run_date
    dates = [run_date]
    published_runs = list_published_runs(context)
    if published_runs and not find_later_live_date(context):
        dates.append(max(run_date, *(run.run_date for run in published_runs)))
        if warehouse.get_versions(table).get(table.name) != published_runs[0].table_versions.get(table.name):
            dates.append(get_max_date(context))
    return sorted(filter(None, {warehouse.get_snapshot_date(table, day) for day in dates}))


def _read_catalogue(
    warehouse: Warehouse, snapshot_date: date, item_ids: pa.Array, product_column: str | None, is_full: bool
) -> Catalogue:
    """Return the rows of `item_ids` on `snapshot_date`. An item without a row is active unless `is_full`."""
    catalogue = Catalogue.from_warehouse(warehouse, snapshot_date, None)
    row_indices = find_indices(item_ids, catalogue.ids)
    return replace(
        catalogue,
        ids=item_ids,
        attributes=take_or_null(catalogue.attributes, row_indices),
        is_active=np.append(catalogue.is_active, not is_full)[row_indices],  # MISSING_INDEX selects the last value
        product_column=product_column,
    )
