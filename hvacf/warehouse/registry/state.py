"""What a warehouse remembers between commands: settings, and facts that ingest learned from the inputs.

Format 1 stored neither. Until its first command stores them, they are derived from the live model's manifest.
"""

from dataclasses import dataclass

from hvacf.config.remembered import Document, select_remembered
from hvacf.config.settings import Settings
from hvacf.warehouse.registry.artifact import read_manifest
from hvacf.warehouse.registry.models import get_model_directory
from hvacf.warehouse.registry.runs import get_live_run
from hvacf.warehouse.state_files import StateFile
from hvacf.warehouse.tables import ITEMS
from hvacf.warehouse.warehouse import Warehouse

SETTINGS_FILE = StateFile("settings.json", remedy="delete it, and give --config to the next run")
INGEST_STATE_FILE = StateFile(
    "ingest_state.json", ["timezone", "day_first", "full_catalogue"], "delete it, and load the catalogue again"
)

# A format 1 manifest spells out these defaults. They were not the user's choice, so today's defaults replace them.
FORMAT_1_EVENT_TYPES = {
    "purchases": ["purchase", "purchased", "order", "buy", "sale"],
    "returns": ["return", "returned", "refund", "cancel", "cancelled"],
    "ignored": ["view", "click", "cart", "add_to_cart", "wishlist"],
}


@dataclass(frozen=True)
class IngestState:
    """Facts about the stored inputs that later loads and runs must agree with."""

    timezone: str | None = None  # in which stored timestamps without an offset were read
    is_day_first: bool | None = None  # the order of dates such as 04/03/2024, once a file has settled it
    has_full_catalogue: bool = False  # if so, an item without an active catalogue row is never recommended


def read_remembered_settings(warehouse: Warehouse) -> Document:
    """Return the remembered settings of `warehouse` that differ from their defaults."""
    document = SETTINGS_FILE.read_document(warehouse.root)
    if document is not None:
        return document
    model_settings = _read_live_model_settings(warehouse)
    return select_remembered(model_settings) if model_settings else {}


def write_remembered_settings(warehouse: Warehouse, document: Document) -> None:
    """Replace the remembered settings of `warehouse` with `document`."""
    SETTINGS_FILE.write_document(warehouse.root, document)


def read_ingest_state(warehouse: Warehouse) -> IngestState:
    """Return the ingest state of `warehouse`."""
    if stored := INGEST_STATE_FILE.read_document(warehouse.root):
        return IngestState(stored["timezone"], stored["day_first"], stored["full_catalogue"])
    model_settings = _read_live_model_settings(warehouse)
    is_full = model_settings is None or model_settings.input.catalogue == "full"
    return IngestState(
        timezone=model_settings.timezone if model_settings else None,
        has_full_catalogue=is_full and bool(warehouse.list_dates(ITEMS)),
    )


def write_ingest_state(warehouse: Warehouse, state: IngestState) -> None:
    """Replace the ingest state of `warehouse` with `state`. The caller holds the lock of `events`."""
    stored = {"timezone": state.timezone, "day_first": state.is_day_first, "full_catalogue": state.has_full_catalogue}
    INGEST_STATE_FILE.write_document(warehouse.root, stored)


def _read_live_model_settings(warehouse: Warehouse) -> Settings | None:
    live_run = get_live_run(warehouse)
    if live_run is None:
        return None
    manifest = read_manifest(get_model_directory(warehouse, live_run.model_version))
    document = manifest["settings"]
    event_types = document["input"]["event_types"]
    document["input"]["event_types"] = {
        name: words for name, words in event_types.items() if words != FORMAT_1_EVENT_TYPES.get(name)
    }
    return Settings.model_validate(document)
