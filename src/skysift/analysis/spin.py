"""Fits a frame rotation to a table's Gaia proper motions, and estimates the table's purity from them."""

import math
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import pairwise

import numpy as np
import polars as pl

from skysift.analysis.sample_definitions import find_class_columns, find_probability_columns
from skysift.analysis.samples.purity import ProbabilityReader
from skysift.analysis.samples.sample_cuts import NO_DUST_SUFFIX
from skysift.config import sql
from skysift.crossmatch.duplicate_search import COUNTERPART_COLUMN, DuplicateSearch
from skysift.errors import SkysiftError
from skysift.execution.pool import Pool
from skysift.execution.shuffle import SortedBlock, create_unchecked_store
from skysift.execution.staging import open_scratch_directory
from skysift.models.source_hashes import compute_value_keys
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.preprocessing.labels import has_simulated_rows
from skysift.preprocessing.quantity_reader import POSITION, QuantityReader, ReadOptions, build_reader
from skysift.sky.duplicates import NO_KEY
from skysift.sky.spin import CONVENTION, MIN_SOURCES, Motions, SpinSums, compute_grouped_spin_sums, find_magnitude_bins
from skysift.tables.arrays import to_float_array
from skysift.tables.dust_maps import DustLike, read_dust_maps
from skysift.tables.table import Part, Table

_MOTION_QUANTITIES = ("gaia_pmra", "gaia_pmdec", "pmra_error", "pmdec_error")
_GAIA_G = "phot_g_mean_mag"
_DEFAULT_G_EDGES = tuple(range(25))
_DEPTH_MAGNITUDES = ("gmeanpsfmag", "psfmag_g", "modelmag_g", "w1mpro")
_DEPTH_BIN_WIDTH, _DEPTH_BIN_COUNT = 0.001, 40_000
_DEPTH_QUANTILE = 0.95
_MIN_UNMATCHED_FRACTION = 0.01
_CANDIDATE_BYTES = 40
_REASONS = (
    "not extragalactic",
    "declination",
    "extinction" + NO_DUST_SUFFIX,
    "extinction",
    "repeated source",
    "no measured motion",
)

# Khramtsov et al. (2020), equation 5 and the text after it.
_MOTIONLESS_CHI2 = 25
_MOTIONLESS_PROBABILITY = 0.95


@dataclass(frozen=True)
class Rotation:
    """(ωx, ωy, ωz) with formal errors. They are None if there are too few `sources` for a fit."""

    sources: int
    omega_uas_per_yr: tuple[float, ...] | None = None
    error_uas_per_yr: tuple[float, ...] | None = None
    reduced_chi2: float | None = None


@dataclass(frozen=True)
class MagnitudeBin:
    """The fits for `low` ≤ G < `high`."""

    low: float
    high: float
    measured: Rotation
    motionless: Rotation


@dataclass(frozen=True)
class AstrometricPurity:
    """`purity` is 1 − `failing` / `candidates`. `candidates` counts matched and unmatched rows up to `limit`,
    the 95th percentile of the column `magnitude` among rows with a measured motion."""

    purity: float
    failing: int
    candidates: int
    magnitude: str
    limit: float


@dataclass(frozen=True, kw_only=True)
class SpinStatistics:
    """The fit to all `sources` with a measured motion, and to the `motionless` ones among them."""

    omega_uas_per_yr: tuple[float, ...]
    error_uas_per_yr: tuple[float, ...]
    reduced_chi2: float
    sources: int
    convention: str
    motionless: Rotation
    motionless_cut: str
    by_magnitude: list[MagnitudeBin]
    astrometric_purity: AstrometricPurity | None
    rows: int
    removed: dict[str, int]
    columns: dict[str, str]
    simulated: bool


