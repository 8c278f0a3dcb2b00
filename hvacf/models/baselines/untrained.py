"""Baselines without parameters: a random order, best sellers and trending."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from hvacf.config.models import ModelSettings
from hvacf.data.arrays import ArrayDict
from hvacf.data.dataset import Dataset
from hvacf.distributed import Communicator
from hvacf.models.base import Model
from hvacf.models.batch import Batch
from hvacf.retrieval.embedders.base import Embedder
from hvacf.retrieval.embedders.fixed import FixedEmbedder
from hvacf.retrieval.embedders.popular import PopularEmbedder
from hvacf.retrieval.evaluation import HALF_LIVES, ValidationSplit

NO_DECAY_HALF_LIFE_DAYS = 1e12


class Untrained(Model):
    """A model with no parameters and a loss of zero."""

    selection_metric = "ndcg"

    def compute_loss(self, batch: Batch) -> Tensor:
        return batch.age_days.new_zeros(())

    def get_row_ids(self) -> dict[str, pa.Array]:
        return {}


class Rand(Untrained):
    """Ranks items by the dot products of random vectors."""

    def __init__(self, settings: ModelSettings, dataset: Dataset, communicator: Communicator) -> None:
        super().__init__(settings, dataset, communicator)
        self.dimension = settings.dimensions
        self.seed = torch.initial_seed()

    def export_embedder(self) -> Embedder:
        user_ids = self.dataset.users.ids
        item_ids = self.dataset.items.ids.filter(self.dataset.items.counts.total > 0)
        shape = (len(user_ids) + len(item_ids), self.dimension)
        vectors = np.random.default_rng(self.seed).standard_normal(shape, np.float32)
        user_vectors, item_vectors = np.split(vectors, [len(user_ids)])
        arrays = {"user_queries": user_vectors, "item_queries": item_vectors, "item_keys": item_vectors}
        return FixedEmbedder.from_vectors(user_ids, item_ids, arrays)


class BestSellers(Untrained):
    """Ranks items by their total interaction count."""

    def export_embedder(self) -> Embedder:
        return PopularEmbedder({"half_life": np.array([NO_DECAY_HALF_LIFE_DAYS])}, {})


class Trending(Untrained):
    """Ranks items by their decayed interaction count, with the half-life selected on the validation split."""

    def export_embedder(self) -> Embedder:
        return PopularEmbedder({"half_life": np.array(HALF_LIVES[:1])}, {})

    def tune_arrays(self, embedder: Embedder, split: ValidationSplit) -> ArrayDict:
        return {"half_life": np.array([split.best_half_life])}
