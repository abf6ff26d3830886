"""Pairs of positions within a radius, on any region of the sky.

Both sides are sorted into declination strips small enough for the CPU cache. Within a strip the
right side is grouped by a hash of cells a few radii wide. A crowded group is the root of a k-d tree, so the time
to find the nearest row depends neither on the radius nor on the clustering. Separations are exact, in float64.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

import numpy as np

from skysift.compiled import as_readonly, compile_inline, compile_kernel, compile_loop
from skysift.errors import SkysiftError
from skysift.sky.kd_tree import (
    MAX_UNSORTED_ROWS,
    ROWS_PER_NODE,
    STACK_SIZE,
    build_tree,
    descend_tree,
    is_preferred,
    to_unit_vector,
)
from skysift.sky.positions import as_positions, is_position
from skysift.threads import get_core_count, map_threaded

PairRule = Literal["nearest", "unique", "mutual", "all", "claimed"]
_RADIANS_PER_DEGREE = math.pi / 180
_ROWS_PER_STRIP = 8000
_NEAREST, _COUNT, _FILL = 0, 1, 2
# In degrees. The number of cells around the sky must fit in half of a 64-bit key.
_MIN_CELL_SIZE = 1e-6


@dataclass(frozen=True)
class Points:
    """Positions in degrees. Ties in separation are broken by the lowest integer `rank`, then the lowest index."""

    ra: np.ndarray
    dec: np.ndarray
    rank: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ra)


@dataclass(frozen=True)
class Pairs:
    """The row indices on each side, and the separation, of each pair."""

    left: np.ndarray
    right: np.ndarray
    sep_arcsec: np.ndarray

    def take_rows(self, indices: np.ndarray) -> "Pairs":
        return Pairs(self.left[indices], self.right[indices], self.sep_arcsec[indices])


def find_pairs(
    left: Points, right: Points, radius_arcsec: float, rule: PairRule = "nearest", workers: int | None = None
) -> Pairs:
    """Return pairs sorted by left index. Missing and out-of-range positions are never matched.

    nearest: each left row's nearest. unique: the same, without right rows matched by several left rows.
    mutual: rows that are each other's nearest. claimed: each right row's nearest. all: every pair.
    """
    if rule not in get_args(PairRule):
        raise SkysiftError(f"The pairing rule '{rule}' is unknown. Use one of {', '.join(get_args(PairRule))}.")
    if rule == "claimed":
        reverse = find_pairs(right, left, radius_arcsec, "nearest", workers)
        order = np.argsort(reverse.right, kind="stable")
        return Pairs(reverse.right, reverse.left, reverse.sep_arcsec).take_rows(order)
    index = _StripIndex(left, right, radius_arcsec, workers)
    if rule == "all":
        return index.find_all_pairs()
    matches, separations = index.find_nearest()
    indices = np.flatnonzero(matches >= 0)
    pairs = Pairs(indices, matches[indices], separations[indices])
    if rule == "unique":
        return pairs.take_rows(np.bincount(pairs.right, minlength=1)[pairs.right] == 1)
    if rule == "mutual":
        return pairs.take_rows(index.find_nearest(reverse=True)[0][pairs.right] == pairs.left)
    return pairs


def count_neighbours(left: Points, right: Points, radius_arcsec: float, workers: int | None = None) -> np.ndarray:
    """Return, for each left row, the number of right rows within `radius_arcsec`."""
    return _StripIndex(left, right, radius_arcsec, workers).count_neighbours()


def sort_pairs(left: np.ndarray, separations: np.ndarray, *tie_breakers: np.ndarray) -> np.ndarray:
    """Return the order by `left`, then `separations`, then each of `tie_breakers`. One sort by a coarse key places
    nearly every pair, and only the pairs with equal keys are sorted exactly."""
    fraction_bits = 62 - int(left.max(initial=0)).bit_length()
    keys = (left << fraction_bits) + (
        separations * (2.0 ** (fraction_bits - 1) / (separations.max(initial=0) or 1))
    ).astype(np.int64)
    order = np.argsort(keys)
    is_equal = np.diff(keys[order]) == 0
    slots = np.flatnonzero(np.append(is_equal, False) | np.append(False, is_equal))
    tied = order[slots]
    order[slots] = tied[np.lexsort([array[tied] for array in (*tie_breakers[::-1], separations, left)])]
    return order


class _StripIndex:
    """Both sides sorted into declination strips, for searches in either direction."""

    def __init__(self, left: Points, right: Points, radius_arcsec: float, workers: int | None) -> None:
        if not radius_arcsec >= 0:
            raise SkysiftError(f"The matching radius is {radius_arcsec}. Give 0 or more arcseconds.")
        if any(side.rank is not None and len(side.rank) != len(side) for side in (left, right)):
            raise SkysiftError("`rank` and the positions differ in length. Give one rank for each row.")
        self.sides, self.radius = (left, right), min(radius_arcsec / 3600, 180.0)
        self.worker_count = workers or get_core_count()
        # The strips span a sample of the declinations; the first and last also hold the rows outside that range.
        sample = np.concatenate([side.dec[:: max(1, len(side) // 2000)] for side in self.sides])
        sample = sample[np.abs(sample) <= 90]
        min_dec, max_dec = (float(sample.min()), float(sample.max())) if len(sample) else (0.0, 0.0)
        target_strip_count = min(max(len(left), len(right)) // _ROWS_PER_STRIP + 1, 2048)
        height = max((max_dec - min_dec) / target_strip_count, 4 * self.radius, _MIN_CELL_SIZE)
        self.strip_count = int((max_dec - min_dec) / height) + 1

        def sort_side(side: Points) -> tuple[np.ndarray, np.ndarray]:
            ra, dec = as_positions(side.ra, side.dec)
            rows = np.empty((len(ra), 3))
            return rows, _sort_into_strips(ra, dec, min_dec, height, self.strip_count, rows)

        self.sorted_sides = (
            [sort_side(left)] * 2 if left is right else list(map_threaded(sort_side, self.sides, self.worker_count))
        )

    def _run_scan(self, mode: int, counts: np.ndarray, matches: np.ndarray, arcsec: np.ndarray, reverse: bool) -> None:
        queries, targets = self.sorted_sides[::-1] if reverse else self.sorted_sides
        rank = self.sides[not reverse].rank
        rank = as_readonly(np.empty(0) if rank is None else rank, np.int64)
        batches = np.array_split(np.arange(self.strip_count), min(self.strip_count, 8 * self.worker_count))
        scan_batch = partial(_scan_strips, *queries, *targets, rank, self.radius, mode, counts, matches, arcsec)
        list(map_threaded(scan_batch, batches, self.worker_count))

    def find_nearest(self, reverse: bool = False) -> tuple[np.ndarray, np.ndarray]:
        row_count = len(self.sides[reverse])
        matches, separations = np.full(row_count, -1), np.empty(row_count)
        self._run_scan(_NEAREST, matches[:0], matches, separations, reverse)
        return matches, separations

    def count_neighbours(self) -> np.ndarray:
        counts = np.zeros(len(self.sides[0]), np.int64)
        self._run_scan(_COUNT, counts, counts[:0], np.empty(0), False)
        return counts

    def find_all_pairs(self) -> Pairs:
        counts = self.count_neighbours()
        matches, separations = np.empty(counts.sum(), np.int64), np.empty(counts.sum())
        self._run_scan(_FILL, np.cumsum(counts) - counts, matches, separations, False)
        pairs = Pairs(np.repeat(np.arange(len(counts)), counts), matches, separations)
        rank = self.sides[1].rank
        tie_breakers = (matches,) if rank is None else (rank[matches], matches)
        return pairs.take_rows(sort_pairs(pairs.left, separations, *tie_breakers))


@compile_kernel
def _sort_into_strips(
    ra: np.ndarray, dec: np.ndarray, min_dec: float, height: float, strip_count: int, rows: np.ndarray
) -> np.ndarray:
    """Counting sort of valid positions into `rows` as (ra, dec, row index). Return each strip's offset."""
    starts = np.zeros(strip_count + 2, np.int64)
    strips_per_degree = 1 / height
    for is_filling in (False, True):
        for i in range(len(ra)):
            if is_position(ra[i], dec[i]):
                strip = min(max(int((dec[i] - min_dec) * strips_per_degree), 0), strip_count - 1)
                if is_filling:
                    slot = starts[strip + 1]
                    # A pole is a single point, so rows at a pole must tie regardless of RA.
                    rows[slot, 0] = 0.0 if abs(dec[i]) == 90 else ra[i] + 360 if ra[i] < 0 else ra[i]
                    rows[slot, 1], rows[slot, 2] = dec[i], i
                starts[strip + 2 - is_filling] += 1
        if not is_filling:
            for strip in range(strip_count + 1):
                starts[strip + 1] += starts[strip]
    return starts[:-1]


