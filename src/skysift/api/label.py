"""`label`: give photometric sources the classes of their spectra."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from skysift.api.support.arguments import (
    can_store_units,
    describe_renamed_columns,
    list_input_files,
    list_table_notes,
    parse_radius,
    resolve_optional_destination,
)
from skysift.api.support.results import Result, exclude_from_summary
from skysift.config.recipe import Recipe, load_recipe
from skysift.config.spectroscopic_survey import load_spectroscopic_survey
from skysift.crossmatch.labelling import MAX_LISTED_CONFLICTS, build_labeller
from skysift.crossmatch.spectra import read_spectra
from skysift.errors import rename_option_in_errors
from skysift.execution.output import compute_fingerprint, open_output
from skysift.execution.pool import create_pool
from skysift.preprocessing.catalogue import open_catalogue
from skysift.preprocessing.features import check_quantity_names
from skysift.tables.in_memory import add_row_index, convert_to_input_type, unwrap_table
from skysift.tables.reader import TableLike
from skysift.tables.table import Header
from skysift.tables.writer import PathLike


@dataclass(frozen=True, kw_only=True)
class LabelResult(Result):
    """`removed` counts the spectra that each cut removed. `conflicts` counts the sources excluded because their
    spectra disagree. `conflicting_rows` holds the 1-based row numbers of the first of them in the photometry."""

    survey: str
    rows: int
    classes: dict[str, int]
    photometry_rows: int
    spectra: int
    removed: dict[str, int]
    skipped_cuts: list[str]
    unmatched_spectra: int
    repeat_spectra: int
    conflicts: int
    conflicting_rows: list[int]
    output: Path | None
    table: Any = exclude_from_summary()
    header: Header = exclude_from_summary()


def label(
    photometry: TableLike,
    spectra: TableLike,
    output: PathLike | None = None,
    *,
    survey: str | PathLike,
    recipe: str | PathLike | Recipe | None = None,
    radius: Any = 1.0,
    columns: Mapping[str, str] | None = None,
    spectra_columns: Mapping[str, str] | None = None,
    scratch: PathLike | None = None,
    format: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
) -> LabelResult:
    """Write the sources that have a good spectrum, with `class`, `spec_z` and `spec_sep_arcsec`.

    Each spectrum is matched to its nearest source. A source with several is written once, unless they disagree.

    Args:
        photometry: A path, several paths, an Astropy table, or a pandas, Polars or Arrow frame.
        spectra: The spectroscopic list, in any of those forms.
        output: The output path. If None, the rows are returned in the result's `table`.
        survey: A built-in spectroscopic survey's name, or a TOML file that describes one.
        recipe: A recipe whose `label_cuts` are applied too.
        radius: In arcseconds, or an Astropy angle.
        columns: The photometry's column for a quantity, such as `{"ra": "ALPHA", "dec": "DELTA"}`.
        spectra_columns: The same for the spectra.
        scratch: The directory for temporary files. By default, beside the output.
        format: The output format, such as `hats`, if the suffix does not determine it.
        overwrite: Replace an existing output.
        workers: Threads to use. By default, all cores.
        scheduler: A Dask client, or a scheduler's address.

    Examples:
        >>> sorted(skysift.label("allwise.parquet", "spectra.fits", survey="sdss").classes)
        ['galaxy', 'quasar', 'star']
    """
    radius, survey_settings = parse_radius(radius), load_spectroscopic_survey(survey)
    loaded_recipe = None if recipe is None else load_recipe(recipe)
    with create_pool(workers, scheduler) as pool:
        check_quantity_names(columns, loaded_recipe, survey_settings.photometry)
        photometry = unwrap_table(photometry)
        source = photometry if output is not None else add_row_index(photometry)
        source_table = open_catalogue(source, workers, columns, can_store_units(output, format, photometry))
        spectra_table = open_catalogue(spectra, workers, spectra_columns)
        tables = source_table, spectra_table
        destination = resolve_optional_destination(output, overwrite, list_input_files(tables, survey, recipe), format)
        with rename_option_in_errors("--spectra-column"):
            filtered_spectra = read_spectra(spectra_table, survey_settings, loaded_recipe, spectra_columns, pool)
        labeller = build_labeller(source_table, columns, survey_settings, filtered_spectra, loaded_recipe, radius)
        header = labeller.header
        settings = (header.to_json(), survey_settings, loaded_recipe, dict(columns or {}), dict(spectra_columns or {}))
        with open_output(destination, pool, partial(compute_fingerprint, tables, *settings), header) as writer:
            frame, counts, summary = labeller.write_labels(writer, scratch)

    notes = list_table_notes(*tables) + describe_renamed_columns(labeller.output_columns)
    if summary.unmatched_spectra == filtered_spectra.table.row_count:
        notes.append(f"No spectrum lies within {radius:g}″ of a source.")
    return LabelResult(
        survey=summary.survey,
        rows=summary.sources,
        classes={str(name): counts.rows_by_class[name] for name in survey_settings.classes},
        photometry_rows=source_table.row_count,
        spectra=summary.spectra,
        removed=summary.removed,
        skipped_cuts=summary.skipped_cuts,
        unmatched_spectra=summary.unmatched_spectra,
        repeat_spectra=summary.repeat_spectra,
        conflicts=summary.conflicts,
        conflicting_rows=sorted(map(int, counts.conflicting_rows))[:MAX_LISTED_CONFLICTS],
        output=destination.path if destination else None,
        header=header,
        table=None if frame is None else convert_to_input_type(frame, header, photometry),
        notes=tuple(notes),
    )
