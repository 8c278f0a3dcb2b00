"""Blocks, stock, dates and corrections through the command line, on a tiny shop with the trending model."""

import shutil
from dataclasses import replace
from datetime import date
from unittest.mock import Mock

import pytest

import hvacf
from hvacf.pipeline.gate import _read_comparable_decisions
from hvacf.pipeline.spark.tables import SparkTables
from hvacf.warehouse.registry.model_log import read_decisions, record_decision
from hvacf.warehouse.registry.runs import get_live_run
from hvacf.warehouse.tables import RUNS
from tests.support import create_context, invoke_cli, invoke_failing_cli, read_table, write_file

FIRST_DATE = date(2025, 3, 2)
SECOND_DATE = date(2025, 3, 3)
ITEM_IDS = [f"{index:04}" for index in range(12)]
USER_IDS = {f"u{index}" for index in range(6)}
K = 4
RUN_OPTIONS = ("--set=model.name=trending", "--set=gate.min_lift_share=0", f"--set=score.k={K}")
EVENTS_HEADER = "user_id,item_id,timestamp\n"


@pytest.fixture(scope="module")
def published_directory(spark, tmp_path_factory):
    """Two runs. The second file adds a guest, 20 users, and the best-selling item `bad`."""
    directory = tmp_path_factory.mktemp("corrections")
    rows_by_file = {
        "good.csv": [f"u{index % 6},{item_id},2025-03-01\n" for index, item_id in enumerate(ITEM_IDS)],
        "bad.csv": [",0001,2025-03-02\n", *(f"bot{index},bad,2025-03-02\n" for index in range(20))],
    }
    for file_name, rows in rows_by_file.items():
        events_file = write_file(directory / file_name, EVENTS_HEADER + "".join(rows))
        invoke_cli("run", "--interactions", events_file, "--warehouse", directory / "w", *RUN_OPTIONS)
    return directory


@pytest.fixture(autouse=True)
def warehouse(published_directory, tmp_path, monkeypatch):
    """A copy that a test may modify, in the working directory."""
    shutil.copytree(published_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "w"


def run_hvacf(*arguments):
    invoke_cli(*arguments, "--warehouse=w")


def get_error_message(*arguments):
    failure = invoke_failing_cli(*arguments, "--warehouse=w")
    assert failure.exit_code == 1
    return failure.message


def read_current():
    return read_table("w", "recommendations_current", "user_id", "rank")


def read_live_item_ids():
    """Return every item that the live tables or the Python API can list."""
    api_ids = {entry.item_id for entry in hvacf.load("w").recommend("new user", k=100)}
    return {*read_current().item_id, *read_table("w", "similar_items_current").similar_item_id, *api_ids}


def write_stock(path, sold_out_ids):
    rows = "".join(f"{item_id},{int(item_id not in sold_out_ids)}\n" for item_id in (*ITEM_IDS, "bad"))
    write_file(path, "item_id,quantity\n" + rows)


def test_guest_gets_no_list():
    assert read_current().user_id.notna().all()


def test_block_holds_through_stock_update_and_rollback(tmp_path, capsys):
    write_file(tmp_path / "shop.toml", "rules.block = ['0000', '7']")
    run_hvacf("score", "--config=shop.toml")
    assert "'7' (did you mean '0007'?)" in " ".join(capsys.readouterr().out.split())

    write_stock(tmp_path / f"stock/{SECOND_DATE}.csv", ["0001"])
    run_hvacf("score", "--stock=stock/{date}.csv", f"--date={SECOND_DATE}")
    assert read_live_item_ids() == {*ITEM_IDS[2:], "bad"}

    write_stock(tmp_path / "later.csv", ["0002"])
    run_hvacf("ingest", "--stock=later.csv", "--date=2025-03-05")
    run_hvacf("models", "rollback")
    assert hvacf.load("w").version.startswith(str(FIRST_DATE))
    assert read_live_item_ids() == set(ITEM_IDS[3:])
    assert set(read_current().groupby("user_id").size()) == {K}


def test_rollback_restores_valid_lists_without_spark_and_stores_settings(monkeypatch, capsys):
    monkeypatch.setattr(SparkTables, "from_context", Mock(side_effect=AssertionError))
    run_hvacf("models", "rollback", "--set=rules.block=['unknown']")
    assert "1 of 1 ids match no item" in capsys.readouterr().out
    assert set(read_current().run_date) == {FIRST_DATE}
    assert create_context("w").settings.rules.block == ["unknown"]
    assert create_context("w").run_date == SECOND_DATE


def test_failed_rollback_or_promotion_changes_no_decision():
    registry = create_context("w").warehouse
    expected_decisions = read_decisions(registry)
    block_option = f"--set=rules.block={[*ITEM_IDS, 'bad']}"
    assert "no item" in get_error_message("models", "rollback", block_option)
    assert "no item" in get_error_message("models", "promote", expected_decisions[0].model_version, block_option)
    assert read_decisions(registry) == expected_decisions
    assert hvacf.load("w").run_date == SECOND_DATE


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ("rules.block=['7', '3.0', 'BAD']", "'3.0' (did you mean '0003'?), '7' (did you mean '0007'?), 'BAD' (did you"),
        ("rules.block_file=empty.txt", "rules.block_file empty.txt has no ids"),
        ("rules={block=['0007'], block_file='wrong.txt'}", "rules.block_file wrong.txt: 1 of 1 ids match no item"),
    ],
)
@pytest.mark.parametrize("command", ["score", "train"])
def test_block_without_match_stops_command_and_is_not_stored(tmp_path, command, setting, expected_message):
    write_file(tmp_path / "empty.txt", "")
    write_file(tmp_path / "wrong.txt", "12\n")
    assert expected_message in get_error_message(command, f"--set={setting}")
    assert create_context("w").settings.rules == create_context("other").settings.rules


