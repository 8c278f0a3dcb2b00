"""Batch search: a file with one request in each row, and one table of their results."""

import io
import json
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hvacf.data.columns import split_cell
from hvacf.data.csv_export import encode_csv
from hvacf.errors import HvacfError
from hvacf.serving.availability import parse_flag
from hvacf.serving.search.engine import SearchEngine
from hvacf.serving.search.request import SearchRequest
from hvacf.serving.search.spelling import create_unknown_name_error
from hvacf.sources.schema import InputSchema
from hvacf.sources.table import TableSource

REQUEST_COLUMNS = ["question", "like", "unlike", "among", "only", "without", "k", "goes_with"]
RESULT_SCHEMA = pa.schema(
    {"question": pa.string(), "rank": pa.int32(), "id": pa.string(), "score": pa.float64(), "title": pa.string()}
)


def run_search_file(engine: SearchEngine, uri: str, default_k: int) -> pa.Table:
    """Return the results of `engine` for every request in the file at `uri`, with `default_k` where `k` is blank.

    The first invalid request raises an HvacfError that names its file and line.
    """
    source = TableSource.from_uri(uri, InputSchema(["like"], extra_columns=None))
    result_rows = []
    for row in source.iterate_rows():
        try:
            cells = _read_cells(row)
            request = _parse_request(cells, default_k)
            answers = engine.run_search(request)
        except HvacfError as error:
            raise HvacfError(f"{row['file']} line {row['line']}: {error}") from None
        label = cells["question"] or cells["like"] or request.among
        result_rows += [{"question": label, "rank": rank, **answer._asdict()} for rank, answer in enumerate(answers, 1)]
    return pa.Table.from_pylist(result_rows, RESULT_SCHEMA)


def select_result_encoder(uri: str) -> Callable[[pa.Table], bytes]:
    """Return the function that encodes results in the format that the extension of `uri` names."""
    encoders: dict[str, Callable[[pa.Table], bytes]] = {
        ".csv": partial(_encode_delimited, ","),
        ".tsv": partial(_encode_delimited, "\t"),
        ".json": _encode_json,
        ".jsonl": _encode_json_lines,
        ".parquet": _encode_parquet,
    }
    extension = PurePosixPath(uri).suffix.lower()
    if extension not in encoders:
        raise HvacfError(f"--output {uri}: the name must end in one of {', '.join(encoders)}")
    return encoders[extension]


def _encode_delimited(delimiter: str, results: pa.Table) -> bytes:
    return encode_csv(results.column_names, (row.values() for row in results.to_pylist()), delimiter)


def _encode_json(results: pa.Table) -> bytes:
    return f"{json.dumps(results.to_pylist(), indent=2)}\n".encode()


def _encode_json_lines(results: pa.Table) -> bytes:
    return "".join(f"{json.dumps(row)}\n" for row in results.to_pylist()).encode()


def _encode_parquet(results: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(results, buffer)
    return buffer.getvalue()


def _read_cells(row: dict[str, Any]) -> dict[str, str]:
    """Return the text of `row` for each of REQUEST_COLUMNS, or "" where it has none."""
    if row["attributes"] is None:  # the row could not be split into columns
        raise HvacfError(row["reason"])
    cells = dict.fromkeys(REQUEST_COLUMNS, "") | dict(row["attributes"]) | {"like": row["like"] or ""}
    if unknown_columns := sorted(cells.keys() - REQUEST_COLUMNS):
        raise create_unknown_name_error("question column", unknown_columns[0], pa.array(REQUEST_COLUMNS))
    return cells


def _parse_request(cells: dict[str, str], default_k: int) -> SearchRequest:
    k_text = cells["k"].removesuffix(".0") or str(default_k)  # pandas writes 5.0 in a column with blanks
    if not k_text.isdecimal():
        raise HvacfError(f"k must be a whole number, not {cells['k']!r}")
    goes_with = parse_flag(cells["goes_with"])
    if goes_with is None:
        raise HvacfError(f"goes_with must be true or false, or yes or no, not {cells['goes_with']!r}")
    return SearchRequest.from_text(
        like=split_cell(cells["like"]),
        unlike=split_cell(cells["unlike"]),
        among=cells["among"].lower() or "items",
        only=split_cell(cells["only"]),
        without=split_cell(cells["without"]),
        k=int(k_text),
        goes_with=goes_with,
    )
