"""Runs a probabilistic match: scans both tables, finds all pairs, fits the model to a sample, and scores each part."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add, attrgetter

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from skysift.config.output_columns import CLASS_COLUMN, COUNTERPART_SCHEMA
from skysift.crossmatch.bands import OFFSET_SCHEMA
from skysift.crossmatch.candidate_features import CandidateFeatures, build_candidate_features
from skysift.crossmatch.epochs import MatchInput
from skysift.crossmatch.matcher import MatchedPart, MatchPlan
from skysift.errors import SkysiftError, rename_option_in_errors
from skysift.execution.pool import Pool
from skysift.preprocessing.astrometry import ErrorReader, find_error_reader
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.preprocessing.quantity_reader import POSITION
from skysift.sky.counterparts import Candidates, MatchModel, compute_posterior, evaluate_gaussians, fit_match_model
from skysift.sky.density import DensityMap, PixelCounts, build_density_map
from skysift.tables.arrays import to_float_array
from skysift.tables.metadata import CounterpartSummary, FeaturePrior
from skysift.tables.table import Part, select_renamed

_MAX_FITTED_SOURCES, _MAX_SAMPLED_ROWS = 30_000, 50_000
_RADIUS_SIGMAS, _ASSUMED_SYSTEMATIC = 4.0, 0.5
_MAX_LISTED_SIGMAS, _MIN_LISTED_PROBABILITY = 5.0, 1e-3
"""Without a given radius, a pair is written if it is within this many σ, or has this probability."""
_MAX_DENSITY_FACTOR = 2.5
_MIN_SURVEY_DENSITY_DEG2 = 300


@dataclass(frozen=True)
class MatchOptions:
    """The user's settings. None leaves one to the tables. `right_density` is per deg²."""

    radius: float | None
    position_errors: tuple[float | None, float | None]
    right_density: float | None
    priors: Sequence[str] | None


@dataclass(frozen=True)
class CandidateBuilder:
    """`right_names` maps the right table's columns to their names among the matches."""

    left: MatchInput
    left_errors: ErrorReader
    right_errors: ErrorReader | None
    features: CandidateFeatures
    right_names: dict[str, str]
    density: DensityMap | float

    def read_pairs(
        self, part: Part, rows: np.ndarray, sources: np.ndarray, matches: pl.DataFrame
    ) -> tuple[Candidates, pl.DataFrame, np.ndarray]:
        """`sources` index the `rows` of `part`. Return candidates without cells, their features' values, and the mask
        of the sources that are inside the right table's footprint."""
        columns = list(dict.fromkeys([*self.left.position_reader.columns, *self.left_errors.reader.columns]))
        left = part.load_columns(columns)[rows]
        ra, dec = map(to_float_array, self.left.position_reader.read_frame(left).select(POSITION))
        covariances = self.left_errors.read_covariances(left)
        right = select_renamed(matches, {new_name: name for name, new_name in self.right_names.items()})
        pair_covariances = covariances[:, sources] + (
            self.right_errors.read_covariances(right) if self.right_errors else 0
        )
        densities, is_covered = (
            np.full(len(ra), self.density if isinstance(self.density, float) else 0),
            np.ones(len(ra), bool),
        )
        if isinstance(self.density, DensityMap):
            densities, is_covered = self.density.evaluate(ra, dec)
        is_covered[sources] = True
        offsets = np.array([matches[name].to_numpy() for name in OFFSET_SCHEMA], float)
        arrays = np.ascontiguousarray(pair_covariances), sources, densities, covariances[:2].mean(axis=0)
        return Candidates(sources, offsets, *arrays), self.features.read_values(right), is_covered & ~np.isnan(ra + dec)


