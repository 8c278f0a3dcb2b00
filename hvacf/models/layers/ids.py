"""An embedding table whose rows have ids."""

import pyarrow as pa
import torch
from torch import nn

INITIAL_STD = 0.01
EXPORT_CHUNK_SIZE = 4096  # the number of users or items embedded at once in an export


class IdEmbedding(nn.Embedding):
    """A vector of `dimension` values for each of `ids`, with sparse gradients."""

    def __init__(self, ids: pa.Array, dimension: int) -> None:
        super().__init__(len(ids), dimension, sparse=True, _weight=torch.randn(len(ids), dimension) * INITIAL_STD)
        self.ids = ids
