"""The items, users or tags that a search ranks, and the exact top-K selection for one query."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from hvacf.data.arrays import BoolArray, FloatArray, IndexArray
from hvacf.serving.search.filters import AttributeFilter
from hvacf.serving.search.user_index import UserIndex

if TYPE_CHECKING:
    from hvacf.retrieval.top_k.quantized import QuantizedIndex

QUANTIZATION_THRESHOLD_BYTES = 100_000_000  # of the keys


@dataclass
class CandidateSet:
    """The candidates of one search target."""

    ids: pa.Array
    attribute_filter: AttributeFilter
    keys: FloatArray
    key_indices: IndexArray  # each candidate's row of `keys`: for an item, its product; MISSING_INDEX for a cold user
    user_index: UserIndex | None = None  # if the candidates are users or user tags
    _search_count: int = field(default=0, init=False)

    def find_top_k(self, query: FloatArray, candidate_mask: BoolArray, k: int) -> tuple[IndexArray, FloatArray]:
        """Return the indices and scores of the exact top `k` for `query` where `candidate_mask` is True.

        Ties go to the lower index.
        """
        self._search_count += 1
        # Building the quantized index costs as much as dozens of searches, so a single search does not use it.
        if self.keys.nbytes > QUANTIZATION_THRESHOLD_BYTES and self._search_count > 1:
            candidate_mask = self._prune_candidates(query, candidate_mask, k)
        query = query.astype(np.float32)
        candidate_indices = np.flatnonzero(candidate_mask)
        key_indices = self.key_indices[candidate_indices]
        is_gather_cheaper = 8 * len(key_indices) < len(self.keys)
        scores = self.keys[key_indices] @ query if is_gather_cheaper else (self.keys @ query)[key_indices]
        return select_top_k(candidate_indices, scores, k)

    def _prune_candidates(self, query: FloatArray, candidate_mask: BoolArray, k: int) -> BoolArray:
        """Return `candidate_mask` without the candidates that the quantized scores exclude from the top `k`."""
        key_mask = np.zeros(len(self.keys), bool)
        key_mask[self.key_indices[candidate_mask]] = True
        if np.count_nonzero(key_mask) <= k:
            return candidate_mask
        is_shortlisted = np.zeros(len(self.keys), bool)
        is_shortlisted[self._quantized_index.find_shortlist(query, key_mask, k)] = True
        return candidate_mask & is_shortlisted[self.key_indices]

    @cached_property
    def _quantized_index(self) -> QuantizedIndex:
        from hvacf.retrieval.top_k.quantized import QuantizedIndex  # imports numba

        return QuantizedIndex(self.keys)


def select_top_k(indices: IndexArray, scores: FloatArray, k: int) -> tuple[IndexArray, FloatArray]:
    """Return the `k` of `indices` with the highest `scores`, and those scores, descending. Ties go to the earlier.

    This plain one-query selection exists beside `hvacf.top_k` only so that a cold `hvacf ask` does not import numba.
    """
    shortlist = np.flatnonzero(scores >= np.partition(scores, -k)[-k]) if k < len(scores) else np.arange(len(scores))
    top_entries = shortlist[np.argsort(-scores[shortlist], kind="stable")[:k]]
    return indices[top_entries], scores[top_entries]
