"""Reads one side's positions for a match, and moves those that have proper motions to the other side's epoch."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from skysift.preprocessing.astrometry import EpochReader, find_epoch_reader
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.preprocessing.quantity_reader import POSITION, QuantityReader, build_reader
from skysift.sky.matching import Points, find_pairs
from skysift.sky.positions import apply_proper_motion, compute_offsets, transport_motion
from skysift.tables.arrays import to_float_array
from skysift.tables.metadata import EpochShift
from skysift.tables.table import Part, Table

MOTION = ("gaia_pmra", "gaia_pmdec")
YEAR_OFFSET = "year_offset"
SIDES = ("left", "right")
_MAS_PER_ARCSEC = 1000
_SLOW_FRACTION = 0.1
"""A source that moves less than this fraction of the radius takes the epoch of its nearest neighbour."""


@dataclass(frozen=True)
class MatchInput:
    """`position_reader` reads `ra`, `dec` and, if this side moves to `match_epoch`, its `MOTION`.

    With `has_row_epochs`, the rows of the side that does not move differ in epoch.
    """

    table: Table
    position_reader: QuantityReader
    epoch_reader: EpochReader | None = None
    match_epoch: float = 0.0
    has_row_epochs: bool = False

    def read_positions(self, part: Part) -> pl.DataFrame:
        """Return `ra` and `dec` and, with `has_row_epochs`, either `MOTION` or `YEAR_OFFSET` from `match_epoch`."""
        if not self.epoch_reader:
            return self.position_reader.read_part(part)
        frame = part.load_columns(list(dict.fromkeys([*self.position_reader.columns, *self.epoch_reader.columns])))
        rows, offsets = self.position_reader.read_frame(frame), self.epoch_reader.read_years(frame) - self.match_epoch
        if MOTION[0] not in rows.columns:
            return rows.with_columns(pl.Series(YEAR_OFFSET, offsets, pl.Float32)) if self.has_row_epochs else rows
        ra, dec, pmra, pmdec = (to_float_array(column.cast(pl.Float64)) for column in rows)
        moved = apply_proper_motion(ra, dec, pmra, pmdec, -offsets)
        columns = dict(zip(POSITION, moved, strict=True))
        if self.has_row_epochs:
            columns |= zip(MOTION, np.nan_to_num(transport_motion((ra, dec), moved, pmra, pmdec)), strict=True)
        return pl.DataFrame(columns, nan_to_null=True)


def build_match_input(column_mapping: ColumnMapping) -> MatchInput:
    return MatchInput(column_mapping.table, build_reader(column_mapping, POSITION))


def align_epochs(
    mappings: tuple[ColumnMapping, ColumnMapping], epochs: tuple[float | None, float | None] = (None, None)
) -> tuple[MatchInput, MatchInput, EpochShift | None, list[str]]:
    """Return both sides, the shift that they apply if any, and notes. `epochs` are those that the user gave.

    If both sides have motions, the right one moves.
    """
    inputs = list(map(build_match_input, mappings))
    has_motion = [all(len(mapping.get_candidates(name)) == 1 for name in MOTION) for mapping in mappings]
    if not any(has_motion):
        notes = ["Neither table has Gaia's proper motions, so the epochs were not used."]
        return inputs[0], inputs[1], None, notes * (epochs != (None, None))
    options, moving = ("--epoch", "--right-epoch"), int(has_motion[1])
    readers = list(map(find_epoch_reader, mappings, epochs, options))
    source, target = readers[moving], readers[1 - moving]
    names = [
        Path(mapping.table.name).name if mapping.table.files else f"the {side} table"
        for mapping, side in zip(mappings, SIDES, strict=True)
    ]
    if not (source and target):
        unknown = readers.index(None)
        note = (
            f"The epoch of {names[unknown]} is unknown, so proper motions were not applied. `match` takes it as "
            f"{options[unknown]}."
        )
        return inputs[0], inputs[1], None, [note]
    if source.typical == target.typical and all(has_motion):
        return inputs[0], inputs[1], None, []
    inputs[moving] = replace(inputs[moving], position_reader=build_reader(mappings[moving], [*POSITION, *MOTION]))
    left, right = (
        replace(side, epoch_reader=reader, match_epoch=target.typical, has_row_epochs=bool(target.alternatives))
        for side, reader in zip(inputs, readers, strict=True)
    )
    shift = EpochShift(
        side=SIDES[moving], from_epoch=source.typical, to_epoch=target.typical, by_row=bool(target.alternatives)
    )
    destination = f"each row's epoch, about {target.typical:.1f}" if shift.by_row else f"{target.typical:.1f}"
    note = (
        f"The positions of {names[moving]} were moved by their proper motions from {source.typical:.1f} "
        f"({source.description}) to {destination} ({target.description}). The output keeps them as they were."
    )
    return left, right, shift, [note]


def measure_drift(positions: pl.DataFrame) -> float:
    """Return the largest motion in arcsec/yr, or the largest offset in years. It is 0 without epochs by row."""
    if YEAR_OFFSET in positions.columns:
        return float(np.abs(positions[YEAR_OFFSET].to_numpy()).max(initial=0))
    return float(_compute_speeds(positions).max(initial=0)) if MOTION[0] in positions.columns else 0.0


def _compute_speeds(positions: pl.DataFrame) -> np.ndarray:
    return np.hypot(*(positions[name].to_numpy() for name in MOTION)) / _MAS_PER_ARCSEC


def move_to_row_epochs(
    moving: pl.DataFrame, fixed: pl.DataFrame, radius_arcsec: float, max_years: float
) -> pl.DataFrame:
    """Move each row of `moving` to the epoch of the row of `fixed` that it comes closest to at that row's epoch."""
    ra, dec, pmra, pmdec = (moving[name].to_numpy().astype(float) for name in (*POSITION, *MOTION))
    targets, years = Points(fixed["ra"].to_numpy(), fixed["dec"].to_numpy()), fixed[YEAR_OFFSET].to_numpy()
    drifts, offsets = _compute_speeds(moving) * max_years, np.zeros(len(ra))
    is_fast = drifts > _SLOW_FRACTION * radius_arcsec
    slow, fast = np.flatnonzero(~is_fast & (drifts > 0)), np.flatnonzero(is_fast)
    pairs = find_pairs(Points(ra[slow], dec[slow]), targets, (1 + _SLOW_FRACTION) * radius_arcsec, workers=1)
    offsets[slow[pairs.left]] = years[pairs.right]
    if len(fast):
        pairs = find_pairs(Points(ra[fast], dec[fast]), targets, radius_arcsec + drifts.max(), "all", workers=1)
        rows = fast[pairs.left]
        moved = apply_proper_motion(ra[rows], dec[rows], pmra[rows], pmdec[rows], years[pairs.right])
        order = np.lexsort(
            (np.hypot(*compute_offsets(*moved, targets.ra[pairs.right], targets.dec[pairs.right])), rows)
        )
        closest = order[np.diff(rows[order], prepend=-1) > 0]
        offsets[rows[closest]] = years[pairs.right[closest]]
    return moving.with_columns(**dict(zip(POSITION, apply_proper_motion(ra, dec, pmra, pmdec, offsets), strict=True)))
