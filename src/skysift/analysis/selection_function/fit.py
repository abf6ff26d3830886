"""Fits the counts in pixels to the templates, by Poisson regression with spatial cross-validation.

The log of the selection is a sum of one smooth function of each template. Position is never an input, and a term is
used only if it predicts the counts in regions that it was not fitted to, so real structure is left in the data.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import PoissonRegressor
from sklearn.preprocessing import SplineTransformer
from threadpoolctl import threadpool_limits

from skysift.analysis.selection_function.grid import MaskedGrid
from skysift.sky.healpix import compute_pixel_area, compute_pixel_centres
from skysift.sky.positions import to_unit_vectors
from skysift.threads import map_threaded

MIN_PIXEL_COUNT = 40
_MAX_VALIDATION_PIXELS, _MAX_BLOCK_COUNT, _FOLD_COUNT = 15_000, 200, 4
_MIN_SIGNIFICANCE = 2.0
"""A term must improve the left-out blocks by this many standard errors."""
_KNOT_QUANTILES = (0, 0.1, 0.35, 0.65, 0.9, 0.98, 1)
_PENALTIES = (1.0, 30.0, 1000.0)
"""The inverse variance of the Gaussian prior on each coefficient. The first is used while terms are selected."""
_MIN_DIPOLE_AREA_DEG2 = 3000
_Term = tuple[str, str]


@dataclass(frozen=True)
class SelectionFit:
    """`selection` has a maximum of 1. `shapes` is linear, curved or unused for each template."""

    selection: np.ndarray
    shapes: dict[str, str]
    penalty: float


def fit_selection(
    grid: MaskedGrid, counts: np.ndarray, templates: dict[str, np.ndarray], worker_count: int
) -> SelectionFit:
    coverage, terms = grid.coverage, {}
    for name, values in templates.items():
        terms[name, "linear"] = _standardise(values)[:, None].astype(np.float32)
        terms[name, "curved"] = np.hstack([terms[name, "linear"], _compute_spline_terms(values)])
    # A dipole is fitted beside the templates and then left out, so that they cannot imitate one.
    is_wide = coverage.sum() * compute_pixel_area(grid.order) > _MIN_DIPOLE_AREA_DEG2
    dipole = to_unit_vectors(*compute_pixel_centres(grid.pixels, grid.order))[:, : 3 * is_wide]
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore", ConvergenceWarning)
        selected, penalty = _select_terms(grid, counts, terms, dipole, worker_count)
        log_selection = np.zeros(len(counts))
        if selected:
            regressors = np.hstack([dipole, *(terms[term] for term in selected)])
            coefficients = _fit_counts(regressors, counts, coverage, penalty).coef_
            log_selection = regressors[:, dipole.shape[1] :] @ coefficients[dipole.shape[1] :]
    shapes = {name: min((shape for key, shape in selected if key == name), default="unused") for name in templates}
    return SelectionFit(np.exp(log_selection - log_selection.max()), shapes, penalty)


def _standardise(values: np.ndarray) -> np.ndarray:
    return (values - np.median(values)) / values.std()


def _compute_spline_terms(values: np.ndarray) -> np.ndarray:
    values = _standardise(values)
    knots = np.unique(np.quantile(values, _KNOT_QUANTILES).round(2))
    knots = knots if len(knots) > 3 else np.linspace(values.min(), values.max(), 4)
    return SplineTransformer(degree=2, knots=knots[:, None]).fit_transform(values[:, None]).astype(np.float32)


def _fit_counts(regressors: np.ndarray, counts: np.ndarray, coverage: np.ndarray, penalty: float) -> PoissonRegressor:
    """The fit is to the density over its mean, so that the solver's tolerance does not depend on the row count."""
    expected = coverage * (total := max(counts.sum(), 1)) / coverage.sum()
    return PoissonRegressor(alpha=penalty / total, solver="newton-cholesky", tol=1e-6).fit(
        regressors, counts / expected, expected
    )


def _select_terms(
    grid: MaskedGrid, counts: np.ndarray, terms: dict[_Term, np.ndarray], dipole: np.ndarray, worker_count: int
) -> tuple[list[_Term], float]:
    """Add the best term while one is significant, then choose the penalty. Both use wider pixels, for speed."""
    groups = grid.group_pixels(_MAX_VALIDATION_PIXELS)[2]
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    blocks = grid.group_pixels(_MAX_BLOCK_COUNT)[2][starts]
    folds = (np.random.default_rng(0).permutation(blocks.max() + 1) % _FOLD_COUNT)[blocks]
    coverage, counts = np.add.reduceat(grid.coverage, starts), np.add.reduceat(counts, starts)

    def average_columns(columns: np.ndarray) -> np.ndarray:
        return np.add.reduceat(columns * grid.coverage[:, None], starts) / coverage[:, None]

    averages = {term: average_columns(columns) for term, columns in terms.items()}
    base = average_columns(dipole) if dipole.size else np.zeros((len(starts), 1))

    def compute_block_losses(names: list[_Term], penalty: float = _PENALTIES[0]) -> np.ndarray:
        regressors, expected = np.hstack([base, *(averages[name] for name in names)]), np.empty(len(counts))
        for is_holdout in (folds == fold for fold in range(_FOLD_COUNT)):
            others = regressors[~is_holdout], counts[~is_holdout], coverage[~is_holdout]
            density = max(others[1].sum(), 1) / others[2].sum()
            limits = others[0].min(axis=0), others[0].max(axis=0)
            ratios = _fit_counts(*others, penalty).predict(regressors[is_holdout].clip(*limits))
            expected[is_holdout] = np.maximum(ratios, 1e-6) * density * coverage[is_holdout]
        return np.bincount(blocks, expected - xlogy(counts, expected))

    selected: list[_Term] = []
    losses = compute_block_losses(selected)
    while candidates := [term for term in terms if term not in selected]:
        gains = losses - np.array(
            list(map_threaded(lambda term: compute_block_losses([*selected, term]), candidates, worker_count))
        )
        # The error is estimated from the blocks that get worse, since a strong, local effect gains in only a few.
        errors = np.sqrt(2 * (np.minimum(gains, 0) ** 2).sum(axis=1))
        totals = np.where(gains.sum(axis=1) > _MIN_SIGNIFICANCE * (errors + 1), gains.sum(axis=1), 0)
        # A curve must beat a line by more than its extra freedom.
        totals *= [1 if shape == "linear" else 0.9 for _, shape in candidates]
        if not totals.any():
            break
        selected.append(candidates[totals.argmax()])
        losses = losses - gains[totals.argmax()]
    return selected, min(_PENALTIES, key=lambda penalty: compute_block_losses(selected, penalty).sum())
