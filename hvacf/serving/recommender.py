"""Top-K items for users and for items. Spark tasks and `hvacf.load` both rank through this module."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from hvacf.data.arrays import MISSING_INDEX, FloatArray, IndexArray, compute_offsets
from hvacf.data.dataset import UserFeatures
from hvacf.retrieval.embedders.base import Embedder
from hvacf.retrieval.top_k.search import KeyIndex, top_k
from hvacf.serving.serving_index import ServingIndex
from hvacf.warehouse.registry.models import SavedModel
from hvacf.warehouse.warehouse import Warehouse

# One row for each user or query item. `source` is "model" or "trending".
RANKED_LIST_SCHEMA = pa.schema(
    {"id": pa.string(), "source": pa.string(), "item_ids": pa.list_(pa.string()), "scores": pa.list_(pa.float32())}
)


@dataclass(frozen=True)
class Recommender:
    """Ranks the eligible items of `serving_index` into record batches of RANKED_LIST_SCHEMA."""

    embedder: Embedder
    serving_index: ServingIndex
    threads: int | None = None
    device: Literal["cpu", "cuda"] = "cpu"

    @classmethod
    def load(cls, warehouse: Warehouse, model_version: str, serving_index_name: str) -> Self:
        """Return the recommender for `model_version` and `serving_index_name` in `warehouse`."""
        embedder = SavedModel.load(warehouse, model_version).embedder
        return cls(embedder, ServingIndex.load(warehouse, serving_index_name))

    def recommend_items(self, users: UserFeatures, k: int) -> Iterator[pa.RecordBatch]:
        """Yield the top `k` items of the `users` that the model knows, then the top `k` by trend for the others."""
        index = self.serving_index
        queries, is_known = self.embedder.embed_users(users, index.embeddings)
        excluded = users.get_excluded_items(index.allow_repeats).to_csr(index.product_count)
        known_ids = users.ids.filter(is_known)
        yield self._rank_items(known_ids, "model", queries[is_known], self._key_index, excluded[is_known], k)

        is_cold = ~is_known
        cold_ids = users.ids.filter(is_cold)
        unit_queries = np.ones((len(cold_ids), 1))
        trend_index = KeyIndex(index.trend[self._eligible_products, None])
        yield self._rank_items(cold_ids, "trending", unit_queries, trend_index, excluded[is_cold], k)

    def find_similar_items(self, item_indices: IndexArray, k: int) -> pa.RecordBatch:
        """Return the `k` most similar items of other products, for each of `item_indices` that the model knows."""
        index = self.serving_index
        is_known = index.embeddings.is_known[index.product_indices[item_indices]]
        known_items = item_indices[is_known]
        products = index.product_indices[known_items]
        own_products = sparse.eye_array(index.product_count, format="csr")[products]
        queries = index.embeddings.queries[products]
        return self._rank_items(index.item_ids.take(known_items), "model", queries, self._key_index, own_products, k)

    @cached_property
    def _eligible_products(self) -> IndexArray:
        return self.serving_index.eligible_products

    @cached_property
    def _key_index(self) -> KeyIndex:
        return KeyIndex(self.serving_index.embeddings.keys[self._eligible_products])

    def _rank_items(
        self,
        query_ids: pa.Array,
        source: str,
        queries: FloatArray,
        key_index: KeyIndex,
        excluded_products: sparse.csr_array,
        k: int,
    ) -> pa.RecordBatch:
        index = self.serving_index
        excluded_items = excluded_products[:, self._eligible_products]
        top_indices, top_scores = top_k(
            queries,
            key_index,
            k,
            excluded_items,
            group_limits=index.group_limits,
            threads=self.threads,
            device=self.device,
        )
        is_filled = top_indices != MISSING_INDEX
        offsets = compute_offsets(is_filled.sum(axis=1)).astype(np.int32)
        item_ids = index.item_ids.take(index.eligible_items[top_indices[is_filled]])
        columns = [
            query_ids,
            pa.repeat(source, len(query_ids)),
            pa.ListArray.from_arrays(offsets, item_ids),
            pa.ListArray.from_arrays(offsets, top_scores[is_filled]),
        ]
        return pa.record_batch(columns, schema=RANKED_LIST_SCHEMA)
