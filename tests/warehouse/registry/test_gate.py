from dataclasses import replace
from datetime import date

import pytest

from hvacf.config.settings import GateSettings
from hvacf.warehouse.registry.gate import evaluate_gate
from hvacf.warehouse.registry.model_log import GateDecision, ModelStatus

APPROVED = ModelStatus.APPROVED
REFUSED = ModelStatus.REFUSED
CANDIDATE = GateDecision("model", date(2025, 1, 1), REFUSED, "", 3.0, 0.1)


def evaluate_daily_models(lifts, lift_error=0.05):
    """Return the status of each model, given the `lifts` of models on consecutive dates."""
    decisions = []
    for day, lift in enumerate(lifts, 1):
        candidate = GateDecision(f"model-{day}", date(2025, 1, day), REFUSED, "", lift, lift_error)
        decisions.append(evaluate_gate(candidate, True, decisions, GateSettings()))
    return [decision.status for decision in decisions]


@pytest.mark.parametrize(
    ("lifts", "expected_statuses"),
    [
        pytest.param((0.1, 3.0, 2.7), [APPROVED] * 3, id="first model and small decrease"),
        pytest.param((3.0, 1.0, 3.0), [APPROVED, REFUSED, APPROVED], id="low outlier"),
        pytest.param((3.0, 3.0, 9.0, 3.0), [APPROVED] * 4, id="high outlier"),
        pytest.param(
            (3.0, 1.0, 1.0, 1.0, 1.0, 1.0),
            [APPROVED, REFUSED, REFUSED, REFUSED, APPROVED, APPROVED],
            id="persistent decrease",
        ),
        pytest.param((3.0, None, 1.0), [APPROVED] * 3, id="no validation"),
    ],
)
def test_statuses_of_consecutive_models(lifts, expected_statuses):
    assert evaluate_daily_models(lifts) == expected_statuses


def test_decrease_within_sampling_error_is_approved():
    assert evaluate_daily_models((3.0, 1.5), lift_error=0.5) == [APPROVED, APPROVED]


def test_non_finite_model_is_refused():
    decision = evaluate_gate(CANDIDATE, False, [], GateSettings())
    assert decision.status == REFUSED
    assert decision.reason == "its weights are not finite"


def test_withdrawn_model_stays_withdrawn():
    withdrawal = replace(CANDIDATE, status=ModelStatus.WITHDRAWN, reason="rolled back")
    assert evaluate_gate(CANDIDATE, True, [withdrawal], GateSettings()) == withdrawal
