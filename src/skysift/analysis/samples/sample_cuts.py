"""The SQL cuts that `select` applies to each part of a table: a recipe's sample, and `--where`."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from operator import or_

import numpy as np
import polars as pl

from skysift.analysis.sample_definitions import find_probability_columns, get_class_parents
from skysift.config import sql
from skysift.config.choices import MagnitudeMode
from skysift.config.output_columns import CLASS_COLUMN
from skysift.config.recipe import Cut, Recipe, Sample
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.preprocessing.features import evaluate_cuts, evaluate_definitions, select_applicable_cuts
from skysift.preprocessing.magnitude_checks import MagnitudeValidator, build_magnitude_validator
from skysift.preprocessing.quantity_reader import DUST, QuantityReader, ReadOptions, build_reader
from skysift.preprocessing.value_counts import ValueCounts
from skysift.tables.arrays import to_mask
from skysift.tables.table import Part, Table, filter_rows, select_columns

NO_VALUE_SUFFIX = " (no value)"
NO_DUST_SUFFIX = " (no dust value)"


@dataclass(frozen=True)
class ClassMerger:
    """Merges added classes into their `parents`, in the columns that one cut reads. `probability_columns` has
    the column of each class involved."""

    parents: dict[str, str]
    probability_columns: dict[str, str]

    def merge_columns(self, frame: pl.DataFrame) -> pl.DataFrame:
        for name, parent in self.parents.items():
            if parent in self.probability_columns:
                frame = frame.with_columns(
                    pl.col(self.probability_columns[parent]) + pl.col(self.probability_columns[name])
                )
            if CLASS_COLUMN in frame.columns:
                frame = frame.with_columns(pl.col(CLASS_COLUMN).cast(pl.String).replace(name, parent))
        return frame


def _build_class_merger(table: Table, recipe: Recipe | None, cut: Cut) -> ClassMerger:
    """A class that `cut` names, by itself or by its probability column, is not merged."""
    if not (parents := get_class_parents(table, recipe)):
        return ClassMerger({}, {})
    columns = find_probability_columns(table)
    words = {*re.findall(r"\w+", cut.keep.lower()), *(recipe.list_quantities(cut.keep) if recipe else ())}
    parents = {
        name: "extragalactic" if parent not in (*columns, "star") and "extragalactic" in columns else parent
        for name, parent in parents.items()
        if name in columns and words.isdisjoint((name, columns[name].lower()))
    }
    return ClassMerger(parents, {name: columns[name] for name in (*parents, *parents.values()) if name in columns})


@dataclass(frozen=True)
class TableExpression:
    """An SQL expression, bound to a table's columns and to the recipe's `definitions` that it may use."""

    text: str
    reader: QuantityReader
    definitions: dict[str, str]
    merger: ClassMerger

    @property
    def columns(self) -> list[str]:
        return [*self.reader.columns, *self.merger.probability_columns.values()]

    def read_quantities(self, frame: pl.DataFrame) -> pl.DataFrame:
        return evaluate_definitions(self.definitions, self.reader.read_frame(self.merger.merge_columns(frame)))

    def evaluate(self, frame: pl.DataFrame) -> pl.Series:
        return sql.evaluate_columns(
            self.read_quantities(frame), {self.text: sql.parse_expression(self.text)}
        ).to_series()


def bind_expression(
    text: str, recipe: Recipe | None, mapping: ColumnMapping, options: ReadOptions, is_from_recipe: bool = False
) -> TableExpression:
    """In a user's expression, the table's columns hide the recipe's definitions, and nothing is dereddened."""
    names, specs = list(sql.parse_expression(text).names), mapping.specs
    defined = [name for name in names if recipe and name in recipe.definitions]
    uses_recipe = is_from_recipe or (defined and not any(map(mapping.has_quantity, defined)))
    definitions = recipe.definitions if recipe and uses_recipe else {}
    required = recipe.list_quantities(text) if recipe and uses_recipe else names
    optional = [
        name for name in required if recipe and name in recipe.optional and name not in names and not is_from_recipe
    ]
    has_bands = any(specs[name].extinction is not None for name in required if name in specs)
    deredden = bool(recipe and is_from_recipe and recipe.deredden and has_bands)
    dust_maps = {name: dust_map for name, dust_map in options.dust_maps.items() if deredden or name in required}
    # A column that stands alone, as a sort key does, keeps its type.
    is_bare_column = names == [text.strip().strip('"').lower()]
    expressions = list(map(sql.parse_expression, [*([] if is_bare_column else [text]), *definitions.values()]))
    required, options = (
        [name for name in required if name not in optional],
        replace(options, dust_maps=dust_maps, deredden=deredden),
    )
    merger = _build_class_merger(mapping.table, recipe, Cut(keep=text)) if is_from_recipe else ClassMerger({}, {})
    return TableExpression(text, build_reader(mapping, required, optional, options, expressions), definitions, merger)


