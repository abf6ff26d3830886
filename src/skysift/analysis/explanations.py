"""Why a source has its class, or none: its inputs, their effects on the odds, and the cuts or ranges that it fails."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skysift.config import sql
from skysift.config.photometric_survey import load_surveys
from skysift.config.recipe import Cut
from skysift.errors import SkysiftError
from skysift.flags import FLAG_DESCRIPTIONS, Flag
from skysift.learn.metrics import find_predicted_classes
from skysift.learn.svm import Svm
from skysift.models.card import convert_nan_to_none
from skysift.models.classification import build_classifier
from skysift.models.identifiers import find_identifier_columns
from skysift.models.model import Model, Prediction
from skysift.models.predictor import PartClassifier
from skysift.models.priors import ResolvedPriors
from skysift.preprocessing.bound_recipe import FeatureBatch
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.preprocessing.features import add_definitions, evaluate_cuts, evaluate_expressions, evaluate_magnitude
from skysift.preprocessing.quantity_reader import GALACTIC, ReadOptions

_MIN_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Explanation:
    """`row` is one-based. `without_priors` holds the probabilities if every class were equally common. `inputs` are
    the values of the columns that the model reads, in their standard units, and `missing_inputs` the empty ones.

    `effects` holds the log₁₀ of the factor by which each group of inputs multiplies the odds of `pred_class`: against
    the same row without them or, for a model that needs them all, with one feature at a typical value.
    """

    row: int
    name: str | None
    position: tuple[float, float] | None
    pred_class: str | None
    probabilities: dict[str, float]
    without_priors: dict[str, float]
    inputs: dict[str, float | str]
    missing_inputs: list[str]
    effects: dict[str, float]
    flags: list[str]
    reasons: list[str]
    magnitude: float | None
    colours: dict[str, float | None]


@dataclass(frozen=True)
class Explainer:
    """`mapping` is of a table that holds only the rows to explain."""

    model: Model
    mapping: ColumnMapping
    options: ReadOptions
    priors: ResolvedPriors

    def predict(self, mapping: ColumnMapping) -> tuple[PartClassifier, pl.DataFrame, Prediction]:
        classifier = build_classifier(self.model, mapping, self.options, "as-given", [], "table")
        classifier = replace(classifier, prior_base=self.priors.base, prior=self.priors.prior)
        quantities = classifier.read_part(next(mapping.table.iter_parts()))[1]
        return classifier, quantities, classifier.predict_with_flags(quantities)

    def explain_rows(self, row_indices: np.ndarray) -> list[Explanation]:
        model, recipe, frame = self.model, self.model.recipe, self.mapping.table.collect()
        classifier, quantities, prediction = self.predict(self.mapping)
        batch, context = classifier.bound_recipe.compute_features(quantities), classifier.build_context(quantities)
        if sky := classifier.sky_posterior:
            likelihoods = sky.predict_classes(batch.variable_features, context)[0] / sky.compute_class_fractions(
                batch.variable_features, context
            )
        else:
            likelihoods = model.pipeline.predict(batch.features).probabilities / model.pipeline.class_fractions[:, None]
        classes, predicted = list(recipe.classes), find_predicted_classes(prediction.probabilities)
        effects = (
            self._compute_group_effects(prediction, predicted)
            if recipe.usable
            else self._compute_feature_effects(batch.features, predicted)
        )
        colours = evaluate_expressions(add_definitions(recipe, quantities), recipe.colours)
        read_names = [name for name in dict.fromkeys([*recipe.feature_quantities, "ebv"]) if name in quantities.columns]
        absent = classifier.bound_recipe.reader.constants
        titles = {
            self._get_input_title(name): name
            for name in read_names
            if name not in absent and name not in ("sdss_coverage", *GALACTIC)
        }
        names = find_identifier_columns(frame.schema)
        explanations = []
        for index, row in enumerate(quantities.iter_rows(named=True)):
            has_class, flags = bool(prediction.is_classified[index]), Flag(int(prediction.flags[index]))

            def map_to_classes(values: np.ndarray, has_class: bool = has_class) -> dict[str, float]:
                return dict(zip(classes, (values / values.sum()).tolist(), strict=True)) if has_class else {}

            row_effects = {
                name: float(values[index])
                for name, values in effects.items()
                if has_class and np.isfinite(values[index])
            }
            explanations.append(
                Explanation(
                    row=int(row_indices[index]) + 1,
                    name=str(frame[names[0]][index]) if names and frame[names[0]][index] is not None else None,
                    position=None if row["ra"] is None else (row["ra"], row["dec"]),
                    pred_class=classes[predicted[index]] if has_class else None,
                    probabilities=map_to_classes(prediction.probabilities[:, index]),
                    without_priors=map_to_classes(likelihoods[:, index]),
                    inputs={title: _round_value(row[name]) for title, name in titles.items() if row[name] is not None},
                    missing_inputs=[title for title, name in titles.items() if row[name] is None],
                    effects=dict(sorted(row_effects.items(), key=lambda item: -abs(item[1]))),
                    flags=[FLAG_DESCRIPTIONS[flag] for flag in flags],
                    reasons=list(self._iter_reasons(classifier, quantities, batch, index, flags)),
                    magnitude=convert_nan_to_none(evaluate_magnitude(recipe, quantities)[index])
                    if recipe.magnitude
                    else None,
                    colours=dict(zip(recipe.colours, map(convert_nan_to_none, colours[:, index]), strict=True)),
                )
            )
        return explanations

    def _get_input_title(self, quantity: str) -> str:
        """A derived quantity, such as a magnitude from a flux, is not the value of its column."""
        columns = self.mapping.get_candidates(quantity)
        return columns[0] if columns else quantity

    def _compute_group_effects(self, prediction: Prediction, predicted: np.ndarray) -> dict[str, np.ndarray]:
        mapping, used = self.mapping, set(self.model.recipe.feature_quantities)
        used_columns = {
            mapping.get_column(name) for name in used if name in mapping.specs and mapping.has_quantity(name)
        }
        titles = {name: survey.title for survey in load_surveys().values() for name in survey.quantities}
        groups: dict[str, set[str]] = {}
        for name, columns in mapping.candidates.items():
            if name in mapping.specs and used_columns.intersection(columns) - set().union(*groups.values()):
                spec = mapping.specs[name]
                kind = "motion" if spec.kind.startswith("motion") else "parallax" if "parallax" in name else columns[0]
                groups.setdefault(f"{titles.get(name, '')} {spec.band or kind}".strip(), set()).update(columns)
        reduced = {title: _remove_columns(mapping, columns) for title, columns in groups.items()}
        reduced |= {"position": replace(mapping, positions=(), ambiguous_positions=())} if mapping.positions else {}
        effects = {}
        for title, other_mapping in reduced.items():
            # The model cannot do without a required column, or without its only band.
            with suppress(SkysiftError):
                other = self.predict(other_mapping)[2]
                difference = _compute_log_odds(prediction.probabilities, predicted) - _compute_log_odds(
                    other.probabilities, predicted
                )
                effects[title] = np.where(
                    (other.flags & Flag.MISSING_INPUT != 0) | (np.abs(difference) < 1e-4), np.nan, difference
                )
        return effects

    def _compute_feature_effects(self, features: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        pipeline, effects = self.model.pipeline, {}
        log_odds = _compute_log_odds(pipeline.predict(features).probabilities, predicted)
        first_step = pipeline.encoder or pipeline.classifier
        centres = first_step.basis.centre if isinstance(first_step, Svm) else first_step.centre
        for index, name in enumerate(self.model.recipe.all_features):
            low, high = self.model.card.ranges.get(name, (np.nan, np.nan))
            typical = features.copy()
            typical[index] = centres[index] if low < centres[index] < high else (low + high) / 2
            effects[name] = log_odds - _compute_log_odds(pipeline.predict(typical).probabilities, predicted)
        return effects

    def _iter_reasons(
        self, classifier: PartClassifier, quantities: pl.DataFrame, batch: FeatureBatch, index: int, flags: Flag
    ) -> Iterator[str]:
        row, features = quantities[index], batch.features[:, index]
        recipe, names = self.model.recipe, list(self.model.recipe.all_features)

        def list_values(text: str) -> str:
            values = ((name, row[name][0]) for name in sql.parse_expression(text).names if name in row.columns)
            return ", ".join(
                f"{name} {'is missing' if value is None else f'= {_round_value(value)}'}" for name, value in values
            )

        conditions = {f"the cut '{name}'": cut.keep for name, cut in classifier.bound_recipe.cuts.items()}
        for title, text in conditions.items():
            if not (passes := evaluate_cuts(row, {"cut": Cut(keep=text)}).item()):
                yield (
                    f"It {'cannot be tested against' if passes is None else 'fails'} {title}, {text}: "
                    f"{list_values(text)}."
                )
        if Flag.MISSING_INPUT in flags and recipe.usable:
            yield (
                "It has no measured magnitude that the model uses. A WISE magnitude without its error is an upper "
                "limit."
            )
        elif Flag.MISSING_INPUT in flags:
            for (name, text), value in zip(recipe.all_features.items(), features, strict=True):
                if not np.isfinite(value) and (
                    recipe.classifier.kind == "svm" or set(recipe.optional).isdisjoint(recipe.list_quantities(text))
                ):
                    yield f"The feature {name}, {text}, has no value: {list_values(text)}."
        if Flag.OFF_MODEL not in flags:
            return
        is_out_of_range = batch.find_flagged_rows(Flag.OFF_MODEL)[index]
        if is_out_of_range and recipe.off_model and recipe.off_model.within:
            yield f"It is outside the model's range, {recipe.off_model.within}: {list_values(recipe.off_model.within)}."
        if bounds := (self.model.sky_posterior or self.model.pipeline).feature_bounds:
            for (a, b), slope, (low, high) in zip(bounds.pairs, bounds.slopes, bounds.bounds, strict=True):
                if (value := features[a] + slope * features[b]) < low or value > high:
                    term = (
                        f" {'+' if slope > 0 else '−'} {abs(slope):.3g} × {names[b]}"
                        if slope
                        else f" ({recipe.all_features[names[a]]})"
                    )
                    yield f"{names[a]}{term} is {value:.3f}, outside the model's range of {low:.3f} to {high:.3f}."
        elif self.model.pipeline.one_class_svm:
            yield "It lies outside the one-class SVM's boundary around the training set."
            for name, value in zip(names, features, strict=True):
                low, high = self.model.card.ranges.get(name, (value, value))
                yield from (
                    [f"{name} is {value:.3f}, and the training rows span {low:.3f} to {high:.3f}."]
                    if not low <= value <= high
                    else []
                )


def _round_value(value: float | str) -> float | str:
    return float(f"{value:.6g}") if isinstance(value, float) else value


def _remove_columns(mapping: ColumnMapping, columns: set[str]) -> ColumnMapping:
    candidates = {name: options for name, options in mapping.candidates.items() if columns.isdisjoint(options)}
    derived: dict[str, str] = {}
    for name, text in mapping.derived.items():
        if all(key in candidates or key in derived for key in sql.parse_expression(text).names):
            derived[name] = text
    return replace(mapping, candidates=candidates, derived=derived)


def _compute_log_odds(probabilities: np.ndarray, class_indices: np.ndarray) -> np.ndarray:
    is_chosen = np.arange(len(probabilities))[:, None] == class_indices
    chosen, others = (
        np.sum(probabilities, axis=0, where=mask, dtype=float) + _MIN_PROBABILITY for mask in (is_chosen, ~is_chosen)
    )
    return np.log10(chosen / others)
