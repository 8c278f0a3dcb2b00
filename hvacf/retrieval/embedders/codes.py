"""Recognition of columns whose numbers are codes, such as `brand_id`, and so have no order or distance."""

import re

import pyarrow as pa
import pyarrow.compute as pc

# The separator is optional because `brandId` is normalized to `brandid`.
CODE_SUFFIX = re.compile(r"[_.]?(ids?(?<!paid)|codes?|no|nr|num|number|key)\.?$")
CODE_PREFIXES = ("id_", "code_")
CATEGORY_HEADER = re.compile(
    r"(^|_)(brand|categor(y|ies)|class|colou?r|department|dept|ean|group|gtin|isbn|manufacturer|section|sku|store"
    r"|style|supplier|type|upc|vendor|zip)$"
)
QUANTITY_HEADER = re.compile(
    r"price|cost|height|weight|length|width|size|amount|income|salary|revenue"
    r"|(^|_)(age|count|date|at|time|timestamp|year|rank|rating|sales|total|value|msrp|rrp|paid|spend)(_|$)"
)
MIN_FIXED_WIDTH = 5  # years and many prices have four digits
# A column of names may merge a few codes: H&M has 299 department numbers for 250 names.
MAX_PAIRS_PER_VALUE = 1.25
MIN_NAMED_FRACTION = 0.95  # of the rows that have a code


def strip_zero_fraction(numbers: pa.Array) -> pa.Array:
    """Return the strings `numbers` without the `.0` that an export adds to the integers of a column with blanks."""
    return pc.replace_substring_regex(numbers, r"^(-?\d+)(\.0+|,00?)$", r"\1")


def is_code_column(column: str, numbers: pa.Array) -> bool:
    """Return whether the distinct strings `numbers` of `column` are codes, by its name or else by their shape."""
    if CODE_SUFFIX.search(column) or column.startswith(CODE_PREFIXES):
        return True
    if QUANTITY_HEADER.search(column):
        return False
    if CATEGORY_HEADER.search(column):
        return True
    integers = strip_zero_fraction(numbers)
    if not pc.all(pc.ascii_is_decimal(integers)).as_py():
        return False
    widths = pc.binary_length(integers).unique().to_pylist()
    has_leading_zeros = pc.any(pc.match_substring_regex(integers, r"^0\d")).as_py()
    return bool(has_leading_zeros or (len(widths) == 1 and widths[0] >= MIN_FIXED_WIDTH))


def find_redundant_code_columns(cells: pa.Table) -> list[str]:
    """Return the code columns of `cells` that repeat a column of names, as `section_no` does `section_name`.

    `cells` has a row, column and value for each cell. Keeping both columns would double the attribute's weight.
    """
    columns = cells["column"].unique().to_pylist()
    name_columns = [column for column in columns if not CODE_SUFFIX.search(column)]
    redundant_columns = []
    for column in sorted(set(columns) - set(name_columns)):
        stem = CODE_SUFFIX.sub("", column)
        candidates = [name for name in name_columns if stem and name.startswith(stem)]
        if any(_is_one_to_one(cells, column, name) for name in candidates):
            redundant_columns.append(column)
    return redundant_columns


def _is_one_to_one(cells: pa.Table, code_column: str, name_column: str) -> bool:
    """Return whether `code_column` and `name_column` group the rows of `cells` in nearly the same way."""
    codes = cells.filter(pc.field("column") == code_column).select(["row", "value"]).rename_columns(["row", "code"])
    names = cells.filter(pc.field("column") == name_column).select(["row", "value"])
    pairs = codes.join(names, "row", join_type="inner")
    distinct_pair_count = len(pairs.group_by(["code", "value"]).aggregate([]))
    value_count = min(len(pairs["code"].unique()), len(pairs["value"].unique()))
    return len(pairs) >= MIN_NAMED_FRACTION * len(codes) and distinct_pair_count <= MAX_PAIRS_PER_VALUE * value_count
