"""Pairwise losses, with one value per row, from the scores of a positive and a negative item."""

from torch import Tensor
from torch.nn import functional as F


def compute_bpr_loss(positive_scores: Tensor, negative_scores: Tensor) -> Tensor:
    """Return -log σ(`positive_scores` - `negative_scores`)."""
    return F.softplus(negative_scores - positive_scores)


def compute_logistic_loss(positive_scores: Tensor, negative_scores: Tensor) -> Tensor:
    """Return the binary cross-entropy of `positive_scores` against 1 plus that of `negative_scores` against 0."""
    return F.softplus(-positive_scores) + F.softplus(negative_scores)


def compute_warp_loss(
    positive_scores: Tensor, negative_scores: Tensor, trial_counts: Tensor, item_count: int
) -> Tensor:
    """Return a hinge loss weighted by log(1 + rank), with the rank estimated as `item_count` / `trial_counts`.

    `trial_counts` is the number of samples that it took to find each negative.
    """
    return F.relu(1 + negative_scores - positive_scores) * (item_count / trial_counts).log1p()
