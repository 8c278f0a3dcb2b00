"""The CPU kernel of top-K: blocks of dot products that stay in vector registers.

A BLAS product would write every score to memory for a second pass to read, and its rounding depends on a row's
index in the batch. Here a score does not depend on the other queries of the batch.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from hvacf.data.arrays import FloatArray, IndexArray
from hvacf.retrieval.top_k import heap

# A block is KEYS_PER_BLOCK keys by LANE_COUNT queries: twelve vector registers, enough to saturate the FMA units.
KEYS_PER_BLOCK = 6
LANE_COUNT = 32 if binding.get_host_cpu_features().get("avx512f") else 16


def pack_panels(queries: NDArray[Any]) -> NDArray[Any]:
    """Return `queries`, padded with zero rows, as an array of shape (panels, dimension, LANE_COUNT)."""
    padded = np.pad(queries, ((0, -len(queries) % LANE_COUNT), (0, 0)))
    panel_count = len(padded) // LANE_COUNT
    return np.ascontiguousarray(padded.reshape(panel_count, LANE_COUNT, -1).transpose(0, 2, 1))


def _multiply_add_floats(builder: Any, left: Any, right: Any, accumulator: Any) -> Any:
    """Emit `left` * `right` + `accumulator` on float32 vectors."""
    signature = ir.FunctionType(accumulator.type, [accumulator.type] * 3)
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.fmuladd.v{LANE_COUNT}f32")
    return builder.call(function, [left, right, accumulator])


def _multiply_add_pairs(builder: Any, left: Any, right: Any, accumulator: Any) -> Any:
    """Emit the same on int16 pairs, in the form that LLVM compiles to one instruction, such as x86's pmaddwd."""
    value_count = 2 * LANE_COUNT
    int16_vector = ir.VectorType(ir.IntType(16), value_count)
    int32_vector = ir.VectorType(ir.IntType(32), value_count)
    left_values = builder.sext(builder.bitcast(left, int16_vector), int32_vector)
    right_values = builder.sext(builder.bitcast(right, int16_vector), int32_vector)
    products = builder.mul(left_values, right_values)
    even_indices = ir.Constant(accumulator.type, list(range(0, value_count, 2)))
    odd_indices = ir.Constant(accumulator.type, list(range(1, value_count, 2)))
    even_products = builder.shuffle_vector(products, products, even_indices)
    odd_products = builder.shuffle_vector(products, products, odd_indices)
    return builder.add(accumulator, builder.add(even_products, odd_products))


