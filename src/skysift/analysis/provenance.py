"""Determines the model and priors with which a table was classified."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from skysift.analysis.sample_definitions import find_probability_columns, get_recorded_recipe
from skysift.config.choices import MagnitudeMode
from skysift.config.output_columns import REDSHIFT_COLUMNS, SUBCLASSES, get_probability_column
from skysift.config.recipe import Recipe
from skysift.errors import SkysiftError
from skysift.models.card import SIMULATED_MODEL_NOTE
from skysift.models.classification import build_classifier
from skysift.models.model import Model
from skysift.models.model_file import list_shipped_models, load_model
from skysift.models.priors import resolve_priors
from skysift.preprocessing.column_mapping import ColumnMapping, resolve_columns
from skysift.preprocessing.features import check_quantity_names, evaluate_expressions
from skysift.preprocessing.labels import REDSHIFT, has_simulated_rows
from skysift.preprocessing.magnitude_checks import build_magnitude_validator
from skysift.preprocessing.quantity_reader import ReadOptions, build_reader, is_available
from skysift.tables.dust_maps import DustLike, read_dust_maps
from skysift.tables.metadata import ModelReference, PriorSummary
from skysift.tables.table import Table
from skysift.tables.writer import PathLike

_DEFAULT_LABELS = {
    "star": (*SUBCLASSES, "brown dwarf"),
    "galaxy": (),
    "quasar": ("qso",),
    "extragalactic": ("galaxy", "quasar", "qso"),
}
_COMPARED_ROW_COUNT = 5000


@dataclass(frozen=True)
class ModelProvenance:
    """`classes` maps each class to its labels. A value that is in neither the table's metadata nor a model file
    is None, and `notes` report it."""

    column_mapping: ColumnMapping
    options: ReadOptions
    classes: dict[str, tuple[str, ...]]
    recipe: Recipe | None
    model: Model | None
    model_hash: str | None
    priors: PriorSummary | None
    out_of_fold: bool
    simulated: bool
    notes: tuple[str, ...]

    @property
    def table_name(self) -> str:
        return Path(self.column_mapping.table.name).name

    @property
    def summary_prefix(self) -> str:
        """Precedes a page's summary, so that simulated results are not mistaken for real ones."""
        return "Simulated sky. " if self.simulated else ""


def read_provenance(
    table: Table,
    specified_model: str | PathLike | Model | None,
    columns: Mapping[str, str] | None,
    dust: DustLike,
    magnitudes: MagnitudeMode = "as-given",
) -> ModelProvenance:
    metadata, reference = table.header.metadata, table.header.metadata.model
    model, model_hash = _resolve_model(table, specified_model, reference)
    recipe = model.recipe if model else get_recorded_recipe(table) if reference else None
    classes = recipe.classes if recipe else _infer_classes(table)
    check_quantity_names(columns, recipe, [*map(get_probability_column, classes), REDSHIFT, *REDSHIFT_COLUMNS])
    mapping = resolve_columns(table, columns, recipe.columns if recipe else None)
    if missing := [name for name in map(get_probability_column, classes) if not mapping.has_quantity(name)]:
        raise SkysiftError(f"{table.name} has no column '{missing[0]}'. Classify it with the model that writes it.")
    wise_in_ab = magnitudes == "ab" and metadata.wise_in_ab is None
    options = ReadOptions(read_dust_maps(dust), wise_in_ab)
    if not reference:
        validator = build_magnitude_validator(mapping, ["w1mpro"], magnitudes)
        reader = build_reader(mapping, validator.quantities, options=options)
        part = next(table.iter_parts())
        validator.check_counts(validator.read_and_count(reader, part.load_columns(reader.columns), part)[1])
    priors = metadata.priors if reference else _infer_priors(model, mapping, options) if model else None

    is_simulated_model = model.card.simulated if model else metadata.has_simulated_model
    simulated = has_simulated_rows(mapping) or is_simulated_model
    notes = [SIMULATED_MODEL_NOTE] if is_simulated_model else ["The rows are simulated."] if simulated else []
    notes += table.notes
    if not (reference or model):
        notes.append(
            "The table does not record its model or priors (CSV has no metadata). Give --model to add the model "
            "card and the training set's histograms, or classify to Parquet or FITS."
        )
    elif reference and not model:
        notes.append(
            f"The table's model, {reference.name} ({reference.hash[:12]}), is not one that this skysift ships. "
            "Give --model FILE to add its card and the training set's histograms."
        )
    elif not priors:
        notes.append(
            "The table does not record its model or priors, and --model does not reproduce its probabilities with "
            "the training or sky priors. The model is unverified, and the priors are unknown."
        )
    return ModelProvenance(
        mapping, options, classes, recipe, model, model_hash, priors, metadata.out_of_fold, simulated, tuple(notes)
    )


