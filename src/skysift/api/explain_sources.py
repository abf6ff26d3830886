"""`explain_sources`: why a few sources have their classes."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from skysift.analysis.explanations import Explainer, Explanation
from skysift.analysis.samples.sample_cuts import build_cut_filter
from skysift.api.support.arguments import list_input_files, parse_radius
from skysift.api.support.results import Result, format_html_table
from skysift.config.choices import MagnitudeMode
from skysift.config.output_columns import get_probability_column
from skysift.config.recipe import Recipe
from skysift.errors import SkysiftError
from skysift.execution.pool import Pool, create_pool, load_rows
from skysift.formatting import format_explanation, format_priors
from skysift.models.card import SIMULATED_MODEL_NOTE
from skysift.models.classification import build_classifier, collect_prior_sample
from skysift.models.model import Model
from skysift.models.model_file import list_shipped_models, load_model
from skysift.models.priors import PriorsLike, get_prior_kind, resolve_priors
from skysift.models.registry import select_model
from skysift.preprocessing.catalogue import open_catalogue
from skysift.preprocessing.column_mapping import ColumnMapping, resolve_columns
from skysift.preprocessing.conversion import parse_degrees
from skysift.preprocessing.features import check_quantity_names
from skysift.preprocessing.quantity_reader import POSITION, ReadOptions, build_reader
from skysift.sky.matching import Points, find_pairs
from skysift.sky.positions import find_valid_positions
from skysift.tables.dust_maps import DustLike, read_dust_maps
from skysift.tables.publishing import Destination, write_atomically
from skysift.tables.reader import TableLike
from skysift.tables.table import Part, Table, wrap_frame
from skysift.tables.writer import PathLike, resolve_destination

MAX_SOURCE_COUNT = 20
_IMAGE_SUFFIXES = (".png", ".pdf", ".svg")
_IMAGE_DPI = 150


@dataclass(frozen=True, kw_only=True)
class ExplainResult(Result):
    """`sources` has an `Explanation` for each source, in the table's order."""

    model: str
    model_hash: str
    priors: dict[str, Any]
    sources: list[Explanation]
    output: Path | None

    def _repr_html_(self) -> str:
        rows = (
            row
            for item in self.sources
            for row in (["Row", f"{item.row:,} {item.name or ''}"], *format_explanation(item))
        )
        return format_html_table(
            f"{self.model}, with {self.priors['kind']} priors", [*rows, *(["Note", note] for note in self.notes)]
        )


