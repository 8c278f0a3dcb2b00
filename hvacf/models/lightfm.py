"""LightFM: a user or an item is the sum of the embeddings of its features."""

from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from scipy import sparse
from torch import Tensor

from hvacf.config.models import FactorSettings
from hvacf.data.arrays import IndexArray
from hvacf.data.dataset import Dataset
from hvacf.data.hashing import NEGATIVE_STREAM, hash_to_range
from hvacf.distributed import Communicator
from hvacf.models.base import Model
from hvacf.models.batch import Batch, to_device
from hvacf.models.layers.bags import FeatureEmbedding
from hvacf.models.losses import compute_bpr_loss, compute_logistic_loss, compute_warp_loss
from hvacf.retrieval.embedders.factors import FactorEmbedder
from hvacf.retrieval.embedders.tagged import fit_vocabularies, serialize_vocabularies

INITIAL_STD = 0.01
WARP_POOL_SIZE = 512  # the number of items from which a whole batch samples its WARP negatives


class LightFm(Model):
    """The features of each side, `user` or `item`, are its ids and then its tokens. An embedding ends with a bias."""

    selection_metric = "ndcg"
    stored_names: ClassVar[dict[str, str]] = {
        "user_features.weight": "user.table",
        "item_features.weight": "item.table",
    }
    has_same_side_pairs: ClassVar[bool] = False  # whether the features of one side also interact with each other
    interaction_keys: Tensor  # user index × item count + item index, ascending

    def __init__(self, settings: FactorSettings, dataset: Dataset, communicator: Communicator) -> None:
        super().__init__(settings, dataset, communicator)
        self.settings = settings
        self.active_items = np.flatnonzero(dataset.items.counts.total)
        self.vocabularies = fit_vocabularies(dataset, settings.ignore_columns)
        self.feature_scales = {"user": settings.balance, "item": 1 / settings.balance}
        self.user_features = self._create_feature_embedding("user", dataset.users.attributes)
        self.item_features = self._create_feature_embedding("item", dataset.items.attributes)
        interactions = dataset.users.interactions
        interaction_keys = interactions.user_indices * len(dataset.items) + interactions.item_indices
        self.register_buffer("interaction_keys", torch.from_numpy(interaction_keys), persistent=False)

    def embed_rows(self, features: FeatureEmbedding, row_indices: IndexArray) -> tuple[Tensor, Tensor]:
        """Return the vectors and the biases of the users or items `row_indices` of `features`."""
        embeddings = features(row_indices)
        return embeddings[:, :-1], embeddings[:, -1]

    def compute_loss(self, batch: Batch) -> Tensor:
        window_vectors, window_biases = self.embed_rows(self.user_features, batch.get_host_array("user_indices"))
        user_vectors = window_vectors.index_select(0, batch.window_indices)
        user_biases = window_biases.index_select(0, batch.window_indices)
        if self.settings.loss == "warp":
            losses = self._compute_warp_losses(batch, user_vectors)
        else:
            losses = self._compute_triplet_losses(batch, user_vectors, user_biases)
        return losses @ (batch.is_positive * torch.exp2(-batch.age_days / self.settings.event_half_life))

    def get_row_ids(self) -> dict[str, pa.Array]:
        return {
            self.stored_names["user_features.weight"]: self._list_feature_names("user", self.dataset.users.ids),
            self.stored_names["item_features.weight"]: self._list_feature_names("item", self.dataset.items.ids),
        }

    def export_embedder(self) -> FactorEmbedder:
        users = self.dataset.users
        items = self.dataset.items
        active_users = np.flatnonzero(self.communicator.all_reduce_sum(users.interactions.lengths))
        user_table = self.user_features.weight.detach().cpu().numpy() * self.feature_scales["user"]
        item_table = self.item_features.weight.detach().cpu().numpy() * self.feature_scales["item"]
        user_vectors = self.user_features.feature_matrix[active_users] @ user_table / self.feature_scales["user"]
        user_vectors -= user_vectors.mean(axis=0)
        arrays = {
            "has_pairs": np.array([self.has_same_side_pairs]),
            "user_id_vectors": user_table[active_users],
            "user_token_vectors": user_table[len(users) :],
            "customer_covariance": user_vectors.T @ user_vectors / len(user_vectors),
            "item_id_vectors": item_table[self.active_items],
            "item_token_vectors": item_table[len(items) :],
        }
        tables = {
            **serialize_vocabularies(self.vocabularies),
            "users": pa.table({"id": users.ids.take(active_users)}),
            "items": pa.table({"id": items.ids.take(self.active_items)}),
        }
        return FactorEmbedder(arrays, tables)

    def _create_feature_embedding(self, side: str, attributes: pa.MapArray) -> FeatureEmbedding:
        id_weights = sparse.eye_array(len(attributes), dtype=np.float32, format="csr")
        token_weights = self.vocabularies[side].compute_weights(attributes)
        feature_matrix = sparse.hstack([id_weights, token_weights], "csr") * self.feature_scales[side]
        initial_weight = torch.randn(feature_matrix.shape[1], self.settings.dimensions + 1) * INITIAL_STD
        return FeatureEmbedding(feature_matrix, initial_weight)

    def _list_feature_names(self, side: str, ids: pa.Array) -> pa.ChunkedArray:
        """Return `ids`, each prefixed with `#`, followed by the tokens of `side`."""
        prefixed_ids = pc.binary_join_element_wise("#", ids, "")
        return pa.chunked_array([prefixed_ids, *self.vocabularies[side].tokens["token"].chunks])

    def _compute_triplet_losses(self, batch: Batch, user_vectors: Tensor, user_biases: Tensor) -> Tensor:
        """Return the BPR or logistic loss of each row of `batch`."""
        item_indices = np.append(batch.get_host_array("item_indices"), batch.get_host_array("negative_indices").clip(0))
        item_vectors, item_biases = self.embed_rows(self.item_features, item_indices)
        dots = (user_vectors * item_vectors.unflatten(0, (2, -1))).sum(-1)
        positive_scores, negative_scores = dots + item_biases.view(2, -1) + user_biases
        loss_function = compute_bpr_loss if self.settings.loss == "bpr" else compute_logistic_loss
        return loss_function(positive_scores, negative_scores) * batch.is_triplet

    def _compute_warp_losses(self, batch: Batch, user_vectors: Tensor) -> Tensor:
        """Return the WARP loss of each row of `batch`.

        A row tries `max_sampled` consecutive items of the pool. Its negative is the first that violates the margin.
        """
        device = user_vectors.device
        pool_items = np.random.default_rng(batch.seed).choice(self.active_items, WARP_POOL_SIZE)
        positive_items = batch.get_host_array("item_indices")
        item_vectors, item_biases = self.embed_rows(self.item_features, np.append(positive_items, pool_items))
        positive_vectors, pool_vectors = item_vectors.split([len(positive_items), WARP_POOL_SIZE])
        positive_biases, pool_biases = item_biases.split([len(positive_items), WARP_POOL_SIZE])
        positive_scores = (user_vectors * positive_vectors).sum(1) + positive_biases

        with torch.no_grad():
            row_users = batch.get_host_array("user_indices")[batch.get_host_array("window_indices")]
            starts = hash_to_range(WARP_POOL_SIZE, NEGATIVE_STREAM, *batch.seed, row_users, positive_items)
            trial_indices = to_device(starts[:, None] + np.arange(self.settings.max_sampled), device) % WARP_POOL_SIZE
            trial_scores = torch.addmm(pool_biases, user_vectors, pool_vectors.T).gather(1, trial_indices)
            has_violation, first_violation = (trial_scores > positive_scores[:, None] - 1).max(1)
            pool_indices = trial_indices.gather(1, first_violation[:, None])[:, 0]
            negative_items = to_device(pool_items, device)[pool_indices]
            has_negative = has_violation & self._is_unseen(batch.user_indices[batch.window_indices], negative_items)

        negative_dots = (user_vectors * pool_vectors.index_select(0, pool_indices)).sum(1)
        negative_scores = negative_dots + pool_biases.index_select(0, pool_indices)
        losses = compute_warp_loss(positive_scores, negative_scores, first_violation + 1, len(self.active_items))
        return losses * has_negative

    def _is_unseen(self, user_indices: Tensor, item_indices: Tensor) -> Tensor:
        """Return whether each of `user_indices` has no interaction with the corresponding one of `item_indices`."""
        keys = user_indices * len(self.dataset.items) + item_indices
        insertion_points = torch.searchsorted(self.interaction_keys, keys).clamp_max(len(self.interaction_keys) - 1)
        return self.interaction_keys[insertion_points] != keys
