import numpy as np
import pytest
from sklearn.svm import OneClassSVM

from skysift.learn.one_class_svm import fit_one_class_svm


def draw_gaussian_features(row_count, seed):
    return np.random.default_rng(seed).normal(size=(5, row_count)) * [[0.5], [0.3], [0.2], [0.1], [0.1]] + 0.2


@pytest.mark.parametrize(("nu", "gamma"), [(1e-5, 1e-3), (1e-5, 2.0), (0.01, 0.5), (0.2, 1.0)])
def test_active_set_fit_matches_a_fit_to_all_rows(nu, gamma):
    features, test_features = draw_gaussian_features(4000, 0), 2 * draw_gaussian_features(4000, 1) - 0.2
    reference = OneClassSVM(nu=nu, gamma=gamma, tol=1e-10).fit(features.T)
    is_outlier = fit_one_class_svm(features, nu, gamma).find_outliers(test_features)
    assert 0.05 < is_outlier.mean() < 0.95
    assert np.mean(is_outlier == (reference.predict(test_features.T) < 0)) >= 0.999


@pytest.mark.parametrize(("row_count", "max_outlier_fraction"), [(50, 0.15), (300, 0.03), (100_000, 0.001)])
def test_published_settings_accept_inliers_and_reject_distant_rows(row_count, max_outlier_fraction):
    features = draw_gaussian_features(row_count, 2)
    svm = fit_one_class_svm(features, 1e-5, 1e-3)
    assert not svm.find_outliers(features).any()
    assert svm.find_outliers(draw_gaussian_features(10_000, 3)).mean() < max_outlier_fraction
    directions = np.hstack([np.eye(5), -np.eye(5)])
    assert svm.find_outliers(np.hstack([distance * directions for distance in (4, 100, 1e6, 1e200)])).all()


@pytest.mark.parametrize("row_count", [1, 2000])
def test_fit_to_identical_rows_rejects_other_values(row_count):
    svm = fit_one_class_svm(np.ones((2, row_count)), 1e-5, 1e-3)
    assert svm.find_outliers(np.array([[1.0, 2.0], [1.0, 1.0]])).tolist() == [False, True]
