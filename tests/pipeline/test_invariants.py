"""Random command sequences on a tiny shop, checked after every command against a plain Python model of its state.

HVACF_TEST_SEEDS=1,2,3 runs other sequences.
"""

import os
import random
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

import pytest

import hvacf
from tests.support import invoke_cli, invoke_failing_cli, read_table, write_file

SEEDS = [int(seed) for seed in os.getenv("HVACF_TEST_SEEDS", "0").split(",")]
OPERATIONS = (
    "ingest_events",
    "ingest_stock",
    "reload_file",
    "run_pipeline",
    "score_lists",
    "score_with_stock",
    "block_items",
    "retract_file",
    "forget_user",
    "roll_back_model",
    "roll_back_model",
    "maintain_warehouse",
)
FIRST_DAY = date(2025, 3, 1)
USER_IDS = [f"user-{index}" for index in range(6)]
CORE_ITEM_IDS = [f"item-{index}" for index in range(12)]
# Each later file also sells one of these, which no other file knows.
RARE_ITEM_IDS = [f"rare-{index}" for index in range(len(OPERATIONS) + 2)]
RETAINED_MODEL_COUNT = 3


@dataclass(frozen=True)
class Publication:
    """What one publication must show."""

    run_date: date
    model_date: date
    k: int
    eligible_ids: frozenset
    purchases: frozenset  # of (user_id, item_id)
    file_names: frozenset  # the files that were stored
    is_corrected: bool = False


@dataclass
class ExpectedState:
    """The model of a warehouse. An event is (user_id, item_id, day)."""

    events_by_file: dict = field(default_factory=dict)
    stock_by_date: dict = field(default_factory=dict)
    blocked_ids: set = field(default_factory=set)
    forgotten_ids: set = field(default_factory=set)
    approved_dates: list = field(default_factory=list)
    publications: list = field(default_factory=list)

    @property
    def events(self):
        return {event for event in set().union(*self.events_by_file.values()) if event[0] not in self.forgotten_ids}

    @property
    def default_date(self):
        day_after_events = max(day for _, _, day in self.events) + timedelta(1)
        return max(day_after_events, *self.stock_by_date, *(entry.run_date for entry in self.publications), FIRST_DAY)

    def get_allowed_ids(self, run_date):
        allowed_ids = {*CORE_ITEM_IDS, *RARE_ITEM_IDS} - self.blocked_ids
        if self.stock_by_date:
            newest_live_date = max(run_date, *(entry.run_date for entry in self.publications))
            for day in (run_date, newest_live_date, date.max):
                earlier_dates = [stock_date for stock_date in self.stock_by_date if stock_date <= day]
                allowed_ids &= self.stock_by_date[max(earlier_dates, default=min(self.stock_by_date))]
        return allowed_ids

    def publish_lists(self, run_date, k, model_date=None):
        model_date = model_date or max(day for day in self.approved_dates if day <= run_date)
        purchases = frozenset((user_id, item_id) for user_id, item_id, day in self.events if day < run_date)
        eligible_ids = frozenset({item_id for _, item_id in purchases} & self.get_allowed_ids(run_date))
        file_names = frozenset(self.events_by_file)
        self.publications.append(Publication(run_date, model_date, k, eligible_ids, purchases, file_names))

    def mark_corrected(self, file_name=None):
        """Mark the publications that read `file_name`, by default all."""
        self.publications = [
            replace(entry, is_corrected=True) if file_name in (None, *entry.file_names) else entry
            for entry in self.publications
        ]


