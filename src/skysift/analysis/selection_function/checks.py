"""Compares a sample with its randoms, before and after the selection function is applied."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from skysift.analysis.selection_function.grid import MaskedGrid
from skysift.sky.healpix import compute_pixel_area, compute_pixel_centres
from skysift.sky.positions import to_unit_vectors
from skysift.threads import map_threaded

_BIN_COUNT = 8
_MIN_EXPECTED_COUNT = 30
_MAX_REGION_COUNT = 200
_MAX_CORRELATED_PIXELS = 30_000
_SEPARATIONS_IN_PIXELS = np.geomspace(0.7, 16, 9)


@dataclass(frozen=True)
class TemplateTrend:
    """The ratio of data to randoms in bins of a template, with errors from the scatter between regions. The bins hold
    equal numbers of
    randoms, except where many pixels have one value. `before` is for uniform randoms."""

    shape: str
    values: list[float]
    before: list[float]
    after: list[float]
    errors: list[float]


@dataclass(frozen=True)
class Correlation:
    """The angular correlation function w(θ), from pairs of pixels, with its Poisson errors."""

    separations_deg: list[float]
    before: list[float]
    after: list[float]
    errors: list[float]


def compute_expected_counts(grid: MaskedGrid, counts: np.ndarray, selection: np.ndarray) -> np.ndarray:
    """Return the counts (2, pixels) of a sample without structure: uniform, and then with `selection`."""
    weights = np.stack([grid.coverage, grid.coverage * selection])
    return weights * counts.sum() / weights.sum(axis=1, keepdims=True)


def compute_empty_fraction(grid: MaskedGrid, counts: np.ndarray, expected: np.ndarray) -> float:
    """Return the fraction of the `expected` rows in wide pixels that hold none, although they should hold many."""
    groups = grid.group_pixels(int(counts.sum()) // _MIN_EXPECTED_COUNT)[2]
    observed, expected = np.bincount(groups, counts), np.bincount(groups, expected)
    return float(expected[(observed == 0) & (expected > _MIN_EXPECTED_COUNT / 2)].sum() / expected.sum())


def compute_trend(
    grid: MaskedGrid, values: np.ndarray, counts: np.ndarray, expected: np.ndarray, shape: str
) -> TemplateTrend:
    is_above = values > values.min()
    # A template such as the Magellanic Clouds' is constant over most of the sky.
    mask = is_above if is_above.mean() < 0.5 else np.ones(len(values), bool)
    edges = np.quantile(
        values[mask], np.arange(1, _BIN_COUNT) / _BIN_COUNT, weights=expected[1, mask], method="inverted_cdf"
    )
    bins = np.unique(np.searchsorted(edges, values) + is_above * (not mask.all()), return_inverse=True)[1]
    observed, uniform, fitted, sums = (
        np.bincount(bins, weights) for weights in (counts, *expected, expected[1] * values)
    )
    regions = grid.group_pixels(_MAX_REGION_COUNT)[2]
    cells, residuals = regions * len(fitted) + bins, counts - expected[1] * (observed / fitted)[bins]
    regional = np.bincount(cells, residuals, (regions.max() + 1) * len(fitted)).reshape(-1, len(fitted))
    errors = np.sqrt(np.maximum((regional**2).sum(axis=0), fitted)) / fitted
    return TemplateTrend(
        shape, *(array.tolist() for array in (sums / fitted, observed / uniform, observed / fitted, errors))
    )


def compute_correlation(grid: MaskedGrid, counts: np.ndarray, expected: np.ndarray, worker_count: int) -> Correlation:
    """Σ(n − e)(n′ − e′) / Σ e e′ over pairs of pixels, which is the Landy–Szalay estimator with infinite randoms."""
    order, pixels, groups = grid.group_pixels(_MAX_CORRELATED_PIXELS)
    tree = cKDTree(to_unit_vectors(*compute_pixel_centres(pixels, order)))
    edges = np.sqrt(compute_pixel_area(order)) * _SEPARATIONS_IN_PIXELS

    def sum_pairs(weights: np.ndarray) -> np.ndarray:
        return tree.count_neighbors(
            tree, 2 * np.sin(np.radians(edges) / 2), weights=np.bincount(groups, weights), cumulative=False
        )[1:]

    sums = np.array(list(map_threaded(sum_pairs, [*(counts - expected), *expected], worker_count)))
    has_pairs = (sums[2:] > 0).all(axis=0)
    separations, sums = np.sqrt(edges[1:] * edges[:-1])[has_pairs], sums[:, has_pairs]
    return Correlation(*(values.tolist() for values in (separations, *(sums[:2] / sums[2:]), np.sqrt(2 / sums[3]))))
