"""Opens a user's table so that its declared units survive concatenation, and outputs that cannot store units."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from skysift.errors import SkysiftError
from skysift.preprocessing.column_mapping import ColumnMapping, resolve_columns
from skysift.preprocessing.conversion import ColumnConverter
from skysift.preprocessing.labels import SIMULATED_COLUMN, has_simulated_value
from skysift.preprocessing.positions import COORDINATE
from skysift.preprocessing.units import UnitConversion, get_magnitude_system
from skysift.tables.concatenation import add_hive_columns
from skysift.tables.metadata import TableMetadata
from skysift.tables.reader import TableLike, open_table
from skysift.tables.table import Header, Part, Table

AB_COLUMN = "sift_ab_columns"
_VEGA_MAGNITUDE = "mag(Vega)"
_SIMULATED_SAMPLE_SIZE = 1000


def open_catalogue(
    source: TableLike, workers: int | None = None, columns: Mapping[str, str] | None = None, keep_units: bool = True
) -> Table:
    """Without `keep_units`, convert each quantity to the unit that its column has when none is declared.

    The same conversion reconciles files that declare different units. `columns` is as for `resolve_columns`.
    """
    table = open_table(source, workers, partial(convert_to_default_units, columns=columns))
    table = _read_ab_column(table)
    if not keep_units:
        original, table = table, convert_to_default_units(table, columns)
        # Columns that are already converted must not be converted again by `--magnitudes ab`.
        ab_columns = [name for name, unit in original.header.units.items() if get_magnitude_system(unit) == "ab"]
        ab_columns += resolve_columns(original).ab_columns if table is not original else []
        vega_columns = sorted(_list_ab_candidates(table, columns).intersection(ab_columns)) if ab_columns else []
        units = table.header.units | dict.fromkeys(vega_columns, _VEGA_MAGNITUDE)
        table = replace(table, header=replace(table.header, units=units))
    column = next((name for name in table.columns if name.lower() == SIMULATED_COLUMN), None)
    if column and has_simulated_value(
        next(table.iter_parts()).load_columns([column])[column].head(_SIMULATED_SAMPLE_SIZE)
    ):
        metadata = table.header.metadata.merge_with(TableMetadata(simulated=True))
        table = replace(table, header=replace(table.header, metadata=metadata))
    return table


def add_ab_column(table: Table, columns: Mapping[str, str] | None) -> Table:
    """Add a column that lists the WISE columns as AB, for an output that has no metadata."""
    names = [name for name in _list_ab_candidates(table, columns) if table.header.units.get(name) != _VEGA_MAGNITUDE]
    return add_hive_columns(table, {AB_COLUMN: "|".join(sorted(names))}) if names else table


def _list_ab_candidates(table: Table, columns: Mapping[str, str] | None) -> set[str]:
    column_mapping = resolve_columns(table, _filter_present_columns(table, columns))
    return set(column_mapping.to_metadata(wise_in_ab=True).ab_columns or ())


def _read_ab_column(table: Table) -> Table:
    """Move the list that `add_ab_column` wrote into the metadata."""
    if AB_COLUMN not in table.schema or not table.row_count:
        return table
    lists = table.collect([AB_COLUMN])[AB_COLUMN].cast(pl.String).unique()
    if len(lists) > 1:
        raise SkysiftError(f"{table.name}: the rows differ in '{AB_COLUMN}'. Process each magnitude system separately.")
    metadata = table.header.metadata.merge_with(TableMetadata(ab_columns=(lists[0] or "").split("|")))
    schema = pl.Schema({name: dtype for name, dtype in table.schema.items() if name != AB_COLUMN})
    return replace(table, header=replace(table.header, schema=schema, metadata=metadata))


def _filter_present_columns(table: Table, columns: Mapping[str, str] | None) -> dict[str, str]:
    """A column that `columns` names but the table lacks is reported later, under the right option."""
    lower_names = {name.lower() for name in table.columns}
    return {name: column for name, column in (columns or {}).items() if column.strip().lower() in lower_names}


def convert_to_default_units(table: Table, columns: Mapping[str, str] | None = None) -> Table:
    metadata = table.header.metadata
    if not (table.header.units or metadata.wise_in_ab or metadata.ab_columns):
        return table
    conversions = dict(_iter_conversions(resolve_columns(table, _filter_present_columns(table, columns))))
    if not conversions:
        return table

    def iter_parts() -> Iterator[Part]:
        return (replace(part, read=partial(_read_converted, part, conversions)) for part in table.iter_parts())

    header = Header(
        pl.Schema({**table.schema, **dict.fromkeys(conversions, pl.Float64())}),
        {name: unit for name, unit in table.header.units.items() if name not in conversions},
        metadata.merge_with(TableMetadata(wise_in_ab=False, ab_columns=[]))
        if metadata.wise_in_ab or metadata.ab_columns
        else metadata,
        table.header.annotations,
    )
    changes = ", ".join(f"{name} from {table.header.units.get(name, 'AB')}" for name in conversions)
    note = f"These columns were converted to their surveys' usual units, since their own cannot be kept: {changes}."
    return replace(table, header=header, iter_parts=iter_parts, notes=(*table.notes, note))


def _iter_conversions(column_mapping: ColumnMapping) -> Iterator[tuple[str, tuple[ColumnConverter, UnitConversion]]]:
    """Yield each column whose values would be misread without the header, with its converter to the standard
    unit, and the conversion that a reader applies when no unit is declared."""
    table = column_mapping.table
    undeclared = replace(column_mapping, table=replace(table, header=Header(table.schema)), ab_columns=frozenset())
    pairs = column_mapping.positions + column_mapping.ambiguous_positions
    quantities = [("", column, COORDINATE) for pair in pairs for column in pair if table.schema[column].is_float()]
    for name, columns in column_mapping.candidates.items():
        quantities += [(name, column, column_mapping.specs[name]) for column in columns if name in column_mapping.specs]
    for name, column, spec in quantities:
        converter, default = (mapping.build_converter(name, column, spec) for mapping in (column_mapping, undeclared))
        if converter.conversion != default.conversion:
            yield column, (replace(converter, dtype=pl.Float64), default.conversion)


def _read_converted(
    part: Part, conversions: dict[str, tuple[ColumnConverter, UnitConversion]], names: list[str]
) -> pl.DataFrame:
    frame = part.load_columns(names)
    for name in conversions.keys() & names:
        converter, default = conversions[name]
        values = (converter.convert_column(frame[name]) - default.offset) / default.factor
        frame.replace_column(names.index(name), values.alias(name))
    return frame