class ShopDriver:
    """Applies each operation to a warehouse through the command line, and to its ExpectedState."""

    def __init__(self, directory, seed):
        self.directory = directory
        self.warehouse = directory / "w"
        self.generator = random.Random(seed)
        self.expected = ExpectedState()
        self.file_count = 0

    def invoke_command(self, *arguments):
        invoke_cli(*arguments, "--warehouse", self.warehouse)

    def write_events(self):
        """Return the option for the next day's file, which has a guest and repeats an earlier event."""
        day = FIRST_DAY + timedelta(self.file_count)
        item_ids = CORE_ITEM_IDS if self.file_count == 0 else self.generator.sample(CORE_ITEM_IDS, 3)
        events = {(USER_IDS[index % len(USER_IDS)], item_id, day) for index, item_id in enumerate(item_ids)}
        events.add((self.generator.choice(USER_IDS), RARE_ITEM_IDS[self.file_count], day))
        events.add((None, item_ids[0], day))
        if earlier_events := sorted(event for event in self.expected.events if event[0]):
            events.add(self.generator.choice(earlier_events))
        file_name = f"orders-{day}.csv"
        rows = sorted(f"{user_id or ''},{item_id},{event_day} 12:00\n" for user_id, item_id, event_day in events)
        self.file_count += 1
        self.expected.events_by_file[file_name] = events
        path = write_file(self.directory / file_name, "user_id,item_id,timestamp\n" + "".join(rows))
        return f"--interactions={path}"

    def write_stock(self):
        """Return the option for a stock file in which two items are sold out."""
        item_ids = [*CORE_ITEM_IDS, *RARE_ITEM_IDS]
        available_ids = set(item_ids) - set(self.generator.sample(CORE_ITEM_IDS, 2))
        self.expected.stock_by_date[self.expected.default_date] = available_ids
        rows = "".join(f"{item_id},{int(item_id in available_ids)}\n" for item_id in item_ids)
        return "--stock=" + write_file(self.directory / "stock.csv", "item_id,quantity\n" + rows)

    def publish_default_date(self, *arguments):
        k = self.generator.choice([4, 50])
        self.invoke_command(*arguments, f"--set=score.k={k}")
        self.expected.publish_lists(self.expected.default_date, k)

    def ingest_events(self):
        self.invoke_command("ingest", self.write_events())

    def ingest_stock(self):
        self.invoke_command("ingest", self.write_stock())

    def reload_file(self):
        file_name = self.generator.choice(sorted(self.expected.events_by_file))
        self.invoke_command("ingest", "--interactions", self.directory / file_name)

    def run_pipeline(self):
        events_option = self.write_events()
        self.expected.approved_dates.append(self.expected.default_date)
        self.publish_default_date("run", events_option, "--set=model.name=trending", "--set=gate.min_lift_share=0")

    def score_lists(self):
        self.publish_default_date("score")

    def score_with_stock(self):
        self.publish_default_date("score", self.write_stock())

    def block_items(self):
        known_ids = sorted({item_id for _, item_id, _ in self.expected.events})
        self.expected.blocked_ids = set(self.generator.sample(known_ids, 2))
        self.publish_default_date("score", f"--set=rules.block={sorted(self.expected.blocked_ids)}")

    def retract_file(self):
        if len(self.expected.events_by_file) == 1:
            self.ingest_events()
        file_name = self.generator.choice(sorted(self.expected.events_by_file)[1:])
        self.invoke_command("retract", file_name)
        del self.expected.events_by_file[file_name]
        self.expected.mark_corrected(file_name)
        live = self.expected.publications[-1]
        self.expected.publish_lists(live.run_date, live.k)

    def forget_user(self):
        user_id = self.generator.choice(USER_IDS)
        self.invoke_command("forget", user_id)
        self.expected.forgotten_ids.add(user_id)
        self.expected.mark_corrected()

    def roll_back_model(self):
        expected = self.expected
        live = expected.publications[-1]
        other_dates = set(expected.approved_dates) - {live.model_date}
        earlier_entries = [entry for entry in expected.publications if entry.model_date in other_dates]
        if not earlier_entries:
            failure = invoke_failing_cli("models", "rollback", "--warehouse", self.warehouse)
            assert "nothing to roll back to" in failure.message
            return
        self.invoke_command("models", "rollback")
        expected.approved_dates.remove(live.model_date)
        entry = earlier_entries[-1]
        if entry.is_corrected or not entry.eligible_ids <= expected.get_allowed_ids(entry.run_date):
            expected.publish_lists(entry.run_date, entry.k, entry.model_date)
        else:
            expected.publications.append(replace(entry, file_names=frozenset(expected.events_by_file)))

    def maintain_warehouse(self):
        retention = f"keep_models={RETAINED_MODEL_COUNT}, keep_triplet_days=0, keep_snapshot_days=0, vacuum_hours=0"
        self.invoke_command("maintain", f"--set=maintenance={{{retention}}}")
        del self.expected.approved_dates[:-RETAINED_MODEL_COUNT]


def assert_events_count_once(warehouse, expected):
    rows = read_table(warehouse, "events").fillna({"user_id": ""})
    stored_events = sorted(zip(rows.user_id, rows.item_id, rows.timestamp.dt.date, strict=True))
    assert stored_events == sorted((user_id or "", item_id, day) for user_id, item_id, day in expected.events)


def assert_live_lists_match(warehouse, expected):
    live = expected.publications[-1]
    model = hvacf.load(warehouse)
    assert model.run_date == live.run_date
    assert model.version.startswith(str(live.model_date))
    assert {entry.item_id for entry in model.recommend("new user", k=100)} == live.eligible_ids
    assert set(read_table(warehouse, "similar_items_current").similar_item_id) <= live.eligible_ids

    rows = read_table(warehouse, "recommendations_current")
    assert set(rows.run_date) == {live.run_date}
    assert set(rows.model_version) == {model.version}
    assert set(rows.user_id) == set(USER_IDS) - expected.forgotten_ids
    for user_id, item_ids in rows.groupby("user_id").item_id:
        candidate_ids = live.eligible_ids - {item_id for buyer_id, item_id in live.purchases if buyer_id == user_id}
        assert set(item_ids) <= candidate_ids
        assert len(item_ids) == min(live.k, len(candidate_ids))


@pytest.mark.parametrize("seed", SEEDS)
def test_live_lists_reflect_every_successful_command(spark, tmp_path, seed):
    driver = ShopDriver(tmp_path, seed)
    for operation in ("run_pipeline", "run_pipeline", *driver.generator.sample(OPERATIONS, len(OPERATIONS))):
        print(f"operation: {operation}")
        getattr(driver, operation)()
        assert_events_count_once(driver.warehouse, driver.expected)
        assert_live_lists_match(driver.warehouse, driver.expected)
