"""Reweights probabilities to new class priors, and estimates a table's class fractions."""

from dataclasses import dataclass

import numpy as np

from skysift.compiled import clamp, compile_kernel, exp
from skysift.learn.array_checks import as_feature_matrix, check_array
from skysift.learn.histograms import BIN_DISTANCES, TrainingHistograms, find_bins

_MIN_LOG_RATIO = -200.0
_ROWS_PER_GROUP = 1000
_PSEUDOCOUNT = 30
_FALLBACK_WEIGHT = 1.5
_TAIL_FRACTION = 0.01


@dataclass(frozen=True)
class LogPriorRatios:
    """ln(target fraction / training fraction) per class, at evenly spaced magnitudes from `bright` to `faint`.

    Values are interpolated within that range and constant beyond it. A missing magnitude is treated as `faint`.
    """

    bright: float
    faint: float
    values: np.ndarray

    def __post_init__(self) -> None:
        check_array(self.values, np.float64, None, None)
        if self.values.shape[1] < 2 or not 0 < self.faint - self.bright < np.inf:
            raise ValueError("`values` needs two or more magnitudes, and `faint` must be finite and exceed `bright`")

    def reweight_probabilities(
        self, probabilities: np.ndarray, magnitude: np.ndarray, offsets: np.ndarray | None, offset_class: int
    ) -> None:
        """Reweight (classes, rows) in place. `offsets` adds per row to the log ratio of `offset_class`, unless −1."""
        magnitude = as_feature_matrix(magnitude[None], 1, np.float32)[0]
        offsets = np.zeros(0) if offsets is None else offsets
        shape = len(self.values), len(magnitude)
        if probabilities.shape != shape or (offset_class >= 0 and len(offsets) != len(magnitude)):
            raise ValueError(f"expected `probabilities` of shape {shape}, and one offset per row")
        grid = float(self.bright), float(self.faint), self.values
        _apply_log_ratios(probabilities, magnitude, grid, offsets, offset_class)


def compute_log_ratios(
    target: np.ndarray, training: np.ndarray, bright: float = 0.0, faint: float = 1.0
) -> LogPriorRatios:
    """`target` and `training` are class fractions of shape (classes,) or (classes, magnitudes)."""
    with np.errstate(divide="ignore"):
        values = np.maximum(np.log(target / training), _MIN_LOG_RATIO)
    values = values if values.ndim == 2 else np.stack([values, values], axis=1)
    return LogPriorRatios(bright, faint, np.ascontiguousarray(values))


@compile_kernel
def _apply_log_ratios(
    p: np.ndarray, magnitude: np.ndarray, grid: tuple, offsets: np.ndarray, offset_class: int
) -> None:
    bright, faint, log_ratios = grid
    block_size, last = 512, log_ratios.shape[1] - 1
    weights, total = np.empty((len(p), block_size)), np.empty(block_size)
    for start in range(0, p.shape[1], block_size):
        row_count = min(block_size, p.shape[1] - start)
        for i in range(row_count):
            x = last - clamp((faint - magnitude[start + i]) * (last / (faint - bright)), 0.0, float(last))
            k = min(int(x), last - 1)
            for c in range(len(p)):
                weights[c, i] = log_ratios[c, k] + (x - k) * (log_ratios[c, k + 1] - log_ratios[c, k])
            total[i] = 0.0
        for c in range(len(p)):
            row, weight = p[c, start:], weights[c]
            if c == offset_class:
                block_offsets = offsets[start:]
                for i in range(row_count):
                    weight[i] += block_offsets[i]
            for i in range(row_count):
                weight[i] = row[i] * exp(weight[i])
                total[i] += weight[i]
        for c in range(len(p)):
            row, weight = p[c, start:], weights[c]
            for i in range(row_count):
                row[i] = weight[i] / total[i]


