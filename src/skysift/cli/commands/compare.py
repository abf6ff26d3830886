"""The `compare` command."""

from pathlib import Path
from typing import Annotated

import typer

import skysift
from skysift.cli import options as o
from skysift.cli.console import print_page_paths, print_removal_counts, print_table, run_command
from skysift.config.choices import AlignMode
from skysift.formatting import format_paired_scores, format_transitions


def compare(
    first: Annotated[Path, typer.Argument(help="A classified table.")],
    second: Annotated[Path, typer.Argument(help="Another, with the same priors.")],
    output: o.PageOutput = None,
    label: Annotated[str, o.make_option("COLUMN", "The column of true classes, in either table.")] = "class",
    align: Annotated[AlignMode, typer.Option(help="How the rows are paired. auto tries each in turn.")] = "auto",
    id_column: Annotated[str | None, o.make_option("COLUMN", "The identifier that both tables have.", "--id")] = None,
    radius: o.Radius = 1.0,
    changes: Annotated[Path | None, o.make_option("OUT", "Also write the sources that changed class.")] = None,
    columns: o.Columns = None,
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    json: o.Json = False,
) -> None:
    """Compare two classified tables on their common rows."""
    with run_command(skysift.compare_classifications, locals()) as result:
        print(result.verdict)
        print(
            f"Aligned by {result.aligned_by}. Only in the first: {result.only_in_first:,}; in the second: "
            f"{result.only_in_second:,}"
        )
        print_table(*format_transitions(result.transitions))
        print_removal_counts({reason: count for reason, count in result.removed.items() if count}, "Unscored rows")
        if result.scores:
            print_table(*format_paired_scores(result.scores))
        print_page_paths(result.output, [])
