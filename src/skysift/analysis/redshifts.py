"""Reads the photometric redshifts of a classified table: to score them, or to export their quantiles for qp."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl

from skysift.analysis.provenance import ModelProvenance
from skysift.config import sql
from skysift.config.output_columns import (
    QUANTILE_COUNT_RANGE,
    QUANTILE_PATTERN,
    REDSHIFT_COLUMNS,
    list_quantile_columns,
)
from skysift.errors import SkysiftError
from skysift.learn.redshift_metrics import RedshiftScores, compute_redshift_scores, evaluate_predictions
from skysift.models.classification import build_classifier
from skysift.models.predictor import PartClassifier
from skysift.preprocessing.quantity_reader import QuantityReader, build_reader
from skysift.tables.fits.writer import write_fits_tables
from skysift.tables.publishing import Destination, write_atomically
from skysift.tables.table import Header, Part, Table

EVALUATED_COLUMNS = (*REDSHIFT_COLUMNS, "pit", "cde_loss")
_RECOMPUTED_QUANTILE_COUNT = 41
_MIN_ODDS = 0.9


@dataclass(frozen=True)
class RedshiftValidation:
    """`samples` holds z_spec and z_phot (2, rows) by true class. `scores` has those classes, `all`, and the rows
    with high odds. `missing_count` sources have a z_spec but no z_phot."""

    scores: dict[str, RedshiftScores]
    samples: dict[str, np.ndarray]
    missing_count: int


def find_quantile_columns(table: Table) -> list[str]:
    """Return the columns of `--redshift-quantiles`, if all of them are present."""
    names = [name for name in table.columns if QUANTILE_PATTERN.fullmatch(name)]
    return names if len(names) >= QUANTILE_COUNT_RANGE[0] and names == list_quantile_columns(len(names)) else []


def write_qp_file(table: Table, destination: Destination) -> None:
    """Write the rows that have a redshift in qp's `quant` format. `ancil` holds their zero-based row indices."""
    names = find_quantile_columns(table)
    values = {"pdf_name": "quant", "pdf_version": 0, "pdf_constructor_name": "piecewise_linear", "ensure_extent": False}
    meta = pl.DataFrame([values]).with_columns(quants=np.linspace(0, 1, len(names))[None])

    def iter_frames(columns: list[str], *expressions: pl.Expr) -> Iterator[pl.DataFrame]:
        for part in table.iter_indexed_parts():
            frame = part.load_columns(columns).cast(pl.Float32).with_columns(row=part.start + np.arange(part.row_count))
            yield frame.filter(pl.col(columns[0]).is_not_nan()).select(expressions)

    frames = {
        "meta": iter([meta]),
        "data": iter_frames(names, pl.concat_arr(names).alias("locs")),
        "ancil": iter_frames(["z_phot"], pl.col("row"), pl.col("z_phot").alias("zmode")),
    }
    with write_atomically(destination) as path:
        first_frames = ((name, next(others), others) for name, others in frames.items())
        write_fits_tables(
            path, ((name, Header(first.schema), chain([first], others)) for name, first, others in first_frames)
        )


def _build_redshift_classifier(provenance: ModelProvenance) -> PartClassifier | None:
    """The classes' probabilities are read from the table, so this classifier applies no priors."""
    model, priors = provenance.model, provenance.priors
    if not (model and model.redshift_model and priors) or provenance.out_of_fold:
        return None
    try:
        return build_classifier(model, provenance.column_mapping, provenance.options, "as-given", [], priors.kind, 0)
    except SkysiftError:
        return None


@dataclass(frozen=True)
class RedshiftEvaluator:
    """Compares the redshifts of a table's rows with true ones. With `classifier`, it recomputes the distributions."""

    reader: QuantityReader
    classifier: PartClassifier | None

    @property
    def columns(self) -> list[str]:
        return [*self.reader.columns, *(self.classifier.bound_recipe.reader.columns if self.classifier else ())]

    def evaluate_rows(
        self, part: Part, offsets: np.ndarray, z_spec: np.ndarray, probabilities: np.ndarray
    ) -> np.ndarray:
        """Return the `EVALUATED_COLUMNS` of the rows `offsets`, which are NaN where `z_spec` is."""
        evaluated = np.full((len(EVALUATED_COLUMNS), len(offsets)), np.nan, np.float32)
        if not len(indices := np.flatnonzero(~np.isnan(z_spec))):
            return evaluated
        values = self.reader.read_part(part)[offsets[indices]].cast(pl.Float32).to_numpy().T
        if self.classifier and self.classifier.redshift_model:
            recomputed = self.classifier.redshift_model.predict(
                self.classifier.compute_features(part, offsets[indices])[1],
                probabilities.take(indices, axis=1),
                ~np.isnan(values[0]),
                _RECOMPUTED_QUANTILE_COUNT,
            )
            # They differ if the table has lost an input column.
            if np.allclose(recomputed[1:3], values[1:3], atol=2e-3, equal_nan=True):
                values = np.vstack([values[:4], recomputed[4:]])
        evaluated[:, indices] = evaluate_predictions(z_spec[indices], values)
        return evaluated


def build_redshift_evaluator(provenance: ModelProvenance) -> RedshiftEvaluator | None:
    mapping = provenance.column_mapping
    if not mapping.has_quantity(REDSHIFT_COLUMNS[0]):
        return None
    names = [*REDSHIFT_COLUMNS, *find_quantile_columns(mapping.table)]
    reader = build_reader(mapping, (), names, expressions=list(map(sql.parse_expression, names)))
    return RedshiftEvaluator(reader, _build_redshift_classifier(provenance))


def validate_redshifts(class_names: Sequence[str], labels: pl.DataFrame) -> tuple[RedshiftValidation | None, list[str]]:
    """`labels` has `true_class`, `true_redshift` and the `EVALUATED_COLUMNS`."""
    values, z_spec = labels.select(EVALUATED_COLUMNS).to_numpy().T, labels["true_redshift"].to_numpy()
    has_estimate, classes = values[0] >= 0, labels["true_class"].to_numpy()
    if not has_estimate.any():
        return None, ["No source has both z_phot and a true redshift, so there are no scores of redshifts."]
    masks = {name: has_estimate & (classes == index) for index, name in enumerate(class_names)}
    samples = {name: np.stack([z_spec[mask], values[0, mask]]) for name, mask in masks.items() if mask.any()}
    masks |= {"all": has_estimate, f"z_phot_odds > {_MIN_ODDS}": has_estimate & (values[3] > _MIN_ODDS)}
    scores = {
        name: compute_redshift_scores(z_spec[mask], values[:, mask]) for name, mask in masks.items() if mask.any()
    }
    notes = []
    if scores["all"].cde_loss is None:
        notes.append(
            "The PIT and the CDE loss need each redshift's whole distribution. Classify with --redshift-quantiles, or "
            "keep the model's input columns and give --model."
        )
    return RedshiftValidation(scores, samples, int((~has_estimate).sum())), notes
