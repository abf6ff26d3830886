"""Finds the columns to which a declared frame applies, without importing Astropy."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

FRAME_KEYWORDS = ("RADESYS", "RADECSYS", "EQUINOX")
_RA_TOKEN = re.compile(r"(?<![a-z])(?:(?:obj)?ra|alpha|right[ _]ascension)(?=$|[^a-z]|[jb]\d|deg|rad|h$)")
_DEC_TOKENS = {"ra": ("dec", "de", "decl"), "objra": ("objdec",), "alpha": ("delta",)}
_NON_POSITION_NAME = re.compile(r"err|sig|unc|std|rms|pm|^e_|ivar|corr")
_ICRS_NAME = re.compile(r"2000|icrs", re.IGNORECASE)
_FIRST_FK5_YEAR = 1984


@dataclass(frozen=True)
class DeclaredFrame:
    """`name` and `attributes` are as for Astropy's `SkyCoord`. `columns` are the longitude and the latitude."""

    name: str
    columns: tuple[str, str]
    attributes: Mapping[str, Any] = field(default_factory=dict)


def find_equatorial_pairs(columns: Sequence[str]) -> list[tuple[str, str]]:
    """Return the pairs of columns that are named as a right ascension and a declination."""
    names, pairs = {name.lower(): name for name in columns}, []
    for name, column in names.items():
        if (token := _RA_TOKEN.search(name)) and not _NON_POSITION_NAME.search(name):
            prefix, suffix = name[: token.start()], re.sub(r"^(_?)h$", r"\1d", name[token.end() :])
            dec_names = (prefix + dec + suffix for dec in _DEC_TOKENS.get(token[0], ("declination",)))
            pairs += [(column, names[dec_name]) for dec_name in dec_names if dec_name in names][:1]
    return pairs


def parse_frame(system: Any, equinox: Any) -> tuple[str, dict[str, str]] | None:
    """Return Astropy's name and attributes for a FITS RADESYS or a VOTable COOSYS system.

    Return None for ICRS, and for FK5 at J2000, which is within 0.03″ of it."""
    year_match = re.fullmatch(r"[BJ]?([12]\d{3}(?:\.\d*)?)", str(equinox).strip().upper())
    year = float(year_match[1]) if year_match else None
    name = re.sub(r"^eq_|[-_]", "", str(system or "").strip().lower())
    name = name or ("icrs" if year is None else "fk4" if year < _FIRST_FK5_YEAR else "fk5")
    name = {"eclfk5": "barycentricmeanecliptic", "ecliptic": "barycentricmeanecliptic"}.get(name, name)
    name = {"j2000": "fk5", "b1950": "fk4"}.get(name, name)
    if name in ("icrs", "icrf") or (name == "fk5" and year in (None, 2000)):
        return None
    has_equinox = year is not None and name.startswith(("fk", "barycentric"))
    return name, {"equinox": f"{'B' if name.startswith('fk4') else 'J'}{year}"} if has_equinox else {}


def declare_table_frame(system: Any, equinox: Any, columns: Sequence[str]) -> list[DeclaredFrame]:
    """Apply a frame that is declared for a whole table to each equatorial pair not named J2000 or ICRS."""
    if (frame := parse_frame(system, equinox)) is None or re.search("galactic|ecl", frame[0]):
        return []
    pairs = (pair for pair in find_equatorial_pairs(columns) if not _ICRS_NAME.search(pair[0]))
    return [DeclaredFrame(frame[0], pair, frame[1]) for pair in pairs]


def parse_frame_keywords(keywords: Mapping[str, Any], columns: Sequence[str]) -> list[DeclaredFrame]:
    """Read the FITS keywords RADESYS and EQUINOX, and their per-column forms RADEn and EQUIn."""
    frames = []
    for pair in find_equatorial_pairs(columns):
        number = columns.index(pair[0]) + 1
        system, equinox = keywords.get(f"RADE{number}"), keywords.get(f"EQUI{number}")
        if not (system or equinox):
            system, equinox = keywords.get("RADESYS") or keywords.get("RADECSYS"), keywords.get("EQUINOX")
        frames += declare_table_frame(system, equinox, pair)
    return frames
