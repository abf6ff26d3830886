"""The numbers that each kind of study returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from skysift.config.recipe import Recipe

NO_DUST_COLUMN = "dust"
"""The name of a table's dust column if no row has a dust value."""


@dataclass(frozen=True)
class Projections:
    """`decisions` has each kernel's bounded decision values (pairs, rows). The fits exclude `validation_mask`."""

    decisions: dict[str, np.ndarray]
    class_pairs: list[tuple[int, int]]
    labels: np.ndarray
    validation_mask: np.ndarray


@dataclass(frozen=True)
class Mocks:
    """The features (features, rows) of the oversampled class's real and mock sources, before encoding."""

    class_name: str
    feature_labels: list[str]
    real_features: np.ndarray
    mock_features: np.ndarray


@dataclass(frozen=True)
class HoldoutScores:
    """Scores by metric name of the initial and the tuned recipe, on rows excluded from the grid search."""

    row_count: int
    initial: dict[str, float]
    tuned: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        return {"rows": self.row_count, "before": self.initial, "tuned": self.tuned}


@dataclass(frozen=True)
class KernelStudy:
    table: pl.DataFrame
    projections: Projections


@dataclass(frozen=True)
class SizeStudy:
    table: pl.DataFrame
    magnitude_name: str


@dataclass(frozen=True)
class FeatureStudy:
    table: pl.DataFrame
    magnitude_name: str


@dataclass(frozen=True)
class DepthStudy:
    table: pl.DataFrame
    magnitude_name: str
    dust_column: str


@dataclass(frozen=True)
class TuningStudy:
    """`classifier_metric` is the column of `table` that selects the classifier's parameters."""

    table: pl.DataFrame
    initial_parameters: dict[str, float]
    best_parameters: dict[str, float]
    classifier_metric: str
    search_row_count: int
    holdout: HoldoutScores
    tuned_recipe: Recipe


@dataclass(frozen=True)
class TrainingStudy:
    """`class_features` has the classifier's inputs (features, rows) for each class."""

    table: pl.DataFrame
    magnitude_name: str
    dust_column: str
    class_features: dict[str, np.ndarray]
    feature_labels: list[str]
    mocks: Mocks | None


StudyData = KernelStudy | SizeStudy | FeatureStudy | DepthStudy | TuningStudy | TrainingStudy
