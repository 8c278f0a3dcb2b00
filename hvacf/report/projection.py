"""A two-dimensional projection of items and tags onto the Poincaré disc."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow.compute as pc
from scipy import sparse

from hvacf.data.arrays import FloatArray
from hvacf.data.columns import NON_FEATURE_COLUMNS, TITLE
from hvacf.retrieval.embedders.vocabulary import Vocabulary
from hvacf.serving.published_run import PublishedRun

MAX_ITEM_COUNT = 3000
MAX_TAG_COUNT = 40
COLORED_TAG_COUNT = 9
MIN_ITEMS_PER_TAG = 3
RADIUS_AT_95TH_PERCENTILE = 0.9  # of the items in the disc


@dataclass(frozen=True)
class PoincareProjection:
    """The first two principal components of the item embeddings, mapped into the disc by the exponential map.

    A tag is at the mean of its items. The tags are those with the largest norm, weighted by their item count.
    """

    item_points: FloatArray
    item_titles: list[str]
    item_color_indices: list[int]  # the first of the first COLORED_TAG_COUNT tags that an item has, or that count
    tag_points: FloatArray
    tags: list[str]

    @classmethod
    def from_run(cls, run: PublishedRun) -> Self:
        """Return the projection of the MAX_ITEM_COUNT eligible items of `run` with the highest trend."""
        index = run.serving_index
        trend_order = np.argsort(-index.trend[index.eligible_products], kind="stable")
        item_indices = index.eligible_items[trend_order[:MAX_ITEM_COUNT]]
        item_tangents = _project_to_tangent_plane(index.embeddings.queries[index.product_indices[item_indices]])

        attributes = run.catalogue.attributes.take(item_indices)
        vocabulary = Vocabulary.fit(attributes, MIN_ITEMS_PER_TAG, [TITLE, *NON_FEATURE_COLUMNS])
        membership = sparse.csc_array(vocabulary.compute_weights(attributes) > 0, dtype=np.float32)  # (items, tags)
        item_counts = membership.sum(axis=0)
        tag_tangents = membership.T @ item_tangents / item_counts[:, None]
        tag_scores = np.linalg.norm(tag_tangents, axis=1) * item_counts**0.25
        tag_indices = np.argsort(-tag_scores, kind="stable")[:MAX_TAG_COUNT]

        has_colored_tag = membership[:, tag_indices[:COLORED_TAG_COUNT]].toarray()
        has_color = np.zeros((len(item_indices), COLORED_TAG_COUNT + 1))
        has_color[:, : has_colored_tag.shape[1]] = has_colored_tag
        has_color[:, COLORED_TAG_COUNT] = 1
        return cls(
            item_points=_apply_exponential_map(item_tangents),
            item_titles=pc.coalesce(run.titles.take(item_indices), index.item_ids.take(item_indices)).to_pylist(),
            item_color_indices=has_color.argmax(1).tolist(),
            tag_points=_apply_exponential_map(tag_tangents[tag_indices]),
            tags=vocabulary.tokens["token"].take(tag_indices).to_pylist(),
        )


def _project_to_tangent_plane(vectors: FloatArray) -> FloatArray:
    """Return the first two principal components of `vectors`, scaled for RADIUS_AT_95TH_PERCENTILE."""
    centered = np.pad(vectors - vectors.mean(axis=0), ((0, 0), (0, 1)))  # the padding guarantees two dimensions
    _, eigenvectors = np.linalg.eigh(centered.T @ centered)  # by ascending eigenvalue
    components = centered @ eigenvectors[:, :-3:-1]
    norm_at_95th_percentile = np.quantile(np.linalg.norm(components, axis=1), 0.95)
    return components * np.arctanh(RADIUS_AT_95TH_PERCENTILE) / (norm_at_95th_percentile + 1e-9)


def _apply_exponential_map(tangents: FloatArray) -> FloatArray:
    norms = np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-9
    return tangents * np.tanh(norms) / norms
