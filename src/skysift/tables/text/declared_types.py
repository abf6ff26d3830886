"""Converts the cells of a text format that declares each column's type."""

from collections.abc import Sequence

import polars as pl

from skysift.errors import SkysiftError
from skysift.tables.text.layout import NULL_STRINGS

_BOOLEANS = dict.fromkeys(("true", "t", "1"), True) | dict.fromkeys(("false", "f", "0"), False)


def parse_cells(name: str, cells: pl.Series, dtype: pl.DataType, nulls: Sequence[str] = ()) -> pl.Series:
    """`cells` are stripped strings. They are null if empty or one of `nulls`, and so are the usual words for a missing
    value in a column that is not text."""
    cells = cells.alias("")
    if nulls or dtype == pl.String:
        cells = cells.set(cells.is_in(["", *nulls]).fill_null(False), None)
    if dtype == pl.Boolean:
        values = cells.str.to_lowercase().replace_strict(_BOOLEANS, default=None, return_dtype=dtype)
    else:
        values = cells.cast(dtype, strict=False)
    if values.null_count() > cells.null_count():
        if dtype.is_integer():
            hexadecimal = cells.str.extract(r"^0[xX](\w+)$").str.to_integer(base=16, strict=False)
            values = values.fill_null(hexadecimal.cast(dtype, strict=False))
        unparsed = cells.filter(values.is_null()).drop_nulls().unique(maintain_order=True)
        for cell in unparsed.filter(~unparsed.str.to_lowercase().is_in([*NULL_STRINGS, "na", "nan", "?"])).head(1):
            raise SkysiftError(f"the column '{name}' is declared as {dtype}, but has {cell[:40]!r}. Correct that row.")
    return values.alias(name)
