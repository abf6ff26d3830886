"""The k-d trees of the crowded cells in a match, on unit vectors.

A node is a range of rows, which is split in half until it has at most `_LEAF_ROWS`. Its bounding box is stored at its
middle index divided by `ROWS_PER_NODE`. A stack holds (start, stop, whether the range is below a root).
"""

import math

import numpy as np

from skysift.compiled import compile_inline, compile_kernel

MAX_UNSORTED_ROWS = 48
"""Fewer rows are scanned faster than a tree is built."""
ROWS_PER_NODE = 8
STACK_SIZE = 96
_LEAF_ROWS = 2 * ROWS_PER_NODE
_RADIANS_PER_DEGREE = math.pi / 180
_VECTOR_ERROR = 1e-15


@compile_inline
def to_unit_vector(ra: float, dec: float) -> tuple[float, float, float]:
    ra, dec = ra * _RADIANS_PER_DEGREE, dec * _RADIANS_PER_DEGREE
    return math.cos(dec) * math.cos(ra), math.cos(dec) * math.sin(ra), math.sin(dec)


@compile_inline
def is_preferred(index: int, other: int, rank: np.ndarray) -> bool:
    return rank[index] < rank[other] if len(rank) and rank[index] != rank[other] else index < other


@compile_inline
def _swap_rows(rows: np.ndarray, first: int, second: int) -> None:
    for column in range(6):
        rows[first, column], rows[second, column] = rows[second, column], rows[first, column]


@compile_kernel
def build_tree(rows: np.ndarray, start: int, stop: int, rank: np.ndarray, boxes: np.ndarray, stack: np.ndarray) -> None:
    """Reorder `rows[start:stop]`, whose columns are ra, dec, row index, x, y and z, and fill the last three.

    A node of identical positions is not split. It begins with its preferred row, and its box has zero size. No other
    box has.
    """
    for i in range(start, stop):
        rows[i, 3], rows[i, 4], rows[i, 5] = to_unit_vector(rows[i, 0], rows[i, 1])
    stack[0, 0], stack[0, 1], depth = start, stop, 1
    while depth:
        depth -= 1
        low, high = stack[depth, 0], stack[depth, 1]
        middle, axis, preferred = (low + high) // 2, 0, low
        node = middle // ROWS_PER_NODE
        for i in range(low, high):
            if rows[i, 0] != rows[low, 0] or rows[i, 1] != rows[low, 1]:
                preferred = -1
                break
            preferred = i if is_preferred(int(rows[i, 2]), int(rows[preferred, 2]), rank) else preferred
        padding = _VECTOR_ERROR if preferred < 0 else 0.0
        for k in range(3):
            minimum, maximum = 1.0, -1.0
            for i in range(low, high):
                minimum, maximum = min(minimum, rows[i, 3 + k]), max(maximum, rows[i, 3 + k])
            boxes[node, k], boxes[node, 3 + k] = minimum - padding, maximum + padding
            axis = k if boxes[node, 3 + k] - boxes[node, k] > boxes[node, 3 + axis] - boxes[node, axis] else axis
        if preferred >= 0:
            _swap_rows(rows, low, preferred)
            continue
        # Hoare's selection moves the median to `middle`.
        left, right = low, high - 1
        while left < right:
            pivot, i, j = rows[middle, 3 + axis], left, right
            while i <= j:
                while rows[i, 3 + axis] < pivot:
                    i += 1
                while rows[j, 3 + axis] > pivot:
                    j -= 1
                if i <= j:
                    _swap_rows(rows, i, j)
                    i, j = i + 1, j - 1
            left, right = i if j < middle else left, j if middle < i else right
        for first, last in ((low, middle), (middle, high)):
            stack[depth, 0], stack[depth, 1] = first, last
            depth += last - first > _LEAF_ROWS


@compile_inline
def _measure_squared_distance(boxes: np.ndarray, start: int, stop: int, x: float, y: float, z: float) -> float:
    node, total = (start + stop) // 2 // ROWS_PER_NODE, 0.0
    for axis, value in enumerate((x, y, z)):
        total += max(boxes[node, axis] - value, value - boxes[node, 3 + axis], 0.0) ** 2
    return total


@compile_inline
def descend_tree(
    boxes: np.ndarray, stack: np.ndarray, depth: int, x: float, y: float, z: float, limit: float, is_nearest: bool
) -> tuple[int, int, int]:
    """Follow the nearer halves from the node at `stack[depth]`, and push the others. Return the new depth, and a range
    of rows that may lie within `limit` degrees."""
    start, stop = stack[depth, 0], stack[depth, 1]
    half_angle = limit * (_RADIANS_PER_DEGREE / 2)
    # The series is an upper limit on the chord.
    chord = 2 * half_angle * (1 + 1e-12 - half_angle**2 * (1 / 6 - half_angle**2 / 120)) + 4 * _VECTOR_ERROR
    while stop - start > _LEAF_ROWS:
        if _measure_squared_distance(boxes, start, stop, x, y, z) > chord * chord:
            return depth, start, start
        middle = (start + stop) // 2
        node = middle // ROWS_PER_NODE
        if boxes[node, 0] == boxes[node, 3]:
            return depth, start, start + 1 if is_nearest else stop
        is_upper_nearer = middle - start > _LEAF_ROWS and (
            _measure_squared_distance(boxes, middle, stop, x, y, z)
            < _measure_squared_distance(boxes, start, middle, x, y, z)
        )
        stack[depth, 0], stack[depth, 1] = (start, middle) if is_upper_nearer else (middle, stop)
        stack[depth, 2] = 1
        start, stop = (middle, stop) if is_upper_nearer else (start, middle)
        depth += 1
    return depth, start, stop
