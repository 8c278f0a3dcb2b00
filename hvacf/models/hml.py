"""HML: metric learning in the Poincaré ball, with equations 4 and 8-11 of the HVACF paper."""

import torch
from torch import Tensor, nn

from hvacf.config.models import MetricSettings
from hvacf.data.dataset import Dataset
from hvacf.distributed import Communicator
from hvacf.models import geometry
from hvacf.models.layers.ids import IdEmbedding
from hvacf.models.triplet_model import TripletModel


class Hml(TripletModel):
    """Embeddings are tangent vectors at `base_point`, the paper's q. A `curvature` of 0 means Euclidean distance."""

    stored_names = TripletModel.stored_names | {"base_point": "q"}

    def __init__(self, settings: MetricSettings, dataset: Dataset, communicator: Communicator) -> None:
        super().__init__(settings, dataset, communicator)
        self.settings = settings
        self.curvature = settings.curvature if settings.distance == "hyperbolic" else 0.0
        self.user_embeddings = IdEmbedding(dataset.users.ids, self.dimension)
        self.item_embeddings = IdEmbedding(dataset.items.ids, self.dimension)
        self.base_point = nn.Parameter(torch.zeros(self.dimension)) if settings.learn_base_point else None

    def map_to_ball(self, tangents: Tensor) -> Tensor:
        """Return h(`tangents`) of eq. 4."""
        if not self.curvature:
            return tangents
        if self.settings.exponential_map == "printed":
            tangents = tangents * geometry.compute_norm(tangents)
        if self.base_point is None:
            return geometry.expmap0(tangents, self.curvature)
        return geometry.expmap(tangents, geometry.project_to_ball(self.base_point, self.curvature), self.curvature)

    def compute_triplet_losses(self, user_vectors: Tensor, item_vectors: Tensor) -> Tensor:
        euclidean_distances = geometry.compute_norm(user_vectors - item_vectors).squeeze(-1)
        distances = euclidean_distances
        if self.curvature:
            user_points = self.map_to_ball(user_vectors)
            item_points = self.map_to_ball(item_vectors)
            distances = geometry.compute_distance(user_points, item_points, self.curvature)
        squared_to_positive, squared_to_negative = distances.square()
        ranking_losses = torch.relu(self.settings.margin + squared_to_positive - squared_to_negative)  # eq. 9
        adjustment_losses = ((distances - euclidean_distances).abs() / euclidean_distances).sum(0)  # eqs. 10-11
        return ranking_losses + self.settings.gamma * adjustment_losses  # eq. 8; λ is the weight decay

    def to_queries(self, user_vectors: Tensor) -> Tensor:
        return geometry.to_query(self.map_to_ball(user_vectors))

    def to_keys(self, item_vectors: Tensor) -> Tensor:
        return geometry.to_key(self.map_to_ball(item_vectors), self.curvature)

    def to_item_queries(self, item_vectors: Tensor) -> Tensor:
        return self.to_queries(item_vectors)
