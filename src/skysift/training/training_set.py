"""Reads the rows that a recipe trains on from a labelled table."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from skysift.config.choices import MagnitudeMode
from skysift.config.recipe import Recipe
from skysift.errors import SkysiftError
from skysift.execution.pool import Pool
from skysift.flags import Flag
from skysift.formatting import format_counts
from skysift.models.identifiers import compute_identifier_keys, find_identifier_columns
from skysift.models.registry import check_has_photometry
from skysift.models.source_hashes import compute_value_keys
from skysift.preprocessing.bound_recipe import bind_recipe
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.preprocessing.features import add_definitions, apply_cut_masks, evaluate_cuts
from skysift.preprocessing.labels import (
    SIMULATED_COLUMN,
    encode_labels,
    find_label_column,
    has_simulated_value,
    parse_redshifts,
)
from skysift.preprocessing.magnitude_checks import build_magnitude_validator
from skysift.preprocessing.quantity_reader import GALACTIC, POSITION, ReadOptions, is_available
from skysift.preprocessing.value_counts import ValueCounts
from skysift.sky.duplicates import group_duplicate_rows
from skysift.tables.table import Part, wrap_read_errors
from skysift.training.redshift_check import check_no_redshift_feature

MIN_ROWS_PER_CLASS = 10
TRUE_REDSHIFT = "true redshift"
"""A column of `TrainingSet.rows`. No recipe can name it, so it cannot become a feature."""


@dataclass(frozen=True)
class TrainingSet:
    """`rows` holds quantities, `labels` class indices, and `row_indices` the rows' indices in the table."""

    name: str
    rows: pl.DataFrame
    labels: np.ndarray
    row_indices: np.ndarray
    removal_counts: dict[str, int]
    skipped_cuts: list[str]
    simulated: bool
    notes: tuple[str, ...] = ()
    identifier_keys: dict[str, np.ndarray] = field(default_factory=dict)
    """The rows' keys in each identifier column."""

    def take_rows(self, indices: np.ndarray) -> "TrainingSet":
        rows, labels, row_indices = self.rows[indices], self.labels[indices], self.row_indices[indices]
        identifier_keys = {name: keys[indices] for name, keys in self.identifier_keys.items()}
        return replace(self, rows=rows, labels=labels, row_indices=row_indices, identifier_keys=identifier_keys)

    def sample_per_class(self, per_class: int | None, rng: np.random.Generator) -> "TrainingSet":
        """Return at most `per_class` random rows of each class, in the table's order."""
        groups = [np.flatnonzero(self.labels == label) for label in np.flatnonzero(np.bincount(self.labels))]
        if not per_class or all(len(indices) <= per_class for indices in groups):
            return self
        return self.take_rows(np.sort(np.concatenate([rng.permutation(indices)[:per_class] for indices in groups])))


@dataclass(frozen=True)
class _TrainingPart:
    """`mask` selects the usable rows of one part. `rows`, `labels` and the keys hold only those rows."""

    rows: pl.DataFrame
    labels: np.ndarray
    value_keys: np.ndarray
    identifier_keys: dict[str, np.ndarray]
    mask: np.ndarray
    removal_counts: dict[str, int]
    magnitude_counts: ValueCounts


