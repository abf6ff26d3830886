"""Finds the quoted fields of delimited text, as Arrow's parser does.

A quote opens a field only at the start of one. Elsewhere it is a literal character, such as the arcsecond symbol.
"""

import re

import numpy as np

_QUOTE = ord('"')


def build_quoted_field_pattern(separators: str) -> bytes:
    """Return a regular expression for a quoted field that follows a line break or one of `separators`."""
    return rb'"(?<![^\r\n' + re.escape(separators.encode()) + rb']")(?:[^"]++|"")*+"'


def find_quote_boundaries(block: bytes, separators: str) -> np.ndarray:
    """Return the offsets at which quoted fields alternately open and close. `block` begins outside quotes."""
    if b'"' not in block:
        return np.empty(0, np.int64)
    characters = np.frombuffer(block, np.uint8)
    offsets = np.flatnonzero(characters == _QUOTE)
    run_starts = np.flatnonzero(np.diff(offsets, prepend=-2) > 1)
    # A run of an even number of quotes is an empty field or is escaped, and changes nothing.
    offsets = offsets[run_starts[np.diff(run_starts, append=len(offsets)) % 2 == 1]]
    can_open = np.isin(characters[offsets - 1], list(b"\r\n" + separators.encode())) | (offsets == 0)
    # After any other run the text is unquoted, whether that run closed a field or was literal.
    indices = np.arange(len(offsets))
    is_opening = (indices - np.maximum.accumulate(np.where(can_open, -1, indices))) % 2 == 1
    return offsets[np.diff(is_opening, prepend=False)]


def find_opening_quote(boundaries: np.ndarray, offset: int) -> int | None:
    """Return the offset of the quote whose field is open at `offset`, or None."""
    count = int(boundaries.searchsorted(offset))
    return int(boundaries[count - 1]) if count % 2 else None
