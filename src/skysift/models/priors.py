"""Resolves the `priors` argument of `classify` to a correction of the probabilities."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from skysift.errors import SkysiftError, format_suggestion
from skysift.learn.priors import compute_log_ratios
from skysift.models.model import Model, Prior
from skysift.models.sky_priors import SKY_PRIOR_DESCRIPTIONS
from skysift.models.table_priors import PriorSample, estimate_table_priors
from skysift.preprocessing.labels import map_labels_to_indices
from skysift.tables.metadata import PriorSummary

PriorsLike = str | Mapping[str, float] | None

_NAMED_KINDS = ("sky", "training", "table")


def get_prior_kind(priors: PriorsLike, model: Model) -> str:
    """Return sky, training, table or fixed."""
    priors = model.card.default_priors if priors is None else priors
    if not isinstance(priors, str) or "=" in priors:
        return "fixed"
    if (kind := priors.strip().lower()) not in _NAMED_KINDS:
        raise SkysiftError(
            f"--priors is '{priors}'.{format_suggestion(kind, _NAMED_KINDS)} Give sky, training, table, or "
            f"{'=…,'.join(model.recipe.classes)}=…."
        )
    return kind


def describe_training_priors(model: Model) -> PriorSummary:
    basis = "the training set's mix, which is not the sky's"
    return _summarise_fractions("training", model, model.pipeline.class_fractions, basis)


def describe_sky_priors(model: Model) -> PriorSummary:
    method = model.recipe.priors.method if model.recipe.priors and not model.sky_posterior else "posterior"
    return PriorSummary(kind="sky", basis=SKY_PRIOR_DESCRIPTIONS[method])


def _summarise_fractions(kind: str, model: Model, fractions: np.ndarray, basis: str) -> PriorSummary:
    fractions_by_class = dict(zip(model.recipe.classes, fractions.tolist(), strict=True))
    return PriorSummary(kind=kind, fractions=fractions_by_class, basis=basis)


@dataclass(frozen=True)
class ResolvedPriors:
    """`prior` corrects the probabilities of the prior kind `base`: see `PartClassifier`."""

    base: str
    prior: Prior | None
    summary: PriorSummary


def resolve_priors(priors: PriorsLike, model: Model, table_name: str, sample: PriorSample | None) -> ResolvedPriors:
    """The kind `table` needs a `sample`."""
    kind = get_prior_kind(priors, model)
    if kind == "training":
        return ResolvedPriors(kind, None, describe_training_priors(model))
    if kind == "sky":
        if not model.has_sky_priors:
            raise SkysiftError(
                f"The model {model.recipe.name} has no sky priors. Add a `priors` section to its recipe and "
                "train again, or give class fractions, as in --priors star=0.7,galaxy=0.27,quasar=0.03."
            )
        return ResolvedPriors(kind, None if model.sky_posterior else model.sky_prior, describe_sky_priors(model))
    if kind == "table":
        assert sample is not None
        estimate = estimate_table_priors(model, table_name, sample)
        basis = "the mix estimated from the table itself, in bins of magnitude"
        basis += ", but the sky's in the crowded plane and behind dust" * bool(sample.keeps_sky_priors.any())
        return ResolvedPriors(
            estimate.base, estimate.prior, _summarise_fractions(kind, model, estimate.fractions, basis)
        )
    assert priors is not None
    fractions = _parse_fractions(priors, model.recipe.classes)
    base_fractions = np.ones(len(fractions)) if model.sky_posterior else model.pipeline.class_fractions
    prior = Prior(compute_log_ratios(fractions, base_fractions))
    return ResolvedPriors(kind, prior, _summarise_fractions(kind, model, fractions, "the mix that was given"))


def _parse_fractions(priors: str | Mapping[str, float], classes: Mapping[str, tuple[str, ...]]) -> np.ndarray:
    class_indices, class_names = map_labels_to_indices(classes), ", ".join(classes)
    items: Iterable[tuple[str, str | float]]
    if isinstance(priors, str):
        items = [item.partition("=")[::2] for item in priors.strip(", ").split(",")]
    else:
        items = priors.items()
    specified: dict[str, float] = {}
    for label, value in items:
        label = label.strip().lower()
        if label not in class_indices:
            suggestion = format_suggestion(label, classes) or f" The model's classes are {class_names}."
            raise SkysiftError(f"--priors names the unknown class '{label}'.{suggestion}")
        try:
            fraction = float(value)
        except (TypeError, ValueError):
            fraction = math.nan
        if not 0 <= fraction < math.inf or label in specified:
            raise SkysiftError(f"--priors gives {label} the share '{value}'. Give each class one share of 0 or more.")
        specified[label] = fraction
    specified_indices = [class_indices[label] for label in specified]
    if missing := [name for name in classes if class_indices[name] not in specified_indices]:
        raise SkysiftError(f"--priors gives no share for '{missing[0]}'. Give one for each of {class_names}.")
    fractions = np.bincount(specified_indices, list(specified.values()), len(classes))
    if not fractions.any():
        raise SkysiftError("--priors are all zero. Give some class a share above 0.")
    return fractions / fractions.sum()
