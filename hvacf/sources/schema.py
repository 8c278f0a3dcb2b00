"""The columns to read from an input, and their names in each supported format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from hvacf.config.inputs import InputSettings
from hvacf.data.columns import TITLE, normalize_column_name
from hvacf.errors import HvacfError, sanitize_text
from hvacf.sources.aliases import find_aliases

DROPPED_COLUMN = ""  # the resolved name of a column that is not read
MAX_HEADER_LIST_LENGTH = 600  # in an error message

AMAZON_COLUMNS = {"reviewerid": "user_id", "asin": "item_id", "unixreviewtime": "timestamp"}
HM_COLUMNS = {"t_dat": "timestamp", "customer_id": "user_id", "article_id": "item_id", "prod_name": TITLE}
COLUMN_MAPPINGS = {
    "plain": {},
    "amazon-2023": {"parent_asin": "item_id"},
    "amazon-2018": AMAZON_COLUMNS,
    "amazon-2014": AMAZON_COLUMNS,
    "hm": HM_COLUMNS,
}


@dataclass(frozen=True)
class InputSchema:
    """The columns to read from an input, by canonical name, and the settings to read it with."""

    required_columns: Sequence[str]
    extra_columns: Sequence[str] | None = ()  # the optional columns, or None to keep all others as attributes
    settings: InputSettings = field(default_factory=InputSettings)

    @property
    def named_columns(self) -> list[str]:
        """The required columns, and then the optional ones."""
        return list(dict.fromkeys([*self.required_columns, *(self.extra_columns or ())]))

    @property
    def is_event_log(self) -> bool:
        """Whether the rows are events, in which a blank `user_id` is a guest."""
        return "timestamp" in self.required_columns

    def match_columns(self, source_name: str, headers: Sequence[str], partition_keys: Sequence[str] = ()) -> list[str]:
        """Return the canonical name of each of `headers` and `partition_keys`, or DROPPED_COLUMN if it is not read.

        A named column that is missing, ambiguous or duplicated raises an HvacfError that names `source_name`.
        """
        names = self.resolve_columns(headers, partition_keys)
        missing_names = [name for name in self.required_columns if name not in names]
        if missing_names:
            header_list = sanitize_text(", ".join(filter(None, [*headers, *partition_keys])))[:MAX_HEADER_LIST_LENGTH]
            raise HvacfError(
                f"{source_name} has no {' or '.join(missing_names)} column (see input.columns); it has: {header_list}"
            )
        for name in self.named_columns:
            candidates = [
                header for header, other in zip([*headers, *partition_keys], names, strict=True) if other == name
            ]
            if len(candidates) > 1:
                raise HvacfError(
                    f"{source_name} has more than one {name} column: {', '.join(map(repr, candidates))}; "
                    f"name one in input.columns.{name}, or remove the others"
                )
        return [name if self.includes_column(name) else DROPPED_COLUMN for name in names]

    def resolve_columns(self, headers: Sequence[str], partition_keys: Sequence[str] = ()) -> list[str]:
        """Return the canonical name, or DROPPED_COLUMN, of each of `headers` and then of `partition_keys`.

        `input.columns` applies first, then the first permitted format that yields the most required columns, and then
        the aliases of named columns that are still missing. A header takes precedence over a partition key.
        """
        header_count = len(headers)
        names = self.apply_mappings(headers)
        names += [DROPPED_COLUMN if name in names else name for name in self.apply_mappings(partition_keys)]
        if self.settings.format == "plain":
            return names
        for name in self.named_columns:
            if name not in names:
                is_primary_key = list(self.required_columns) == [name]
                indices = find_aliases(name, names[:header_count], is_primary_key)
                for index in indices or find_aliases(name, names, is_primary_key):
                    names[index] = name
        return names

    def apply_mappings(self, headers: Sequence[str]) -> list[str]:
        """Return the name of each of `headers` under `input.columns` and the best permitted format, without aliases."""
        names = _rename_columns([normalize_column_name(header) for header in headers], self._configured_mapping)
        candidates = [
            _rename_columns(names, mapping)
            for format_name, mapping in COLUMN_MAPPINGS.items()
            if format_name == "plain" or self.settings.format in ("auto", format_name)
        ]
        return max(candidates, key=self.count_required_columns)

    def describe_matches(self, source_name: str, matches: Iterable[tuple[str, str]]) -> list[str]:
        """Return a note on the `matches` of canonical name and header in `source_name` that no setting states."""
        descriptions = [
            f"{header!r} as {name}"
            for name, header in dict.fromkeys(matches)
            if name in self.named_columns and normalize_column_name(header) not in (name, *self._configured_mapping)
        ]
        return [f"{source_name}: read {', '.join(descriptions)} (see input.columns)."] if descriptions else []

    def count_required_columns(self, names: Iterable[str]) -> int:
        """Return how many required columns are among the canonical `names`."""
        return len(set(self.required_columns).intersection(names))

    def includes_column(self, name: str) -> bool:
        """Return whether the column with the canonical `name` is to be read."""
        if name == DROPPED_COLUMN:
            return False
        return self.extra_columns is None or name in self.required_columns or name in self.extra_columns

    @cached_property
    def _configured_mapping(self) -> dict[str, str]:
        columns = self.settings.columns
        return {normalize_column_name(header): name for name, headers in columns.items() for header in headers}


def _rename_columns(names: list[str], mapping: dict[str, str]) -> list[str]:
    """Return `names` renamed by `mapping`, dropping a column that already had another column's new name."""
    new_names = {mapping[name] for name in names if name in mapping}
    return [mapping.get(name, DROPPED_COLUMN if name in new_names else name) for name in names]
