"""The columns that a model adds to a table."""

import re
from collections.abc import Iterable

import polars as pl

CLASS_COLUMN = "pred_class"
FLAGS_COLUMN = "sift_flags"
FOLD_COLUMN = "fold"
SUBCLASS_COLUMN = "pred_subclass"
SUBCLASSES = ("brown_dwarf", "yso")
"""Kinds of star. Their probabilities are parts of `p_star`."""
PARENTS_COLUMN = "sift_parents"
"""The recipe's `parents`, as in `blazar=quasar|nova=star`, in an output that cannot store the recipe."""
COUNTERPART_SCHEMA = {"p_any": pl.Float32(), "p_i": pl.Float32(), "match_flag": pl.Int16()}
"""The columns of a probabilistic match."""
REDSHIFT_COLUMNS = ("z_phot", "z_phot_lower", "z_phot_upper", "z_phot_odds")
QUANTILE_COUNT_RANGE = (3, 201)
QUANTILE_PATTERN = re.compile(r"z_phot_q\d{4}")


def list_quantile_columns(count: int) -> list[str]:
    """The levels are evenly spaced from 0 to 1, and each name ends with its level in thousandths."""
    return [f"z_phot_q{round(1000 * index / (count - 1)):04d}" for index in range(count)]


def list_redshift_columns(quantile_count: int) -> list[str]:
    return [*REDSHIFT_COLUMNS, *list_quantile_columns(quantile_count)]


def get_probability_column(class_name: str) -> str:
    return "p_xgal" if class_name == "extragalactic" else f"p_{class_name}"


def build_output_schema(classes: Iterable[str], has_subclasses: bool = False) -> dict[str, pl.DataType]:
    def build_probability_schema(names: Iterable[str]) -> dict[str, pl.DataType]:
        return dict.fromkeys(map(get_probability_column, names), pl.Float32())

    schema = {CLASS_COLUMN: pl.String(), **build_probability_schema(classes), FLAGS_COLUMN: pl.Int16()}
    return schema | {SUBCLASS_COLUMN: pl.String(), **build_probability_schema(SUBCLASSES)} if has_subclasses else schema
