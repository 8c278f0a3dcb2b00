"""The decorator that makes a function a stage."""

import logging
import time
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, Protocol, cast

from hvacf.pipeline.context import RunContext
from hvacf.pipeline.dates import require_valid_date
from hvacf.pipeline.operations.lost_events import require_complete_events
from hvacf.pipeline.operations.repair import repair_before_ingest
from hvacf.pipeline.settings import remember_settings, require_stored_timezone
from hvacf.report.summary import describe_result
from hvacf.warehouse.registry.stage_log import record_stage
from hvacf.warehouse.registry.stage_results import IngestResult, StageResult

logger = logging.getLogger(__name__)

type Stage[**P, R] = Callable[Concatenate[RunContext, P], R]


class StageDecorator(Protocol):
    """A decorator that keeps a stage's signature."""

    def __call__[**P, R: StageResult | None](self, function: Stage[P, R], /) -> Stage[P, R]: ...


def record_result(result_class: type[StageResult]) -> StageDecorator:
    """Return a decorator that shows, logs and times a stage, and appends its `result_class` result to `stage_log`.

    The stage receives a context with a fixed run date. The exception is ingest, which changes the default date: its
    date is resolved after it has run. A stage returns None on a training worker other than rank 0. Only a stage that
    succeeds changes the warehouse's remembered settings.
    """
    stage_name = result_class.stage_name

    def decorate_stage[**P, R: StageResult | None](function: Stage[P, R], /) -> Stage[P, R]:
        @wraps(function)
        def run_stage(context: RunContext, /, *args: P.args, **kwargs: P.kwargs) -> R:
            task_id = context.progress.add_task(stage_name, total=None)
            start_time = time.perf_counter()
            repair_notes = []
            if result_class is IngestResult:
                repair_notes = repair_before_ingest(context.warehouse)
            else:
                require_complete_events(context.warehouse)
            require_valid_date(context)
            require_stored_timezone(context)
            if result_class is not IngestResult:
                context = context.with_date(context.run_date)
            if context.is_leader:
                logger.info("%s started for %s", stage_name, context.requested_date or "the default date")
            result = function(context, *args, **kwargs)
            if result is not None:
                duration_seconds = round(time.perf_counter() - start_time, 1)
                timed_result = result.model_copy(update={"duration_seconds": duration_seconds})
                if context.is_leader:
                    timed_result = timed_result.add_notes([*repair_notes, *remember_settings(context)])
                    _store_and_log(context, timed_result)
                if result_class is IngestResult:
                    require_complete_events(context.warehouse)
                result = cast(R, timed_result)
            context.progress.update(task_id, total=1, completed=1)
            return result

        return run_stage

    return decorate_stage


def _store_and_log(context: RunContext, result: StageResult) -> None:
    run_date = context.run_date
    record_stage(context.warehouse, run_date, result)
    description = "; ".join(describe_result(result))
    logger.info("%s finished for %s in %.1f s: %s", result.stage_name, run_date, result.duration_seconds, description)
