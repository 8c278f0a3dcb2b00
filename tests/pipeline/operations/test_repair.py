import shutil
from datetime import date
from pathlib import Path

import pytest

import hvacf
from hvacf.warehouse.tables import EVENTS, RUNS, STOCK
from hvacf.warehouse.warehouse import Warehouse
from tests.support import invoke_cli, invoke_failing_cli, read_table, write_file

EVENT_COUNT = 24


@pytest.fixture(scope="module")
def input_files(tmp_path_factory):
    """Two days of events. The first has a duplicate row, so it has fewer stored events than rows."""
    directory = tmp_path_factory.mktemp("inputs")
    files = []
    for day in (1, 2):
        rows = [f"u{index},i{(index + day) % 5},2025-03-0{day} 10:00:00\n" for index in range(EVENT_COUNT // 2)]
        duplicate_row = rows[0] if day == 1 else ""
        files.append(write_file(directory / f"{day}.csv", f"user_id,item_id,timestamp\n{''.join(rows)}{duplicate_row}"))
    return files


@pytest.fixture(scope="module")
def published_directory(spark, tmp_path_factory, input_files):
    directory = tmp_path_factory.mktemp("published") / "w"
    invoke_cli("ingest", "--warehouse", directory, "--interactions", input_files[0])
    invoke_cli("run", "--warehouse", directory, "--interactions", input_files[1], "--set=model.name=trending")
    return directory


@pytest.fixture
def directory(published_directory, tmp_path):
    return Path(shutil.copytree(published_directory, tmp_path / "w"))


def get_last_commit(directory, table=EVENTS):
    return max((directory / table.name / "_delta_log").glob("*.json"))


def get_newest_event_file(directory):
    entries = Warehouse.from_uri(str(directory)).read_log_entries(EVENTS)
    return Path(max(entries, key=lambda entry: entry.time_bounds).file.path)


def truncate_commit(directory):
    get_last_commit(directory).write_bytes(b"")


def truncate_commit_without_copy(directory):
    truncate_commit(directory)
    shutil.rmtree(directory / "_copies")


def delete_commit_without_copy(directory):
    get_last_commit(directory).unlink()
    shutil.rmtree(directory / "_copies")


def delete_data_file(directory):
    get_newest_event_file(directory).unlink()


@pytest.mark.parametrize(
    "damage_events", [truncate_commit, truncate_commit_without_copy, delete_commit_without_copy, delete_data_file]
)
def test_damaged_events_are_detected_and_reload_repairs_them(directory, input_files, damage_events):
    expected_recommendations = hvacf.load(directory).recommend("u1")
    damage_events(directory)
    with pytest.raises(hvacf.HvacfError, match=r"table events: .* is missing or damaged: .*hvacf repair"):
        hvacf.load(directory).recommend("u1")
    invoke_cli("ingest", "--warehouse", directory, "--interactions", input_files[1])
    assert len(read_table(directory, "events")) == EVENT_COUNT
    assert hvacf.load(directory).recommend("u1") == expected_recommendations


def test_stages_stop_until_lost_events_are_reloaded_or_given_up(directory, input_files, capsys):
    delete_data_file(directory)
    ingest_failure = invoke_failing_cli("ingest", "--warehouse", directory, "--interactions", input_files[0])
    assert f"events of {input_files[1]} were lost" in ingest_failure.message
    assert invoke_failing_cli("score", "--warehouse", directory).message == ingest_failure.message

    invoke_cli("repair", "--warehouse", directory)
    assert input_files[1] in capsys.readouterr().out
    invoke_cli("triplets", "--warehouse", directory)
    invoke_cli("ingest", "--warehouse", directory, "--interactions", input_files[1])
    assert len(read_table(directory, "events")) == EVENT_COUNT


def test_maintain_deletes_nothing_while_log_is_damaged(directory):
    truncate_commit_without_copy(directory)
    expected_files = set(directory.rglob("*.parquet"))
    failure = invoke_failing_cli("maintain", "--warehouse", directory, "--set=maintenance.vacuum_hours=0")
    assert f"table events: {get_last_commit(directory)} is missing or damaged" in failure.message
    assert set(directory.rglob("*.parquet")) == expected_files


@pytest.mark.parametrize(
    ("name", "has_copy"),
    [("warehouse.json", True), ("warehouse.json", False), ("purged.json", False), ("settings.json", True)],
)
def test_empty_state_file_is_named_and_repaired(directory, name, has_copy):
    (directory / name).write_bytes(b"")
    if not has_copy:
        shutil.rmtree(directory / "_copies")
    failure = invoke_failing_cli("maintain", "--warehouse", directory)
    assert failure.message.startswith(f"error: {directory / name} is missing or damaged: run `hvacf repair")
    invoke_cli("repair", "--warehouse", directory)
    invoke_cli("maintain", "--warehouse", directory)


def test_run_replaces_lost_derived_files_after_repair(directory, input_files, capsys):
    expected_recommendations = hvacf.load(directory).recommend("u1")
    for pattern in ("triplets/*/*.parquet", "recommendations*/*/*.parquet", "runs/*.parquet", "models/*/weights*"):
        for path in directory.glob(pattern):
            path.write_bytes(b"")
    invoke_cli("repair", "--warehouse", directory)
    assert "lost the model" in capsys.readouterr().out
    invoke_cli("run", "--warehouse", directory, "--interactions", input_files[1], "--set=model.name=trending")
    assert hvacf.load(directory).recommend("u1") == expected_recommendations
    invoke_cli("repair", "--warehouse", directory)
    assert capsys.readouterr().out.endswith("No damage found\n")


def test_lost_middle_commit_duplicates_no_rows(directory):
    warehouse = Warehouse.from_uri(str(directory))
    for _ in range(2):
        warehouse.overwrite_rows(RUNS, warehouse.open_dataset(RUNS).to_table())
    shutil.rmtree(directory / "_copies")
    for version in (0, 2):
        warehouse.get_log(RUNS).get_commit_file(version).delete()
    invoke_cli("repair", "--warehouse", directory)
    assert len(read_table(directory, "runs")) == 1


def test_maintain_prunes_snapshots_and_refuses_pruned_dates(directory, capsys):
    warehouse = Warehouse.from_uri(str(directory))
    dates = [date(2025, 1, 1), date(2025, 1, 10), date(2025, 1, 20), date(2025, 2, 20), date(2025, 4, 1)]
    warehouse.append_rows(STOCK, [{"valid_from": day, "item_id": "i0", "available": True} for day in dates])
    invoke_cli("maintain", "--warehouse", directory)
    assert "2 snapshots pruned" in capsys.readouterr().out
    assert warehouse.list_dates(STOCK) == dates[2:]
    assert warehouse.get_snapshot_date(STOCK, date(2025, 2, 1)) == dates[2]
    with pytest.raises(hvacf.HvacfError, match="stock snapshot of 2025-01-10, which applies to 2025-01-15, was pruned"):
        warehouse.pin_versions(warehouse.get_versions(STOCK)).read_snapshot(STOCK, date(2025, 1, 15))
