"""The meaning of availability cells, which is the same in a catalogue and in a stock file."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvacf.config.settings import RuleSettings
from hvacf.data.arrays import BoolArray
from hvacf.data.columns import (
    INVENTORY_POLICY_COLUMNS,
    INVENTORY_TRACKER_COLUMNS,
    PACK_SIZE_COLUMNS,
    STOCK_QUANTITY_COLUMNS,
    STOCK_STATUS_COLUMNS,
    find_column,
)
from hvacf.errors import HvacfError
from hvacf.warehouse.catalogue import Catalogue

FLAG_WORDS = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(("false", "f", "no", "n"), False)
# An item is available if it can be ordered online now, even if it ships later.
AVAILABLE_WORDS = (
    "available",
    "available for order",
    "available on backorder",
    "back order",
    "backordered",
    "in stock",
    "inf",
    "limited availability",
    "limited stock",
    "low stock",
    "made to order",
    "on back order",
    "online only",
    "pre order",
    "pre sale",
    "unlimited",
)
UNAVAILABLE_WORDS = (
    "coming soon",
    "discontinued",
    "in store only",
    "nan",
    "no stock",
    "none",
    "not available",
    "not in stock",
    "not stocked",
    "null",
    "oos",
    "out of stock",
    "reserved",
    "sold out",
    "unavailable",
)
# A spreadsheet export prefixes an apostrophe to a negative number.
CELL_PREFIX = re.compile(r"^'|^(https?://)?(www\.)?schema(\.org/|:)")
WORD_SEPARATOR = re.compile(r"(?<=[^\W\d])[\s_-]+")
# Only the sign matters, so the decimal and thousands separators need not be told apart.
QUANTITY = re.compile(
    r"(?P<sign>[-\u2212+>]?)\s*(?P<digits>[.,]?\d[\d.,'\u2019\s]*)(e[-+]?\d+)?\+?\s*(instock|available|units?|pcs)?"
)


class InvalidAvailabilityError(HvacfError):
    """The `cell` of `column` at `row_index` is neither a quantity nor a known word."""

    def __init__(self, cell: str, column: str, row_index: int) -> None:
        super().__init__(
            f"{cell[:80]!r} in column {column} is not a quantity or a known availability: add it to "
            "rules.available_words or rules.unavailable_words, or, if the column is not a stock level, "
            "set rules.availability_column to another or rename it with input.columns"
        )
        self.row_index = row_index


def parse_flag(cell: str) -> bool | None:
    """Return whether `cell` is true, yes or a positive number, or None if it is not a boolean or a number.

    A blank cell is False.
    """
    text = _normalize_cell(cell)
    if not text:
        return False
    if quantity := QUANTITY.fullmatch(text):
        is_zero = not any(int(digit) for digit in quantity["digits"] if digit.isdecimal())
        return quantity["sign"] == ">" or (quantity["sign"] in ("", "+") and not is_zero)
    return FLAG_WORDS.get(text)


def find_level_column(column_names: list[str], rules: RuleSettings) -> str | None:
    """Return the one of `column_names` that decides availability: that of `rules`, or else the first known one."""
    if rules.availability_column in column_names:
        return rules.availability_column
    return find_column(column_names, STOCK_STATUS_COLUMNS + STOCK_QUANTITY_COLUMNS)


def find_catalogue_level_column(attributes: pa.MapArray, rules: RuleSettings) -> str | None:
    """Return the column of a catalogue's `attributes` that decides availability under `rules`, or None.

    A `quantity` column in which no cell means unavailable may be a pack size, so its blanks exclude no item.
    """
    column = find_level_column(attributes.keys.unique().to_pylist(), rules)
    if column in PACK_SIZE_COLUMNS and column != rules.availability_column:
        cells = pc.map_lookup(attributes, column, "first").drop_null().unique()
        if False not in _parse_cells(cells, rules):
            return None
    return column


def compute_availability(attributes: pa.MapArray, column: str, rules: RuleSettings) -> BoolArray:
    """Return a mask of the rows of `attributes` whose cell in `column` means available, with the words of `rules`.

    A blank cell means unavailable. The first cell with no known meaning raises InvalidAvailabilityError.
    """
    cells = pc.map_lookup(attributes, column, "first").fill_null("").dictionary_encode()
    meanings = _parse_cells(cells.dictionary, rules)
    if None in meanings:
        cell_index = meanings.index(None)
        row_index = pc.index(cells.indices, cell_index).as_py()
        raise InvalidAvailabilityError(cells.dictionary[cell_index].as_py(), column, row_index)
    is_available = np.array(meanings, bool)[np.asarray(cells.indices)]
    if column != rules.availability_column and find_column([column], STOCK_QUANTITY_COLUMNS):
        is_available |= _find_rows_sold_without_stock(attributes)
    return is_available


def find_available_items(catalogue: Catalogue, rules: RuleSettings) -> BoolArray:
    """Return a mask of the items that are active and that the cells of `catalogue` make available under `rules`.

    Without an availability column, every active item is available.
    """
    active_indices = np.flatnonzero(catalogue.is_active)
    attributes = catalogue.attributes.take(active_indices)
    is_available = catalogue.is_active.copy()
    if column := find_catalogue_level_column(attributes, rules):
        try:
            is_available[active_indices] = compute_availability(attributes, column, rules)
        except InvalidAvailabilityError as error:
            item_id = catalogue.ids[active_indices[error.row_index]].as_py()
            raise HvacfError(f"item {item_id!r} of the stored catalogue: {error}") from None
    return is_available


def _normalize_cell(cell: str) -> str:
    """Return `cell` in a form in which `In stock`, `in_stock` and `https://schema.org/InStock` are equal."""
    text = unicodedata.normalize("NFKC", cell).strip().casefold()
    return WORD_SEPARATOR.sub("", CELL_PREFIX.sub("", text))


def _parse_cells(cells: pa.Array, rules: RuleSettings) -> list[bool | None]:
    """Return whether each of `cells` means available, or None if its meaning is unknown."""
    meanings: dict[str, bool] = {}
    for words, is_available in (
        (AVAILABLE_WORDS, True),
        (UNAVAILABLE_WORDS, False),
        (rules.available_words, True),
        (rules.unavailable_words, False),
    ):
        meanings |= dict.fromkeys(map(_normalize_cell, words), is_available)
    return [meanings.get(_normalize_cell(cell), parse_flag(cell)) for cell in cells.to_pylist()]


def _find_rows_sold_without_stock(attributes: pa.MapArray) -> BoolArray:
    """Return a mask of the rows that Shopify sells at any quantity: untracked, or with the policy `continue`."""
    column_names = attributes.keys.unique().to_pylist()
    is_sold = np.zeros(len(attributes), bool)
    if column := find_column(column_names, INVENTORY_TRACKER_COLUMNS):
        is_sold |= np.asarray(pc.map_lookup(attributes, column, "first").is_null())
    if column := find_column(column_names, INVENTORY_POLICY_COLUMNS):
        policies = pc.map_lookup(attributes, column, "first").fill_null("")
        is_sold |= np.asarray(pc.equal(pc.utf8_lower(policies), "continue"))
    return is_sold
