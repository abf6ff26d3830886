"""The generative sky model in scripts/sky_model."""

import numpy as np
import polars as pl
import pytest

from sky_model.mixtures import Mixture, fit_mixture
from sky_model.observations import Observer
from sky_model.photometry import BANDS
from sky_model.sources import GALAXY, STAR, Sources


def test_deconvolution_recovers_the_noise_free_covariance_despite_missing_values():
    rng, covariance = np.random.default_rng(0), np.array([[1.0, 0.6], [0.6, 0.5]])
    errors = rng.uniform(0.3, 0.9, (8000, 2))
    values = rng.multivariate_normal([15, 14], covariance, len(errors)) + rng.normal(0, errors)
    values[::3, 1] = np.nan
    mixture = fit_mixture(values, errors, np.ones(len(values)), 1, rng)
    np.testing.assert_allclose(mixture.means[0], [15, 14], atol=0.04)
    np.testing.assert_allclose(mixture.covariances[0], covariance, atol=0.06)


def test_conditional_draws_follow_the_gaussian_regression():
    mixture = Mixture(np.ones(1), np.array([[15.0, 14.0]]), np.array([[[1.0, 0.6], [0.6, 0.5]]]))
    samples = mixture.draw_conditional(np.full(20_000, 17.0), np.random.default_rng(0))
    np.testing.assert_allclose(samples.mean(axis=0), [17, 15.2], atol=0.02)
    assert samples[:, 1].var() == pytest.approx(0.5 - 0.6**2, rel=0.05)


def create_observer(population, magnitude, row_count=4000):
    ones = np.ones(row_count)
    magnitudes = dict.fromkeys(BANDS, magnitude * ones)
    sources = Sources(np.full(row_count, population), magnitudes, 0 * ones, 0.03 * ones, ones * (population == STAR))
    return Observer(sources, np.random.default_rng(0))


def test_a_band_below_the_wise_limit_has_a_value_and_no_error():
    rows = pl.DataFrame(create_observer(STAR, 14.0).observe_wise(), nan_to_null=True).drop_nulls("w1sigmpro")
    assert rows["w1mpro"].median() == pytest.approx(14, abs=0.02)
    assert rows["w4mpro"].null_count() == 0 and rows["w4sigmpro"].is_null().mean() > 0.9


@pytest.mark.parametrize(("population", "low", "high"), [(STAR, 0.95, 1), (GALAXY, 0, 0.01)])
def test_only_stars_move_in_gaia(population, low, high):
    rows = pl.DataFrame(create_observer(population, 17.0).observe_gaia(), nan_to_null=True)
    significance = (rows["gaia_pmra"] ** 2 + rows["gaia_pmdec"] ** 2).sqrt() / rows["pmra_error"]
    assert low <= (significance > 5).mean() <= high
