"""An immutable, checksummed directory of safetensors, Parquet and JSON files. Loading one executes no stored code."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
import xxhash

from hvacf.data.arrays import ArrayDict
from hvacf.storage import Location
from hvacf.warehouse.damage import DamagedFileError
from hvacf.warehouse.warehouse import FORMAT_VERSION, check_format_version

MANIFEST_FILE_NAME = "manifest.json"
WEIGHTS_FILE_NAME = "weights.safetensors"
NUMPY_DTYPES = {"F32": "<f4", "F64": "<f8", "I32": "<i4", "I64": "<i8", "BOOL": "?"}  # by safetensors dtype
HEADER_LENGTH_BYTES = 8  # at the start of a safetensors file


def read_manifest(directory: Location) -> dict[str, Any]:
    """Return the manifest of the artifact in `directory`, or raise HvacfError if it is missing or invalid."""
    file = directory / MANIFEST_FILE_NAME
    try:
        manifest: dict[str, Any] = json.loads(file.read_bytes())
        check_format_version(manifest["format_version"], directory)
    except OSError, ValueError, KeyError, TypeError:
        raise _build_damaged_file_error(file) from None
    if "checksums" not in manifest:
        raise _build_damaged_file_error(file)
    return manifest


@dataclass(frozen=True)
class Artifact:
    """Named arrays and tables, with JSON metadata. After `load`, the metadata is the whole manifest."""

    arrays: ArrayDict
    tables: dict[str, pa.Table]
    metadata: dict[str, Any]

    def save(self, parent_directory: Location, prefix: str, provenance: dict[str, Any] | None = None) -> str:
        """Write a subdirectory of `parent_directory` and return its name, `<prefix>-<content hash>`.

        `provenance` is added to the manifest but not hashed. The manifest is written last, so a directory without one
        is an interrupted save.
        """
        files = self._serialize_files()
        hashed_content = {**self.metadata, "checksums": _compute_checksums(files)}
        content_hash = _compute_checksum(json.dumps(hashed_content, sort_keys=True).encode())
        directory = parent_directory / f"{prefix}-{content_hash[:10]}"
        _write_files(directory, files, {"format_version": FORMAT_VERSION, **hashed_content, **(provenance or {})})
        return directory.name

    def overwrite_directory(self, directory: Location) -> None:
        """Replace the artifact in `directory`, from which this one was loaded, and delete everything else there.

        Changed files get new names, so the old artifact stays valid until the manifest is replaced.
        """
        files = {
            f"{_compute_checksum(content)[:8]}-{name}": content for name, content in self._serialize_files().items()
        }
        _write_files(directory, files, self.metadata | {"checksums": _compute_checksums(files)})
        for entry in directory.list_entries():
            if entry.base_name not in (MANIFEST_FILE_NAME, *files):
                (directory / entry.base_name).delete()

    @classmethod
    def load(cls, directory: Location) -> Self:
        """Return the artifact in `directory`, after verifying its checksums.

        The arrays of a local artifact are read-only memory maps, which the processes of one host share.
        """
        manifest = read_manifest(directory)
        arrays: ArrayDict = {}
        tables = {}
        for name, checksum in manifest["checksums"].items():
            file = directory / name
            content = file.read_buffer() if file.exists() else b""
            if _compute_checksum(content) != checksum:
                raise _build_damaged_file_error(file)
            if name.endswith(".parquet"):
                table_name = name.removesuffix(".parquet").rpartition("-")[2]  # without any checksum prefix
                tables[table_name] = pq.ParquetFile(pa.BufferReader(content)).read()
            else:
                arrays = _view_safetensors(content)
        return cls(arrays, tables, manifest)

    def _serialize_files(self) -> dict[str, bytes]:
        contiguous_arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        files = {WEIGHTS_FILE_NAME: safetensors.numpy.save(contiguous_arrays)}
        for name, table in self.tables.items():
            sink = pa.BufferOutputStream()
            pq.write_table(table.combine_chunks(), sink)
            files[f"{name}.parquet"] = sink.getvalue().to_pybytes()
        return files


def _view_safetensors(content: pa.Buffer) -> ArrayDict:
    """Return the arrays as views of `content`, which the safetensors reader would copy.

    The format is the length of a JSON header, that header, and the arrays' data.
    """
    data_start = HEADER_LENGTH_BYTES + int.from_bytes(content[:HEADER_LENGTH_BYTES], "little")
    header = json.loads(content[HEADER_LENGTH_BYTES:data_start].to_pybytes())
    return {
        name: np.ndarray(entry["shape"], NUMPY_DTYPES[entry["dtype"]], content, data_start + entry["data_offsets"][0])
        for name, entry in header.items()
    }


def _write_files(directory: Location, files: dict[str, bytes], manifest: dict[str, Any]) -> None:
    for name, content in files.items():
        (directory / name).write_bytes(content)
    (directory / MANIFEST_FILE_NAME).write_bytes(json.dumps(manifest, indent=2).encode())


def _compute_checksums(files: dict[str, bytes]) -> dict[str, str]:
    return {name: _compute_checksum(content) for name, content in files.items()}


def _compute_checksum(content: bytes | pa.Buffer) -> str:
    """Detects corruption, not tampering. It must be fast: a cold `hvacf ask` verifies hundreds of megabytes."""
    return xxhash.xxh3_128_hexdigest(content)


def _build_damaged_file_error(file: Location) -> DamagedFileError:
    return DamagedFileError(f"{file} is missing or damaged: run `hvacf repair`, and then `hvacf run` again")
