"""The serving index: one run's items, embedded by its model, and the subset that the rules make eligible."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Self

import numpy as np
import pyarrow as pa

from hvacf.data.arrays import MISSING_INDEX, ArrayDict, BoolArray, FloatArray, IndexArray, find_indices
from hvacf.data.dataset import UserFeatures
from hvacf.data.interactions import InteractionMatrix, compute_age_days
from hvacf.retrieval.embedders.base import ItemEmbeddings
from hvacf.retrieval.top_k.group_limits import GroupLimits
from hvacf.storage import Location
from hvacf.warehouse.registry.artifact import Artifact
from hvacf.warehouse.registry.runs import get_live_run, list_restorable_runs
from hvacf.warehouse.warehouse import Warehouse

# These names, and the keys in `save`, are part of the warehouse format.
INDEXES_DIRECTORY = "shelves"
CACHED_ARRAY_PREFIX = "memory."


@dataclass(frozen=True)
class ServingIndex:
    """Everything that ranking needs, other than the embedder and the users."""

    item_ids: pa.Array  # sorted; every item that a user can have purchased
    product_indices: IndexArray  # each item's row in `embeddings` and `trend`
    eligible_items: IndexArray  # the indices of the items that may be recommended
    embeddings: ItemEmbeddings
    trend: FloatArray
    group_limits: GroupLimits | None  # over `eligible_items`
    cutoff_micros: int  # the start of the run date
    allow_repeats: bool

    @property
    def product_count(self) -> int:
        """The number of rows in `embeddings` and `trend`."""
        return len(self.trend)

    @property
    def eligible_products(self) -> IndexArray:
        """The product index of each of `eligible_items`."""
        return self.product_indices[self.eligible_items]

    def build_users(
        self, user_ids: pa.Array, attributes: pa.MapArray, user_indices: IndexArray, events: pa.Table
    ) -> UserFeatures:
        """Return the users `user_ids` with their `attributes`, and with their purchases and returns by product.

        `events` has the columns item_id, timestamp and is_return; `user_indices` has each event's index in `user_ids`.
        A return cancels the user's purchases of that item up to its timestamp, as in the pipeline's counts.
        """
        item_indices = find_indices(events["item_id"], self.item_ids)
        is_return = np.asarray(events["is_return"])
        age_days = compute_age_days(np.asarray(events["timestamp"].cast(pa.int64())), self.cutoff_micros)

        def build_matrix(event_mask: BoolArray) -> InteractionMatrix:
            # An item that occurs only in returns is not in the index.
            event_mask = event_mask & (item_indices != MISSING_INDEX)
            products = self.product_indices[item_indices[event_mask]]
            return InteractionMatrix.from_events(
                user_indices[event_mask], products, age_days[event_mask], len(user_ids)
            )

        is_kept = ~is_return
        returns = None
        if is_return.any():
            user_item_keys = user_indices.astype(np.int64) * (len(self.item_ids) + 1) + item_indices
            _, pair_indices = np.unique(user_item_keys, return_inverse=True)
            newest_return_ages = np.full(len(pair_indices), np.inf)
            np.minimum.at(newest_return_ages, pair_indices[is_return], age_days[is_return])
            is_kept = age_days < newest_return_ages[pair_indices]

            user_product_keys = user_indices.astype(np.int64) * self.product_count + self.product_indices[item_indices]
            returns = build_matrix(is_return & ~np.isin(user_product_keys, user_product_keys[is_kept]))

        variants = None
        if len(self.item_ids) > self.product_count:
            mask = is_kept & (item_indices != MISSING_INDEX)
            # With negated ages, the oldest event of a pair is its most recent one.
            negated = InteractionMatrix.from_events(
                user_indices[mask], item_indices[mask], -age_days[mask], len(user_ids)
            )
            variants = replace(negated, age_days=-negated.age_days)
        return UserFeatures(user_ids, attributes, build_matrix(is_kept), returns, variants)

    def save(self, warehouse: Warehouse, run_date: date) -> str:
        """Write the index to `warehouse`, and return its name, which starts with `run_date`."""
        arrays: ArrayDict = {
            "product": self.product_indices,
            "offered": self.eligible_items,
            "trend": self.trend,
            "keys": self.embeddings.keys,
            "queries": self.embeddings.queries,
            "known": self.embeddings.is_known,
        }
        for name, array in self.embeddings.cached_arrays.items():
            arrays[CACHED_ARRAY_PREFIX + name] = array
        if self.group_limits:
            arrays["caps.offsets"] = self.group_limits.offsets
            arrays["caps.groups"] = self.group_limits.groups
            arrays["caps.limits"] = self.group_limits.limits
        tables = {"items": pa.table({"id": self.item_ids})}
        metadata = {"now": self.cutoff_micros, "allow_repeats": self.allow_repeats}
        return Artifact(arrays, tables, metadata).save(warehouse.root / INDEXES_DIRECTORY, str(run_date))

    @classmethod
    def load(cls, warehouse: Warehouse, name: str) -> Self:
        """Return the index that is stored in `warehouse` as `name`."""
        artifact = Artifact.load(get_index_directory(warehouse, name))
        arrays = artifact.arrays
        cached_arrays = {
            array_name.removeprefix(CACHED_ARRAY_PREFIX): array
            for array_name, array in arrays.items()
            if array_name.startswith(CACHED_ARRAY_PREFIX)
        }
        group_limits = None
        if "caps.limits" in arrays:
            group_limits = GroupLimits(arrays["caps.offsets"], arrays["caps.groups"], arrays["caps.limits"])
        return cls(
            item_ids=artifact.tables["items"]["id"].combine_chunks(),
            product_indices=arrays["product"],
            eligible_items=arrays["offered"],
            embeddings=ItemEmbeddings(arrays["keys"], arrays["queries"], arrays["known"], cached_arrays),
            trend=arrays["trend"],
            group_limits=group_limits,
            cutoff_micros=artifact.metadata["now"],
            allow_repeats=artifact.metadata["allow_repeats"],
        )


def get_index_directory(warehouse: Warehouse, name: str) -> Location:
    """Return the directory of the serving index `name` in `warehouse`."""
    return warehouse.root / INDEXES_DIRECTORY / name


def delete_unused_indexes(warehouse: Warehouse) -> None:
    """Delete the indexes in `warehouse` that are neither live nor restorable, since each is as large as a model."""
    retained_runs = [*list_restorable_runs(warehouse), get_live_run(warehouse)]
    retained_names = {run.serving_index_name for run in retained_runs if run}
    for entry in (warehouse.root / INDEXES_DIRECTORY).list_entries():
        if entry.base_name not in retained_names:
            get_index_directory(warehouse, entry.base_name).delete()
