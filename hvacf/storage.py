"""Files and directories on a local disk or in S3, behind one interface."""

import os
import re
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Literal, Self
from urllib.parse import quote, urlencode

import pyarrow as pa
from pyarrow import fs

from hvacf.errors import HvacfError

SCHEME_PREFIX = re.compile(r"(\w+)://")
S3_OPTION_VARIABLES = {"region": "AWS_REGION", "endpoint_override": "AWS_ENDPOINT_URL"}


@dataclass(frozen=True, order=True)
class Location:
    """The address of a file or directory. Constructing one accesses neither the disk nor the network."""

    path: str  # absolute, or bucket/key; never percent-encoded
    scheme: Literal["file", "s3a"] = "file"

    @classmethod
    def from_uri(cls, uri: str | os.PathLike[str]) -> Self:
        """Return the location of `uri`: a local path, or a file://, s3:// or s3a:// URI.

        The path is literal, as it is for Hadoop: `%`, `#` and `?` are ordinary characters.
        """
        path = os.fspath(uri)
        scheme = "file"
        if prefix := SCHEME_PREFIX.match(path):
            scheme = prefix[1]
            path = path[prefix.end() :]
        if scheme == "file":
            return cls(os.path.abspath(os.path.expanduser(path)))
        if scheme not in ("s3", "s3a"):
            raise HvacfError(f"{scheme}:// is not supported: give a local path or an s3a:// URI")
        if "@" in path.partition("/")[0]:
            raise HvacfError("credentials in a URI would reach logs: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        return cls(path.rstrip("/"), "s3a")

    def __str__(self) -> str:
        return self.path if self.is_local else self.uri

    def __truediv__(self, name: str) -> Self:
        return self.with_path(f"{self.path}/{name}")

    def with_path(self, path: str) -> Self:
        """Return the location of `path` on the same filesystem."""
        return type(self)(path, self.scheme)

    @property
    def is_local(self) -> bool:
        """Whether the location is on a local disk."""
        return self.scheme == "file"

    @property
    def uri(self) -> str:
        """The URI for Spark. It always has a scheme, since a cluster's default filesystem may be HDFS."""
        return f"file:{self.path}" if self.is_local else f"s3a://{self.path}"

    @property
    def name(self) -> str:
        """The last component of the path."""
        return PurePosixPath(self.path).name

    @property
    def filesystem(self) -> fs.FileSystem:
        """The Arrow filesystem on which `path` is valid."""
        return _resolve_filesystem("file:///" if self.is_local else _build_s3_root_uri())

    def get_info(self) -> fs.FileInfo:
        """Return the type, size and modification time of the file or directory."""
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        """Return whether a file or directory exists at this location."""
        return bool(self.get_info().type != fs.FileType.NotFound)

    def list_entries(self, recursive: bool = False) -> list[fs.FileInfo]:
        """Return the directory's entries sorted by path, with all descendants if `recursive`; none if it is missing."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        return sorted(self.filesystem.get_file_info(selector), key=lambda info: info.path)

    def open_stream(self) -> pa.NativeFile:
        """Return an input stream, which decompresses if the name has an extension such as .gz."""
        return self.filesystem.open_input_stream(self.path)

    def open_seekable(self) -> pa.NativeFile:
        """Return the file opened for random access, without decompression."""
        return self.filesystem.open_input_file(self.path)

    def open_output_stream(self) -> pa.NativeFile:
        """Return an uncompressed output stream. Unlike `write_bytes`, it can leave a partial file."""
        self._create_parent_directory()
        return self.filesystem.open_output_stream(self.path, compression=None)

    def read_bytes(self) -> bytes:
        """Return the content, decompressed as by `open_stream`."""
        with self.open_stream() as stream:
            return bytes(stream.read())

    def read_buffer(self) -> pa.Buffer:
        """Return the raw content. A local file is memory-mapped, not copied."""
        with pa.memory_map(self.path) if self.is_local else self.open_seekable() as file:
            return file.read_buffer()

    def write_bytes(self, content: bytes | pa.Buffer) -> None:
        """Replace the file with `content` atomically and durably. S3 shows only complete uploads."""
        if not self.is_local:
            self._write_in_place(content)
            return
        temporary_file = self.with_path(f"{os.path.dirname(self.path)}/.{uuid.uuid4().hex}")
        try:
            temporary_file._write_in_place(content)
            _sync_path(temporary_file.path)
            os.replace(temporary_file.path, self.path)
            _sync_path(os.path.dirname(self.path))
        finally:
            Path(temporary_file.path).unlink(missing_ok=True)  # frees the space after a write to a full disk

    def copy_to(self, target: Self) -> None:
        """Copy the file durably to `target`, which must be on the same filesystem."""
        target._create_parent_directory()
        self.filesystem.copy_file(self.path, target.path)
        target.sync_to_disk()

    def sync_to_disk(self) -> None:
        """Flush the file or directory, and its entry in its parent, to disk. An S3 upload is already durable."""
        if self.is_local:
            _sync_path(self.path)
            _sync_path(os.path.dirname(self.path))

    def delete(self) -> None:
        """Delete the file, or the directory and its contents, if it exists."""
        file_type = self.get_info().type
        if file_type == fs.FileType.Directory:
            self.filesystem.delete_dir(self.path)
        elif file_type == fs.FileType.File:
            self.filesystem.delete_file(self.path)

    def _write_in_place(self, content: bytes | pa.Buffer) -> None:
        with self.open_output_stream() as stream:
            stream.write(content)

    def _create_parent_directory(self) -> None:
        if self.is_local:  # S3 keys need no directory
            _create_directory(os.path.dirname(self.path))


def _create_directory(path: str) -> None:
    """Create the directory `path` and its missing ancestors durably."""
    if not os.path.isdir(path):
        _create_directory(os.path.dirname(path))
        os.makedirs(path, exist_ok=True)
        _sync_path(os.path.dirname(path))


def _sync_path(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _build_s3_root_uri() -> str:
    """Return the URI of S3 with the region and endpoint of the AWS variables, which also hold the credentials.

    It names no bucket, because Arrow would send a request to look up the bucket's region.
    """
    options = {option: os.environ[name] for option, name in S3_OPTION_VARIABLES.items() if os.getenv(name)}
    return f"s3://?{urlencode(options, quote_via=quote)}"


@cache
def _resolve_filesystem(root_uri: str) -> fs.FileSystem:
    filesystem, _ = fs.FileSystem.from_uri(root_uri)
    return filesystem
