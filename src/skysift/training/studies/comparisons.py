"""The studies of Kurcz et al. (2016, section 4): kernels, training size, features, and depth and dust."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from threadpoolctl import threadpool_limits

from skysift.config.recipe import Recipe
from skysift.errors import SkysiftError
from skysift.learn.svm import Svm
from skysift.training.fitting import compute_features, fit_pipeline
from skysift.training.studies.results import DepthStudy, FeatureStudy, KernelStudy, Projections, SizeStudy
from skysift.training.studies.trials import StudyContext, Trial

PAPER_SIZES = (100, 1000, 3000, 5000)
_PAPER_REPEATS, _DEFAULT_REPEATS = 10, 3
_MAX_PROJECTED_PER_CLASS = 10_000


def compare_kernels(context: StudyContext) -> KernelStudy:
    kernels = dict.fromkeys([context.recipe.classifier.kernel, "polynomial", "rbf"])
    recipes = {str(kernel): context.recipe.copy_with(classifier={"kernel": kernel}) for kernel in kernels}
    trials = [Trial({"kernel": name}, recipe, context.training, context.per_class) for name, recipe in recipes.items()]
    return KernelStudy(context.run_trials(trials, 1), _compute_projections(context, recipes))


def _compute_projections(context: StudyContext, recipes: dict[str, Recipe]) -> Projections:
    rng = np.random.default_rng(context.seed)
    per_class = context.per_class or context.recipe.training.per_class or _MAX_PROJECTED_PER_CLASS
    sample = context.training.sample_per_class(per_class, rng)
    rows, labels = sample.rows, sample.labels
    validation_mask = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        indices = np.flatnonzero(labels == label)
        validation_mask[rng.permutation(indices)[: max(round(len(indices) / 100), 1)]] = True

    def project_rows(recipe: Recipe) -> np.ndarray:
        pipeline, _ = fit_pipeline(recipe, rows.filter(~validation_mask), labels[~validation_mask], context.seed)
        assert isinstance(pipeline.classifier, Svm)
        return scale_decisions(
            pipeline.classifier.compute_decisions(pipeline.encode_features(compute_features(recipe, rows)))
        )

    with threadpool_limits(1):
        decisions = list(context.pool.map_tasks(project_rows, recipes.values(), "Projecting", len(recipes)))
    class_pairs = list(combinations(range(len(context.recipe.classes)), 2))
    return Projections(dict(zip(recipes, decisions, strict=True)), class_pairs, labels, validation_mask)


def scale_decisions(decisions: np.ndarray) -> np.ndarray:
    """Equation 11 of Kurcz et al., with the sign in its exponent that bounds the result to ±1."""
    return np.sign(decisions) * -np.expm1(-np.abs(decisions))


def compare_sizes(context: StudyContext, sizes: Sequence[int] | None) -> SizeStudy:
    trials = [
        Trial({"limit": limit}, context.recipe, subset, int(size))
        for limit, subset in context.select_by_limit(1).items()
        for size in sorted(set(sizes or PAPER_SIZES))
    ]
    return SizeStudy(context.run_trials(trials, _PAPER_REPEATS), context.magnitude_name)


def compare_features(context: StudyContext) -> FeatureStudy:
    """`context.training` passes the cuts of every feature, so all variants are scored on the same rows."""
    recipe = context.recipe
    variants = _build_encoder_variants(recipe) if recipe.encoder else _build_feature_variants(recipe)
    if len(variants) < 2:
        raise SkysiftError(
            f"With the columns of {context.training.name}, the recipe {recipe.name} has only the features "
            f"{', '.join(recipe.all_features)}, so there is nothing to compare. At least three are required."
        )
    trials = [
        Trial({"limit": limit, "features": name}, variant, subset, context.per_class)
        for limit, subset in context.select_by_limit(1).items()
        for name, variant in variants.items()
    ]
    return FeatureStudy(context.run_trials(trials, _DEFAULT_REPEATS), context.magnitude_name)


def _build_feature_variants(recipe: Recipe) -> dict[str, Recipe]:
    """Return recipes with the first two features, the first three, and so on."""
    features, variants = list(recipe.all_features.items()), {}
    for count in range(2, len(features) + 1):
        name = " + ".join(dict(features[:2])) if count == 2 else f"+ {features[count - 1][0]}"
        variants[name] = recipe.copy_with(features=dict(features[:count]), extra_features={}, off_model=None)
    return variants


def _build_encoder_variants(recipe: Recipe) -> dict[str, Recipe]:
    variants = {kind: recipe.copy_with(encoder={"kind": kind}) for kind in ("autoencoder", "pca")}
    return variants | {"no encoder": recipe.copy_with(encoder=None, off_model=None)}


def compare_depths(context: StudyContext) -> DepthStudy:
    if not context.recipe.magnitude:
        raise SkysiftError(f"The study depth requires the key `magnitude` in the recipe {context.recipe.name}.")
    trials = [
        Trial({"limit": limit, context.dust_column: bin_name}, context.recipe, subset, context.per_class)
        for limit, bright_subset in context.select_by_limit(0.5).items()
        for bin_name, subset in context.split_by_dust(bright_subset).items()
    ]
    return DepthStudy(context.run_trials(trials, _DEFAULT_REPEATS), context.magnitude_name, context.dust_column)