def load_training_set(
    column_mapping: ColumnMapping,
    recipe: Recipe,
    label_column: str,
    options: ReadOptions,
    magnitudes: MagnitudeMode,
    pool: Pool,
    extra_quantities: Iterable[str] = (),
    redshift_column: str | None = None,
) -> TrainingSet:
    """Return every labelled row that passes the selection, without duplicate sources. `extra_quantities` are
    read too, as null if they are missing from the table."""
    table, feature_quantities = column_mapping.table, recipe.feature_quantities
    label_column = find_label_column(table, label_column, "make one with `skysift label`")
    if any(column_mapping.get_candidates(name) == (label_column,) for name in feature_quantities):
        raise SkysiftError(f"{recipe.name} uses the labels in '{label_column}' as a feature. Remove that feature.")
    check_has_photometry(recipe, column_mapping)
    check_no_redshift_feature(recipe, column_mapping)
    validator = build_magnitude_validator(column_mapping, feature_quantities, magnitudes)
    quantities = [*extra_quantities, *POSITION, *GALACTIC, *validator.quantities]
    quantities += recipe.list_quantities(*recipe.colours.values())
    quantities += recipe.oversampling.errors.values() if recipe.oversampling else ()
    quantities += [SIMULATED_COLUMN] if is_available(column_mapping, SIMULATED_COLUMN) else []
    for name in recipe.list_quantities(recipe.training.error) if recipe.training.fuzzy_sigma else ():
        if not is_available(column_mapping, name, options):
            column_mapping.get_column(name)  # Raises the error for a missing column.
        quantities.append(name)
    bound_recipe = bind_recipe(recipe, column_mapping, options, quantities)
    identifier_columns = find_identifier_columns(table.schema)
    # Without positions or identifiers, only rows that are equal in every column are known to be one source.
    has_positions = bool(column_mapping.positions)
    columns = [*bound_recipe.reader.columns, label_column, *identifier_columns] if has_positions else table.columns

    def read_part(part: Part) -> _TrainingPart:
        frame = part.load_columns(list(dict.fromkeys([*columns, redshift_column or label_column])))
        with wrap_read_errors(table.name):
            labels = encode_labels(frame[label_column], recipe.classes)
            redshifts = [parse_redshifts(frame[redshift_column]).alias(TRUE_REDSHIFT)] if redshift_column else []
        rows, magnitude_counts = validator.read_and_count(bound_recipe.reader, frame, part)
        rows = rows.hstack(redshifts)
        derived = add_definitions(recipe, rows)
        batch = bound_recipe.compute_features(derived)
        has_label = pl.Series("no label", labels >= 0)
        has_inputs = pl.Series("missing input", ~batch.find_flagged_rows(Flag.MISSING_INPUT))
        cut_masks = pl.DataFrame([has_label, *evaluate_cuts(derived, bound_recipe.cuts), has_inputs])
        passed, removal_counts = apply_cut_masks(cut_masks, part.row_count)
        mask = passed.to_numpy()
        keys = compute_value_keys(batch.features) if has_positions else frame.hash_rows().to_numpy()
        identifier_keys = {name: compute_identifier_keys(frame[name].filter(passed)) for name in identifier_columns}
        return _TrainingPart(
            rows.filter(passed), labels[mask], keys[mask], identifier_keys, mask, removal_counts, magnitude_counts
        )

    parts = list(pool.map_parts(read_part, table, "Reading"))
    value_counts = sum((part.magnitude_counts for part in parts), ValueCounts())
    validator.check_counts(value_counts)
    notes = (*table.notes, *validator.iter_notes(value_counts))
    rows = pl.concat([part.rows for part in parts], rechunk=True)
    labels = np.concatenate([part.labels for part in parts])
    row_indices = np.flatnonzero(np.concatenate([part.mask for part in parts]))
    removal_counts = {name: sum(part.removal_counts[name] for part in parts) for name in parts[0].removal_counts}
    simulated = SIMULATED_COLUMN in rows.columns and has_simulated_value(rows[SIMULATED_COLUMN])
    identifier_keys = {
        name: np.concatenate([part.identifier_keys[name] for part in parts]) for name in identifier_columns
    }
    training = TrainingSet(
        table.name,
        rows,
        labels,
        row_indices,
        removal_counts,
        bound_recipe.skipped_cuts,
        simulated,
        notes,
        identifier_keys,
    )
    return _remove_duplicate_sources(training, np.concatenate([part.value_keys for part in parts]))


def _remove_duplicate_sources(training: TrainingSet, value_keys: np.ndarray) -> TrainingSet:
    """A duplicate would leak from the training folds into the holdout fold. Keep its first row, or none if its
    labels conflict."""
    ra, dec = (training.rows[name].to_numpy() for name in POSITION)
    first_rows = group_duplicate_rows(ra, dec, [value_keys, *training.identifier_keys.values()])
    has_conflict = np.isin(first_rows, first_rows[training.labels != training.labels[first_rows]])
    mask, conflict_count = (first_rows == np.arange(len(first_rows))) & ~has_conflict, int(has_conflict.sum())
    removal_counts = {"conflicting labels": conflict_count, "repeated source": int((~mask).sum()) - conflict_count}
    training = replace(training, removal_counts=training.removal_counts | removal_counts)
    return training if mask.all() else training.take_rows(np.flatnonzero(mask))


def check_class_sizes(training: TrainingSet, recipe: Recipe) -> None:
    counts = np.bincount(training.labels, minlength=len(recipe.classes))
    if counts.min() < (min_row_count := max(MIN_ROWS_PER_CLASS, recipe.training.folds)):
        class_name, removals = list(recipe.classes)[counts.argmin()], format_counts(training.removal_counts)
        raise SkysiftError(
            f"{training.name} has {counts.min()} usable rows of the class '{class_name}', and training needs "
            f"{min_row_count}{f' (rows removed: {removals})' if removals else ''}. Add labelled sources, relax the "
            "selection, or remove the class from the recipe."
        )
