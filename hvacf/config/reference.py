"""Generates the settings reference from the settings classes: `python -m hvacf.config.reference OUTPUT_FILE`."""

import argparse
import inspect
import json
from pathlib import Path
from typing import Any, get_args

from pydantic.fields import FieldInfo

from hvacf.config.models import AnyModelSettings, ModelSettings
from hvacf.config.section import Section
from hvacf.config.settings import Settings

INTRODUCTION = """# Settings reference

Every setting, with its type and default. [Settings](settings.md) explains how to set them.
`make docs` generates this page from the classes in [`hvacf/config/`](../hvacf/config), so edit those instead."""
TABLE_HEADER = "| Key | Type | Default | Meaning |\n|---|---|---|---|"
BOUND_SYMBOLS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
MODEL_SETTINGS_CLASSES: tuple[type[ModelSettings], ...] = get_args(get_args(AnyModelSettings)[0])


def render_reference() -> str:
    """Return the reference as Markdown. Raise a ValueError if a section or a setting has no docstring."""
    blocks = [INTRODUCTION, *_render_section(Settings, path=[]), *_render_models()]
    return "\n\n".join(blocks) + "\n"


def _render_section(section: type[Section], path: list[str]) -> list[str]:
    """Return the Markdown blocks of the `section` at the key `path`, followed by those of its subsections."""
    keys = []
    subsection_blocks = []
    for key, field in section.model_fields.items():
        if key == "model":
            continue  # its keys depend on `model.name`
        subsection = _get_subsection(field)
        if subsection is None:
            keys.append(key)
        else:
            subsection_blocks += _render_section(subsection, [*path, key])
    title = f"`[{'.'.join(path)}]`" if path else "Top level"
    return [f"## {title}", _get_section_description(section), _render_table(section, keys), *subsection_blocks]


def _render_models() -> list[str]:
    """Return the Markdown blocks of `[model]`, with a table for each settings class."""
    all_names = [name for section in MODEL_SETTINGS_CLASSES for name in _get_model_names(section)]
    name_row = _render_row(
        key="name",
        type_description=_describe_type({"enum": all_names}),
        default=_format_value(Settings().model.name),
        description=_get_field_description(ModelSettings, "name"),
    )
    blocks = ["## `[model]`", f"{TABLE_HEADER}\n{name_row}"]
    for section in MODEL_SETTINGS_CLASSES:
        title = ", ".join(f"`{name}`" for name in _get_model_names(section))
        keys = [key for key in section.model_fields if key != "name"]
        blocks += [f"### {title}", _get_section_description(section), _render_table(section, keys)]
    return blocks


def _render_table(section: type[Section], keys: list[str]) -> str:
    schemas = section.model_json_schema()["properties"]
    lines = [TABLE_HEADER]
    for key in keys:
        default = _describe_default(section.model_fields[key])
        lines.append(_render_row(key, _describe_type(schemas[key]), default, _get_field_description(section, key)))
    return "\n".join(lines)


def _render_row(key: str, type_description: str, default: str, description: str) -> str:
    single_line = " ".join(description.split())
    escaped_description = single_line.replace("|", r"\|")
    return f"| `{key}` | {type_description} | {default} | {escaped_description} |"


def _get_subsection(field: FieldInfo) -> type[Section] | None:
    """Return the section class that `field` holds, even optionally, or None if `field` is a setting."""
    for annotation in (field.annotation, *get_args(field.annotation)):
        if isinstance(annotation, type) and issubclass(annotation, Section):
            return annotation
    return None


def _get_model_names(section: type[ModelSettings]) -> tuple[str, ...]:
    return get_args(section.model_fields["name"].annotation)


def _get_section_description(section: type[Section]) -> str:
    if not section.__doc__:
        raise ValueError(f"{section.__name__} has no docstring")
    return inspect.cleandoc(section.__doc__)


def _get_field_description(section: type[Section], key: str) -> str:
    """Return the docstring of the field `key` in `section`, or in the nearest base class that documents it."""
    for base in section.__mro__:
        if issubclass(base, Section) and key in base.model_fields:
            description = base.model_fields[key].description
            if description:
                return description
    raise ValueError(f"{section.__name__}.{key} has no docstring")


def _describe_type(schema: dict[str, Any]) -> str:
    """Return the type, bounds or allowed values of the JSON `schema`. TOML has no null, so null is left out."""
    match schema:
        case {"anyOf": alternatives}:
            return " or ".join(_describe_type(option) for option in alternatives if option["type"] != "null")
        case {"enum": values}:
            return ", ".join(map(_format_value, values))
        case {"type": "array", "items": element_schema}:
            return f"array of {_describe_type(element_schema)}"
        case {"type": "object", "additionalProperties": value_schema}:
            return f"table of {_describe_type(value_schema)}"
        case _:
            bounds = [f"{symbol} {schema[keyword]}" for keyword, symbol in BOUND_SYMBOLS.items() if keyword in schema]
            return f"{schema['type']} {' and '.join(bounds)}".strip()


def _describe_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return "unset" if field.default is None else _format_value(field.default)


def _format_value(value: Any) -> str:
    """Return `value` as inline code. For the types that defaults have, JSON is also valid TOML."""
    return f"`{json.dumps(value)}`"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write the settings reference as Markdown.")
    parser.add_argument("output_file", type=Path)
    parser.parse_args().output_file.write_text(render_reference(), "utf-8")
