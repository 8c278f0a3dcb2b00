"""Retracts a batch of events and publishes the corrected lists."""

from dataclasses import dataclass
from datetime import UTC, datetime

from hvacf.errors import HvacfError
from hvacf.pipeline.blocks import BlockMatches
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.dates import get_live_date, read_event_time_range
from hvacf.pipeline.operations.retract import resolve_batch, retract_batch
from hvacf.pipeline.runner import RunOutcome
from hvacf.pipeline.score import report_publication, run_score
from hvacf.pipeline.settings import remember_settings, require_stored_timezone
from hvacf.serving.serving_index import delete_unused_indexes
from hvacf.warehouse.registry.retractions import Retraction, record_retraction
from hvacf.warehouse.registry.runs import RunRecord, get_live_run, unpublish_lists
from hvacf.warehouse.registry.score_settings import read_score_settings
from hvacf.warehouse.registry.stage_results import RunSummary
from hvacf.warehouse.tables import RUNS


@dataclass(frozen=True)
class RetractionResult:
    """What `retract_and_republish` removed and published."""

    removed_count: int  # of events
    outcome: RunOutcome | None  # None if no lists are live


def retract_and_republish(context: RunContext, name: str) -> RetractionResult:
    """Retract the batch `name` from the warehouse of `context`, rescore the live date, and return what changed."""
    warehouse = context.warehouse
    require_stored_timezone(context)
    batch = resolve_batch(warehouse, name)
    # Recorded first, so that no interruption leaves a run that read the batch restorable.
    blocked_ids = BlockMatches.from_context(context).matched_ids
    record_retraction(warehouse, Retraction(batch.loaded_at, datetime.now(UTC), blocked_ids))
    removed_count = retract_batch(context, batch.batch_id)
    live_run = get_live_run(warehouse)
    try:
        return RetractionResult(removed_count, _republish_run(context, live_run) if live_run else None)
    except HvacfError as error:
        raise HvacfError(
            f"{removed_count:,} events were removed, but the live lists still reflect them until `hvacf score` or "
            f"`hvacf run` succeeds: {error}"
        ) from error


def _republish_run(context: RunContext, live_run: RunRecord) -> RunOutcome | None:
    """Rescore `live_run` with the serving model. If no event precedes its date, unpublish it and return None."""
    warehouse = context.warehouse
    score_settings = read_score_settings(warehouse, live_run)
    event_times = read_event_time_range(warehouse)
    context = context.for_correction(get_live_date(context) or context.run_date, score_settings)
    if any(time < context.cutoff_micros for time in event_times):
        result = run_score(context)
        return RunOutcome(RunSummary(run_date=context.run_date, score=result), report_publication(context, result))
    with warehouse.lock_tables(RUNS):
        remember_settings(context)  # format 1 derives them from the live model
        unpublish_lists(warehouse, live_run)
        delete_unused_indexes(warehouse)
    return None
