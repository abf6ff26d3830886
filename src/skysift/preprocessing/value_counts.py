"""Counts of the values that were read as missing, and of the rows that fail the surveys' checks."""

from collections import Counter
from dataclasses import dataclass

import polars as pl

from skysift.counts import Counts, declare_counter

_MAX_SENTINEL_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class ValueCounts(Counts):
    """`checked_rows` and `violating_rows` are keyed by a check's problem, and the others by column.

    `varied_values` counts the impossible values that are too diverse to be sentinels.
    """

    checked_rows: Counter[str] = declare_counter("judged ")
    violating_rows: Counter[str] = declare_counter("suspect ")
    valid_values: Counter[str] = declare_counter("valid ")
    impossible_values: Counter[str] = declare_counter("impossible ")
    varied_values: Counter[str] = declare_counter("varied ")

    def add_column(self, raw: pl.Series, converted: pl.Series) -> None:
        """Count the numbers in `raw` that are null in `converted`. NaN is an ordinary missing value."""
        self.valid_values[raw.name] += converted.count()
        if converted.null_count() > raw.null_count():
            removed = raw.filter(converted.is_null())
            removed = removed if removed.dtype.is_numeric() else removed.cast(pl.String)
            removed = removed.cast(pl.Float64, strict=False).drop_nulls().drop_nans()
            self.impossible_values[raw.name] += len(removed)
            self.varied_values[raw.name] += len(removed) * (removed.head(1000).n_unique() > _MAX_SENTINEL_COUNT)
