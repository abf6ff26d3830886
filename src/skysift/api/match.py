"""`match`: join two tables by position."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

from skysift.analysis.counterparts import MatchDiagnostics, compute_match_diagnostics
from skysift.api.support.arguments import (
    can_store_units,
    list_input_files,
    list_table_notes,
    parse_radius,
    resolve_optional_destination,
)
from skysift.api.support.results import Result, exclude_from_summary
from skysift.config.choices import JoinMode, PairMode
from skysift.config.recipe import Recipe, load_recipe
from skysift.crossmatch.bands import compute_separation_percentiles
from skysift.crossmatch.epochs import align_epochs, build_match_input
from skysift.crossmatch.join import JoinCounts, build_join_header, build_joiner
from skysift.crossmatch.matcher import MatchPlan, match_tables
from skysift.crossmatch.probabilistic import MatchOptions, plan_probabilistic_match
from skysift.errors import SkysiftError, rename_option_in_errors
from skysift.execution.output import compute_fingerprint, open_output
from skysift.execution.pool import create_pool
from skysift.preprocessing.astrometry import EPOCH, POSITION_ERROR
from skysift.preprocessing.catalogue import open_catalogue
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.features import check_quantity_names
from skysift.tables.in_memory import add_row_index, convert_to_input_type, is_pandas_frame, unwrap_table
from skysift.tables.metadata import CounterpartSummary, EpochShift
from skysift.tables.reader import TableLike
from skysift.tables.table import Header
from skysift.tables.writer import PathLike

_METHOD_CREDIT = "The method: Budavári & Szalay 2008, ApJ 679, 301; Salvato et al. 2018, MNRAS 473, 4937."


@dataclass(frozen=True, kw_only=True)
class MatchResult(Result):
    """`chance_share` is the fraction of the matched left rows that would match at a shifted position too.
    It is an upper limit on the false matches, since a true counterpart is usually nearer than a chance one.

    A probabilistic match has no `chance_share`. It has the learnt `counterparts`, and `likely_counterparts` counts the
    pairs with p_any × p_i > 0.5. `epoch_shift` is set if proper motions were applied.
    """

    rows: int
    pairs: int
    left_rows: int
    right_rows: int
    unmatched: int
    left_without_position: int
    right_without_position: int
    separation_arcsec: dict[str, float]
    chance_share: float | None
    left_position: tuple[str, str]
    right_position: tuple[str, str]
    radius_arcsec: float
    epoch_shift: EpochShift | None
    counterparts: CounterpartSummary | None
    likely_counterparts: int | None
    output: Path | None
    report: Path | None
    diagnostics: MatchDiagnostics | None = exclude_from_summary()
    table: Any = exclude_from_summary()
    header: Header = exclude_from_summary()


def match(
    left: TableLike,
    right: TableLike,
    output: PathLike | None = None,
    *,
    radius: Any = None,
    pairs: PairMode = "nearest",
    join: JoinMode = "inner",
    probabilistic: bool = False,
    position_error: Any = None,
    right_position_error: Any = None,
    right_density: float | None = None,
    priors: str | Sequence[str] | None = None,
    report: PathLike | None = None,
    proper_motion: bool = True,
    epoch: float | None = None,
    right_epoch: float | None = None,
    columns: Mapping[str, str] | None = None,
    right_columns: Mapping[str, str] | None = None,
    recipe: str | PathLike | Recipe | None = None,
    scratch: PathLike | None = None,
    format: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
) -> MatchResult:
    """Pair the rows of two tables that lie within a radius. The output is in the left table's order.

    Args:
        left: A path, several paths, an Astropy table, or a pandas, Polars or Arrow frame.
        right: The same. A column whose name the left table has too gets `_right`. The separation is
            `sep_arcsec`, and the left table's from an earlier match becomes `sep_arcsec_previous`.
        output: The output path. If None, the rows are returned in the result's `table`.
        radius: In arcseconds, or an Astropy angle. A probabilistic match derives it from the errors by default.
        pairs: `nearest` gives each left row its nearest right row. `unique` then drops right rows that
            are nearest to several. `mutual` keeps rows that are each other's nearest. `all` keeps every pair.
        join: `inner` writes the pairs, `left` also the unmatched left rows, and `anti` only those.
        probabilistic: Write each candidate counterpart with `p_any`, `p_i` and `match_flag`.
        position_error: One error for the left table, 1σ per axis, in arcseconds or as an Astropy angle.
        right_position_error: The same for the right table.
        right_density: The right survey's sources per deg², for a table that holds only cut-outs of it.
        priors: Expressions on the right table in which to learn the counterparts' distribution, or `none`. By
            default, a magnitude, a colour and `pred_class`.
        report: An HTML page to write about a probabilistic match.
        proper_motion: If one table has Gaia's proper motions, move it to the other's epoch where that is known.
        epoch: The epoch of the left table's positions, as a year. By default, its survey's.
        right_epoch: The same for the right table.
        columns: The left table's column for a quantity, such as `{"ra": "ALPHA", "position_error": "ERR"}`.
        right_columns: The same for the right table.
        recipe: A recipe whose own quantities `columns` and `right_columns` may name.
        scratch: The directory for temporary files. By default, beside the output.
        format: The output format, such as `hats`, if the suffix does not determine it.
        overwrite: Replace an existing output.
        workers: Threads to use. By default, all cores.
        scheduler: A Dask client, or a scheduler's address.

    Examples:
        >>> skysift.match("allwise.parquet", "gaia.parquet", radius=1).epoch_shift.to_epoch
        2010.5
    """
    left = unwrap_table(left)
    options = _parse_options(radius, position_error, right_position_error, right_density, priors)
    _check_mode(options, probabilistic, pairs, join, report)
    if not proper_motion and (epoch, right_epoch) != (None, None):
        raise SkysiftError("An epoch has no effect with --no-proper-motion. Omit one of them.")
    for option, value, mode_type in (("--pairs", pairs, PairMode), ("--join", join, JoinMode)):
        if value not in get_args(mode_type):
            raise SkysiftError(f"{option} is '{value}'. Give {', '.join(get_args(mode_type))}.")
    with create_pool(workers, scheduler) as pool:
        loaded_recipe = None if recipe is None else load_recipe(recipe)
        keep_units = can_store_units(output, format, left)
        check_quantity_names(columns, loaded_recipe, [POSITION_ERROR, EPOCH])
        source = left if output is not None else add_row_index(left)
        left_mapping = resolve_columns(open_catalogue(source, workers, columns, keep_units), columns)
        # A unit in `DataFrame.attrs` would outlive a replaced column, so a pandas result gets default units.
        keep_units = keep_units and not (output is None and is_pandas_frame(left))
        with rename_option_in_errors("--right-column"):
            check_quantity_names(right_columns, loaded_recipe, [POSITION_ERROR, EPOCH])
            right_mapping = resolve_columns(open_catalogue(right, workers, right_columns, keep_units), right_columns)
            right_input = build_match_input(right_mapping)
        left_input = build_match_input(left_mapping)
        mappings, notes, epoch_shift = (left_mapping, right_mapping), list[str](), None
        if proper_motion:
            left_input, right_input, epoch_shift, notes = align_epochs(mappings, (epoch, right_epoch))
        left_table, right_table = tables = left_mapping.table, right_mapping.table
        input_files = list_input_files(tables, recipe)
        destination = resolve_optional_destination(output, overwrite, input_files, format)
        if report is not None:
            from skysift.plotting.page import list_credits, resolve_page_destination

            page_destination = resolve_page_destination(report, overwrite=overwrite, inputs=input_files)
        joiner = build_joiner(left_table, right_table, join, probabilistic)
        rule: PairMode = "all" if probabilistic else pairs
        header = build_join_header(joiner, *mappings, options.radius or 0, rule, epoch_shift)
        settings = header.to_json(), dict(columns or {}), dict(right_columns or {}), probabilistic and options
        with (
            open_output(destination, pool, partial(compute_fingerprint, tables, *settings), header) as writer,
            writer.open_scratch_directory(scratch) as directory,
        ):

            def find_matches(radius_arcsec: float) -> MatchPlan:
                arguments = joiner.right_columns, radius_arcsec, rule, pool, directory, writer, probabilistic
                return match_tables(left_input, right_input, *arguments)

            diagnostics = None
            if probabilistic:
                arguments = mappings, (left_input, right_input), joiner.right_columns, options, pool
                plan, scorer, sample, fit_notes = plan_probabilistic_match(*arguments, find_matches)
                joiner, radius, notes = replace(joiner, scorer=scorer), scorer.fit.model.radius, notes + fit_notes
                diagnostics = compute_match_diagnostics(scorer.fit.model, sample)
                header = build_join_header(joiner, *mappings, radius, rule, epoch_shift)
            else:
                plan = find_matches(radius := options.radius or 0)
            frame, counts = replace(writer, header=header).write_parts(
                joiner, plan.iter_parts(), "Writing", left_table.row_count, JoinCounts
            )

    counterparts, notes = header.metadata.matches[-1].counterparts, [*list_table_notes(*tables), *notes]
    if report is not None and counterparts and diagnostics:
        from skysift.plotting.match_page import build_match_page

        title = f"Counterparts of {Path(left_table.name).name} in {Path(right_table.name).name}"
        credits = [*list_credits(header.metadata.surveys)[:-2], _METHOD_CREDIT]
        page_destination.write_page(build_match_page(title, counterparts, diagnostics, notes, credits))
    statistics, matched_count = plan.statistics, counts.matched_rows
    return MatchResult(
        rows=counts.output_rows,
        pairs=counts.pair_count if probabilistic else statistics.pair_count,
        left_rows=left_table.row_count,
        right_rows=right_table.row_count,
        unmatched=left_table.row_count - matched_count,
        left_without_position=plan.left_without_position,
        right_without_position=plan.right_without_position,
        separation_arcsec={} if probabilistic else compute_separation_percentiles(statistics, radius),
        chance_share=min(statistics.chance_match_count / matched_count, 1.0)
        if matched_count and not probabilistic
        else None,
        left_position=left_mapping.positions[0],
        right_position=right_mapping.positions[0],
        radius_arcsec=radius,
        epoch_shift=epoch_shift,
        counterparts=counterparts,
        likely_counterparts=counts.counterpart_count if probabilistic else None,
        report=None if report is None else page_destination.path,
        diagnostics=diagnostics,
        output=destination.path if destination else None,
        header=header,
        table=None if frame is None else convert_to_input_type(frame, header, left),
        notes=tuple(notes),
    )


def _parse_options(
    radius: Any,
    position_error: Any,
    right_position_error: Any,
    density: float | None,
    priors: str | Sequence[str] | None,
) -> MatchOptions:
    angles = {"The radius": radius, "--position-error": position_error, "--right-position-error": right_position_error}
    radius, left_error, right_error = (
        None if value is None else parse_radius(value, name) for name, value in angles.items()
    )
    if density is not None and not 0 < density < math.inf:
        raise SkysiftError(f"--right-density is {density}. Give a number of sources per deg² above zero.")
    return MatchOptions(radius, (left_error, right_error), density, [priors] if isinstance(priors, str) else priors)


def _check_mode(options: MatchOptions, probabilistic: bool, pairs: str, join: str, report: PathLike | None) -> None:
    if probabilistic and (pairs not in ("nearest", "all") or join == "anti"):
        raise SkysiftError("--probabilistic writes every candidate. Omit --pairs, and give --join inner or left.")
    if not probabilistic and (any(options.position_errors) or options.right_density or options.priors or report):
        raise SkysiftError("Position errors, --right-density, --prior and --report need --probabilistic. Add it.")
    if not probabilistic and options.radius is None:
        raise SkysiftError("Give --radius ARCSEC, or --probabilistic to derive it from the position errors.")
