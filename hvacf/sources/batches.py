"""The conversion of a reader's chunks into batches of trimmed cells, with the reason for each invalid row."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvacf.data.arrays import compute_offsets
from hvacf.data.columns import VALUE_SEPARATOR
from hvacf.data.dataset import ATTRIBUTES_TYPE
from hvacf.sources.chunk import Chunk, TableFile, TextColumns, join_values
from hvacf.sources.schema import InputSchema

MAX_TAG_COUNT = 500
ID_COLUMNS = ("user_id", "item_id")


def build_arrow_schema(input_schema: InputSchema) -> pa.Schema:
    """Return the schema of the batches that are read with `input_schema`."""
    types = dict.fromkeys(input_schema.named_columns, pa.string())
    if input_schema.extra_columns is None:
        types["attributes"] = ATTRIBUTES_TYPE
    return pa.schema(
        {**types, "file": pa.string(), "line": pa.int64(), "reason": pa.string(), "is_unterminated": pa.bool_()}
    )


def build_batches(chunk: Chunk, file: TableFile, input_schema: InputSchema) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `chunk` from `file` with the columns of `input_schema`, and then its malformed rows."""
    schema = build_arrow_schema(input_schema)
    if row_count := len(chunk.line_numbers):
        partition_columns = [
            (name, pa.repeat(pa.scalar(value, pa.string()), row_count))
            for name, value in file.partition_values.items()
            if name not in dict(chunk.columns)
        ]
        columns = build_columns([*chunk.columns, *partition_columns], row_count, input_schema)
        columns["file"] = pa.repeat(str(file), row_count)
        columns["line"] = chunk.line_numbers
        columns["is_unterminated"] = chunk.line_numbers == chunk.unterminated_line_number
        yield pa.record_batch(columns, schema=schema)
    if chunk.malformed_rows:
        rows = [
            {
                "file": str(file),
                "line": row.line_number,
                "reason": row.reason,
                "is_unterminated": row.line_number == chunk.unterminated_line_number,
            }
            for row in sorted(chunk.malformed_rows)
        ]
        yield pa.RecordBatch.from_pylist(rows, schema)


def build_columns(text_columns: TextColumns, row_count: int, input_schema: InputSchema) -> dict[str, pa.Array]:
    """Return the columns of `input_schema`, with `reason`, for `text_columns` of `row_count` rows."""
    attributes = _collect_cells(text_columns)
    columns = {name: attributes.pop(name, pa.nulls(row_count, pa.string())) for name in input_schema.named_columns}
    columns["reason"] = _compute_reject_reasons(text_columns, columns, attributes, input_schema)
    if input_schema.extra_columns is None:
        columns["attributes"] = _build_attributes(dict(sorted(attributes.items())), row_count)
    return columns


def _collect_cells(text_columns: TextColumns) -> dict[str, pa.Array]:
    """Return `text_columns` trimmed, by name. Columns with the same name become one multi-valued column."""
    columns: dict[str, pa.Array] = {}
    for name, column in text_columns:
        cells = _trim_cells(join_values(column))
        if name in columns:
            cells = pc.coalesce(
                pc.binary_join_element_wise(columns[name], cells, VALUE_SEPARATOR), columns[name], cells
            )
        columns[name] = cells
    return columns


def _trim_cells(column: pa.Array) -> pa.Array:
    """Return `column` without surrounding whitespace, and with null for a blank cell."""
    column = pc.utf8_trim_whitespace(column)
    is_blank = pc.equal(pc.binary_length(column), 0)
    return pc.if_else(is_blank, None, column) if is_blank.true_count else column


def _compute_reject_reasons(
    text_columns: TextColumns, columns: dict[str, pa.Array], attributes: dict[str, pa.Array], input_schema: InputSchema
) -> pa.Array:
    """Return why each row of `text_columns` is invalid, or null, given its named `columns` and `attributes`."""
    conditions = {
        f"no {name}": columns[name].is_null()
        for name in input_schema.required_columns
        if name != "user_id" or not input_schema.is_event_log
    }
    for name, column in text_columns:
        if name in ID_COLUMNS and name in input_schema.required_columns and pa.types.is_list(column.type):
            conditions[f"{name} is a list"] = pc.greater(column.value_lengths(), 1)
    if attributes:
        separator_counts = [pc.count_substring(cells, VALUE_SEPARATOR).fill_null(-1) for cells in attributes.values()]
        tag_counts = np.sum(separator_counts, axis=0) + len(attributes)
        conditions[f"over {MAX_TAG_COUNT} tags"] = pa.array(tag_counts > MAX_TAG_COUNT)
    reasons = pa.nulls(len(columns[input_schema.required_columns[0]]), pa.string())
    for reason, is_invalid in reversed(conditions.items()):  # the first condition takes precedence
        if is_invalid.true_count:
            reasons = pc.if_else(is_invalid, reason, reasons)
    return reasons


def _build_attributes(columns: dict[str, pa.Array], row_count: int) -> pa.MapArray:
    """Return a map from column name to cell for each row of `columns`, omitting null cells."""
    if not columns:
        return pa.repeat(pa.scalar([], ATTRIBUTES_TYPE), row_count)
    is_valid = np.stack([np.asarray(column.is_valid()) for column in columns.values()], axis=1)
    row_indices, column_indices = is_valid.nonzero()
    keys = pa.array(list(columns)).take(column_indices)
    values = pa.concat_arrays(list(columns.values())).take(column_indices * row_count + row_indices)
    offsets = compute_offsets(is_valid.sum(axis=1)).astype(np.int32)
    return pa.MapArray.from_arrays(offsets, keys, values)
