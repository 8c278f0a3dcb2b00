"""The interface between a model and the trainer."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal

import pyarrow as pa
from torch import Tensor, nn

from hvacf.config.models import ModelSettings
from hvacf.data.arrays import ArrayDict
from hvacf.data.dataset import Dataset
from hvacf.distributed import Communicator
from hvacf.models.batch import Batch
from hvacf.retrieval.embedders.base import Embedder
from hvacf.retrieval.evaluation import ValidationSplit


class Model(nn.Module, ABC):
    """A trainable recommender. Its large tables have sparse gradients, so that a step updates few rows."""

    selection_metric: ClassVar[Literal["auc", "ndcg"]]  # the validation metric that selects the epoch count
    uses_time_ordered_windows: ClassVar[bool] = False  # otherwise a window is a random sample of the history
    requires_images: ClassVar[bool] = False
    supports_cuda_graphs: ClassVar[bool] = False  # True if the loss reads only the batch's tensors, never on the host
    # The attribute path of each warm-started parameter, and the name that it is stored under. The values are a
    # storage format: an attribute may be renamed, but its stored name must not change.
    stored_names: ClassVar[dict[str, str]] = {}

    def __init__(self, settings: ModelSettings, dataset: Dataset, communicator: Communicator) -> None:
        """Build the model of `settings` for `dataset`, which is this worker's shard among those of `communicator`."""
        super().__init__()
        self.dataset = dataset
        self.communicator = communicator

    @abstractmethod
    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the loss summed over the positives of `batch`."""

    @abstractmethod
    def export_embedder(self) -> Embedder:
        """Return an embedder with a copy of the current weights."""

    @abstractmethod
    def get_row_ids(self) -> dict[str, pa.Array]:
        """Return the id or token of each row of each embedding table, by the table's stored name."""

    def get_warm_start_parameters(self) -> dict[str, nn.Parameter]:
        """Return the parameters that can initialize a later model, by stored name."""
        return {
            self.stored_names[path]: parameter
            for path, parameter in self.named_parameters()
            if path in self.stored_names and parameter.requires_grad
        }

    def get_manifold_parameters(self) -> list[Tensor]:
        """Return the tables whose rows are points of the Poincaré ball, and so take Riemannian steps."""
        return []

    def finish_epoch(self, epoch: int) -> None:
        """Update any per-epoch state after the last step of `epoch`, which counts from 0."""

    def tune_arrays(self, embedder: Embedder, split: ValidationSplit) -> ArrayDict:
        """Return the arrays of `embedder` that are fitted on `split` and then copied to the final model."""
        return {}
