"""The formulas of hvacf-plus that training and serving share. `xp` is the array module, numpy or torch.

A point of hyperbolic space is a direction and a radius r, at (sinh r · direction, cosh r) on the hyperboloid.
The Lorentz inner product of two points is -cosh of their distance.
"""

import math
from types import ModuleType
from typing import Any

# Radii stay in a narrow range, because in a wide one popularity dominates a user's preferences.
ITEM_RADIUS = 0.5
USER_RADIUS = 1.0
GAP_BUCKET_EDGES = (0.5, 3.0, 10.0, 30.0, 90.0, 270.0, 700.0)  # in days; a time gap's bucket is an attention input
RECENCY_DAYS = 200
NORM_EPSILON = 1e-12  # added to a squared norm, so that a zero vector normalizes to zero
MAX_ATTENTION_LOGIT = 20


def normalize_rows(vectors: Any) -> Any:
    """Return `vectors` scaled to unit norm along the last axis. A zero vector stays zero."""
    squared_norms = (vectors * vectors).sum(-1)[..., None]
    return vectors * (squared_norms + NORM_EPSILON) ** -0.5


def compute_item_keys(xp: ModuleType, embeddings: Any, radius_range: Any) -> Any:
    """Return the hyperboloid points of `embeddings`, shifted and scaled so that scores have the range of a cosine.

    An embedding's last value sets its radius, within `radius_range` of ITEM_RADIUS. The others set its direction.
    """
    radii = ITEM_RADIUS + radius_range * xp.tanh(embeddings[:, -1:])
    space_coordinates = xp.sinh(radii) * normalize_rows(embeddings[:, :-1])
    time_coordinates = xp.cosh(radii) - math.cosh(ITEM_RADIUS)
    return xp.concat([space_coordinates, time_coordinates], axis=1) / math.sinh(ITEM_RADIUS)


def compute_user_queries(xp: ModuleType, embeddings: Any) -> Any:
    """Return the queries of the points at USER_RADIUS in the directions of `embeddings`, whose last value is ignored.

    query·key is the Lorentz inner product divided by sinh USER_RADIUS · sinh ITEM_RADIUS, plus a constant.
    """
    time_coordinates = xp.full_like(embeddings[:, -1:], -1 / math.tanh(USER_RADIUS))
    return xp.concat([normalize_rows(embeddings[:, :-1]), time_coordinates], axis=1)


def compute_recency_weights(gap_days: Any) -> Any:
    """Return 1 / (1 + `gap_days` / RECENCY_DAYS)."""
    return 1 / (1 + gap_days / RECENCY_DAYS)


def compute_attention_weights(xp: ModuleType, hidden: Any, output_weights: Any) -> Any:
    """Return exp(relu(`hidden`) @ `output_weights`): eq. 7's unnormalized weights, before the recency weights.

    `hidden` is the sum of an item's term and a time gap's term.
    """
    logits = hidden.clip(min=0) @ output_weights
    return xp.exp(logits.clip(-MAX_ATTENTION_LOGIT, MAX_ATTENTION_LOGIT))
