"""Collective operations among the workers that train one model, each of which holds a shard of the users."""

import operator
from abc import ABC, abstractmethod
from functools import reduce
from typing import Any, cast


class Communicator(ABC):
    """One worker's handle on the collective operations. Every worker must make the same calls in the same order."""

    rank: int
    world_size: int
    gpu_index: int  # of this worker's GPU on its host

    @abstractmethod
    def all_gather_object[T](self, value: T) -> list[T]:
        """Return every worker's picklable `value`, ordered by rank."""

    @abstractmethod
    def all_gather_tensor(self, tensor: Any) -> Any:
        """Return every worker's one-dimensional torch `tensor`, concatenated by rank. Lengths may differ."""

    def all_reduce_sum[T](self, value: T) -> T:
        """Return the sum of every worker's `value`, added in rank order."""
        return reduce(operator.add, self.all_gather_object(value))

    def broadcast_object[T](self, value: T) -> T:
        """Return the `value` of rank 0, so that workers whose hosts round differently do not diverge."""
        values = self.all_gather_object(value if self.rank == 0 else None)
        return cast(T, values[0])


class LocalCommunicator(Communicator):
    """The communicator of a single worker."""

    rank = 0
    world_size = 1
    gpu_index = 0

    def all_gather_object[T](self, value: T) -> list[T]:
        """Return a list that holds only `value`."""
        return [value]

    def all_gather_tensor(self, tensor: Any) -> Any:
        """Return `tensor` unchanged."""
        return tensor


LOCAL_COMMUNICATOR = LocalCommunicator()
