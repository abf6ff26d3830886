"""Cross-validates a recipe on repeated class-balanced samples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from skysift.config.recipe import Recipe
from skysift.errors import SkysiftError
from skysift.execution.pool import Pool
from skysift.execution.progress import report_progress
from skysift.learn.metrics import Scores
from skysift.models.model import FittedPipeline
from skysift.preprocessing.features import add_definitions, evaluate_magnitude
from skysift.training.cross_validation import run_cross_validation
from skysift.training.fitting import fit_pipeline
from skysift.training.studies.results import NO_DUST_COLUMN
from skysift.training.training_set import MIN_ROWS_PER_CLASS, TrainingSet

_MIN_DEFAULT_PER_CLASS, _MAX_DEFAULT_PER_CLASS = 30, 3000
_PAPER_W1_LIMIT = 16
# Schlegel et al. (1998) find about 0.02 mag of E(B−V) per MJy/sr.
_DUST_BIN_EDGES = {"i100": (0, 1, 2, 3, 10), "ebv": (0, 0.02, 0.04, 0.06, 0.2)}
_METRIC_COLUMNS = ("completeness", "completeness_sd", "purity", "purity_sd", "error", "error_sd")


@dataclass(frozen=True)
class Trial:
    """`key_columns` identify the trial in the study's table. If `per_class` is None, the sample size is that of
    the smallest class in `training`, up to the paper's 3,000."""

    key_columns: dict[str, Any]
    recipe: Recipe
    training: TrainingSet
    per_class: int | None

    @property
    def class_counts(self) -> np.ndarray:
        return np.bincount(self.training.labels, minlength=len(self.recipe.classes))

    @property
    def sample_size(self) -> int | None:
        """Rows per class, or None if `training` has too few. The oversampled class needs only enough real rows
        for cross-validation."""
        counts, rare_class = self.class_counts, self.recipe.oversampling and self.recipe.oversampling.rare
        min_count = min(count for name, count in zip(self.recipe.classes, counts, strict=True) if name != rare_class)
        size = self.per_class or max(min(_MAX_DEFAULT_PER_CLASS, min_count), _MIN_DEFAULT_PER_CLASS)
        can_cross_validate = counts.min() >= max(MIN_ROWS_PER_CLASS, self.recipe.training.folds)
        return int(size) if can_cross_validate and min_count >= size else None


