"""Keeps a command's settings consistent with those that its warehouse remembers."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from hvacf.config import Settings, load_settings
from hvacf.config.loading import parse_overrides
from hvacf.config.remembered import Document, flatten_document, select_remembered
from hvacf.errors import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.storage import Location
from hvacf.warehouse.registry.state import read_ingest_state, read_remembered_settings, write_remembered_settings
from hvacf.warehouse.tables import EVENTS

MAX_NOTE_VALUE_LENGTH = 200
REDACTED_VALUE = "(hidden)"


class EffectiveSetting(NamedTuple):
    """A setting's dotted key, its value, and where that value came from."""

    key: str
    value: Any
    source: str


def remember_settings(context: RunContext) -> list[str]:
    """Store the `stored_sections` of the settings of `context`, and return a line for each value that changed."""
    warehouse = context.warehouse
    with warehouse.lock_tables("settings"):
        old_document = read_remembered_settings(warehouse)
        # Not `context.settings`, which would undo a change that another command stored during this stage.
        requested = select_remembered(context.resolve_settings(old_document))
        new_document = {name: value for name, value in old_document.items() if name not in context.stored_sections}
        new_document |= {name: value for name, value in requested.items() if name in context.stored_sections}
        if block_file := new_document.get("rules", {}).get("block_file"):
            new_document["rules"]["block_file"] = str(Location.from_uri(block_file))  # independent of the directory
        write_remembered_settings(warehouse, new_document)
    return _describe_changes(old_document, new_document)


def require_stored_timezone(context: RunContext) -> None:
    """Raise HvacfError if the time zone of `context` differs from the one in which the stored events were read."""
    stored_timezone = read_ingest_state(context.warehouse).timezone
    timezone = context.settings.timezone
    if stored_timezone is None or _list_offsets(stored_timezone) == _list_offsets(timezone):
        return
    if context.warehouse.list_files(EVENTS):
        raise HvacfError(
            f"timezone is {timezone}, but the events in {context.warehouse.root} were read in {stored_timezone}: "
            f"set timezone={stored_timezone}, or load the events into a new warehouse"
        )


def list_effective_settings(context: RunContext, config: Path | None, overrides: list[str]) -> list[EffectiveSetting]:
    """Return every setting of `context`, which was opened with the file `config` and the KEY=VALUE `overrides`."""
    if config:
        documents = {str(config): load_settings(config).model_dump(exclude_unset=True)}
    else:
        documents = {"warehouse": read_remembered_settings(context.warehouse)}
    documents["--set"] = parse_overrides(overrides)
    sources = {key: source for source, document in documents.items() for key, _ in flatten_document(document)}
    return [
        # Spark's properties may hold credentials.
        EffectiveSetting(key, REDACTED_VALUE if key.startswith("spark.conf.") else value, sources.get(key, "default"))
        for key, value in flatten_document(context.settings.model_dump(mode="json"))
    ]


def _describe_changes(old_document: Document, new_document: Document) -> list[str]:
    old_values = _list_values(old_document)
    new_values = _list_values(new_document)
    return [
        f"setting {key}: {_format_value(old_values.get(key))} -> {_format_value(new_values.get(key))}"
        for key in sorted(old_values.keys() | new_values.keys())
        if (old_values.get(key) or None) != (new_values.get(key) or None)
    ]


def _list_values(document: Document) -> dict[str, Any]:
    return dict(flatten_document(select_remembered(Settings.model_validate(document), with_defaults=True)))


def _format_value(value: Any) -> str:
    text = "unset" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= MAX_NOTE_VALUE_LENGTH else f"{text[:MAX_NOTE_VALUE_LENGTH]}..."


def _list_offsets(timezone: str) -> list[Any]:
    """Return the UTC offset at the start of each month since 2000, which is equal for two names of one zone."""
    zone = ZoneInfo(timezone)
    years = range(2000, datetime.now(zone).year + 1)
    return [zone.utcoffset(datetime(year, month, 1)) for year in years for month in range(1, 13)]
