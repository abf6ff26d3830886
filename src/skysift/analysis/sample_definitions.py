"""Resolves class names to probability columns, and sample names to recipes, in a classified table."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import polars as pl

from skysift.config.base import validate_settings
from skysift.config.output_columns import (
    CLASS_COLUMN,
    FLAGS_COLUMN,
    PARENTS_COLUMN,
    SUBCLASS_COLUMN,
    SUBCLASSES,
    get_probability_column,
)
from skysift.config.recipe import BASE_CLASSES, Recipe, list_builtin_recipes, load_recipe
from skysift.errors import SkysiftError, format_suggestion
from skysift.flags import Flag
from skysift.models.model_file import list_shipped_models
from skysift.models.registry import find_compatible_models
from skysift.preprocessing.bound_recipe import bind_recipe
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.preprocessing.features import add_definitions, list_required_quantities
from skysift.preprocessing.quantity_reader import DUST, ReadOptions, is_available
from skysift.tables.table import Table

_DEFAULT_COLUMNS = ("p_star", "p_galaxy", "p_quasar", "p_qso", "p_xgal")
_CLASS_ALIASES = {"qso": "quasar", "xgal": "extragalactic", "brown dwarf": "brown_dwarf", "brown-dwarf": "brown_dwarf"}
_SUMMED_ROW_COUNT = 1000
_MIN_SUM_ERROR, _MAX_SUM_ERROR = 1e-5, 0.02


def get_recorded_recipe(table: Table) -> Recipe | None:
    settings = table.header.metadata.recipe
    return validate_settings(settings, Recipe, table.name) if settings else None


def find_probability_columns(table: Table) -> dict[str, str]:
    """Return each class's column: that of the recorded recipe, or else the `p_` columns that sum to 1, because an
    earlier classification may have left others."""
    names = [name.lower() for name in table.columns]
    if (recipe := get_recorded_recipe(table)) and set(recipe.probability_columns) <= set(table.columns):
        return dict(zip(recipe.classes, recipe.probability_columns, strict=True))
    span = slice(None)
    if {CLASS_COLUMN, FLAGS_COLUMN} <= set(names):
        span = slice(names.index(CLASS_COLUMN) + 1, names.index(FLAGS_COLUMN))
    adjacent = table.columns[span] if all(name.startswith("p_") for name in names[span]) else []
    defaults = [column for name in _DEFAULT_COLUMNS for column in table.columns if column.lower() == name]
    columns = adjacent if len(adjacent) > 1 else defaults
    prefixed = [column for column in table.columns if column.lower().startswith("p_") and "_previous" not in column]
    if SUBCLASS_COLUMN in names:
        prefixed = [column for column in prefixed if column[2:].lower() not in SUBCLASSES]
    if columns and set(prefixed) - set(columns):
        frame = next(table.iter_parts()).load_columns(list({*prefixed, *columns})).head(_SUMMED_ROW_COUNT)
        candidates = (columns, prefixed, [column for column in prefixed if column in (*adjacent, *defaults)])
        columns = min(candidates, key=lambda candidate: _compute_sum_error(frame, candidate))
    return {_normalise_name(column[2:]): column for column in columns}


def _compute_sum_error(frame: pl.DataFrame, columns: list[str]) -> float:
    """Return the mean deviation from 1 of the sum of `columns`, capped so that all poor candidates tie,
    and so do all good ones."""
    sums = np.sum([frame[name].cast(pl.Float64, strict=False).to_numpy() for name in columns], axis=0)
    error = float(np.nanmean(np.abs(sums - 1))) if np.isfinite(sums).any() else _MAX_SUM_ERROR
    return min(max(error, _MIN_SUM_ERROR), _MAX_SUM_ERROR)


def get_class_parents(table: Table, recipe: Recipe | None = None) -> dict[str, str]:
    """Return the parents of added classes. Those in `recipe` override those in the recorded recipe."""
    recipes = filter(None, (get_recorded_recipe(table), recipe))
    parents: dict[str, str] = {}
    if PARENTS_COLUMN in table.schema and not table.header.metadata.recipe:
        for text in next(table.iter_parts()).load_columns([PARENTS_COLUMN]).to_series().head(1).drop_nulls():
            parents = dict(item.partition("=")[::2] for item in str(text).split("|"))
    return parents | {name: parent for source in recipes for name, parent in source.parents.items()}


def map_to_base_classes(classes: Iterable[str], parents: Mapping[str, str]) -> dict[str, str | None]:
    """Map each class to the member of `BASE_CLASSES` that contains it, or to None if it has no parent."""
    names = {name: parents.get(name, _normalise_name(name)) for name in classes}
    return {name: base if base in BASE_CLASSES else None for name, base in names.items()}


def describe_missing_parent(class_name: str) -> str:
    return (
        f"the class '{class_name}' has no parent, so it is neither stellar nor extragalactic. Add `{class_name} = "
        '"star"`, "galaxy" or "quasar" under `[parents]` in its recipe'
    )


def find_class_columns(table: Table, name: str, recipe: Recipe | None = None) -> tuple[str, ...]:
    """Return the columns whose sum is the probability of the class `name`, including the added classes of which
    it is the parent, or () if any is missing."""
    columns = {_normalise_name(key): column for key, column in find_probability_columns(table).items()}
    name, recorded = _normalise_name(name), get_recorded_recipe(table)
    if name in SUBCLASSES and name not in columns:
        return tuple({get_probability_column(name)}.intersection(table.columns))
    bases = map_to_base_classes(recorded.classes if recorded else columns, get_class_parents(table, recipe))
    if name != "extragalactic":
        classes = [key for key, base in bases.items() if name in (_normalise_name(key), base)]
    elif orphans := [key for key, base in bases.items() if base is None]:
        raise SkysiftError(
            f"{table.name}: {describe_missing_parent(orphans[0])}. Then give it to `select` with --recipe, or "
            "train again and classify to Parquet or FITS, which store the recipe."
        )
    elif recorded or name in bases or {"galaxy", "quasar"} <= set(bases.values()):
        classes = [key for key, base in bases.items() if base != "star"]
    else:
        return ()
    classes = list(map(_normalise_name, classes))
    return tuple(columns[key] for key in classes) if all(key in columns for key in classes) else ()


def _normalise_name(class_name: str) -> str:
    class_name = class_name.strip().lower()
    return _CLASS_ALIASES.get(class_name, class_name)


def infer_recipe(mapping: ColumnMapping, sample: str, options: ReadOptions) -> Recipe:
    """Return a built-in recipe, if all those that could have classified the table define `sample` identically."""
    table = mapping.table
    columns = {get_probability_column(name) for name in find_probability_columns(table)}
    recipes = [load_recipe(name) for name in list_builtin_recipes()]
    recipes = [recipe for recipe in recipes if set(recipe.probability_columns) <= columns]
    suggestion = "Give --recipe or --model, or classify to Parquet or FITS, which store the recipe."
    if not recipes:
        raise SkysiftError(
            f"{table.name} names no recipe, and has the probability columns of no built-in one. Run `skysift "
            "classify` on it, or give --recipe or --model."
        )
    sample_names = dict.fromkeys(name for recipe in recipes for name in recipe.samples)
    if sample not in sample_names:
        raise SkysiftError(
            f"{table.name} names no recipe, and no built-in one with its classes has a sample '{sample}'."
            f"{format_suggestion(sample, sample_names)} They have {', '.join(sample_names)}. {suggestion}"
        )

    def list_cuts(recipe: Recipe) -> list[str]:
        return [cut.keep for cut in recipe.samples[sample].cuts.values()]

    def has_quantities(names: list[str]) -> bool:
        return all(name in DUST or is_available(mapping, name) for name in names)

    predicates: list[Callable[[Recipe], bool]] = [
        lambda recipe: _is_consistent_with_flags(recipe, mapping, options),
        lambda recipe: has_quantities(recipe.list_quantities(*list_cuts(recipe))),
        lambda recipe: (
            has_quantities(list_required_quantities(recipe))
            and (recipe.name not in list_shipped_models() or [recipe.name] == find_compatible_models(mapping)[:1])
        ),
    ]
    recipes = [recipe for recipe in recipes if sample in recipe.samples]
    for predicate in predicates:
        recipes = list(filter(predicate, recipes)) or recipes
    if len({(*list_cuts(recipe), *recipe.list_quantities(*list_cuts(recipe))) for recipe in recipes}) > 1:
        raise SkysiftError(
            f"{table.name} names no recipe, and '{sample}' means different cuts in "
            f"{', '.join(recipe.name for recipe in recipes)}. {suggestion}"
        )
    return recipes[0]


def _is_consistent_with_flags(recipe: Recipe, mapping: ColumnMapping, options: ReadOptions) -> bool:
    """Whether `FAILED_SELECTION` is set on exactly those rows of the first part that fail the cuts of `recipe`."""
    if mapping.table.schema.get(FLAGS_COLUMN, pl.Null).is_integer():
        part = next(mapping.table.iter_parts())
        flagged = part.load_columns([FLAGS_COLUMN]).to_series().fill_null(0).to_numpy() & Flag.FAILED_SELECTION > 0
        if not recipe.all_cuts:
            return not flagged.any()
        if all(len(mapping.get_candidates(name)) == 1 for name in list_required_quantities(recipe)):
            bound_recipe = bind_recipe(recipe, mapping, options)
            frame = add_definitions(recipe, bound_recipe.reader.read_part(part))
            return np.array_equal(
                bound_recipe.compute_features(frame).find_flagged_rows(Flag.FAILED_SELECTION), flagged
            )
    return True
