"""The `model_log` table, which records which models may serve."""

from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from typing import Any, Self

from hvacf.errors import HvacfError
from hvacf.warehouse.tables import MODEL_LOG
from hvacf.warehouse.warehouse import Warehouse


class ModelStatus(StrEnum):
    """The stored values of `model_log.status`."""

    APPROVED = "approved"
    REFUSED = "refused"
    WITHDRAWN = "withdrawn"
    PRUNED = "pruned"


@dataclass(frozen=True)
class GateDecision:
    """The status of a model version, and the reason for it."""

    model_version: str
    run_date: date
    status: str  # a ModelStatus value
    reason: str
    lift: float | None  # over trending, on the model's own validation period
    lift_error: float | None  # the standard error of `lift`

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        """Return the decision that is stored in `row` of `model_log`."""
        return cls(
            model_version=row["model_version"],
            run_date=row["run_date"],
            status=row["status"],
            reason=row["reason"],
            lift=row["lift"],
            lift_error=row["lift_error"],
        )

    def to_row(self) -> dict[str, Any]:
        """Return the decision's values by column of `model_log`."""
        return {
            "model_version": self.model_version,
            "run_date": self.run_date,
            "status": self.status,
            "reason": self.reason,
            "lift": self.lift,
            "lift_error": self.lift_error,
        }


def record_decision(warehouse: Warehouse, decision: GateDecision) -> None:
    """Append `decision` to `model_log`, whose lock the caller holds."""
    sequence_number = warehouse.open_dataset(MODEL_LOG).count_rows()
    warehouse.append_rows(MODEL_LOG, [{"number": sequence_number, **decision.to_row()}])


def read_decisions(warehouse: Warehouse) -> list[GateDecision]:
    """Return the latest decision on each model, ordered by the model's run date and then by the time of decision."""
    rows = warehouse.open_dataset(MODEL_LOG).to_table()
    newest_first: dict[str, GateDecision] = {}
    for row in rows.sort_by([("run_date", "descending"), ("number", "descending")]).to_pylist():
        newest_first.setdefault(row["model_version"], GateDecision.from_row(row))
    return list(reversed(newest_first.values()))


def filter_approved(decisions: list[GateDecision], run_date: date) -> list[GateDecision]:
    """Return the approved `decisions` up to `run_date`. The last is that of the model that serves `run_date`."""
    return [
        decision for decision in decisions if decision.status == ModelStatus.APPROVED and decision.run_date <= run_date
    ]


def plan_promotion(decisions: list[GateDecision], version: str) -> list[GateDecision]:
    """Return the approval of the model `version`, then the withdrawal of each later approved one in `decisions`."""
    promoted = next((decision for decision in decisions if decision.model_version == version), None)
    if promoted is None or promoted.status == ModelStatus.PRUNED:
        raise HvacfError(f"there is no model {version}: see `hvacf models list`")
    withdrawals = [
        replace(decision, status=ModelStatus.WITHDRAWN, reason=f"{version} was promoted")
        for decision in filter_approved(decisions, date.max)
        if decision.run_date > promoted.run_date
    ]
    return [replace(promoted, status=ModelStatus.APPROVED, reason="promoted"), *withdrawals]


def plan_withdrawal(decisions: list[GateDecision], version: str) -> GateDecision:
    """Return the decision that rolls back the model `version`, which has one of `decisions`."""
    (decision,) = (decision for decision in decisions if decision.model_version == version)
    return replace(decision, status=ModelStatus.WITHDRAWN, reason="rolled back")
