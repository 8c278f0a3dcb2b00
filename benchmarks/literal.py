"""A literal transcription of the paper's equations 2-11: the tests' reference and the benchmark's baseline.

Parameters and indices have the paper's symbols. The one departure is the standard |z| in eq. 4.
"""

import math

import torch
from torch import Tensor, nn


def mobius_add(x: Tensor, y: Tensor, c: float) -> Tensor:
    """Return x ⊕ y (eq. 3) in the ball of curvature -`c`."""
    xy = (x * y).sum(-1, keepdim=True)
    xx = (x * x).sum(-1, keepdim=True)
    yy = (y * y).sum(-1, keepdim=True)
    return ((1 + 2 * c * xy + c * yy) * x + (1 - c * xx) * y) / (1 + 2 * c * xy + c**2 * xx * yy)


def compute_distance(x: Tensor, y: Tensor, c: float) -> Tensor:
    """Return d(x, y) (eq. 2) in the ball of curvature -`c`."""
    return 2 / math.sqrt(c) * torch.atanh(math.sqrt(c) * mobius_add(-x, y, c).norm(dim=-1))


class LiteralHvacf(nn.Module):
    """HVACF for `user_count` users and for items with the image `features`, with dense gradients."""

    def __init__(self, user_count: int, features: Tensor, dimension: int = 50, curvature: float = 1.0) -> None:
        super().__init__()
        item_count, feature_dimension = features.shape
        self.features = features
        self.c = curvature
        self.gamma = 0.5
        self.m = 0.5
        self.tau = math.sqrt(dimension)
        self.U = nn.Parameter(torch.randn(user_count, dimension) * 0.01)
        self.V = nn.Parameter(torch.randn(item_count, dimension) * 0.01)
        self.P = nn.Parameter(torch.randn(item_count, dimension) * 0.01)
        self.W_u = nn.Parameter(torch.randn(dimension, dimension) * 0.1)
        self.W_v = nn.Parameter(torch.randn(dimension, dimension) * 0.1)
        self.W_p = nn.Parameter(torch.randn(dimension, dimension) * 0.1)
        self.W_f = nn.Parameter(torch.randn(dimension, feature_dimension) * 0.01)
        self.b_1 = nn.Parameter(torch.zeros(dimension))
        self.w_2 = nn.Parameter(torch.randn(dimension) * 0.1)
        self.b_2 = nn.Parameter(torch.zeros(()))
        self.q = nn.Parameter(torch.zeros(dimension))

    def map_to_ball(self, z: Tensor) -> Tensor:
        """Return h(`z`) (eq. 4)."""
        sqrt_c = math.sqrt(self.c)
        norm = z.norm(dim=-1, keepdim=True)
        conformal_factor = 2 / (1 - self.c * self.q.square().sum())
        return mobius_add(self.q, torch.tanh(sqrt_c * conformal_factor * norm / 2) * z / (sqrt_c * norm), self.c)

    def embed_users(self, users: Tensor, neighbours: Tensor) -> Tensor:
        """Return the vectors of `users` (eqs. 5-7). `neighbours` is (users, L) item indices, padded with -1."""
        u = self.U[users]
        v = self.V[neighbours]
        p = self.P[neighbours]
        is_present = neighbours >= 0
        hidden = (u @ self.W_u.T)[:, None] + v @ self.W_v.T + p @ self.W_p.T + self.features[neighbours] @ self.W_f.T
        logits = torch.relu(hidden + self.b_1) @ self.w_2 + self.b_2
        alpha = torch.softmax((logits / self.tau).masked_fill(~is_present, -1e30), dim=1) * is_present
        return (u + (alpha[..., None] * p).sum(1)) / 2

    def compute_loss(self, users: Tensor, positives: Tensor, negatives: Tensor, neighbours: Tensor) -> Tensor:
        """Return eq. 8 without its weight decay, summed over the triplets (`users`, `positives`, `negatives`)."""
        u = self.embed_users(users, neighbours)
        v_j = self.V[positives]
        v_k = self.V[negatives]
        d_j = self._compute_mapped_distance(u, v_j)
        d_k = self._compute_mapped_distance(u, v_k)
        adjustment_loss = self._compute_adjustment(u, v_j).sum() + self._compute_adjustment(u, v_k).sum()
        return torch.relu(self.m + d_j**2 - d_k**2).sum() + self.gamma * adjustment_loss

    def _compute_mapped_distance(self, x: Tensor, y: Tensor) -> Tensor:
        return compute_distance(self.map_to_ball(x), self.map_to_ball(y), self.c)

    def _compute_adjustment(self, x: Tensor, y: Tensor) -> Tensor:
        euclidean_distance = (x - y).norm(dim=-1)
        return torch.relu((self._compute_mapped_distance(x, y) - euclidean_distance).abs() / euclidean_distance)
