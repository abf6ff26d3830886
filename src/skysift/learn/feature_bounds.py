"""Linear bounds on the training distribution, for features that may be missing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from skysift.compiled import compile_loop
from skysift.learn.array_checks import as_feature_matrix, check_array

_TAIL_FRACTION = 3e-4
_RELATIVE_MARGIN = 0.15


@dataclass(frozen=True)
class FeatureBounds:
    """Constraint t is bounds[t, 0] ≤ x[a] + slopes[t]·x[b] ≤ bounds[t, 1], with (a, b) = pairs[t].
    A constraint on a missing value is skipped."""

    input_count: int
    pairs: np.ndarray
    slopes: np.ndarray
    bounds: np.ndarray

    def __post_init__(self) -> None:
        check_array(self.pairs, np.int64, None, 2)
        check_array(self.slopes, np.float32, len(self.pairs))
        check_array(self.bounds, np.float32, len(self.pairs), 2)
        if not ((self.pairs >= 0) & (self.pairs < self.input_count)).all():
            raise ValueError(f"`pairs` has a feature index out of range for {self.input_count} features")

    def drop_features(self, indices: Iterable[int]) -> "FeatureBounds":
        """Return the constraints that involve only the other features, renumbered."""
        is_kept = ~np.isin(np.arange(self.input_count), list(indices))
        mask = is_kept[self.pairs].all(axis=1)
        pairs = (np.cumsum(is_kept) - 1)[self.pairs[mask]]
        return FeatureBounds(int(is_kept.sum()), pairs, self.slopes[mask], self.bounds[mask])

    def find_outliers(self, features: np.ndarray) -> np.ndarray:
        features = as_feature_matrix(features, self.input_count, np.float32)
        is_outlier = np.zeros(features.shape[1], bool)
        _mark_violations(features, self.pairs, self.slopes, self.bounds, is_outlier)
        return is_outlier


def fit_feature_bounds(features: np.ndarray, feature_indices: Sequence[int]) -> FeatureBounds:
    """Bound each feature in `feature_indices`, and the sum and difference of each adjacent pair, which exclude
    the empty corners of the bounding box. Each bound is a quantile plus a margin that shrinks with the row count."""

    def compute_range(values: np.ndarray) -> np.ndarray | None:
        values = values[np.isfinite(values)]
        return np.quantile(values, [_TAIL_FRACTION, 1 - _TAIL_FRACTION]) if len(values) else None

    ranges = {a: limits for a in feature_indices if (limits := compute_range(features[a])) is not None}
    widths = {a: high - low for a, (low, high) in ranges.items() if high > low}
    candidates = [(a, a, 0.0) for a in ranges]
    candidates += [(a, b, sign * widths[a] / widths[b]) for a, b in pairwise(widths) for sign in (1, -1)]
    margin = _RELATIVE_MARGIN + 2 / np.sqrt(features.shape[1])
    constraints = []
    for a, b, slope in candidates:
        with np.errstate(invalid="ignore"):
            limits = compute_range(features[a] + np.float32(slope) * features[b])
        if limits is not None:
            constraints.append((a, b, slope, *(limits + np.array([-margin, margin]) * (limits[1] - limits[0]))))
    table = np.array(constraints, np.float32).reshape(-1, 5)
    return FeatureBounds(len(features), table[:, :2].astype(np.int64), table[:, 2].copy(), table[:, 3:].copy())


@compile_loop
def _mark_violations(
    features: np.ndarray, pairs: np.ndarray, slopes: np.ndarray, bounds: np.ndarray, is_outlier: np.ndarray
) -> None:
    for start in range(0, len(is_outlier), 2048):
        block = is_outlier[start : start + 2048]
        for t in range(len(pairs)):
            a, b = features[pairs[t, 0], start:], features[pairs[t, 1], start:]
            slope, low, high = slopes[t], bounds[t, 0], bounds[t, 1]
            for i in range(len(block)):
                value = a[i] + slope * b[i]
                block[i] |= (value < low) | (value > high) | (abs(a[i]) == np.inf)
