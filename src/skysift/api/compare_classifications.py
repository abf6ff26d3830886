"""`compare_classifications`: two classified tables on their common rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
import polars as pl

from skysift.analysis.comparison import (
    NO_CLASS,
    Outcomes,
    PairedScores,
    align_by_key,
    align_by_order,
    align_by_position,
    check_equal_priors,
    compute_paired_scores,
    count_outcomes,
    describe_changed_rows,
    load_compared_rows,
    merge_classes,
    select_scored_outcomes,
    sum_confusion,
)
from skysift.analysis.provenance import read_provenance
from skysift.api.support.arguments import list_input_files, list_table_notes, parse_radius, resolve_optional_destination
from skysift.api.support.results import Result, exclude_from_summary
from skysift.config.choices import AlignMode
from skysift.counts import Counts
from skysift.errors import SkysiftError
from skysift.execution.output import open_output
from skysift.execution.pool import Pool, create_pool
from skysift.formatting import format_counts
from skysift.models.identifiers import find_identifier_columns
from skysift.plotting.comparison_page import build_comparison_page
from skysift.plotting.page import resolve_page_destination
from skysift.preprocessing.catalogue import open_catalogue
from skysift.preprocessing.column_mapping import ColumnMapping, find_column
from skysift.preprocessing.dialects import ColumnIndex
from skysift.preprocessing.labels import find_label_column
from skysift.tables.publishing import Destination
from skysift.tables.reader import TableLike
from skysift.tables.table import Header, Part, Table, wrap_frame
from skysift.tables.writer import PathLike


@dataclass(frozen=True, kw_only=True)
class CompareResult(Result):
    """`transitions[first class][second class]` counts the common `rows`. `table` lists those that `changed`, gained or
    lost their class, with their one-based row numbers. `scores` and the three fields before it are None without
    labels, and `removed` counts the common rows that were not scored."""

    verdict: str
    rows: int
    only_in_first: int
    only_in_second: int
    aligned_by: str
    changed: int
    transitions: dict[str, dict[str, int]]
    removed: dict[str, int]
    error_difference: float | None
    error_difference_interval: tuple[float, float] | None
    mcnemar_p: float | None
    scores: PairedScores | None
    output: Path | None
    table: Any = exclude_from_summary()
    figures: dict[str, Any] = exclude_from_summary()
    plots: dict[str, Any] = exclude_from_summary()


def compare_classifications(
    first: TableLike,
    second: TableLike,
    output: PathLike | None = None,
    *,
    label: str = "class",
    align: AlignMode = "auto",
    id_column: str | None = None,
    radius: Any = 1.0,
    changes: PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
) -> CompareResult:
    """Count the sources that changed class between two tables and, with labels, test which table is better.

    Args:
        first: The output of `classify` or `train --predictions`.
        second: Another, with the same priors.
        output: The HTML page to write.
        label: The column of true classes, in either table. Rows that either model was trained on are not scored.
        align: `id`, `position` or `order`. By default, the first of these that the tables allow.
        id_column: The identifier column that both tables have. By default, it is found by its name.
        radius: The maximum separation of two rows of one source, in arcseconds.
        changes: Where to write the result's `table` of the sources that changed class.
        columns: The columns of `ra` and `dec` in both tables, if they are not recognised.
        overwrite: Replace outputs that exist.
        workers: Threads to use. By default, all cores.

    Examples:
        >>> first = skysift.classify("download.csv")
        >>> second = skysift.classify(first.table.drop("w3mpro"))
        >>> skysift.compare_classifications(first, second).rows
        5000
    """
    if align not in get_args(AlignMode):
        raise SkysiftError(f"--align is '{align}'. Give {', '.join(get_args(AlignMode))}.")
    with create_pool(workers) as pool:
        tables = [open_catalogue(source, workers, columns) for source in (first, second)]
        provenances, input_files = (
            [read_provenance(table, None, columns, None) for table in tables],
            list_input_files(tables),
        )
        page_destination = resolve_page_destination(output, overwrite=overwrite, inputs=input_files)
        table_destination = resolve_optional_destination(changes, overwrite, input_files)
        merged = merge_classes(provenances)
        check_equal_priors(provenances, merged)
        classes, key_columns = list(dict.fromkeys(merged[0])), _find_key_columns(tables, id_column, align)
        label_columns = [_find_label_column(table, label) for table in tables]
        if label != "class" and not any(label_columns):
            find_label_column(tables[0], label, "omit it")
        sides = [
            load_compared_rows(provenance, list(map(classes.index, names)), key, label_column, pool)
            for provenance, names, key, label_column in zip(
                provenances, merged, key_columns, label_columns, strict=True
            )
        ]
        mappings, method = [item.column_mapping for item in provenances], "id" if id_column else align
        outcomes, aligned_by, alignment_notes = _align_rows(
            mappings, sides, method, key_columns[0], parse_radius(radius), pool
        )
        keys = sides[0]["key"].alias(key_columns[0]) if key_columns[0] else None
        del sides
        changed = describe_changed_rows(outcomes.changed, mappings[0], keys, classes, pool)
        if table_destination:
            _write_changed_rows(changed, table_destination, pool)

    names, row_count = [*classes, NO_CLASS], int(outcomes.counts["row_count"].sum())
    counts = sum_confusion(outcomes.counts, "first_class", "second_class", len(names)).tolist()
    transitions = {name: dict(zip(names, row, strict=True)) for name, row in zip(names, counts, strict=True)}
    scored, removed = select_scored_outcomes(outcomes.counts)
    scores = compute_paired_scores(scored, classes) if scored.height else None
    notes = [*list_table_notes(*tables), *alignment_notes]
    notes += [
        f"{item.table_name} does not record its priors. The comparison holds only if they are the other's."
        for item in provenances
        if not item.priors
    ]
    if unchecked_count := int(scored.filter(~pl.col("is_checked"))["row_count"].sum()):
        notes.append(f"Overlap with the training sets was not checked for {unchecked_count:,} scored rows.")
    notes += (
        [f"The classes are compared as {' and '.join(classes)}."]
        if merged != [list(item.classes) for item in provenances]
        else []
    )
    if not scores:
        notes.append(
            f"No row could be scored ({format_counts(removed)})."
            if any(label_columns)
            else "There are no labels, so there are no scores. Name their column with --label."
        )
    verdict = max(item.summary_prefix for item in provenances) + _format_verdict(transitions, scores)
    page = build_comparison_page([item.table_name for item in provenances], verdict, transitions, scores, notes)
    page_destination.write_page(page)
    return CompareResult(
        verdict=verdict,
        rows=row_count,
        only_in_first=tables[0].row_count - row_count,
        only_in_second=tables[1].row_count - row_count,
        aligned_by=aligned_by,
        changed=changed.height,
        transitions=transitions,
        removed=removed if any(label_columns) else {},
        error_difference=scores.error_difference if scores else None,
        error_difference_interval=scores.error_difference_interval if scores else None,
        mcnemar_p=scores.mcnemar_p if scores else None,
        scores=scores,
        output=page_destination.path,
        table=changed,
        figures=page.figures,
        plots=page.plots,
        notes=tuple(notes),
    )


def _write_changed_rows(rows: pl.DataFrame, destination: Destination, pool: Pool) -> None:
    def load_part(part: Part) -> tuple[pl.DataFrame, Counts]:
        return part.load_columns(rows.columns), Counts()

    with open_output(destination, pool, lambda: str(rows.hash_rows().sum()), Header(rows.schema)) as writer:
        writer.write_parts(load_part, wrap_frame("the changes", rows).iter_parts(), "Writing", rows.height, Counts)


def _find_label_column(table: Table, label: str) -> str | None:
    index = ColumnIndex(table.columns)
    recorded = table.header.metadata.label_column if label == "class" else None
    name = next((name for name in (label, recorded) if name and index.get_columns(name.strip().lower())), None)
    return name and find_label_column(table, name, "omit it")


def _find_key_columns(tables: list[Table], id_column: str | None, align: str) -> list[str | None]:
    if id_column:
        names: list[str | None] = [find_column(table, id_column) for table in tables]
        if any(table.schema[str(name)].is_nested() for table, name in zip(tables, names, strict=True)):
            raise SkysiftError(f"--id names '{id_column}', which holds lists. Give a column of numbers or text.")
        return names
    first, second = ({name.lower(): name for name in find_identifier_columns(table.schema)} for table in tables)
    # Integers are compared faster than text.
    common = sorted((key for key in first if key in second), key=lambda key: tables[0].schema[first[key]] == pl.String)
    return [first[common[0]], second[common[0]]] if common and align in ("auto", "id") else [None, None]


def _align_rows(
    mappings: list[ColumnMapping],
    sides: list[pl.DataFrame],
    align: str,
    key_column: str | None,
    radius_arcsec: float,
    pool: Pool,
) -> tuple[Outcomes, str, list[str]]:
    """Return the outcomes, the method, and notes on the rows that it could not align reliably."""
    (first, second), names = sides, " and ".join(mapping.table.name for mapping in mappings)
    can_use_positions = align in ("auto", "position") and all(rows["dec"].count() for rows in sides)
    keyless_count = sum(rows["key"].null_count() for rows in sides) if key_column else 0
    indices = align_by_key(first, second) if key_column and not (keyless_count and can_use_positions) else None
    method, notes = f"the identifier {key_column}", list[str]()
    if indices and len(indices[0]):
        outcomes = count_outcomes(sides, indices, pool)
        # If most aligned rows are different sources, the identifier is only a row number.
        if align != "auto" or not outcomes.has_other_positions:
            notes += [f"{keyless_count:,} rows have no {key_column}, so they are not compared."] * bool(keyless_count)
            return outcomes, method, notes
        indices = None
    if can_use_positions:
        indices, method = align_by_position(mappings, radius_arcsec, pool), "position"
    # Rows whose identifiers differ are not the same sources, whatever their order.
    elif (
        align in ("auto", "order")
        and first.height == second.height
        and (not key_column or first["key"].cast(pl.String).equals(second["key"].cast(pl.String)))
    ):
        indices, method = align_by_order(first), "order"
    if not indices:
        needs = {"id": "an identifier column without repeats", "position": "positions"}
        needs |= {} if key_column else {"order": "equal numbers of rows"}
        raise SkysiftError(
            f"{names} cannot be aligned. They need {needs.get(align) or ', or '.join(needs.values())}. Give "
            f"--id COLUMN or another --align."
        )
    if not len(indices[0]):
        advice = "another --align" + ", or a larger --radius" * (method == "position")
        raise SkysiftError(f"{names} have no row in common by {method}. Give {advice}.")
    outcomes = count_outcomes(sides, indices, pool)
    if method == "order" and (outcomes.has_other_positions or outcomes.has_other_labels):
        problem = f"The {'positions' if outcomes.has_other_positions else 'labels'} of {names} differ row by row"
        if align == "auto":
            raise SkysiftError(f"{problem}, so their orders differ. Give --id COLUMN, or --align order to insist.")
        notes.append(f"{problem}, so the order probably pairs different sources.")
    return outcomes, method, notes


def _format_verdict(transitions: dict[str, dict[str, int]], scores: PairedScores | None) -> str:
    counts = np.array([list(row.values()) for row in transitions.values()])
    changed_count, row_count = counts[:-1, :-1].sum() - counts[:-1, :-1].trace(), counts.sum()
    verdict = f"{changed_count:,} of {row_count:,} common rows ({changed_count / row_count:.1%}) changed class"
    one_sided_count = counts[-1, :-1].sum() + counts[:-1, -1].sum()
    verdict += f", and {one_sided_count:,} more have a class in only one table." if one_sided_count else "."
    if not scores:
        return verdict
    low, high = scores.error_difference_interval
    p_text = f"= {scores.mcnemar_p:.2g}" if scores.mcnemar_p >= 1e-10 else "< 1e-10"
    outcome = (
        "Neither is significantly better"
        if scores.mcnemar_p >= 0.05
        else f"The {'second' if scores.error_difference < 0 else 'first'} is better"
    )
    return (
        f"{verdict} {outcome}: on {scores.rows:,} labelled rows, the second's error rate minus the first's is "
        f"{scores.error_difference:+.2%} (95% interval {low:+.2%} to {high:+.2%}; McNemar's p {p_text})."
    )
