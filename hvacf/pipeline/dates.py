"""Run dates: their default and their limits. Event times are in microseconds since the Unix epoch."""

from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from hvacf.errors import HvacfError
from hvacf.sources.paths import InputPaths
from hvacf.warehouse.event_times import read_time_range
from hvacf.warehouse.registry.runs import RunRecord, get_live_run, read_runs
from hvacf.warehouse.tables import ITEMS, STOCK
from hvacf.warehouse.warehouse import Warehouse

if TYPE_CHECKING:
    from hvacf.pipeline.context import RunContext

MICROS_PER_SECOND = 1_000_000


def read_event_time_range(warehouse: Warehouse) -> list[int]:
    """Return the times of the oldest and newest events in `warehouse`, or an empty list if it has none."""
    return list(read_time_range(warehouse) or ())


def get_max_date(context: RunContext) -> date:
    """Return the latest valid run date, which is tomorrow in the time zone of `context`.

    Format 1 accepted any date, so a warehouse can hold runs and snapshots of later dates. They are ignored.
    """
    return datetime.now(ZoneInfo(context.settings.timezone)).date() + timedelta(days=1)


def get_default_date(context: RunContext, times: list[int]) -> date:
    """Return the run date of a command without `--date`, given the event `times`.

    It is the latest of the day after the newest of `times`, any date that has been live, and the date of any catalogue
    or stock snapshot in the warehouse of `context`.
    """
    warehouse = context.warehouse
    max_date = get_max_date(context)
    stored_dates = [*warehouse.list_dates(ITEMS), *warehouse.list_dates(STOCK)]
    candidate_dates = [day for day in stored_dates if day <= max_date]
    candidate_dates += [run.run_date for run in list_published_runs(context)]
    if times or not candidate_dates:
        candidate_dates.append(min(_get_day_after(context, times), max_date))
    return max(candidate_dates)


def list_published_runs(context: RunContext) -> list[RunRecord]:
    """Return the runs with a valid date that have been live in the warehouse of `context`, in order of publication."""
    max_date = get_max_date(context)
    return [run for run in read_runs(context.warehouse) if run.went_live and run.run_date <= max_date]


def get_live_date(context: RunContext) -> date | None:
    """Return the date of the live run in the warehouse of `context`, or None if there is none or it is invalid."""
    live_run = get_live_run(context.warehouse)
    return live_run.run_date if live_run and live_run.run_date <= get_max_date(context) else None


def find_later_live_date(context: RunContext) -> date | None:
    """Return the live date if it keeps the run of `context` from going live. It never stops a correction."""
    live_date = get_live_date(context)
    return live_date if live_date and live_date > context.run_date and not context.is_correction else None


def require_valid_date(context: RunContext) -> None:
    """Raise HvacfError if the requested date of `context` is beyond tomorrow."""
    max_date = get_max_date(context)
    if context.requested_date and context.requested_date > max_date:
        raise HvacfError(
            f"the run date {context.requested_date} is in the future: the latest date to run is tomorrow, {max_date} "
            f"(timezone {context.settings.timezone})"
        )


def require_history(context: RunContext, times: list[int]) -> None:
    """Raise HvacfError unless one of `times` is before the run date of `context`."""
    earliest_date = _get_day_after(context, sorted(times)[:1])
    run_date = context.run_date
    if run_date < earliest_date:
        raise HvacfError(f"there are no events before {run_date}: the earliest date to run is {earliest_date}")


def expand_paths(context: RunContext, paths: InputPaths) -> InputPaths:
    """Return `paths` for the requested date of `context`. Without one, a date placeholder raises HvacfError."""
    dated_path = next(filter(None, vars(paths.select_dated()).values()), None)
    if dated_path and context.requested_date is None:
        raise HvacfError(f"{dated_path} has a date placeholder: give --date")
    return paths.expand_date(context.requested_date)


def _get_day_after(context: RunContext, times: list[int]) -> date:
    """Return the day after the newest of `times`, in the time zone of `context`."""
    if not times:
        raise HvacfError(f"{context.warehouse.root} has no events: ingest some with --interactions")
    newest_time = datetime.fromtimestamp(max(times) // MICROS_PER_SECOND, UTC)
    return newest_time.astimezone(ZoneInfo(context.settings.timezone)).date() + timedelta(days=1)
