"""The `run` command."""

from pathlib import Path
from typing import Annotated

import typer

import skysift
from skysift.cli import options as o
from skysift.cli.console import print_table, run_command

_EXAMPLE_HELP = "Only write a copy of a shipped project: kurcz2016, kurcz2016-field, news2020 or news2020-field."


def run(
    project: Annotated[Path | None, typer.Argument(metavar="PROJECT.toml", help="The project file.")] = None,
    example: Annotated[str | None, o.make_option("NAME", _EXAMPLE_HELP)] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the steps that are due, and run none.")] = False,
    scratch: o.Scratch = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Also replace outputs that were modified.")] = False,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    json: o.Json = False,
) -> None:
    """Run a project from fetch to report, skipping up-to-date steps."""
    with run_command(skysift.run, locals()) as result:
        if result.folder is None:
            print(f"Wrote {result.project}. Start it with: skysift run {result.project}")
            return
        print(f"Project {result.project}, in {result.folder}")
        rows = []
        for step in result.steps:
            row_count = step.figures.get("selected", step.figures.get("rows"))
            rows.append([step.name, step.status, "" if row_count is None else row_count, ", ".join(step.outputs)])
        print_table(["Step", "status", "rows", "output"], rows, align_right=False)
