"""The input of one training step."""

from dataclasses import dataclass, field
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from hvacf.data.arrays import MISSING_INDEX


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Return `array` as a tensor on `device`, without waiting for a GPU."""
    tensor = torch.from_numpy(array)
    if device.type == "cpu":
        return tensor
    # A copy from pinned memory is asynchronous; one from pageable memory waits for the GPU's queue to empty.
    return tensor.pin_memory().to(device, non_blocking=True)


@dataclass(frozen=True)
class Batch:
    """Interactions, one per row, grouped into windows. A window is a subset of one user's history."""

    seed: tuple[int, ...]  # for the model's random draws in this step
    user_indices: Tensor  # (windows,)
    window_indices: Tensor  # (rows,) ascending indices into `user_indices`
    item_indices: Tensor  # (rows,)
    age_days: Tensor  # (rows,)
    negative_indices: Tensor  # (rows,) MISSING_INDEX if the user has seen every item
    is_positive: Tensor  # (rows,) False for a row that is only context, added to fill its window
    host_copy: Batch | None = field(default=None, kw_only=True)  # set if the tensors are on a GPU

    def get_host_array(self, field_name: str) -> NDArray[Any]:
        """Return the tensor `field_name` as a numpy array, without waiting for a GPU."""
        return getattr(self.host_copy or self, field_name).numpy()

    @property
    def is_triplet(self) -> Tensor:
        """Whether each row is a positive that has a negative."""
        return self.is_positive & (self.negative_indices != MISSING_INDEX)
