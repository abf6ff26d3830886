"""Aligns the rows of two classified tables, and compares their classes with paired statistics."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skysift.analysis.provenance import ModelProvenance
from skysift.analysis.sample_definitions import map_to_base_classes
from skysift.analysis.training_overlap import find_training_rows
from skysift.config import sql
from skysift.config.output_columns import FLAGS_COLUMN, get_probability_column
from skysift.errors import SkysiftError
from skysift.execution.pool import Pool, load_rows
from skysift.formatting import format_priors
from skysift.learn.metrics import Scores, find_predicted_classes
from skysift.models.card import ScoreSummary, summarise_scores
from skysift.models.identifiers import compute_identifier_keys, find_identifier_columns
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.preprocessing.features import evaluate_expressions
from skysift.preprocessing.labels import encode_labels
from skysift.preprocessing.quantity_reader import POSITION, QuantityReader, build_reader
from skysift.sky.matching import Points, find_pairs
from skysift.tables.arrays import cast_to_float, to_float_array
from skysift.tables.table import Part, wrap_read_errors
from skysift.threads import map_threaded, split_range

_Z_95 = 1.959964
_MAX_PRIOR_DIFFERENCE = 0.02
_MAX_IDENTICAL_SOURCE_DEG = 10 / 3600
_MAX_CONFLICT_FRACTION = 0.1
_SPAN_ROWS = 500_000
NO_CLASS = "no class"
CLASS_COLUMNS = ("first_class", "second_class", "class")


@dataclass(frozen=True)
class PairedScores:
    """On the labelled rows that both tables classify. `error_difference` is the second's error rate minus the first's,
    with a 95% interval (Agresti & Min 2005). `mcnemar_p` is the exact two-sided test that they are equal."""

    rows: int
    first: ScoreSummary
    second: ScoreSummary
    only_first_wrong: int
    only_second_wrong: int
    error_difference: float
    error_difference_interval: tuple[float, float]
    mcnemar_p: float


def check_equal_priors(provenances: list[ModelProvenance], parents: list[list[str]]) -> None:
    """`parents` holds each table's classes under the names by which they are compared."""
    first, second = (provenance.priors for provenance in provenances)
    if not (first and second):
        return
    differences: Counter[str] = Counter()
    for sign, priors, provenance, names in zip((1, -1), (first, second), provenances, parents, strict=True):
        for class_name, name in zip(provenance.classes, names, strict=True):
            differences[name] += sign * priors.fractions.get(class_name, 0)  # type: ignore[assignment]
    if max(map(abs, differences.values())) > _MAX_PRIOR_DIFFERENCE or "mixed" in (first.kind, second.kind):
        texts = (
            f"{item.table_name} has {format_priors(priors.to_dict()).partition(':')[0]}"
            for item, priors in zip(provenances, (first, second), strict=True)
        )
        raise SkysiftError(
            f"The priors differ, and would account for the changes: {', and '.join(texts)}. Classify both "
            f"with the same --priors."
        )


def merge_classes(provenances: list[ModelProvenance]) -> list[list[str]]:
    """Return each table's classes under names that both have, such as extragalactic for a galaxy."""
    names = [list(provenance.classes) for provenance in provenances]
    if set(names[0]) != set(names[1]):
        bases = (map_to_base_classes(item.classes, item.recipe.parents if item.recipe else {}) for item in provenances)
        names = [[base or name for name, base in mapping.items()] for mapping in bases]
    if set(names[0]) != set(names[1]):
        names = [["extragalactic" if name in ("galaxy", "quasar") else name for name in side] for side in names]
    if set(names[0]) != set(names[1]):
        raise SkysiftError(
            f"The tables' classes differ: {', '.join(names[0])} and {', '.join(names[1])}. Give added classes "
            f"`[parents]`."
        )
    return names


