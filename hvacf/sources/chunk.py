"""What the readers share: the part of a file that they are given, the rows that they return, and the text of a cell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvacf.data.columns import VALUE_SEPARATOR
from hvacf.sources.files import FileFormat, InputFile
from hvacf.sources.schema import DROPPED_COLUMN

type LineNumbers = NDArray[np.int64]  # from 1
type TextColumns = Sequence[tuple[str, pa.Array]]  # canonical names, which may repeat, with strings or lists of them

CHUNK_ROW_COUNT = 32_768
UUID_TYPES = (pa.uuid(), pa.binary(16))
TOTALS_ROW_REASON = "a spreadsheet's row of totals"


@dataclass(frozen=True)
class Header:
    """The column names of a file, and what its reader needs to find the rows."""

    fields: Sequence[str]  # as written in the file
    line_count: int = 0  # the lines above the first row, including titles
    byte_count: int = 0  # the size of those lines
    delimiter: str = ""  # of a CSV file
    row_field_count: int = 0  # of a CSV file's first row, which may have trailing delimiters
    has_quoting: bool = False  # whether a CSV file's first lines quote a delimiter or a quote, as a CSV writer does
    sheet_name: str = ""  # of a workbook
    is_array: bool = False  # whether a JSON file is one array
    types: Sequence[pa.DataType] = ()  # of `fields`, in a Parquet file or Delta table


@dataclass(frozen=True)
class TableFile(InputFile):
    """An input file whose header has been matched with the columns to read."""

    format: FileFormat
    header: Header
    names: Sequence[str]  # the canonical name of each of `header.fields`, or DROPPED_COLUMN
    partition_keys: dict[str, str]  # by canonical name, for the columns that directories supply
    partition_values: dict[str, str | None]  # likewise

    @property
    def names_by_index(self) -> dict[int, str]:
        """The canonical name of each field that is read."""
        return {index: name for index, name in enumerate(self.names) if name != DROPPED_COLUMN}

    @property
    def columns(self) -> dict[str, str]:
        """The header of each column that is read from the file, by canonical name."""
        return {name: self.header.fields[index] for index, name in self.names_by_index.items()}

    @property
    def column_types(self) -> dict[str, pa.DataType]:
        """The type of each column that is read from a Parquet file or Delta table, by canonical name."""
        return {name: self.header.types[index] for index, name in self.names_by_index.items()}

    @property
    def needs_arrow(self) -> bool:
        """Whether this is a Parquet file that Spark cannot read: compressed as a whole, or with UUIDs."""
        if self.format != "parquet":
            return False
        return self.compression is not None or any(data_type in UUID_TYPES for data_type in self.column_types.values())


class Split(NamedTuple):
    """The consecutive rows of a file that one call reads: all of them, unless it is a large text file."""

    file: TableFile
    start: int = 0  # the byte offset of a record
    end: int | None = None  # None for the whole file
    first_line_number: int = 1

    @property
    def size(self) -> int:
        """The number of stored bytes."""
        return self.file.size if self.end is None else self.end - self.start


class MalformedRow(NamedTuple):
    """A row that is rejected without its cells, since they cannot be assigned to columns."""

    line_number: int
    reason: str


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one file."""

    columns: TextColumns
    line_numbers: LineNumbers
    malformed_rows: Sequence[MalformedRow] = ()
    unterminated_line_number: int = 0  # of the file's last row if no line break ends it, and otherwise 0


def join_values(column: pa.Array) -> pa.Array:
    """Return `column` as strings: if it holds lists of strings, each becomes a multi-valued cell."""
    if not pa.types.is_list(column.type):
        return column
    return pc.binary_join(pa.ListArray.from_arrays(column.offsets, column.values.fill_null("")), VALUE_SEPARATOR)


def format_value(value: object) -> str | None:
    """Return `value` as text. Excel and pandas store integers as floats, so 7.0 is 7 and NaN is null."""
    if isinstance(value, float):
        if math.isnan(value):
            return None
        if value.is_integer():
            return str(int(value))
    return None if value is None else str(value)
