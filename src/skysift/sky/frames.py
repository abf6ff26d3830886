"""Equatorial (ICRS) and Galactic coordinates, and the mask of the Galactic plane. All in degrees."""

import math

import numpy as np

from skysift.compiled import compile_inline, compile_loop
from skysift.sky.positions import as_positions, is_position

_Matrix = tuple[tuple[float, ...], ...]
_RADIANS_PER_DEGREE = math.pi / 180
# Rows are the Galactic axes in the ICRS: the IAU 1958 system transformed through FK5, as Astropy defines it.
_TO_GALACTIC = (
    (-0.054875657712592, -0.873437051955616, -0.483835073616716),
    (0.494109437192727, -0.444829721223295, 0.746982183986668),
    (-0.867666137559659, -0.198076337273001, 0.455983813687302),
)
_TO_EQUATORIAL = tuple(zip(*_TO_GALACTIC, strict=True))


def to_galactic(ra: np.ndarray, dec: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (l, b) to 1e-8°, with l from −180° to 180°. NaN where a position is missing or out of range."""
    return _convert_frame(ra, dec, _TO_GALACTIC, -180.0)


def to_equatorial(glon: np.ndarray, glat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (ra, dec) to 1e-8°, with ra from 0° to 360°. NaN where a position is missing or out of range."""
    return _convert_frame(glon, glat, _TO_EQUATORIAL, 0.0)


def compute_plane_half_width(glon: np.ndarray) -> np.ndarray:
    """5 + 15/(1 + (l/60)²), l in ±180°: the mask of Kurcz et al. (2016), reconstructed from its extreme widths."""
    return 5 + 15 / (1 + ((180 - abs(180 - abs(glon))) / 60) ** 2)


def _convert_frame(lon: np.ndarray, lat: np.ndarray, matrix: _Matrix, min_lon: float) -> tuple[np.ndarray, np.ndarray]:
    lon, lat = as_positions(lon, lat)
    new_lon, new_lat = np.empty(lon.shape), np.empty(lon.shape)
    _rotate_positions(lon.ravel(), lat.ravel(), matrix, min_lon, new_lon.ravel(), new_lat.ravel(), np.empty(512))
    return new_lon, new_lat


@compile_inline
def compute_sin_degrees(degrees: float) -> float:
    """A Taylor series, accurate to 1e-13 for `degrees` within ±90°."""
    x = degrees * _RADIANS_PER_DEGREE
    x2 = x * x
    tail = 1 / 39916800 - x2 * (1 / 6227020800 - x2 * (1 / 1307674368000 - x2 * (1 / 355687428096000)))
    return x * (1 - x2 * (1 / 6 - x2 * (1 / 120 - x2 * (1 / 5040 - x2 * (1 / 362880 - x2 * tail)))))


@compile_inline
def compute_cos_degrees(degrees: float) -> float:
    """Valid for `degrees` within ±180°."""
    return compute_sin_degrees(90 - abs(degrees))


@compile_inline
def _compute_atan2(y: float, x: float) -> float:
    """In degrees, to 1e-9: the Taylor series about the nearest multiple of 45°."""
    is_steep = abs(y) > abs(x)
    small, large = abs(x) if is_steep else abs(y), (abs(y) if is_steep else abs(x)) + 1e-300
    is_diagonal = small > (math.sqrt(2.0) - 1) * large
    t = (small - large if is_diagonal else small) / (small + large if is_diagonal else large)
    t2 = t * t
    tail = 1 / 13 - t2 * (1 / 15 - t2 * (1 / 17 - t2 * (1 / 19 - t2 * (1 / 21 - t2 * (1 / 23)))))
    series = t * (1 - t2 * (1 / 3 - t2 * (1 / 5 - t2 * (1 / 7 - t2 * (1 / 9 - t2 * (1 / 11 - t2 * tail))))))
    angle = series * (1 / _RADIANS_PER_DEGREE) + (45.0 if is_diagonal else 0.0)
    angle = 90 - angle if is_steep else angle
    angle = 180 - angle if x < 0 else angle
    return -angle if y < 0 else angle


@compile_loop
def _rotate_positions(
    lon: np.ndarray,
    lat: np.ndarray,
    matrix: _Matrix,
    min_lon: float,
    new_lon: np.ndarray,
    new_lat: np.ndarray,
    z: np.ndarray,
) -> None:
    """Fill `new_lon` and `new_lat`, with longitudes between `min_lon` and `min_lon` + 360°."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = matrix
    # Short loops keep more rows in flight than one long one. `z` is the workspace of a block.
    for start in range(0, len(lon), len(z)):
        block_lon, block_lat, x, y = lon[start : start + len(z)], lat[start:], new_lon[start:], new_lat[start:]
        for i in range(len(block_lon)):
            a, d = block_lon[i], block_lat[i]
            d = d if is_position(a, d) else np.nan
            a = a - 360 if a > 180 else a
            cos_lat, w = compute_cos_degrees(d), compute_sin_degrees(d)
            u, v = cos_lat * compute_cos_degrees(a), cos_lat * compute_cos_degrees(a + 270 if a < -90 else a - 90)
            x[i], y[i], z[i] = xx * u + xy * v + xz * w, yx * u + yy * v + yz * w, zx * u + zy * v + zz * w
        for i in range(len(block_lon)):
            a, d = _compute_atan2(y[i], x[i]), _compute_atan2(z[i], math.sqrt(x[i] * x[i] + y[i] * y[i]))
            x[i], y[i] = a + 360 if a < min_lon else a, d
