"""A coarse grid of the sky near a list of positions, which lets a match discard most rows of a far larger table."""

import numpy as np

from skysift.compiled import compile_inline, compile_kernel
from skysift.sky.positions import as_positions

MAX_MARGIN_DEG = 0.1
_ROW_COUNT, _COLUMN_COUNT = 1024, 1024


def build_coverage(ra: np.ndarray, dec: np.ndarray, margin_deg: float) -> np.ndarray:
    """Return the grid whose true cells hold every position within `margin_deg` of one of these."""
    grid = np.zeros((_ROW_COUNT + 1, _COLUMN_COUNT), bool)
    ra_margins = 1.01 * margin_deg / np.cos(np.radians(np.minimum(np.abs(dec) + margin_deg, 90)))
    _mark_cells(*as_positions(ra, dec), np.where(ra_margins < 10, ra_margins, 180.0), margin_deg, grid)
    return grid


def find_covered_rows(grid: np.ndarray, ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
    """A missing position, which is NaN, is not covered."""
    mask = np.empty(len(ra), bool)
    _look_up_cells(*as_positions(ra, dec), grid, mask)
    return mask


@compile_inline
def _find_row(dec: float) -> int:
    return min(max(int((dec + 90) * (_ROW_COUNT / 180)), 0), _ROW_COUNT)


@compile_inline
def _find_column(ra: float) -> int:
    return int((ra + 720) * (_COLUMN_COUNT / 360))


@compile_kernel
def _mark_cells(ra: np.ndarray, dec: np.ndarray, ra_margins: np.ndarray, margin: float, grid: np.ndarray) -> None:
    for i in range(len(ra)):
        for row in range(_find_row(dec[i] - margin), _find_row(dec[i] + margin) + 1):
            for column in range(_find_column(ra[i] - ra_margins[i]), _find_column(ra[i] + ra_margins[i]) + 1):
                grid[row, column & (_COLUMN_COUNT - 1)] = True


@compile_kernel
def _look_up_cells(ra: np.ndarray, dec: np.ndarray, grid: np.ndarray, mask: np.ndarray) -> None:
    for i in range(len(ra)):
        mask[i] = (
            ra[i] == ra[i] and dec[i] == dec[i] and grid[_find_row(dec[i]), _find_column(ra[i]) & (_COLUMN_COUNT - 1)]
        )
