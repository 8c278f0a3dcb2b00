"""A search request, parsed from the text of its options."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from hvacf.data.columns import normalize_column_name
from hvacf.errors import HvacfError

REFERENCE_KINDS = ("item", "user", "item-tag", "user-tag", "photo", "text")
SEARCH_TARGETS = ("items", "users", "item-tags", "user-tags")

StringOrStrings = str | Iterable[str]


class Reference(NamedTuple):
    """An item, user, tag, image or text to search by."""

    kind: str  # one of REFERENCE_KINDS
    name: str

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Return the reference for `text` of the form KIND:NAME."""
        kind, _, name = text.partition(":")
        kind = kind.strip().lower()
        name = name.strip()
        if kind not in REFERENCE_KINDS or not name:
            raise HvacfError(f"{text!r} is not KIND:NAME, where KIND is one of {', '.join(REFERENCE_KINDS)}")
        return cls(kind, name)


class Tag(NamedTuple):
    """A value of an attribute column."""

    column: str
    value: str  # in a filter, "" matches any value

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Return the tag for `text` of the form COLUMN=VALUE or COLUMN, with the column name normalized."""
        column, _, value = text.partition("=")
        return cls(normalize_column_name(column), value.strip())

    def __str__(self) -> str:
        return f"{self.column}={self.value}"


@dataclass(frozen=True)
class SearchRequest:
    """The options of `hvacf ask`, under the same names."""

    like: list[Reference]
    unlike: list[Reference]
    among: str  # one of SEARCH_TARGETS
    only: list[Tag]
    without: list[Tag]
    k: int
    goes_with: bool  # rank by co-purchase with the referenced items, not by similarity

    @classmethod
    def from_text(
        cls,
        like: StringOrStrings = (),
        unlike: StringOrStrings = (),
        among: str = "items",
        only: StringOrStrings = (),
        without: StringOrStrings = (),
        k: int = 10,
        goes_with: bool = False,
    ) -> Self:
        """Return the request, with `like` and `unlike` parsed as references, and `only` and `without` as tags.

        Raises HvacfError for an invalid reference, `among` or `k`, or if a search of items or users has no reference.
        """
        like_references = [Reference.from_text(text) for text in _to_list(like)]
        unlike_references = [Reference.from_text(text) for text in _to_list(unlike)]
        if among not in SEARCH_TARGETS:
            raise HvacfError(f"among must be one of {', '.join(SEARCH_TARGETS)}, not {among!r}")
        if not (like_references or unlike_references or among.endswith("-tags")):
            raise HvacfError(f"a search among {among} needs a like or unlike reference, such as item:ID or text:WORDS")
        if k < 1:
            raise HvacfError(f"k must be at least 1, not {k}")
        only_tags = [Tag.from_text(text) for text in _to_list(only)]
        without_tags = [Tag.from_text(text) for text in _to_list(without)]
        return cls(like_references, unlike_references, among, only_tags, without_tags, k, goes_with)


def _to_list(texts: StringOrStrings) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
