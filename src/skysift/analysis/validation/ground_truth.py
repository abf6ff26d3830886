"""The true classes of a classified table's rows: from a column of labels, or from lists of spectra."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from skysift.analysis.provenance import ModelProvenance
from skysift.analysis.subclasses import encode_subclasses
from skysift.config.output_columns import SUBCLASSES
from skysift.config.spectroscopic_survey import load_spectroscopic_survey
from skysift.crossmatch.labelling import SpectraSummary, build_labeller
from skysift.crossmatch.spectra import read_spectra
from skysift.errors import SkysiftError, rename_option_in_errors
from skysift.execution.output import OutputWriter
from skysift.execution.pool import Pool
from skysift.preprocessing.conversion import parse_numbers
from skysift.preprocessing.labels import (
    encode_labels,
    find_label_column,
    find_redshift_column,
    map_labels_to_indices,
    parse_redshifts,
)
from skysift.preprocessing.quantity_reader import POSITION, QuantityReader, build_reader
from skysift.tables.table import Header, Part, Table, make_unique_names, select_columns, wrap_read_errors
from skysift.tables.writer import PathLike

_POSITION_SCHEMA = pl.Schema({"row_index": pl.Int64, "ra": pl.Float64, "dec": pl.Float64})


@dataclass(frozen=True)
class GroundTruth:
    """`load_labels` returns a part's labels, one per source and list, sorted: `row_index`, `list_index` (into
    `list_names`), `true_class` (a class index), `true_subclass`, `true_redshift` unless it is a star, and `is_galaxy`.
    It reads only `columns`."""

    load_labels: Callable[[Part], pl.DataFrame]
    columns: list[str]
    max_label_count: int
    list_names: list[str]
    removal_counts: dict[str, int]
    credits: dict[str, str]
    label_column: str | None = None
    list_summaries: dict[str, SpectraSummary] = field(default_factory=dict)


def _build_labels(
    row_indices: np.ndarray, list_index: int, true_classes: np.ndarray, labels: pl.Series, redshifts: pl.Series
) -> pl.DataFrame:
    labels = labels.cast(pl.String)
    names = {text: text.strip().lower() for text in labels.drop_nulls().unique()}
    is_star, is_galaxy = (
        labels.is_in(pl.Series([text for text in names if names[text] in choices], dtype=pl.String).implode())
        for choices in (("star", "brown dwarf", *SUBCLASSES), ("galaxy",))
    )
    redshifts = parse_redshifts(redshifts).set(is_star.fill_null(False), None)
    frame = pl.DataFrame({"row_index": row_indices, "true_class": true_classes, "true_redshift": redshifts})
    frame = frame.with_columns(true_subclass=encode_subclasses(labels), is_galaxy=is_galaxy)
    return frame.filter(true_classes >= 0).with_columns(list_index=pl.lit(list_index, pl.Int16))


def read_label_column(provenance: ModelProvenance, label: str) -> GroundTruth:
    mapping, table = provenance.column_mapping, provenance.column_mapping.table
    if label == "class" and not mapping.get_candidates(label):
        # `train --predictions` stores the name of its label column in the metadata.
        label = table.header.metadata.label_column or label
    column = find_label_column(table, label, "give --against SPECTRA --survey NAME")
    redshift_columns = list(filter(None, [find_redshift_column(mapping)]))
    columns = list(dict.fromkeys([column, *redshift_columns]))

    def load_labels(part: Part) -> pl.DataFrame:
        frame = part.load_columns(columns)
        with wrap_read_errors(table.name):
            true_classes = encode_labels(frame[column], provenance.classes)
            z = parse_numbers(frame[redshift_columns[0]], ()) if redshift_columns else pl.Series(dtype=pl.Float32)
        z = z if redshift_columns else z.extend_constant(None, part.row_count)
        return _build_labels(part.start + np.arange(part.row_count), 0, true_classes, frame[column], z)

    label_source = table.header.metadata.labels
    credits = {label_source.survey: label_source.credit} if label_source else {}
    return GroundTruth(load_labels, columns, table.row_count, [column], {}, credits, column)


def match_spectra_labels(
    provenance: ModelProvenance,
    spectra_lists: Sequence[tuple[Table, str | PathLike]],
    radius_arcsec: float,
    columns: Mapping[str, str] | None,
    pool: Pool,
) -> GroundTruth:
    table, class_indices = provenance.column_mapping.table, map_labels_to_indices(provenance.classes)
    reader = build_reader(provenance.column_mapping, POSITION)

    def iter_parts() -> Iterator[Part]:
        return (replace(part, read=partial(_load_positions, reader, part)) for part in table.iter_indexed_parts())

    surveys = [load_spectroscopic_survey(survey) for _, survey in spectra_lists]
    titles = [survey.title for survey in surveys]
    names = [
        f"{title}, {Path(spectra.name).name}" if titles.count(title) > 1 and spectra.files else title
        for title, (spectra, _) in zip(titles, spectra_lists, strict=True)
    ]
    names = make_unique_names(names)
    positions = Table(table.name, Header(_POSITION_SCHEMA), table.row_count, iter_parts, table.files)
    frames, summaries = [], {}
    for index, (name, survey, (spectra, _)) in enumerate(zip(names, surveys, spectra_lists, strict=True)):
        with rename_option_in_errors("--spectra-column"):
            filtered_spectra = read_spectra(spectra, survey, None, columns, pool)
        labeller = build_labeller(positions, None, survey, filtered_spectra, None, radius_arcsec)
        frame, _, summaries[name] = labeller.write_labels(OutputWriter(None, pool, labeller.header, None))
        assert frame is not None
        classes = frame["class"].replace_strict(class_indices, default=-1, return_dtype=pl.Int8).to_numpy()
        frames.append(_build_labels(frame["row_index"].to_numpy(), index, classes, frame["class"], frame["spec_z"]))
    labels = pl.concat(frames).sort("row_index", maintain_order=True)
    removed = {
        "a list's spectra disagree": sum(summary.conflicts for summary in summaries.values()),
        "a class that the model lacks": sum(summary.sources for summary in summaries.values()) - labels.height,
    }
    if not labels.height and not any(removed.values()):
        raise SkysiftError(
            f"No spectrum in {', '.join(spectra.name for spectra, _ in spectra_lists)} lies within {radius_arcsec:g}″ "
            f"of a source in {table.name}. Check that their footprints overlap, or increase --radius."
        )
    row_indices, credits = labels["row_index"].to_numpy(), {survey.title: survey.credit for survey in surveys}
    return GroundTruth(
        lambda part: labels[part.find_span(row_indices)], [], labels.height, names, removed, credits, None, summaries
    )


def _load_positions(reader: QuantityReader, part: Part, columns: list[str]) -> pl.DataFrame:
    """Only row indices and positions go through the match, however many columns the table has."""
    frame = pl.DataFrame({"row_index": part.start + np.arange(part.row_count, dtype=np.int64)})
    return select_columns(frame.hstack(reader.read_part(part)) if set(columns) & set(POSITION) else frame, columns)
