"""The item catalogue as of a run date, and the aggregation of its items into products."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvacf.data.arrays import MISSING_INDEX, BoolArray, IndexArray, find_indices, sort_unique_ids, take_or_null
from hvacf.data.columns import TITLE, VALUE_SEPARATOR, split_cell
from hvacf.data.dataset import ATTRIBUTES_TYPE, ImageFeatures, ItemFeatures
from hvacf.data.interactions import InteractionCounts
from hvacf.errors import HvacfError
from hvacf.warehouse import tables
from hvacf.warehouse.image_features import read_current_rows
from hvacf.warehouse.warehouse import Warehouse


@dataclass(frozen=True)
class Catalogue:
    """Items and their attributes. Items that share a value of `product_column` are variants of one product."""

    ids: pa.Array  # sorted
    attributes: pa.MapArray
    is_active: BoolArray  # False once a full catalogue has omitted the item
    product_column: str | None

    @classmethod
    def from_warehouse(cls, warehouse: Warehouse, run_date: date, product_column: str | None) -> Self:
        """Return the catalogue as of `run_date`, which must have `product_column` if that is given."""
        rows = warehouse.read_snapshot(tables.ITEMS, run_date).sort_by("item_id")
        catalogue = cls(
            ids=rows["item_id"].combine_chunks(),
            attributes=rows["attributes"].combine_chunks(),
            is_active=np.asarray(rows["listed"].combine_chunks()),
            product_column=product_column,
        )
        if product_column:
            catalogue.require_column(product_column, "data.product_column")
        if len(rows):
            return catalogue
        # Without an items file, an image is the only record of an item that has no interaction yet.
        return catalogue.add_missing_items(read_current_rows(warehouse, run_date)["item_id"].combine_chunks())

    def add_missing_items(self, item_ids: pa.Array) -> Self:
        """Return the catalogue with an active item without attributes for each of `item_ids` that it lacks."""
        if item_ids.equals(self.ids):
            return self
        ids = sort_unique_ids(self.ids, item_ids)
        old_indices = find_indices(ids, self.ids)
        is_active = np.append(self.is_active, True)[old_indices]  # MISSING_INDEX selects the appended value
        return replace(self, ids=ids, attributes=take_or_null(self.attributes, old_indices), is_active=is_active)

    def take_items(self, item_indices: IndexArray) -> Self:
        """Return the catalogue of the items at `item_indices`."""
        return replace(
            self,
            ids=self.ids.take(item_indices),
            attributes=self.attributes.take(item_indices),
            is_active=self.is_active[item_indices],
        )

    def get_column(self, name: str) -> pa.Array:
        """Return each item's value of the attribute `name`, or null."""
        return pc.map_lookup(self.attributes, name, "first")

    def has_column(self, name: str) -> bool:
        """Return whether any item has the attribute `name`."""
        return bool(self.get_column(name).null_count < len(self.ids))

    def require_column(self, name: str, setting: str) -> pa.Array:
        """Return the column `name`. If no item has it, raise an HvacfError that cites the key `setting`."""
        if not self.has_column(name):
            column_names = ", ".join(sorted(self.attributes.keys.unique().to_pylist())) or "none; give --items"
            raise HvacfError(f"{setting} names {name}, which is not among the catalogue's columns ({column_names})")
        return self.get_column(name)

    @cached_property
    def product_ids(self) -> pa.Array:
        """Each item's product id: `<product_column>=<value>`, or its own id if it has no such value."""
        if not self.product_column:
            return self.ids
        group_ids = pc.binary_join_element_wise(self.product_column, self.get_column(self.product_column), "=")
        return pc.coalesce(group_ids, self.ids)

    def build_item_features(
        self, product_ids: pa.Array, counts: InteractionCounts, images: ImageFeatures | None
    ) -> ItemFeatures:
        """Return the features of `product_ids`, which include the product of every item of the catalogue.

        `counts` is by product. `images` is by item, and a product takes the first image among its items.
        """
        product_indices = find_indices(self.product_ids, product_ids)
        if images:
            items_with_image = np.flatnonzero(images.row_indices != MISSING_INDEX)
            products_with_image, first_indices = np.unique(product_indices[items_with_image], return_index=True)
            row_indices = np.full(len(product_ids), MISSING_INDEX)
            row_indices[products_with_image] = images.row_indices[items_with_image[first_indices]]
            images = replace(images, row_indices=row_indices)
        return ItemFeatures(product_ids, self._merge_attributes(product_ids, product_indices), images, counts)

    def _merge_attributes(self, product_ids: pa.Array, product_indices: IndexArray) -> pa.MapArray:
        """Return the attributes of each of `product_ids`, given each item's index into them in `product_indices`."""
        if not self.product_column:
            return take_or_null(self.attributes, find_indices(product_ids, self.ids))
        cells_by_product: list[dict[str, list[str]]] = [defaultdict(list) for _ in range(len(product_ids))]
        for product_index, item_attributes in zip(product_indices, self.attributes.to_pylist(), strict=True):
            for name, cell in item_attributes or ():
                if name != self.product_column:
                    cells_by_product[product_index][name].append(cell)
        merged_attributes = [
            [(name, _merge_cells(name, cells)) for name, cells in cells_by_column.items()]
            for cells_by_column in cells_by_product
        ]
        return pa.array(merged_attributes, ATTRIBUTES_TYPE)


def _merge_cells(column_name: str, cells: list[str]) -> str:
    """Return the first of `cells` for the title, and their distinct values for any other column."""
    if column_name == TITLE:
        return cells[0]
    values = split_cell(VALUE_SEPARATOR.join(cells))
    return VALUE_SEPARATOR.join(sorted(set(values)))