def explain_sources(
    table: TableLike,
    output: PathLike | None = None,
    *,
    row: int | Sequence[int] | None = None,
    where: str | None = None,
    position: Any = None,
    radius: Any = 5.0,
    model: str | PathLike | Model | None = None,
    priors: PriorsLike = None,
    columns: Mapping[str, str] | None = None,
    dust: DustLike = None,
    magnitudes: MagnitudeMode = "check",
    overwrite: bool = False,
    workers: int | None = None,
) -> ExplainResult:
    """Say why up to 20 sources have their classes, or none.

    Args:
        table: A table of photometry, classified or not.
        output: A figure of the sources over each class's colours: a .png, .pdf, .svg or .html file.
        row: One or several row numbers, counted from 1.
        where: An SQL condition that selects the sources, in place of `row`.
        position: `(ra, dec)` in degrees, `"RA,DEC"` or a `SkyCoord`. The nearest source is explained.
        radius: The largest distance from `position`, in arcseconds.
        model: As for `classify`. By default, the model that classified the table.
        priors: As for `classify`. By default, those that the table was classified with.
        columns: The column that holds a quantity, such as `{"w1mpro": "W1"}`.
        dust: The dust maps that the table was classified with.
        magnitudes: As for `classify`.
        overwrite: Replace an existing output.
        workers: Threads to use. By default, all cores.

    Examples:
        >>> source = skysift.explain_sources("download.csv", row=1).sources[0]
        >>> round(sum(source.probabilities.values()), 3)
        1.0
    """
    if sum(choice is not None for choice in (row, where, position)) != 1:
        raise SkysiftError("Give one of --row N, --where SQL and --position RA,DEC.")
    if output is not None and Path(output).suffix.lower() not in (*_IMAGE_SUFFIXES, ".html"):
        raise SkysiftError(f"{output}: give a file name that ends in {', '.join(_IMAGE_SUFFIXES)} or .html.")
    with create_pool(workers) as pool:
        input_table = open_catalogue(table, workers, columns)
        metadata, input_files = input_table.header.metadata, list_input_files([input_table], model, dust=dust)
        destination = None if output is None else resolve_destination(output, overwrite, input_files)
        if model is None and metadata.model and metadata.model.name not in list_shipped_models():
            raise SkysiftError(
                f"{input_table.name} was classified with {metadata.model.name}. Give that model's file as --model."
            )
        loaded = None if (source := model or (metadata.model and metadata.model.name)) is None else load_model(source)
        mapping = resolve_columns(input_table, columns, loaded.model.recipe.columns if loaded else None)
        loaded = loaded or select_model(mapping)
        recipe, is_recorded = loaded.model.recipe, bool(metadata.model and metadata.model.hash == loaded.hash)
        check_quantity_names(columns, recipe)
        if model is None and metadata.model and not is_recorded:
            raise SkysiftError(
                f"{input_table.name} was classified with another {recipe.name} ({metadata.model.hash[:12]}). Give that "
                f"model's file as --model, or --model {recipe.name} for today's."
            )
        if lost := [
            column
            for name, column in metadata.quantities.items()
            if name in recipe.feature_quantities and not mapping.has_quantity(name)
        ]:
            raise SkysiftError(
                f"{input_table.name} no longer has the model's input '{lost[0]}'. Explain the table that was "
                f"classified."
            )
        options = ReadOptions(read_dust_maps(dust), magnitudes == "ab" and metadata.wise_in_ab is None)
        if priors is None and is_recorded and metadata.priors and metadata.priors.kind != "mixed":
            priors = metadata.priors.fractions if metadata.priors.kind == "fixed" else metadata.priors.kind
        kind = get_prior_kind(priors, loaded.model)
        classifier = build_classifier(
            loaded.model, mapping, options, "as-given" if metadata.model else magnitudes, [], kind
        )
        if not metadata.model:
            classifier.magnitude_validator.check_counts(classifier.read_part(next(input_table.iter_parts()))[2])
        sample = collect_prior_sample(classifier, input_table, pool) if kind == "table" else None
        resolved = resolve_priors(priors, loaded.model, input_table.name, sample)

        if position is not None:
            indices = _find_nearest_row(mapping, position, parse_radius(radius), pool)
        else:
            indices = (
                _parse_rows(input_table, row)
                if where is None
                else _find_matching_rows(mapping, where, recipe, options, pool)
            )
        notes = [*input_table.notes, *[SIMULATED_MODEL_NOTE] * loaded.model.card.simulated]
        notes += [f"These are the first {MAX_SOURCE_COUNT} of the rows."] if len(indices) > MAX_SOURCE_COUNT else []
        rows = load_rows(input_table, indices := indices[:MAX_SOURCE_COUNT], input_table.columns, pool)
    mapping = replace(mapping, table=wrap_frame(input_table.name, rows, input_table.header))
    sources = Explainer(loaded.model, mapping, options, resolved).explain_rows(indices)
    if any(
        _differs_from_stored(item, stored) for item, stored in zip(sources, rows.iter_rows(named=True), strict=True)
    ):
        notes.append(
            "The table's own probabilities differ from these. They are out of fold, or came from other "
            "--model, --priors or --dust."
        )
    result = ExplainResult(
        model=recipe.name,
        model_hash=loaded.hash,
        priors=resolved.summary.to_dict(),
        sources=sources,
        output=destination.path if destination else None,
        notes=tuple(notes),
    )
    if destination:
        _write_figure(result, loaded.model, destination)
    return result


def _differs_from_stored(explanation: Explanation, row: dict[str, Any]) -> bool:
    pairs = ((row.get(get_probability_column(name)), value) for name, value in explanation.probabilities.items())
    return any(isinstance(stored, float) and abs(stored - value) > 2e-3 for stored, value in pairs)


