"""The decision whether a candidate model may replace the serving model.

The serving model was trained on the candidate's validation period, so it cannot be evaluated there. Each model is
instead measured by its lift over trending on its own validation period.
"""

import math
import statistics
from dataclasses import replace

from hvacf.config.settings import GateSettings
from hvacf.warehouse.registry.model_log import GateDecision, ModelStatus, filter_approved

RECENT_MODEL_COUNT = 5
TOLERANCE_STANDARD_ERRORS = 2


def evaluate_gate(
    candidate: GateDecision, is_finite: bool, decisions: list[GateDecision], settings: GateSettings
) -> GateDecision:
    """Return `candidate` with its status and reason, given the earlier `decisions` as `read_decisions` orders them.

    `is_finite` is whether all its weights are finite. A model that is already approved or withdrawn keeps its decision.
    """
    if not is_finite:
        return _refuse_candidate(candidate, "its weights are not finite")
    for decision in decisions:
        is_final = decision.status in (ModelStatus.APPROVED, ModelStatus.WITHDRAWN)
        if is_final and decision.model_version == candidate.model_version:
            return decision
    approved = filter_approved(decisions, candidate.run_date)
    if not approved:
        return _approve_candidate(candidate, "the first model")
    serving = approved[-1]
    if candidate.lift is None or serving.lift is None:
        return _approve_candidate(candidate, "finite, with no validation lift to compare")

    # The median keeps one outlier, such as a day of a sale, from setting a threshold that no ordinary run can reach.
    recent_lifts = [decision.lift for decision in approved[-RECENT_MODEL_COUNT:] if decision.lift is not None]
    reference_lift = min(serving.lift, statistics.median(recent_lifts))
    threshold = settings.min_lift_share * reference_lift
    standard_error = math.hypot(candidate.lift_error or 0, settings.min_lift_share * (serving.lift_error or 0))
    comparison = f"lift over trending {candidate.lift:.2f}, against {reference_lift:.2f}"
    if candidate.lift + TOLERANCE_STANDARD_ERRORS * standard_error >= threshold:
        return _approve_candidate(candidate, comparison)
    refusal_dates = {
        decision.run_date
        for decision in decisions
        if decision.status == ModelStatus.REFUSED and serving.run_date < decision.run_date < candidate.run_date
    }
    if len(refusal_dates) >= settings.max_refusals:
        reason = f"{comparison}; taken as the new normal after {settings.max_refusals} refusals"
        return _approve_candidate(candidate, reason)
    return _refuse_candidate(candidate, comparison)


def _approve_candidate(candidate: GateDecision, reason: str) -> GateDecision:
    return replace(candidate, status=ModelStatus.APPROVED, reason=reason)


def _refuse_candidate(candidate: GateDecision, reason: str) -> GateDecision:
    return replace(candidate, status=ModelStatus.REFUSED, reason=reason)
