"""Classification metrics and their confidence intervals. An undefined metric is NaN."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from skysift.compiled import as_readonly, clamp, compile_loop


@dataclass(frozen=True)
class Scores:
    """Purity and MCC are NaN unless every class has a true row: a test set without stars shows no stellar
    contamination for any classifier."""

    confusion: np.ndarray
    """True class by predicted class: counts, or sums of weights."""
    row_count: int

    @property
    def error(self) -> float:
        total = self.confusion.sum()
        return float(_compute_ratio(total - np.trace(self.confusion), total))

    @property
    def completeness(self) -> np.ndarray:
        """Recall: the fraction of each class's true rows that are predicted correctly."""
        return _compute_ratio(np.diag(self.confusion), self.confusion.sum(axis=1))

    @property
    def purity(self) -> np.ndarray:
        """Precision: the fraction of the rows predicted as each class that belong to it."""
        return _compute_ratio(np.diag(self.confusion), self.confusion.sum(axis=0) * _has_every_class(self.confusion))

    @property
    def contamination(self) -> np.ndarray:
        return 1 - self.purity

    @property
    def mcc(self) -> float:
        """Matthews's correlation coefficient, in Gorodkin's (2004) form for any number of classes."""
        return float(_compute_mcc(self.confusion))


@dataclass(frozen=True)
class Reliability:
    """For each probability bin: its total weight, mean predicted probability and observed fraction of positives."""

    edges: np.ndarray
    bin_weights: np.ndarray
    predicted: np.ndarray
    observed: np.ndarray

    @property
    def error(self) -> float:
        weighted_errors = self.bin_weights * np.abs(self.observed - self.predicted)
        return float(_compute_ratio(weighted_errors[self.bin_weights > 0].sum(), self.bin_weights.sum()))


