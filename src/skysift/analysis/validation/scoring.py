"""Scores the stored labels: overall, in bins, by list, and under the sample's own priors."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np
import polars as pl

from skysift.analysis.histograms import Histogram
from skysift.analysis.provenance import ModelProvenance
from skysift.analysis.redshifts import EVALUATED_COLUMNS, RedshiftValidation, validate_redshifts
from skysift.analysis.sample_definitions import describe_missing_parent, map_to_base_classes
from skysift.analysis.subclasses import count_subclass_pairs, score_subclasses
from skysift.analysis.training_overlap import describe_unchecked_rows
from skysift.analysis.validation.ground_truth import GroundTruth
from skysift.analysis.validation.labelled_rows import VALUE_PREFIX, LabelledRows, get_class_values, get_encoder_inputs
from skysift.analysis.validation.metrics import (
    EXTINCTION_EDGES,
    LATITUDE_EDGES,
    Assessment,
    Bin,
    compute_assessment,
    compute_magnitude_edges,
    find_bins,
)
from skysift.analysis.validation.score_counts import LabelledSample, ScoreCounter, ScoreCounts
from skysift.execution.pool import Pool
from skysift.learn.metrics import find_predicted_classes
from skysift.models.card import ScoreSummary

REDSHIFT_TITLE = "galaxy redshift"
MAX_SAMPLE_ROWS = 500_000
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_MISSING_REASONS = {
    "magnitude": "The table lacks the magnitude",
    "extinction": "No E(B−V) column or --dust map was given",
    "latitude": "The table has no positions",
}


@dataclass(frozen=True)
class ValidationData:
    """`sample` holds the scored sources or, beyond `MAX_SAMPLE_ROWS`, an even sample of them. `values` has their
    magnitudes and colours by title. `magnitude_histograms` has the classified table, then each list of labels.
    `spectra_counts` counts each list's spectra by outcome."""

    counts: ScoreCounts
    scores: Assessment
    subclass_scores: ScoreSummary | None
    reweighted: tuple[ScoreCounts, Assessment] | None
    redshifts: RedshiftValidation | None
    binned_scores: dict[str, list[Bin]]
    list_scores: dict[str, Assessment | None]
    lists_by_magnitude: dict[str, list[Bin]]
    removal_counts: dict[str, int]
    spectra_counts: dict[str, dict[str, int]]
    magnitude_title: str | None
    magnitude_histograms: dict[str, Histogram]
    sample: LabelledSample
    values: dict[str, np.ndarray]
    encoded_features: np.ndarray | None
    unchecked_count: int


@dataclass(frozen=True)
class _Partition:
    """Splits the scored sources, or those of one list, into bins of `quantity`. Without one, there is a single bin."""

    quantity: str | None = None
    list_index: int | None = None


