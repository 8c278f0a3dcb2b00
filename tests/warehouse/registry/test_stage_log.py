"""Stage results keep the JSON of format version 1. `summary_format_1.json` is a demo run of hvacf 0.1.0, rounded."""

import json
import math
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from hvacf.warehouse.registry.stage_log import read_run_summary, read_stage_results, record_stage
from hvacf.warehouse.registry.stage_results import (
    FeaturesResult,
    GateResult,
    IngestResult,
    InputCounts,
    ScoreResult,
    TrainResult,
    TripletsResult,
)
from hvacf.warehouse.tables import STAGE_LOG

SUMMARY = json.loads(Path(__file__).with_name("summary_format_1.json").read_text())
RUN_DATE = date(2025, 5, 1)
RESULT_CLASSES = {
    "ingest": IngestResult,
    "features": FeaturesResult,
    "triplets": TripletsResult,
    "train": TrainResult,
    "gate": GateResult,
    "score": ScoreResult,
}


def append_details(warehouse, stage_name, details, run_date=RUN_DATE):
    row = {"run_date": run_date, "stage": stage_name, "finished_at": datetime.now(UTC), "details": json.dumps(details)}
    warehouse.append_rows(STAGE_LOG, [row])


def read_last_row(warehouse):
    return warehouse.open_dataset(STAGE_LOG).to_table().sort_by("finished_at").to_pylist()[-1]


def to_canonical_json(value):
    """Unlike dictionaries, the texts differ between 1 and 1.0, and are equal for NaN."""
    return json.dumps(value, sort_keys=True)


@pytest.mark.parametrize(
    ("stage_name", "changes"),
    [
        *[(stage_name, {}) for stage_name in RESULT_CLASSES],
        ("ingest", {"interactions": {"rows": 9, "rejects": 1, "left out": 2, "new": 0}}),
        ("ingest", {"stock": {"rows": 0, "rejects": 0}}),
        ("features", {"skipped": {"damaged": 2}}),
        ("triplets", {"data": {"k_core": 5, "validation_share": 0.2, "product_column": "style_id"}}),
        ("train", {"validation": None, "warm_started": {"final": "2025-04-30-hvacf-plus-0123456789"}}),
        ("train", {"validation": SUMMARY["train"]["validation"] | {"lift": None}}),
        ("train", {"losses": [math.inf, math.nan]}),
        ("score", {"went_live": False, "faults": ["a failed check"], "later_snapshots": {"items": "2025-06-01"}}),
    ],
)
def test_stored_details_round_trip(warehouse, stage_name, changes):
    details = SUMMARY[stage_name] | changes
    append_details(warehouse, stage_name, details)
    record_stage(warehouse, RUN_DATE, read_stage_results(warehouse, RESULT_CLASSES[stage_name])[RUN_DATE])

    row = read_last_row(warehouse)
    assert warehouse.open_dataset(STAGE_LOG).count_rows() == 2
    assert row["stage"] == stage_name
    assert to_canonical_json(json.loads(row["details"])) == to_canonical_json(details)


def test_run_summary_round_trips_in_stage_order(warehouse):
    for stage_name in reversed(RESULT_CLASSES):
        append_details(warehouse, stage_name, SUMMARY[stage_name])
    summary = read_run_summary(warehouse, RUN_DATE)
    assert to_canonical_json(summary.model_dump(mode="json")) == to_canonical_json(SUMMARY)
    assert [result.stage_name for result in summary.results] == list(RESULT_CLASSES)


def test_run_summary_omits_other_dates_and_unfinished_stages(warehouse):
    assert read_run_summary(warehouse, RUN_DATE).results == []
    append_details(warehouse, "gate", SUMMARY["gate"])
    append_details(warehouse, "score", SUMMARY["score"], date(2025, 5, 2))
    summary = read_run_summary(warehouse, RUN_DATE)
    assert summary.model_dump(mode="json") == {"run_date": "2025-05-01", "gate": SUMMARY["gate"]}


def test_ingest_results_of_one_date_are_merged_by_input(warehouse):
    items = {"rows": 5, "rejects": 0}
    users = {"rows": 7, "rejects": 0}
    interactions = {"rows": 9, "rejects": 1, "left out": 2, "new": 6}
    append_details(warehouse, "ingest", {"interactions": interactions, "items": items, "seconds": 1.0})
    append_details(warehouse, "ingest", {"users": users, "seconds": 2.0})
    counts = InputCounts(row_count=3, reject_count=0, new_count=3)
    record_stage(warehouse, RUN_DATE, IngestResult(interactions=counts, duration_seconds=3.0))

    expected = {"interactions": {"rows": 3, "rejects": 0, "new": 3}, "items": items, "users": users, "seconds": 3.0}
    assert read_stage_results(warehouse, IngestResult)[RUN_DATE].model_dump(mode="json") == expected
    assert read_run_summary(warehouse, RUN_DATE).model_dump(mode="json")["ingest"] == expected


def test_training_without_validation_clears_earlier_validation(warehouse):
    append_details(warehouse, "train", SUMMARY["train"])
    record_stage(warehouse, RUN_DATE, TrainResult.model_validate(SUMMARY["train"] | {"validation": None}))
    assert read_stage_results(warehouse, TrainResult)[RUN_DATE].validation is None
