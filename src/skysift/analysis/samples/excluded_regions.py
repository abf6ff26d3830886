"""The regions of `select --exclude-region`: a MOC, or the shapes of a DS9 file."""

import os
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from skysift.errors import SkysiftError, summarise_error
from skysift.sky.positions import compute_offsets, to_unit_vectors
from skysift.tables.table import wrap_read_errors
from skysift.tables.text.checks import decode_text

RegionTest = Callable[[np.ndarray, np.ndarray], np.ndarray]
_DS9_SHAPE = re.compile(rb"(?im)^# Region file|\b(circle|ellipse|box|polygon|annulus|point)\b")


@dataclass(frozen=True)
class _Shape:
    """`region` is in a plane around (`ra`, `dec`), in arcseconds west and north. The projection is gnomonic for a
    polygon, whose sides are great circles, and otherwise keeps distances from the centre."""

    ra: float
    dec: float
    is_gnomonic: bool
    region: Any

    def find_rows(self, ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
        """Return the indices of the positions inside. `dec` must be sorted."""
        from regions import PixCoord

        radius = np.hypot(*np.abs(np.reshape(self.region.bounding_box.extent, (2, 2))).max(axis=1)) / 3600
        span = slice(*np.searchsorted(dec, [self.dec - radius, self.dec + radius]))
        cosines = to_unit_vectors(ra[span], dec[span]) @ to_unit_vectors(*np.array([self.ra, self.dec]))
        indices = np.flatnonzero(cosines > np.cos(np.radians(min(1.01 * radius, 90 if self.is_gnomonic else 180))))
        angles = np.arccos(cosines[indices].clip(max=1))
        east, north = compute_offsets(np.array(self.ra), np.array(self.dec), ra[span][indices], dec[span][indices])
        scales = np.cos(angles) if self.is_gnomonic else np.sinc(angles / np.pi)
        return span.start + indices[self.region.contains(PixCoord(-east / scales, north / scales))]


@dataclass(frozen=True)
class _Ds9Regions:
    """DS9 marks with a minus sign the shapes that are `holes` in the others."""

    shapes: list[_Shape]
    holes: list[_Shape]

    def __call__(self, ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
        order, mask = np.argsort(dec), np.zeros(len(ra), bool)
        ra, dec = ra[order], dec[order]
        for shapes, value in ((self.shapes, True), (self.holes, False)):
            for shape in shapes:
                mask[order[shape.find_rows(ra, dec)]] = value
        return mask


def read_region(source: Any) -> RegionTest:
    """`source` is a MOC, or the path of a MOC or of a DS9 region file."""
    if isinstance(source, str | os.PathLike):
        if not (path := Path(source).expanduser()).is_file():
            raise SkysiftError(f"{path} does not exist. Give --exclude-region a MOC or a DS9 region file.")
        content = path.read_bytes()
        if not content.startswith(b"SIMPLE") and (_DS9_SHAPE.search(content) or path.suffix.lower() == ".reg"):
            with wrap_read_errors(str(path)):
                return _parse_ds9(decode_text(content))
    from skysift.archives.regions import parse_region

    return parse_region(moc=source).contains_positions


def _parse_ds9(text: str) -> _Ds9Regions:
    from astropy.wcs import WCS
    from regions import Regions, SkyRegion

    # The parser skips a line that it cannot read, with only a warning.
    with warnings.catch_warnings(record=True) as problems:
        warnings.simplefilter("always")
        regions = Regions.parse("\n".join(text.splitlines()), format="ds9")
    if problems or not len(regions):
        cause = summarise_error(Exception(problems[0].message)) if problems else "it has no shape"
        raise SkysiftError(f"the DS9 regions cannot be read: {cause}. Save them with sky coordinates, such as fk5.")
    result = _Ds9Regions([], [])
    for region in regions:
        if not isinstance(region, SkyRegion):
            raise SkysiftError("the regions are in image coordinates. Save them with sky coordinates, such as fk5.")
        if type(region).__name__.startswith(("Point", "Line", "Text")):
            raise SkysiftError("a point, line or text has no area. Remove it, or list the sources under --known.")
        is_polygon, is_included = hasattr(region, "vertices"), region.meta.pop("include", True)
        centre, wcs = (region.vertices[0] if is_polygon else region.center).icrs, WCS(naxis=2)
        wcs.wcs.ctype = [f"{axis}-{'TAN' if is_polygon else 'ARC'}" for axis in ("RA--", "DEC-")]
        wcs.wcs.crval, wcs.wcs.crpix, wcs.wcs.cdelt = [centre.ra.deg, centre.dec.deg], [1, 1], [-1 / 3600, 1 / 3600]
        wcs.wcs.lonpole = 180
        shape = _Shape(centre.ra.deg, centre.dec.deg, is_polygon, region.to_pixel(wcs))
        (result.shapes if is_included else result.holes).append(shape)
    # With only such shapes, the file is a list of exclusions.
    return result if result.shapes else _Ds9Regions(result.holes, [])
