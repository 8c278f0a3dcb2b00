"""Neighbour-attentive aggregation (eqs. 5-7): the part of a user's vector that comes from their history."""

import torch
from torch import Tensor, nn

from hvacf.config.models import AttentionSettings
from hvacf.data.dataset import Dataset
from hvacf.distributed import Communicator
from hvacf.models.batch import Batch
from hvacf.models.layers.attention import pool_leave_one_out, pool_segments
from hvacf.models.layers.ids import EXPORT_CHUNK_SIZE, IdEmbedding
from hvacf.models.layers.images import ImageEmbedding

# The entries of `Model.stored_names` for a model whose attribute `neighbour_attention` is this layer.
NEIGHBOUR_ATTENTION_STORED_NAMES = {
    "neighbour_attention.context_embeddings.weight": "neighbours.p.weight",
    "neighbour_attention.hidden_layer.weight": "neighbours.w_uvp.weight",
    "neighbour_attention.hidden_layer.bias": "neighbours.w_uvp.bias",
    "neighbour_attention.output_layer.weight": "neighbours.w_2.weight",
    "neighbour_attention.image_embeddings.projection.weight": "neighbours.w_f.1.weight",
}


class NeighbourAttention(nn.Module):
    """Σ α_l p_l over the items l of a history, with the logits of eq. 7 divided by `temperature`, the paper's τ.

    `context_embeddings` is p; `hidden_layer` is W_u, W_v and W_p side by side, with the bias b₁; `image_embeddings`
    is W_f E(I); and `output_layer` is w₂. The bias b₂ is omitted, because it cancels in eq. 6.
    """

    def __init__(
        self, settings: AttentionSettings, dataset: Dataset, communicator: Communicator, temperature: float
    ) -> None:
        super().__init__()
        self.settings = settings
        self.dataset = dataset
        self.communicator = communicator
        self.temperature = temperature
        self.input_symbols = [symbol for symbol in ("u", "v", "p") if symbol not in settings.attention_without]

        dimension = settings.dimensions
        self.context_embeddings = IdEmbedding(dataset.items.ids, dimension)
        self.hidden_layer = nn.Linear(len(self.input_symbols) * dimension, dimension)
        self.output_layer = nn.Linear(dimension, 1, bias=False)
        self.image_embeddings: ImageEmbedding | None = None
        if dataset.items.images and settings.attention and "photo" not in settings.attention_without:
            self.image_embeddings = ImageEmbedding(dataset, communicator, dimension, settings.photo_dimensions)

    def forward(self, batch: Batch, user_vectors: Tensor, item_vectors: Tensor) -> Tensor:
        """Return, for each row of `batch`, the aggregate over the other rows of its window.

        `user_vectors` and `item_vectors` have one row for each row of `batch`.
        """
        context_vectors = self.context_embeddings(batch.item_indices)
        image_term = self.image_embeddings(batch.item_indices) if self.image_embeddings else 0.0
        logits = self._compute_logits(user_vectors, item_vectors, context_vectors, image_term)
        return pool_leave_one_out(logits, context_vectors, batch.window_indices, len(batch.user_indices))

    def aggregate_histories(self, user_indices: Tensor, user_vectors: Tensor, item_vectors: Tensor) -> Tensor:
        """Return the aggregate over the whole history of each of `user_indices`, in place of eq. 5's sample.

        `user_vectors` has a row for each of `user_indices`, and `item_vectors` a row for every item.
        """
        device = item_vectors.device
        image_vectors = None
        if self.image_embeddings:
            item_chunks = torch.arange(len(item_vectors), device=device).split(EXPORT_CHUNK_SIZE)
            image_vectors = torch.cat([self.image_embeddings(chunk) for chunk in item_chunks])
        aggregates = []
        user_chunks = zip(user_indices.split(EXPORT_CHUNK_SIZE), user_vectors.split(EXPORT_CHUNK_SIZE), strict=True)
        for chunk_indices, chunk_vectors in user_chunks:
            histories = self.dataset.users.interactions.take_users(chunk_indices.cpu().numpy())
            user_rows = torch.as_tensor(histories.user_indices, device=device)
            item_indices = torch.as_tensor(histories.item_indices, device=device)
            context_vectors = self.context_embeddings(item_indices)
            image_term = 0.0 if image_vectors is None else image_vectors[item_indices]
            logits = self._compute_logits(
                chunk_vectors[user_rows], item_vectors[item_indices], context_vectors, image_term
            )
            aggregates.append(pool_segments(logits, context_vectors, user_rows, len(chunk_indices)).cpu())
        # The aggregate is zero for a user in another worker's shard.
        return self.communicator.all_reduce_sum(torch.cat(aggregates)).to(device)

    def _compute_logits(
        self, user_vectors: Tensor, item_vectors: Tensor, context_vectors: Tensor, image_term: Tensor | float
    ) -> Tensor:
        """Return eq. 7 divided by `temperature`, or zeros if `settings.attention` is off."""
        if not self.settings.attention:
            return torch.zeros_like(context_vectors[:, 0])
        vectors_by_symbol = {"u": user_vectors, "v": item_vectors, "p": context_vectors}
        inputs = torch.cat([vectors_by_symbol[symbol] for symbol in self.input_symbols], 1)
        hidden = torch.relu(self.hidden_layer(inputs) + image_term)
        return self.output_layer(hidden).squeeze(1) / self.temperature
