"""The settings that a warehouse remembers: those that define its data and protect its recommendations."""

from collections.abc import Iterator, Mapping
from typing import Any

from hvacf.config.settings import Settings

Document = dict[str, Any]  # nested tables of settings, as in a TOML file

# Thresholds such as `input.max_rejected_share` are left out: raising one for a single load must not outlast it.
REMEMBERED_KEYS: Mapping[str, Any] = {
    "timezone": True,
    "input": {"format", "columns", "event_types", "category", "encoding", "time_format", "catalogue", "user_columns"},
    "data": True,
    "rules": True,
}


def flatten_document(document: Document, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value in `document` with its dotted key, which starts with `prefix`. An empty table is a value."""
    for key, value in document.items():
        if isinstance(value, dict) and value:
            yield from flatten_document(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def select_remembered(settings: Settings, with_defaults: bool = False) -> Document:
    """Return the remembered part of `settings`, without the keys that have their default unless `with_defaults`."""
    return settings.model_dump(mode="json", include=dict(REMEMBERED_KEYS), exclude_defaults=not with_defaults)
