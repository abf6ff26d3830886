"""Converts one raw column to numbers in the expected unit, with null for missing values."""

import math
import re
from dataclasses import dataclass, field

import polars as pl

from skysift.config.photometric_survey import Quantity
from skysift.errors import SkysiftError
from skysift.preprocessing.units import UnitConversion
from skysift.tables.arrays import cast_to_float, mask_invalid_values
from skysift.tables.text.layout import NULL_STRINGS
from skysift.tables.text.literals import normalise_numbers

_SEXAGESIMAL = (
    r"^([+-]?)(\d{1,3})\s*([:hd°\s])\s*(\d{1,2}(?:\.\d*)?)"
    r"""(?:\s*[:m'′\s]\s*(\d{1,2}(?:\.\d*)?))?\s*[sm"″'′]?$"""
)


@dataclass(frozen=True)
class ColumnConverter:
    """Converts `column` to its quantity's standard unit. Without a `spec`, only non-finite floats change."""

    column: str
    spec: Quantity | None
    conversion: UnitConversion = field(default_factory=UnitConversion)
    dtype: type[pl.DataType] = pl.Float32

    def convert_column(self, column: pl.Series) -> pl.Series:
        if self.spec is None:
            return parse_numbers(column, (), column.dtype.base_type()) if column.dtype.is_float() else column
        if self.spec.kind in ("text", "band_flags"):
            return parse_text(column, self.spec.kind)
        factor, offset = self.conversion.factor, self.conversion.offset
        low, high = ((limit - offset) / factor for limit in self.spec.valid_range)
        if factor == 1 and not offset:
            return parse_numbers(column, self.spec.missing, self.dtype, (low, high))
        values = parse_numbers(column, self.spec.missing, pl.Float64, (low, high))
        return cast_to_float(values * factor + offset, self.dtype)


def parse_numbers(
    column: pl.Series,
    sentinels: tuple[float, ...],
    dtype: type[pl.DataType] = pl.Float32,
    valid_range: tuple[float, float] = (-math.inf, math.inf),
) -> pl.Series:
    """Non-finite values, `sentinels` and values outside `valid_range` become null.

    Float32 gives a source the same digits from any file format.
    """
    if column.dtype.is_nested():
        raise SkysiftError(f"the column '{column.name}' holds lists, not numbers. Give another with --column.")
    if not column.dtype.is_numeric() and column.dtype not in (pl.Boolean, pl.Null):
        strings = _normalise_strings(column)
        column = _require_parsed(strings, strings.cast(pl.Float64, strict=False), "a number")
    values = cast_to_float(column, dtype)
    return mask_invalid_values(values, *valid_range, sentinels) if values.count() else values


def parse_text(column: pl.Series, kind: str) -> pl.Series:
    """Strip whitespace. Band flags are zero-padded, because spreadsheets save `0000` as 0."""
    if kind != "band_flags":
        return column.cast(pl.String).str.strip_chars()
    flags = (column.cast(pl.Int64, strict=False) if column.dtype.is_numeric() else column).cast(pl.String)
    # Malformed flags are rare, and checking every length is cheaper than rewriting every string.
    return flags if (flags.str.len_bytes() == 4).all() else flags.str.strip_chars().str.pad_start(4, "0")


def parse_degrees(column: pl.Series, factor: float, is_ra: bool) -> pl.Series:
    """Parse decimal coordinates, which are multiplied by `factor`, or sexagesimal ones. With `is_ra`, those are
    hours unless marked d or °."""
    if column.dtype.is_numeric() or column.dtype.is_nested() or column.dtype == pl.Null:
        values = parse_numbers(column, (), pl.Float64)
        return values if factor == 1 else values * factor
    strings = _normalise_strings(column)
    sign, integer, separator, minutes, seconds = strings.str.extract_groups(_SEXAGESIMAL).struct.unnest()
    minutes, seconds = minutes.cast(pl.Float64), seconds.cast(pl.Float64).fill_null(0)
    angle = (integer.cast(pl.Float64) + minutes / 60 + seconds / 3600) * (1 - 2 * (sign == "-").cast(pl.Float64))
    angle = angle.set(((minutes >= 60) | (seconds > 60)).fill_null(False), None)
    if is_ra:
        angle *= 1 + 14 * (~separator.is_in(["d", "°"])).cast(pl.Float64)
        angle = angle.set((angle > 360).fill_null(False), None)
    decimal = strings.cast(pl.Float64, strict=False) * factor
    return parse_numbers(_require_parsed(strings, decimal.fill_null(angle), "a coordinate"), (), pl.Float64)


def _normalise_strings(column: pl.Series) -> pl.Series:
    strings = column.cast(pl.String).str.strip_chars()
    return normalise_numbers(strings.set(strings.is_in(NULL_STRINGS).fill_null(False), None))


def _require_parsed(strings: pl.Series, values: pl.Series, expected: str) -> pl.Series:
    """Return `values`, or raise `SkysiftError` if one is null although its entry in `strings` is not."""
    if values.null_count() <= strings.null_count():
        return values.alias(strings.name)
    invalid = strings.filter(values.is_null() & strings.is_not_null())[0]
    suggestion = "Correct it, or empty the cell" if values.count() else "Correct it, or use another column"
    if re.fullmatch(r"[+-]?\d+,\d+", invalid):
        suggestion = "Its comma could mark decimals or thousands, since other numbers have a point. Use points only"
    raise SkysiftError(f"the column '{strings.name}' holds {invalid[:40]!r}, which is not {expected}. {suggestion}.")
