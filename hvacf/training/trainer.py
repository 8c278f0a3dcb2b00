"""The training loop, for any model and any number of workers."""

import math
import threading
from dataclasses import replace

import numpy as np
import torch

from hvacf.config import Settings
from hvacf.data.arrays import MISSING_INDEX, ArrayDict, IndexArray
from hvacf.data.dataset import Dataset
from hvacf.data.hashing import USER_SAMPLE_STREAM, hash_to_range
from hvacf.data.interactions import InteractionMatrix
from hvacf.data.negative_sampling import sample_negatives
from hvacf.distributed import LOCAL_COMMUNICATOR, Communicator
from hvacf.errors import HvacfError
from hvacf.models.base import Model
from hvacf.models.batch import Batch
from hvacf.training.cuda_graphs import CudaGraphRunner
from hvacf.training.gradient_sync import all_gather_gradients, pop_gradient
from hvacf.training.optimizer import RowAdamW
from hvacf.training.sampler import WindowSampler

# Initial weights are drawn from torch's global generator, and two fits may run in concurrent threads.
INITIALIZATION_LOCK = threading.Lock()


def should_train_on_gpu(device: str) -> bool:
    """Return whether `device`, the value of `train.device`, selects a GPU on this host."""
    if device == "cuda" and not torch.cuda.is_available():
        raise HvacfError("train.device is cuda, but torch finds no GPU")
    return device != "cpu" and torch.cuda.is_available()


def select_gpu(gpu_index: int) -> torch.device:
    """Make GPU `gpu_index` the current device, enable deterministic algorithms, and return the device."""
    torch.cuda.set_device(gpu_index)
    # Atomic additions round differently in each run, so a rerun would publish different recommendations.
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    return torch.device("cuda", gpu_index)


