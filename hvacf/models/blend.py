"""Fitting the weights of hvacf-plus's score blocks on the validation split.

The weights are non-negative, so that an item never gains score from having no interactions.
"""

from dataclasses import replace

import numpy as np
from scipy import optimize, special

from hvacf.data.arrays import MISSING_INDEX, ArrayDict, FloatArray, IndexArray
from hvacf.retrieval.embedders.plus import PRIOR_BLEND, PlusEmbedder
from hvacf.retrieval.evaluation import ValidationSplit
from hvacf.retrieval.metrics import HitRanks, Ranking

CANDIDATE_COUNT = 300
# The short validation horizon favors short half-lives, so one half-life must beat the mixture by this factor.
SINGLE_HALF_LIFE_MIN_RATIO = 1.5
LARGE_SAMPLE_USER_COUNT = 1000
PRIOR_MEAN = np.array(PRIOR_BLEND)
IS_TREND_BLOCK = np.array([name == "trend" for name in PRIOR_BLEND._fields])
PRIOR_STD = np.where(IS_TREND_BLOCK, 0.5, 2.0)


def fit_blend(embedder: PlusEmbedder, split: ValidationSplit) -> ArrayDict:
    """Return the arrays `blend` and `trend_half_lives` of `embedder`, fitted on `split`.

    The trend mixes half-lives unless one alone is clearly better. If personalization does not improve on the trend,
    only the trend block has weight.
    """
    best_half_life = np.array([split.best_half_life])
    trending_ndcg = split.compute_ndcg_per_user(split.rank_by_trend(split.best_half_life))
    half_lives = embedder.arrays["trend_half_lives"]
    mixture_ndcg = split.compute_ndcg_per_user(split.rank_by_trend(*half_lives))
    if _compute_paired_z_score(trending_ndcg, SINGLE_HALF_LIFE_MIN_RATIO * mixture_ndcg) > 1:
        half_lives = best_half_life

    items = split.train_dataset.items
    item_embeddings = embedder.replace_arrays({"trend_half_lives": half_lives}).embed_items(items)
    query_blocks, _ = embedder.compute_query_blocks(split.users, item_embeddings)
    block_sizes = np.diff(item_embeddings.cached_arrays["edges"])
    ranking = Ranking(np.hstack(query_blocks), item_embeddings.keys, item_embeddings.is_known, split.users.interactions)

    # Candidates have interactions. Otherwise a block that only detects this gains weight, and new items rank last.
    prior_ranking = replace(_weight_blocks(ranking, PRIOR_MEAN, block_sizes), is_rankable=items.counts.total > 0)
    candidates = prior_ranking.get_top_k(CANDIDATE_COUNT)
    hits = HitRanks.from_recommendations(candidates, split.ground_truth, CANDIDATE_COUNT)
    weights = _fit_block_weights(ranking, block_sizes, candidates, hits)

    # On a large sample the blend must be significantly better than the trend; on a small one, only not worse.
    min_z_score = 2 if len(trending_ndcg) >= LARGE_SAMPLE_USER_COUNT else -1
    blend_ndcg = split.compute_ndcg_per_user(_weight_blocks(ranking, weights, block_sizes))
    if _compute_paired_z_score(blend_ndcg, trending_ndcg) < min_z_score:
        return {"blend": IS_TREND_BLOCK.astype(float), "trend_half_lives": best_half_life}
    return {"blend": weights * (block_sizes > 0), "trend_half_lives": half_lives}


def _weight_blocks(ranking: Ranking, weights: FloatArray, block_sizes: IndexArray) -> Ranking:
    """Return `ranking` with each block of its queries multiplied by that block's entry of `weights`."""
    return replace(ranking, queries=ranking.queries * np.repeat(weights, block_sizes).astype(np.float32))


def _compute_paired_z_score(values: FloatArray, baseline_values: FloatArray) -> float:
    """Return the mean of `values` - `baseline_values`, in standard errors."""
    differences = values - baseline_values
    return float(differences.mean() * np.sqrt(len(differences)) / (differences.std() + 1e-12))


def _fit_block_weights(ranking: Ranking, block_sizes: IndexArray, candidates: IndexArray, hits: HitRanks) -> FloatArray:
    """Return the weights that maximize the softmax likelihood of `hits` among `candidates`, with a Gaussian prior."""
    is_hit = hits.ranks != MISSING_INDEX
    hit_users = hits.user_indices[is_hit]
    targets = np.zeros(candidates.shape)
    targets[hit_users, hits.ranks[is_hit]] = 1 / np.bincount(hits.user_indices)[hit_users]
    user_indices = np.flatnonzero(targets.any(axis=1))
    targets = targets[user_indices]
    candidates = candidates[user_indices]

    block_count = len(block_sizes)
    block_mask = np.repeat(np.eye(block_count, dtype=np.float32), block_sizes, axis=0)  # (dimension, blocks)
    block_scores = np.zeros((*targets.shape, block_count))  # (users, candidates, blocks)
    for row, user_index in enumerate(user_indices):
        block_scores[row] = ranking.keys[candidates[row]] @ (ranking.queries[user_index, :, None] * block_mask)
    padding_logits = np.where(candidates == MISSING_INDEX, -1e9, 0)

    def compute_loss_and_gradient(weights: FloatArray) -> tuple[float, FloatArray]:
        log_probabilities = special.log_softmax(block_scores @ weights + padding_logits, axis=1)
        residuals = targets.sum(axis=1, keepdims=True) * np.exp(log_probabilities) - targets
        standardized = (weights - PRIOR_MEAN) / PRIOR_STD
        loss = standardized @ standardized / 2 - np.sum(targets * log_probabilities)
        gradient = standardized / PRIOR_STD + np.tensordot(residuals, block_scores, 2)
        return loss, gradient

    return optimize.minimize(compute_loss_and_gradient, PRIOR_MEAN, jac=True, bounds=[(0, None)] * block_count).x
