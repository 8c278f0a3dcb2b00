"""Negative sampling (eq. 1): for each interaction, a uniform draw from the items that its user has not seen."""

import numpy as np

from hvacf.data.arrays import MISSING_INDEX, IndexArray, enumerate_segments
from hvacf.data.hashing import NEGATIVE_STREAM, hash_to_range
from hvacf.data.interactions import InteractionMatrix


def sample_negatives(
    interactions: InteractionMatrix, user_indices: IndexArray, item_count: int, seed: int, epoch: int
) -> IndexArray:
    """Return an item index below `item_count` for each of `interactions`, or MISSING_INDEX if its user saw every item.

    `user_indices` has the global index of each row. A draw is a hash of `seed`, `epoch`, that index and the positive
    item, so it does not depend on which other users are sampled in the same call.
    """
    rows, indices_in_row = enumerate_segments(interactions.lengths)
    unseen_counts = item_count - interactions.lengths[rows]
    key = (NEGATIVE_STREAM, seed, epoch, user_indices[rows], interactions.item_indices)
    unseen_ranks = hash_to_range(np.maximum(unseen_counts, 1), *key)
    # The nth unseen item is n plus the number of seen items that have at most n unseen items before them.
    row_bases = rows * item_count
    unseen_before = row_bases + interactions.item_indices - indices_in_row
    skipped_counts = np.searchsorted(unseen_before, row_bases + unseen_ranks, "right") - interactions.offsets[rows]
    return np.where(unseen_counts > 0, unseen_ranks + skipped_counts, MISSING_INDEX)
