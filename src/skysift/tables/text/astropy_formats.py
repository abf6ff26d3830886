"""Reads MRT/CDS, SExtractor and fixed-width text in memory.

Astropy splits the lines into cells. Their types and missing values are inferred as in delimited text.
"""

import csv
import io
import re
from pathlib import Path
from typing import Any

import polars as pl
from astropy.io import ascii

from skysift.errors import SkysiftError, summarise_error
from skysift.tables.table import Header, Table, collect_annotations, make_unique_names, wrap_frame
from skysift.tables.text.checks import decode_text, strip_comments
from skysift.tables.text.formats import BORDER, RULE, describes_file, find_misaligned_line, find_rule_index
from skysift.tables.text.layout import NULL_STRINGS
from skysift.tables.text.literals import NUMBER
from skysift.tables.text.type_inference import clean_text, infer_column_type
from skysift.tables.warning_filters import ignore_warnings

_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_CDS_SECTION_END = re.compile(r"(-{6,}|={7,})\s*")
_CDS_HEADER_SECTION = re.compile(r"Note|[ \d-]+ [AIFE]\d[\d.]* ")


class _StringOutputter(ascii.TableOutputter):
    """Leaves the cells as strings."""

    def __call__(self, cols: list[Any], meta: Any) -> Any:
        return super().__call__([], meta)


def read_cds(path: Path, content: bytes, readme: Path | None) -> Table:
    """`readme` has the byte-by-byte description if `content` does not."""
    lines = _LINE_BREAK.split(decode_text(content))
    table_lines = [line for line in lines if line.strip()]
    if readme:
        table_lines = [*_extract_description(readme, path), *table_lines]
    elif any(line.startswith("(End)") for line in table_lines[-1:]):
        raise SkysiftError("the file is a CDS ReadMe, which has no rows. Specify a data file in the same directory.")
    # Astropy takes the rows from below the last line of dashes, and the columns from the first description.
    section_ends = [index for index, line in enumerate(table_lines) if _CDS_SECTION_END.fullmatch(line)]
    descriptions = [index for index, line in enumerate(table_lines) if line.lower().startswith("byte-by-byte")]
    if descriptions and descriptions[-1] - descriptions[0] >= len(descriptions):
        raise SkysiftError("the file describes several tables. Save each as a separate file.")
    has_closing_rule = len(section_ends) > 3 and section_ends[-1] == len(table_lines) - 1
    if has_closing_rule and not _CDS_HEADER_SECTION.match(table_lines[section_ends[-2] + 1]):
        table_lines.pop()
    columns = _split_columns(table_lines, ascii.Cds)
    _check_cds_truncation(lines, columns)
    return _build_table(str(path), columns)


def read_sextractor(path: Path, content: bytes) -> Table:
    lines = _LINE_BREAK.split(decode_text(content))
    if all(line.startswith("#") for line in lines if line.strip()):
        raise SkysiftError("the SExtractor catalogue has no rows. Specify a catalogue with detections.")
    return _build_table(str(path), _split_columns(lines, ascii.SExtractor))


def convert_fixed_width(content: bytes, format: str) -> bytes:
    """Return a `bordered` or `ruled` table as tab-separated text, with its header and any row of units."""
    text = decode_text(content)
    columns = _split_bordered(text) if format == "bordered" else _split_ruled(text)
    buffer = io.StringIO()
    rows = zip(*(column.str_vals for column in columns), strict=True)
    csv.writer(buffer, delimiter="\t", quoting=csv.QUOTE_ALL).writerows(rows)
    return buffer.getvalue().encode()


def _split_bordered(text: str) -> list[Any]:
    lines = [line for line in map(str.strip, _LINE_BREAK.split(text)) if line and not line.startswith(("#", "```"))]
    start = next(index for index, line in enumerate(lines) if line.startswith("|"))
    lines = [line for line in lines[start:] if not BORDER.fullmatch(line)]
    for line in lines:
        if line.count("|") != lines[0].count("|") or line[0] + line[-1] != "||":
            raise SkysiftError(f"the line {line[:60]!r} does not have the header's cells. Correct or delete it.")
    # Markdown does not align its cells, so the lines are split at the pipes and not by position.
    return _split_columns(lines, ascii.NoHeader, delimiter="|", quotechar="\0")[1:-1]