def _generate_score_block(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the body of `_score_block` in LLVM's vector types, because numba vectorizes only innermost loops."""
    constant = cgutils.intp_t

    def get_array(argument_index: int) -> Any:
        return context.make_array(signature.args[argument_index])(context, builder, arguments[argument_index])

    keys = get_array(0)
    first_key = arguments[1]
    panels = get_array(2)
    panel = arguments[3]
    thresholds = get_array(4)
    block = get_array(5)
    key_count, dimension = cgutils.unpack_tuple(builder, keys.shape)

    is_quantized = signature.args[0].dtype == types.int32
    multiply_add = _multiply_add_pairs if is_quantized else _multiply_add_floats
    float_vector = ir.VectorType(ir.FloatType(), LANE_COUNT)
    int_vector = ir.VectorType(ir.IntType(32), LANE_COUNT)
    zeros = ir.Constant(int_vector if is_quantized else float_vector, None)

    def get_lanes_pointer(array: Any, row: Any) -> Any:
        start = builder.gep(array.data, [builder.mul(row, constant(LANE_COUNT))])
        return builder.bitcast(start, ir.VectorType(array.data.type.pointee, LANE_COUNT).as_pointer())

    def get_key_pointer(key: Any) -> Any:
        last_key = builder.sub(key_count, constant(1))
        clamped_key = builder.select(builder.icmp_signed("<", key, key_count), key, last_key)
        return builder.gep(keys.data, [builder.mul(clamped_key, dimension)])

    def broadcast_value(value: Any) -> Any:
        in_first_lane = builder.insert_element(zeros, value, constant(0))
        return builder.shuffle_vector(in_first_lane, zeros, ir.Constant(int_vector, None))

    key_pointers = [get_key_pointer(builder.add(first_key, constant(row))) for row in range(KEYS_PER_BLOCK)]
    accumulators = [cgutils.alloca_once_value(builder, zeros) for _ in key_pointers]
    with cgutils.for_range(builder, dimension) as column:
        panel_row = builder.add(builder.mul(panel, dimension), column.index)
        query_values = builder.load(get_lanes_pointer(panels, panel_row), align=4)
        for key_pointer, accumulator in zip(key_pointers, accumulators, strict=True):
            key_values = broadcast_value(builder.load(builder.gep(key_pointer, [column.index])))
            builder.store(multiply_add(builder, key_values, query_values, builder.load(accumulator)), accumulator)

    panel_thresholds = builder.load(get_lanes_pointer(thresholds, panel), align=4)
    lane_mask = ir.Constant(ir.VectorType(ir.IntType(1), LANE_COUNT), None)
    for row, accumulator in enumerate(accumulators):
        scores = builder.load(accumulator)
        if is_quantized:
            scores = builder.sitofp(scores, float_vector)
        builder.store(scores, get_lanes_pointer(block, constant(row)), align=4)
        lane_mask = builder.or_(lane_mask, builder.fcmp_ordered(">", scores, panel_thresholds))
    return builder.zext(builder.bitcast(lane_mask, ir.IntType(LANE_COUNT)), ir.IntType(64))


@intrinsic
def _score_block(_: Any, keys: Any, first_key: Any, panels: Any, panel: Any, thresholds: Any, block: Any) -> Any:
    """Set `block[row, lane]` to `keys[first_key + row]` · `panels[panel, :, lane]`, repeating the last key if needed.

    Return a bit mask of the lanes in which a score exceeds `thresholds[panel, lane]`.
    The values are float32, or pairs of int16 in an int32.
    """
    return types.int64(keys, types.intp, panels, types.intp, thresholds, block), _generate_score_block


@njit(cache=True, nogil=True)
def fill_heaps(
    panels: NDArray[Any], keys: NDArray[Any], excluded_offsets: IndexArray, excluded_keys: IndexArray, heaps: IndexArray
) -> None:
    """Fill row i of `heaps` with the best `keys` for query i of `panels`, in one pass over `keys`.

    The exclusions are a CSR matrix with ascending columns. Only a score above its heap's minimum is examined.
    """
    thresholds = np.full((len(panels), LANE_COUNT), np.inf, np.float32)
    thresholds.reshape(-1)[: len(heaps)] = -np.inf  # padding lanes keep a threshold that no score exceeds
    cursors = excluded_offsets[: len(heaps)].copy()
    block = np.empty((KEYS_PER_BLOCK, LANE_COUNT), np.float32)
    for first_key in range(0, len(keys), KEYS_PER_BLOCK):
        for panel in range(len(panels)):
            lane_mask = _score_block(keys, first_key, panels, panel, thresholds, block)
            while lane_mask:
                lane = trailing_zeros(lane_mask)
                lane_mask &= lane_mask - 1
                query = panel * LANE_COUNT + lane
                for key in range(first_key, min(first_key + KEYS_PER_BLOCK, len(keys))):
                    score = block[key - first_key, lane]
                    if score <= thresholds[panel, lane]:
                        continue
                    while cursors[query] < excluded_offsets[query + 1] and excluded_keys[cursors[query]] < key:
                        cursors[query] += 1
                    if cursors[query] == excluded_offsets[query + 1] or excluded_keys[cursors[query]] != key:
                        thresholds[panel, lane] = heap.replace_minimum(heaps, query, heap.pack_entry(score, key))


@njit(cache=True, nogil=True)
def _fill_scores(panels: FloatArray, keys: FloatArray, scores: FloatArray) -> None:
    thresholds = np.zeros((len(panels), LANE_COUNT), np.float32)
    block = np.empty((KEYS_PER_BLOCK, LANE_COUNT), np.float32)
    for first_key in range(0, len(keys), KEYS_PER_BLOCK):
        for panel in range(len(panels)):
            _score_block(keys, first_key, panels, panel, thresholds, block)
            for lane in range(min(LANE_COUNT, len(scores) - panel * LANE_COUNT)):
                for row in range(min(KEYS_PER_BLOCK, len(keys) - first_key)):
                    scores[panel * LANE_COUNT + lane, first_key + row] = block[row, lane]


def compute_all_scores(queries: FloatArray, keys: FloatArray) -> FloatArray:
    """Return `queries @ keys.T`, rounded exactly as `top_k` rounds it. Both must be C-ordered float32."""
    scores = np.empty((len(queries), len(keys)), np.float32)
    _fill_scores(pack_panels(queries), keys, scores)
    return scores
