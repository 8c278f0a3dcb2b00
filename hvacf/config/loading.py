"""Settings from a TOML file and KEY=VALUE overrides, with one-line errors."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from hvacf.config.settings import Settings
from hvacf.errors import HvacfError

QUOTES = ("'", '"')
KEY_PART = re.compile(r"""\s*('[^']*'|"[^"]*"|[^\s.='"][^.=]*+)\s*""")  # quoted, or any text without . and =
OVERRIDE = re.compile(rf"(?P<key>{KEY_PART.pattern}(\.{KEY_PART.pattern})*)=(?P<value>.*)", re.DOTALL)


def load_settings(file: Path | None = None, overrides: Iterable[str] = ()) -> Settings:
    """Return the defaults, updated by the TOML `file` and then by each of the KEY=VALUE `overrides`."""
    try:
        document = tomllib.loads(file.read_text("utf-8-sig")) if file else {}
    except (OSError, ValueError) as error:
        raise HvacfError(f"cannot read the settings in {file}: {error}") from None
    return _validate_document(_merge_documents(document, parse_overrides(overrides)))


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """Return the KEY=VALUE `overrides` as one document of nested tables."""
    return _merge_documents(*map(_parse_override, overrides))


def apply_settings(base: dict[str, Any], settings: Settings) -> Settings:
    """Return the settings in the document `base`, updated by the keys that were set explicitly in `settings`."""
    return _validate_document(_merge_documents(base, settings.model_dump(exclude_unset=True)))


def _merge_documents(*documents: dict[str, Any]) -> dict[str, Any]:
    """Return `documents` merged recursively, key by key. A later value replaces an earlier one, as does `{}`."""
    merged: dict[str, Any] = {}
    for document in documents:
        for key, value in document.items():
            if value and isinstance(value, dict) and isinstance(merged.get(key), dict):
                value = _merge_documents(merged[key], value)
            merged[key] = value
    return merged


def _validate_document(document: dict[str, Any]) -> Settings:
    try:
        return Settings.model_validate(document)
    except ValidationError as error:
        distinct_messages = dict.fromkeys(map(_format_error, error.errors()))
        raise HvacfError("; ".join(distinct_messages)) from None


def _parse_override(override: str) -> dict[str, Any]:
    """Return `override` as nested tables.

    Its KEY is split at the dots outside quotes. Its VALUE is a TOML value if it is a valid one, and otherwise a string.
    An empty VALUE unsets an optional setting.
    """
    match = OVERRIDE.fullmatch(override)
    if match is None:
        raise HvacfError(f"--set takes KEY=VALUE, not {override!r}")
    value: Any = _parse_value(match["value"]) if match["value"].strip() else None
    for part in reversed(KEY_PART.findall(match["key"])):
        name = _parse_value(part) if part.startswith(QUOTES) else part.strip()
        value = {name: value}
    return value


def _parse_value(text: str) -> Any:
    """Return `text` as a TOML value, or without surrounding whitespace if it is not exactly one TOML value."""
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
    except ValueError:
        return text.strip()
    return value


def _format_error(error: ErrorDetails) -> str:
    """Return a message that names the dotted key of pydantic's `error`."""
    path = [str(part) for part in error["loc"]]
    if path[0] == "model":
        del path[1:2]  # pydantic inserts the value of `model.name` there
    key = ".".join(path)
    if error["type"] == "extra_forbidden":
        return f"unknown setting {key}"
    return f"setting {key}: {error['msg']}"
