"""Writes the selection function, the randoms and the redshift distribution."""

from pathlib import Path

import numpy as np
import polars as pl
from astropy.io import fits
from cdshealpix import to_ring

from skysift.analysis.selection_function.grid import MaskedGrid
from skysift.analysis.selection_function.sample import REDSHIFT_EDGES
from skysift.execution.pool import Pool
from skysift.preprocessing.quantity_reader import POSITION
from skysift.sky.footprint import RANDOM_STREAM
from skysift.tables.publishing import Destination
from skysift.tables.table import Header
from skysift.tables.writer import write_file
from skysift.threads import split_range

_RANDOMS_PER_PART = 500_000


def write_selection_map(path: Path, grid: MaskedGrid, selection: np.ndarray, counts: np.ndarray) -> None:
    """Write every pixel of the sky, equatorial and in ring order. Those outside the mask are 0."""
    columns = {"SELECTION": selection, "COVERAGE": grid.coverage, "COUNTS": counts}
    rows = np.zeros(12 << 2 * grid.order, [(name, ">f4") for name in columns])
    ring_pixels = to_ring(grid.pixels, grid.order)
    for name, values in columns.items():
        rows[name][ring_pixels] = values
    table = fits.BinTableHDU(rows, name="SELECTION")
    table.header.update(PIXTYPE="HEALPIX", ORDERING="RING", COORDSYS="C", NSIDE=1 << grid.order)
    table.header.update(FIRSTPIX=0, LASTPIX=len(rows) - 1, INDXSCHM="IMPLICIT", OBJECT="FULLSKY")
    table.writeto(path)


def write_randoms(
    path: Path,
    grid: MaskedGrid,
    selection: np.ndarray,
    redshifts: dict[str, np.ndarray],
    row_count: int,
    seed: int,
    pool: Pool,
) -> None:
    """Each column in `redshifts` is drawn from its values. The rows are in random order."""
    weights = selection * grid.coverage

    def draw_part(span: slice) -> pl.DataFrame:
        rng, size = np.random.default_rng([RANDOM_STREAM, 3, seed, span.start]), span.stop - span.start
        # Positions are drawn in pixel order and then shuffled, which keeps the lookups in the processor's cache.
        indices = np.repeat(np.arange(len(weights)), rng.multinomial(size, weights / weights.sum()))
        frame = pl.DataFrame(dict(zip(POSITION, grid.draw_positions(indices, rng), strict=True)))[rng.permutation(size)]
        return frame.with_columns(**{name: rng.choice(values, size) for name, values in redshifts.items()})

    schema = pl.Schema(dict.fromkeys(POSITION, pl.Float64()) | dict.fromkeys(redshifts, pl.Float32()))
    spans = split_range(row_count, _RANDOMS_PER_PART)
    frames = pool.map_tasks(draw_part, spans, "Drawing randoms", len(spans))
    write_file(Destination(path, "parquet"), Header(schema, dict.fromkeys(POSITION, "deg")), frames)


def build_redshift_distribution(histograms: np.ndarray, area_deg2: float) -> pl.DataFrame:
    """Merge the bins of `SampleCounts.redshift_histograms` to suit the row count, and drop the empty end."""
    cumulative = histograms[0].cumsum()
    span = np.searchsorted(cumulative, 0.995 * cumulative[-1]) + 1
    target = span / np.clip(2 * cumulative[-1] ** (1 / 3), 10, 100)
    step = max((size for size in (1, 2, 5, 10, 20) if size <= target), default=1)
    merged = histograms.reshape(len(histograms), -1, step).sum(axis=2)
    merged = merged[:, : np.flatnonzero(merged.any(axis=0))[-1] + 1]
    edges = REDSHIFT_EDGES[::step][: merged.shape[1] + 1].round(2)
    columns = {"z_min": edges[:-1], "z_max": edges[1:], "count": merged[0].astype(np.int64)}
    densities = merged / np.diff(edges) / area_deg2
    return pl.DataFrame(columns | dict(zip(("density", "stacked_density"), densities, strict=False)))
