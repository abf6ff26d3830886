"""`report`: maps and colour checks of a classified table, which need no labels."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from operator import add
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from skysift.analysis.diagnostics import DiagnosticReader, build_diagnostic_reader
from skysift.analysis.histograms import Axis, Histograms, build_1d_axis, build_2d_axes, compute_histograms
from skysift.analysis.provenance import ModelProvenance, read_provenance
from skysift.analysis.sky_checks import (
    CHECK_AXIS,
    MOTION_SIGNIFICANCE,
    MOTION_TITLE,
    MotionCheck,
    build_count_check,
    count_moving_sources,
)
from skysift.analysis.sky_maps import SkyField, SkyMap, SkySums, find_field, write_maps
from skysift.analysis.subclasses import count_subclasses, list_subclass_columns
from skysift.api.support.arguments import list_input_files
from skysift.api.support.results import Result, exclude_from_summary
from skysift.config.choices import MagnitudeMode
from skysift.config.output_columns import FLAGS_COLUMN, SUBCLASS_COLUMN, SUBCLASSES, get_probability_column
from skysift.errors import SkysiftError
from skysift.execution.pool import Pool, create_pool
from skysift.flags import UNCLASSIFIED, Flag
from skysift.models.model import Model
from skysift.plotting.overview_page import build_overview_page
from skysift.plotting.page import Plot, list_credits, resolve_page_destination
from skysift.preprocessing.catalogue import open_catalogue
from skysift.preprocessing.quantity_reader import GALACTIC
from skysift.tables.dust_maps import DustLike
from skysift.tables.publishing import write_atomically
from skysift.tables.reader import TableLike
from skysift.tables.table import Part, Table
from skysift.tables.writer import PathLike, resolve_destination

_WARNING_FRACTION = 0.2
_STAR = get_probability_column("star")


@dataclass(frozen=True, kw_only=True)
class ReportResult(Result):
    """`field` is the circle that a small-area map covers, and None for an all-sky map. `figures` holds the
    Matplotlib figures by name, and `sky` the HEALPix map."""

    rows: int
    classified: int
    classes: dict[str, int]
    subclasses: dict[str, int]
    flags: dict[str, int]
    unchecked_flags: list[str]
    model: str | None
    model_hash: str | None
    simulated: bool
    priors: dict[str, Any] | None
    without_position: int
    nside: int | None
    field: SkyField | None
    output: Path | None
    maps: Path | None
    figure_files: list[Path]
    figures: dict[str, Figure] = exclude_from_summary()
    plots: dict[str, Plot] = exclude_from_summary()
    sky: SkyMap | None = exclude_from_summary()


def report(
    table: TableLike,
    output: PathLike | None = None,
    *,
    model: str | PathLike | Model | None = None,
    maps: PathLike | None = None,
    figures: PathLike | None = None,
    figure_format: str = "pdf",
    columns: Mapping[str, str] | None = None,
    dust: DustLike = None,
    magnitudes: MagnitudeMode = "check",
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
) -> ReportResult:
    """Draw a classified table's sky maps, magnitudes and colours, and count its flags.

    Args:
        table: The output of `classify`: a path, several paths, an Astropy table, or a pandas, Polars or Arrow frame.
        output: The HTML page to write. The result's `figures` hold the figures with or without it.
        model: The model that classified the table, for its card and training histograms. A shipped model
            is found from the table's metadata.
        maps: A FITS file for the HEALPix maps of counts and mean probabilities.
        figures: A directory in which to save each figure.
        figure_format: `pdf` or `png`.
        columns: The column that holds a quantity, such as `{"w1mpro": "W1"}`.
        dust: Dust maps, for a recipe that corrects for extinction.
        magnitudes: As for `classify`, for a table whose metadata does not record the system.
        overwrite: Replace outputs that exist.
        workers: Threads to use. By default, all cores.
        scheduler: A Dask client, or a scheduler's address.

    Examples:
        >>> "density_maps" in skysift.report("galaxies.parquet").figures
        True
    """
    with create_pool(workers, scheduler) as pool:
        input_table = open_catalogue(table, workers, columns)
        provenance = read_provenance(input_table, model, columns, dust, magnitudes)
        input_files = list_input_files([input_table], model, dust=dust)
        page_destination = resolve_page_destination(output, figures, figure_format, overwrite, input_files)
        if maps is not None and Path(maps).suffix.lower() not in (".fits", ".fit"):
            raise SkysiftError(f"{maps}: the maps are written as FITS. Give a name that ends in .fits.")
        map_destination = None if maps is None else resolve_destination(maps, overwrite, input_files)
        if not input_table.row_count:
            raise SkysiftError(f"{input_table.name} has no rows. Check the command that wrote it.")

        reader = build_diagnostic_reader(provenance, GALACTIC, {MOTION_TITLE: MOTION_SIGNIFICANCE})
        titles = filter(None, (reader.magnitude_title, *reader.colour_titles))
        axes_1d = [build_1d_axis(title, provenance.model, title == reader.magnitude_title) for title in titles]
        axes_1d += [CHECK_AXIS] if reader.magnitude_title == CHECK_AXIS.title else []
        axes_2d = build_2d_axes(reader.expressions)
        histograms, sky, subclass_counts, motion_check = _scan_table(input_table, reader, axes_1d, axes_2d, pool)
    if map_destination and not sky:
        raise SkysiftError(
            f"{input_table.name} has no positions to map. Give --column ra=NAME --column dec=NAME, or omit --maps."
        )

    field = find_field(sky.pixels, sky.order) if sky else None
    without_position = input_table.row_count - (int(sky.row_counts.sum()) if sky else 0)
    notes = (*provenance.notes, *_list_notes(provenance, reader, histograms, without_position))
    count_check = None
    if CHECK_AXIS in axes_1d:
        count_check = build_count_check(histograms, sky, list(provenance.classes)) if sky else None
        del histograms.counts_1d[CHECK_AXIS]
    if not provenance.simulated:
        notes += tuple(note for check in (count_check, motion_check) if check for note in check.iter_notes())
    subclasses = dict.fromkeys(SUBCLASSES if SUBCLASS_COLUMN in input_table.schema else (), 0) | subclass_counts
    unchecked_flags = _list_unchecked_flags(provenance, histograms)
    credits = list_credits(provenance.column_mapping.surveys)
    page = build_overview_page(
        provenance,
        histograms,
        subclasses,
        unchecked_flags,
        reader.magnitude_title,
        sky,
        field,
        notes,
        credits,
        count_check,
        motion_check,
    )
    with ExitStack() as stack:
        if map_destination and sky:
            write_maps(sky, list(provenance.classes), stack.enter_context(write_atomically(map_destination)))
        figure_files = page_destination.write_page(page)
    return ReportResult(
        rows=input_table.row_count,
        classified=int(histograms.level_counts.sum()),
        classes=dict(zip(provenance.classes, histograms.level_counts.sum(axis=1).tolist(), strict=True)),
        subclasses=subclasses,
        flags={flag.key: int(histograms.count_flagged(flag).sum()) for flag in Flag},
        unchecked_flags=unchecked_flags,
        model=provenance.recipe.name if provenance.recipe else None,
        model_hash=provenance.model_hash,
        simulated=provenance.simulated,
        priors=provenance.priors.to_dict() if provenance.priors else None,
        without_position=without_position,
        nside=1 << sky.order if sky else None,
        field=field,
        output=page_destination.path,
        maps=map_destination.path if map_destination else None,
        figure_files=figure_files,
        figures=page.figures,
        plots=page.plots,
        sky=sky,
        notes=notes,
    )


def _scan_table(
    table: Table, reader: DiagnosticReader, axes_1d: list[Axis], axes_2d: list[tuple[Axis, Axis]], pool: Pool
) -> tuple[Histograms, SkyMap | None, Counter[str], MotionCheck | None]:
    has_motions = CHECK_AXIS in axes_1d and MOTION_TITLE in reader.expressions and _STAR in reader.probability_columns

    def scan_part(task: tuple[Part, bool]) -> list[Any]:
        part, may_be_field = task
        part = part.preload_columns([*reader.reader.columns, *list_subclass_columns(table)])
        batch = reader.load_batch(part)
        histograms, predicted = compute_histograms(batch.probabilities, batch.flags, batch.values, axes_1d, axes_2d)
        glon, glat = (batch.quantities[name].to_numpy() for name in GALACTIC)
        totals = [histograms, SkySums.accumulate_rows(glon, glat, predicted, batch.probabilities, may_be_field)]
        totals.append(count_subclasses(table, part))
        if has_motions:
            p_star = batch.probabilities[reader.probability_columns.index(_STAR)]
            totals.append(count_moving_sources(batch.values[CHECK_AXIS.title], batch.values[MOTION_TITLE], p_star))
        return totals

    # Tasks are created as the results arrive, so the parts of an all-sky table soon stop building maps of a field.
    totals: list[Any] = []
    tasks = ((part, not totals or totals[1].may_be_field) for part in table.iter_parts())
    for part_totals in pool.map_tasks(scan_part, tasks, "Counting", table.row_count, lambda task: task[0].row_count):
        totals = list(map(add, totals, part_totals)) if totals else part_totals
    histograms, sums, subclass_counts, *motions = totals
    return histograms, sums.build_map(), +subclass_counts, motions[0] if motions else None


def _list_unchecked_flags(provenance: ModelProvenance, histograms: Histograms) -> list[str]:
    """Without a record of them, a flag is known to have been checked only if it is set or its inputs are present."""
    mapping = provenance.column_mapping
    if not mapping.has_quantity(FLAGS_COLUMN):
        return [flag.key for flag in Flag]
    if (recorded := mapping.table.header.metadata.unchecked_flags) is not None:
        return recorded
    checked = UNCLASSIFIED | (Flag.CROWDED_PLANE | Flag.IN_TRAINING_SET if mapping.positions else 0)
    return [flag.key for flag in Flag if flag not in checked and not histograms.count_flagged(flag).any()]


def _list_notes(
    provenance: ModelProvenance, reader: DiagnosticReader, histograms: Histograms, without_position: int
) -> list[str]:
    mapping, priors = provenance.column_mapping, provenance.priors
    row_count = mapping.table.row_count
    off_model = histograms.count_flagged(Flag.OFF_MODEL).sum() / row_count
    crowded = histograms.count_flagged(Flag.CROWDED_PLANE).sum() / row_count
    has_training_priors = bool(priors and priors.kind == "training" and not provenance.out_of_fold)
    notes = {
        "The table has no positions, so there are no maps.": without_position == row_count,
        f"Rows without a position, which are not on the maps: {without_position:,}.": 0 < without_position < row_count,
        "The table has no magnitudes or colours to plot.": not reader.expressions,
        f"The table has no {FLAGS_COLUMN}, so no flag is counted.": not mapping.has_quantity(FLAGS_COLUMN),
        f"{off_model:.0%} of the rows are unlike the training set, and have no class.": off_model > _WARNING_FRACTION,
        f"{crowded:.0%} of the rows lie in the crowded Galactic plane, where few galaxy and quasar "
        "candidates are real.": crowded > _WARNING_FRACTION,
        "The probabilities assume the training set's class fractions, not those of the sky.": has_training_priors,
    }
    return [note for note, applies in notes.items() if applies]
