"""Interactions as sparse matrices: by user and item, and counted by item and day."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from hvacf.data.arrays import BoolArray, FloatArray, IndexArray, compute_offsets, enumerate_segments
from hvacf.distributed import LOCAL_COMMUNICATOR, Communicator

MICROS_PER_DAY = 86_400_000_000


def compute_age_days(timestamp_micros: IndexArray, cutoff_micros: int) -> FloatArray:
    """Return the days from each of `timestamp_micros` to `cutoff_micros`."""
    return (cutoff_micros - timestamp_micros) / MICROS_PER_DAY


@dataclass(frozen=True)
class InteractionMatrix:
    """A CSR matrix of first purchases: user i has `item_indices[offsets[i]:offsets[i + 1]]`, distinct and ascending."""

    offsets: IndexArray
    item_indices: IndexArray
    age_days: FloatArray  # from each interaction to the cutoff

    @classmethod
    def from_events(
        cls, user_indices: IndexArray, item_indices: IndexArray, age_days: FloatArray, user_count: int
    ) -> Self:
        """Return the matrix of `user_count` rows with the oldest event of each (user, item) pair.

        `user_indices`, `item_indices` and `age_days` have one entry per event, in any order.
        """
        pair_keys = user_indices.astype(np.int64) << 32 | item_indices
        order = np.argsort(pair_keys)
        pair_starts = np.flatnonzero(np.diff(pair_keys[order], prepend=-1))
        distinct_events = order[pair_starts]
        lengths = np.bincount(user_indices[distinct_events], minlength=user_count)
        oldest_age_days = np.maximum.reduceat(age_days[order], pair_starts)
        return cls(compute_offsets(lengths), item_indices[distinct_events].astype(np.int64), oldest_age_days)

    @classmethod
    def create_empty(cls, user_count: int) -> Self:
        """Return a matrix of `user_count` rows without interactions."""
        return cls(np.zeros(user_count + 1, np.int64), np.zeros(0, np.int64), np.zeros(0))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __add__(self, other: Self) -> Self:
        """Return the union with `other`, which has the same users."""
        if not len(other.item_indices):
            return self
        return self.from_events(
            np.append(self.user_indices, other.user_indices),
            np.append(self.item_indices, other.item_indices),
            np.append(self.age_days, other.age_days),
            len(self),
        )

    @cached_property
    def lengths(self) -> IndexArray:
        """The number of interactions of each user."""
        return np.diff(self.offsets)

    @cached_property
    def user_indices(self) -> IndexArray:
        """The row of each interaction."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def filter_interactions(self, interaction_mask: BoolArray) -> Self:
        """Return the same users with only the interactions where `interaction_mask` is True."""
        lengths = np.bincount(self.user_indices[interaction_mask], minlength=len(self))
        offsets = compute_offsets(lengths)
        return type(self)(offsets, self.item_indices[interaction_mask], self.age_days[interaction_mask])

    def take_users(self, user_indices: IndexArray) -> Self:
        """Return the rows `user_indices`, in that order."""
        lengths = self.lengths[user_indices]
        rows, indices_in_row = enumerate_segments(lengths)
        entries = self.offsets[user_indices][rows] + indices_in_row
        return type(self)(compute_offsets(lengths), self.item_indices[entries], self.age_days[entries])

    def to_csr(self, item_count: int, weights: FloatArray | None = None) -> sparse.csr_array:
        """Return a (users, `item_count`) float32 matrix with one of `weights` per interaction, by default 1."""
        values = np.ones(len(self.item_indices)) if weights is None else weights
        return sparse.csr_array((values.astype(np.float32), self.item_indices, self.offsets), (len(self), item_count))


@dataclass(frozen=True)
class InteractionCounts:
    """The number of first purchases of each item, by age in whole days."""

    daily: sparse.csr_array  # (items, days)
    # The number of items that a trend's mean is taken over, if `daily` also has rows of zeros that training lacks.
    population_size: int | None = None

    @classmethod
    def from_rows(cls, item_indices: IndexArray, age_days: IndexArray, counts: IndexArray, item_count: int) -> Self:
        """Return, for `item_count` items, the sums of `counts` by `item_indices` and by whole `age_days`."""
        shape = (item_count, int(age_days.max(initial=0)) + 1)
        return cls(sparse.csr_array((counts.astype(float), (item_indices, age_days)), shape))

    @classmethod
    def from_interactions(
        cls, interactions: InteractionMatrix, item_count: int, communicator: Communicator = LOCAL_COMMUNICATOR
    ) -> Self:
        """Return the counts for `item_count` items, summed over the `interactions` of all workers of `communicator`."""
        max_age_days = max(communicator.all_gather_object(interactions.age_days.max(initial=0)))
        coordinates = (interactions.item_indices, interactions.age_days.astype(np.int64))
        shape = (item_count, int(max_age_days) + 1)
        shard_counts = sparse.csr_array((np.ones(len(interactions.item_indices)), coordinates), shape)
        return cls(communicator.all_reduce_sum(shard_counts))

    @classmethod
    def create_empty(cls, item_count: int) -> Self:
        """Return zero counts for `item_count` items."""
        return cls(sparse.csr_array((item_count, 1)))

    def __add__(self, other: Self) -> Self:
        """Return the sum with `other`, which has the same items and any number of days."""
        shape = max(self.daily.shape, other.daily.shape)
        return replace(self, daily=_widen_matrix(self.daily, shape) + _widen_matrix(other.daily, shape))

    @cached_property
    def total(self) -> FloatArray:
        """The count of each item over all days."""
        return self.daily.sum(axis=1)

    def compute_decayed(self, half_life_days: float) -> FloatArray:
        """Return each item's count, decayed exponentially with `half_life_days`.

        Ages are measured from the newest interaction, so the counts of a log that ends early do not decay to zero.
        """
        day_count = self.daily.shape[1]
        age_days = np.arange(day_count) - self.daily.indices.min(initial=day_count)
        return self.daily @ np.exp2(-age_days.clip(min=0) / half_life_days)

    def compute_trend(self, *half_lives: float) -> FloatArray:
        """Return log(1 + decayed count / mean decayed count) for each item, with the ratio averaged over `half_lives`.

        The trend is 0 for an item without interactions, and never decreases as an item's count grows.
        """
        item_count = self.population_size or self.daily.shape[0]
        decayed_counts = map(self.compute_decayed, half_lives)
        relative_counts = [counts / (counts.sum() / item_count or 1) for counts in decayed_counts]
        return np.log1p(np.mean(relative_counts, axis=0)).astype(np.float32)


@dataclass(frozen=True)
class GuestPurchases:
    """The purchases without a user. An entry is `counts` purchases of one item at one time."""

    item_indices: IndexArray
    age_days: FloatArray
    counts: IndexArray

    def filter_entries(self, entry_mask: BoolArray) -> Self:
        """Return the entries where `entry_mask` is True."""
        return type(self)(self.item_indices[entry_mask], self.age_days[entry_mask], self.counts[entry_mask])

    def count_by_day(self, item_count: int) -> InteractionCounts:
        """Return the daily counts for `item_count` items."""
        return InteractionCounts.from_rows(self.item_indices, self.age_days.astype(np.int64), self.counts, item_count)


def _widen_matrix(matrix: sparse.csr_array, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), shape)
