"""Infers the narrowest lossless type of a string column."""

import math
import re
from collections.abc import Iterable
from typing import Any

import polars as pl

from skysift.tables.text.layout import NULL_STRINGS
from skysift.tables.text.literals import NUMBER, SIGN, normalise_numbers

TypeSummary = tuple[pl.DataType, bool, bool]

_INTEGER_PATTERN = r"^[+-]?[0-9]+$"
_MAX_EXACT_FLOAT = 2**53
_SPECIAL_LITERALS = {string.lower() for string in NULL_STRINGS} | {"true", "false", "nan", "inf", "infinity"}
_SIGN_COLUMN_NAME = re.compile(r"-$|sign|sgn|^dec?[_.]$", re.IGNORECASE)
# Designations such as 1E1207 parse as floats, but scientific notation has one digit before a short exponent.
_UNSIGNED_EXPONENT_PATTERN = r"^[0-9]+[eE][0-9]+$"
_SCIENTIFIC_PATTERN = r"^[1-9][eE][1-9]?[0-9]$"


def infer_column_type(strings: pl.Series, decimal_comma: bool) -> pl.Series:
    """Integers are parsed exactly, and a column with leading zeros (`0000`) remains a string column."""
    if strings.null_count() == len(strings):
        return strings.cast(pl.Null)
    if strings[0] in ("true", "false") and ((is_true := strings == "true") | (strings == "false")).all():
        return is_true
    integers = strings.cast(pl.Int64, strict=False)
    if integers.null_count() == strings.null_count():
        return strings if _has_leading_zero(strings) else integers
    stripped = clean_text(strings)
    if stripped.null_count() == len(stripped):
        return stripped.cast(pl.Null)
    # Checking the first cells avoids numeric parsing for most string columns.
    if any(cell and _is_non_numeric(cell) for cell in stripped.head(20)):
        return stripped
    # In a column of signs, such as `DE-`, a dash is a value.
    if _SIGN_COLUMN_NAME.search(strings.name) and all(map(SIGN.fullmatch, stripped.drop_nulls().unique())):
        return stripped
    parsed = _parse_literals(stripped.alias(""), decimal_comma)
    return stripped if parsed is None else parsed.alias(strings.name)


def _is_non_numeric(cell: str) -> bool:
    return not NUMBER.fullmatch(cell) and not {cell.lower(), cell.lower().lstrip("+-−")} & _SPECIAL_LITERALS


def _parse_literals(stripped: pl.Series, decimal_comma: bool) -> pl.Series | None:
    literals = stripped.set(stripped.is_in(NULL_STRINGS), None)
    if literals.null_count() == len(literals):
        return literals.cast(pl.Float64)
    if decimal_comma:
        literals = literals.str.replace(",", ".", literal=True)
    floats = literals.cast(pl.Float64, strict=False)
    if floats.null_count() > literals.null_count():
        if (lowercase := literals.str.to_lowercase()).is_in(["true", "false"]).all():
            return lowercase == "true"
        literals = normalise_numbers(literals)
        floats = literals.cast(pl.Float64, strict=False)
    if floats.null_count() > literals.null_count():
        return None
    digits = literals.set(floats.is_nan(), None)
    # An identifier that was saved as 1237679543503683714.0 is still an integer.
    if (floats.abs() >= _MAX_EXACT_FLOAT).set(floats.is_nan(), False).any():
        digits = digits.str.replace(r"\.0+$", "")
    if digits.null_count() == len(digits) or not digits.str.contains(_INTEGER_PATTERN).all():
        return None if _has_designations(literals) else floats
    for dtype in () if _has_leading_zero(digits) else (pl.Int64, pl.UInt64):
        if (integers := digits.cast(dtype, strict=False)).null_count() == digits.null_count():
            return integers
    return None


def _has_designations(literals: pl.Series) -> bool:
    if literals.str.contains(".", literal=True).any():
        return False
    return (
        not literals.filter(literals.str.contains(_UNSIGNED_EXPONENT_PATTERN)).str.contains(_SCIENTIFIC_PATTERN).all()
    )


def _has_leading_zero(digits: pl.Series) -> bool:
    """Include zeros after a sign, as in the declination degrees `-00` and `-0`. A regex would be slower."""
    minimum: Any = digits.min()
    prefixes = () if minimum >= "1" else ("0",) if minimum >= "0" else ("0", "-0", "+0")
    if "-0" in prefixes and (digits == "-0").any():
        return True
    return any(((digits >= f"{prefix}0") & (digits < f"{prefix}:")).any() for prefix in prefixes)


def clean_text(strings: pl.Series) -> pl.Series:
    """Strip whitespace, and convert empty strings and IRSA's `null` to null."""
    stripped = strings.alias("").str.strip_chars().alias(strings.name)
    return stripped.set((stripped == "") | (stripped == "null"), None)


def summarise_type(column: pl.Series) -> TypeSummary:
    """Return (type, has negative integers, has integers beyond 2**53). Only nulls and NaN give the type Null."""
    dtype = column.dtype
    if column.null_count() == len(column) or (dtype.is_float() and math.isnan(column.max())):  # type: ignore[arg-type]
        return pl.Null(), False, False
    if dtype.is_integer():
        low, high = int(column.min()), int(column.max())  # type: ignore[arg-type]
        return dtype, low < 0, max(-low, high) > _MAX_EXACT_FLOAT
    return dtype, False, False


def find_common_type(summaries: Iterable[TypeSummary]) -> pl.DataType:
    """Return a type that represents the values of every part exactly, with String as the fallback."""
    summaries = [summary for summary in summaries if not isinstance(summary[0], pl.Null)]
    types = {dtype for dtype, _, _ in summaries}
    if len(types) <= 1:
        return types.pop() if types else pl.Null()
    if all(dtype.is_integer() for dtype in types):
        if pl.UInt64() not in types:
            return pl.Int64()
        return pl.String() if any(has_negative for _, has_negative, _ in summaries) else pl.UInt64()
    is_numeric = all(dtype.is_integer() or dtype.is_float() for dtype in types)
    return pl.Float64() if is_numeric and not any(exceeds_float for *_, exceeds_float in summaries) else pl.String()


def cast_column(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Cast a part's column to the `dtype` that `find_common_type` returned."""
    if column.dtype == dtype:
        return column
    if column.dtype.is_float() and not dtype.is_float() and summarise_type(column)[0] == pl.Null:
        return pl.Series(dtype=dtype).clear(len(column)).alias(column.name)
    return column.cast(dtype)
