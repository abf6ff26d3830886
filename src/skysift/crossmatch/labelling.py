"""Gives photometric sources the classes of their spectra."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from skysift.config import sql
from skysift.config.recipe import Cut, Recipe
from skysift.config.spectroscopic_survey import SpectroscopicSurvey
from skysift.counts import Counts, declare_count, declare_counter
from skysift.crossmatch.bands import SEPARATION
from skysift.crossmatch.epochs import MatchInput, build_match_input
from skysift.crossmatch.matcher import MatchedPart, match_tables
from skysift.crossmatch.spectra import FilteredSpectra
from skysift.execution.output import OutputWriter
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.features import apply_cut_masks, evaluate_cuts
from skysift.preprocessing.quantity_reader import QuantityReader, build_reader
from skysift.tables.metadata import LabelSource, TableMetadata
from skysift.tables.table import Header, Table, rename_conflicting_columns, select_renamed
from skysift.tables.writer import PathLike
from skysift.version import __version__

LABEL_SCHEMA = {"class": pl.String(), "spec_z": pl.Float32(), "spec_sep_arcsec": pl.Float64()}
MAX_LISTED_CONFLICTS = 20


@dataclass(frozen=True)
class SpectraSummary:
    """The outcome counts of one list of spectra. `removed` counts those that each of its cuts excluded."""

    survey: str
    spectra: int
    removed: dict[str, int]
    skipped_cuts: list[str]
    unmatched_spectra: int
    repeat_spectra: int
    conflicts: int
    sources: int

    @property
    def outcome_counts(self) -> dict[str, int]:
        removed = self.removed | {"no source nearby": self.unmatched_spectra, "repeats": self.repeat_spectra}
        removed = {f"left out: {reason}": count for reason, count in removed.items() if count}
        return {"listed": self.spectra, **removed, "sources labelled": self.sources}


@dataclass(frozen=True, kw_only=True)
class LabelCounts(Counts):
    """`conflicting_rows` is keyed by one-based row number, and holds only the first few of each part."""

    rows_by_class: Counter[str] = declare_counter("class ")
    spectra_by_cut: Counter[str] = declare_counter("cut ")
    conflicting_rows: Counter[str] = declare_counter("conflict ")
    conflict_count: int = declare_count("conflicts")
    repeat_count: int = declare_count("repeats")


@dataclass(frozen=True)
class Labeller:
    """`photometry_cuts` are the recipe's label cuts that read the photometry, through `cut_reader`."""

    sources: MatchInput
    survey: SpectroscopicSurvey
    spectra: FilteredSpectra
    photometry_cuts: dict[str, Cut]
    cut_reader: QuantityReader
    output_columns: dict[str, str]
    radius_arcsec: float
    header: Header

    def write_labels(
        self, writer: OutputWriter, scratch: PathLike | None = None
    ) -> tuple[pl.DataFrame | None, LabelCounts, SpectraSummary]:
        """Match each spectrum to its nearest source. The frame is None if `writer` has a destination."""
        spectra = build_match_input(resolve_columns(self.spectra.table))
        columns = {"class": "class", "redshift": "spec_z"}
        with writer.open_scratch_directory(scratch) as directory:
            plan = match_tables(self.sources, spectra, columns, self.radius_arcsec, "claimed", writer.pool, directory)
            label_part = partial(_label_part, self.output_columns, self.photometry_cuts, self.cut_reader)
            row_count = self.sources.table.row_count
            frame, counts = writer.write_parts(label_part, plan.iter_parts(), "Writing", row_count, LabelCounts)
        photometry_removals = {name: counts.spectra_by_cut[name] for name in self.photometry_cuts}
        summary = SpectraSummary(
            survey=self.survey.title,
            spectra=self.spectra.row_count,
            removed=self.spectra.removal_counts | photometry_removals,
            skipped_cuts=[name for name in self.spectra.skipped_cuts if name not in self.photometry_cuts],
            unmatched_spectra=spectra.table.row_count - plan.statistics.pair_count,
            repeat_spectra=counts.repeat_count,
            conflicts=counts.conflict_count,
            sources=counts.rows_by_class.total(),
        )
        return frame, counts, summary


def build_labeller(
    table: Table,
    columns: Mapping[str, str] | None,
    survey: SpectroscopicSurvey,
    spectra: FilteredSpectra,
    recipe: Recipe | None,
    radius_arcsec: float,
) -> Labeller:
    column_mapping = resolve_columns(table, columns)
    # A label cut that the list of spectra has no columns for may find them in the photometry.
    cut_mapping = resolve_columns(table, columns, survey.photometry)
    available = {name for name in survey.photometry if cut_mapping.has_quantity(name)}
    cuts, quantities = {}, set[str]()
    for name, cut in recipe.label_cuts.items() if recipe else ():
        names = set(sql.parse_expression(cut.keep).names) - {"class"}
        if name in spectra.skipped_cuts and names <= available:
            cuts[name] = cut
            quantities |= names
    output_columns = rename_conflicting_columns(table.columns, LABEL_SCHEMA)
    source = LabelSource(survey=survey.title, credit=survey.credit, radius_arcsec=radius_arcsec)
    header = table.header.select_columns(output_columns, LABEL_SCHEMA)
    metadata = header.metadata.merge_with(
        column_mapping.to_metadata(), TableMetadata(version=__version__, labels=source)
    )
    header = replace(header, units=header.units | {"spec_sep_arcsec": "arcsec"}, metadata=metadata)
    sources, cut_reader = build_match_input(column_mapping), build_reader(cut_mapping, sorted(quantities))
    return Labeller(sources, survey, spectra, cuts, cut_reader, output_columns, radius_arcsec, header)


def _label_part(
    output_columns: dict[str, str], cuts: dict[str, Cut], cut_reader: QuantityReader, matched_part: MatchedPart
) -> tuple[pl.DataFrame, LabelCounts]:
    part = matched_part.part
    row_indices, matches = matched_part.load_matches()
    matches, removal_counts = matches.with_columns(row=row_indices), dict[str, int]()
    if cuts:
        cut_masks = evaluate_cuts(cut_reader.read_part(part)[row_indices].with_columns(matches["class"]), cuts)
        mask, removal_counts = apply_cut_masks(cut_masks, len(row_indices))
        matches = matches.filter(mask)
    sources = matches.group_by("row", maintain_order=True).agg(
        pl.all().first(), is_consistent=pl.col("class").n_unique() == 1
    )
    labelled, conflicts = sources.filter("is_consistent"), sources.filter(~pl.col("is_consistent"))["row"]
    passthrough = select_renamed(part.load_columns(list(output_columns))[labelled["row"].to_numpy()], output_columns)
    added_columns = labelled["class"], labelled["spec_z"], labelled[SEPARATION].alias("spec_sep_arcsec")
    return pl.DataFrame([*passthrough, *added_columns]), LabelCounts(
        rows_by_class=Counter(dict(labelled["class"].value_counts().iter_rows())),
        spectra_by_cut=Counter(removal_counts),
        conflicting_rows=Counter(str(part.start + row + 1) for row in conflicts[:MAX_LISTED_CONFLICTS]),
        conflict_count=len(conflicts),
        repeat_count=matches.height - sources.height,
    )
