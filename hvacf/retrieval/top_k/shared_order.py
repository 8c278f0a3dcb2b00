"""Top-K for queries that are all equal, as those of a popularity ranking are: the keys are scored and sorted once."""

import numpy as np
from numba import njit

from hvacf.data.arrays import FloatArray, IndexArray, compute_offsets, enumerate_segments
from hvacf.retrieval.top_k import heap
from hvacf.retrieval.top_k.group_limits import GroupLimits
from hvacf.retrieval.top_k.kernel import compute_all_scores
from hvacf.retrieval.top_k.limited_selection import consume_quota, has_quota


def select_from_shared_order(
    query: FloatArray,
    keys: FloatArray,
    k: int,
    excluded_offsets: IndexArray,
    excluded_keys: IndexArray,
    group_limits: GroupLimits | None,
) -> tuple[IndexArray, FloatArray]:
    """Return the indices and scores of the `k` best `keys` for `query`, once for each row of the CSR exclusions."""
    scores = compute_all_scores(query[None], keys)[0]
    order = np.argsort(-scores, kind="stable")
    if group_limits is None:
        no_groups = np.zeros(0, np.int64)
        sorted_limits = GroupLimits(np.zeros(len(keys) + 1, np.int64), no_groups, no_groups)
    else:
        sorted_limits = _reorder_keys(group_limits, order)
    entries = np.full((len(excluded_offsets) - 1, k), heap.EMPTY_ENTRY)
    _scan_order(order, scores, excluded_offsets, excluded_keys, *sorted_limits, entries)
    return heap.unpack_entries(entries)


def _reorder_keys(group_limits: GroupLimits, order: IndexArray) -> GroupLimits:
    """Return `group_limits` with its keys in `order`, so that a scan past many full groups reads sequentially."""
    lengths = np.diff(group_limits.offsets)[order]
    ranks, indices_in_key = enumerate_segments(lengths)
    memberships = group_limits.offsets[order][ranks] + indices_in_key
    return GroupLimits(compute_offsets(lengths), group_limits.groups[memberships], group_limits.limits)


@njit(cache=True, nogil=True)
def _scan_order(
    order: IndexArray,
    scores: FloatArray,
    excluded_offsets: IndexArray,
    excluded_keys: IndexArray,
    group_offsets: IndexArray,
    groups: IndexArray,
    limits: IndexArray,
    entries: IndexArray,
) -> None:
    """Fill each row of `entries`, from its end, with the first keys of `order` that are not excluded and have quota.

    `group_offsets` is indexed by rank in `order`, not by key.
    """
    is_excluded = np.zeros(len(order), np.bool_)
    for row in range(len(entries)):
        row_exclusions = excluded_keys[excluded_offsets[row] : excluded_offsets[row + 1]]
        is_excluded[row_exclusions] = True
        remaining_quota = limits.copy()
        free_count = entries.shape[1]
        for rank in range(len(order)):
            if has_quota(rank, group_offsets, groups, remaining_quota) and not is_excluded[order[rank]]:
                key = order[rank]
                consume_quota(rank, group_offsets, groups, remaining_quota)
                free_count -= 1
                entries[row, free_count] = heap.pack_entry(scores[key], key)
                if free_count == 0:
                    break
        is_excluded[row_exclusions] = False
