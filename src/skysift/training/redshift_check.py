"""Rejects a recipe that uses a spectroscopic redshift as a feature."""

import re

import polars as pl

from skysift.config.recipe import Recipe
from skysift.errors import SkysiftError
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.preprocessing.labels import MAX_REDSHIFT
from skysift.tables.table import Table

_JOIN_SUFFIX = r"(_(right|previous|\d|x|y))*"
_REDSHIFT_NAME = re.compile(
    r"(?!.*phot)(.*redshift.*|(.*[_.])?(spec_?z|z_?(spec|sp|best|helio|hel|cmb|noqso|pipe|qso|vi)|cz)(_?err.*)?)"
    + _JOIN_SUFFIX
)
_Z_NAME = re.compile(rf"(.*\.|(sdss|desi|gama|lamost|spec)_)?z{_JOIN_SUFFIX}")
_Z_ERROR_NAME = re.compile(rf"(z_?err(or)?(_noqso)?|e_z){_JOIN_SUFFIX}")


def check_no_redshift_feature(recipe: Recipe, column_mapping: ColumnMapping) -> None:
    """The redshift comes from the same spectrum as the label, so it leaks the label into the cross-validation."""
    table = column_mapping.table
    for quantity in recipe.feature_quantities:
        spec, columns = column_mapping.specs.get(quantity), column_mapping.get_candidates(quantity)
        if len(columns) == 1 and not (spec and spec.kind == "flux") and _is_redshift_column(table, columns[0]):
            raise SkysiftError(
                f"{table.name}: {recipe.name} uses the column '{columns[0]}' as a feature, but it is a redshift or "
                "its error, which only sources with a spectrum have. Remove that feature, or rename the column if "
                "it is photometry."
            )


def _is_redshift_column(table: Table, column: str) -> bool:
    """A column named z is a redshift or a magnitude, which its values distinguish."""
    name = column.strip().lower()
    if _Z_ERROR_NAME.fullmatch(name):
        return any(_is_redshift_column(table, other) for other in table.columns if _Z_NAME.fullmatch(other.lower()))
    if not _Z_NAME.fullmatch(name):
        return bool(_REDSHIFT_NAME.fullmatch(name))
    for part in table.iter_parts():
        values = part.load_columns([column]).to_series().cast(pl.Float64, strict=False)
        if len(values := values.filter(values.is_between(-1, 40) & (values != 0))):
            return bool((values < MAX_REDSHIFT).sum() > len(values) / 2)
    return False
