"""Writes the sources whose predicted class and label differ, and reads their corrected labels."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from skysift.analysis.provenance import ModelProvenance
from skysift.analysis.validation.ground_truth import GroundTruth
from skysift.analysis.validation.labelled_rows import LabelledRows, get_class_values
from skysift.counts import Counts
from skysift.errors import SkysiftError
from skysift.execution.output import compute_fingerprint, open_output
from skysift.execution.pool import Pool
from skysift.learn.metrics import find_predicted_classes
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.conversion import parse_numbers
from skysift.preprocessing.labels import encode_labels
from skysift.preprocessing.quantity_reader import POSITION, build_reader
from skysift.sky.matching import Pairs, Points, find_pairs
from skysift.tables.publishing import Destination
from skysift.tables.table import Part, Table, rename_conflicting_columns, select_renamed, wrap_read_errors

ROW_COLUMN, LABEL_COLUMN = "table_row", "class"
_LEADING_SCHEMA = {ROW_COLUMN: pl.Int64(), LABEL_COLUMN: pl.String(), "label_source": pl.String()}
_VIEWER_URLS = {
    "legacy_viewer": "https://www.legacysurvey.org/viewer?ra={}&dec={}&zoom=16",
    "aladin_viewer": "https://aladin.cds.unistra.fr/AladinLite/?target={}%20{}&fov=0.03",
}
_POSITION_TOLERANCE_DEG = 10 / 3600


def write_disagreements(
    provenance: ModelProvenance, truth: GroundTruth, rows: LabelledRows, destination: Destination, pool: Pool
) -> None:
    """The table's label column is omitted, so that there is only one to edit."""
    table = provenance.column_mapping.table
    input_columns = [name for name in table.columns if name != truth.label_column]
    output_columns = rename_conflicting_columns(input_columns, [*_LEADING_SCHEMA, *_VIEWER_URLS])
    schema = _LEADING_SCHEMA | table.get_renamed_schema(output_columns) | dict.fromkeys(_VIEWER_URLS, pl.String())
    header = replace(table.header, schema=pl.Schema(schema))
    ra, dec = (pl.col(name).cast(pl.Decimal(12, 6)) for name in POSITION)
    reader = build_reader(provenance.column_mapping, (), POSITION)

    def load_misclassified(start: int) -> pl.DataFrame:
        frame = rows.load_block(start)
        predicted = find_predicted_classes(get_class_values(frame, "p", len(provenance.classes)))
        is_wrong = frame["is_scored"] & (frame["true_class"] != pl.Series(predicted))
        return frame.select("row_index", "true_class", "list_index").filter(is_wrong)

    def extract_rows(part: Part) -> tuple[pl.DataFrame, Counts]:
        if not (part.row_count and part.start in rows.blocks and (wrong := load_misclassified(part.start)).height):
            return pl.DataFrame(schema=header.schema), Counts()
        frame = part.load_columns(table.columns)[wrong["row_index"] - part.start]
        leading = [
            (wrong["row_index"] + 1).alias(ROW_COLUMN),
            pl.Series(LABEL_COLUMN, list(provenance.classes)).gather(wrong["true_class"]),
            pl.Series("label_source", truth.list_names).gather(wrong["list_index"]),
        ]
        links = reader.read_frame(frame).select(
            pl.format(url, ra, dec).alias(name) for name, url in _VIEWER_URLS.items()
        )
        return pl.DataFrame([*leading, *select_renamed(frame, output_columns), *links]), Counts()

    def compute_identity() -> str:
        hashes = [load_misclassified(start).hash_rows().sum() for start in rows.blocks]
        return compute_fingerprint([table], str([hashes, truth.list_names]))

    with open_output(destination, pool, compute_identity, header) as writer:
        writer.write_parts(extract_rows, table.iter_indexed_parts(), "Writing disagreements", table.row_count, Counts)


