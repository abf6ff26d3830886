"""`study`: how a recipe's scores depend on its settings and on its training set."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from skysift.api.support.arguments import list_input_files, resolve_optional_destination
from skysift.api.support.results import Result, exclude_from_summary
from skysift.config.choices import MagnitudeMode
from skysift.config.recipe import Recipe, load_recipe
from skysift.errors import SkysiftError, format_suggestion
from skysift.execution.pool import create_pool
from skysift.plotting.page import resolve_page_destination
from skysift.plotting.study_page import build_study_page
from skysift.preprocessing.catalogue import open_catalogue
from skysift.preprocessing.column_mapping import ColumnMapping, resolve_columns
from skysift.preprocessing.features import check_quantity_names
from skysift.preprocessing.quantity_reader import DUST, ReadOptions, is_available
from skysift.tables.dust_maps import DustLike, read_dust_maps
from skysift.tables.metadata import TableMetadata
from skysift.tables.publishing import Destination, write_atomically
from skysift.tables.reader import TableLike
from skysift.tables.table import Header
from skysift.tables.writer import DIRECTORY_FORMATS, PathLike, resolve_destination, write_file
from skysift.training.studies.comparisons import compare_depths, compare_features, compare_kernels, compare_sizes
from skysift.training.studies.grid_search import ParameterGrid, format_recipe, tune_parameters
from skysift.training.studies.results import StudyData, TuningStudy
from skysift.training.studies.training_summary import summarise_training_set
from skysift.training.studies.trials import StudyContext
from skysift.training.training_set import MIN_ROWS_PER_CLASS, check_class_sizes, load_training_set
from skysift.version import __version__

StudyKind = Literal["kernels", "size", "features", "depth", "tuning", "training"]

_KINDS_BY_OPTION = {
    "sizes": ("size",),
    "per_class": ("kernels", "features", "depth", "tuning", "training"),
    "repeats": ("kernels", "size", "features", "depth"),
    "limits": ("size", "features", "depth", "training"),
    "grid": ("tuning",),
    "tuned_recipe": ("tuning",),
}
_SIMULATED_NOTE = "The rows are from the simulated sky: these scores say nothing about real sources."


@dataclass(frozen=True, kw_only=True)
class StudyResult(Result):
    """`numbers` are the rows of the study's table, and `table` the same as a Polars frame.

    For `tuning`, `best` holds the best parameters and `tuned` the recipe with them. `held_out` scores the
    initial and the tuned recipe on rows excluded from the grid search.
    """

    kind: str
    recipe: str
    verdict: str
    rows: int
    removed: dict[str, int]
    skipped_cuts: list[str]
    numbers: list[dict[str, Any]]
    best: dict[str, float] | None
    held_out: dict[str, Any] | None
    output: Path | None
    numbers_output: Path | None
    recipe_output: Path | None
    table: Any = exclude_from_summary()
    tuned: Recipe | None = exclude_from_summary()
    figures: dict[str, Any] = exclude_from_summary()


def study(
    kind: StudyKind,
    table: TableLike,
    output: PathLike | None = None,
    *,
    recipe: str | PathLike | Recipe,
    label: str = "class",
    sizes: Sequence[int] | None = None,
    per_class: int | None = None,
    repeats: int | None = None,
    folds: int | None = None,
    limits: Sequence[float] | None = None,
    grid: ParameterGrid | None = None,
    seed: int | None = None,
    numbers: PathLike | None = None,
    tuned_recipe: PathLike | None = None,
    figures: PathLike | None = None,
    figure_format: str = "pdf",
    dust: DustLike = None,
    columns: Mapping[str, str] | None = None,
    magnitudes: MagnitudeMode = "check",
    overwrite: bool = False,
    workers: int | None = None,
) -> StudyResult:
    """Run one of the papers' studies on a labelled table.

    Args:
        kind: `kernels` compares the kernels, `size` the sizes of the training set, `features` the sets of
            features, and `depth` the bins of magnitude limit and dust. `tuning` searches C, γ, c₀ and ν.
            `training` plots the training set, oversampled and encoded.
        table: A path, several paths, an Astropy table, or a pandas, Polars or Arrow frame.
        output: The path of the HTML page. If None, the result holds the numbers and figures.
        recipe: A built-in recipe's name, or a TOML file.
        label: The column of classes.
        sizes: For `size`, the sources per class. By default 100, 1,000, 3,000 and 5,000.
        per_class: For the other studies, the sample size per class. By default that of the smallest
            class, up to 3,000; for `tuning`, the recipe's `per_class`.
        repeats: The number of random samples. By default 10 for `size`, 3 for `features` and `depth`, and 1
            for `kernels`.
        folds: Replaces the recipe's number of folds.
        limits: The magnitude limits. By default, for W1, 14 to 16.
        grid: For `tuning`, the values to try, such as `{"C": [0.1, 1, 10]}`. The parameters are `C`, `gamma`,
            `coef0`, `nu` and `off_model_gamma`.
        seed: Replaces the recipe's seed.
        numbers: The path of the table. For the page `NAME.html` the default is `NAME_numbers.csv`.
        tuned_recipe: For `tuning`, the path of the tuned recipe. The default is `NAME_recipe.toml`.
        figures: A directory in which to also save the figures.
        figure_format: `pdf` or `png`.
        dust: Dust maps, for the bins of `depth` and `training`.
        columns: The column that holds a quantity, such as `{"w1mpro": "W1"}`.
        magnitudes: `check` rejects implausible magnitudes, `ab` converts WISE's to Vega, and
            `as-given` skips the check.
        overwrite: Replace existing outputs.
        workers: The number of threads. The results do not depend on it.

    Examples:
        >>> skysift.study("kernels", "labelled-wise.parquet", recipe="kurcz2016", per_class=200).kind
        'kernels'
    """
    input_files = list_input_files([], recipe, dust=dust)
    sizes = None if sizes is None else list(sizes)
    limits = None if limits is None else list(limits)
    overrides = {name: value for name, value in (("seed", seed), ("folds", folds)) if value is not None}
    recipe = load_recipe(recipe).copy_with(training=overrides)
    option_values = (sizes, per_class, repeats, limits, grid, tuned_recipe)
    _check_options(kind, recipe, dict(zip(_KINDS_BY_OPTION, option_values, strict=True)))
    with create_pool(workers) as pool:
        input_table = open_catalogue(table, pool.worker_count, columns)
        input_files += input_table.files
        page_destination = resolve_page_destination(output, figures, figure_format, overwrite, input_files)
        if page_path := page_destination.path:
            numbers = numbers or page_path.with_name(f"{page_path.stem}_numbers.csv")
            if kind == "tuning":
                tuned_recipe = tuned_recipe or page_path.with_name(f"{page_path.stem}_recipe.toml")
        table_destination = resolve_optional_destination(numbers or None, overwrite, input_files)
        if table_destination and table_destination.format in DIRECTORY_FORMATS:
            raise SkysiftError(f"--numbers {numbers} is a directory output. Give a file name, such as numbers.csv.")
        recipe_destination = resolve_destination(tuned_recipe, overwrite, input_files) if tuned_recipe else None
        paths = [path.resolve() for path in (page_path, page_destination.figure_directory) if path]
        paths += [destination.path.resolve() for destination in (table_destination, recipe_destination) if destination]
        if len(set(paths)) < len(paths):
            raise SkysiftError(f"{max(paths, key=paths.count)} is the path of two outputs. Give distinct paths.")

        check_quantity_names(columns, recipe)
        mapping = resolve_columns(input_table, columns, recipe.columns)
        options = ReadOptions(read_dust_maps(dust), magnitudes == "ab")
        recipe, notes = _add_extra_features(recipe, mapping) if kind == "features" else (recipe, [])
        uses_dust = kind in ("depth", "training")
        training = load_training_set(mapping, recipe, label, options, magnitudes, pool, DUST if uses_dust else ())
        check_class_sizes(training, recipe)
        notes += training.notes
        context = StudyContext(recipe, training, pool, per_class, repeats, limits)
        runners: dict[str, Callable[[StudyContext], StudyData]] = {
            "kernels": compare_kernels,
            "size": partial(compare_sizes, sizes=sizes),
            "features": compare_features,
            "depth": compare_depths,
            "tuning": partial(tune_parameters, specified_grid=grid),
            "training": summarise_training_set,
        }
        data = runners[kind](context)

    notes = [_SIMULATED_NOTE] * training.simulated + notes + (context.list_dust_notes() if uses_dust else [])
    page = build_study_page(data, recipe, training, notes, mapping.surveys)
    tuning = data if isinstance(data, TuningStudy) else None
    with ExitStack() as stack:
        if recipe_destination and tuning:
            staging_path = stack.enter_context(write_atomically(recipe_destination))
            staging_path.write_text(format_recipe(tuning.tuned_recipe), "utf-8")
        if table_destination:
            header = Header(data.table.schema, metadata=TableMetadata(version=__version__, study=kind))
            staging_path = stack.enter_context(write_atomically(table_destination))
            write_file(Destination(staging_path, table_destination.format), header, [data.table])
        page_destination.write_page(page)
    return StudyResult(
        kind=kind,
        recipe=recipe.name,
        verdict=page.summary,
        rows=len(training.labels),
        removed=training.removal_counts,
        skipped_cuts=training.skipped_cuts,
        numbers=data.table.to_dicts(),
        best=tuning.best_parameters if tuning else None,
        held_out=tuning.holdout.to_dict() if tuning else None,
        output=page_path,
        numbers_output=table_destination.path if table_destination else None,
        recipe_output=recipe_destination.path if recipe_destination else None,
        table=data.table,
        tuned=tuning.tuned_recipe if tuning else None,
        figures=page.figures,
        notes=tuple(page.notes),
    )


def _check_options(kind: str, recipe: Recipe, options: dict[str, Any]) -> None:
    if kind not in (kinds := get_args(StudyKind)):
        raise SkysiftError(f"Unknown study '{kind}'.{format_suggestion(str(kind), kinds)} Give {', '.join(kinds)}.")
    options = {name: value for name, value in options.items() if value is not None}
    for name in options:
        if kind not in (valid_kinds := _KINDS_BY_OPTION[name]):
            raise SkysiftError(f"--{name.replace('_', '-')} is for {', '.join(valid_kinds)}, not {kind}. Omit it.")
    if kind in ("kernels", "tuning") and recipe.classifier.kind != "svm":
        raise SkysiftError(f"The study {kind} is for SVMs, and {recipe.name} is a network. Give another --recipe.")
    min_size = max(MIN_ROWS_PER_CLASS, recipe.training.folds)
    for name, minimum in (("sizes", min_size), ("per_class", min_size), ("repeats", 1), ("limits", -math.inf)):
        values = options.get(name, [])
        for value in values if isinstance(values, list) else [values]:
            if not math.isfinite(value) or value < minimum:
                expected = "finite magnitudes" if name == "limits" else f"{minimum} or more"
                raise SkysiftError(f"--{name.replace('_', '-')} has the value {value}. Give {expected}.")


def _add_extra_features(recipe: Recipe, mapping: ColumnMapping) -> tuple[Recipe, list[str]]:
    """Enable each extra feature whose columns are in `mapping`, and return a note for each of the others."""
    extras, notes = {}, []
    for name, extra in recipe.extra_features.items():
        quantities = recipe.list_quantities(extra.value, extra.keep)
        if missing := [quantity for quantity in quantities if not is_available(mapping, quantity)]:
            notes.append(f"The feature {name} is not studied: the table lacks {', '.join(missing)}.")
        extras[name] = extra.model_dump() | {"use": extra.use or not missing}
    return recipe.copy_with(extra_features=extras), notes
