"""Array type aliases, and index operations on numpy and Arrow arrays."""

from bisect import bisect_left
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]
IndexArray = NDArray[np.signedinteger[Any]]
BoolArray = NDArray[np.bool_]
ArrayDict = dict[str, NDArray[Any]]

MISSING_INDEX = -1


def find_indices(ids: pa.Array, known_ids: pa.Array) -> IndexArray:
    """Return the index of each of `ids` in `known_ids`, or MISSING_INDEX."""
    if 16 * len(ids) >= len(known_ids):
        return np.asarray(pc.index_in(ids, value_set=known_ids).fill_null(MISSING_INDEX))
    # Build the hash table from the much shorter array.
    matched_indices = np.flatnonzero(pc.is_in(known_ids, value_set=ids))
    indices_in_matches = pc.index_in(ids, value_set=known_ids.take(matched_indices)).fill_null(MISSING_INDEX)
    return np.append(matched_indices, MISSING_INDEX)[indices_in_matches]


def find_sorted_index(target_id: str, sorted_ids: pa.Array) -> int:
    """Return the index of `target_id` in `sorted_ids` by binary search, or MISSING_INDEX."""
    index = bisect_left(sorted_ids, target_id, key=lambda scalar: scalar.as_py())
    if index < len(sorted_ids) and sorted_ids[index].as_py() == target_id:
        return index
    return MISSING_INDEX


def take_or_zeros(values: NDArray[Any], indices: IndexArray) -> NDArray[Any]:
    """Return `values[indices]`, with zeros where an index is MISSING_INDEX."""
    result = np.zeros((len(indices), *values.shape[1:]), values.dtype)
    is_present = indices != MISSING_INDEX
    result[is_present] = values[indices[is_present]]
    return result


def take_or_null(values: pa.Array, indices: IndexArray) -> pa.Array:
    """Return `values[indices]`, with null where an index is MISSING_INDEX."""
    return values.take(pa.array(indices, mask=indices == MISSING_INDEX))


def compute_offsets(lengths: IndexArray) -> IndexArray:
    """Return the start of each consecutive segment with the given `lengths`, followed by the end of the last."""
    return np.concatenate([[0], np.cumsum(lengths)])


def enumerate_segments(lengths: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Return, for each element of consecutive segments with the given `lengths`, its segment and its index in it."""
    segment_indices = np.repeat(np.arange(len(lengths)), lengths)
    indices_in_segment = np.arange(len(segment_indices)) - compute_offsets(lengths)[segment_indices]
    return segment_indices, indices_in_segment


def sort_unique_ids(*id_arrays: pa.Array) -> pa.Array:
    """Return the distinct strings of all `id_arrays`, sorted."""
    return pc.unique(pa.chunked_array(id_arrays, pa.string())).sort()