@dataclass(frozen=True)
class CounterpartFit:
    """`field` holds the field's fractions by cell. `median_density` is per arcsec²."""

    builder: CandidateBuilder
    model: MatchModel
    field: np.ndarray
    median_density: float

    def summarise(self) -> CounterpartSummary:
        features, model, priors = self.builder.features, self.model, {}
        bins = {
            title: edges.astype(float).round(4).tolist()
            for title, edges in zip(features.expressions, features.edges, strict=True)
        }
        bins |= {CLASS_COLUMN: list(features.classes)} if features.classes else {}
        for axis, title in enumerate(bins):
            others = tuple(np.delete(range(len(bins)), axis))
            histograms = self.field * model.ratios.reshape(self.field.shape), self.field
            counterparts, field = (histogram.sum(axis=others).round(5).tolist() for histogram in histograms)
            priors[title] = FeaturePrior(bins=bins[title], counterparts=counterparts, field=field)
        return CounterpartSummary(
            left_errors=self.builder.left_errors.description,
            right_errors=self.builder.right_errors.description if self.builder.right_errors else None,
            median_error_arcsec=self.builder.left_errors.typical,
            fraction=model.fraction,
            within_radius=model.within_radius,
            systematic_arcsec=model.systematic_variance**0.5,
            tail_fraction=model.tail_fraction,
            density_deg2=self.median_density * model.density_factor * 3600**2,
            priors=priors,
        )


@dataclass(frozen=True)
class CandidateScorer:
    fit: CounterpartFit
    keep_all: bool

    def add_probabilities(
        self, part: Part, left_indices: np.ndarray, matches: pl.DataFrame
    ) -> tuple[np.ndarray, pl.DataFrame]:
        """Return the listed pairs with `COUNTERPART_SCHEMA`, each source's most probable first."""
        builder, model = self.fit.builder, self.fit.model
        is_first = np.diff(left_indices, prepend=-1) > 0
        candidates, values, _ = builder.read_pairs(part, left_indices[is_first], np.cumsum(is_first) - 1, matches)
        candidates = replace(candidates, cells=builder.features.find_cells(values))
        posterior, sources = compute_posterior(model, candidates), candidates.sources
        is_listed = np.full(len(sources), self.keep_all) | (posterior.probabilities > _MIN_LISTED_PROBABILITY)
        distances = evaluate_gaussians(candidates.offsets, candidates.covariances, model.systematic_variance)[1]
        indices = np.flatnonzero(is_listed | (distances < _MAX_LISTED_SIGMAS**2))
        indices = indices[np.argsort(2.0 * sources[indices] - posterior.p_i[indices], kind="stable")]
        sources, p_i = sources[indices], posterior.p_i[indices]
        is_best = np.diff(sources, prepend=-1) > 0
        flags = np.where(is_best, 1, 2 * (2 * p_i > p_i[is_best][np.cumsum(is_best) - 1]))
        added = pl.DataFrame(
            [posterior.p_any[sources], p_i, flags], schema=COUNTERPART_SCHEMA, orient="col", strict=False
        )
        return left_indices[indices], matches[indices].hstack(added)


def _scan_errors(reader: ErrorReader, side: MatchInput, pool: Pool) -> tuple[ErrorReader, np.ndarray]:
    """Return `reader` with its typical error set, and a sample of the major axes' errors, with NaN where missing."""
    stride = side.table.row_count // _MAX_SAMPLED_ROWS + 1

    def read_part(part: Part) -> np.ndarray:
        frame = part.load_columns(reader.reader.columns)[np.arange(-part.start % stride, part.row_count, stride)]
        east, north, covariance = reader.read_covariances(frame)
        return np.sqrt((east + north) / 2 + np.hypot((east - north) / 2, covariance))

    errors = np.concatenate(list(pool.map_parts(read_part, side.table, "Reading errors")))
    if len(errors) and np.isnan(errors).all():
        raise SkysiftError(
            f"{side.table.name} has no usable position error in {reader.description}. Name another column as "
            "position_error, or give one error for the table."
        )
    return replace(reader, typical=float(np.nanmedian(errors)) if len(errors) else 1.0), errors


def _sample_features(right: MatchInput, features: CandidateFeatures, pool: Pool) -> pl.DataFrame:
    stride = right.table.row_count // _MAX_SAMPLED_ROWS + 1

    def read_part(part: Part) -> pl.DataFrame:
        frame = part.load_columns(features.reader.columns)[np.arange(-part.start % stride, part.row_count, stride)]
        return features.read_values(frame)

    return pl.concat(pool.map_parts(read_part, right.table, "Sampling the field"))


