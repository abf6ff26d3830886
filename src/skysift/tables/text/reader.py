"""Reads CSV, TSV and other delimited text, optionally compressed.

A first pass over the entire file determines the type of each column, so that no later part fails to parse. Its
blocks are cached.
"""

import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow import csv

from skysift.errors import SkysiftError
from skysift.tables.table import Header, Part, Table, wrap_read_errors
from skysift.tables.text.block_cache import BlockCache
from skysift.tables.text.checks import (
    check_merged_rows,
    check_remark_rows,
    check_total_row,
    decode_text,
    strip_comments,
)
from skysift.tables.text.layout import SEPARATORS, SPACES, TextLayout, detect_layout
from skysift.tables.text.quoting import build_quoted_field_pattern, find_opening_quote, find_quote_boundaries
from skysift.tables.text.type_inference import (
    TypeSummary,
    cast_column,
    clean_text,
    find_common_type,
    infer_column_type,
    summarise_type,
)
from skysift.threads import map_threaded

_BLOCK_BYTES = 16 << 20
_HEAD_BYTES = 1 << 19
_CHUNK_BYTES_PER_COLUMN = 16 << 10
_MAX_LINE_BYTES = 64 << 20
_BAD_LINE_SUGGESTION = "If the file is truncated, download it again; otherwise correct that line."
_WHITESPACE = re.compile(
    rb"(%s)|^[ \t]+|[ \t]+(?=[\r\n]|\Z)|([ \t]+)" % build_quoted_field_pattern(" \t"), re.MULTILINE
)

StreamOpener = Callable[[int], pa.NativeFile]
"""Returns the decompressed content, positioned at a byte offset."""


def open_text(source: str, open_stream: StreamOpener, block_cache: BlockCache, workers: int | None) -> Table:
    try:
        layout = detect_layout(next(_iter_blocks(open_stream, 0, _HEAD_BYTES, "".join(SEPARATORS))))
    except UnicodeDecodeError:
        raise SkysiftError("the file is not UTF-8 text or a supported binary format. Save it as UTF-8 CSV.") from None
    type_summaries, sums, row_counts = [], [], []
    last_blocks: list[list[pl.Series]] = []
    loaders, block_types = [], []
    iter_blocks = partial(_iter_blocks, open_stream, layout.data_offset, _BLOCK_BYTES, layout.quote_prefixes)
    for columns, block_summaries, block_sums in map_threaded(partial(_scan_block, layout), iter_blocks(), workers):
        type_summaries.append(block_summaries)
        sums.append(block_sums)
        row_counts.append(len(columns[0]))
        last_blocks = [*last_blocks[-1:], columns] if row_counts[-1] else last_blocks
        loaders.append(block_cache.store_block(pl.DataFrame(columns)))
        block_types.append({column.name: column.dtype for column in columns})
    if last_blocks:
        check_total_row(last_blocks, list(map(sum, zip(*sums, strict=True))), sum(row_counts))
    dtypes = dict(zip(layout.names, map(find_common_type, zip(*type_summaries, strict=True)), strict=True))
    if layout.trailing_separator and dtypes[layout.names[-1]] == pl.Null:
        del dtypes[layout.names[-1]]
    schema = pl.Schema({name: pl.Float64() if dtype == pl.Null else dtype for name, dtype in dtypes.items()})
    # A block must be parsed again if it has numbers in a column whose common type is String.
    string_names = [name for name, dtype in schema.items() if dtype == pl.String]
    loaders = [
        load if all(types[name] in (pl.String, pl.Null) for name in string_names) else None
        for load, types in zip(loaders, block_types, strict=True)
    ]

    def iter_parts() -> Iterator[Part]:
        blocks = [b""] * len(loaders) if all(loaders) else iter_blocks()
        with wrap_read_errors(source):
            for row_count, load, block in zip(row_counts, loaders, blocks, strict=True):
                read = partial(_read_cached, load()) if load else partial(_read_block, block, layout)
                yield Part(row_count, partial(read, schema), source)

    return Table(source, Header(schema, layout.units), sum(row_counts), iter_parts)


def _iter_blocks(open_stream: StreamOpener, offset: int, size: int, separators: str) -> Iterator[bytes]:
    """Yield blocks of complete lines from byte `offset`, never split inside quotes. There is at least one block."""
    with open_stream(offset) as stream:
        # A bytearray is truncated without a copy.
        block: Any = bytearray(stream.read(size))
        while next_chunk := stream.read(size):
            split_offset = last_line_start = _find_line_start(block, len(block))
            boundaries = find_quote_boundaries(block, separators)
            while (quote_offset := find_opening_quote(boundaries, split_offset)) is not None:
                split_offset = _find_line_start(block, quote_offset)
            # A quote that is still open after `_HEAD_BYTES` is left for the parser to report.
            if not split_offset and len(block) >= _HEAD_BYTES:
                split_offset = last_line_start
            if not split_offset and len(block) > _MAX_LINE_BYTES:
                raise SkysiftError("the file has no line breaks, so it is not a table. Use CSV, FITS or Parquet.")
            remainder = block[split_offset:]
            del block[split_offset:]
            if block:
                yield block
            block = remainder + next_chunk
        yield block


def _find_line_start(block: bytes, end: int) -> int:
    return (block.rfind(b"\n", 0, end) + 1) or (block.rfind(b"\r", 0, end) + 1)


