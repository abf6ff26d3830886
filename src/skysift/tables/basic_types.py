"""Lossless conversion to strings of the column types that a format lacks."""

import json

import polars as pl

from skysift.errors import SkysiftError

_ELEMENT_TYPES: set[type[pl.DataType]] = {pl.Float32, pl.Float64, pl.Boolean}
_ELEMENT_TYPES |= {pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64}
_BASIC_TYPES = _ELEMENT_TYPES | {pl.String, pl.Enum}
_MAX_PADDING_BYTES = 200 << 20


def to_basic_types(frame: pl.DataFrame, *, keep_vectors: bool) -> pl.DataFrame:
    """Convert lists to JSON, times to ISO 8601 and bytes to hexadecimal. Numbers, Booleans and strings are
    unchanged, as are fixed-size numeric vectors if `keep_vectors` is true."""
    if all(dtype.base_type() in _BASIC_TYPES for dtype in frame.dtypes):
        return frame
    return pl.DataFrame({column.name: _to_basic_type(column.alias(""), keep_vectors) for column in frame})


def _to_basic_type(column: pl.Series, keep_vectors: bool) -> pl.Series:
    dtype = column.dtype
    if dtype in (pl.Null, pl.Float16):
        return column.cast(pl.Float32)
    if dtype.base_type() in _BASIC_TYPES:
        return column
    if isinstance(dtype, pl.Array) and keep_vectors and flatten_vectors(column).dtype.base_type() in _ELEMENT_TYPES:
        return column
    if dtype.is_nested():
        values = [None if value is None else json.dumps(value, default=str) for value in column.to_list()]
        return pl.Series(column.name, values, pl.String)
    if dtype == pl.Binary:
        return column.bin.encode("hex")
    return column.dt.to_string("iso") if dtype.is_temporal() else column.cast(pl.String)


def flatten_vectors(column: pl.Series) -> pl.Series:
    """Return the elements of a column of fixed-size vectors in order, with nulls for a null vector.
    The result is unnamed, because Polars would interpret a name such as `^a$` as a pattern."""
    column = column.alias("")
    while isinstance(dtype := column.dtype, pl.Array):
        if column.null_count():
            column = column.zip_with(column.is_not_null(), pl.Series([[None] * dtype.size], dtype=dtype))
        column = column.explode() if len(column) else pl.Series(column.name, [], dtype.inner)
    return column


def get_vector_shape(dtype: pl.DataType) -> tuple[int, ...]:
    return tuple(dtype.shape) if isinstance(dtype, pl.Array) else ()


def get_max_length(strings: pl.Series) -> int:
    """Return the length in bytes of the longest string, or 0 if there is none."""
    return int(strings.alias("").str.len_bytes().max() or 0)  # type: ignore[arg-type]


def to_signed_types(frame: pl.DataFrame, *, keep_vectors: bool) -> pl.DataFrame:
    """Like `to_basic_types`, for a format without unsigned integers. Vectors of integers that are unsigned or have
    nulls become strings, as do integers beyond 2⁶³ − 1."""

    def convert_column(column: pl.Series) -> pl.Series:
        flat = flatten_vectors(column)
        is_unsupported = flat.dtype.is_unsigned_integer() or flat.dtype == pl.Int8
        if get_vector_shape(column.dtype):
            return _to_basic_type(column.alias(""), flat.dtype.is_float() or not (is_unsupported or flat.has_nulls()))
        if is_unsupported:
            signed = flat.cast(pl.Int64, strict=False)
            return signed if signed.null_count() == flat.null_count() else flat.cast(pl.String)
        return flat.cast(pl.String) if flat.dtype == pl.Enum else flat

    return pl.DataFrame({c.name: convert_column(c) for c in to_basic_types(frame, keep_vectors=keep_vectors)})


def check_padded_width(column: pl.Series, width: int, row_count: int, format: str) -> None:
    """Refuse to pad each of `row_count` strings to `width` if that would make a large file that is mostly padding."""
    if width > 200 and width * row_count > _MAX_PADDING_BYTES and 20 * column.estimated_size() < width * len(column):
        raise SkysiftError(
            f"{format} pads every value of the column {column.name!r} to its longest, {width:,} bytes, which would "
            f"take {width * row_count / 1e9:,.1f} GB or more. Write Parquet or CSV, or leave the column out with "
            "--keep."
        )


def check_line_breaks(frame: pl.DataFrame, pattern: str, format: str) -> None:
    """`pattern` matches the line breaks that `format` loses."""
    for column in frame:
        if column.dtype == pl.String and column.alias("").str.contains(pattern).any():
            raise SkysiftError(
                f"{format} cannot store the column {column.name!r}: its values contain line breaks. Choose another "
                "format."
            )
