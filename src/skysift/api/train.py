"""`train`: from a labelled table to a cross-validated model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from skysift.api.support.arguments import can_store_units, list_input_files, resolve_optional_destination
from skysift.api.support.results import Result, exclude_from_summary
from skysift.config.choices import MagnitudeMode
from skysift.config.recipe import Recipe, list_builtin_recipes, load_recipe
from skysift.config.survey_recipe import load_survey_recipe
from skysift.errors import SkysiftError
from skysift.execution.pool import create_pool
from skysift.models.card import SIMULATED_MODEL_NOTE, ModelCard, OptionalFraction, compute_checksums
from skysift.models.classification import write_predictions
from skysift.models.model import Model, Prediction
from skysift.models.model_file import LoadedModel, compute_model_hash, list_shipped_models, save_model, serialise_model
from skysift.preprocessing.catalogue import open_catalogue
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.features import check_quantity_names
from skysift.preprocessing.labels import REDSHIFT, find_redshift_column
from skysift.preprocessing.quantity_reader import ReadOptions
from skysift.tables.dust_maps import DustLike, read_dust_maps
from skysift.tables.reader import TableLike
from skysift.tables.writer import PathLike, resolve_destination
from skysift.training.baselines import BASELINE_QUANTITIES
from skysift.training.cross_validation import run_cross_validation
from skysift.training.model_builder import build_model
from skysift.training.noise import check_flux_depths
from skysift.training.redshifts import MIN_ROWS_PER_HEAD, find_redshift_classes, fit_redshifts
from skysift.training.training_set import check_class_sizes, load_training_set


@dataclass(frozen=True, kw_only=True)
class TrainResult(Result):
    """`rows`, `error`, `completeness` and `purity` are the cross-test's. `card` has every score."""

    recipe: str
    rows: int
    error: OptionalFraction
    completeness: dict[str, OptionalFraction]
    purity: dict[str, OptionalFraction]
    removed: dict[str, int]
    card: ModelCard
    model_hash: str
    output: Path | None
    model: Model = exclude_from_summary()


