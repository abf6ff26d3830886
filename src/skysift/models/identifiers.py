"""Converts catalogue identifiers, such as DESI's `targetid` or a WISE designation, to integer keys."""

import re
from collections.abc import Collection

import numpy as np
import polars as pl

from skysift.sky.duplicates import NO_KEY

_COLUMN_NAME = re.compile(r"(.*[_. ])?((target|(best|spec)?obj|object|source|obs)?id|designation|cntr|name)|allwise")
_MIN_IDENTIFIER = 10**8
"""A smaller number may be a row number, which another table assigns to another source."""
_MAX_DIGITS = 18
_SALT = 0x5851F42D4C957F2D


def find_identifier_columns(schema: pl.Schema, names: Collection[str] | None = None) -> list[str]:
    """Return the integer and string columns that are named as identifiers, or whose lower-case name is in `names`."""
    return [
        column
        for column, dtype in schema.items()
        if (dtype.is_integer() or dtype == pl.String)
        and (_COLUMN_NAME.fullmatch(column.lower()) if names is None else column.lower() in names)
    ]


def compute_identifier_keys(identifiers: pl.Series) -> np.ndarray:
    """Return a key of each value's digits, so that neither its dtype nor a prefix such as `WISEA` matters.

    Nulls, row numbers and values that lost digits to rounding get `NO_KEY`.
    """
    if identifiers.dtype == pl.String:
        is_rounded = identifiers.str.contains(r"^\s*[\d.]+[eE]\+?\d+\s*$").fill_null(False)
        digits = identifiers.set(is_rounded, None).str.replace_all(r"[^0-9]+", "")
        numbers = digits.str.tail(_MAX_DIGITS).cast(pl.Int64, strict=False)
    else:
        numbers = identifiers if identifiers.dtype == pl.UInt64 else identifiers.cast(pl.Int64, strict=False).abs()
        numbers = (numbers % 10**_MAX_DIGITS).cast(pl.Int64)
    values = numbers.fill_null(0).to_numpy()
    return np.where((values >= _MIN_IDENTIFIER) & (values % 10**8 != 0), values ^ _SALT, NO_KEY)
