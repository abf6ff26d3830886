"""Selects the rows of each part for `select`: the cuts first, then a threshold on the probability, then the ranking."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np
import polars as pl

from skysift.analysis.samples.excluded_regions import RegionTest
from skysift.analysis.samples.purity import ProbabilityReader, PurityThreshold, find_threshold
from skysift.analysis.samples.sample_cuts import CutFilter, TableExpression
from skysift.compiled import compile_kernel
from skysift.config.output_columns import FLAGS_COLUMN
from skysift.counts import declare_count, declare_counter
from skysift.crossmatch.matcher import MatchedPart
from skysift.execution.pool import Pool, load_rows
from skysift.preprocessing.quantity_reader import QuantityReader
from skysift.preprocessing.value_counts import ValueCounts
from skysift.tables.arrays import to_float_array
from skysift.tables.table import Part, Table, filter_rows, select_columns
from skysift.threads import map_threaded

KNOWN_REASON, REGION_REASON = "already known", "excluded region"
UNCLASSIFIED_REASON, UNRELIABLE_REASON, PROBABILITY_REASON = "not classified", "artefact or saturated", "probability"
NO_SORT_VALUE_REASON, RANK_REASON = "sort value (no value)", "below the top"
RANK_COLUMN = "rank"
MAX_CACHED_ROWS = 64_000_000
"""The probabilities of a table up to this size are kept between passes. A larger table's are computed again."""
_KEY, _ROW = " key", " row"


@dataclass(frozen=True, kw_only=True)
class SelectionCounts(ValueCounts):
    """`removed_rows` is keyed by reason. `table_probability` sums over all rows, and `member_probability` over those
    that are written, of which `member_count` have a probability above a half."""

    removed_rows: Counter[str] = declare_counter("")
    table_probability: float = declare_count("table probability")
    member_probability: float = declare_count("member probability")
    member_count: int = declare_count("members")


@dataclass(frozen=True)
class SelectionTask:
    """A part, perhaps with its matches to known sources, and with the result of `score_rows` if that was kept."""

    item: Part | MatchedPart
    scored: tuple[np.ndarray, SelectionCounts] | None = None

    @property
    def part(self) -> Part:
        return self.item.part if isinstance(self.item, MatchedPart) else self.item

    @property
    def row_count(self) -> int:
        return self.item.row_count


@dataclass(frozen=True)
class RowSelector:
    """`position_reader` serves `regions`. Rows with one of `excluded_flags` are removed. The ranking is by `sort_key`,
    or else by falling probability."""

    cut_filter: CutFilter
    output_columns: list[str]
    regions: tuple[RegionTest, ...] = ()
    position_reader: QuantityReader | None = None
    probability: ProbabilityReader | None = None
    excluded_flags: int = 0
    threshold: float = 0.0
    sort_key: TableExpression | None = None
    descending: bool = True

    @property
    def reasons(self) -> list[str]:
        """Every reason for which a row can be removed, in order."""
        later = UNCLASSIFIED_REASON, UNRELIABLE_REASON, PROBABILITY_REASON, NO_SORT_VALUE_REASON, RANK_REASON
        return [*self.cut_filter.reasons, REGION_REASON, KNOWN_REASON, *later]

    def _load_columns(self, task: SelectionTask, extra: Iterable[str] = ()) -> pl.DataFrame:
        columns = [*self.cut_filter.columns, *(self.position_reader.columns if self.position_reader else ())]
        columns += [*self.probability.columns, *[FLAGS_COLUMN] * bool(self.excluded_flags)] if self.probability else []
        return task.part.load_columns(list(dict.fromkeys([*extra, *(() if task.scored else columns)])))

    def score_rows(self, task: SelectionTask, frame: pl.DataFrame | None = None) -> tuple[np.ndarray, SelectionCounts]:
        """Return each row's probability, or 0 without a class. It is NaN for the rows that a cut removes."""
        if task.scored:
            return task.scored
        frame = self._load_columns(task) if frame is None else frame
        mask, removed, value_counts = self.cut_filter.find_rows(frame, task.part)

        def remove_rows(reason: str, is_removed: np.ndarray) -> None:
            removed[reason] += int(np.count_nonzero(mask & is_removed))
            np.logical_and(mask, ~is_removed, out=mask)

        if self.position_reader:
            ra, dec = map(to_float_array, self.position_reader.read_frame(frame.filter(mask)))
            is_inside = np.zeros(len(mask), bool)
            is_inside[mask] = np.logical_or.reduce([contains_positions(ra, dec) for contains_positions in self.regions])
            remove_rows(REGION_REASON, is_inside)
        if isinstance(task.item, MatchedPart):
            remove_rows(KNOWN_REASON, np.bincount(task.item.load_matches()[0], minlength=len(mask)) > 0)
        p, total = np.zeros(len(mask), np.float32), 0.0
        if self.probability:
            p = self.probability.read_frame(frame)
            total = float(np.nansum(p, dtype=float)) if self.probability.counterpart_columns else 0.0
            if self.excluded_flags:
                flags = frame[FLAGS_COLUMN].cast(pl.Int16, strict=False).fill_null(0).to_numpy()
                remove_rows(UNRELIABLE_REASON, flags & self.excluded_flags != 0)
            remove_rows(UNCLASSIFIED_REASON, np.isnan(p))
        counts = SelectionCounts(removed_rows=removed, table_probability=total, **vars(value_counts))
        return _mask_scores(p, mask), counts

    def _apply_threshold(
        self, task: SelectionTask, extra: list[str]
    ) -> tuple[pl.DataFrame, np.ndarray, np.ndarray, SelectionCounts]:
        """Return the `extra` columns of the whole part, its scores, and the mask of the rows that reach `threshold`."""
        frame = self._load_columns(task, extra)
        p, counts = self.score_rows(task, frame)
        mask = p >= self.threshold
        below_count = len(p) - counts.removed_rows.total() - int(np.count_nonzero(mask))
        return frame, p, mask, counts + SelectionCounts(removed_rows=Counter({PROBABILITY_REASON: below_count}))

    def __call__(self, task: SelectionTask) -> tuple[pl.DataFrame, SelectionCounts]:
        frame, p, mask, counts = self._apply_threshold(task, self.output_columns)
        counts += _count_members(np.compress(mask, p)) if self.probability else SelectionCounts()
        return filter_rows(select_columns(frame, self.output_columns), mask), counts

    def rank_part(self, top_count: int | None, task: SelectionTask) -> tuple[pl.DataFrame, SelectionCounts]:
        """Return the sort key, row index and probability of the part's best rows."""
        frame, p, mask, counts = self._apply_threshold(task, self.sort_key.columns if self.sort_key else [])
        indices = np.flatnonzero(mask)
        keys = self.sort_key.evaluate(frame.filter(mask)) if self.sort_key else pl.Series(p[indices])
        keys = keys.fill_nan(None) if keys.dtype.is_float() else keys
        counts += SelectionCounts(removed_rows=Counter({NO_SORT_VALUE_REASON: keys.null_count()}))
        rows = pl.DataFrame({_KEY: keys, _ROW: indices + task.part.start, "p": p[indices]}).drop_nulls()
        return self.take_best(rows, top_count), counts

    def take_best(self, rows: pl.DataFrame, top_count: int | None) -> pl.DataFrame:
        """Of equal rows, the earlier is better."""
        return rows.lazy().sort(_KEY, _ROW, descending=[self.descending, False]).slice(0, top_count).collect()


