"""Applies a recipe's expressions to rows."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import polars as pl

from skysift.config import sql
from skysift.config.photometric_survey import load_quantities, load_surveys
from skysift.config.recipe import Cut, Recipe
from skysift.errors import SkysiftError, format_suggestion
from skysift.preprocessing.band_names import looks_like_photometry
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.preprocessing.quantity_reader import HAS_PREFIX, POSITION, ReadOptions, is_available
from skysift.tables.arrays import cast_to_float, to_float_array, to_mask

_ASTROMETRY_TITLES = {"gaia_pmra": "Gaia motion", "parallax": "Gaia parallax"}


def add_definitions(recipe: Recipe, rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with a column for each definition whose inputs it has."""
    return evaluate_definitions(recipe.definitions, rows)


def evaluate_definitions(definitions: Mapping[str, str], rows: pl.DataFrame) -> pl.DataFrame:
    batch: dict[str, sql.Expression] = {}
    for name, definition in definitions.items():
        expression = sql.parse_expression(definition)
        if any(dependency in batch for dependency in expression.names):
            rows, batch = rows.with_columns(sql.evaluate_columns(rows, batch)), {}
        if set(expression.names) <= set(rows.columns):
            batch[name] = expression
    return rows.with_columns(sql.evaluate_columns(rows, batch)) if batch else rows


def evaluate_expressions(rows: pl.DataFrame, expressions: Mapping[str, str]) -> np.ndarray:
    """Return a float32 array of shape (expressions, rows), with NaN for null."""
    columns = sql.evaluate_columns(rows, {name: sql.parse_expression(source) for name, source in expressions.items()})
    values = np.empty((len(expressions), rows.height), np.float32)
    for index, column in enumerate(columns):
        if not column.dtype.is_numeric() and column.dtype not in (pl.Boolean, pl.Null):
            raise SkysiftError(f"`{expressions[column.name]}` does not evaluate to a number. Correct the recipe.")
        to_float_array(cast_to_float(column), values[index])
    return values


def evaluate_magnitude(recipe: Recipe, rows: pl.DataFrame) -> np.ndarray:
    """Return the magnitude that scores and priors are binned by. It is 0 if the recipe defines none."""
    return evaluate_expressions(rows, {"magnitude": recipe.magnitude or "0"})[0]


def evaluate_cuts(rows: pl.DataFrame, cuts: Mapping[str, Cut]) -> pl.DataFrame:
    """Return a Boolean column for each cut. It is null where an input of the cut is missing."""
    conditions = {name: sql.parse_expression(cut.keep) for name, cut in cuts.items()}
    masks = {
        name: _evaluate_string_cut(rows[condition.names[0]], condition).alias(name)
        for name, condition in conditions.items()
        if len(condition.names) == 1 and rows.height and rows.schema.get(condition.names[0]) == pl.String
    }
    remaining = {name: condition for name, condition in conditions.items() if name not in masks}
    masks |= sql.evaluate_columns(rows, remaining, boolean=True).to_dict()
    return pl.DataFrame([masks[name].cast(pl.Boolean) for name in cuts])


def _evaluate_string_cut(strings: pl.Series, condition: sql.Expression) -> pl.Series:
    """String operations are slow, and a column of flags is mostly one value, so its mode is evaluated only once."""
    mode = strings.head(200).mode().sort().head(1)
    is_other = strings.ne_missing(mode)
    frame = pl.concat([mode, strings.filter(is_other)]).to_frame()
    mask = sql.evaluate_columns(frame, {"": condition}, boolean=True).to_series().cast(pl.Boolean)
    return mask.new_from_index(0, len(strings)).scatter(np.flatnonzero(to_mask(is_other)), mask[1:])


def apply_cut_masks(cut_masks: pl.DataFrame, row_count: int) -> tuple[pl.Series, dict[str, int]]:
    """Return the mask of rows that pass every cut, and for each cut the number of rows that fail it first."""
    mask, removal_counts = pl.repeat(True, row_count, eager=True), {}
    for cut_mask in cut_masks:
        previous_count, mask = int(mask.sum()), mask & cut_mask.fill_null(False)
        removal_counts[cut_mask.name] = previous_count - int(mask.sum())
    return mask, removal_counts


