"""Searches an SVM's parameters by cross-validation, and scores the best point on a holdout set."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import polars as pl
import tomlkit

from skysift.config.recipe import Recipe
from skysift.errors import SkysiftError
from skysift.execution.progress import report_progress
from skysift.learn.metrics import compute_roc_auc, compute_scores
from skysift.learn.one_class_svm import fit_one_class_svm
from skysift.training.cross_validation import assign_folds, run_cross_validation
from skysift.training.fitting import compute_features
from skysift.training.studies.results import HoldoutScores, TuningStudy
from skysift.training.studies.trials import StudyContext
from skysift.training.training_set import TrainingSet, check_class_sizes

ParameterGrid = Mapping[str, Sequence[float]]
GridPoint = dict[str, float]

_HOLDOUT_FOLD_COUNT = 4
_RECIPE_KEYS = {
    "C": ("classifier", "C"),
    "gamma": ("classifier", "gamma"),
    "coef0": ("classifier", "coef0"),
    "nu": ("off_model", "nu"),
    "off_model_gamma": ("off_model", "gamma"),
}


def tune_parameters(context: StudyContext, specified_grid: ParameterGrid | None) -> TuningStudy:
    recipe, rng = context.recipe, np.random.default_rng(context.seed)
    initial_point, grid = _build_grid(recipe, specified_grid or {})
    sample = context.training.sample_per_class(context.per_class or recipe.training.per_class, rng)
    is_holdout = assign_folds(sample.labels, _HOLDOUT_FOLD_COUNT, context.seed + 1) == 0
    search_set, holdout_set = (sample.take_rows(np.flatnonzero(mask)) for mask in (~is_holdout, is_holdout))
    check_class_sizes(search_set, recipe)
    initial_pipeline = context.fit_recipe(recipe, search_set)
    encoded = initial_pipeline.encode_features(compute_features(recipe, search_set.rows))
    classifier_recipe, classifier_set = recipe.copy_with(off_model=None), search_set
    if recipe.encoder:
        # The encoder depends on neither the labels nor the grid, so one fit serves every point.
        columns = {f"encoded_{index}": values for index, values in enumerate(encoded)}
        classifier_set = replace(search_set, rows=search_set.rows.with_columns(**columns))
        classifier_recipe = classifier_recipe.copy_with(
            encoder=None, oversampling=None, features={name: name for name in columns}, extra_features={}
        )

    classifier_metric = "auc" if len(recipe.classes) == 2 else "error"
    rows: list[dict[str, Any]] = []
    best_point: GridPoint = {}
    for section, metric in (("classifier", classifier_metric), ("off_model", "off_model_share")):
        names = [name for name in grid if _RECIPE_KEYS[name][0] == section]
        points = [dict(zip(names, values, strict=True)) for values in product(*(grid[name] for name in names)) if names]
        metric_values = []
        with report_progress("Tuning", len(points)) as advance_progress:
            for point in points:
                if section == "classifier":
                    scores = _score_classifier(_apply_point(classifier_recipe, point), classifier_set, context)
                else:
                    scores = _score_one_class_svm(point, encoded, search_set.labels, context)
                rows.append({"step": section, **point, **scores})
                metric_values.append(scores.get(metric, math.nan))
                advance_progress(1)
        if points:
            best_point |= _select_best_point(points, metric_values, metric, initial_point, search_set.name)

    tuned_recipe = _apply_point(recipe, best_point).copy_with(name=f"{recipe.name[:90].removesuffix('-tuned')}-tuned")
    holdout_scores = []
    for pipeline in (initial_pipeline, context.fit_recipe(tuned_recipe, search_set)):
        prediction = pipeline.predict(compute_features(recipe, holdout_set.rows))
        mask = ~prediction.off_model
        scores = _compute_metrics(holdout_set.labels[mask], prediction.probabilities[:, mask])
        holdout_scores.append(scores | {"off_model_share": float(prediction.off_model.mean())})
    holdout = HoldoutScores(len(holdout_set.labels), *holdout_scores)
    table = pl.DataFrame(rows, infer_schema_length=None).fill_nan(None).select("step", *grid, pl.exclude("step", *grid))
    search_row_count = len(search_set.labels)
    return TuningStudy(table, initial_point, best_point, classifier_metric, search_row_count, holdout, tuned_recipe)


def _build_grid(recipe: Recipe, specified_grid: ParameterGrid) -> tuple[GridPoint, ParameterGrid]:
    """Return the value of each tunable parameter in `recipe`, and the values to search."""
    svm, off_model = recipe.classifier, recipe.off_model
    default_gamma = 1 / (recipe.encoder.layers[-1] if recipe.encoder else len(recipe.all_features))
    initial_point, grid = {"C": svm.C}, {"C": [0.01, 0.1, 1.0, 10.0, 100.0]}
    if svm.kernel != "linear":
        initial_point["gamma"] = svm.gamma or default_gamma
        grid["gamma"] = [default_gamma * factor for factor in (0.25, 1, 4)]
    if svm.kernel == "polynomial":
        initial_point["coef0"], grid["coef0"] = svm.coef0, [0.0, 1.0, 3.0]
    if off_model and off_model.kind == "one-class-svm":
        initial_point |= {"nu": off_model.nu, "off_model_gamma": off_model.gamma}
        grid |= {"nu": [1e-5, 1e-4, 1e-3, 1e-2], "off_model_gamma": [1e-3, 1e-2, 1e-1, 1.0]}
    grid = {name: [*values, initial_point[name]] for name, values in grid.items()}
    for key, values in specified_grid.items():
        name = {name.lower(): name for name in grid}.get(key.strip().lower())
        if name is None or not len(values):
            raise SkysiftError(f"Invalid --grid entry '{key}'. For {recipe.name}, give values of {', '.join(grid)}.")
        grid[name] = list(map(float, values))
        for value in grid[name]:
            _apply_point(recipe, {name: value})  # Raises if the value is out of range.
    return initial_point, {name: sorted(set(values)) for name, values in grid.items()}


def _apply_point(recipe: Recipe, point: GridPoint) -> Recipe:
    sections: dict[str, dict[str, float]] = {}
    for name, value in point.items():
        section, key = _RECIPE_KEYS[name]
        sections.setdefault(section, {})[key] = value
    return recipe.copy_with(**sections)


def _compute_metrics(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    scores = {"error": compute_scores(labels, probabilities.argmax(axis=0), len(probabilities)).error}
    return scores | ({"auc": compute_roc_auc(labels == 1, probabilities[1])} if len(probabilities) == 2 else {})


def _summarise_folds(fold_scores: list[dict[str, float]]) -> dict[str, float]:
    summary: dict[str, float] = {}
    for metric in fold_scores[0]:
        values = np.array([scores[metric] for scores in fold_scores])
        summary |= {metric: float(values.mean()), f"{metric}_sd": float(values.std(ddof=1))}
    return summary


def _score_classifier(recipe: Recipe, training: TrainingSet, context: StudyContext) -> dict[str, float]:
    try:
        validation = run_cross_validation(recipe, training, context.seed, context.pool)
    except SkysiftError:
        # A grid point whose fit does not converge has null scores.
        return {}
    labels, probabilities = training.labels, validation.probabilities
    folds = assign_folds(labels, recipe.training.folds, context.seed)
    masks = [(folds == fold) & ~validation.off_model for fold in range(recipe.training.folds)]
    return _summarise_folds([_compute_metrics(labels[mask], probabilities[:, mask]) for mask in masks])


def _score_one_class_svm(
    point: GridPoint, encoded: np.ndarray, labels: np.ndarray, context: StudyContext
) -> dict[str, float]:
    fold_count = context.recipe.training.folds
    folds = assign_folds(labels, fold_count, context.seed)

    def score_fold(fold: int) -> dict[str, float]:
        svm = fit_one_class_svm(encoded[:, folds != fold], point["nu"], point["off_model_gamma"])
        return {"off_model_share": float(svm.find_outliers(encoded[:, folds == fold]).mean())}

    return _summarise_folds(list(context.pool.map_tasks(score_fold, range(fold_count), "Cross-validating", fold_count)))


def _select_best_point(
    points: list[GridPoint], scores: list[float], metric: str, initial_point: GridPoint, table_name: str
) -> GridPoint:
    """A tie goes to the point that differs from `initial_point` in the fewest parameters."""
    sign = -1 if metric == "auc" else 1
    sort_keys = [
        (sign * score, sum(point[name] != initial_point[name] for name in point), index)
        for index, (point, score) in enumerate(zip(points, scores, strict=True))
        if not math.isnan(score)
    ]
    if not sort_keys:
        raise SkysiftError(f"{table_name}: the fit converged at no grid point. Give lower values with --grid.")
    return points[min(sort_keys)[-1]]


def format_recipe(recipe: Recipe) -> str:
    """Format `recipe` as TOML, omitting default values except those of the tunable parameters."""
    content = recipe.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
    tunable_keys = {"classifier": {"kind", "kernel", "C", "gamma", "coef0"}, "off_model": {"kind", "nu", "gamma"}}
    for section, settings in recipe.model_dump(mode="json", include=tunable_keys, exclude_none=True).items():
        content[section] = settings | content.get(section, {})
    return tomlkit.dumps(content)
