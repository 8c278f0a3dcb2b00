import numpy as np
import pytest

from hvacf.data.arrays import MISSING_INDEX
from hvacf.data.negative_sampling import sample_negatives
from tests.datasets import create_interactions

BASKETS = [[1, 5], [2, 3, 9], [4]]


def test_negatives_are_uniform_over_unseen_items():
    interactions = create_interactions([[0, 1, 4, 7]] * 3000)
    negatives = sample_negatives(interactions, np.arange(3000), item_count=8, seed=0, epoch=0)
    fractions = np.bincount(negatives, minlength=8) / 12_000
    assert fractions[[0, 1, 4, 7]].sum() == 0
    assert np.abs(fractions[[2, 3, 5, 6]] - 0.25).max() < 0.02


def test_user_who_saw_every_item_has_no_negative():
    interactions = create_interactions([[0, 1, 2], [0, 2]])
    negatives = sample_negatives(interactions, np.arange(2), item_count=3, seed=0, epoch=0)
    assert negatives.tolist() == [MISSING_INDEX, MISSING_INDEX, MISSING_INDEX, 1, 1]


def test_negatives_do_not_depend_on_other_users():
    interactions = create_interactions(BASKETS)
    expected = sample_negatives(interactions, np.arange(3), item_count=1000, seed=7, epoch=0)[2:5]
    user_indices = np.array([1])
    negatives = sample_negatives(interactions.take_users(user_indices), user_indices, item_count=1000, seed=7, epoch=0)
    assert negatives.tolist() == expected.tolist()


@pytest.mark.parametrize(("seed", "epoch"), [(8, 0), (7, 1)])
def test_negatives_depend_on_seed_and_epoch(seed, epoch):
    interactions = create_interactions(BASKETS)
    baseline = sample_negatives(interactions, np.arange(3), item_count=1000, seed=7, epoch=0)
    negatives = sample_negatives(interactions, np.arange(3), item_count=1000, seed=seed, epoch=epoch)
    assert negatives.tolist() != baseline.tolist()
