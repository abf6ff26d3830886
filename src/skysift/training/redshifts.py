"""Fits a recipe's redshift network, and calibrates and scores it by cross-validation."""

from dataclasses import dataclass

import numpy as np

from skysift.config.output_columns import list_redshift_columns
from skysift.config.recipe import Recipe
from skysift.execution.pool import Pool
from skysift.learn.mixture_density import fit_scale_factor, widen_components
from skysift.learn.network import BATCH_SIZE, Network
from skysift.learn.network_training import fit_mixture_network
from skysift.learn.redshift_metrics import (
    INTERVAL_LEVELS,
    RedshiftScores,
    compute_redshift_scores,
    evaluate_predictions,
)
from skysift.models.redshift import RedshiftModel
from skysift.training.cross_validation import CrossValidation
from skysift.training.fitting import compute_degraded_copies, compute_features
from skysift.training.training_set import TRUE_REDSHIFT, TrainingSet

MIN_ROWS_PER_HEAD = 100
PREDICTED_QUANTILE_COUNT = 21
_MIN_MEDIAN_REDSHIFT = 0.005
"""A class whose median redshift is lower is Galactic."""
_MAX_EPOCH_COUNT = 60
_MAX_CALIBRATION_ROWS = 20_000


@dataclass(frozen=True)
class RedshiftFit:
    """`predictions` holds the out-of-fold values of `list_redshift_columns` for every training row."""

    model: RedshiftModel
    predictions: np.ndarray
    scores: dict[str, RedshiftScores]


def find_redshift_classes(recipe: Recipe, training: TrainingSet) -> np.ndarray:
    """Return the indices of the extragalactic classes that have enough redshifts."""
    samples = [
        training.rows[TRUE_REDSHIFT].filter(training.labels == index).drop_nulls().to_numpy()
        for index in range(len(recipe.classes))
    ]
    is_stellar = [recipe.parents.get(name, name) == "star" for name in recipe.classes]
    has_enough = [len(values) >= MIN_ROWS_PER_HEAD and np.median(values) > _MIN_MEDIAN_REDSHIFT for values in samples]
    return np.flatnonzero(np.array(has_enough) & ~np.array(is_stellar))


def fit_redshifts(
    recipe: Recipe, training: TrainingSet, validation: CrossValidation, class_indices: np.ndarray, pool: Pool
) -> RedshiftFit:
    """The folds are those of `validation`, whose probabilities weight the classes in the predictions."""
    settings, seed, fold_count = recipe.redshift, recipe.training.seed, recipe.training.folds
    redshifts, features = training.rows[TRUE_REDSHIFT].to_numpy(), compute_features(recipe, training.rows)
    heads, values = np.searchsorted(class_indices, training.labels), np.log1p(redshifts)
    is_usable = np.isin(training.labels, class_indices) & ~np.isnan(redshifts)
    folds = validation.folds
    copies = compute_degraded_copies(recipe, training.rows.filter(is_usable), np.random.default_rng(seed))
    copies = copies or [features[:, is_usable]]

    def fit_network(holdout_fold: int) -> Network:
        mask = folds[is_usable] != holdout_fold
        targets = [np.tile(array[is_usable][mask], len(copies)) for array in (heads, values)]
        # Every fit sees each row equally often, so that the folds' calibration holds for the final network.
        steps = round(mask.mean() * min(settings.steps, _MAX_EPOCH_COUNT * len(mask) / BATCH_SIZE + 100))
        inputs, options = np.hstack([copy[:, mask] for copy in copies]), settings.model_dump() | {"steps": steps}
        return fit_mixture_network(inputs, targets[0], targets[1][None], np.ones(len(targets[0])), **options, seed=seed)

    *fold_networks, network = pool.map_tasks(fit_network, range(fold_count + 1), "Learning redshifts", fold_count + 1)
    masks = [folds == fold for fold in range(fold_count)]
    outputs = np.empty((network.output_count, len(folds)), np.float32)
    for mask, fold_network in zip(masks, fold_networks, strict=True):
        outputs[:, mask] = fold_network.transform(features[:, mask])
    factors = np.empty(len(class_indices))
    for head, head_outputs in enumerate(np.split(outputs, len(class_indices))):
        indices = np.flatnonzero(is_usable & (heads == head))
        indices = indices[:: len(indices) // _MAX_CALIBRATION_ROWS + 1]
        factors[head] = fit_scale_factor(head_outputs[:, indices], values[indices], INTERVAL_LEVELS)

    predictions = np.empty((len(list_redshift_columns(PREDICTED_QUANTILE_COUNT)), len(folds)), np.float32)
    for mask, fold_network in zip(masks, fold_networks, strict=True):
        inputs = features[:, mask], np.compress(mask, validation.probabilities, axis=1), ~validation.off_model[mask]
        model = RedshiftModel(class_indices, widen_components(fold_network, factors))
        predictions[:, mask] = model.predict(*inputs, PREDICTED_QUANTILE_COUNT)
    evaluated, scores = evaluate_predictions(redshifts, predictions), {}
    for index in class_indices:
        if (mask := is_usable & (training.labels == index) & ~np.isnan(predictions[0])).any():
            scores[list(recipe.classes)[index]] = compute_redshift_scores(redshifts[mask], evaluated[:, mask])
    return RedshiftFit(RedshiftModel(class_indices, widen_components(network, factors)), predictions, scores)
