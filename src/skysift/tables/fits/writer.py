"""Writes a FITS binary table, in parts.

The header fixes the width of each string column and the TNULL of each integer column. If a later part needs
other values, the rows already written are rewritten.
"""

import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from astropy.io import fits

from skysift.errors import SkysiftError
from skysift.tables.basic_types import (
    check_padded_width,
    flatten_vectors,
    get_max_length,
    get_vector_shape,
    to_basic_types,
)
from skysift.tables.fits.fields import OFFSET_TYPES, FitsField, decode_rows, encode_rows, get_row_dtype
from skysift.tables.metadata import METADATA_KEY
from skysift.tables.table import Header
from skysift.tables.warning_filters import ignore_warnings
from skysift.threads import map_threaded, split_range

_BLOCK_BYTES = 2880
_MAX_NAME_LENGTH = 68
_CHUNK_BYTES = 32 << 20
_NAXIS2_OFFSET = _BLOCK_BYTES + 4 * 80
_CODE_AND_ZERO_BY_DTYPE = {"u1": ("B", 0), "i2": ("I", 0), "i4": ("J", 0), "i8": ("K", 0)}
_CODE_AND_ZERO_BY_DTYPE |= {dtype: code_and_zero for code_and_zero, dtype in OFFSET_TYPES.items()}


