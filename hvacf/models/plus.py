"""hvacf-plus: HVACF's attention and hyperbolic space, with embeddings for ids, tags, words and images.

Each interaction is predicted from those near it in time, with a sampled softmax over items.
`hvacf.retrieval.embedders.plus` describes the served score.
"""

from typing import ClassVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hvacf.config.models import PlusSettings
from hvacf.data.arrays import ArrayDict, FloatArray, IndexArray
from hvacf.data.dataset import Dataset
from hvacf.data.interactions import InteractionCounts
from hvacf.distributed import Communicator
from hvacf.models import spectral
from hvacf.models.base import Model
from hvacf.models.batch import Batch, to_device
from hvacf.models.blend import fit_blend
from hvacf.models.layers.bags import FeatureEmbedding
from hvacf.models.layers.pairs import WindowPairs
from hvacf.retrieval.embedders import polar
from hvacf.retrieval.embedders.base import Embedder
from hvacf.retrieval.embedders.plus import PRIOR_BLEND, TREND_HALF_LIVES, PlusEmbedder, project_images
from hvacf.retrieval.embedders.tagged import fit_vocabularies, serialize_vocabularies
from hvacf.retrieval.evaluation import ValidationSplit

INITIAL_STD = 0.05
ATTENTION_DIMENSION = 16
DROPOUT_NOISE_SIZE = 2**16
# Popularity is measured per period. The last period includes all older interactions.
PERIOD_DAYS = 30
PERIOD_COUNT = 37
# In the order of `Plus.moving_averages`.
AVERAGED_PARAMETERS = ("item_embeddings.weight", "item_tokens.weight", "user_tokens.weight", "image_embeddings")


