"""ACF: attentive collaborative filtering."""

from torch import Tensor

from hvacf.config.models import AcfSettings
from hvacf.data.dataset import Dataset
from hvacf.distributed import Communicator
from hvacf.models.baselines.bprmf import Bprmf
from hvacf.models.batch import Batch
from hvacf.models.layers.neighbours import NEIGHBOUR_ATTENTION_STORED_NAMES, NeighbourAttention


class Acf(Bprmf):
    """s = (u + Σ α_l p_l)·v, with the attention of eq. 7 at τ = 1 and the BPR loss.

    There is no attention over image regions, because the image features are pooled.
    """

    stored_names = Bprmf.stored_names | NEIGHBOUR_ATTENTION_STORED_NAMES

    def __init__(self, settings: AcfSettings, dataset: Dataset, communicator: Communicator) -> None:
        super().__init__(settings, dataset, communicator)
        self.neighbour_attention = NeighbourAttention(settings, dataset, communicator, temperature=1)

    def embed_batch_users(self, batch: Batch, positive_vectors: Tensor) -> Tensor:
        user_vectors = super().embed_batch_users(batch, positive_vectors)
        return user_vectors + self.neighbour_attention(batch, user_vectors, positive_vectors)

    def embed_users_for_export(self, user_indices: Tensor, item_vectors: Tensor) -> Tensor:
        user_vectors = self.user_embeddings(user_indices)
        return user_vectors + self.neighbour_attention.aggregate_histories(user_indices, user_vectors, item_vectors)
