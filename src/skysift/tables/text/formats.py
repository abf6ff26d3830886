"""Recognises the text formats that are not delimited: MRT/CDS, SExtractor and fixed width."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

from skysift.tables.text.literals import NUMBER

BORDER = re.compile(r"\s*[+|][-=:+| ]*[-=]{2}[-=:+| ]*")
"""A horizontal line of a table whose cells are between pipes."""
RULE = re.compile(r" *[-=]+( +[-=]+)+ *")
"""A line of dashes that gives the extent of each column."""

_BYTE_DESCRIPTION = re.compile(r"^Byte-by-byte Description(?: of file)?:?(.*)", re.IGNORECASE | re.MULTILINE)
_SEXTRACTOR_COLUMN = re.compile(r"#\s*(\d+)\s+[A-Za-z_]")
_IPAC_TYPE = re.compile(r"\|[ -]*(i|int|integer|l|long|d|double|f|float|r|real|c|char|date)[ -]*\|", re.IGNORECASE)
_MAX_HEADER_LINES = 6


def detect_text_format(head: bytes) -> str | None:
    """Return `cds`, `sextractor`, `bordered`, `ruled` or `ipac` for the first bytes of a file, or None."""
    text = head.decode(errors="replace").removeprefix("\ufeff")
    if b"yte-by-" in head and _BYTE_DESCRIPTION.search(text):
        return "cds"
    lines = [line for line in text.splitlines() if line.strip()]
    body = [line for line in lines if not line.startswith("#")]
    if _is_sextractor(lines, body):
        return "sextractor"
    if _is_bordered(body):
        return "bordered"
    if text.lstrip().startswith(("\\", "|")):
        return "ipac"
    rule_index = find_rule_index(body)
    # The last line of `head` may be incomplete, which does not affect its alignment.
    is_ruled = rule_index and not find_misaligned_line(body[rule_index - 1 :], body[rule_index])
    return "ruled" if is_ruled else None


def find_readme(path: Path) -> Path | None:
    """Return the CDS `ReadMe` in the directory of `path`, if it has a byte-by-byte description of that file."""
    readme = path.with_name("ReadMe")
    if not readme.is_file():
        return None
    return readme if any(describes_file(line, path) for line in readme.read_text("latin-1").splitlines()) else None


def describes_file(line: str, path: Path) -> bool:
    """Return whether `line` begins the description of `path`. A `ReadMe` omits suffixes such as `.01.gz`."""
    patterns = match[1].replace(",", " ").split() if (match := _BYTE_DESCRIPTION.match(line)) else []
    return any(fnmatchcase(re.sub(r"(\.\d{2,3})?(\.gz)?$", "", path.name), pattern) for pattern in patterns)


def find_rule_index(lines: list[str]) -> int | None:
    """Return the index of the `RULE` below the header."""
    for index, line in enumerate(lines[1:_MAX_HEADER_LINES], 1):
        if RULE.fullmatch(line) and not any(map(NUMBER.fullmatch, lines[index - 1].split())):
            return index
    return None


def find_misaligned_line(lines: list[str], rule: str) -> str | None:
    """Return the first line that has characters outside the columns of `rule`."""
    padded_pattern = re.compile(re.sub(r"[-=]", ".", rule.rstrip()) + " *")
    return next((line for line in lines if not padded_pattern.fullmatch(line.ljust(len(rule)))), None)


def _is_sextractor(lines: list[str], body: list[str]) -> bool:
    """Numbered comments may also describe the columns of a file that has a header line."""
    numbers = [int(match[1]) for line in lines[:2] if (match := _SEXTRACTOR_COLUMN.match(line))]
    return len(numbers) == 2 and numbers[0] == 1 and (not body or any(map(NUMBER.fullmatch, body[0].split())))


def _is_bordered(body: list[str]) -> bool:
    """In IPAC tables only the header lines begin with a pipe, and the second of them has the types."""
    start = next((i for i, line in enumerate(body[:_MAX_HEADER_LINES]) if line.lstrip().startswith(("|", "+-"))), None)
    if start is None or body[0].startswith("\\") or (start and "|" in body[0]):
        return False
    lines = [line.strip() for line in body[start : start + _MAX_HEADER_LINES]]
    if len(lines) < 2 or not lines[1].startswith("|") or _IPAC_TYPE.match(lines[1]):
        return False
    return bool(BORDER.fullmatch(lines[0])) or all(line.endswith("|") for line in lines[:2])
