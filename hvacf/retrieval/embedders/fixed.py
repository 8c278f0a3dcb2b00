"""The embedder of a model that learns one vector for each id, and so cannot embed new users or items."""

from typing import Self

import pyarrow as pa

from hvacf.data.arrays import MISSING_INDEX, ArrayDict, BoolArray, FloatArray, find_indices, take_or_zeros
from hvacf.data.dataset import ItemFeatures, UserFeatures
from hvacf.retrieval.embedders.base import Embedder, ItemEmbeddings


class FixedEmbedder(Embedder):
    """Looks up stored queries and keys by id."""

    kind = "fixed"
    per_user_arrays = ("user_queries",)

    @classmethod
    def from_vectors(cls, user_ids: pa.Array, item_ids: pa.Array, vectors: ArrayDict) -> Self:
        """Return the embedder of `vectors`: user_queries by `user_ids`; item_queries and item_keys by `item_ids`."""
        return cls(vectors, {"users": pa.table({"id": user_ids}), "items": pa.table({"id": item_ids})})

    def embed_items(self, items: ItemFeatures) -> ItemEmbeddings:
        rows = find_indices(items.ids, self.tables["items"]["id"])
        keys = take_or_zeros(self.arrays["item_keys"], rows)
        queries = take_or_zeros(self.arrays["item_queries"], rows)
        return ItemEmbeddings(keys, queries, rows != MISSING_INDEX)

    def embed_users(self, users: UserFeatures, embeddings: ItemEmbeddings) -> tuple[FloatArray, BoolArray]:
        rows = find_indices(users.ids, self.tables["users"]["id"])
        return take_or_zeros(self.arrays["user_queries"], rows), rows != MISSING_INDEX