def train(
    table: TableLike,
    output: PathLike | None = None,
    *,
    recipe: str | PathLike | Recipe | None = None,
    survey: PathLike | None = None,
    label: str = "class",
    redshift: bool | None = None,
    predictions: PathLike | None = None,
    seed: int | None = None,
    columns: Mapping[str, str] | None = None,
    dust: DustLike = None,
    magnitudes: MagnitudeMode = "check",
    overwrite: bool = False,
    workers: int | None = None,
) -> TrainResult:
    """Train a model on a labelled table, and score it by cross-validation.

    Args:
        table: A path, several paths, an Astropy table, or a pandas, Polars or Arrow frame.
        output: Where to save the model. The result's `model` can be passed directly to `classify`.
        recipe: A built-in recipe's name, or a TOML file.
        survey: A survey file. Its bands and errors make a noise-aware recipe, or extend `recipe`.
        label: The column of classes. Rows without one are excluded.
        redshift: Whether to learn redshifts too. By default, a network recipe does if the table has enough of them,
            in `spec_z`, `redshift`, `z` or the column that `columns` names for `redshift`.
        predictions: Where to write every row as `classify` would, with out-of-fold probabilities.
        seed: Replaces the recipe's seed.
        columns: The column that holds a quantity, such as `{"w1mpro": "W1"}`.
        dust: Dust maps, for a recipe that corrects for extinction.
        magnitudes: `check` rejects implausible magnitudes, `ab` converts WISE's to Vega, and
            `as-given` skips the checks.
        overwrite: Replace outputs that exist.
        workers: Threads to use. The model does not depend on their number.

    Examples:
        >>> result = skysift.train("labelled-wise.parquet", recipe="kurcz2016")
        >>> skysift.classify("download.csv", model=result).model
        'kurcz2016'
    """
    recipe_source, recipe = recipe, None if recipe is None else load_recipe(recipe)
    if not (recipe := recipe if survey is None else load_survey_recipe(Path(survey), recipe)):
        raise SkysiftError("Give --recipe NAME|FILE, or --survey FILE. `skysift recipes` lists the built-in recipes.")
    recipe = recipe if seed is None else recipe.copy_with(training={"seed": seed})
    with create_pool(workers) as pool:
        input_table = open_catalogue(
            table, pool.worker_count, columns, predictions is None or can_store_units(predictions, None)
        )
        inputs = list_input_files([input_table], recipe_source, survey, dust=dust)
        model_target = None if output is None else resolve_destination(output, overwrite, inputs)
        table_target = resolve_optional_destination(predictions, overwrite, inputs)
        if model_target and table_target and model_target.path.resolve().is_relative_to(table_target.path.resolve()):
            raise SkysiftError(f"{output} is given for both the model and the predictions. Choose two names.")

        check_quantity_names(columns, recipe, [REDSHIFT])
        mapping = resolve_columns(input_table, columns, recipe.columns)
        options = ReadOptions(read_dust_maps(dust), magnitudes == "ab")
        baseline_quantities = [name for name in BASELINE_QUANTITIES if len(mapping.get_candidates(name)) == 1]
        is_required = redshift or (redshift is None and REDSHIFT in map(str.lower, columns or ()))
        is_default = redshift is None and recipe.classifier.kind == "network"
        redshift_column = find_redshift_column(mapping) if is_required or is_default else None
        full_set = load_training_set(
            mapping, recipe, label, options, magnitudes, pool, baseline_quantities, redshift_column
        )
        if absent := [name for name in recipe.columns if survey and not mapping.has_quantity(name)]:
            mapping.get_column(absent[0])  # Raises the error for a missing column.
        if recipe.noise:
            check_flux_depths(recipe.noise, full_set.rows, input_table.name)
        check_class_sizes(full_set, recipe)
        training = full_set.sample_per_class(recipe.training.per_class, np.random.default_rng(recipe.training.seed))
        redshift_classes = find_redshift_classes(recipe, training) if redshift_column else np.empty(0, int)
        if is_required and not len(redshift_classes):
            raise SkysiftError(
                f"{input_table.name} has no extragalactic class with {MIN_ROWS_PER_HEAD} redshifts"
                f"{f' in {redshift_column!r}' * bool(redshift_column)}. Name their column with --column redshift=NAME, "
                "or add them with `skysift label`."
            )
        validation = run_cross_validation(recipe, training, recipe.training.seed, pool, fit_all_rows=True)
        model = build_model(recipe, training, validation, mapping.surveys)
        card = model.card.model_copy(update={"checksums": compute_checksums(input_table.files)})
        model = replace(model, recipe=_describe_recipe(recipe, card), card=card)
        out_of_fold, notes = Prediction.from_off_model(validation.probabilities, validation.off_model), full_set.notes
        if len(redshift_classes):
            fit = fit_redshifts(recipe, training, validation, redshift_classes, pool)
            model = replace(
                model, redshift_model=fit.model, card=model.card.model_copy(update={"redshifts": fit.scores})
            )
            out_of_fold = replace(out_of_fold, redshifts=fit.predictions)
            names = ", ".join(list(recipe.classes)[index] for index in redshift_classes)
            notes += (f"The model learnt redshifts from '{redshift_column}' for: {names}. --no-redshift skips that.",)
        content = serialise_model(model)
        loaded = LoadedModel(model, compute_model_hash(content))
        if table_target:
            write_predictions(
                loaded, mapping, options, table_target, pool, training.row_indices, out_of_fold, validation.folds, label
            )
        if model_target:
            save_model(content, model_target)

    scores = model.card.cross_test
    return TrainResult(
        recipe=recipe.name,
        rows=len(training.labels),
        error=scores.error,
        completeness=scores.completeness,
        purity=scores.purity,
        removed=training.removal_counts | {"not drawn": len(full_set.labels) - len(training.labels)},
        card=model.card,
        model_hash=loaded.hash,
        output=model_target.path if model_target else None,
        model=model,
        notes=notes + ((SIMULATED_MODEL_NOTE,) if training.simulated else ()),
    )


def _describe_recipe(recipe: Recipe, card: ModelCard) -> Recipe:
    """A shipped model's recipe describes that model, which is not the one that it trains on another table."""
    if not recipe.description or not any(
        f'description = "{recipe.description}"' in list_builtin_recipes()[name].read_text("utf-8")
        for name in list_shipped_models()
    ):
        return recipe
    return recipe.model_copy(update={"description": f"The recipe {recipe.name}, trained on {card.trained_on}"})