@dataclass(frozen=True)
class SpinTotals:
    """Each list holds the sums over all rows, then over each bin of G. `depth_histograms` are the magnitude
    histograms of the measured candidates and of all candidates. `candidates` has a block of each part's candidates for
    the search for duplicates."""

    measured: list[SpinSums]
    motionless: list[SpinSums]
    depth_histograms: np.ndarray
    counts: Counter[str]
    candidates: list[SortedBlock]

    def __add__(self, other: "SpinTotals") -> "SpinTotals":
        return SpinTotals(
            list(map(operator.add, self.measured, other.measured)),
            list(map(operator.add, self.motionless, other.motionless)),
            self.depth_histograms + other.depth_histograms,
            self.counts + other.counts,
            self.candidates + other.candidates,
        )


@dataclass(frozen=True)
class SpinAccumulator:
    """`probability` reads P(extragalactic). `depth_quantity` is the magnitude that limits the purity estimate.
    `duplicate_rows` are the sorted indices of the rows to exclude."""

    reader: QuantityReader
    probability: ProbabilityReader | None
    bins: Sequence[float] | None
    max_ebv: float | None
    min_dec: float | None
    depth_quantity: str | None
    duplicate_rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def edges(self) -> tuple[float, ...]:
        return tuple(map(float, _DEFAULT_G_EDGES if self.bins is None else self.bins))

    def sum_part(self, search: DuplicateSearch | None, part: Part) -> SpinTotals:
        probability_columns = self.probability.columns if self.probability else ()
        frame = part.load_columns(list(dict.fromkeys([*self.reader.columns, *probability_columns])))
        p = self.probability.read_frame(frame) if self.probability else np.ones(part.row_count)
        is_extragalactic = p > 0.5
        frame, p = self.reader.read_frame(frame.filter(is_extragalactic)), p[is_extragalactic]
        counts = Counter({"not extragalactic": part.row_count - frame.height})
        values = {column.name: to_float_array(column) for column in frame}
        cut_masks = {} if self.min_dec is None else {"declination": values["dec"] > self.min_dec}
        if self.max_ebv is not None:
            cut_masks["extinction" + NO_DUST_SUFFIX] = ~np.isnan(values["ebv"])
            cut_masks["extinction"] = values["ebv"] < self.max_ebv
        row_indices = part.start + np.flatnonzero(is_extragalactic)
        cut_masks["repeated source"] = ~np.isin(row_indices, self.duplicate_rows[part.find_span(self.duplicate_rows)])
        is_candidate = np.ones(frame.height, bool)
        for reason, cut_mask in cut_masks.items():
            counts[reason] = int((is_candidate & ~cut_mask).sum())
            is_candidate &= cut_mask

        motions = Motions(*(values[name] for name in (*POSITION, *_MOTION_QUANTITIES, "pmra_pmdec_corr")))
        is_measured = is_candidate & motions.compute_measured_mask()
        is_motionless = is_measured & motions.compute_zero_motion_mask(_MOTIONLESS_CHI2) & (p > _MOTIONLESS_PROBABILITY)
        counts["candidates"] = int(is_candidate.sum())
        counts["no measured motion"] = int((is_candidate & ~is_measured).sum())
        counts["unmatched"] = int((is_candidate & ~is_measured & np.isnan(values[_GAIA_G])).sum())

        groups = 2 * find_magnitude_bins(values[_GAIA_G], self.edges) + is_motionless
        group_count = 2 * len(self.edges)
        sums = compute_grouped_spin_sums(motions, np.where(is_measured, groups, group_count), group_count)
        measured, motionless = list(map(operator.add, sums[::2], sums[1::2])), sums[1::2]
        depth = values[self.depth_quantity].astype(float) if self.depth_quantity else np.full(frame.height, np.nan)
        depth_bins = _DEPTH_BIN_COUNT, (0, _DEPTH_BIN_COUNT * _DEPTH_BIN_WIDTH)
        histograms = [np.histogram(depth[mask], *depth_bins)[0] for mask in (is_measured, is_candidate)]
        blocks = []
        if search:
            motion_keys = compute_value_keys(np.array([values[name] for name in _MOTION_QUANTITIES], np.float32))
            added = {"row_index": row_indices, COUNTERPART_COLUMN: np.where(is_measured, motion_keys, NO_KEY)}
            blocks.append(search.write_block(frame.select(POSITION).with_columns(**added).filter(is_candidate)))
        return SpinTotals(
            [reduce(operator.add, measured), *measured[1:]],
            [reduce(operator.add, motionless), *motionless[1:]],
            np.array(histograms),
            counts,
            blocks,
        )


