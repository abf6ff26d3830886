"""The HEALPix pixels that a mask covers, wholly or in part."""

from dataclasses import dataclass

import numpy as np

from skysift.archives.regions import MAX_ORDER, Region
from skysift.sky.healpix import compute_pixel_area, compute_pixel_centres

_MAX_GRID_ORDER, _MAX_PIXEL_COUNT = 9, 800_000


@dataclass(frozen=True)
class MaskedGrid:
    """`pixels` are nested and equatorial. `ranges` are the mask's order-29 pixels, and `offsets` the number of those
    before each range. `starts` and `sizes` give each pixel's span in that numbering."""

    order: int
    pixels: np.ndarray
    ranges: np.ndarray
    offsets: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray

    @property
    def coverage(self) -> np.ndarray:
        """The fraction of each pixel that is inside the mask."""
        return self.sizes / 4 ** (MAX_ORDER - self.order)

    def draw_positions(self, indices: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return a uniformly random position inside the mask for each of `indices` into `pixels`."""
        numbers = self.starts[indices] + rng.integers(self.sizes[indices])
        range_indices = np.searchsorted(self.offsets, numbers, side="right") - 1
        return compute_pixel_centres(self.ranges[range_indices, 0] + numbers - self.offsets[range_indices], MAX_ORDER)

    def group_pixels(self, max_count: int) -> tuple[int, np.ndarray, np.ndarray]:
        """Return the highest order with at most `max_count` covered pixels, those, and each pixel's index in them."""
        order = self.order
        while order and np.count_nonzero(np.diff(self.pixels >> 2 * (self.order - order))) >= max_count:
            order -= 1
        return order, *np.unique(self.pixels >> 2 * (self.order - order), return_inverse=True)


def build_grid(mask: Region) -> MaskedGrid:
    ranges, order = mask.coverage, _MAX_GRID_ORDER
    order -= mask.area_deg2 > _MAX_PIXEL_COUNT * compute_pixel_area(order)
    offsets = np.append(0, np.cumsum(ranges[:, 1] - ranges[:, 0]))
    edges = np.arange((12 << 2 * order) + 1) << 2 * (MAX_ORDER - order)
    indices = (np.searchsorted(ranges[:, 0], edges, side="right") - 1).clip(0)
    numbers = offsets[indices] + (np.minimum(edges, ranges[indices, 1]) - ranges[indices, 0]).clip(0)
    pixels = np.flatnonzero(sizes := np.diff(numbers))
    return MaskedGrid(order, pixels, ranges, offsets, numbers[pixels], sizes[pixels])
