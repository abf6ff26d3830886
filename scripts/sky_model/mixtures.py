"""Gaussian mixtures fitted by extreme deconvolution (Bovy, Hogg & Roweis 2011), with errors and missing values."""

from dataclasses import dataclass

import numpy as np

from skysift.compiled import compile_kernel


@dataclass(frozen=True)
class Mixture:
    """`means` is (components, dimensions), and `covariances` (components, dimensions, dimensions)."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def draw_conditional(self, first_values, rng):
        """Draw (rows, dimensions), given each row's value of dimension 0."""
        variances = self.covariances[:, 0, 0]
        offsets = first_values[:, None] - self.means[:, 0]
        log_weights = np.log(self.weights / np.sqrt(variances)) - offsets**2 / (2 * variances)
        components = np.argmax(log_weights + rng.gumbel(size=log_weights.shape), axis=1)
        samples = np.empty((len(first_values), self.means.shape[1]))
        for index, (mean, covariance) in enumerate(zip(self.means, self.covariances, strict=True)):
            rows = np.flatnonzero(components == index)
            draws = mean + rng.standard_normal((len(rows), len(mean))) @ np.linalg.cholesky(covariance).T
            samples[rows] = draws + np.outer(first_values[rows] - draws[:, 0], covariance[0] / covariance[0, 0])
        return samples


def fit_mixture(values, errors, row_weights, component_count, rng, iteration_count=80, min_scatter=0.012):
    """Fit to `values` (rows, dimensions), which are NaN where missing. `errors` are independent, and 1σ.

    One Gaussian is fitted first. The components start from rows that it completes.
    """
    variances = np.where(np.isnan(values), np.nan, errors**2)
    dimension_count = values.shape[1]
    # Magnitudes of one source are strongly correlated.
    covariance = np.eye(dimension_count) * 0.5 + 1.0
    mixture = Mixture(np.ones(1), np.nanmean(values, axis=0)[None], covariance[None])
    for _ in range(40):
        mixture = _update_mixture(mixture, values, variances, row_weights, min_scatter)
    mean, covariance = mixture.means[0], mixture.covariances[0]
    means = []
    for row in rng.choice(len(values), component_count, replace=False, p=row_weights / row_weights.sum()):
        known = ~np.isnan(values[row])
        observed_covariance = covariance[np.ix_(known, known)] + np.diag(variances[row, known])
        means.append(mean + covariance[:, known] @ np.linalg.solve(observed_covariance, (values[row] - mean)[known]))
    mixture = Mixture(
        np.full(component_count, 1 / component_count), np.array(means), np.array([covariance / 2] * component_count)
    )
    for _ in range(iteration_count):
        mixture = _update_mixture(mixture, values, variances, row_weights, min_scatter, covariance)
    return mixture


def _update_mixture(mixture, values, variances, row_weights, min_scatter, prior_covariance=None):
    """One step of expectation-maximisation. `prior_covariance` counts as two rows of each component."""
    totals, first, second = _accumulate_moments(
        values, variances, row_weights, np.log(mixture.weights), mixture.means, mixture.covariances
    )
    totals = totals + 1e-6
    shifts = np.einsum("kij,kj->ki", mixture.covariances, first / totals[:, None])
    covariances = mixture.covariances + mixture.covariances @ (second / totals[:, None, None]) @ mixture.covariances
    covariances -= shifts[:, :, None] * shifts[:, None, :]
    if prior_covariance is not None:
        fractions = (0.2 / (totals + 0.2))[:, None, None]
        covariances += fractions * (prior_covariance / 2 - covariances)
    eigenvalues, eigenvectors = np.linalg.eigh(covariances)
    covariances = eigenvectors * np.maximum(eigenvalues, min_scatter**2)[:, None, :] @ eigenvectors.transpose(0, 2, 1)
    return Mixture(totals / totals.sum(), mixture.means + shifts, covariances)


@compile_kernel
def _accumulate_moments(values, variances, row_weights, log_weights, means, covariances):
    """With T a component's covariance plus the row's noise, and r the residual, both on the observed dimensions,
    return each component's sums of q, q T⁻¹r and q (T⁻¹r rᵀT⁻¹ − T⁻¹), where q is the weighted responsibility."""
    component_count, dimension_count = means.shape
    totals, first, second = np.zeros(component_count), np.zeros(means.shape), np.zeros(covariances.shape)
    factors, whitened = np.zeros(covariances.shape), np.zeros(means.shape)
    inverse, solved = np.zeros((dimension_count, dimension_count)), np.zeros(dimension_count)
    for row in range(len(values)):
        known = np.flatnonzero(~np.isnan(values[row]))
        size, log_densities = len(known), log_weights.copy()
        for k in range(component_count):
            # The Cholesky factor L of T, with its diagonal inverted, and L⁻¹r.
            for i in range(size):
                residual = values[row, known[i]] - means[k, known[i]]
                for j in range(i + 1):
                    total = covariances[k, known[i], known[j]] + (variances[row, known[i]] if i == j else 0.0)
                    for m in range(j):
                        total -= factors[k, i, m] * factors[k, j, m]
                    factors[k, i, j] = 1 / np.sqrt(total) if i == j else total * factors[k, j, j]
                    residual -= factors[k, i, j] * whitened[k, j] if j < i else 0.0
                whitened[k, i] = residual * factors[k, i, i]
                log_densities[k] += np.log(factors[k, i, i]) - whitened[k, i] ** 2 / 2
        responsibilities = np.exp(log_densities - log_densities.max())
        responsibilities /= responsibilities.sum()
        for k in np.flatnonzero(responsibilities > 1e-3):
            weight = responsibilities[k] * row_weights[row]
            for i in range(size):
                for j in range(i):
                    total = 0.0
                    for m in range(j, i):
                        total -= factors[k, i, m] * inverse[m, j]
                    inverse[i, j] = total * factors[k, i, i]
                inverse[i, i] = factors[k, i, i]
            for i in range(size):
                solved[i] = 0.0
                for m in range(i, size):
                    solved[i] += inverse[m, i] * whitened[k, m]
            totals[k] += weight
            for i in range(size):
                first[k, known[i]] += weight * solved[i]
                for j in range(size):
                    total = solved[i] * solved[j]
                    for m in range(max(i, j), size):
                        total -= inverse[m, i] * inverse[m, j]
                    second[k, known[i], known[j]] += weight * total
    return totals, first, second
