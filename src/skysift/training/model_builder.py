"""Fits the final model to a whole training set, and builds its card."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from skysift.config.recipe import Recipe
from skysift.learn.histograms import build_training_histograms
from skysift.learn.metrics import compute_calibration_error
from skysift.models.card import ModelCard, OptionalFraction, ScoreSummary, convert_nan_to_none, summarise_scores
from skysift.models.model import Model
from skysift.models.sky_priors import build_sky_prior
from skysift.models.source_hashes import build_hash_set, compute_nearby_keys, compute_value_keys
from skysift.preprocessing.features import add_definitions, evaluate_expressions, evaluate_magnitude
from skysift.sky.duplicates import NO_KEY
from skysift.training.baselines import score_baselines
from skysift.training.cross_validation import CrossValidation
from skysift.training.training_set import TrainingSet
from skysift.version import __version__


def build_model(recipe: Recipe, training: TrainingSet, validation: CrossValidation, surveys: Iterable[str]) -> Model:
    assert validation.final_fit
    pipeline, diagnostics = validation.final_fit
    classes, rows = list(recipe.classes), add_definitions(recipe, training.rows)
    features, magnitude = evaluate_expressions(rows, recipe.all_features), evaluate_magnitude(recipe, rows)
    colours = evaluate_expressions(rows, recipe.colours)
    histograms = build_training_histograms(magnitude, colours, training.labels, len(classes))
    ra, dec, glon, glat = (rows[name].to_numpy() for name in ("ra", "dec", "glon", "glat"))
    has_position = ~np.isnan(glat)
    keys = [compute_nearby_keys(ra[has_position], dec[has_position]), compute_value_keys(features[:, ~has_position])]
    identifiers = {
        name.lower(): values for name, values in training.identifier_keys.items() if (values != NO_KEY).any()
    }
    keys += identifiers.values()
    fit_errors = {"reconstruction_error": diagnostics.reconstruction_error, "rbf_residual": diagnostics.rbf_residual}
    ablations = {name: validation.compute_scores(True, values) for name, values in validation.ablations.items()}
    card = ModelCard(
        skysift_version=__version__,
        trained_on=Path(training.name).name,
        surveys=tuple(surveys),
        simulated=training.simulated,
        counts=dict(zip(classes, histograms.counts.sum(axis=1).tolist(), strict=True)),
        unplaced=int((~has_position).sum()),
        identifiers=tuple(identifiers),
        mocks=diagnostics.mock_count,
        mix=dict(zip(classes, pipeline.class_fractions.tolist(), strict=True)),
        skipped_cuts=tuple(training.skipped_cuts),
        ranges=_compute_feature_ranges(recipe, features),
        folds=recipe.training.folds,
        cross_test=summarise_scores(validation.compute_scores(), classes),
        self_check=summarise_scores(validation.self_check, classes),
        off_model_share=float(validation.off_model.mean()),
        calibration_error={name: _score_calibration(validation, index) for index, name in enumerate(classes)},
        by_magnitude=_score_by_magnitude(validation, magnitude, classes) if recipe.magnitude else {},
        without={name: summarise_scores(scores, classes) for name, scores in ablations.items()},
        baselines=score_baselines(training, classes),
        fit={name: error for name, error in fit_errors.items() if error is not None},
    )
    sky_prior = build_sky_prior(recipe, histograms, pipeline.class_fractions, glon, glat)
    return Model(recipe, card, pipeline, histograms, build_hash_set(np.concatenate(keys)), sky_prior)


def _compute_feature_ranges(recipe: Recipe, features: np.ndarray) -> dict[str, tuple[float, float]]:
    ranges = {}
    for name, values in zip(recipe.all_features, features[:, :: features.shape[1] // 100_000 + 1], strict=True):
        if len(finite := values[np.isfinite(values)]):
            ranges[name] = tuple(np.quantile(finite, [1e-3, 1 - 1e-3]).astype(float).round(4).tolist())
    return ranges


def _score_calibration(validation: CrossValidation, class_index: int) -> OptionalFraction:
    scored = ~validation.off_model
    is_member, probabilities = validation.labels[scored] == class_index, validation.probabilities[class_index, scored]
    return convert_nan_to_none(compute_calibration_error(is_member, probabilities))


def _score_by_magnitude(
    validation: CrossValidation, magnitude: np.ndarray, classes: list[str]
) -> dict[str, ScoreSummary]:
    if not len(finite := magnitude[np.isfinite(magnitude)]):
        return {}
    low, high = np.quantile(finite, [0.01, 0.99])
    inner_edges = list(range(math.ceil(low), math.floor(high) + 1, max(math.ceil((high - low) / 10), 1)))
    scores = {}
    for start, stop in zip([-math.inf, *inner_edges], [*inner_edges, math.inf], strict=True):
        name = f"below {stop}" if start == -math.inf else f"from {start}" if stop == math.inf else f"{start} to {stop}"
        scores[name] = summarise_scores(validation.compute_scores((magnitude >= start) & (magnitude < stop)), classes)
    return scores if inner_edges else {}