class _Scorer:
    """Counts the stored labels in every bin of every partition. `reference` is a sample of them, which sets the
    magnitude bins, the bins' medians and the probability levels."""

    def __init__(
        self, provenance: ModelProvenance, rows: LabelledRows, list_count: int, reference: pl.DataFrame
    ) -> None:
        self.classes, self.rows, self.list_count, self.reference = list(provenance.classes), rows, list_count, reference
        bases = map_to_base_classes(self.classes, provenance.recipe.parents if provenance.recipe else {})
        self.orphans = [name for name, base in bases.items() if base is None]
        self.is_stellar = () if self.orphans else tuple(base == "star" for base in bases.values())
        self.edges: dict[str | None, Sequence[float]] = {None: (0, 1)}
        for quantity, edges in (("magnitude", ()), ("extinction", EXTINCTION_EDGES), ("latitude", LATITUDE_EDGES)):
            if np.isfinite(values := self._get_values(reference, quantity)[reference["is_scored"].to_numpy()]).any():
                self.edges[quantity] = edges or compute_magnitude_edges(values)
        partitions = [_Partition(quantity) for quantity in self.edges]
        for index in range(list_count) if list_count > 1 else ():
            partitions += [_Partition(quantity, index) for quantity in (None, "magnitude") if quantity in self.edges]
        indices = count()
        self.subsets = {item: [next(indices) for _ in self.edges[item.quantity][1:]] for item in partitions}
        self.counter = ScoreCounter(self.build_sample(reference), next(indices))
        can_reweight = not (rows.missing_likelihood_reason or provenance.out_of_fold)
        self.reweighted_counter = ScoreCounter(self._reweight_sample(reference), 1) if can_reweight else None

    def build_sample(self, frame: pl.DataFrame, p: np.ndarray | None = None) -> LabelledSample:
        p = get_class_values(frame, "p", len(self.classes)) if p is None else p
        return LabelledSample(
            self.classes, frame["true_class"].to_numpy(), find_predicted_classes(p), p, self.is_stellar
        )

    def _reweight_sample(self, frame: pl.DataFrame) -> LabelledSample:
        weights = get_class_values(frame, "likelihood", len(self.classes)).astype(float) + 1e-300
        weights *= self.rows.class_counts[:, None]
        return self.build_sample(frame, (weights / weights.sum(axis=0)).astype(np.float32))

    def _get_values(self, frame: pl.DataFrame, quantity: str | None) -> np.ndarray:
        if quantity == "magnitude":
            axis = self.rows.magnitude_axis
            return frame[VALUE_PREFIX + axis.title].to_numpy() if axis else np.full(frame.height, np.nan, np.float32)
        if quantity is None:
            return np.zeros(frame.height, np.float32)
        return frame["ebv"].to_numpy() if quantity == "extinction" else np.abs(frame["glat"].to_numpy())

    def _find_subsets(self, frame: pl.DataFrame, partition: _Partition) -> np.ndarray:
        bins = find_bins(self._get_values(frame, partition.quantity), self.edges[partition.quantity])
        is_member = frame["is_scored"]
        if partition.list_index is not None:
            is_member = frame["is_listed"] & (frame["list_index"] == partition.list_index)
        return np.where(is_member.to_numpy() & (bins >= 0), bins + np.int16(self.subsets[partition][0]), np.int16(-1))

    def count_block(self, start: int) -> tuple[np.ndarray, np.ndarray, int]:
        """Add a block to the counters. Return its subclass pairs, each list's magnitudes, and its unchecked rows."""
        frame, axis = self.rows.load_block(start), self.rows.magnitude_axis
        subsets = np.stack([self._find_subsets(frame, partition) for partition in self.subsets])
        self.counter.add_rows(self.build_sample(frame), subsets)
        if self.reweighted_counter:
            self.reweighted_counter.add_rows(self._reweight_sample(frame), subsets[:1])
        lists = np.where(frame["is_listed"].to_numpy(), frame["list_index"].to_numpy(), -1).astype(np.int8)
        histograms = (
            axis.count_values(self._get_values(frame, "magnitude"), lists, self.list_count) if axis else lists[:0]
        )
        scored = frame.select("true_class", "true_subclass", "subclass", "is_checked").filter(frame["is_scored"])
        # A correction to another class removes the label's subclass.
        is_star = (np.array(self.classes) == "star")[scored["true_class"].to_numpy()]
        pairs = count_subclass_pairs(scored["true_subclass"].to_numpy() * is_star, scored["subclass"].to_numpy())
        return pairs, histograms, int((~scored["is_checked"]).sum())

    def score_bins(self, partition: _Partition) -> list[Bin]:
        values, subsets = (
            self._get_values(self.reference, partition.quantity),
            self._find_subsets(self.reference, partition),
        )
        bins = []
        for subset, (low, high) in zip(self.subsets[partition], pairwise(self.edges[partition.quantity]), strict=True):
            counts, members = self.counter.get_counts(subset), values[subsets == subset]
            # A bin may be too sparse to appear in the reference sample.
            median = float(np.median(members)) if len(members) else (low + min(high, 2 * low + 1)) / 2
            scores = compute_assessment(counts) if counts.confusion.any() else None
            bins.append(Bin(low, high, median if scores else None, scores))
        return bins


