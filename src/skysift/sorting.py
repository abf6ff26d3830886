"""Sorting and searching for millions of values among few keys, several times faster than NumPy's general routines."""

import numpy as np

from skysift.compiled import as_readonly, compile_loop

_SEARCH_BLOCK_ROWS = 256


def sort_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable order of small non-negative integers, and the offset of each from 0 to the maximum plus 1."""
    order, offsets = np.empty(len(keys), np.uint32), np.zeros(int(keys.max(initial=0)) + 3, np.uint32)
    _sort_by_counting(as_readonly(keys, np.uint32), offsets, order)
    return order, offsets[:-1]


@compile_loop
def _sort_by_counting(keys: np.ndarray, offsets: np.ndarray, order: np.ndarray) -> None:
    counts, next_slots = offsets[2:], offsets[1:]
    for key in keys:
        counts[key] += 1
    for key in range(1, len(counts)):
        counts[key] += counts[key - 1]
    for row in range(len(keys)):
        order[next_slots[keys[row]]] = row
        next_slots[keys[row]] += 1


def find_upper_bounds(bounds: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the index of the first of the ascending `bounds` that is not below each value, or of the last."""
    indices = np.zeros(len(values), np.uint32)
    _search_bounds(as_readonly(bounds, bounds.dtype.type), as_readonly(values, bounds.dtype.type), indices)
    return indices


@compile_loop
def _search_bounds(bounds: np.ndarray, values: np.ndarray, indices: np.ndarray) -> None:
    """The binary searches of a block advance together, without branches."""
    for start in range(0, len(values), _SEARCH_BLOCK_ROWS):
        block, found, remaining = values[start : start + _SEARCH_BLOCK_ROWS], indices[start:], len(bounds)
        while remaining > 1:
            half = np.uint32(remaining // 2)
            for row in range(len(block)):
                found[row] += half * (bounds[np.uint32(found[row] + half - 1)] < block[row])
            remaining -= remaining // 2
