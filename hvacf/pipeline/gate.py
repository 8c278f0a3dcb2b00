"""The gate stage, between training and scoring: decides which model serves the run date."""

import json
from dataclasses import replace

import pyarrow.compute as pc

from hvacf.errors import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.stage import record_result
from hvacf.warehouse.registry.gate import evaluate_gate
from hvacf.warehouse.registry.model_log import (
    GateDecision,
    ModelStatus,
    filter_approved,
    read_decisions,
    record_decision,
)
from hvacf.warehouse.registry.models import SavedModel
from hvacf.warehouse.registry.retractions import read_retractions
from hvacf.warehouse.registry.stage_log import read_stage_results
from hvacf.warehouse.registry.stage_results import GateResult, TrainResult
from hvacf.warehouse.tables import MODEL_LOG, STAGE_LOG
from hvacf.warehouse.warehouse import Warehouse


@record_result(GateResult)
def run_gate(context: RunContext) -> GateResult:
    """Approve or refuse the model trained for the run date of `context`, and record the decision in `model_log`."""
    warehouse = context.warehouse
    training = read_stage_results(warehouse, TrainResult).get(context.run_date)
    if not training:
        raise HvacfError(f"no model was trained for {context.run_date}: run `hvacf train` first")
    lift = training.validation.lift if training.validation else None
    candidate = GateDecision(
        model_version=training.model_version,
        run_date=context.run_date,
        status=ModelStatus.REFUSED,
        reason="",
        lift=lift.ratio if lift else None,
        lift_error=lift.standard_error if lift else None,
    )
    is_finite = SavedModel.load(warehouse, training.model_version).embedder.is_finite()
    with warehouse.lock_tables(MODEL_LOG):
        decisions = _read_comparable_decisions(warehouse, training.model_version)
        decision = evaluate_gate(candidate, is_finite, decisions, context.settings.gate)
        record_decision(warehouse, decision)
    return GateResult(
        candidate_version=training.model_version,
        is_approved=decision.status == ModelStatus.APPROVED,
        reason=decision.reason,
    )


def run_pending_gate(context: RunContext) -> GateResult | None:
    """Run the gate on the newest model trained by the run date of `context`; return None if none awaits a decision."""
    run_date = context.run_date
    train_results = read_stage_results(context.warehouse, TrainResult)
    training_date = max((day for day in train_results if day <= run_date), default=None)
    if training_date is None:
        return None
    gate_result = read_stage_results(context.warehouse, GateResult).get(training_date)
    if gate_result and gate_result.candidate_version == train_results[training_date].model_version:
        return None
    return run_gate(context.with_date(training_date))


def get_serving_model_version(context: RunContext) -> str:
    """Return the newest approved model that was trained for the run date of `context` or an earlier one."""
    approved = filter_approved(read_decisions(context.warehouse), context.run_date)
    if not approved:
        raise HvacfError(f"there is no approved model of {context.run_date} or earlier: run `hvacf train` first")
    return approved[-1].model_version


def _read_comparable_decisions(warehouse: Warehouse, candidate_version: str) -> list[GateDecision]:
    """Return the decisions, without the lift of the other models that were trained on a batch since retracted."""
    decisions = read_decisions(warehouse)
    retractions = read_retractions(warehouse)
    if not retractions:
        return decisions
    trainings = warehouse.open_dataset(STAGE_LOG).to_table(filter=pc.field("stage") == TrainResult.stage_name)
    excluded_versions = {
        json.loads(training["details"])["model_version"]
        for training in trainings.to_pylist()
        if any(retraction.covers_time(training["finished_at"]) for retraction in retractions)
    } - {candidate_version}
    return [
        replace(decision, lift=None) if decision.model_version in excluded_versions else decision
        for decision in decisions
    ]
