"""The files of a table's Delta log: syncing, damage detection and exact restoration.

deltalake syncs nothing and reads an empty commit as no change. So each local commit is synced and then copied outside
the log. A copy's name holds the commit's size, which lets two directory listings verify the whole log.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from hvacf.storage import Location
from hvacf.warehouse.damage import build_table_error
from hvacf.warehouse.state_files import COPIES_DIRECTORY_NAME

LOG_DIRECTORY_NAME = "_delta_log"
CHECKPOINT_HINT_NAME = "_last_checkpoint"
COMMIT_NAME = re.compile(r"(\d{20})\.json")
CHECKPOINT_NAME = re.compile(r"(\d{20})\.checkpoint\..*parquet")
COPY_NAME = re.compile(r"(\d{20})-(\d+)\.copy")

type Action = dict[str, Any]


class LogListing(NamedTuple):
    """The files of a log, by version."""

    commit_sizes: dict[int, int]
    copy_sizes: dict[int, int]
    checkpoint_names: dict[str, int]  # the version of each checkpoint file

    @property
    def last_version(self) -> int:
        """The newest version of which any file exists, or -1."""
        return max([*self.commit_sizes, *self.copy_sizes, *self.checkpoint_names.values()], default=-1)


@dataclass(frozen=True)
class DeltaLog:
    """The log of the table `table_name` in the warehouse at `root`. Changing it requires the table's lock."""

    root: Location
    table_name: str

    @property
    def directory(self) -> Location:
        """The log's directory."""
        return self.root / self.table_name / LOG_DIRECTORY_NAME

    def get_commit_file(self, version: int) -> Location:
        """Return the location of the commit `version`."""
        return self.directory / f"{version:020}.json"

    def list_files(self) -> LogListing:
        """Return the listing. Copies are listed first, so a concurrent commit is not mistaken for a missing one."""
        listing = LogListing({}, {}, {})
        if self.root.is_local:
            with suppress(FileNotFoundError):
                for copy in filter(None, map(COPY_NAME.fullmatch, os.listdir(self._copy_directory.path))):
                    listing.copy_sizes[int(copy[1])] = int(copy[2])
        for info in self.directory.list_entries():
            if match := COMMIT_NAME.fullmatch(info.base_name):
                listing.commit_sizes[int(match[1])] = info.size
            elif match := CHECKPOINT_NAME.fullmatch(info.base_name):
                listing.checkpoint_names[info.base_name] = int(match[1])
        return listing

    def find_damaged_versions(self, listing: LogListing, min_version: int = -1, is_deep: bool = False) -> list[int]:
        """Return the versions whose commits are missing, empty or not of their copies' size.

        The log must reach `min_version`. If `is_deep`, every commit is also parsed.
        """
        damaged_versions = []
        for version in range(max(listing.last_version, min_version) + 1):
            size = listing.commit_sizes.get(version)
            is_complete = bool(size) and listing.copy_sizes.get(version, size) == size
            if not is_complete or (is_deep and not self.read_actions(version)):
                damaged_versions.append(version)
        return damaged_versions

    def require_intact(self, min_version: int = -1, is_deep: bool = False) -> LogListing:
        """Return the listing, or raise DamagedFileError. `min_version` and `is_deep` are as for damaged versions."""
        listing = self.list_files()
        damaged_versions = self.find_damaged_versions(listing, min_version, is_deep)
        damaged_files = [self.get_commit_file(version) for version in damaged_versions]
        if is_deep:
            damaged_files += self._find_damaged_checkpoints(listing)
        if damaged_files:
            raise build_table_error(self.root, self.table_name, damaged_files[0])
        return listing

    @contextmanager
    def diagnose_errors(self) -> Iterator[None]:
        """Replace an error of deltalake, whose class varies, with one that names the damaged file, if there is one."""
        try:
            yield
        except Exception:
            self.require_intact(is_deep=True)
            raise

    def read_actions(self, version: int) -> list[Action]:
        """Return the actions of the commit `version`, or none if it cannot be parsed."""
        return _parse_actions(self.get_commit_file(version))

    def sync_new_commits(self) -> None:
        """Sync and copy each local commit that has no copy, which in format 1 is every commit."""
        if not self.root.is_local:
            return
        listing = self.list_files()
        new_versions = listing.commit_sizes.keys() - listing.copy_sizes.keys()
        for name, version in listing.checkpoint_names.items():
            if version in new_versions:
                (self.directory / name).sync_to_disk()
        for version in sorted(new_versions):
            if self.read_actions(version):
                self._sync_and_copy(version)

    def restore_files(self, is_deep: bool = False) -> list[Location]:
        """Restore the damaged commits that have a copy, and return the files. No row is lost.

        If `is_deep`, every file is parsed, and damaged checkpoints, which only summarize commits, are deleted.
        """
        listing = self.list_files()
        restored_files = []
        for version in self.find_damaged_versions(listing, is_deep=is_deep):
            size = listing.copy_sizes.get(version, 0)
            copy_file = self._get_copy_file(version, size)
            if _parse_actions(copy_file) and copy_file.get_info().size == size:
                self.get_commit_file(version).write_bytes(copy_file.read_bytes())
                restored_files.append(self.get_commit_file(version))
        if is_deep and (checkpoint_files := self._find_damaged_checkpoints(listing)):
            for file in (self.directory / CHECKPOINT_HINT_NAME, *checkpoint_files):
                file.delete()
            restored_files += checkpoint_files
        return restored_files

    def replace_commit(self, version: int, actions: list[Action]) -> None:
        """Write `actions` as the commit `version`, whose original and copy are lost."""
        self._get_copy_file(version, self.list_files().copy_sizes.get(version, 0)).delete()
        self.get_commit_file(version).write_bytes("\n".join(map(json.dumps, actions)).encode())

    @property
    def _copy_directory(self) -> Location:
        return self.root / COPIES_DIRECTORY_NAME / self.table_name

    def _get_copy_file(self, version: int, size: int) -> Location:
        return self._copy_directory / f"{version:020}-{size}.copy"

    def _sync_and_copy(self, version: int) -> None:
        commit_file = self.get_commit_file(version)
        commit_file.sync_to_disk()
        if version == 0:  # deltalake created the directories
            self.directory.sync_to_disk()
            (self.root / self.table_name).sync_to_disk()
        content = commit_file.read_bytes()
        self._get_copy_file(version, len(content)).write_bytes(content)

    def _find_damaged_checkpoints(self, listing: LogListing) -> list[Location]:
        """Return the unreadable checkpoints, and the hint if it is unreadable or names a missing checkpoint."""
        damaged_files = []
        for name in listing.checkpoint_names:
            try:
                pq.ParquetFile(pa.BufferReader((self.directory / name).read_bytes())).read()
            except OSError, pa.ArrowException:
                damaged_files.append(self.directory / name)
        hint_file = self.directory / CHECKPOINT_HINT_NAME
        if hint_file.exists():
            hinted_versions = {hint.get("version") for hint in _parse_actions(hint_file)}
            if hinted_versions.isdisjoint(listing.checkpoint_names.values()):
                damaged_files.append(hint_file)
        return damaged_files


def _parse_actions(file: Location) -> list[Action]:
    try:
        return [dict(json.loads(line)) for line in file.read_bytes().splitlines() if line]
    except FileNotFoundError, ValueError, TypeError:
        return []
