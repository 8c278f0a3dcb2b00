"""Replacement of a commit that cannot be restored, so that the rest of the log is readable and keeps its versions."""

import tempfile
import time

from hvacf.errors import HvacfError
from hvacf.storage import Location
from hvacf.warehouse.delta_log import Action, DeltaLog
from hvacf.warehouse.tables import EVENTS, Table
from hvacf.warehouse.warehouse import Warehouse


def replace_lost_commit(log: DeltaLog, table: Table, version: int) -> None:
    """Write a commit `version` to the `log` of `table` that adds no rows. The caller holds the table's lock."""
    if version == 0:
        log.replace_commit(version, _build_creation_actions(table))
        return
    timestamp = time.time_ns() // 1_000_000
    removed_paths = _find_replaced_paths(log, version)
    if table == EVENTS and any((log.root / table.name / path).exists() for path in removed_paths):
        raise HvacfError(
            f"table {table.name}: {log.get_commit_file(version)} is missing or damaged, and later commits depend on "
            "it: restore it from a backup, or load the inputs into a new warehouse"
        )
    removals = [
        {"remove": {"path": path, "deletionTimestamp": timestamp, "dataChange": True}} for path in removed_paths
    ]
    log.replace_commit(version, [{"commitInfo": {"timestamp": timestamp, "operation": "REPAIR"}}, *removals])


def _find_replaced_paths(log: DeltaLog, lost_version: int) -> list[str]:
    """Return the paths that the commit `lost_version` may have removed, whose rows would otherwise be duplicated.

    A later removal of a file that no commit added shows a partition that the lost commit wrote and that was rewritten
    since. Its older files would have been rewritten too, unless the lost commit had removed them.
    """
    version_by_path: dict[str, int] = {}
    written_partitions = set()
    for version in range(log.list_files().last_version + 1):
        for action in log.read_actions(version):
            if "add" in action:
                version_by_path[action["add"]["path"]] = version
            elif "remove" in action:
                path = action["remove"]["path"]
                if version_by_path.pop(path, None) is None and version > lost_version:
                    written_partitions.add(path.rpartition("/")[0])
    return [
        path
        for path, version in version_by_path.items()
        if version < lost_version and path.rpartition("/")[0] in written_partitions
    ]


def _build_creation_actions(table: Table) -> list[Action]:
    with tempfile.TemporaryDirectory() as directory:
        warehouse = Warehouse(Location(directory))
        warehouse.create_table(table)
        return warehouse.get_log(table).read_actions(0)
