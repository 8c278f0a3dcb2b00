"""Softmax pooling (eqs. 5-6) over segments of rows."""

import torch
from torch import Tensor
from torch.nn import functional as F


def pool_segments(logits: Tensor, values: Tensor, segment_indices: Tensor, segment_count: int) -> Tensor:
    """Return (`segment_count`, dimension): the mean of each segment's `values`, weighted by the softmax of `logits`."""
    weights = (logits - _broadcast_segment_max(logits.detach(), segment_indices, segment_count)).exp()
    return _divide_by_weight(_sum_segments(weights[:, None] * _append_ones(values), segment_indices, segment_count))


def pool_leave_one_out(logits: Tensor, values: Tensor, segment_indices: Tensor, segment_count: int) -> Tensor:
    """Return (rows, dimension): for each row, `pool_segments` over the other rows of its segment, or zero if none.

    Subtracting a row from its segment's sum cancels catastrophically when that row dominates. So the argmax row of
    each segment is kept out of the sum: its mean comes from the sum alone, and it is added to every other row's mean.
    """
    with torch.no_grad():
        row_indices = torch.arange(len(logits), device=logits.device)
        is_max = logits == _broadcast_segment_max(logits, segment_indices, segment_count)
        argmax_rows = _broadcast_segment_max(row_indices * is_max, segment_indices, segment_count)
        is_argmax = row_indices == argmax_rows
        second_max = _broadcast_segment_max(logits.masked_fill(is_argmax, -1e30), segment_indices, segment_count)
    values = _append_ones(values)
    weighted_values = (logits - second_max).masked_fill(is_argmax, -torch.inf).exp()[:, None] * values
    segment_sums = _sum_segments(weighted_values, segment_indices, segment_count)
    other_sums = segment_sums.index_select(0, segment_indices) - weighted_values
    scales = (second_max - logits.index_select(0, argmax_rows)).masked_fill(is_argmax, 0).exp()
    return _divide_by_weight(scales[:, None] * other_sums + ~is_argmax[:, None] * values.index_select(0, argmax_rows))


def _broadcast_segment_max(values: Tensor, segment_indices: Tensor, segment_count: int) -> Tensor:
    """Return, for each row, the maximum of `values` in its segment."""
    maxima = values.new_zeros(segment_count).scatter_reduce(0, segment_indices, values, "amax", include_self=False)
    return maxima.index_select(0, segment_indices)


def _sum_segments(values: Tensor, segment_indices: Tensor, segment_count: int) -> Tensor:
    return values.new_zeros(segment_count, values.shape[1]).index_add(0, segment_indices, values)


def _append_ones(values: Tensor) -> Tensor:
    """Return `values` with a last column of ones, so that one weighted sum gives a mean's numerator and denominator."""
    return F.pad(values, (0, 1), value=1.0)


def _divide_by_weight(sums: Tensor) -> Tensor:
    """Return the other columns of `sums` divided by the last, which is the total weight."""
    numerator, denominator = sums.split([sums.shape[1] - 1, 1], 1)
    return numerator / denominator.clamp_min(0.5)  # the denominator is at least 1, or 0 if there are no rows
