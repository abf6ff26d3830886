"""HEALPix pixel indices (Górski et al. 2005), in a compiled loop whose throughput matches table reading."""

import math

import numpy as np

from skysift.compiled import clamp, compile_inline, compile_loop
from skysift.sky.frames import compute_sin_degrees
from skysift.sky.positions import as_positions

SKY_DEG2 = 129600 / math.pi
PIXEL_RADIUS_DEG = 63
"""Divided by 2^order, this exceeds the distance from any pixel's centre to its corners."""


def compute_nested_pixels(lon: np.ndarray, lat: np.ndarray, order: int) -> np.ndarray:
    """`lon` (−180 to 360) and `lat` are in degrees, and `order` is at most 16. A missing position gives −1."""
    lon, lat = as_positions(lon, lat)
    pixels = np.empty(lon.shape, np.int64)
    _fill_pixels(lon.ravel(), lat.ravel(), order, pixels.ravel())
    return pixels


def compute_pixel_centres(pixels: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the longitudes and latitudes of nested `pixels`, in degrees."""
    from cdshealpix.nested import healpix_to_lonlat

    lon, lat = healpix_to_lonlat(pixels, order, num_threads=1)
    return lon.deg, lat.deg


def list_subpixels(pixels: np.ndarray) -> np.ndarray:
    """Return the four pixels of the next order in each of the nested `pixels`."""
    return (4 * pixels[:, None] + np.arange(4)).ravel()


def compute_pixel_area(order: int) -> float:
    """In deg²."""
    return SKY_DEG2 / (12 << 2 * order)


@compile_inline
def _interleave_zeros(bits: int) -> int:
    """Move bit k of a 16-bit integer to bit 2k."""
    bits = (bits | bits << 8) & 0x00FF00FF
    bits = (bits | bits << 4) & 0x0F0F0F0F
    bits = (bits | bits << 2) & 0x33333333
    return (bits | bits << 1) & 0x55555555


@compile_loop
def _fill_pixels(lon: np.ndarray, lat: np.ndarray, order: int, pixels: np.ndarray) -> None:
    """Evaluate both the equatorial and the polar case, since a branch-free loop vectorises. `phi` is in quadrants."""
    # AVX2 converts floats only to 32-bit integers.
    nside, i32 = 1 << order, np.int32
    max_index = nside - 1
    for i in range(len(lon)):
        is_valid = not np.isnan(lon[i] + lat[i])
        z, phi = compute_sin_degrees(lat[i] if is_valid else 0.0), lon[i] * (1 / 90) if is_valid else 0.0
        phi = phi + 4 if phi < 0 else phi
        phi = phi - 4 if phi >= 4 else phi

        ascending, descending = i32(nside * (0.5 + phi - 0.75 * z)), i32(nside * (0.5 + phi + 0.75 * z))
        a, b = ascending >> order, descending >> order
        equatorial_face = a | 4 if a == b else (a & 3 if a < b else (b & 3) + 8)

        quadrant = i32(phi)
        ring_size = nside * math.sqrt(3 * abs(1 - abs(z)))
        east = i32(clamp((phi - np.floor(phi)) * ring_size, 0.0, nside - 1.0))
        west = i32(clamp((1 - phi + np.floor(phi)) * ring_size, 0.0, nside - 1.0))

        is_equatorial, is_north = abs(z) <= 2 / 3, z > 0
        face = equatorial_face if is_equatorial else (quadrant if is_north else quadrant + 8)
        x = descending & max_index if is_equatorial else (max_index - west if is_north else east)
        y = max_index - (ascending & max_index) if is_equatorial else (max_index - east if is_north else west)
        pixels[i] = (face << 2 * order) + _interleave_zeros(x) + 2 * _interleave_zeros(y) if is_valid else -1
