"""A fixed-size min-heap of (score, index) entries, each packed into one int64.

Entries order by score and then by lower index, so every code path breaks ties in the same way.
"""

import numpy as np
from numba import njit

from hvacf.data.arrays import MISSING_INDEX, FloatArray, IndexArray

INDEX_MASK = 0xFFFFFFFF
EMPTY_ENTRY = -0x7F800001 << 32  # score -inf, index MISSING_INDEX


@njit(cache=True, inline="always")
def _flip_negative_bits(bits: int) -> int:
    """Return a float32's `bits` as an integer that orders as the float does. The function is its own inverse."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@njit(cache=True, inline="always")
def pack_entry(score: float, index: int) -> int:
    """Return the entry with `score` in its high 32 bits and `index` in its low 32 bits."""
    score_bits = int(np.float32(score).view(np.int32))
    return _flip_negative_bits(score_bits) << 32 | (INDEX_MASK - 1 - index)


@njit(cache=True, inline="always")
def get_score(entry: int) -> np.float32:
    """Return the score packed in `entry`."""
    return np.int32(_flip_negative_bits(entry >> 32)).view(np.float32)


@njit(cache=True, inline="always")
def get_index(entry: int) -> int:
    """Return the index packed in `entry`, or MISSING_INDEX for EMPTY_ENTRY."""
    return INDEX_MASK - 1 - (entry & INDEX_MASK) if entry != EMPTY_ENTRY else MISSING_INDEX


@njit(cache=True, inline="always")
def replace_minimum(heaps: IndexArray, row: int, entry: int) -> np.float32:
    """Replace the minimum of `heaps[row]` with the greater `entry`, and return the score of the new minimum."""
    size = heaps.shape[1]
    parent = 0
    child = 1
    while child < size:
        child += heaps[row, min(child + 1, size - 1)] < heaps[row, child]  # the smaller child, without a branch
        if entry <= heaps[row, child]:
            break
        heaps[row, parent] = heaps[row, child]
        parent = child
        child = 2 * child + 1
    heaps[row, parent] = entry
    return get_score(heaps[row, 0])


@njit(cache=True, nogil=True)
def unpack_entries(entries: IndexArray) -> tuple[IndexArray, FloatArray]:
    """Return the indices and scores of `entries`, whose rows are in ascending order, with the best first."""
    indices = np.empty(entries.shape, np.int32)
    scores = np.empty(entries.shape, np.float32)
    for row in range(len(entries)):
        for rank in range(entries.shape[1]):
            indices[row, rank] = get_index(entries[row, -1 - rank])
            scores[row, rank] = get_score(entries[row, -1 - rank])
    return indices, scores
