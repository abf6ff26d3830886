"""Writes CSV and TSV, optionally gzip-compressed."""

import io
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from skysift.tables.basic_types import to_basic_types
from skysift.tables.table import Header
from skysift.threads import map_threaded


class _ChunkCollector(io.BytesIO):
    """Keeps what is written without copying it."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []

    def write(self, content: Any) -> int:
        self.chunks.append(bytes(content))
        return len(content)


def write_text(path: Path, header: Header, frames: Iterable[pl.DataFrame], separator: str, gzip: bool) -> None:
    has_special_names = not all(re.fullmatch(r"\w[\w.()+/#-]*", name) for name in header.schema)

    def encode_part(item: tuple[int, pl.DataFrame]) -> list[bytes]:
        # Gzip members can be concatenated, so the parts are compressed in parallel.
        buffer, frame = _ChunkCollector(), to_basic_types(item[1], keep_vectors=False)
        first, *others = frame.get_columns()
        # Unquoted, such strings could be read as a comment, a separator or the signature of another format.
        is_string = first.dtype in (pl.String, pl.Enum)
        is_ambiguous = is_string and (not others or first.alias("").cast(pl.String).str.starts_with("#").any())
        frame.write_csv(
            buffer,
            separator=separator,
            include_header=item[0] == 0,
            null_value="null" if _has_blank_row(first, others) else "",
            quote_style="non_numeric" if has_special_names or is_ambiguous else "necessary",
            compression="gzip" if gzip else "uncompressed",
            compression_level=1 if gzip else None,
        )
        return buffer.chunks

    with path.open("wb") as file:
        file.writelines(chain.from_iterable(map_threaded(encode_part, enumerate(frames), 2)))


def _has_blank_row(first: pl.Series, others: list[pl.Series]) -> bool:
    """Return whether empty fields would make a row read as blank, or as a remark in its first cell."""
    all_null = None
    for column in others if others and first.dtype == pl.String else [*others, first]:
        if not column.has_nulls():
            return False
        is_null = column.alias("").is_null()
        all_null = is_null if all_null is None else all_null & is_null
        if not all_null.any():
            return False
    return True