def check_single_prior(table: Table) -> None:
    priors = table.header.metadata.priors
    if priors and priors.kind == "mixed":
        raise SkysiftError(
            f"{table.name}: the files' priors differ, so their probabilities cannot be pooled. "
            "Classify them with the same --priors, or give one file at a time."
        )


def _resolve_model(
    table: Table, specified: object, reference: ModelReference | None
) -> tuple[Model | None, str | None]:
    if specified is None and not (reference and reference.name in list_shipped_models()):
        return None, reference.hash if reference else None
    loaded = load_model(list_shipped_models()[reference.name] if specified is None and reference else specified)
    if not reference or loaded.hash == reference.hash:
        return loaded.model, loaded.hash
    if specified is None:
        return None, reference.hash
    raise SkysiftError(
        f"{table.name} was classified with {reference.name} ({reference.hash[:12]}), but --model is "
        f"{loaded.model.recipe.name} ({loaded.hash[:12]}). Give the model that classified it, or omit --model."
    )


def _infer_classes(table: Table) -> dict[str, tuple[str, ...]]:
    names = list(find_probability_columns(table))
    if len(names) < 2:
        raise SkysiftError(f"{table.name} has no probability columns such as p_star. Run `skysift classify` on it.")
    return {name: tuple(label for label in _DEFAULT_LABELS.get(name, ()) if label not in names) for name in names}


def _infer_priors(model: Model, mapping: ColumnMapping, options: ReadOptions) -> PriorSummary | None:
    """Return the priors with which `model` reproduces the probabilities of the table's first rows."""
    try:
        classifier = build_classifier(model, mapping, options, "as-given")
    except SkysiftError:
        return None
    part, columns = next(mapping.table.iter_parts()), model.recipe.probability_columns
    stored = evaluate_expressions(build_reader(mapping, columns).read_part(part), {name: name for name in columns})
    row_indices = np.flatnonzero(np.isfinite(stored[0, :_COMPARED_ROW_COUNT]))
    if not len(row_indices):
        return None
    quantities = classifier.bound_recipe.add_definitions(classifier.bound_recipe.reader.read_part(part)[row_indices])
    for kind in ("training", "sky") if model.has_sky_priors else ("training",):
        resolved = resolve_priors(kind, model, mapping.table.name, None)
        prediction = replace(classifier, prior_base=resolved.base, prior=resolved.prior).predict_with_flags(quantities)
        if np.allclose(prediction.probabilities, stored[:, row_indices], atol=1e-3):
            return resolved.summary
    return None


def is_missing_prior_inputs(provenance: ModelProvenance) -> bool:
    """Whether a magnitude, position or E(B−V) from which the table's sky priors were computed is missing."""
    mapping, recipe = provenance.column_mapping, provenance.recipe
    required = [*recipe.list_quantities(recipe.magnitude), *["ebv"] * recipe.deredden] if recipe else []
    if recipe and provenance.model and provenance.model.sky_posterior:
        required = [name for name in required if name in mapping.table.header.metadata.quantities]
    required += ["glat"] if mapping.table.header.metadata.positions else []
    return not all(is_available(mapping, name, provenance.options) for name in required)
