"""LFM: the Lorentzian factorization machine."""

import torch
from torch import Tensor

from hvacf.models import geometry
from hvacf.models.baselines.bprmf import Bprmf
from hvacf.models.losses import compute_logistic_loss


class Lfm(Bprmf):
    """s = (1 - ⟨u, v⟩_L - u₀ - v₀) / u₀v₀, with the cross-entropy loss.

    Points are stored in the Poincaré ball, which is isometric to the hyperboloid and more stable in float32.
    """

    def get_manifold_parameters(self) -> list[Tensor]:
        return [self.user_embeddings.weight, self.item_embeddings.weight]

    def compute_triplet_losses(self, user_vectors: Tensor, item_vectors: Tensor) -> Tensor:
        positive_scores, negative_scores = (self.to_queries(user_vectors) * self.to_keys(item_vectors)).sum(-1)
        return compute_logistic_loss(positive_scores, negative_scores)

    def to_queries(self, user_vectors: Tensor) -> Tensor:
        time, space = geometry.to_hyperboloid(user_vectors)
        return torch.cat([time - 1, -space], -1) / time

    def to_keys(self, item_vectors: Tensor) -> Tensor:
        time, space = geometry.to_hyperboloid(item_vectors)
        return torch.cat([time - 1, space], -1) / time

    def to_item_queries(self, item_vectors: Tensor) -> Tensor:
        """Return the keys of `item_vectors`, because a user's embedding points away from its top items."""
        return self.to_keys(item_vectors)
