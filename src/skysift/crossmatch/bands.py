"""Matches the sky one declination band at a time."""

import math
from dataclasses import dataclass, fields
from functools import reduce
from itertools import pairwise

import numpy as np
import polars as pl

from skysift.crossmatch.epochs import YEAR_OFFSET, MatchInput, measure_drift, move_to_row_epochs
from skysift.execution.shuffle import (
    RowRange,
    ShuffleStore,
    SortedBlock,
    find_part_indices,
    get_key_ranges,
    load_ranges,
)
from skysift.sky.coverage import MAX_MARGIN_DEG, build_coverage, find_covered_rows
from skysift.sky.matching import PairRule, Points, count_neighbours, find_pairs
from skysift.sky.positions import compute_offsets
from skysift.sorting import sort_keys
from skysift.tables.arrays import to_float_array, to_mask
from skysift.tables.table import Part, Table, take_rows

SEPARATION = " separation"
OFFSET_SCHEMA = {" east": pl.Float32(), " north": pl.Float32()}
"""Internal columns. The leading spaces prevent conflicts with input column names."""

SEPARATION_BINS = 2000
MIN_BAND_ROWS = 250_000
_MAX_BAND_ROWS = 3_000_000
_MAX_NARROW_ROWS = 2**32 - 1
_KEY_COUNT = 2048
_SAMPLE_STRIDE = 1024
_MAX_SHIFTED_ROWS = _MAX_COVERAGE_ROWS = 200_000
_MAX_COUNTED_PAIRS = 5_000_000


@dataclass(frozen=True)
class PositionBlock:
    """One part's positions, with a strided sample of their declinations. `drift` is from `measure_drift`."""

    start: int
    block: SortedBlock
    sample: np.ndarray
    row_count: int
    rows_without_position: int
    schema: pl.Schema
    drift: float


def get_index_type(table: Table) -> type[pl.DataType]:
    """Narrow row indices save a fifth of the scratch space."""
    return pl.UInt32 if table.row_count <= _MAX_NARROW_ROWS else pl.Int64


def build_pair_schema(left: Table, right: Table, with_offsets: bool) -> pl.Schema:
    schema = {" left": get_index_type(left)(), " right": get_index_type(right)(), SEPARATION: pl.Float64()}
    return pl.Schema(schema | (OFFSET_SCHEMA if with_offsets else {}))


def _compute_key(dec: np.ndarray) -> np.ndarray:
    """`dec` is between −90° and 90°."""
    return (np.multiply(dec, (_KEY_COUNT - 1) / 180) + _KEY_COUNT / 2).astype(np.int32).view(np.uint32)


def write_position_block(
    side: MatchInput, store: ShuffleStore, coverage: np.ndarray | None, part: Part
) -> PositionBlock:
    """Only the rows within `coverage` are kept, if there is one."""
    frame = side.read_positions(part)
    dec, indices, missing_count = to_float_array(frame["dec"]), None, 0
    masks = [to_mask(column.is_not_null()) for column in frame if column.has_nulls()]
    if masks:
        missing_count = frame.height - int(np.count_nonzero(reduce(np.logical_and, masks)))
    if coverage is not None:
        masks.append(find_covered_rows(coverage, to_float_array(frame["ra"]), dec))
    if masks:
        indices = np.flatnonzero(reduce(np.logical_and, masks))
        dec = dec[indices]
    order, offsets = sort_keys(_compute_key(dec))
    order = order if indices is None else indices.take(order)
    frame = take_rows(frame, order).hstack([pl.Series("row", order).cast(get_index_type(side.table)) + part.start])
    block, counts = store.write_sorted_block(frame, offsets), (frame.height, missing_count)
    return PositionBlock(part.start, block, dec[::_SAMPLE_STRIDE].copy(), *counts, frame.schema, measure_drift(frame))


def plan_coverage(blocks: list[PositionBlock], other_row_count: int, radius_arcsec: float) -> np.ndarray | None:
    """Return the part of the sky in which a far larger table's rows can match those of `blocks`, even when shifted."""
    row_count, margin = sum(item.row_count for item in blocks), (_get_shift(radius_arcsec) + 2 * radius_arcsec) / 3600
    is_small = row_count < min(_MAX_COVERAGE_ROWS, other_row_count / 10) and other_row_count > MIN_BAND_ROWS
    if not is_small or margin > MAX_MARGIN_DEG or any(item.drift for item in blocks):
        return None
    rows = load_ranges(get_key_ranges((item.block for item in blocks), 0, _KEY_COUNT), blocks[0].schema)
    return build_coverage(rows["ra"].to_numpy(), rows["dec"].to_numpy(), margin)


