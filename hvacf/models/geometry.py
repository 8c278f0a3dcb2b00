"""The Poincaré ball of curvature -c, as pure functions over the last axis. The parameter `curvature` is c.

Equation numbers are those of "A Fashion Item Recommendation Model in Hyperbolic Space".
"""

import math

import torch
from torch import Tensor

# Points stay this fraction of the radius inside the boundary, where float32 cannot resolve 1 - c|x|².
BOUNDARY_MARGIN = 1e-4
# Keeps x / |x| and the gradient of |x| finite at the origin.
MIN_NORM = 1e-12


def compute_squared_norm(x: Tensor) -> Tensor:
    """Return |x|², keeping the last axis."""
    return _compute_dot(x, x)


def compute_norm(x: Tensor) -> Tensor:
    """Return |x|, at least MIN_NORM, keeping the last axis."""
    return torch.linalg.vector_norm(x, dim=-1, keepdim=True).clamp_min(MIN_NORM)


def compute_conformal_factor(x: Tensor, curvature: float) -> Tensor:
    """Return λ_x = 2 / (1 - c|x|²)."""
    return 2 / (1 - curvature * compute_squared_norm(x))


def project_to_ball(x: Tensor, curvature: float) -> Tensor:
    """Return `x`, scaled down where necessary to lie BOUNDARY_MARGIN inside the ball."""
    return x * ((1 - BOUNDARY_MARGIN) / (math.sqrt(curvature) * compute_norm(x))).clamp_max(1)


def mobius_add(x: Tensor, y: Tensor, curvature: float) -> Tensor:
    """Return x ⊕ y (eq. 3), regrouped around x + y, because the printed form cancels to 0/0 near y = -x."""
    total = x + y
    total_term = curvature * compute_squared_norm(total)
    x_term = 1 - curvature * compute_squared_norm(x)
    numerator = x_term * total + total_term * x
    denominator = x_term * (1 - curvature * compute_squared_norm(y)) + total_term
    return numerator / denominator


def expmap0(tangent: Tensor, curvature: float) -> Tensor:
    """Return the exponential map of `tangent` z at the origin (eq. 4 at q = 0): tanh(√c|z|) z / (√c|z|).

    The paper prints |z|² inside tanh; this is the standard map.
    """
    scaled_norm = math.sqrt(curvature) * compute_norm(tangent)
    return tangent * (scaled_norm.tanh().clamp_max(1 - BOUNDARY_MARGIN) / scaled_norm)


def expmap(tangent: Tensor, base_point: Tensor, curvature: float) -> Tensor:
    """Return the exponential map of `tangent` z at `base_point` q (eq. 4): q ⊕ expmap0(λ_q z / 2)."""
    displacement = expmap0(compute_conformal_factor(base_point, curvature) * tangent / 2, curvature)
    return project_to_ball(mobius_add(base_point, displacement, curvature), curvature)


def compute_distance(x: Tensor, y: Tensor, curvature: float) -> Tensor:
    """Return d(x, y) of eq. 2 as (2/√c) asinh(√c|x - y| / √((1 - c|x|²)(1 - c|y|²))), which has no pole."""
    sqrt_curvature = math.sqrt(curvature)
    squared_denominator = (1 - curvature * compute_squared_norm(x)) * (1 - curvature * compute_squared_norm(y))
    ratio = sqrt_curvature * compute_norm(x - y) * squared_denominator.rsqrt()
    return 2 / sqrt_curvature * torch.asinh(ratio).squeeze(-1)


def parallel_transport(v: Tensor, x: Tensor, y: Tensor, curvature: float) -> Tensor:
    """Return the tangent vector `v` transported from `x` to `y`: gyr[y, -x] v λ_x / λ_y."""
    xy = curvature * _compute_dot(x, y)
    xv = curvature * _compute_dot(x, v)
    yv = curvature * _compute_dot(y, v)
    xx = curvature * compute_squared_norm(x)
    yy = curvature * compute_squared_norm(y)
    numerator = (2 * xy * xv - yv * xx - xv) * y + (yv - xv * yy) * x
    denominator = (1 - 2 * xy + xx * yy).clamp_min(MIN_NORM)
    gyration = v + 2 * (numerator / denominator)
    return gyration * (1 - yy) / (1 - xx)


def to_hyperboloid(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the time and space coordinates of `x`, a point of the ball with c = 1."""
    conformal_factor = compute_conformal_factor(x, 1)
    return conformal_factor - 1, conformal_factor * x


def to_query(x: Tensor) -> Tensor:
    """Return (2x, -|x|², -1), the query for the keys of `to_key`."""
    squared_norm = compute_squared_norm(x)
    return torch.cat([2 * x, -squared_norm, -torch.ones_like(squared_norm)], -1)


def to_key(y: Tensor, curvature: float) -> Tensor:
    """Return w (y, 1, |y|²) with w = 1/(1 - c|y|²). Then query·key = -w|x - y|², which decreases with d(x, y)."""
    squared_norm = compute_squared_norm(y)
    return torch.cat([y, torch.ones_like(squared_norm), squared_norm], -1) / (1 - curvature * squared_norm)


def _compute_dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(-1, keepdim=True)
