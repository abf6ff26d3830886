"""Writes a VOTable. Astropy writes the markup, and NumPy encodes the rows as BINARY2."""

import base64
import io
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl
from astropy.io import votable

from skysift.tables.astropy_tables import to_astropy
from skysift.tables.basic_types import check_padded_width, flatten_vectors, get_max_length, to_signed_types
from skysift.tables.metadata import METADATA_KEY
from skysift.tables.table import Header
from skysift.tables.warning_filters import ignore_warnings

_BYTES_PER_LINE = 57


def write_votable(path: Path, header: Header, frames: Iterable[pl.DataFrame]) -> None:
    frame = to_signed_types(pl.concat(frames), keep_vectors=True)
    cells = list(map(_encode_column, frame))
    with ignore_warnings():
        table = to_astropy(frame.clear(), header)
        table.meta.clear()
        for column, (dtype, _) in zip(frame, cells, strict=True):
            if column.dtype == pl.String:
                table[column.name] = table[column.name].astype(dtype)
        document = votable.from_table(table)
        element = document.get_first_table()
        # For Booleans Astropy chooses `bit`, on which STILTS and TOPCAT fail.
        for field in (field for field in element.fields if field.datatype == "bit"):
            field.datatype = "boolean"
        # Astropy would escape these characters twice.
        value = re.sub(r"[&<>]", lambda match: f"\\u{ord(match[0]):04x}", header.to_json())
        settings = {"name": METADATA_KEY, "datatype": "char", "arraysize": "*", "value": value}
        element.params.append(votable.tree.Param(document, **settings))
        document.to_xml(buffer := io.BytesIO())
    is_null = np.stack([column.alias("").is_null().to_numpy() for column in frame], axis=1)
    rows = np.hstack([np.packbits(is_null, axis=1), *(data for _, data in cells)])
    before, end_tag, after = buffer.getvalue().rpartition(b"</TABLE>")
    with path.open("wb") as file:
        file.write(before + b'<DATA><BINARY2><STREAM encoding="base64">\n')
        for start in range(0, rows.size, size := _BYTES_PER_LINE << 10):
            file.write(base64.b64encode(rows.ravel()[start : start + size].data) + b"\n")
        file.write(b"</STREAM></BINARY2></DATA>" + end_tag + after)


def _encode_column(column: pl.Series) -> tuple[str, np.ndarray]:
    """Return the NumPy type that declares a string column, and the cells as (rows, bytes)."""
    flat, dtype = flatten_vectors(column), ""
    if flat.dtype == pl.String:
        check_padded_width(column, get_max_length(flat), len(flat), "VOTable")
        is_ascii = not flat.str.contains(r"[^\x00-\x7f]").any()
        strings = [text.encode("ascii" if is_ascii else "utf-16-be") for text in flat.fill_null("").to_list()]
        width = max(map(len, strings), default=0) or 1
        values, dtype = np.array(strings, f"S{width}"), f"S{width}" if is_ascii else f"U{width // 2}"
    elif flat.dtype == pl.Boolean:
        values = np.where(flat.fill_null(False).to_numpy(), b"T", b"F")
    else:
        values = flat.fill_null(np.nan if flat.dtype.is_float() else 0).to_numpy()
        values = values.astype(values.dtype.newbyteorder(">"))
    return dtype, values.view(np.uint8).reshape(len(column), -1 if len(column) else 0)