def _get_shift(radius_arcsec: float) -> float:
    return max(30, 3 * radius_arcsec)


@dataclass(frozen=True)
class _BandInput:
    """The rows of one side with south ≤ dec < north, and a few others where removing them would cost more."""

    ranges: list[RowRange]
    schema: pl.Schema
    drift: float
    south: float
    north: float

    def load_rows(self) -> pl.DataFrame:
        return load_ranges(self.ranges, self.schema, self._filter_rows)

    def _filter_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        dec = rows["dec"].to_numpy()
        is_inside = (dec >= self.south) & (dec < self.north)
        return rows if np.count_nonzero(is_inside) > 0.9 * rows.height else rows.filter(is_inside)


@dataclass(frozen=True)
class Band:
    """A task for the left rows with south ≤ dec < north. `shifted_fraction` of them estimate chance matches."""

    south: float
    north: float
    left: _BandInput
    right: _BandInput
    radius_arcsec: float
    rule: PairRule
    shifted_fraction: float

    def load_points(self) -> tuple[Points, Points, np.ndarray]:
        """Return both sides with their margins, and the mask of the left rows that are in the band."""
        left, right = self.left.load_rows(), self.right.load_rows()
        dec = left["dec"].to_numpy()
        in_band = (dec >= self.south) & (dec < self.north)
        if self.left.drift * self.right.drift and YEAR_OFFSET in right.columns:
            left = move_to_row_epochs(left, right, self.radius_arcsec, self.right.drift)
        elif self.left.drift * self.right.drift:
            right = move_to_row_epochs(right, left, self.radius_arcsec, self.left.drift)
        left_points, right_points = (
            Points(*(rows[name].to_numpy() for name in ("ra", "dec", "row"))) for rows in (left, right)
        )
        return left_points, right_points, in_band


def plan_bands(
    left: list[PositionBlock], right: list[PositionBlock], radius_arcsec: float, rule: PairRule, estimate_chance: bool
) -> list[Band]:
    drifts = [max(positions.drift for positions in side) for side in (left, right)]
    radius = (radius_arcsec + drifts[0] * drifts[1]) / 3600 * (1 + 1e-9) + 1e-12
    row_count = sum(positions.row_count for positions in (*left, *right))
    sample = np.sort(np.concatenate([positions.sample for positions in (*left, *right)]))
    band_count = math.ceil(row_count / min(max(row_count / 16, MIN_BAND_ROWS), _MAX_BAND_ROWS))
    edges = [-91.0]
    for edge in sample[np.arange(1, band_count) * len(sample) // max(band_count, 1)].tolist():
        # A band narrower than its margins would mostly duplicate the work of adjacent bands.
        edges += [edge] if edge - edges[-1] > 4 * radius else []
    # For `unique`, `mutual` and `claimed`, competing left rows lie within 2 × `radius`, and their matches within 3 ×.
    left_margin, right_margin = (0.0, radius) if rule in ("nearest", "all") else (2 * radius, 3 * radius)
    # A moving row's epoch depends on the rows within one more radius.
    left_margin, right_margin = (margin + 2 * radius * all(drifts) for margin in (left_margin, right_margin))

    def build_input(side: list[PositionBlock], south: float, north: float) -> _BandInput:
        min_key, max_key = _compute_key(np.clip([south, north], -90, 90)).tolist()
        ranges = get_key_ranges((positions.block for positions in side), min_key, max_key)
        return _BandInput(ranges, side[0].schema, drifts[side is right], south, north)

    shifted_fraction = (
        min(_MAX_SHIFTED_ROWS / max(sum(positions.row_count for positions in left), 1), 1.0) * estimate_chance
    )
    bands = []
    for south, north in pairwise([*edges, 91.0]):
        left_input = build_input(left, south - left_margin, north + left_margin)
        right_input = build_input(right, south - right_margin, north + right_margin)
        bands.append(Band(south, north, left_input, right_input, radius_arcsec, rule, shifted_fraction))
    return bands


@dataclass(frozen=True)
class MatchStatistics:
    """`separation_histogram` has equal bins up to the radius. `chance_match_count` is the expected number of
    left rows with a match after an offset to a nearby position."""

    pair_count: int
    separation_histogram: np.ndarray
    chance_match_count: float

    def __add__(self, other: "MatchStatistics") -> "MatchStatistics":
        return MatchStatistics(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))