@dataclass(frozen=True)
class StudyContext:
    """The inputs and options of a study. An option that is None takes the study's default."""

    recipe: Recipe
    training: TrainingSet
    pool: Pool
    per_class: int | None
    repeats: int | None
    limits: Sequence[float] | None

    @property
    def seed(self) -> int:
        return self.recipe.training.seed

    @property
    def is_w1(self) -> bool:
        return self.recipe.list_quantities(self.recipe.magnitude) == ["w1mpro"]

    @property
    def magnitude_name(self) -> str:
        return "W1" if self.is_w1 else self.recipe.magnitude or "magnitude"

    @property
    def dust_column(self) -> str:
        """The quantity to bin by: the paper's 100 µm intensity if any row has it, otherwise E(B−V)."""
        return next((name for name in _DUST_BIN_EDGES if self.training.rows[name].count()), NO_DUST_COLUMN)

    def select_by_limit(self, step_mag: float) -> dict[float | None, TrainingSet]:
        """Return the rows brighter than each limit. The default limits span two magnitudes, as in the paper."""
        recipe, training = self.recipe, self.training
        if not recipe.magnitude:
            if self.limits:
                raise SkysiftError(f"--limits requires the key `magnitude` in the recipe {recipe.name}.")
            return {None: training}
        magnitudes = evaluate_magnitude(recipe, add_definitions(recipe, training.rows))
        if not np.isfinite(magnitudes).any():
            raise SkysiftError(f"{training.name} has no values of {recipe.magnitude}. Name its column with --column.")
        max_limit = _PAPER_W1_LIMIT if self.is_w1 else math.ceil(np.nanquantile(magnitudes, 0.99))
        limits = sorted(set(self.limits or np.arange(max_limit - 2, max_limit + step_mag / 2, step_mag)))
        return {float(limit): training.take_rows(np.flatnonzero(magnitudes < limit)) for limit in limits}

    def split_by_dust(self, subset: TrainingSet) -> dict[str, TrainingSet]:
        if self.dust_column == NO_DUST_COLUMN:
            return {"any": subset}
        edges = _DUST_BIN_EDGES[self.dust_column]
        bin_indices = np.digitize(subset.rows[self.dust_column].to_numpy(), np.array(edges[1:], np.float32))
        bin_names = [f"[{low:g}, {high:g})" for low, high in pairwise(edges)]
        return {name: subset.take_rows(np.flatnonzero(bin_indices == index)) for index, name in enumerate(bin_names)}

    def list_dust_notes(self) -> list[str]:
        if (column := self.dust_column) == NO_DUST_COLUMN:
            return ["No dust map or column covers these rows, so they are not binned by dust. Add --dust MAP."]
        values, last_edge = self.training.rows[column], _DUST_BIN_EDGES[column][-1]
        notes = []
        if column == "ebv":
            notes.append("With no 100 µm map, the dust bins are of E(B−V), at 0.02 mag for each MJy/sr.")
        if values.null_count():
            notes.append(f"{values.null_count():,} rows have no dust value, and are in no bin.")
        if overflow_count := int((values >= last_edge).sum()):
            notes.append(f"{overflow_count:,} rows have {column} of {last_edge:g} or more, and are in no bin.")
        return notes

    def fit_recipe(self, recipe: Recipe, sample: TrainingSet) -> FittedPipeline:
        with threadpool_limits(1):
            return fit_pipeline(recipe, sample.rows, sample.labels, self.seed, self.pool.worker_count)[0]

    def run_trials(self, trials: list[Trial], default_repeats: int) -> pl.DataFrame:
        """Return a row for each trial, test and class, with the mean and standard deviation over the repeats."""
        if not any(trial.sample_size for trial in trials):
            counts = max((trial.class_counts for trial in trials), key=min)
            counts_text = ", ".join(f"{n:,} {name}" for name, n in zip(self.recipe.classes, counts, strict=True))
            raise SkysiftError(
                f"{self.training.name} can fill no size or bin of this study: the largest bin has {counts_text}. "
                "Add labelled sources, or change --sizes, --per-class or --limits."
            )
        rows: list[dict[str, Any]] = []
        with report_progress("Studying", len(trials)) as advance_progress:
            for trial in trials:
                rows += self._run_trial(trial, self.repeats or default_repeats)
                advance_progress(1)
        dtypes = {name: pl.Float64 for name in ("limit", *_METRIC_COLUMNS) if name in rows[0]}
        table = pl.DataFrame(rows, schema_overrides=dtypes | {"per_class": pl.Int64}, infer_schema_length=None)
        return table.fill_nan(None).with_columns(contamination=1 - pl.col("purity"))

    def _run_trial(self, trial: Trial, repeats: int) -> Iterator[dict[str, Any]]:
        size, classes = trial.sample_size, trial.recipe.classes
        scores = np.full((2, repeats, 3, len(classes)), np.nan)  # (tests, repeats, metrics, classes)
        if size:
            recipe = trial.recipe.copy_with(training={"per_class": size})
            for repeat in range(repeats):
                sample = trial.training.sample_per_class(size, np.random.default_rng([self.seed, repeat]))
                result = run_cross_validation(recipe, sample, self.seed + 1000 * repeat, self.pool)
                scores[:, repeat] = [_reweight_scores(result.self_check), _reweight_scores(result.compute_scores())]
        means = scores.mean(axis=1)
        deviations = scores.std(axis=1, ddof=1) if repeats > 1 else np.full_like(means, np.nan)
        for test, test_means, test_deviations in zip(("self-check", "cross-test"), means, deviations, strict=True):
            for index, name in enumerate(classes):
                row = trial.key_columns | {"per_class": size or trial.per_class, "test": test, "class": name}
                row["real_sources"] = int(min(trial.class_counts[index], size or math.inf))
                values = np.column_stack([test_means[:, index], test_deviations[:, index]]).ravel().tolist()
                yield row | dict(zip(_METRIC_COLUMNS, values, strict=True))


def _reweight_scores(scores: Scores) -> np.ndarray:
    """Return completeness, purity and error for equal class sizes. Mocks are not scored, so sizes can differ."""
    balanced = Scores(scores.confusion / np.maximum(scores.confusion.sum(axis=1, keepdims=True), 1), scores.row_count)
    return np.array([balanced.completeness, balanced.purity, np.full(len(balanced.confusion), balanced.error)])
