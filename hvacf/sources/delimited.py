"""The reader for text delimited by commas, semicolons, tabs or vertical bars."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hvacf.sources.amazon import infer_ratings_header
from hvacf.sources.chunk import Chunk, Header, LineNumbers, MalformedRow, Split, TableFile
from hvacf.sources.files import InputFile
from hvacf.sources.grid import HEADER_SEARCH_LINE_COUNT, remove_label_rows, select_header, strip_trailing_blanks
from hvacf.sources.quoting import MAX_CELL_LENGTH, Grammar, Records, find_records
from hvacf.sources.schema import InputSchema
from hvacf.sources.text import iterate_lines, join_bytes, match_pattern, read_line_blocks

DELIMITERS = ",;\t|"
LINE_COLUMN = "line"  # beside the fields, which are named by index


def read_header(file: InputFile, input_schema: InputSchema) -> Header:
    """Return the header of `file` that best matches `input_schema`. It has no fields if the first lines are blank."""
    settings = input_schema.settings
    lines = list(islice(iterate_lines(file.location, settings.encoding), HEADER_SEARCH_LINE_COUNT))
    if input_schema.is_event_log and (fields := infer_ratings_header(file, lines, settings.format)):
        return Header(fields, delimiter=",", row_field_count=len(fields))
    header = select_header((_split_header(lines, index) for index in range(len(lines))), input_schema)
    if not header.fields:
        return header
    row_field_count = len(header.fields)
    if first_row := next(filter(str.strip, lines[header.line_count :]), None):
        fields = _split_line(first_row, header.delimiter)
        if len(strip_trailing_blanks(fields)) <= row_field_count:
            row_field_count = max(row_field_count, len(fields))
    byte_count = len("".join(lines[: header.line_count]).encode())
    quoted_syntax = Grammar.from_delimiter(header.delimiter).quoted_syntax
    has_quoting = bool(match_pattern(pa.array(lines, pa.string()), quoted_syntax).any())
    return replace(header, byte_count=byte_count, row_field_count=row_field_count, has_quoting=has_quoting)


def read_chunks(split: Split, input_schema: InputSchema) -> Iterator[Chunk]:
    """Yield the rows of `split`, skipping blank rows and repeated headers."""
    for records in _read_records(split, input_schema.settings.encoding):
        yield remove_label_rows(_parse_records(records, split.file), split.file, input_schema)


def _split_header(lines: list[str], index: int) -> list[Header]:
    """Return the header that starts at `lines[index]` under each delimiter. A quoted name may span lines."""
    headers = []
    for delimiter in DELIMITERS:
        reader = csv.reader(lines[index:], delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            fields = next(reader)
            line_count = index + reader.line_num
        except csv.Error:
            fields = _split_line(lines[index], delimiter)
            line_count = index + 1
        headers.append(Header(strip_trailing_blanks(fields), line_count, delimiter=delimiter))
    return headers


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:MAX_CELL_LENGTH]], delimiter=delimiter, skipinitialspace=True))


def _read_records(split: Split, encoding: str) -> Iterator[Records]:
    """Yield the records of each block of `split`. One that is open at the end of a block moves to the next."""
    header = split.file.header
    open_lines = pa.array([], pa.string())
    open_line_number = 0
    for block_line_number, block_lines in read_line_blocks(split, encoding):
        line_number = block_line_number - len(open_lines)
        lines = pa.concat_arrays([open_lines, block_lines]) if len(open_lines) else block_lines
        records = find_records(lines, line_number, header, is_last_block=False)
        yield records
        open_lines = lines[records.line_count :]
        open_line_number = line_number + records.line_count
    if len(open_lines):
        yield find_records(open_lines, open_line_number, header, is_last_block=True)


def _parse_records(records: Records, file: TableFile) -> Chunk:
    """Return the non-blank `records` of `file` as columns. Blank fields beyond the header's are allowed."""
    column_count = len(file.header.fields)
    texts = records.texts
    line_numbers = records.line_numbers
    is_blank = match_pattern(texts, Grammar.from_delimiter(file.header.delimiter).blank_record)
    if is_blank.any():
        texts = texts.filter(~is_blank)
        line_numbers = line_numbers[~is_blank]

    table, other_indices = _parse_fields(texts, line_numbers, file.header.row_field_count, file)
    tables = {file.header.row_field_count: table}
    rejected_line_numbers = {}
    for field_count, indices in other_indices.items():
        if field_count < column_count:
            rejected_line_numbers[field_count] = line_numbers[indices].tolist()
        else:
            tables[field_count], _ = _parse_fields(texts.take(indices), line_numbers[indices], field_count, file)
    for field_count, table in tables.items():
        if field_count > column_count:
            extra_names = [str(index) for index in range(column_count, field_count)]
            extra_text = pc.binary_join_element_wise(*table.select(extra_names).columns, "")
            has_extra_text = pc.not_equal(pc.utf8_trim_whitespace(extra_text), "")
            rejected_line_numbers[field_count] = table[LINE_COLUMN].filter(has_extra_text).to_pylist()
            tables[field_count] = table.drop_columns(extra_names).filter(pc.invert(has_extra_text))
    table = pa.concat_tables(tables.values())
    if len(tables) > 1:
        table = table.sort_by(LINE_COLUMN)

    malformed_rows = [
        MalformedRow(line_number, f"{field_count} fields where the header has {column_count}")
        for field_count, numbers in rejected_line_numbers.items()
        for line_number in numbers
    ]
    is_unterminated = len(texts) > 0 and not texts[-1].as_py().endswith(("\n", "\r"))
    return Chunk(
        columns=[(name, table[str(index)].combine_chunks()) for index, name in file.names_by_index.items()],
        line_numbers=table[LINE_COLUMN].to_numpy(),
        malformed_rows=records.malformed_rows + malformed_rows,
        unterminated_line_number=int(line_numbers[-1]) if is_unterminated else 0,
    )


def _parse_fields(
    texts: pa.Array, line_numbers: LineNumbers, field_count: int, file: TableFile
) -> tuple[pa.Table, dict[int, list[int]]]:
    """Return the records in `texts` that have `field_count` fields, and the indices of the others by field count.

    The table has the fields that are read from `file`, those beyond its header, and the `line_numbers`.
    """
    other_indices: dict[int, list[int]] = defaultdict(list)

    def skip_record(row: pyarrow.csv.InvalidRow) -> str:
        other_indices[row.actual_columns].append(row.number - 1)
        return "skip"

    field_indices = [*file.names_by_index, *range(len(file.header.fields), field_count)]
    schema = pa.schema({str(index): pa.string() for index in field_indices or [0]})
    table = schema.empty_table()
    if len(texts):
        content = join_bytes(texts) + b"\n"
        column_names = [str(index) for index in range(field_count)]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=column_names),
            pyarrow.csv.ParseOptions(
                delimiter=file.header.delimiter, newlines_in_values=True, invalid_row_handler=skip_record
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=schema, include_columns=schema.names),
        )
    if other_indices:
        line_numbers = np.delete(line_numbers, np.concatenate(list(other_indices.values())))
    return table.append_column(LINE_COLUMN, pa.array(line_numbers)), other_indices
