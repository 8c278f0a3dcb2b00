"""The columns and manifest keys of format version 1, which must not follow the names of Python fields."""

from datetime import date
from types import SimpleNamespace

from hvacf.warehouse.registry.artifact import read_manifest
from hvacf.warehouse.registry.model_log import GateDecision, ModelStatus, read_decisions, record_decision
from hvacf.warehouse.registry.models import SavedModel, get_model_directory
from hvacf.warehouse.registry.runs import RunRecord, commit_run, read_runs
from hvacf.warehouse.tables import MODEL_LOG, RUNS

RUN_DATE = date(2025, 5, 1)


def test_run_record_columns(warehouse):
    run = RunRecord(RUN_DATE, "model", "index", {"events": 3}, 7, 9.5, 0.25, "(10,)", True, {"k": 10})
    commit_run(warehouse, run)

    (row,) = warehouse.open_dataset(RUNS).to_table().drop_columns("published_at").to_pylist()
    assert row == {
        "number": 0,
        "run_date": RUN_DATE,
        "model_version": "model",
        "shelf": "index",
        "table_versions": '{"events": 3}',
        "customers": 7,
        "mean_length": 9.5,
        "fallback_share": 0.25,
        "length_settings": "(10,)",
        "went_live": True,
        "score_settings": '{"k": 10}',
    }
    assert read_runs(warehouse) == [run]


def test_gate_decision_columns(warehouse):
    decision = GateDecision("model", RUN_DATE, ModelStatus.APPROVED, "the first model", 2.0, 0.5)
    record_decision(warehouse, decision)

    (row,) = warehouse.open_dataset(MODEL_LOG).to_table().to_pylist()
    assert row == {
        "number": 0,
        "model_version": "model",
        "run_date": RUN_DATE,
        "status": "approved",
        "reason": "the first model",
        "lift": 2.0,
        "lift_error": 0.5,
    }
    assert read_decisions(warehouse) == [decision]


def test_saved_model_manifest_keys(warehouse):
    embedder = SimpleNamespace(kind="plus", arrays={}, tables={})
    version = SavedModel(embedder, 7.0, "style_id", "inception", "hvacf-plus").save(warehouse, RUN_DATE, {"epochs": 2})

    manifest = read_manifest(get_model_directory(warehouse, version))
    del manifest["checksums"]
    assert manifest == {
        "format_version": 2,
        "embedder": "plus",
        "half_life": 7.0,
        "product_column": "style_id",
        "encoder": "inception",
        "name": "hvacf-plus",
        "run_date": "2025-05-01",
        "epochs": 2,
    }