@dataclass(frozen=True)
class _ValueRange:
    """The range of a column's values so far. For strings, `high` is the maximum length."""

    low: int = 0
    high: int = 1
    has_nulls: bool = False

    def add_values(self, column: pl.Series) -> "_ValueRange":
        flat = flatten_vectors(column)
        if isinstance(flat.dtype, pl.Enum):
            flat = flat.dtype.categories
        if flat.dtype == pl.String:
            max_length = get_max_length(flat)
            # Growing by at least a quarter bounds how often the file is rewritten.
            return replace(self, high=max(max_length, self.high * 5 // 4)) if max_length > self.high else self
        if not flat.dtype.is_integer():
            return self
        low, high = int(flat.min() or 0), int(flat.max() or 0)  # type: ignore[arg-type]
        return _ValueRange(min(low, self.low), max(high, self.high), self.has_nulls or flat.has_nulls())


def _choose_field(column: pl.Series, value_range: _ValueRange) -> FitsField:
    name, shape, empty = column.name, get_vector_shape(column.dtype), flatten_vectors(column.slice(0, 0))
    if empty.dtype in (pl.String, pl.Enum):
        return FitsField(name, "A", width=value_range.high)
    if not empty.dtype.is_integer():
        return FitsField(name, {pl.Boolean: "L", pl.Float32: "E", pl.Float64: "D"}[empty.dtype.base_type()], shape)
    dtype = empty.to_numpy().dtype
    (code, zero), limits = _CODE_AND_ZERO_BY_DTYPE[dtype.str[1:]], np.iinfo(dtype)
    if not value_range.has_nulls:
        return FitsField(name, code, shape, zero=zero)
    if value_range.low > limits.min or value_range.high < limits.max:
        null = limits.min if value_range.low > limits.min else limits.max
        return FitsField(name, code, shape, null=null - zero, zero=zero)
    # Both limits of the type occur, so neither can be TNULL.
    return FitsField(name, "K", shape, null=-(2**63)) if dtype.itemsize < 8 else FitsField(name, "A", width=20)


def write_fits_tables(path: Path, tables: Iterable[tuple[str, Header, Iterable[pl.DataFrame]]]) -> None:
    """Write an extension for each name, header and frames."""
    extension_path = path.with_name(path.name + ".extension")
    try:
        with path.open("wb") as target:
            for name, header, frames in tables:
                write_fits(extension_path, header, frames, name)
                with extension_path.open("rb") as source:
                    source.seek(_BLOCK_BYTES if target.tell() else 0)
                    shutil.copyfileobj(source, target)
    finally:
        extension_path.unlink(missing_ok=True)


def write_fits(path: Path, header: Header, frames: Iterable[pl.DataFrame], extension_name: str = "") -> None:
    if len(header.schema) > 999:
        raise SkysiftError("FITS supports at most 999 columns. Write Parquet, or keep fewer columns.")
    for name in header.schema:
        if (length := len(_escape_value(name).replace("'", "''"))) > _MAX_NAME_LENGTH:
            raise SkysiftError(
                f"FITS cannot store the column {name!r}: its encoded name has {length} characters, and the limit "
                f"is {_MAX_NAME_LENGTH}. Rename it, or write Parquet."
            )

    def iter_frames_with_fields() -> Iterator[tuple[pl.DataFrame, list[FitsField]]]:
        ranges, total_rows = [_ValueRange()] * len(header.schema), 0
        for frame in frames:
            frame = to_basic_types(frame, keep_vectors=True)
            ranges = [previous.add_values(column) for previous, column in zip(ranges, frame, strict=True)]
            part_fields, total_rows = list(map(_choose_field, frame, ranges)), total_rows + frame.height
            for column, field in zip(frame, part_fields, strict=True):
                check_padded_width(column, field.width, total_rows, "FITS")
            spans = split_range(frame.height, _CHUNK_BYTES // get_row_dtype(part_fields).itemsize + 1)
            yield from ((frame[span], part_fields) for span in spans or [slice(0, 0)])

    fields: list[FitsField] = []
    row_count = 0
    for new_fields, data in map_threaded(lambda item: (item[1], encode_rows(*item)), iter_frames_with_fields(), 2):
        if new_fields != fields:
            _rewrite_file(path, _encode_headers(header, new_fields, extension_name), fields, new_fields, row_count)
            fields = new_fields
        with path.open("ab") as file:
            file.write(data.view(np.uint8).data)
        row_count += len(data)
    with path.open("r+b") as final_file:
        final_file.seek(_NAXIS2_OFFSET)
        final_file.write(fits.Card("NAXIS2", row_count).image.encode("ascii"))
        final_file.write(bytes(-final_file.seek(0, 2) % _BLOCK_BYTES))


def _rewrite_file(path: Path, headers: bytes, old: list[FitsField], new: list[FitsField], row_count: int) -> None:
    """Write the `headers` of the `new` fields, and re-encode the `row_count` rows that have the `old` fields."""
    temporary_path = path.with_name(path.name + ".wider")
    try:
        with temporary_path.open("wb") as target:
            target.write(headers)
            if row_count:
                row_bytes, names = get_row_dtype(old).itemsize, [field.name for field in old]
                with path.open("rb") as source:
                    source.seek(-row_count * row_bytes, 2)
                    while data := source.read(row_bytes * max(_CHUNK_BYTES // row_bytes, 1)):
                        target.write(encode_rows(decode_rows(data, old, names), new).view(np.uint8).data)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _escape_value(text: str) -> str:
    """FITS headers allow only printable ASCII."""
    return re.sub(r"[^ -~]", lambda match: f"\\U{ord(match[0]):08x}", text)


def _encode_headers(header: Header, fields: list[FitsField], extension_name: str) -> bytes:
    cards: list[tuple[str, object]] = [("XTENSION", "BINTABLE"), ("BITPIX", 8), ("NAXIS", 2)]
    cards += [("NAXIS1", get_row_dtype(fields).itemsize), ("NAXIS2", 0), ("PCOUNT", 0), ("GCOUNT", 1)]
    cards.append(("TFIELDS", len(fields)))
    for n, field in enumerate(fields, 1):
        cards += [(f"TTYPE{n}", _escape_value(field.name)), (f"TFORM{n}", field.tform)]
        optional_cards = {
            "TUNIT": _escape_value(header.units.get(field.name, "")) or None,
            "TCOMM": _escape_value(header.get_annotation(field.name).description) or None,
            "TUCD": _escape_value(header.get_annotation(field.name).ucd) or None,
            "TNULL": field.null,
            "TZERO": field.zero or None,
            "TDIM": f"({','.join(map(str, field.shape[::-1]))})" if len(field.shape) > 1 else None,
        }
        cards += [(f"{key}{n}", value) for key, value in optional_cards.items() if value is not None]
    cards += [("EXTNAME", extension_name)] if extension_name else []
    # Quotes and ampersands break readers in CONTINUE cards, so they are replaced by JSON escapes.
    metadata_json = replace(header, units={}).to_json().replace("'", r"\u0027").replace("&", r"\u0026")
    cards += [("LONGSTRN", "OGIP 1.0"), (METADATA_KEY.upper(), metadata_json.replace("\x7f", r"\u007f"))]
    with ignore_warnings():
        text = "".join(fits.Card(*card).image for card in cards) + "END"
    return (fits.PrimaryHDU().header.tostring() + text + " " * (-len(text) % _BLOCK_BYTES)).encode("ascii")
