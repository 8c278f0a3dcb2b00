"""HBPR: hyperbolic BPR."""

import torch
from torch import Tensor, nn

from hvacf.config.models import ModelSettings
from hvacf.data.dataset import Dataset
from hvacf.distributed import Communicator
from hvacf.models import geometry
from hvacf.models.baselines.bprmf import Bprmf
from hvacf.models.losses import compute_bpr_loss


class Hbpr(Bprmf):
    """s = β d(u, v) in the Poincaré ball, with the BPR loss. β is the learned `distance_scale`."""

    stored_names = Bprmf.stored_names | {"distance_scale": "beta"}

    def __init__(self, settings: ModelSettings, dataset: Dataset, communicator: Communicator) -> None:
        super().__init__(settings, dataset, communicator)
        self.distance_scale = nn.Parameter(-torch.ones(1))

    def get_manifold_parameters(self) -> list[Tensor]:
        return [self.user_embeddings.weight, self.item_embeddings.weight]

    def compute_triplet_losses(self, user_vectors: Tensor, item_vectors: Tensor) -> Tensor:
        distances = geometry.compute_distance(user_vectors, item_vectors, curvature=1)
        positive_scores, negative_scores = self.distance_scale * distances
        return compute_bpr_loss(positive_scores, negative_scores)

    def to_queries(self, user_vectors: Tensor) -> Tensor:
        return -self.distance_scale * geometry.to_query(user_vectors)

    def to_keys(self, item_vectors: Tensor) -> Tensor:
        return geometry.to_key(item_vectors, curvature=1)
