"""Read access to a published run."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from hvacf.data.arrays import MISSING_INDEX, IndexArray, find_indices, find_sorted_index, sort_unique_ids, take_or_null
from hvacf.data.columns import TITLE
from hvacf.data.dataset import UserFeatures
from hvacf.errors import HvacfError
from hvacf.serving.serving_index import ServingIndex
from hvacf.warehouse import tables
from hvacf.warehouse.catalogue import Catalogue
from hvacf.warehouse.registry.artifact import read_manifest
from hvacf.warehouse.registry.models import SavedModel, get_model_directory
from hvacf.warehouse.registry.runs import RunRecord, get_live_run
from hvacf.warehouse.warehouse import Warehouse


@dataclass(frozen=True)
class PublishedRun:
    """The model, serving index, catalogue and users of a run, each loaded on first use."""

    warehouse: Warehouse  # pinned to the table versions of `record`
    record: RunRecord

    @classmethod
    def from_record(cls, warehouse: Warehouse, record: RunRecord) -> Self:
        """Return the run `record`, with `warehouse` pinned to its table versions."""
        return cls(warehouse.pin_versions(record.table_versions), record)

    @classmethod
    def load_live(cls, uri: str | os.PathLike[str]) -> Self:
        """Return the live run of the warehouse at `uri`. Raises HvacfError if there is none."""
        warehouse = Warehouse.from_uri(os.fspath(uri))
        record = get_live_run(warehouse)
        if record is None:
            raise HvacfError(f"{uri} has no published lists: run `hvacf run` first")
        return cls.from_record(warehouse, record)

    @cached_property
    def model(self) -> SavedModel:
        """The model that the run scored with."""
        return SavedModel.load(self.warehouse, self.record.model_version)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The manifest of `model`, read without its arrays."""
        return read_manifest(get_model_directory(self.warehouse, self.record.model_version))

    @cached_property
    def serving_index(self) -> ServingIndex:
        """The serving index that the run built."""
        return ServingIndex.load(self.warehouse, self.record.serving_index_name)

    @cached_property
    def catalogue(self) -> Catalogue:
        """The catalogue of the run date, with one row for each item of `serving_index`."""
        catalogue = Catalogue.from_warehouse(self.warehouse, self.record.run_date, self.manifest["product_column"])
        return catalogue.add_missing_items(self.serving_index.item_ids)

    @cached_property
    def titles(self) -> pa.Array:
        """The title of each item of `serving_index`, or null."""
        return self.catalogue.get_column(TITLE)

    @cached_property
    def representative_items(self) -> IndexArray:
        """For each product, the index of its first eligible item, or else of its first item."""
        index = self.serving_index
        representatives = np.full(index.product_count, MISSING_INDEX)
        all_items = np.arange(len(index.item_ids))
        # The last assignment to a product takes effect.
        for item_indices in (all_items[::-1], index.eligible_items[::-1]):
            representatives[index.product_indices[item_indices]] = item_indices
        return representatives

    def find_item_index(self, item_or_product_id: str) -> int:
        """Return the index of the item `item_or_product_id`, or else of that product's representative.

        A product's id is its value of the product column. The result is MISSING_INDEX if the id is neither.
        """
        index = self.serving_index
        item_index = find_sorted_index(item_or_product_id, index.item_ids)
        if item_index != MISSING_INDEX or not self.model.product_column:
            return item_index
        variant_index = pc.index(self.catalogue.get_column(self.model.product_column), item_or_product_id).as_py()
        if variant_index == MISSING_INDEX:
            return MISSING_INDEX
        return int(self.representative_items[index.product_indices[variant_index]])

    def find_purchased_items(self, user: UserFeatures) -> dict[int, int]:
        """Return, by product index, the index of the item that one `user` most recently purchased and kept."""
        if user.variants is None:
            item_indices = self.representative_items[user.interactions.item_indices]
        else:
            item_indices = user.variants.item_indices[np.argsort(-user.variants.age_days, kind="stable")]
        product_indices = self.serving_index.product_indices[item_indices]
        # The last entry of a product takes effect.
        return dict(zip(product_indices.tolist(), item_indices.tolist(), strict=True))

    def read_users(self, user_ids: pa.Array | None = None) -> UserFeatures:
        """Return the users `user_ids`, in that order, with their attributes and their events before the cutoff.

        The default is every user with such an event or a row in the users table, sorted by id. A guest is not a user.
        """
        is_requested = pc.field("user_id").is_valid() if user_ids is None else pc.field("user_id").isin(user_ids)
        is_before_cutoff = pc.field("timestamp") < pa.scalar(self.serving_index.cutoff_micros, tables.TIMESTAMP_TYPE)
        events = self._events_dataset.to_table(tables.EVENT_KEY, is_requested & is_before_cutoff)
        users = self._users_dataset.to_table(filter=is_requested)
        if user_ids is None:
            user_ids = sort_unique_ids(events["user_id"].unique(), users["user_id"].unique())
        attributes = take_or_null(users["attributes"].combine_chunks(), find_indices(user_ids, users["user_id"]))
        return self.serving_index.build_users(user_ids, attributes, find_indices(events["user_id"], user_ids), events)

    @cached_property
    def all_users(self) -> UserFeatures:
        """Every user of the run, sorted by id."""
        return self.read_users()

    @cached_property
    def _events_dataset(self) -> ds.Dataset:
        return self.warehouse.open_dataset(tables.EVENTS)

    @cached_property
    def _users_dataset(self) -> ds.Dataset:
        snapshot_date = self.warehouse.get_snapshot_date(tables.USERS, self.record.run_date)
        return self.warehouse.open_dataset(tables.USERS, snapshot_date)
