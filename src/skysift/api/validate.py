"""`validate`: score a classified table against labels or spectra."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from skysift.analysis.provenance import check_single_prior, read_provenance
from skysift.analysis.validation.disagreements import read_corrections, write_disagreements
from skysift.analysis.validation.ground_truth import GroundTruth, match_spectra_labels, read_label_column
from skysift.analysis.validation.labelled_rows import store_labelled_rows
from skysift.analysis.validation.metrics import Assessment, Bin
from skysift.analysis.validation.scoring import compute_validation_data
from skysift.api.support.arguments import (
    can_store_units,
    list_input_files,
    list_table_notes,
    parse_radius,
    resolve_optional_destination,
    to_list,
)
from skysift.api.support.results import Result, exclude_from_summary
from skysift.config.choices import MagnitudeMode
from skysift.crossmatch.labelling import SpectraSummary
from skysift.errors import SkysiftError
from skysift.execution.pool import create_pool
from skysift.execution.staging import open_scratch_directory
from skysift.formatting import format_counts
from skysift.learn.redshift_metrics import RedshiftScores
from skysift.models.card import OptionalFraction, ScoreSummary
from skysift.models.model import Model
from skysift.plotting.page import DUST_CREDIT, Plot, list_credits, resolve_page_destination
from skysift.plotting.validation_page import build_validation_page
from skysift.preprocessing.catalogue import open_catalogue
from skysift.tables.dust_maps import DustLike
from skysift.tables.reader import TableLike
from skysift.tables.table import Table
from skysift.tables.writer import PathLike

Surveys = str | PathLike | Sequence[str | PathLike] | None


@dataclass(frozen=True, kw_only=True)
class ValidateResult(Result):
    """`scores` has every score with its interval, and `reweighted` the same under priors that match the
    labelled sample. `subclasses` scores `pred_subclass`, if the labels include `brown_dwarf` or `yso`.
    `redshifts` scores `z_phot` by true class, if the labels have redshifts.
    `by` has the scores in bins of `magnitude`, `extinction` and `latitude`, and `by_list` for each
    list of spectra. `removed` counts the rows that were not scored, and `unchecked` the scored rows that
    could not be compared with the training set. `figures` holds the Matplotlib figures by name."""

    verdict: str
    rows: int
    error: OptionalFraction
    mcc: OptionalFraction
    completeness: dict[str, OptionalFraction]
    purity: dict[str, OptionalFraction]
    auc: dict[str, OptionalFraction]
    removed: dict[str, int]
    unchecked: int
    corrected: int
    disagreements: int
    scores: Assessment
    subclasses: ScoreSummary | None
    redshifts: dict[str, RedshiftScores]
    reweighted: Assessment | None
    by: dict[str, list[Bin]]
    by_list: dict[str, Assessment | None]
    lists: dict[str, SpectraSummary]
    model: str | None
    model_hash: str | None
    simulated: bool
    out_of_fold: bool
    priors: dict[str, Any] | None
    output: Path | None
    figure_files: list[Path]
    figures: dict[str, Figure] = exclude_from_summary()
    plots: dict[str, Plot] = exclude_from_summary()


def validate(
    table: TableLike,
    output: PathLike | None = None,
    *,
    label: str = "class",
    against: TableLike | Sequence[TableLike] = None,
    survey: Surveys = None,
    radius: Any = 1.0,
    model: str | PathLike | Model | None = None,
    disagreements: PathLike | None = None,
    corrections: TableLike = None,
    figures: PathLike | None = None,
    figure_format: str = "pdf",
    columns: Mapping[str, str] | None = None,
    spectra_columns: Mapping[str, str] | None = None,
    dust: DustLike = None,
    magnitudes: MagnitudeMode = "check",
    overwrite: bool = False,
    workers: int | None = None,
    scratch: PathLike | None = None,
) -> ValidateResult:
    """Score a classified table against true classes, excluding the sources that the model was trained on.

    Args:
        table: The output of `classify` or `train --predictions`: a path, several paths, an Astropy table, or a
            pandas, Polars or Arrow frame.
        output: The HTML page to write. The result's `figures` hold the figures with or without it.
        label: The column of true classes, if there is no `against`.
        against: A list of spectra, or several lists. A source in two of them counts once overall.
        survey: Each list's survey: a built-in name or a TOML file. One survey serves all the lists.
        radius: The maximum separation of a spectrum or a correction from its source, in arcseconds.
        model: The model that classified the table, for its card, training histograms and sky priors. A
            shipped model is found from the table's metadata.
        disagreements: Where to write the sources whose class and label differ, with links to sky viewers.
        corrections: That table with its `class` edited, or any with positions and `class`. An empty label
            excludes the source.
        figures: A directory in which to save each figure.
        figure_format: `pdf` or `png`.
        columns: The table's column for a quantity, such as `{"w1mpro": "W1"}`.
        spectra_columns: The same for the spectra.
        dust: Dust maps, for the scores against extinction.
        magnitudes: As for `classify`, for a table whose metadata does not record the system.
        overwrite: Replace outputs that exist.
        workers: Threads to use. By default, all cores.
        scratch: The directory for a large table's temporary files. By default, the system's.

    Examples:
        >>> skysift.validate("news2020-folds.parquet").error < 0.05
        True
    """
    radius_arcsec = parse_radius(radius)
    with (
        create_pool(workers) as pool,
        open_scratch_directory(None, Path(scratch) if scratch else None) as scratch_directory,
    ):
        input_table = open_catalogue(
            table, workers, columns, disagreements is None or can_store_units(disagreements, None)
        )
        spectra_lists = _open_spectra_lists(against, survey, label, workers)
        check_single_prior(input_table)
        provenance = read_provenance(input_table, model, columns, dust, magnitudes)
        mapping, notes = provenance.column_mapping, list(provenance.notes)
        correction_table = None if corrections is None else open_catalogue(corrections, workers)
        tables = [input_table, correction_table, *(spectra for spectra, _ in spectra_lists)]
        notes += list_table_notes(*tables[1:])
        input_files = list_input_files(tables, model, *to_list(survey), dust=dust)
        page_destination = resolve_page_destination(output, figures, figure_format, overwrite, input_files)
        table_destination = resolve_optional_destination(disagreements, overwrite, input_files)
        for path in filter(None, (page_destination.path, page_destination.figure_directory)):
            if table_destination and path.resolve().is_relative_to(table_destination.path.resolve()):
                raise SkysiftError(f"{table_destination.path} is given for two outputs. Choose another name for one.")

        if spectra_lists:
            truth = match_spectra_labels(provenance, spectra_lists, radius_arcsec, spectra_columns, pool)
        else:
            truth = read_label_column(provenance, label)
        edits, unmatched_count = None, 0
        if correction_table:
            edits, unmatched_count = read_corrections(
                correction_table, provenance, truth, label, radius_arcsec, columns, pool
            )
        rows = store_labelled_rows(provenance, truth, edits, pool, scratch_directory)
        if truth.label_column and not rows.labelled_count:
            raise SkysiftError(
                f"{input_table.name} has no labels in '{truth.label_column}'. Set --label to another column, or give "
                "--against."
            )
        if correction_table:
            notes.append(f"Labels changed or removed by {Path(correction_table.name).name}: {rows.corrected_count:,}.")
            notes += [f"Corrections that match no labelled source: {unmatched_count:,}."] if unmatched_count else []
        removed = {"no label": input_table.row_count - rows.labelled_count} if truth.label_column else {}
        removed |= truth.removal_counts | rows.removal_counts
        if not rows.class_counts.any():
            raise _build_no_sources_error(input_table, removed)
        notes += _iter_notes(truth, removed, input_table.header.metadata.label_column)

        validation, score_notes = compute_validation_data(provenance, truth, rows, removed, pool)
        credits = list_credits(mapping.surveys, truth.credits)
        credits += [DUST_CREDIT] if "extinction" in validation.binned_scores else []
        page = build_validation_page(provenance, validation, notes + score_notes, credits)
        figure_files = page_destination.write_page(page)
        if table_destination:
            write_disagreements(provenance, truth, rows, table_destination, pool)

    scores = validation.scores
    return ValidateResult(
        verdict=page.summary,
        rows=scores.rows,
        error=scores.error,
        mcc=scores.mcc,
        completeness=scores.completeness,
        purity=scores.purity,
        auc=scores.auc,
        removed=removed,
        unchecked=validation.unchecked_count,
        corrected=rows.corrected_count,
        disagreements=scores.rows - int(validation.counts.confusion.trace()),
        scores=scores,
        subclasses=validation.subclass_scores,
        redshifts=validation.redshifts.scores if validation.redshifts else {},
        reweighted=validation.reweighted[1] if validation.reweighted else None,
        by=validation.binned_scores,
        by_list=validation.list_scores if spectra_lists else {},
        lists=truth.list_summaries,
        model=provenance.recipe.name if provenance.recipe else None,
        model_hash=provenance.model_hash,
        simulated=provenance.simulated,
        out_of_fold=provenance.out_of_fold,
        priors=provenance.priors.to_dict() if provenance.priors else None,
        output=page_destination.path,
        figure_files=figure_files,
        figures=page.figures,
        plots=page.plots,
        notes=tuple(page.notes),
    )


def _open_spectra_lists(against: Any, survey: Surveys, label: str, workers: int | None) -> list[tuple[Table, Any]]:
    tables, surveys = to_list(against), to_list(survey)
    if surveys and not tables:
        raise SkysiftError("--survey describes a list of spectra, and there is none. Add --against SPECTRA.")
    if tables and len(surveys) not in (1, len(tables)):
        raise SkysiftError(
            f"--against is given {len(tables)} times and --survey {len(surveys)}. Give one --survey for each "
            "list, in the same order, or one for all lists. `skysift recipes` lists the surveys."
        )
    if tables and label != "class":
        raise SkysiftError("--label and --against both specify the true classes. Give one of them.")
    return [(open_catalogue(table, workers), surveys[index % len(surveys)]) for index, table in enumerate(tables)]


def _build_no_sources_error(table: Table, removed: dict[str, int]) -> SkysiftError:
    suggestion = "Give labels for classified sources"
    if removed["in the training set"]:
        suggestion = "Validate on sources outside the training set, or on the output of `skysift train --predictions`"
    return SkysiftError(f"{table.name} has no labelled source left to score ({format_counts(removed)}). {suggestion}.")


def _iter_notes(truth: GroundTruth, removed: dict[str, int], training_label: str | None) -> Iterator[str]:
    if truth.label_column and training_label and truth.label_column.lower() != training_label.strip().lower():
        yield f"The scores are against '{truth.label_column}', but the model was trained on '{training_label}'."
    if count := removed["in the training set"]:
        yield f"Labelled sources excluded because the model was trained on them: {count:,}."
    if count := removed["not classified"]:
        yield f"Labelled sources without a class, which count as neither correct nor incorrect: {count:,}."
    if count := removed["conflicting labels"] + removed.get("a list's spectra disagree", 0):
        yield f"Rows excluded because their labels conflict: {count:,}."
    for name, summary in truth.list_summaries.items():
        if not summary.sources:
            yield f"No source has a usable spectrum in {name}."
        if summary.skipped_cuts:
            yield f"{name} lacks the columns for its quality cuts: {', '.join(summary.skipped_cuts)}."
