"""The grouping of CSV lines into well-formed records.

pyarrow.csv reports no line numbers and accepts any quoting, so that one stray quote would merge rows silently.
"""

import csv
import re
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvacf.sources.chunk import Header, LineNumbers, MalformedRow
from hvacf.sources.text import MAX_LINE_BYTES, get_offsets, join_bytes, match_pattern, merge_lines, split_lines

MAX_CELL_LENGTH = 131_072  # the csv module's default limit
UNBALANCED_QUOTE_REASON = "unbalanced quote"
LONG_CELL_REASON = f"a cell of over {MAX_CELL_LENGTH:,} characters"
ESCAPED_QUOTE = b'\\"'  # as Spark and MySQL write a quote
BACKSLASH_CELL_PATTERN = re.compile(rb'"(?:[^"\\]|\\.)*+"', re.DOTALL)
CELL_TEXT = '(?:[^"]|"")*'  # between the quotes of a cell


@dataclass(frozen=True)
class Grammar:
    """The RE2 patterns for one delimiter. A quote opens a cell only at the start of a field, after any spaces."""

    record: str
    blank_record: str
    opening_line: str  # starts a record and ends inside a quoted cell
    continuing_line: str  # starts and ends inside a quoted cell
    quoted_syntax: str  # a quoted cell that holds a delimiter or a quote
    padded_quote: str
    field: str  # captures a quoted field without its padding, or else an unquoted one

    @classmethod
    def from_delimiter(cls, delimiter: str) -> Self:
        """Return the patterns for `delimiter`."""
        separator = f"[{delimiter}]"
        field = rf' *(?:"{CELL_TEXT}"|[^ "{delimiter}\r\n][^{delimiter}\r\n]*)?'
        blank_field = r'[\s\pZ]*(?:"[\s\pZ]*")?[\s\pZ]*'
        open_record = f'(?:{field}{separator})* *"{CELL_TEXT}'
        return cls(
            record=rf"^{field}(?:{separator}{field})*\r?\n?$",
            blank_record=f"^{blank_field}(?:{separator}{blank_field})*$",
            opening_line=f"^{open_record}$",
            continuing_line=f'^{CELL_TEXT}(?:"{separator}{open_record})?$',
            quoted_syntax=rf'(?:^|{separator})"[^"]*(?:""|{separator}){CELL_TEXT}"(?:{separator}|\r?\n?$)',
            padded_quote=f'(?:^|{separator}) +"',
            field=f' *("{CELL_TEXT}")|([^{delimiter}]+)',
        )


class Records(NamedTuple):
    """The records in a block of lines."""

    texts: pa.Array  # as RFC 4180 has them, with their line breaks
    line_numbers: LineNumbers  # of each record's first line
    malformed_rows: list[MalformedRow]
    line_count: int  # the lines consumed, which omit a last record that continues in the next block


def find_open_lines(lines: pa.Array, delimiter: str, starts_open: bool = False) -> NDArray[np.bool_]:
    """Return whether each of `lines` ends inside a quoted cell. `starts_open` says whether the first starts in one.

    A line with a quoting error ends its record.
    """
    grammar = Grammar.from_delimiter(delimiter)
    opens = match_pattern(lines, grammar.opening_line)
    if not starts_open and not opens.any():
        return opens
    continues = match_pattern(lines, grammar.continuing_line)
    # Each line sets the state if both patterns agree, inverts it if it only opens, and otherwise keeps it.
    opens = np.append(starts_open, opens)
    continues = np.append(starts_open, continues)
    last_set_indices = np.maximum.accumulate(np.where(opens == continues, np.arange(len(opens)), 0))
    inversion_counts = np.cumsum(opens & ~continues)
    is_inverted = (inversion_counts - inversion_counts[last_set_indices]) % 2 == 1
    return (opens[last_set_indices] ^ is_inverted)[1:]


def find_records(lines: pa.Array, first_line_number: int, header: Header, is_last_block: bool) -> Records:
    """Return the records in `lines`, which start at `first_line_number` of a file with `header`.

    Unless `is_last_block`, a final record with an open quote is left for the next call.
    """
    content = join_bytes(lines)
    if b'"' not in content:
        records = Records(lines, np.arange(len(lines)) + first_line_number, [], len(lines))
        return _reject_long_cells(records, header.delimiter)
    records, fault_count = _group_lines(lines, first_line_number, header, is_last_block)
    if ESCAPED_QUOTE in content:
        converted_lines = split_lines(BACKSLASH_CELL_PATTERN.sub(_convert_backslash_escapes, content))
        converted_records, converted_fault_count = _group_lines(
            converted_lines, first_line_number, header, is_last_block
        )
        if converted_fault_count < fault_count:
            records = converted_records
    grammar = Grammar.from_delimiter(header.delimiter)
    if b' "' in content:
        is_padded = match_pattern(records.texts, grammar.padded_quote)
        unpadded_texts = pc.replace_substring_regex(records.texts.filter(is_padded), grammar.field, r"\1\2")
        records = records._replace(texts=pc.replace_with_mask(records.texts, is_padded, unpadded_texts))
    return _reject_long_cells(records, header.delimiter)