def estimate_class_fractions(
    probabilities: np.ndarray,
    magnitude: np.ndarray,
    histograms: TrainingHistograms,
    training: np.ndarray,
    fallback: np.ndarray | None = None,
) -> np.ndarray:
    """Return a table's class fractions (classes, magnitude bins of `histograms`), by expectation-maximisation
    (Saerens et al. 2002). `training` contains the training set's fractions in those bins.

    Each group of adjacent bins with enough rows has separate class weights, regularised towards the table's.
    Where the probabilities say little, the estimate would follow their small systematic errors. There it is drawn
    towards `fallback` (classes, rows), if given.
    """
    bins = find_bins(magnitude, histograms.magnitude_edges)
    fractions = training * _maximise_likelihood(probabilities, training[:, bins], np.zeros(len(training)))[:, None]
    class_count = len(probabilities)
    vagueness = (1 - (probabilities**2).sum(axis=0)) * class_count / (class_count - 1)
    counts = np.bincount(bins, minlength=training.shape[1])
    group_count = max(len(bins) // _ROWS_PER_GROUP, 1)
    bin_groups = np.minimum((np.cumsum(counts) - counts / 2) * group_count // len(bins), group_count - 1)
    for group in np.unique(bin_groups[bins]):
        row_mask, bin_mask = bin_groups[bins] == group, bin_groups == group
        expected = fractions[:, bins[row_mask]] / fractions[:, bins[row_mask]].sum(axis=0)
        pseudocounts = _PSEUDOCOUNT * expected.mean(axis=1)
        if fallback is not None:
            pseudocounts += _FALLBACK_WEIGHT * vagueness[row_mask].mean() ** 3 * fallback[:, row_mask].sum(axis=1)
        weights = _maximise_likelihood(probabilities[:, row_mask], training[:, bins[row_mask]], pseudocounts)
        fractions[:, bin_mask] = training[:, bin_mask] * weights[:, None]
    return fractions / fractions.sum(axis=0)


def _maximise_likelihood(probabilities: np.ndarray, training: np.ndarray, pseudocounts: np.ndarray) -> np.ndarray:
    """Return the class weights w that maximise Σ ln(w·p / w·training), the likelihood of the rows given their
    magnitudes. `pseudocounts` is added to the expected row count of each class."""
    weights = np.ones(len(probabilities))
    count_scale = 1 + pseudocounts.sum() / probabilities.shape[1]
    for _ in range(2000):
        expected_counts = weights * (probabilities @ (1 / (weights @ probabilities))) + pseudocounts
        updated = expected_counts / (count_scale * training @ (1 / (weights @ training))) + 1e-12
        change, weights = (np.abs(updated / updated.sum() - weights / weights.sum()).max(), updated / updated.sum())
        if change < 1e-7:
            break
    return weights


def compute_colour_misfit(
    colour: np.ndarray, magnitude: np.ndarray, fractions: np.ndarray, histograms: TrainingHistograms, colour_index: int
) -> tuple[float, float]:
    """Return the fraction of the colour distribution predicted by the class `fractions` that the table is missing,
    and the Kolmogorov–Smirnov distance between the two.

    The first is the predicted fraction beyond the table's 1st or 99th percentile, minus that 1% and the sampling error:
    about zero for a mixture of complete classes, and the removed fraction after a colour cut.
    A cut may depend on magnitude, so each magnitude tercile of a large enough table is also tested.
    """
    counts = histograms.colour_counts[colour_index].astype(float)
    smoothed = np.einsum("cmk,mn->cnk", counts, np.exp(-2.0 * BIN_DISTANCES)) + 1e-30
    densities = smoothed / smoothed.sum(axis=2, keepdims=True)

    def predict_quantiles(indices: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        """Return the predicted fraction below each of these quantiles of the rows' colours."""
        bin_counts = np.bincount(find_bins(magnitude[indices], histograms.magnitude_edges), minlength=counts.shape[1])
        predicted = np.einsum("cm,m,cmk->k", fractions, bin_counts / bin_counts.sum(), densities)
        limits = np.quantile(colour[indices], quantiles)
        return np.interp(limits, histograms.colour_edges[colour_index], np.append(0, np.cumsum(predicted)))

    def compute_excess(indices: np.ndarray) -> float:
        low, high = predict_quantiles(indices, np.array([_TAIL_FRACTION, 1 - _TAIL_FRACTION]))
        sampling_error = 3 / len(indices) + 2 * np.sqrt(_TAIL_FRACTION / len(indices))
        return max(low, 1 - high) - _TAIL_FRACTION - sampling_error

    finite_indices = np.flatnonzero(np.isfinite(colour))
    order = finite_indices[np.argsort(magnitude[finite_indices])]
    if not len(order):
        return 0.0, 0.0
    groups, quantiles = [order, *np.array_split(order, min(max(len(order) // 100, 1), 3))], np.linspace(0.01, 0.99, 50)
    return max(map(compute_excess, groups)), np.abs(predict_quantiles(order, quantiles) - quantiles).max()
