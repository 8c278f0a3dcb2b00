import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from hvacf.models.batch import Batch
from hvacf.models.layers.pairs import WindowPairs, compute_row_dots_numba, compute_row_dots_torch


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_average_sources_matches_dense_weighted_mean():
    window_indices = torch.tensor([0, 0, 0, 1, 2, 2, 2, 2])
    batch = Batch(
        seed=(0,),
        user_indices=None,
        window_indices=window_indices,
        item_indices=None,
        age_days=torch.rand(8),
        negative_indices=None,
        is_positive=None,
    )
    pairs = WindowPairs.from_batch(batch)
    vectors = torch.randn(8, 5, requires_grad=True)
    weights = torch.rand(8, 8, requires_grad=True)
    is_source = (window_indices == window_indices[:, None]).fill_diagonal_(False)
    expected = F.normalize(weights * is_source, p=1) @ vectors

    actual, has_sources = pairs.average_sources(vectors, weights[pairs.target_rows, pairs.source_rows])

    assert_close(actual, expected)
    assert has_sources.tolist() == (window_indices != 1).tolist()
    inputs = (vectors, weights)
    vector_gradient, weight_gradient = torch.autograd.grad(actual.square().sum(), inputs)
    expected_vector_gradient, expected_weight_gradient = torch.autograd.grad(expected.square().sum(), inputs)
    assert_close(vector_gradient, expected_vector_gradient)
    assert_close(weight_gradient, expected_weight_gradient)


def test_numba_row_dots_match_torch():
    operands = (torch.randn(9, 129), torch.randint(9, (50,)), torch.randn(7, 129), torch.randint(7, (50,)))
    assert_close(compute_row_dots_numba(*operands), compute_row_dots_torch(*operands))
