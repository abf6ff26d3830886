"""`fit_selection_function`: a sample's footprint, selection function and random catalogue."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from mocpy import MOC

from skysift.analysis.selection_function.checks import (
    Correlation,
    TemplateTrend,
    compute_correlation,
    compute_empty_fraction,
    compute_expected_counts,
    compute_trend,
)
from skysift.analysis.selection_function.files import build_redshift_distribution, write_randoms, write_selection_map
from skysift.analysis.selection_function.fit import MIN_PIXEL_COUNT, fit_selection
from skysift.analysis.selection_function.grid import build_grid
from skysift.analysis.selection_function.sample import SampleCounts, check_row_count, count_sample, estimate_mask
from skysift.analysis.selection_function.templates import evaluate_templates
from skysift.api.support.arguments import list_input_files
from skysift.api.support.results import Result, exclude_from_summary
from skysift.archives.regions import MAX_ORDER, parse_region
from skysift.config.output_columns import REDSHIFT_COLUMNS
from skysift.errors import SkysiftError
from skysift.execution.pool import create_pool
from skysift.execution.progress import report_progress
from skysift.plotting.page import DUST_CREDIT, Page, Plot, resolve_page_destination
from skysift.plotting.selection_page import build_selection_sections, plot_selection_maps
from skysift.preprocessing.catalogue import open_catalogue
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.features import check_quantity_names
from skysift.preprocessing.labels import MAX_REDSHIFT, REDSHIFT, REDSHIFT_NAMES, find_redshift_column
from skysift.sky.healpix import compute_pixel_area
from skysift.tables.dust_maps import DustLike, read_dust_maps, read_template_map, split_qualifiers
from skysift.tables.publishing import Destination, list_files, write_atomically, write_marker
from skysift.tables.reader import TableLike
from skysift.tables.table import Header
from skysift.tables.writer import PathLike, resolve_destination, write_file

_MAX_RANDOM_FACTOR = 1000
_MAX_TREND_RESIDUAL = 0.05
_MAX_EMPTY_FRACTION = 0.05


@dataclass(frozen=True, kw_only=True)
class SelectionFunctionResult(Result):
    """`rows` are those inside the mask, and `removed` counts the others. `templates` has each template's use and the
    sample's density against it. `selection_range` spans 98% of the footprint."""

    rows: int
    removed: dict[str, int]
    area_deg2: float
    nside: int
    selection_range: tuple[float, float]
    templates: dict[str, TemplateTrend]
    penalty: float
    correlation: Correlation
    randoms: int
    redshift_column: str | None
    output: Path
    files: list[str]
    figures: dict[str, Figure] = exclude_from_summary()
    plots: dict[str, Plot] = exclude_from_summary()


