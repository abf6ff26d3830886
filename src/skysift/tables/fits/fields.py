"""Converts the columns of a FITS binary table between bytes and Polars."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from skysift.tables.basic_types import flatten_vectors

STORAGE_DTYPES = {"L": "u1", "B": "u1", "I": ">i2", "J": ">i4", "K": ">i8", "E": ">f4", "D": ">f8"}
OPAQUE_CODE = "V"
"""The code of a field of `width` bytes that this module does not decode."""
OFFSET_TYPES = {("B", -128): "i1", ("I", 2**15): "u2", ("J", 2**31): "u4", ("K", 2**63): "u8"}
"""FITS stores these types with the opposite signedness and a TZERO offset, which only flips the top bit."""


@dataclass(frozen=True)
class FitsField:
    """`code` is the TFORM type letter, `width` the length of a string, and `null` the stored value of TNULL."""

    name: str
    code: str
    shape: tuple[int, ...] = ()
    width: int = 0
    null: int | None = None
    zero: float = 0
    scale: float = 1

    @property
    def storage_dtype(self) -> np.dtype:
        if self.code == OPAQUE_CODE:
            return np.dtype(f"V{self.width}")
        return np.dtype(f"S{self.width}" if self.code == "A" else STORAGE_DTYPES[self.code])

    @property
    def offset_type(self) -> str | None:
        return OFFSET_TYPES.get((self.code, self.zero)) if self.scale == 1 else None  # type: ignore[arg-type]

    def decode_column(self, raw_values: np.ndarray) -> pl.Series:
        """NaN, TNULL and empty strings become null."""
        values = raw_values.astype(raw_values.dtype.newbyteorder("="), order="C").ravel()
        if self.code == "A":
            column = decode_strings(values)
        else:
            null_mask = None if self.null is None else values == self.null
            if self.code == "L":
                values, null_mask = values == ord("T"), values == 0
            elif self.code in "ED":
                null_mask = np.isnan(values)
            if self.offset_type:
                values = _flip_top_bit(values, self.offset_type)
            elif self.scale != 1 or self.zero != 0:
                values = values.astype(float) * self.scale + self.zero
            column = pl.Series(values)
            if null_mask is not None and null_mask.any():
                column = column.set(pl.Series(null_mask), None)
        return (column.reshape((len(raw_values), *self.shape)) if self.shape else column).alias(self.name)

    def encode_column(self, column: pl.Series) -> np.ndarray:
        flat = flatten_vectors(column)
        if self.code == "A":
            import pyarrow.compute as pc

            strings = flat.cast(pl.String).fill_null("").to_arrow(compat_level=pl.CompatLevel.oldest())
            padded = pc.ascii_rpad(strings, self.width, "\0")
            return np.frombuffer(padded.buffers()[2] or b"", self.storage_dtype, len(flat))
        if self.code == "L":
            values = (flat.cast(pl.UInt8) * (ord("T") - ord("F")) + ord("F")).fill_null(0).to_numpy()
        elif self.code in "ED":
            values = flat.to_numpy()
        else:
            native_dtype = self.storage_dtype.newbyteorder("=")
            values = (flat.fill_null(0) if flat.has_nulls() else flat).to_numpy()
            values = _flip_top_bit(values, native_dtype.str) if self.offset_type else values
            if flat.has_nulls():
                values = np.where(flat.is_null().to_numpy(), native_dtype.type(self.null), values)
        return values.reshape(len(column), *self.shape)

    @property
    def tform(self) -> str:
        return f"{math.prod(self.shape) * (self.width if self.code == 'A' else 1)}{self.code}"


def decode_strings(values: np.ndarray) -> pl.Series:
    """A string ends at its first NUL, and trailing spaces are padding."""
    width = values.itemsize
    characters = values.view(np.uint8).reshape(len(values), width)
    if ((characters[:, :-1] == 0) & (characters[:, 1:] != 0)).any():
        characters = characters * np.logical_and.accumulate(characters != 0, axis=1)
    # `pa.array` would import pandas.
    binary_array = pa.Array.from_buffers(pa.binary(width), len(values), [None, pa.py_buffer(characters.ravel())])
    padded = pl.DataFrame(pa.table([binary_array], names=["text"]).to_reader()).to_series()
    strings = padded.cast(pl.String).str.strip_chars_end(" \0")
    return strings.set(strings == "", None)


def _flip_top_bit(values: np.ndarray, dtype: str) -> np.ndarray:
    unsigned_dtype = np.dtype(f"u{values.itemsize}")
    return (values.view(unsigned_dtype) ^ unsigned_dtype.type(1 << (8 * values.itemsize - 1))).view(dtype)


def get_row_dtype(fields: Sequence[FitsField]) -> np.dtype:
    return np.dtype([(f"f{index}", field.storage_dtype, field.shape) for index, field in enumerate(fields)])


def decode_rows(data: bytes, fields: Sequence[FitsField], columns: Sequence[str]) -> pl.DataFrame:
    rows = np.frombuffer(data, get_row_dtype(fields))
    indices = {field.name: index for index, field in enumerate(fields)}
    return pl.DataFrame([fields[indices[name]].decode_column(rows[f"f{indices[name]}"]) for name in columns])


def encode_rows(frame: pl.DataFrame, fields: Sequence[FitsField]) -> np.ndarray:
    rows = np.empty(frame.height, get_row_dtype(fields))
    for index, (field, column) in enumerate(zip(fields, frame, strict=True)):
        rows[f"f{index}"] = field.encode_column(column)
    return rows
