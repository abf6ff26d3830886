"""Joins each part of the left table to its matches, and describes the joined table."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from skysift.config.choices import JoinMode, PairMode
from skysift.config.output_columns import COUNTERPART_SCHEMA
from skysift.config.photometric_survey import load_surveys
from skysift.counts import Counts, declare_count
from skysift.crossmatch.bands import SEPARATION
from skysift.crossmatch.matcher import MatchedPart
from skysift.crossmatch.probabilistic import CandidateScorer
from skysift.execution.hats_writer import HEALPIX_COLUMN
from skysift.preprocessing.column_mapping import ColumnMapping
from skysift.tables.metadata import EpochShift, MatchStep, TableMetadata
from skysift.tables.table import Header, Table, filter_rows, rename_conflicting_columns, select_renamed, take_rows
from skysift.version import __version__

SEPARATION_COLUMN = "sep_arcsec"


@dataclass(frozen=True, kw_only=True)
class JoinCounts(Counts):
    output_rows: int = declare_count("rows")
    matched_rows: int = declare_count("matched")
    pair_count: int = declare_count("pairs")
    counterpart_count: int = declare_count("counterparts")


@dataclass(frozen=True)
class PartJoiner:
    """`left_columns` and `right_columns` map each side's columns to their names in the output.

    `scorer` adds each candidate's probabilities.
    """

    left_columns: dict[str, str]
    right_columns: dict[str, str]
    mode: JoinMode
    scorer: CandidateScorer | None = None

    def __call__(self, matched_part: MatchedPart) -> tuple[pl.DataFrame, JoinCounts]:
        left_indices, matches = matched_part.load_matches()
        row_count, counterpart_count = matched_part.row_count, 0
        if self.scorer:
            left_indices, matches = self.scorer.add_probabilities(matched_part.part, left_indices, matches)
            counterpart_count = matches.filter(pl.col("p_any") * pl.col("p_i") > 0.5).height
        match_counts = np.bincount(left_indices, minlength=row_count)
        frame = select_renamed(matched_part.part.load_columns(list(self.left_columns)), self.left_columns)
        if self.mode == "anti":
            frame = filter_rows(frame, match_counts == 0)
        else:
            if self.mode == "left" and not match_counts.all():
                left_indices = np.repeat(np.arange(row_count), np.maximum(match_counts, 1))
                has_match = match_counts[left_indices] > 0
                match_indices = pl.Series(np.cumsum(has_match) - 1).set(pl.Series(~has_match), None)
                matches = matches.select(pl.all().gather(match_indices))
            if match_counts.max(initial=0) > 1:
                frame = take_rows(frame, left_indices)
            elif len(left_indices) < row_count:
                frame = filter_rows(frame, match_counts > 0)
            right_columns = (matches[name] for name in self.right_columns.values())
            frame = pl.DataFrame([*frame, *right_columns, matches[SEPARATION].alias(SEPARATION_COLUMN)])
            if self.scorer:
                frame = frame.hstack(
                    matches.select(*COUNTERPART_SCHEMA).with_columns(pl.col("p_any", "match_flag").fill_null(0))
                )
        return frame, JoinCounts(
            output_rows=frame.height,
            matched_rows=int(np.count_nonzero(match_counts)),
            pair_count=int(match_counts.sum()),
            counterpart_count=counterpart_count,
        )


def build_joiner(left: Table, right: Table, mode: JoinMode, is_probabilistic: bool) -> PartJoiner:
    if mode == "anti":
        return PartJoiner(rename_conflicting_columns(left.columns, []), {}, mode)
    added = [SEPARATION_COLUMN, *(COUNTERPART_SCHEMA if is_probabilistic else ())]
    left_columns = rename_conflicting_columns(left.columns, added)
    right_columns = rename_conflicting_columns(right.columns, [*left_columns.values(), *added], "_right")
    # A HATS index orders only the table that it came from.
    right_columns.pop(HEALPIX_COLUMN, None)
    return PartJoiner(left_columns, right_columns, mode)


def build_join_header(
    joiner: PartJoiner,
    left: ColumnMapping,
    right: ColumnMapping,
    radius_arcsec: float,
    pairs: PairMode,
    epoch_shift: EpochShift | None,
) -> Header:
    added = {SEPARATION_COLUMN: pl.Float64(), **(COUNTERPART_SCHEMA if joiner.scorer else {})}
    first = left.table.header.select_columns(joiner.left_columns)
    second = right.table.header.select_columns(joiner.right_columns, {} if joiner.mode == "anti" else added)
    units = first.units | second.units
    metadata = left.table.header.metadata.merge_with(left.to_metadata())
    if joiner.mode != "anti":
        units[SEPARATION_COLUMN] = "arcsec"
        metadata = right.table.header.metadata.merge_with(metadata, _merge_mappings(left, right, joiner.right_columns))
    step = MatchStep(
        radius_arcsec=radius_arcsec,
        pairs=pairs,
        join=joiner.mode,
        right=Path(right.table.name).name,
        right_surveys=list(right.surveys),
        right_columns=list(joiner.right_columns.values()),
    )
    details = {"epoch_shift": epoch_shift, "counterparts": joiner.scorer and joiner.scorer.fit.summarise()}
    step = step.model_copy(update={key: value for key, value in details.items() if value})
    history = TableMetadata(version=__version__, matches=[*left.table.header.metadata.matches, step])
    schema = pl.Schema({**first.schema, **second.schema})
    return Header(schema, units, metadata.merge_with(history), first.annotations | second.annotations)


def _merge_mappings(left: ColumnMapping, right: ColumnMapping, right_columns: dict[str, str]) -> TableMetadata:
    """Record which column of the joined table holds each quantity. The left table has precedence."""
    # A survey that both tables have is read from the left alone, so that its columns are never mixed.
    excluded = {
        quantity
        for key, survey in load_surveys().items()
        if key in left.surveys and key in right.surveys
        for quantity in survey.quantities
    }
    right_quantities = {
        quantity: right_columns[column]
        for quantity, column in right.to_metadata().quantities.items()
        if column in right_columns and quantity not in excluded
    }
    right_positions = [(right_columns[ra], right_columns[dec]) for ra, dec in right.positions]
    is_left_first = left.position_rank <= right.position_rank
    return TableMetadata(
        surveys=right.surveys | left.surveys,
        ab_columns=sorted(
            {*left.ab_columns, *(right_columns[name] for name in right.ab_columns if name in right_columns)}
        ),
        quantities=right_quantities | left.to_metadata().quantities,
        scales={name: scale for name, scale in right.scales.items() if name in right_quantities} | left.scales,
        positions=[*left.positions, *right_positions] if is_left_first else [*right_positions, *left.positions],
        position_rank=min(left.position_rank, right.position_rank),
    )
