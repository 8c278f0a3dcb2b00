"""The parts of hvacf-plus that are computed in closed form: principal axes of content, images and co-purchases."""

import numpy as np
from scipy import linalg, sparse

from hvacf.data.arrays import MISSING_INDEX, FloatArray
from hvacf.data.dataset import Dataset, ImageFeatures
from hvacf.distributed import Communicator
from hvacf.retrieval.embedders.polar import normalize_rows

IMAGE_SAMPLE_SIZE = 20_000
GRAPH_HOP_COUNT = 2
SVD_OVERSAMPLING = 16


def fit_content_projection(token_weights: sparse.csr_array, dimension: int, seed: int) -> FloatArray:
    """Return the whitened principal axes of `token_weights` (items, tokens), as (tokens, at most `dimension`)."""
    # With as many axes as items, whitening would make all items orthogonal.
    max_dimension = max(8, token_weights.shape[0] // 8)
    return _fit_principal_axes(token_weights, min(dimension, max_dimension), power=0.5, seed=seed)


def fit_image_projection(images: ImageFeatures | None, dimension: int, seed: int) -> tuple[FloatArray, FloatArray]:
    """Return the projection of `images` onto at most `dimension` principal axes, and the offset that centers it."""
    if images is None:
        return np.zeros((0, 0), np.float32), np.zeros(0, np.float32)
    row_indices = images.row_indices[images.row_indices != MISSING_INDEX]
    sample = images.features[np.random.default_rng(seed).permutation(row_indices)[:IMAGE_SAMPLE_SIZE]]
    mean = sample.mean(axis=0)
    projection = _fit_principal_axes(sample - mean, dimension, power=0.25, seed=seed)
    return projection, mean @ projection


def compute_graph_keys(
    dataset: Dataset, directions: FloatArray, dimension: int, communicator: Communicator
) -> FloatArray:
    """Return the items' `directions`, whitened to `dimension` and averaged over co-purchased items in `dataset`.

    The key of an item without interactions is zero.
    """
    interactions = dataset.users.interactions
    item_counts = dataset.items.counts.total
    has_interactions = item_counts > 0
    centered = directions - directions[has_interactions].mean(axis=0)
    whitening = _fit_whitening(centered[has_interactions], dimension, power=0.25, damping=0.1)
    keys = normalize_rows(centered @ communicator.broadcast_object(whitening))
    user_degrees = interactions.lengths[interactions.user_indices]
    item_degrees = item_counts[interactions.item_indices] + 2
    adjacency = interactions.to_csr(len(item_counts), (user_degrees * item_degrees) ** -0.5)
    for _ in range(GRAPH_HOP_COUNT):
        keys = normalize_rows(communicator.all_reduce_sum(adjacency.T @ (adjacency @ keys)))
    return keys


def fit_ridge_regression(inputs: FloatArray, targets: FloatArray) -> FloatArray:
    """Return the matrix W that minimizes |`inputs` W - `targets`|² + |W|²."""
    return np.linalg.solve(inputs.T @ inputs + np.eye(inputs.shape[1], dtype=np.float32), inputs.T @ targets)


def _fit_principal_axes(samples: FloatArray | sparse.csr_array, dimension: int, power: float, seed: int) -> FloatArray:
    """Return the whitened principal axes of `samples` by randomized SVD, as (columns, at most `dimension`)."""
    if not dimension or not samples.size:
        return np.zeros((samples.shape[1], 0), np.float32)
    probe_count = min(dimension + SVD_OVERSAMPLING, *samples.shape)
    probes = np.random.default_rng(seed).standard_normal((samples.shape[1], probe_count), np.float32)
    basis, _ = linalg.qr(samples.T @ (samples @ probes), mode="economic", check_finite=False)
    return basis @ _fit_whitening(samples @ basis, dimension, power, damping=0.01)


def _fit_whitening(samples: FloatArray, dimension: int, power: float, damping: float) -> FloatArray:
    """Return the first `dimension` principal axes of `samples`, by decreasing variance.

    Each is scaled by variance^-`power`, so that a few high-variance axes do not dominate a cosine.
    """
    variances, axes = np.linalg.eigh(samples.T @ samples)
    scales = (variances.clip(min=0) + damping * variances.mean() + 1e-9) ** -power
    return np.ascontiguousarray((axes * scales)[:, ::-1][:, :dimension], np.float32)
