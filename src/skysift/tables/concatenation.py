"""Joins the files of one table, whose column order, types, units and metadata may differ."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import polars as pl

from skysift.errors import SkysiftError
from skysift.tables.metadata import TableMetadata, parse_metadata
from skysift.tables.table import Header, Part, Table, get_part_size
from skysift.tables.text.type_inference import cast_column, find_common_type, infer_column_type, summarise_type

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_SUMMARY_LENGTH = 3
_MAX_UNMERGED_FILES = 32
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def add_hive_columns(table: Table, values: dict[str, str]) -> Table:
    constants = {
        name: infer_column_type(pl.Series([None if value == _HIVE_NULL else value], dtype=pl.String), False)
        for name, value in values.items()
        if name not in table.schema
    }
    schema = pl.Schema({**table.schema, **{name: constant.dtype for name, constant in constants.items()}})
    return _cast_table(table, schema, {}, constants)


def concatenate_tables(tables: list[Table], convert_units: Callable[[Table], Table] | None = None) -> Table:
    """The tables must have the same column names, but their order, case and types may differ."""
    if len(tables) == 1:
        return tables[0]
    shared_names = set.intersection(*(set(table.columns) for table in tables))
    tables = [_drop_pandas_index(table, shared_names) for table in tables]
    systems = [
        (table.header.units, table.header.metadata.ab_columns or table.header.metadata.wise_in_ab or None)
        for table in tables
    ]
    if convert_units and any(system != systems[0] for system in systems):
        tables = list(map(convert_units, tables))
    first = tables[0]
    members: list[tuple[Table, dict[str, str]]] = []
    units: dict[str, str] = {}
    for table in tables:
        lowercase = {name.lower(): name for name in table.columns}
        aliases = {name: name if name in table.schema else lowercase.get(name.lower(), name) for name in first.schema}
        missing_names = [name for name, alias in aliases.items() if alias not in table.schema]
        if unmatched_names := missing_names or sorted(set(table.columns) - set(aliases.values())):
            raise SkysiftError(
                f"{table.name} and {first.name} are not parts of one table: only one has the column "
                f"'{unmatched_names[0]}'. Process them separately."
            )
        for name, alias in aliases.items():
            if (unit := table.header.units.get(alias)) and units.setdefault(name, unit) != unit:
                raise SkysiftError(f"{table.name} has '{name}' in {unit}, earlier files in {units[name]}. Convert it.")
        members.append((table, aliases))
    schema = pl.Schema()
    for name, dtype in first.schema.items():
        if any(table.schema[aliases[name]] != dtype for table, aliases in members):
            frames = (part.load_columns([aliases[name]]) for table, aliases in members for part in table.iter_parts())
            dtype = find_common_type(summarise_type(frame.to_series()) for frame in frames)
        schema[name] = pl.Float64() if dtype == pl.Null else dtype
    cast_tables = [_cast_table(table, schema, aliases, {}) for table, aliases in members]
    metadata, notes = _merge_metadata(tables)

    def iter_parts() -> Iterator[Part]:
        parts = (part for table in cast_tables for part in table.iter_parts())
        return (
            _merge_small_parts(parts, get_part_size(len(schema)) // 4) if len(tables) > _MAX_UNMERGED_FILES else parts
        )

    return Table(
        first.name,
        Header(schema, units, metadata, first.header.annotations),
        sum(table.row_count for table in tables),
        iter_parts,
        notes=tuple(dict.fromkeys([*(note for table in tables for note in table.notes), *notes])),
    )


def _merge_small_parts(parts: Iterable[Part], max_rows: int) -> Iterator[Part]:
    """Each part costs milliseconds whatever its size, so consecutive parts are merged up to `max_rows`."""
    batch, row_count = list[Part](), 0
    for part in chain(parts, [None]):
        if batch and (part is None or row_count + part.row_count > max_rows):
            members = tuple(segment for item in batch for segment in item.segments)
            yield Part(row_count, partial(_read_parts, batch), batch[0].source, members=members)
            batch, row_count = [], 0
        if part:
            batch.append(part)
            row_count += part.row_count


def _read_parts(parts: list[Part], names: list[str]) -> pl.DataFrame:
    return pl.concat([part.load_columns(names) for part in parts], rechunk=len(parts) > 1)


def _drop_pandas_index(table: Table, shared_names: set[str]) -> Table:
    """pandas stores an unnamed index only if it is not a range, so some parts of one table may lack it."""
    names = [name for name in table.columns if name not in shared_names and _PANDAS_INDEX.fullmatch(name)]
    if not names:
        return table
    schema = pl.Schema({name: dtype for name, dtype in table.schema.items() if name not in names})
    note = f"Skipped the column {', '.join(names)}: it is pandas' unnamed index, and only some of the files have it."
    return replace(table, header=replace(table.header, schema=schema), notes=(*table.notes, note))


def _merge_metadata(tables: list[Table]) -> tuple[TableMetadata, list[str]]:
    """Return the keys on which all `tables` agree, and notes on models or priors that differ."""
    records = [table.header.metadata for table in tables]
    if all(record == records[0] for record in records):
        return records[0], []
    first, *others = contents = [record.to_dict() for record in records]
    merged = {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
    merged |= {"simulated": True} if any(record.simulated or record.has_simulated_model for record in records) else {}
    notes = []
    for key, field in (("model", "name"), ("priors", "kind")):
        if key not in merged and any(content.get(key) for content in contents):
            examples = {
                json.dumps(
                    content.get(key)
                ): f"{(content.get(key) or {}).get(field, 'unknown')} in {Path(table.name).name}"
                for table, content in zip(tables, contents, strict=True)
            }
            summary = ", ".join(list(examples.values())[:_SUMMARY_LENGTH])
            notes.append(f"The files' {'models' if key == 'model' else key} differ: {summary}.")
            merged |= (
                {"priors": {"kind": "mixed", "basis": f"the files' priors differ ({summary})"}}
                if key == "priors"
                else {}
            )
    return parse_metadata(merged), notes


def _cast_table(table: Table, schema: pl.Schema, aliases: dict[str, str], constants: dict[str, pl.Series]) -> Table:
    """`aliases` maps names in `schema` to names in `table`. `constants` are one-row columns to repeat."""
    if list(table.schema.items()) == list(schema.items()):
        return table

    def iter_parts() -> Iterator[Part]:
        for part in table.iter_parts():
            yield replace(part, read=partial(_read_and_cast, part, schema, aliases, constants))

    return replace(table, header=replace(table.header, schema=schema), iter_parts=iter_parts)


def _read_and_cast(
    part: Part, schema: pl.Schema, aliases: dict[str, str], constants: dict[str, pl.Series], names: list[str]
) -> pl.DataFrame:
    frame = part.load_columns([aliases.get(name, name) for name in names if name not in constants])
    repeated = {name: constants[name].new_from_index(0, part.row_count) for name in names if name in constants}
    columns = ((name, repeated[name] if name in repeated else frame[aliases.get(name, name)]) for name in names)
    return pl.DataFrame([cast_column(column, schema[name]).alias(name) for name, column in columns])
