from collections import Counter
from typing import NamedTuple
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import sparse

import hvacf
from hvacf.models import geometry
from hvacf.retrieval.top_k import gpu, search
from hvacf.retrieval.top_k.group_limits import GroupLimits
from tests.reference import geoopt

GROUP_COUNT = 12


class Problem(NamedTuple):
    queries: np.ndarray
    keys: np.ndarray
    is_excluded: np.ndarray
    k: int


def create_problem(random, query_count=None):
    """Return vectors of small integers, so every score is exact and many tie. Some queries exclude every key."""
    query_count = query_count or random.integers(1, 200)
    key_count = random.integers(1, 300)
    dimension = random.integers(1, 20)
    queries = random.integers(-3, 4, (query_count, dimension)).astype(np.float32)
    keys = random.integers(-3, 4, (key_count, dimension)).astype(np.float32)
    is_excluded = random.random((query_count, key_count)) < random.random((query_count, 1)) * 1.1
    return Problem(queries, keys, is_excluded, k=int(random.integers(1, 60)))


def create_group_limits(random, key_count, grouping):
    """Return limits with one group for each key if `grouping` is "single", and up to two if it is "multiple"."""
    if grouping is None:
        return None
    if grouping == "single":
        key_groups = [[key % GROUP_COUNT] for key in range(key_count)]
    else:
        key_groups = [random.choice(GROUP_COUNT, random.integers(0, 3), replace=False) for _ in range(key_count)]
    offsets = np.cumsum([0, *map(len, key_groups)])
    return GroupLimits(offsets, np.concatenate(key_groups).astype(int), random.integers(1, 6, GROUP_COUNT))


def apply_group_limits(ranked_keys, group_limits):
    selected_keys = []
    group_counts = Counter()
    for key in ranked_keys:
        groups = group_limits.groups[group_limits.offsets[key] : group_limits.offsets[key + 1]]
        if all(group_counts[group] < group_limits.limits[group] for group in groups):
            selected_keys.append(key)
            group_counts.update(groups)
    return selected_keys


def assert_matches_brute_force(problem, group_limits=None):
    queries, keys, is_excluded, k = problem
    indices, scores = hvacf.top_k(queries, keys, k, sparse.csr_matrix(is_excluded), group_limits=group_limits)
    assert indices.shape == (len(queries), min(k, len(keys)))
    for row, exact_scores in enumerate(queries @ keys.T):
        ranked_keys = [key for key in np.argsort(-exact_scores, kind="stable") if not is_excluded[row, key]]
        if group_limits is not None:
            ranked_keys = apply_group_limits(ranked_keys, group_limits)
        expected = ranked_keys[:k]
        padding = indices.shape[1] - len(expected)
        assert indices[row].tolist() == expected + [-1] * padding
        assert scores[row].tolist() == exact_scores[expected].tolist() + [-np.inf] * padding


@pytest.fixture
def shared_order_spy(monkeypatch):
    spy = Mock(wraps=search.select_from_shared_order)
    monkeypatch.setattr(search, "select_from_shared_order", spy)
    return spy


@pytest.mark.parametrize("seed", range(20))
def test_top_k_matches_brute_force(seed):
    assert_matches_brute_force(create_problem(np.random.default_rng(seed)))


@pytest.mark.parametrize("grouping", ["single", "multiple"])
@pytest.mark.parametrize("seed", range(5))
def test_group_limits_match_brute_force(seed, grouping):
    random = np.random.default_rng(seed)
    problem = create_problem(random)
    assert_matches_brute_force(problem, create_group_limits(random, len(problem.keys), grouping))


@pytest.mark.parametrize("grouping", [None, "single", "multiple"])
@pytest.mark.parametrize("is_popularity", [True, False])
@pytest.mark.parametrize("seed", range(2))
def test_equal_queries_match_brute_force(seed, is_popularity, grouping, shared_order_spy):
    random = np.random.default_rng(seed)
    problem = create_problem(random, query_count=search.SHARED_ORDER_MIN_QUERIES)
    problem.queries[:] = problem.queries[0]
    if is_popularity:
        problem = problem._replace(queries=np.ones_like(problem.queries[:, :1]), keys=problem.keys[:, :1])
    assert_matches_brute_force(problem, create_group_limits(random, len(problem.keys), grouping))
    shared_order_spy.assert_called_once()


def test_one_different_query_disables_shared_order(shared_order_spy):
    problem = create_problem(np.random.default_rng(0), query_count=search.SHARED_ORDER_MIN_QUERIES)
    problem.queries[:] = 1
    problem.queries[100, -1] = -1
    assert_matches_brute_force(problem)
    shared_order_spy.assert_not_called()


def test_shared_order_rounds_as_kernel_does(shared_order_spy):
    random = np.random.default_rng(0)
    query = random.standard_normal((1, 37), np.float32)
    keys = random.standard_normal((1000, 37), np.float32)
    expected_indices, expected_scores = hvacf.top_k(query, keys, 50)
    indices, scores = hvacf.top_k(query.repeat(search.SHARED_ORDER_MIN_QUERIES, axis=0), keys, 50)
    shared_order_spy.assert_called_once()
    assert_array_equal(indices[-1:], expected_indices, strict=True)
    assert_array_equal(scores[-1:], expected_scores, strict=True)


