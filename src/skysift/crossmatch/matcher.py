"""Cross-matches two tables of any size.

1. Each part's positions are written to a shuffle store, sorted by declination. A far larger table keeps only
   those near the other's.
2. The sky is divided into bands of equal row count, so dense regions get narrow bands. Each band is matched with
   a margin that makes the result equal to an all-sky match, and its pairs are grouped by right part.
3. The matched rows of each right part are loaded, and grouped by left part.
4. Each left part is then joined to its matches, in the order of the left table.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from skysift.crossmatch.bands import (
    SEPARATION,
    MatchStatistics,
    PositionBlock,
    build_pair_schema,
    estimate_pair_count,
    match_band,
    plan_bands,
    plan_coverage,
    write_position_block,
)
from skysift.crossmatch.epochs import MatchInput
from skysift.errors import SkysiftError
from skysift.execution.output import OutputWriter
from skysift.execution.pool import Pool
from skysift.execution.shuffle import (
    RowRange,
    ShuffleStore,
    SortedBlock,
    create_store,
    delete_blocks,
    estimate_row_bytes,
    find_part_indices,
    group_ranges_by_key,
    iter_batches,
    load_ranges,
)
from skysift.sky.matching import PairRule, sort_pairs
from skysift.sorting import sort_keys
from skysift.tables.table import Part, select_renamed, take_rows

_MAX_BATCH_BYTES = 100 << 20
_SORTED_BITS = 12
_GatherTask = tuple[Part, list[RowRange]]


@dataclass(frozen=True)
class MatchedPart:
    """A part of the left table, and the row ranges that hold its matches."""

    part: Part
    ranges: list[RowRange]
    schema: pl.Schema

    @property
    def row_count(self) -> int:
        return self.part.row_count

    def load_matches(self) -> tuple[np.ndarray, pl.DataFrame]:
        """Return each pair's left index in this part, and its right row. Sorted by left index, then separation."""
        matches = load_ranges(self.ranges, self.schema)
        left = np.subtract(matches[" left"].to_numpy(), self.part.start, dtype=np.int64)
        slots = np.full(self.part.row_count, -1, np.int32)
        slots[left] = np.arange(len(left), dtype=np.int32)
        order = np.compress(slots >= 0, slots)
        if len(order) < len(left):
            order = sort_pairs(left, matches[SEPARATION].to_numpy(), matches[" right"].to_numpy())
        return left.take(order), matches.drop(" left", " right")[order]


@dataclass(frozen=True)
class MatchPlan:
    iter_parts: Callable[[], Iterator[MatchedPart]]
    statistics: MatchStatistics
    left_without_position: int
    right_without_position: int


