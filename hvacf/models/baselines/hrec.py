"""HRec: a user is the Einstein midpoint of the items in their history on the hyperboloid, with the WMRB loss."""

import numpy as np
import torch
from torch import Tensor

from hvacf.config.models import HrecSettings
from hvacf.data.dataset import Dataset
from hvacf.distributed import Communicator
from hvacf.models import geometry
from hvacf.models.batch import Batch, to_device
from hvacf.models.layers.ids import IdEmbedding
from hvacf.models.triplet_model import TripletModel

MIN_COSH = 1 + 1e-6  # the derivative of acosh is infinite at 1


class Hrec(TripletModel):
    """`item_embeddings` are stored in the Poincaré ball, as in LFM. A user's vector is a sum of hyperboloid points."""

    supports_cuda_graphs = False

    def __init__(self, settings: HrecSettings, dataset: Dataset, communicator: Communicator) -> None:
        super().__init__(settings, dataset, communicator)
        self.item_embeddings = IdEmbedding(dataset.items.ids, self.dimension)
        self.active_items = np.flatnonzero(dataset.items.counts.total)
        self.negative_count = settings.negatives

    def get_manifold_parameters(self) -> list[Tensor]:
        return [self.item_embeddings.weight]

    def embed_items(self, item_indices: Tensor) -> Tensor:
        return torch.cat(geometry.to_hyperboloid(self.item_embeddings(item_indices)), 1)

    def to_queries(self, user_vectors: Tensor) -> Tensor:
        """Return the midpoint of each sum of points in `user_vectors`, signed so that query·key is -cosh(distance)."""
        time = user_vectors[:, :1]
        space = user_vectors[:, 1:]
        signed_sums = torch.cat([-time, space], 1)
        squared_lorentz_norms = time.square() - geometry.compute_squared_norm(space)
        return signed_sums * squared_lorentz_norms.clamp_min(1).rsqrt()

    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the WMRB loss of `batch`, whose rows share newly sampled negatives."""
        sampled_items = np.random.default_rng(batch.seed).choice(self.active_items, self.negative_count)
        negative_items = to_device(sampled_items, batch.item_indices.device)
        item_vectors = self.embed_items(torch.cat([batch.item_indices, negative_items]))
        positive_vectors, negative_vectors = item_vectors.split([len(batch.item_indices), self.negative_count])

        context_sums = _sum_over_window(batch, positive_vectors) - positive_vectors
        queries = self.to_queries(context_sums)
        scores = torch.cat([(queries * positive_vectors).sum(1, keepdim=True), queries @ negative_vectors.T], 1)
        distances = (-scores).clamp_min(MIN_COSH).acosh()
        is_outside_window = _sum_over_window(batch, (batch.item_indices[:, None] == negative_items).float()) == 0
        losses = (torch.relu(1 + distances[:, :1] - distances[:, 1:]) * is_outside_window).sum(1).log1p()
        has_context = context_sums[:, 0] > 0
        return (losses * (batch.is_positive & has_context)).sum()

    def embed_users_for_export(self, user_indices: Tensor, item_vectors: Tensor) -> Tensor:
        histories = self.dataset.users.interactions.take_users(user_indices.cpu().numpy())
        shard_sums = histories.to_csr(len(item_vectors)) @ item_vectors.cpu().numpy()
        return item_vectors.new_tensor(self.communicator.all_reduce_sum(shard_sums))


def _sum_over_window(batch: Batch, values: Tensor) -> Tensor:
    """Return, for each row of `batch`, the sum of `values` over its window."""
    window_sums = values.new_zeros(len(batch.user_indices), values.shape[1]).index_add(0, batch.window_indices, values)
    return window_sums.index_select(0, batch.window_indices)
