"""A temporal validation split, which selects the number of epochs and compares a model with popularity baselines."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hvacf.data.arrays import FloatArray, IndexArray
from hvacf.data.dataset import Dataset, Triplets, UserFeatures
from hvacf.data.interactions import InteractionMatrix
from hvacf.distributed import LOCAL_COMMUNICATOR, Communicator
from hvacf.retrieval.embedders.base import Embedder
from hvacf.retrieval.metrics import HitRanks, Ranking, compute_coverage
from hvacf.retrieval.validation_report import BaselineComparison, Lift, RankerMetrics, SegmentMetrics

REPORT_K = 20
SELECTION_K = 100  # NDCG has less variance at a large k
HALF_LIVES = (30.0, 7.0, 90.0, 2.0)  # in days; the first is the default, and is selected in a tie

Segments = dict[str, tuple[float, float]]  # an inclusive range for each stored segment name
ITEM_COUNT_SEGMENTS: Segments = {"none": (0, 0), "under five": (1, 4), "five or more": (5, np.inf)}
HISTORY_LENGTH_SEGMENTS: Segments = {"one": (1, 1), "two to four": (2, 4), "five or more": (5, np.inf)}


@dataclass(frozen=True)
class ValidationSplit:
    """A dataset up to a validation cutoff, and the later interactions of a sample of its users."""

    train_dataset: Dataset
    cutoff_age_days: float  # from the validation cutoff to the run's cutoff
    users: UserFeatures  # a sample of those with interactions both before and after the validation cutoff
    ground_truth: InteractionMatrix  # their interactions after it

    @classmethod
    def from_triplets(
        cls, triplets: Triplets, user_count: int, seed: int, communicator: Communicator = LOCAL_COMMUNICATOR
    ) -> Self | None:
        """Return the split of `triplets`, or None if no user has interactions on both sides of the cutoff.

        `seed` samples up to `user_count` users, whose interactions are gathered from all workers of `communicator`.
        """
        interactions = triplets.dataset.users.interactions
        held_out = interactions.filter_interactions(triplets.is_validation)
        is_returning = (held_out.lengths > 0) & (held_out.lengths < interactions.lengths)
        returning_users = np.flatnonzero(communicator.all_reduce_sum(is_returning))
        if not len(returning_users):
            return None
        cutoff_age_days = float(max(communicator.all_gather_object(held_out.age_days.max(initial=0))))
        train_dataset = triplets.dataset.shift_cutoff(~triplets.is_validation, cutoff_age_days, communicator)
        user_indices = np.sort(np.random.default_rng(seed).permutation(returning_users)[:user_count])
        users = train_dataset.users.take_users(user_indices)
        users = replace(users, interactions=communicator.all_reduce_sum(users.interactions))
        ground_truth = communicator.all_reduce_sum(held_out.take_users(user_indices))
        return cls(train_dataset, cutoff_age_days, users, ground_truth)

    def rank_with_embedder(self, embedder: Embedder) -> Ranking:
        """Return the ranking that `embedder` gives the sampled users."""
        embeddings = embedder.embed_items(self.train_dataset.items)
        queries, _ = embedder.embed_users(self.users, embeddings)
        return Ranking(queries, embeddings.keys, embeddings.is_known, self.users.interactions)

    def rank_by_popularity(self, item_scores: FloatArray) -> Ranking:
        """Return the ranking by `item_scores`, the same for every user, of the items that have interactions."""
        queries = np.ones((len(self.users), 1), np.float32)
        has_interactions = self.train_dataset.items.popularity.total > 0
        return Ranking(queries, item_scores[:, None], has_interactions, self.users.interactions)

    def rank_by_trend(self, *half_lives: float) -> Ranking:
        """Return the ranking by interaction counts decayed with `half_lives`, in days."""
        return self.rank_by_popularity(self.train_dataset.items.popularity.compute_trend(*half_lives))

    def compute_ndcg_per_user(self, ranking: Ranking) -> FloatArray:
        """Return each sampled user's NDCG at SELECTION_K under `ranking`."""
        return self._compute_selection_ndcg(ranking.get_top_k(SELECTION_K))

    def compute_score(self, ranking: Ranking, selection_metric: str) -> float:
        """Return the mean `selection_metric` of `ranking`: `auc`, or `ndcg` at SELECTION_K."""
        if selection_metric == "auc":
            return ranking.compute_auc(self.ground_truth)
        return float(self.compute_ndcg_per_user(ranking).mean())

    @cached_property
    def best_half_life(self) -> float:
        """The one of HALF_LIVES that gives the trending baseline its highest NDCG."""
        return max(HALF_LIVES, key=lambda half_life: self.compute_score(self.rank_by_trend(half_life), "ndcg"))

    def compare_with_baselines(self, embedder: Embedder) -> BaselineComparison:
        """Return the metrics of `embedder`, trending and best sellers, and the lift of `embedder` over trending."""
        model_metrics, model_ndcg = self._evaluate_ranking(self.rank_with_embedder(embedder))
        trending_metrics, trending_ndcg = self._evaluate_ranking(self.rank_by_trend(self.best_half_life))
        total_counts = self.train_dataset.items.popularity.total
        best_seller_metrics, _ = self._evaluate_ranking(self.rank_by_popularity(total_counts))
        return BaselineComparison(
            k=REPORT_K,
            user_count=len(self.users),
            interaction_count=len(self.ground_truth.item_indices),
            lift=_compute_lift(model_ndcg, trending_ndcg),
            model=model_metrics,
            trending=trending_metrics,
            best_sellers=best_seller_metrics,
        )

    def _compute_selection_ndcg(self, recommendations: IndexArray) -> FloatArray:
        return HitRanks.from_recommendations(recommendations, self.ground_truth, SELECTION_K).compute_ndcg_per_user()

    def _evaluate_ranking(self, ranking: Ranking) -> tuple[RankerMetrics, FloatArray]:
        """Return the metrics of `ranking` at REPORT_K, and each user's NDCG at SELECTION_K."""
        recommendations = ranking.get_top_k(SELECTION_K)
        reported = recommendations[:, :REPORT_K]
        hits = HitRanks.from_recommendations(reported, self.ground_truth, REPORT_K)
        item_counts = self.train_dataset.items.counts.total[self.ground_truth.item_indices]
        history_lengths = self.users.interactions.lengths[self.ground_truth.user_indices]
        metrics = RankerMetrics(
            auc=ranking.compute_auc(self.ground_truth),
            **hits.compute_metrics(),
            coverage=compute_coverage(reported, len(ranking.keys)),
            by_item_count=_compute_segment_metrics(hits, item_counts, ITEM_COUNT_SEGMENTS),
            by_history_length=_compute_segment_metrics(hits, history_lengths, HISTORY_LENGTH_SEGMENTS),
        )
        return metrics, self._compute_selection_ndcg(recommendations)


def _compute_segment_metrics(hits: HitRanks, counts: NDArray[Any], segments: Segments) -> dict[str, SegmentMetrics]:
    """Return the metrics of each non-empty one of `segments`. `counts` assigns each interaction of `hits` to one."""
    metrics_by_segment = {}
    for name, (minimum, maximum) in segments.items():
        in_segment = (minimum <= counts) & (counts <= maximum)
        if in_segment.any():
            metrics = hits.filter_interactions(in_segment).compute_metrics()
            metrics_by_segment[name] = SegmentMetrics(interaction_count=int(in_segment.sum()), **metrics)
    return metrics_by_segment


def _compute_lift(model_ndcg: FloatArray, baseline_ndcg: FloatArray) -> Lift | None:
    """Return the ratio of the means with its delta-method standard error, or None if `baseline_ndcg` is all zero."""
    if not baseline_ndcg.any():
        return None
    ratio = model_ndcg.mean() / baseline_ndcg.mean()
    residuals = model_ndcg - ratio * baseline_ndcg
    standard_error = residuals.std() / baseline_ndcg.mean() / np.sqrt(len(model_ndcg))
    return Lift(ratio=float(ratio), standard_error=float(standard_error))
