"""`select`: the rows of a table that pass cuts, reach a purity, or rank highest."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import islice
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import polars as pl

from skysift.analysis.provenance import check_single_prior, read_provenance
from skysift.analysis.sample_definitions import (
    find_class_columns,
    find_probability_columns,
    get_recorded_recipe,
    infer_recipe,
)
from skysift.analysis.samples.excluded_regions import read_region
from skysift.analysis.samples.purity import ProbabilityReader, PurityThreshold
from skysift.analysis.samples.row_selection import (
    KNOWN_REASON,
    NO_SORT_VALUE_REASON,
    PROBABILITY_REASON,
    RANK_COLUMN,
    RANK_REASON,
    REGION_REASON,
    UNRELIABLE_REASON,
    RowSelector,
    SelectionCounts,
    SelectionPasses,
)
from skysift.analysis.samples.sample_cuts import NO_DUST_SUFFIX, NO_VALUE_SUFFIX, bind_expression, build_cut_filter
from skysift.api.support.arguments import (
    can_store_units,
    describe_renamed_columns,
    list_input_files,
    list_table_notes,
    parse_radius,
    resolve_optional_destination,
    to_list,
)
from skysift.api.support.lazy import map_partitions
from skysift.api.support.results import Result, exclude_from_summary
from skysift.config.choices import MagnitudeMode
from skysift.config.output_columns import (
    CLASS_COLUMN,
    COUNTERPART_SCHEMA,
    FLAGS_COLUMN,
    SUBCLASS_COLUMN,
    SUBCLASSES,
    get_probability_column,
)
from skysift.config.recipe import Recipe, load_recipe
from skysift.crossmatch.epochs import align_epochs
from skysift.crossmatch.matcher import MatchPlan, match_tables
from skysift.errors import SkysiftError, format_suggestion, rename_option_in_errors
from skysift.execution.output import compute_fingerprint, open_output
from skysift.execution.pool import Pool, create_pool
from skysift.flags import UNRELIABLE
from skysift.formatting import UNKNOWN_PRIORS
from skysift.models.card import SIMULATED_MODEL_NOTE
from skysift.models.model import Model
from skysift.preprocessing.catalogue import open_catalogue
from skysift.preprocessing.column_mapping import ColumnMapping, find_columns, resolve_columns
from skysift.preprocessing.features import check_quantity_names
from skysift.preprocessing.quantity_reader import POSITION, ReadOptions, build_reader
from skysift.tables.dust_maps import DustLike, read_dust_maps
from skysift.tables.in_memory import (
    ROW_INDEX_COLUMN,
    add_row_index,
    convert_to_input_type,
    is_lsdb_catalogue,
    unwrap_table,
)
from skysift.tables.metadata import SelectionStep, TableMetadata
from skysift.tables.reader import TableLike
from skysift.tables.table import Header, Table, rename_conflicting_columns
from skysift.tables.writer import PathLike
from skysift.version import __version__

_SORT_ORDER = re.compile(r"(?is)(.*?)(?:\s+(asc|desc))?")
_ABOVE_HALF = 0.50000006


@dataclass(frozen=True, kw_only=True)
class SelectResult(Result):
    """`removed` counts the rows that fail each cut among those that pass the earlier ones. Rows for which a cut
    is null are counted separately. These counts and `selected` sum to `rows`.

    The fields from `threshold` to `best_purity` are set only with `purity`. The completeness is relative to the
    classified rows that pass the cuts, or to all counterparts in a match, and `best_purity` is the maximum purity of
    any sample. `expected_members` sums the selected rows' probabilities of the class, or of being the counterpart.
    """

    rows: int
    selected: int
    sample: str | None
    recipe: str | None
    cuts: dict[str, str]
    removed: dict[str, int]
    skipped_cuts: list[str]
    priors: dict[str, Any]
    threshold: float | None
    expected_purity: float | None
    expected_completeness: float | None
    best_purity: float | None
    expected_members: float | None
    ranked_by: str | None
    output: Path | None
    table: Any = exclude_from_summary()
    header: Header = exclude_from_summary()


def select(
    table: TableLike,
    output: PathLike | None = None,
    *,
    sample: str | None = None,
    class_: str | None = None,
    purity: float | None = None,
    where: str | Sequence[str] | None = None,
    top_count: int | None = None,
    sort_by: str | None = None,
    exclude_region: Any = None,
    include_flagged: bool = False,
    recipe: str | PathLike | Recipe | None = None,
    model: str | PathLike | Model | None = None,
    known: TableLike = None,
    known_radius: Any = 1.5,
    known_columns: Mapping[str, str] | None = None,
    dust: DustLike = None,
    keep: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    magnitudes: MagnitudeMode = "check",
    scratch: PathLike | None = None,
    format: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
) -> SelectResult:
    """Keep the rows that pass cuts, then the largest sample that has a given purity, then those that rank highest.

    Args:
        table: The output of `classify` or `match`: a path, several paths, an Astropy table, or a pandas, Polars or
            Arrow frame.
        output: Where to write the rows. Without it they are returned in the result's `table`.
        sample: The name of a sample in the recipe.
        class_: `star`, `galaxy`, `quasar`, `extragalactic`, `brown_dwarf` or `yso`. Its probability serves `purity`
            and `top_count`. Otherwise, or with `sort_by`, rows in which it exceeds a half are kept.
        purity: The minimum mean probability of the sample. Rows tied at the threshold are all kept or all removed.
            In a probabilistic match, that is p_any × p_i of each source's best candidate, times its class's.
        where: SQL conditions that a row must satisfy, such as `"w1mpro < 15 and dec > -30"`.
        top_count: Keep this many rows, in order and with a `rank`.
        sort_by: An SQL expression to rank by, lowest first unless it ends with `desc`.
        exclude_region: A MOC or DS9 region file, a MOC, or several of these.
        include_flagged: With `class_`, also consider the rows that are flagged as artefacts or as saturated.
        recipe: The recipe that defines the sample. By default, the one in the table's metadata.
        model: The model that classified the table, if the metadata does not record it. It supplies the recipe,
            and determines whether sky or training priors were used.
        known: A list of sources to exclude.
        known_radius: The distance within which a row counts as known, in arcseconds.
        known_columns: The list's position columns, such as `{"ra": "ALPHA", "dec": "DELTA"}`.
        dust: Dust maps, for cuts on `ebv` or `i100`. They override the table's columns.
        keep: The columns to write beside the class, probabilities and flags. By default, all.
        columns: The column that holds a quantity, such as `{"w1mpro": "W1"}`.
        magnitudes: As for `classify`, for a table whose metadata does not record the system.
        scratch: A directory for the temporary files of the match to `known`. By default, the output's.
        format: The output's format, such as `hats`, if the suffix does not determine it.
        overwrite: Replace an output that exists.
        workers: Threads to use. By default, all cores.
        scheduler: A Dask client, or a scheduler's address.

    Examples:
        >>> targets = skysift.select("redshifts.parquet", class_="quasar", where="dec > 0", top_count=3)
        >>> targets.table["rank"].to_list()
        [1, 2, 3]
    """
    arguments = {name: value for name, value in locals().items() if name not in ("table", "scheduler")}
    # A purity, a ranking or a match depends on all the partitions.
    if is_lsdb_catalogue(table := unwrap_table(table)) and all(
        item is None for item in (output, purity, top_count, sort_by, known)
    ):
        return map_partitions(select, table, arguments)  # type: ignore[return-value]
    conditions = {text: text for text in to_list(where)}
    region_sources, has_cuts = (
        to_list(exclude_region),
        bool(sample or conditions or exclude_region or known is not None),
    )
    _check_arguments(has_cuts, purity, top_count, sort_by)
    if recipe is not None and model is not None:
        raise SkysiftError("Both --recipe and --model were given. Give one.")
    radius_arcsec = parse_radius(known_radius)
    with create_pool(workers, scheduler) as pool, ExitStack() as stack:
        source = table if output is not None else add_row_index(table)
        input_table = open_catalogue(source, workers, columns, can_store_units(output, format, table))
        known_table = None if known is None else open_catalogue(known, workers, known_columns)
        tables = [input_table, known_table] if known_table else [input_table]
        input_files = list_input_files(tables, recipe, model, *region_sources, dust=dust)
        destination = resolve_optional_destination(output, overwrite, input_files, format)
        metadata = input_table.header.metadata
        recipe, priors = load_recipe(recipe) if recipe else get_recorded_recipe(input_table), metadata.priors
        if model is not None:
            provenance = read_provenance(input_table, model, columns, dust, magnitudes)
            recipe, priors = provenance.recipe, provenance.priors
        mapping = resolve_columns(input_table, columns, recipe.columns if recipe else None)
        is_recipe_inferred = sample is not None and recipe is None
        check_quantity_names(columns, recipe)

        # Bind the cuts, the probability and the ranking to the table's columns.
        if metadata.wise_in_ab is not None and magnitudes == "check":
            magnitudes = "as-given"  # `classify` has checked them, and `mapping` converts those recorded as AB.
        options = ReadOptions(read_dust_maps(dust), magnitudes == "ab")
        if sample is not None:
            recipe = recipe or infer_recipe(mapping, sample.strip().lower(), options)
            sample = _resolve_sample_name(recipe, sample, input_table, known_table)
        needs_probability = class_ is not None or purity is not None or bool(top_count and not sort_by)
        probability = _build_probability_reader(input_table, class_, recipe) if needs_probability else None
        if probability and probability.counterpart_columns:
            tests = (f"{name.replace('p_any', 'match_flag')} = 1" for name in probability.counterpart_columns[::2])
            conditions = {"best candidate": " and ".join(tests)} | conditions
        if probability and probability.class_columns:
            check_single_prior(input_table)
        cut_filter = build_cut_filter(
            recipe, recipe.samples[sample] if recipe and sample else None, conditions, mapping, options, magnitudes
        )
        needs_positions = bool(destination and destination.format == "ds9")
        output_columns = _list_output_columns(mapping, keep, needs_positions)
        selector = RowSelector(
            cut_filter, output_columns, tuple(map(read_region, region_sources)), probability=probability
        )
        if region_sources:
            selector = replace(selector, position_reader=build_reader(mapping, POSITION))
        if class_ and FLAGS_COLUMN in input_table.schema and not include_flagged:
            selector = replace(selector, excluded_flags=int(UNRELIABLE))
        ranked_by = f"{probability.expression} desc" if probability and top_count else None
        if sort_by:
            text, direction = _SORT_ORDER.fullmatch(sort_by.strip()).groups("asc")  # type: ignore[union-attr]
            sort_key, ranked_by = bind_expression(text, recipe, mapping, options), f"{text} {direction.lower()}"
            selector = replace(selector, sort_key=sort_key, descending=direction.lower() == "desc")

        new_names = rename_conflicting_columns(output_columns, [RANK_COLUMN] if ranked_by else [])
        header = input_table.header.select_columns(new_names, {RANK_COLUMN: pl.Int64()} if ranked_by else {})
        header = replace(header, metadata=metadata.merge_with(mapping.to_metadata(magnitudes == "ab")))
        cuts = {name: cut.text for name, cut in cut_filter.cuts.items()}
        settings = header.to_json(), output_columns, recipe and recipe.model_dump(), dust, magnitudes, known_columns
        request = cuts, probability, purity, selector.excluded_flags, top_count, ranked_by, radius_arcsec
        region_keys = [
            source if isinstance(source, str | os.PathLike) else source.to_string() for source in region_sources
        ]
        files = list_input_files([], *region_sources, dust=dust)
        fingerprint = partial(compute_fingerprint, tables, *settings, *request, region_keys, files=files)
        writer = stack.enter_context(open_output(destination, pool, fingerprint, header))

        passes, known_notes = SelectionPasses(input_table, input_table.iter_indexed_parts, pool), list[str]()
        if known_table:
            with rename_option_in_errors("--known-column"):
                check_quantity_names(known_columns)
                known_mapping = resolve_columns(known_table, known_columns)
                known_mapping.require_position()
            left, right, epoch_shift, epoch_notes = align_epochs((mapping, known_mapping))
            scratch_directory = stack.enter_context(writer.open_scratch_directory(scratch))
            plan = match_tables(left, right, {}, radius_arcsec, "nearest", pool, scratch_directory)
            passes = SelectionPasses(input_table, plan.iter_parts, pool)
            known_notes = _check_known_positions(plan, known_table) + epoch_notes * bool(epoch_shift)

        threshold = passes.find_threshold(selector, purity) if purity else PurityThreshold()
        if probability and (purity or sort_by or not top_count):
            minimum = _ABOVE_HALF if purity is None else math.inf if threshold.value is None else threshold.value
            selector = replace(selector, threshold=minimum)
            cuts |= {PROBABILITY_REASON: f"{probability.expression} {f'>= {minimum!r}' if purity else '> 0.5'}"}
        cuts |= {"flags": f"({FLAGS_COLUMN} & {selector.excluded_flags}) = 0"} if selector.excluded_flags else {}
        stored = dict(zip(("value", "purity", "completeness", "best"), astuple(threshold), strict=True))
        step = SelectionStep(sample=sample, class_name=class_, requested_purity=purity, cuts=cuts, threshold=stored)
        details: dict[str, Any] = {"top_count": top_count, "ranked_by": ranked_by}
        details["excluded_regions"] = [Path(key).name[:100] for key in region_keys]
        if known_table:
            details |= {"known": Path(known_table.name).name, "known_radius_arcsec": radius_arcsec}
        step = step.model_copy(update={key: value for key, value in details.items() if value})
        history = TableMetadata(version=__version__, selections=[*metadata.selections, step])
        writer = replace(writer, header=(header := replace(header, metadata=header.metadata.merge_with(history))))

        function, tasks = selector.__call__, passes.iter_tasks()
        if ranked_by:
            rows, counts = passes.collect_ranked_rows(selector, top_count)
            rows.columns = header.schema.names()
            function, tasks = lambda task: (rows, counts), islice(tasks, 1)
            writer = replace(writer, pool=Pool(1))
        check_counts = cut_filter.magnitude_validator.check_counts
        frame, counts = writer.write_parts(
            function, tasks, "Selecting", input_table.row_count, SelectionCounts, check_counts
        )

    applied_cuts = {*cuts, *[KNOWN_REASON] * bool(known_table), *[REGION_REASON] * bool(region_sources)}
    removed = {reason: counts.removed_rows[reason] for reason in selector.reasons}
    removed = {reason: count for reason, count in removed.items() if count or reason in applied_cuts}
    selected_count = input_table.row_count - sum(removed.values())
    if threshold.value is not None and threshold.completeness and selected_count:
        # A ranking may have shortened the sample that the threshold gave.
        kept_count = selected_count + removed.get(RANK_REASON, 0) + removed.get(NO_SORT_VALUE_REASON, 0)
        total = counts.table_probability or (threshold.purity or 0) * kept_count / threshold.completeness
        for learnt in (step.counterparts for step in metadata.matches if counts.table_probability):
            total /= learnt.within_radius if learnt else 1
        if kept_count > selected_count or counts.table_probability:
            threshold = replace(
                threshold,
                purity=counts.member_probability / selected_count,
                completeness=counts.member_probability / total,
            )
    result = SelectResult(
        rows=input_table.row_count,
        selected=selected_count,
        sample=sample,
        recipe=recipe.name if recipe else None,
        cuts=cuts,
        removed=removed,
        skipped_cuts=cut_filter.skipped_cuts,
        priors=priors.to_dict() if priors else dict(UNKNOWN_PRIORS),
        threshold=threshold.value,
        expected_purity=threshold.purity,
        expected_completeness=threshold.completeness,
        best_purity=threshold.best_purity,
        expected_members=counts.member_probability if probability else None,
        ranked_by=ranked_by,
        output=destination.path if destination else None,
        header=header,
        table=None if frame is None else convert_to_input_type(frame, header, table),
    )
    notes = [
        *list_table_notes(*tables),
        *known_notes,
        *_iter_notes(result, metadata.has_simulated_model, is_recipe_inferred, class_, purity),
    ]
    if class_ and selected_count and not counts.member_count:
        notes.append(f"No selected row is more likely than not of the class {class_}.")
    if top_count and selected_count < top_count:
        notes.append(f"Only {selected_count:,} rows pass the cuts, of the {top_count:,} that --top asks for.")
    return replace(result, notes=(*notes, *describe_renamed_columns(new_names)))


def _check_arguments(has_cuts: bool, purity: float | None, top_count: int | None, sort_by: str | None) -> None:
    if not (has_cuts or sort_by or purity is not None or top_count is not None):
        raise SkysiftError("Give --sample NAME, --where SQL, or --class CLASS with --purity P or --top N.")
    if purity is not None and not (isinstance(purity, Real) and 0 < purity <= 1):
        raise SkysiftError(f"--purity is {purity!r}. Give a fraction above 0 and at most 1, such as 0.9.")
    if top_count is not None and (not isinstance(top_count, Integral) or top_count < 1):
        raise SkysiftError(f"--top is {top_count}. Give a number of rows, 1 or more.")


def _list_output_columns(mapping: ColumnMapping, keep: str | Sequence[str] | None, needs_positions: bool) -> list[str]:
    table, columns = mapping.table, find_columns(mapping, keep or None)
    if not keep:
        return columns
    mandatory = {ROW_INDEX_COLUMN, CLASS_COLUMN, FLAGS_COLUMN, *find_probability_columns(table).values()}
    mandatory |= {*COUNTERPART_SCHEMA, *(build_reader(mapping, POSITION).columns if needs_positions else ())}
    if SUBCLASS_COLUMN in table.schema:
        mandatory |= {SUBCLASS_COLUMN, *map(get_probability_column, SUBCLASSES)}
    return columns + [name for name in table.columns if name in mandatory and name not in columns]


def _check_known_positions(plan: MatchPlan, known_table: Table) -> list[str]:
    """Return notes on the rows that cannot be matched. Raise `SkysiftError` if no row of `known_table` can."""
    if 0 < known_table.row_count == plan.right_without_position:
        raise SkysiftError(
            f"{known_table.name} has no usable position, so it would exclude nothing. Name its position columns, "
            "in degrees, with --known-column ra=NAME --known-column dec=NAME."
        )
    notes = [] if known_table.row_count else [f"{known_table.name} has no rows, so it excludes nothing."]
    if count := plan.right_without_position:
        notes.append(f"Rows of {known_table.name} that have no usable position, and exclude nothing: {count:,}.")
    if count := plan.left_without_position:
        notes.append(f"Rows that have no usable position, and were not compared with {known_table.name}: {count:,}.")
    return notes


def _resolve_sample_name(recipe: Recipe, requested: str, table: Table, known_table: Table | None) -> str:
    lowercase_names = {name.lower(): name for name in recipe.samples}
    name = requested if requested in recipe.samples else lowercase_names.get(requested.strip().lower())
    if name is None:
        advice = f"It has {', '.join(recipe.samples)}" if recipe.samples else "Add one, and give it with --recipe"
        suggestion = format_suggestion(requested, recipe.samples)
        raise SkysiftError(f"The recipe {recipe.name} has no sample '{requested}'.{suggestion} {advice}.")
    if recipe.samples[name].exclude_known and not known_table:
        raise SkysiftError(
            f"The sample '{name}' of {table.name} excludes known sources. Give their positions with --known LIST."
        )
    return name


def _build_probability_reader(table: Table, class_name: str | None, recipe: Recipe | None) -> ProbabilityReader:
    # Each earlier probabilistic match left its columns with one more suffix.
    suffixes = (name.removeprefix("p_any") for name in table.columns if re.fullmatch(r"p_any(_previous)*", name))
    suffixes = (suffix for suffix in suffixes if all(name + suffix in table.schema for name in COUNTERPART_SCHEMA))
    factors = tuple(name + suffix for suffix in suffixes for name in ("p_any", "p_i"))
    if class_name is None:
        if factors:
            return ProbabilityReader(table.name, (), factors)
        raise SkysiftError("Give --class CLASS for --purity or --top, or rank with --sort-by SQL.")
    if columns := find_class_columns(table, class_name, recipe):
        return ProbabilityReader(table.name, columns, factors)
    if not (classes := list(find_probability_columns(table))):
        raise SkysiftError(f"{table.name} has no probability columns. Run `skysift classify` on it.")
    classes += SUBCLASSES if SUBCLASS_COLUMN in table.schema else ()
    advice = f"{format_suggestion(class_name, classes)} Give one of {', '.join(classes)}"
    raise SkysiftError(f"{table.name} has no probability for the class '{class_name}'.{advice}.")


def _find_value_hint(condition: str) -> str | None:
    hints = {"glon": "glon runs from −180 to 180.", CLASS_COLUMN: "The classes are in lower case, as in 'quasar'."}
    return next((hint for name, hint in hints.items() if name in condition.lower()), None)


def _iter_notes(
    result: SelectResult, is_simulated: bool, is_inferred: bool, class_name: str | None, purity: float | None
) -> Iterator[str]:
    if is_simulated:
        yield SIMULATED_MODEL_NOTE
    if is_inferred:
        yield f"The table names no recipe, but its columns match {result.recipe}. Give --recipe for another."
    for reason, count in result.removed.items():
        if reason.endswith(NO_DUST_SUFFIX):
            yield f"{count:,} rows were excluded because the dust map or column has no value for them."
        elif reason in result.cuts and count and not result.selected and (hint := _find_value_hint(reason)):
            yield f"No row is left. {hint}"
        elif reason.endswith(NO_VALUE_SUFFIX) and count == result.rows:
            yield f"No row has the values that the cut '{reason.removesuffix(NO_VALUE_SUFFIX)}' needs."
    if flagged_count := result.removed.get(UNRELIABLE_REASON):
        yield (
            f"{flagged_count:,} rows were left out as artefacts or saturated, since their probabilities do not hold. "
            "To consider them too, add --include-flagged."
        )
    if purity and result.best_purity is None and not flagged_count:
        yield "No row was classified and passes the cuts, so the sample is empty."
    elif result.threshold is None and result.best_purity is not None:
        yield f"--purity {purity:g} is unattainable. The maximum is {result.best_purity:.7g}."
    if class_name and result.priors["kind"] == "unknown":
        yield "The purity depends on unknown priors. Give --model, or classify to Parquet or FITS."
    elif class_name and result.priors["kind"] == "training":
        yield (
            "The purity holds only for the training set's class fractions. On the sky a rare class is far less "
            "pure: classify with --priors sky, or give the class fractions."
        )
