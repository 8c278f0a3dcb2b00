"""The ordered pairs of rows within each window of a batch: every row is a target, and the others are its sources."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numba import njit
from torch import Tensor

from hvacf.data.arrays import FloatArray, IndexArray, compute_offsets
from hvacf.models.batch import Batch, to_device
from hvacf.models.layers.bags import WeightedBags
from hvacf.retrieval.embedders.polar import GAP_BUCKET_EDGES


class WindowPairs(NamedTuple):
    """(target, source) pairs, sorted by target. They are enumerated on the host, so no step waits for a GPU."""

    offsets: Tensor  # (rows,) each target's first pair
    target_rows: Tensor
    source_rows: Tensor
    reverse_pairs: Tensor  # the index of the pair with target and source swapped
    gap_buckets: Tensor  # the bucket of `gap_days` among GAP_BUCKET_EDGES
    gap_days: Tensor  # the time between the two interactions

    @classmethod
    def from_batch(cls, batch: Batch) -> Self:
        """Return the pairs of `batch`, on its device."""
        window_indices = batch.get_host_array("window_indices")
        window_sizes = np.bincount(window_indices)
        pair_offsets = compute_offsets(window_sizes[window_indices] - 1)
        pair_arrays = _enumerate_pairs(compute_offsets(window_sizes), pair_offsets, batch.get_host_array("age_days"))
        return cls(*(to_device(array, batch.age_days.device) for array in (pair_offsets[:-1], *pair_arrays)))

    def average_sources(self, vectors: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return each target's mean of its sources' `vectors` under the pairs' `weights`, and whether it has any."""
        total_weights = weights.new_zeros(len(vectors)).scatter_add(0, self.target_rows, weights)
        normalized_weights = weights / total_weights.gather(0, self.target_rows)
        return _WeightedSourceSum.apply(vectors, normalized_weights, self), total_weights > 0


class _WeightedSourceSum(torch.autograd.Function):
    """The pairs are symmetric, so the gradient is another weighted sum. Torch's own backward would sort them."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, weights: Tensor, pairs: WindowPairs) -> Tensor:
        context.vectors = vectors.detach()
        context.weights = weights.detach()
        context.pairs = pairs
        return WeightedBags(pairs.source_rows, context.weights, pairs.offsets).sum_rows(context.vectors)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        pairs = context.pairs
        gradient = gradient.contiguous()
        reverse_weights = context.weights.gather(0, pairs.reverse_pairs)
        vector_gradient = WeightedBags(pairs.source_rows, reverse_weights, pairs.offsets).sum_rows(gradient)
        compute_row_dots = compute_row_dots_numba if gradient.is_cpu else compute_row_dots_torch
        weight_gradient = compute_row_dots(gradient, pairs.target_rows, context.vectors, pairs.source_rows)
        return vector_gradient, weight_gradient, None


def compute_row_dots_torch(left: Tensor, left_rows: Tensor, right: Tensor, right_rows: Tensor) -> Tensor:
    """Return the dot product of each row of `left[left_rows]` with the same row of `right[right_rows]`."""
    return (left[left_rows] * right[right_rows]).sum(1)


def compute_row_dots_numba(left: Tensor, left_rows: Tensor, right: Tensor, right_rows: Tensor) -> Tensor:
    """Return `compute_row_dots_torch` of the same CPU tensors, without copying the rows."""
    return torch.from_numpy(_compute_row_dots(left.numpy(), left_rows.numpy(), right.numpy(), right_rows.numpy()))


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _compute_row_dots(left: FloatArray, left_rows: IndexArray, right: FloatArray, right_rows: IndexArray) -> FloatArray:
    dots = np.empty(len(left_rows), left.dtype)
    for index in range(len(dots)):
        left_row = left_rows[index]
        right_row = right_rows[index]
        total = np.float32(0)
        for column in range(left.shape[1]):
            total += left[left_row, column] * right[right_row, column]
        dots[index] = total
    return dots


@njit(cache=True, nogil=True)
def _enumerate_pairs(
    window_offsets: IndexArray, pair_offsets: IndexArray, age_days: FloatArray
) -> tuple[IndexArray, IndexArray, IndexArray, IndexArray, FloatArray]:
    """Return the fields of `WindowPairs` that follow `offsets`."""
    pair_count = pair_offsets[-1]
    target_rows = np.empty(pair_count, np.int64)
    source_rows = np.empty(pair_count, np.int64)
    reverse_pairs = np.empty(pair_count, np.int64)
    gap_buckets = np.zeros(pair_count, np.int64)
    gap_days = np.empty(pair_count, age_days.dtype)
    for window in range(len(window_offsets) - 1):
        start = window_offsets[window]
        end = window_offsets[window + 1]
        for target in range(start, end):
            for source in range(start, end):
                if source == target:
                    continue
                pair = pair_offsets[target] + source - start - (source > target)
                target_rows[pair] = target
                source_rows[pair] = source
                reverse_pairs[pair] = pair_offsets[source] + target - start - (target > source)
                gap_days[pair] = abs(age_days[source] - age_days[target])
                for edge in GAP_BUCKET_EDGES:
                    gap_buckets[pair] += gap_days[pair] > edge
    return target_rows, source_rows, reverse_pairs, gap_buckets, gap_days
