"""Reads the errors and epochs of a table's positions, by its catalogue's conventions."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import polars as pl

from skysift.config import sql
from skysift.config.astrometry import Convention, ErrorConvention, load_conventions
from skysift.config.photometric_survey import Quantity, load_surveys
from skysift.errors import SkysiftError
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.preprocessing.dialects import ColumnIndex
from skysift.preprocessing.features import evaluate_expressions
from skysift.preprocessing.quantity_reader import QuantityReader, build_reader
from skysift.tables.arrays import to_float_array

POSITION_ERROR, EPOCH = "position_error", "epoch"
"""The quantities that `--column` can name. The error is 1σ per axis, in arcseconds."""
_YEAR_RANGE = (1800, 2200)
_MJD_OF_2000, _JD_OFFSET, _MJD_OF_1970 = 51544.5, 2400000.5, 40587
_MAX_ERROR_ARCSEC = 36_000
ConventionT = TypeVar("ConventionT", bound=Convention)


def _find_position_survey(mapping: ColumnMapping) -> str | None:
    """Positions that the user named belong to the table's most precise survey."""
    surveys = [key for key in load_surveys() if key in mapping.surveys]
    ranked = (key for key in surveys if load_surveys()[key].position_rank == mapping.position_rank)
    return next(ranked, surveys[0] if surveys else None)


def _find_companion_column(mapping: ColumnMapping, name: str) -> str | None:
    """After a join, a column may have the prefix or suffix of the position that it describes."""
    index, ra = ColumnIndex(mapping.table.columns), mapping.require_position()[0][0].lower()
    prefix, suffix = ra[: ra.rfind(".") + 1], "".join(re.findall(r"(?:_right)+$|_\d$", ra))
    return next(iter(index.get_columns(name, (prefix, suffix)) or index.get_columns(name)), None)


def _iter_fitting_conventions(mapping: ColumnMapping, conventions: Iterable[ConventionT]) -> Iterator[ConventionT]:
    survey, ra = _find_position_survey(mapping), mapping.require_position()[0][0].lower()
    for convention in conventions:
        has_marks = any(all(_find_companion_column(mapping, name) for name in marks) for marks in convention.marks)
        is_excluded = any(_find_companion_column(mapping, name) for name in convention.unless)
        has_marks &= convention.exact_name in (None, *mapping.table.columns)
        has_position = re.fullmatch(f"({convention.position})(_right)*", ra)
        if convention.survey in (None, survey) and has_position and has_marks and not is_excluded:
            yield convention


@dataclass(frozen=True)
class ErrorReader:
    """`expressions` are the two axes, the angle and the correlation. A row without an error gets `typical`."""

    description: str
    reader: QuantityReader
    expressions: tuple[str, ...]
    typical: float = np.nan

    def read_covariances(self, frame: pl.DataFrame) -> np.ndarray:
        """Return the variances east and north, and the covariance, as (3, rows) in arcsec²."""
        values = evaluate_expressions(self.reader.read_frame(frame), dict(zip("abcd", self.expressions, strict=True)))
        first, second, angle, correlation = values.astype(float)
        is_missing = ~((np.minimum(first, second) > 0) & (np.maximum(first, second) < _MAX_ERROR_ARCSEC))
        first[is_missing] = second[is_missing] = self.typical
        angle = np.radians(np.nan_to_num(angle, nan=90))
        east, north = np.sin(angle), np.cos(angle)
        covariance = (first**2 - second**2) * east * north + np.nan_to_num(correlation).clip(
            -0.99, 0.99
        ) * first * second
        return np.stack(
            [(first * east) ** 2 + (second * north) ** 2, (first * north) ** 2 + (second * east) ** 2, covariance]
        )


