"""Trains one-against-one SVMs and calibrates them."""

from itertools import combinations
from typing import Literal, get_args

import numpy as np

from skysift.compiled import compile_kernel, exp, log
from skysift.errors import SkysiftError
from skysift.learn.array_checks import check_training_data
from skysift.learn.feature_maps import build_polynomial_map, build_rbf_map
from skysift.learn.svm import Svm
from skysift.learn.svm_solver import COARSE_WIDTHS, SMOOTHING_WIDTHS, build_signed_rows, compute_margins, solve_svm
from skysift.threads import map_threaded

Kernel = Literal["linear", "polynomial", "rbf"]
_CALIBRATION_FOLDS = 5


def fit_svm(
    features: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    *,
    kernel: Kernel,
    C: float = 1.0,
    gamma: float | None = None,
    coef0: float = 1.0,
    degree: int = 3,
    standardise: bool = True,
    calibrate: bool = True,
    seed: int = 0,
    workers: int | None = 1,
) -> Svm:
    """Fit to `features` (features, rows) and `labels` 0, 1, …. `weights` apply to both the fit and the calibration."""
    check_training_data(features, labels, weights)
    gamma = 1 / len(features) if gamma is None else gamma
    if kernel not in get_args(Kernel):
        raise SkysiftError(f"kernel must be one of {', '.join(get_args(Kernel))}, not '{kernel}'.")
    if not (0 < C < np.inf and 0 < gamma < np.inf and 0 <= coef0 < np.inf and degree >= 1):
        raise SkysiftError(f"{C=}, {gamma=} and {degree=} must be finite and positive, and {coef0=} non-negative.")
    if not (np.abs(features) < 1e30).all():
        raise SkysiftError("an SVM cannot fit missing, infinite or extreme (≥ 1e30) feature values. Remove those rows.")
    centre, scale = np.zeros(len(features)), np.ones(len(features))
    if standardise:
        centre, scale = features.mean(axis=1, dtype=float), features.std(axis=1, dtype=float)
        scale[scale <= 1e-12 * np.abs(centre)] = 1.0
    if kernel == "rbf":
        feature_map = build_rbf_map(features, centre, scale, gamma, workers)
    else:
        kernel_parameters = (1, 1.0, 0.0) if kernel == "linear" else (degree, gamma, coef0)
        feature_map = build_polynomial_map(features, centre, scale, *kernel_parameters)

    def fit_pair(pair: tuple[int, int]) -> tuple[np.ndarray, tuple[float, float]]:
        mask = (labels == pair[0]) | (labels == pair[1])
        indices = slice(None) if mask.all() else np.flatnonzero(mask)
        positive = labels[indices] == pair[0]
        rows = build_signed_rows(feature_map.mapped_rows[indices], positive)
        solution = solve_svm(rows, C * weights[indices])
        term_weights = solution[:-1] @ feature_map.coefficients
        term_weights[0] += solution[-1]
        if not calibrate:
            return term_weights, (-1.0, 0.0)
        decisions = _compute_held_out_decisions(rows, C * weights[indices], positive, solution, seed, workers)
        return term_weights, fit_sigmoid(decisions, positive, weights[indices])

    pairs = combinations(range(int(labels.max()) + 1), 2)
    term_weights, sigmoids = zip(*map_threaded(fit_pair, pairs, workers), strict=True)
    return Svm(feature_map.basis, np.array(term_weights), np.array(sigmoids), feature_map.residual)


def _compute_held_out_decisions(
    rows: np.ndarray, costs: np.ndarray, positive: np.ndarray, full_solution: np.ndarray, seed: int, workers: int | None
) -> np.ndarray:
    """Return each row's out-of-fold decision value. Each fit is warm-started from `full_solution`."""
    folds = np.empty(len(rows), np.int8)
    rng = np.random.default_rng(seed)
    for class_mask in (positive, ~positive):
        folds[class_mask] = rng.permutation(int(class_mask.sum())) % _CALIBRATION_FOLDS
    decisions = compute_margins(rows, full_solution)
    # Smoothing shifts the decision values by about its width, which matters only if their range is small.
    low, high = np.quantile(decisions * rows[:, -1], [0.1, 0.9])
    widths = COARSE_WIDTHS if high - low > 1 else SMOOTHING_WIDTHS

    def fit_fold(fold: int) -> None:
        held_out = folds == fold
        solution = solve_svm(rows, costs * ~held_out, full_solution, widths)
        decisions[held_out] = compute_margins(rows, solution)[held_out]

    if min(positive.sum(), (~positive).sum()) >= _CALIBRATION_FOLDS:
        list(map_threaded(fit_fold, range(_CALIBRATION_FOLDS), workers))
    # Without clipping, one misclassified outlier would flatten the sigmoid for all rows.
    limit = 20 * np.quantile(np.abs(decisions), 0.9)
    return np.clip(decisions, -limit, limit) * rows[:, -1]


def fit_sigmoid(decisions: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return Platt's (A, B) in P = 1 / (1 + exp(A·f + B)), with the smoothed targets of Lin et al. (2007)."""
    positive_count, negative_count = positive.sum(), (~positive).sum()
    targets = np.where(positive, (positive_count + 1) / (positive_count + 2), 1 / (negative_count + 2))
    parameters = np.zeros(2)
    loss, *derivatives = _compute_sigmoid_loss(decisions, targets, weights, *parameters)
    for _ in range(100):
        da, db, daa, dab, dbb = derivatives
        # With equal decision values the Hessian is singular, at any scale of the weights.
        daa, dbb = (value * (1 + 1e-12) + 1e-12 for value in (daa, dbb))
        step = np.linalg.solve([[daa, dab], [dab, dbb]], [da, db])
        if step @ (da, db) < 1e-7 * weights.sum():
            return tuple(parameters - step)
        for _ in range(40):
            trial_loss, *derivatives = _compute_sigmoid_loss(decisions, targets, weights, *(parameters - step))
            if trial_loss < loss:
                break
            step /= 2
        else:
            break
        parameters, loss = parameters - step, trial_loss
    return parameters[0], parameters[1]


@compile_kernel
def _compute_sigmoid_loss(decisions: np.ndarray, targets: np.ndarray, weights: np.ndarray, a: float, b: float) -> tuple:
    """Return the cross-entropy, and its first and second derivatives with respect to A and B."""
    loss = da = db = daa = dab = dbb = 0.0
    for i in range(len(decisions)):
        f, w = decisions[i], weights[i]
        z = a * f + b
        exponential = exp(-abs(z))
        p = (exponential if z > 0 else 1.0) / (1 + exponential)
        loss += w * (max(z, 0.0) + log(1 + exponential) - (1 - targets[i]) * z)
        slope, curvature = w * (targets[i] - p), w * p * (1 - p)
        da, db = da + slope * f, db + slope
        daa, dab, dbb = daa + curvature * f * f, dab + curvature * f, dbb + curvature
    return loss, da, db, daa, dab, dbb