def load_compared_rows(
    provenance: ModelProvenance, class_indices: list[int], key_column: str | None, label_column: str | None, pool: Pool
) -> pl.DataFrame:
    """Return `predicted` and `label` as `class_indices` or −1, `is_training`, `is_checked`, `key`, and `dec` as a
    float32. The full positions would double the memory, so `load_positions` reads those that are needed."""
    mapping, columns = provenance.column_mapping, list(map(get_probability_column, provenance.classes))
    reader = _build_reader(mapping, columns, [FLAGS_COLUMN])
    identifiers, merged = find_identifier_columns(mapping.table.schema), np.array([*class_indices, -1], np.int8)
    identifiers = identifiers if provenance.model and provenance.model.card.identifiers else []

    def read_part(part: Part) -> pl.DataFrame:
        frame = part.load_columns(
            list(dict.fromkeys([*reader.columns, *identifiers, *filter(None, (key_column, label_column))]))
        )
        rows, p = reader.read_frame(frame), np.zeros((max(class_indices) + 1, part.row_count), np.float32)
        for index, values in zip(
            class_indices, evaluate_expressions(rows, {name: name for name in columns}), strict=True
        ):
            p[index] += values
        with wrap_read_errors(mapping.table.name):
            labels = (
                encode_labels(frame[label_column], provenance.classes) if label_column else np.full(part.row_count, -1)
            )
        rows = rows.select(
            pl.col(POSITION).cast(pl.Float64), flags=pl.col(FLAGS_COLUMN).cast(pl.Int64, strict=False).fill_null(0)
        )
        is_training, is_checked = find_training_rows(
            provenance, rows, {name: compute_identifier_keys(frame[name]) for name in identifiers}
        )
        predicted = np.where(np.isnan(p.sum(axis=0)), -1, find_predicted_classes(p).astype(np.int8))
        rows = pl.DataFrame([cast_to_float(rows["dec"])]).with_columns(
            predicted=predicted, label=merged[labels], is_training=is_training, is_checked=is_checked
        )
        return rows.with_columns(key=frame[key_column]) if key_column else rows

    return pl.concat(pool.map_parts(read_part, mapping.table, "Reading"), rechunk=True)


def _build_reader(mapping: ColumnMapping, required: list[str], optional: list[str]) -> QuantityReader:
    return build_reader(
        replace(mapping, ambiguous_positions=()),
        [*required, *(POSITION if mapping.positions else ())],
        [*optional, *POSITION],
        expressions=list(map(sql.parse_expression, required)),
    )


def load_positions(mapping: ColumnMapping, row_indices: np.ndarray, pool: Pool) -> pl.DataFrame:
    """Return `ra` and `dec` of the sorted `row_indices`. They are null if the table has no positions."""
    reader = _build_reader(mapping, [], [])
    rows = load_rows(mapping.table, row_indices, reader.columns, pool) if reader.columns else None
    return reader.read_frame(pl.DataFrame(height=len(row_indices)) if rows is None else rows).cast(pl.Float64)


def align_by_key(first: pl.DataFrame, second: pl.DataFrame) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the indices of the common rows, or None if a key is repeated."""
    keys = [rows["key"] for rows in (first, second)]
    if keys[0].dtype != keys[1].dtype:
        keys = [key.cast(pl.String) for key in keys]
    is_same_list = keys[0].equals(keys[1])
    if any(map(_has_repeats, keys[:1] if is_same_list else keys)):
        return None
    if is_same_list and not keys[0].has_nulls():
        return align_by_order(first)
    left, right = (key.to_frame().with_row_index(name) for key, name in zip(keys, ("left", "right"), strict=True))
    pairs = left.join(right, on="key", maintain_order="left")
    return pairs["left"].to_numpy(), pairs["right"].to_numpy()


def _has_repeats(key: pl.Series) -> bool:
    """Sorting the hashes needs a fraction of a hash table's memory."""
    key = key.drop_nulls()
    hashes = key.hash().to_numpy(writable=True)
    hashes.sort()
    repeated = pl.Series(hashes[1:][hashes[1:] == hashes[:-1]])
    return bool(len(repeated)) and key.filter(key.hash().is_in(repeated.implode())).is_duplicated().any()


