"""Reads a classified table once, and stores the labelled rows that may be scored."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from skysift.analysis.diagnostics import DiagnosticBatch, build_diagnostic_reader
from skysift.analysis.histograms import Axis, build_1d_axis
from skysift.analysis.provenance import ModelProvenance, is_missing_prior_inputs
from skysift.analysis.redshifts import EVALUATED_COLUMNS, build_redshift_evaluator
from skysift.analysis.subclasses import list_subclass_columns, load_subclasses
from skysift.analysis.training_overlap import find_training_rows
from skysift.analysis.validation.ground_truth import GroundTruth
from skysift.crossmatch.duplicate_search import DuplicateSearch
from skysift.execution import shuffle
from skysift.execution.pool import Pool
from skysift.models.classification import build_classifier
from skysift.models.identifiers import compute_identifier_keys, find_identifier_columns
from skysift.preprocessing.features import apply_cut_masks
from skysift.preprocessing.quantity_reader import GALACTIC, POSITION
from skysift.tables.arrays import cast_to_float, to_float_array
from skysift.tables.table import Part

VALUE_PREFIX = "value of "
_QUANTITIES = (*POSITION, *GALACTIC, "ebv")
_STORED_ROW_BYTES = 120
_PriorRemover = Callable[[Part, np.ndarray, DiagnosticBatch], np.ndarray]


@dataclass(frozen=True)
class LabelledRows:
    """The labels of classified sources outside the training set, stored by the first row index of their part.

    Each has the columns of `GroundTruth`, `subclass`, `is_checked`, `glat`, `ebv`, `p0`, `p1`, …, the values of the
    diagnostic reader and, if they can be computed, `likelihood0`, … and the evaluated redshifts. `repeats` lists the
    labels of sources that have several. `classified_histogram` counts all classified rows along `magnitude_axis`."""

    blocks: dict[int, shuffle.SortedBlock]
    schema: pl.Schema
    repeats: pl.DataFrame
    class_counts: np.ndarray
    """Of the scored sources."""
    labelled_count: int
    redshift_count: int
    corrected_count: int
    removal_counts: dict[str, int]
    magnitude_axis: Axis | None
    classified_histogram: np.ndarray
    missing_likelihood_reason: str | None

    def load_block(self, start: int) -> pl.DataFrame:
        """Return a part's labels with `is_scored`, true once for each source whose labels agree, and `is_listed`, the
        same within each list."""
        frame = shuffle.load_ranges(shuffle.get_key_ranges([self.blocks[start]], 0, 0), self.schema)
        stop = frame["row_index"][-1] + 1
        repeats = self.repeats[slice(*np.searchsorted(self.repeats["row_index"].to_numpy(), [start, stop]).tolist())]
        if not repeats.height:
            return frame.with_columns(is_scored=True, is_listed=True)
        frame = frame.join(repeats.drop("true_class"), ["row_index", "list_index"], "left", maintain_order="left")
        return frame.with_columns(pl.col("is_scored", "is_listed").fill_null(True))


@dataclass(frozen=True)
class _StoredPart:
    start: int
    schema: pl.Schema
    block: shuffle.SortedBlock
    positions: shuffle.SortedBlock
    class_counts: np.ndarray
    histogram: np.ndarray
    counts: dict[str, int]


def get_class_values(frame: pl.DataFrame, prefix: str, class_count: int) -> np.ndarray:
    """Return the stored probabilities or likelihoods, with shape (classes, rows)."""
    return np.stack([frame[f"{prefix}{index}"].to_numpy() for index in range(class_count)])


def get_encoder_inputs(provenance: ModelProvenance) -> dict[str, str]:
    model = provenance.model
    if not (model and model.pipeline.encoder and model.pipeline.encoder.output_count > 1):
        return {}
    return {f"feature {name}": expression for name, expression in model.recipe.all_features.items()}


def store_labelled_rows(
    provenance: ModelProvenance, truth: GroundTruth, corrections: pl.DataFrame | None, pool: Pool, scratch: Path
) -> LabelledRows:
    """`corrections` has `row_index` and `corrected`, a class index or −1."""
    reader = build_diagnostic_reader(provenance, _QUANTITIES, get_encoder_inputs(provenance))
    axis = build_1d_axis(reader.magnitude_title, provenance.model, True) if reader.magnitude_title else None
    table, class_count = provenance.column_mapping.table, len(provenance.classes)
    identifier_columns, evaluator = find_identifier_columns(table.schema), build_redshift_evaluator(provenance)
    remove_priors, prior_columns = _build_prior_remover(provenance, reader.magnitude_title)
    columns = [*reader.reader.columns, *truth.columns, *identifier_columns, *list_subclass_columns(table)]
    columns += [*prior_columns, *(evaluator.columns if evaluator else ())]
    store = shuffle.create_unchecked_store(truth.max_label_count * _STORED_ROW_BYTES, scratch)
    search = DuplicateSearch(store, truth.max_label_count, {"list_index": pl.Int16(), "true_class": pl.Int8()})

    def store_part(part: Part) -> _StoredPart:
        part = part.preload_columns(columns)
        batch, labels = reader.load_batch(part), truth.load_labels(part)
        is_classified = np.isfinite(batch.probabilities).all(axis=0)
        groups = is_classified.astype(np.int8) - np.int8(1)
        histogram = axis.count_values(batch.values[axis.title], groups, 1)[0] if axis else np.zeros(0)
        labels, corrected_count = _apply_corrections(labels, corrections)
        offsets = labels["row_index"].to_numpy() - part.start
        identifiers = part.load_columns(identifier_columns)
        keys = {name: compute_identifier_keys(identifiers[name][offsets]) for name in identifier_columns}
        positions = batch.quantities.select(pl.col(POSITION).cast(pl.Float64))
        is_training, is_checked = find_training_rows(
            provenance, positions.with_columns(flags=batch.flags), keys, offsets
        )
        rules = pl.DataFrame(
            {
                "label removed by a correction": labels["true_class"] >= 0,
                "in the training set": ~is_training,
                "not classified": is_classified[offsets],
            }
        )
        # The rules hold for a whole row, which is counted once however many lists label it.
        distinct = rules.filter(np.diff(offsets, prepend=-1) > 0)
        counts = apply_cut_masks(distinct, distinct.height)[1] | {"labelled": distinct.height}
        valid = np.flatnonzero(apply_cut_masks(rules, rules.height)[0].to_numpy())
        labels, offsets = labels[valid], offsets[valid]
        batch = batch.take_rows(offsets)

        stored = {"subclass": load_subclasses(table, part)[offsets], "is_checked": is_checked[valid]}
        stored |= {name: to_float_array(cast_to_float(batch.quantities[name])) for name in ("glat", "ebv")}
        stored |= {VALUE_PREFIX + title: values for title, values in batch.values.items()}
        stored |= {f"p{index}": values for index, values in enumerate(batch.probabilities)}
        if not isinstance(remove_priors, str):
            likelihoods = remove_priors(part, offsets, batch) if len(offsets) else batch.probabilities
            stored |= {f"likelihood{index}": values.astype(np.float32) for index, values in enumerate(likelihoods)}
        if evaluator:
            z_spec = to_float_array(labels["true_redshift"])
            evaluated = evaluator.evaluate_rows(part, offsets, z_spec, batch.probabilities)
            stored |= dict(zip(EVALUATED_COLUMNS, evaluated, strict=True))
        # The row index links one row's labels from several lists.
        source_keys = [values[valid] for values in keys.values()]
        source_keys += [labels["row_index"].to_numpy()] if len(truth.list_names) > 1 else []
        frame = labels.hstack(pl.DataFrame(stored))
        return _StoredPart(
            part.start,
            frame.schema,
            store.write_sorted_block(frame, np.array([0, frame.height])),
            search.write_block(labels.hstack(positions[offsets]), source_keys),
            np.bincount(labels["true_class"].to_numpy(), minlength=class_count),
            histogram,
            counts | {"corrected": corrected_count, "redshifts": labels["true_redshift"].count()},
        )

    parts, counts = list(pool.map_parts(store_part, table, "Reading")), Counter[str]()
    for part in parts:
        counts.update(part.counts)
    repeats, repeat_counts = _select_repeats(search.collect_duplicates([part.positions for part in parts], pool))
    unscored_counts = np.bincount(repeats.filter(~pl.col("is_scored"))["true_class"].to_numpy(), minlength=class_count)
    return LabelledRows(
        # Empty blocks are omitted, since an empty part has the same start as the next one.
        blocks={part.start: part.block for part in parts if len(part.block.keys)},
        schema=parts[0].schema,
        repeats=repeats,
        class_counts=np.sum([part.class_counts for part in parts], axis=0) - unscored_counts,
        labelled_count=counts.pop("labelled"),
        redshift_count=counts.pop("redshifts"),
        corrected_count=counts.pop("corrected"),
        removal_counts=dict(counts) | repeat_counts,
        magnitude_axis=axis,
        classified_histogram=np.sum([part.histogram for part in parts], axis=0),
        missing_likelihood_reason=remove_priors if isinstance(remove_priors, str) else None,
    )


def _select_repeats(labels: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, int]]:
    """Add `is_scored` and `is_listed` to the labels of the sources that have several. Also return the numbers of rows
    that are not scored, by reason."""
    is_consistent = pl.col("true_class").min() == pl.col("true_class").max()
    labels = labels.with_columns(
        is_consistent=is_consistent.over("source"),
        is_scored=is_consistent.over("source") & pl.col("source").is_first_distinct(),
        is_listed=is_consistent.over("source", "list_index") & pl.struct("source", "list_index").is_first_distinct(),
    )
    consistent_count = labels.filter("is_consistent")["row_index"].n_unique()
    counts = {"conflicting labels": labels["row_index"].n_unique() - consistent_count}
    counts["repeated source"] = consistent_count - int(labels["is_scored"].sum())
    return labels.drop("source", "is_consistent"), counts


def _apply_corrections(labels: pl.DataFrame, corrections: pl.DataFrame | None) -> tuple[pl.DataFrame, int]:
    """Also return the number of rows whose label changed."""
    if corrections is None:
        return labels, 0
    labels = labels.join(corrections, on="row_index", how="left", maintain_order="left")
    changed_count = labels.filter(pl.col("corrected") != pl.col("true_class"))["row_index"].n_unique()
    return labels.with_columns(true_class=pl.coalesce("corrected", "true_class")).drop("corrected"), changed_count


def _build_prior_remover(
    provenance: ModelProvenance, magnitude_title: str | None
) -> tuple[_PriorRemover | str, list[str]]:
    """Return a function that divides the probabilities by their priors, or the reason that this is impossible, and the
    columns that the function reads."""
    priors, model = provenance.priors, provenance.model
    if not priors:
        return "the table's priors are unknown", []
    if priors.kind != "sky":
        fractions = np.array([[priors.fractions.get(name, 0)] for name in provenance.classes])
        if not fractions.all():
            return "a class had a prior of zero", []
        return lambda part, offsets, batch: batch.probabilities / fractions, []
    if not (model and (model.sky_prior or model.sky_posterior)):
        return "removing sky priors needs --model FILE", []
    if is_missing_prior_inputs(provenance):
        return "the table lacks the magnitudes, positions or dust from which its sky priors were computed", []
    if model.sky_posterior:
        classifier = build_classifier(model, provenance.column_mapping, provenance.options, "as-given")
        return (
            lambda part, offsets, batch: batch.probabilities / classifier.compute_sky_fractions(part, offsets),
            classifier.bound_recipe.reader.columns,
        )

    def remove_sky_prior(part: Part, offsets: np.ndarray, batch: DiagnosticBatch) -> np.ndarray:
        assert model.sky_prior
        magnitude = batch.values.get(magnitude_title or "", np.full(len(offsets), np.nan, np.float32))
        position = (to_float_array(cast_to_float(batch.quantities[name])) for name in GALACTIC)
        likelihoods = model.sky_prior.remove_prior(batch.probabilities.astype(float), magnitude, *position)
        return likelihoods / model.pipeline.class_fractions[:, None]

    return remove_sky_prior, []