class Trainer:
    """Trains a new `model_class` on `dataset`, which is this worker's shard among those of `communicator`.

    `negatives`, one for each interaction, are used in the first epoch; other epochs sample their own. All randomness
    is a function of `settings.seed` and the epoch.
    """

    def __init__(
        self,
        model_class: type[Model],
        dataset: Dataset,
        settings: Settings,
        negatives: IndexArray | None = None,
        communicator: Communicator = LOCAL_COMMUNICATOR,
    ) -> None:
        if model_class.requires_images and not dataset.items.images:
            raise HvacfError(f"{settings.model.name} needs photos: give --images or --image-features")
        self._dataset = dataset
        self._settings = settings
        self._first_epoch_negatives = negatives
        self._communicator = communicator

        self._device = torch.device("cpu")
        self._graph_runner: CudaGraphRunner | None = None
        if should_train_on_gpu(settings.train.device):
            self._device = select_gpu(communicator.gpu_index)
            if model_class.supports_cuda_graphs and communicator.world_size == 1:
                self._graph_runner = CudaGraphRunner()

        # Both count the interactions of all workers.
        self._interaction_count = int(dataset.items.counts.total.sum())
        self._epoch_size = min(self._interaction_count, settings.model.epoch_purchases or self._interaction_count)

        with INITIALIZATION_LOCK:
            torch.manual_seed(settings.seed)
            self.model = model_class(settings.model, dataset, communicator).to(self._device)
        self.optimizer = RowAdamW(
            self.model.parameters(),
            settings.model.learning_rate,
            settings.model.weight_decay,
            self.model.get_manifold_parameters(),
        )
        self.losses: list[float] = []  # the mean loss per interaction of each finished epoch

    @property
    def epoch_count(self) -> int:
        """The number of finished epochs."""
        return len(self.losses)

    def sample_batches(self, epoch: int) -> WindowSampler:
        """Return this worker's batches for `epoch`, which counts from 0."""
        model_settings = self._settings.model
        interactions, negatives = self._sample_triplets(epoch)
        return WindowSampler(
            interactions,
            negatives,
            window_size=model_settings.neighbours + 1,
            step_count=max(model_settings.min_steps, math.ceil(self._epoch_size / model_settings.batch_size)),
            is_time_ordered=self.model.uses_time_ordered_windows,
            seed=self._settings.seed,
            epoch=epoch,
            device=self._device,
        )

    def run_step(self, batch: Batch) -> torch.Tensor:
        """Take one optimizer step on `batch`, and return its summed loss without synchronizing with a GPU."""
        self.optimizer.begin_step()
        if self._graph_runner and len(batch.item_indices):
            return self._graph_runner.run_step(self._update_parameters, batch)
        return self._update_parameters(batch)

    def run_epoch(self) -> None:
        """Train for one more epoch and append its loss to `losses`. Raise HvacfError if the loss is not finite."""
        epoch = self.epoch_count
        # Converting to float synchronizes with the GPU, so it is done once per epoch.
        shard_loss = float(sum(self.run_step(batch) for batch in self.sample_batches(epoch)))
        loss = self._communicator.all_reduce_sum(shard_loss) / self._epoch_size
        if not math.isfinite(loss):
            raise HvacfError(f"the loss is {loss} in epoch {epoch + 1}, so nothing is saved; lower model.learning_rate")
        self.model.finish_epoch(epoch)
        self.losses.append(loss)

    def get_state(self) -> ArrayDict:
        """Return all that the next epoch depends on. On the CPU, the arrays share memory with the live tensors."""
        state = {name: tensor.cpu().numpy() for name, tensor in self._get_state_tensors().items()}
        state["step_count"] = np.array([self.optimizer.step_count])
        state["losses"] = np.array(self.losses)
        return state

    def load_state(self, state: ArrayDict) -> None:
        """Restore the `state` that `get_state` returned."""
        for name, tensor in self._get_state_tensors().items():
            tensor.copy_(torch.tensor(state[name]))
        self.optimizer.step_count = int(state["step_count"][0])
        self.losses = state["losses"].tolist()

    def _get_state_tensors(self) -> dict[str, torch.Tensor]:
        optimizer_tensors = {f"moments.{index}": moments for index, moments in enumerate(self.optimizer.moments)}
        return self.model.state_dict() | optimizer_tensors

    def _update_parameters(self, batch: Batch) -> torch.Tensor:
        """Return the loss of `batch`. A worker whose `batch` is empty still applies the other workers' gradients."""
        loss = torch.zeros((), device=self._device)
        if len(batch.item_indices) and self.optimizer.parameters:
            loss = self.model.compute_loss(batch)
            loss.backward()
        gradients = [pop_gradient(parameter) for parameter in self.optimizer.parameters]
        self.optimizer.apply_gradients(all_gather_gradients(self._communicator, gradients))
        return loss.detach()

    def _sample_triplets(self, epoch: int) -> tuple[InteractionMatrix, IndexArray]:
        """Return the interactions of `epoch`, and for each a negative among the items that have interactions.

        Under `model.epoch_purchases`, whole users are sampled, so that the expected count equals that setting.
        """
        seed = self._settings.seed
        interactions = self._dataset.users.interactions
        user_indices = np.arange(len(interactions))
        if self._epoch_size < self._interaction_count:
            random_keys = hash_to_range(self._interaction_count, USER_SAMPLE_STREAM, seed, epoch, user_indices)
            is_sampled_user = random_keys < self._epoch_size
            interactions = interactions.filter_interactions(np.repeat(is_sampled_user, interactions.lengths))
        elif epoch == 0 and self._first_epoch_negatives is not None:
            return interactions, self._first_epoch_negatives
        candidate_items = np.flatnonzero(self._dataset.items.counts.total)
        renumbered = replace(interactions, item_indices=np.searchsorted(candidate_items, interactions.item_indices))
        candidate_indices = sample_negatives(renumbered, user_indices, len(candidate_items), seed, epoch)
        # The appended entry maps MISSING_INDEX to itself.
        return interactions, np.append(candidate_items, MISSING_INDEX)[candidate_indices]
