"""The SVM solver: Newton's method on the weighted hinge loss, in the primal.

It minimises  ½|w|² + Σ cᵢ max(0, uᵢ),  uᵢ = 1 − yᵢ(w·xᵢ + b),  with the bias b unpenalised. The hinge is
quadratically smoothed over a width h that decreases tenfold per stage, each warm-started from the previous one.
"""

from contextlib import suppress

import numpy as np
from scipy.linalg.lapack import dposv, dpotrs

from skysift.compiled import clamp, compile_kernel, compile_loop
from skysift.errors import SkysiftError

SMOOTHING_WIDTHS = (1.0, 1e-1, 1e-2, 1e-3, 1e-4)
COARSE_WIDTHS = SMOOTHING_WIDTHS[:3]
"""Sufficient for a fit that is only a warm start, or only provides decision values for calibration."""
_MAX_STEPS = 500
_COLD_START_ROWS = 4000
_MANY_FEATURES = 100
_MAX_FLOAT32_TRACE = 5e5
"""Below this, the rounding error of a float32 Hessian is small beside the ridge."""


def build_signed_rows(features: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Return the rows yᵢ(xᵢ, 1) that `solve_svm` takes, from `features` (rows, features) and in their type."""
    sign = np.where(positive, 1, -1).astype(features.dtype)
    rows = np.empty((len(features), features.shape[1] + 1), features.dtype)
    np.multiply(features, sign[:, None], out=rows[:, :-1])
    rows[:, -1] = sign
    return rows


def compute_margins(rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Multiply in the type of `rows`, since reading them takes most of the time, and return float64."""
    return (rows @ vector.astype(rows.dtype, copy=False)).astype(np.float64, copy=False)


def solve_svm(
    rows: np.ndarray, costs: np.ndarray, start: np.ndarray | None = None, widths: tuple[float, ...] = SMOOTHING_WIDTHS
) -> np.ndarray:
    """Return (w, b) for `rows` from `build_signed_rows`. A row of cost 0 is excluded.

    Rows far from the margin add a constant to the gradient, so only an active set of the nearest is iterated on.
    The active set grows until no inactive row has crossed the margin.
    """
    row_count, dimension = rows.shape
    if start is None:
        if row_count <= max(_COLD_START_ROWS, 16 * dimension):
            return _minimise_smoothed_loss(rows, costs, np.zeros(dimension), np.zeros(dimension), widths)
        sample = np.random.default_rng(0).integers(0, row_count, row_count // 6)
        start = solve_svm(rows[sample], costs[sample] * 6, widths=COARSE_WIDTHS)
    slack = 1 - compute_margins(rows, start)
    distance = np.abs(slack)
    sample_distance = np.sort(distance[:: max(1, row_count // 2000)])
    active_fraction = (20 * np.sqrt(row_count) + 4 * dimension) / row_count
    active = np.zeros(row_count, bool)
    while active_fraction < 0.7:
        active |= distance <= max(sample_distance[int(active_fraction * len(sample_distance))], widths[-1])
        violating = slack > 0
        offset = _sum_rows(rows, costs * (violating & ~active))
        nearby = None
        for _ in range(4):
            indices = np.flatnonzero(active & (costs > 0))
            max_width = min(2 * distance[indices].max(initial=widths[-1]), SMOOTHING_WIDTHS[1])
            stage_widths = tuple(h for h in widths if h <= max_width)
            stages = (start, stage_widths) if nearby is None else (nearby, widths[-1 - (len(widths) > 3) :])
            solution = _minimise_smoothed_loss(rows.take(indices, 0), costs[indices], offset, *stages)
            crossed = _find_crossed_rows(compute_margins(rows, solution), violating, active, costs, widths[-1])
            if not len(crossed):
                return solution
            if len(crossed) > len(indices):
                break
            # If few rows crossed, the next solution is near this one, and needs only the last stages.
            nearby = solution if 20 * len(crossed) < len(indices) else None
            active[crossed] = True
            offset -= _sum_rows(rows[crossed], costs[crossed] * violating[crossed])
        active_fraction *= 3
    return _minimise_smoothed_loss(rows, costs, np.zeros(dimension), start, widths)


@compile_kernel
def _sum_rows(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted sum in float64, without reading the rows of weight 0."""
    total = np.zeros(rows.shape[1])
    for i in range(len(rows)):
        weight = weights[i]
        for j in range(rows.shape[1] if weight else 0):
            total[j] += weight * rows[i, j]
    return total


@compile_kernel
def _find_crossed_rows(
    margins: np.ndarray, violating: np.ndarray, active: np.ndarray, costs: np.ndarray, width: float
) -> np.ndarray:
    """Return the indices of inactive rows that have entered or crossed the smoothing interval."""
    indices = np.empty(len(margins), np.int64)
    crossed_count = 0
    for i in range(len(margins)):
        slack = 1 - margins[i]
        if (slack if violating[i] else -slack) < width / 2 and not active[i] and costs[i] > 0:
            indices[crossed_count] = i
            crossed_count += 1
    return indices[:crossed_count]


def _minimise_smoothed_loss(
    rows: np.ndarray, costs: np.ndarray, offset: np.ndarray, start: np.ndarray, widths: tuple[float, ...]
) -> np.ndarray:
    """Minimise ½|w|² − offset·(w, b) + the smoothed hinge loss of `rows`, for each of `widths` in order."""
    solution = start.copy()
    # A small ridge penalty on the bias keeps the problem bounded when no row is on the margin.
    ridge = np.append(np.ones(len(start) - 1), 1e-8)
    slack = 1 - compute_margins(rows, solution)
    slopes, indices, weights = np.zeros(len(rows)), np.empty(len(rows), np.int64), np.empty(len(rows))
    scale, loss_gradient, descent = 1 + costs.sum(), offset.copy(), np.empty(len(start))
    # Each step makes few calls, since on a small problem they cost more than the arithmetic.
    state = slack, costs, slopes, solution, ridge, descent
    for width in widths:
        tolerance = scale * (1e-13 if width == widths[-1] else 1e-6 * width)
        # A stage's first step computes its Hessian from the rows in the previous stage's smoothing interval,
        # which include the rows that converge to this stage's interval.
        hessian_width = width if width == widths[0] else 10 * width
        for _ in range(_MAX_STEPS):
            count = _update_gradient(rows, *state, loss_gradient, width, hessian_width, indices, weights)
            step = _solve_newton_step(rows.take(indices[:count], 0), weights[:count], ridge, descent)
            if hessian_width == width and descent.dot(step) <= tolerance:
                break
            _apply_step(*state, step, compute_margins(rows, step), width)
            hessian_width = width
        else:
            raise SkysiftError("the SVM did not converge. Lower C, gamma or degree, or remove extreme values.")
    return solution


def _solve_newton_step(rows: np.ndarray, weights: np.ndarray, ridge: np.ndarray, descent: np.ndarray) -> np.ndarray:
    """The Hessian is rowsᵀ·diag(weights)·rows + diag(ridge), where `ridge` is 1 but for the bias. `descent` is the
    negative gradient."""
    has_many_features, scales = len(ridge) > _MANY_FEATURES, np.sqrt(weights)[:, None]
    if has_many_features and 0 < len(rows) < 0.8 * len(ridge):
        rows = rows * scales
        # Woodbury's identity inverts it with a ridge of 1 throughout, and Sherman–Morrison's corrects the bias's.
        vectors = np.stack([descent, 1.0 * (ridge < 1)], axis=1)
        solution = _solve_positive_definite(rows @ rows.T + np.eye(len(rows)), rows @ vectors)
        step, correction = (vectors - rows.T @ solution).T
        return step + correction * (1 - ridge[-1]) * step[-1] / (1 - (1 - ridge[-1]) * correction[-1])
    allows_float32 = has_many_features and np.einsum("ij,ij->i", rows, rows) @ weights < _MAX_FLOAT32_TRACE
    rows = np.multiply(rows, scales, dtype=np.float32 if allows_float32 else np.float64)
    hessian = np.asarray(rows.T @ rows, np.float64)
    diagonal = hessian.ravel()[:: len(ridge) + 1]
    # Damping is relative to each diagonal element, or one extreme feature would suppress the step in all others.
    diagonal += ridge + 1e-13 * diagonal
    return _solve_positive_definite(hessian, descent)


def _solve_positive_definite(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """NumPy's factorisation, unlike SciPy's, releases the GIL, but its overhead exceeds the work on a small matrix."""
    if len(matrix) > _MANY_FEATURES:
        with suppress(np.linalg.LinAlgError):
            return dpotrs(np.linalg.cholesky(matrix).T, vectors)[0]
    elif not (result := dposv(matrix, vectors))[2]:
        return result[1]
    return np.linalg.lstsq(matrix, vectors)[0]


@compile_loop
def _update_gradient(
    rows: np.ndarray,
    slack: np.ndarray,
    costs: np.ndarray,
    slopes: np.ndarray,
    solution: np.ndarray,
    ridge: np.ndarray,
    descent: np.ndarray,
    loss_gradient: np.ndarray,
    width: float,
    hessian_width: float,
    indices: np.ndarray,
    weights: np.ndarray,
) -> int:
    """Update each row's `slopes`, their weighted sum `loss_gradient`, and the negative gradient `descent`. Fill
    `indices` and `weights` for the rows where |slack| < hessian_width / 2, and return their count."""
    count, inverse_width = 0, 1 / width
    for i in range(len(slack)):
        slope = costs[i] * clamp(slack[i] * inverse_width + 0.5, 0.0, 1.0)
        # Few slopes change in a step.
        change, slopes[i] = slope - slopes[i], slope
        for j in range(rows.shape[1] if change else 0):
            loss_gradient[j] += change * rows[i, j]
        if abs(slack[i]) < hessian_width / 2 and costs[i] > 0:
            indices[count], weights[count] = i, costs[i] * inverse_width
            count += 1
    for j in range(len(descent)):
        descent[j] = loss_gradient[j] - ridge[j] * solution[j]
    return count


@compile_loop
def _apply_step(
    slack: np.ndarray,
    costs: np.ndarray,
    slopes: np.ndarray,
    solution: np.ndarray,
    ridge: np.ndarray,
    descent: np.ndarray,
    step: np.ndarray,
    margin_step: np.ndarray,
    width: float,
) -> None:
    """Move `solution` and `slack` to the minimum of the objective along a Newton step."""
    # The derivative is relative to that of the exact gradient, so that the rounding of `margin_step` cancels.
    slope, curvature, inverse_width = 0.0, 0.0, 1 / width
    for j in range(len(step)):
        slope, curvature = slope - descent[j] * step[j], curvature + ridge[j] * step[j] * step[j]
    low, high, length, initial_derivative = 0.0, np.inf, 0.0, 0.0
    for iteration in range(100):
        derivative, second_derivative = slope + length * curvature, curvature
        for i in range(len(slack)):
            position = (slack[i] - length * margin_step[i]) * inverse_width + 0.5
            derivative -= margin_step[i] * (costs[i] * clamp(position, 0.0, 1.0) - slopes[i])
            if 0 < position < 1:
                second_derivative += costs[i] * margin_step[i] * margin_step[i] * inverse_width
        if iteration == 0:
            initial_derivative = abs(derivative)
        if abs(derivative) <= 1e-3 * initial_derivative:
            break
        if derivative < 0:
            low = length
        else:
            high = length
        length -= derivative / second_derivative
        if not low < length < high:
            length = (low + high) / 2 if high < np.inf else 2 * low + 1
    for i in range(len(slack)):
        slack[i] -= length * margin_step[i]
    for j in range(len(step)):
        solution[j] += length * step[j]
