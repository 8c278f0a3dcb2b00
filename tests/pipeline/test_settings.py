"""The settings that a warehouse remembers. The features stage without images stores them without starting Spark."""

from dataclasses import replace

import pytest

from hvacf.pipeline.features import run_features
from hvacf.pipeline.spark.session import OWNER_KEY
from hvacf.sources.paths import InputPaths
from tests.support import create_context, invoke_cli, invoke_failing_cli, read_table, write_file

RUN_DATE = "2025-03-01"
EVENTS = "user_id,item_id,timestamp\nu,a,2025-02-01 12:00\nu,b,2025-02-02 12:00\n"


@pytest.fixture
def warehouse(tmp_path):
    return tmp_path / "w"


def run_stage(warehouse, *options):
    invoke_cli("features", "--warehouse", warehouse, "--date", RUN_DATE, *options)


def read_settings(warehouse):
    return create_context(warehouse).settings


def test_command_without_config_uses_remembered_settings(warehouse, tmp_path):
    config = 'timezone = "Asia/Tokyo"\ninput.columns.user_id = "who"\ndata.k_core = 2\nrules.block = ["a"]'
    run_stage(warehouse, "--config", write_file(tmp_path / "shop.toml", config))
    run_stage(warehouse)
    settings = read_settings(warehouse)
    assert settings.timezone == "Asia/Tokyo"
    assert settings.input.columns == {"user_id": ["who"]}
    assert settings.data.k_core == 2
    assert settings.rules.block == ["a"]


def test_thresholds_and_other_sections_are_not_remembered(warehouse):
    run_stage(warehouse, "--set=input.max_rejected_share=1", "--set=input.scheduled=true", "--set=score.k=5")
    settings = read_settings(warehouse)
    assert settings.input.max_rejected_share == 0.01
    assert not settings.input.scheduled
    assert settings.score.k == 100


def test_override_changes_only_its_key(warehouse):
    run_stage(warehouse, '--set=rules.block=["a"]', "--set=rules.max_per.brand=2")
    run_stage(warehouse, "--set=rules.max_per.colour=3")
    rules = read_settings(warehouse).rules
    assert rules.block == ["a"]
    assert rules.max_per == {"brand": 2, "colour": 3}


def test_empty_override_clears_remembered_value(warehouse):
    run_stage(warehouse, "--set=rules.block_file=recalled.txt", "--set=rules.max_per.brand=2")
    run_stage(warehouse, "--set=rules.block_file=", "--set=rules.max_per={}")
    rules = read_settings(warehouse).rules
    assert rules.block_file is None
    assert rules.max_per == {}


def test_config_file_replaces_remembered_settings_and_reports_changes(warehouse, tmp_path, capsys):
    run_stage(warehouse, '--set=rules.block=["a"]', "--set=data.k_core=2")
    capsys.readouterr()
    run_stage(warehouse, "--config", write_file(tmp_path / "shop.toml", "data.k_core = 2"))
    output = capsys.readouterr().out
    assert read_settings(warehouse).rules.block == []
    assert 'setting rules.block: ["a"] -> []' in output
    assert "k_core" not in output


def test_relative_block_file_is_remembered_as_absolute_path(warehouse, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_stage(warehouse, "--set=rules.block_file=recalled.txt")
    assert read_settings(warehouse).rules.block_file == str(tmp_path / "recalled.txt")


def test_failed_stage_and_read_only_command_store_nothing(warehouse):
    run_stage(warehouse, '--set=rules.block=["a"]')
    failure = invoke_failing_cli("gate", "--warehouse", warehouse, "--date", RUN_DATE, "--set=rules.block=[]")
    invoke_cli("models", "list", "--warehouse", warehouse, "--set=rules.block=[]")
    assert failure.exit_code == 1
    assert read_settings(warehouse).rules.block == ["a"]


def test_running_command_keeps_block_that_another_command_stored(warehouse):
    context = create_context(warehouse, RUN_DATE)
    assert context.settings.rules.block == []
    run_stage(warehouse, '--set=rules.block=["a"]')
    run_features(context, InputPaths())
    assert read_settings(warehouse).rules.block == ["a"]
    assert replace(context).settings.rules.block == ["a"]


def test_config_show_prints_value_and_source(warehouse, capsys):
    run_stage(warehouse, '--set=rules.block=["a"]')
    capsys.readouterr()
    invoke_cli("config", "show", "--warehouse", warehouse, "--set=score.k=5", "--set=spark.conf.'a.secret'=hunter2")
    output = capsys.readouterr().out
    assert 'rules.block = ["a"]  # warehouse' in output.splitlines()
    assert "score.k = 5  # --set" in output.splitlines()
    assert 'timezone = "UTC"  # default' in output.splitlines()
    assert "hunter2" not in output


def test_reload_without_timezone_does_not_duplicate_events(spark, warehouse, tmp_path):
    options = ["--warehouse", warehouse, "--interactions", write_file(tmp_path / "events.csv", EVENTS)]
    invoke_cli("ingest", *options, "--set=timezone=Asia/Tokyo")
    invoke_cli("ingest", *options)
    assert len(read_table(warehouse, "events")) == 2

    failure = invoke_failing_cli("ingest", *options, "--config", write_file(tmp_path / "shop.toml", "seed = 1"))
    assert failure.exit_code == 1
    assert "were read in Asia/Tokyo" in failure.message
    assert len(read_table(warehouse, "events")) == 2
    run_stage(warehouse, "--set=timezone=Japan")  # another name of the same zone


def test_callers_spark_session_keeps_its_configuration(spark, warehouse, tmp_path):
    spark.conf.unset(OWNER_KEY)  # as if an application had started it
    try:
        spark.conf.set("spark.sql.session.timeZone", "America/New_York")
        expected_conf = spark.conf.getAll
        events = write_file(tmp_path / "events.csv", EVENTS)
        invoke_cli("ingest", "--warehouse", warehouse, "--interactions", events, "--set=timezone=Asia/Tokyo")
        assert spark.conf.getAll == expected_conf
    finally:
        spark.conf.set(OWNER_KEY, True)
    assert read_table(warehouse, "events").timestamp.min().isoformat() == "2025-02-01T03:00:00+00:00"
