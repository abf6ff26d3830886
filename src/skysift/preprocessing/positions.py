"""Finds a table's position columns, and reads them as degrees."""

import re
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl

from skysift.config.photometric_survey import Quantity
from skysift.errors import SkysiftError
from skysift.preprocessing.conversion import parse_degrees, parse_numbers
from skysift.preprocessing.dialects import ColumnIndex, ColumnPair
from skysift.preprocessing.units import get_declared_unit, get_unit_conversion
from skysift.tables.table import Table, wrap_read_errors
from skysift.tables.text.literals import normalise_numbers

COORDINATE = Quantity(unit="deg")
_GENERIC_POSITIONS = (
    *(("ra", "dec"), ("ra", "de"), ("ra", "decl"), ("raj2000", "dej2000"), ("raj2000", "decj2000")),
    *(("ra_j2000", "dec_j2000"), ("ra_icrs", "de_icrs"), ("radeg", "dedeg"), ("radeg", "decdeg")),
    *(("rarad", "derad"), ("rarad", "decrad"), ("alpha_j2000", "delta_j2000"), ("alpha", "delta")),
    *(("objra", "objdec"), ("right ascension", "declination"), ("right_ascension", "declination")),
)
_SPLIT_POSITIONS = (("rah", "ded"), ("rah", "decd"), ("ra_h", "dec_d"), ("ra_h", "de_d"))
_NOT_A_POSITION = re.compile(r"err|sig|unc|std|rms|pm|^e_|ivar|corr|1950|1900|fk4")
_OTHER_FRAME = re.compile(r"(?<!\d)(1950|1900)(?!\d)|fk4|^_?[ge]l(on|at)$", re.IGNORECASE)
_MAX_RA_DEG = 540
_AGREEMENT_DEG = 1 / 3600
_COMPARED_ROW_COUNT = 5000


@dataclass(frozen=True)
class _Coordinate:
    """One column, or the columns of whole units, minutes and seconds with perhaps one of signs."""

    columns: tuple[str, ...]
    degrees_per_unit: float
    is_ra: bool

    def read_degrees(self, frame: pl.DataFrame) -> pl.Series:
        if len(self.columns) == 1:
            return parse_degrees(frame[self.columns[0]], self.degrees_per_unit, self.is_ra)
        whole, minutes, seconds = (parse_numbers(frame[name], (), pl.Float64) for name in self.columns[:3])
        # The text of the whole degrees keeps the sign of -00.
        signs = frame[self.columns[-1] if len(self.columns) > 3 else self.columns[0]].cast(pl.String)
        is_negative = normalise_numbers(signs.str.strip_chars()).str.starts_with("-").fill_null(False) | (whole < 0)
        angle = whole.abs() + minutes / 60 + seconds.fill_null(0) / 3600
        return angle * (1 - 2 * is_negative.cast(pl.Float64)) * self.degrees_per_unit


@dataclass(frozen=True)
class PositionReader:
    ra: _Coordinate
    dec: _Coordinate

    @property
    def columns(self) -> tuple[str, ...]:
        return self.ra.columns + self.dec.columns

    def read_degrees(self, frame: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        """An impossible position is null. A right ascension beyond 360°, as in a field across 0°, is wrapped."""
        ra, dec = self.ra.read_degrees(frame), self.dec.read_degrees(frame)
        if _exceeds_range(ra, -180, 360) or _exceeds_range(dec, -90, 90):
            is_invalid = ~(ra.is_between(-180, _MAX_RA_DEG) & dec.is_between(-90, 90)).fill_null(False)
            ra = ra - 360 * (ra > 360).cast(pl.Float64)
            return ra.set(is_invalid, None), dec.set(is_invalid, None)
        return ra, dec


def _exceeds_range(angles: pl.Series, low: float, high: float) -> bool:
    return cast(float, angles.min() or 0) < low or cast(float, angles.max() or 0) > high


def build_position_reader(table: Table, pair: ColumnPair) -> PositionReader:
    with wrap_read_errors(table.name):
        return PositionReader(_build_coordinate(table, pair[0], True), _build_coordinate(table, pair[1], False))


def _build_coordinate(table: Table, column: str, is_ra: bool) -> _Coordinate:
    if _OTHER_FRAME.search(column):
        raise SkysiftError(f"the name of the column '{column}' declares a frame other than ICRS. Convert it to ICRS.")
    split_name = re.fullmatch(r"(?i)(ra_?)h(_right)*" if is_ra else r"(?i)(dec?_?)d(_right)*", column)
    if not split_name:
        unit = get_declared_unit(column, COORDINATE, table.header.units.get(column, ""))
        return _Coordinate((column,), get_unit_conversion(COORDINATE, unit, column).factor, is_ra)
    index, stem, suffix = ColumnIndex(table.columns), split_name[1].lower(), column[len(split_name[1]) + 1 :]
    minutes, seconds, *signs = (index.get_columns(stem + letter + suffix) for letter in ("m", "s", "-", "sign"))
    if not (minutes and seconds):
        if table.schema[column].is_integer():
            raise SkysiftError(f"the column '{column}' needs its minutes and seconds, {stem}m and {stem}s. Keep those.")
        return _Coordinate((column,), 15.0 if is_ra else 1.0, is_ra)
    return _Coordinate((column, minutes[0], seconds[0], *sum(signs, ())[:1]), 15.0 if is_ra else 1.0, is_ra)


def find_generic_positions(index: ColumnIndex) -> list[ColumnPair]:
    """The fallback if no survey supplies a position: exact names, names with affixes, or sexagesimal parts."""
    exact = [pair for names in _GENERIC_POSITIONS for pair in index.get_pairs(names)]
    affixed = (
        pair
        for names in _GENERIC_POSITIONS
        for affixes in index.iter_affixes(names)
        if not _NOT_A_POSITION.search("".join(affixes))
        for pair in index.get_pairs(names, affixes)
    )
    return exact or index.find_first_pairs(_SPLIT_POSITIONS) or list(dict.fromkeys(affixed))


def check_positions_agree(table: Table, pairs: list[ColumnPair]) -> bool:
    """Return whether all `pairs` lie within 1″ of each other, in 99% of the first rows that have them."""
    try:
        readers = [build_position_reader(table, pair) for pair in pairs]
        columns = list(dict.fromkeys(column for reader in readers for column in reader.columns))
        part = next((part for part in table.iter_parts() if part.row_count), None)
        frame = part.load_columns(columns).head(_COMPARED_ROW_COUNT) if part else table.collect(columns)
        (ra, dec), *others = ([angle.to_numpy() for angle in reader.read_degrees(frame)] for reader in readers)
    except SkysiftError:
        return False
    for other_ra, other_dec in others:
        separations = np.hypot(((other_ra - ra + 180) % 360 - 180) * np.cos(np.radians(dec)), other_dec - dec)
        if np.count_nonzero(separations > _AGREEMENT_DEG) > 0.01 * np.count_nonzero(np.isfinite(separations)):
            return False
    return True
