"""The embedder of hvacf-plus. It stores nothing per user, so new interactions, users and items are folded in.

A score is a weighted sum of five dot products, whose blocks are concatenated in the query and in the key:

    learned   hyperbolic points: from an item's id, tags, title and image, and from attention over a user's history
    graph     the learned directions, smoothed over co-purchases; predicted from content for a new item
    content   tags and title words, by TF-IDF
    image     the principal components of the image features
    trend     the logarithm of recent interaction counts
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hvacf.data.arrays import MISSING_INDEX, BoolArray, FloatArray, compute_offsets, find_indices, take_or_zeros
from hvacf.data.dataset import ImageFeatures, ItemFeatures, UserFeatures
from hvacf.data.interactions import InteractionMatrix
from hvacf.retrieval.embedders import polar
from hvacf.retrieval.embedders.base import ItemEmbeddings
from hvacf.retrieval.embedders.tagged import ScoreTerms, TaggedEmbedder


class ScoreBlocks[T](NamedTuple):
    """A value for each block of the score. Queries, keys and the stored blend have the blocks in this order."""

    learned: T
    graph: T
    content: T
    image: T
    trend: T


# The weight of each block until validation fits the blend.
PRIOR_BLEND = ScoreBlocks(learned=3.5, graph=2.0, content=2.0, image=1.0, trend=0.9)
ITEM_SIMILARITY_BLEND = ScoreBlocks(learned=3.5, graph=1.0, content=3.0, image=2.0, trend=0.0)
IS_COLLABORATIVE = ScoreBlocks(learned=True, graph=True, content=False, image=False, trend=False)
# The parts of a learned vector or block. The scalar is a vector's radius, and a query's or a key's time coordinate.
DIRECTION = np.s_[..., :-1]
SCALAR = np.s_[..., -1]
TREND_HALF_LIVES = (7.0, 30.0, 30.0, 120.0)
IMAGE_BLOCK_DIMENSION = 64
# The terms of a key other than its tokens, by (kind, name).
ID_TERM = ("id", "what is bought with it")
IMAGE_TERM = ("photo", "its photo")
POPULARITY_TERM = ("sales", "popularity and trend")


def project_features(features: FloatArray, projection: FloatArray, offset: FloatArray) -> FloatArray:
    """Return the rows of `features @ projection - offset` at unit norm."""
    return polar.normalize_rows(features @ projection - offset)


def project_images(
    images: ImageFeatures | None, item_count: int, projection: FloatArray, offset: FloatArray
) -> FloatArray:
    """Return `project_features` of `images` for each of `item_count` items, with zeros for an item without an image."""
    if images is None or not projection.size:
        return np.zeros((item_count, projection.shape[1]), np.float32)
    return take_or_zeros(project_features(images.features, projection, offset), images.row_indices)


class PlusEmbedder(TaggedEmbedder):
    """Computes the five blocks.

    Its cached arrays are `vectors` (each item's learned vector), `hidden` (each item's term in the attention
    network's hidden layer) and `edges` (the offsets of the blocks).
    """

    kind = "plus"
    uses_images = True

    def embed_items(self, items: ItemFeatures) -> ItemEmbeddings:
        arrays = self.arrays
        id_indices = find_indices(items.ids, self.tables["items"]["id"])
        is_new = id_indices == MISSING_INDEX
        token_weights = self.get_vocabulary("item").compute_weights(items.attributes)
        images = project_images(items.images, len(items), arrays["photo_projection"], arrays["photo_offset"])
        vectors = (
            take_or_zeros(arrays["id_vectors"], id_indices)
            + token_weights @ self.get_token_vectors("item")
            + images @ arrays["photo_vectors"]
        )

        graph = take_or_zeros(arrays["graph_keys"], id_indices)
        graph[is_new] = polar.normalize_rows(vectors[DIRECTION][is_new] @ arrays["graph_guess"])
        key_blocks = ScoreBlocks(
            learned=polar.compute_item_keys(np, vectors, arrays["radius_range"]),
            graph=graph,
            content=polar.normalize_rows(token_weights @ arrays["content_projection"]),
            image=polar.normalize_rows(images[:, :IMAGE_BLOCK_DIMENSION]),
            trend=items.popularity.compute_trend(*arrays["trend_half_lives"])[:, None],
        )
        cached_arrays = {
            "vectors": vectors,
            "hidden": polar.normalize_rows(vectors[DIRECTION]) @ arrays["attention_item"].T,
            "edges": compute_offsets(np.array([block.shape[1] for block in key_blocks])),
        }
        # A new item with interactions but no content has no direction, and is ranked by its trend.
        is_known = ~is_new | vectors.any(axis=1) | (items.popularity.total > 0)
        queries = _blend_blocks(_build_item_query_blocks(vectors, key_blocks), np.array(ITEM_SIMILARITY_BLEND))
        return ItemEmbeddings(np.hstack(key_blocks), queries, is_known, cached_arrays)

    def embed_users(self, users: UserFeatures, embeddings: ItemEmbeddings) -> tuple[FloatArray, BoolArray]:
        blocks, is_known = self.compute_query_blocks(users, embeddings)
        return _blend_blocks(blocks, self.arrays["blend"]), is_known

    def embed_users_for_similarity(
        self, users: UserFeatures, embeddings: ItemEmbeddings
    ) -> tuple[FloatArray, BoolArray]:
        """Use the prior blend without the trend, because a fitted blend may consist of the trend alone."""
        blocks, is_known = self.compute_query_blocks(users, embeddings)
        return _blend_blocks(blocks, np.array(PRIOR_BLEND._replace(trend=0.0))), is_known

    def compute_copurchase_queries(self, queries: FloatArray, embeddings: ItemEmbeddings) -> FloatArray:
        """Keep only the blocks of `queries` that are learned from interactions."""
        return queries * np.repeat(IS_COLLABORATIVE, np.diff(embeddings.cached_arrays["edges"]))

    def compute_query_blocks(
        self, users: UserFeatures, embeddings: ItemEmbeddings
    ) -> tuple[ScoreBlocks[FloatArray], BoolArray]:
        """Return the unweighted query blocks of `users` against `embeddings`, and whether each user can be served."""
        history = users.interactions
        item_count = len(embeddings.keys)
        attention = history.to_csr(item_count, self._compute_attention(history, embeddings))
        user_vectors = attention @ embeddings.cached_arrays["vectors"]
        user_vectors += self.get_vocabulary("user").compute_weights(users.attributes) @ self.get_token_vectors("user")
        recency = history.to_csr(item_count, polar.compute_recency_weights(history.age_days))
        learned = polar.compute_user_queries(np, user_vectors)
        trend = np.ones((len(users), 1), embeddings.keys.dtype)
        blocks = _build_user_query_blocks(learned, recency @ embeddings.keys, trend, polar.normalize_rows, embeddings)
        return blocks, user_vectors.any(axis=1)

    def decompose_query(self, user: UserFeatures, embeddings: ItemEmbeddings) -> ScoreTerms:
        """Each block of a query is a sum divided by its norm, so it has the same terms as the sum."""
        history = user.interactions
        token_terms = self.compute_token_terms("user", user.attributes, self.get_token_vectors("user"))
        purchase_names = [("purchase", str(item_index)) for item_index in history.item_indices]
        names = [*purchase_names, *token_terms, ("everyone", "popularity and trend")]
        common_row = len(names) - 1

        attention = self._compute_attention(history, embeddings)
        attended_vectors = attention[:, None] * embeddings.cached_arrays["vectors"][history.item_indices]
        zero_vector = np.zeros((1, attended_vectors.shape[1]))
        learned = np.vstack([attended_vectors, *token_terms.values(), zero_vector])
        learned[SCALAR] = 0
        learned = _normalize_sum(learned)
        # All users have the constant time coordinate and the trend in common.
        learned[common_row] = polar.compute_user_queries(np, zero_vector)
        trend = np.zeros((len(names), 1))
        trend[common_row] = 1

        weighted_keys = polar.compute_recency_weights(history.age_days)[:, None] * embeddings.keys[history.item_indices]
        history_keys = np.pad(weighted_keys, ((0, len(names) - len(purchase_names)), (0, 0)))
        blocks = _build_user_query_blocks(learned, history_keys, trend, _normalize_sum, embeddings)
        return dict(zip(names, _blend_blocks(blocks, self.arrays["blend"]), strict=True))

    def decompose_key(self, item: ItemFeatures, item_index: int, embeddings: ItemEmbeddings) -> ScoreTerms:
        token_terms = self.compute_token_terms("item", item.attributes, self.get_token_vectors("item"))
        names = [*token_terms, ID_TERM, IMAGE_TERM, POPULARITY_TERM]
        token_rows = slice(len(token_terms))
        direction_rows = slice(names.index(POPULARITY_TERM))
        terms = np.zeros((len(names), embeddings.keys.shape[1]))
        blocks = _split_blocks(terms, embeddings)
        key = _split_blocks(embeddings.keys[item_index], embeddings)

        id_indices = find_indices(item.ids, self.tables["items"]["id"])
        id_vector = take_or_zeros(self.arrays["id_vectors"], id_indices)[0]
        image_vector = embeddings.cached_arrays["vectors"][item_index] - id_vector - sum(token_terms.values())
        directions = np.vstack([*token_terms.values(), id_vector, image_vector])[DIRECTION]
        blocks.learned[direction_rows][DIRECTION] = _normalize_sum(directions) * np.linalg.norm(key.learned[DIRECTION])
        blocks.learned[names.index(POPULARITY_TERM)][SCALAR] = key.learned[SCALAR]

        if id_indices[0] == MISSING_INDEX:
            blocks.graph[direction_rows] = _normalize_sum(directions @ self.arrays["graph_guess"])
        else:
            blocks.graph[names.index(ID_TERM)] = key.graph
        if token_terms:
            content_terms = self.compute_token_terms("item", item.attributes, self.arrays["content_projection"])
            blocks.content[token_rows] = _normalize_sum(np.vstack(list(content_terms.values())))
        blocks.image[names.index(IMAGE_TERM)] = key.image
        blocks.trend[names.index(POPULARITY_TERM)] = key.trend
        return dict(zip(names, terms, strict=True))

    def _compute_attention(self, history: InteractionMatrix, embeddings: ItemEmbeddings) -> FloatArray:
        """Return the weight of each interaction of `history` in its user's learned vector. A user's sum to 1."""
        gap_buckets = np.searchsorted(polar.GAP_BUCKET_EDGES, history.age_days)
        hidden = embeddings.cached_arrays["hidden"][history.item_indices] + self.arrays["attention_gap"][gap_buckets]
        attention = polar.compute_attention_weights(np, hidden, self.arrays["attention_output"])
        weights = polar.compute_recency_weights(history.age_days) * attention
        return weights / np.bincount(history.user_indices, weights)[history.user_indices]


def _split_blocks(vectors: FloatArray, embeddings: ItemEmbeddings) -> ScoreBlocks[FloatArray]:
    """Return a view of each block of `vectors`."""
    return ScoreBlocks(*np.split(vectors, embeddings.cached_arrays["edges"][1:-1], axis=-1))


def _blend_blocks(blocks: ScoreBlocks[FloatArray], weights: FloatArray) -> FloatArray:
    """Return `blocks` concatenated, each multiplied by its one of `weights`."""
    return np.hstack([block * np.float32(weight) for block, weight in zip(blocks, weights, strict=True)])


def _build_user_query_blocks(
    learned: FloatArray,
    history_keys: FloatArray,
    trend: FloatArray,
    normalize: Callable[[FloatArray], FloatArray],
    embeddings: ItemEmbeddings,
) -> ScoreBlocks[FloatArray]:
    """Return the blocks `learned` and `trend`, and `normalize` of each other block of `history_keys`.

    `history_keys` holds recency-weighted keys of purchases: summed for each user, or as the terms of one user's sum.
    """
    history = _split_blocks(history_keys, embeddings)
    return ScoreBlocks(
        learned=learned,
        graph=normalize(history.graph),
        content=normalize(history.content),
        image=normalize(history.image),
        trend=trend,
    )


def _build_item_query_blocks(vectors: FloatArray, keys: ScoreBlocks[FloatArray]) -> ScoreBlocks[FloatArray]:
    """Return the unweighted query blocks of the items with the learned `vectors` and `keys`.

    Those of an item's graph, content and image blocks that are not zero carry the weight of all three.
    """
    blend = ITEM_SIMILARITY_BLEND
    weights = np.array([blend.graph, blend.content, blend.image], np.float32)
    is_present = np.stack([block.any(axis=1) for block in (keys.graph, keys.content, keys.image)], 1)
    scales = weights.sum() / (is_present @ weights).clip(min=1)[:, None]
    return ScoreBlocks(
        learned=polar.compute_user_queries(np, vectors),
        graph=scales * keys.graph,
        content=scales * keys.content,
        image=scales * keys.image,
        trend=np.zeros_like(keys.trend),
    )


def _normalize_sum(terms: FloatArray) -> FloatArray:
    """Return the rows of `terms`, scaled so that their sum has unit norm."""
    return terms / np.sqrt(np.square(terms.sum(axis=0)).sum() + polar.NORM_EPSILON)
