import logging
import re
from datetime import date
from unittest.mock import Mock

import pytest

from hvacf import HvacfError
from hvacf.pipeline import context as context_module
from hvacf.pipeline.ingest.stage import run_ingest
from hvacf.pipeline.triplets import run_triplets
from hvacf.sources.paths import InputPaths
from hvacf.warehouse.registry.stage_log import read_run_summary
from tests.support import create_context, read_table, write_file

pytestmark = pytest.mark.usefixtures("spark")


@pytest.fixture
def paths(tmp_path):
    return InputPaths(
        write_file(tmp_path / "events.csv", "user_id,item_id,timestamp\na,1,2024-03-01\nb,2,2024-03-02\n")
    )


def test_stages_log_start_duration_and_row_counts(tmp_path, paths, caplog):
    caplog.set_level(logging.INFO, "hvacf.pipeline.stage")
    context = create_context(tmp_path / "w")
    run_ingest(context, paths)
    run_triplets(context)
    ingest_start, ingest_end, triplets_start, triplets_end = caplog.messages
    assert ingest_start == "ingest started for the default date"
    assert re.match(r"ingest finished for 2024-03-03 in \d+\.\d s: interactions: 2 rows", ingest_end)
    assert triplets_start == "triplets started for 2024-03-03"
    assert re.match(r"triplets finished for 2024-03-03 in \d+\.\d s: 2 purchases", triplets_end)


def test_stage_resolves_default_date_once_and_records_its_result(tmp_path, paths, monkeypatch):
    context = create_context(tmp_path / "w")
    ingest_result = run_ingest(context, paths)
    read_time_range = Mock(wraps=context_module.read_event_time_range)
    monkeypatch.setattr(context_module, "read_event_time_range", read_time_range)
    triplets_result = run_triplets(context)
    assert read_time_range.call_count == 1
    assert triplets_result.duration_seconds > 0
    summary = read_run_summary(context.warehouse, date(2024, 3, 3))
    assert summary.ingest.model_dump() == ingest_result.model_dump()
    assert summary.triplets.model_dump() == triplets_result.model_dump()


def test_failed_stage_is_not_recorded(tmp_path, paths):
    run_ingest(create_context(tmp_path / "w"), paths)
    with pytest.raises(HvacfError, match="no events before 2024-01-01"):
        run_triplets(create_context(tmp_path / "w", "2024-01-01"))
    assert read_table(tmp_path / "w", "stage_log").stage.tolist() == ["ingest"]
