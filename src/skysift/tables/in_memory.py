"""Converts Astropy, pandas, Polars and Arrow tables to and from Polars frames."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from skysift.errors import SkysiftError
from skysift.tables.coordinates.declarations import parse_frame_keywords
from skysift.tables.metadata import METADATA_KEY
from skysift.tables.table import Annotation, Header, Table, collect_annotations, make_unique_names, wrap_frame

ROW_INDEX_COLUMN = "skysift row number"
_ANNOTATIONS_KEY = "skysift_columns"


def unwrap_table(source: Any) -> Any:
    """Return the rows of an earlier result, a dictionary of arrays or a `SkyCoord` as a table. Others are unchanged."""
    if hasattr(source, "notes") and hasattr(source, "summary"):
        rows, header = getattr(source, "table", None), getattr(source, "header", None)
        if rows is None and not (header and source.output):
            raise SkysiftError(
                f"A {type(source).__name__} holds no rows. Pass a table, or the result of classify, select, "
                f"match or label."
            )
        # A Polars frame cannot hold the record of the model and priors, but the result does.
        return (
            source.output
            if rows is None
            else wrap_frame("the table", rows, header)
            if isinstance(rows, pl.DataFrame)
            else rows
        )
    if hasattr(source, "icrs"):
        source = {"ra": source.icrs.ra.deg.reshape(-1), "dec": source.icrs.dec.deg.reshape(-1)}
    if isinstance(source, Mapping):
        import astropy.table

        columns = {str(name): getattr(values, "to_numpy", lambda v=values: v)() for name, values in source.items()}
        try:
            return astropy.table.Table({name: [v] if np.isscalar(v) else v for name, v in columns.items()})
        except (TypeError, ValueError) as error:
            raise SkysiftError(f"The dictionary is not a table: {error}. Give arrays of equal length.") from None
    return source


def is_lsdb_catalogue(source: Any) -> bool:
    return hasattr(source, "hc_structure")


def open_in_memory(source: Any) -> Table:
    if is_lsdb_catalogue(source):
        source = source.compute()
    if hasattr(source, "colnames"):
        from skysift.tables.astropy_tables import convert_from_astropy

        return convert_from_astropy("the table", source)
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.DataFrame):
        return wrap_frame("the table", source)
    if is_pandas_frame(source):
        frame, metadata_json = _convert_from_pandas(source), source.attrs.get(METADATA_KEY)
        units, annotations = (
            {},
            collect_annotations((name, *texts) for name, texts in source.attrs.get(_ANNOTATIONS_KEY, {}).items()),
        )
    elif isinstance(source, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
        frame, units = pl.DataFrame(source), get_field_units(source.schema)
        annotations = get_field_annotations(source.schema)
        metadata_json = (source.schema.metadata or {}).get(METADATA_KEY.encode())
    else:
        type_name = type(source).__name__
        raise SkysiftError(f"a {type_name} is not a table. Pass a path, or an Astropy, pandas, Polars or Arrow table.")
    header = replace(Header.parse_json(frame.schema, units, metadata_json), annotations=annotations)
    return wrap_frame("the table", frame, header)


def is_pandas_frame(source: Any) -> bool:
    return (
        not is_lsdb_catalogue(source)
        and hasattr(source, "iloc")
        and hasattr(source, "columns")
        and not hasattr(source, "colnames")
    )


def add_row_index(source: Any) -> Any:
    """Number the rows of a pandas frame, so that `convert_to_input_type` can restore the index of a subset."""
    return source.assign(**{ROW_INDEX_COLUMN: range(len(source))}) if is_pandas_frame(source) else source


def convert_to_input_type(frame: pl.DataFrame, header: Header, source: Any, same_rows: bool = False) -> Any:
    """Convert `frame` to the type of `source`, with its index and metadata. If `source` is a path, return `frame`."""
    if hasattr(source, "colnames"):
        return _convert_to_astropy(frame, header, source)
    if is_pandas_frame(source):
        return _convert_to_pandas(frame, header, source, same_rows)
    if type(source).__module__.startswith("pyarrow"):
        return _convert_to_arrow(frame, header, source)
    return frame


def _map_output_names(input_names: Iterable[str], frame: pl.DataFrame) -> dict[str, str]:
    """Map each input column that `frame` retains to its name there. A name conflict appends `_previous`."""
    names = dict.fromkeys(input_names)
    added_names = set(frame.columns) - names.keys()
    output_names = {name: f"{name}_previous" if f"{name}_previous" in added_names else name for name in names}
    return {name: output_name for name, output_name in output_names.items() if output_name in frame.schema}


def _convert_to_astropy(frame: pl.DataFrame, header: Header, source: Any) -> Any:
    from skysift.tables.astropy_tables import to_astropy

    table, excluded_keys = to_astropy(frame, header), {METADATA_KEY.upper()}
    if parse_frame_keywords({str(key).upper(): value for key, value in source.meta.items()}, source.colnames):
        # The positions were converted to ICRS, so the input's frame no longer applies.
        excluded_keys |= {str(key).upper() for key in source.meta if str(key).upper().startswith(("RADE", "EQUI"))}
    table.meta = deepcopy({key: value for key, value in source.meta.items() if str(key).upper() not in excluded_keys})
    # Astropy's FITS writer preserves the metadata only if it is a string.
    table.meta[METADATA_KEY] = header.to_json()
    for name, output_name in _map_output_names(source.colnames, frame).items():
        original, column = source[name].info, table[output_name]
        column.description, column.meta = original.description, deepcopy(original.meta)
        if getattr(original.dtype, "kind", None) == column.dtype.kind:
            column.format = original.format
    return type(source)(table, copy=False) if type(source).__name__ == "QTable" else table


def _convert_to_pandas(frame: pl.DataFrame, header: Header, source: Any, same_rows: bool) -> Any:
    result = frame.to_pandas()
    # pandas would convert integers with nulls to floats, and long identifiers would lose digits.
    for column in frame:
        if column.dtype.is_integer() and column.has_nulls():
            result[column.name] = column.to_pandas(use_pyarrow_extension_array=True).astype(str(column.dtype))
    if same_rows or ROW_INDEX_COLUMN in result:
        result.index = source.index if same_rows else source.index[result.pop(ROW_INDEX_COLUMN).to_numpy()]
        level_names = [str(name) for name in source.index.names if name and name not in source.columns]
        result = result.drop(columns=list(_map_output_names(level_names, frame).values()))
    result.attrs = source.attrs | {
        METADATA_KEY: header.to_json(),
        _ANNOTATIONS_KEY: {name: list(astuple(item)) for name, item in header.annotations.items()},
    }
    return result


def _convert_to_arrow(frame: pl.DataFrame, header: Header, source: Any) -> pa.Table:
    table = frame.to_arrow()
    output_names = _map_output_names(source.schema.names, frame)
    inherited = {output_names.get(field.name): field.metadata or {} for field in source.schema}
    fields = [field.with_metadata(inherited.get(field.name, {}) | (field.metadata or {})) for field in table.schema]
    schema = annotate_schema(pa.schema(fields, source.schema.metadata), header)
    return pa.Table.from_arrays(table.columns, schema=schema)


def annotate_schema(schema: pa.Schema, header: Header) -> pa.Schema:
    """Add `header`'s metadata. Each unit is stored in its field, so that replacing a column discards its unit."""
    fields = []
    for field in schema:
        metadata = {key: value for key, value in (field.metadata or {}).items() if key not in (b"unit", b"units")}
        texts = {"unit": header.units.get(field.name), **vars(header.get_annotation(field.name))}
        fields.append(field.with_metadata(metadata | {key.encode(): text for key, text in texts.items() if text}))
    return pa.schema(fields, (schema.metadata or {}) | {METADATA_KEY.encode(): replace(header, units={}).to_json()})