def select_applicable_cuts(
    cuts: Mapping[str, Cut],
    list_quantities: Callable[[str], Iterable[str]],
    column_mapping: ColumnMapping,
    options: ReadOptions | None = None,
) -> tuple[dict[str, Cut], list[str]]:
    """Return the cuts to apply, and the names of the optional ones whose quantities the table lacks."""
    required = {name: list_quantities(cut.keep) for name, cut in cuts.items() if cut.optional}
    skipped = [name for name in required if not all(is_available(column_mapping, q, options) for q in required[name])]
    return {name: cut for name, cut in cuts.items() if name not in skipped}, skipped


def list_required_quantities(recipe: Recipe) -> list[str]:
    """Return the quantities without which `recipe` cannot classify a table."""
    cuts = [cut.keep for cut in recipe.all_cuts.values() if not cut.optional]
    quantities = recipe.list_quantities(*recipe.all_features.values(), *cuts, recipe.usable)
    return sorted(name for name in quantities if name not in recipe.optional and not name.startswith(HAS_PREFIX))


def check_quantity_names(
    columns: Mapping[str, str] | None, recipe: Recipe | None = None, extra_names: Iterable[str] = ()
) -> None:
    """A misspelt `--column w1sigmpr=X` would otherwise be ignored, and silently change the result."""
    valid_names = {*load_quantities(), *POSITION, *extra_names}
    if recipe:
        cuts = [*recipe.all_cuts.values(), *(cut for sample in recipe.samples.values() for cut in sample.cuts.values())]
        expressions = [*recipe.prediction_expressions, *recipe.definitions.values(), *recipe.colours.values()]
        expressions += [text for extra in recipe.extra_features.values() for text in (extra.value, extra.keep)]
        valid_names |= {
            *recipe.columns,
            *recipe.list_quantities(*expressions, *(cut.keep for cut in cuts), recipe.training.error),
        }
    for name in columns or ():
        if name.strip().lower() not in valid_names:
            suggestion = (
                format_suggestion(name, valid_names) or " `skysift info TABLE` lists the quantities of a table."
            )
            raise SkysiftError(f"--column names the unknown quantity '{name}'.{suggestion}")


def describe_photometry(column_mapping: ColumnMapping, quantities: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """Return the column of each band among `quantities`, and the unused columns that look like photometry."""
    titles = {name: survey.title for survey in load_surveys().values() for name in survey.quantities}
    bands: dict[str, str] = {}
    for name in sorted(
        quantities, key=lambda name: list(column_mapping.specs).index(name) if name in column_mapping.specs else -1
    ):
        spec = column_mapping.specs.get(name)
        if spec and spec.is_photometry and column_mapping.has_quantity(name):
            column = column_mapping.get_column(name)
            # An alias, such as w1mpro for CatWISE's W1, is listed under the survey that has the column.
            source = [
                key for key, options in column_mapping.candidates.items() if options == (column,) and key in titles
            ]
            title = titles.get(source[0] if source else name, "")
            if column not in bands.values():
                spec = column_mapping.specs[source[0]] if source else spec
                bands.setdefault(" ".join(filter(None, (title, spec.band or name, spec.variants[0]))), column)
        elif name in _ASTROMETRY_TITLES and column_mapping.has_quantity(name):
            bands[_ASTROMETRY_TITLES[name]] = column_mapping.get_column(name)
    used = {*bands.values(), *(column for name in quantities for column in column_mapping.get_candidates(name))}
    # A column such as W1mag_scatter may be the error of a band that has none.
    specs = [column_mapping.specs.get(name) for name in column_mapping.candidates]
    bands_with_errors = {spec.band for spec in specs if spec and spec.kind == "magnitude_error"}
    stems = [column for band, column in bands.items() if bands_with_errors.isdisjoint(band.split()) and column[1:]]
    unused = (
        column for column in column_mapping.table.columns if column not in used and not column.startswith("z_phot")
    )
    return bands, [column for column in unused if looks_like_photometry(column) or column.startswith(tuple(stems))]
