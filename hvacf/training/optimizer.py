"""Row-sparse Adam, which updates only the rows that have a gradient: AdamW, or Riemannian Adam on the Poincaré ball.

Each `apply_*` function updates `table` (rows, dimension) and its Adam `moments` (2, rows, dimension) in place. Its
`step_size` and `epsilon` are scalar tensors that include the bias correction.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn

from hvacf.data.arrays import FloatArray, IndexArray
from hvacf.models import geometry
from hvacf.training.gradient_sync import RowGradient

BETA_1 = np.float32(0.9)
BETA_2 = np.float32(0.999)
EPSILON = np.float32(1e-8)


class RowAdamW:
    """AdamW over `parameters`, in which a sparse gradient updates, and decays, only the rows that it covers.

    Those in `manifold_parameters` take Riemannian Adam steps instead. Bias correction counts the steps of the whole
    fit, as in `torch.optim.SparseAdam`.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        learning_rate: float,
        weight_decay: float,
        manifold_parameters: Iterable[Tensor] = (),
    ) -> None:
        self._learning_rate = learning_rate
        self._weight_decay = weight_decay
        self._manifold_parameters = set(manifold_parameters)
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad and parameter.numel()]
        self.moments = [parameter.new_zeros(2, *_view_as_table(parameter).shape) for parameter in self.parameters]
        self.step_count = 0
        # These are tensors so that a replayed CUDA graph reads their current values.
        device = self.parameters[0].device if self.parameters else None
        self._step_size = torch.zeros((), device=device)
        self._epsilon = torch.zeros((), device=device)

    def begin_step(self) -> None:
        """Advance the bias correction. Call it before each `apply_gradients`, outside any CUDA graph."""
        self.step_count += 1
        first_correction = 1 - float(BETA_1) ** self.step_count
        second_correction = math.sqrt(1 - float(BETA_2) ** self.step_count)
        self._step_size.fill_(self._learning_rate * second_correction / first_correction)
        self._epsilon.fill_(float(EPSILON) * second_correction)

    @torch.no_grad()
    def apply_gradients(self, gradients: list[RowGradient]) -> None:
        """Update each of `self.parameters` with the corresponding one of `gradients`."""
        decay_factor = 1 - self._learning_rate * self._weight_decay
        for parameter, moments, gradient in zip(self.parameters, self.moments, gradients, strict=True):
            table = _view_as_table(parameter)
            if parameter in self._manifold_parameters:
                apply_riemannian_adam(table, moments, gradient, self._step_size, self._weight_decay, self._epsilon)
            elif parameter.is_cpu:
                apply_adamw_numba(table, moments, gradient, self._step_size, decay_factor, self._epsilon)
            else:
                apply_adamw_torch(table, moments, gradient, self._step_size, decay_factor, self._epsilon)


def _view_as_table(tensor: Tensor) -> Tensor:
    return tensor.detach().view(len(tensor), -1)


def _sum_repeated_rows(gradient: RowGradient) -> Tensor:
    """Return, for each entry of `gradient`, the sum over all entries of its row, so that repeats write equal values.

    Removing the repeats would make the output shape depend on the data, which synchronizes with a GPU.
    """
    slots = torch.searchsorted(gradient.row_indices.sort().values, gradient.row_indices)
    return torch.zeros_like(gradient.values).index_add_(0, slots, gradient.values).index_select(0, slots)


def apply_riemannian_adam(
    table: Tensor, moments: Tensor, gradient: RowGradient, step_size: Tensor, weight_decay: float, epsilon: Tensor
) -> None:
    """Apply `gradient` to points of the ball of curvature -1, with `weight_decay` as an L2 penalty.

    A point has one scalar second moment, and its first moment is parallel-transported to its new position.
    """
    row_indices = gradient.row_indices
    points = table.index_select(0, row_indices)
    first_moments = moments[0].index_select(0, row_indices)
    second_moments = moments[1, :, :1].index_select(0, row_indices)
    metric = geometry.compute_conformal_factor(points, 1).square()
    riemannian_gradients = (_sum_repeated_rows(gradient) + weight_decay * points) / metric
    first_moments.lerp_(riemannian_gradients, float(1 - BETA_1))
    second_moments.lerp_(metric * geometry.compute_squared_norm(riemannian_gradients), float(1 - BETA_2))
    new_points = geometry.project_to_ball(points - step_size * first_moments / (second_moments.sqrt() + epsilon), 1)
    table[row_indices] = new_points
    moments[0, row_indices] = geometry.parallel_transport(first_moments, points, new_points, 1)
    moments[1, row_indices, :1] = second_moments


def apply_adamw_torch(
    table: Tensor, moments: Tensor, gradient: RowGradient, step_size: Tensor, decay_factor: float, epsilon: Tensor
) -> None:
    """Apply `gradient` with AdamW on any device. The updated rows are first multiplied by `decay_factor`."""
    row_indices = gradient.row_indices
    row_sums = _sum_repeated_rows(gradient)
    first_moments = moments[0, row_indices].lerp_(row_sums, float(1 - BETA_1))
    second_moments = moments[1, row_indices].lerp_(row_sums.square(), float(1 - BETA_2))
    moments[0, row_indices] = first_moments
    moments[1, row_indices] = second_moments
    updates = step_size * first_moments / (second_moments.sqrt() + epsilon)
    table[row_indices] = decay_factor * table[row_indices] - updates


def apply_adamw_numba(
    table: Tensor, moments: Tensor, gradient: RowGradient, step_size: Tensor, decay_factor: float, epsilon: Tensor
) -> None:
    """Do what `apply_adamw_torch` does, on the CPU and in one pass over memory where torch makes about twelve."""
    row_indices = gradient.row_indices.contiguous().numpy()
    _run_adamw_kernel(
        table.numpy(),
        moments.numpy(),
        row_indices,
        gradient.values.contiguous().numpy(),
        np.argsort(row_indices, kind="stable"),
        np.float32(step_size.item()),
        np.float32(decay_factor),
        np.float32(epsilon.item()),
    )


@njit(cache=True, nogil=True, error_model="numpy")
def _run_adamw_kernel(
    table: FloatArray,
    moments: FloatArray,
    row_indices: IndexArray,
    gradient_values: FloatArray,
    entry_order: IndexArray,
    step_size: np.float32,
    decay_factor: np.float32,
    epsilon: np.float32,
) -> None:
    """`entry_order` sorts `row_indices`, so a row's entries are summed and the row is updated at the last of them."""
    dimension = table.shape[1]
    row_sum = np.zeros(dimension, table.dtype)
    one = np.float32(1)  # an integer literal would promote the arithmetic to float64
    for order_index, entry in enumerate(entry_order):
        row = row_indices[entry]
        for column in range(dimension):
            row_sum[column] += gradient_values[entry, column]
        if order_index + 1 < len(entry_order) and row_indices[entry_order[order_index + 1]] == row:
            continue
        for column in range(dimension):
            gradient = row_sum[column]
            first_moment = BETA_1 * moments[0, row, column] + (one - BETA_1) * gradient
            moments[0, row, column] = first_moment
            second_moment = BETA_2 * moments[1, row, column] + (one - BETA_2) * gradient * gradient
            moments[1, row, column] = second_moment
            update = step_size * first_moment / (np.sqrt(second_moment) + epsilon)
            table[row, column] = decay_factor * table[row, column] - update
            row_sum[column] = 0
