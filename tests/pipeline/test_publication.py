"""Consecutive runs: backfills, the gate, publication, rollback and maintenance."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import hvacf
from hvacf.pipeline.runner import republish_recommendations
from tests.pipeline.conftest import NIGHTLY_DATES, NIGHTLY_SETTINGS
from tests.support import create_context, invoke_cli, read_recommendations, read_table, write_file

FIRST_DATE, SECOND_DATE, LAST_DATE = NIGHTLY_DATES
SETTING_OPTIONS = [f"--set={setting}" for setting in NIGHTLY_SETTINGS]


@pytest.fixture
def warehouse(nightly_warehouse, tmp_path):
    """A copy that a test may modify."""
    return shutil.copytree(nightly_warehouse, tmp_path / "w")


def read_current_recommendations(warehouse):
    rows = read_table(warehouse, "recommendations_current", "user_id", "rank")
    assert len(rows)
    return rows


def read_model_version(warehouse, run_date):
    (version,) = set(read_recommendations(warehouse, run_date).model_version)
    return version


@pytest.mark.slow
def test_backfill_equals_nightly_runs(nightly_warehouse, synthetic_dataset, tmp_path):
    warehouse = tmp_path / "w"
    events_file = write_file(tmp_path / "events.csv", synthetic_dataset.interactions)
    date_options = ["--from", FIRST_DATE, "--to", LAST_DATE]
    invoke_cli("backfill", *date_options, "--interactions", events_file, "--warehouse", warehouse, *SETTING_OPTIONS)
    assert len({read_model_version(nightly_warehouse, run_date) for run_date in NIGHTLY_DATES}) == 3
    for run_date in NIGHTLY_DATES:
        assert read_recommendations(warehouse, run_date).equals(read_recommendations(nightly_warehouse, run_date))
    assert read_current_recommendations(warehouse).equals(read_recommendations(nightly_warehouse, LAST_DATE))


def test_backfill_of_older_dates_keeps_live_run_and_obeys_retrain_interval(warehouse, nightly_warehouse):
    date_options = ["--from=2025-04-20", "--to=2025-04-21"]
    invoke_cli("backfill", *date_options, "--retrain-every=2", "--warehouse", warehouse, *SETTING_OPTIONS)
    assert read_model_version(warehouse, "2025-04-20") == read_model_version(warehouse, "2025-04-21")
    assert read_model_version(warehouse, "2025-04-21").startswith("2025-04-20")
    assert read_current_recommendations(warehouse).equals(read_current_recommendations(nightly_warehouse))
    assert hvacf.load(warehouse).version == read_model_version(nightly_warehouse, LAST_DATE)
    assert json.loads((warehouse / "summaries/2025-04-21.json").read_text())["score"]["went_live"] is False


def test_refused_model_serves_only_between_promotion_and_rollback(warehouse, synthetic_dataset, tmp_path, capsys):
    live_version = hvacf.load(warehouse).version
    generator = np.random.default_rng(0)
    random_events = {
        "user_id": generator.choice(synthetic_dataset.users.user_id, 1500),
        "item_id": generator.choice(synthetic_dataset.items.item_id, 1500),
        "timestamp": "2025-04-30 12:00",
    }
    events_file = write_file(tmp_path / "random.csv", pd.DataFrame(random_events))
    invoke_cli("run", "--interactions", events_file, "--warehouse", warehouse, *SETTING_OPTIONS)
    (refused_version,) = (directory.name for directory in warehouse.glob("models/2025-05-01-*"))
    assert f"WARNING: the gate refused {refused_version}" in capsys.readouterr().out
    assert read_model_version(warehouse, "2025-05-01") == live_version
    assert hvacf.load(warehouse).version == live_version
    rows_before_promotion = read_current_recommendations(warehouse)

    invoke_cli("models", "promote", refused_version, "--warehouse", warehouse, *SETTING_OPTIONS)
    assert set(read_current_recommendations(warehouse).model_version) == {refused_version}
    assert hvacf.load(warehouse).version == refused_version

    invoke_cli("models", "rollback", "--warehouse", warehouse)
    assert read_current_recommendations(warehouse).equals(rows_before_promotion)
    assert read_recommendations(warehouse, "2025-05-01").equals(rows_before_promotion)
    capsys.readouterr()
    invoke_cli("models", "list", "--warehouse", warehouse)
    listed_models = [line.split()[:2] for line in capsys.readouterr().out.splitlines() if "hvacf-plus" in line]
    assert listed_models[0] == [refused_version, "withdrawn"]
    assert listed_models[1] == [live_version, "live"]


def test_lists_that_fail_publication_check_do_not_go_live(warehouse, nightly_warehouse, tmp_path):
    stock_file = write_file(tmp_path / "stock.csv", "item_id\n0001\n0002\n")
    with pytest.raises(hvacf.HvacfError, match=r"did not go live.*publish\.min_length_share"):
        republish_recommendations(create_context(warehouse, LAST_DATE, *NIGHTLY_SETTINGS), stock_file)
    assert read_current_recommendations(warehouse).equals(read_current_recommendations(nightly_warehouse))
    assert len(hvacf.load(warehouse).recommend("c0001")) == 10


def test_maintenance_keeps_live_and_restorable_runs(warehouse, nightly_warehouse):
    options = ["--set=maintenance={keep_models=2, keep_triplet_days=0, vacuum_hours=0}", "--warehouse", warehouse]
    invoke_cli("maintain", *options)
    assert sorted(directory.name[:10] for directory in warehouse.glob("models/*")) == [SECOND_DATE, LAST_DATE]
    assert {file.parent.name for file in warehouse.glob("triplets/run_date*/*.parquet")} == {f"run_date={LAST_DATE}"}
    assert read_table(warehouse, "recommendations").run_date.nunique() == 3
    assert hvacf.load(warehouse).recommend("c0001") == hvacf.load(nightly_warehouse).recommend("c0001")

    invoke_cli("maintain", *options, "--set=maintenance.keep_list_days=0")
    assert read_table(warehouse, "recommendations").run_date.nunique() == 1
    invoke_cli("models", "rollback", "--warehouse", warehouse)
    assert read_current_recommendations(warehouse).equals(read_recommendations(nightly_warehouse, SECOND_DATE))
    republish_recommendations(create_context(warehouse, LAST_DATE, *NIGHTLY_SETTINGS))
    expected_version = read_model_version(nightly_warehouse, SECOND_DATE)
    assert set(read_current_recommendations(warehouse).model_version) == {expected_version}
