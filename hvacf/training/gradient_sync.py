"""The exchange of a step's gradients among workers: one message each, with only the rows that have a gradient."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from hvacf.distributed import Communicator


class RowGradient(NamedTuple):
    """The gradient of some rows of a parameter. The entries of a repeated row are to be summed."""

    row_indices: Tensor  # (entries,)
    values: Tensor  # (entries, dimension)


def pop_gradient(parameter: nn.Parameter) -> RowGradient:
    """Return the gradient of `parameter` and clear it. A dense gradient has an entry for every row."""
    gradient = parameter.grad
    parameter.grad = None
    dimension = parameter.numel() // len(parameter)
    if gradient is None:
        return RowGradient(parameter.new_zeros(0, dtype=torch.long), parameter.new_zeros(0, dimension))
    if gradient.is_sparse:
        return RowGradient(gradient._indices()[0], gradient._values())
    return RowGradient(torch.arange(len(parameter), device=parameter.device), gradient.reshape(-1, dimension))


def pack_gradients(gradients: list[RowGradient]) -> Tensor:
    """Return `gradients` as one int32 message: all entry counts, then the row indices and value bits of each."""
    parts = []
    for gradient in gradients:
        parts.append(gradient.row_indices.int())
        parts.append(gradient.values.reshape(-1).view(torch.int32))
    entry_counts = parts[0].new_tensor([len(gradient.row_indices) for gradient in gradients])
    return torch.cat([entry_counts, *parts])


def all_gather_gradients(communicator: Communicator, gradients: list[RowGradient]) -> list[RowGradient]:
    """Return, for each of `gradients`, the entries of all workers of `communicator`, ordered by rank.

    Every worker receives the same entries in the same order, so all apply the same update.
    """
    if communicator.world_size == 1 or not gradients:
        return gradients
    dimensions = [gradient.values.shape[1] for gradient in gradients]
    messages = communicator.all_gather_tensor(pack_gradients(gradients))
    gradients_by_rank = []
    for _ in range(communicator.world_size):
        worker_gradients, messages = _unpack_first_message(messages, dimensions)
        gradients_by_rank.append(worker_gradients)
    return [_concatenate_gradients(parts) for parts in zip(*gradients_by_rank, strict=True)]


def _unpack_first_message(messages: Tensor, dimensions: list[int]) -> tuple[list[RowGradient], Tensor]:
    """Return the gradients in the first of the concatenated `messages`, and the messages after it."""
    offset = len(dimensions)
    entry_counts = messages[:offset].tolist()
    gradients = []
    for entry_count, dimension in zip(entry_counts, dimensions, strict=True):
        values_start = offset + entry_count
        values_end = values_start + entry_count * dimension
        row_indices = messages[offset:values_start].long()
        values = messages[values_start:values_end].view(torch.float32).view(entry_count, dimension)
        gradients.append(RowGradient(row_indices, values))
        offset = values_end
    return gradients, messages[offset:]


def _concatenate_gradients(gradients: tuple[RowGradient, ...]) -> RowGradient:
    row_indices = torch.cat([gradient.row_indices for gradient in gradients])
    values = torch.cat([gradient.values for gradient in gradients])
    return RowGradient(row_indices, values)
