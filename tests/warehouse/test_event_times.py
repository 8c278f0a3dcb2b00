from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest

from hvacf.warehouse.data_files import commit_replacements, rewrite_data_file
from hvacf.warehouse.event_times import read_time_bounds, read_time_range
from hvacf.warehouse.tables import EVENTS, REPEATED_EVENTS

FORMAT_1_EVENTS = replace(EVENTS, time_column=None)


def append_events(warehouse, times, table=EVENTS):
    event = {"user_id": "private", "item_id": "private", "is_return": False, "loaded_on": date(2025, 1, 1)}
    warehouse.append_rows(table, [event | {"timestamp": time} for time in times])


def read_bounds(warehouse, table=EVENTS):
    return [entry.time_bounds for entry in warehouse.read_log_entries(table)]


@pytest.mark.parametrize("table", [EVENTS, REPEATED_EVENTS], ids=lambda table: table.name)
def test_time_statistics_survive_rewrite_and_checkpoint(warehouse, table):
    append_events(warehouse, [-1_500, 7_001], table)
    (file,) = warehouse.list_files(table)
    commit_replacements(warehouse, table, [rewrite_data_file(warehouse.root, table, file, iter)])
    warehouse.open_table(table).create_checkpoint()
    assert read_bounds(warehouse, table) == [(-2_000, 7_999)]


def test_log_holds_no_ids(warehouse):
    append_events(warehouse, [1])
    for commit in Path(warehouse.root.path, "events/_delta_log").iterdir():
        assert "private" not in commit.read_text()


def test_file_without_statistics_is_bounded_by_its_footer(warehouse):
    append_events(warehouse, [1_001, 2_002], FORMAT_1_EVENTS)
    assert list(read_time_bounds(warehouse, EVENTS).values()) == [(1_001, 2_002)]


def test_time_range_is_exact_within_one_millisecond(warehouse):
    assert read_time_range(warehouse) is None
    append_events(warehouse, [1_002, 9_001], FORMAT_1_EVENTS)
    append_events(warehouse, [1_003, 9_005])
    append_events(warehouse, [1_004, 9_002])
    assert read_time_range(warehouse) == (1_002, 9_005)


def test_format_1_table_gains_statistics_for_new_files(warehouse):
    append_events(warehouse, [1_000], FORMAT_1_EVENTS)
    append_events(warehouse, [2_000])
    assert set(read_bounds(warehouse)) == {None, (2_000, 2_999)}
