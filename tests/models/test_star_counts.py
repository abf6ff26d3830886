import numpy as np

from skysift.models.star_counts import fit_star_counts


def compute_true_log_density(magnitude, glon, glat):
    x, y, z = magnitude - 14, np.log(np.sin(np.radians(np.abs(glat))) + 0.05), np.sqrt(np.abs(glon)) / 10
    return 5 + 0.7 * x - 0.002 * x**3 + 0.1 * x * y * z - y + 0.05 * y**2 * z - z**2 + 0.01 * x**2 * y


def test_a_cubic_is_recovered_on_other_rows():
    rng = np.random.default_rng(0)
    fitted, other = (rng.uniform((10, -180, -90), (19, 180, 90), (500, 3)).T for _ in range(2))
    counts = fit_star_counts(*fitted, np.exp(compute_true_log_density(*fitted)))
    np.testing.assert_allclose(counts.compute_log_density(*other), compute_true_log_density(*other), atol=1e-5)
    without_position = counts.compute_log_density(np.array([15.0]), np.array([np.nan]), np.array([np.nan]))
    np.testing.assert_allclose(without_position, compute_true_log_density(15, 90, 60), atol=1e-5)
    assert np.isnan(counts.compute_log_density(np.array([np.nan]), np.zeros(1), np.zeros(1))).all()
