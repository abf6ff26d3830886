"""Counts and summed probabilities on HEALPix pixels in Galactic coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np

from skysift.compiled import compile_loop
from skysift.config.output_columns import get_probability_column
from skysift.sky.healpix import SKY_DEG2, compute_nested_pixels, compute_pixel_area, compute_pixel_centres
from skysift.sky.positions import to_unit_vectors

SKY_ORDER = 6
"""Pixels 0.92° wide, which is the resolution of a page's all-sky figure."""
_SKY_PIXEL_COUNT = 12 << 2 * SKY_ORDER
_MAX_PIXEL_COUNT = 100_000
_MAX_FIELD_RADIUS_DEG = 30.0
_MAX_FIELD_DEG2 = SKY_DEG2 * np.sin(np.radians(_MAX_FIELD_RADIUS_DEG / 2)) ** 2


@dataclass(frozen=True)
class SkyField:
    """A circle on the sky, in Galactic degrees."""

    glon: float
    glat: float
    radius: float


@dataclass(frozen=True)
class SkyMap:
    """The occupied `pixels`, as sorted nested indices. `sums` has a row for each, with the columns: count of
    unclassified rows, count of each class, and summed probability of each class."""

    order: int
    pixels: np.ndarray
    sums: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        """Shape (classes, pixels)."""
        return self.sums.T[1 : 1 + self.sums.shape[1] // 2]

    @property
    def row_counts(self) -> np.ndarray:
        return self.sums[:, 0] + self.counts.sum(axis=0)

    @property
    def mean_probabilities(self) -> np.ndarray:
        """Shape (classes, pixels). NaN where a pixel has no classified row."""
        classified = self.counts.sum(axis=0)
        return self.sums.T[1 + len(self.counts) :] / np.where(classified > 0, classified, np.nan)

    def __add__(self, other: "SkyMap") -> "SkyMap":
        """The sum has the order of `SkyGrid.create_within` for the pixels of both."""
        parents = np.union1d(*(item.pixels >> 2 * (item.order - SKY_ORDER) for item in (self, other)))
        order = SKY_ORDER + SkyGrid.create_within(parents).splits
        pixels = np.concatenate([item.pixels >> 2 * (item.order - order) for item in (self, other)])
        pixels, indices = np.unique(pixels, return_inverse=True)
        columns = [np.bincount(indices, values) for values in np.vstack([self.sums, other.sums]).T]
        return SkyMap(order, pixels, np.stack(columns, axis=1))

    def reduce_order(self) -> "SkyMap":
        pixels, starts = np.unique(self.pixels >> 2, return_index=True)
        return SkyMap(self.order - 1, pixels, np.add.reduceat(self.sums, starts))

    def reduce_to_density(self, rows_per_pixel: float, min_order: int, min_pixel_count: int) -> "SkyMap":
        """Reduce the order until the mean row count of the occupied pixels reaches `rows_per_pixel`."""
        if self.order <= min_order or self.row_counts.mean() >= rows_per_pixel:
            return self
        coarser = self.reduce_order()
        is_too_coarse = len(coarser.pixels) < min(min_pixel_count, self.row_counts.sum() / 2)
        return self if is_too_coarse else coarser.reduce_to_density(rows_per_pixel, min_order, min_pixel_count)

    def find_indices(self, requested: np.ndarray) -> np.ndarray:
        """Return the index in `pixels` of each of `requested`, or −1."""
        indices = np.minimum(np.searchsorted(self.pixels, requested), len(self.pixels) - 1)
        return np.where(self.pixels[indices] == requested, indices, -1)


def find_field(pixels: np.ndarray, order: int) -> SkyField | None:
    """Return the circle that contains the Galactic `pixels`, if its radius is below `_MAX_FIELD_RADIUS_DEG`."""
    pixel_area = compute_pixel_area(order)
    if len(pixels) * pixel_area > _MAX_FIELD_DEG2:
        return None
    vectors = to_unit_vectors(*compute_pixel_centres(pixels, order)).T
    x, y, z = centre = vectors.sum(axis=1)
    min_cosine = (centre @ vectors).min() / max(np.linalg.norm(centre), 1e-9)
    radius = np.degrees(np.arccos(np.clip(min_cosine, -1, 1))) + np.sqrt(pixel_area)
    glon, glat = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
    return SkyField(float(glon % 360), float(glat), float(radius)) if radius < _MAX_FIELD_RADIUS_DEG else None


@dataclass(frozen=True)
class SkyGrid:
    """The pixels of order `SKY_ORDER + splits` within `parents`, which are pixels of `SKY_ORDER`."""

    parents: np.ndarray
    splits: int

    @staticmethod
    def create_all_sky() -> "SkyGrid":
        return SkyGrid(np.arange(_SKY_PIXEL_COUNT), 0)

    @staticmethod
    def create_within(parents: np.ndarray) -> "SkyGrid":
        """Return the finest grid of at most `_MAX_PIXEL_COUNT` pixels over `parents`."""
        return SkyGrid(parents, int(np.log2(_MAX_PIXEL_COUNT / len(parents)) // 2))

    def accumulate_rows(self, glon: np.ndarray, glat: np.ndarray, predicted: np.ndarray, p: np.ndarray) -> np.ndarray:
        """Return the columns of `SkyMap.sums` for every pixel. `predicted` is −1 for an unclassified row."""
        pixel_count = len(self.parents) << 2 * self.splits
        parent_indices = np.full(_SKY_PIXEL_COUNT + 1, len(self.parents), np.uint32)
        parent_indices[self.parents + 1] = np.arange(len(self.parents))
        pixels = compute_nested_pixels(glon, glat, SKY_ORDER + self.splits)
        indices, counts = np.empty(len(pixels), np.uint32), np.zeros((1 + len(p), pixel_count + 1), np.uint32)
        sums = np.zeros((1 + 2 * len(p), pixel_count + 1))
        _sum_rows(pixels, parent_indices, 2 * self.splits, predicted, p, indices, counts, sums[len(counts) :])
        sums[: len(counts)] = counts
        return sums[:, :-1]

    def build_map(self, sums: np.ndarray) -> SkyMap | None:
        """Return None if no row has a position."""
        pixels = np.add.outer(self.parents << 2 * self.splits, np.arange(1 << 2 * self.splits)).ravel()
        occupied = sums.any(axis=0)
        return SkyMap(SKY_ORDER + self.splits, pixels[occupied], sums.T[occupied]) if occupied.any() else None


@dataclass(frozen=True)
class SkySums:
    """The sums on the all-sky grid and, while the rows cover no more area than a field can, a finer map of them."""

    coarse: np.ndarray
    fine: SkyMap | None

    @staticmethod
    def accumulate_rows(
        glon: np.ndarray, glat: np.ndarray, predicted: np.ndarray, p: np.ndarray, may_be_field: bool
    ) -> "SkySums":
        coarse = SkyGrid.create_all_sky().accumulate_rows(glon, glat, predicted, p)
        if not (may_be_field and len(parents := _list_field_pixels(coarse))):
            return SkySums(coarse, None)
        grid = SkyGrid.create_within(parents)
        return SkySums(coarse, grid.build_map(grid.accumulate_rows(glon, glat, predicted, p)))

    @property
    def may_be_field(self) -> bool:
        return self.fine is not None or not any(map(np.any, self.coarse))

    def __add__(self, other: "SkySums") -> "SkySums":
        coarse, maps = self.coarse + other.coarse, [item.fine for item in (self, other) if item.fine]
        return SkySums(coarse, reduce(add, maps) if maps and len(_list_field_pixels(coarse)) else None)

    def build_map(self) -> SkyMap | None:
        """Return the finer map if the rows lie in one field, and None if no row has a position."""
        sky = SkyGrid.create_all_sky().build_map(self.coarse)
        if sky and self.fine and find_field(sky.pixels, sky.order):
            return self.fine.reduce_to_density(10, SKY_ORDER, min_pixel_count=150)
        return sky


def _list_field_pixels(coarse: np.ndarray) -> np.ndarray:
    """Return the occupied pixels of the all-sky sums, or none if they are too many for a field."""
    pixels = np.flatnonzero(coarse[: 1 + len(coarse) // 2].sum(axis=0))
    return pixels[:0] if len(pixels) * compute_pixel_area(SKY_ORDER) > _MAX_FIELD_DEG2 else pixels


@compile_loop
def _sum_rows(
    pixels: np.ndarray,
    parent_indices: np.ndarray,
    shift: int,
    predicted: np.ndarray,
    p: np.ndarray,
    indices: np.ndarray,
    counts: np.ndarray,
    p_sums: np.ndarray,
) -> None:
    """Fill one map at a time, so that it stays in the CPU cache. Rows off the grid go to the last column. `indices` is
    a workspace."""
    last_index = counts.shape[1] - 1
    for i in range(len(pixels)):
        parent_index = np.int64(parent_indices[np.uint32((pixels[i] >> shift) + 1)])
        indices[i] = min((parent_index << shift) + (pixels[i] & ((1 << shift) - 1)), last_index)
    for i in range(len(pixels)):
        counts[np.uint8(predicted[i] + 1), indices[i]] += 1
    # Unclassified rows then go to the last column too, which is faster than a branch.
    for i in range(len(pixels)):
        indices[i] = indices[i] if predicted[i] >= 0 else last_index
    for c in range(len(p)):
        class_sums, class_p = p_sums[c], p[c]
        for i in range(len(pixels)):
            class_sums[indices[i]] += class_p[i]


def write_maps(sky: SkyMap, classes: Sequence[str], path: Path) -> None:
    """Write a HEALPix FITS table of every pixel at `SKY_ORDER`, or of the occupied pixels at a higher order."""
    from astropy.io import fits

    is_partial = sky.order != SKY_ORDER
    if not is_partial:
        sums = np.zeros((_SKY_PIXEL_COUNT, sky.sums.shape[1]))
        sums[sky.pixels] = sky.sums
        sky = SkyMap(sky.order, np.arange(_SKY_PIXEL_COUNT), sums)
    integers = ({"pixel": sky.pixels} if is_partial else {}) | {"rows": sky.row_counts}
    integers |= {f"n_{name}": counts for name, counts in zip(classes, sky.counts, strict=True)}
    columns = [fits.Column(name.upper(), "K", array=values.astype(int)) for name, values in integers.items()]
    columns += [
        fits.Column(f"mean_{get_probability_column(name)}".upper(), "E", array=means)
        for name, means in zip(classes, sky.mean_probabilities, strict=True)
    ]
    table = fits.BinTableHDU.from_columns(columns, name="MAPS")
    table.header.update(PIXTYPE="HEALPIX", ORDERING="NESTED", COORDSYS="G", NSIDE=1 << sky.order)
    if is_partial:
        table.header.update(INDXSCHM="EXPLICIT", OBJECT="PARTIAL")
    else:
        table.header.update(INDXSCHM="IMPLICIT", OBJECT="FULLSKY", FIRSTPIX=0, LASTPIX=_SKY_PIXEL_COUNT - 1)
    table.writeto(path)
