"""ECSV files. Astropy reads and writes the header, and Arrow and Polars the rows."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import astropy.table
import numpy as np
import polars as pl
import pyarrow as pa
from astropy.table.meta import get_header_from_yaml
from pyarrow import csv

from skysift.errors import SkysiftError, summarise_error
from skysift.tables.astropy_tables import apply_astropy_header, convert_from_astropy, convert_to_series, to_astropy
from skysift.tables.basic_types import check_line_breaks, flatten_vectors, to_basic_types
from skysift.tables.table import Header, Table
from skysift.tables.text.checks import decode_text
from skysift.tables.text.declared_types import parse_cells
from skysift.tables.text.reader import collapse_whitespace
from skysift.tables.warning_filters import ignore_warnings

_HEADER = re.compile(rb"(?:[ \t]*(?:#[^\r\n]*)?(?:\r\n|\r|\n))*")
_COMMENT_LINE = re.compile(rb"(?m)^[ \t]*#.*")
# ECSV readers strip every line, and skip blank lines and those that begin with `#`.
_LOSSY_LINE_BREAK = r"\r|\n[\s#]|\s\n"


def read_ecsv(name: str, content: bytes) -> Table:
    content = content.removeprefix(b"\xef\xbb\xbf").lstrip()
    header_size = _HEADER.match(content).end()  # type: ignore[union-attr]
    lines = (line.lstrip() for line in re.split(r"\r\n|\r|\n", decode_text(content[:header_size]))[1:])
    yaml = "\n".join(line[2:] for line in lines if line and not line.startswith("##"))
    with ignore_warnings():
        header = get_header_from_yaml(yaml.split("\n"))
        columns, meta = header["datatype"], dict(header.get("meta") or {})
        cells = _split_cells(content[header_size:], header.get("delimiter", " "), [item["name"] for item in columns])
        frame = pl.DataFrame(list(map(_convert_column, columns, cells)))
        empty = [astropy.table.Column([], item["name"], description=item.get("description")) for item in columns]
        table = convert_from_astropy(name, astropy.table.Table(empty, meta=meta), frame)
        return apply_astropy_header(replace(table, header=replace(table.header, annotations={})), yaml)


def _split_cells(body: bytes, delimiter: str, names: list[str]) -> list[pl.Series]:
    body = _COMMENT_LINE.sub(b"", body) if b"#" in body else body
    body = (collapse_whitespace(body) if delimiter == " " else body) + b"\n"
    keys = [str(index) for index in range(len(names))]
    try:
        rows = csv.read_csv(
            pa.BufferReader(body),
            csv.ReadOptions(column_names=keys, block_size=64 << 20),
            csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise SkysiftError(
            f"the rows do not match the header: {summarise_error(error)}. If the file is truncated, download it again."
        ) from None
    cells = pl.DataFrame(rows.to_reader()).select(pl.all().str.strip_chars(" \t"))
    if not cells.height or list(cells.row(0)) != [str(name).strip() for name in names]:
        raise SkysiftError("the line of column names differs from the header's. Correct it, or download it again.")
    return cells[1:].get_columns()


def _convert_column(column: dict[str, Any], cells: pl.Series) -> pl.Series:
    name, subtype = str(column["name"]), column.get("subtype", "")
    datatype = {"bool": "?", "float16": "f4", "float128": "f8"}.get(column["datatype"], column["datatype"])
    is_number = re.match(r"u?int|f|\?", datatype)
    values = parse_cells(name, cells, pl.Series(np.empty(0, datatype)).dtype if is_number else pl.String())
    if not subtype or is_number:
        return values
    items = [None if text is None else json.loads(text) for text in values]
    element_type, _, shape = subtype.partition("[")
    if subtype == "json":
        return pl.Series(name, pa.array(items))
    element = pl.String() if element_type == "string" else convert_to_series("", np.empty(0, element_type)).dtype
    dtype: Any = element
    for size in reversed(json.loads(f"[{shape}")):
        dtype = pl.Array(dtype, size) if size else pl.List(dtype)
    return pl.Series(name, items, dtype, strict=False)


def write_ecsv(path: Path, header: Header, frames: Iterable[pl.DataFrame]) -> None:
    from astropy.io import ascii

    with path.open("wb") as file:
        for index, frame in enumerate(frames):
            if not index:
                with ignore_warnings():
                    table = to_astropy(frame.clear(), header)
                    lines = ascii.get_writer(writer_cls=ascii.Ecsv, fast_writer=False).write(table)
                names = " ".join(_quote_name(name) for name in frame.columns)
                file.write("".join(f"{line}\n" for line in [*lines[:-1], names]).encode())
            frame = to_basic_types(frame, keep_vectors=True)
            cells = pl.DataFrame([_format_column(column.alias(str(number))) for number, column in enumerate(frame)])
            check_line_breaks(frame, _LOSSY_LINE_BREAK, "ECSV")
            cells.write_csv(file, include_header=False, separator=" ", null_value='""', quote_style="non_numeric")


def _quote_name(name: str) -> str:
    return name if re.fullmatch(r"[\w.+-]+", name) else '"{}"'.format(name.replace('"', '""'))


def _format_column(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Boolean:
        return column.cast(pl.String).str.to_titlecase()
    if isinstance(column.dtype, pl.Array):
        vectors = flatten_vectors(column).reshape((len(column), *column.dtype.shape)) if len(column) else column
        return pl.Series(
            column.name, [json.dumps(item, separators=(",", ":")) for item in vectors.to_list()], pl.String
        )
    return column
