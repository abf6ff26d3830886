"""The local density of a catalogue, from its counts in HEALPix pixels.

It is the mean number of other sources in a source's pixel, over the pixel's area. Pixels beyond the catalogue's edge
hold no source, so they do not lower it, and no footprint is needed.
"""

from dataclasses import dataclass

import numpy as np

from skysift.sky.healpix import SKY_DEG2, compute_nested_pixels, compute_pixel_area

_FINEST_ORDER = 16
_MAX_PIXEL_COUNT = 4_000_000
_WINDOW_SOURCE_COUNT = 150
"""A position's window is the smallest pixel around it that holds this many sources."""
_MIN_NEIGHBOUR_COUNT = 4
"""Within the window, the smallest pixels are used in which a source has this many neighbours."""


@dataclass(frozen=True)
class PixelCounts:
    """The occupied nested `pixels`, sorted."""

    order: int
    pixels: np.ndarray
    counts: np.ndarray

    @staticmethod
    def count_positions(ra: np.ndarray, dec: np.ndarray) -> "PixelCounts":
        pixels = compute_nested_pixels(ra, dec, _FINEST_ORDER)
        return PixelCounts(_FINEST_ORDER, *np.unique(pixels[pixels >= 0], return_counts=True))

    def reduce_order(self, order: int) -> "PixelCounts":
        if order == self.order or not len(self.pixels):
            return PixelCounts(order, self.pixels, self.counts)
        return _merge_runs(order, self.pixels >> 2 * (self.order - order), self.counts)

    def __add__(self, other: "PixelCounts") -> "PixelCounts":
        """The sum is coarsened as needed to bound its size."""
        first, second = (item.reduce_order(min(self.order, other.order)) for item in (self, other))
        pixels, counts = np.append(first.pixels, second.pixels), np.append(first.counts, second.counts)
        if not len(pixels):
            return first
        indices = np.argsort(pixels, kind="stable")
        total = _merge_runs(first.order, pixels[indices], counts[indices])
        while len(total.pixels) > _MAX_PIXEL_COUNT:
            total = total.reduce_order(total.order - 1)
        return total


def _merge_runs(order: int, pixels: np.ndarray, counts: np.ndarray) -> PixelCounts:
    ends = np.flatnonzero(np.append(pixels[1:] != pixels[:-1], True))
    return PixelCounts(order, pixels[ends], np.diff(np.cumsum(counts)[ends], prepend=0))


@dataclass(frozen=True)
class DensityMap:
    """For each order from 0: the occupied `pixels`, and the cumulative sums of their n and n (n − 1)."""

    pixels: list[np.ndarray]
    sums: list[np.ndarray]

    def evaluate(self, ra: np.ndarray, dec: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sources per arcsec², and whether each position seems to be inside the catalogue's footprint."""
        finest = len(self.pixels) - 1
        queries, inverse = np.unique(compute_nested_pixels(ra, dec, finest).clip(0), return_inverse=True)
        windows, cells = np.zeros((2, len(queries)), np.int64)
        for order in range(1, finest + 1):
            indices = np.flatnonzero(windows == order - 1)
            windows[indices[self._sum_pixels(queries[indices], order, order)[0] >= _WINDOW_SOURCE_COUNT]] = order
        densities = np.full(len(queries), max(self.sums[0][0, -1], 1) / SKY_DEG2)
        indices = np.arange(len(queries))
        for order in range(finest + 1):
            active = indices[windows[indices] <= order]
            counts, pair_counts = self._sum_pixels(queries[active], windows[active], order)
            is_used = pair_counts > _MIN_NEIGHBOUR_COUNT * counts
            densities[active[is_used]] = pair_counts[is_used] / counts[is_used] / compute_pixel_area(order)
            cells[active[is_used]] = order
            indices = np.setdiff1d(indices, active[~is_used], assume_unique=True)
        is_covered = np.zeros(len(queries), bool)
        for order in np.unique(cells):
            indices = np.flatnonzero(cells == order)
            is_covered[indices] = self._sum_pixels(queries[indices], order, order)[0] > 0
        return densities[inverse] / 3600**2, is_covered[inverse]

    def _sum_pixels(self, queries: np.ndarray, window_orders: np.ndarray | int, order: int) -> np.ndarray:
        """Return both sums over the pixels of `order` inside the pixel of `window_orders` around each query."""
        windows, shifts = queries >> 2 * (len(self.pixels) - 1 - window_orders), 2 * (order - window_orders)
        starts, stops = (np.searchsorted(self.pixels[order], (windows + offset) << shifts) for offset in (0, 1))
        return self.sums[order][:, stops] - self.sums[order][:, starts]


def build_density_map(counts: PixelCounts) -> DensityMap:
    levels = [counts]
    while levels[0].order:
        levels.insert(0, levels[0].reduce_order(levels[0].order - 1))
    # An order in which hardly any two sources share a pixel is never used.
    levels = levels[:1] + [level for level in levels[1:] if level.counts.max(initial=0) > 2]
    sums = [np.cumsum([np.append(0, n), np.append(0, n * (n - 1))], axis=1) for n in (level.counts for level in levels)]
    return DensityMap([level.pixels for level in levels], sums)