def _sum_table(table: Table, accumulator: SpinAccumulator, pool: Pool) -> SpinTotals:
    """Count one row of each source. A row with a measured motion is preferred."""
    with open_scratch_directory(None) as scratch:
        store = create_unchecked_store(_CANDIDATE_BYTES * table.row_count, scratch)
        search = DuplicateSearch(store, table.row_count, {COUNTERPART_COLUMN: pl.Int64()})
        totals = reduce(operator.add, pool.map_parts(partial(accumulator.sum_part, search), table, "Fitting"))
        duplicates = search.collect_duplicates(totals.candidates, pool)
    if not duplicates.height:
        return totals
    duplicates = duplicates.sort(pl.col(COUNTERPART_COLUMN) == NO_KEY, "row_index")
    row_indices = duplicates.filter(~pl.col("source").is_first_distinct())["row_index"].sort().to_numpy()
    sum_part = partial(replace(accumulator, duplicate_rows=row_indices).sum_part, None)
    return reduce(operator.add, pool.map_parts(sum_part, table, "Fitting without repeated sources"))


def build_spin_accumulator(
    mapping: ColumnMapping,
    bins: Sequence[float] | None,
    max_ebv: float | None,
    min_dec: float | None,
    has_depth_column: bool,
    dust: DustLike,
) -> SpinAccumulator:
    """`has_depth_column` means that `mapping` has the user's magnitude column as the quantity `depth`."""
    table = mapping.table
    if not (mapping.has_quantity("pmra_error") or mapping.has_quantity("gaia_pmra")):
        raise SkysiftError(
            f"{table.name} has no Gaia proper motions. Add them with `skysift match TABLE GAIA --radius 0.5 --join "
            "left`, or name them with --column gaia_pmra=NAME, and likewise gaia_pmdec, pmra_error and pmdec_error."
        )
    depth = "depth" if has_depth_column else next(filter(mapping.has_quantity, _DEPTH_MAGNITUDES), None)
    required = [*POSITION, *_MOTION_QUANTITIES, *(["ebv"] if max_ebv is not None else [])]
    required += [] if bins is None else [_GAIA_G]
    optional = ["pmra_pmdec_corr", _GAIA_G, *([depth] if depth else [])]
    options = ReadOptions(read_dust_maps(dust))
    reader = build_reader(mapping, required, optional, options, [sql.parse_expression("depth")])
    probability_columns = find_class_columns(table, "extragalactic")
    if not probability_columns and (columns := find_probability_columns(table)):
        raise SkysiftError(
            f"{table.name} has {', '.join(columns.values())}, which do not give the probability of being "
            "extragalactic. Keep every probability column of `skysift classify`, or remove them to use all rows."
        )
    probability = ProbabilityReader(table.name, probability_columns) if probability_columns else None
    return SpinAccumulator(reader, probability, bins, max_ebv, min_dec, depth)


