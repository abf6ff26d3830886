"""The `explain` command."""

from pathlib import Path
from typing import Annotated

import skysift
from skysift.cli import options as o
from skysift.cli.console import print_table, run_command
from skysift.formatting import format_explanation, format_priors


def explain(
    table: o.Tables,
    output: Annotated[Path | None, o.make_output_option("FILE", "Also draw the sources: .png .pdf .svg .html.")] = None,
    row: Annotated[list[int] | None, o.make_option("N", "A row number, from 1. Repeatable.")] = None,
    where: Annotated[str | None, o.make_option("SQL", "Explain the rows for which this holds.")] = None,
    position: Annotated[str | None, o.make_option("RA,DEC", "Explain the source nearest to this position.")] = None,
    radius: o.Radius = 5.0,
    model: Annotated[str | None, o.make_option("NAME|FILE", "Default: the model that classified the table.")] = None,
    priors: Annotated[str | None, o.make_option("MIX", "As for classify. Default: the table's.")] = None,
    columns: o.Columns = None,
    dust: o.Dust = None,
    magnitudes: o.Magnitudes = "check",
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    json: o.Json = False,
) -> None:
    """Say why a source has its class, or none."""
    with run_command(skysift.explain_sources, locals()) as result:
        print(f"Model: {result.model} ({result.model_hash[:12]})\nPriors: {format_priors(result.priors)}")
        for source in result.sources:
            print(f"\nRow {source.row:,}{f': {source.name}' * bool(source.name)}")
            print_table(["", ""], format_explanation(source), align_right=False)
        if result.output:
            print(f"\nFigure: {result.output}")
