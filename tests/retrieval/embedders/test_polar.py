import numpy as np
import pytest

from hvacf.retrieval.embedders import polar


def test_score_is_affine_in_cosh_of_hyperbolic_distance():
    query = polar.compute_user_queries(np, np.array([[3.0, 0, 9]]))
    key = polar.compute_item_keys(np, np.array([[1.0, 1, 0.7]]), 0.1)
    user_radius = polar.USER_RADIUS
    item_radius = polar.ITEM_RADIUS + 0.1 * np.tanh(0.7)
    # The hyperbolic law of cosines, for directions 45 degrees apart.
    cosh_product = np.cosh(user_radius) * np.cosh(item_radius)
    cosh_distance = cosh_product - np.sinh(user_radius) * np.sinh(item_radius) * np.cos(np.pi / 4)
    scaled_score = (query @ key.T).item() * np.sinh(user_radius) * np.sinh(polar.ITEM_RADIUS)
    assert scaled_score == pytest.approx(np.cosh(user_radius) * np.cosh(0.5) - cosh_distance)
