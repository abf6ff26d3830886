"""Decodes the rows of a VOTable column by column. Astropy's converters parse the cells of vectors, bits and complex
numbers."""

import base64
import html
import io
import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from skysift.compiled import compile_kernel
from skysift.errors import SkysiftError
from skysift.tables.arrays import to_masked_series
from skysift.tables.astropy_tables import convert_to_series
from skysift.tables.text.declared_types import parse_cells

TEXT_TYPES = ("char", "unicodeChar")
_NUMBER_TYPES = {"unsignedByte": "u1", "short": "i2", "int": "i4", "long": "i8", "float": "f4", "double": "f8"}
_OTHER_BYTES = {"boolean": 1, "bit": 1, "char": 1, "unicodeChar": 2, "floatComplex": 8, "doubleComplex": 16}
DATATYPES = (*_NUMBER_TYPES, *_OTHER_BYTES)
_PARSER_SETTINGS = {"verify": "ignore", "version_1_3_or_later": True}
_COMMENT_OR_CDATA = re.compile(r"<!--.*?-->|<!\[CDATA\[(.*?)\]\]>", re.DOTALL)
_IRREGULAR_TAG = r"<(/?)(?:\w+:)?(T[DR])(?:\s[^>]*?)?(/?)>"


def decode_tabledata(text: str, fields: list[Any], names: Iterable[str]) -> pl.DataFrame:
    """`text` is the content of a TABLEDATA element."""
    if "<!" in text:
        text = _COMMENT_OR_CDATA.sub(lambda match: html.escape(match[1] or ""), text)
    markup = pl.Series([text])
    if markup.str.contains(r"<T[DR]\s|</?\w+:T[DR]|</T[DR]\s").any():
        markup = markup.str.replace_all(_IRREGULAR_TAG, "<${1}${2}${3}>")
    rows = markup.str.split("</TR>").explode()[:-1].str.replace_all("<TD/>", "<TD></TD>", literal=True)
    cells = rows.str.split("</TD>")
    if len(wrong := (cells.list.len() != len(fields) + 1).arg_true()):
        raise SkysiftError(f"row {wrong[0] + 1:,} does not have the {len(fields)} cells that are declared. Correct it.")
    strings = (
        cells.alias("cells")
        .to_frame()
        .select(
            pl.col("cells").list.get(index).str.splitn("<TD>", 2).struct[1].str.strip_chars().alias(str(index))
            for index in range(len(fields))
        )
    )
    return pl.DataFrame(list(map(_parse_column, names, fields, strings)))


def _parse_column(name: str, field: Any, cells: pl.Series) -> pl.Series:
    if field.datatype in TEXT_TYPES:
        if len(indices := cells.str.contains("&", literal=True).arg_true()):
            cells = cells.scatter(indices, pl.Series(map(html.unescape, cells.gather(indices)), dtype=pl.String))
        return parse_cells(name, cells, pl.String())
    if not _is_scalar(field):
        return _collect_cells(name, field, (field.converter.parse(text, _PARSER_SETTINGS) for text in cells))
    dtype = pl.Series(np.empty(0, _NUMBER_TYPES.get(field.datatype, "?"))).dtype
    return _apply_null_value(parse_cells(name, cells, dtype), field)


def _is_scalar(field: Any) -> bool:
    return field.arraysize in (None, "1") and field.datatype in (*_NUMBER_TYPES, "boolean")


def _apply_null_value(column: pl.Series, field: Any) -> pl.Series:
    values = column.alias("")
    if field.values.null is not None and values.dtype.is_numeric():
        values = values.set((values == field.values.null).fill_null(False), None)
    return (values.fill_nan(None) if values.dtype.is_float() else values).alias(column.name)


def _collect_cells(name: str, field: Any, cells: Iterable[tuple[Any, Any]]) -> pl.Series:
    """`cells` are the values and masks that a converter returns."""
    pairs = list(cells)
    values = np.zeros(len(pairs), [("values", field.converter.format)])["values"]
    is_null = np.zeros(values.shape, bool)
    for index, (value, mask) in enumerate(pairs):
        values[index], is_null[index] = value, mask
    return convert_to_series(name, np.ma.array(values, mask=is_null))