def align_by_order(first: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    indices = np.arange(first.height, dtype=np.uint32)
    return indices, indices


def align_by_position(mappings: list[ColumnMapping], radius_arcsec: float, pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    left, right = (
        Points(*map(to_float_array, load_positions(mapping, np.arange(mapping.table.row_count), pool)))
        for mapping in mappings
    )
    pairs = find_pairs(left, right, radius_arcsec, "mutual", pool.worker_count)
    return pairs.left, pairs.right


@dataclass(frozen=True)
class Outcomes:
    """`counts` has `row_count` for each distinct `first_class`, `second_class`, `class`, `has_conflict`, `is_training`
    and `is_checked`. `changed` has the three classes, `first_row` and `second_row` of the rows whose class differs.
    `moved_fraction` is the fraction of the aligned rows whose positions are those of different sources."""

    counts: pl.DataFrame
    changed: pl.DataFrame
    moved_fraction: float

    @property
    def has_other_positions(self) -> bool:
        return self.moved_fraction > 0.5

    @property
    def has_other_labels(self) -> bool:
        """Whether more labels conflict than two surveys' spectra of the same sources would."""
        conflict_count, labelled_count = (
            int(self.counts.filter(condition)["row_count"].sum())
            for condition in ("has_conflict", pl.col("class") >= 0)
        )
        return conflict_count > max(_MAX_CONFLICT_FRACTION * labelled_count, 1)


def count_outcomes(sides: list[pl.DataFrame], indices: tuple[np.ndarray, np.ndarray], pool: Pool) -> Outcomes:
    sides = [rows.drop("key", strict=False) for rows in sides]

    def count_span(span: slice) -> tuple[pl.DataFrame, pl.DataFrame, int, int]:
        first, second = (rows[side[span]] for rows, side in zip(sides, indices, strict=True))
        labels = first["label"].to_numpy(), second["label"].to_numpy()
        classes = dict(zip(CLASS_COLUMNS, (first["predicted"], second["predicted"], np.maximum(*labels)), strict=True))
        outcomes = pl.DataFrame(classes).with_columns(
            has_conflict=(labels[0] != labels[1]) & (np.minimum(*labels) >= 0),
            is_training=first["is_training"] | second["is_training"],
            is_checked=first["is_checked"] & second["is_checked"],
        )
        rows = pl.DataFrame({"first_row": indices[0][span], "second_row": indices[1][span], **classes})
        return (
            outcomes.group_by(pl.all()).agg(row_count=pl.len().cast(pl.Int64)),
            rows.filter(first["predicted"] != second["predicted"]),
            int(((first["dec"] - second["dec"]).abs() > _MAX_IDENTICAL_SOURCE_DEG).sum()),
            first["dec"].count(),
        )

    results = map_threaded(count_span, split_range(len(indices[0]), _SPAN_ROWS), pool.worker_count)
    counts, changed, moved_counts, position_counts = zip(*results, strict=True)
    totals = pl.concat(counts).group_by(pl.exclude("row_count")).sum()
    return Outcomes(totals, pl.concat(changed), sum(moved_counts) / max(sum(position_counts), 1))


def sum_confusion(counts: pl.DataFrame, row_column: str, column_column: str, class_count: int) -> np.ndarray:
    """Sum `row_count` by two class columns of `Outcomes.counts`. The index −1 is the last class."""
    confusion = np.zeros((class_count, class_count), np.int64)
    np.add.at(
        confusion, (counts[row_column].to_numpy(), counts[column_column].to_numpy()), counts["row_count"].to_numpy()
    )
    return confusion


def select_scored_outcomes(counts: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, int]]:
    """Return the outcomes that are scored, and the row counts of the others by their first reason."""
    rules = {
        "no label": pl.col("class") >= 0,
        "conflicting labels": ~pl.col("has_conflict"),
        "in a training set": ~pl.col("is_training"),
        "not classified by both": pl.min_horizontal("first_class", "second_class") >= 0,
    }
    removed = {}
    for reason, rule in rules.items():
        counts, removed[reason] = counts.filter(rule), int(counts.filter(~rule)["row_count"].sum())
    return counts, removed


def describe_changed_rows(
    changed: pl.DataFrame, mapping: ColumnMapping, keys: pl.Series | None, classes: list[str], pool: Pool
) -> pl.DataFrame:
    """Add the first table's `keys` and positions to `Outcomes.changed`, number its rows from 1 and name its classes."""
    row_indices, names = changed["first_row"].to_numpy(), pl.Series([*classes, None])
    identifiers = [] if keys is None or keys.name in POSITION else [keys.gather(row_indices)]
    return pl.DataFrame(
        [
            *identifiers,
            *load_positions(mapping, row_indices, pool),
            *(changed[name].cast(pl.Int64) + 1 for name in ("first_row", "second_row")),
            *(names.gather(changed[name].to_numpy() % len(names)).alias(name) for name in CLASS_COLUMNS),
        ]
    )


def compute_paired_scores(counts: pl.DataFrame, classes: list[str]) -> PairedScores:
    """`counts` holds the scored outcomes."""
    from scipy.special import bdtr

    row_count, is_wrong = (
        int(counts["row_count"].sum()),
        [counts[name] != counts["class"] for name in CLASS_COLUMNS[:2]],
    )
    only_first, only_second = (int(counts["row_count"].filter(a & ~b).sum()) for a, b in (is_wrong, is_wrong[::-1]))
    count, difference, changed_count = row_count + 2, only_second - only_first, only_first + only_second
    half_width = _Z_95 * np.sqrt(changed_count + 1 - difference**2 / count) / count
    first, second = (
        summarise_scores(Scores(sum_confusion(counts, "class", name, len(classes)), row_count), classes)
        for name in CLASS_COLUMNS[:2]
    )
    return PairedScores(
        row_count,
        first,
        second,
        only_first,
        only_second,
        difference / row_count,
        (max(difference / count - half_width, -1), min(difference / count + half_width, 1)),
        min(2 * float(bdtr(min(only_first, only_second), changed_count, 0.5)), 1.0),
    )
