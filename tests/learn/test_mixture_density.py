import numpy as np
import pytest
from scipy import stats

from skysift.learn.mixture_density import (
    CENTRE_UNIT,
    MIN_SCALE,
    compute_mixture_gradient,
    draw_samples,
    fit_scale_factor,
    summarise_mixtures,
)
from skysift.learn.network import BATCH_SIZE
from skysift.learn.redshift_metrics import compute_redshift_scores, evaluate_predictions


def draw_outputs(row_count):
    rng = np.random.default_rng(0)
    shape = (2, 3, row_count)
    parameters = rng.normal(size=shape), rng.uniform(0.5, 1.5, shape) / CENTRE_UNIT, rng.uniform(-4.5, -3, shape)
    return np.stack(parameters, axis=1).reshape(18, row_count).astype(np.float32)


def evaluate_mixture(outputs, head_weights, function, values, smoothing=0):
    logits, centres, log_scales = outputs.astype(float).reshape(2, 3, 3, -1).swapaxes(0, 1)
    weights = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True) * head_weights[:, None]
    scales = np.hypot(MIN_SCALE + np.exp(log_scales), smoothing)
    return (weights * function(values[..., None, None, :], CENTRE_UNIT * centres, scales)).sum(axis=(-3, -2))


def test_quantiles_peaks_and_odds_agree_with_scipy():
    outputs, weights = draw_outputs(500), np.repeat([[0.3], [0.7]], 500, axis=1)
    summary = summarise_mixtures(outputs, weights, np.array([0.16, 0.5, 0.84]), 0.02, (-0.16, 0.14))
    levels = evaluate_mixture(outputs, weights, stats.logistic.cdf, summary.quantiles)
    assert np.abs(levels - [[0.16], [0.5], [0.84]]).max() < 0.003
    edges = evaluate_mixture(outputs, weights, stats.logistic.cdf, summary.peaks + np.array([[-0.16], [0.14]]))
    assert summary.odds == pytest.approx(edges[1] - edges[0], abs=1e-3)
    grid = np.linspace(0.3, 1.7, 1400)[:, None]
    highest = evaluate_mixture(outputs, weights, stats.logistic.pdf, grid, 0.02).max(axis=0)
    ratios = evaluate_mixture(outputs, weights, stats.logistic.pdf, summary.peaks, 0.02) / highest
    assert np.quantile(ratios, 0.02) > 0.995 and ratios.min() > 0.9


def test_gradient_matches_finite_differences():
    outputs, heads = draw_outputs(BATCH_SIZE), np.arange(BATCH_SIZE) % 2
    samples = draw_samples(outputs, heads, 2, 2, np.random.default_rng(1))
    errors = np.empty_like(outputs)
    compute_mixture_gradient(outputs, np.vstack([heads, samples], dtype=np.float32), 2, errors)

    def compute_loss(index, step):
        shifted = outputs + step * np.eye(18)[index, :, None]
        return -np.log(evaluate_mixture(shifted, np.eye(2)[heads].T, stats.logistic.pdf, samples) + 1e-3).mean(axis=0)

    expected = [(compute_loss(index, 1e-5) - compute_loss(index, -1e-5)) / 2e-5 for index in range(18)]
    assert errors == pytest.approx(np.array(expected), abs=0.01)


def test_calibration_recovers_the_factor_by_which_the_scales_are_too_small():
    outputs = np.repeat(np.array([[0], [1 / CENTRE_UNIT], [np.log(0.05)]], np.float32), 20_000, axis=1)
    values = np.random.default_rng(0).logistic(1, MIN_SCALE + 0.08, 20_000)
    assert fit_scale_factor(outputs, values, (0.16, 0.84)) == pytest.approx(1.6, rel=0.03)


def test_scores_of_gaussian_errors_have_their_closed_forms():
    z_phot, sigma = np.full(100_000, 1.0), 0.02
    z_spec = np.random.default_rng(0).normal(z_phot, sigma)
    quantiles = stats.norm.ppf(np.linspace(0, 1, 101).clip(1e-3, 1 - 1e-3)[:, None], z_phot, sigma)
    predictions = np.vstack([z_phot, z_phot - sigma, z_phot + sigma, z_phot, quantiles])
    scores = compute_redshift_scores(z_spec, evaluate_predictions(z_spec, predictions))
    assert (scores.nmad, scores.coverage) == pytest.approx((sigma / 2, 0.683), rel=0.015)
    assert scores.cde_loss == pytest.approx(-1 / (2 * sigma * np.sqrt(np.pi)), rel=0.01)
    assert scores.pit_distance < 0.01 and scores.outlier_fraction == 0 and abs(scores.bias) < 1e-3
