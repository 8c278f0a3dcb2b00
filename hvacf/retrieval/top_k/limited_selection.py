"""Greedy top-K selection under group limits. The group arguments are the fields of `GroupLimits`."""

import numpy as np
from numba import njit

from hvacf.data.arrays import FloatArray, IndexArray
from hvacf.retrieval.top_k import heap


@njit(cache=True, inline="always")
def has_quota(key: int, group_offsets: IndexArray, groups: IndexArray, remaining_quota: IndexArray) -> bool:
    """Return whether `remaining_quota` is positive for every group of `key`."""
    is_allowed = True
    for membership in range(group_offsets[key], group_offsets[key + 1]):
        is_allowed &= remaining_quota[groups[membership]] > 0
    return is_allowed


@njit(cache=True, inline="always")
def consume_quota(key: int, group_offsets: IndexArray, groups: IndexArray, remaining_quota: IndexArray) -> None:
    """Decrement `remaining_quota` for every group of `key`."""
    for membership in range(group_offsets[key], group_offsets[key + 1]):
        remaining_quota[groups[membership]] -= 1


@njit(cache=True, nogil=True)
def select_within_limits(
    scores: FloatArray,
    excluded_offsets: IndexArray,
    excluded_keys: IndexArray,
    group_offsets: IndexArray,
    groups: IndexArray,
    limits: IndexArray,
    entries: IndexArray,
) -> None:
    """Fill each row of `entries` from that row of `scores`, best first, skipping excluded keys and full groups.

    Each pass collects the k best keys that still have quota, so a row is never sorted in full. Overwrites `scores`.
    """
    k = entries.shape[1]
    candidates = np.empty((1, k), np.int64)
    for row in range(len(scores)):
        for exclusion in range(excluded_offsets[row], excluded_offsets[row + 1]):
            scores[row, excluded_keys[exclusion]] = -np.inf
        remaining_quota = limits.copy()
        selected_count = 0
        has_more_keys = True
        while selected_count < k and has_more_keys:
            candidates[:] = heap.EMPTY_ENTRY
            threshold = np.float32(-np.inf)
            for key in range(scores.shape[1]):
                if scores[row, key] > threshold and has_quota(key, group_offsets, groups, remaining_quota):
                    threshold = heap.replace_minimum(candidates, 0, heap.pack_entry(scores[row, key], key))
            has_more_keys = candidates[0, 0] != heap.EMPTY_ENTRY
            for entry in np.sort(candidates[0])[::-1]:
                key = heap.get_index(entry)
                if key >= 0 and selected_count < k and has_quota(key, group_offsets, groups, remaining_quota):
                    entries[row, selected_count] = entry
                    selected_count += 1
                    scores[row, key] = -np.inf
                    consume_quota(key, group_offsets, groups, remaining_quota)
