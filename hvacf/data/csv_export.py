"""CSV output that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def encode_csv(header: Sequence[str], rows: Iterable[Iterable[object]], delimiter: str = ",") -> bytes:
    """Return `header` and `rows` as UTF-8 CSV with `delimiter`, and with the byte order mark that Excel needs."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(map(_escape_formula, row) for row in (header, *rows))
    return text.getvalue().encode("utf-8-sig")


def _escape_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate. A signed number is not a formula."""
    if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES) and not PLAIN_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
