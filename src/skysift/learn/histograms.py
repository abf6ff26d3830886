"""Histograms of the training set's magnitudes and colours. They contain no individual rows."""

from dataclasses import dataclass

import numpy as np

from skysift.learn.array_checks import check_array

_MAGNITUDE_BINS = 32
_COLOUR_BINS = 64
BIN_DISTANCES = np.abs(np.subtract.outer(np.arange(_MAGNITUDE_BINS), np.arange(_MAGNITUDE_BINS)))


@dataclass(frozen=True)
class TrainingHistograms:
    """`counts[class, magnitude bin]`, and `colour_counts[colour, class, magnitude bin, colour bin]`.

    The first and last bins include out-of-range values. A missing magnitude is assigned to the faintest bin.
    """

    magnitude_edges: np.ndarray
    colour_edges: np.ndarray
    counts: np.ndarray
    colour_counts: np.ndarray

    def __post_init__(self) -> None:
        check_array(self.magnitude_edges, np.float64, _MAGNITUDE_BINS + 1)
        check_array(self.colour_edges, np.float64, None, _COLOUR_BINS + 1)
        check_array(self.counts, np.int64, None, _MAGNITUDE_BINS)
        check_array(self.colour_counts, np.int64, len(self.colour_edges), *self.counts.shape, _COLOUR_BINS)

    @property
    def magnitude_centres(self) -> np.ndarray:
        """The centre of each magnitude bin."""
        return (self.magnitude_edges[1:] + self.magnitude_edges[:-1]) / 2

    def compute_class_fractions(self, overall_fractions: np.ndarray) -> np.ndarray:
        """Return the class fractions (classes, bins) of a training set reweighted to `overall_fractions`.

        Counts are smoothed over adjacent bins, and a wider kernel adds pseudocounts for sparse bins.
        """
        counts = self.counts * (overall_fractions * self.counts.sum() / self.counts.sum(axis=1))[:, None]
        narrow, wide = counts @ np.exp(-((BIN_DISTANCES / 0.7) ** 2) / 2), counts @ np.exp(-BIN_DISTANCES / 1.0) + 1e-9
        smoothed = narrow + 3 * wide / wide.sum(axis=0)
        return smoothed / smoothed.sum(axis=0)


def find_bins(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.searchsorted(edges[1:-1], values, side="right")


def build_training_histograms(
    magnitude: np.ndarray, colours: np.ndarray, labels: np.ndarray, class_count: int
) -> TrainingHistograms:
    def compute_edges(values: np.ndarray, bin_count: int) -> np.ndarray:
        values = values[np.isfinite(values)]
        low, high = np.quantile(values.astype(float), [5e-4, 1 - 5e-4]) if len(values) else (0.0, 0.0)
        return np.linspace(low, max(high, low + 1e-3), bin_count + 1)

    magnitude_edges = compute_edges(magnitude, _MAGNITUDE_BINS)
    colour_edges = np.array([compute_edges(colour, _COLOUR_BINS) for colour in colours]).reshape(-1, _COLOUR_BINS + 1)
    cells = labels.astype(np.int64) * _MAGNITUDE_BINS + find_bins(magnitude, magnitude_edges)
    counts = np.bincount(cells, minlength=class_count * _MAGNITUDE_BINS).reshape(class_count, -1)
    colour_counts = np.empty((len(colours), *counts.shape, _COLOUR_BINS), np.int64)
    for colour, edges, histogram in zip(colours, colour_edges, colour_counts, strict=True):
        colour_cells = (cells * _COLOUR_BINS + find_bins(colour, edges))[np.isfinite(colour)]
        histogram[:] = np.bincount(colour_cells, minlength=histogram.size).reshape(histogram.shape)
    return TrainingHistograms(magnitude_edges, colour_edges, counts, colour_counts)
