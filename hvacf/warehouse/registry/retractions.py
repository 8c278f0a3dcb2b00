"""The record of retractions, by which a run or a model is known to have read events that were later removed."""

from dataclasses import dataclass
from datetime import datetime

from hvacf.warehouse.state_files import StateFile
from hvacf.warehouse.warehouse import Warehouse

RETRACTIONS_FILE = StateFile("retractions.json", ["retractions"], remedy="delete it, and run `hvacf run` again")


@dataclass(frozen=True)
class Retraction:
    """The period during which a retracted batch was stored."""

    loaded_at: datetime
    retracted_at: datetime
    blocked_ids: list[str]  # the blocked ids that matched an item until then

    def covers_time(self, time: datetime) -> bool:
        """Return whether the batch was stored at `time`."""
        return self.loaded_at <= time <= self.retracted_at


def read_retractions(warehouse: Warehouse) -> list[Retraction]:
    """Return the retractions of `warehouse`, oldest first."""
    document = RETRACTIONS_FILE.read_document(warehouse.root)
    entries = document["retractions"] if document else []
    return [
        Retraction(
            datetime.fromisoformat(entry["loaded_at"]),
            datetime.fromisoformat(entry["retracted_at"]),
            entry["blocked_ids"],
        )
        for entry in entries
    ]


def record_retraction(warehouse: Warehouse, retraction: Retraction) -> None:
    """Add `retraction` to the record of `warehouse`."""
    with warehouse.lock_tables("retractions"):
        entries = [
            {
                "loaded_at": entry.loaded_at.isoformat(),
                "retracted_at": entry.retracted_at.isoformat(),
                "blocked_ids": entry.blocked_ids,
            }
            for entry in (*read_retractions(warehouse), retraction)
        ]
        RETRACTIONS_FILE.write_document(warehouse.root, {"retractions": entries})
