"""Reads class labels, and the column that marks simulated rows."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from skysift.config.output_columns import CLASS_COLUMN
from skysift.errors import SkysiftError, format_suggestion
from skysift.preprocessing.column_mapping import ColumnMapping, find_column
from skysift.preprocessing.conversion import parse_numbers
from skysift.tables.table import Table

MAX_REDSHIFT = 8
"""A value above this in a column named z is a magnitude, not a redshift."""
SIMULATED_COLUMN = "simulated"
REDSHIFT = "redshift"
"""The quantity that `--column` uses for a true redshift."""
REDSHIFT_NAMES = ("spec_z", "z_spec", "zspec", "specz", REDSHIFT, "z")
_NULL_LABELS = ("", "null", "none", "nan", "--")


def map_labels_to_indices(classes: Mapping[str, tuple[str, ...]]) -> dict[str, int]:
    """Return the class index of each class name, and of each label that `classes` lists for it."""
    return {label: index for index, (name, labels) in enumerate(classes.items()) for label in (name, *labels)}


def encode_labels(labels: pl.Series, classes: Mapping[str, tuple[str, ...]]) -> np.ndarray:
    """Return each label's class index, or −1 for an empty label. An unknown label raises `SkysiftError`."""
    class_indices = map_labels_to_indices(classes)
    if labels.dtype.is_float():
        labels = labels.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    texts = labels.cast(pl.String).fill_null("")
    codes = {}
    for text in texts.unique().sort():
        key = text.strip().lower()
        if key not in class_indices and key not in _NULL_LABELS:
            raise SkysiftError(
                f"the column '{labels.name}' holds the unknown label {text[:40]!r}."
                f"{format_suggestion(key, class_indices)} Known labels are {', '.join(class_indices)}. "
                "Correct it, empty it, or add it to the recipe's `classes`."
            )
        codes[text] = class_indices.get(key, -1)
    return texts.replace_strict(codes, return_dtype=pl.Int8).to_numpy() if codes else np.empty(0, np.int8)


def find_label_column(table: Table, name: str, alternative: str) -> str:
    """Return the column of true classes. `alternative` completes the error message's "or …"."""
    suggestion = f"Name the column of true classes with --label, or {alternative}."
    if name.strip().lower() == CLASS_COLUMN:
        raise SkysiftError(f"{table.name}: '{name}' holds a model's answers, not the truth. {suggestion}")
    try:
        return find_column(table, name)
    except SkysiftError:
        hint = format_suggestion(name, [column for column in table.columns if not column.startswith(CLASS_COLUMN)])
        raise SkysiftError(f"{table.name} has no column '{name}'.{hint} {suggestion}") from None


def find_redshift_column(column_mapping: ColumnMapping, names: Iterable[str] = REDSHIFT_NAMES) -> str | None:
    """Return the column that `--column redshift=NAME` names, or the first of `names` that is no survey's band."""
    specified, schema = column_mapping.candidates.get(REDSHIFT), column_mapping.table.schema
    if specified and len(specified) == 1:
        return specified[0]
    bands = {
        name for key, columns in column_mapping.candidates.items() if key in column_mapping.specs for name in columns
    }
    columns = (column for name in names for column in column_mapping.get_candidates(name))
    return next((column for column in columns if column not in bands and schema[column].is_numeric()), None)


def parse_redshifts(values: pl.Series) -> pl.Series:
    """A sentinel, a star's velocity or a magnitude in a column named z becomes null."""
    redshifts = parse_numbers(values, ()).cast(pl.Float32)
    return redshifts.set(~redshifts.is_between(0, MAX_REDSHIFT, closed="none").fill_null(False), None)


def has_simulated_value(values: pl.Series) -> bool:
    """Return whether any of `values` is true, however the file format spells that."""
    return bool(values.cast(pl.String).is_in(["true", "True", "1"]).any())


def has_simulated_rows(column_mapping: ColumnMapping) -> bool:
    """`open_catalogue` sets this from the `simulated` column, so that it survives the loss of that column."""
    return column_mapping.table.header.metadata.simulated
