"""Limits on the number of keys of one group in a result. This module does not import numba."""

from typing import NamedTuple

from hvacf.data.arrays import IndexArray


class GroupLimits(NamedTuple):
    """Key i belongs to `groups[offsets[i]:offsets[i + 1]]`, and a result has at most `limits[g]` keys of group g."""

    offsets: IndexArray
    groups: IndexArray
    limits: IndexArray
