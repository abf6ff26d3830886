"""Disjoint rectangles in right ascension and declination."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from astropy.coordinates import angular_separation

_ROUNDING_MARGIN_DEG = 1e-4


def compute_separation_deg(ra: Any, dec: Any, other_ra: float, other_dec: float) -> Any:
    return np.degrees(angular_separation(*(np.radians(angle) for angle in (ra, dec, other_ra, other_dec))))


def compute_half_width_deg(dec: Any, radius: float) -> Any:
    """Return half a circle's extent in right ascension, or 180° if it contains a pole."""
    sine = np.sin(np.radians(radius)) / np.cos(np.radians(dec))
    return np.where(np.abs(dec) + radius < 90, np.degrees(np.arcsin(np.minimum(sine, 1))), 180)


@dataclass(frozen=True)
class Tile:
    """Includes its lower edges and excludes its upper edges. An edge at the limit of the coordinate range is no
    constraint, so that a source at the north pole or at RA 360° is in a tile too."""

    west: float = 0.0
    east: float = 360.0
    south: float = -90.0
    north: float = 90.0

    def __str__(self) -> str:
        return f"RA {self.west:.7g} to {self.east:.7g}, Dec {self.south:.7g} to {self.north:.7g}"

    @property
    def area_deg2(self) -> float:
        sine_range = math.sin(math.radians(self.north)) - math.sin(math.radians(self.south))
        return (self.east - self.west) * math.degrees(sine_range)

    @property
    def constraints(self) -> list[tuple[int, str, float]]:
        """Each edge as (axis, operator, value). Axis 0 is right ascension, and axis 1 is declination."""
        edges = [(0, ">=", self.west), (0, "<", self.east), (1, ">=", self.south), (1, "<", self.north)]
        return [edge for edge, limit in zip(edges, (0, 360, -90, 90), strict=True) if edge[2] != limit]

    def contains_positions(self, ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
        mask = np.ones(len(ra), bool)
        for axis, operator, value in self.constraints:
            mask &= (np.less if operator == "<" else np.greater_equal)((ra, dec)[axis], value)
        return mask

    def is_near(self, ra: np.ndarray, dec: np.ndarray, radius: float) -> np.ndarray:
        """True where a circle of `radius` around the position intersects the tile. May give false positives."""
        ra_offset = np.abs((ra - (self.west + self.east) / 2 + 180) % 360 - 180)
        is_near_in_ra = ra_offset <= (self.east - self.west) / 2 + compute_half_width_deg(dec, radius)
        return is_near_in_ra & (dec + radius >= self.south) & (dec - radius <= self.north)

    def split_in_half(self) -> tuple["Tile", "Tile"]:
        """Bisect the longer side."""
        ra, dec = self._compute_centre()
        if (self.east - self.west) * math.cos(math.radians(dec)) > self.north - self.south:
            return replace(self, east=ra), replace(self, west=ra)
        return replace(self, north=dec), replace(self, south=dec)

    @property
    def bounding_circle(self) -> tuple[float, float, float]:
        """The RA, Dec and radius of a circle around the tile, with a margin for rounding errors in a service."""
        ra, dec = self._compute_centre()
        # Up to this width, the point farthest from the centre is a corner.
        if self.east - self.west > 180:
            return ra, dec, 180.0
        radius = max(compute_separation_deg(self.west, edge, ra, dec) for edge in (self.south, self.north))
        return ra, dec, round(float(radius) + _ROUNDING_MARGIN_DEG, 6)

    def _compute_centre(self) -> tuple[float, float]:
        # Rounding keeps the queries readable. Both halves use the same value, so there is no gap between them.
        return round((self.west + self.east) / 2, 8), round((self.south + self.north) / 2, 8)
