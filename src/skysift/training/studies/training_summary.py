"""Summarises a training set after oversampling and encoding."""

import numpy as np
import polars as pl

from skysift.config.photometric_survey import load_quantities
from skysift.config.recipe import Recipe
from skysift.training.fitting import compute_features, oversample_rows
from skysift.training.studies.results import Mocks, TrainingStudy
from skysift.training.studies.trials import StudyContext


def summarise_training_set(context: StudyContext) -> TrainingStudy:
    """Oversampling follows equation 6 of Kurcz et al.: it uses all rows, without the recipe's `per_class` limit."""
    recipe, rng = context.recipe.copy_with(training={"per_class": None}), np.random.default_rng(context.seed)
    classes, oversampling = list(recipe.classes), recipe.oversampling
    rows = []
    for limit, bright_subset in context.select_by_limit(1).items():
        for bin_name, subset in context.split_by_dust(bright_subset).items():
            before = after = np.bincount(subset.labels, minlength=len(classes))
            if oversampling and before[classes.index(oversampling.rare)]:
                after = np.bincount(oversample_rows(recipe, subset.rows, subset.labels, rng)[1], minlength=len(classes))
            rows += [(limit, bin_name, *row) for row in zip(classes, before.tolist(), after.tolist(), strict=True)]
    columns = ["limit", context.dust_column, "class", "before", "after"]
    table = pl.DataFrame(rows, columns, schema_overrides={"limit": pl.Float64}, orient="row")

    sample = context.training.sample_per_class(context.per_class, rng)
    features = compute_features(recipe, sample.rows)
    feature_labels = [_format_feature_label(recipe, expression) for expression in recipe.all_features.values()]
    mocks = None
    if oversampling:
        mock_rows = oversample_rows(recipe, sample.rows, sample.labels, rng)[0][len(sample.labels) :]
        real_features = features[:, sample.labels == classes.index(oversampling.rare)]
        mocks = Mocks(oversampling.rare, feature_labels, real_features, compute_features(recipe, mock_rows))
    if recipe.encoder:
        features = context.fit_recipe(recipe, sample).encode_features(features)
        feature_labels = [f"encoded feature {index + 1}" for index in range(len(features))]
    class_features = {name: features[:, sample.labels == index] for index, name in enumerate(classes)}
    return TrainingStudy(table, context.magnitude_name, context.dust_column, class_features, feature_labels, mocks)


def _format_feature_label(recipe: Recipe, expression: str) -> str:
    """Sums and differences of magnitudes are in mag. The unit of any other feature is unknown."""
    specs = load_quantities() | recipe.columns
    kinds = {specs[name].kind if name in specs else None for name in recipe.list_quantities(expression)}
    return f"{expression} (mag)" if kinds == {"magnitude"} and not set("*/(") & set(expression) else expression