def compute_separation_percentiles(statistics: MatchStatistics, radius: float) -> dict[str, float]:
    """The resolution is `radius` / `SEPARATION_BINS`."""
    if not statistics.pair_count:
        return {}
    bins = statistics.separation_histogram.cumsum().searchsorted(np.array([0.5, 0.9, 0.99]) * statistics.pair_count)
    return dict(zip(("median", "90%", "99%"), ((bins + 0.5) * radius / SEPARATION_BINS).tolist(), strict=True))


def match_band(
    right_starts: np.ndarray, store: ShuffleStore, with_offsets: bool, band: Band
) -> tuple[SortedBlock, MatchStatistics]:
    left, right, in_band = band.load_points()
    assert left.rank is not None and right.rank is not None
    pairs = find_pairs(left, right, band.radius_arcsec, band.rule, workers=1)
    pairs = pairs if in_band.all() else pairs.take_rows(np.flatnonzero(in_band[pairs.left]))
    right_indices = right.rank[pairs.right]
    frame = pl.DataFrame({" left": left.rank[pairs.left], " right": right_indices, SEPARATION: pairs.sep_arcsec})
    if with_offsets:
        offsets = compute_offsets(
            left.ra[pairs.left], left.dec[pairs.left], right.ra[pairs.right], right.dec[pairs.right]
        )
        frame = frame.hstack(pl.DataFrame(list(offsets), schema=OFFSET_SCHEMA, orient="col"))
    bins = np.minimum((pairs.sep_arcsec * (SEPARATION_BINS / band.radius_arcsec)).astype(int), SEPARATION_BINS - 1)
    histogram = np.bincount(bins, minlength=SEPARATION_BINS)
    statistics = MatchStatistics(frame.height, histogram, _estimate_chance_matches(band, left, right, in_band))
    return store.write_block(frame, find_part_indices(right_starts, right_indices)), statistics


def _estimate_chance_matches(band: Band, left: Points, right: Points, in_band: np.ndarray) -> float:
    """Match again with the left rows shifted east by max(30″, 3 × radius), which excludes their true matches but
    rarely leaves the field. A large band uses only its southern edge, so that few right rows are searched."""
    if not (in_band.any() and band.shifted_fraction):
        return 0.0
    radius = band.radius_arcsec / 3600
    stride, fraction = int(in_band.sum()) // 2000 + 1, band.shifted_fraction
    north = band.north if fraction == 1 else np.quantile(left.dec[in_band][::stride], fraction)
    left_mask, right_mask = in_band & (left.dec <= north), right.dec <= north + 2 * radius
    dec = left.dec[left_mask]
    ra_shift = np.minimum(_get_shift(band.radius_arcsec) / 3600 / np.maximum(np.cos(np.radians(dec)), 1e-6), 180)
    shifted = Points((left.ra[left_mask] + ra_shift) % 360, dec)
    pairs = find_pairs(shifted, Points(right.ra[right_mask], right.dec[right_mask]), band.radius_arcsec, workers=1)
    return len(pairs.left) / len(shifted) * int(in_band.sum())


def estimate_pair_count(band: Band) -> float:
    """Count the band's pairs under the rule `all`, from a sample if they exceed `_MAX_COUNTED_PAIRS`."""
    left, right, _ = band.load_points()

    def estimate_from_sample(stride: int) -> float:
        sample = Points(left.ra[::stride], left.dec[::stride])
        return float(count_neighbours(sample, right, band.radius_arcsec, 1).mean()) * len(left)

    if not len(left):
        return 0.0
    # The coarse sample can miss a dense cluster, so its estimate sets the stride of a second, finer sample.
    coarse_stride = len(left) // 200 + 1
    coarse_estimate = estimate_from_sample(coarse_stride)
    fine_stride = int(coarse_estimate / _MAX_COUNTED_PAIRS) + 1
    return estimate_from_sample(fine_stride) if fine_stride < coarse_stride else coarse_estimate
