"""An int8 scalar-quantized index with an exact error bound, for one query at a time.

A single query is limited by memory bandwidth. Scanning the int8 codes reads a quarter of the bytes, and only the rows
that can be in the top k need their float32 keys.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from hvacf.data.arrays import BoolArray, FloatArray, IndexArray

CHUNK_ROW_COUNT = 4096
MAX_CODE = 127
MAX_ERROR_STEPS = 0.51  # of each value: half a quantization step, and a margin for float round-off


class QuantizedIndex:
    """The (rows, dimension) matrix `keys` as int8 codes, with one symmetric quantization step for each dimension."""

    def __init__(self, keys: FloatArray) -> None:
        max_magnitudes = np.maximum(keys.max(axis=0), -keys.min(axis=0))
        self._steps = max_magnitudes.clip(min=1e-30) / MAX_CODE
        chunks = (keys[start : start + CHUNK_ROW_COUNT] for start in range(0, len(keys), CHUNK_ROW_COUNT))
        self._codes = np.vstack([np.rint(chunk / self._steps).astype(np.int8) for chunk in chunks])

    def find_shortlist(self, query: FloatArray, row_mask: BoolArray, k: int) -> IndexArray:
        """Return rows guaranteed to include the exact top `k` for `query` among those where `row_mask` is True.

        `row_mask` must be True for more than `k` rows.
        """
        scaled_query = (query * self._steps).astype(np.float32)
        scores = _compute_approximate_scores(self._codes, scaled_query, row_mask)
        max_error = MAX_ERROR_STEPS * np.abs(scaled_query).sum()
        kth_score = np.partition(scores, -k)[-k]
        return np.flatnonzero(scores >= kth_score - 2 * max_error)


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _compute_approximate_scores(codes: NDArray[np.int8], query: FloatArray, row_mask: BoolArray) -> FloatArray:
    """Return `codes @ query`, with -inf where `row_mask` is False."""
    scores = np.empty(len(codes), np.float32)
    for row in range(len(codes)):
        score = np.float32(-np.inf)
        if row_mask[row]:
            score = np.float32(0)
            for column in range(len(query)):
                score += np.float32(codes[row, column]) * query[column]
        scores[row] = score
    return scores