def _measure_density(right: MatchInput, pool: Pool) -> DensityMap:
    def count_part(part: Part) -> PixelCounts:
        return PixelCounts.count_positions(*map(to_float_array, right.position_reader.read_part(part).select(POSITION)))

    return build_density_map(reduce(add, pool.map_parts(count_part, right.table, "Measuring the density")))


def _sample_part(builder: CandidateBuilder, stride: int, matched_part: MatchedPart) -> tuple[Candidates, pl.DataFrame]:
    part, (left_indices, matches) = matched_part.part, matched_part.load_matches()
    rows, mask = np.arange(-part.start % stride, part.row_count, stride), (left_indices + part.start) % stride == 0
    candidates, values, is_covered = builder.read_pairs(part, rows, left_indices[mask] // stride, matches.filter(mask))
    sources = (np.cumsum(is_covered) - 1)[candidates.sources]
    return replace(
        candidates,
        sources=sources,
        densities=candidates.densities[is_covered],
        variances=candidates.variances[is_covered],
    ), values


def _fit_sample(
    builder: CandidateBuilder, plan: MatchPlan, radius: float, table_values: pl.DataFrame, pool: Pool
) -> tuple[CounterpartFit, Candidates]:
    row_count = builder.left.table.row_count
    sample_part = partial(_sample_part, builder, row_count // _MAX_FITTED_SOURCES + 1)
    parts, frames = zip(
        *pool.map_tasks(sample_part, plan.iter_parts(), "Learning priors", row_count, attrgetter("row_count")),
        strict=True,
    )
    starts = np.cumsum([0, *(len(part.densities) for part in parts)])
    parts = tuple(replace(part, sources=part.sources + start) for part, start in zip(parts, starts, strict=False))
    sample = Candidates(
        *(np.concatenate(arrays, axis=-1) for arrays in zip(*(vars(part).values() for part in parts), strict=True))
    )
    # The bins follow the likely counterparts as well as the table, in whose tails they often are.
    values, is_close = (
        pl.concat(frames),
        evaluate_gaussians(sample.offsets, sample.covariances, _ASSUMED_SYSTEMATIC**2)[1] < 2,
    )
    close = values.filter(is_close)
    features = builder.features.fit_bins(
        pl.concat([close, table_values.gather_every(table_values.height // (close.height // 3 + 100) + 1)])
        if values.width
        else values
    )
    sample = replace(sample, cells=features.find_cells(values))
    counts = np.bincount(features.find_cells(table_values), minlength=math.prod(features.shape)).reshape(features.shape)
    is_ordered = [axis < len(features.edges) for axis in range(counts.ndim)]
    with threadpool_limits(1):
        model, field = fit_match_model(sample, radius, counts, is_ordered, isinstance(builder.density, DensityMap))
    density = float(np.median(sample.densities)) if len(sample.densities) else 0.0
    return CounterpartFit(replace(builder, features=features), model, field, density), sample


def plan_probabilistic_match(
    mappings: tuple[ColumnMapping, ColumnMapping],
    sides: tuple[MatchInput, MatchInput],
    right_names: dict[str, str],
    options: MatchOptions,
    pool: Pool,
    find_all_pairs: Callable[[float], MatchPlan],
) -> tuple[MatchPlan, CandidateScorer, Candidates, list[str]]:
    """`find_all_pairs` takes a radius. Also return the candidates that the model was fitted to, and notes."""
    left_errors, right_errors = map(find_error_reader, mappings, options.position_errors)
    if not left_errors:
        raise SkysiftError(
            f"{sides[0].table.name} has no position errors that skysift knows. Give their column, 1σ per axis, as "
            "--column position_error=NAME, or one value as --position-error ARCSEC."
        )
    with rename_option_in_errors("--right-column"):
        features = build_candidate_features(mappings[1], options.priors)
    left_errors, left_sample = _scan_errors(left_errors, sides[0], pool)
    right_errors, right_sample = _scan_errors(right_errors, sides[1], pool) if right_errors else (None, np.zeros(1))
    table_values = _sample_features(sides[1], features, pool)
    density = options.right_density / 3600**2 if options.right_density else _measure_density(sides[1], pool)
    needed = [*features.reader.columns, *(right_errors.reader.columns if right_errors else ())]
    builder = CandidateBuilder(
        sides[0], left_errors, right_errors, features, {name: right_names[name] for name in needed}, density
    )
    # A few enormous errors must not set the radius of every source.
    largest = [
        min(np.nanquantile(errors, 0.998), 5 * np.nanmedian(errors)) if len(errors) else 0
        for errors in (left_sample, right_sample)
    ]
    radius = options.radius or _RADIUS_SIGMAS * math.hypot(*largest, _ASSUMED_SYSTEMATIC)
    for attempt in range(3):
        plan = find_all_pairs(radius)
        fit, sample = _fit_sample(builder, plan, radius, table_values, pool)
        needed_radius = _RADIUS_SIGMAS * math.sqrt(left_errors.typical**2 + fit.model.systematic_variance)
        if options.radius or needed_radius < 1.1 * radius or attempt == 2:
            break
        radius = 1.5 * needed_radius
    if options.right_density:
        _check_stated_density(options.right_density, sample, radius)
    else:
        _check_not_cutouts(fit, plan, mappings[1])
    notes = []
    if len(left_sample) and not len(sample.densities):
        notes.append("The tables do not overlap on the sky. Check their position columns, units and frames.")
    if (systematic := fit.model.systematic_variance**0.5) > max(1, 5 * math.hypot(left_errors.typical, largest[1])):
        notes.append(
            f"The offsets are about {systematic:.2g}″, but the median error is {left_errors.typical:.2g}″. Check that "
            "the errors are in arcseconds, or declare their unit."
        )
    if not options.radius and (wide_fraction := np.mean(left_sample > radius / 3) if len(left_sample) else 0):
        notes.append(
            f"{wide_fraction:.2%} of the left rows have errors above {radius / 3:.2g}″, so their counterparts may lie "
            f"beyond the {radius:.3g}″ searched. Match those rows apart, or give --radius."
        )
    if missing_fraction := np.isnan(left_sample).mean() if len(left_sample) else 0:
        notes.append(
            f"{missing_fraction:.1%} of the left rows have no position error, and get the median, "
            f"{left_errors.typical:.2g}″."
        )
    if not features.expressions and options.priors is None:
        notes.append(
            "The right table has no magnitudes that skysift knows. To learn a prior in a column, give --prior NAME."
        )
    if options.radius and needed_radius > 1.4 * radius:
        notes.append(f"--radius leaves out many counterparts. Omit it, or give {needed_radius:.2g} or more.")
    return plan, CandidateScorer(fit, options.radius is not None), sample, notes


def _check_not_cutouts(fit: CounterpartFit, plan: MatchPlan, right: ColumnMapping) -> None:
    """Cut-outs either hold far more rejected candidates than their density predicts, or hold little but candidates."""
    is_sparse_survey = bool(right.surveys) and fit.median_density * 3600**2 < _MIN_SURVEY_DENSITY_DEG2
    if fit.model.density_factor > _MAX_DENSITY_FACTOR or (
        is_sparse_survey and plan.statistics.pair_count > 0.7 * right.table.row_count
    ):
        raise SkysiftError(
            f"{right.table.name} seems to have been downloaded only around the targets, so the density of its sources "
            "cannot be measured. Download whole fields, or 2′ around each target, or give the survey's sources per "
            "deg² as --right-density N."
        )


def _check_stated_density(density_deg2: float, sample: Candidates, radius: float) -> None:
    """All but one of each source's candidates are field sources, which gives a lower limit on their density."""
    area_deg2 = math.pi * (radius / 3600) ** 2 * len(sample.densities)
    field_count = len(sample.sources) - len(np.unique(sample.sources))
    if field_count > _MAX_DENSITY_FACTOR * density_deg2 * area_deg2 + 20:
        raise SkysiftError(
            f"--right-density is {density_deg2:g}, but the candidates show at least {field_count / area_deg2:,.0f} "
            "sources per deg². Give the number per deg², or omit the option."
        )