def get_field_units(schema: pa.Schema) -> dict[str, str]:
    fields = (field for field in schema if field.metadata)
    units = ((field.name, field.metadata.get(b"unit") or field.metadata.get(b"units")) for field in fields)
    return {name: unit.decode() for name, unit in units if unit}


def get_field_annotations(schema: pa.Schema) -> dict[str, Annotation]:
    return collect_annotations(
        (field.name, *(field.metadata.get(key, b"").decode(errors="replace") for key in (b"description", b"ucd")))
        for field in schema
        if field.metadata
    )


def _convert_from_pandas(source: Any) -> pl.DataFrame:
    """Named index levels become the first columns."""
    levels = [level for level, name in enumerate(source.index.names) if name and name not in source.columns]
    columns = [source.index.get_level_values(level).to_series() for level in levels]
    columns += [column for _, column in source.items()]
    series = []
    for name, column in zip(make_unique_names([str(column.name) for column in columns]), columns, strict=True):
        try:
            series.append(pl.Series(name, pa.array(column, from_pandas=True)))
        except (OverflowError, pa.ArrowInvalid, pa.ArrowTypeError):
            # Strings represent objects of mixed types, and integers outside int64, exactly.
            series.append(pl.Series(name, pa.array(column.astype("string"), from_pandas=True)))
    return pl.DataFrame(series)
