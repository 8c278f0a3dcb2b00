from collections import Counter

import pytest
import torch

from hvacf.config import load_settings
from hvacf.models.factory import MODEL_CLASSES
from hvacf.training.sampler import WindowSampler
from hvacf.training.trainer import Trainer
from tests.datasets import create_interactions


def test_each_interaction_is_positive_once_in_full_window_of_distinct_items():
    history_lengths = [0, 1, 3, 5, 6, 10, 23] * 5
    interactions = create_interactions([range(length) for length in history_lengths])
    sampler = WindowSampler(
        interactions,
        negatives=interactions.item_indices + 100,
        window_size=5,
        step_count=16,
        is_time_ordered=False,
        seed=0,
        epoch=0,
        device=torch.device("cpu"),
    )
    positive_counts = Counter()
    for batch in sampler:
        assert torch.equal(batch.negative_indices, batch.item_indices + 100)
        for window_index, user in enumerate(batch.user_indices.tolist()):
            row_mask = batch.window_indices == window_index
            items = batch.item_indices[row_mask]
            assert len(items) == min(history_lengths[user], 5)
            assert len(items.unique()) == len(items)
            positive_counts.update((user, item) for item in items[batch.is_positive[row_mask]].tolist())
    expected_counts = Counter((user, item) for user, length in enumerate(history_lengths) for item in range(length))
    assert positive_counts == expected_counts


def count_rows_by_user(batches):
    return Counter(user for batch in batches for user in batch.user_indices[batch.window_indices].tolist())


def test_capped_epochs_resample_whole_users(clustered_dataset):
    interactions = clustered_dataset.users.interactions
    interaction_count = len(interactions.item_indices)
    settings = load_settings(overrides=[f"model.epoch_purchases={interaction_count // 4}", "train.device=cpu"])
    trainer = Trainer(MODEL_CLASSES["hvacf-plus"], clustered_dataset, settings)
    first_counts = count_rows_by_user(trainer.sample_batches(0))
    second_counts = count_rows_by_user(trainer.sample_batches(1))
    for row_counts in (first_counts, second_counts):
        assert row_counts.total() / interaction_count == pytest.approx(0.25, abs=0.06)
        assert row_counts == {user: interactions.lengths[user] for user in row_counts}
    assert len(first_counts.keys() & second_counts.keys()) < len(first_counts) / 2