@compile_kernel
def _mask_scores(p: np.ndarray, mask: np.ndarray) -> np.ndarray:
    scores = np.empty_like(p)
    for i in range(len(p)):
        value = p[i]
        scores[i] = value if mask[i] else np.nan
    return scores


def _count_members(p: np.ndarray) -> SelectionCounts:
    return SelectionCounts(member_probability=float(p.sum(dtype=float)), member_count=int(np.count_nonzero(p > 0.5)))


@dataclass
class SelectionPasses:
    """The passes over a table. `iter_items` yields its indexed parts, or their matches to known sources."""

    table: Table
    iter_items: Callable[[], Iterator[Part | MatchedPart]]
    pool: Pool
    scored: list[tuple[np.ndarray, SelectionCounts]] = field(default_factory=list)

    def iter_tasks(self) -> Iterator[SelectionTask]:
        return map(SelectionTask, self.iter_items(), self.scored or repeat(None))

    def _map_tasks(self, function: Callable[[SelectionTask], Any], description: str) -> Iterator[Any]:
        return self.pool.map_tasks(
            function, self.iter_tasks(), description, self.table.row_count, attrgetter("row_count")
        )

    def find_threshold(self, selector: RowSelector, purity: float) -> PurityThreshold:
        if self.table.row_count <= MAX_CACHED_ROWS and self.pool.client is None:
            self.scored = list(self._map_tasks(selector.score_rows, "Reading probabilities"))

        def map_probabilities(function: Callable[[np.ndarray], Any]) -> Iterator[Any]:
            if self.scored:
                return map_threaded(function, (scores for scores, _ in self.scored), self.pool.worker_count)
            return self._map_tasks(lambda task: function(selector.score_rows(task)[0]), "Reading probabilities")

        return find_threshold(map_probabilities, purity)

    def collect_ranked_rows(self, selector: RowSelector, top_count: int | None) -> tuple[pl.DataFrame, SelectionCounts]:
        """Return the best rows in order, followed by a column of ranks. Only the parts that hold one are read in
        full."""
        frames, total = list[pl.DataFrame](), SelectionCounts()
        for rows, counts in self._map_tasks(partial(selector.rank_part, top_count), "Ranking"):
            frames, total = (
                [selector.take_best(pl.concat([*frames, rows]), top_count)] if top_count else [*frames, rows],
                total + counts,
            )
        best = selector.take_best(pl.concat(frames), top_count)
        row_indices, columns = np.sort(best[_ROW].to_numpy()), selector.output_columns
        frame = load_rows(self.table, row_indices, columns, self.pool)[np.searchsorted(row_indices, best[_ROW])]
        below_count = self.table.row_count - total.removed_rows.total() - best.height
        total += replace(_count_members(best["p"].to_numpy()), removed_rows=Counter({RANK_REASON: below_count}))
        return frame.hstack([pl.Series(_ROW, range(1, best.height + 1), pl.Int64)]), total
