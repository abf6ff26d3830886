"""A model's card: its training data, its scores and its range of validity."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from skysift.config.base import Settings, declare_added_key
from skysift.learn.metrics import Scores
from skysift.learn.redshift_metrics import RedshiftScores
from skysift.tables.metadata import TrainingSummary

SIMULATED_MODEL_NOTE = (
    "The model was trained on the simulated sky: its classes and scores say nothing about real sources."
)

_MAX_LISTED_FILES = 12

OptionalFraction = float | None
"""None if the denominator is zero."""


class ScoreSummary(Settings):
    """`confusion[true class][predicted class]`."""

    rows: int
    error: OptionalFraction
    mcc: OptionalFraction
    completeness: dict[str, OptionalFraction]
    purity: dict[str, OptionalFraction]
    contamination: dict[str, OptionalFraction]
    confusion: dict[str, dict[str, float]]


def convert_nan_to_none(value: float) -> OptionalFraction:
    return None if math.isnan(value) else float(value)


def summarise_scores(scores: Scores, classes: Sequence[str]) -> ScoreSummary:
    def map_to_classes(values: np.ndarray) -> dict[str, OptionalFraction]:
        return {name: convert_nan_to_none(value) for name, value in zip(classes, values, strict=True)}

    counts = [dict(zip(classes, row, strict=True)) for row in scores.confusion.tolist()]
    return ScoreSummary(
        rows=scores.row_count,
        error=convert_nan_to_none(scores.error),
        mcc=convert_nan_to_none(scores.mcc),
        completeness=map_to_classes(scores.completeness),
        purity=map_to_classes(scores.purity),
        contamination=map_to_classes(scores.contamination),
        confusion=dict(zip(classes, counts, strict=True)),
    )


class ModelCard(Settings):
    """All scores use the training priors, and all except `self_check` are out-of-fold."""

    skysift_version: str
    trained_on: str
    checksums: dict[str, str] = declare_added_key({})
    """The SHA-256 of each training file."""
    surveys: tuple[str, ...]
    simulated: bool
    counts: dict[str, int]
    unplaced: int
    """The number of training sources without a position, which the model identifies by their features."""
    identifiers: tuple[str, ...] = declare_added_key(())
    """The lower-case names of the identifier columns by which the model also recognises its training sources."""
    mocks: int
    mix: dict[str, float]
    """Each class's fraction of the training weight: the training priors."""
    skipped_cuts: tuple[str, ...]
    ranges: dict[str, tuple[float, float]]
    """The 0.001 and 0.999 quantiles of each feature over the training rows."""
    folds: int
    cross_test: ScoreSummary
    self_check: ScoreSummary
    off_model_share: float
    calibration_error: dict[str, OptionalFraction]
    by_magnitude: dict[str, ScoreSummary]
    without: dict[str, ScoreSummary]
    """The cross-test with some of the columns absent."""
    baselines: dict[str, dict[str, OptionalFraction]]
    """The completeness and purity of the quasars that published colour cuts select from the same rows."""
    fit: dict[str, float]
    """The encoder's reconstruction error and the RBF map's residual, where applicable."""
    redshifts: dict[str, RedshiftScores] = declare_added_key({})
    """The scores of the photometric redshifts, by true class."""
    default_priors: Literal["training", "sky"] = "training"
    notes: tuple[str, ...] = Field((), max_length=50)


def summarise_training(card: ModelCard) -> TrainingSummary:
    return TrainingSummary(
        name=card.trained_on,
        checksums=card.checksums,
        counts=card.counts,
        folds=card.folds,
        error=card.cross_test.error,
    )


def compute_checksums(paths: Iterable[Path]) -> dict[str, str]:
    """Of more than a few files, return one checksum: that of their checksums, joined in order."""
    checksums = []
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            checksums.append((path.name, hashlib.file_digest(file, "sha256").hexdigest()))
    if len(checksums) <= _MAX_LISTED_FILES and len(dict(checksums)) == len(checksums):
        return dict(checksums)
    return {f"{len(checksums)} files": hashlib.sha256("".join(value for _, value in checksums).encode()).hexdigest()}
