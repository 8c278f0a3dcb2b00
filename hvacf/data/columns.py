"""The names of attribute columns that have a fixed meaning, and the syntax of headers and cells."""

import re
from collections.abc import Iterable

TITLE = "title"
CATEGORY_COLUMNS = ("category", "categories")
IMAGE_URL = "image_url"
NON_FEATURE_COLUMNS = (IMAGE_URL,)  # like AVAILABILITY_COLUMNS, they carry no information about preferences
VALUE_SEPARATOR = "|"  # between the values of a multi-valued cell

# The availability columns, in order of precedence, as `compact_column_name` gives them. A status precedes a quantity,
# which is blank where a store does not count its stock.
STOCK_STATUS_COLUMNS = (
    "available",
    "availability",
    "instock",
    "isavailable",
    "isinstock",
    "stockstatus",
    "availabilitystatus",
    "inventorystatus",
    "availableforsale",
    "gavailability",
    "offersavailability",
)
PACK_SIZE_COLUMNS = ("quantity", "qty")  # in a catalogue, either a stock level or the units in a pack
STOCK_QUANTITY_COLUMNS = (
    "stock",
    "availablenoteditable",
    "availablequantity",
    "availableqty",
    "quantityavailable",
    "qtyavailable",
    "stockquantity",
    "stockqty",
    "stocklevel",
    "quantityinstock",
    "inventory",
    "inventorylevel",
    "inventoryquantity",
    "inventoryqty",
    "variantinventoryqty",
    *PACK_SIZE_COLUMNS,
    "onhand",
    "onhandcurrent",
    "quantityonhand",
    "qtyonhand",
)
INVENTORY_TRACKER_COLUMNS = ("variantinventorytracker", "inventorytracker", "inventorymanagement")
INVENTORY_POLICY_COLUMNS = ("variantinventorypolicy", "inventorypolicy", "continuesellingwhenoutofstock")
AVAILABILITY_COLUMNS = (
    *STOCK_STATUS_COLUMNS,
    *STOCK_QUANTITY_COLUMNS,
    *INVENTORY_TRACKER_COLUMNS,
    *INVENTORY_POLICY_COLUMNS,
)
COLUMN_PUNCTUATION_PATTERN = r"[\s_?:.()]"


def normalize_column_name(header: str) -> str:
    """Return `header` in lower snake case: `User ID` and `user-id` both give `user_id`."""
    return re.sub(r"[\s-]+", "_", header.strip().lower())


def compact_column_name(name: str) -> str:
    """Return the normalized column `name` without punctuation: `in_stock?` and `instock` both give `instock`."""
    return re.sub(COLUMN_PUNCTUATION_PATTERN, "", name)


def find_column(column_names: Iterable[str], compact_names: Iterable[str]) -> str | None:
    """Return the one of `column_names` that matches the earliest of `compact_names`, or None."""
    columns = {compact_column_name(name): name for name in sorted(column_names)}
    return next((columns[name] for name in compact_names if name in columns), None)


def split_cell(cell: str) -> list[str]:
    """Return the non-blank values of a multi-valued `cell`, without surrounding whitespace."""
    values = (part.strip() for part in cell.split(VALUE_SEPARATOR))
    return [value for value in values if value]
