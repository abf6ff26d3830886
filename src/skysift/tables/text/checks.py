"""Rejects lines of a text file that have the fields of a row but may not be a source."""

import math
import re
from collections.abc import Sequence

import polars as pl

from skysift.errors import SkysiftError
from skysift.tables.text.layout import NULL_STRINGS
from skysift.tables.text.quoting import build_quoted_field_pattern

_TOTAL_LABEL = re.compile(r"((grand |sub)?totals?|sum|mean|average|median)( \w+)?:?", re.IGNORECASE)
_COMMENT = re.compile(rb"#(?<![^\r\n]#)(?!N/A|[A-Z/0]+[!?])[^\r\n]*")


def decode_text(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SkysiftError("the file is not UTF-8 text. Save it as UTF-8.") from None


def strip_comments(block: bytes, separator: str, field_count: int) -> bytes:
    """Remove lines that begin with `#`. Raise `SkysiftError` if one could also be a data row."""
    if b"#" not in block or not _COMMENT.search(block):
        return block
    chunks, chunk_start = [], 0
    for match in re.finditer(build_quoted_field_pattern(separator + " ") + b"|" + _COMMENT.pattern, block):
        if not match[0].startswith(b"#"):
            continue
        line = match[0].decode(errors="replace")
        cells = line.split(separator)
        if len(cells) >= field_count > 1 and any(re.fullmatch(r"[+-]?[0-9.,]+", cell.strip()) for cell in cells[1:]):
            suggestion = "Delete the line, or quote its first field to keep it."
            raise SkysiftError(f"the line {line[:60]!r} could be a source or a comment. {suggestion}")
        chunks.append(block[chunk_start : match.start()])
        chunk_start = match.end()
    return b"".join([*chunks, block[chunk_start:]]) if chunks else block


def check_merged_rows(columns: Sequence[pl.Series], separator: str) -> None:
    """Raise `SkysiftError` for a cell in which each line break comes with one row's separators, and a number is between
    them. A quote that was left open, and that a later one closes, merges rows like that."""
    number_pattern = r"[{0}\r\n][+-]?\d+[.,]\d+[{0}\r\n]".format(pl.escape_regex(separator))
    for column in (column.alias("") for column in columns if column.dtype == pl.String):
        cells = column.filter(column.str.contains_any(["\n", "\r"]))
        expected_counts = cells.str.count_matches(r"[\r\n]+") * (len(columns) - 1)
        is_merged = cells.str.count_matches(separator, literal=True) == expected_counts
        for cell in cells.filter(is_merged & cells.str.contains(number_pattern)).head(int(len(columns) > 1)):
            raise SkysiftError(
                f"the quote before {cell[:40]!r} is not closed in its line, and encloses what look like other rows. "
                "Close it, or delete it."
            )


def check_remark_rows(columns: Sequence[pl.Series], separator: str, block: bytes) -> None:
    """Raise `SkysiftError` for a repeated header, or a row that has only free text in its first cell."""
    first, others = columns[0], columns[1:]
    if first.dtype != pl.String or not others:
        return
    is_header = first == first.name
    if is_header.any() and all(c.dtype == pl.String and (c.filter(is_header) == c.name).any() for c in others[:3]):
        raise SkysiftError("the header is repeated among the rows. Delete that line, or pass the files separately.")
    if len(others) < 2 or not all(column.has_nulls() for column in others):
        return
    first = first.alias("")
    other_cells = pl.DataFrame({str(index): column for index, column in enumerate(others)})
    others_are_null = other_cells.select(pl.all_horizontal(pl.all().is_null())).to_series()
    candidates, source_names = first.filter(others_are_null), first.filter(~others_are_null).drop_nulls()
    # A source without measurements has a name of the same form as those of the other sources.
    for pattern in (r"\s", r"\pL{2}") if len(source_names) > 1 else ():
        if source_names.str.contains(pattern).any():
            continue
        for remark in candidates.filter(candidates.str.contains(pattern)).head(1):
            if re.search(f'{re.escape(remark)}"?{re.escape(separator * 2)}'.encode(), block):
                raise SkysiftError(
                    f"the line {remark[:60]!r} could be a remark or a source without values. Delete the line, "
                    "or write null in its second field to keep it."
                )


def check_total_row(last_blocks: Sequence[Sequence[pl.Series]], sums: Sequence[float], row_count: int) -> None:
    """Raise `SkysiftError` if the last row is a summary row. `sums` include that row, and are 0 for string columns."""
    last_row = [column[-1] for column in last_blocks[-1]]
    label_index = next((index for index, cell in enumerate(last_row) if cell is not None), 0)
    label = last_row[label_index]
    pairs = [(cell, total) for cell, total in zip(last_row, sums, strict=True) if isinstance(cell, float) and cell]
    totals = {cell for cell, total in pairs if math.isfinite(cell) and math.isclose(2 * cell, total)}
    has_total_label = False
    if isinstance(label, str) and _TOTAL_LABEL.fullmatch(label):
        # A word such as `mean` is a value if earlier rows have it too, or if the row has other text, such as a name.
        label_count = sum((block[label_index].cast(pl.String) == label).sum() for block in last_blocks)
        text_count = sum(isinstance(cell, str) and cell not in NULL_STRINGS for cell in last_row)
        has_total_label = label_count == text_count == 1
    if (row_count > 1 and has_total_label) or (row_count > 3 and len(totals) >= max(2, len(pairs) / 2)):
        raise SkysiftError(f"the last row, which begins with {label!r}, contains totals, not a source. Delete it.")
