"""Finds the header, the separator and the first data line of a delimited text file."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files

from skysift.errors import SkysiftError
from skysift.tables.table import check_column_count, make_unique_names
from skysift.tables.text.literals import DASH_CHARACTERS, NUMBER

SPACES = " "
_LATEX_NULLS = ("-", "--", "---", "...", r"\nodata", r"\dots", r"\ldots", r"\cdots", r"\textemdash", r"\textendash")
NULL_STRINGS = (
    *("", "null", "NULL", "Null", "None", "none", "NA", "N/A", "n/a", "#N/A", "<NA>", r"\N", "INDEF"),
    *("..", "....", ". . .", "…", "⋯", "···", "· · ·", "––", "——", "−−", *DASH_CHARACTERS),
    *("-" * length for length in range(4, 11)),
    *(template % literal for literal in _LATEX_NULLS for template in ("%s", "$%s$", "{%s}", "%s{}")),
)
"""The strings that mean a missing value in a numeric column."""


SEPARATORS = (",", "\t", ";", "|", SPACES)
_DASHES = re.compile(r"-{2,}|-")
_RDB_TYPE = re.compile(r"\d*[NS]")
_UNIT = re.compile(
    r'[(\[]?(deg(rees?)?|rad|mag|m?as|arc(sec|min)|[mu]?Jy|km/s|[ds]|nanomagg(y|ies)|"?[hd]:m:s"?|'
    r"(m?as|arcsec)[/ .](yr|a)(-1)?|units?)[)\]]?",
    re.IGNORECASE,
)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_DECIMAL_TEMPLATE = r"[+-]?\d{0,15}[%s]\d+(?:[eE][+-]?\d+)?|[+-]?\d{0,15}|null|nan|NaN"
_MAX_HEAD_LINES = 3000
_SAMPLE_ROWS = 100
_SAMPLE_CELLS = 6000


@dataclass(frozen=True)
class TextLayout:
    """`data_offset` is the byte offset of the first row, and `trailing_separator` means that the last field is unnamed.
    `float_names` are the columns whose sampled cells are all decimal numbers, at least one with a fraction."""

    separator: str
    names: tuple[str, ...]
    units: dict[str, str]
    data_offset: int
    decimal_comma: bool
    trailing_separator: bool
    float_names: frozenset[str]
    padded_quotes: bool

    @property
    def quote_prefixes(self) -> str:
        """The characters after which a quote opens a field, besides a line break."""
        return " \t" if self.separator == SPACES else self.separator + " " * self.padded_quotes


def detect_layout(head: bytes) -> TextLayout:
    """Detect the layout from `head`, the first complete lines of a file. `i` is a line index throughout."""
    csv.field_size_limit(max(csv.field_size_limit(), len(head)))
    raw_lines = head.splitlines(keepends=True)[:_MAX_HEAD_LINES]
    lines = [line.decode().removeprefix("\ufeff").strip("\r\n") for line in raw_lines]
    if not any(line.strip() for line in lines):
        raise SkysiftError("the file is empty. Download or save it again.")
    separator, width = _detect_separator(lines)
    check_column_count(width)
    rows: dict[int, list[str]] = {}
    complete_indices: list[int] = []
    for i, line in enumerate(lines):
        if any(cells := _split_line(line, separator)):
            rows[i] = cells
            if len(cells) == width and not line.startswith("#"):
                complete_indices.append(i)
        if len(complete_indices) > min(_SAMPLE_ROWS, 15 + _SAMPLE_CELLS // width):
            break
    data_index = next((i for i in complete_indices if _is_numeric_row(rows[i])), len(lines))
    # The header is the line before the first numeric row that names the most columns.
    preamble = {i: _split_line(lines[i].removeprefix("#"), separator) for i in rows if i < data_index}
    preamble = {i: cells for i, cells in preamble.items() if len(cells) == width and any(cells)}
    unit_rows = {i: cells for i, cells in list(preamble.items())[1:] if _has_only_matches(_UNIT, cells)}
    candidates = [i for i in preamble if i not in unit_rows and not _has_only_matches(_DASHES, preamble[i])]
    if separator == "\t":
        candidates[1:] = [i for i in candidates[1:] if not _has_only_matches(_RDB_TYPE, preamble[i])]
    header_index = last_header_index = _find_header_index(candidates, preamble, lines) if candidates else data_index - 1
    names = preamble[header_index] if candidates else _read_allwise_names(rows, data_index, separator, width)
    later_indices = [i for i in preamble if i > header_index]
    # VizieR writes a line of units and a line of dashes after the header.
    if len(later_indices) > 1 and _has_only_matches(_DASHES, preamble[later_indices[1]]):
        unit_rows[later_indices[0]] = preamble[later_indices[0]]
    for i in later_indices if data_index < len(lines) else ():
        if i not in unit_rows and i in candidates:
            break
        last_header_index = i
    units = next((cells for i, cells in unit_rows.items() if header_index < i <= last_header_index), [])
    unique_names = make_unique_names(names)
    sample_rows = (rows[i] for i in complete_indices if i > last_header_index)
    sample = dict(zip(unique_names, zip(*sample_rows, strict=True), strict=False))
    decimal_comma = _has_decimal_commas(sample)
    quoted_lines = (lines[i] for i in complete_indices[:5] if '"' in lines[i])
    has_padding = any(re.search(f'{re.escape(separator)} +"[^"]+"', line) for line in quoted_lines)
    return TextLayout(
        separator=separator,
        names=tuple(unique_names),
        units={name: _strip_brackets(unit) for name, unit in zip(unique_names, units, strict=False) if unit.strip("-")},
        data_offset=len(b"".join(raw_lines[: last_header_index + 1])),
        decimal_comma=decimal_comma,
        trailing_separator=not names[-1],
        float_names=frozenset(name for name, cells in sample.items() if _is_float_column(cells, decimal_comma)),
        padded_quotes=has_padding and all(line.count('"') % 2 == 0 for line in lines),
    )


def _find_header_index(candidates: list[int], preamble: dict[int, list[str]], lines: list[str]) -> int:
    """Choose the first line with about the most distinct names. A title has one, and a row of column groups a few."""
    name_counts = {i: len(set(filter(None, preamble[i]))) for i in candidates}
    max_count = max(name_counts.values())
    best = [i for i in candidates if name_counts[i] >= max_count - (max_count > 2 or not preamble[i][0])]
    best = [i for i in best if not any(map(NUMBER.fullmatch, preamble[i]))] or best
    return next((i for i in best if not lines[i].startswith("#")), best[-1])


def _strip_brackets(unit: str) -> str:
    return unit[1:-1] if unit[0] + unit[-1] in ("()", "[]") else unit


def _is_float_column(cells: tuple[str, ...], decimal_comma: bool) -> bool:
    point, text = "," if decimal_comma else ".", "\n".join(cells) + "\n"
    return point in text and bool(re.fullmatch(f"(?:(?:{_DECIMAL_TEMPLATE % point})\n)*+", text))


def _has_decimal_commas(sample: dict[str, tuple[str, ...]]) -> bool:
    """The majority of columns decides, because spreadsheets keep the point in numbers that they treat as text."""
    if not any("," in "".join(cells) for cells in sample.values()) or not (comma_cells := _find_numbers(sample, ",")):
        return False
    point_cells = _find_numbers(sample, ".")
    # In these columns, the character could also be a thousands separator.
    ambiguous_commas = [name for name, cells in comma_cells.items() if _has_only_matches(_THOUSANDS, cells)]
    ambiguous_points = [name for name, cells in point_cells.items() if _has_only_matches(_THOUSANDS, cells)]
    if point_cells and len(comma_cells) - len(ambiguous_commas) <= len(point_cells) - len(ambiguous_points):
        return False
    if ambiguous_points:
        name = ambiguous_points[0]
        raise SkysiftError(
            f"the point in {point_cells[name][0]} (column '{name}') could separate decimals or thousands, since other "
            "numbers have a decimal comma. Save the file with one decimal separator and no thousands separators."
        )
    return True


def _find_numbers(sample: dict[str, tuple[str, ...]], character: str) -> dict[str, list[str]]:
    """Return the numeric cells that contain `character`, for each column that has any."""
    matches = {name: [x for x in cells if character in x and NUMBER.fullmatch(x)] for name, cells in sample.items()}
    return {name: cells for name, cells in matches.items() if cells}


def _detect_separator(lines: list[str]) -> tuple[str, int]:
    """Return the separator that splits the most lines into the same number of fields, and that number."""
    body = [line for line in lines if line.strip() and not line.startswith(("#", "```"))]
    body = body[:_SAMPLE_ROWS] or lines
    best_score, best_separator, best_width, text = 0, ",", 1, "".join(body)
    for separator in SEPARATORS:
        if separator not in text or (separator == SPACES and not _is_space_separable(lines, body)):
            continue
        widths = list(_iter_widths(body, separator))
        width_counts = Counter(width for width in widths if width > 1)
        if not width_counts:
            continue
        # A tie goes to the earliest line, the header, so that a truncated line is reported as such.
        width, count = width_counts.most_common(1)[0]
        # Spaces also occur inside strings, so they must match more lines than any other separator.
        is_regular = count > 0.9 * (len(body) - widths.count(0))
        score = count if separator != SPACES else count // 2 * is_regular or int(not best_score)
        if (
            separator == SPACES
            and score
            and _is_inside_space_separated_fields(best_separator, best_width, width, lines)
        ):
            return separator, width
        if score > best_score or (score == best_score > 0 and separator in "\t;" and best_separator == ","):
            best_score, best_separator, best_width = score, separator, width
    return best_separator, best_width


def _is_inside_space_separated_fields(separator: str, width: int, space_width: int, lines: list[str]) -> bool:
    """Return whether spaces split more lines evenly than `separator`, such as the header, and yield more numbers."""
    sample = [line.removeprefix("#") for line in lines[:_SAMPLE_ROWS]]

    def count_lines_and_numbers(separator: str, width: int) -> tuple[int, int]:
        rows = [cells for line in sample if len(cells := _split_line(line, separator)) == width]
        return len(rows), sum(bool(NUMBER.fullmatch(cell)) for cell in rows[-1]) if rows else 0

    if separator == "\t":
        return False
    line_count, number_count = count_lines_and_numbers(separator, width)
    space_line_count, space_number_count = count_lines_and_numbers(SPACES, space_width)
    return space_line_count > line_count and space_number_count > number_count


def _is_space_separable(lines: list[str], body: list[str]) -> bool:
    """Return False for a single column of names such as `NGC 1275` with a one-word header."""
    has_one_name = len(body[0].split()) == 1 and body[0] == lines[0]
    return not has_one_name or any(NUMBER.fullmatch(token) for line in body[1:] for token in line.split()[:1])


def _iter_widths(lines: list[str], separator: str) -> Iterator[int]:
    """Yield the field count of each row, then 0 for each line that continued one. A quoted field may span lines, and
    must end at a separator."""
    if separator == SPACES:
        lines = [line.replace("\t", " ").strip() for line in lines]
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    for _ in lines:
        with suppress(csv.Error):
            yield len(next(rows, ()))


def _split_line(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == SPACES else line
    return list(map(str.strip, next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])))


def _is_numeric_row(cells: list[str]) -> bool:
    """A header may name a few columns by number, as pandas does, and a title fills few cells."""
    number_count, non_empty_count = sum(bool(NUMBER.fullmatch(cell)) for cell in cells), sum(map(bool, cells))
    return number_count >= 0.2 * non_empty_count and non_empty_count > min(2, (len(cells) - 1) // 2)


def _has_only_matches(pattern: re.Pattern[str], cells: list[str]) -> bool:
    return all(pattern.fullmatch(cell) for cell in cells if cell)


def _read_allwise_names(rows: dict[int, list[str]], data_index: int, separator: str, width: int) -> list[str]:
    """The AllWISE bulk files have no header, and a separator after the last of their 298 columns."""
    names = files(__package__).joinpath("allwise_bulk_columns.txt").read_text("ascii").split()
    if separator == "|" and width == len(names) + 1:
        return [*names, ""]
    detail = next((f" Line {i + 1} has {len(cells)}." for i, cells in rows.items() if i < data_index), "")
    raise SkysiftError(f"no line before the data names its {width} columns.{detail} Add a header with one name each.")
