"""Feature maps φ with φ(x)·φ(x′) = k(x, x′), which turn a kernel SVM into a linear one."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from skysift.errors import SkysiftError
from skysift.learn.basis import Basis
from skysift.threads import map_threaded, split_range

MAX_TERMS = 2000
_RBF_TOLERANCE = 1e-4
_CANDIDATE_COUNT = 400
_BLOCK_ROWS = 2048
_MAX_RBF_ELEMENTS = 150_000_000


@dataclass(frozen=True)
class FeatureMap:
    """φ(x) = coefficients · (the terms of `basis`). `mapped_rows` is φ of the training set, (rows, dimensions)."""

    basis: Basis
    coefficients: np.ndarray
    mapped_rows: np.ndarray
    residual: float = 0.0
    """The largest error in k(x, x) over the training rows."""


def list_monomials(feature_count: int, degree: int) -> tuple[np.ndarray, list[tuple[int, ...]]]:
    """Return `Basis.monomials`, by degree and then lexicographically, and the feature indices that each multiplies."""
    orders = range(degree + 1)
    terms = [factors for order in orders for factors in combinations_with_replacement(range(feature_count), order)]
    indices = {factors: index for index, factors in enumerate(terms)}
    return np.array([(indices[factors[:-1]], factors[-1]) for factors in terms[1:]], np.int64), terms[1:]


def build_polynomial_map(
    features: np.ndarray, centre: np.ndarray, scale: np.ndarray, degree: int, gamma: float, coef0: float
) -> FeatureMap:
    """Build the exact map of (γ x·x′ + c₀)^degree, without the constant term, which would duplicate the bias."""
    feature_count = len(features)
    term_count = math.comb(feature_count + degree, degree) - 1
    if term_count > MAX_TERMS:
        raise SkysiftError(
            f"a polynomial of degree {degree} in {feature_count} features has {term_count:,} terms, and the limit is "
            f"{MAX_TERMS:,}. Lower the degree, or use the RBF kernel."
        )
    monomials, term_factors = list_monomials(feature_count, degree)
    squared_coefficients = []
    for factors in term_factors:
        exponents = [degree - len(factors), *Counter(factors).values()]
        multinomial = math.factorial(degree) / math.prod(map(math.factorial, exponents))
        squared_coefficients.append(multinomial * gamma ** len(factors) * coef0 ** exponents[0])
    basis = Basis(centre, scale, monomials, np.empty((0, feature_count)), gamma)
    coefficients = np.diag(np.sqrt([0.0, *squared_coefficients]))
    coefficients = coefficients[coefficients.any(axis=1)]
    return FeatureMap(basis, coefficients, np.ascontiguousarray(basis.compute_weighted_sums(coefficients, features).T))


def build_rbf_map(
    features: np.ndarray, centre: np.ndarray, scale: np.ndarray, gamma: float, workers: int | None
) -> FeatureMap:
    """Approximate exp(−γ|x − x′|²) by pivoted Cholesky. Each block of landmarks is chosen among the rows of largest
    residual, so that the other rows are updated by one matrix product. `mapped_rows` is float32, whose rounding is far
    below the approximation's error."""
    from scipy.linalg import solve_triangular
    from scipy.linalg.lapack import dpstrf

    z = (features - centre[:, None]) / scale[:, None]
    row_count = z.shape[1]
    factor = np.empty((min(row_count, MAX_TERMS // 2, max(50, _MAX_RBF_ELEMENTS // row_count)), row_count))
    residuals = np.ones(row_count)
    pivots: list[int] = []

    def add_block(chosen: np.ndarray, inverse: np.ndarray, span: slice) -> None:
        previous = factor[: len(pivots)]
        columns = _evaluate_rbf(z[:, chosen], z[:, span], gamma) - previous[:, chosen].T @ previous[:, span]
        factor[len(pivots) : len(pivots) + len(chosen), span] = block = inverse @ columns
        residuals[span] -= np.einsum("ij,ij->j", block, block)

    while len(pivots) < len(factor) and residuals.max() > _RBF_TOLERANCE:
        rank = len(pivots)
        candidates = (
            np.argsort(-residuals, kind="stable")[:_CANDIDATE_COUNT]
            if rank
            else np.arange(0, row_count, row_count // _CANDIDATE_COUNT + 1)
        )
        covariance = (
            _evaluate_rbf(z[:, candidates], z[:, candidates], gamma)
            - factor[:rank, candidates].T @ factor[:rank, candidates]
        )
        triangle, order, count, _ = dpstrf(covariance, max(_RBF_TOLERANCE / 2, residuals.max() / 30), lower=1)
        count = min(count, len(factor) - rank)
        chosen = candidates[order[:count] - 1]
        inverse = solve_triangular(triangle[:count, :count], np.eye(count), lower=True)
        list(map_threaded(partial(add_block, chosen, inverse), split_range(row_count, _BLOCK_ROWS), workers))
        pivots += chosen.tolist()
    factor = factor[: len(pivots)]
    inverse = solve_triangular(factor[:, pivots].T, np.eye(len(pivots)), lower=True)
    basis = Basis(centre, scale, np.empty((0, 2), np.int64), np.ascontiguousarray(z[:, pivots].T), gamma)
    coefficients = np.hstack([np.zeros((len(pivots), 1)), inverse])
    return FeatureMap(basis, coefficients, np.ascontiguousarray(factor.T, np.float32), float(max(residuals.max(), 0)))


def _evaluate_rbf(first: np.ndarray, second: np.ndarray, gamma: float) -> np.ndarray:
    from scipy.spatial.distance import cdist

    exponents = cdist(first.T, second.T, "sqeuclidean")
    exponents *= -gamma
    return np.exp(exponents, out=exponents)