def find_error_reader(mapping: ColumnMapping, value: float | None) -> ErrorReader | None:
    """`value` is one error for the whole table, in arcseconds."""
    if value is not None:
        return ErrorReader(f"{value:g}″", build_reader(mapping, ()), (repr(value), repr(value), "90", "0"), value)
    named = ErrorConvention(title="1σ per axis", units={POSITION_ERROR: "arcsec"}, first_axis=POSITION_ERROR)
    conventions = _iter_fitting_conventions(mapping, load_conventions().errors)
    # In a joined table, the survey that owns the position comes first.
    title = load_surveys()[survey].title if (survey := _find_position_survey(mapping)) else "?"
    for convention in [named, *sorted(conventions, key=lambda item: title not in item.title)]:
        units = convention.units | convention.optional
        columns = {name: _find_companion_column(mapping, name) for name in units}
        columns |= (
            {POSITION_ERROR: mapping.get_column(POSITION_ERROR)}
            if convention is named and POSITION_ERROR in mapping.candidates
            else {}
        )
        if all(columns[name] for name in convention.units):
            candidates = {name: (column,) for name, column in columns.items() if column}
            specs = {name: Quantity(unit=unit or None, missing=(-999, -9999)) for name, unit in units.items()}
            extended = replace(mapping, candidates=mapping.candidates | candidates, specs=mapping.specs | specs)
            texts = (
                convention.first_axis,
                convention.second_axis or convention.first_axis,
                convention.angle,
                convention.correlation,
            )
            reader = build_reader(extended, (), [name for text in texts for name in sql.parse_expression(text).names])
            return ErrorReader(f"{', '.join(filter(None, columns.values()))} ({convention.title})", reader, texts)
    return None


@dataclass(frozen=True)
class EpochReader:
    """`alternatives` lists groups of columns. A row's epoch is the mean of the first group that has values, or else
    `typical`. Without alternatives, every row has that."""

    description: str
    typical: float
    alternatives: tuple[tuple[str, ...], ...] = ()

    @property
    def columns(self) -> list[str]:
        return [column for group in self.alternatives for column in group]

    def read_years(self, frame: pl.DataFrame) -> np.ndarray:
        years = np.full(frame.height, self.typical)
        for group in reversed(self.alternatives):
            values = np.mean([_convert_to_years(frame[column]) for column in group], axis=0)
            np.copyto(years, values, where=~np.isnan(values))
        return years


def _convert_to_years(values: pl.Series) -> np.ndarray:
    """Years, modified Julian dates and Julian dates are told apart by their size. Any other value is missing."""
    if not values.dtype.is_numeric():
        days = (
            values.cast(pl.String).str.strip_chars().str.head(10).str.to_date("%Y-%m-%d", strict=False).cast(pl.Float64)
        )
        values = (days + _MJD_OF_1970).fill_null(values.cast(pl.String).cast(pl.Float64, strict=False))
    numbers = to_float_array(values.cast(pl.Float64))
    years = 2000 + (np.where(numbers > _JD_OFFSET, numbers - _JD_OFFSET, numbers) - _MJD_OF_2000) / 365.25
    years = np.where(numbers < 10_000, numbers, years)
    return np.where((years > _YEAR_RANGE[0]) & (years < _YEAR_RANGE[1]), years, np.nan)


def find_epoch_reader(mapping: ColumnMapping, value: float | None, option: str) -> EpochReader | None:
    """`value` is the epoch that the user gave as `option`."""
    if value is not None:
        if np.isnan(year := float(_convert_to_years(pl.Series([value]))[0])):
            raise SkysiftError(f"{option} is {value}. Give a year such as 2010.5, or a modified Julian date.")
        return EpochReader(option, year)
    is_named = EPOCH in mapping.candidates
    convention = next(_iter_fitting_conventions(mapping, load_conventions().epochs), None)
    groups = [
        tuple(_find_companion_column(mapping, name) or "" for name in text.split(" + "))
        for text in (convention.columns if convention else [EPOCH])
    ]
    alternatives = ((mapping.get_column(EPOCH),),) if is_named else tuple(filter(all, groups))
    reader = EpochReader("", np.nan, alternatives)
    part = next((part for part in mapping.table.iter_parts() if part.row_count), None)
    years = reader.read_years(part.load_columns(reader.columns)) if part and alternatives else np.empty(0)
    if len(years := years[~np.isnan(years)]):
        return EpochReader(", ".join(reader.columns), float(np.median(years)), alternatives)
    if is_named and part:
        raise SkysiftError(
            f"{mapping.table.name}: '{reader.columns[0]}' holds no years, Julian dates or dates. Name another "
            f"column as the epoch."
        )
    return EpochReader(convention.title, convention.typical) if convention and convention.typical else None
