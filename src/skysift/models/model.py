"""A trained model: its recipe, its fitted arrays and its card."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skysift.config.output_columns import build_output_schema
from skysift.config.recipe import Recipe
from skysift.flags import UNCLASSIFIED, Flag
from skysift.learn.array_checks import check_array
from skysift.learn.feature_bounds import FeatureBounds
from skysift.learn.histograms import TrainingHistograms
from skysift.learn.network import Network
from skysift.learn.one_class_svm import OneClassSvm
from skysift.learn.priors import LogPriorRatios
from skysift.learn.svm import Svm
from skysift.models.card import ModelCard
from skysift.models.redshift import RedshiftModel
from skysift.models.sky_posterior import CLASSES, SkyPosterior
from skysift.models.source_hashes import SourceHashSet
from skysift.models.star_counts import StarCounts

_MIN_STAR_FACTOR = 0.05
"""The correction for mislabelled sources retains at least this fraction of the star probability."""


@dataclass(frozen=True)
class Prediction:
    """`probabilities` has the shape (classes, rows). `flags` holds each row's `Flag` bits as uint8.
    `subclass_fractions` (subclasses, rows) are fractions of the star probability, if the model has subclasses.
    `redshifts` holds the values of `list_redshift_columns`, if they were requested."""

    probabilities: np.ndarray
    flags: np.ndarray
    subclass_fractions: np.ndarray | None = None
    redshifts: np.ndarray | None = None

    @staticmethod
    def from_off_model(probabilities: np.ndarray, off_model: np.ndarray) -> "Prediction":
        return Prediction(probabilities, off_model.view(np.uint8) * np.uint8(Flag.OFF_MODEL))

    @property
    def off_model(self) -> np.ndarray:
        return self.flags & np.uint8(Flag.OFF_MODEL) != 0

    @property
    def is_classified(self) -> np.ndarray:
        return self.flags & np.uint8(UNCLASSIFIED) == 0


@dataclass(frozen=True)
class FittedPipeline:
    """Maps features to probabilities. `class_fractions` is each class's fraction of the training weight."""

    classifier: Svm | Network
    class_fractions: np.ndarray
    encoder: Network | None = None
    one_class_svm: OneClassSvm | None = None
    feature_bounds: FeatureBounds | None = None

    def __post_init__(self) -> None:
        check_array(self.class_fractions, np.float64, self.classifier.output_count)
        encoded_sizes = {self.classifier.input_count}
        encoded_sizes |= {self.encoder.output_count} if self.encoder else set()
        encoded_sizes |= {len(self.one_class_svm.basis.centre)} if self.one_class_svm else set()
        bounds_match = not self.feature_bounds or self.feature_bounds.input_count == self.input_count
        if len(encoded_sizes) > 1 or not bounds_match or self.class_fractions.min() <= 0:
            raise ValueError("its pipeline has inconsistent input sizes, or a class fraction that is not positive")

    @property
    def input_count(self) -> int:
        return (self.encoder or self.classifier).input_count

    def encode_features(self, features: np.ndarray) -> np.ndarray:
        return self.encoder.transform(features) if self.encoder else features

    def predict(self, features: np.ndarray) -> Prediction:
        """Return the probabilities under the training priors, with only the off-model flag set."""
        encoded = self.encode_features(features)
        probabilities = self.classifier.predict_probabilities(encoded)
        off_model = ~np.isfinite(probabilities[0])
        if self.one_class_svm:
            off_model |= self.one_class_svm.find_outliers(encoded)
        if self.feature_bounds:
            off_model |= self.feature_bounds.find_outliers(features)
        return Prediction.from_off_model(probabilities, off_model)