def _scan_block(layout: TextLayout, block: bytes) -> tuple[list[pl.Series], list[TypeSummary], list[float]]:
    """Return the columns, with types inferred from this block alone, and their type summaries and sums."""
    cells = _parse_block(block, layout, list(layout.names), layout.float_names)
    last_cell = cells[-1][-1] if len(cells[-1]) else None
    # After an unclosed quote in the last column, the rest of the file would be parsed as one cell.
    if (
        isinstance(last_cell, str)
        and block.endswith(b'"' + last_cell.encode())
        and len(find_quote_boundaries(block, layout.quote_prefixes)) % 2
    ):
        raise SkysiftError(f"the quote before {last_cell[:40]!r} is never closed. {_BAD_LINE_SUGGESTION}")
    if b'"' in block:
        check_merged_rows(cells, layout.separator)
    columns = [infer_column_type(c, layout.decimal_comma) if c.dtype == pl.String else c for c in cells]
    check_remark_rows(columns, layout.separator, block)
    sums = [float(column.sum()) if column.dtype.is_numeric() else 0.0 for column in columns]
    return columns, [summarise_type(column) for column in columns], sums


def _read_cached(frame: pl.DataFrame, schema: pl.Schema, names: list[str]) -> pl.DataFrame:
    if frame.columns == names and frame.dtypes == schema.dtypes():
        return frame
    return pl.DataFrame([cast_column(frame.get_column(name), schema[name]) for name in names])


def _read_block(block: bytes, layout: TextLayout, schema: pl.Schema, names: list[str]) -> pl.DataFrame:
    def convert_column(column: pl.Series) -> pl.Series:
        if (dtype := schema[column.name]) == pl.String:
            return clean_text(column)
        parsed = infer_column_type(column, layout.decimal_comma) if column.dtype == pl.String else column
        return cast_column(parsed, dtype)

    float_names = [name for name in names if name in layout.float_names and schema[name] == pl.Float64]
    return pl.DataFrame([convert_column(column) for column in _parse_block(block, layout, names, float_names)])


def _parse_block(block: bytes, layout: TextLayout, names: list[str], float_names: Collection[str]) -> list[pl.Series]:
    """Parse the columns `names` as strings, except `float_names` if all of their cells are numbers."""
    invalid_rows = []

    def handle_row(row: csv.InvalidRow) -> str:
        if row.text.strip(f' \t"{layout.separator}') and not row.text.lstrip().startswith(("#", "```")):
            invalid_rows.append(row)
            return "error"
        return "skip"

    content = _clean_block(block, layout) or b"\n"
    # Numbers are converted column by column, which is faster in chunks that fit the CPU cache. A row that is longer
    # than a chunk fails like a cell that is not a number, and the second attempt has one chunk. Arrow drops the LF of
    # a CRLF that a chunk boundary splits, even inside quotes.
    is_chunked = float_names and not (b"\r" in content and b'"' in content)
    chunk_bytes = _CHUNK_BYTES_PER_COLUMN * max(len(layout.names), 16) if is_chunked else len(content) + 2
    try:
        arrow_table = csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(column_names=layout.names, use_threads=False, block_size=chunk_bytes),
            csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=handle_row),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()) | dict.fromkeys(float_names, pa.float64()),
                include_columns=names,
                null_values=["", "null"],
                strings_can_be_null=True,
                decimal_point="," if layout.decimal_comma else ".",
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        if invalid_rows:
            raise SkysiftError(
                f"a line has {invalid_rows[0].actual_columns} fields where the header has {len(layout.names)}: "
                f"{invalid_rows[0].text[:60]!r}. {_BAD_LINE_SUGGESTION}"
            ) from None
        if not float_names:
            raise
        return _parse_block(block, layout, names, ())
    # A stream transfers the table to Polars in one call instead of one call per column.
    return pl.DataFrame(arrow_table.combine_chunks().to_reader()).get_columns()


def collapse_whitespace(block: bytes) -> bytes:
    """Outside quotes, reduce each run of spaces and tabs to one space, or to none at either end of a line."""
    if block[:1] != b" " != block[-1:] and not any(text in block for text in (b"  ", b"\t", b" \n", b" \r", b"\n ")):
        return block
    return _WHITESPACE.sub(lambda match: match[1] or (b" " if match[2] else b""), block)


def _clean_block(block: bytes, layout: TextLayout) -> bytes:
    """Validate UTF-8, and remove comments, empty rows, and padding that would prevent a quote from being parsed."""
    separator, separator_count = layout.separator.encode(), len(layout.names) - 1
    if not block.isascii():
        decode_text(block)
    if layout.separator == SPACES:
        block = collapse_whitespace(block)
    elif layout.padded_quotes:
        block = re.sub(rb" *(%s)" % build_quoted_field_pattern(layout.quote_prefixes), rb"\1", block)
    block = strip_comments(block, layout.separator, len(layout.names))
    # Spreadsheets write rows that contain only separators. A substring search for them is faster than the regex.
    empty_fields = [separator + cell for cell in (b"", b" ", b'""') if cell[:1] in block]
    if separator_count and any((field * separator_count).rstrip(b" ") in block for field in empty_fields):
        empty_row = rb'(?<![^\r\n])(?: |""(?!")|' + re.escape(separator) + rb")++(?![^\r\n])"
        if b'"' in block:
            return re.sub(empty_row + rb"|(%s)" % build_quoted_field_pattern(layout.separator), rb"\1", block)
        return re.sub(rb"[\r\n]" + empty_row, b"", b"\n" + block)
    return block
