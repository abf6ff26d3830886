"""Validation of positions, and their conversion for compiled kernels."""

from typing import Any

import numpy as np

from skysift.compiled import as_readonly, compile_inline
from skysift.errors import SkysiftError


def find_valid_positions(ra: Any, dec: Any) -> Any:
    """Return a mask. `ra` may range from −180°, as in some catalogues, to 360°."""
    return (ra >= -180) & (ra <= 360) & (np.abs(dec) <= 90)


is_position = compile_inline(find_valid_positions)


def as_positions(lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convert to read-only float64. Compiled kernels do not check bounds, so the shapes are checked here."""
    if np.shape(lon) != np.shape(lat):
        shapes = f"{np.shape(lon)} and {np.shape(lat)}"
        raise SkysiftError(f"The coordinates have shapes {shapes}. Give one longitude and one latitude per source.")
    return as_readonly(lon, np.float64), as_readonly(lat, np.float64)


def to_unit_vectors(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return (rows, 3) from degrees."""
    lon, lat = np.radians(lon), np.radians(lat)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def apply_proper_motion(
    ra: np.ndarray, dec: np.ndarray, pmra: np.ndarray, pmdec: np.ndarray, years: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Move along a straight line in space, without radial velocity. `pmra` includes cos δ, and both are in mas/yr.
    A position without a motion stays."""
    east, north = (np.nan_to_num(motion * (years * np.pi / 648e6), nan=0) for motion in (pmra, pmdec))
    cos_dec, sin_dec = np.cos(np.radians(dec)), np.sin(np.radians(dec))
    outward, upward = cos_dec - north * sin_dec, sin_dec + north * cos_dec
    is_moved = (east != 0) | (north != 0)
    new_ra, new_dec = (
        ra + np.degrees(np.arctan2(east, outward)),
        np.degrees(np.arctan2(upward, np.hypot(outward, east))),
    )
    return np.where(is_moved, new_ra % 360, ra), np.where(is_moved, new_dec, dec)


def transport_motion(
    position: tuple[np.ndarray, np.ndarray],
    new_position: tuple[np.ndarray, np.ndarray],
    pmra: np.ndarray,
    pmdec: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the motion's components at `new_position`. Near a pole, east and north turn quickly."""
    dra, dec, new_dec = np.radians([new_position[0] - position[0], position[1], new_position[1]])
    outward = pmra * np.sin(dra) - pmdec * np.sin(dec) * np.cos(dra)
    return pmra * np.cos(dra) + pmdec * np.sin(dec) * np.sin(dra), pmdec * np.cos(dec) * np.cos(
        new_dec
    ) - outward * np.sin(new_dec)


def compute_offsets(ra: np.ndarray, dec: np.ndarray, other_ra: np.ndarray, other_dec: np.ndarray) -> np.ndarray:
    """Return the other positions' offsets east and north as (2, rows), in arcseconds, projected orthographically."""
    dra, other_cos = np.radians(other_ra - ra), np.cos(np.radians(other_dec))
    north = np.sin(np.radians(other_dec - dec)) + 2 * np.sin(np.radians(dec)) * other_cos * np.sin(dra / 2) ** 2
    return np.degrees([other_cos * np.sin(dra), north]) * 3600
