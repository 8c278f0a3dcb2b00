"""Comparison of users, or user tags, with each other and with items.

The scale and offset of a user embedding do not affect a ranking, so a user is represented by the scores that the
embedding gives the catalogue. Two users are similar if these scores correlate. A user's affinity for an item is how
far its score exceeds the mean of them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hvacf.data.arrays import FloatArray, IndexArray
from hvacf.retrieval.embedders.base import ItemEmbeddings

SAMPLE_SIZE = 256  # of the items that represent the catalogue, and of the users that set a query's scale
USER_BATCH_SIZE = 4096


@dataclass(frozen=True)
class UserIndex:
    """A key for each user, and the statistics that turn an item or a user into a query against these keys."""

    keys: FloatArray  # centered user embeddings, scaled so that their scores for `probe_keys` have unit norm
    probe_keys: FloatArray  # the keys of sampled items, centered
    mean_item_key: FloatArray
    mean_user_embedding: FloatArray

    @classmethod
    def from_embeddings(cls, user_embeddings: FloatArray, item_embeddings: ItemEmbeddings) -> Self:
        """Return the index of `user_embeddings`, which it overwrites, with probes sampled from `item_embeddings`."""
        sampled_keys = item_embeddings.keys[_sample_indices(np.flatnonzero(item_embeddings.is_known))]
        mean_item_key = sampled_keys.mean(axis=0)
        mean_user_embedding = user_embeddings.mean(axis=0)
        probe_keys = sampled_keys - mean_item_key
        for batch in np.array_split(user_embeddings, len(user_embeddings) // USER_BATCH_SIZE + 1):
            batch -= mean_user_embedding
            scores = batch @ probe_keys.T
            batch /= np.sqrt(np.einsum("ij,ij->i", scores, scores) + 1e-12)[:, None]
        return cls(user_embeddings, probe_keys, mean_item_key, mean_user_embedding)

    def compute_item_query(self, item_key: FloatArray) -> FloatArray:
        """Return the query that ranks users by their affinity for the item with `item_key`."""
        return self._standardize_query(item_key - self.mean_item_key)

    def compute_user_query(self, user_embedding: FloatArray) -> FloatArray:
        """Return the query that ranks users by their similarity to `user_embedding`."""
        probe_scores = self.probe_keys @ (user_embedding - self.mean_user_embedding)
        return self._standardize_query(probe_scores @ self.probe_keys)

    def _standardize_query(self, query: FloatArray) -> FloatArray:
        """Return `query` scaled so that its scores are standard deviations above the average user's."""
        sampled_scores = self.keys[_sample_indices(np.arange(len(self.keys)))] @ query
        return query / (sampled_scores.std() + 1e-12)


def _sample_indices(indices: IndexArray) -> IndexArray:
    return np.random.default_rng(0).choice(indices, min(SAMPLE_SIZE, len(indices)), replace=False)
