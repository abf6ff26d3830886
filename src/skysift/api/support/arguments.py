"""Checks on arguments that several public functions take."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from skysift.errors import SkysiftError
from skysift.tables.dust_maps import DustLike, list_dust_files
from skysift.tables.publishing import Destination
from skysift.tables.table import Table
from skysift.tables.writer import PathLike, infer_format, resolve_table_destination


def parse_radius(radius: Any, name: str = "The radius") -> float:
    """Convert a number of arcseconds, or an Astropy angle, to arcseconds."""
    try:
        radius_arcsec = float(radius.to_value("arcsec") if hasattr(radius, "to_value") else radius)
    except (TypeError, ValueError):
        radius_arcsec = math.nan
    if not 0 < radius_arcsec < math.inf:
        raise SkysiftError(f"{name} is {radius}. Give a number of arcseconds above zero.")
    return min(radius_arcsec, 180.0 * 3600)


def list_input_files(tables: Iterable[Table | None], *choices: object, dust: DustLike = None) -> list[Path]:
    """Return the files that no output may replace: those of `tables` and `dust`, and each of `choices` (a
    recipe, model, survey or MOC) that is the path of a file."""
    paths = [Path(choice).expanduser() for choice in choices if isinstance(choice, str | os.PathLike)]
    table_files = [path for table in tables if table for path in table.files]
    return [*table_files, *filter(Path.is_file, paths), *(path for path, _ in list_dust_files(dust))]


def resolve_optional_destination(
    output: PathLike | None, overwrite: bool, input_files: Iterable[PathLike], format: str | None = None
) -> Destination | None:
    return None if output is None else resolve_table_destination(output, overwrite, input_files, format)


def can_store_units(output: PathLike | None, format: str | None, source: Any = None) -> bool:
    """Return whether the rows are written, or returned in the type of `source`, with their units and metadata."""
    if output is None:
        return hasattr(source, "colnames") or hasattr(source, "iloc") or type(source).__module__.startswith("pyarrow")
    return not (format or infer_format(Path(output)) or "").startswith(("csv", "tsv", "ds9", "mrt"))


def list_table_notes(*tables: Table | None) -> list[str]:
    return [note for table in tables if table for note in table.notes]


def describe_renamed_columns(output_columns: dict[str, str]) -> list[str]:
    """Return a note on the input columns that were renamed to avoid skysift's, if there are any."""
    renamed = [new_name for name, new_name in output_columns.items() if new_name != name]
    return [f"The table's own columns of the same names are kept as {', '.join(renamed)}."] if renamed else []


def to_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