def fit_selection_function(
    table: TableLike,
    output: PathLike,
    *,
    dust: DustLike = None,
    mask: PathLike | MOC | None = None,
    templates: Mapping[str, PathLike] | None = None,
    random_factor: float = 10,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
) -> SelectionFunctionResult:
    """Fit a sample's density to maps of systematic effects, and draw randoms that follow the fit.

    Args:
        table: Any table with positions: a path, several paths, an Astropy table, or a pandas, Polars or Arrow frame.
        output: The directory for `selection_function.fits`, `mask.fits`, `randoms.parquet`, `report.html` and, if
            the sample has redshifts, `redshift_distribution.ecsv`.
        dust: A map of E(B−V). By default, a coarse one that skysift ships.
        mask: The footprint, as a MOC or its file. By default, it is estimated from the sample.
        templates: More HEALPix maps by name. One named like a built-in template replaces it.
        random_factor: The number of randoms per row.
        seed: The randoms' seed.
        columns: The columns of `ra`, `dec` or `redshift`, if they are not recognised.
        overwrite: Replace an earlier output.
        workers: Threads to use. By default, all cores.

    Examples:
        >>> result = skysift.fit_selection_function("galaxies.parquet", "galaxy-randoms", random_factor=2)
        >>> result.randoms == 2 * result.rows
        True
    """
    if not 0 < random_factor <= _MAX_RANDOM_FACTOR:
        raise SkysiftError(f"--random-factor is {random_factor}. Give a number above 0, up to {_MAX_RANDOM_FACTOR}.")
    if seed < 0:
        raise SkysiftError(f"--seed is {seed}. Give 0 or more.")
    with create_pool(workers) as pool:
        input_table, templates = open_catalogue(table, workers, columns), templates or {}
        check_quantity_names(columns, extra_names=[REDSHIFT])
        mapping = resolve_columns(input_table, columns)
        template_paths = (split_qualifiers(source)[0] for source in templates.values())
        input_files = list_input_files([input_table], mask, *template_paths, dust=dust)
        destination = resolve_destination(output, overwrite, input_files, is_directory=True)
        dust_maps = read_dust_maps(dust)
        if dust_maps and "ebv" not in dust_maps:
            raise SkysiftError("--dust holds no map of E(B−V). Give one, or omit --dust.")
        user_maps = {name: read_template_map(name, source) for name, source in templates.items()}

        # Find the footprint, and count the rows in its pixels.
        region = parse_region(moc=estimate_mask(mapping, pool) if mask is None else mask)
        grid = build_grid(region)
        redshift_column = find_redshift_column(mapping, (REDSHIFT_COLUMNS[0], *REDSHIFT_NAMES))
        sample = count_sample(mapping, region, grid, redshift_column, pool)
        counts, row_count = sample.pixel_counts, int(sample.pixel_counts.sum())
        if sample.positioned_count and not row_count:
            raise SkysiftError(f"No row of {input_table.name} is inside --mask. Give a mask of its field, or none.")
        check_row_count(input_table, row_count, "inside the mask")
        if grid.coverage.sum() < MIN_PIXEL_COUNT:
            raise SkysiftError(
                f"{input_table.name} covers {region.area_deg2:.2g} deg², and a selection function needs "
                f"{MIN_PIXEL_COUNT * compute_pixel_area(grid.order):.2g}. Give a wider sample."
            )

        # Fit the counts, and compare them with the fit.
        template_values = evaluate_templates(grid, dust_maps, user_maps)
        with report_progress("Fitting the templates", 1):
            fit = fit_selection(grid, counts, template_values, pool.worker_count)
        expected = compute_expected_counts(grid, counts, fit.selection)
        if (empty_fraction := compute_empty_fraction(grid, counts, expected[1])) > _MAX_EMPTY_FRACTION:
            raise SkysiftError(
                f"{input_table.name} is too patchy, or smaller than its mask: it has no rows in "
                f"{empty_fraction:.0%} of the mask, which no "
                f"template explains. {'Give a --mask' if mask is None else 'Omit --mask, or give one'} that it fills."
            )
        trends = {
            name: compute_trend(grid, values, counts, expected, fit.shapes[name])
            for name, values in template_values.items()
        }
        correlation = compute_correlation(grid, counts, expected, pool.worker_count)

        if REDSHIFT in mapping.candidates and not len(sample.redshifts):
            raise SkysiftError(
                f"{input_table.name} has no value from 0 to {MAX_REDSHIFT} in '{redshift_column}'. Name a "
                f"column of redshifts."
            )
        redshift_column = redshift_column if len(sample.redshifts) else None
        redshifts = None
        if redshift_column:
            redshifts = build_redshift_distribution(sample.redshift_histograms, region.area_deg2), redshift_column
        removed = {"no position": input_table.row_count - sample.positioned_count}
        removed["outside the mask"] = sample.positioned_count - row_count
        notes = [
            *input_table.notes,
            *_iter_notes(sample, trends, removed, redshift_column, bool(dust_maps), mask is None),
        ]
        notes += [f"The template '{name}' is constant over the footprint." for name in templates if name not in trends]
        low, high = np.quantile(fit.selection, [0.01, 0.99]).tolist()
        used = ", ".join(name for name, shape in fit.shapes.items() if shape != "unused")
        summary = f"{row_count:,} rows over {region.area_deg2:,.1f} deg². " + (
            f"The selection function follows {used}, and runs from {low:.2f} to {high:.2f}."
            if used
            else "No template predicts their density, so the selection function is uniform."
        )
        sections = build_selection_sections(
            plot_selection_maps(grid, counts, expected, fit.selection), trends, correlation, redshifts
        )
        summary = "Simulated sky. " * input_table.header.metadata.simulated + summary
        page = Page(
            f"Selection function of {Path(input_table.name).name}", summary, sections, notes, None, [DUST_CREDIT]
        )

        random_count = max(round(random_factor * row_count), 1)
        with write_atomically(destination) as directory:
            directory.mkdir()
            write_selection_map(directory / "selection_function.fits", grid, fit.selection, counts)
            MOC.from_depth29_ranges(_get_mask_order(region.coverage), region.coverage).save(
                str(directory / "mask.fits")
            )
            redshift_values = {redshift_column: sample.redshifts} if redshift_column else {}
            write_randoms(directory / "randoms.parquet", grid, fit.selection, redshift_values, random_count, seed, pool)
            if redshifts:
                header = Header(redshifts[0].schema, dict.fromkeys(("density", "stacked_density"), "deg-2"))
                write_file(Destination(directory / "redshift_distribution.ecsv", "ecsv"), header, [redshifts[0]])
            resolve_page_destination(directory / "report.html").write_page(page)
            write_marker(directory, files := list_files(directory))

    return SelectionFunctionResult(
        rows=row_count,
        removed=removed,
        area_deg2=region.area_deg2,
        nside=1 << grid.order,
        selection_range=(low, high),
        templates=trends,
        penalty=fit.penalty,
        correlation=correlation,
        randoms=random_count,
        redshift_column=redshift_column,
        output=destination.path,
        files=files,
        figures=page.figures,
        plots=page.plots,
        notes=tuple(notes),
    )


def _iter_notes(
    sample: SampleCounts,
    trends: Mapping[str, TemplateTrend],
    removed: Mapping[str, int],
    redshift_column: str | None,
    has_dust_map: bool,
    is_estimated_mask: bool,
) -> Iterator[str]:
    if count := removed["outside the mask"]:
        yield f"{count:,} rows are outside mask.fits. Leave them out of a comparison with the randoms."
    if is_estimated_mask:
        yield "The footprint was estimated from the rows. It misses holes that would hold fewer than about 25 of them."
    if not has_dust_map:
        yield "The dust template has a resolution of about 1°. Give --dust for a finer one."
    if not redshift_column:
        yield "The sample has no redshifts. Add them with `classify --redshift`, or give --column redshift=NAME."
    elif count := int(sample.pixel_counts.sum() - sample.redshift_histograms[0].sum()):
        yield f"{count:,} rows have no usable '{redshift_column}'. The randoms take their redshifts from the others."
    for name, trend in trends.items():
        if (residual := np.max(np.abs(np.array(trend.after) - 1) - 3 * np.array(trend.errors))) > _MAX_TREND_RESIDUAL:
            yield f"The density still varies with {name}, by over {residual:.0%}. Mask the worst regions."


def _get_mask_order(ranges: np.ndarray) -> int:
    """Return the lowest order whose pixels make up the order-29 `ranges`."""
    bits = int(np.bitwise_or.reduce(ranges, axis=None))
    return max(MAX_ORDER - ((bits & -bits).bit_length() - 1) // 2, 0)
