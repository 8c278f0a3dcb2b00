"""Expansion of a file, directory or glob into the files that it names, with their formats and partition values."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Literal
from urllib.parse import unquote

import pyarrow as pa
from deltalake.exceptions import DeltaError
from pyarrow import fs
from python_calamine import CalamineError

from hvacf.errors import HvacfError
from hvacf.storage import Location

type FileFormat = Literal["csv", "json", "excel", "parquet", "delta"]

WILDCARD_PATTERN = re.compile(r"[*?\[]")
DELTA_LOG_DIRECTORY = "_delta_log"
NULL_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"
COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}
FORMATS_BY_EXTENSION: dict[str, FileFormat] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".parquet": "parquet",
    ".pq": "parquet",
}
# Excel goes by signature alone, because many exports named .xls are delimited text.
FORMATS_BY_SIGNATURE: dict[bytes, FileFormat] = {
    b"PAR1\x15": "parquet",  # with the first byte of a page header, since an id may start with PAR1
    b"PK\x03\x04": "excel",
    b"\xd0\xcf\x11\xe0": "excel",
    b'{"': "json",
    b"[{": "json",
}
SIGNATURE_BYTES = max(map(len, FORMATS_BY_SIGNATURE))


@dataclass(frozen=True)
class InputFile:
    """A file, or a Delta table, that the URI of an input names."""

    location: Location
    size: int  # in bytes, as stored; 0 for a Delta table until its header is read
    is_delta: bool
    inner_partitions: dict[str, str | None]  # the key=value directories below the given path
    outer_partitions: dict[str, str | None]  # those with which the given path ends

    def __str__(self) -> str:
        return str(self.location)

    @property
    def partitions(self) -> dict[str, str | None]:
        """The values of the key=value directories that apply to the file, by key."""
        return self.outer_partitions | self.inner_partitions

    @property
    def compression(self) -> str | None:
        """The Arrow codec that the last extension names, if any."""
        return get_compression(self.location)

    def detect_format(self) -> FileFormat:
        """Return the format that the extension names, or else the one that the first bytes mark, or else CSV."""
        if self.is_delta:
            return "delta"
        name = PurePosixPath(self.location.name.lower())
        extension = PurePosixPath(name.stem).suffix if self.compression else name.suffix
        if extension in FORMATS_BY_EXTENSION:
            return FORMATS_BY_EXTENSION[extension]
        with open_stream(self.location) as stream:
            first_bytes = stream.read(SIGNATURE_BYTES)
        for signature, file_format in FORMATS_BY_SIGNATURE.items():
            if first_bytes.startswith(signature):
                return file_format
        return "csv"


def find_files(uri: str) -> list[InputFile]:
    """Return the non-empty files that `uri` names, sorted. A Delta table counts as one file.

    Directories are searched recursively, skipping names that start with `.` or `_`, as Spark does.
    """
    location = Location.from_uri(uri)
    base_names = location.path.split("/")
    if location.exists():
        matches = [location.get_info()]
    else:
        matches = _expand_glob(location)
        base_names = list(takewhile(lambda name: not WILDCARD_PATTERN.search(name), base_names))
    if not matches:
        raise HvacfError(f"{uri}: no such file or directory")
    entries = {entry.path: entry for match in matches for entry in _list_files(location.with_path(match.path), match)}
    files = []
    for path, entry in sorted(entries.items()):
        if entry.size == 0:
            continue
        directory_names = path.split("/")[:-1] if entry.is_file else path.split("/")
        outer_names = list(takewhile(_is_partition, reversed(directory_names[: len(base_names)])))
        inner_partitions = _parse_partitions(directory_names[len(base_names) :])
        outer_partitions = _parse_partitions(outer_names[::-1])
        size = entry.size or 0
        files.append(InputFile(location.with_path(path), size, not entry.is_file, inner_partitions, outer_partitions))
    return files


def get_compression(file: Location) -> str | None:
    """Return the Arrow codec that the last extension of `file` names, in any case, or None."""
    return COMPRESSIONS.get(PurePosixPath(file.name.lower()).suffix)


def open_stream(file: Location) -> pa.NativeFile:
    """Return a stream of the decompressed content of `file`."""
    return file.filesystem.open_input_stream(file.path, get_compression(file))


@contextmanager
def translate_read_errors(file: InputFile) -> Iterator[None]:
    """Return a context in which a library's failure to read `file` raises an HvacfError that names it."""
    try:
        yield
    except (OSError, pa.ArrowException, CalamineError, DeltaError) as error:
        raise HvacfError(f"cannot read {file}: {error}") from None


def _parse_partitions(directory_names: list[str]) -> dict[str, str | None]:
    """Return the decoded key and value of each of `directory_names` that has the form key=value."""
    partitions = {}
    for name in filter(_is_partition, directory_names):
        key, _, value = name.partition("=")
        partitions[unquote(key)] = None if value == NULL_PARTITION_VALUE else unquote(value)
    return partitions


def _is_partition(directory_name: str) -> bool:
    return "=" in directory_name[1:]


def _is_delta_table(location: Location) -> bool:
    """Return whether `location` is the root directory of a Delta table."""
    return not location.get_info().is_file and (location / DELTA_LOG_DIRECTORY).exists()


def _expand_glob(pattern: Location) -> list[fs.FileInfo]:
    """Return the files and directories that match `pattern`."""
    if not WILDCARD_PATTERN.search(pattern.path):
        return [pattern.get_info()] if pattern.exists() else []
    parent_pattern, _, name_pattern = pattern.path.rpartition("/")
    parents = [entry for entry in _expand_glob(pattern.with_path(parent_pattern or "/")) if not entry.is_file]
    directories = [pattern.with_path(parent.path) for parent in parents]
    if name_pattern == "**":
        return parents + [entry for directory in directories for entry in _list_visible_entries(directory)]
    return [
        entry
        for directory in directories
        for entry in directory.list_entries()
        if PurePosixPath(entry.base_name).match(name_pattern) and not _is_hidden(entry.base_name)
    ]


def _list_files(location: Location, info: fs.FileInfo) -> list[fs.FileInfo]:
    """Return the `info` of `location` if it is a file or a Delta table, or else the files under it."""
    if info.is_file or _is_delta_table(location):
        return [info]
    if any(entry.base_name == DELTA_LOG_DIRECTORY for entry in location.list_entries(recursive=True)):
        raise HvacfError(f"{location} contains a Delta table: give the table's own directory")
    return [entry for entry in _list_visible_entries(location) if entry.is_file]


def _list_visible_entries(directory: Location) -> list[fs.FileInfo]:
    """Return the entries at any depth under `directory` whose relative path has no hidden component."""
    return [
        entry
        for entry in directory.list_entries(recursive=True)
        if not any(_is_hidden(name) for name in entry.path.removeprefix(directory.path).split("/"))
    ]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and not _is_partition(name))
