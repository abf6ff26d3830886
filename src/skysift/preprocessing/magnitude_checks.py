"""Detects magnitude columns in the wrong system: AB instead of Vega, or fluxes instead of magnitudes."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from skysift.config import sql
from skysift.config.choices import MagnitudeMode
from skysift.config.photometric_survey import MagnitudeCheck, load_surveys
from skysift.errors import SkysiftError
from skysift.formatting import format_counts
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.preprocessing.quantity_reader import HAS_PREFIX, QuantityReader
from skysift.preprocessing.value_counts import ValueCounts
from skysift.tables.table import Part, select_columns

_MAX_VARIED_FRACTION = 0.6
_SAMPLE_ROWS_PER_PART = 2000
_MIN_VIOLATING_ROWS_PER_FILE = 8
"""Among thousands of small files, a few would otherwise fail by chance."""


@dataclass(frozen=True)
class MagnitudeValidator:
    """For each problem, the condition that indicates it. A row is checked if the condition's first quantity
    is not null."""

    table_name: str
    conditions: dict[str, sql.Expression]
    checks: dict[str, MagnitudeCheck]
    error_columns: dict[str, str | None]
    """Each magnitude column that is checked, and the column of its error if a null there marks an upper limit."""
    has_several_files: bool

    @property
    def quantities(self) -> list[str]:
        return [name for condition in self.conditions.values() for name in condition.names]

    def read_and_count(
        self, reader: QuantityReader, frame: pl.DataFrame, part: Part
    ) -> tuple[pl.DataFrame, ValueCounts]:
        """Return what `reader`, which must read `quantities`, gives for `frame`, and the counts for `check_counts`.

        `frame` holds the rows of `part`. Each of several files is also checked alone.
        """
        counts = ValueCounts()
        rows = reader.read_frame(frame, counts)
        if not self.conditions:
            return rows, counts
        sources, row_counts = zip(*part.segments, strict=True)
        stride = max(row_counts) // _SAMPLE_ROWS_PER_PART + 1
        indices = np.arange(0, rows.height, stride)
        sample = select_columns(rows, list(dict.fromkeys(self.quantities)))[indices]
        segment_indices = np.searchsorted(np.cumsum(row_counts), indices, "right")
        for mask in sql.evaluate_columns(sample, self.conditions):
            problem, is_checked = mask.name, sample[self.conditions[mask.name].names[0]].is_not_null()
            violating, checked = (
                stride
                * np.bincount(
                    segment_indices[values.cast(pl.Boolean).fill_null(False).to_numpy()], minlength=len(sources)
                )
                for values in (mask, is_checked)
            )
            counts.violating_rows[problem], counts.checked_rows[problem] = int(violating.sum()), int(checked.sum())
            fractions = np.minimum(violating / np.maximum(checked, 1), 1)
            is_failing = (fractions > self.checks[problem].max_fraction) & (violating >= _MIN_VIOLATING_ROWS_PER_FILE)
            if self.has_several_files and is_failing.any():
                raise SkysiftError(
                    f"{sources[is_failing.argmax()]}: in {fractions[is_failing.argmax()]:.0%} of its rows, {problem}. "
                    "An option applies to every file, so process this file separately if the others differ. If the "
                    "values are correct, add --magnitudes as-given."
                )
        return rows, counts

    def find_violations(self, counts: ValueCounts) -> dict[str, float]:
        """Return the problems that too many rows show, each with its fraction of the checked rows."""
        fractions = {p: min(counts.violating_rows[p] / max(counts.checked_rows[p], 1), 1) for p in self.conditions}
        return {p: fraction for p, fraction in fractions.items() if fraction > self.checks[p].max_fraction}

    def check_counts(self, counts: ValueCounts) -> None:
        for column in self.error_columns:
            varied_count = counts.varied_values[column]
            if varied_count > _MAX_VARIED_FRACTION * (varied_count + counts.valid_values[column]):
                raise SkysiftError(
                    f"{self.table_name}: most values of '{column}' are not magnitudes that its survey can measure. "
                    "If they are fluxes, convert them to magnitudes."
                )
        for problem, fraction in self.find_violations(counts).items():
            if counts.checked_rows[problem] >= self.checks[problem].fewest_rows:
                suggestion = "If the values are correct, add --magnitudes as-given."
                raise SkysiftError(f"{self.table_name}: in {fraction:.0%} of its rows, {problem}. {suggestion}")

    def iter_notes(self, counts: ValueCounts) -> Iterator[str]:
        """`counts` have passed `check_counts`."""
        for problem in self.find_violations(counts):
            yield f"There are too few rows to be sure, but {problem}."
        if counts.impossible_values.total():
            yield f"Impossible values were read as missing ({format_counts(counts.impossible_values)})."
        for column, error_column in self.error_columns.items():
            if error_column and counts.valid_values[column] and not counts.valid_values[error_column]:
                yield (
                    f"The column '{error_column}' has no values, so every '{column}' counts as an upper limit. If "
                    "the errors are only unknown, remove that column."
                )


def build_magnitude_validator(
    column_mapping: ColumnMapping, quantities: Collection[str], magnitudes: MagnitudeMode
) -> MagnitudeValidator:
    """Collect the surveys' checks that apply to `quantities`."""
    if magnitudes not in ("check", "ab", "as-given"):
        raise SkysiftError(f"--magnitudes is '{magnitudes}'. Give check, ab or as-given.")
    conditions, checks = {}, {}
    columns = {name: options[0] for name, options in column_mapping.candidates.items() if len(options) == 1}
    error_columns: dict[str, str | None] = {}
    for survey in load_surveys().values() if magnitudes != "as-given" else ():
        for check in survey.checks:
            parsed = map(sql.parse_expression, check.signs)
            terms = [
                term for term in parsed if all(name in columns or name.startswith(HAS_PREFIX) for name in term.names)
            ]
            if terms and terms[0].names[0] in quantities:
                checks[check.problem] = check
                conditions[check.problem] = sql.parse_expression(" or ".join(f"({term.text})" for term in terms))
        specs = {name: spec for name, spec in survey.quantities.items() if name in quantities and name in columns}
        errors = {
            (spec.band, spec.variants): columns[name] for name, spec in specs.items() if spec.kind == "magnitude_error"
        }
        error_columns |= {
            columns[name]: errors.get((spec.band, spec.variants)) if spec.follows_magnitudes_option else None
            for name, spec in specs.items()
            if spec.kind == "magnitude"
        }
    table = column_mapping.table
    return MagnitudeValidator(table.name, conditions, checks, error_columns, len(table.files) > 1)
