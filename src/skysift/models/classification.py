"""Prepares the classification of a whole table: its part classifier, prior sample and output header."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from skysift.config.choices import MagnitudeMode
from skysift.config.output_columns import FOLD_COLUMN, QUANTILE_PATTERN, REDSHIFT_COLUMNS
from skysift.errors import SkysiftError
from skysift.execution.output import compute_fingerprint, open_output
from skysift.execution.pool import Pool
from skysift.flags import UNCLASSIFIED, Flag
from skysift.models.card import summarise_training
from skysift.models.model import Model, Prediction
from skysift.models.model_file import LoadedModel
from skysift.models.predictor import ClassifyCounts, PartClassifier
from skysift.models.priors import describe_training_priors
from skysift.models.redshift import RedshiftModel
from skysift.models.registry import check_has_photometry
from skysift.models.table_priors import PriorSample
from skysift.preprocessing.bound_recipe import bind_recipe
from skysift.preprocessing.column_mapping import ColumnMapping, find_columns
from skysift.preprocessing.features import describe_photometry
from skysift.preprocessing.magnitude_checks import build_magnitude_validator
from skysift.preprocessing.quantity_reader import GALACTIC, POSITION, ReadOptions
from skysift.tables.metadata import ModelReference, TableMetadata
from skysift.tables.publishing import Destination
from skysift.tables.table import Header, Part, Table, rename_conflicting_columns
from skysift.version import __version__

_PRIOR_SAMPLE_SIZE = 200_000


def build_classifier(
    model: Model,
    column_mapping: ColumnMapping,
    options: ReadOptions,
    magnitudes: MagnitudeMode,
    keep: str | Sequence[str] | None = None,
    prior_kind: str = "training",
    quantile_count: int | None = None,
) -> PartClassifier:
    """Bind `model` to a table's columns, reading what the priors of `prior_kind` need. It applies none yet.

    It gives redshifts, with that many quantiles, unless `quantile_count` is None.
    """
    recipe, sky = model.recipe, model.sky_posterior
    check_has_photometry(recipe, column_mapping)
    if sky:
        maps = {
            name: sky_map
            for name, sky_map in sky.maps.items()
            if name in recipe.feature_quantities and not column_mapping.has_quantity(name)
        }
        options = replace(options, dust_maps=maps | options.dust_maps)
    validator = build_magnitude_validator(column_mapping, recipe.feature_quantities, magnitudes)
    extra_quantities = [*POSITION, *GALACTIC, "ebv", *validator.quantities]
    extra_quantities += recipe.list_quantities(*recipe.colours.values()) if prior_kind == "table" else []
    needs_all_features = prior_kind in ("training", "table") or model.card.unplaced
    unused_features = sky.list_unused_features() if sky and not needs_all_features else []
    redshift_model = None if quantile_count is None else _get_redshift_model(model).select_network(prior_kind)
    if redshift_model:
        unused_features = [index for index in unused_features if redshift_model.network.find_unused_features()[index]]
    bound_recipe = bind_recipe(recipe, column_mapping, options, extra_quantities, unused_features)
    sky = sky.fold_constants(bound_recipe.constant_features) if sky else None
    redshift_model = redshift_model.fold_constants(bound_recipe.constant_features) if redshift_model else None
    classifier = PartClassifier(model, bound_recipe, validator, {}, sky, redshift_model, quantile_count or 0)
    passthrough = find_columns(column_mapping, keep)
    # Earlier quantiles must not pass for those of the new redshifts.
    reserved = [*classifier.added_schema, *filter(QUANTILE_PATTERN.fullmatch, passthrough if redshift_model else ())]
    return replace(classifier, output_columns=rename_conflicting_columns(passthrough, reserved))


def _get_redshift_model(model: Model) -> RedshiftModel:
    if not model.redshift_model:
        raise SkysiftError(
            f"The model {model.recipe.name} has not learnt redshifts. Use a shipped model, or train it with --redshift "
            "on a table that has them, such as the output of `skysift label`."
        )
    return model.redshift_model


def collect_prior_sample(classifier: PartClassifier, table: Table, pool: Pool) -> PriorSample:
    sample_part = partial(classifier.sample_part, stride=table.row_count // _PRIOR_SAMPLE_SIZE + 1)
    samples = list(pool.map_parts(sample_part, table, "Estimating class fractions"))
    return PriorSample(*map(np.hstack, zip(*(vars(sample).values() for sample in samples), strict=True)))


def build_output_header(
    classifier: PartClassifier, model_hash: str, column_mapping: ColumnMapping, run_metadata: TableMetadata
) -> Header:
    """`run_metadata` holds the keys that do not follow from the model, such as the priors."""
    table, model = column_mapping.table, classifier.model
    model_metadata = TableMetadata(
        version=__version__,
        model=ModelReference(name=model.recipe.name, hash=model_hash, simulated=model.card.simulated),
        recipe=model.recipe.model_dump(mode="json"),
        training_fractions=model.card.mix,
        out_of_fold=False,
        unchecked_flags=classifier.list_unchecked_flags(),
        training=summarise_training(model.card),
        bands=describe_photometry(column_mapping, model.recipe.feature_quantities)[0],
    )
    metadata = table.header.metadata.merge_with(
        column_mapping.to_metadata(bool(run_metadata.wise_in_ab)), model_metadata, run_metadata
    )
    return replace(table.header.select_columns(classifier.output_columns, classifier.added_schema), metadata=metadata)


def write_predictions(
    loaded: LoadedModel,
    column_mapping: ColumnMapping,
    options: ReadOptions,
    destination: Destination,
    pool: Pool,
    row_indices: np.ndarray,
    out_of_fold: Prediction,
    folds: np.ndarray,
    label_column: str,
) -> None:
    """Classify the training table, but give the rows at `row_indices` their `out_of_fold` predictions and `folds`."""
    redshifts, table = out_of_fold.redshifts, column_mapping.table
    quantile_count = None if redshifts is None else len(redshifts) - len(REDSHIFT_COLUMNS)
    classifier = build_classifier(loaded.model, column_mapping, options, "as-given", quantile_count=quantile_count)
    classifier = replace(
        classifier, output_columns=rename_conflicting_columns(table.columns, [*classifier.added_schema, FOLD_COLUMN])
    )
    run_metadata = TableMetadata(
        priors=describe_training_priors(loaded.model),
        out_of_fold=True,
        label_column=label_column,
        wise_in_ab=options.wise_in_ab,
    )
    header = build_output_header(classifier, loaded.hash, column_mapping, run_metadata)
    header = header.select_columns({name: name for name in header.schema}, {FOLD_COLUMN: pl.Int16()})

    def classify_part(part: Part) -> tuple[pl.DataFrame, ClassifyCounts]:
        passthrough, quantities, counts = classifier.read_part(part)
        prediction = classifier.predict_with_flags(quantities)
        span = part.find_span(row_indices)
        indices = row_indices[span] - part.start
        prediction.probabilities[:, indices] = out_of_fold.probabilities[:, span]
        if redshifts is not None and prediction.redshifts is not None:
            prediction.redshifts[:, indices] = redshifts[:, span]
        prediction.flags[indices] &= np.uint8(~(UNCLASSIFIED | Flag.IN_TRAINING_SET))
        prediction.flags[indices] |= out_of_fold.flags[span]
        frame, counts = classifier.build_output(passthrough, quantities, counts, prediction)
        fold_column = pl.Series(FOLD_COLUMN, dtype=pl.Int16).clear(part.row_count).scatter(indices, folds[span])
        return frame.hstack([fold_column]), counts

    with open_output(destination, pool, partial(compute_fingerprint, [table], header.to_json()), header) as writer:
        writer.write_parts(
            classify_part, table.iter_indexed_parts(), "Writing predictions", table.row_count, ClassifyCounts
        )
