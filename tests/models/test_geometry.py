import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from hvacf.models import geometry
from tests.reference import geoopt

pytestmark = pytest.mark.parametrize("curvature", [0.1, 1.0, 4.0])


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def sample_points(relative_radii, curvature, dtype=torch.float64):
    """Return points in random directions, with norms of `relative_radii` times the radius of the ball."""
    directions = F.normalize(torch.randn(len(relative_radii), 8, dtype=dtype), dim=1)
    return directions * torch.as_tensor(relative_radii, dtype=dtype)[:, None] / curvature**0.5


def create_reference_ball(curvature):
    return geoopt.PoincareBall(torch.tensor(curvature, dtype=torch.float64))


def test_operations_match_geoopt(curvature):
    ball = create_reference_ball(curvature)
    x = sample_points(torch.rand(200) * 0.999, curvature)
    y = sample_points(torch.rand(200) * 0.999, curvature)
    tangents = sample_points(torch.rand(200) * 2, curvature)
    base_points = sample_points(torch.rand(200) * 0.5, curvature)
    assert_close(geometry.compute_distance(x, y, curvature), ball.dist(x, y))
    assert_close(geometry.mobius_add(x, y, curvature), ball.mobius_add(x, y, project=False))
    assert_close(geometry.expmap0(tangents, curvature), ball.expmap0(tangents))
    assert_close(geometry.expmap(tangents, base_points, curvature), ball.expmap(base_points, tangents))


def test_float32_distance_is_accurate_near_boundary(curvature):
    x = sample_points([0.999] * 50, curvature).float()
    y = sample_points([0.999] * 50, curvature).float()
    expected = create_reference_ball(curvature).dist(x.double(), y.double())
    assert_close(geometry.compute_distance(x, y, curvature).double(), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("base_radius", [None, 0.0, 0.9])
def test_values_and_gradients_are_finite_from_origin_to_boundary(curvature, base_radius):
    tangents = sample_points([0, 1e-30, 1e-8, 1e-3, 1, 5, 20, 1e4], curvature, torch.float32)
    tangents = torch.cat([tangents, -tangents]).requires_grad_()
    if base_radius is None:
        points = geometry.expmap0(tangents, curvature)
    else:
        points = geometry.expmap(tangents, sample_points([base_radius], curvature, torch.float32), curvature)
    distances = geometry.compute_distance(points[:, None], points[None], curvature)
    (distances + distances.square()).sum().backward()
    assert (curvature * points.square().sum(1) < 1).all()
    assert distances.isfinite().all()
    assert tangents.grad.isfinite().all()
