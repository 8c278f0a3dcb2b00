"""The reader for JSON objects: one per line, one array of them, or Python literals as in Amazon's 2014 metadata."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import batched, count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from hvacf.data.columns import normalize_column_name
from hvacf.errors import HvacfError
from hvacf.sources.amazon import flatten_metadata
from hvacf.sources.chunk import CHUNK_ROW_COUNT, Chunk, Header, LineNumbers, MalformedRow, Split, TableFile
from hvacf.sources.files import InputFile, open_stream
from hvacf.sources.schema import DROPPED_COLUMN, InputSchema
from hvacf.sources.text import SAMPLE_BYTES, iterate_lines, join_bytes, match_pattern, read_line_blocks, read_text

type NumberedRecord = tuple[int, dict[str, Any] | None]  # a line number, and None for anything but an object

# Numbers stay strings, so that an id is never rounded.
JSON_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
MAX_LITERAL_LENGTH = 1_000_000  # Python's parser uses hundreds of bytes per character
SAMPLE_RECORD_COUNT = 20
ALIAS_SAMPLE_RECORD_COUNT = 500
AMAZON_KEYS = {"asin", "parent_asin"}
NOT_OBJECT_REASON = "not a JSON object"
SEPARATOR_PATTERN = re.compile(r"\s*,?\s*")
EXACT_TYPES = (pa.string(), pa.int64(), pa.bool_(), pa.null())  # whose cast to a string gives the file's text


def read_header(file: InputFile, input_schema: InputSchema) -> Header:
    """Return the keys of the first objects in `file`, reading on while a column of `input_schema` is missing."""
    encoding = input_schema.settings.encoding
    is_array = _read_first_character(file, encoding) == "["
    records = (
        _parse_array(file, encoding) if is_array else _parse_lines(count(1), iterate_lines(file.location, encoding))
    )
    keys: dict[str, str] = {}
    record_count = 0
    for sample in batched(records, SAMPLE_RECORD_COUNT, strict=False):
        for _, record in sample:
            keys = {normalize_column_name(key): key for key in _flatten_record(record or {}, input_schema)} | keys
        record_count += len(sample)
        if record_count >= _get_sample_limit(list(keys), file, input_schema):
            break
    if record_count and not keys:
        raise HvacfError(f"{file} is not JSON Lines or a JSON array: each line or element must be one complete object")
    return Header(list(keys.values()), is_array=is_array)


def read_chunks(split: Split, input_schema: InputSchema) -> Iterator[Chunk]:
    """Yield the rows of `split` with the columns of `input_schema`, skipping blank lines."""
    file = split.file
    encoding = input_schema.settings.encoding
    if file.header.is_array:
        for records in batched(_parse_array(file, encoding), CHUNK_ROW_COUNT, strict=False):
            yield _convert_records(records, file, input_schema)
        return
    for first_line_number, lines in read_line_blocks(split, encoding):
        line_numbers = np.arange(len(lines)) + first_line_number
        is_object = match_pattern(lines, r'^\s*\{\s*"') & match_pattern(lines, r"\}\s*$")
        if chunk := _parse_with_arrow(lines.filter(is_object), line_numbers[is_object], file, input_schema):
            yield chunk
            lines = lines.filter(~is_object)
            line_numbers = line_numbers[~is_object]
        yield _convert_records(_parse_lines(line_numbers.tolist(), lines.to_pylist()), file, input_schema)


def _get_sample_limit(keys: list[str], file: InputFile, input_schema: InputSchema) -> int:
    """Return how many objects of `file` to search for the columns of `input_schema`, having found `keys`.

    Exports omit null values, so a later object may have a missing key, or the plain name that displaces an alias.
    """
    required_columns = set(input_schema.required_columns)
    if required_columns <= set(input_schema.apply_mappings(keys)):
        return SAMPLE_RECORD_COUNT
    if file.partitions or required_columns <= set(input_schema.resolve_columns(keys)):
        return ALIAS_SAMPLE_RECORD_COUNT
    return CHUNK_ROW_COUNT


def _parse_with_arrow(
    lines: pa.Array, line_numbers: LineNumbers, file: TableFile, input_schema: InputSchema
) -> Chunk | None:
    """Return the objects in `lines`, or None if one is invalid or pyarrow would not keep the text of a value."""
    if not len(lines) or _is_amazon_metadata(input_schema, _parse_record(lines[0].as_py()) or {}):
        return None
    content = join_bytes(lines)
    try:
        # pyarrow would convert strings that look like timestamps, so their keys are declared.
        table = _read_json(content, _find_timestamp_keys(_read_json(join_bytes(lines[:SAMPLE_RECORD_COUNT]), [])))
        table.validate(full=True)
    except pa.ArrowException:
        return None
    keys = {normalize_column_name(key): key for key in table.column_names}
    if len(table) != len(lines) or len(keys) != table.num_columns or _is_amazon_metadata(input_schema, keys):
        return None
    columns = []
    for key, name in _resolve_keys(keys, file, input_schema).items():
        column = table[keys[key]].combine_chunks()
        if column.type not in EXACT_TYPES:
            return None
        columns.append((name, column.cast(pa.string())))
    return Chunk(columns, line_numbers)


def _read_json(content: bytes, string_keys: list[str]) -> pa.Table:
    return pyarrow.json.read_json(
        pa.BufferReader(content),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
        pyarrow.json.ParseOptions(explicit_schema=pa.schema(dict.fromkeys(string_keys, pa.string()))),
    )


def _find_timestamp_keys(table: pa.Table) -> list[str]:
    return [field.name for field in table.schema if pa.types.is_timestamp(field.type)]


def _resolve_keys(keys: Iterable[str], file: TableFile, input_schema: InputSchema) -> dict[str, str]:
    """Return the canonical name of each of the normalized `keys` that is read from `file`."""
    sampled_keys = [normalize_column_name(field) for field in file.header.fields]
    all_keys = list(dict.fromkeys([*sampled_keys, *keys]))
    names = dict(
        zip(all_keys, input_schema.match_columns(str(file), all_keys, list(file.partition_values)), strict=False)
    )
    return {key: names[key] for key in keys if names[key] != DROPPED_COLUMN}


def _convert_records(records: Iterable[NumberedRecord], file: TableFile, input_schema: InputSchema) -> Chunk:
    """Return the `records` of `file`, which Python has parsed, with the columns of `input_schema`."""
    rows = []
    line_numbers = []
    malformed_rows = []
    for line_number, record in records:
        if record is None:
            malformed_rows.append(MalformedRow(line_number, NOT_OBJECT_REASON))
            continue
        rows.append(_flatten_record(record, input_schema))
        line_numbers.append(line_number)
    normalized_keys = {key: normalize_column_name(key) for key in {key for row in rows for key in row}}
    rows = [{normalized_keys[key]: value for key, value in row.items()} for row in rows]
    columns = [
        (name, pa.array([_format_values(row.get(key)) for row in rows], pa.list_(pa.string())))
        for key, name in _resolve_keys(sorted(set(normalized_keys.values())), file, input_schema).items()
    ]
    return Chunk(columns, np.array(line_numbers, np.int64), malformed_rows)


def _is_amazon_metadata(input_schema: InputSchema, keys: Iterable[str]) -> bool:
    """Return whether an object with `keys` is Amazon's metadata, under `input_schema`."""
    settings = input_schema.settings
    if list(input_schema.required_columns) != ["item_id"] or settings.columns or settings.format == "plain":
        return False
    return "item_id" not in keys and not AMAZON_KEYS.isdisjoint(keys)


