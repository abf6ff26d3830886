"""The counts from which every score follows. Their size is independent of the number of rows."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import compress

import numpy as np

from skysift.compiled import as_readonly, compile_loop
from skysift.learn import metrics
from skysift.sorting import find_upper_bounds

BINARY_CLASSES = ("star", "extragalactic")
MAX_LEVEL_COUNT = 1 << 16
"""Each class's probabilities are rounded up to at most this many of their own quantiles."""


@dataclass(frozen=True)
class LabelledSample:
    """`true_classes` and `predicted_classes` are indices. `probabilities` has shape (classes, rows). `is_stellar`
    has one value per class, and is empty if an added class has no parent."""

    classes: Sequence[str]
    true_classes: np.ndarray
    predicted_classes: np.ndarray
    probabilities: np.ndarray
    is_stellar: tuple[bool, ...] = ()

    def merge_extragalactic(self) -> "LabelledSample | None":
        """Merge the classes into stars and extragalactic sources. Return None if there is nothing to merge."""
        if len(self.classes) == len(BINARY_CLASSES) or len(set(self.is_stellar)) < len(BINARY_CLASSES):
            return None
        merged_indices = np.where(self.is_stellar, 0, 1).astype(np.int8)
        p = np.stack([reduce(np.add, compress(self.probabilities, merged_indices == index)) for index in (0, 1)])
        return LabelledSample(
            BINARY_CLASSES, merged_indices[self.true_classes], merged_indices[self.predicted_classes], p
        )


@dataclass(frozen=True)
class ScoreCounts:
    """For each class, `level_counts` (2, levels) counts the non-members and members at each of its ascending
    probability `levels`. `merged` has the counts of star against extragalactic."""

    classes: Sequence[str]
    confusion: np.ndarray
    levels: Sequence[np.ndarray]
    level_counts: Sequence[np.ndarray]
    merged: "ScoreCounts | None"

    def compute_reliability(self, class_index: int) -> metrics.Reliability:
        levels, counts = self.levels[class_index], self.level_counts[class_index]
        is_member = np.repeat([False, True], len(levels))
        return metrics.compute_reliability(is_member, np.tile(levels, 2), weights=counts.ravel())


class ScoreCounter:
    """Accumulates `ScoreCounts` for several subsets of the rows, from any number of threads. The probability levels
    are those of `reference`, so the counts are exact if that holds every row and few distinct probabilities."""

    def __init__(self, reference: LabelledSample, subset_count: int) -> None:
        self.classes, self.lock = reference.classes, threading.Lock()
        self.levels = [_choose_levels(values) for values in reference.probabilities]
        self.confusion = np.zeros((subset_count, len(self.classes), len(self.classes)), np.int64)
        self.level_counts = [np.zeros((subset_count, len(levels), 2), np.uint32) for levels in self.levels]
        merged = reference.merge_extragalactic()
        self.merged = merged and ScoreCounter(merged, subset_count)

    def add_rows(self, sample: LabelledSample, subsets: np.ndarray) -> None:
        """Each row of `subsets` (partitions, rows) gives every source's subset index, or −1 for none."""
        subsets, true_classes = as_readonly(subsets, np.int16), as_readonly(sample.true_classes, np.int8)
        confusion = np.zeros_like(self.confusion)
        cells = true_classes * np.uint32(len(self.classes)) + sample.predicted_classes
        _count_cells(subsets, cells.astype(np.uint32), confusion.reshape(len(confusion), -1))
        for index, (levels, counts) in enumerate(zip(self.levels, self.level_counts, strict=True)):
            cells = find_upper_bounds(levels, sample.probabilities[index])
            cells = cells * np.uint32(2) + (true_classes == index)
            with self.lock:
                _count_cells(subsets, cells, counts.reshape(len(counts), -1))
        with self.lock:
            self.confusion += confusion
        if self.merged and (merged := sample.merge_extragalactic()):
            self.merged.add_rows(merged, subsets)

    def get_counts(self, subset: int) -> ScoreCounts:
        level_counts = [counts[subset].T.copy() for counts in self.level_counts]
        merged = self.merged.get_counts(subset) if self.merged else None
        return ScoreCounts(self.classes, self.confusion[subset], self.levels, level_counts, merged)


def _choose_levels(probabilities: np.ndarray) -> np.ndarray:
    levels = np.unique(probabilities.astype(np.float32))
    return levels[np.linspace(0, len(levels) - 1, min(len(levels), MAX_LEVEL_COUNT)).round().astype(int)]


@compile_loop
def _count_cells(subsets: np.ndarray, cells: np.ndarray, counts: np.ndarray) -> None:
    for partition in subsets:
        for row in range(len(cells)):
            if partition[row] >= 0:
                counts[partition[row], cells[row]] += 1
