"""Reads and scores `pred_subclass`, the kind of a source that is called a star."""

from collections import Counter

import numpy as np
import polars as pl

from skysift.config.output_columns import SUBCLASS_COLUMN, SUBCLASSES
from skysift.learn.metrics import Scores, compute_scores
from skysift.models.card import ScoreSummary, summarise_scores
from skysift.tables.table import Part, Table

_SCORED_CLASSES = ("other", *SUBCLASSES)


def encode_subclasses(labels: pl.Series) -> np.ndarray:
    """Return each label's index in `SUBCLASSES` plus 1, or 0 for any other label."""
    texts = labels.cast(pl.String)
    keys = {text: text.strip().lower().replace(" ", "_") for text in texts.drop_nulls().unique()}
    codes = {text: _SCORED_CLASSES.index(key) for text, key in keys.items() if key in SUBCLASSES}
    return (
        texts.replace_strict(codes, default=0, return_dtype=pl.Int8).to_numpy() if codes else np.zeros(len(texts), "i1")
    )


def list_subclass_columns(table: Table) -> list[str]:
    return [SUBCLASS_COLUMN] if SUBCLASS_COLUMN in table.schema else []


def load_subclasses(table: Table, part: Part) -> np.ndarray:
    """Return `encode_subclasses` of the predictions. They are all 0 if `table` has none."""
    if SUBCLASS_COLUMN not in table.schema:
        return np.zeros(part.row_count, np.int8)
    return encode_subclasses(part.load_columns([SUBCLASS_COLUMN]).to_series())


def count_subclasses(table: Table, part: Part) -> Counter[str]:
    codes = load_subclasses(table, part)
    return Counter({name: int(np.count_nonzero(codes == code)) for code, name in enumerate(SUBCLASSES, 1)})


def count_subclass_pairs(true_codes: np.ndarray, predicted_codes: np.ndarray) -> np.ndarray:
    return compute_scores(true_codes, predicted_codes, len(_SCORED_CLASSES)).confusion


def score_subclasses(table: Table, confusion: np.ndarray) -> ScoreSummary | None:
    """Score `count_subclass_pairs`. Return None unless the table has predictions and the labels name a subclass."""
    if SUBCLASS_COLUMN not in table.schema or not confusion[1:].any():
        return None
    # A subclass that the labels lack counts as `other`, since they cannot test it.
    codes = np.union1d(0, np.flatnonzero(confusion.sum(axis=1)))
    merged = confusion[np.ix_(codes, codes)]
    merged[:, 0] += confusion[codes].sum(axis=1) - merged.sum(axis=1)
    return summarise_scores(Scores(merged, int(merged.sum())), [_SCORED_CLASSES[code] for code in codes])
