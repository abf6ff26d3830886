"""Every score of a labelled sample, with 95% intervals, overall and in bins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skysift.analysis.validation.score_counts import ScoreCounts
from skysift.config.base import Settings
from skysift.learn import metrics
from skysift.models.card import OptionalFraction, ScoreSummary, convert_nan_to_none, summarise_scores

Interval = tuple[float, float] | None
EXTINCTION_EDGES = (0, 0.02, 0.04, 0.06, 0.1, 0.2, 0.5, math.inf)
LATITUDE_EDGES = (0, 10, 20, 30, 40, 50, 60, 75, 90)


class Intervals(Settings):
    """Wilson intervals for fractions, a bootstrap for the MCC, and DeLong's method for the AUC."""

    error: Interval
    mcc: Interval
    completeness: dict[str, Interval]
    purity: dict[str, Interval]
    contamination: dict[str, Interval]
    auc: dict[str, Interval]


class Assessment(ScoreSummary):
    """`auc` and `calibration_error` are one-versus-rest. Like purity and the MCC, they are None unless
    every class occurs among the labels."""

    auc: dict[str, OptionalFraction]
    calibration_error: dict[str, OptionalFraction]
    intervals: Intervals
    star_against_extragalactic: "Assessment | None" = None

    @property
    def true_counts(self) -> dict[str, int]:
        return {name: round(sum(row.values())) for name, row in self.confusion.items()}

    @property
    def has_every_class(self) -> bool:
        return all(self.true_counts.values())

    @property
    def two_class(self) -> "Assessment":
        return self.star_against_extragalactic or self


@dataclass(frozen=True)
class Bin:
    """Values in [`low`, `high`). The outer bins include out-of-range values. `scores` is None if it is empty."""

    low: float
    high: float
    median: float | None
    scores: Assessment | None


def compute_assessment(counts: ScoreCounts) -> Assessment:
    classes, scores = counts.classes, metrics.Scores(counts.confusion, int(counts.confusion.sum()))
    true_counts, predicted_counts = scores.confusion.sum(axis=1), scores.confusion.sum(axis=0)
    ranked = list(enumerate(classes)) if true_counts.all() else []
    aucs = {name: metrics.compute_auc_interval(counts.level_counts[index]) for index, name in ranked}
    calibration_errors = {name: counts.compute_reliability(index).error for index, name in ranked}
    missing = dict.fromkeys(classes)

    def compute_intervals(fractions: np.ndarray, counts: np.ndarray) -> dict[str, Interval]:
        return dict(zip(classes, map(_to_interval, *metrics.compute_wilson_interval(fractions, counts)), strict=True))

    return Assessment(
        **dict(summarise_scores(scores, classes)),
        auc=missing | {name: convert_nan_to_none(auc[0]) for name, auc in aucs.items()},
        calibration_error=missing | {name: convert_nan_to_none(error) for name, error in calibration_errors.items()},
        intervals=Intervals(
            error=_to_interval(*metrics.compute_wilson_interval(scores.error, scores.row_count)),
            mcc=_to_interval(*metrics.compute_mcc_interval(scores)),
            completeness=compute_intervals(scores.completeness, true_counts),
            purity=compute_intervals(scores.purity, predicted_counts),
            contamination=compute_intervals(scores.contamination, predicted_counts),
            auc=missing | {name: _to_interval(*auc[1:]) for name, auc in aucs.items()},
        ),
        star_against_extragalactic=compute_assessment(counts.merged) if counts.merged else None,
    )


def _to_interval(low: float | np.ndarray, high: float | np.ndarray) -> Interval:
    return (float(low), float(high)) if np.isfinite(low) and np.isfinite(high) else None


def compute_magnitude_edges(values: np.ndarray) -> list[float]:
    """Return round edges of at most 12 bins that cover the central 99% of `values`."""
    low, high = np.nanquantile(values.astype(float), [0.005, 0.995])
    bin_width = 0.5 * 2 ** math.ceil(math.log2(max((high - low) / 5, 1)))
    return [bin_width * n for n in range(math.floor(low / bin_width), math.floor(high / bin_width) + 2)]


def find_bins(values: np.ndarray, edges: Sequence[float]) -> np.ndarray:
    """Return the index of each value's `Bin`, or −1 if it is not finite."""
    indices = np.zeros(len(values), np.int16)
    for edge in np.array(edges[1:-1], values.dtype):
        indices += values >= edge
    return np.where(np.isfinite(values), indices, np.int16(-1))
