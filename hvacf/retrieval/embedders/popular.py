"""The embedder of the popularity baselines."""

import numpy as np

from hvacf.data.arrays import BoolArray, FloatArray
from hvacf.data.dataset import ItemFeatures, UserFeatures
from hvacf.retrieval.embedders.base import Embedder, ItemEmbeddings


class PopularEmbedder(Embedder):
    """Gives every user the same ranking: by the items' decayed interaction counts at scoring time."""

    kind = "popular"

    def embed_items(self, items: ItemFeatures) -> ItemEmbeddings:
        keys = items.popularity.compute_trend(*self.arrays["half_life"])[:, None]
        return ItemEmbeddings(keys, np.ones_like(keys), items.popularity.total > 0)

    def embed_users(self, users: UserFeatures, embeddings: ItemEmbeddings) -> tuple[FloatArray, BoolArray]:
        return np.ones((len(users), 1), np.float32), np.ones(len(users), bool)
