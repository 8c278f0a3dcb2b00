"""Ranking metrics: how well query·key ranks the ground truth. Validation, the study and the benchmarks share them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numba import njit

from hvacf.data.arrays import MISSING_INDEX, BoolArray, FloatArray, IndexArray, enumerate_segments
from hvacf.data.interactions import InteractionMatrix
from hvacf.retrieval.top_k.kernel import compute_all_scores
from hvacf.retrieval.top_k.search import run_in_chunks, top_k


@dataclass(frozen=True)
class Ranking:
    """The scores `queries @ keys.T` of all items for some users."""

    queries: FloatArray
    keys: FloatArray
    is_rankable: BoolArray  # the other items tie for the last rank, and are never recommended
    seen_items: InteractionMatrix

    def get_top_k(self, k: int) -> IndexArray:
        """Return the indices of each user's `k` best rankable, unseen items, padded with MISSING_INDEX."""
        candidates = np.flatnonzero(self.is_rankable)
        exclude = self.seen_items.to_csr(len(self.keys))[:, candidates]
        candidate_indices, _ = top_k(self.queries, self.keys[candidates], k, exclude)
        return np.append(candidates, MISSING_INDEX)[candidate_indices]

    def compute_auc(self, ground_truth: InteractionMatrix) -> float:
        """Return the fraction of a user's other unseen items that a `ground_truth` item outscores, averaged by user.

        It is exact over all items, and a tie counts half.
        """
        auc_per_user = np.empty(len(ground_truth))
        keys = np.ascontiguousarray(self.keys, np.float32)

        def process_chunk(rows: slice) -> None:
            queries = np.ascontiguousarray(self.queries[rows], np.float32)
            _fill_auc(
                compute_all_scores(queries, keys),
                self.is_rankable,
                self.seen_items.offsets[rows.start :],
                self.seen_items.item_indices,
                ground_truth.offsets[rows.start :],
                ground_truth.item_indices,
                auc_per_user[rows],
            )

        run_in_chunks(process_chunk, len(ground_truth))
        return float(auc_per_user[ground_truth.lengths > 0].mean())


@njit(cache=True, nogil=True)
def _fill_auc(
    scores: FloatArray,
    is_rankable: BoolArray,
    seen_offsets: IndexArray,
    seen_items: IndexArray,
    positive_offsets: IndexArray,
    positive_items: IndexArray,
    auc_per_user: FloatArray,
) -> None:
    """Write the AUC of each row of `scores` to `auc_per_user`. It is 0.5 for a row with no pair to compare."""
    for row in range(len(scores)):
        negative_scores = np.where(is_rankable, scores[row], np.float32(-np.inf))
        positives = positive_items[positive_offsets[row] : positive_offsets[row + 1]]
        positive_scores = negative_scores[positives]
        # Every comparison with NaN is false, so these items are not counted as negatives.
        negative_scores[positives] = np.nan
        negative_scores[seen_items[seen_offsets[row] : seen_offsets[row + 1]]] = np.nan
        doubled_wins = 0
        for score in positive_scores:
            for item in range(len(negative_scores)):
                doubled_wins += int(negative_scores[item] < score) + int(negative_scores[item] <= score)
        pair_count = len(positive_scores) * np.count_nonzero(negative_scores == negative_scores)
        auc_per_user[row] = doubled_wins / (2 * pair_count) if pair_count else 0.5


@dataclass(frozen=True)
class HitRanks:
    """For each ground truth interaction: its user, and its rank (from 0) in that user's top `k`, or MISSING_INDEX."""

    user_indices: IndexArray
    ranks: IndexArray
    k: int

    @classmethod
    def from_recommendations(cls, recommendations: IndexArray, ground_truth: InteractionMatrix, k: int) -> Self:
        """Return the ranks of `ground_truth` in `recommendations`, which has up to `k` item indices for each user."""
        matches = recommendations[ground_truth.user_indices] == ground_truth.item_indices[:, None]
        ranks = np.where(matches.any(1), matches.argmax(1), MISSING_INDEX)
        return cls(ground_truth.user_indices, ranks, k)

    def filter_interactions(self, interaction_mask: BoolArray) -> Self:
        """Return the ranks of only the interactions where `interaction_mask` is True."""
        return replace(self, user_indices=self.user_indices[interaction_mask], ranks=self.ranks[interaction_mask])

    def compute_ndcg_per_user(self) -> FloatArray:
        """Return the NDCG at k of each user who has ground truth."""
        _, user_rows, positive_counts = np.unique(self.user_indices, return_inverse=True, return_counts=True)
        discounts = 1 / np.log2(np.arange(self.k) + 2)
        gains = np.where(self.ranks != MISSING_INDEX, discounts[self.ranks], 0.0)
        ideal_dcg = np.cumsum(discounts)[np.minimum(positive_counts, self.k) - 1]
        return np.bincount(user_rows, gains) / ideal_dcg

    def compute_metrics(self) -> dict[str, float]:
        """Return `recall`, `ndcg`, `map` and `hit_rate` at k, each averaged over the users who have ground truth."""
        _, user_rows, positive_counts = np.unique(self.user_indices, return_inverse=True, return_counts=True)
        user_count = len(positive_counts)
        order = np.lexsort((self.ranks, user_rows))
        hits = order[self.ranks[order] != MISSING_INDEX]
        hit_counts = np.bincount(user_rows[hits], minlength=user_count)
        _, earlier_hit_counts = enumerate_segments(hit_counts)
        precisions = (earlier_hit_counts + 1) / (self.ranks[hits] + 1)
        precision_sums = np.bincount(user_rows[hits], precisions, user_count)
        return {
            "recall": float(np.mean(hit_counts / positive_counts)),
            "ndcg": float(self.compute_ndcg_per_user().mean()),
            "map": float(np.mean(precision_sums / np.minimum(positive_counts, self.k))),
            "hit_rate": float(np.mean(hit_counts > 0)),
        }


def compute_coverage(recommendations: IndexArray, item_count: int) -> float:
    """Return the fraction of the `item_count` items that appear in `recommendations`."""
    return len(np.unique(recommendations[recommendations != MISSING_INDEX])) / item_count