def _flatten_record(record: dict[str, Any], input_schema: InputSchema) -> dict[str, Any]:
    return flatten_metadata(record) if _is_amazon_metadata(input_schema, record) else record


def _read_first_character(file: InputFile, encoding: str) -> str:
    """Return the first character of `file` other than whitespace. An array may be one line of any length."""
    with open_stream(file.location) as stream:
        return stream.read(SAMPLE_BYTES).decode(encoding, "ignore").lstrip("\ufeff \t\r\n")[:1]


def _parse_array(file: InputFile, encoding: str) -> Iterator[NumberedRecord]:
    """Yield each element of the JSON array in `file`, with the line on which it starts."""
    text = read_text(file.location, encoding).rstrip()
    offset = text.index("[") + 1
    line_number = 1
    previous_offset = 0
    while separator := SEPARATOR_PATTERN.match(text, offset):
        offset = separator.end()
        if offset == len(text) - 1 and text.endswith("]"):
            return
        line_number += text.count("\n", previous_offset, offset)
        previous_offset = offset
        try:
            element, offset = JSON_DECODER.raw_decode(text, offset)
        except ValueError, RecursionError:
            raise HvacfError(f"{file} line {line_number}: the JSON array is invalid or incomplete") from None
        yield line_number, element if isinstance(element, dict) else None


def _parse_lines(line_numbers: Iterable[int], lines: Iterable[str]) -> Iterator[NumberedRecord]:
    """Yield the object in each of `lines` that is not blank, with its entry of `line_numbers`."""
    for line_number, line in zip(line_numbers, map(str.strip, lines), strict=False):
        if line:
            yield line_number, _parse_record(line)


def _parse_record(line: str) -> dict[str, Any] | None:
    """Return the object in `line`, with numbers as strings, or None if it holds no object."""
    try:
        if line.startswith("{'") and len(line) <= MAX_LITERAL_LENGTH:
            with warnings.catch_warnings(action="ignore"):  # about invalid escape sequences
                literal = ast.literal_eval(line)
            record = json.loads(json.dumps(literal), parse_int=str, parse_float=str)
        else:
            record = JSON_DECODER.decode(line)
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return None
    return record if isinstance(record, dict) else None


def _format_values(value: Any) -> list[bytes]:
    """Return the non-empty values in `value` as UTF-8, with nested lists flattened and an object or boolean as JSON.

    A lone surrogate, as at the end of a truncated title, stays escaped.
    """
    if isinstance(value, list):
        return [text for element in value for text in _format_values(element)]
    if value is None or value == "":
        return []
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return [text.encode(errors="backslashreplace")]