def find_predicted_classes(probabilities: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
    """Return each row's most probable class. This is `argmax(axis=0)`, vectorised along the rows."""
    dtype = np.min_scalar_type(len(probabilities)).type
    class_indices, maxima = np.zeros(len(probabilities[0]), dtype), probabilities[0]
    for class_index, values in enumerate(probabilities[1:], 1):
        np.maximum(class_indices, (values > maxima).view(np.uint8) * dtype(class_index), out=class_indices)
        maxima = np.maximum(maxima, values)
    return class_indices.astype(np.uint32)


def compute_scores(
    truth: ArrayLike, predicted: ArrayLike, class_count: int, weights: ArrayLike | None = None
) -> Scores:
    """`truth` and `predicted` contain class indices 0, 1, …."""
    truth, predicted = np.asarray(truth, np.int64), np.asarray(predicted, np.int64)
    if truth.shape != predicted.shape:
        raise ValueError(f"`truth` has shape {truth.shape}, but `predicted` has shape {predicted.shape}")
    cells = np.ravel_multi_index((truth, predicted), (class_count, class_count))
    confusion = np.bincount(cells, None if weights is None else np.asarray(weights, float), class_count**2)
    return Scores(confusion.reshape(class_count, class_count), len(cells))


def compute_roc_auc(positive: ArrayLike, score: ArrayLike) -> float:
    """Return the probability that a positive row has a higher `score` than a negative one. A tie counts as half."""
    return compute_auc_interval(count_scores(positive, score))[0]


def count_scores(positive: ArrayLike, score: ArrayLike) -> np.ndarray:
    """Return the numbers of negative and positive rows (2, scores) at each distinct score, in ascending order."""
    if np.isnan(score).any():
        raise ValueError("`score` contains NaN; exclude unclassified rows")
    values, indices = np.unique(score, return_inverse=True)
    return np.bincount(indices + len(values) * np.asarray(positive, bool), minlength=2 * len(values)).reshape(2, -1)


def compute_reliability(
    positive: ArrayLike, probability: ArrayLike, bin_count: int = 10, weights: ArrayLike | None = None
) -> Reliability:
    """Return the calibration curve, in equal bins from 0 to 1 that include their upper edge."""
    probability, positive = _as_float_array(probability), as_readonly(np.asarray(positive, bool), np.bool_)
    weights = as_readonly(np.empty(0) if weights is None else np.asarray(weights), np.float64)
    if len(positive) != len(probability) or len(weights) not in (0, len(probability)):
        raise ValueError("`positive`, `probability` and `weights` differ in length")
    edges, sums = np.linspace(0, 1, bin_count + 1), np.zeros((bin_count, 3))
    _sum_reliability_bins(positive, probability, weights, edges, sums)
    total, predicted, observed = sums.T
    return Reliability(edges, total, _compute_ratio(predicted, total), _compute_ratio(observed, total))


def _as_float_array(values: ArrayLike) -> np.ndarray:
    values = np.asarray(values)
    return as_readonly(values, np.float32 if values.dtype == np.float32 else np.float64)


@compile_loop
def _sum_reliability_bins(
    positive: np.ndarray, probability: np.ndarray, weights: np.ndarray, edges: np.ndarray, sums: np.ndarray
) -> None:
    for i in range(len(positive)):
        index = int(clamp(probability[i] * len(sums), 0.0, len(sums) - 1.0))
        index -= (index > 0) & (probability[i] <= edges[index])
        weight = weights[i] if len(weights) else 1.0
        sums[index, 0] += weight
        sums[index, 1] += weight * probability[i]
        sums[index, 2] += weight * positive[i]


def compute_calibration_error(
    positive: ArrayLike, probability: ArrayLike, bin_count: int = 10, weights: ArrayLike | None = None
) -> float:
    """Return the expected calibration error: |observed − predicted|, averaged over the bins by their weight."""
    return compute_reliability(positive, probability, bin_count, weights).error


def compute_wilson_interval(
    fraction: ArrayLike, row_count: ArrayLike, level: float = 0.95
) -> tuple[np.ndarray, np.ndarray]:
    """Return Wilson's (1927) lower and upper limits on a `fraction` of `row_count` rows."""
    p = np.asarray(fraction, float)
    z2_over_n = _compute_ratio(NormalDist().inv_cdf((1 + level) / 2) ** 2, row_count)
    half_width = np.sqrt(z2_over_n * p * (1 - p) + z2_over_n**2 / 4)
    low, high = ((p + z2_over_n / 2 + sign * half_width) / (1 + z2_over_n) for sign in (-1, 1))
    # Rounding error must not exclude a fraction of 0 or 1 from its interval.
    return np.clip(low, 0, p), np.clip(high, p, 1)


def compute_mcc_interval(
    scores: Scores, level: float = 0.95, *, resample_count: int = 2000, seed: int = 0
) -> tuple[float, float]:
    """Return bootstrap limits on the MCC. Weighted scores are resampled as `scores.row_count` equal rows."""
    if np.isnan(scores.mcc):
        return np.nan, np.nan
    fractions = scores.confusion.ravel() / scores.confusion.sum()
    resamples = np.random.default_rng(seed).multinomial(scores.row_count, fractions, resample_count)
    mccs = _compute_mcc(resamples.reshape(resample_count, *scores.confusion.shape))
    mccs = mccs[~np.isnan(mccs)]
    low, high = np.quantile(mccs, [(1 - level) / 2, (1 + level) / 2]) if len(mccs) else (np.nan, np.nan)
    return float(low), float(high)


def compute_auc_interval(counts: np.ndarray, level: float = 0.95) -> tuple[float, float, float]:
    """Return the AUC of `counts`, as from `count_scores`, and its limits from the variance of DeLong et al. (1988):
    the limit of a bootstrap. The interval is symmetric on the logit scale, so it stays within [0, 1]."""
    counts = counts.astype(float)
    totals = counts.sum(axis=1, keepdims=True)
    if not totals.all():
        return np.nan, np.nan, np.nan
    # For each score, the fraction of the other class that lies below it.
    ranks = ((np.cumsum(counts, axis=1) - counts / 2) / totals)[::-1]
    means = (counts * ranks).sum(axis=1, keepdims=True) / totals
    auc, standard_error = float(means[1, 0]), np.sqrt((counts * ((ranks - means) / totals) ** 2).sum())
    # With perfect separation the variance cannot be estimated.
    if not 0 < auc < 1:
        return auc, np.nan, np.nan
    half_width = NormalDist().inv_cdf((1 + level) / 2) * standard_error / (auc * (1 - auc))
    low, high = (1 + np.tanh((np.log(auc / (1 - auc)) + np.array([-half_width, half_width])) / 2)) / 2
    return auc, float(low), float(high)


def _compute_ratio(numerator: ArrayLike, denominator: ArrayLike) -> np.ndarray:
    return np.asarray(numerator) / np.where(np.asarray(denominator) > 0, denominator, np.nan)


def _has_every_class(confusion: np.ndarray) -> np.ndarray:
    return np.all(confusion.sum(axis=-1) > 0, axis=-1)


def _compute_mcc(confusion: np.ndarray) -> np.ndarray:
    """`confusion` is one matrix or a stack of matrices."""
    confusion = confusion.astype(float)
    actual, predicted = confusion.sum(axis=-1), confusion.sum(axis=-2)
    covariance = np.trace(confusion, axis1=-2, axis2=-1) * actual.sum(axis=-1) - (actual * predicted).sum(axis=-1)
    # Summed in this order, a variance is exactly 0 when one class has all the weight.
    variances = [(sums * (sums.sum(axis=-1, keepdims=True) - sums)).sum(axis=-1) for sums in (actual, predicted)]
    return _compute_ratio(covariance, np.sqrt(variances[0] * variances[1]) * _has_every_class(confusion))
