"""What CSV files and workbooks share: titles above the header, repeated headers and rows of totals."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvacf.sources.chunk import TOTALS_ROW_REASON, Chunk, Header, MalformedRow, TableFile
from hvacf.sources.schema import InputSchema

HEADER_SEARCH_LINE_COUNT = 20
TOTALS_LABELS = ["Total", "TOTAL", "Totals", "Grand Total", "Grand total"]


def select_header(candidates: Iterable[list[Header]], input_schema: InputSchema) -> Header:
    """Return the first header with all required columns, or else the closest, which partition keys may complete.

    `candidates` has the ways to split each line. A header with no aliases takes precedence over an earlier one.
    """
    required_count = len(input_schema.required_columns)

    def score_header(header: Header) -> tuple[int, int]:
        names = input_schema.resolve_columns(header.fields)
        return input_schema.count_required_columns(names), len(header.fields)

    headers = []
    for line_candidates in candidates:
        header = max(line_candidates, key=score_header)
        if input_schema.count_required_columns(input_schema.apply_mappings(header.fields)) == required_count:
            return header
        headers.append(header)
    return max(headers, key=score_header, default=Header([]))


def strip_trailing_blanks(fields: list[str]) -> list[str]:
    """Return `fields` without the blank ones at the end."""
    field_count = len(fields)
    while field_count and not fields[field_count - 1].strip():
        field_count -= 1
    return fields[:field_count]


def remove_label_rows(chunk: Chunk, file: TableFile, input_schema: InputSchema) -> Chunk:
    """Return `chunk` without repetitions of the header of `file`, and with its rows of totals as malformed rows."""
    key_name = next((name for name in input_schema.required_columns if name in file.names), None)
    if key_name is None:
        return chunk
    keys = dict(chunk.columns)[key_name]
    key_header = file.columns[key_name]
    repeated_headers = [key_header, f"\ufeff{key_header}", f" {key_header}"] if file.header.line_count else []
    is_label = np.asarray(pc.is_in(keys, pa.array(TOTALS_LABELS + repeated_headers)))
    if not is_label.any():
        return chunk
    is_totals = np.asarray(pc.is_in(keys, pa.array(TOTALS_LABELS)))
    totals_rows = [MalformedRow(number, TOTALS_ROW_REASON) for number in chunk.line_numbers[is_totals].tolist()]
    return replace(
        chunk,
        columns=[(name, column.filter(~is_label)) for name, column in chunk.columns],
        line_numbers=chunk.line_numbers[~is_label],
        malformed_rows=[*chunk.malformed_rows, *totals_rows],
    )