def decode_binary(encoded: bytes, has_null_flags: bool, fields: list[Any], names: Iterable[str]) -> pl.DataFrame:
    """`encoded` is the content of a STREAM element."""
    data, flag_bytes = base64.b64decode(encoded), (len(fields) + 7) // 8 * has_null_flags
    array = np.frombuffer(data + bytes(flag_bytes + 8), np.uint8)
    sizes = np.array([flag_bytes, *map(_get_cell_size, fields)])
    offsets = np.empty((len(data) // max(np.where(sizes < 0, 4, sizes).sum(), 1) + 1, len(sizes) + 1), np.int64)
    if (row_count := _find_cell_offsets(array, len(data), sizes, offsets)) < 0:
        raise SkysiftError("the binary rows do not match the declared fields. Download the file again.")
    offsets = offsets[:row_count]
    flags = np.unpackbits(sliding_window_view(array, flag_bytes)[offsets[:, 0]], axis=1).view(bool)
    columns = []
    for index, (name, field) in enumerate(zip(names, fields, strict=True)):
        starts, stops = offsets[:, index + 1], offsets[:, index + 2]
        is_null = flags[:, index] if has_null_flags else np.zeros(row_count, bool)
        if field.datatype in TEXT_TYPES:
            spans = zip((starts + 4 * (sizes[index + 1] < 0)).tolist(), stops.tolist(), strict=True)
            encoding = "utf-8" if field.datatype == "char" else "utf-16-be"
            strings = pl.Series(
                [data[start:stop].decode(encoding).partition("\0")[0] for start, stop in spans], dtype=pl.String
            )
            column = parse_cells(name, strings.set(pl.Series(is_null), None), pl.String())
        elif not _is_scalar(field):
            readers = (io.BytesIO(data[start:stop]).read for start, stop in zip(starts, stops, strict=True))
            cells = zip(map(field.converter.binparse, readers), is_null, strict=True)
            column = _collect_cells(name, field, ((value, mask | is_flagged) for (value, mask), is_flagged in cells))
        elif field.datatype == "boolean":
            is_true, is_false = (np.isin(array[starts], list(letters)) for letters in (b"Tt1", b"Ff0"))
            column = pl.Series(name, is_true).set(pl.Series(is_null | ~(is_true | is_false)), None)
        else:
            dtype = _NUMBER_TYPES[field.datatype]
            values = sliding_window_view(array, sizes[index + 1])[starts].view(f">{dtype}").astype(dtype).ravel()
            column = _apply_null_value(to_masked_series(values, ~is_null).alias(name), field)
        columns.append(column)
    return pl.DataFrame(columns)


def _get_cell_size(field: Any) -> int:
    """Return a cell's bytes. For a cell that begins with its length, return minus the bytes of one element."""
    element_bytes = _OTHER_BYTES.get(field.datatype) or int(_NUMBER_TYPES[field.datatype][1])
    *inner, last = (field.arraysize or "1").split("x")
    count = math.prod(map(int, inner)) * (-1 if last.endswith("*") else int(last))
    return (count + 7) // 8 if field.datatype == "bit" and count > 0 else count * element_bytes


@compile_kernel
def _find_cell_offsets(data: np.ndarray, byte_count: int, sizes: np.ndarray, offsets: np.ndarray) -> int:
    """Fill each row of `offsets` with its cells' starts and its end. Return the row count, or −1 if `data` ends within
    a row."""
    offset, row = 0, 0
    while offset < byte_count and row < len(offsets):
        for index in range(len(sizes)):
            offsets[row, index], size = offset, sizes[index]
            if size < 0:
                length = 0
                for position in range(offset, offset + 4):
                    length = 256 * length + data[position]
                size = 4 - size * length
            offset += size
            if offset > byte_count:
                return -1
        offsets[row, len(sizes)] = offset
        row += 1
    return row if offset == byte_count else -1
