"""Finds the largest sample whose mean probability reaches a purity, in bounded memory.

A histogram of the probabilities shows which bin holds the threshold, and that bin's distinct values then
give it exactly.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl

from skysift.compiled import compile_kernel
from skysift.errors import SkysiftError
from skysift.preprocessing.conversion import parse_numbers
from skysift.tables.arrays import to_float_array
from skysift.tables.table import Part, wrap_read_errors

# A bin spans 2¹⁴ consecutive float32 values, so it holds at most that many distinct probabilities.
_BIN_SHIFT = 14
_BIN_COUNT = (int(np.float32(1).view(np.uint32)) >> _BIN_SHIFT) + 1
# Allows for rounding in float64 sums, so that a mean exactly equal to `purity` is accepted.
_TOLERANCE = 1e-13


@dataclass(frozen=True)
class ProbabilityReader:
    """Reads the probability of a class as the sum of `class_columns`, times that of a counterpart as the product of
    `counterpart_columns`. Either may be empty. It is NaN for unclassified rows."""

    table_name: str
    class_columns: tuple[str, ...]
    counterpart_columns: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return *self.class_columns, *self.counterpart_columns

    @property
    def expression(self) -> str:
        total = " + ".join(self.class_columns)
        total = f"({total})" if len(self.class_columns) > 1 and self.counterpart_columns else total
        return " * ".join(filter(None, [total, *self.counterpart_columns]))

    def read_frame(self, frame: pl.DataFrame) -> np.ndarray:
        terms = []
        for name in self.columns:
            with wrap_read_errors(self.table_name):
                column = frame[name] if frame[name].dtype.is_float() else parse_numbers(frame[name], (), pl.Float64)
            terms.append(to_float_array(column))
            low, high = np.array([column.min(), column.max()], float)
            if low < 0 or high > 1:
                raise SkysiftError(
                    f"{self.table_name}: the probability column '{name}' has values outside 0 to 1. Give the output "
                    "of `skysift classify`."
                )
        terms, factors = terms[: len(self.class_columns)], terms[len(self.class_columns) :]
        terms = [np.minimum(np.add.reduce(terms), 1)] if len(terms) > 1 else terms
        return reduce(np.multiply, [*terms, *map(np.nan_to_num, factors)])

    def load_part(self, part: Part) -> np.ndarray:
        return self.read_frame(part.load_columns(self.columns))


@dataclass(frozen=True)
class PurityThreshold:
    """The sample of rows with a probability of at least `value`, which is None if no sample reaches the purity.
    `best_purity` is the maximum probability, and therefore the maximum purity of any sample."""

    value: float | None = None
    purity: float | None = None
    completeness: float | None = None
    best_purity: float | None = None


def find_threshold(
    map_probabilities: Callable[[Callable[[np.ndarray], Any]], Iterable[Any]], purity: float
) -> PurityThreshold:
    """`map_probabilities` applies a function to each part's probabilities, which are NaN for excluded rows."""
    counts, sums, best_purity = np.zeros(_BIN_COUNT, np.int64), np.zeros(_BIN_COUNT), -np.inf
    for part_counts, part_sums, part_max in map_probabilities(_scan_part):
        counts, sums, best_purity = counts + part_counts, sums + part_sums, float(np.fmax(best_purity, part_max))
    occupied = np.flatnonzero(counts)[::-1]
    if not len(occupied):
        return PurityThreshold()

    # The mean decreases as the sample grows, so the threshold is in the first bin that takes it below `purity`,
    # or is the lowest value of the preceding bin.
    is_impure = np.cumsum(sums[occupied]) < (purity - _TOLERANCE) * np.cumsum(counts[occupied])
    last = int(is_impure.argmax()) if is_impure.any() else len(occupied) - 1
    first = max(last - 1, 0)
    results = map_probabilities(partial(_count_distinct_values, int(occupied[last]), int(occupied[first])))
    merged = reduce(lambda left, right: pl.concat([left, right]).group_by("p").sum(), results)
    values, row_counts = (column.to_numpy() for column in merged.sort("p", descending=True))
    totals = sums[occupied[:first]].sum() + np.cumsum(values.astype(float) * row_counts)
    means = totals / (counts[occupied[:first]].sum() + np.cumsum(row_counts))
    # float32(0.9) is less than 0.9, but rows with that probability must satisfy a `purity` of 0.9.
    accepted = np.flatnonzero((means >= purity - _TOLERANCE) | (values >= values.dtype.type(purity)))
    if not len(accepted):
        return PurityThreshold(best_purity=best_purity)
    index = accepted[-1]
    completeness = min(float(totals[index] / sums.sum()), 1.0)
    return PurityThreshold(float(values[index]), float(means[index]), completeness, best_purity)


def _scan_part(p: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    counts, sums = _compute_histogram(p, _to_bits(p))
    return counts, sums, float(np.array(pl.Series(p).max(), float))


def _count_distinct_values(low_bin: int, high_bin: int, p: np.ndarray) -> pl.DataFrame:
    bin_indices = _to_bits(p) >> _BIN_SHIFT
    values, row_counts = np.unique(p[(bin_indices >= low_bin) & (bin_indices <= high_bin)], return_counts=True)
    return pl.DataFrame({"p": values, "row_count": row_counts})


def _to_bits(p: np.ndarray) -> np.ndarray:
    """Non-negative floats sort like their bit patterns, with NaN last. `abs` maps −0 to 0."""
    return np.abs(p, dtype=np.float32).view(np.uint32)


@compile_kernel
def _compute_histogram(p: np.ndarray, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    counts, sums = np.zeros(_BIN_COUNT, np.int64), np.zeros(_BIN_COUNT)
    for i in range(len(p)):
        bin_index = np.int64(bits[i]) >> _BIN_SHIFT
        if bin_index < _BIN_COUNT:
            counts[bin_index] += 1
            sums[bin_index] += p[i]
    return counts, sums
