"""The rows and columns to request from an archive, independent of the route."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from skysift.archives.client import RequestError
from skysift.archives.regions import Region
from skysift.archives.schema import Archive
from skysift.config.recipe import Recipe
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.quantity_reader import HAS_PREFIX
from skysift.tables.table import wrap_frame

_NUMERIC_DTYPES = {"float32": pl.Float32(), "float64": pl.Float64(), "int32": pl.Int32(), "int64": pl.Int64()}
_DTYPES = {**_NUMERIC_DTYPES, "text": pl.String(), "boolean": pl.Boolean()}


def build_fetch_schema(archive: Archive, recipe: Recipe | None, for_training: bool) -> pl.Schema:
    """Return the archive's columns, without the photometric quantities that `recipe` does not read."""
    schema = pl.Schema({name: _DTYPES[type_name] for name, type_name in archive.columns.items()})
    if recipe is None:
        return schema
    cuts = [*recipe.all_cuts.values(), *(cut for sample in recipe.samples.values() for cut in sample.cuts.values())]
    expressions = [*recipe.prediction_expressions, *(cut.keep for cut in cuts), *recipe.colours.values()]
    quantities = recipe.list_quantities(*expressions)
    if for_training:
        errors = recipe.oversampling.errors if recipe.oversampling else {}
        quantities += [error for name, error in errors.items() if name in quantities]
        quantities += recipe.list_quantities(recipe.training.error)
    mapping = resolve_columns(wrap_frame(archive.title, pl.DataFrame(schema=schema)), extra=recipe.columns)
    mapped = {column for columns in mapping.candidates.values() for column in columns}
    required = {column for name in quantities for column in mapping.get_candidates(name.removeprefix(HAS_PREFIX))}
    required |= {archive.identifier, *archive.position}
    return pl.Schema({name: dtype for name, dtype in schema.items() if name in required or name not in mapped})


@dataclass(frozen=True)
class ArchiveQuery:
    archive: Archive
    schema: pl.Schema
    region: Region

    def cast_columns(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Convert a response to the names and types of `schema`, so that all parts can be concatenated."""
        response_names = match_column_names(self.schema, frame.columns)
        columns = []
        for name, dtype in self.schema.items():
            column = frame[response_names[name]].alias(name)
            if column.dtype.is_float():
                if name == self.archive.identifier and column.len():
                    raise RequestError(f"the identifier '{name}' is a float, which loses digits", permanent=True)
                column = column.fill_nan(None)
            elif column.dtype == pl.String:
                column = column.str.strip_chars().replace("", None)
            converted = column
            if name in self.archive.unsigned:
                converted = column.cast(pl.Int128, strict=False) % pl.Series([2**64], dtype=pl.Int128)
            converted = converted.cast(dtype, strict=False)
            if converted.null_count() > column.null_count():
                raise RequestError(f"column '{name}' cannot be cast to {self.archive.columns[name]}", permanent=True)
            columns.append(converted)
        return pl.DataFrame(columns)

    def filter_region(self, frame: pl.DataFrame) -> pl.DataFrame:
        ra, dec = (frame[name].cast(pl.Float64).to_numpy() for name in self.archive.position)
        return frame.filter(pl.Series(self.region.contains_positions(ra, dec)))


def match_column_names(names: Iterable[str], response_names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` to one of `response_names`, ignoring letter case, which services do not preserve."""
    by_lowercase = {name.lower(): name for name in response_names}
    if missing := [name for name in names if name.lower() not in by_lowercase]:
        raise RequestError(f"the response has no column '{missing[0]}'", permanent=True)
    return {name: by_lowercase[name.lower()] for name in names}
