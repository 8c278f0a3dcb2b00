"""Batches of windows. A window is a subset of one user's history, in which each item is predicted from the others.

Attention logits depend on the user and the history item, not on the positive, so one pass over a window serves all
its positives: an epoch costs O(interactions), not O(interactions × neighbours).
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hvacf.data.arrays import IndexArray, compute_offsets, enumerate_segments
from hvacf.data.hashing import SHUFFLE_STREAM, STEP_STREAM, hash_to_range, hash_to_uint64
from hvacf.data.interactions import InteractionMatrix
from hvacf.models.batch import Batch


class WindowSampler:
    """One epoch: `step_count` batches on `device`, in which each of `interactions` is a positive exactly once.

    `negatives` has one item for each interaction. A history is shuffled, or sorted by age if `is_time_ordered`, and cut
    into windows of at most `window_size`. A window's step is a hash of `seed`, `epoch`, its user and its index in the
    history, so a step has the same rows however the users are sharded.
    """

    def __init__(
        self,
        interactions: InteractionMatrix,
        negatives: IndexArray,
        window_size: int,
        step_count: int,
        is_time_ordered: bool,
        seed: int,
        epoch: int,
        device: torch.device,
    ) -> None:
        self._seed = seed
        self._epoch = epoch

        # These arrays have one entry per window.
        window_counts = -(-interactions.lengths // window_size)
        user_indices, indices_in_history = enumerate_segments(window_counts)
        steps = hash_to_range(step_count, STEP_STREAM, seed, epoch, user_indices, indices_in_history)
        window_order = np.argsort(steps, kind="stable")
        user_indices = user_indices[window_order]
        first_positives = indices_in_history[window_order] * window_size
        history_lengths = interactions.lengths[user_indices]
        window_lengths = np.minimum(history_lengths, window_size)
        # The last window of a long history starts early so that it is full. The overlap is context, not positives.
        window_starts = np.minimum(first_positives, history_lengths - window_lengths)
        overlap_lengths = first_positives - window_starts

        # These arrays have one entry per row.
        window_indices, indices_in_window = enumerate_segments(window_lengths)
        shuffled_indices = (interactions.offsets[user_indices] + window_starts)[window_indices] + indices_in_window
        interaction_indices = self._shuffle_histories(interactions, is_time_ordered)[shuffled_indices]

        self._window_offsets = compute_offsets(np.bincount(steps, minlength=step_count))  # by step
        self._row_offsets = compute_offsets(window_lengths)  # by window
        arrays = {
            "user_indices": user_indices,
            "window_indices": window_indices,
            "item_indices": interactions.item_indices[interaction_indices],
            "age_days": interactions.age_days[interaction_indices].astype(np.float32),
            "negative_indices": negatives[interaction_indices],
            "is_positive": indices_in_window >= overlap_lengths[window_indices],
        }
        self._host_tensors = {name: torch.as_tensor(array) for name, array in arrays.items()}
        self._gpu_tensors = None
        if device.type != "cpu":
            self._gpu_tensors = {name: tensor.to(device) for name, tensor in self._host_tensors.items()}

    def __iter__(self) -> Iterator[Batch]:
        for step in range(len(self._window_offsets) - 1):
            host_batch = self._slice_batch(self._host_tensors, step)
            if self._gpu_tensors is None:
                yield host_batch
            else:
                yield replace(self._slice_batch(self._gpu_tensors, step), host_copy=host_batch)

    def _shuffle_histories(self, interactions: InteractionMatrix, is_time_ordered: bool) -> IndexArray:
        """Return a permutation of `interactions` within each user: random, or by age with random ties."""
        user_indices = interactions.user_indices
        random_keys = hash_to_uint64(SHUFFLE_STREAM, self._seed, self._epoch, user_indices, interactions.item_indices)
        if is_time_ordered:
            return np.lexsort([random_keys, interactions.age_days, user_indices])
        return np.lexsort([random_keys, user_indices])

    def _slice_batch(self, tensors: dict[str, Tensor], step: int) -> Batch:
        """Return the batch of `step`, which counts from 0, out of the whole epoch's `tensors`."""
        windows = slice(self._window_offsets[step], self._window_offsets[step + 1])
        rows = slice(self._row_offsets[windows.start], self._row_offsets[windows.stop])
        return Batch(
            seed=(self._seed, self._epoch, step + 1),
            user_indices=tensors["user_indices"][windows],
            window_indices=tensors["window_indices"][rows] - windows.start,
            item_indices=tensors["item_indices"][rows],
            age_days=tensors["age_days"][rows],
            negative_indices=tensors["negative_indices"][rows],
            is_positive=tensors["is_positive"][rows],
        )