def compute_spin_statistics(
    mapping: ColumnMapping, accumulator: SpinAccumulator, pool: Pool
) -> tuple[SpinStatistics, tuple[str, ...]]:
    """Return the statistics, and notes on their validity."""
    table, probability = mapping.table, accumulator.probability
    totals = _sum_table(table, accumulator, pool)
    simulated = table.header.metadata.has_simulated_model or has_simulated_rows(mapping)
    cuts = {"not extragalactic": probability, "declination": accumulator.min_dec, "extinction": accumulator.max_ebv}
    removed = {name: totals.counts[name] for name in _REASONS if totals.counts[name] or cuts.get(name) is not None}
    try:
        fit = totals.measured[0].solve_rotation()
    except SkysiftError as error:
        counts_text = ", ".join(f"{reason}: {count:,}" for reason, count in removed.items())
        raise SkysiftError(f"{table.name}: {error}{f' Rows left out: {counts_text}.' if removed else ''}") from None
    bins = [
        MagnitudeBin(low, high, _fit_rotation(totals.measured[index]), _fit_rotation(totals.motionless[index]))
        for index, (low, high) in enumerate(pairwise(accumulator.edges), 1)
    ]
    if accumulator.bins is None:
        occupied = [index for index, g_bin in enumerate(bins) if g_bin.measured.sources]
        bins = bins[occupied[0] : occupied[-1] + 1] if occupied else []
    purity = _estimate_purity(mapping, accumulator.depth_quantity, totals)
    probability_cut = f" and {' + '.join(probability.columns)} > {_MOTIONLESS_PROBABILITY}" if probability else ""
    source_columns = {name: source.column for name, source in accumulator.reader.sources.items()}
    return SpinStatistics(
        omega_uas_per_yr=tuple(fit.omega.tolist()),
        error_uas_per_yr=tuple(fit.error.tolist()),
        reduced_chi2=fit.reduced_chi2,
        sources=fit.source_count,
        convention=CONVENTION,
        motionless=_fit_rotation(totals.motionless[0]),
        motionless_cut=f"(μα*/σ)² + (μδ/σ)² < {_MOTIONLESS_CHI2}{probability_cut}",
        by_magnitude=bins,
        astrometric_purity=None if isinstance(purity, str) else purity,
        rows=table.row_count,
        removed=removed,
        columns=dict(zip(POSITION, mapping.positions[0], strict=True)) | source_columns,
        simulated=simulated,
    ), tuple(_iter_notes(mapping, simulated, fit.reduced_chi2, purity))


def _fit_rotation(sums: SpinSums) -> Rotation:
    try:
        fit = sums.solve_rotation()
    except SkysiftError:
        return Rotation(sums.source_count)
    return Rotation(fit.source_count, tuple(fit.omega.tolist()), tuple(fit.error.tolist()), fit.reduced_chi2)


def _estimate_purity(mapping: ColumnMapping, depth: str | None, totals: SpinTotals) -> AstrometricPurity | str:
    """Return the estimate of Khramtsov et al. (2020, section 5.5), or the reason that there is none."""
    joins = [match.join for match in mapping.table.header.metadata.matches if "gaia" in match.right_surveys]
    # Without metadata on the join, a few rows with a null G do not prove that unmatched rows were retained.
    min_unmatched = 0 if joins else _MIN_UNMATCHED_FRACTION * totals.counts["candidates"]
    if "inner" in joins or totals.counts["unmatched"] <= min_unmatched:
        return "it also needs the candidates without a Gaia match, from `skysift match --join left`"
    measured, candidates = np.cumsum(totals.depth_histograms, axis=1)
    if depth is None or measured[-1] < MIN_SOURCES:
        return "it needs a magnitude that every candidate has. Name its column with --magnitude"
    last_bin = int(np.searchsorted(measured, _DEPTH_QUANTILE * measured[-1]))
    failing_count = totals.measured[0].source_count - totals.motionless[0].source_count
    purity = max(1 - failing_count / int(candidates[last_bin]), 0.0)
    limit = round((last_bin + 1) * _DEPTH_BIN_WIDTH, 3)
    return AstrometricPurity(purity, failing_count, int(candidates[last_bin]), mapping.get_column(depth), limit)


def _iter_notes(
    mapping: ColumnMapping, simulated: bool, reduced_chi2: float, purity: AstrometricPurity | str
) -> Iterator[str]:
    if simulated:
        yield "The rows or their model are simulated: these results do not apply to real sources."
    if reduced_chi2 > 2:
        yield (
            f"The scatter of the motions is {math.sqrt(reduced_chi2):.1f} times their errors, so the formal errors "
            "of ω are too small. Stars in the sample cause this: see the fit to the motionless sources."
        )
    if not mapping.has_quantity("pmra_pmdec_corr"):
        yield "The table has no pmra_pmdec_corr, so the two components' errors are assumed independent."
    if not mapping.has_quantity(_GAIA_G):
        yield f"The table has no {_GAIA_G}, so there are no bins of G."
    if isinstance(purity, str):
        yield f"There is no purity estimate: {purity}."
