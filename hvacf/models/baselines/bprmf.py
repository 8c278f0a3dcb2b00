"""BPRMF: matrix factorization with Bayesian personalized ranking."""

from hvacf.config.models import ModelSettings
from hvacf.data.dataset import Dataset
from hvacf.distributed import Communicator
from hvacf.models.layers.ids import IdEmbedding
from hvacf.models.triplet_model import TripletModel


class Bprmf(TripletModel):
    """s = u·v, with the BPR loss."""

    def __init__(self, settings: ModelSettings, dataset: Dataset, communicator: Communicator) -> None:
        super().__init__(settings, dataset, communicator)
        self.user_embeddings = IdEmbedding(dataset.users.ids, self.dimension)
        self.item_embeddings = IdEmbedding(dataset.items.ids, self.dimension)
