"""Reads the quantities that a command needs from each part of a table, under their standard names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import polars as pl

from skysift.config import sql
from skysift.config.photometric_survey import Quantity
from skysift.errors import SkysiftError
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.preprocessing.conversion import ColumnConverter, parse_numbers
from skysift.preprocessing.positions import PositionReader, build_position_reader
from skysift.preprocessing.value_counts import ValueCounts
from skysift.sky.frames import to_galactic
from skysift.tables.arrays import to_float_array
from skysift.tables.dust_maps import DustMaps
from skysift.tables.table import Part, wrap_read_errors

POSITION = ("ra", "dec")
GALACTIC = ("glon", "glat")
"""Computed from the position, in degrees, with longitudes from −180 to 180."""
DUST = ("ebv", "i100")
HAS_PREFIX = "has_"
"""`has_w3mpro` is 1 if the table has that column and 0 if not, regardless of the row's value."""


@dataclass(frozen=True)
class ReadOptions:
    """`wise_in_ab`: the table's WISE magnitudes are AB. `deredden`: correct for Galactic extinction."""

    dust_maps: DustMaps = field(default_factory=dict)
    wise_in_ab: bool = False
    deredden: bool = False


@dataclass(frozen=True)
class QuantityReader:
    """Created by `build_reader`. It can be pickled, and holds no rows."""

    table_name: str
    names: tuple[str, ...]
    sources: dict[str, ColumnConverter]
    constants: dict[str, pl.Series]
    derived: dict[str, str]
    positions: tuple[PositionReader, ...]
    dust_maps: DustMaps
    deredden: bool

    @property
    def columns(self) -> list[str]:
        """The table's columns that `read_frame` needs."""
        quantity_columns = [source.column for source in self.sources.values()]
        return list(
            dict.fromkeys([*quantity_columns, *(column for position in self.positions for column in position.columns)])
        )

    def read_part(self, part: Part) -> pl.DataFrame:
        return self.read_frame(part.load_columns(self.columns))

    def read_frame(self, frame: pl.DataFrame, counts: ValueCounts | None = None) -> pl.DataFrame:
        """Return a column for each of `names`. Missing values are null. The impossible ones are added to `counts`."""
        with wrap_read_errors(self.table_name):
            values = {name: source.convert_column(frame[source.column]) for name, source in self.sources.items()}
            input_names = {name for text in self.derived.values() for name in sql.parse_expression(text).names}
            values |= {
                name: self.constants[name].new_from_index(0, frame.height) for name in input_names & {*self.constants}
            }
            if self.positions:
                values |= self._read_positional_quantities(frame)
        if counts is not None:
            for column, name in {source.column: name for name, source in self.sources.items() if source.spec}.items():
                counts.add_column(frame[column], values[name])
        for name, source in self.sources.items():
            if self.deredden and source.spec and source.spec.extinction is not None:
                extinction = values["ebv"] * source.spec.extinction
                if source.spec.kind == "flux":
                    values[name] = values[name] * (extinction * (0.4 * np.log(10))).exp()
                else:
                    values[name] = values[name] - extinction
        for name, text in self.derived.items():
            expression = sql.parse_expression(text)
            inputs = pl.DataFrame({input_name: values[input_name] for input_name in expression.names})
            values[name] = parse_numbers(sql.evaluate_columns(inputs, {name: expression}).to_series(), ())
        columns = [values[name].alias(name) for name in self.names if name not in self.constants]
        constants = {name: self.constants[name] for name in self.names if name in self.constants}
        return add_constants(pl.DataFrame(columns or None, height=frame.height), constants)

    def _read_positional_quantities(self, frame: pl.DataFrame) -> dict[str, pl.Series]:
        ra, dec = self.positions[0].read_degrees(frame)
        for position in self.positions[1:]:
            if ra.has_nulls() or dec.has_nulls():
                fallback_ra, fallback_dec = position.read_degrees(frame)
                has_position = ra.is_not_null() & dec.is_not_null()
                ra, dec = ra.zip_with(has_position, fallback_ra), dec.zip_with(has_position, fallback_dec)
        values = {"ra": ra, "dec": dec}
        if self.dust_maps or set(GALACTIC) & set(self.names):
            glon, glat = to_galactic(to_float_array(ra), to_float_array(dec))
            has_nulls = ra.has_nulls() or dec.has_nulls()
            values |= {"glon": pl.Series(glon, nan_to_null=has_nulls), "glat": pl.Series(glat, nan_to_null=has_nulls)}
            for name, dust_map in self.dust_maps.items():
                values[name] = pl.Series(
                    dust_map.get_values(glon, glat).astype(np.float32, copy=False), nan_to_null=True
                )
        return values


