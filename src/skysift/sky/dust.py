"""Lookup in dust maps, or any other scalar map, at Galactic positions in degrees.

Values are returned unscaled. The extinction coefficients of Schlafly & Finkbeiner (2011) already
include their recalibration of the SFD map by 0.86.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skysift.compiled import as_readonly, clamp, compile_loop
from skysift.errors import SkysiftError
from skysift.sky.frames import to_equatorial
from skysift.sky.positions import as_positions, find_valid_positions

# The HEALPix sentinel UNSEEN, for a pixel without data, is −1.6375e30, in either precision.
_UNSEEN_THRESHOLD = -1.6e30


@dataclass(frozen=True)
class SfdImage:
    """One Galactic hemisphere, or a cut-out of it, in the Lambert projection of Schlegel et al. (1998).

    `pole` is the header's LAM_NSGP (1 north, −1 south), `scale` its LAM_SCAL, `crpix` (CRPIX1, CRPIX2).
    """

    values: np.ndarray
    pole: int
    scale: float
    crpix: tuple[float, float]

    def __post_init__(self) -> None:
        if self.values.ndim != 2 or not self.values.size or self.pole not in (1, -1) or not self.scale > 0:
            raise SkysiftError(
                f"An image of shape {self.values.shape} with LAM_NSGP = {self.pole} and LAM_SCAL = "
                f"{self.scale} is not an SFD map. Give a file such as SFD_dust_4096_ngp.fits."
            )

    def interpolate_values(self, glon: np.ndarray, glat: np.ndarray) -> np.ndarray:
        """Interpolate bilinearly. The result is NaN beyond the outer edge of the border pixels."""
        from scipy.ndimage import map_coordinates

        radius = self.scale * np.sqrt(1 - self.pole * np.sin(np.radians(glat)))
        x = self.crpix[0] - 1 + radius * np.cos(np.radians(glon))
        y = self.crpix[1] - 1 - self.pole * radius * np.sin(np.radians(glon))
        height, width = self.values.shape
        is_inside = (np.abs(x - (width - 1) / 2) <= width / 2) & (np.abs(y - (height - 1) / 2) <= height / 2)
        return np.where(is_inside, map_coordinates(self.values, [y, x], np.float64, order=1, mode="nearest"), np.nan)


@dataclass(frozen=True)
class SfdMap:
    """A map composed of several images, usually the two hemispheres."""

    images: tuple[SfdImage, ...]

    def get_values(self, glon: np.ndarray, glat: np.ndarray) -> np.ndarray:
        """Interpolate in the first image that covers each position. The result is NaN if none does."""
        glon, glat = as_positions(glon, glat)
        result, is_valid = np.full(glon.shape, np.nan), find_valid_positions(glon, glat)
        for image in self.images:
            mask = is_valid & np.isnan(result) & ((glat >= 0) == (image.pole == 1))
            result[mask] = image.interpolate_values(glon[mask], glat[mask])
        return result


@dataclass(frozen=True)
class HealpixMap:
    """An all-sky HEALPix map. `ordering` and `frame` have no defaults, since a wrong value raises no error."""

    values: np.ndarray
    ordering: Literal["ring", "nested"]
    frame: Literal["galactic", "equatorial"]

    def __post_init__(self) -> None:
        if self.ordering not in ("ring", "nested"):
            raise SkysiftError(f"'{self.ordering}' is not a HEALPix ordering. Use ring or nested.")
        if self.frame not in ("galactic", "equatorial"):
            raise SkysiftError(f"The map frame '{self.frame}' is not supported. Use galactic or equatorial.")
        if not self.nside or self.values.shape != (12 * self.nside**2,):
            raise SkysiftError(f"A HEALPix map of shape {self.values.shape} is not all-sky. Give 12 × NSIDE² values.")
        if self.ordering == "nested" and self.nside.bit_count() != 1:
            raise SkysiftError(f"Nested NSIDE = {self.nside} is not a power of 2. Check whether the ordering is ring.")

    @property
    def nside(self) -> int:
        return math.isqrt(self.values.size // 12)

    def get_values(self, glon: np.ndarray, glat: np.ndarray) -> np.ndarray:
        """Return the value of the pixel that contains each position: NaN for an invalid position or UNSEEN."""
        # Imported lazily: these take 0.5 s, and only a HEALPix map needs them.
        from astropy.coordinates import Latitude, Longitude
        from cdshealpix import nested, ring

        glon, glat = as_positions(glon, glat)
        result, is_valid = np.full(glon.shape, np.nan), find_valid_positions(glon, glat)
        lon, lat = glon[is_valid], glat[is_valid]
        if self.frame == "equatorial":
            lon, lat = to_equatorial(lon, lat)
        scheme, resolution = (ring, self.nside) if self.ordering == "ring" else (nested, self.nside.bit_length() - 1)
        pixels = scheme.lonlat_to_healpix(Longitude(lon, "deg"), Latitude(lat, "deg"), resolution, num_threads=1)
        result[is_valid] = self.values[pixels]
        return np.where(result < _UNSEEN_THRESHOLD, np.nan, result)


@dataclass(frozen=True)
class GridMap:
    """An all-sky map on a regular grid, from b = −90° to 90° (rows) and l = −180° to 180° (columns), ends included."""

    values: np.ndarray

    def __post_init__(self) -> None:
        if self.values.dtype != np.float32 or self.values.ndim != 2 or min(self.values.shape) < 2:
            raise ValueError(f"expected a float32 grid of at least 2 × 2, not {self.values.dtype} {self.values.shape}")

    def get_values(self, glon: np.ndarray, glat: np.ndarray) -> np.ndarray:
        """Interpolate bilinearly. `glon` is in [−180°, 180°], and a missing position gives NaN."""
        result = np.empty(len(glon), np.float32)
        _interpolate_grid(self.values, as_readonly(glon, np.float64), as_readonly(glat, np.float64), result)
        return result


@compile_loop
def _interpolate_grid(values: np.ndarray, glon: np.ndarray, glat: np.ndarray, result: np.ndarray) -> None:
    height, width = values.shape
    for i in range(len(glon)):
        x, y = (glon[i] + 180) * ((width - 1) / 360), (glat[i] + 90) * ((height - 1) / 180)
        column, row = np.uint32(clamp(x, 0.0, width - 2.0)), np.uint32(clamp(y, 0.0, height - 2.0))
        next_column, next_row = column + np.uint32(1), row + np.uint32(1)
        lower = values[row, column] + (x - column) * (values[row, next_column] - values[row, column])
        upper = values[next_row, column] + (x - column) * (values[next_row, next_column] - values[next_row, column])
        result[i] = lower + (y - row) * (upper - lower)