def _parse_rows(table: Table, rows: Any) -> np.ndarray:
    numbers = np.ravel(np.array(rows, object)).tolist()
    if invalid := [
        number
        for number in numbers or [None]
        if not isinstance(number, Integral) or not 1 <= int(number) <= table.row_count
    ]:
        raise SkysiftError(
            f"--row is {invalid[0]}, and {table.name} has the rows 1 to {table.row_count:,}. Give one of those."
        )
    return np.unique(numbers) - 1


def _find_matching_rows(
    mapping: ColumnMapping, where: str, recipe: Recipe, options: ReadOptions, pool: Pool
) -> np.ndarray:
    """The scan stops when it has found more than `MAX_SOURCE_COUNT` rows."""
    cut_filter, indices = build_cut_filter(recipe, None, {where: where}, mapping, options, "as-given"), np.empty(0, int)

    def find_rows(part: Part) -> np.ndarray:
        frame = part.load_columns(list(dict.fromkeys(cut_filter.columns)))
        return part.start + np.flatnonzero(cut_filter.find_rows(frame, part)[0])

    for part_indices in pool.map_parts(find_rows, mapping.table, "Searching"):
        if len(indices := np.append(indices, part_indices)) > MAX_SOURCE_COUNT:
            break
    if not len(indices):
        raise SkysiftError(f"No row of {mapping.table.name} satisfies `{where}`. Change --where.")
    return indices


def _find_nearest_row(mapping: ColumnMapping, position: Any, radius_arcsec: float, pool: Pool) -> np.ndarray:
    if hasattr(position, "icrs"):
        position = position.icrs.ra.deg, position.icrs.dec.deg
    texts = (
        re.split(r"\s*,\s*" if "," in position else r"\s+", position.strip())
        if isinstance(position, str)
        else list(map(str, np.ravel(position)))
    )
    try:
        ra, dec = (
            parse_degrees(pl.Series("--position", [text]), 1, is_ra).to_numpy()
            for text, is_ra in zip(texts, (True, False), strict=True)
        )
    except ValueError:
        ra = dec = np.array([math.nan])
    if not find_valid_positions(ra, dec).all():
        raise SkysiftError(f"--position is '{position}'. Give RA,DEC in degrees, or as in 10:00:28.6,+02:12:21.")
    reader = build_reader(mapping, POSITION)

    def search_part(part: Part) -> list[tuple[float, int]]:
        rows = reader.read_part(part).with_row_index().filter((pl.col("dec") - dec[0]).abs() <= radius_arcsec / 3600)
        pairs = find_pairs(
            Points(ra, dec), Points(rows["ra"].to_numpy(), rows["dec"].to_numpy()), radius_arcsec, workers=1
        )
        return [
            (separation, part.start + rows["index"][int(index)])
            for separation, index in zip(pairs.sep_arcsec, pairs.right, strict=True)
        ]

    if not (
        matches := [match for matches in pool.map_parts(search_part, mapping.table, "Searching") for match in matches]
    ):
        raise SkysiftError(
            f"{mapping.table.name} has no source within {radius_arcsec:g}″ of {ra[0]:.6f}, {dec[0]:+.6f}. "
            f"Increase --radius."
        )
    return np.array([min(matches)[1]])


def _write_figure(result: ExplainResult, model: Model, destination: Destination) -> None:
    from skysift.plotting.explanation_figure import plot_explanations
    from skysift.plotting.page import HtmlTable, Page, Section, render_figure

    plot, format = plot_explanations(model, result.sources), destination.path.suffix.lower()[1:]
    tables = [
        HtmlTable((), format_explanation(item), f"Row {item.row:,} {item.name or ''}", False) for item in result.sources
    ]
    summary = f"The model is {result.model}, with the priors {format_priors(result.priors)}."
    page = Page("Explanations", summary, [Section("Sources", [plot, *tables])], result.notes)
    with write_atomically(destination) as path:
        path.write_bytes(
            page.render_html().encode(errors="replace")
            if format == "html"
            else render_figure(plot.figure, format, _IMAGE_DPI)
        )
