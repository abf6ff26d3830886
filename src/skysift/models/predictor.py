"""Classifies one part of a table: read, compute features, predict, apply priors, set flags, assemble."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import polars as pl

from skysift.config.output_columns import SUBCLASSES, list_redshift_columns
from skysift.counts import declare_count, declare_counter
from skysift.flags import Flag
from skysift.learn.metrics import find_predicted_classes
from skysift.models.model import Model, Prediction, Prior
from skysift.models.redshift import RedshiftModel
from skysift.models.row_flags import combine_flags, find_obscured_rows
from skysift.models.sky_posterior import STAR, SkyContext, SkyPosterior
from skysift.models.source_hashes import compute_position_keys, compute_value_keys
from skysift.models.table_priors import PriorSample
from skysift.preprocessing.bound_recipe import BoundRecipe, FeatureBatch
from skysift.preprocessing.features import add_definitions, evaluate_expressions, evaluate_magnitude
from skysift.preprocessing.magnitude_checks import MagnitudeValidator
from skysift.preprocessing.quantity_reader import GALACTIC, POSITION
from skysift.preprocessing.value_counts import ValueCounts
from skysift.tables.arrays import to_float_array, to_masked_series
from skysift.tables.table import Part, select_renamed


@dataclass(frozen=True, kw_only=True)
class ClassifyCounts(ValueCounts):
    rows_by_class: Counter[str] = declare_counter("class ")
    rows_by_subclass: Counter[str] = declare_counter("subclass ")
    rows_by_flag: Counter[str] = declare_counter("")
    rows_without_position: int = declare_count("unplaced")
    rows_with_redshift: int = declare_count("redshifts")


@dataclass(frozen=True)
class PartClassifier:
    """`output_columns` maps each input column that passes through to its name in the output.

    `sky_posterior` and `redshift_model` are the model's, over the features that vary by row. `prior` corrects the
    probabilities of `prior_base`, a kind of priors: see `_predict_with_priors`.
    """

    model: Model
    bound_recipe: BoundRecipe
    magnitude_validator: MagnitudeValidator
    output_columns: dict[str, str]
    sky_posterior: SkyPosterior | None = None
    redshift_model: RedshiftModel | None = None
    quantile_count: int = 0
    prior_base: str = "training"
    prior: Prior | None = None

    @property
    def added_schema(self) -> dict[str, pl.DataType]:
        names = list_redshift_columns(self.quantile_count) if self.redshift_model else []
        return self.model.output_schema | dict.fromkeys(names, pl.Float32())

    def list_unchecked_flags(self) -> list[str]:
        """Return the flags that this table lacks the columns for."""
        absent, conditions = self.bound_recipe.reader.constants, self.bound_recipe.flag_conditions
        is_checked = {
            Flag.CROWDED_PLANE: "glat" not in absent,
            Flag.HIGH_EXTINCTION: "ebv" not in absent,
            Flag.IN_TRAINING_SET: "glat" not in absent or self.model.card.unplaced,
            Flag.ARTEFACT: conditions.get(Flag.ARTEFACT),
            Flag.SATURATED: conditions.get(Flag.SATURATED),
        }
        return [flag.key for flag, value in is_checked.items() if not value]

    def __call__(self, part: Part) -> tuple[pl.DataFrame, ClassifyCounts]:
        passthrough, quantities, counts = self.read_part(part)
        return self.build_output(passthrough, quantities, counts, self.predict_with_flags(quantities))

    def read_part(self, part: Part) -> tuple[pl.DataFrame, pl.DataFrame, ValueCounts]:
        """Return the columns that pass through, and the quantities and definitions that the model reads."""
        reader = self.bound_recipe.reader
        frame = part.load_columns(list(dict.fromkeys([*self.output_columns, *reader.columns])))
        quantities, counts = self.magnitude_validator.read_and_count(reader, frame, part)
        return select_renamed(frame, self.output_columns), self.bound_recipe.add_definitions(quantities), counts

    def predict_with_flags(self, quantities: pl.DataFrame) -> Prediction:
        batch = self.bound_recipe.compute_features(quantities)
        prediction = self._predict_batch(quantities, batch, self.build_context(quantities))
        if not self.redshift_model:
            return prediction
        arguments = batch.variable_features, prediction.probabilities, prediction.is_classified, self.quantile_count
        return replace(prediction, redshifts=self.redshift_model.predict(*arguments))

    def _predict_batch(self, quantities: pl.DataFrame, batch: FeatureBatch, context: SkyContext) -> Prediction:
        prediction = self._predict_with_priors(batch, context)
        is_training = self._find_training_sources(quantities, batch)
        return replace(prediction, flags=combine_flags(batch.flags, prediction.flags, is_training, context))

    def compute_features(self, part: Part, row_indices: np.ndarray) -> tuple[pl.DataFrame, np.ndarray]:
        """Return the quantities and the variable features of these rows of `part`."""
        quantities = self.bound_recipe.add_definitions(self.bound_recipe.reader.read_part(part)[row_indices])
        return quantities, self.bound_recipe.compute_features(quantities).variable_features

    def compute_sky_fractions(self, part: Part, row_indices: np.ndarray) -> np.ndarray:
        """Return the class fractions that `sky_posterior` assumes for these rows of `part`."""
        assert self.sky_posterior
        quantities, features = self.compute_features(part, row_indices)
        return self.sky_posterior.compute_class_fractions(features, self.build_context(quantities))

    def build_context(self, quantities: pl.DataFrame) -> SkyContext:
        needs_magnitude = self.prior or self.sky_posterior
        magnitude = evaluate_magnitude(self.model.recipe, quantities) if needs_magnitude else np.empty(0)
        return SkyContext(magnitude, *(to_float_array(quantities[name]) for name in (*GALACTIC, "ebv")))

    def _predict_with_priors(self, batch: FeatureBatch, context: SkyContext) -> Prediction:
        """Without a sky posterior, `prior` always corrects the training priors. With one, the bases `fixed` and
        `table` are equal class fractions at each magnitude."""
        if not (sky := self.sky_posterior):
            return self._apply_prior(self.model.pipeline.predict(batch.features), context)
        probabilities, subclass_fractions = sky.predict_classes(batch.variable_features, context)
        prediction = Prediction.from_off_model(probabilities, sky.feature_bounds.find_outliers(batch.variable_features))
        if self.prior_base == "training":
            # The spectroscopic sample says nothing about a row outside its range.
            other = self._apply_prior(self.model.pipeline.predict(batch.features), context)
            np.copyto(probabilities, other.probabilities, where=~other.off_model)
        elif self.prior_base != "sky":
            likelihoods = probabilities / sky.compute_class_fractions(batch.variable_features, context)
            other = self._apply_prior(replace(prediction, probabilities=likelihoods), context)
            # Crowding and nebulosity give stars any colour, so such rows cannot measure a table's class fractions.
            is_corrected = self.prior_base == "fixed" or ~find_obscured_rows(context)
            np.copyto(probabilities, other.probabilities, where=is_corrected)
        return replace(prediction, subclass_fractions=subclass_fractions)

    def _apply_prior(self, prediction: Prediction, context: SkyContext) -> Prediction:
        if self.prior:
            self.prior.apply_prior(prediction.probabilities, context.magnitude, context.glon, context.glat)
        return prediction

    def _find_training_sources(self, quantities: pl.DataFrame, batch: FeatureBatch) -> np.ndarray:
        hashes = self.model.training_sources
        mask = hashes.find_members(compute_position_keys(*(to_float_array(quantities[name]) for name in POSITION)))
        if self.model.card.unplaced:
            mask |= hashes.find_members(compute_value_keys(batch.features))
        return mask

    def build_output(
        self, passthrough: pl.DataFrame, quantities: pl.DataFrame, value_counts: ValueCounts, prediction: Prediction
    ) -> tuple[pl.DataFrame, ClassifyCounts]:
        classes, flags = list(self.model.recipe.classes), prediction.flags
        class_indices = find_predicted_classes(prediction.probabilities)
        is_classified = prediction.is_classified
        columns = [
            _build_enum_column(classes, class_indices, is_classified),
            *(to_masked_series(values, is_classified) for values in prediction.probabilities),
            pl.Series(flags.astype(np.int16)),
        ]
        subclass_counts = Counter[str]()
        if prediction.subclass_fractions is not None:
            is_star = is_classified & (class_indices == STAR)
            subclass_columns, subclass_counts = _build_subclass_columns(prediction, is_star, is_classified)
            columns += subclass_columns
        has_redshift = np.zeros(0, bool)
        if prediction.redshifts is not None:
            has_redshift = ~np.isnan(prediction.redshifts[0])
            columns += [to_masked_series(values, has_redshift) for values in prediction.redshifts]
        added_columns = map(pl.Series.alias, columns, self.added_schema)
        class_counts = [
            int(np.count_nonzero((class_indices == index) & is_classified)) for index in range(len(classes))
        ]
        return pl.DataFrame([*passthrough, *added_columns]), ClassifyCounts(
            rows_by_class=Counter(dict(zip(classes, class_counts, strict=True))),
            rows_by_subclass=subclass_counts,
            rows_by_flag=Counter({flag.key: int(np.count_nonzero(flags & np.uint8(flag))) for flag in Flag}),
            rows_without_position=quantities["glat"].null_count(),
            rows_with_redshift=int(np.count_nonzero(has_redshift)),
            **vars(value_counts),
        )

    def sample_part(self, part: Part, stride: int) -> PriorSample:
        """Predict every `stride`-th row, and return those that get a class."""
        recipe = self.model.recipe
        quantities = add_definitions(recipe, self.bound_recipe.reader.read_part(part).gather_every(stride))
        batch, context = self.bound_recipe.compute_features(quantities), self.build_context(quantities)
        prediction = self.model.pipeline.predict(batch.features)
        training = np.where(prediction.off_model, np.float32(np.nan), prediction.probabilities)
        sky_arrays = (
            np.empty((0, quantities.height)),
            np.empty((0, quantities.height)),
            np.zeros(quantities.height, bool),
        )
        if sky := self.sky_posterior:
            fractions = sky.compute_class_fractions(batch.variable_features, context)
            sky_arrays = (
                sky.predict_classes(batch.variable_features, context)[0],
                fractions,
                find_obscured_rows(context),
            )
        colours = evaluate_expressions(quantities, recipe.colours)
        sample = PriorSample(training, *sky_arrays, evaluate_magnitude(recipe, quantities), colours)
        return sample.take_rows(self._predict_batch(quantities, batch, context).is_classified)


def _build_subclass_columns(
    prediction: Prediction, is_star: np.ndarray, is_classified: np.ndarray
) -> tuple[list[pl.Series], Counter[str]]:
    """Return `pred_subclass` and the subclasses' probabilities, and the row count of each subclass."""
    assert prediction.subclass_fractions is not None
    fractions = prediction.subclass_fractions
    probabilities = fractions * prediction.probabilities[STAR]
    # The first kind is the ordinary star.
    indices = find_predicted_classes([reduce(np.subtract, fractions, np.float32(1)), *fractions])
    has_subclass = is_star & (indices > 0)
    names = _build_enum_column(SUBCLASSES, np.maximum(indices, 1) - np.uint32(1), has_subclass)
    counts = np.bincount(np.compress(has_subclass, indices), minlength=len(SUBCLASSES) + 1)[1:].tolist()
    columns = [names, *(to_masked_series(values, is_classified) for values in probabilities)]
    return columns, Counter(dict(zip(SUBCLASSES, counts, strict=True)))


def _build_enum_column(names: Sequence[str], indices: np.ndarray, is_valid: np.ndarray) -> pl.Series:
    """A gather without nulls is three times as fast, so they are set afterwards."""
    values = pl.Series(names, dtype=pl.Enum(names))
    return values.gather(indices).zip_with(pl.Series(is_valid), values.clear(1))
