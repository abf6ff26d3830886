"""Scores a recipe by stratified k-fold cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import call
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from skysift.config.recipe import Recipe
from skysift.execution.pool import Pool
from skysift.learn.metrics import Scores, compute_scores
from skysift.models.model import FittedPipeline
from skysift.preprocessing.features import list_required_quantities
from skysift.training.fitting import FitDiagnostics, compute_features, fit_pipeline, hide_columns, iter_variant_features
from skysift.training.training_set import TrainingSet

_MIN_THREADED_SVM_ROWS = 6000
"""Smaller fits mostly hold the GIL, so threads slow them down."""


@dataclass(frozen=True)
class CrossValidation:
    """`probabilities` are out-of-fold, with the shape (classes, rows). `ablations` repeats them with each group
    of columns hidden. `self_check` holds the scores on the training rows, averaged over the folds."""

    labels: np.ndarray
    probabilities: np.ndarray
    off_model: np.ndarray
    ablations: dict[str, np.ndarray]
    self_check: Scores
    folds: np.ndarray
    final_fit: tuple[FittedPipeline, FitDiagnostics] | None = None

    def compute_scores(self, mask: np.ndarray | bool = True, probabilities: np.ndarray | None = None) -> Scores:
        """Score the rows in `mask`, except off-model rows, which get no class."""
        probabilities = self.probabilities if probabilities is None else probabilities
        scored = ~self.off_model & mask
        return compute_scores(self.labels[scored], probabilities.argmax(axis=0)[scored], len(probabilities))


def assign_folds(labels: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Return each row's fold index. The folds are random, and stratified by `labels`."""
    permutation = np.random.default_rng([seed, 1]).permutation(len(labels))
    folds = np.empty(len(labels), np.int8)
    folds[permutation[np.argsort(labels[permutation], kind="stable")]] = np.arange(len(labels)) % fold_count
    return folds


def run_cross_validation(
    recipe: Recipe, training: TrainingSet, seed: int, pool: Pool, fit_all_rows: bool = False
) -> CrossValidation:
    """Every step, from oversampling to calibration, is fitted inside each fold. With `fit_all_rows`, the final
    fit runs beside the folds, so that no core waits for it."""
    labels, fold_count, class_count = training.labels, recipe.training.folds, len(recipe.classes)
    folds, features = assign_folds(labels, fold_count, seed), compute_features(recipe, training.rows)
    column_groups = {name: group.columns for name, group in recipe.hiding.items()}
    if recipe.hiding and recipe.optional and list_required_quantities(recipe):
        column_groups["every optional column"] = recipe.optional
    probabilities, off_model = np.empty((class_count, len(labels)), np.float32), np.empty(len(labels), bool)
    ablations = {name: np.empty_like(probabilities) for name in column_groups}

    def run_fold(fold: int) -> np.ndarray:
        """Store the predictions for the holdout rows, and return the confusion matrix of the training rows."""
        holdout = folds == fold
        pipeline, _ = fit_pipeline(recipe, training.rows.filter(~holdout), labels[~holdout], seed + 1 + fold)
        result, holdout_rows = pipeline.predict(features), training.rows.filter(holdout)
        probabilities[:, holdout], off_model[holdout] = result.probabilities[:, holdout], result.off_model[holdout]
        masked = iter_variant_features(recipe, (hide_columns(holdout_rows, names) for names in column_groups.values()))
        for name, masked_features in zip(column_groups, masked, strict=True):
            ablations[name][:, holdout] = pipeline.predict(masked_features).probabilities
        scored = ~holdout & ~result.off_model
        return compute_scores(labels[scored], result.probabilities.argmax(axis=0)[scored], class_count).confusion

    settings = recipe.classifier
    if (
        settings.kind == "svm"
        and settings.kernel != "rbf"
        and not recipe.encoder
        and len(labels) < _MIN_THREADED_SVM_ROWS
    ):
        pool = Pool(1)
    # Multithreaded BLAS sums in another order, and the folds already occupy the cores.
    with threadpool_limits(1):
        tasks: list[Callable[[], Any]] = [partial(fit_pipeline, recipe, training.rows, labels, seed)] * fit_all_rows
        tasks += [partial(run_fold, fold) for fold in range(fold_count)]
        results = list(pool.map_tasks(call, tasks, "Cross-validating", len(tasks)))
    confusion = sum(results[fit_all_rows:], np.zeros((class_count, class_count)))
    self_check = Scores(confusion / (fold_count - 1), round(confusion.sum() / (fold_count - 1)))
    return CrossValidation(
        labels, probabilities, off_model, ablations, self_check, folds, results[0] if fit_all_rows else None
    )
