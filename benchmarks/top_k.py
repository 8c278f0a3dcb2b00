"""Exact top-100 with seen items excluded, against implicit's `recommend` on the same vectors."""

import statistics
from collections.abc import Callable
from functools import partial

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

import hvacf
from benchmarks.amazon_women import ITEM_COUNT, generate_amazon_women
from benchmarks.timing import THREAD_COUNTS, time_call

USER_COUNT = 4096
DIMENSION = 50
K = 100
REPEAT_COUNT = 5


def time_with_blas_threads(function: Callable[[], object], blas_thread_count: int) -> float:
    """Return the duration in seconds of `function` with BLAS limited to `blas_thread_count` threads."""
    with threadpool_limits(blas_thread_count, "blas"):
        return time_call(function)


def compare_top_k(queries: np.ndarray, keys: np.ndarray, seen_items: sparse.csr_matrix, thread_count: int) -> None:
    """Print both libraries' throughput on `thread_count` threads, and the fraction of ranks at which they agree."""
    with threadpool_limits(1, "blas"):
        implicit_model = AlternatingLeastSquares(factors=DIMENSION, num_threads=thread_count)
    implicit_model.user_factors = queries
    implicit_model.item_factors = keys
    run_implicit = partial(implicit_model.recommend, np.arange(len(queries)), seen_items, N=K)
    run_hvacf = partial(hvacf.top_k, queries, keys, K, seen_items, threads=thread_count)
    agreement = np.mean(run_implicit()[0] == run_hvacf()[0])

    # The calls alternate, so that machine noise affects both alike. implicit gets its faster BLAS setting.
    hvacf_seconds = []
    implicit_seconds = []
    for _ in range(REPEAT_COUNT):
        hvacf_seconds.append(time_with_blas_threads(run_hvacf, 1))
        implicit_seconds.append(min(time_with_blas_threads(run_implicit, count) for count in {1, thread_count}))
    hvacf_throughput = len(queries) / statistics.median(hvacf_seconds)
    implicit_throughput = len(queries) / statistics.median(implicit_seconds)
    print(
        f"top-{K}, {thread_count} thread(s): {hvacf_throughput:,.0f} users/s, implicit {implicit_throughput:,.0f}: "
        f"{hvacf_throughput / implicit_throughput:.2f}x; {agreement:.2%} of ranks agree"
    )


def run_benchmark() -> None:
    """Print the comparison at Amazon Women's item count, on one thread and on all cores."""
    rng = np.random.default_rng(0)
    queries = rng.standard_normal((USER_COUNT, DIMENSION), np.float32)
    keys = rng.standard_normal((ITEM_COUNT, DIMENSION), np.float32)
    interactions = generate_amazon_women(with_images=False).users.interactions.take_users(np.arange(USER_COUNT))
    seen_items = sparse.csr_matrix(interactions.to_csr(ITEM_COUNT))
    print("BLAS kernels:", {pool["architecture"] for pool in threadpool_info() if "architecture" in pool})
    for thread_count in THREAD_COUNTS:
        compare_top_k(queries, keys, seen_items, thread_count)
