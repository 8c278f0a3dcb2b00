"""Replaces the live model with the one that was live before it. Spark starts only if its lists must be rescored."""

from dataclasses import dataclass

import numpy as np

from hvacf.errors import HvacfError
from hvacf.pipeline.blocks import BlockMatches
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.dates import get_max_date
from hvacf.pipeline.eligibility import compute_eligibility
from hvacf.pipeline.publication_checks import has_corrected_inputs
from hvacf.pipeline.settings import remember_settings, require_stored_timezone
from hvacf.serving.published_run import PublishedRun
from hvacf.serving.rules import build_group_limits, get_max_variants
from hvacf.serving.serving_index import get_index_directory
from hvacf.warehouse.registry.model_log import GateDecision, plan_withdrawal, read_decisions
from hvacf.warehouse.registry.runs import RunRecord, get_live_run, list_restorable_runs, restore_run
from hvacf.warehouse.registry.score_settings import read_score_settings
from hvacf.warehouse.tables import MODEL_LOG, RUNS


@dataclass(frozen=True)
class RollbackResult:
    """The earlier run whose model and date are live again."""

    run: RunRecord
    is_rescored: bool  # False if the run's own lists were restored
    notes: list[str]  # lines for the summary


def roll_back_model(context: RunContext) -> RollbackResult:
    """Withdraw the live model of `context`, publish the last live date of the previous one, and return that run.

    The run's lists are restored if they obey the current rules and its inputs have not been corrected. Otherwise its
    date is rescored with its model and score settings. The withdrawal is recorded only with the publication.
    """
    warehouse = context.warehouse
    require_stored_timezone(context)
    with warehouse.lock_tables(MODEL_LOG, RUNS):
        live_run = get_live_run(warehouse)
        earlier_runs = [
            run
            for run in list_restorable_runs(warehouse)
            if live_run and run.model_version != live_run.model_version and run.run_date <= get_max_date(context)
        ]
        if not (live_run and earlier_runs):
            raise HvacfError("no earlier model has been live, so there is nothing to roll back to")
        run = earlier_runs[-1]
        withdrawal = plan_withdrawal(read_decisions(warehouse), live_run.model_version)
        published_run = PublishedRun.from_record(warehouse, run)
        context = context.for_correction(run.run_date, read_score_settings(warehouse, run))
        if not _can_restore(context, published_run):
            return RollbackResult(run, True, _rescore_run(context, run, withdrawal))
        notes = BlockMatches.from_context(context, published_run.manifest["product_column"]).describe_unmatched()
        notes += remember_settings(context)
        restore_run(warehouse, run, [withdrawal])
    return RollbackResult(run, False, notes)


def _can_restore(context: RunContext, run: PublishedRun) -> bool:
    """Return whether `run` obeys the rules of `context`: all of its index, from which `hvacf.load` ranks."""
    warehouse = context.warehouse
    has_index = get_index_directory(warehouse, run.record.serving_index_name).exists()
    if not has_index or has_corrected_inputs(warehouse, run.record):
        return False
    index = run.serving_index
    max_per = context.settings.rules.max_per
    product_column = run.manifest["product_column"]
    eligibility = compute_eligibility(context, warehouse, index.item_ids, product_column)
    if not eligibility.is_allowed[index.eligible_items].all():
        return False
    if np.bincount(index.eligible_products).max() > get_max_variants(max_per, product_column):
        return False
    limits = build_group_limits(eligibility.catalogues, index.eligible_items, max_per)
    if limits is None:
        return True
    return index.group_limits is not None and all(map(np.array_equal, limits, index.group_limits, strict=True))


def _rescore_run(context: RunContext, run: RunRecord, withdrawal: GateDecision) -> list[str]:
    """Publish new lists for `run` together with `withdrawal`, and return the notes of the score stage."""
    from hvacf.pipeline.score import report_publication, score_model  # imports pyspark

    result = score_model(context, run.model_version, [withdrawal])
    report_publication(context, result)
    return list(result.notes)
