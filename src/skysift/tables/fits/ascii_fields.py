"""Decodes the columns of a FITS ASCII table. Astropy reads a blank integer as 0, and fails on a TNULL."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from skysift.errors import SkysiftError
from skysift.tables.fits.fields import decode_strings


@dataclass(frozen=True)
class AsciiField:
    """`span` is the field's bytes within a row, and `decimals` applies to a number without a decimal point."""

    name: str
    code: str
    span: slice
    decimals: int
    null: str
    zero: float
    scale: float

    def decode_column(self, rows: np.ndarray) -> pl.Series:
        cells = np.ascontiguousarray(rows[:, self.span])
        strings = decode_strings(cells.view(f"S{cells.shape[1]}").ravel())
        strings = strings.set((strings.str.strip_chars() == self.null).fill_null(False), None)
        if self.code == "A":
            return strings.alias(self.name)
        strings = strings.str.replace_all(" ", "").str.replace("[dD]", "E")
        numbers = strings.cast(pl.Int64 if self.code == "I" else pl.Float64, strict=False)
        if len(invalid := strings.filter(numbers.is_null()).drop_nulls()):
            raise SkysiftError(f"the numeric column '{self.name}' contains {invalid[0]!r}. Declare it as its TNULL.")
        if self.code != "I":
            numbers = numbers.zip_with(strings.str.contains(".", literal=True), numbers / 10.0**self.decimals)
            numbers = numbers.fill_nan(None)
        is_scaled = self.scale != 1 or self.zero != 0
        return (numbers.cast(pl.Float64) * self.scale + self.zero if is_scaled else numbers).alias(self.name)


def parse_ascii_field(cards: Mapping[str, Any], n: int, name: str) -> AsciiField:
    tform = re.fullmatch(r"([AIFED])([1-9]\d*)(?:\.(\d+))?", str(cards[f"TFORM{n}"]).strip().upper())
    start = cards[f"TBCOL{n}"] - 1
    if not tform or not 0 <= start < cards["NAXIS1"]:
        raise SkysiftError(f"TFORM{n}={cards[f'TFORM{n}']!r}, TBCOL{n}={start + 1} is invalid. Download it again.")
    span, null = slice(start, start + int(tform[2])), str(cards.get(f"TNULL{n}", "")).strip()
    zero, scale = cards.get(f"TZERO{n}", 0), cards.get(f"TSCAL{n}", 1)
    return AsciiField(name, tform[1], span, int(tform[3] or 0), null, zero, scale)


def decode_ascii_rows(data: bytes, fields: Sequence[AsciiField], row_bytes: int, names: Sequence[str]) -> pl.DataFrame:
    rows = np.frombuffer(data, np.uint8).reshape(-1, row_bytes)
    fields_by_name = {field.name: field for field in fields}
    return pl.DataFrame([fields_by_name[name].decode_column(rows) for name in names])
