"""The embedder of lightfm and fm.

A feature vector's last value is its bias. An item's key is the sum of its feature vectors, then its bias, then the
sum again at unit norm. A user's query reads the first two parts and an item's query reads the last, so the
similarity of two items is a cosine.
"""

import numpy as np
from scipy import sparse

from hvacf.data.arrays import MISSING_INDEX, BoolArray, FloatArray, find_indices, take_or_zeros
from hvacf.data.dataset import ItemFeatures, UserFeatures
from hvacf.retrieval.embedders.base import ItemEmbeddings
from hvacf.retrieval.embedders.polar import normalize_rows
from hvacf.retrieval.embedders.tagged import ScoreTerms, TaggedEmbedder


class FactorEmbedder(TaggedEmbedder):
    """Sums the vectors of an id and its tokens. For fm, an item's bias includes the pairs of its own features."""

    kind = "factors"
    per_user_arrays = ("user_id_vectors",)

    def embed_items(self, items: ItemFeatures) -> ItemEmbeddings:
        id_vectors, token_weights, is_known = self._look_up_features("item", items)
        token_vectors = self.get_token_vectors("item")
        sums = id_vectors + token_weights @ token_vectors
        if self._has_pairs:
            # The sum of v_i·v_j over all pairs of features is (|Σ v_i|² - Σ |v_i|²) / 2.
            used_tokens = np.unique(token_weights.indices)
            token_squares = token_weights[:, used_tokens].power(2) @ _compute_squared_norms(token_vectors[used_tokens])
            sums[:, -1] += (_compute_squared_norms(sums) - _compute_squared_norms(id_vectors) - token_squares) / 2
        directions = normalize_rows(sums[:, :-1])
        keys = np.hstack([sums, directions])
        queries = np.hstack([np.zeros_like(sums), directions])
        return ItemEmbeddings(keys, queries, is_known)

    def embed_users(self, users: UserFeatures, embeddings: ItemEmbeddings) -> tuple[FloatArray, BoolArray]:
        id_vectors, token_weights, is_known = self._look_up_features("user", users)
        sums = id_vectors + token_weights @ self.get_token_vectors("user")
        return _pad_to_key_dimension(sums, bias=1), is_known

    def compute_copurchase_queries(self, queries: FloatArray, embeddings: ItemEmbeddings) -> FloatArray:
        """Return, for each of `queries`, how the users who score that item highly differ from the mean user."""
        covariance = self.arrays["customer_covariance"]
        dimension = len(covariance) - 1
        directions = queries[..., -dimension:]
        return _pad_to_key_dimension(directions @ covariance[:-1], bias=0)

    def decompose_query(self, user: UserFeatures, embeddings: ItemEmbeddings) -> ScoreTerms:
        id_vectors, _, _ = self._look_up_features("user", user)
        id_vector = id_vectors[0]
        feature_terms = {("id", "the customer's own vector, learned from their purchases"): id_vector}
        feature_terms |= self.compute_token_terms("user", user.attributes, self.get_token_vectors("user"))
        terms = {name: _pad_to_key_dimension(vector, bias=0) for name, vector in feature_terms.items()}
        terms["everyone", "the item's bias"] = _pad_to_key_dimension(np.zeros_like(id_vector), bias=1)
        return terms

    def decompose_key(self, item: ItemFeatures, item_index: int, embeddings: ItemEmbeddings) -> ScoreTerms:
        id_vectors, _, _ = self._look_up_features("item", item)
        id_vector = id_vectors[0]
        feature_terms = {("id", "the item's own vector, learned from its buyers"): id_vector}
        feature_terms |= self.compute_token_terms("item", item.attributes, self.get_token_vectors("item"))
        terms = {name: _pad_to_key_dimension(vector, bias=vector[-1]) for name, vector in feature_terms.items()}
        if self._has_pairs:
            bias_index = len(id_vector) - 1
            pair_bias = embeddings.keys[item_index, bias_index] - sum(vector[bias_index] for vector in terms.values())
            pair_term = _pad_to_key_dimension(np.zeros_like(id_vector), bias=pair_bias)
            terms["pairs", "the item's features with each other"] = pair_term
        return terms

    @property
    def _has_pairs(self) -> bool:
        return bool(self.arrays["has_pairs"][0])

    def _look_up_features(
        self, side: str, rows: UserFeatures | ItemFeatures
    ) -> tuple[FloatArray, sparse.csr_array, BoolArray]:
        """Return the id vectors and token weights of `rows`, and whether each row has a known id or token."""
        id_indices = find_indices(rows.ids, self.tables[f"{side}s"]["id"])
        token_weights = self.get_vocabulary(side).compute_weights(rows.attributes)
        is_known = (id_indices != MISSING_INDEX) | (np.diff(token_weights.indptr) > 0)
        return take_or_zeros(self.arrays[f"{side}_id_vectors"], id_indices), token_weights, is_known


def _compute_squared_norms(vectors: FloatArray) -> FloatArray:
    """Return the squared norm of each of `vectors`, without its bias."""
    return np.square(vectors[:, :-1]).sum(axis=1)


def _pad_to_key_dimension(vectors: FloatArray, bias: float) -> FloatArray:
    """Return `vectors` with `bias` as the last value, followed by zeros up to the dimension of a key."""
    factors = vectors[..., :-1]
    biases = np.full_like(vectors[..., -1:], bias)
    return np.concatenate([factors, biases, np.zeros_like(factors)], axis=-1)
