"""VBPR: visual BPR."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hvacf.config.models import ModelSettings
from hvacf.data.dataset import Dataset
from hvacf.distributed import Communicator
from hvacf.models.batch import Batch
from hvacf.models.layers.ids import IdEmbedding
from hvacf.models.layers.images import ImageFeatureLookup
from hvacf.models.triplet_model import TripletModel


class Vbpr(TripletModel):
    """s = u·v + t·(E f) + b + w·f, where f is the item's image features, with the BPR loss.

    `user_embeddings` is u followed by t, `item_embeddings` is v followed by b, and `image_projection` is E above w.
    """

    requires_images = True
    stored_names = TripletModel.stored_names | {"image_projection.weight": "e.weight"}

    def __init__(self, settings: ModelSettings, dataset: Dataset, communicator: Communicator) -> None:
        super().__init__(settings, dataset, communicator)
        latent_dimension = self.dimension // 2
        visual_dimension = self.dimension - latent_dimension
        self.user_embeddings = IdEmbedding(dataset.users.ids, self.dimension)
        self.item_embeddings = IdEmbedding(dataset.items.ids, latent_dimension + 1)
        self.image_features = ImageFeatureLookup(dataset, communicator)
        self.image_projection = nn.Linear(self.image_features.dimension, visual_dimension + 1, bias=False)

    def embed_items(self, item_indices: Tensor) -> Tensor:
        return self._combine_factors(self.item_embeddings(item_indices), self.image_features(item_indices))

    def compute_loss(self, batch: Batch) -> Tensor:
        # The score is linear in the item, so E is applied once, to the difference of the two items' features.
        item_pairs = torch.stack([batch.item_indices, batch.negative_indices.clamp_min(0)], 1)
        positive_factors, negative_factors = self.item_embeddings(item_pairs).unbind(1)
        user_vectors = self.embed_batch_users(batch, positive_factors)
        feature_differences = self.image_features.compute_differences(item_pairs)
        item_differences = self._combine_factors(positive_factors - negative_factors, feature_differences)
        score_differences = (self.to_queries(user_vectors) * item_differences).sum(1)
        bpr_losses = F.softplus(-score_differences)
        losses = bpr_losses + self.compute_l2_penalty(user_vectors, positive_factors, negative_factors)
        return (losses * batch.is_triplet).sum()

    def to_queries(self, user_vectors: Tensor) -> Tensor:
        return F.pad(user_vectors, (0, 1), value=1.0)

    def to_item_queries(self, item_vectors: Tensor) -> Tensor:
        return F.pad(F.normalize(item_vectors[:, :-1]), (0, 1))

    def _combine_factors(self, latent_factors: Tensor, image_features: Tensor) -> Tensor:
        """Return (v, E f, b + w·f), from `latent_factors` (v, b) and `image_features` f."""
        visual_factors = self.image_projection(image_features)
        return torch.cat(
            [latent_factors[:, :-1], visual_factors[:, :-1], latent_factors[:, -1:] + visual_factors[:, -1:]], 1
        )
