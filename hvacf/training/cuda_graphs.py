"""Training steps as CUDA graphs. A step has hundreds of small kernels, which take longer to launch than to run."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from hvacf.models.batch import Batch

# A batch's row count is rounded up to this many significant bits, so that a few graphs cover all batches.
ROW_COUNT_BITS = 3
INPUT_FIELDS = ("user_indices", "window_indices", "item_indices", "age_days", "negative_indices", "is_positive")


def pad_batch(batch: Batch, row_count: int) -> Batch:
    """Return `batch` with its rows and its windows repeated cyclically, each to a length of `row_count`.

    The repeated rows are not positives, so they add no loss, and they index no additional embedding row.
    """
    window_count = len(batch.user_indices)
    indices = torch.arange(row_count, device=batch.item_indices.device)
    repetitions = indices // len(batch.item_indices)
    source_rows = indices % len(batch.item_indices)
    return Batch(
        seed=batch.seed,
        user_indices=batch.user_indices[indices % window_count],
        window_indices=batch.window_indices[source_rows] + repetitions * window_count,
        item_indices=batch.item_indices[source_rows],
        age_days=batch.age_days[source_rows],
        negative_indices=batch.negative_indices[source_rows],
        is_positive=batch.is_positive[source_rows] & (repetitions == 0),
    )


class CapturedStep(NamedTuple):
    """A CUDA graph, with the static tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: Batch
    loss: Tensor


class CudaGraphRunner:
    """Runs the first batch of each padded size eagerly and captures its graph, which later batches replay."""

    def __init__(self) -> None:
        self._captured_steps: dict[int, CapturedStep] = {}  # by padded row count

    def run_step(self, step_function: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        """Return `step_function(batch)`. `batch` must not be empty, and `step_function` the same in every call."""
        row_count = _round_up_row_count(len(batch.item_indices))
        padded_batch = pad_batch(batch, row_count)
        if row_count not in self._captured_steps:
            loss = step_function(padded_batch)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):  # records the kernels without running them
                static_loss = step_function(padded_batch)
            self._captured_steps[row_count] = CapturedStep(graph, padded_batch, static_loss)
            return loss
        captured_step = self._captured_steps[row_count]
        for field_name in INPUT_FIELDS:
            getattr(captured_step.inputs, field_name).copy_(getattr(padded_batch, field_name))
        captured_step.graph.replay()
        return captured_step.loss.clone()


def _round_up_row_count(row_count: int) -> int:
    granularity = 1 << max(row_count.bit_length() - ROW_COUNT_BITS, 0)
    return -(-row_count // granularity) * granularity
