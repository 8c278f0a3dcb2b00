"""DeepStyle: an item's style is its projected image features minus its category's embedding."""

import pyarrow.compute as pc
import torch
from torch import Tensor

from hvacf.config.models import DeepStyleSettings
from hvacf.data.arrays import find_indices
from hvacf.data.dataset import Dataset
from hvacf.distributed import Communicator
from hvacf.models.baselines.bprmf import Bprmf
from hvacf.models.layers.ids import IdEmbedding
from hvacf.models.layers.images import ImageEmbedding


class DeepStyle(Bprmf):
    """s = u·(E f - l + v), with the BPR loss. `image_embeddings` is E f, and `category_embeddings` is l."""

    requires_images = True
    stored_names = Bprmf.stored_names | {
        "category_embeddings.weight": "categories.weight",
        "image_embeddings.projection.weight": "e.1.weight",
    }
    category_indices: Tensor  # (items,)

    def __init__(self, settings: DeepStyleSettings, dataset: Dataset, communicator: Communicator) -> None:
        super().__init__(settings, dataset, communicator)
        item_categories = pc.map_lookup(dataset.items.attributes, settings.category_column, "first").fill_null("")
        self.category_embeddings = IdEmbedding(item_categories.unique().sort(), self.dimension)
        self.image_embeddings = ImageEmbedding(dataset, communicator, self.dimension)
        category_indices = find_indices(item_categories, self.category_embeddings.ids)
        self.register_buffer("category_indices", torch.tensor(category_indices).long(), persistent=False)

    def embed_items(self, item_indices: Tensor) -> Tensor:
        image_vectors = self.image_embeddings(item_indices)
        category_vectors = self.category_embeddings(self.category_indices.index_select(0, item_indices))
        return image_vectors - category_vectors + self.item_embeddings(item_indices)
