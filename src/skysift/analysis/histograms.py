"""Histograms whose bins are fixed before a table is read, so that the counts of its parts can be summed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from skysift.compiled import as_readonly, compile_kernel
from skysift.flags import FLAG_PATTERN_COUNT, Flag
from skysift.learn.metrics import find_predicted_classes
from skysift.models.model import Model

W1_W2, W2_W3 = "W1−W2", "W2−W3"
MEASURED_W2_W3 = "measured W2−W3"
"""Excludes upper limits, which a recipe's W2−W3 may treat as measurements."""
SIZE_MAGNITUDES = {"g PSF − Kron": "g PSF", "g PSF − model": "g PSF"}
"""Maps each measure of a source's extent to the magnitude that it is plotted against."""
Histogram = tuple[np.ndarray, np.ndarray]
THRESHOLDS = (0.5, 0.75, 0.9)
LEVEL_COUNT = len(THRESHOLDS) + 1
_BIN_COUNT_1D, _BIN_COUNT_2D = 2000, 120
_MAGNITUDE_RANGE, _COLOUR_RANGE = (0.0, 40.0), (-6.0, 14.0)
_RANGES_2D = {W1_W2: (-0.8, 2.2), MEASURED_W2_W3: (-1.5, 6.0), "g PSF": (12.0, 24.0)}
_RANGES_2D |= dict.fromkeys(SIZE_MAGNITUDES, (-0.6, 3.0))
_TITLES_2D = [(MEASURED_W2_W3, W1_W2), *((x, y) for y in SIZE_MAGNITUDES for x in (SIZE_MAGNITUDES[y], W1_W2))]


