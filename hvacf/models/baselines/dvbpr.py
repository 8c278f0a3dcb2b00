"""DVBPR: deep visual BPR, in which an item is represented by its image alone."""

import numpy as np
import torch
from torch import Tensor, nn

from hvacf.config.models import ModelSettings
from hvacf.data.dataset import Dataset
from hvacf.distributed import Communicator
from hvacf.models.batch import Batch
from hvacf.models.layers.ids import IdEmbedding
from hvacf.models.layers.images import ImageFeatureLookup
from hvacf.models.triplet_model import TripletModel

HIDDEN_DIMENSION = 256
DROPOUT_RATE = 0.5
DROPOUT_MASK_COUNT = 1024


class Dvbpr(TripletModel):
    """s = t·Φ(image), where t is `user_embeddings`. The backbone is frozen, so Φ is a trained head on its features."""

    requires_images = True
    supports_cuda_graphs = False
    stored_names = TripletModel.stored_names | {
        "hidden_layer.weight": "hidden.1.weight",
        "hidden_layer.bias": "hidden.1.bias",
        "output_layer.weight": "output.weight",
        "output_layer.bias": "output.bias",
    }
    dropout_masks: Tensor  # (DROPOUT_MASK_COUNT, HIDDEN_DIMENSION)

    def __init__(self, settings: ModelSettings, dataset: Dataset, communicator: Communicator) -> None:
        super().__init__(settings, dataset, communicator)
        self.image_features = ImageFeatureLookup(dataset, communicator)
        self.user_embeddings = IdEmbedding(dataset.users.ids, self.dimension)
        self.hidden_layer = nn.Linear(self.image_features.dimension, HIDDEN_DIMENSION)
        self.output_layer = nn.Linear(HIDDEN_DIMENSION, self.dimension)
        # An item's dropout mask depends only on the step, so that all workers use the same one.
        is_kept = torch.rand(DROPOUT_MASK_COUNT, HIDDEN_DIMENSION) > DROPOUT_RATE
        self.register_buffer("dropout_masks", is_kept / (1 - DROPOUT_RATE), persistent=False)
        self._dropout_offset = 0

    def compute_loss(self, batch: Batch) -> Tensor:
        self._dropout_offset = int(np.random.default_rng(batch.seed).integers(DROPOUT_MASK_COUNT))
        return super().compute_loss(batch)

    def embed_items(self, item_indices: Tensor) -> Tensor:
        """Return Φ of the images of `item_indices`, with dropout if gradients are enabled."""
        hidden = torch.relu(self.hidden_layer(self.image_features(item_indices)))
        if torch.is_grad_enabled():
            hidden = hidden * self.dropout_masks[(item_indices + self._dropout_offset) % DROPOUT_MASK_COUNT]
        return self.output_layer(hidden)
