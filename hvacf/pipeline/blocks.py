"""The blocked ids of the rules, and their match against the ids that a warehouse knows. It does not need Spark."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from hvacf.config import Settings
from hvacf.data.arrays import sort_unique_ids
from hvacf.errors import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.sources.id_lists import read_ids
from hvacf.warehouse import tables
from hvacf.warehouse.registry.artifact import read_manifest
from hvacf.warehouse.registry.models import get_model_directory
from hvacf.warehouse.registry.retractions import read_retractions
from hvacf.warehouse.registry.runs import get_live_run

MAX_EXAMPLE_COUNT = 10
MAX_NEAR_MATCH_COUNT = 3
# What a spreadsheet adds to an id or removes from it: quotes, spaces, leading zeros and a zero fraction.
EXPORT_ARTIFACTS = r"""^[\s'"=0]+|(\.0+)?[\s'"]*$"""


def read_blocked_ids(settings: Settings) -> pa.Array:
    """Return the distinct ids in `rules.block` and `rules.block_file` of `settings`, sorted."""
    return sort_unique_ids(*(pa.array(ids, pa.string()) for ids in _read_ids_by_setting(settings).values()))


def get_product_columns(settings: Settings, model_product_column: str | None) -> list[str]:
    """Return the catalogue columns whose values can be blocked: that of `settings`, and `model_product_column`."""
    return sorted(filter(None, {settings.data.product_column, model_product_column}))


@dataclass(frozen=True)
class BlockMatches:
    """The blocked ids, and those among them that name no item or product."""

    ids_by_setting: dict[str, list[str]]  # keyed by the setting as it appears in messages
    near_matches: dict[str, list[str]]  # the known ids that resemble each unmatched id

    @classmethod
    def from_context(cls, context: RunContext, model_product_column: str | None = None) -> Self:
        """Return the matches of the rules of `context`. A product is also a value of `model_product_column`."""
        ids_by_setting = _read_ids_by_setting(context.settings)
        unmatched_ids = {blocked_id for ids in ids_by_setting.values() for blocked_id in ids}
        id_sources = _iterate_known_ids(context, model_product_column)
        known_ids = []
        while unmatched_ids and (ids := next(id_sources, None)) is not None:
            unmatched_ids -= set(ids.filter(pc.is_in(ids, pa.array(unmatched_ids, pa.string()))).to_pylist())
            known_ids.append(ids)
        return cls(ids_by_setting, _find_near_matches(sorted(unmatched_ids), sort_unique_ids(*known_ids)))

    @property
    def matched_ids(self) -> list[str]:
        """The blocked ids that name an item or product, sorted."""
        return sorted({blocked_id for ids in self.ids_by_setting.values() for blocked_id in ids} - {*self.near_matches})

    def describe_unmatched(self) -> list[str]:
        """Return a summary line for each setting that has an unmatched id, or no id."""
        return list(filter(None, map(self._describe_setting, self.ids_by_setting)))

    def require_match(self) -> None:
        """Raise HvacfError if a setting blocks nothing."""
        for setting, ids in self.ids_by_setting.items():
            if all(blocked_id in self.near_matches for blocked_id in ids):
                raise HvacfError(f"{self._describe_setting(setting)}; it blocks nothing, so correct or unset it")

    def _describe_setting(self, setting: str) -> str | None:
        ids = self.ids_by_setting[setting]
        if not ids:
            return f"{setting} has no ids"
        unmatched_ids = [blocked_id for blocked_id in ids if blocked_id in self.near_matches]
        if not unmatched_ids:
            return None
        unmatched_ids.sort(key=lambda blocked_id: not self.near_matches[blocked_id])
        examples = [self._describe_id(blocked_id) for blocked_id in unmatched_ids[:MAX_EXAMPLE_COUNT]]
        return f"{setting}: {len(unmatched_ids):,} of {len(ids):,} ids match no item or product: {', '.join(examples)}"

    def _describe_id(self, blocked_id: str) -> str:
        near_matches = " or ".join(map(repr, self.near_matches[blocked_id][:MAX_NEAR_MATCH_COUNT]))
        return f"{blocked_id!r} (did you mean {near_matches}?)" if near_matches else repr(blocked_id)


def require_block_matches(context: RunContext) -> None:
    """Raise HvacfError if `rules.block` or `rules.block_file` of `context` is set but names no item or product."""
    if not _read_ids_by_setting(context.settings):
        return
    live_run = get_live_run(context.warehouse)
    manifest = read_manifest(get_model_directory(context.warehouse, live_run.model_version)) if live_run else {}
    BlockMatches.from_context(context, manifest.get("product_column")).require_match()


def _read_ids_by_setting(settings: Settings) -> dict[str, list[str]]:
    """Return the distinct ids of each block setting that is set."""
    rules = settings.rules
    ids_by_setting = {}
    if rules.block:
        ids_by_setting["rules.block"] = sorted(set(rules.block))
    if rules.block_file:
        file_ids = read_ids(rules.block_file, "item_id", settings.input)
        ids_by_setting[f"rules.block_file {rules.block_file}"] = sorted(set(file_ids))
    return ids_by_setting


def _iterate_known_ids(context: RunContext, model_product_column: str | None) -> Iterator[pa.Array]:
    """Yield the item and product ids of the warehouse, from the cheapest source to the most expensive."""
    warehouse = context.warehouse
    product_columns = get_product_columns(context.settings, model_product_column)
    for snapshot_date in {warehouse.get_snapshot_date(tables.ITEMS, day) for day in (context.run_date, date.max)}:
        items = warehouse.open_dataset(tables.ITEMS, snapshot_date).to_table(["item_id", "attributes"])
        yield items["item_id"].unique()
        for column in product_columns:
            yield pc.map_lookup(items["attributes"], column, "first").drop_null().unique()
    # A block stays valid when the only file that held its item is retracted.
    for retraction in read_retractions(warehouse):
        yield pa.array(retraction.blocked_ids, pa.string())
    for table in (tables.EVENTS, tables.IMAGE_FEATURES, tables.STOCK, tables.ITEMS):
        batches = warehouse.open_dataset(table).to_batches(["item_id"])
        yield sort_unique_ids(*(batch["item_id"].unique() for batch in batches))


def _find_near_matches(unmatched_ids: list[str], known_ids: pa.Array) -> dict[str, list[str]]:
    """Return, for each of `unmatched_ids`, the `known_ids` that differ from it only by case and EXPORT_ARTIFACTS."""
    if not unmatched_ids:
        return {}
    unmatched_keys = _normalize_ids(pa.array(unmatched_ids, pa.string()))
    known_keys = _normalize_ids(known_ids)
    candidates = pa.table({"key": known_keys, "id": known_ids}).filter(pc.is_in(known_keys, unmatched_keys))
    ids_by_key: dict[str, list[str]] = {}
    for row in candidates.to_pylist():
        ids_by_key.setdefault(row["key"], []).append(row["id"])
    return {
        blocked_id: ids_by_key.get(key, [])
        for blocked_id, key in zip(unmatched_ids, unmatched_keys.to_pylist(), strict=True)
    }


def _normalize_ids(ids: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(ids), EXPORT_ARTIFACTS, "")
