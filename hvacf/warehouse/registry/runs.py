"""The `runs` table, which records the published runs and which of them is live."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from itertools import takewhile
from typing import Any, Self

from hvacf.warehouse import tables
from hvacf.warehouse.data_files import commit_files, copy_and_commit
from hvacf.warehouse.registry.model_log import GateDecision, filter_approved, read_decisions, record_decision
from hvacf.warehouse.warehouse import Warehouse

NO_MODEL_VERSION = ""  # marks the row that unpublishes the lists

# Each output table, and the table that holds a copy of its live partition.
CURRENT_TABLES = {
    tables.SIMILAR_ITEMS: tables.SIMILAR_ITEMS_CURRENT,
    tables.RECOMMENDATIONS: tables.RECOMMENDATIONS_CURRENT,
}


@dataclass(frozen=True)
class RunRecord:
    """What one scoring run read and wrote, with the statistics that the publication checks compare."""

    run_date: date
    model_version: str
    serving_index_name: str
    table_versions: dict[str, int]  # of its inputs and outputs
    user_count: int
    mean_length: float  # items per recommendation list
    fallback_fraction: float  # of users whose list is the trending fallback
    length_settings: str  # the settings that limit the length of a list
    went_live: bool = False
    score_settings: dict[str, Any] | None = None  # the keys of `[score]` that define the lists; None in format 1
    published_at: datetime | None = field(default=None, compare=False)  # None until it is recorded

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        """Return the run that is stored in `row` of `runs`."""
        return cls(
            run_date=row["run_date"],
            model_version=row["model_version"],
            serving_index_name=row["shelf"],
            table_versions=json.loads(row["table_versions"]),
            user_count=row["customers"],
            mean_length=row["mean_length"],
            fallback_fraction=row["fallback_share"],
            length_settings=row["length_settings"],
            went_live=row["went_live"],
            score_settings=json.loads(row["score_settings"] or "null"),
            published_at=row["published_at"],
        )

    def to_row(self) -> dict[str, Any]:
        """Return the run's values by column of `runs`."""
        return {
            "run_date": self.run_date,
            "model_version": self.model_version,
            "shelf": self.serving_index_name,
            "table_versions": json.dumps(self.table_versions),
            "customers": self.user_count,
            "mean_length": self.mean_length,
            "fallback_share": self.fallback_fraction,
            "length_settings": self.length_settings,
            "went_live": self.went_live,
            "score_settings": self.score_settings and json.dumps(self.score_settings),
        }


def read_runs(warehouse: Warehouse) -> list[RunRecord]:
    """Return all runs in order of publication."""
    rows = warehouse.open_dataset(tables.RUNS).to_table().sort_by("number")
    return [RunRecord.from_row(row) for row in rows.to_pylist()]


def get_live_run(warehouse: Warehouse) -> RunRecord | None:
    """Return the run that is live in `warehouse`, or None if no lists are published."""
    return next(_iterate_live_runs(warehouse), None)


def list_restorable_runs(warehouse: Warehouse) -> list[RunRecord]:
    """Return the last live run of each approved model of `warehouse`, in order of publication."""
    approved_versions = {decision.model_version for decision in filter_approved(read_decisions(warehouse), date.max)}
    newest_first: dict[str, RunRecord] = {}
    for run in _iterate_live_runs(warehouse):
        if run.model_version in approved_versions:
            newest_first.setdefault(run.model_version, run)
    return list(reversed(newest_first.values()))


def commit_run(warehouse: Warehouse, run: RunRecord, decisions: Sequence[GateDecision] = ()) -> None:
    """Record `run` in `warehouse`. If it went live, also publish its lists and record the gate `decisions`.

    The caller holds the lock of `runs`, and with `decisions` that of `model_log`. The row in `runs` is written last,
    so a retry after an interruption repeats every step.
    """
    if run.went_live:
        for table, current_table in CURRENT_TABLES.items():
            files = warehouse.pin_versions(run.table_versions).list_files(table, run.run_date)
            copy_and_commit(warehouse, current_table, run.run_date, files, "replace_table")
        for decision in decisions:
            record_decision(warehouse, decision)
    row = {"number": len(read_runs(warehouse)), "published_at": datetime.now(UTC), **run.to_row()}
    warehouse.append_rows(tables.RUNS, [row])


def restore_run(warehouse: Warehouse, run: RunRecord, decisions: Sequence[GateDecision]) -> None:
    """Make the lists of the earlier `run` live again in `warehouse`, with `decisions` as in `commit_run`."""
    for table in CURRENT_TABLES:
        files = warehouse.pin_versions(run.table_versions).list_files(table, run.run_date)
        if files != warehouse.list_files(table, run.run_date):  # a later run replaced the partition
            copy_and_commit(warehouse, table, run.run_date, files, "replace_date")
    commit_run(warehouse, run, decisions)


def unpublish_lists(warehouse: Warehouse, live_run: RunRecord) -> None:
    """Empty the lists of `live_run`, so that no run of `warehouse` is live. The caller holds the lock of `runs`."""
    for table in CURRENT_TABLES:
        commit_files(warehouse, table, live_run.run_date, [], "replace_date")
    table_versions = warehouse.get_versions(*CURRENT_TABLES)
    empty_run = replace(live_run, model_version=NO_MODEL_VERSION, table_versions=table_versions)
    commit_run(warehouse, replace(empty_run, user_count=0, mean_length=0, fallback_fraction=0))


def _iterate_live_runs(warehouse: Warehouse) -> Iterator[RunRecord]:
    """Yield the runs that went live since the lists were last unpublished, newest first."""
    live_runs = (run for run in reversed(read_runs(warehouse)) if run.went_live)
    return takewhile(lambda run: run.model_version != NO_MODEL_VERSION, live_runs)
