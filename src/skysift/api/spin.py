"""`spin`: the rotation of the frame that a sample's Gaia proper motions define, and its astrometric purity."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skysift.analysis.sample_definitions import get_recorded_recipe
from skysift.analysis.spin import SpinStatistics, build_spin_accumulator, compute_spin_statistics
from skysift.api.support.arguments import list_input_files
from skysift.api.support.results import Result, exclude_from_summary
from skysift.errors import SkysiftError
from skysift.execution.pool import create_pool
from skysift.plotting.page import resolve_page_destination
from skysift.plotting.spin_page import build_spin_page
from skysift.preprocessing.catalogue import open_catalogue
from skysift.preprocessing.column_mapping import find_column, resolve_columns
from skysift.preprocessing.features import check_quantity_names
from skysift.tables.dust_maps import DustLike
from skysift.tables.reader import TableLike
from skysift.tables.writer import PathLike


@dataclass(frozen=True, kw_only=True)
class SpinResult(SpinStatistics, Result):
    output: Path | None
    figures: dict[str, Any] = exclude_from_summary()
    plots: dict[str, Any] = exclude_from_summary()


def spin(
    table: TableLike,
    output: PathLike | None = None,
    *,
    bins: Sequence[float] | None = None,
    max_ebv: float | None = None,
    min_dec: float | None = None,
    magnitude: str | None = None,
    dust: DustLike = None,
    columns: Mapping[str, str] | None = None,
    figures: PathLike | None = None,
    figure_format: str = "pdf",
    overwrite: bool = False,
    workers: int | None = None,
) -> SpinResult:
    """Fit a solid rotation to the Gaia proper motions of sources that should have none.

    In a classified table the candidates are the rows more likely extragalactic than not. In any other
    table they are all rows.

    Args:
        table: Gaia rows, or a table matched to them: a path, several paths, an Astropy table, or a pandas,
            Polars or Arrow frame. The purity estimate needs a left join.
        output: The HTML page to write, with ω against G.
        bins: The edges of the bins of G. By default, integer magnitudes.
        max_ebv: Use only rows of lower E(B−V). The NEWS paper has 0.1.
        min_dec: Use only rows north of this declination, in degrees. The NEWS paper has −30.
        magnitude: The column that limits the candidates of the purity estimate. By default g, or else W1.
        dust: A dust map, for `max_ebv`.
        columns: The column that holds a quantity, such as `{"gaia_pmra": "pmra_2"}`.
        figures: A directory in which to save each figure.
        figure_format: `pdf` or `png`.
        overwrite: Replace outputs that exist.
        workers: Threads to use. By default, all cores.

    Examples:
        >>> skysift.spin("gaia.parquet").sources > 1000
        True
    """
    for option, value in (("--max-ebv", max_ebv), ("--min-dec", min_dec)):
        if value is not None and not math.isfinite(value):
            raise SkysiftError(f"{option} is {value}. Give a finite number.")
    with create_pool(workers) as pool:
        input_table = open_catalogue(table, workers, columns)
        check_quantity_names(columns, get_recorded_recipe(input_table), ["depth"])
        input_files = list_input_files([input_table], dust=dust)
        destination = resolve_page_destination(output, figures, figure_format, overwrite, input_files)
        mapping = resolve_columns(input_table, {**(columns or {}), **({"depth": magnitude} if magnitude else {})})
        has_depth_column = bool(magnitude and find_column(input_table, magnitude))
        accumulator = build_spin_accumulator(mapping, bins, max_ebv, min_dec, has_depth_column, dust)
        statistics, notes = compute_spin_statistics(mapping, accumulator, pool)
    notes = (*input_table.notes, *notes)
    page = build_spin_page(statistics, notes, Path(input_table.name).name, mapping.surveys)
    destination.write_page(page)
    return SpinResult(**vars(statistics), output=destination.path, figures=page.figures, plots=page.plots, notes=notes)
