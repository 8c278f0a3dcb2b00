import os
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pytest

from hvacf.warehouse import compaction
from hvacf.warehouse.damage import DamagedFileError
from hvacf.warehouse.data_files import copy_and_commit
from hvacf.warehouse.registry.artifact import Artifact
from hvacf.warehouse.state_files import StateFile, restore_state_files
from hvacf.warehouse.tables import EVENTS, STOCK

DAMAGE_FUNCTIONS = {
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "deleted": Path.unlink,
}
with_each_damage = pytest.mark.parametrize("damage_file", DAMAGE_FUNCTIONS.values(), ids=DAMAGE_FUNCTIONS)


def append_events(warehouse, *times):
    for time in times:
        warehouse.append_rows(EVENTS, [{"user_id": "u", "item_id": "i", "timestamp": time, "is_return": False}])


def count_events(warehouse):
    return warehouse.open_dataset(EVENTS).count_rows()


def get_commit_path(warehouse, version, table=EVENTS):
    return Path(warehouse.get_log(table).get_commit_file(version).path)


def assert_read_names_file(warehouse, path):
    with pytest.raises(DamagedFileError) as error:
        count_events(warehouse)
    assert str(error.value).startswith(f"table events: {path} is missing or damaged")
    assert "hvacf repair" in str(error.value)


@pytest.fixture
def synced_inodes(monkeypatch):
    inodes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: inodes.append(os.fstat(descriptor).st_ino))
    return inodes


def assert_synced_in_order(synced_inodes, *paths):
    remaining_inodes = iter(synced_inodes)
    for path in paths:
        assert os.stat(path).st_ino in remaining_inodes, path


@pytest.mark.parametrize("is_copy", [False, True], ids=["written", "copied"])
def test_data_is_synced_before_commit_and_commit_before_copy(warehouse, synced_inodes, is_copy):
    warehouse.append_rows(STOCK, [{"valid_from": date(2025, 1, 1), "item_id": "a", "available": True}])
    if is_copy:
        copy_and_commit(warehouse, STOCK, date(2025, 1, 2), warehouse.list_files(STOCK), "replace_table")
    data_path = Path(warehouse.list_files(STOCK)[0].path)
    commit_path = get_commit_path(warehouse, 1 + is_copy, STOCK)
    copy_path = max(Path(warehouse.root.path, "_copies/stock").iterdir())
    expected_paths = [path for file in (data_path, commit_path, copy_path) for path in (file, file.parent)]
    assert_synced_in_order(synced_inodes, data_path.parents[1], *expected_paths)


def test_artifact_files_are_synced_before_manifest(warehouse, synced_inodes):
    name = Artifact({"a": np.zeros(1)}, {}, {}).save(warehouse.root, "model")
    directory = Path(warehouse.root.path, name)
    file_paths = [directory / "weights.safetensors", directory, directory / "manifest.json", directory]
    assert_synced_in_order(synced_inodes, directory.parent, *file_paths)


@with_each_damage
@pytest.mark.parametrize("version", [0, 2, 3], ids=["first", "middle", "last"])
def test_damaged_commit_is_reported_and_restored_exactly(warehouse, damage_file, version):
    append_events(warehouse, 1, 2, 3)
    path = get_commit_path(warehouse, version)
    expected_content = path.read_bytes()
    damage_file(path)
    assert_read_names_file(warehouse, path)
    warehouse.get_log(EVENTS).restore_files(is_deep=True)
    assert path.read_bytes() == expected_content


def test_writer_restores_commit_when_it_takes_lock(warehouse):
    append_events(warehouse, 1, 2)
    get_commit_path(warehouse, 2).write_bytes(b"")
    with warehouse.lock_tables(EVENTS):
        assert count_events(warehouse) == 2


@pytest.mark.parametrize("damage_name", DAMAGE_FUNCTIONS)
def test_damaged_commit_without_copy_is_reported_and_stops_vacuum(warehouse, damage_name):
    append_events(warehouse, 1, 2, 3)
    files = warehouse.list_files(EVENTS)
    shutil.rmtree(Path(warehouse.root.path, "_copies"))
    path = get_commit_path(warehouse, 2)
    DAMAGE_FUNCTIONS[damage_name](path)
    assert_read_names_file(warehouse, path)
    with pytest.raises(DamagedFileError):
        warehouse.vacuum_table(EVENTS, 0)
    assert all(file.exists() for file in files)


@with_each_damage
@pytest.mark.parametrize("pattern", ["*.checkpoint.parquet", "_last_checkpoint"])
def test_damaged_checkpoint_loses_no_rows(warehouse, damage_file, pattern):
    append_events(warehouse, 1, 2)
    warehouse.open_table(EVENTS).create_checkpoint()
    append_events(warehouse, 3)
    damage_file(next(get_commit_path(warehouse, 0).parent.glob(pattern)))
    try:
        assert count_events(warehouse) == 3
    except DamagedFileError as error:
        assert "checkpoint" in str(error).replace(warehouse.root.path, "")  # noqa: PT017
    warehouse.get_log(EVENTS).restore_files(is_deep=True)
    assert count_events(warehouse) == 3


@with_each_damage
def test_damaged_data_file_is_reported(warehouse, damage_file):
    append_events(warehouse, 1, 2)
    path = Path(warehouse.list_files(EVENTS)[1].path)
    damage_file(path)
    assert_read_names_file(warehouse, path)


def test_deleted_table_directory_is_reported(warehouse):
    append_events(warehouse, 1)
    (warehouse.root / EVENTS.name).delete()
    assert_read_names_file(warehouse, get_commit_path(warehouse, 0))


@with_each_damage
def test_damaged_state_file_is_reported_and_restored(warehouse, damage_file):
    state_file = StateFile("state.json")
    assert state_file.read_document(warehouse.root) is None
    state_file.write_document(warehouse.root, {"key": "a long value"})
    damage_file(Path(warehouse.root.path, "state.json"))
    with pytest.raises(DamagedFileError, match=r"state\.json is missing or damaged: run `hvacf repair"):
        state_file.read_document(warehouse.root)
    assert restore_state_files(warehouse.root) == ["state.json"]
    assert state_file.read_document(warehouse.root) == {"key": "a long value"}


def test_compaction_merges_files_that_are_adjacent_in_time(warehouse, monkeypatch):
    append_events(warehouse, 4_000, 1_000, 6_000, 3_000, 2_000, 5_000)
    monkeypatch.setattr(compaction, "TARGET_FILE_BYTES", warehouse.get_size_bytes(EVENTS) * 0.4)
    assert compaction.compact_table(warehouse, EVENTS) == 6
    bounds = sorted(entry.time_bounds for entry in warehouse.read_log_entries(EVENTS))
    assert bounds == [(1_000, 2_999), (3_000, 4_999), (5_000, 6_999)]
    assert count_events(warehouse) == 6
