"""Converts to and from Astropy tables, and applies the headers that Astropy stores in files."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import astropy.table
import numpy as np
import polars as pl
import pyarrow as pa
from astropy.table.meta import get_header_from_yaml

from skysift.tables.basic_types import flatten_vectors, get_vector_shape, to_basic_types
from skysift.tables.coordinates.conversion import convert_to_icrs
from skysift.tables.coordinates.declarations import DeclaredFrame, parse_frame, parse_frame_keywords
from skysift.tables.derived_columns import apply_mask_columns
from skysift.tables.magnitude_system import record_ab_columns
from skysift.tables.metadata import METADATA_KEY
from skysift.tables.table import Header, Table, collect_annotations, wrap_frame


def convert_from_astropy(name: str, table: astropy.table.Table, frame: pl.DataFrame | None = None) -> Table:
    """If `frame` holds the rows, `table` only describes them."""
    flat = astropy.table.Table(table, copy=False)
    # A SkyCoord becomes two columns, with the names that Astropy uses in files.
    for key, column in table.columns.items():
        if hasattr(column, "icrs"):
            index = flat.colnames.index(key)
            flat.remove_column(key)
            flat.add_columns([column.icrs.ra, column.icrs.dec], [index] * 2, [f"{key}.ra", f"{key}.dec"])
    if frame is None:
        frame = pl.DataFrame([convert_to_series(key, column) for key, column in flat.columns.items()])
    units = {key: str(unit) for key in flat.colnames if (unit := getattr(flat[key], "unit", None)) and str(unit)}
    metadata = table.meta.get(METADATA_KEY) or table.meta.get(METADATA_KEY.upper())
    metadata_json = json.dumps(metadata) if isinstance(metadata, dict) else metadata
    # The units in the metadata are stale if a column was replaced, so only the columns' own units are used.
    annotations = collect_annotations(
        (key, c.info.description, (c.info.meta or {}).get("ucd")) for key, c in flat.columns.items()
    )
    header = replace(Header.parse_json(frame.schema, {}, metadata_json), units=units, annotations=annotations)
    keywords = {str(key).upper(): value for key, value in table.meta.items()}
    frames = [item for item in parse_frame_keywords(keywords, frame.columns) if item.columns[0] in table.colnames]
    descriptions = {key: column.info.description for key, column in flat.columns.items()}
    return convert_to_icrs(record_ab_columns(wrap_frame(name, frame, header), keywords, descriptions), frames)


def apply_astropy_header(table: Table, yaml: str, frames: Sequence[DeclaredFrame] = ()) -> Table:
    """Apply the units, masks and `SkyCoord` frames of the YAML header that Astropy stores in files.
    `frames` apply to the columns for which that header declares none."""
    header = get_header_from_yaml(yaml.splitlines())
    units = {column["name"]: str(column["unit"]) for column in header["datatype"] if column.get("unit")}
    units = {name: unit for name, unit in units.items() if name in table.schema} | table.header.units
    frames_by_columns: dict[tuple[str, str], DeclaredFrame | None] = {frame.columns: frame for frame in frames}
    for key, entry in header.get("meta", {}).get("__serialized_columns__", {}).items():
        for axes in (("ra", "dec"), ("l", "b"), ("lon", "lat"), ("sgl", "sgb")):
            pair = f"{key}.{axes[0]}", f"{key}.{axes[1]}"
            if "frame" in entry and all(name in table.schema for name in pair):
                attributes = {name: entry[name] for name in ("equinox", "obstime") if entry.get(name) is not None}
                is_icrs = parse_frame(entry["frame"], attributes.get("equinox")) is None
                frames_by_columns[pair] = None if is_icrs else DeclaredFrame(entry["frame"], pair, attributes)
    entries = (
        (item["name"], item.get("description"), dict(item.get("meta") or {}).get("ucd")) for item in header["datatype"]
    )
    annotations = collect_annotations(entries) | table.header.annotations
    table = apply_mask_columns(replace(table, header=replace(table.header, units=units, annotations=annotations)))
    return convert_to_icrs(table, list(filter(None, frames_by_columns.values())))


def convert_to_series(name: str, column: Any) -> pl.Series:
    data = getattr(column, "isot", getattr(column, "unmasked", column))
    values = np.asarray(np.ma.getdata(getattr(data, "value", data)))
    null_mask = np.broadcast_to(getattr(column, "mask", False), values.shape).ravel()
    flat = values.astype(values.dtype.newbyteorder("=")).ravel()
    if flat.dtype.kind == "c":
        flat = flat.astype(str)
    cells = [x.tolist() if isinstance(x, np.ndarray) else x for x in flat] if flat.dtype.kind == "O" else flat
    # `pa.array` imports pandas, which takes longer than reading most tables.
    series = pl.Series(pa.array(cells, from_pandas=True) if flat.dtype.kind in "OMmV" else flat)
    if null_mask.any():
        series = series.zip_with(pl.Series(~null_mask), series.clear(len(series)))
    if series.dtype == pl.Binary or (series.dtype == pl.Null and flat.dtype.kind == "O"):
        series = series.cast(pl.String)
    if series.dtype == pl.String:
        # Byte strings come from FITS, which pads them with spaces.
        series = series.str.strip_chars_end(" ") if flat.dtype.kind == "S" else series
        series = series.set(series == "", None)
    return (series.reshape(values.shape) if values.ndim > 1 else series).alias(name)


def to_astropy(frame: pl.DataFrame, header: Header) -> astropy.table.Table:
    columns = []
    for column in to_basic_types(frame, keep_vectors=True):
        flat, shape = flatten_vectors(column), (len(column), *get_vector_shape(column.dtype))
        if flat.dtype in (pl.String, pl.Enum):
            values = flat.cast(pl.String).fill_null("").to_numpy().astype(str)
        else:
            fill_value = float("nan") if flat.dtype.is_float() else False if flat.dtype == pl.Boolean else 0
            values = flat.fill_null(fill_value).to_numpy(writable=True)
        options = {"mask": flat.is_null().to_numpy().reshape(shape)} if flat.has_nulls() else {}
        column_class = astropy.table.MaskedColumn if flat.has_nulls() else astropy.table.Column
        columns.append(column_class(values.reshape(shape), column.name, unit=header.units.get(column.name), **options))
        annotation = header.get_annotation(column.name)
        columns[-1].description, columns[-1].meta = (
            annotation.description or None,
            {"ucd": annotation.ucd} if annotation.ucd else {},
        )
    return astropy.table.Table(columns, meta={METADATA_KEY: json.loads(header.to_json())}, copy=False)


def parse_votable_infos(document: Any) -> tuple[list[Any], str | None]:
    """Return the INFO elements of a parsed VOTable, and the service's error message if one of them reports it."""
    infos = [*document.iter_info(), *(info for resource in document.resources for info in resource.infos)]
    for info in infos:
        if str(info.name).upper() == "ERROR" or f"{info.name}={info.value}".upper() == "QUERY_STATUS=ERROR":
            return infos, " ".join((info.content or info.value or "").split())[:200].rstrip(".")
    return infos, None
