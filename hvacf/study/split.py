"""The paper's 7:1:2 split by time into training, validation and test periods, and evaluation on the test period."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hvacf.data.arrays import FloatArray, IndexArray, enumerate_segments
from hvacf.data.dataset import Dataset
from hvacf.data.interactions import InteractionMatrix
from hvacf.errors import HvacfError
from hvacf.retrieval.embedders.base import Embedder
from hvacf.retrieval.evaluation import REPORT_K, ValidationSplit
from hvacf.retrieval.metrics import HitRanks

VALIDATION_START_QUANTILE = 0.7
TEST_START_QUANTILE = 0.8


@dataclass(frozen=True)
class TemporalSplit:
    """Only items with a training interaction are ranked or in the ground truth.

    Most models cannot score any other item, and a random ranking then has an AUC of 0.5.
    """

    validation: ValidationSplit
    test: ValidationSplit
    seen_items: InteractionMatrix  # of the test users, in the training and validation periods

    @classmethod
    def from_dataset(cls, dataset: Dataset, split_mode: str, validation_user_count: int, seed: int) -> Self:
        """Return the split of all interactions of `dataset` if `split_mode` is "global", or else of each user's.

        Validation uses at most `validation_user_count` users, sampled with `seed`. The test uses all.
        """
        all_interactions = dataset.users.interactions
        if split_mode == "global":
            time_quantiles = _compute_global_quantiles(all_interactions)
        else:
            time_quantiles = _compute_per_user_quantiles(all_interactions)
        train_items = all_interactions.item_indices[time_quantiles < VALIDATION_START_QUANTILE]
        item_mask = np.bincount(train_items, minlength=len(dataset.items)) > 0
        dataset = dataset.filter_items(item_mask)
        time_quantiles = time_quantiles[item_mask[all_interactions.item_indices]]

        interactions = dataset.users.interactions
        train_mask = time_quantiles < VALIDATION_START_QUANTILE
        test_mask = time_quantiles >= TEST_START_QUANTILE
        cutoff_age_days = float(interactions.age_days[train_mask].min())
        train_dataset = dataset.shift_cutoff(train_mask, cutoff_age_days)

        def build_period(ground_truth: InteractionMatrix, user_indices: IndexArray) -> ValidationSplit:
            users = train_dataset.users.take_users(user_indices)
            return ValidationSplit(train_dataset, cutoff_age_days, users, ground_truth.take_users(user_indices))

        validation_truth = interactions.filter_interactions(~train_mask & ~test_mask)
        returning_users = _find_returning_users(train_dataset, validation_truth, "validation")
        validation_users = np.sort(np.random.default_rng(seed).permutation(returning_users)[:validation_user_count])
        test_truth = interactions.filter_interactions(test_mask)
        test_users = _find_returning_users(train_dataset, test_truth, "test")
        return cls(
            validation=build_period(validation_truth, validation_users),
            test=build_period(test_truth, test_users),
            seen_items=interactions.filter_interactions(~test_mask).take_users(test_users),
        )

    @property
    def train_dataset(self) -> Dataset:
        """The dataset at the end of the training period."""
        return self.test.train_dataset

    def compute_test_metrics(self, embedder: Embedder) -> dict[str, float]:
        """Return the "auc", "recall" and "ndcg" of `embedder` in the test period, the last two at REPORT_K."""
        ranking = replace(self.test.rank_with_embedder(embedder), seen_items=self.seen_items)
        ground_truth = self.test.ground_truth
        metrics = HitRanks.from_recommendations(ranking.get_top_k(REPORT_K), ground_truth, REPORT_K).compute_metrics()
        return {"auc": ranking.compute_auc(ground_truth), "recall": metrics["recall"], "ndcg": metrics["ndcg"]}


def _find_returning_users(train_dataset: Dataset, ground_truth: InteractionMatrix, period_name: str) -> IndexArray:
    """Return the ascending indices of the users with interactions in both `train_dataset` and `ground_truth`."""
    user_indices = np.flatnonzero((ground_truth.lengths > 0) & (train_dataset.users.interactions.lengths > 0))
    if not len(user_indices):
        raise HvacfError(
            f"too few events for a study: no user from the training period buys a training item in the {period_name} "
            "period"
        )
    return user_indices


def _compute_global_quantiles(interactions: InteractionMatrix) -> FloatArray:
    """Return, for each of `interactions`, the fraction of all of them that are strictly older."""
    times = -interactions.age_days
    return np.searchsorted(np.sort(times), times) / len(times)


def _compute_per_user_quantiles(interactions: InteractionMatrix) -> FloatArray:
    """Return, for each of `interactions`, the fraction of its user's interactions that are strictly older."""
    order = np.lexsort((-interactions.age_days, interactions.user_indices))
    user_indices, ranks = enumerate_segments(interactions.lengths)
    is_first_of_tie = (ranks == 0) | (np.diff(interactions.age_days[order], prepend=np.nan) != 0)
    tie_starts = np.maximum.accumulate(np.where(is_first_of_tie, np.arange(len(order)), 0))
    quantiles = np.empty(len(order))
    quantiles[order] = ranks[tie_starts] / interactions.lengths[user_indices]
    return quantiles
