"""Stateless random numbers: a draw is a hash of its key, so row order, partitioning and workers do not affect it."""

import numpy as np
from numpy.typing import NDArray

from hvacf.data.arrays import IndexArray

# The first part of a key, which keeps draws for different purposes independent.
NEGATIVE_STREAM = 0
SHUFFLE_STREAM = 1
STEP_STREAM = 2
USER_SAMPLE_STREAM = 3


def hash_to_uint64(*key: IndexArray | int) -> NDArray[np.uint64]:
    """Return SplitMix64's finalizer chained over the parts of `key`, which are broadcast against each other."""
    state = np.zeros(1, np.uint64)
    for part in key:
        state = state + np.asarray(part).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ state >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ state >> 27) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return state


def hash_to_range(limit: IndexArray | int, *key: IndexArray | int) -> IndexArray:
    """Return the hash of `key` as integers from 0 to `limit` - 1."""
    return (hash_to_uint64(*key) % np.asarray(limit).astype(np.uint64)).astype(np.int64)
