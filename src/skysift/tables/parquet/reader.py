"""Reads a Parquet file, in parts."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from skysift.errors import SkysiftError
from skysift.tables.derived_columns import Derivation, derive_columns
from skysift.tables.in_memory import get_field_annotations, get_field_units
from skysift.tables.metadata import METADATA_KEY
from skysift.tables.parquet.large_groups import LargeGroupReader
from skysift.tables.table import Header, Part, Table, get_part_size
from skysift.threads import split_range

MAX_GROUP_BYTES = 200 << 20
_ASTROPY_KEY = b"table_meta_yaml"
_PANDAS_KEY = b"pandas"


def open_parquet(path: Path) -> Table:
    with pq.ParquetFile(path) as file:
        footer, arrow_schema = file.metadata, file.schema_arrow
    groups = list(map(footer.row_group, range(footer.num_row_groups)))
    group_sizes, is_large = (
        [group.num_rows for group in groups],
        [group.total_byte_size > MAX_GROUP_BYTES for group in groups],
    )
    key_values = footer.metadata or {}
    scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
    schema = scan.collect_schema()
    # Columns are selected by index, because Polars would interpret a name such as `*` or `^a$` as a pattern.
    indices = {name: index for index, name in enumerate(schema)}
    header = Header.parse_json(schema, get_field_units(arrow_schema), key_values.get(METADATA_KEY.encode()))
    header = replace(header, annotations=get_field_annotations(arrow_schema))

    def iter_parts() -> Iterator[Part]:
        part_size = get_part_size(len(schema))
        for start, row_count, large_index in _plan_parts(group_sizes, is_large, part_size):
            if large_index is None:
                yield Part(row_count, partial(_read_part, scan.slice(start, row_count), row_count, indices), str(path))
                continue
            reader = LargeGroupReader(path.absolute(), large_index, part_size, schema)
            for index, span in enumerate(split_range(row_count, part_size)):
                yield Part(span.stop - span.start, partial(reader.read_batch, index), str(path))

    table = Table(str(path), header, sum(group_sizes), iter_parts)
    if _ASTROPY_KEY in key_values:
        from skysift.tables.astropy_tables import apply_astropy_header

        return apply_astropy_header(table, key_values[_ASTROPY_KEY].decode())
    return _add_range_index(table, key_values[_PANDAS_KEY]) if _PANDAS_KEY in key_values else table


def _add_range_index(table: Table, pandas_json: bytes) -> Table:
    """pandas stores a RangeIndex only in the metadata. A named one becomes the first column."""
    for index in json.loads(pandas_json).get("index_columns", []):
        if isinstance(index, dict) and index.get("name") is not None and str(index["name"]) not in table.schema:
            name, values = str(index["name"]), range(index["start"], index["stop"], index["step"])
            # The metadata is stale if another library filtered the rows.
            if len(values) == table.row_count:
                header = replace(table.header, schema=pl.Schema({name: pl.Int64(), **table.schema}))
                return derive_columns(table, header, [Derivation((), (name,), partial(_slice_range, values))])
    return table


def _slice_range(values: range, part: Part) -> list[pl.Series]:
    return [pl.Series(values[part.start : part.start + part.row_count], dtype=pl.Int64)]


def _plan_parts(group_sizes: list[int], is_large: list[bool], target_size: int) -> list[tuple[int, int, int | None]]:
    """Return the start and row count of each range, and its row group's index if that is large. Other row groups are
    split only if they exceed 3 × `target_size` rows."""
    ranges: list[tuple[int, int, int | None]] = []
    start = 0
    for index, row_count in enumerate(group_sizes):
        if is_large[index] and row_count:
            ranges.append((start, row_count, index))
        elif ranges and ranges[-1][2] is None and ranges[-1][1] + row_count <= target_size:
            ranges[-1] = (ranges[-1][0], ranges[-1][1] + row_count, None)
        elif row_count:
            size = math.ceil(row_count / math.ceil(row_count / (3 * target_size)))
            ranges += [(start + span.start, span.stop - span.start, None) for span in split_range(row_count, size)]
        start += row_count
    return ranges or [(0, 0, None)]


def _read_part(scan: pl.LazyFrame, row_count: int, indices: dict[str, int], columns: list[str]) -> pl.DataFrame:
    frame = scan.select(pl.nth([indices[name] for name in columns])).collect()
    if frame.height != row_count:
        raise SkysiftError("the row count differs from the footer's. If the file is damaged, download it again.")
    return frame
