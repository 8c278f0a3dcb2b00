import numpy as np
import pytest

from hvacf.retrieval.metrics import HitRanks, Ranking, compute_coverage
from tests.datasets import create_interactions


def create_ranking(item_scores, seen_items, is_rankable=None):
    """Return a ranking in which every user has the same `item_scores`."""
    if is_rankable is None:
        is_rankable = [True] * len(item_scores)
    queries = np.ones((len(seen_items), 1))
    keys = np.array(item_scores, np.float32)[:, None]
    return Ranking(queries, keys, np.array(is_rankable), create_interactions(seen_items))


def test_auc_skips_seen_items_and_counts_ties_half():
    ranking = create_ranking([9, 5, 5, 7, 1, 0], seen_items=[[0], []])
    # Of four negatives, item 1 ties with one and outscores two. Item 0 outscores all of its negatives, and 5 none.
    assert ranking.compute_auc(create_interactions([[1], [0, 5]])) == pytest.approx((2.5 / 4 + 0.5) / 2)


def test_auc_of_equal_scores_is_one_half():
    ranking = create_ranking([3] * 9, seen_items=[[0]])
    assert ranking.compute_auc(create_interactions([[4, 5]])) == 0.5


def test_unrankable_items_tie_for_last_and_are_not_recommended():
    ranking = create_ranking([1, 9, 9, 2], seen_items=[[]], is_rankable=[True, False, False, True])
    assert ranking.compute_auc(create_interactions([[1]])) == pytest.approx(0.5 / 3)
    assert ranking.get_top_k(3).tolist() == [[3, 0]]


def test_top_k_metrics_match_worked_example():
    recommendations = np.array([[4, 1, 2], [0, 1, -1]])
    ground_truth = create_interactions([[2, 3, 4, 5], [5]])
    metrics = HitRanks.from_recommendations(recommendations, ground_truth, k=3).compute_metrics()
    assert metrics == pytest.approx(
        {
            "recall": 2 / 4 / 2,
            "ndcg": (1 + 1 / 2) / (1 + 1 / np.log2(3) + 1 / 2) / 2,
            "map": (1 + 2 / 3) / 3 / 2,
            "hit_rate": 1 / 2,
        }
    )


def test_coverage_counts_distinct_items_without_padding():
    assert compute_coverage(np.array([[4, 1, 2], [0, 1, -1]]), item_count=8) == 0.5