@dataclass(frozen=True)
class CutFilter:
    """A cut reads only the rows that passed the earlier ones, so Galactic coordinates and dust values are not computed
    for most rows."""

    cuts: dict[str, TableExpression]
    skipped_cuts: list[str]
    magnitude_validator: MagnitudeValidator
    magnitude_reader: QuantityReader

    @property
    def columns(self) -> list[str]:
        return [*self.magnitude_reader.columns, *(column for cut in self.cuts.values() for column in cut.columns)]

    @property
    def reasons(self) -> list[str]:
        """Every reason for which a row can be removed, in order."""
        return [name + suffix for name in self.cuts for suffix in ("", NO_DUST_SUFFIX, NO_VALUE_SUFFIX)]

    def find_rows(self, frame: pl.DataFrame, part: Part) -> tuple[np.ndarray, Counter[str], ValueCounts]:
        """Return the mask of the rows that pass, and the counts of the others by reason."""
        if not self.cuts:
            return np.ones(frame.height, bool), Counter(), ValueCounts()
        magnitude_counts = self.magnitude_validator.read_and_count(self.magnitude_reader, frame, part)[1]
        removed, cuts = Counter[str](), list(self.cuts.values())
        remaining, mask = frame, np.ones(frame.height, bool)
        for index, (name, cut) in enumerate(self.cuts.items()):
            quantities = cut.read_quantities(remaining)
            cut_mask = evaluate_cuts(quantities, {"cut": Cut(keep=cut.text)}).to_series()
            if null_count := cut_mask.null_count():
                dust_nulls = [quantities[quantity].is_null() for quantity in DUST if quantity in quantities.columns]
                no_dust_count = int((reduce(or_, dust_nulls) & cut_mask.is_null()).sum()) if dust_nulls else 0
                removed[name + NO_DUST_SUFFIX] += no_dust_count
                removed[name + NO_VALUE_SUFFIX] += null_count - no_dust_count
            passed = to_mask(cut_mask)
            mask[mask.copy() if index else slice(None)] = passed
            removed[name] += len(passed) - null_count - int(np.count_nonzero(passed))
            required_columns = list(dict.fromkeys(chain(*(cut.columns for cut in cuts[index + 1 :]))))
            remaining = filter_rows(select_columns(remaining, required_columns), cut_mask)
        return mask, removed, magnitude_counts


def build_cut_filter(
    recipe: Recipe | None,
    sample: Sample | None,
    conditions: Mapping[str, str],
    mapping: ColumnMapping,
    options: ReadOptions,
    magnitudes: MagnitudeMode,
) -> CutFilter:
    """`conditions` are the user's, by name. They follow the cuts of `sample`."""
    cuts, skipped_cuts, quantities = {}, list[str](), list[str]()
    if recipe and sample:
        sample_cuts, skipped_cuts = select_applicable_cuts(sample.cuts, recipe.list_quantities, mapping, options)
        cuts = {name: bind_expression(cut.keep, recipe, mapping, options, True) for name, cut in sample_cuts.items()}
        # A survey's magnitude check is keyed to one band, but the wrong magnitude system affects a cut on any band.
        quantities = recipe.list_quantities(*(cut.text for cut in cuts.values()))
        if any(mapping.specs[name].kind == "magnitude" for name in quantities if name in mapping.specs):
            quantities += recipe.feature_quantities
    cuts |= {name: bind_expression(text, recipe, mapping, options) for name, text in conditions.items()}
    validator = build_magnitude_validator(mapping, quantities, magnitudes)
    magnitude_reader = build_reader(mapping, (), validator.quantities, ReadOptions(wise_in_ab=options.wise_in_ab))
    return CutFilter(cuts, skipped_cuts, validator, magnitude_reader)
