import json
from datetime import date

import pandas as pd
import pyarrow.parquet as pq
import pytest

import hvacf
from hvacf.pipeline.ingest.stage import run_ingest
from hvacf.pipeline.operations.forget import forget_users
from hvacf.pipeline.runner import run_pipeline
from hvacf.sources.paths import InputPaths
from hvacf.warehouse.tables import EVENTS
from tests.support import create_context, invoke_cli, read_table, write_file

pytestmark = pytest.mark.usefixtures("spark")

ERASED_ID = "erase-me-1"
ERASED_ID_WITH_SPACES = "erase me 2"
KEPT_ID = "c0003"
SETTINGS = ("train.epochs=1", "score.k=5")


def read_searchable_bytes(file):
    """Return the content of `file`, followed by its decoded values if it is Parquet."""
    content = file.read_bytes()
    if content.startswith(b"PAR1"):
        content += str(pq.ParquetFile(file).read().to_pydict()).encode()
    return content


def find_entries_containing(warehouse, text):
    """Return the names of the top-level entries of `warehouse` under which a file contains `text`."""
    return {
        file.relative_to(warehouse).parts[0]
        for file in warehouse.rglob("*")
        if file.is_file() and text.encode() in read_searchable_bytes(file)
    }


def write_events(file, user_ids):
    return InputPaths(write_file(file, pd.DataFrame({"user_id": user_ids, "item_id": "a", "timestamp": "2024-03-01"})))


@pytest.mark.slow
def test_forgotten_user_is_in_no_file_and_is_not_reloaded(synthetic_dataset, tmp_path):
    warehouse = tmp_path / "w"
    new_ids = {"c0001": ERASED_ID, "c0002": ERASED_ID_WITH_SPACES}
    events = synthetic_dataset.interactions.replace(new_ids)
    invalid_rows = f"{ERASED_ID},0001,soon\n{ERASED_ID_WITH_SPACES},x\n{KEPT_ID},0001,soon\n"
    paths = InputPaths(
        write_file(tmp_path / "events.csv", events.to_csv(index=False) + invalid_rows),
        users=write_file(tmp_path / "users.csv", synthetic_dataset.users.replace(new_ids)),
    )
    run_pipeline(create_context(warehouse, "2025-04-29", "model.name=hvacf", *SETTINGS), paths)
    run_pipeline(create_context(warehouse, "2025-04-30", "model.name=lightfm", *SETTINGS), paths)
    run_ingest(create_context(warehouse), InputPaths(write_file(tmp_path / "overlap.csv", events[100:])))
    write_file(warehouse / "checkpoints" / "2025-04-30" / "stale", ERASED_ID)
    expected_recommendations = hvacf.load(warehouse).recommend(KEPT_ID)
    expected_entries = {"events", "repeated_events", "rejects", "users", "models", "user_index"}
    assert find_entries_containing(warehouse, ERASED_ID) >= expected_entries

    ids_file = write_file(tmp_path / "ids.txt", ERASED_ID_WITH_SPACES)
    invoke_cli("forget", ERASED_ID, "--file", ids_file, "--warehouse", warehouse)
    assert not find_entries_containing(warehouse, ERASED_ID)
    assert not find_entries_containing(warehouse, ERASED_ID_WITH_SPACES)
    model = hvacf.load(warehouse)
    assert model.recommend(KEPT_ID) == expected_recommendations
    assert model.recommend(ERASED_ID)[0].source == "trending"
    assert read_table(warehouse, "recommendations_current").user_id.nunique() == len(synthetic_dataset.users) - 2
    assert read_table(warehouse, "rejects").text.dropna().tolist() == [f"{KEPT_ID},0001,soon"]
    assert [file.name for file in (warehouse / "reports").iterdir()] == ["2025-04-30.html"]

    invoke_cli("models", "rollback", "--warehouse", warehouse)
    assert hvacf.load(warehouse).run_date == date(2025, 4, 29)
    invoke_cli("maintain", "--warehouse", warehouse, "--set", "maintenance.vacuum_hours=0")
    assert hvacf.load(warehouse).recommend(KEPT_ID)[0].source == "model"
    run_pipeline(create_context(warehouse, "2025-05-01", *SETTINGS), paths)
    assert not find_entries_containing(warehouse, ERASED_ID)
    assert not find_entries_containing(warehouse, ERASED_ID_WITH_SPACES)


def test_only_files_with_erased_rows_are_rewritten(tmp_path):
    context = create_context(tmp_path / "w")
    run_ingest(context, write_events(tmp_path / "unaffected.csv", ["first", "second"]))
    unaffected_files = set(context.warehouse.list_files(EVENTS))
    run_ingest(context, write_events(tmp_path / "mixed.csv", [ERASED_ID, KEPT_ID]))
    run_ingest(context, write_events(tmp_path / "erased.csv", [ERASED_ID_WITH_SPACES]))
    version_before = context.warehouse.get_versions(EVENTS)["events"]

    result = forget_users(context, [ERASED_ID, ERASED_ID_WITH_SPACES])
    assert result.removed_row_counts == {"events": 2}
    assert read_table(tmp_path / "w", "events", "user_id").user_id.tolist() == [KEPT_ID, "first", "second"]
    assert unaffected_files < set(context.warehouse.list_files(EVENTS))
    history = context.warehouse.open_table(EVENTS).history()
    operations = [commit["operation"] for commit in history if commit["version"] > version_before]
    assert operations.count("WRITE") == 1


def test_key_from_environment_is_not_stored_and_is_required_later(tmp_path, monkeypatch):
    context = create_context(tmp_path / "w")
    paths = write_events(tmp_path / "events.csv", [ERASED_ID, KEPT_ID])
    run_ingest(context, paths)
    monkeypatch.setenv("HVACF_FORGET_KEY", "a secret")
    result = forget_users(context, [ERASED_ID, "unknown"])
    assert result.found_user_count == 1
    assert result.removed_row_counts == {"events": 1}
    assert result.report is None
    assert json.loads((tmp_path / "w" / "forgotten.json").read_text())["key"] is None
    assert run_ingest(context, paths).interactions.new_count == 0
    monkeypatch.delenv("HVACF_FORGET_KEY")
    with pytest.raises(hvacf.HvacfError, match="set HVACF_FORGET_KEY"):
        run_ingest(context, paths)
