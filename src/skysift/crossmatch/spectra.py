"""Reads a list of spectra: the position and class of each, after the survey's quality cuts."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from skysift.config import sql
from skysift.config.recipe import Cut, Recipe
from skysift.config.spectroscopic_survey import SpectroscopicSurvey
from skysift.errors import SkysiftError
from skysift.execution.pool import Pool
from skysift.formatting import format_counts
from skysift.preprocessing.column_mapping import ColumnMapping, resolve_columns
from skysift.preprocessing.conversion import parse_numbers
from skysift.preprocessing.features import apply_cut_masks, check_quantity_names, evaluate_cuts, select_applicable_cuts
from skysift.preprocessing.labels import MAX_REDSHIFT
from skysift.preprocessing.quantity_reader import POSITION, QuantityReader, build_reader
from skysift.tables.table import Header, Part, Table, select_columns, wrap_read_errors

SPECTRA_SCHEMA = pl.Schema({"ra": pl.Float64, "dec": pl.Float64, "class": pl.String, "redshift": pl.Float32})
_PartFilter = Callable[[Part], tuple[pl.DataFrame, dict[str, int]]]


@dataclass(frozen=True)
class FilteredSpectra:
    """`usable` has `SPECTRA_SCHEMA`. `removal_counts` is the number of spectra that each cut removed, in order."""

    table: Table
    row_count: int
    removal_counts: dict[str, int]
    skipped_cuts: list[str]


def read_spectra(
    table: Table, survey: SpectroscopicSurvey, recipe: Recipe | None, columns: Mapping[str, str] | None, pool: Pool
) -> FilteredSpectra:
    column_mapping = _map_columns(table, survey, columns)
    cuts = survey.cuts | (recipe.label_cuts if recipe else {})
    survey_expressions = {cut.keep for cut in survey.cuts.values()}
    derived = survey.definitions.keys() - survey.columns.keys()

    def list_quantities(expression: str, include_class: bool = True) -> list[str]:
        excluded = derived if include_class else derived | {"class"}
        return [name for name in sql.parse_expression(expression).names if name not in excluded]

    def list_cut_quantities(expression: str) -> list[str]:
        return list_quantities(expression, expression in survey_expressions)

    cuts, skipped_cuts = select_applicable_cuts(cuts, list_cut_quantities, column_mapping)
    required = [*POSITION, *(name for cut in cuts.values() for name in list_cut_quantities(cut.keep))]
    for expression in survey.classes.values():
        required += [name for name in list_quantities(expression) if name not in survey.optional]
    definitions = [*survey.classes.values(), *survey.definitions.values()]
    optional = ["redshift", *(name for expression in definitions for name in list_quantities(expression))]
    expressions = [*map(sql.parse_expression, definitions), *(sql.parse_expression(cut.keep) for cut in cuts.values())]
    reader = build_reader(column_mapping, required, optional, expressions=expressions)
    filter_part = partial(_filter_part, reader, survey, cuts)

    part_counts = list(pool.map_parts(partial(_count_usable_rows, filter_part), table, "Reading spectra"))
    removal_counts = {name: sum(counts[name] for _, counts in part_counts) for name in part_counts[0][1]}
    usable_count = sum(row_count for row_count, _ in part_counts)
    if not usable_count:
        reasons = format_counts(removal_counts) or "it has no rows"
        raise SkysiftError(f"{table.name} has no usable {survey.title} spectra ({reasons}). Check --survey.")

    def iter_usable_parts() -> Iterator[Part]:
        for part, (row_count, _) in zip(table.iter_parts(), part_counts, strict=True):
            yield replace(part, row_count=row_count, read=partial(_read_usable_rows, filter_part, part))

    usable = Table(table.name, Header(SPECTRA_SCHEMA), usable_count, iter_usable_parts, table.files)
    return FilteredSpectra(usable, table.row_count, removal_counts, skipped_cuts)


def _map_columns(table: Table, survey: SpectroscopicSurvey, columns: Mapping[str, str] | None) -> ColumnMapping:
    """Use the first alias of each quantity that `table` has: DEEP2 has both `ZBEST` and `Z`."""
    check_quantity_names(columns, extra_names=[*survey.columns, *survey.photometry])
    column_mapping = resolve_columns(table, columns, survey.columns, survey.positions)
    default_mapping = resolve_columns(table)
    specified = {name.strip().lower() for name in columns or {}}
    assigned = {column for name in specified for column in column_mapping.candidates.get(name, ())}

    def list_candidates(alias: str) -> tuple[str, ...]:
        unassigned = (column for column in default_mapping.get_candidates(alias) if column not in assigned)
        return tuple(column for column in unassigned if not (alias == "z" and _is_magnitude_column(table, column)))

    selected = {}
    for name, spec in survey.columns.items():
        if name not in specified:
            selected[name] = next(filter(None, map(list_candidates, (*spec.names, name))), ())
            assigned.update(selected[name])
    return replace(column_mapping, candidates=column_mapping.candidates | selected)


def _is_magnitude_column(table: Table, column: str) -> bool:
    """`z` may be the z band. Its median shows that more reliably than the other column names do."""
    part = next((part for part in table.iter_parts() if part.row_count), None)
    with wrap_read_errors(table.name):
        median = parse_numbers(part.load_columns([column]).to_series(), ()).median() if part else None
    return isinstance(median, float) and median > MAX_REDSHIFT


def _filter_part(
    reader: QuantityReader, survey: SpectroscopicSurvey, cuts: dict[str, Cut], part: Part
) -> tuple[pl.DataFrame, dict[str, int]]:
    rows = reader.read_part(part)
    for name, expression in survey.definitions.items():
        rows = rows.with_columns(sql.evaluate_columns(rows, {name: sql.parse_expression(expression)}))
    class_masks = evaluate_cuts(rows, {name: Cut(keep=expression) for name, expression in survey.classes.items()})
    first_class = pl.coalesce(pl.when(name).then(pl.lit(name)) for name in class_masks.columns)
    classes = class_masks.select(first_class).to_series()
    # In the survey's cuts `class` is the survey's column; in a recipe's cuts it holds skysift's class names.
    survey_masks = evaluate_cuts(rows, {name: cut for name, cut in cuts.items() if survey.cuts.get(name) == cut})
    rows = rows.with_columns(classes.alias("class"))
    recipe_masks = evaluate_cuts(rows, {name: cut for name, cut in cuts.items() if name not in survey_masks.columns})
    has_position = (rows["ra"].is_not_null() & rows["dec"].is_not_null()).alias("no position")
    cut_masks = pl.DataFrame([has_position, *survey_masks, classes.is_not_null().alias("no class"), *recipe_masks])
    mask, removal_counts = apply_cut_masks(cut_masks, rows.height)
    return rows.filter(mask).select(SPECTRA_SCHEMA.names()).cast(SPECTRA_SCHEMA), removal_counts


def _count_usable_rows(filter_part: _PartFilter, part: Part) -> tuple[int, dict[str, int]]:
    frame, removal_counts = filter_part(part)
    return frame.height, removal_counts


def _read_usable_rows(filter_part: _PartFilter, part: Part, columns: list[str]) -> pl.DataFrame:
    return select_columns(filter_part(part)[0], columns)
