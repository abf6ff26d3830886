"""The probability that each candidate is a source's counterpart, with parameters learnt by expectation-maximisation.

A source has a counterpart with probability f. The counterpart's offset is Gaussian, with the covariance of both
positions plus a systematic term, and in a small fraction of pairs three times as wide. Its features are r times as
common as among field sources, which are a Poisson process of density ρ. So a candidate has the weight
f · pdf(offset) · r / ρ, against 1 − f for none (Budavári & Szalay 2008; Salvato et al. 2018).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from skysift.compiled import compile_kernel, exp, log

TAIL_VARIANCE_RATIO = 9.0
_MAX_ITERATIONS, _TOLERANCE = 200, 1e-3
_STEP_SCALE, _CATEGORY_SCALE, _INTERACTION_SCALE = 0.45, 1.0, 0.25
"""The prior standard deviations of ln r: between adjacent bins, of a category, and of a cell of two features."""
_HALF_WEIGHT_COUNT = 60
"""With this many counterparts, those deviations are halved. So a short list is matched by position alone."""
_TABLE_WEIGHT = 2000
"""The field's features are those of the rejected candidates, plus the whole table's as if it had this many rows."""
_MAX_FITTED_SIGMAS = 6


@dataclass(frozen=True)
class Candidates:
    """By pair, sorted by `sources`: the `offsets` (2, pairs) in arcsec, their `covariances` (3, pairs), and the flat
    index of the features' `cells`. By source: the field's `densities` per arcsec², and a circular `variances`."""

    sources: np.ndarray
    offsets: np.ndarray
    covariances: np.ndarray
    cells: np.ndarray
    densities: np.ndarray
    variances: np.ndarray

    def take_pairs(self, mask: np.ndarray) -> "Candidates":
        arrays = (
            np.compress(mask, array, axis=-1) for array in (self.sources, self.offsets, self.covariances, self.cells)
        )
        return replace(self, **dict(zip(("sources", "offsets", "covariances", "cells"), arrays, strict=True)))


@dataclass(frozen=True)
class MatchModel:
    """`ratios` is r for each cell. `density_factor` corrects ρ by the number of rejected candidates.
    `within_radius` is the fraction of the counterparts that are among the candidates."""

    radius: float
    ratios: np.ndarray
    fraction: float = 0.5
    systematic_variance: float = 0.04
    tail_fraction: float = 0.01
    density_factor: float = 1.0
    within_radius: float = 1.0


@dataclass(frozen=True)
class Posterior:
    """By pair: `p_i`, and `probabilities`, which is p_any × p_i. By source: `p_any`, and `p_beyond` that the
    counterpart is beyond the radius. The last three are the expected statistics of the offsets."""

    p_i: np.ndarray
    probabilities: np.ndarray
    p_any: np.ndarray
    p_beyond: np.ndarray
    tail_count: float
    variance_score: float
    variance_information: float


@compile_kernel
def evaluate_gaussians(offsets: np.ndarray, covariances: np.ndarray, extra_variance: float) -> np.ndarray:
    """Return (5, pairs): ln of the density per arcsec², the squared Mahalanobis distance, |C⁻¹d|², tr C⁻¹, tr C⁻²."""
    out = np.empty((5, offsets.shape[1]))
    for i in range(offsets.shape[1]):
        a, b, c = covariances[0, i] + extra_variance, covariances[1, i] + extra_variance, covariances[2, i]
        inverse = 1 / (a * b - c * c)
        x, y = (b * offsets[0, i] - c * offsets[1, i]) * inverse, (a * offsets[1, i] - c * offsets[0, i]) * inverse
        out[1, i] = x * offsets[0, i] + y * offsets[1, i]
        out[0, i] = 0.5 * (log(inverse) - out[1, i]) - np.log(2 * np.pi)
        out[2, i], out[3, i], out[4, i] = x * x + y * y, (a + b) * inverse, (a * a + b * b + 2 * c * c) * inverse**2
    return out


@compile_kernel
def _sum_weights(
    sources: np.ndarray, terms: np.ndarray, scales: np.ndarray, tail_fraction: float, null_weights: np.ndarray
) -> tuple:
    """`scales` is f · r / ρ by pair."""
    weights, tails = np.empty(len(sources)), np.empty(len(sources))
    for i in range(len(sources)):
        wide = exp(terms[0, i] + 0.5 * (1 - 1 / TAIL_VARIANCE_RATIO) * terms[1, i]) * (
            tail_fraction / TAIL_VARIANCE_RATIO
        )
        total = (1 - tail_fraction) * exp(terms[0, i]) + wide
        weights[i], tails[i] = max(total * scales[i], 1e-300), wide / total
    totals = np.zeros(len(null_weights))
    for i in range(len(sources)):
        totals[sources[i]] += weights[i]
    p_any, p_i = totals / (totals + null_weights), weights / totals[sources]
    probabilities, statistics = p_i * p_any[sources], np.zeros(3)
    for i in range(len(sources)):
        precision = 1 - tails[i] * (1 - 1 / TAIL_VARIANCE_RATIO)
        statistics[0] += probabilities[i] * tails[i]
        statistics[1] += probabilities[i] * (precision * terms[2, i] - terms[3, i])
        statistics[2] += probabilities[i] * terms[4, i]
    return p_i, probabilities, p_any, statistics


def compute_posterior(model: MatchModel, candidates: Candidates) -> Posterior:
    terms = evaluate_gaussians(candidates.offsets, candidates.covariances, model.systematic_variance)
    exponents = -0.5 * model.radius**2 / (candidates.variances + model.systematic_variance)
    beyond = (1 - model.tail_fraction) * np.exp(exponents.clip(-50)) + model.tail_fraction * np.exp(
        exponents / TAIL_VARIANCE_RATIO
    )
    null_weights = 1 - model.fraction * (1 - beyond)
    scales = (
        model.ratios[candidates.cells]
        * (model.fraction / model.density_factor / candidates.densities)[candidates.sources]
    )
    p_i, probabilities, p_any, statistics = _sum_weights(
        candidates.sources, terms, scales, model.tail_fraction, null_weights
    )
    return Posterior(p_i, probabilities, p_any, (1 - p_any) * model.fraction * beyond / null_weights, *statistics)


def _build_basis(shape: Sequence[int], is_ordered: Sequence[bool]) -> np.ndarray:
    """Return (cells, terms), whose coefficients have a standard normal prior. A feature's last bin is for no value."""
    indices, columns, coarse = np.indices(shape).reshape(len(shape), -1), [], []
    for values, size, has_order in zip(indices, shape, is_ordered, strict=True):
        is_category = np.eye(size)[values]
        steps = ((values[:, None] > np.arange(size - 2)) - 0.5) * (values < size - 1)[:, None]
        columns += (
            [_STEP_SCALE * steps, _CATEGORY_SCALE * is_category[:, -1:]]
            if has_order
            else [_CATEGORY_SCALE * is_category]
        )
        distances = np.abs(values[:, None] / max(size - 2, 1) * 4 - np.arange(5))
        coarse.append((1 - distances).clip(0) * (values < size - 1)[:, None] if has_order else is_category)
    columns += [
        _INTERACTION_SCALE * (a[:, :, None] * b[:, None]).reshape(len(a), -1) for a, b in combinations(coarse, 2)
    ]
    return np.hstack(columns)