@compile_inline
def _compute_sin(x: float) -> float:
    """The series is exact to rounding for |x| < 1e-4, which covers typical separations."""
    return x * (1 - x * x / 6) if abs(x) < 1e-4 else math.sin(x)


@compile_inline
def _compute_separation(dra: float, dec1: float, dec2: float) -> float:
    """The haversine formula, in degrees, arranged to be bitwise symmetric in the two positions."""
    hav_dec = _compute_sin((dec2 - dec1) * (_RADIANS_PER_DEGREE / 2)) ** 2
    cos_product = max(math.cos((dec1 + dec2) * (_RADIANS_PER_DEGREE / 2)) ** 2 - hav_dec, 0.0)
    chord = math.sqrt(hav_dec + cos_product * _compute_sin(dra * (_RADIANS_PER_DEGREE / 2)) ** 2)
    half_angle = chord * (1 + chord * chord / 6) if chord < 1e-4 else math.asin(min(chord, 1.0))
    return half_angle * (2 / _RADIANS_PER_DEGREE)


@compile_inline
def _hash_key(key: int, shift: int) -> int:
    return np.int64((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(shift))  # type: ignore[return-value]


@compile_kernel
def _scan_strips(
    left: np.ndarray,
    left_starts: np.ndarray,
    right: np.ndarray,
    right_starts: np.ndarray,
    rank: np.ndarray,
    radius: float,
    mode: int,
    counts: np.ndarray,
    matches: np.ndarray,
    separations: np.ndarray,
    strips: np.ndarray,
) -> None:
    """Mode _NEAREST writes one match per left row, _COUNT increments `counts`, and _FILL uses it as write offsets."""
    margin = radius * (1 + 1e-9) + 1e-12
    stack = np.empty((STACK_SIZE, 3), np.int64)
    for strip in strips:
        begin, end = left_starts[strip], left_starts[strip + 1]
        first, last = right_starts[max(strip - 1, 0)], right_starts[min(strip + 2, len(right_starts) - 1)]
        if begin == end or first == last:
            continue
        south, north, min_ra, max_ra = 90.0, -90.0, 360.0, 0.0
        for i in range(begin, end):
            south, north = min(south, left[i, 1]), max(north, left[i, 1])
            min_ra, max_ra = min(min_ra, left[i, 0]), max(max_ra, left[i, 0])
        # Where the rows are sparse, wider cells let most searches visit only one.
        spacing = math.sqrt(3 * (north - south) * (max_ra - min_ra) / (last - first))
        cell_size = max(4 * margin, min(spacing / 8, 40 * margin), _MIN_CELL_SIZE)
        dec_scale = 1 / cell_size
        # The half-width in RA of a circle at the strip's highest latitude; 180° if the circle contains a pole.
        max_abs_dec = max(-south, north)
        ra_margin = 180.0
        if max_abs_dec + margin < 90:
            ratio = math.sin(margin * _RADIANS_PER_DEGREE) / math.cos(max_abs_dec * _RADIANS_PER_DEGREE)
            ra_margin = math.asin(min(ratio, 1.0)) / _RADIANS_PER_DEGREE * (1 + 1e-6)
        column_count = max(int(360 / max(4 * ra_margin, cell_size)), 1)
        ra_scale = column_count / 360

        # The planar distance, with these factors, is a lower limit on the separation.
        half_angle = min(max(margin, ra_margin), 180.0) * (_RADIANS_PER_DEGREE / 2)
        dec_factor = math.sin(half_angle) / half_angle * (1 - 1e-9)
        ra_factor = dec_factor * max(math.cos(min(max_abs_dec + margin, 90.0) * _RADIANS_PER_DEGREE), 0.0)

        hash_bits = int(math.log2(right_starts[strip + 1] - right_starts[strip] + (last - first) // 8 + 1)) + 2
        grid = dec_scale, ra_scale, column_count, 64 - hash_bits
        index = _build_cell_index(right[first:last], south - margin, north + margin, grid, rank, stack)
        limits = radius, margin, ra_margin, dec_factor, ra_factor
        _search_cells(left[begin:end], index, grid, limits, rank, stack, mode, (counts, matches, separations))


@compile_kernel
def _build_cell_index(
    right: np.ndarray, south: float, north: float, grid: tuple, rank: np.ndarray, stack: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort the rows from `south` to `north` by their cell's hash. Return them, each hash's first row, and the boxes of
    the crowded groups' trees. The rows' columns are ra, dec, row index, and then a tree's x, y and z."""
    dec_scale, ra_scale, column_count, shift = grid
    starts, entries = np.zeros((1 << 64 - shift) + 2, np.uint32), np.empty((len(right), 2), np.uint32)
    entry_count = total = largest_count = 0
    for j in range(len(right)):
        entries[np.uint64(entry_count), 0] = j
        entry_count += (south <= right[j, 1]) & (right[j, 1] <= north)
    for entry in range(entry_count):
        j = entries[entry, 0]
        column = int(right[j, 0] * ra_scale)
        key = (int((right[j, 1] + 90) * dec_scale) << 32) + (column if column < column_count else 0)
        entries[entry, 1] = _hash_key(key, shift)
        starts[entries[entry, 1] + np.uint32(2)] += 1
    for slot in range(len(starts)):
        total, largest_count = total + starts[slot], max(largest_count, starts[slot])
        starts[slot] = total
    has_trees, next_rows = largest_count > MAX_UNSORTED_ROWS, starts[1:]
    rows = np.empty((entry_count, 6 if has_trees else 3))
    for entry in range(entry_count):
        j, target = entries[entry, 0], next_rows[entries[entry, 1]]
        rows[target, 0], rows[target, 1], rows[target, 2] = right[j, 0], right[j, 1], right[j, 2]
        next_rows[entries[entry, 1]] += 1
    boxes = np.empty((len(rows) // ROWS_PER_NODE + 1 if has_trees else 0, 6))
    for slot in range(len(starts) - 2 if has_trees else 0):
        if starts[slot + 1] - starts[slot] > MAX_UNSORTED_ROWS:
            build_tree(rows, np.int64(starts[slot]), np.int64(starts[slot + 1]), rank, boxes, stack)
    return rows, starts, boxes


@compile_loop
def _search_cells(
    left: np.ndarray,
    index: tuple,
    grid: tuple,
    limits: tuple,
    rank: np.ndarray,
    stack: np.ndarray,
    mode: int,
    outputs: tuple,
) -> None:
    (rows, starts, boxes), (counts, matches, separations) = index, outputs
    dec_scale, ra_scale, column_count, shift = grid
    radius, margin, ra_margin, dec_factor, ra_factor = limits
    for i in range(len(left)):
        ra, dec, row = left[i, 0], left[i, 1], int(left[i, 2])
        best, limit = -1, radius
        x, y, z = to_unit_vector(ra, dec) if len(boxes) else (0.0, 0.0, 0.0)
        west = math.floor((ra - ra_margin) * ra_scale)
        east = min(math.floor((ra + ra_margin) * ra_scale), west + column_count - 1)
        low_row, high_row = int((dec + 90 - margin) * dec_scale), int((dec + 90 + margin) * dec_scale)
        # Two cells may have one hash, and their group is searched once.
        depth = np.int64(0)
        for cell_row in range(low_row, high_row + 1):
            for column in range(west, east + 1):
                key = (cell_row << 32) + (column if 0 <= column < column_count else column % column_count)
                slot = _hash_key(key, shift)
                is_new = starts[slot + 1] > starts[slot]
                for other in range(depth):
                    is_new &= stack[other, 0] != starts[slot]
                stack[depth, 0], stack[depth, 1], stack[depth, 2] = starts[slot], starts[slot + 1], 0
                depth += is_new
        while depth:
            depth -= 1
            start, stop = stack[depth, 0], stack[depth, 1]
            if stop - start > MAX_UNSORTED_ROWS or stack[depth, 2]:
                depth, start, stop = descend_tree(boxes, stack, depth, x, y, z, limit, mode == _NEAREST)
            for j in range(start, stop):
                dra = abs(rows[j, 0] - ra)
                dra = min(dra, 360 - dra)
                if (dra * ra_factor) ** 2 + ((rows[j, 1] - dec) * dec_factor) ** 2 > limit * limit:
                    continue
                angle, match = _compute_separation(dra, dec, rows[j, 1]), int(rows[j, 2])
                if angle > limit:
                    continue
                if mode != _NEAREST:
                    if mode == _FILL:
                        matches[counts[row]], separations[counts[row]] = match, angle * 3600
                    counts[row] += 1
                elif best < 0 or angle < limit or is_preferred(match, best, rank):
                    best, limit = match, angle
        if best >= 0:
            matches[row], separations[row] = best, limit * 3600
