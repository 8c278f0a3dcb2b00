"""Errors and other text that are shown to users."""

import re


class HvacfError(Exception):
    """An error that the user can correct. The message is one line that names the cause and the remedy."""


def sanitize_text(text: str) -> str:
    """Return `text` with a space for each control character, which a terminal would interpret."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
