"""Merchandising rules: which items may be recommended, and how many from one group."""

from collections.abc import Mapping, Sequence

import numpy as np

from hvacf.data.arrays import (
    BoolArray,
    FloatArray,
    IndexArray,
    compute_offsets,
    enumerate_segments,
)
from hvacf.data.columns import split_cell
from hvacf.retrieval.top_k.group_limits import GroupLimits
from hvacf.warehouse.catalogue import Catalogue


def require_any_column(catalogues: Sequence[Catalogue], column: str, setting: str) -> None:
    """Raise an HvacfError that cites the key `setting` unless one of `catalogues` has `column`."""
    if not any(catalogue.has_column(column) for catalogue in catalogues):
        catalogues[-1].require_column(column, setting)


def get_max_variants(max_per: Mapping[str, int], product_column: str | None) -> int:
    """Return how many items of one product a list may hold under `max_per`, for a model with `product_column`."""
    return max_per.get(product_column or "", 1)


def select_best_variants(
    is_allowed: BoolArray, product_indices: IndexArray, purchase_counts: FloatArray, max_per_product: int
) -> IndexArray:
    """Return the indices of each product's `max_per_product` allowed items with the highest `purchase_counts`.

    `is_allowed`, `product_indices` and `purchase_counts` have one entry per item. The variants of a product have the
    same score, so their order here is also their order in a recommendation list.
    """
    item_indices = np.flatnonzero(is_allowed)
    item_indices = item_indices[np.lexsort((-purchase_counts[item_indices], product_indices[item_indices]))]
    _, ranks_in_product = enumerate_segments(np.bincount(product_indices[item_indices]))
    return item_indices[ranks_in_product < max_per_product]


def build_group_limits(
    catalogues: Sequence[Catalogue], eligible_items: IndexArray, max_per: Mapping[str, int]
) -> GroupLimits | None:
    """Return the limits of `max_per`, by catalogue column, over `eligible_items`, or None if none applies.

    `catalogues` are snapshots of the same items. Each value of a column is a group. An item counts against each of its
    values in any snapshot; an item with none is not limited by that column.
    """
    group_indices: dict[tuple[str, str], int] = {}
    groups_by_item: list[set[int]] = [set() for _ in eligible_items]
    for column in sorted(max_per.keys() - {catalogues[0].product_column}):
        require_any_column(catalogues, column, "rules.max_per")
        for catalogue in catalogues:
            cells = catalogue.get_column(column).take(eligible_items).to_pylist()
            for item_groups, cell in zip(groups_by_item, cells, strict=True):
                for value in split_cell(cell or ""):
                    group_index = group_indices.setdefault((column, value), len(group_indices))
                    item_groups.add(group_index)
    if not group_indices:
        return None
    return GroupLimits(
        offsets=compute_offsets(np.array([len(item_groups) for item_groups in groups_by_item])),
        groups=np.array([group for item_groups in groups_by_item for group in sorted(item_groups)]),
        limits=np.array([max_per[column] for column, _ in group_indices]),
    )
