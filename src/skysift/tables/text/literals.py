"""The spellings of numbers in archives, spreadsheets and papers."""

import re

import polars as pl

DASH_CHARACTERS = "−–—‐‑‒﹣－"
_MINUS = rf"[{DASH_CHARACTERS}]|--|\\textminus(?:\{{\}})?"
_SIGN = rf"(?:[+-]|{_MINUS})"
NUMBER = re.compile(rf"\$?(?:{_SIGN}(?:\$? ?))?(?:\d+[.,]?\d*|[.,]\d+)(?:[eEdD]{_SIGN}?\d+)?\$?")
SIGN = re.compile(rf"\$?{_SIGN}\$?")


def normalise_numbers(strings: pl.Series) -> pl.Series:
    """Rewrite typographic and LaTeX signs (`−1`, `$-$1`) and Fortran exponents (`1.5D+01`) in the usual notation."""
    strings = strings.str.replace(r"^\$([^$]+)\$([^$]*)$", "${1}${2}").str.replace_all(_MINUS, "-")
    # `0d00` is a flag, so an exponent needs a sign, or a decimal separator before it.
    return strings.str.replace(r"^([+-]) ", "${1}").str.replace(r"([.,]\d*)[dD](\d+)$|[dD]([+-]\d+)$", "${1}e${2}${3}")