@pytest.mark.parametrize("seed", range(20))
def test_torch_selection_matches_cpu_kernel(seed, monkeypatch):
    monkeypatch.setattr(gpu, "MAX_SCORES_PER_CHUNK", 5000)
    queries, keys, is_excluded, k = create_problem(np.random.default_rng(seed))
    exclude = sparse.csr_array(is_excluded)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    indices, scores = gpu.select_top_k(queries, keys, k, exclude.indptr, exclude.indices, device)
    expected_indices, expected_scores = hvacf.top_k(queries, keys, k, exclude)
    assert_array_equal(indices, expected_indices, strict=True)
    assert_array_equal(scores, expected_scores, strict=True)


@pytest.mark.parametrize("curvature", [0.5, 1.0])
def test_top_k_matches_brute_force_poincare_distance(curvature):
    torch.manual_seed(0)
    users = geometry.expmap0(torch.randn(100, 50) * torch.rand(100, 1) * 0.4, curvature)
    items = geometry.expmap0(torch.randn(3000, 50) * torch.rand(3000, 1) * 0.4, curvature)
    indices, _ = hvacf.top_k(geometry.to_query(users).numpy(), geometry.to_key(items, curvature).numpy(), 50)
    ball = geoopt.PoincareBall(torch.tensor(curvature, dtype=torch.float64))
    distances = ball.dist(users.double()[:, None], items.double()[None]).numpy()
    assert np.take_along_axis(distances, indices, 1) == pytest.approx(np.sort(distances)[:, :50], rel=1e-6)
    assert np.mean(indices == distances.argsort()[:, :50]) > 0.995  # the others are ties in float32


def test_result_does_not_depend_on_batch():
    random = np.random.default_rng(0)
    queries = random.standard_normal((300, 37), np.float32)
    keys = random.standard_normal((1000, 37), np.float32)
    single_indices, single_scores = hvacf.top_k(queries[257:258], keys, 10)
    batch_indices, batch_scores = hvacf.top_k(queries, keys, 10)
    assert_array_equal(single_indices[0], batch_indices[257])
    assert_array_equal(single_scores[0], batch_scores[257])


@pytest.mark.parametrize("spread", [1, 1e-3, 1e-6, 0])
@pytest.mark.parametrize("dimension", [16, 37, 642])
def test_int16_shortlists_match_float32_kernel(dimension, spread, monkeypatch):
    """Half of the keys form a cluster of radius `spread`, which at the smaller values int16 cannot resolve."""
    random = np.random.default_rng(dimension)
    queries = random.standard_normal((600, dimension), np.float32)
    keys = random.standard_normal((2000, dimension), np.float32)
    keys[::2] = keys[0] * 2 + spread * keys[::2]
    queries[0] = 0
    exclude = sparse.csr_array(random.random((600, 2000)) < random.random((600, 1)) * 1.1)
    quantize_spy = Mock(wraps=search.QuantizedKeys)
    monkeypatch.setattr(search, "QuantizedKeys", quantize_spy)
    indices, scores = hvacf.top_k(queries, keys, 20, exclude)
    monkeypatch.setattr(search, "SHORTLIST_MIN_QUERIES", len(queries) + 1)
    expected_indices, expected_scores = hvacf.top_k(queries, keys, 20, exclude)
    quantize_spy.assert_called_once()
    assert_array_equal(indices, expected_indices)
    assert_array_equal(scores, expected_scores)


def test_exclusions_may_be_unsorted_duplicated_or_stored_zeros():
    exclude = sparse.csr_matrix(([1, 1, 1, 0], [3, 1, 3, 2], [0, 4]), shape=(1, 4))
    indices, _ = hvacf.top_k([[1]], [[1], [2], [3], [4]], 4, exclude)
    assert indices.tolist() == [[2, 0, -1, -1]]
    assert exclude.indices.tolist() == [3, 1, 3, 2]  # the argument is not modified


@pytest.mark.parametrize(("query_count", "key_count", "expected_shape"), [(0, 5, (0, 3)), (4, 0, (4, 0))])
def test_empty_input_gives_empty_result(query_count, key_count, expected_shape):
    indices, scores = hvacf.top_k(np.ones((query_count, 2)), np.ones((key_count, 2)), 3)
    assert indices.shape == expected_shape
    assert scores.shape == expected_shape


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (([[1]], [[1]], 0), "at least 1"),
        (([[1, 2]], [[1]], 1), "2 columns"),
        (([1], [[1]], 1), "must be a matrix"),
        (([[1]], [[np.nan]], 1), "keys hold NaN"),
        (([[1]], [[1]], 1, sparse.csr_array((2, 2))), "exclude must have shape"),
    ],
)
def test_invalid_argument_raises_descriptive_error(arguments, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        hvacf.top_k(*arguments)
