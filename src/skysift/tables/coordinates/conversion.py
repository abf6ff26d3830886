"""Converts positions from a declared frame to ICRS."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from skysift.errors import SkysiftError
from skysift.tables.coordinates.declarations import DeclaredFrame, find_equatorial_pairs
from skysift.tables.derived_columns import Derivation, derive_columns
from skysift.tables.metadata import TableMetadata
from skysift.tables.table import Header, Part, Table, make_unique_names
from skysift.tables.warning_filters import ignore_warnings

_SUPPORTED_FRAMES = re.compile(r"fk4|fk4noeterms|fk5|(super)?galactic|barycentric(mean|true)ecliptic")
_NON_ICRS_NAME = re.compile(r"1[89]\d\d|fk4", re.IGNORECASE)


def convert_to_icrs(table: Table, frames: Sequence[DeclaredFrame]) -> Table:
    """A pair with names such as `ra` and `dec` is converted under those names, so that no output format can
    lose the frame. Any other pair is converted, to new columns, only if the table has no such pair."""
    for frame in frames:
        pairs = [pair for pair in find_equatorial_pairs(table.columns) if not _NON_ICRS_NAME.search(pair[0])]
        if frame.columns in pairs or not pairs:
            table = _convert_pair(table, frame, frame.columns in pairs, len(pairs) <= 1)
    return table


def _convert_pair(table: Table, frame: DeclaredFrame, in_place: bool, is_only_position: bool) -> Table:
    name = "fk4noeterms" if frame.name == "fk4noe" else frame.name
    declaration = f"'{frame.columns[0]}' and '{frame.columns[1]}' are in the frame {frame.name.upper()}"
    declaration += f" (equinox {frame.attributes['equinox']})" if "equinox" in frame.attributes else ""
    is_split = table.schema[frame.columns[0]].is_integer() and frame.columns[0].lower().endswith("h")
    if is_split or not _SUPPORTED_FRAMES.fullmatch(name):
        raise SkysiftError(f"{declaration}, and skysift cannot convert them. Convert them to ICRS degrees.")
    added = [f"{column}_{frame.name}" for column in frame.columns] if in_place else ["ra_icrs", "de_icrs"]
    first, second = make_unique_names([*table.columns, *added])[-2:]
    icrs_names, stored_names = (frame.columns, (first, second)) if in_place else ((first, second), frame.columns)
    schema, units, metadata = dict(table.schema), dict(table.header.units), table.header.metadata
    input_units = [units.get(column, "") for column in frame.columns]
    for column, stored_name, unit in zip(frame.columns, stored_names, input_units, strict=True):
        schema[stored_name] = schema[column]
        units |= {stored_name: unit} if unit else {}
    schema |= dict.fromkeys(icrs_names, pl.Float64())
    units |= dict.fromkeys(icrs_names, "deg")
    if is_only_position:
        metadata = metadata.merge_with(TableMetadata(positions=[icrs_names]))
    compute = partial(_transform_columns, replace(frame, name=name), input_units)
    derivation = Derivation(frame.columns, (*icrs_names, *stored_names), compute)
    note = f"{table.name}: {declaration}. The ICRS position is in '{icrs_names[0]}' and '{icrs_names[1]}'"
    note += f", and the original values are in '{first}' and '{second}'." if in_place else "."
    table = derive_columns(table, Header(pl.Schema(schema), units, metadata, table.header.annotations), [derivation])
    return replace(table, notes=(*table.notes, note))


def _transform_columns(
    frame: DeclaredFrame, units: list[str], part: Part, longitudes: pl.Series, latitudes: pl.Series
) -> list[pl.Series]:
    from astropy.coordinates import SkyCoord

    with ignore_warnings():
        longitude = _parse_degrees(longitudes, units[0], "hourangle" if frame.name.startswith("fk") else "deg")
        latitude = _parse_degrees(latitudes, units[1], "deg")
        is_valid = (longitude >= -180) & (longitude <= 540) & (np.abs(latitude) <= 90)
        icrs = SkyCoord(longitude[is_valid], latitude[is_valid], unit="deg", frame=frame.name, **frame.attributes).icrs
    degrees = np.full((2, part.row_count), np.nan)
    degrees[:, is_valid] = icrs.ra.deg, icrs.dec.deg
    return [*(pl.Series(values, nan_to_null=True) for values in degrees), longitudes, latitudes]


def _parse_degrees(column: pl.Series, unit: str, sexagesimal_unit: str) -> Any:
    from astropy.coordinates import Angle

    numbers = column.cast(pl.Float64, strict=False)
    degrees = np.full(len(column), np.nan)
    if numbers.count():
        unit = {"": "deg", "h": "hourangle", "degrees": "deg", "radians": "rad"}.get(unit.lower(), unit.lower())
        degrees = Angle(numbers.to_numpy(), unit).deg
    if (is_sexagesimal := numbers.is_null() & column.is_not_null()).any():
        degrees[is_sexagesimal.to_numpy()] = Angle(column.filter(is_sexagesimal).to_list(), sexagesimal_unit).deg
    return degrees
