"""Errors that suggest spellings for an unknown name."""

import pyarrow as pa

from hvacf.errors import HvacfError

MAX_SUGGESTION_COUNT = 3
MIN_SIMILARITY_PERCENT = 50


def create_unknown_name_error(kind: str, name: str, known_names: pa.Array) -> HvacfError:
    """Return the error that there is no `kind` called `name`, with the most similar of `known_names`."""
    from rapidfuzz import fuzz, process  # imported here, so that a valid request does not load it

    choices: list[str] = known_names.to_pylist()
    matches = process.extract(
        name,
        choices,
        scorer=fuzz.ratio,
        processor=str.lower,
        limit=MAX_SUGGESTION_COUNT,
        score_cutoff=MIN_SIMILARITY_PERCENT,
    )
    message = f"there is no {kind} {name!r}"
    if matches:
        message += "; the nearest: " + ", ".join(repr(suggestion) for suggestion, *_ in matches)
    return HvacfError(message)