class Plus(Model):
    """An item is the sum of its id, token and image embeddings. The last value of an embedding sets its radius."""

    selection_metric = "ndcg"
    uses_time_ordered_windows = True
    # `image_embeddings` is not warm-started, because its principal axes are refitted in each run.
    stored_names: ClassVar[dict[str, str]] = {
        "item_embeddings.weight": "ids.weight",
        "item_tokens.weight": "item_tags.table",
        "user_tokens.weight": "user_tags.table",
        "attention_item.weight": "attention_item.weight",
        "attention_item.bias": "attention_item.bias",
        "attention_gap": "attention_gap",
        "attention_output": "attention_output",
    }
    image_components: Tensor  # (items, principal components)
    id_dropout_rates: Tensor  # (items,)
    dropout_noise: Tensor  # (DROPOUT_NOISE_SIZE,) uniform in [0, 1)
    logit_offsets: Tensor  # (periods, items)

    def __init__(self, settings: PlusSettings, dataset: Dataset, communicator: Communicator) -> None:
        super().__init__(settings, dataset, communicator)
        self.settings = settings
        items = dataset.items
        seed = torch.initial_seed()

        self.vocabularies = fit_vocabularies(dataset, settings.ignore_columns)
        item_token_weights = self.vocabularies["item"].compute_weights(items.attributes)
        user_token_weights = self.vocabularies["user"].compute_weights(dataset.users.attributes)
        self.content_projection = spectral.fit_content_projection(item_token_weights, settings.content_dimensions, seed)
        local_fit = spectral.fit_image_projection(items.images, settings.photo_dimensions, seed)
        self.image_projection, self.image_offset = communicator.broadcast_object(local_fit)
        image_components = project_images(items.images, len(items), self.image_projection, self.image_offset)
        has_content = torch.from_numpy((np.diff(item_token_weights.indptr) > 0) | image_components.any(axis=1))

        # The id of an item with content starts small, so that it learns only the residual.
        id_weight = self._create_initial_weight(len(items)) * torch.where(has_content, 0.1, 1)[:, None]
        self.item_embeddings = nn.Embedding.from_pretrained(id_weight, freeze=False, sparse=True)
        self.item_tokens = FeatureEmbedding(
            item_token_weights, self._create_initial_weight(item_token_weights.shape[1])
        )
        self.user_tokens = FeatureEmbedding(
            user_token_weights, self._create_initial_weight(user_token_weights.shape[1])
        )
        self.image_embeddings = nn.Parameter(self._create_initial_weight(image_components.shape[1]))
        self.attention_item = nn.Linear(settings.dimensions, ATTENTION_DIMENSION)
        self.attention_gap = nn.Parameter(torch.zeros(len(polar.GAP_BUCKET_EDGES) + 1, ATTENTION_DIMENSION))
        self.attention_output = nn.Parameter(torch.zeros(ATTENTION_DIMENSION), requires_grad=settings.attention)
        self.moving_averages = nn.ParameterList(
            self.get_parameter(path).detach().clone() for path in AVERAGED_PARAMETERS
        )
        self.moving_averages.requires_grad_(False)

        decayed_counts = items.counts.compute_decayed(settings.event_half_life)
        sampling_weights = np.sqrt(decayed_counts + 0.3 * decayed_counts.mean())
        self.sampling_cdf = np.cumsum(sampling_weights) / sampling_weights.sum()
        # With each period's popularity in the logit, the embeddings learn only preferences.
        # The second term is the log Q correction for the sampling of negatives.
        log_popularity = _compute_log_popularity(items.popularity)
        logit_offsets = settings.popularity_offset * log_popularity - np.log(sampling_weights)
        # An item without interactions has no id embedding, in training as in serving.
        id_dropout_rates = torch.where(torch.from_numpy(items.counts.total > 0), settings.id_dropout * has_content, 1)
        self.register_buffer("image_components", torch.from_numpy(image_components), persistent=False)
        self.register_buffer("id_dropout_rates", id_dropout_rates, persistent=False)
        self.register_buffer("dropout_noise", torch.rand(DROPOUT_NOISE_SIZE), persistent=False)
        self.register_buffer("logit_offsets", torch.from_numpy(logit_offsets).float(), persistent=False)

    def embed_items(self, item_indices: IndexArray, dropout_offset: int) -> Tensor:
        """Return the vectors of `item_indices`, with ids dropped by the noise that starts at `dropout_offset`.

        Id dropout trains the content embeddings to represent an item on their own.
        """
        device_indices = to_device(item_indices, self.dropout_noise.device)
        noise = self.dropout_noise[(device_indices + dropout_offset) % DROPOUT_NOISE_SIZE]
        keeps_id = noise >= self.id_dropout_rates[device_indices]
        token_vectors = self.item_tokens(item_indices)
        vectors = torch.addcmul(token_vectors, self.item_embeddings(device_indices), keeps_id[:, None].float())
        if not len(self.image_embeddings):
            return vectors
        return torch.addmm(vectors, self.image_components.index_select(0, device_indices), self.image_embeddings)

    def embed_contexts(self, batch: Batch, item_vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row's attention-weighted mean of `item_vectors` over its window's other rows in `batch`.

        The second result is whether there are any.
        """
        pairs = WindowPairs.from_batch(batch)
        # (rows, gap buckets, ATTENTION_DIMENSION), because a row has fewer buckets than pairs.
        hidden = self.attention_item(polar.normalize_rows(item_vectors[:, :-1]))[:, None] + self.attention_gap
        bucket_weights = polar.compute_attention_weights(torch, hidden, self.attention_output)
        flat_indices = pairs.source_rows * bucket_weights.shape[1] + pairs.gap_buckets
        pair_weights = bucket_weights.view(-1).gather(0, flat_indices)
        return pairs.average_sources(item_vectors, pair_weights * polar.compute_recency_weights(pairs.gap_days))

    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the sampled softmax loss of `batch`, whose rows share newly sampled negatives.

        `batch.negative_indices` is unused, because one negative per interaction is too few.
        """
        settings = self.settings
        rng = np.random.default_rng(batch.seed)
        negative_items = np.searchsorted(self.sampling_cdf[:-1], rng.random(settings.negatives))
        dropout_offset = int(rng.integers(DROPOUT_NOISE_SIZE))
        positive_items = batch.get_host_array("item_indices")
        item_vectors = self.embed_items(np.append(positive_items, negative_items), dropout_offset)

        user_vectors, has_context = self.embed_contexts(batch, item_vectors[: len(positive_items)])
        if len(self.user_tokens.weight):
            row_users = batch.get_host_array("user_indices")[batch.get_host_array("window_indices")]
            attribute_vectors = self.user_tokens(row_users)
            user_vectors = user_vectors + attribute_vectors
            has_context = has_context | attribute_vectors.any(1)
        queries = polar.compute_user_queries(torch, user_vectors) / settings.temperature
        item_keys = polar.compute_item_keys(torch, item_vectors, settings.radius_range)
        positive_keys, negative_keys = item_keys.split([len(positive_items), len(negative_items)])

        periods = (batch.age_days // PERIOD_DAYS).long().clamp_max(PERIOD_COUNT - 1)
        positive_logits = (queries * positive_keys).sum(1) + self.logit_offsets[periods, batch.item_indices]
        offsets_by_period = self.logit_offsets.index_select(1, to_device(negative_items, periods.device))
        negative_offsets = offsets_by_period.index_select(0, periods)
        logits = torch.cat([positive_logits[:, None], torch.addmm(negative_offsets, queries, negative_keys.T)], 1)
        losses = -logits.log_softmax(1)[:, 0]
        row_weights = (batch.is_positive & has_context) * torch.exp2(-batch.age_days / settings.event_half_life)
        return losses @ row_weights

    def get_row_ids(self) -> dict[str, pa.Array]:
        return {
            self.stored_names["item_embeddings.weight"]: self.dataset.items.ids,
            self.stored_names["item_tokens.weight"]: self.vocabularies["item"].tokens["token"],
            self.stored_names["user_tokens.weight"]: self.vocabularies["user"].tokens["token"],
        }

    @torch.no_grad()
    def finish_epoch(self, epoch: int) -> None:
        """Update `moving_averages`, which are exported because they smooth out the noise of the last steps."""
        update_weight = 1 - self.settings.averaging if epoch else 1.0
        for path, average in zip(AVERAGED_PARAMETERS, self.moving_averages, strict=True):
            average.lerp_(self.get_parameter(path), update_weight)

    def export_embedder(self) -> PlusEmbedder:
        items = self.dataset.items
        id_vectors, item_token_vectors, user_token_vectors, image_vectors = map(_copy_to_numpy, self.moving_averages)
        id_vectors *= 1 - _copy_to_numpy(self.id_dropout_rates)[:, None]
        content_vectors = (
            self.item_tokens.feature_matrix @ item_token_vectors + _copy_to_numpy(self.image_components) @ image_vectors
        )
        directions = polar.normalize_rows((id_vectors + content_vectors)[:, :-1])
        graph_keys = spectral.compute_graph_keys(
            self.dataset, directions, self.settings.graph_dimensions, self.communicator
        )
        active_items = np.flatnonzero(items.counts.total)
        content_directions = polar.normalize_rows(content_vectors[active_items, :-1])
        arrays: ArrayDict = {
            "id_vectors": id_vectors[active_items],
            "graph_keys": graph_keys[active_items],
            "graph_guess": spectral.fit_ridge_regression(content_directions, graph_keys[active_items]),
            "item_token_vectors": item_token_vectors,
            "user_token_vectors": user_token_vectors,
            "photo_vectors": image_vectors,
            "photo_projection": self.image_projection,
            "photo_offset": self.image_offset,
            "content_projection": self.content_projection,
            "attention_item": _copy_to_numpy(self.attention_item.weight),
            "attention_gap": _copy_to_numpy(self.attention_gap + self.attention_item.bias),
            "attention_output": _copy_to_numpy(self.attention_output),
            "radius_range": np.array([self.settings.radius_range], np.float32),
            "blend": np.array(PRIOR_BLEND),
            "trend_half_lives": np.array(TREND_HALF_LIVES),
        }
        tables = {"items": pa.table({"id": items.ids.take(active_items)})} | serialize_vocabularies(self.vocabularies)
        return PlusEmbedder(arrays, tables)

    def tune_arrays(self, embedder: Embedder, split: ValidationSplit) -> ArrayDict:
        assert isinstance(embedder, PlusEmbedder)
        return fit_blend(embedder, split)

    def _create_initial_weight(self, row_count: int) -> Tensor:
        """Return `row_count` random embeddings. Their last value is 0, which is the middle of the radius range."""
        return F.pad(torch.randn(row_count, self.settings.dimensions) * INITIAL_STD, (0, 1))


def _copy_to_numpy(tensor: Tensor) -> FloatArray:
    return tensor.detach().cpu().numpy().copy()


def _compute_log_popularity(counts: InteractionCounts) -> FloatArray:
    """Return (periods, items): the log of `counts` in and around each period, relative to the mean over items."""
    day_periods = np.minimum(np.arange(counts.daily.shape[1]) // PERIOD_DAYS, PERIOD_COUNT - 1)
    smoothing_kernel = np.exp2(-np.abs(day_periods[:, None] - np.arange(PERIOD_COUNT)) / 2)
    smoothed_counts = (counts.daily @ smoothing_kernel).T
    return np.log(smoothed_counts / smoothed_counts.mean(axis=1, keepdims=True) + 0.5)