def _load_samples(rows: LabelledRows, pool: Pool) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """Return about `MAX_SAMPLE_ROWS` of the labels at most, and as many of the scored ones that have a redshift."""
    rank = (pl.col("row_index") * _GOLDEN_RATIO) % 1
    is_sampled = rank * rows.class_counts.sum() < MAX_SAMPLE_ROWS
    has_redshift = pl.col("true_redshift").is_not_null() & pl.col("is_scored")
    has_estimates = EVALUATED_COLUMNS[0] in rows.schema

    def sample_block(start: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        frame = rows.load_block(start)
        return frame.filter(is_sampled), frame.filter(
            has_redshift & (rank * rows.redshift_count < MAX_SAMPLE_ROWS) if has_estimates else False
        )

    samples, redshift_samples = zip(
        *pool.map_tasks(sample_block, rows.blocks, "Sampling", len(rows.blocks)), strict=True
    )
    return pl.concat(samples, rechunk=True), pl.concat(redshift_samples) if has_estimates else None


def compute_validation_data(
    provenance: ModelProvenance, truth: GroundTruth, rows: LabelledRows, removed: dict[str, int], pool: Pool
) -> tuple[ValidationData, list[str]]:
    """Return the scores, and notes on those that cannot be computed."""
    reference, redshift_sample = _load_samples(rows, pool)
    scorer, axis, model = (
        _Scorer(provenance, rows, len(truth.list_names), reference),
        rows.magnitude_axis,
        provenance.model,
    )
    results = pool.map_tasks(scorer.count_block, rows.blocks, "Scoring", len(rows.blocks))
    subclass_pairs, list_histograms, unchecked_count = (np.sum(items, axis=0) for items in zip(*results, strict=True))
    partitions = pool.map_tasks(scorer.score_bins, scorer.subsets, "Scoring bins", len(scorer.subsets))
    bins = dict(zip(scorer.subsets, list(partitions), strict=True))
    scores = bins[_Partition()][0].scores
    assert scores

    notes = [describe_unchecked_rows(provenance, int(unchecked_count))] if unchecked_count else []
    if scorer.orphans:
        notes.append(
            f"There are no scores of star against extragalactic: {describe_missing_parent(scorer.orphans[0])}."
        )
    notes += [
        f"{reason}, so there are no scores by {name}."
        for name, reason in _MISSING_REASONS.items()
        if name not in scorer.edges
    ]
    reweighted = None
    if scores.two_class.has_every_class and not provenance.out_of_fold:
        if scorer.reweighted_counter:
            counts = scorer.reweighted_counter.get_counts(0)
            reweighted = counts, compute_assessment(counts)
        else:
            notes.append(f"There are no scores under the sample's own priors, since {rows.missing_likelihood_reason}.")
    redshifts = None
    if redshift_sample is not None:
        redshifts, redshift_notes = validate_redshifts(scorer.classes, redshift_sample)
        notes += redshift_notes
        if rows.redshift_count > MAX_SAMPLE_ROWS:
            notes.append(f"The redshifts are scored on an even sample of {redshift_sample.height:,} sources.")

    list_scores, lists_by_magnitude = {}, {}
    histograms = {"classified table": (axis.edges, rows.classified_histogram)} if axis else {}
    for index, name in enumerate(truth.list_names):
        list_scores[name] = bins.get(_Partition(None, index), bins[_Partition()])[0].scores
        if axis and "magnitude" in scorer.edges and list_scores[name]:
            histograms["scored sources" if truth.label_column else name] = axis.edges, list_histograms[index]
            if (partition := _Partition("magnitude", index)) in bins:
                lists_by_magnitude[name] = bins[partition]

    sample = reference.filter("is_scored")
    values = {
        name.removeprefix(VALUE_PREFIX): sample[name].to_numpy()
        for name in sample.columns
        if name.startswith(VALUE_PREFIX)
    }
    values[REDSHIFT_TITLE] = sample.select(pl.when("is_galaxy").then("true_redshift")).to_series().to_numpy()
    features, encoded = get_encoder_inputs(provenance), None
    if model and features and features.keys() <= values.keys():
        encoded = model.pipeline.encode_features(np.array([values[name] for name in features]))
    return ValidationData(
        counts=scorer.counter.get_counts(0),
        scores=scores,
        subclass_scores=score_subclasses(provenance.column_mapping.table, subclass_pairs),
        reweighted=reweighted,
        redshifts=redshifts,
        binned_scores={name: bins[_Partition(name)] for name in scorer.edges if name},
        list_scores=list_scores,
        lists_by_magnitude=lists_by_magnitude,
        removal_counts=removed,
        spectra_counts={name: summary.outcome_counts for name, summary in truth.list_summaries.items()},
        magnitude_title=axis.title if axis else None,
        magnitude_histograms=histograms,
        sample=scorer.build_sample(sample),
        values=values,
        encoded_features=encoded,
        unchecked_count=int(unchecked_count),
    ), notes
