"""Applies a public function to each partition of an LSDB catalogue, when that catalogue is computed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from skysift.api.support.results import Result, exclude_from_summary
from skysift.tables.table import Header

_CHECKED_ROW_COUNT = 2000


@dataclass(frozen=True, kw_only=True)
class LazyResult(Result):
    """`table` is an LSDB catalogue with the input's partitions. It has not been computed, so there are no counts."""

    partitions: int
    table: Any = exclude_from_summary()


def map_partitions(function: Callable[..., Any], catalogue: Any, options: dict[str, Any]) -> LazyResult:
    """The first rows are processed at once, to check the arguments and the magnitudes, and to find the columns."""
    first = function(catalogue.head(_CHECKED_ROW_COUNT), **options)
    # One deep or crowded partition could fail a check of the magnitudes that the catalogue passes.
    options = options | {"workers": 1} | ({"magnitudes": "as-given"} if options["magnitudes"] == "check" else {})
    meta = _convert_to_nested(first.table.iloc[:0], first.header)
    table = catalogue.map_partitions(partial(_process_partition, function, options), meta=meta)
    return LazyResult(partitions=catalogue.npartitions, table=table)


def _process_partition(function: Callable[..., Any], options: dict[str, Any], partition: Any) -> Any:
    result = function(partition, **options)
    return _convert_to_nested(result.table, result.header)


def _convert_to_nested(frame: Any, header: Header) -> Any:
    """Every partition gets the same Arrow types, whether or not it has nulls."""
    import pandas as pd
    from nested_pandas import NestedFrame

    schema = pl.DataFrame(schema=header.schema).to_arrow(compat_level=pl.CompatLevel.oldest()).schema
    dtypes = {
        field.name: pd.ArrowDtype(field.type) for field in schema if field.name in frame and not field.type.num_fields
    }
    return NestedFrame(frame).astype(dtypes)
