"""Finds the rows that describe one source, in a table whose positions may not fit in memory."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from skysift.execution import shuffle
from skysift.execution.pool import Pool
from skysift.sky.duplicates import (
    NO_KEY,
    SAME_COUNTERPART_ARCSEC,
    find_usable_positions,
    group_duplicate_rows,
    label_components,
)
from skysift.sorting import sort_keys
from skysift.tables.arrays import to_float_array
from skysift.tables.table import take_rows

BUCKET_ROWS = 1_000_000
COUNTERPART_COLUMN = "counterpart"
"""If the rows have this column, it holds the `counterparts` of `group_duplicate_rows`."""
_STRIP_DEG = 0.06


class DuplicateSearch:
    """Assigns narrow strips of declination to buckets in rotation, so that they are equally full on any footprint. A
    row near its strip's upper edge is also in the next bucket. A row is stored under each of its identifiers too, in a
    second set of buckets or, without a position, in a third. Each row has `row_index`, `ra`, `dec` and the columns of
    `extra_schema`."""

    def __init__(
        self, store: shuffle.ShuffleStore, max_row_count: int, extra_schema: Mapping[str, pl.DataType]
    ) -> None:
        self.store, self.bucket_count = store, max_row_count // BUCKET_ROWS + 1
        self.columns = ["row_index", *extra_schema]
        position_schema = {"ra": pl.Float64(), "dec": pl.Float64(), "key": pl.Int64()}
        self.schema = pl.Schema({"row_index": pl.Int64(), **extra_schema, **position_schema})

    def write_block(self, rows: pl.DataFrame, identifier_keys: Sequence[np.ndarray] = ()) -> shuffle.SortedBlock:
        ra, dec = (to_float_array(rows[name]) for name in ("ra", "dec"))
        has_position = find_usable_positions(ra, dec)
        placed = np.flatnonzero(has_position)
        offsets = (dec[placed] + 90.0) / _STRIP_DEG
        strips = offsets.astype(np.int32)
        near_edge = np.flatnonzero(offsets - strips > 1 - 1.01 * SAME_COUNTERPART_ARCSEC / 3600 / _STRIP_DEG)
        near_edge = near_edge if self.bucket_count > 1 else near_edge[:0]
        indices, buckets = [placed, placed[near_edge]], [strips, strips[near_edge] + 1]
        keys = [np.full(sum(map(len, indices)), NO_KEY)]
        buckets = [values % self.bucket_count for values in buckets]
        for index, values in enumerate(identifier_keys):
            indices.append(np.flatnonzero(values != NO_KEY))
            # Equal values of different columns get different keys.
            keys.append(values[indices[-1]] ^ (index << 48))
            buckets.append(keys[-1] % self.bucket_count + self.bucket_count * (2 - has_position[indices[-1]]))
        order, bucket_offsets = sort_keys(np.concatenate(buckets))
        frame = take_rows(rows.select(*self.columns, "ra", "dec"), np.concatenate(indices).take(order))
        frame = frame.with_columns(key=np.concatenate(keys).take(order)).cast(self.schema)
        return self.store.write_sorted_block(frame, bucket_offsets)

    def collect_duplicates(self, blocks: Sequence[shuffle.SortedBlock], pool: Pool) -> pl.DataFrame:
        """Delete `blocks`. Return the sorted rows of the sources that have several, with a `source` number."""

        def find_links(bucket: int) -> pl.DataFrame:
            strips, placed, unplaced = (
                shuffle.get_key_ranges(blocks, key, key)
                for key in range(bucket, 3 * self.bucket_count, self.bucket_count)
            )
            frame = shuffle.load_ranges([*strips, *(placed if unplaced else ()), *unplaced], self.schema)
            ra, dec = (to_float_array(frame[name]) for name in ("ra", "dec"))
            counterparts = frame[COUNTERPART_COLUMN].to_numpy() if COUNTERPART_COLUMN in self.schema else None
            first_indices = group_duplicate_rows(ra, dec, [frame["key"].to_numpy()], counterparts, workers=1)
            shared = np.flatnonzero(np.bincount(first_indices)[first_indices] > 1)
            return frame.select(self.columns)[shared].with_columns(first=frame["row_index"][first_indices[shared]])

        links = pl.concat(pool.map_tasks(find_links, range(self.bucket_count), "Finding repeats", self.bucket_count))
        shuffle.delete_blocks(blocks)
        rows, indices = np.unique(links.select("row_index", "first").to_numpy().T, return_inverse=True)
        left, right = indices.reshape(2, -1)
        duplicates = links.drop("first").with_columns(source=label_components(len(rows), left, right)[left])
        # A row may have been linked only to its own copies.
        return duplicates.unique().filter(pl.len().over("source") > 1).sort(self.columns)
