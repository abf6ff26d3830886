"""Estimates a sample's footprint from its positions: the sky, minus every circle too large to be empty by chance.

This is the α-hull of Edelsbrunner et al. (1983), with a radius that follows the local density. It contains every
source, and lies a fraction of the sources' spacing inside the true edge. Distances are chords of the unit sphere.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from skysift.sky.healpix import PIXEL_RADIUS_DEG, compute_nested_pixels, compute_pixel_centres, list_subpixels
from skysift.sky.positions import to_unit_vectors

_VOID_SOURCE_COUNT = 22
"""An empty circle is outside the footprint if this many sources are expected in it."""
_MIN_DENSITY_RATIO = 1 / 30
"""Sources that are sparser than this fraction of the typical density are strays outside the footprint."""
_THINNING, _NEIGHBOUR_COUNT = 10, 20
_COMPARED_VOID_COUNT = 8
RANDOM_STREAM = 0x5EED_F007
"""Part of each seed. A small seed could repeat the numbers from which a user simulated the sample."""
_MAX_ORDER = 16


@dataclass(frozen=True)
class Footprint:
    """Nested `pixels` of several `orders`. `edge_fraction` is the fraction of its area within about one spacing of
    the sources from an edge, and `edge_source_fraction` that of the sources in pixels that an edge crosses."""

    pixels: np.ndarray
    orders: np.ndarray
    edge_fraction: float
    edge_source_fraction: float


def estimate_footprint(ra: np.ndarray, dec: np.ndarray, worker_count: int) -> Footprint:
    vectors, rng = to_unit_vectors(ra, dec), np.random.default_rng(RANDOM_STREAM)
    tree = cKDTree(vectors, balanced_tree=False, compact_nodes=False)
    thinned_tree = cKDTree(vectors[rng.random(len(vectors)) < 1 / _THINNING])

    def compute_void_radii(points: np.ndarray) -> np.ndarray:
        distances = thinned_tree.query(points, [_NEIGHBOUR_COUNT], workers=worker_count)[0][:, 0]
        return np.clip(distances * np.sqrt(_VOID_SOURCE_COUNT / (_THINNING * _NEIGHBOUR_COUNT)), 1e-4, 1)

    min_radius = float(np.quantile(compute_void_radii(vectors[rng.integers(0, len(vectors), 5000)]), 0.7))
    max_radius = min_radius / np.sqrt(_MIN_DENSITY_RATIO)
    last_order = min(int(np.ceil(np.log2(3 * _get_pixel_radius(0) / min_radius))), _MAX_ORDER - 2)
    pixels, centres, radii = np.arange(3), [], []
    for order in range(last_order + 1):
        pixels, margin = list_subpixels(pixels), _get_pixel_radius(order)
        points = to_unit_vectors(*compute_pixel_centres(pixels, order))
        distances, nearest = tree.query(points, workers=worker_count)
        is_void = distances > min_radius
        is_void[is_void] = distances[is_void] > compute_void_radii(vectors[nearest[is_void]]).clip(max=max_radius)
        centres.append(points[is_void])
        radii.append(distances[is_void])
        pixels = pixels[(distances + margin > min_radius) & (distances - margin < max_radius)]
    occupied = compute_nested_pixels(ra, dec, last_order + 2)
    return _subtract_voids(np.concatenate(centres), np.concatenate(radii), occupied, last_order + 2, worker_count)


def _get_pixel_radius(order: int) -> float:
    return float(np.radians(PIXEL_RADIUS_DEG)) / 2**order


def _subtract_voids(
    centres: np.ndarray, radii: np.ndarray, occupied: np.ndarray, last_order: int, worker_count: int
) -> Footprint:
    """Subdivide the pixels that an edge may cross, down to `last_order`. `occupied` holds each source's pixel."""
    if not len(centres):
        return Footprint(np.arange(12), np.zeros(12, np.uint8), 0, 0)
    tree, pixels, inside, edge_area = cKDTree(centres), np.arange(3), [], 0.0
    for order in range(last_order + 1):
        pixels, margin = list_subpixels(pixels), _get_pixel_radius(order)
        points = to_unit_vectors(*compute_pixel_centres(pixels, order))
        distances, nearest = tree.query(
            points, list(range(1, min(len(centres), _COMPARED_VOID_COUNT) + 1)), workers=worker_count
        )
        depths = (radii[nearest] - distances).max(axis=1)
        is_inside = depths < (0 if order == last_order else -margin)
        inside.append(pixels[is_inside])
        if order == last_order - 2:
            edge_area = np.count_nonzero((depths < 0) & ~is_inside) / 4**order
        pixels = pixels[~is_inside & (depths < margin)]
    is_on_edge = np.isin(occupied, pixels)
    inside[-1] = np.append(inside[-1], np.unique(occupied[is_on_edge]))
    edge_source_fraction = float(is_on_edge.mean())
    orders = np.repeat(np.arange(last_order + 1, dtype=np.uint8), list(map(len, inside)))
    return Footprint(
        np.concatenate(inside), orders, edge_area / np.sum(0.25 ** orders.astype(float)), edge_source_fraction
    )
