"""A second-order factorization machine over all the features of a user and an item."""

from torch import Tensor

from hvacf.data.arrays import IndexArray
from hvacf.models.layers.bags import FeatureEmbedding
from hvacf.models.lightfm import LightFm


class Fm(LightFm):
    """LightFM's user-item feature pairs, plus the pairs within each side.

    Those take linear time, as Σ_{i<j} x_i x_j v_i·v_j = (|Σ x v|² - Σ x²|v|²) / 2, and are added to that side's bias.
    """

    has_same_side_pairs = True

    def embed_rows(self, features: FeatureEmbedding, row_indices: IndexArray) -> tuple[Tensor, Tensor]:
        embeddings, squared_norms = features.embed_with_squared_norms(row_indices)
        vectors = embeddings[:, :-1]
        return vectors, embeddings[:, -1] + (vectors.square().sum(1) - squared_norms) / 2
