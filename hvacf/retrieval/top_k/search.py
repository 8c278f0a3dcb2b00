"""Exact top-K by dot product, which ranks for every model.

A GPU uses `gpu.select_top_k`. On the CPU every score is rounded as `kernel` rounds it, so the result does not depend
on which of these modules selects it:

    shared_order        many queries that are all equal: the keys are sorted once
    limited_selection   group limits: a greedy selection from all of a query's scores
    shortlist           a large problem: int16 first, for the queries whose result that proves exact
    kernel              all other queries

`quantized` is separate: it prefilters the keys for the single queries of `hvacf ask`.
"""

import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numba
import numpy as np
from scipy import sparse

from hvacf.data.arrays import FloatArray, IndexArray
from hvacf.retrieval.top_k import heap
from hvacf.retrieval.top_k.group_limits import GroupLimits
from hvacf.retrieval.top_k.kernel import compute_all_scores, fill_heaps, pack_panels
from hvacf.retrieval.top_k.limited_selection import select_within_limits
from hvacf.retrieval.top_k.shared_order import select_from_shared_order
from hvacf.retrieval.top_k.shortlist import QuantizedKeys

QUERIES_PER_CHUNK = 128  # they share one pass over the keys, and their panels and heaps stay in cache

# The sizes from which each method is faster than the float32 kernel.
SHARED_ORDER_MIN_QUERIES = 512
SHORTLIST_MIN_QUERIES = 512
SHORTLIST_MIN_DIMENSION = 16
SHORTLIST_MIN_KEYS_PER_RESULT = 32
GPU_MIN_KEY_VALUES = 10_000_000  # about 15,000 items of the default model


class KeyIndex:
    """Key `vectors` that are validated and quantized once, for any number of `top_k` calls."""

    def __init__(self, vectors: FloatArray) -> None:
        self.vectors = _validate_vectors(vectors, "keys")

    @cached_property
    def quantized(self) -> QuantizedKeys:
        """The keys in int16, computed on first use."""
        return QuantizedKeys(self.vectors)


def top_k(
    queries: FloatArray,
    keys: FloatArray | KeyIndex,
    k: int,
    exclude: Any = None,
    *,
    group_limits: GroupLimits | None = None,
    threads: int | None = None,
    device: Literal["cpu", "cuda"] = "cpu",
) -> tuple[IndexArray, FloatArray]:
    """Return the indices and scores of the `k` `keys` with the greatest dot product with each of `queries`.

    The best comes first, and ties go to the lower index. `exclude` is a sparse (queries, keys) matrix whose non-zero
    entries are never returned. Both results have min(k, keys) columns; a row with too few keys ends in -1 and -inf.
    `threads` defaults to every core. With `group_limits`, the search runs on the CPU whatever the `device`.
    """
    queries = _validate_vectors(queries, "queries")
    key_index = keys if isinstance(keys, KeyIndex) else KeyIndex(keys)
    key_count, dimension = key_index.vectors.shape
    if queries.shape[1] != dimension:
        raise ValueError(f"queries have {queries.shape[1]} columns, but keys have {dimension}")
    if operator.index(k) < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    exclusions = _normalize_exclusions(exclude, (len(queries), key_count))
    k = min(k, key_count)
    if not len(queries) or not key_count:
        return _allocate_results(len(queries), k)
    if device != "cpu" and group_limits is None:
        from hvacf.retrieval.top_k import gpu  # torch takes seconds to import

        return gpu.select_top_k(queries, key_index.vectors, k, *_get_csr_arrays(exclusions), device)
    if len(queries) >= SHARED_ORDER_MIN_QUERIES and (queries == queries[0]).all():
        return select_from_shared_order(queries[0], key_index.vectors, k, *_get_csr_arrays(exclusions), group_limits)
    return _select_in_chunks(queries, key_index, k, exclusions, group_limits, threads)


def should_use_gpu(keys: FloatArray) -> bool:
    """Return whether there is a GPU, and `keys` is large enough to amortize the seconds that initializing it takes."""
    if keys.size < GPU_MIN_KEY_VALUES or not Path("/dev/nvidiactl").exists():
        return False
    from hvacf.retrieval.top_k import gpu

    return gpu.has_gpu()


