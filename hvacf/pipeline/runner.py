"""Chains the stages in one Spark session: a full run, a republication, a promotion or a backfill."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta

from hvacf.errors import HvacfError
from hvacf.pipeline.blocks import read_blocked_ids, require_block_matches
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.dates import expand_paths, get_live_date, require_valid_date
from hvacf.pipeline.features import check_inputs, run_features
from hvacf.pipeline.gate import run_gate, run_pending_gate
from hvacf.pipeline.ingest.stage import run_ingest
from hvacf.pipeline.score import report_publication, run_score, score_model
from hvacf.pipeline.train import require_training_packages, run_train
from hvacf.pipeline.triplets import run_triplets
from hvacf.sources.paths import InputPaths
from hvacf.storage import Location
from hvacf.warehouse.registry.model_log import plan_promotion, read_decisions
from hvacf.warehouse.registry.stage_results import IngestResult, RunSummary
from hvacf.warehouse.tables import MODEL_LOG, RUNS


@dataclass(frozen=True)
class RunOutcome:
    """The results of the stages that one call ran, and the report that it wrote."""

    summary: RunSummary
    report: Location


def run_pipeline(context: RunContext, paths: InputPaths, retrain: bool = True) -> RunOutcome:
    """Run every stage on the inputs in `paths`. Unless `retrain`, skip training and score with the serving model."""
    # Validate what later stages need before anything is written.
    require_valid_date(context)
    paths = expand_paths(context, paths)
    check_inputs(paths)
    read_blocked_ids(context.settings)
    require_training_packages(context.settings.train)

    is_date_explicit = context.requested_date is not None
    ingest_result = _ingest_and_check_blocks(context, paths)
    context = context.with_date(context.run_date)
    features_result = run_features(context, paths)
    triplets_result = run_triplets(context) if retrain else None
    train_result = run_train(context) if retrain else None
    gate_result = run_gate(context) if retrain else run_pending_gate(context)
    summary = RunSummary(
        run_date=context.run_date,
        ingest=ingest_result,
        features=features_result,
        triplets=triplets_result,
        train=train_result,
        gate=gate_result,
    )
    return _score_and_report(context, summary, is_date_explicit)


def republish_recommendations(context: RunContext, stock: str | None = None) -> RunOutcome:
    """Publish lists from the serving model without training, after ingesting the file `stock` if it is given."""
    paths = expand_paths(context, InputPaths(stock=stock))
    is_date_explicit = context.requested_date is not None
    context = context.with_date(context.run_date)
    ingest_result = _ingest_and_check_blocks(context, paths)
    summary = RunSummary(run_date=context.run_date, ingest=ingest_result, gate=run_pending_gate(context))
    return _score_and_report(context, summary, is_date_explicit)


def promote_model(context: RunContext, version: str) -> RunOutcome:
    """Publish lists from the model `version`, whatever the gate decided. It is approved only if they go live."""
    warehouse = context.warehouse
    with warehouse.lock_tables(MODEL_LOG, RUNS):
        decisions = plan_promotion(read_decisions(warehouse), version)
        context = context.with_date(max(decisions[0].run_date, get_live_date(context) or context.run_date))
        result = score_model(context, version, decisions)
    return RunOutcome(RunSummary(run_date=context.run_date, score=result), report_publication(context, result))


def run_backfill(
    context: RunContext, paths: InputPaths, first_date: date, last_date: date, retrain_interval: int
) -> Iterator[RunOutcome]:
    """Yield the outcome of each date from `first_date` to `last_date`, training every `retrain_interval` days.

    An input in `paths` without a date placeholder is loaded on the first date only.
    """
    if last_date < first_date:
        raise HvacfError(f"--to {last_date} is before --from {first_date}")
    require_valid_date(context.with_date(last_date))
    for day_offset in range((last_date - first_date).days + 1):
        run_date = first_date + timedelta(day_offset)
        templates = paths.select_dated() if day_offset else paths
        retrain = day_offset % retrain_interval == 0
        yield run_pipeline(context.with_date(run_date), templates, retrain)


def _ingest_and_check_blocks(context: RunContext, paths: InputPaths) -> IngestResult | None:
    """Ingest any tables in `paths` without storing the rules, whose blocked ids are then matched with the items."""
    sections = tuple(section for section in context.stored_sections if section != "rules")
    result = run_ingest(replace(context, stored_sections=sections), paths) if paths.has_tables else None
    require_block_matches(context)
    return result


def _score_and_report(context: RunContext, summary: RunSummary, is_date_explicit: bool) -> RunOutcome:
    """Return `summary` with the score stage. `is_date_explicit` is as in `report_publication`."""
    result = run_score(context)
    report = report_publication(context, result, is_date_explicit)
    return RunOutcome(summary.model_copy(update={"score": result}), report)
