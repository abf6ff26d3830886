from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from scipy.linalg import block_diag

from skysift.errors import SkysiftError
from skysift.sky.spin import Motions, SpinSums, compute_grouped_spin_sums, compute_spin_sums, find_magnitude_bins

OMEGA = np.array([120.0, -45, 70])


def compute_rotation_motions(ra, dec, omega):
    """(east, north) in mas/yr of fixed sources in a frame that rotates at `omega` µas/yr: r × ω."""
    ra, dec = np.radians(ra), np.radians(dec)
    r = np.c_[np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)]
    east = np.c_[-np.sin(ra), np.cos(ra), 0 * ra]
    velocity = np.cross(r, omega / 1000)
    return np.array([(velocity * east).sum(axis=1), (velocity * np.cross(r, east)).sum(axis=1)])


def build_covariances(motions):
    off_diagonal = motions.correlation * motions.pmra_error * motions.pmdec_error
    return np.transpose([[motions.pmra_error**2, off_diagonal], [off_diagonal, motions.pmdec_error**2]])


@pytest.fixture
def motions():
    rng = np.random.default_rng(0)
    ra, dec = rng.uniform(0, 360, 300), rng.uniform(-30, 90, 300)
    exact = Motions(
        ra, dec, *compute_rotation_motions(ra, dec, OMEGA), *rng.uniform(0.05, 1, (2, 300)), rng.uniform(-0.9, 0.9, 300)
    )
    noise = (np.linalg.cholesky(build_covariances(exact)) @ rng.normal(size=(300, 2, 1)))[..., 0]
    return replace(exact, pmra=exact.pmra + noise[:, 0], pmdec=exact.pmdec + noise[:, 1])


def test_agrees_with_dense_generalised_least_squares(motions):
    design = np.transpose([compute_rotation_motions(motions.ra, motions.dec, axis).T.ravel() for axis in np.eye(3)])
    weight = np.linalg.inv(block_diag(*build_covariances(motions)))
    observed = np.c_[motions.pmra, motions.pmdec].ravel()
    covariance = np.linalg.inv(design.T @ weight @ design)
    omega = covariance @ design.T @ weight @ observed
    residual = observed - design @ omega

    spin = compute_spin_sums(motions).solve_rotation()
    np.testing.assert_allclose(spin.omega, omega)
    np.testing.assert_allclose(spin.covariance, covariance)
    assert spin.reduced_chi2 == pytest.approx(residual @ weight @ residual / 597)
    assert (np.abs(spin.omega - OMEGA) < 3 * spin.error).all()


def test_parts_and_bins_sum_to_the_total(motions):
    total = compute_spin_sums(motions)
    parts = [compute_spin_sums(motions.take_rows(indices)) for indices in (slice(0), slice(1), slice(1, None))]
    magnitude = np.repeat([15.0, 17, 18], 100)
    bins = compute_grouped_spin_sums(motions, find_magnitude_bins(magnitude, [14, 15, 17, 21]), 4)[1:]
    assert [sums.source_count for sums in bins] == [0, 100, 200]
    for partial_sums in (parts, bins):
        np.testing.assert_allclose(sum(partial_sums, SpinSums()).solve_rotation().omega, total.solve_rotation().omega)
    magnitude[:3] = np.nan, 10, 21
    assert compute_grouped_spin_sums(motions, find_magnitude_bins(magnitude, [14, 21]), 2)[1].source_count == 297


def test_unmeasured_rows_are_excluded(motions):
    expected = compute_spin_sums(motions.take_rows(slice(6, None)))
    motions.pmra[0], motions.pmdec_error[1], motions.pmra_error[2] = np.nan, np.nan, 0
    motions.correlation[3], motions.dec[4], motions.pmdec[5] = 1, 91, np.inf
    np.testing.assert_allclose(compute_spin_sums(motions).products, expected.products)
    assert compute_spin_sums(motions).source_count == 294 and not motions.compute_zero_motion_mask()[:6].any()


def test_missing_correlation_is_treated_as_zero(motions):
    zero = compute_spin_sums(replace(motions, correlation=np.zeros(300)))
    for unknown in (None, np.full(300, np.nan)):
        np.testing.assert_allclose(compute_spin_sums(replace(motions, correlation=unknown)).products, zero.products)


def test_the_motionless_cut_is_five_sigma():
    ones = np.ones(3)
    motions = Motions(ones, ones, np.array([0, 6, -5.9]), np.array([0, 4, 4]), 2 * ones, ones)
    assert motions.compute_zero_motion_mask().tolist() == [True, False, True]


def test_degenerate_and_invalid_inputs_are_rejected(motions):
    with pytest.raises(SkysiftError, match="there are 2"):
        compute_spin_sums(motions.take_rows(slice(2))).solve_rotation()
    with pytest.raises(SkysiftError, match="one direction"):
        compute_spin_sums(motions.take_rows(np.zeros(10, int))).solve_rotation()
    with pytest.raises(SkysiftError, match="rising order"):
        find_magnitude_bins(motions.ra, [20, 15])
    with pytest.raises(SkysiftError, match="differ in length"):
        replace(motions, pmra=motions.pmra[1:])


@pytest.mark.real_data
def test_gaia_dr2_quasars_give_the_known_rotation_and_an_added_one(data_directory):
    table = fits.getdata(data_directory / "catalogues/gaia_dr2_icrf_quasars.fits", 1)
    names = ["ra", "dec", "pmra", "pmdec", "pmra_error", "pmdec_error", "pmra_pmdec_corr"]
    motions = Motions(*(table[name] for name in names))
    spin = compute_spin_sums(motions).solve_rotation()
    assert motions.compute_zero_motion_mask().sum() == spin.source_count == 2820
    np.testing.assert_allclose([spin.omega, spin.error], [[15.9, 10.2, 0.4], [4.7, 4.3, 5.3]], atol=0.05)
    east, north = compute_rotation_motions(motions.ra, motions.dec, OMEGA)
    rotated = compute_spin_sums(
        replace(motions, pmra=motions.pmra + east, pmdec=motions.pmdec + north)
    ).solve_rotation()
    np.testing.assert_allclose(rotated.omega - spin.omega, OMEGA)
