"""Sky regions to fetch: a cone, a box, a MOC or the whole sky."""

import hashlib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy.coordinates import Angle, Latitude, Longitude
from cdshealpix.nested import lonlat_to_healpix
from mocpy import MOC

from skysift.archives.tiles import Tile, compute_half_width_deg, compute_separation_deg
from skysift.errors import SkysiftError
from skysift.sky.healpix import PIXEL_RADIUS_DEG, compute_pixel_centres, list_subpixels
from skysift.sky.positions import find_valid_positions
from skysift.tables.table import wrap_read_errors
from skysift.tables.warning_filters import ignore_warnings
from skysift.tables.writer import PathLike

MAX_ORDER = 29
_HEAD_BYTES = 3 * 2880
_MAX_COVERAGE_ORDER, _TARGET_PIXEL_COUNT = 14, 20_000


@dataclass(frozen=True)
class Region:
    """`bounds` enclose the region. `coverage` encloses it more tightly, as sorted ranges of order-29 pixels.
    `predicate` tests positions, for a region that does not fill its bounds."""

    description: str
    area_deg2: float
    bounds: tuple[Tile, ...]
    coverage: np.ndarray
    predicate: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None

    def contains_positions(self, ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
        mask = find_valid_positions(ra, dec)
        if self.predicate is None:
            return mask & np.logical_or.reduce([tile.contains_positions(ra, dec) for tile in self.bounds])
        if mask.any():
            mask[mask] = self.predicate(ra[mask], dec[mask])
        return mask

    def intersects_pixels(self, orders: Any, pixels: Any) -> np.ndarray:
        shift = 2 * (MAX_ORDER - np.asarray(orders, np.int64))
        return _has_overlap(self.coverage, pixels << shift, (pixels + 1) << shift)

    def intersects_tile(self, tile: Tile) -> bool:
        """May give a false positive, but never a false negative."""
        ra, dec, radius = tile.bounding_circle
        if radius > 20 or self.predicate is None:
            return True
        # Pixels are about a tenth of the radius. A border of pixels is added, since MOCPy's cones are approximate.
        order = min(math.ceil(math.log2(600 / radius)), 24)
        cone = MOC.from_cone(Longitude(ra, "deg"), Latitude(dec, "deg"), radius=Angle(radius, "deg"), max_depth=order)
        return bool(_has_overlap(self.coverage, *_get_pixel_ranges(cone.extended()).T).any())

    def iter_tiles(self, max_area_deg2: float) -> Iterator[Tile]:
        """Yield disjoint tiles that cover the region."""
        pending = list(reversed(self.bounds))
        while pending:
            if self.intersects_tile(tile := pending.pop()):
                if tile.area_deg2 <= max_area_deg2:
                    yield tile
                else:
                    pending += reversed(tile.split_in_half())


def parse_region(
    cone: Sequence[float] | None = None,
    box: Sequence[float] | None = None,
    moc: PathLike | MOC | None = None,
    all_sky: bool = False,
) -> Region:
    if sum(shape is not None for shape in (cone, box, moc)) + all_sky != 1:
        raise SkysiftError("A fetch needs exactly one region. Give one of --cone, --box, --moc and --all-sky.")
    if cone is not None:
        return _build_cone(*_parse_degrees(cone, "cone", "RA DEC RADIUS"))
    if box is not None:
        return _build_box(*_parse_degrees(box, "box", "RA_FROM RA_TO DEC_FROM DEC_TO"))
    if moc is not None:
        return _load_moc(moc)
    return Region("the whole sky", Tile().area_deg2, (Tile(),), np.array([[0, 12 * 4**MAX_ORDER]]))


def _parse_degrees(angles: Any, shape: str, usage: str) -> list[float]:
    try:
        degrees = [float(angle.to_value("deg") if hasattr(angle, "to_value") else angle) for angle in angles]
    except (TypeError, ValueError):
        degrees = []
    if isinstance(angles, str) or len(degrees) != len(usage.split()) or not all(map(math.isfinite, degrees)):
        raise SkysiftError(f"The {shape} is {angles}. Give {usage}, in degrees.")
    return degrees


def _build_cone(ra: float, dec: float, radius: float) -> Region:
    description = f"the cone at {ra:.12g} {dec:.12g} of radius {radius:.12g}°"
    if not (0 <= ra <= 360 and abs(dec) <= 90 and 0 < radius <= 180):
        raise SkysiftError(
            f"Invalid region: {description}. Give 0 ≤ RA ≤ 360, −90 ≤ DEC ≤ 90 and 0 < RADIUS ≤ 180, in degrees."
        )
    padded_radius = radius + 1e-5
    south, north = round(max(dec - padded_radius, -90.0), 6), round(min(dec + padded_radius, 90.0), 6)
    west, east = 0.0, 360.0
    if abs(dec) + padded_radius < 90:
        half_width = float(compute_half_width_deg(dec, padded_radius))
        west, east = round((ra - half_width) % 360, 6), round((ra + half_width) % 360, 6)
    area = Tile().area_deg2 * math.sin(math.radians(radius) / 2) ** 2
    is_in_cone = partial(_is_in_cone, ra, dec, radius)
    return Region(description, area, _build_bounds(west, east, south, north), _compute_coverage(is_in_cone), is_in_cone)


def _build_box(west: float, east: float, south: float, north: float) -> Region:
    description = f"the box from RA {west:.12g} to {east:.12g} and Dec {south:.12g} to {north:.12g}"
    bounds = _build_bounds(west, east, south, north)
    if not (0 <= west <= 360 and 0 <= east <= 360 and -90 <= south < north <= 90 and bounds):
        raise SkysiftError(
            f"Invalid region: {description}. Give two different RAs from 0 to 360, as in 350 10 for a box "
            "across RA 0, and then two increasing declinations from −90 to 90."
        )
    coverage = _compute_coverage(lambda *circles: np.logical_or.reduce([tile.is_near(*circles) for tile in bounds]))
    return Region(description, sum(tile.area_deg2 for tile in bounds), bounds, coverage)


def _compute_coverage(is_near: Callable[[np.ndarray, np.ndarray, float], np.ndarray]) -> np.ndarray:
    """Subdivide the pixels for which `is_near(ra, dec, pixel_radius)` is true, starting at order 0.
    MOCPy's constructors omit parts of large cones, large boxes and boxes at a pole."""
    pixels = np.arange(3)
    for order in range(_MAX_COVERAGE_ORDER + 1):
        pixels = list_subpixels(pixels)
        ra, dec = compute_pixel_centres(pixels, order)
        pixels = pixels[is_near(ra, dec, PIXEL_RADIUS_DEG / 2**order)]
        if len(pixels) > _TARGET_PIXEL_COUNT:
            break
    return _get_pixel_ranges(MOC.from_healpix_cells(pixels, order, order))


def _load_moc(moc: PathLike | MOC) -> Region:
    name = "The MOC" if isinstance(moc, MOC) else str(moc)
    if not isinstance(moc, MOC):
        if not (path := Path(moc).expanduser()).is_file():
            raise SkysiftError(f"{path} does not exist. Give a MOC as a FITS, JSON or ASCII file.")
        with wrap_read_errors(name), ignore_warnings(), path.open("rb") as file:
            prefix = file.read(_HEAD_BYTES).lstrip()
            if re.search(rb"ORDERING= '(RING|NEST)", prefix):
                raise SkysiftError("the file is a HEALPix map, not a MOC. Convert it with MOC.from_healpix_cells.")
            format = "fits" if prefix.startswith(b"SIMPLE") else "json" if prefix.startswith(b"{") else "ascii"
            moc = MOC.load(str(path), format)
    if moc.empty():
        raise SkysiftError(f"{name} is empty. Give a MOC with at least one pixel.")
    coverage, area = _get_pixel_ranges(moc), moc.sky_fraction * Tile().area_deg2
    description = f"the MOC {hashlib.sha256(coverage.tobytes()).hexdigest()[:16]}"
    return Region(description, area, (Tile(),), coverage, partial(_is_in_coverage, coverage))


def _build_bounds(west: float, east: float, south: float, north: float) -> tuple[Tile, ...]:
    ra_ranges = [(west, east)] if west <= east else [(west, 360.0), (0.0, east)]
    return tuple(Tile(start, stop, south, north) for start, stop in ra_ranges if start < stop)


def _get_pixel_ranges(moc: MOC) -> np.ndarray:
    return moc.to_depth29_ranges.astype(np.int64).reshape(-1, 2)


def _has_overlap(coverage: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    return np.searchsorted(coverage[:, 0], stops) > np.searchsorted(coverage[:, 1], starts, side="right")


def _is_in_cone(centre_ra: float, centre_dec: float, radius: float, ra: Any, dec: Any, margin: float = 0) -> np.ndarray:
    return compute_separation_deg(ra, dec, centre_ra, centre_dec) <= radius + margin


def _is_in_coverage(coverage: np.ndarray, ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
    pixels = lonlat_to_healpix(Longitude(ra, "deg"), Latitude(dec, "deg"), MAX_ORDER, num_threads=1).astype(np.int64)
    return _has_overlap(coverage, pixels, pixels + 1)
