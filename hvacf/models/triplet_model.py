"""The base class of HVACF and the paper's baselines: one vector per id, a triplet loss, and a fixed embedder."""

from typing import ClassVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional as F

from hvacf.config.models import ModelSettings
from hvacf.data.dataset import Dataset
from hvacf.distributed import Communicator
from hvacf.models.base import Model
from hvacf.models.batch import Batch
from hvacf.models.layers.ids import EXPORT_CHUNK_SIZE, IdEmbedding
from hvacf.models.losses import compute_bpr_loss
from hvacf.retrieval.embedders.fixed import FixedEmbedder


class TripletModel(Model):
    """By default, a user is `user_embeddings` (u), an item is `item_embeddings` (v), and the loss is BPR on u·v.

    A subclass creates the tables that it uses.
    """

    selection_metric = "auc"
    supports_cuda_graphs = True
    stored_names: ClassVar[dict[str, str]] = {
        "user_embeddings.weight": "u.weight",
        "item_embeddings.weight": "v.weight",
    }
    user_embeddings: IdEmbedding
    item_embeddings: IdEmbedding

    def __init__(self, settings: ModelSettings, dataset: Dataset, communicator: Communicator) -> None:
        super().__init__(settings, dataset, communicator)
        self.dimension = settings.dimensions
        self._l2_weight = settings.weight_decay

    def embed_items(self, item_indices: Tensor) -> Tensor:
        """Return the vectors of `item_indices`."""
        return self.item_embeddings(item_indices)

    def embed_batch_users(self, batch: Batch, positive_vectors: Tensor) -> Tensor:
        """Return the user's vector for each row of `batch`. `positive_vectors` has the vector of each row's item."""
        return self.user_embeddings(batch.user_indices).index_select(0, batch.window_indices)

    def embed_users_for_export(self, user_indices: Tensor, item_vectors: Tensor) -> Tensor:
        """Return the vectors of `user_indices` from their whole histories. `item_vectors` has a row for every item."""
        return self.user_embeddings(user_indices)

    def compute_triplet_losses(self, user_vectors: Tensor, item_vectors: Tensor) -> Tensor:
        """Return the loss of each row of `user_vectors`. `item_vectors` is (2, rows, dimension), positives first."""
        positive_scores, negative_scores = (user_vectors * item_vectors).sum(-1)
        return compute_bpr_loss(positive_scores, negative_scores) + self.compute_l2_penalty(user_vectors, *item_vectors)

    def compute_l2_penalty(self, *vectors: Tensor) -> Tensor:
        """Return BPR's λ|·|² over `vectors`, for each row.

        With AdamW's weight decay alone, a dot product of unconstrained vectors overfits immediately.
        """
        return self._l2_weight * torch.cat(vectors, 1).square().sum(1)

    def to_queries(self, user_vectors: Tensor) -> Tensor:
        """Return the queries of `user_vectors`, such that query·key ranks items by the model's score."""
        return user_vectors

    def to_keys(self, item_vectors: Tensor) -> Tensor:
        """Return the keys of `item_vectors`."""
        return item_vectors

    def to_item_queries(self, item_vectors: Tensor) -> Tensor:
        """Return the queries of `item_vectors`, such that query·key ranks other items by similarity."""
        return F.normalize(self.to_queries(item_vectors))

    def compute_loss(self, batch: Batch) -> Tensor:
        item_indices = torch.cat([batch.item_indices, batch.negative_indices.clamp_min(0)])
        item_vectors = self.embed_items(item_indices).view(2, len(batch.item_indices), -1)
        user_vectors = self.embed_batch_users(batch, item_vectors[0])
        return (self.compute_triplet_losses(user_vectors, item_vectors) * batch.is_triplet).sum()

    def get_row_ids(self) -> dict[str, pa.Array]:
        return {
            self.stored_names[f"{path}.weight"]: module.ids
            for path, module in self.named_modules()
            if isinstance(module, IdEmbedding)
        }

    @torch.no_grad()
    def export_embedder(self) -> FixedEmbedder:
        """Return the queries and keys of the users and items that have interactions."""
        users = self.dataset.users
        items = self.dataset.items
        device = next(self.parameters()).device
        active_users = np.flatnonzero(self.communicator.all_reduce_sum(users.interactions.lengths))
        active_items = np.flatnonzero(items.counts.total)
        item_chunks = torch.arange(len(items), device=device).split(EXPORT_CHUNK_SIZE)
        item_vectors = torch.cat([self.embed_items(chunk) for chunk in item_chunks])
        user_vectors = self.embed_users_for_export(torch.as_tensor(active_users, device=device), item_vectors)
        tensors = {
            "user_queries": self.to_queries(user_vectors),
            "item_queries": self.to_item_queries(item_vectors[active_items]),
            "item_keys": self.to_keys(item_vectors[active_items]),
        }
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        return FixedEmbedder.from_vectors(users.ids.take(active_users), items.ids.take(active_items), arrays)
