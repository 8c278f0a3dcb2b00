"""The reader for workbooks: .xlsx, .xlsm, .xlsb, .xls and .ods. A line is a row of the sheet."""

import io
from collections.abc import Iterator
from itertools import batched, islice

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from hvacf.errors import HvacfError
from hvacf.sources.chunk import CHUNK_ROW_COUNT, Chunk, Header, Split
from hvacf.sources.files import InputFile, open_stream
from hvacf.sources.grid import HEADER_SEARCH_LINE_COUNT, remove_label_rows, select_header, strip_trailing_blanks
from hvacf.sources.schema import InputSchema

MAX_EXACT_NUMBER = 1e15  # Excel keeps 15 significant digits


def read_header(file: InputFile, input_schema: InputSchema) -> Header:
    """Return the header of the one visible sheet of `file` with the columns of `input_schema`, or else the closest."""
    workbook = _open_workbook(file)
    headers = []
    for sheet in workbook.sheets_metadata:
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible:
            rows = _read_rows(workbook, sheet.name, HEADER_SEARCH_LINE_COUNT)
            candidates = ([Header(strip_trailing_blanks(row), number, sheet_name=sheet.name)] for number, row in rows)
            headers.append(select_header(candidates, input_schema))

    def count_required_columns(header: Header) -> int:
        return input_schema.count_required_columns(input_schema.resolve_columns(header.fields))

    required_count = len(input_schema.required_columns)
    sheet_names = [repr(header.sheet_name) for header in headers if count_required_columns(header) == required_count]
    if len(sheet_names) > 1:
        raise HvacfError(
            f"{file} has {', '.join(input_schema.required_columns)} on several sheets ({', '.join(sheet_names)}): "
            "hide or remove those that are not to be read, or save each as a file"
        )
    return max(headers, key=lambda header: (count_required_columns(header), len(header.fields)), default=Header([]))


def read_chunks(split: Split, input_schema: InputSchema) -> Iterator[Chunk]:
    """Yield the rows of the workbook of `split`, skipping blank rows and repeated headers."""
    file = split.file
    rows = islice(_read_rows(_open_workbook(file), file.header.sheet_name), file.header.line_count, None)
    filled_rows = ((number, row) for number, row in rows if "".join(row).strip())
    for numbered_rows in batched(filled_rows, CHUNK_ROW_COUNT, strict=False):
        columns = [
            (name, pa.array([row[index] for _, row in numbered_rows], pa.string()))
            for index, name in file.names_by_index.items()
        ]
        line_numbers = np.array([number for number, _ in numbered_rows])
        yield remove_label_rows(Chunk(columns, line_numbers), file, input_schema)


def _open_workbook(file: InputFile) -> CalamineWorkbook:
    with open_stream(file.location) as stream:
        return CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))


def _read_rows(
    workbook: CalamineWorkbook, sheet_name: str, row_count: int | None = None
) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and cells of the first `row_count` rows, or all, of the sheet `sheet_name` of `workbook`."""
    rows = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False).to_python(
        skip_empty_area=False, nrows=row_count
    )
    for number, row in enumerate(rows, 1):
        yield number, [_format_cell(value) for value in row]


def _format_cell(value: object) -> str:
    """Return `value` as a CSV export has it, with dates in ISO 8601.

    A number that Excel has rounded keeps its exponent, so that it cannot pass for the original id.
    """
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.14E}" if abs(value) >= MAX_EXACT_NUMBER else f"{value:.15g}"
    return str(value)
