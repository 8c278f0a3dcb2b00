"""The inputs that every stage shares: the warehouse, the settings, the run date and the progress display."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time
from functools import cached_property
from typing import Any, Self
from zoneinfo import ZoneInfo

from rich.progress import Progress

from hvacf.config import Settings
from hvacf.config.loading import apply_settings
from hvacf.config.remembered import REMEMBERED_KEYS, Document
from hvacf.pipeline.dates import MICROS_PER_SECOND, get_default_date, read_event_time_range
from hvacf.warehouse.registry.state import read_remembered_settings
from hvacf.warehouse.warehouse import Warehouse


@dataclass(frozen=True)
class RunContext:
    """One run date's work on one warehouse."""

    warehouse: Warehouse
    requested_settings: Settings = field(default_factory=Settings)
    requested_date: date | None = None
    progress: Progress = field(default_factory=lambda: Progress(disable=True))
    is_complete: bool = False  # whether `requested_settings` replace the remembered ones, as a --config file does
    stored_sections: tuple[str, ...] = tuple(REMEMBERED_KEYS)  # the sections that a finished stage stores
    is_correction: bool = False  # whether the run replaces the live lists whatever its date, as a rollback does

    @cached_property
    def settings(self) -> Settings:
        """The remembered settings, updated by the keys that are set in `requested_settings`.

        Each stage gets a new context, so it sees a block that another command stored while an earlier stage ran.
        """
        return self.resolve_settings(read_remembered_settings(self.warehouse))

    @property
    def run_date(self) -> date:
        """`requested_date`, or else the default date, which is read from the warehouse at every access."""
        return self.requested_date or get_default_date(self, read_event_time_range(self.warehouse))

    @property
    def cutoff_micros(self) -> int:
        """The start of the run date in the configured time zone. A run reads no event at or after it."""
        midnight = datetime.combine(self.run_date, time.min, ZoneInfo(self.settings.timezone))
        return int(midnight.timestamp()) * MICROS_PER_SECOND

    @property
    def is_leader(self) -> bool:
        """Whether this process records results: under horovodrun, every worker runs the command."""
        return os.getenv("HOROVOD_RANK", "0") == "0"

    def resolve_settings(self, remembered: Document) -> Settings:
        """Return the effective settings, given the `remembered` ones."""
        return self.requested_settings if self.is_complete else apply_settings(remembered, self.requested_settings)

    def with_date(self, run_date: date) -> Self:
        """Return a copy whose run date is fixed at `run_date`."""
        return replace(self, requested_date=run_date)

    def for_correction(self, run_date: date, score_settings: dict[str, Any]) -> Self:
        """Return a copy that replaces the live lists with those of `run_date` under `score_settings`."""
        score = self.requested_settings.score.model_copy(update=score_settings)
        settings = self.requested_settings.model_copy(update={"score": score})
        return replace(self, requested_settings=settings, requested_date=run_date, is_correction=True)

    def track_progress(self, steps: range, description: str) -> Iterator[int]:
        """Yield `steps` while showing a progress bar labelled `description`."""
        task_id = self.progress.add_task(f"  {description}", total=len(steps))
        try:
            for step in steps:
                yield step
                self.progress.advance(task_id)
        finally:
            self.progress.remove_task(task_id)
