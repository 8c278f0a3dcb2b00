"""Communicators over Horovod and over torch.distributed: NCCL between GPUs, Gloo otherwise."""

import os
from datetime import timedelta
from typing import Self

import torch
from torch import Tensor, distributed

from hvacf.config.settings import TrainSettings
from hvacf.distributed import Communicator
from hvacf.training.trainer import should_train_on_gpu


class HorovodCommunicator(Communicator):
    """The communicator of a worker that Horovod started. `gpu_index` defaults to the worker's local rank."""

    def __init__(self, settings: TrainSettings, gpu_index: int | None = None) -> None:
        # A worker that exits closes its sockets, but without this timeout one that hangs blocks the others forever.
        os.environ.setdefault("HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", str(settings.stall_seconds))
        # The response cache stores tensor shapes, and the gradient message changes shape at every step.
        os.environ.setdefault("HOROVOD_CACHE_CAPACITY", "0")
        import horovod.torch as hvd

        hvd.init()
        self._hvd = hvd
        self.rank = hvd.rank()
        self.world_size = hvd.size()
        self.gpu_index = hvd.local_rank() if gpu_index is None else gpu_index

    def all_gather_object[T](self, value: T) -> list[T]:
        # Without a name, Horovod matches the workers' calls by the type of `value`, which may differ between them.
        return self._hvd.allgather_object(value, name="value")

    def all_gather_tensor(self, tensor: Tensor) -> Tensor:
        return self._hvd.allgather(tensor, name="gradients")


class TorchCommunicator(Communicator):
    """The communicator of a worker that torchrun started. Leaving its context destroys the process group."""

    def __init__(self, settings: TrainSettings) -> None:
        self.gpu_index = int(os.environ["LOCAL_RANK"])
        backend = "gloo"
        if should_train_on_gpu(settings.device):
            torch.cuda.set_device(self.gpu_index)
            backend = "nccl"
        distributed.init_process_group(backend, timeout=timedelta(seconds=settings.stall_seconds))
        self.rank = distributed.get_rank()
        self.world_size = distributed.get_world_size()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        distributed.destroy_process_group()

    def all_gather_object[T](self, value: T) -> list[T]:
        values = [value] * self.world_size
        distributed.all_gather_object(values, value)
        return values

    def all_gather_tensor(self, tensor: Tensor) -> Tensor:
        """Gloo gathers only tensors of equal length, so gather the lengths first and pad `tensor` to the longest."""
        gathered_lengths = tensor.new_empty(self.world_size)
        distributed.all_gather(list(gathered_lengths.split(1)), tensor.new_tensor([len(tensor)]))
        lengths = gathered_lengths.tolist()
        max_length = max(lengths)
        padded_tensor = torch.nn.functional.pad(tensor, (0, max_length - len(tensor)))
        gathered_tensors = tensor.new_empty(self.world_size, max_length)
        distributed.all_gather(list(gathered_tensors), padded_tensor)
        return torch.cat([row[:length] for row, length in zip(gathered_tensors, lengths, strict=True)])
