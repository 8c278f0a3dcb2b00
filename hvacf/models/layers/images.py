"""Layers over the frozen image features of items."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hvacf.data.arrays import MISSING_INDEX
from hvacf.data.dataset import Dataset
from hvacf.distributed import Communicator
from hvacf.models.spectral import fit_image_projection
from hvacf.retrieval.embedders.plus import project_features


class ImageFeatureLookup(nn.Module):
    """The paper's E(I): the image features of `dataset`, or their first `component_count` principal components."""

    features: Tensor
    row_indices: Tensor

    def __init__(self, dataset: Dataset, communicator: Communicator, component_count: int | None = None) -> None:
        super().__init__()
        images = dataset.items.images
        assert images
        features = images.features
        if component_count:
            local_fit = fit_image_projection(images, component_count, torch.initial_seed())
            projection, offset = communicator.broadcast_object(local_fit)
            # Scaled so that the values are about 1, as raw features are.
            features = project_features(features, projection, offset) * component_count**0.5
        self.dimension = features.shape[1]
        self._has_missing_images = bool((images.row_indices == MISSING_INDEX).any())
        self.register_buffer("features", torch.from_numpy(features), persistent=False)
        self.register_buffer("row_indices", torch.tensor(images.row_indices), persistent=False)

    def forward(self, item_indices: Tensor) -> Tensor:
        """Return the features of `item_indices`, with zeros for an item without an image."""
        row_indices = self.row_indices.index_select(0, item_indices)
        features = self.features.index_select(0, row_indices.clamp_min(0))
        if self._has_missing_images:
            features.mul_((row_indices != MISSING_INDEX)[:, None])
        return features

    def compute_differences(self, item_pairs: Tensor) -> Tensor:
        """Return, for each row of `item_pairs`, the first item's features minus the second's, in one pass."""
        row_indices = self.row_indices[item_pairs]
        signs = torch.linspace(1, -1, 2, device=row_indices.device, dtype=self.features.dtype)
        weights = (row_indices != MISSING_INDEX) * signs
        return F.embedding_bag(row_indices.clamp_min(0), self.features, mode="sum", per_sample_weights=weights)


class ImageEmbedding(nn.Module):
    """A learned linear map from the features of `ImageFeatureLookup` to `dimension` values."""

    def __init__(
        self, dataset: Dataset, communicator: Communicator, dimension: int, component_count: int | None = None
    ) -> None:
        super().__init__()
        self.image_features = ImageFeatureLookup(dataset, communicator, component_count)
        self.projection = nn.Linear(self.image_features.dimension, dimension, bias=False)

    def forward(self, item_indices: Tensor) -> Tensor:
        """Return the projected image features of `item_indices`."""
        return self.projection(self.image_features(item_indices))
