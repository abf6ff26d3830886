"""The `label` command."""

from pathlib import Path
from typing import Annotated

import typer

import skysift
from skysift.cli import options as o
from skysift.cli.console import print_removal_counts, print_skipped_cuts, print_table, run_command


def label(
    photometry: Annotated[Path, typer.Argument(help="The sources to label.")],
    spectra: Annotated[Path, typer.Argument(help="The spectroscopic list.")],
    survey: Annotated[str, o.make_option("NAME|FILE", "The list's survey (see `skysift recipes`), or a TOML file.")],
    output: o.TableOutput,
    recipe: Annotated[str | None, o.make_option("NAME|FILE", "Apply this recipe's label cuts too.")] = None,
    radius: o.Radius = 1.0,
    columns: o.Columns = None,
    spectra_columns: o.SpectraColumns = None,
    scratch: o.Scratch = None,
    format: o.Format = None,
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    json: o.Json = False,
) -> None:
    """Give sources the classes of their spectra, after the survey's quality cuts."""
    with run_command(skysift.label, locals()) as result:
        print(
            f"Labelled {result.rows:,} of {result.photometry_rows:,} sources "
            f"from {result.spectra:,} {result.survey} spectra, in {result.output}"
        )
        unused_counts = {"no source nearby": result.unmatched_spectra, "same source again": result.repeat_spectra}
        print_removal_counts(result.removed | unused_counts, "Spectra")
        print_skipped_cuts(result.skipped_cuts)
        print_table(["Class", "sources"], result.classes.items())
        if result.conflicts:
            ellipsis = ", …" if result.conflicts > len(result.conflicting_rows) else ""
            row_numbers = ", ".join(map(str, result.conflicting_rows))
            print(f"Left out {result.conflicts:,} sources whose spectra disagree: rows {row_numbers}{ellipsis}")