def read_corrections(
    table: Table,
    provenance: ModelProvenance,
    truth: GroundTruth,
    label: str,
    radius_arcsec: float,
    columns: Mapping[str, str] | None,
    pool: Pool,
) -> tuple[pl.DataFrame, int]:
    """Return `row_index` and `corrected` (a class index, or −1 to exclude the source) for the labelled sources that
    `table` corrects, and the number of its rows that match no source."""
    mapping = resolve_columns(table, {key: name for key, name in (columns or {}).items() if name in table.schema})
    label_column = next((name for key in (LABEL_COLUMN, label.lower()) for name in mapping.get_candidates(key)), None)
    if label_column is None or not (mapping.has_quantity(ROW_COLUMN) or mapping.positions):
        raise SkysiftError(
            f"{table.name} needs a column '{LABEL_COLUMN}' of corrected labels, and '{ROW_COLUMN}' or a position to "
            "identify each source. Start from the table that --disagreements writes."
        )
    with wrap_read_errors(table.name):
        corrected = encode_labels(table.collect([label_column])[label_column], provenance.classes)
    reader = build_reader(mapping, (), POSITION if mapping.positions else ())
    positions = reader.read_frame(table.collect(reader.columns)) if mapping.positions else None
    if mapping.has_quantity(ROW_COLUMN):
        with wrap_read_errors(table.name):
            row_numbers = parse_numbers(table.collect([mapping.get_column(ROW_COLUMN)]).to_series(), (), pl.Float64)
        matches = pl.DataFrame({"row_index": row_numbers.cast(pl.Int64, strict=False) - 1, "corrected": corrected})
        matches = matches if positions is None else matches.hstack(positions.rename(lambda name: f"specified_{name}"))
        is_corrected = pl.col("row_index").is_in(matches["row_index"].implode())
        sources = _load_sources(provenance, truth, lambda rows: rows.filter(is_corrected), pool)
        matches = matches.join(sources, on="row_index")
        if positions is not None and _has_position_mismatch(matches):
            raise SkysiftError(
                f"{table.name} was made for another table: its '{ROW_COLUMN}' and positions do not agree with "
                f"{provenance.column_mapping.table.name}. Remove that column to match by position."
            )
    else:
        assert positions is not None

        def find_nearest(rows: pl.DataFrame) -> Pairs:
            left, right = (Points(frame["ra"].to_numpy(), frame["dec"].to_numpy()) for frame in (positions, rows))
            return find_pairs(left, right, radius_arcsec, workers=1)

        sources = _load_sources(provenance, truth, lambda rows: rows[np.unique(find_nearest(rows).right)], pool)
        pairs = find_nearest(sources)
        matches = sources.select("row_index")[pairs.right].with_columns(corrected=corrected[pairs.left])
    distinct = matches.select("row_index", "corrected").unique()
    if (conflicts := distinct.filter(pl.col("row_index").is_duplicated())).height:
        raise SkysiftError(f"{table.name} gives row {conflicts['row_index'][0] + 1} two different labels. Keep one.")
    return distinct, table.row_count - matches.height


def _load_sources(
    provenance: ModelProvenance, truth: GroundTruth, filter_rows: Callable[[pl.DataFrame], pl.DataFrame], pool: Pool
) -> pl.DataFrame:
    """Return `row_index`, `ra` and `dec` of the labelled rows that `filter_rows` selects from each part."""
    reader = build_reader(provenance.column_mapping, (), POSITION)

    def read_part(part: Part) -> pl.DataFrame:
        row_indices = truth.load_labels(part)["row_index"].unique(maintain_order=True)
        return filter_rows(reader.read_part(part)[row_indices - part.start].with_columns(row_indices))

    return pl.concat(pool.map_parts(read_part, provenance.column_mapping.table, "Finding corrected rows"))


def _has_position_mismatch(matches: pl.DataFrame) -> bool:
    east = ((pl.col("specified_ra") - pl.col("ra") + 180) % 360 - 180) * pl.col("dec").radians().cos()
    north = pl.col("specified_dec") - pl.col("dec")
    return bool(matches.select((east**2 + north**2 > _POSITION_TOLERANCE_DEG**2).any()).item())