@dataclass(frozen=True)
class Prior:
    """Class weights by magnitude. With `star_counts`, `star_class` is also weighted by the density of stars.

    That weight can reach 100, so two small errors in the star probability are corrected first. Mislabelled
    sources give it a floor of `false_star_fraction`, which is subtracted. Near the plane, dust and crowding make
    some stars resemble any training source, which adds `reddened_fraction` × exp(−|b| / `dust_latitude`).
    """

    log_ratios: LogPriorRatios
    star_counts: StarCounts | None = None
    star_class: int = -1
    reddened_fraction: float = 0.0
    dust_latitude: float = 1.0
    false_star_fraction: float = 0.0

    def __post_init__(self) -> None:
        valid_star_terms = 0 <= self.star_class < len(self.log_ratios.values) and self.dust_latitude >= 0.01
        valid_star_terms = valid_star_terms and 0 <= self.reddened_fraction <= 1 and 0 <= self.false_star_fraction <= 1
        if valid_star_terms != (self.star_counts is not None):
            raise ValueError("its star counts are inconsistent with `star_class` or the star corrections")

    def apply_prior(self, probabilities: np.ndarray, magnitude: np.ndarray, glon: np.ndarray, glat: np.ndarray) -> None:
        """Reweight (classes, rows) in place. Each row's weights depend on that row alone."""
        log_density = None
        if self.star_counts:
            stars = probabilities[self.star_class]
            np.maximum(stars - np.float32(self.false_star_fraction), stars * np.float32(_MIN_STAR_FACTOR), out=stars)
            stars += self._compute_reddening_term(glat)
            clamped_magnitude = np.fmax(np.fmin(magnitude, self.log_ratios.faint), self.log_ratios.bright)
            log_density = self.star_counts.compute_log_density(clamped_magnitude, glon, glat)
        self.log_ratios.reweight_probabilities(probabilities, magnitude, log_density, self.star_class)

    def remove_prior(
        self, probabilities: np.ndarray, magnitude: np.ndarray, glon: np.ndarray, glat: np.ndarray
    ) -> np.ndarray:
        """Invert `apply_prior`, and return the result as a new array."""
        weights, reddening_term = np.ones(probabilities.shape, np.float32), self._compute_reddening_term(glat)
        replace(self, reddened_fraction=0.0, false_star_fraction=0.0).apply_prior(weights, magnitude, glon, glat)
        original = probabilities / weights
        corrected = original[self.star_class].copy()
        original[self.star_class] = 0
        others = original.sum(axis=0)
        # The corrected probability is the maximum of two linear functions, so its inverse is the minimum of theirs.
        excess = corrected - reddening_term * others
        shifted = (excess + self.false_star_fraction * others) / (corrected + others)
        stars = np.minimum(shifted, excess / (corrected + _MIN_STAR_FACTOR * others)).clip(0, 1)
        original *= (1 - stars) / np.maximum(others, 1e-300)
        original[self.star_class] = stars
        return original

    def _compute_reddening_term(self, glat: np.ndarray) -> np.ndarray:
        exponent = np.fmin(np.abs(glat, dtype=np.float32), np.float32(90)) * np.float32(-1 / self.dust_latitude)
        return np.float32(self.reddened_fraction) * np.exp(exponent)


@dataclass(frozen=True)
class Model:
    """`training_sources` holds a hash of each source's identifiers, and of its position or else its features.

    `pipeline` gives the probabilities under the training priors. Those on the sky come from `sky_posterior`, which
    the shipped models have, or else from reweighting by `sky_prior`.
    """

    recipe: Recipe
    card: ModelCard
    pipeline: FittedPipeline
    histograms: TrainingHistograms
    training_sources: SourceHashSet
    sky_prior: Prior | None = None
    sky_posterior: SkyPosterior | None = None
    redshift_model: RedshiftModel | None = None

    @property
    def has_sky_priors(self) -> bool:
        return bool(self.sky_posterior or (self.sky_prior and self.recipe.priors))

    @property
    def output_schema(self) -> dict[str, pl.DataType]:
        return build_output_schema(self.recipe.classes, self.sky_posterior is not None)

    def __post_init__(self) -> None:
        class_counts = {len(self.recipe.classes), len(self.pipeline.class_fractions), len(self.histograms.counts)}
        class_counts |= {len(self.sky_prior.log_ratios.values)} if self.sky_prior else set()
        colours_match = len(self.recipe.colours) == len(self.histograms.colour_edges)
        if len(class_counts) > 1 or self.pipeline.input_count != len(self.recipe.all_features) or not colours_match:
            raise ValueError("its array shapes do not match its recipe")
        if sky := self.sky_posterior:
            shapes = sky.network.input_count, sky.histograms.colour_counts.shape[:2], tuple(self.recipe.classes)
            if shapes != (self.pipeline.input_count, self.histograms.colour_counts.shape[:2], CLASSES):
                raise ValueError("its sky posterior does not match its recipe")
        if redshifts := self.redshift_model:
            has_known_classes = set(redshifts.class_indices) <= set(range(len(self.recipe.classes)))
            if redshifts.network.input_count != self.pipeline.input_count or not has_known_classes:
                raise ValueError("its redshift networks do not match its recipe")
        if self.card.default_priors == "sky" and not (self.sky_prior or self.sky_posterior):
            raise ValueError("`default_priors` is sky, but it has no sky priors")