def _update_coefficients(
    basis: np.ndarray, coefficients: np.ndarray, counts: np.ndarray, field: np.ndarray
) -> np.ndarray:
    """One damped Newton step on the penalised multinomial likelihood of the counterparts' `counts` by cell."""
    total, fractions = counts.sum(), field * np.exp(basis @ coefficients)
    fractions /= fractions.sum()
    centred, penalty = basis - fractions @ basis, (1 + _HALF_WEIGHT_COUNT / max(total, 1e-3)) ** 2
    # The larger of the expected and observed counts bounds the curvature along the step.
    hessian = centred.T * np.maximum(total * fractions, counts) @ centred + penalty * np.eye(len(coefficients))
    return coefficients + np.linalg.solve(hessian, centred.T @ counts - penalty * coefficients)


def fit_match_model(
    candidates: Candidates, radius: float, table_counts: np.ndarray, is_ordered: Sequence[bool], fit_density: bool
) -> tuple[MatchModel, np.ndarray]:
    """`table_counts` is the right table's histogram over the cells, with one axis per feature. Return the model, and
    the fraction of the field's sources in each cell."""
    shape, source_count = table_counts.shape, len(candidates.densities)
    all_counts = np.bincount(candidates.cells, minlength=table_counts.size)
    table_weights = _TABLE_WEIGHT * (table_counts.ravel() + 0.1 / table_counts.size) / max(table_counts.sum(), 1)
    is_occupied = (all_counts > 0) | (table_counts.ravel() > 0) | (table_counts.sum() == 0)
    full_basis = _build_basis(shape, is_ordered) if shape else np.zeros((1, 1))
    basis, coefficients = full_basis[is_occupied], np.zeros(full_basis.shape[1])
    expected_field_count = np.pi * radius**2 * candidates.densities.sum()
    # Pairs far outside the errors are field sources whatever the parameters become.
    model = MatchModel(radius, np.ones(table_counts.size))
    distances = evaluate_gaussians(candidates.offsets, candidates.covariances, radius**2 / 200 + 0.1)[1]
    candidates = candidates.take_pairs(distances < _MAX_FITTED_SIGMAS**2)
    variance_scale = (np.median(candidates.variances) + 0.25) / 2 if source_count else 1.0
    previous = np.zeros(len(candidates.sources))
    for _ in range(_MAX_ITERATIONS):
        posterior = compute_posterior(model, candidates)
        counts = np.bincount(candidates.cells, posterior.probabilities, table_counts.size)
        field, found_count = (all_counts - counts).clip(0) + table_weights, counts.sum()
        coefficients = _update_coefficients(basis, coefficients, counts[is_occupied], field[is_occupied])
        ratios = np.exp(full_basis @ coefficients)
        # The prior ∝ (scale + variance)⁻² holds a short list's systematic error near 0, and yields to a long list.
        score = posterior.variance_score - 4 / (variance_scale + model.systematic_variance)
        step = score / (posterior.variance_information + 4 / (variance_scale + model.systematic_variance) ** 2)
        rejected_ratio = (all_counts.sum() - found_count + 20) / (expected_field_count + 20)
        model = MatchModel(
            radius,
            ratios * field.sum() / (ratios @ field),
            (found_count + posterior.p_beyond.sum() + 1) / (source_count + 2),
            float(np.clip(model.systematic_variance + step, model.systematic_variance / 4, radius**2)),
            min((posterior.tail_count + 0.1) / (found_count + 20), 0.3),
            # Blending hides the field sources beside a counterpart, so too few of them do not show a lower density.
            max(rejected_ratio, 1.0) if fit_density else 1.0,
            (found_count + 1e-9) / (found_count + posterior.p_beyond.sum() + 1e-9),
        )
        if np.abs(posterior.probabilities - previous).sum() <= _TOLERANCE * found_count:
            break
        previous = posterior.probabilities
    return model, (field / field.sum()).reshape(shape)
