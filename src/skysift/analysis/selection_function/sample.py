"""Reads a sample twice, in parts: for its footprint, then for its counts and redshifts."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from mocpy import MOC

from skysift.analysis.redshifts import find_quantile_columns
from skysift.analysis.selection_function.grid import MaskedGrid
from skysift.archives.regions import Region
from skysift.config.output_columns import REDSHIFT_COLUMNS
from skysift.errors import SkysiftError
from skysift.execution.pool import Pool
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.preprocessing.labels import MAX_REDSHIFT, parse_redshifts
from skysift.preprocessing.quantity_reader import POSITION, build_reader
from skysift.sky.footprint import RANDOM_STREAM, estimate_footprint
from skysift.sky.healpix import compute_nested_pixels
from skysift.tables.arrays import to_float_array
from skysift.tables.table import Part, Table, wrap_read_errors

MIN_ROW_COUNT = 1000
REDSHIFT_EDGES = np.linspace(0, MAX_REDSHIFT, 100 * MAX_REDSHIFT + 1)
_MAX_KEPT_ROWS = 4_000_000
_MAX_EDGE_FRACTION = 0.35


@dataclass(frozen=True)
class SampleCounts:
    """Of the rows inside the mask. `redshifts` is a random subset. `redshift_histograms` has the counts between
    `REDSHIFT_EDGES` and, if the table has quantiles, the sum of the rows' distributions."""

    pixel_counts: np.ndarray
    positioned_count: int
    redshifts: np.ndarray
    redshift_histograms: np.ndarray


def _draw_kept_rows(table: Table, part: Part) -> np.ndarray:
    return (
        np.random.default_rng([RANDOM_STREAM, 1, part.start]).random(part.row_count) * table.row_count < _MAX_KEPT_ROWS
    )


def check_row_count(table: Table, row_count: int, description: str) -> None:
    if row_count < MIN_ROW_COUNT:
        raise SkysiftError(
            f"{table.name} has {row_count:,} rows {description}, and a selection function needs {MIN_ROW_COUNT:,}. "
            "Give a larger sample."
        )


def estimate_mask(column_mapping: ColumnMapping, pool: Pool) -> MOC:
    table, reader = column_mapping.table, build_reader(column_mapping, POSITION)
    parts = pool.map_parts(lambda part: reader.read_part(part).filter(_draw_kept_rows(table, part)), table, "Reading")
    positions = pl.concat(parts).drop_nulls().unique(maintain_order=True)
    check_row_count(table, positions.height, "with distinct positions")
    footprint = estimate_footprint(positions["ra"].to_numpy(), positions["dec"].to_numpy(), pool.worker_count)
    if max(footprint.edge_fraction, footprint.edge_source_fraction) > _MAX_EDGE_FRACTION:
        raise SkysiftError(
            f"{table.name} is too patchy for its footprint to be found: its patches are only a few sources wide. "
            "Give the footprint as --mask MOC, or use a denser sample."
        )
    return MOC.from_healpix_cells(footprint.pixels, footprint.orders, int(footprint.orders.max()))


def count_sample(
    column_mapping: ColumnMapping, mask: Region, grid: MaskedGrid, redshift_column: str | None, pool: Pool
) -> SampleCounts:
    table, reader = column_mapping.table, build_reader(column_mapping, POSITION)
    quantile_columns = find_quantile_columns(table) if redshift_column == REDSHIFT_COLUMNS[0] else []
    bin_count = len(REDSHIFT_EDGES) - 1

    def count_redshifts(values: np.ndarray) -> np.ndarray:
        return np.histogram(values[~np.isnan(values)].astype(float), bin_count, (0, MAX_REDSHIFT))[0]

    def count_part(part: Part) -> tuple[np.ndarray, int, np.ndarray, list[np.ndarray]]:
        ra, dec = map(to_float_array, reader.read_part(part))
        is_inside, redshifts = mask.contains_positions(ra, dec), np.full(part.row_count, np.nan, np.float32)
        if redshift_column:
            with wrap_read_errors(table.name):
                redshifts = to_float_array(parse_redshifts(part.load_columns([redshift_column]).to_series()))
        histograms = [count_redshifts(redshifts[is_inside])]
        if quantile_columns:
            quantiles = part.load_columns(quantile_columns).filter(is_inside).cast(pl.Float32).to_numpy()
            fractions = np.random.default_rng([RANDOM_STREAM, 2, part.start]).random((len(quantiles), 1), np.float32)
            draws = quantiles[:, :-1] + fractions * np.diff(quantiles)
            histograms.append(count_redshifts(draws.ravel()) / draws.shape[1])
        kept = redshifts[is_inside & ~np.isnan(redshifts) & _draw_kept_rows(table, part)]
        pixels = compute_nested_pixels(ra[is_inside], dec[is_inside], grid.order)
        return pixels, int(np.isfinite(ra + dec).sum()), kept, histograms

    counts, positioned_count, redshifts = np.zeros(12 << 2 * grid.order, np.int64), 0, []
    histograms = np.zeros((1 + bool(quantile_columns), bin_count))
    for pixels, row_count, kept, part_histograms in pool.map_parts(count_part, table, "Counting"):
        np.add.at(counts, pixels, 1)
        positioned_count += row_count
        histograms += part_histograms
        redshifts.append(kept)
    return SampleCounts(counts[grid.pixels], positioned_count, np.concatenate(redshifts), histograms)
