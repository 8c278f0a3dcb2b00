"""A warehouse written by commit 7c97e0c, in format version 1, keeps working. `create_archive.py` describes it."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import hvacf
from tests.support import invoke_cli, invoke_failing_cli, read_recommendations, read_table

FORGOTTEN_USER = "u000"


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """The working directory, with the archive's inputs, settings and warehouse."""
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.xz"), tmp_path, filter=tarfile.data_filter)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def warehouse(directory):
    return directory / "warehouse"


@pytest.fixture
def expected(directory):
    return json.loads((directory / "expected.json").read_text())


def run_hvacf(arguments):
    invoke_cli(*arguments.split(), "--warehouse=warehouse", "--config=settings.toml")


def read_current(warehouse):
    return read_table(warehouse, "recommendations_current", "user_id", "rank")


def read_summary(warehouse, run_date):
    return json.loads((warehouse / "summaries" / f"{run_date}.json").read_text())


def assert_same_results(actual, expected):
    """Compare ids exactly, and scores to within the rounding of another CPU."""
    assert [result[0] for result in actual] == [result[0] for result in expected]
    assert [result[1] for result in actual] == pytest.approx([result[1] for result in expected], rel=1e-4)


def test_load_returns_released_results(warehouse, expected):
    model = hvacf.load(warehouse)
    assert model.version == expected["version"]
    assert_same_results(model.recommend("u001", k=5), expected["recommend"])
    assert_same_results(model.similar_items("s02-red", k=3), expected["similar_items"])
    assert_same_results(model.ask("item:s02-red", only="kind=jeans", k=3), expected["ask"])
    assert model.explain("u001", "s04-blue").score == pytest.approx(expected["explain"], rel=1e-4)


def test_ask_command_returns_released_results(expected, capsys):
    invoke_cli("ask", "--warehouse=warehouse", "--like=item:s02-red", "--only=kind=jeans", "-k3", "--format=json")
    answers = json.loads(capsys.readouterr().out)
    assert_same_results([(answer["id"], answer["score"]) for answer in answers], expected["ask"])


def test_report_rewrites_the_same_summary(warehouse):
    released_summary = read_summary(warehouse, "2025-03-31")
    run_hvacf("report")
    assert read_summary(warehouse, "2025-03-31") == released_summary
    assert (warehouse / "reports" / "2025-03-31.html").exists()


def test_first_write_stores_live_models_settings_and_format_2(warehouse):
    invoke_cli("features", "--warehouse=warehouse")
    assert json.loads((warehouse / "settings.json").read_text()) == {
        "timezone": "Asia/Tokyo",
        "data": {"product_column": "style_id"},
        "rules": {"block": ["s00-red"]},
    }
    assert json.loads((warehouse / "warehouse.json").read_text())["format_version"] == 2


def test_other_timezone_than_live_models_is_refused(directory):
    failure = invoke_failing_cli("features", "--warehouse=warehouse", "--set=timezone=UTC")
    assert failure.exit_code == 1
    assert "were read in Asia/Tokyo" in failure.message


def test_next_run_warm_starts_from_released_model(spark, warehouse, expected):
    run_hvacf("run --date=2025-04-01 --interactions=early.csv --set=train.warm_start=true")
    summary = read_summary(warehouse, "2025-04-01")
    assert summary["ingest"]["interactions"]["new"] == 0
    assert summary["train"]["warm_started"]["final"] == expected["version"]
    assert str(hvacf.load(warehouse).run_date) == "2025-04-01"
    assert FORGOTTEN_USER not in set(read_table(warehouse, "events").user_id)


def test_rollback_restores_hvacf_model_that_can_warm_start(spark, warehouse):
    previous_recommendations = read_recommendations(warehouse, "2025-03-30")
    run_hvacf("models rollback")
    previous_version = hvacf.load(warehouse).version
    assert previous_version.startswith("2025-03-30-hvacf-")
    pd.testing.assert_frame_equal(read_current(warehouse), previous_recommendations)

    run_hvacf("run --date=2025-04-01 --set=model.name=hvacf --set=train.warm_start=true")
    assert read_summary(warehouse, "2025-04-01")["train"]["warm_started"]["final"] == previous_version


def test_retract_keeps_events_that_another_batch_holds(spark, directory, warehouse):
    early_events = pd.read_csv(directory / "early.csv", on_bad_lines="skip")
    expected_count = (early_events.user_id != FORGOTTEN_USER).sum()
    assert len(read_table(warehouse, "events")) > expected_count
    run_hvacf("retract late.csv")
    assert len(read_table(warehouse, "events")) == expected_count


def test_maintain_keeps_live_model_and_rollback_target(spark, warehouse, expected):
    run_hvacf("maintain --set=maintenance.keep_models=2 --set=maintenance.vacuum_hours=0")
    assert sorted(path.name[:10] for path in warehouse.glob("models/*")) == ["2025-03-30", "2025-03-31"]
    assert_same_results(hvacf.load(warehouse).recommend("u001", k=5), expected["recommend"])
    run_hvacf("models rollback")
    assert hvacf.load(warehouse).version.startswith("2025-03-30-hvacf-")
