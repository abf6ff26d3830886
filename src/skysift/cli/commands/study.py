"""The `study` command."""

from pathlib import Path
from typing import Annotated

import typer

import skysift
from skysift.cli import options as o
from skysift.cli.console import print_skipped_cuts, run_command

_GRID_HELP = "For tuning: the values of C, gamma, coef0, nu or off_model_gamma to try."


def study(
    kind: Annotated[str, typer.Argument(metavar="KIND", help="kernels, size, features, depth, tuning or training.")],
    table: o.Tables,
    recipe: o.RecipeName,
    output: Annotated[Path, o.make_output_option("REPORT.html", "The page to write.")],
    label: Annotated[str, o.make_option("COLUMN", "The column of classes.")] = "class",
    sizes: Annotated[str | None, o.make_option("N,...", "For size. Default: 100,1000,3000,5000 per class.")] = None,
    per_class: Annotated[int | None, o.make_option("N", "For the other studies, the sources of each class.")] = None,
    repeats: Annotated[
        int | None, o.make_option("N", "Random draws. Default: 10 for size, 1 for kernels, else 3.")
    ] = None,
    folds: Annotated[int | None, o.make_option("N", "Override the recipe's number of folds.")] = None,
    limits: Annotated[str | None, o.make_option("MAG,...", "The magnitude limits. Default for W1: 14 to 16.")] = None,
    grid: Annotated[list[str] | None, o.make_option("SETTING=X,...", _GRID_HELP)] = None,
    seed: Annotated[int | None, o.make_option("N", "Override the recipe's seed.")] = None,
    numbers: Annotated[Path | None, o.make_option("OUT", "The table. Default: REPORT_numbers.csv.")] = None,
    tuned_recipe: Annotated[Path | None, o.make_option("FILE", "The best recipe. Default: REPORT_recipe.toml.")] = None,
    figures: o.Figures = None,
    figure_format: o.FigureFormat = "pdf",
    columns: o.Columns = None,
    dust: o.Dust = None,
    magnitudes: o.Magnitudes = "check",
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    json: o.Json = False,
) -> None:
    """Study how a recipe's scores depend on its settings and its training set."""
    parameters = locals() | {"grid": _parse_grid(grid or []) or None}
    parameters |= {"sizes": o.parse_numbers("--sizes", sizes, int), "limits": o.parse_numbers("--limits", limits)}
    with run_command(skysift.study, parameters) as result:
        print(result.verdict)
        print(f"Used {result.rows:,} labelled rows")
        print_skipped_cuts(result.skipped_cuts)
        paths = filter(None, (result.output, result.numbers_output, result.recipe_output))
        print(f"Wrote {', '.join(map(str, paths))}")


def _parse_grid(assignments: list[str]) -> dict[str, list[float]]:
    pairs = (assignment.partition("=") for assignment in assignments)
    return {name: o.parse_numbers(f"--grid {name}", values) or [] for name, _, values in pairs}
