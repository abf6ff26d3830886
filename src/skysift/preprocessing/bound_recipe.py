"""Binds a recipe to one table's columns, and computes the features of its rows.

An expression whose value follows from the columns that the table lacks is evaluated once, not for each row.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import and_, or_

import numpy as np
import polars as pl

from skysift.config import sql
from skysift.config.recipe import Cut, Recipe
from skysift.flags import UNCLASSIFIED, Flag
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.preprocessing.constant_folding import ConstantFolder
from skysift.preprocessing.features import (
    evaluate_cuts,
    evaluate_definitions,
    evaluate_expressions,
    list_required_quantities,
    select_applicable_cuts,
)
from skysift.preprocessing.quantity_reader import QuantityReader, ReadOptions, add_constants, build_reader
from skysift.tables.arrays import to_mask


@dataclass(frozen=True)
class FeatureBatch:
    """`variable_features` (features, rows) lacks the features that `constant_features` holds by index.
    `flags` has the bits that follow from the recipe alone, with `OFF_MODEL` where `off_model.within` is false."""

    variable_features: np.ndarray
    constant_features: dict[int, float]
    flags: np.ndarray

    def find_flagged_rows(self, flag: Flag) -> np.ndarray:
        return self.flags & np.uint8(flag) != 0

    @cached_property
    def features(self) -> np.ndarray:
        """All features, in the recipe's order."""
        if not self.constant_features:
            return self.variable_features
        variable = iter(self.variable_features)
        features = np.empty((len(self.variable_features) + len(self.constant_features), len(self.flags)), "f4")
        for index, values in enumerate(features):
            values[:] = self.constant_features[index] if index in self.constant_features else next(variable)
        return features


@dataclass(frozen=True)
class BoundRecipe:
    """Created by `bind_recipe`. `definitions` and `features` hold only what varies by row. A flag of `UNCLASSIFIED` is
    set unless all its `flag_conditions` hold, and any other flag if one does."""

    recipe: Recipe
    reader: QuantityReader
    cuts: dict[str, Cut]
    skipped_cuts: list[str]
    constant_definitions: dict[str, pl.Series]
    definitions: dict[str, str]
    constant_features: dict[int, float]
    features: dict[str, str]
    flag_conditions: dict[Flag, list[Cut]]

    def add_definitions(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the definitions that a prediction needs to the output of `reader`."""
        return evaluate_definitions(self.definitions, add_constants(rows, self.constant_definitions))

    def compute_features(self, rows: pl.DataFrame) -> FeatureBatch:
        """`rows` is the output of `reader`, with the definitions added."""
        recipe, flags = self.recipe, self._compute_flags(rows)
        batch = FeatureBatch(evaluate_expressions(rows, self.features), self.constant_features, flags)
        if not recipe.usable:
            for values, feature in zip(batch.features, recipe.all_features.values(), strict=True):
                if recipe.classifier.kind == "svm" or set(recipe.optional).isdisjoint(recipe.list_quantities(feature)):
                    flags |= (~np.isfinite(values)).view(np.uint8) * np.uint8(Flag.MISSING_INPUT)
        return batch

    def _compute_flags(self, rows: pl.DataFrame) -> np.ndarray:
        """Evaluate every cut and condition in one query, and combine the results as bitmaps."""
        flags = np.zeros(rows.height, np.uint8)
        results = evaluate_cuts(rows, {cut.keep: cut for cuts in self.flag_conditions.values() for cut in cuts})

        def set_flag(flag: Flag, condition: pl.Series) -> None:
            np.bitwise_or(flags, to_mask(condition).view(np.uint8) * np.uint8(flag), out=flags)

        for flag, cuts in self.flag_conditions.items():
            if not (columns := [results[cut.keep] for cut in cuts]):
                continue
            if flag in UNCLASSIFIED:
                passed = reduce(and_, columns)
                set_flag(flag, ~passed)
                if flag != Flag.OFF_MODEL and passed.has_nulls():
                    set_flag(Flag.MISSING_INPUT, passed.is_null())
            else:
                set_flag(flag, reduce(or_, columns))
        return flags


def bind_recipe(
    recipe: Recipe,
    column_mapping: ColumnMapping,
    options: ReadOptions,
    extra_quantities: Iterable[str] = (),
    unused_features: Iterable[int] = (),
) -> BoundRecipe:
    """`extra_quantities` are read too, as null if they are missing from the table. The features at the indices
    `unused_features` are not computed, and are null."""
    cuts, skipped_cuts = select_applicable_cuts(recipe.all_cuts, recipe.list_quantities, column_mapping, options)
    expressions = [*recipe.prediction_expressions, *(cut.keep for cut in cuts.values())]
    optional = [*recipe.list_quantities(*expressions), *extra_quantities]
    parsed = list(map(sql.parse_expression, [*expressions, *recipe.definitions.values()]))
    options = replace(options, deredden=recipe.deredden)
    reader = build_reader(column_mapping, list_required_quantities(recipe), optional, options, parsed)

    folder = ConstantFolder(reader.constants)
    # A definition that hides a quantity's name has two values, so such a recipe is evaluated row by row.
    if not recipe.definitions.keys().isdisjoint(reader.names):
        folder = ConstantFolder({})
    constant_definitions = folder.add_definitions(recipe.definitions)
    constant_values = folder.evaluate_constants(recipe.all_features)
    constant_values |= {list(recipe.all_features)[index]: pl.Series([None]) for index in unused_features}
    features = {name: text for name, text in recipe.all_features.items() if name not in constant_values}
    constant_features = {
        index: float(constant_values[name].cast(pl.Float32).to_numpy()[0])
        for index, name in enumerate(recipe.all_features)
        if name in constant_values
    }
    within = recipe.off_model.within if recipe.off_model else None
    flag_conditions = {
        Flag.FAILED_SELECTION: list(cuts.values()),
        Flag.MISSING_INPUT: [Cut(keep=recipe.usable)] if recipe.usable else [],
        Flag.OFF_MODEL: [Cut(keep=within)] if within else [],
    }
    for key, texts in recipe.flags.items():
        flag_conditions[Flag[key.upper()]] = [Cut(keep=text) for text in texts.values() if not folder.is_constant(text)]
    constant_texts = {recipe.all_features[name] for name in constant_values} - {recipe.usable, recipe.magnitude}
    needed = {name for text in expressions if text not in constant_texts for name in sql.parse_expression(text).names}
    needed.update(*(sql.parse_expression(cut.keep).names for cut in cuts.values()))
    definitions: dict[str, str] = {}
    for name, text in reversed(recipe.definitions.items()):
        if name in needed and name not in constant_definitions:
            definitions = {name: text} | definitions
            needed.update(sql.parse_expression(text).names)
    constant_definitions = {name: value for name, value in constant_definitions.items() if name in needed}
    return BoundRecipe(
        recipe,
        reader,
        cuts,
        skipped_cuts,
        constant_definitions,
        definitions,
        constant_features,
        features,
        flag_conditions,
    )
