from pathlib import Path

import pytest

from hvacf.config import reference
from hvacf.config.section import Section

REFERENCE_FILE = Path(__file__).parents[2] / "docs" / "settings-reference.md"


class UndocumentedField(Section):
    """A section."""

    size: int = 1


class UndocumentedSection(Section):
    size: int = 1
    """A size."""


def get_section_text(heading):
    """Return the reference from `heading` up to the next heading."""
    _, text = reference.render_reference().split(f"{heading}\n")
    return text.partition("\n#")[0]


def test_committed_reference_is_current():
    assert REFERENCE_FILE.read_text("utf-8") == reference.render_reference(), "run `make docs`"


@pytest.mark.parametrize(
    ("section", "expected_message"),
    [
        (UndocumentedField, "UndocumentedField.size has no docstring"),
        (UndocumentedSection, "UndocumentedSection has no docstring"),
    ],
)
def test_missing_description_raises(section, expected_message, monkeypatch):
    monkeypatch.setattr(reference, "Settings", section)
    with pytest.raises(ValueError, match=expected_message):
        reference.render_reference()


@pytest.mark.parametrize(
    ("heading", "expected_row"),
    [
        ("## `[score]`", "| `k` | integer > 0 | `100` | The number of recommendations"),
        ("## `[train]`", '| `engine` | `"horovod"`, `"torch"` | `"horovod"` |'),
        ("## `[train]`", "| `epochs` | integer > 0 | unset |"),
        ("## `[input.event_types]`", "| `returns` | array of string |"),
        ("## `[nightly]`", "| `warehouse` | string | required |"),
        ("### `hvacf`", "| `dimensions` | integer > 0 | `50` | The dimension of the learned embeddings. |"),
        ("### `lightfm`, `fm`", "| `dimensions` | integer > 0 | `64` | The dimension of the learned embeddings. |"),
    ],
)
def test_row_has_type_default_and_description(heading, expected_row):
    assert expected_row in get_section_text(heading)
