"""IPAC tables, as IRSA writes them: keywords, comments, up to four header lines, and rows of a fixed width."""

import re
from collections.abc import Iterable
from itertools import chain, pairwise, repeat, zip_longest
from pathlib import Path

import astropy.table
import polars as pl

from skysift.errors import SkysiftError
from skysift.tables.astropy_tables import convert_from_astropy
from skysift.tables.basic_types import check_line_breaks, check_padded_width, get_max_length, to_signed_types
from skysift.tables.metadata import METADATA_KEY
from skysift.tables.table import Header, Table, make_unique_names
from skysift.tables.text.checks import decode_text
from skysift.tables.text.declared_types import parse_cells
from skysift.tables.text.type_inference import infer_column_type
from skysift.tables.warning_filters import ignore_warnings

# A type may be abbreviated, and the first name that it begins is meant.
_TYPES: dict[str, pl.DataType] = dict.fromkeys(("integer", "long"), pl.Int64())
_TYPES |= dict.fromkeys(("double", "float", "real"), pl.Float64()) | dict.fromkeys(("char", "date"), pl.String())
_KEYWORD = re.compile(r"""\\(\w+)\s*=\s*(["']?)(.*?)\2\s*""")
_DESCRIPTION = re.compile(r"(?m)^\\ (\w+)(?: \(.*\))? *((?:\n\\ ___ .*)+)")
_UCD_PREFIX = "UCD: "


def read_ipac(name: str, content: bytes) -> Table:
    text = decode_text(content).lstrip()
    lines = pl.Series((text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).split("\n"))
    is_comment, is_header = lines.str.starts_with("\\"), lines.str.starts_with("|")
    _check_truncation(lines, is_header)
    header_lines = [line.rstrip() for line in lines.filter(is_header)]
    if len(header_lines) > 4:
        raise SkysiftError("more than four lines begin with '|'. Save the table as IPAC or CSV.")
    names, types, units, nulls = [line.strip("|").split("|") for line in header_lines] + [[]] * (4 - len(header_lines))
    pipes = [match.start() for match in re.finditer(r"\|", header_lines[0])]
    rows = lines.filter(~(is_comment | is_header) & (lines.str.strip_chars() != "")).alias("line").to_frame()
    cells = rows.select(
        pl.col("line").str.slice(start + 1, stop - start - 1).str.strip_chars().alias(str(start))
        for start, stop in pairwise(pipes)
    )
    names, columns = make_unique_names([text.strip(" -") for text in names]), []
    for key, strings, type_name, null in zip_longest(names, cells, types[: len(names)], nulls[: len(names)]):
        prefix = (type_name or "").strip(" -").lower()
        dtype = next((dtype for full_name, dtype in _TYPES.items() if prefix and full_name.startswith(prefix)), None)
        values = parse_cells(key, strings, dtype or pl.String(), [null.strip()] if null else [])
        columns.append(values if dtype else infer_column_type(values, decimal_comma=False))
    comments = lines.filter(is_comment).to_list()
    meta = {match[1]: match[3] for line in comments if (match := _KEYWORD.fullmatch(line))}
    notes = {key: lines.split("\n\\ ___ ")[1:] for key, lines in _DESCRIPTION.findall("\n".join(comments))}
    with ignore_warnings():
        empty = astropy.table.Table(names=names, meta=meta)
        for column, unit in zip(empty.itercols(), chain(units, repeat("")), strict=False):
            texts = notes.get(column.name, [])
            column.unit = unit.strip() or None
            column.description = " ".join(text for text in texts if not text.startswith(_UCD_PREFIX))
            column.meta = {"ucd": "".join(text[len(_UCD_PREFIX) :] for text in texts if text.startswith(_UCD_PREFIX))}
        return convert_from_astropy(name, empty, pl.DataFrame(columns))


def _check_truncation(lines: pl.Series, is_header: pl.Series) -> None:
    """The missing cells of a truncated line would be read as nulls."""
    if not is_header.any() or (is_header[-1] and not lines[-1].rstrip().endswith("|")):
        if lines.str.starts_with("\\begin{").any():
            raise SkysiftError("the file is LaTeX, which skysift does not read. Save the table as CSV or MRT.")
        raise SkysiftError("the file is truncated within its header. Download it again.")
    is_short = lines[-1] and len(lines[-1]) < len(lines.filter(is_header)[0].rstrip()) - 1
    if is_short and all(len(line) > len(lines[-1]) for line in lines.tail(4)[:-1] if line.strip()):
        raise SkysiftError("the last line is truncated. Download the file again.")


def write_ipac(path: Path, header: Header, frames: Iterable[pl.DataFrame]) -> None:
    frame = to_signed_types(pl.concat(frames), keep_vectors=False)
    check_line_breaks(frame, r"[\r\n]", "IPAC")
    lines = ["\\{} = '{}'".format(METADATA_KEY, header.to_json().replace("'", r"\u0027"))]
    cells, header_cells = [], []
    for column in frame:
        if not re.fullmatch(r"\w{1,40}", column.name, re.ASCII):
            raise SkysiftError(
                f"IPAC cannot store the column {column.name!r}: names must be 1 to 40 letters, digits and "
                "underscores. Choose another format."
            )
        annotation, dtype = header.get_annotation(column.name), column.dtype
        if texts := list(filter(None, [annotation.description, annotation.ucd and _UCD_PREFIX + annotation.ucd])):
            lines += [f"\\ {column.name}", *(f"\\ ___ {text}" for text in texts)]
        type_name = "double" if dtype.is_float() else "long" if dtype.is_integer() else "char"
        texts = [column.name, type_name, header.units.get(column.name, ""), "null"]
        strings = column.cast(pl.String).fill_null("null")
        width = max(get_max_length(strings), *map(len, texts))
        check_padded_width(strings, width, frame.height, "IPAC")
        header_cells.append([text.rjust(width) for text in texts])
        cells.append(strings.str.pad_start(width + 1))
    lines += [f"|{'|'.join(texts)}|" for texts in zip(*header_cells, strict=True)]
    with path.open("wb") as file:
        file.write("".join(f"{line}\n" for line in lines).encode())
        rows = pl.DataFrame(cells).select(pl.concat_str(pl.all(), pl.lit(" ")))
        rows.write_csv(file, include_header=False, quote_style="never")