def add_constants(rows: pl.DataFrame, constants: Mapping[str, pl.Series]) -> pl.DataFrame:
    """Add a column for each series of one value. Polars stores it as a scalar, so it takes no memory per row."""
    literals = [_build_literal(name, value[0], value.dtype) for name, value in constants.items()]
    return rows.with_columns(literals) if literals else rows


@lru_cache(maxsize=1024)
def _build_literal(name: str, value: object, dtype: pl.DataType) -> pl.Expr:
    return pl.lit(value, dtype).alias(name)


def is_available(column_mapping: ColumnMapping, name: str, options: ReadOptions | None = None) -> bool:
    """Return whether the table has the quantity `name`, or the columns that it is computed from."""
    if name in (*POSITION, *GALACTIC) or (options and name in options.dust_maps):
        return bool(column_mapping.positions or column_mapping.ambiguous_positions)
    return column_mapping.has_quantity(name) or name.startswith(HAS_PREFIX)


def build_reader(
    column_mapping: ColumnMapping,
    required: Iterable[str],
    optional: Iterable[str] = (),
    options: ReadOptions | None = None,
    expressions: Sequence[sql.Expression] = (),
) -> QuantityReader:
    """A missing quantity is an error if it is `required`, and null if it is `optional`. A column that no survey
    or recipe declares is not converted, but must be numeric if `expressions` use it as a number."""
    table, options = column_mapping.table, options or ReadOptions()
    required = [*required, *(["ebv"] if options.deredden else [])]
    names = tuple(dict.fromkeys([*required, *optional]))
    string_names = {name for expression in expressions if expression.uses_strings for name in expression.names}
    numeric_names = {name for expression in expressions for name in expression.numeric_names} - string_names
    sources, constants, positional_names = {}, {}, []
    derived: dict[str, str] = {}
    input_names = dict.fromkeys(names)
    for name, text in reversed(column_mapping.derived.items()):
        if name in input_names:
            derived = {name: text} | derived
            input_names |= dict.fromkeys(sql.parse_expression(text).names)
    for name in (name for name in input_names if name not in derived):
        spec = column_mapping.specs.get(name)
        if name not in required and not is_available(column_mapping, name, options):
            is_string = spec.kind in ("text", "band_flags") if spec else name in string_names
            constants[name] = pl.Series([None], dtype=pl.String if is_string else pl.Float32)
        elif name in (*POSITION, *GALACTIC) or name in options.dust_maps:
            positional_names.append(name)
        elif name.startswith(HAS_PREFIX) and not column_mapping.has_quantity(name):
            has_column = is_available(column_mapping, name.removeprefix(HAS_PREFIX), options)
            constants[name] = pl.Series([has_column], dtype=pl.Float32)
        elif name in DUST and not column_mapping.has_quantity(name):
            suggestion = f"Add --dust MAP, or --column {name}=NAME."
            raise SkysiftError(f"{table.name} has no column '{name}', and no map of it was given. {suggestion}")
        else:
            column = column_mapping.get_column(name)
            if spec is None and name in numeric_names and table.schema[column] == pl.String:
                spec = Quantity()
            sources[name] = column_mapping.build_converter(name, column, spec, options.wise_in_ab)
    pairs = column_mapping.require_position() if positional_names else ()
    positions = tuple(build_position_reader(table, pair) for pair in pairs)
    dust_maps = {name: options.dust_maps[name] for name in positional_names if name in options.dust_maps}
    return QuantityReader(table.name, names, sources, constants, derived, positions, dust_maps, options.deredden)
