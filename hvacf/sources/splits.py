"""The division of a large text file into splits that start at records, with exact line numbers.

Tasks scan the byte ranges in parallel. A range may start inside a quoted cell, so each is summarized for both cases,
and the driver then follows the summaries from the start of the file.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa

from hvacf.sources.chunk import Split, TableFile
from hvacf.sources.files import translate_read_errors
from hvacf.sources.quoting import ESCAPED_QUOTE, find_open_lines
from hvacf.sources.text import SAMPLE_BYTES, get_offsets, is_utf8, split_lines

MAX_RANGE_BYTES = 128 << 20  # a range is scanned in memory
LINE_BREAK_PATTERN = re.compile(rb"\n|\r(?=[^\n])")


class ByteRange(NamedTuple):
    """The lines of `file` that start in the bytes from `start` up to `end`."""

    file: TableFile
    start: int
    end: int


class RangeSummary(NamedTuple):
    """The lines and quoting of a byte range."""

    file_name: str
    range_start: int
    first_line_offset: int
    line_count: int
    ends_open: bool  # whether it ends inside a quoted cell, if it starts at a record
    # If it starts inside a quoted cell instead:
    stays_open: bool  # whether it ends inside one
    first_record: tuple[int, int] | None  # the offset and line index at which that cell's record has ended
    has_escaped_quotes: bool  # a backslash before a quote makes the record boundaries ambiguous


def list_file_ranges(file: TableFile, encoding: str, split_bytes: int) -> list[ByteRange]:
    """Return `file` as ranges of about `split_bytes`, or none if it is small or cannot be entered at an offset."""
    if file.format not in ("csv", "json") or file.header.is_array or file.compression or not is_utf8(encoding):
        return []
    range_count = -(-file.size // min(split_bytes, MAX_RANGE_BYTES))
    data_bytes = file.size - file.header.byte_count
    offsets = {file.header.byte_count + data_bytes * index // range_count for index in range(1, range_count)}
    if not offsets:
        return []
    return [ByteRange(file, start, end) for start, end in pairwise(sorted({0, *offsets, file.size}))]


def scan_range(byte_range: ByteRange) -> RangeSummary:
    """Return the summary of `byte_range`."""
    file = byte_range.file
    with translate_read_errors(file), file.location.open_seekable() as stream:
        start = _find_line_start(stream, byte_range.start, file.size)
        end = _find_line_start(stream, byte_range.end, file.size)
        content = stream.read_at(end - start, start)
    lines = split_lines(content)
    summary = RangeSummary(
        str(file), byte_range.start, start, len(lines), False, True, first_record=None, has_escaped_quotes=False
    )
    data_lines = lines[file.header.line_count :] if byte_range.start == 0 else lines
    if file.format != "csv" or b'"' not in content or not len(data_lines):
        return summary
    is_open = find_open_lines(data_lines, file.header.delimiter, starts_open=True)
    next_index = int(is_open.argmin()) + 1
    return summary._replace(
        ends_open=bool(find_open_lines(data_lines, file.header.delimiter)[-1]),
        stays_open=bool(is_open[-1]),
        first_record=None if is_open.all() else (start + int(get_offsets(data_lines)[next_index]), next_index),
        has_escaped_quotes=ESCAPED_QUOTE in content,
    )


def plan_file_splits(file: TableFile, summaries: Sequence[RangeSummary]) -> list[Split]:
    """Return the splits of `file`, given the `summaries` of all its ranges in any order. With none, it is one split."""
    if not summaries or any(summary.has_escaped_quotes for summary in summaries):
        return [Split(file)]
    line_numbers_by_offset = {}
    line_number = 1
    is_open = False
    for summary in sorted(summaries, key=lambda summary: summary.range_start):
        first_record = summary.first_record if is_open else (summary.first_line_offset, 0)
        if first_record:
            offset, line_index = first_record
            line_numbers_by_offset[offset] = line_number + line_index
        is_open = summary.stays_open if is_open else summary.ends_open
        line_number += summary.line_count
    offsets = sorted({*line_numbers_by_offset, file.size})
    return [Split(file, start, end, line_numbers_by_offset[start]) for start, end in pairwise(offsets)]


def _find_line_start(stream: pa.NativeFile, offset: int, size: int) -> int:
    """Return the first offset from `offset` on at which a line of `stream` starts, or else its `size`."""
    if offset == 0:
        return 0
    for block_start in range(offset - 1, size, SAMPLE_BYTES):
        if line_break := LINE_BREAK_PATTERN.search(stream.read_at(SAMPLE_BYTES + 1, block_start)):
            return min(block_start + line_break.end(), size)
    return size