def _split_ruled(text: str) -> list[Any]:
    lines = [line for line in _LINE_BREAK.split(text) if line.strip()]
    body = [line for line in lines if not line.startswith("#")]
    rule_index = find_rule_index(body) or 0
    rule = body[rule_index]
    spans = [match.span() for match in re.finditer(r"\S+", rule)]
    header_lines = [line for line in body[:rule_index] if not find_misaligned_line([line], rule)]
    data_start = lines.index(rule, lines.index(body[rule_index - 1])) + 1
    data_lines = strip_comments("\n".join(lines[data_start:]).encode(), " ", len(spans)).decode().split("\n")
    if line := find_misaligned_line(data_lines, rule):
        raise SkysiftError(f"the line {line[:60]!r} is not aligned with the dashes below the header. Correct it.")
    # The rule stays below the header, where it marks the previous line as units if there are two.
    lines = [*(line for line in header_lines if not RULE.fullmatch(line)), rule.replace("=", "-")]
    lines += [line for line in data_lines if line != rule]
    starts, ends = [start for start, _ in spans], [end - 1 for _, end in spans]
    return _split_columns(lines, ascii.FixedWidthNoHeader, col_starts=starts, col_ends=ends)


def _split_columns(lines: list[str], reader_class: type, **options: Any) -> list[Any]:
    """Return Astropy's column descriptions, whose `str_vals` are the cells."""
    reader = ascii.get_reader(reader_class, outputter_cls=_StringOutputter, fill_values=[], **options)
    try:
        with ignore_warnings():
            reader.read(lines)
    except ValueError as error:
        raise SkysiftError(f"the lines do not match the header: {summarise_error(error)}. Correct them.") from None
    return list(reader.header.cols)


def _extract_description(readme: Path, path: Path) -> list[str]:
    """Return the section of `readme` that describes `path`, up to the line that ends its list of columns."""
    lines = _LINE_BREAK.split(readme.read_text("utf-8", "replace"))
    start = next(index for index, line in enumerate(lines) if describes_file(line, path))
    section_ends = [index for index in range(start, len(lines)) if _CDS_SECTION_END.fullmatch(lines[index])]
    return lines[start : section_ends[2] + 1]


def _check_cds_truncation(lines: list[str], columns: list[Any]) -> None:
    """Astropy would read the missing cells as nulls. Trailing blanks may be omitted, but then the line end is there."""
    length = len(lines[-1])
    has_cut_number = any(c.start < length < c.end and c.raw_type[0] != "A" and c.str_vals[-1:] != [""] for c in columns)
    if length and has_cut_number:
        raise SkysiftError("the last line is truncated. Download the file again.")


def _build_table(name: str, columns: list[Any]) -> Table:
    names = make_unique_names([column.name for column in columns])
    frame = pl.DataFrame({name: _convert_column(name, column) for name, column in zip(names, columns, strict=True)})
    units = {name: str(unit) for name, c in zip(names, columns, strict=True) if (unit := getattr(c, "unit", None))}
    annotations = collect_annotations(
        (name, getattr(c, "description", ""), "") for name, c in zip(names, columns, strict=True)
    )
    return wrap_frame(
        name, frame, Header(frame.schema, {name: unit for name, unit in units.items() if unit}, annotations=annotations)
    )


def _convert_column(name: str, column: Any) -> pl.Series:
    strings = pl.Series(name, column.str_vals, pl.String)
    if hasattr(column, "mask"):
        strings = strings.set(pl.Series(column.mask), None)
    if issubclass(column.type, ascii.StrType):
        return clean_text(strings)
    if issubclass(column.type, ascii.NumType):
        # Leading zeros in a declared number are padding. `-00` becomes `-0`, which keeps its sign.
        strings = strings.str.replace(r"^([+-]?)0+(\d)", "${1}${2}")
    values = infer_column_type(strings, decimal_comma=False)
    if issubclass(column.type, ascii.NumType) and values.dtype == pl.String:
        cells = (cell for cell in values.drop_nulls() if cell not in NULL_STRINGS and not NUMBER.fullmatch(cell))
        if cell := next(cells, None):
            raise SkysiftError(f"the column '{name}' is declared numeric, but has {cell!r}. Correct that line.")
    # Astropy compares the declared null as a string, so `?=-99` would not match `-99.00`.
    if values.dtype.is_numeric() and re.fullmatch(r"[+-]?\d+\.?\d*", getattr(column, "null", "")):
        values = values.set((values == float(column.null)).fill_null(False), None)
    is_float = values.dtype == pl.Null or (issubclass(column.type, ascii.FloatType) and values.dtype.is_integer())
    return values.cast(pl.Float64) if is_float else values