def match_tables(
    left: MatchInput,
    right: MatchInput,
    right_columns: dict[str, str],
    radius_arcsec: float,
    rule: PairRule,
    pool: Pool,
    scratch: Path,
    output: OutputWriter | None = None,
    with_offsets: bool = False,
) -> MatchPlan:
    """`right_columns` maps the right columns to load to their output names. Under the rule `all`, raise
    `SkysiftError` if the pairs would not fit in memory or on the disk of `output`.

    `with_offsets` adds each pair's `OFFSET_SCHEMA`, and omits the estimate of chance matches.
    """
    store = create_store(20 * (left.table.row_count + right.table.row_count), pool, scratch)

    def write_positions(side: MatchInput, coverage: np.ndarray | None) -> list[PositionBlock]:
        write_block = partial(write_position_block, side, store, coverage)
        return list(pool.map_parts(write_block, side.table, "Reading positions"))

    smaller, larger = sorted((left, right), key=lambda side: side.table.row_count)
    position_blocks = [write_positions(smaller, None)]
    coverage = plan_coverage(position_blocks[0], larger.table.row_count, radius_arcsec)
    position_blocks.insert(larger is right, write_positions(larger, coverage))
    bands = plan_bands(position_blocks[0], position_blocks[1], radius_arcsec, rule, not with_offsets)
    left_starts, right_starts = (np.array([positions.start for positions in side]) for side in position_blocks)
    pair_schema = build_pair_schema(left.table, right.table, with_offsets)
    schema = pl.Schema(dict(pair_schema) | right.table.get_renamed_schema(right_columns))
    expected_pairs = (right if rule == "claimed" else left).table.row_count
    if rule == "all":
        band_pair_counts = list(pool.map_tasks(estimate_pair_count, bands, "Estimating the pairs", len(bands)))
        expected_pairs = round(sum(band_pair_counts))
        max_task_pairs = max(*band_pair_counts, expected_pairs / len(left_starts))
        output_schema = output.header.schema if output else schema
        _check_space(expected_pairs, max_task_pairs, estimate_row_bytes(output_schema), pool, output)

    pair_store = create_store(estimate_row_bytes(pair_schema) * expected_pairs, pool, scratch)
    match_one_band = partial(match_band, right_starts, pair_store, with_offsets)
    pair_blocks, band_statistics = zip(*pool.map_tasks(match_one_band, bands, "Matching", len(bands)), strict=True)
    statistics = sum(band_statistics[1:], band_statistics[0])
    without_position = [sum(positions.rows_without_position for positions in side) for side in position_blocks]
    delete_blocks(positions.block for side in position_blocks for positions in side)
    del position_blocks, bands

    # One right part may hold the matches of the whole left table, so its pairs are processed in batches.
    row_bytes = estimate_row_bytes(schema)
    ranges_by_part = group_ranges_by_key(pair_blocks, len(right_starts))
    right_parts = zip(right.table.iter_indexed_parts(), ranges_by_part, strict=True)
    batch_size = _MAX_BATCH_BYTES // row_bytes + 1
    tasks = ((part, batch) for part, ranges in right_parts for batch in iter_batches(ranges, batch_size))
    match_store = create_store(statistics.pair_count * row_bytes, pool, scratch)
    gather_rows = partial(_gather_right_rows, pair_schema, right_columns, left_starts, match_store)
    blocks = list(pool.map_tasks(gather_rows, tasks, "Loading matches", statistics.pair_count, _count_task_rows))
    delete_blocks(pair_blocks)
    left_ranges = group_ranges_by_key(blocks, len(left_starts))

    def iter_matched_parts() -> Iterator[MatchedPart]:
        for part, ranges in zip(left.table.iter_indexed_parts(), left_ranges, strict=True):
            yield MatchedPart(part, ranges, schema)

    return MatchPlan(iter_matched_parts, statistics, *without_position)


def _count_task_rows(task: _GatherTask) -> int:
    return sum(row_range.row_count for row_range in task[1])


def _gather_right_rows(
    pair_schema: pl.Schema,
    right_columns: dict[str, str],
    left_starts: np.ndarray,
    store: ShuffleStore,
    task: _GatherTask,
) -> SortedBlock:
    part, ranges = task
    pairs = load_ranges(ranges, pair_schema)
    # Sorting first saves a second copy of the right rows.
    order, offsets = _sort_by_left_part(pairs[" left"].to_numpy(), left_starts)
    pairs = pairs[order]
    if right_columns:
        right_rows = take_rows(part.load_columns(list(right_columns)), pairs[" right"].to_numpy() - part.start)
        pairs = pl.DataFrame([*pairs, *select_renamed(right_rows, right_columns)])
    return store.write_sorted_block(pairs, offsets)


def _sort_by_left_part(left: np.ndarray, left_starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the order, and each part's offset. Each part is sorted coarsely too, so that later reads hit the cache."""
    shift = max(int(left.max()).bit_length() - _SORTED_BITS, 0)
    order, offsets = sort_keys((left >> shift) + find_part_indices(left_starts, left))
    first_keys = np.append((left_starts >> shift) + np.arange(len(left_starts)), len(offsets))
    return order, offsets.take(first_keys, mode="clip")


def _get_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 8 << 30


def _check_space(pair_count: int, task_pairs: float, row_bytes: int, pool: Pool, output: OutputWriter | None) -> None:
    """Each task holds two copies of up to `task_pairs` pairs while sorting. An in-memory `output` holds all pairs."""
    resident_pairs = min(pair_count, task_pairs * (2 if pool.client else pool.worker_count + 2))
    if output and not output.destination:
        resident_pairs = pair_count
    output_bytes = pair_count * row_bytes
    if 2 * resident_pairs * (row_bytes + 24) > _get_memory_bytes() / 2:
        location = "in memory"
    elif output and output.staging_directory and output_bytes > shutil.disk_usage(output.staging_directory).free:
        location = f"on the disk of {output.staging_directory.parent}"
    else:
        return
    raise SkysiftError(
        f"Keeping all pairs within the radius would give about {pair_count:,} pairs, "
        f"{output_bytes / 1e9:,.1f} GB, which would not fit "
        f"{location}. Use a smaller --radius, or keep only the nearest pairs."
    )
