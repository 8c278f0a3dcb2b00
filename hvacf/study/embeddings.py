"""The norms and t-SNE projection of a trained HVACF's user embeddings h(ũ) and item embeddings h(v), without ids."""

import numpy as np

from hvacf.data.arrays import FloatArray, IndexArray
from hvacf.data.dataset import Dataset
from hvacf.retrieval.embedders.base import Embedder
from hvacf.study.results import EmbeddingAnalysis, EmbeddingStatistics

TSNE_SAMPLE_SIZE = 2500  # of users, and again of items
HISTOGRAM_BIN_COUNT = 60


def analyze_embeddings(embedder: Embedder, dataset: Dataset) -> EmbeddingAnalysis:
    """Return the data of Figures 3 and 4 for the users and items of `dataset` that `embedder` knows."""
    item_embeddings = embedder.embed_items(dataset.items)
    user_queries, is_known_user = embedder.embed_users(dataset.users, item_embeddings)
    user_points = _extract_points(user_queries[is_known_user])
    item_points = _extract_points(item_embeddings.queries[item_embeddings.is_known])
    user_counts = dataset.users.interactions.lengths[is_known_user]
    item_counts = dataset.items.counts.total[item_embeddings.is_known]

    user_norms = np.linalg.norm(user_points, axis=1)
    item_norms = np.linalg.norm(item_points, axis=1)
    bin_edges = np.histogram_bin_edges(np.concatenate([user_norms, item_norms]), HISTOGRAM_BIN_COUNT)
    correlation = float(np.corrcoef(item_norms, item_counts)[0, 1]) if item_counts.std() > 0 else None

    user_sample = _sample_indices(len(user_points))
    item_sample = _sample_indices(len(item_points))
    coordinates = _project_with_tsne(np.vstack([user_points[user_sample], item_points[item_sample]]))
    user_coordinates, item_coordinates = np.split(coordinates, [len(user_sample)])
    return EmbeddingAnalysis(
        users=_build_statistics(user_norms, bin_edges, user_coordinates, user_counts[user_sample]),
        items=_build_statistics(item_norms, bin_edges, item_coordinates, item_counts[item_sample]),
        bin_edges=bin_edges.tolist(),
        norm_popularity_correlation=correlation,
    )


def _extract_points(queries: FloatArray) -> FloatArray:
    """Return the point x in the Poincaré ball of each of `queries`, which is 2x followed by two more terms."""
    return queries[:, :-2] / 2


def _sample_indices(point_count: int) -> IndexArray:
    return np.random.default_rng(0).permutation(point_count)[:TSNE_SAMPLE_SIZE]


def _project_with_tsne(points: FloatArray) -> FloatArray:
    from sklearn.manifold import TSNE  # takes a second to import, and only one trial of a study needs it

    tsne = TSNE(perplexity=min(30, len(points) - 1), max_iter=500, init="random", random_state=0)
    return tsne.fit_transform(points)


def _build_statistics(
    norms: FloatArray, bin_edges: FloatArray, coordinates: FloatArray, interaction_counts: IndexArray | FloatArray
) -> EmbeddingStatistics:
    histogram, _ = np.histogram(norms, bin_edges)
    return EmbeddingStatistics(
        mean_norm=float(norms.mean()),
        norm_histogram=histogram.tolist(),
        tsne_coordinates=coordinates.astype(float).round(2).tolist(),
        interaction_counts=interaction_counts.tolist(),
    )