def run_in_chunks(process_chunk: Callable[[slice], None], query_count: int, threads: int | None = None) -> None:
    """Call `process_chunk` on consecutive slices of `query_count` rows, on `threads` threads (default: every core)."""
    chunks = (slice(start, start + QUERIES_PER_CHUNK) for start in range(0, query_count, QUERIES_PER_CHUNK))
    with ThreadPoolExecutor(threads or numba.config.NUMBA_NUM_THREADS) as pool:
        list(pool.map(process_chunk, chunks))


def _select_in_chunks(
    queries: FloatArray,
    key_index: KeyIndex,
    k: int,
    exclusions: sparse.csr_array,
    group_limits: GroupLimits | None,
    threads: int | None,
) -> tuple[IndexArray, FloatArray]:
    """Return the result of `top_k` on the CPU: from int16 shortlists where they are exact, and else in float32."""
    keys = key_index.vectors
    indices, scores = _allocate_results(len(queries), k)
    is_exact = np.zeros(len(queries), bool)

    def select_from_shortlists(quantized: QuantizedKeys, rows: slice) -> None:
        entries, is_exact[rows] = quantized.select_entries(queries[rows], k, *_get_csr_arrays(exclusions[rows]))
        indices[rows], scores[rows] = heap.unpack_entries(entries)

    if group_limits is None and _should_use_shortlists(queries, keys, k):
        run_in_chunks(partial(select_from_shortlists, key_index.quantized), len(queries), threads)
    remaining_rows = np.flatnonzero(~is_exact)

    def select_in_float32(chunk: slice) -> None:
        rows = remaining_rows[chunk]
        excluded_offsets, excluded_keys = _get_csr_arrays(exclusions[rows])
        entries = np.full((len(rows), k), heap.EMPTY_ENTRY)
        if group_limits is None:
            fill_heaps(pack_panels(queries[rows]), keys, excluded_offsets, excluded_keys, entries)
        else:
            all_scores = compute_all_scores(queries[rows], keys)
            select_within_limits(all_scores, excluded_offsets, excluded_keys, *group_limits, entries)
        indices[rows], scores[rows] = heap.unpack_entries(np.sort(entries))

    run_in_chunks(select_in_float32, len(remaining_rows), threads)
    return indices, scores


def _should_use_shortlists(queries: FloatArray, keys: FloatArray, k: int) -> bool:
    return (
        len(queries) >= SHORTLIST_MIN_QUERIES
        and keys.shape[1] >= SHORTLIST_MIN_DIMENSION
        and len(keys) > SHORTLIST_MIN_KEYS_PER_RESULT * k
    )


def _allocate_results(query_count: int, k: int) -> tuple[IndexArray, FloatArray]:
    return np.empty((query_count, k), np.int32), np.empty((query_count, k), np.float32)


def _validate_vectors(vectors: FloatArray, argument_name: str) -> FloatArray:
    """Return `vectors` as a C-ordered float32 matrix, or raise a ValueError that names `argument_name`."""
    vectors = np.ascontiguousarray(vectors, np.float32)
    if vectors.ndim != 2 or not vectors.shape[1]:
        raise ValueError(f"{argument_name} must be a matrix with a vector in each row, not of shape {vectors.shape}")
    if not np.isfinite(vectors).all():
        raise ValueError(f"{argument_name} hold NaN or infinity")
    return vectors


def _normalize_exclusions(exclude: Any, shape: tuple[int, int]) -> sparse.csr_array:
    """Return a copy of `exclude` with ascending, distinct columns and no stored zeros. None excludes nothing."""
    matrix = sparse.csr_array(shape if exclude is None else exclude, dtype=bool, copy=True)
    if matrix.shape != shape:
        raise ValueError(f"exclude must have shape (queries, keys) = {shape}, not {matrix.shape}")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _get_csr_arrays(matrix: sparse.csr_array) -> tuple[IndexArray, IndexArray]:
    """Return the row offsets and column indices of `matrix`, in the types that the kernels are compiled for."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
