"""Tabular inputs of any file format: their headers are matched on the driver, and their rows read in splits."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import pyarrow as pa

from hvacf.errors import HvacfError
from hvacf.sources import delimited, excel, json_lines, parquet
from hvacf.sources.batches import build_arrow_schema, build_batches, build_columns
from hvacf.sources.chunk import Split, TableFile
from hvacf.sources.files import InputFile, find_files, translate_read_errors
from hvacf.sources.schema import DROPPED_COLUMN, InputSchema
from hvacf.sources.splits import ByteRange, RangeSummary, list_file_ranges, plan_file_splits

CHUNK_READERS = {
    "csv": delimited.read_chunks,
    "json": json_lines.read_chunks,
    "excel": excel.read_chunks,
    "parquet": parquet.read_chunks,
    "delta": parquet.read_delta_chunks,
}
REMOTE_THREAD_COUNT = 16  # for reading headers


@dataclass(frozen=True)
class TableSource:
    """The files of one input."""

    uri: str
    files: Sequence[TableFile]
    input_schema: InputSchema

    @classmethod
    def from_uri(cls, uri: str, input_schema: InputSchema) -> Self:
        """Return the source for the files at `uri`, unless one lacks a column of `input_schema` or none has a row."""
        source = cls.from_files(uri, find_files(uri), input_schema)
        if not any(len(batch) for batch in source.iterate_batches()):
            raise HvacfError(f"{uri} has no rows")
        return source

    @classmethod
    def from_files(cls, uri: str, files: Sequence[InputFile], input_schema: InputSchema) -> Self:
        """Return the source for the `files` found at `uri`, with their headers matched with `input_schema`."""
        is_local = all(file.location.is_local for file in files)
        with ThreadPoolExecutor(1 if is_local else REMOTE_THREAD_COUNT) as executor:
            table_files = executor.map(partial(_open_file, input_schema=input_schema), files)
            return cls(uri, [file for file in table_files if file], input_schema)

    @property
    def arrow_schema(self) -> pa.Schema:
        """The schema of the rows. `reason` is set on an invalid row; one that could not be split has no cells."""
        return build_arrow_schema(self.input_schema)

    @property
    def notes(self) -> list[str]:
        """The lines for the summary that list the headers recognized under another name."""
        matches = [match for file in self.files for match in (file.columns | file.partition_keys).items()]
        return self.input_schema.describe_matches(self.uri, matches)

    def list_ranges(self, split_bytes: int) -> list[ByteRange]:
        """Return the ranges to scan with `scan_range`, for the text files that are larger than `split_bytes`."""
        encoding = self.input_schema.settings.encoding
        return [byte_range for file in self.files for byte_range in list_file_ranges(file, encoding, split_bytes)]

    def plan_splits(self, summaries: Iterable[RangeSummary]) -> list[Split]:
        """Return the splits of every file, given the `summaries` of the ranges from `list_ranges`."""
        summaries_by_file = defaultdict(list)
        for summary in summaries:
            summaries_by_file[summary.file_name].append(summary)
        return [split for file in self.files for split in plan_file_splits(file, summaries_by_file[str(file)])]

    def read_split(self, split: Split) -> Iterator[pa.RecordBatch]:
        """Yield the rows of `split`, valid or not, in batches with `arrow_schema`."""
        with translate_read_errors(split.file):
            for chunk in CHUNK_READERS[split.file.format](split, self.input_schema):
                yield from build_batches(chunk, split.file, self.input_schema)

    def iterate_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the rows of every file, valid or not, in batches with `arrow_schema`."""
        for file in self.files:
            yield from self.read_split(Split(file))

    def iterate_rows(self) -> Iterator[dict[str, Any]]:
        """Yield every row of every file, valid or not, as a dictionary."""
        for batch in self.iterate_batches():
            yield from batch.to_pylist()


def convert_columns(input_schema: InputSchema, columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Return the columns of `input_schema` and `reason` as `read_split` would, from natively typed `columns`."""
    text_columns = [(name, parquet.format_column(column)) for name, column in columns.items()]
    return build_columns(text_columns, len(text_columns[0][1]), input_schema)


def _open_file(file: InputFile, input_schema: InputSchema) -> TableFile | None:
    """Return `file` with its header and partition keys matched with `input_schema`, or None if it is blank."""
    size = file.size
    with translate_read_errors(file):
        file_format = file.detect_format()
        match file_format:
            case "csv":
                header = delimited.read_header(file, input_schema)
            case "json":
                header = json_lines.read_header(file, input_schema)
            case "excel":
                header = excel.read_header(file, input_schema)
            case "parquet":
                header = parquet.read_header(file)
            case "delta":
                header, size = parquet.read_delta_header(file)
    if not header.fields:
        return None
    partitions = _add_partition_date(file.partitions, header.fields, input_schema)
    names = input_schema.match_columns(str(file), header.fields, list(partitions))
    # A directory of the given path, such as date=2024-03-01 for a dated catalogue, is not an attribute of its rows.
    partition_keys = {
        name: key
        for name, key in zip(names[len(header.fields) :], partitions, strict=True)
        if name in input_schema.named_columns or (name != DROPPED_COLUMN and key in file.inner_partitions)
    }
    return TableFile(
        **vars(replace(file, size=size)),
        format=file_format,
        header=header,
        names=names[: len(header.fields)],
        partition_keys=partition_keys,
        partition_values={name: partitions[key] for name, key in partition_keys.items()},
    )


def _add_partition_date(
    partitions: dict[str, str | None], headers: Sequence[str], input_schema: InputSchema
) -> dict[str, str | None]:
    """Return `partitions` with a `date` from their year, month and day, if no key or header gives the timestamp."""
    date_parts = [partitions.get(key) for key in ("year", "month", "day")]
    if not input_schema.is_event_log or not all(date_parts):
        return partitions
    if "timestamp" in input_schema.resolve_columns(headers, list(partitions)):
        return partitions
    return partitions | {"date": "-".join(str(part).zfill(2) for part in date_parts)}
