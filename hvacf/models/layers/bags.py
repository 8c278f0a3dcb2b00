"""Weighted sums of embedding rows, such as those of an item's tags and words.

The rows that a step uses are computed on the host, so no step waits for a GPU.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F

from hvacf.data.arrays import FloatArray, IndexArray
from hvacf.models.batch import to_device


class WeightedBags(NamedTuple):
    """The inputs of `embedding_bag`: bag n has the `row_indices` and `weights` from `offsets[n]` to the next offset."""

    row_indices: Tensor
    weights: Tensor
    offsets: Tensor

    def sum_rows(self, table: Tensor) -> Tensor:
        """Return each bag's weighted sum of rows of `table`."""
        return F.embedding_bag(self.row_indices, table, self.offsets, mode="sum", per_sample_weights=self.weights)


class FeatureEmbedding(nn.Module):
    """Embeds row n of a constant sparse `feature_matrix` as that row times a learned table, `weight`."""

    def __init__(self, feature_matrix: sparse.csr_array, initial_weight: Tensor) -> None:
        super().__init__()
        self.feature_matrix = feature_matrix
        self.weight = nn.Parameter(initial_weight)

    def forward(self, row_indices: IndexArray) -> Tensor:
        """Return `feature_matrix[row_indices] @ weight`."""
        return _SparseMatmul.apply(self.weight, *self._select_rows(row_indices))

    def embed_with_squared_norms(self, row_indices: IndexArray) -> tuple[Tensor, Tensor]:
        """Return the embeddings of `row_indices`, and each one's Σ x²|v|² without the last column of `weight`."""
        by_row, by_feature, used_features = self._select_rows(row_indices)
        squared_norms = F.embedding(used_features, self.weight, sparse=True)[:, :-1].square().sum(1, keepdim=True)
        indices_in_used = torch.searchsorted(used_features, by_row.row_indices)
        squared_bags = WeightedBags(indices_in_used, by_row.weights.square(), by_row.offsets)
        embeddings = _SparseMatmul.apply(self.weight, by_row, by_feature, used_features)
        return embeddings, squared_bags.sum_rows(squared_norms)[:, 0]

    def _select_rows(self, row_indices: IndexArray) -> tuple[WeightedBags, WeightedBags, Tensor]:
        """Return the results of `_select_and_transpose` for `row_indices`, on the device of `weight`."""
        matrix = self.feature_matrix
        device = self.weight.device
        by_row, by_feature, used_features = _select_and_transpose(
            matrix.indptr, matrix.indices, matrix.data, matrix.shape[1], row_indices
        )
        return (
            WeightedBags(*(to_device(array, device) for array in by_row)),
            WeightedBags(*(to_device(array, device) for array in by_feature)),
            to_device(used_features, device),
        )


class _SparseMatmul(torch.autograd.Function):
    """`embedding_bag` with one gradient row per distinct feature. Torch's own has one per occurrence."""

    @staticmethod
    def forward(
        context: Any, table: Tensor, by_row: WeightedBags, by_feature: WeightedBags, used_features: Tensor
    ) -> Tensor:
        context.by_feature = by_feature
        context.used_features = used_features
        context.table_shape = table.shape
        return by_row.sum_rows(table.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        # Autograd would copy the whole gradient if its indices had another owner.
        indices = context.used_features[None].clone()
        values = context.by_feature.sum_rows(gradient.contiguous())
        table_gradient = torch.sparse_coo_tensor(indices, values, context.table_shape, check_invariants=False)
        return table_gradient, None, None, None


@njit(cache=True, nogil=True)
def _select_and_transpose(
    indptr: IndexArray, indices: IndexArray, data: FloatArray, column_count: int, row_indices: IndexArray
) -> tuple[Any, Any, IndexArray]:
    """Return the rows `row_indices` of a CSR matrix, their transpose over the columns in use, and those columns.

    The first two results are the arrays of a `WeightedBags`.
    """
    row_offsets = np.zeros(len(row_indices) + 1, np.int64)
    column_lengths = np.zeros(column_count, np.int64)
    for bag, row in enumerate(row_indices):
        row_offsets[bag + 1] = row_offsets[bag] + indptr[row + 1] - indptr[row]
        for entry in range(indptr[row], indptr[row + 1]):
            column_lengths[indices[entry]] += 1
    used_columns = np.flatnonzero(column_lengths)
    column_cursors = np.cumsum(column_lengths) - column_lengths
    column_offsets = column_cursors[used_columns]

    entry_count = row_offsets[-1]
    columns = np.empty(entry_count, np.int64)
    weights = np.empty(entry_count, data.dtype)
    transposed_bags = np.empty(entry_count, np.int64)
    transposed_weights = np.empty(entry_count, data.dtype)
    for bag, row in enumerate(row_indices):
        for output_entry, entry in enumerate(range(indptr[row], indptr[row + 1]), row_offsets[bag]):
            column = indices[entry]
            columns[output_entry] = column
            weights[output_entry] = data[entry]
            transposed_bags[column_cursors[column]] = bag
            transposed_weights[column_cursors[column]] = data[entry]
            column_cursors[column] += 1
    return (columns, weights, row_offsets[:-1]), (transposed_bags, transposed_weights, column_offsets), used_columns
