from datetime import date

import pytest

from hvacf import HvacfError
from hvacf.pipeline.ingest.batches import read_batches
from hvacf.pipeline.ingest.stage import run_ingest
from hvacf.pipeline.operations.maintain import _expire_batches
from hvacf.pipeline.operations.retract import retract_batch
from hvacf.sources.paths import InputPaths
from hvacf.warehouse.tables import EVENTS
from tests.support import create_context, invoke_cli, read_table, write_file

pytestmark = pytest.mark.usefixtures("spark")
USER_ID = "private-user"


def ingest_events(directory, file_name, item_ids):
    """Add a file with one event for each of `item_ids` to the export directory, ingest all files, return its path."""
    rows = "".join(f"{USER_ID},{item_id},2024-03-01\n" for item_id in item_ids)
    path = write_file(directory / "exports" / file_name, "user_id,item_id,timestamp\n" + rows)
    run_ingest(create_context(directory / "w"), InputPaths(str(directory / "exports")))
    return path


def read_item_ids(directory):
    return read_table(directory / "w", "events", "item_id").item_id.tolist()


def test_retract_keeps_events_that_another_batch_contains(tmp_path, capsys):
    ingest_events(tmp_path, "1.csv", ["a", "b"])
    retracted_path = ingest_events(tmp_path, "2.csv", ["b", "c", "d"])
    ingest_events(tmp_path, "3.csv", ["d", "e"])
    context = create_context(tmp_path / "w")

    invoke_cli("retract", "--warehouse", tmp_path / "w")
    assert read_batches(context.warehouse)[1].batch_id in capsys.readouterr().out
    invoke_cli("retract", retracted_path, "--warehouse", tmp_path / "w")
    assert read_item_ids(tmp_path) == ["a", "b", "d", "e"]
    assert retract_batch(context, "3.csv") == 2
    assert read_item_ids(tmp_path) == ["a", "b"]
    with pytest.raises(HvacfError, match=r"no loaded batch is 2\.csv"):
        retract_batch(context, "2.csv")
    _expire_batches(context.warehouse, date(2200, 1, 1))
    with pytest.raises(HvacfError, match="keep_batch_days"):
        retract_batch(context, "1.csv")


def test_retract_rewrites_only_affected_files_in_one_commit(tmp_path):
    context = create_context(tmp_path / "w")
    warehouse = context.warehouse
    ingest_events(tmp_path, "1.csv", ["a"])
    ingest_events(tmp_path, "2.csv", ["b"])
    warehouse.open_table(EVENTS).optimize.compact()
    (shared_file,) = warehouse.list_files(EVENTS)
    ingest_events(tmp_path, "3.csv", ["c"])
    (unaffected_file,) = set(warehouse.list_files(EVENTS)) - {shared_file}
    initial_version = warehouse.open_table(EVENTS).version()

    assert retract_batch(context, "2.csv") == 1

    assert read_item_ids(tmp_path) == ["a", "c"]
    assert shared_file not in warehouse.list_files(EVENTS)
    assert unaffected_file in warehouse.list_files(EVENTS)
    assert warehouse.open_table(EVENTS).version() == initial_version + 1
    delta_log = "".join(path.read_text() for path in (tmp_path / "w").glob("*/_delta_log/*.json"))
    assert shared_file.name in delta_log
    assert USER_ID not in delta_log


def test_retract_handles_batch_without_own_events_and_last_batch(tmp_path):
    ingest_events(tmp_path, "1.csv", ["a", "b"])
    ingest_events(tmp_path, "2.csv", ["a"])
    context = create_context(tmp_path / "w")
    assert retract_batch(context, "2.csv") == 0
    assert retract_batch(context, "1.csv") == 2
    assert context.warehouse.list_files(EVENTS) == []
    assert read_batches(context.warehouse) == []
