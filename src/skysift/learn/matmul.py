"""A float32 matrix product in which a column's result is bitwise independent of its index.

BLAS sums edge tiles in a different order from interior tiles, and the order depends on the build and the
thread count. Here every element is the same sequence of multiply-adds, from the first term to the last.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from skysift.compiled import compile_kernel, compile_subroutine

# Twelve accumulators, three input vectors and one weight fill the sixteen registers of the smallest target.
_TILE_ROWS, _TILE_VECTORS = 4, 3
_MAX_LANES = 16
TILE_WIDTH = _TILE_VECTORS * _MAX_LANES
"""A column count that is a multiple of the tile width on every target."""


@compile_kernel
def create_padded_zeros(row_count: int, column_count: int) -> np.ndarray:
    """Allocate a `compute_matmul` operand: padded to `TILE_WIDTH`, and aligned so no load spans two cache lines."""
    width = -(-column_count // TILE_WIDTH) * TILE_WIDTH
    buffer = np.zeros(row_count * width + _MAX_LANES, np.float32)
    start = -(np.int64(buffer.ctypes.data) // 4) % _MAX_LANES
    return buffer[start : start + row_count * width].reshape(row_count, width)


@compile_subroutine
def compute_matmul(left: np.ndarray, right: np.ndarray, out: np.ndarray, column_count: int) -> None:
    """Set out = left · right, in at least the first `column_count` columns.

    `left` may have any strides. `right` and `out` are row slices of arrays from `create_padded_zeros`.
    """
    column = 0
    while column < column_count:
        width = 0
        for first_row in range(0, len(left), _TILE_ROWS):
            width = _compute_tile(left, right, out, first_row, column)
        column += width or column_count


def _infer_view_signature(typing_context: Any, values: Any, row_count: Any, column_count: Any) -> Any:
    """View the start of contiguous `values` as a matrix, unchecked. Loading a kernel that calls `reshape` instead
    imports all of Numba's array functions, which is a twentieth of a small job."""
    if values.layout != "C":
        return None
    return values.copy(ndim=2)(values, numba.intp, numba.intp), _generate_view


view_as_matrix: Any = intrinsic(_infer_view_signature)


def _generate_view(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    values = context.make_array(signature.args[0])(context, builder, arguments[0])
    matrix = context.make_array(signature.return_type)(context, builder)
    strides = [builder.mul(arguments[2], values.itemsize), values.itemsize]
    context.populate_array(
        matrix, data=values.data, shape=arguments[1:], strides=strides, itemsize=values.itemsize, meminfo=None
    )
    return matrix._getvalue()


def _get_lane_count(context: Any) -> int:
    """Return the number of float32 lanes in a vector register. It affects the speed, but not the result."""
    features = context.codegen().magic_tuple()[2].split(",")
    return _MAX_LANES if "+avx512f" in features else 8 if "+avx" in features else 4


def _infer_tile_signature(typing_context: Any, left: Any, right: Any, out: Any, first_row: Any, column: Any) -> Any:
    """Fill the tile of `out` at (first_row, column), accumulating in registers, and return its width."""
    if any(array.dtype != numba.float32 for array in (left, right, out)) or {right.layout, out.layout} != {"C"}:
        return None
    return numba.intp(left, right, out, numba.intp, numba.intp), _generate_tile


_compute_tile: Any = intrinsic(_infer_tile_signature)


def _generate_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    lane_count = _get_lane_count(context)
    vector_type = ir.VectorType(ir.FloatType(), lane_count)
    function_type = ir.FunctionType(vector_type, [vector_type] * 3)
    multiply_add = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.fmuladd.v{lane_count}f32")
    left, right, out = (
        (array_type, context.make_array(array_type)(context, builder, array))
        for array_type, array in zip(signature.args, arguments[:3], strict=False)
    )
    first_row, column = arguments[3:]
    index_type = first_row.type
    height, depth = cgutils.unpack_tuple(builder, left[1].shape)

    def get_pointer(array: tuple, row: Any, column: Any, pointee: Any) -> Any:
        pointer = cgutils.get_item_pointer(context, builder, array[0], array[1], [row, column])
        return builder.bitcast(pointer, pointee.as_pointer())

    def broadcast_scalar(value: Any) -> Any:
        first = builder.insert_element(vector_type(None), value, cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, lane_count)(None))

    # Row indices beyond `height` are replaced by `first_row`, so edge tiles need no separate code path.
    rows = [builder.add(first_row, index_type(r)) for r in range(_TILE_ROWS)]
    rows = [builder.select(builder.icmp_signed("<", r, height), r, first_row) for r in rows]
    columns = [builder.add(column, index_type(v * lane_count)) for v in range(_TILE_VECTORS)]
    accumulators = [[cgutils.alloca_once_value(builder, vector_type(None)) for _ in columns] for _ in rows]
    with cgutils.for_range(builder, depth) as loop:
        inputs = [builder.load(get_pointer(right, loop.index, c, vector_type), align=4) for c in columns]
        for r, row_accumulators in zip(rows, accumulators, strict=True):
            weight = broadcast_scalar(builder.load(get_pointer(left, r, loop.index, vector_type.element)))
            for values, accumulator in zip(inputs, row_accumulators, strict=True):
                builder.store(builder.call(multiply_add, [weight, values, builder.load(accumulator)]), accumulator)
    for r, row_accumulators in zip(rows, accumulators, strict=True):
        for c, accumulator in zip(columns, row_accumulators, strict=True):
            builder.store(builder.load(accumulator), get_pointer(out, r, c, vector_type), align=4)
    return index_type(_TILE_VECTORS * lane_count)
