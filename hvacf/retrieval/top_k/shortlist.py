"""A shortlist ranked in int16, which a CPU multiplies two to a lane, and then rescored in float32.

The error of an integer score is bounded, so for each query it is known whether the shortlist provably contains the
exact top K.
"""

import numpy as np
from numba import njit

from hvacf.data.arrays import BoolArray, FloatArray, IndexArray
from hvacf.retrieval.top_k import heap
from hvacf.retrieval.top_k.kernel import fill_heaps, pack_panels

MAX_NORM = 32_766  # of a quantized vector, so that a value fits in 16 bits and a score in 32
# A shortlist is longer than k by this fraction of k, plus this count.
EXTRA_FRACTION = 0.25
EXTRA_COUNT = 8


class QuantizedKeys:
    """Float32 `keys` with their int16 codes, and a bound on the norm of a code's error."""

    def __init__(self, keys: FloatArray) -> None:
        # Centering shifts all of a query's scores equally, and leaves more bits for their differences.
        center = keys.mean(axis=0)
        scale = MAX_NORM / _compute_distances(keys, center).max()
        codes, rounding_errors = _quantize_vectors(keys, center, np.full(len(keys), scale))
        float_error = (keys.shape[1] + 8) * 2.0**-24 * (MAX_NORM + scale * np.linalg.norm(center))
        self._keys = keys
        self._codes = codes
        self._max_key_error = rounding_errors.max() + float_error

    def select_entries(
        self, queries: FloatArray, k: int, excluded_offsets: IndexArray, excluded_keys: IndexArray
    ) -> tuple[IndexArray, BoolArray]:
        """Return the `k` best heap entries of each of `queries` in ascending order, and which rows are provably exact.

        The exclusions are a CSR matrix with ascending columns.
        """
        origin = np.zeros(queries.shape[1], np.float32)
        codes, query_errors = _quantize_vectors(queries, origin, MAX_NORM / _compute_distances(queries, origin))
        shortlist_length = k + int(k * EXTRA_FRACTION) + EXTRA_COUNT
        entries = np.full((len(queries), shortlist_length), heap.EMPTY_ENTRY)
        fill_heaps(pack_panels(codes), self._codes, excluded_offsets, excluded_keys, entries)
        # The Cauchy-Schwarz inequality, applied to the rounding error of each side.
        score_errors = query_errors * (MAX_NORM + self._max_key_error) + MAX_NORM * self._max_key_error
        entries.sort()
        is_exact = _rescore_shortlists(entries, k, 2 * score_errors, queries, self._keys)
        return np.sort(entries)[:, -k:], is_exact


@njit(cache=True, nogil=True, fastmath=True)
def _compute_distances(vectors: FloatArray, center: FloatArray) -> FloatArray:
    """Return the distance of each of `vectors` from `center`. It is never 0, so it can be a divisor."""
    squared_distances = np.full(len(vectors), 1e-200)
    for row in range(len(vectors)):
        for column in range(len(center)):
            squared_distances[row] += np.float64(vectors[row, column] - center[column]) ** 2
    return np.sqrt(squared_distances)


@njit(cache=True, nogil=True, fastmath=True)
def _quantize_vectors(vectors: FloatArray, center: FloatArray, scales: FloatArray) -> tuple[IndexArray, FloatArray]:
    """Return (`vectors` - `center`) * `scales` as int16 pairs in int32, and the norm of each row's rounding error."""
    codes = np.zeros((len(vectors), len(center) + len(center) % 2), np.int16)
    squared_errors = np.zeros(len(vectors))
    for row in range(len(vectors)):
        scale = scales[row]
        squared_error = 0.0
        for column in range(len(center)):
            value = (vectors[row, column] - center[column]) * scale
            codes[row, column] = np.int32(np.rint(value))
            squared_error += (value - np.rint(value)) ** 2
        squared_errors[row] = squared_error
    return codes.view(np.int32), np.sqrt(squared_errors)


@njit(cache=True, nogil=True, fastmath={"contract"})
def _rescore_shortlists(
    entries: IndexArray, k: int, margins: FloatArray, queries: FloatArray, keys: FloatArray
) -> BoolArray:
    """Rescore in float32 the ascending `entries` within `margins` of their row's `k`th best, and empty the others.

    Return whether each row has an empty entry, which proves that no key outside it can be in the top `k`.
    """
    is_exact = np.empty(len(entries), np.bool_)
    last = entries.shape[1] - 1
    for row, shortlist in enumerate(entries):
        threshold = heap.get_score(shortlist[-k]) - margins[row]
        first = 0
        while first <= last and (shortlist[first] == heap.EMPTY_ENTRY or heap.get_score(shortlist[first]) < threshold):
            shortlist[first] = heap.EMPTY_ENTRY
            first += 1
        is_exact[row] = first > 0
        # A sum runs in the kernel's order, so it rounds identically. Four at once hide the latency of each addition.
        for start in range(first, last + 1, 4):
            key_a = keys[heap.get_index(shortlist[start])]
            key_b = keys[heap.get_index(shortlist[min(start + 1, last)])]
            key_c = keys[heap.get_index(shortlist[min(start + 2, last)])]
            key_d = keys[heap.get_index(shortlist[min(start + 3, last)])]
            score_a = score_b = score_c = score_d = np.float32(0)
            for column in range(queries.shape[1]):
                query_value = queries[row, column]
                score_a += key_a[column] * query_value
                score_b += key_b[column] * query_value
                score_c += key_c[column] * query_value
                score_d += key_d[column] * query_value
            for index, score in enumerate((score_a, score_b, score_c, score_d), start):
                if index <= last:
                    shortlist[index] = heap.pack_entry(score, heap.get_index(shortlist[index]))
    return is_exact
