"""The one-class SVM with which NEWS detects outliers from its training set."""

from dataclasses import dataclass

import numpy as np

from skysift.learn.array_checks import check_array
from skysift.learn.basis import Basis

# Relative to dual coefficients that sum to 1. Rows on the decision boundary are inliers.
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class OneClassSvm:
    """A row is an outlier if weights · terms < 0."""

    basis: Basis
    weights: np.ndarray

    def __post_init__(self) -> None:
        check_array(self.weights, np.float64, 1, self.basis.term_count)

    def compute_decisions(self, features: np.ndarray) -> np.ndarray:
        return self.basis.compute_weighted_sums(self.weights, features)[0]

    def find_outliers(self, features: np.ndarray) -> np.ndarray:
        return self.compute_decisions(features) < 0


def fit_one_class_svm(features: np.ndarray, nu: float, gamma: float) -> OneClassSvm:
    """Fit scikit-learn's one-class SVM to the outermost rows, adding violating rows until none remains."""
    from sklearn.svm import OneClassSVM

    feature_count, row_count = features.shape
    features = np.ascontiguousarray(features, np.float64)
    # For ν·row_count < 1 no box constraint is active, so the solution equals that for ν·row_count = 1.
    outlier_count = max(nu * row_count, 1.0)
    batch_size = min(row_count, int(1000 + 3 * outlier_count))
    squared_distances = ((features - features.mean(axis=1, keepdims=True)) ** 2).sum(axis=0)
    active = np.argpartition(-squared_distances, batch_size - 1)[:batch_size]
    while True:
        active_nu = min(outlier_count / len(active), 1 - 1e-9)
        estimator = OneClassSVM(nu=active_nu, gamma=gamma, tol=_TOLERANCE * outlier_count).fit(features[:, active].T)
        landmarks = np.ascontiguousarray(estimator.support_vectors_)
        basis = Basis(np.zeros(feature_count), np.ones(feature_count), np.empty((0, 2), np.int64), landmarks, gamma)
        weights = np.append(estimator.intercept_, estimator.dual_coef_)[None] / outlier_count
        # libsvm stores kernel values in single precision.
        weights[0, 0] += 1e-7
        svm = OneClassSvm(basis, weights)
        decisions = svm.compute_decisions(features)
        decisions[active] = np.inf
        violating = np.flatnonzero(decisions < 0)
        if not len(violating):
            return svm
        active = np.concatenate([active, violating[np.argsort(decisions[violating])[:batch_size]]])
