"""HVACF, from "A Fashion Item Recommendation Model in Hyperbolic Space"."""

import math

from torch import Tensor

from hvacf.config.models import HvacfSettings
from hvacf.data.dataset import Dataset
from hvacf.distributed import Communicator
from hvacf.models.batch import Batch
from hvacf.models.hml import Hml
from hvacf.models.layers.neighbours import NEIGHBOUR_ATTENTION_STORED_NAMES, NeighbourAttention


class Hvacf(Hml):
    """HML's loss, with the user vector of eq. 5: (u + Σ α_l p_l) / 2."""

    stored_names = Hml.stored_names | NEIGHBOUR_ATTENTION_STORED_NAMES

    def __init__(self, settings: HvacfSettings, dataset: Dataset, communicator: Communicator) -> None:
        super().__init__(settings, dataset, communicator)
        self.neighbour_attention: NeighbourAttention | None = None
        if settings.aggregation:
            temperature = math.sqrt(self.dimension)
            self.neighbour_attention = NeighbourAttention(settings, dataset, communicator, temperature)

    def embed_batch_users(self, batch: Batch, positive_vectors: Tensor) -> Tensor:
        user_vectors = super().embed_batch_users(batch, positive_vectors)
        if self.neighbour_attention is None:
            return user_vectors
        return (user_vectors + self.neighbour_attention(batch, user_vectors, positive_vectors)) / 2

    def embed_users_for_export(self, user_indices: Tensor, item_vectors: Tensor) -> Tensor:
        user_vectors = self.user_embeddings(user_indices)
        if self.neighbour_attention is None:
            return user_vectors
        history_vectors = self.neighbour_attention.aggregate_histories(user_indices, user_vectors, item_vectors)
        return (user_vectors + history_vectors) / 2
