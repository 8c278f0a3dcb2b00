"""Detection of missing and damaged data files, and the error that reports any damaged file of a warehouse."""

import os
import posixpath

from hvacf.errors import HvacfError
from hvacf.storage import Location
from hvacf.warehouse.log_entries import LogEntry

PARQUET_MAGIC = b"PAR1"


class DamagedFileError(HvacfError):
    """A file of a warehouse is missing or damaged."""


def format_repair_command(root: Location) -> str:
    """Return the command that repairs the warehouse at `root`, quoted for a message."""
    return f"`hvacf repair --warehouse {root}`"


def build_table_error(root: Location, table_name: str, file: Location) -> DamagedFileError:
    """Return the error for `file` of the table `table_name` in the warehouse at `root`."""
    return DamagedFileError(
        f"table {table_name}: {file} is missing or damaged: restore it from a backup, or run "
        f"{format_repair_command(root)} and then load the inputs and run again"
    )


def find_damaged_entries(directory: Location, entries: list[LogEntry]) -> list[LogEntry]:
    """Return the `entries` of the table in `directory` whose files are missing, truncated or end in other data."""
    parents = {posixpath.dirname(entry.file.path) for entry in entries}
    if not parents:
        return []
    listing = directory.with_path(parents.pop()).list_entries() if len(parents) == 1 else directory.list_entries(True)
    sizes = {info.path: info.size for info in listing}
    return [entry for entry in entries if sizes.get(entry.file.path) != entry.size_bytes or _lacks_footer(entry)]


def _lacks_footer(entry: LogEntry) -> bool:
    """After a power failure, a local file can have its full size but hold zeros. S3 shows only complete uploads."""
    if not entry.file.is_local:
        return False
    with open(entry.file.path, "rb", buffering=0) as stream:
        stream.seek(-len(PARQUET_MAGIC), os.SEEK_END)
        return stream.read() != PARQUET_MAGIC
