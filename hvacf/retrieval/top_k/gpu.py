"""Exact top-K in torch, for a GPU."""

import numpy as np
import torch

from hvacf.data.arrays import MISSING_INDEX, FloatArray, IndexArray
from hvacf.errors import HvacfError

MAX_SCORES_PER_CHUNK = 2**26  # 256 MB, because every Spark task on a host shares its GPU


def has_gpu() -> bool:
    """Return whether torch finds a CUDA device."""
    return torch.cuda.is_available()


def select_top_k(
    queries: FloatArray, keys: FloatArray, k: int, excluded_offsets: IndexArray, excluded_keys: IndexArray, device: str
) -> tuple[IndexArray, FloatArray]:
    """Return the indices and scores of the `k` best `keys` for each of `queries`, computed on `device`.

    Query i never gets `excluded_keys[excluded_offsets[i]:excluded_offsets[i + 1]]`.
    """
    if device == "cuda" and not has_gpu():
        raise HvacfError("ranking on cuda was asked for, but torch finds no GPU")
    query_tensor = torch.tensor(queries, device=device)
    key_tensor = torch.tensor(keys, device=device)
    excluded_rows = torch.tensor(np.repeat(np.arange(len(queries)), np.diff(excluded_offsets)), device=device)
    excluded_columns = torch.tensor(excluded_keys, device=device)
    chunk_size = max(MAX_SCORES_PER_CHUNK // len(keys), 1)
    index_chunks = []
    score_chunks = []
    for start in range(0, len(queries), chunk_size):
        scores = query_tensor[start : start + chunk_size] @ key_tensor.T
        exclusions = slice(excluded_offsets[start], excluded_offsets[start + len(scores)])
        scores[excluded_rows[exclusions] - start, excluded_columns[exclusions]] = -torch.inf
        top_scores, top_indices = scores.topk(min(k + 1, len(keys)))
        # topk orders ties arbitrarily, so a row with a tie, even between ranks k and k + 1, is sorted in full.
        tied_rows = (top_scores[:, 1:] == top_scores[:, :-1]).any(1).nonzero()[:, 0]
        top_indices[tied_rows] = scores[tied_rows].argsort(descending=True, stable=True)[:, : k + 1]
        top_indices = top_indices.masked_fill(top_scores == -torch.inf, MISSING_INDEX)
        index_chunks.append(top_indices.int()[:, :k])
        score_chunks.append(top_scores[:, :k])
    return torch.cat(index_chunks).cpu().numpy(), torch.cat(score_chunks).cpu().numpy()
