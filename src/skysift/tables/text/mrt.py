"""Writes the machine-readable tables of the AAS journals and the CDS. Astropy writes the header."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import astropy.units
import polars as pl
from astropy.io import ascii

from skysift.errors import SkysiftError
from skysift.tables.astropy_tables import to_astropy
from skysift.tables.basic_types import check_line_breaks, check_padded_width, get_max_length, to_signed_types
from skysift.tables.table import Header
from skysift.tables.warning_filters import ignore_warnings

_BYTE_RANGE = re.compile(r"(?m)^ {0,7}(?:(\d+)- *)?(\d+) +[AIFE]\d")


def write_mrt(path: Path, header: Header, frames: Iterable[pl.DataFrame]) -> None:
    frame = to_signed_types(pl.concat(frames), keep_vectors=False)
    if not frame.height:
        raise SkysiftError("There are no rows, and a machine-readable table needs one. Choose another format.")
    check_line_breaks(frame, r"[\r\n]", "MRT")
    frame = pl.DataFrame(list(map(_prepare_column, frame)))
    formats = {column.name: _choose_float_format(column) for column in frame if column.dtype.is_float()}
    cells = [_format_cells(column, formats.get(column.name)) for column in frame]
    with ignore_warnings():
        table = to_astropy(pl.DataFrame(list(map(_take_extremes, frame, cells))), replace(header, units={}))
        table.meta.clear()
        for column in table.itercols():
            annotation, unit = header.get_annotation(column.name), header.units.get(column.name)
            notes = [annotation.description, annotation.ucd and f"({annotation.ucd})"]
            try:
                column.unit = unit and astropy.units.Unit(astropy.units.Unit(unit).to_string("cds"), format="cds")
            except ValueError:
                notes.insert(1, f"in {unit}")
            column.description = " ".join(filter(None, notes)) or column.name
            column.format = formats.get(column.name)
        lines = ascii.get_writer(writer_cls=ascii.Mrt, fast_writer=False).write(table)
    # STILTS needs a space after `Title:`, and reads an empty section of notes as rows.
    text = re.sub(r"(?m)^(Title|Authors|Table):$", r"\1: ", "\n".join(lines).rpartition("\nNotes:")[0] + "\n")
    # The rows follow the declared byte ranges, which Astropy's own rows do not always do.
    ranges = [(int(start or stop), int(stop)) for start, stop in _BYTE_RANGE.findall(text)]
    fields, offset = [], 0
    for column, strings, (start, stop) in zip(frame, cells, ranges, strict=True):
        aligned = strings.str.pad_end(stop - start + 1) if column.dtype == pl.String else strings
        fields.append(aligned.str.pad_start(stop - offset).alias(str(stop)))
        offset = stop
    with path.open("wb") as file:
        file.write(text.encode())
        pl.DataFrame(fields).select(pl.concat_str(pl.all())).write_csv(file, include_header=False, quote_style="never")


def _format_cells(column: pl.Series, float_format: str | None) -> pl.Series:
    if not float_format:
        return column.alias("").cast(pl.String).fill_null("")
    return pl.Series(["" if value is None else format(value, float_format) for value in column.to_list()])


def _take_extremes(column: pl.Series, cells: pl.Series) -> pl.Series:
    """Return the values from which Astropy derives a column's width, its limits and whether it has nulls."""
    values = column.alias("")
    indices = cells.str.len_bytes().arg_max(), values.arg_min(), values.arg_max(), values.is_null().arg_max()
    return values.gather([index or 0 for index in indices]).alias(column.name)


def _prepare_column(column: pl.Series) -> pl.Series:
    """The format has no Booleans, infinities or NaN, and counts a column's width in bytes."""
    has_other_characters = column.dtype == pl.String and column.alias("").str.contains(r"[^ -~]").any()
    if has_other_characters or not re.fullmatch(r"[!-~]+", column.name):
        raise SkysiftError(
            f"MRT cannot store the column {column.name!r}: names must be ASCII without spaces, and values ASCII. "
            "Rename it, or leave it out with --keep."
        )
    if column.dtype == pl.String:
        check_padded_width(column, get_max_length(column), len(column), "MRT")
    if column.dtype.is_float():
        column = column.set(~column.is_finite().fill_null(False), None).cast(pl.String).cast(pl.Float64)
    if column.null_count() == len(column):
        return column.cast(pl.String)
    return column.cast(pl.Int16) if column.dtype == pl.Boolean else column


def _choose_float_format(column: pl.Series) -> str:
    """Return the narrowest format that keeps every digit."""
    parts = (
        column.alias("").drop_nulls().abs().cast(pl.String).str.extract_groups(r"(\d+)\.?(\d*)e?(.*)").struct.unnest()
    )
    integer, fraction, exponent = parts.get_columns()
    if (exponent == "").all():
        return f".{get_max_length(fraction)}f"
    return f".{max(get_max_length((integer + fraction).str.strip_chars('0')) - 1, 1)}e"