def test_run_with_unmatched_block_stops_before_training():
    message = get_error_message("run", "--interactions=good.csv", "--set=rules.block=['7']")
    assert "did you mean '0007'" in message
    assert read_table("w", "stage_log", "finished_at").stage.iloc[-1] == "ingest"
    assert create_context("w").settings.rules.block == []


def test_retraction_goes_live_and_last_retraction_unpublishes():
    run_hvacf("retract", "bad.csv", "--set=rules.block=['bad']")
    assert read_live_item_ids() == set(ITEM_IDS)
    assert "bad" not in set(read_table("w", "similar_items_current").item_id)
    assert set(read_current().run_date) == {SECOND_DATE}
    assert read_current().groupby("user_id").size().to_dict() == dict.fromkeys(USER_IDS, K)

    run_hvacf("run", "--interactions=good.csv", *RUN_OPTIONS)  # the block of the retracted item does not stop it
    assert hvacf.load("w").run_date == SECOND_DATE

    run_hvacf("retract", "good.csv")
    assert read_current().empty
    assert read_table("w", "similar_items_current").empty
    with pytest.raises(hvacf.HvacfError, match="no published lists"):
        hvacf.load("w")


def test_model_trained_on_retracted_batch_has_no_lift_to_compare():
    registry = create_context("w").warehouse
    for decision in read_decisions(registry):
        record_decision(registry, replace(decision, lift=9.0))
    run_hvacf("retract", "bad.csv")
    assert [decision.lift for decision in _read_comparable_decisions(registry, "successor")] == [9.0, None]


def test_replaced_customer_file_removes_lists_of_wrong_customers(tmp_path):
    expected_ids = set(read_current().user_id)
    write_file(tmp_path / "wrong.csv", "user_id\n" + "".join(f"wrong{index}\n" for index in range(100)))
    write_file(tmp_path / "right.csv", "user_id\nu0\n")
    for file_name in ("wrong.csv", "right.csv"):
        run_hvacf("ingest", "--users", file_name)
        run_hvacf("score", "--set=publish.max_fallback_rise=1")
    assert set(read_current().user_id) == expected_ids


def test_recall_of_most_items_goes_live():
    run_hvacf("score", f"--set=score.k={K}", f"--set=rules.block={ITEM_IDS}")
    assert read_live_item_ids() == {"bad"}


def test_truncated_stock_fails_despite_new_block_and_new_k(tmp_path):
    write_file(tmp_path / "stock.csv", "item_id\n0001\n")
    message = get_error_message("score", "--stock=stock.csv", "--set=rules.block=['bad']")
    assert "publish.min_length_share" in message
    assert len(read_live_item_ids()) == len(ITEM_IDS) + 1


def test_default_date_follows_live_date_and_older_date_says_why_it_is_not_live(capsys):
    run_hvacf("score", "--date=2025-03-09")
    assert create_context("w").run_date == date(2025, 3, 9)
    run_hvacf("score", f"--date={SECOND_DATE}")
    assert "the lists of 2025-03-09 stay live" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    "arguments",
    [
        *([command, "--date=2052-04-29"] for command in ("features", "triplets", "train", "gate", "score")),
        *([command, "--date=2052-04-29", "--interactions=good.csv"] for command in ("run", "ingest")),
        ["backfill", "--from=2025-03-04", "--to=2052-04-29"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_date_beyond_tomorrow_is_refused_before_any_write(warehouse, arguments):
    expected_files = set(warehouse.rglob("*"))
    assert "2052-04-29 is in the future" in get_error_message(*arguments)
    assert set(warehouse.rglob("*")) == expected_files


def test_live_date_beyond_tomorrow_does_not_block_correct_date():
    registry = create_context("w").warehouse
    future_run = replace(get_live_run(registry), run_date=date(2052, 4, 29))
    registry.append_rows(RUNS, [{"number": 2, **future_run.to_row()}])
    run_hvacf("score")
    assert hvacf.load("w").run_date == SECOND_DATE


def test_placeholder_without_date_is_refused():
    assert "x/{date}.csv has a date placeholder: give --date" in get_error_message("score", "--stock=x/{date}.csv")
