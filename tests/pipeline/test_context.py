from dataclasses import FrozenInstanceError
from datetime import UTC, date, datetime

import pytest

from hvacf import HvacfError
from hvacf.warehouse.tables import EVENTS
from tests.support import create_context


def append_event(context, timestamp):
    event = {"user_id": "u", "item_id": "a", "timestamp": timestamp, "is_return": False, "batch": "b"}
    context.warehouse.append_rows(EVENTS, [event])


def test_default_run_date_follows_newest_event_until_fixed(tmp_path):
    context = create_context(tmp_path)
    append_event(context, datetime(2024, 3, 1, tzinfo=UTC))
    fixed_context = context.with_date(context.run_date)
    append_event(context, datetime(2024, 3, 5, tzinfo=UTC))
    assert context.run_date == date(2024, 3, 6)
    assert fixed_context.run_date == date(2024, 3, 2)


def test_run_date_and_cutoff_use_configured_time_zone(tmp_path):
    context = create_context(tmp_path, None, "timezone=Asia/Tokyo")
    append_event(context, datetime(2024, 3, 1, 20, tzinfo=UTC))  # 05:00 on 2 March in Tokyo
    assert context.run_date == date(2024, 3, 3)
    assert context.cutoff_micros == datetime(2024, 3, 2, 15, tzinfo=UTC).timestamp() * 1_000_000


def test_default_run_date_requires_events(tmp_path):
    with pytest.raises(HvacfError, match="has no events"):
        _ = create_context(tmp_path).run_date


def test_context_is_frozen(tmp_path):
    with pytest.raises(FrozenInstanceError):
        create_context(tmp_path).requested_date = date(2024, 3, 1)