@dataclass(frozen=True)
class Axis:
    """`bin_count` equal bins from `low` to `high`. Values outside that range are not counted."""

    title: str
    low: float
    high: float
    bin_count: int

    @property
    def edges(self) -> np.ndarray:
        return np.linspace(self.low, self.high, self.bin_count + 1)

    @property
    def bin_width(self) -> float:
        return (self.high - self.low) / self.bin_count

    def find_bins(self, values: np.ndarray) -> np.ndarray:
        """Return each value's bin index, or `bin_count` if it is out of range."""
        scale = np.float32(self.bin_count / (self.high - self.low))
        return _compute_bin_indices(as_readonly(values, np.float32), np.float32(self.low), scale, self.bin_count)

    def count_values(self, values: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
        """Return counts of shape (groups, bins). Rows of group −1 are not counted."""
        return _count_bins(groups, group_count, self.find_bins(values), self.bin_count)[1:, :-1]


def get_training_histogram(model: Model | None, title: str | None) -> Histogram | None:
    """Return the edges and counts (classes, bins) of the colour `title`, or of the magnitude if it is None."""
    if model and title is None and model.recipe.magnitude:
        return model.histograms.magnitude_edges, model.histograms.counts
    if model and title in model.recipe.colours:
        index = list(model.recipe.colours).index(str(title))
        return model.histograms.colour_edges[index], model.histograms.colour_counts[index].sum(axis=1)
    return None


def build_1d_axis(title: str, model: Model | None, is_magnitude: bool) -> Axis:
    low, high = _MAGNITUDE_RANGE if is_magnitude else _COLOUR_RANGE
    if training := get_training_histogram(model, None if is_magnitude else title):
        first, last = training[0][[0, -1]]
        # A recipe's colour can be any numeric expression, so the default range may not fit it.
        if first < low or last > high or last - first < 0.3:
            low, high = first - 2 * (last - first), last + 2 * (last - first)
    return Axis(title, low, high, _BIN_COUNT_1D)


def build_2d_axes(titles: Iterable[str]) -> list[tuple[Axis, Axis]]:
    axes = {title: Axis(title, *_RANGES_2D[title], _BIN_COUNT_2D) for title in titles if title in _RANGES_2D}
    return [(axes[x], axes[y]) for x, y in _TITLES_2D if x in axes and y in axes]


@dataclass(frozen=True)
class Histograms:
    """A row's level is the number of `THRESHOLDS` that the probability of its predicted class exceeds.

    `probability_sums` sums that probability by class. Shapes: `flag_counts` (unclassified + classes, flag patterns),
    `level_counts` (classes, levels), `counts_1d` (classes × levels, bins), `counts_2d` (classes, x bins, y bins).
    """

    flag_counts: np.ndarray
    level_counts: np.ndarray
    probability_sums: np.ndarray
    counts_1d: dict[Axis, np.ndarray]
    counts_2d: dict[tuple[Axis, Axis], np.ndarray]

    def __add__(self, other: "Histograms") -> "Histograms":
        return Histograms(
            self.flag_counts + other.flag_counts,
            self.level_counts + other.level_counts,
            self.probability_sums + other.probability_sums,
            {key: counts + other.counts_1d[key] for key, counts in self.counts_1d.items()},
            {key: counts + other.counts_2d[key] for key, counts in self.counts_2d.items()},
        )

    def count_flagged(self, flag: Flag) -> np.ndarray:
        """Count the rows with `flag` set: the unclassified ones, then those of each class."""
        return self.flag_counts[:, np.arange(FLAG_PATTERN_COUNT) & flag != 0].sum(axis=1)


def compute_histograms(
    probabilities: np.ndarray,
    flags: np.ndarray,
    values: Mapping[str, np.ndarray],
    axes_1d: Iterable[Axis],
    axes_2d: Iterable[tuple[Axis, Axis]],
) -> tuple[Histograms, np.ndarray]:
    """Return one part's histograms, and each row's predicted class index, or −1."""
    class_count, flag_mask = len(probabilities), FLAG_PATTERN_COUNT - 1
    predicted = find_predicted_classes(probabilities).astype(np.int8)
    max_p = reduce(np.maximum, probabilities)
    is_classified = (max_p > 0).view(np.int8)
    levels = reduce(np.add, ((max_p > np.float32(threshold)).view(np.int8) for threshold in THRESHOLDS))
    groups = (predicted * LEVEL_COUNT + levels + 1) * is_classified - 1
    predicted, max_p = (predicted + 1) * is_classified - 1, np.fmax(max_p, 0)
    confidence = np.array([(max_p * (predicted == index)).sum() for index in range(class_count)], float)
    counts_1d = {axis: axis.count_values(values[axis.title], groups, class_count * LEVEL_COUNT) for axis in axes_1d}
    counts_2d = {}
    for x, y in axes_2d:
        flat_indices = x.find_bins(values[x.title]) * np.int32(y.bin_count + 1) + y.find_bins(values[y.title])
        counts = _count_bins(predicted, class_count, flat_indices, (x.bin_count + 1) * (y.bin_count + 1) - 1)
        counts_2d[x, y] = counts.reshape(class_count + 1, x.bin_count + 1, y.bin_count + 1)[1:, :-1, :-1]
    counts = _count_bins(groups, class_count * LEVEL_COUNT, (flags & flag_mask).astype(np.int32), flag_mask)
    by_level = counts[1:].reshape(class_count, LEVEL_COUNT, -1)
    flag_counts = np.vstack([counts[0], by_level.sum(axis=1)])
    return Histograms(flag_counts, by_level.sum(axis=2), confidence, counts_1d, counts_2d), predicted


@compile_kernel
def _compute_bin_indices(values: np.ndarray, low: float, scale: float, bin_count: int) -> np.ndarray:
    indices, overflow_bin = np.empty(len(values), np.int32), np.float32(bin_count)
    for i in range(len(values)):
        scaled = (values[i] - low) * scale
        indices[i] = np.int32(scaled if (scaled >= 0) & (scaled < overflow_bin) else overflow_bin)
    return indices


@compile_kernel
def _count_bins(groups: np.ndarray, group_count: int, bin_indices: np.ndarray, last_bin: int) -> np.ndarray:
    """Excluded rows are counted in an extra first group or in `last_bin`, which is faster than a branch."""
    counts = np.zeros((group_count + 1, last_bin + 1), np.int64)
    for i in range(len(bin_indices)):
        counts[np.uint8(groups[i] + 1), np.uint32(bin_indices[i])] += 1
    return counts
