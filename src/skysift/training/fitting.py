"""Fits every step of a recipe to labelled rows."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import polars as pl

from skysift.config.recipe import Recipe
from skysift.learn.feature_bounds import fit_feature_bounds
from skysift.learn.network import Network
from skysift.learn.network_training import (
    compute_reconstruction_error,
    extract_encoder,
    fit_autoencoder,
    fit_classifier,
    fit_pca,
)
from skysift.learn.one_class_svm import fit_one_class_svm
from skysift.learn.svm import Svm
from skysift.learn.svm_training import fit_svm
from skysift.models.model import FittedPipeline
from skysift.preprocessing.features import add_definitions, evaluate_expressions
from skysift.preprocessing.quantity_reader import HAS_PREFIX
from skysift.training.noise import add_noise

_MAX_COPY_COUNT = 6
"""A network is trained on up to this many copies of each row, with different columns hidden and noise added."""
_MAX_COPIED_ROWS = 1_000_000
_BATCH_ROWS = 100_000
_MIN_STEPS, _ROWS_PER_STEP = 300, 3


@dataclass(frozen=True)
class FitDiagnostics:
    """`reconstruction_error` is None without an autoencoder, and `rbf_residual` without an RBF kernel."""

    mock_count: int
    reconstruction_error: float | None
    rbf_residual: float | None


def compute_features(recipe: Recipe, rows: pl.DataFrame) -> np.ndarray:
    return evaluate_expressions(add_definitions(recipe, rows), recipe.all_features)


def iter_variant_features(recipe: Recipe, variants: Iterable[pl.DataFrame]) -> Iterator[np.ndarray]:
    """Yield the features of each frame. They are of equal height, and small ones are evaluated together."""
    frames = iter(variants)
    for first in frames:
        batch = [first, *islice(frames, _BATCH_ROWS // max(first.height, 1))]
        yield from np.hsplit(
            compute_features(recipe, pl.concat(batch, how="vertical_relaxed", rechunk=True)), len(batch)
        )


def fit_pipeline(
    recipe: Recipe, rows: pl.DataFrame, labels: np.ndarray, seed: int, workers: int | None = 1
) -> tuple[FittedPipeline, FitDiagnostics]:
    """`rows` holds quantities, and `labels` class indices."""
    rng, real_count = np.random.default_rng(seed), len(labels)
    rows, labels = oversample_rows(recipe, rows, labels, rng)
    features, weights = compute_features(recipe, rows), _compute_row_weights(recipe, rows, labels)
    copies = compute_degraded_copies(recipe, rows, rng) or [features]
    encoder = one_class_svm = feature_bounds = reconstruction_error = rbf_residual = None
    if recipe.encoder and recipe.encoder.kind == "pca":
        encoder = fit_pca(features, recipe.encoder.layers[-1])
    elif recipe.encoder:
        autoencoder = fit_autoencoder(features, recipe.encoder.layers, steps=recipe.encoder.steps, seed=seed)
        encoder = extract_encoder(autoencoder)
        reconstruction_error = compute_reconstruction_error(autoencoder, features)
    encoded = encoder.transform(features) if encoder else features
    if recipe.off_model and recipe.off_model.kind == "one-class-svm":
        one_class_svm = fit_one_class_svm(encoded, recipe.off_model.nu, recipe.off_model.gamma)
    elif recipe.off_model:
        names = list(recipe.all_features)
        bounded = np.hstack([features, copies[0]]) if recipe.noise else features
        feature_bounds = fit_feature_bounds(bounded, list(map(names.index, recipe.off_model.features or names)))

    settings = recipe.classifier
    classifier: Svm | Network
    if settings.kind == "svm":
        parameters = settings.model_dump(include={"kernel", "C", "gamma", "coef0", "degree", "standardise"})
        classifier = fit_svm(encoded, labels, weights, **parameters, seed=seed, workers=workers)
        rbf_residual = classifier.residual if settings.kernel == "rbf" else None
    else:
        inputs = np.hstack(copies)
        unlabelled = np.hstack([_interpolate_rows(inputs, rng) for _ in range(2)]) if settings.teachers else None
        parameters = settings.model_dump(include={"layers", "steps", "decay", "teachers", "trees"})
        # More passes over a small table would make the network overconfident.
        parameters["steps"] = min(settings.steps, _MIN_STEPS + real_count // _ROWS_PER_STEP)
        tiled = np.tile(labels, len(copies)), np.tile(weights, len(copies))
        classifier = fit_classifier(inputs, *tiled, **parameters, unlabelled=unlabelled, seed=seed, workers=workers)
    class_fractions = np.bincount(labels, weights) / weights.sum()
    pipeline = FittedPipeline(classifier, class_fractions, encoder, one_class_svm, feature_bounds)
    return pipeline, FitDiagnostics(len(labels) - real_count, reconstruction_error, rbf_residual)


def oversample_rows(
    recipe: Recipe, rows: pl.DataFrame, labels: np.ndarray, rng: np.random.Generator
) -> tuple[pl.DataFrame, np.ndarray]:
    """Return `rows` and `labels`, followed by the mock sources that `recipe.oversampling` specifies."""
    if not (settings := recipe.oversampling):
        return rows, labels
    rare, common = (list(recipe.classes).index(name) for name in (settings.rare, settings.common))
    rare_indices = np.flatnonzero(labels == rare)
    deficit = 10 * math.ceil(round(settings.ratio * int((labels == common).sum()) - len(rare_indices), 6) / 10)
    mock_count = min(deficit, (recipe.training.per_class or math.inf) - len(rare_indices))
    if mock_count <= 0:
        return rows, labels
    mocks = rows[rng.choice(rare_indices, int(mock_count))]
    for name, error_name in settings.errors.items():
        if name in rows.columns:
            errors = rows[error_name][rare_indices].drop_nulls().to_numpy() if error_name in rows else np.empty(0)
            noise = rng.normal(0, abs(np.median(errors)) if len(errors) else settings.default_error, mocks.height)
            mocks = mocks.with_columns((mocks[name] + pl.Series(noise)).cast(rows[name].dtype))
    mocks = mocks.filter(np.isfinite(compute_features(recipe, mocks)).all(axis=0) | (recipe.classifier.kind != "svm"))
    return pl.concat([rows, mocks]), np.append(labels, np.full(mocks.height, rare, labels.dtype))


def _compute_row_weights(recipe: Recipe, rows: pl.DataFrame, labels: np.ndarray) -> np.ndarray:
    settings, class_counts, weights = recipe.training, np.bincount(labels), np.ones(len(labels))
    if settings.fuzzy_sigma and settings.error:
        errors = evaluate_expressions(add_definitions(recipe, rows), {"error": settings.error})[0].astype(float)
        has_error = np.isfinite(errors)
        # A row without an error is at best an upper limit, so it gets the largest error of any row.
        errors[~has_error] = np.abs(errors[has_error]).max(initial=0)
        weights /= 1 + (errors / settings.fuzzy_sigma) ** 2
        weights *= (class_counts / np.bincount(labels, weights))[labels]
    return weights * (class_counts.max() / class_counts)[labels] if settings.balance else weights


def hide_columns(rows: pl.DataFrame, columns: Iterable[str], mask: pl.Series | bool = True) -> pl.DataFrame:
    """Give the rows in `mask` the values that they would have if read from a table without `columns`."""
    fill_values = dict.fromkeys(columns) | {HAS_PREFIX + name: 0 for name in columns}
    return rows.with_columns(
        pl.when(mask).then(pl.lit(fill_value, rows[name].dtype)).otherwise(name).alias(name)
        for name, fill_value in fill_values.items()
        if name in rows.columns
    )


def compute_degraded_copies(recipe: Recipe, rows: pl.DataFrame, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the features of copies of `rows` with hidden columns and noise. A recipe with neither has no copies."""
    copy_count = min(_MAX_COPY_COUNT, math.ceil(_MAX_COPIED_ROWS / rows.height)) if recipe.hiding or recipe.noise else 0
    return list(iter_variant_features(recipe, (_degrade_rows(recipe, rows, rng) for _ in range(copy_count))))


def _degrade_rows(recipe: Recipe, rows: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    for group in recipe.hiding.values():
        rows = hide_columns(rows, group.columns, pl.Series(rng.random(rows.height) < group.share))
    return add_noise(recipe.noise, rows, rng) if recipe.noise else rows


def _interpolate_rows(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Interpolate each row towards a random other row, so that distillation covers the space between real rows.
    Discrete features, such as `has_w3mpro`, are unchanged."""
    result = features.copy()
    partner_indices, fractions = rng.permutation(features.shape[1]), rng.uniform(0, 0.25, features.shape[1])
    for interpolated, values in zip(result, features, strict=True):
        if len(np.unique(values[:2000])) > 10:
            with np.errstate(invalid="ignore"):
                interpolated += np.nan_to_num(fractions * (values[partner_indices] - values), posinf=0, neginf=0)
    return result
