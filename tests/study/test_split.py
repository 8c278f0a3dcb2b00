import numpy as np
import pytest

from hvacf.errors import HvacfError
from hvacf.study.split import TemporalSplit
from tests.datasets import create_dataset


@pytest.mark.parametrize(
    ("split_mode", "train_lengths", "validation_lengths", "test_lengths"),
    [("global", [10, 4], [2], [4]), ("per-customer", [7, 7], [1, 1], [2, 2])],
)
def test_split_is_seven_one_two_by_time(split_mode, train_lengths, validation_lengths, test_lengths):
    """The second user buys the same ten items after the first, in the opposite order. An eleventh never sells."""
    age_days = np.concatenate([np.arange(20, 10, -1), np.arange(1, 11)]).astype(float)
    dataset = create_dataset([range(10), range(10)], 11, age_days=age_days)

    split = TemporalSplit.from_dataset(dataset, split_mode, validation_user_count=100, seed=0)

    assert split.train_dataset.users.interactions.lengths.tolist() == train_lengths
    assert split.validation.ground_truth.lengths.tolist() == validation_lengths
    assert split.test.ground_truth.lengths.tolist() == test_lengths
    assert len(split.train_dataset.items) == 10


def test_split_rejects_dataset_without_returning_users():
    dataset = create_dataset([[0]] * 10, 1, age_days=np.arange(1.0, 11.0))
    with pytest.raises(HvacfError, match=r"too few events .* validation period"):
        TemporalSplit.from_dataset(dataset, "global", validation_user_count=100, seed=0)
