import numpy as np
import torch
from scipy import sparse
from torch.testing import assert_close

from hvacf.models.layers.bags import FeatureEmbedding


def test_feature_embedding_matches_dense_matmul():
    torch.manual_seed(0)
    feature_matrix = sparse.random_array((9, 12), density=0.2, format="csr", dtype=np.float32, rng=0)
    embedding = FeatureEmbedding(feature_matrix, torch.randn(12, 4))
    row_indices = np.array([3, 0, 3, 8])
    expected = torch.from_numpy(feature_matrix.toarray())[row_indices] @ embedding.weight

    actual = embedding(row_indices)

    assert expected.any()
    assert_close(actual, expected)
    (gradient,) = torch.autograd.grad(actual.square().sum(), embedding.weight)
    (expected_gradient,) = torch.autograd.grad(expected.square().sum(), embedding.weight)
    assert_close(gradient.to_dense(), expected_gradient)