def _group_lines(lines: pa.Array, first_line_number: int, header: Header, is_last_block: bool) -> tuple[Records, int]:
    """Return the records in `lines`, and the number of lines whose quoting is not RFC 4180's.

    The lines of a record with a stray quote are read one by one, so that it costs no row but its own.
    """
    grammar = Grammar.from_delimiter(header.delimiter)
    is_complete_line = match_pattern(lines, grammar.record)
    if is_complete_line.all():
        return Records(lines, np.arange(len(lines)) + first_line_number, [], len(lines)), 0
    is_open = find_open_lines(lines, header.delimiter)
    is_start = np.append(True, ~is_open[:-1])
    last_start = int(np.flatnonzero(is_start)[-1])
    offsets = get_offsets(lines)
    if is_open[-1] and not is_last_block and offsets[-1] - offsets[last_start] < MAX_LINE_BYTES:
        lines = lines[:last_start]
        is_start = is_start[:last_start]
    line_indices = np.arange(len(lines))
    record_indices = np.cumsum(is_start) - 1
    texts = merge_lines(lines, line_indices[is_start])
    is_broken = ~match_pattern(texts, grammar.record) | _find_merged_rows(lines, record_indices, header)
    is_broken |= _find_long_cells(texts, header.delimiter)
    is_faulty = is_broken[record_indices] & ~is_complete_line[: len(lines)]
    start_indices = line_indices[is_start | is_broken[record_indices]]
    texts = merge_lines(lines, start_indices)
    line_numbers = start_indices + first_line_number
    is_stray = is_faulty[start_indices]
    if header.delimiter == "\t":  # tab-separated text is commonly written with no quoting at all
        quoted_texts = pc.replace_substring(texts.filter(is_stray), '"', '""')
        quoted_texts = pc.replace_substring_regex(quoted_texts, r"[^\t\r\n]+", r'"\0"')
        records = Records(pc.replace_with_mask(texts, is_stray, quoted_texts), line_numbers, [], len(lines))
    else:
        records = _reject_records(Records(texts, line_numbers, [], len(lines)), is_stray, UNBALANCED_QUOTE_REASON)
    return records, int(is_stray.sum())


def _find_merged_rows(lines: pa.Array, record_indices: NDArray[np.int64], header: Header) -> NDArray[np.bool_]:
    """Return whether each record is several unquoted rows between two stray quotes, as in `"Rock tee` and `Heel 3"`.

    Each of its `lines` then has all the fields of `header`. Prose can match by chance, unless the delimiter is a tab,
    so other delimiters need three lines and no space after a delimiter. A file that shows proper quoting has none.
    """
    is_row = np.asarray(pc.count_substring(lines, header.delimiter)) == header.row_field_count - 1
    min_row_count = 2
    if header.delimiter != "\t":
        is_row &= ~match_pattern(lines, f"[{header.delimiter}] ")
        min_row_count = 3
    is_empty = match_pattern(lines, r"^[\r\n]*$")
    row_counts = np.bincount(record_indices, is_row)
    other_counts = np.bincount(record_indices, ~is_row & ~is_empty)
    return (row_counts >= min_row_count) & (other_counts == 0) & (header.row_field_count > 1 and not header.has_quoting)


def _convert_backslash_escapes(cell: re.Match[bytes]) -> bytes:
    """Return the quoted `cell` with its backslash-escaped quotes doubled and its escaped backslashes single."""
    return b"\\".join(part.replace(ESCAPED_QUOTE, b'""') for part in cell[0].split(b"\\\\"))


def _find_long_cells(texts: pa.Array, delimiter: str) -> NDArray[np.bool_]:
    """Return whether each of the records in `texts` has a cell of more than MAX_CELL_LENGTH characters."""
    has_long_cell = np.zeros(len(texts), bool)
    for index in np.flatnonzero(np.diff(get_offsets(texts)) > MAX_CELL_LENGTH):
        try:
            next(csv.reader([texts[index].as_py()], delimiter=delimiter))
        except csv.Error:
            has_long_cell[index] = True
    return has_long_cell


def _reject_long_cells(records: Records, delimiter: str) -> Records:
    return _reject_records(records, _find_long_cells(records.texts, delimiter), LONG_CELL_REASON)


def _reject_records(records: Records, is_rejected: NDArray[np.bool_], reason: str) -> Records:
    """Return `records` with those where `is_rejected` is True turned into malformed rows with `reason`."""
    if not is_rejected.any():
        return records
    rejected_rows = [MalformedRow(line_number, reason) for line_number in records.line_numbers[is_rejected].tolist()]
    return records._replace(
        texts=records.texts.filter(~is_rejected),
        line_numbers=records.line_numbers[~is_rejected],
        malformed_rows=records.malformed_rows + rejected_rows,
    )
