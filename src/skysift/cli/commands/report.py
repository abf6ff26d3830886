"""The `report` command."""

from pathlib import Path
from typing import Annotated

import skysift
from skysift.cli import options as o
from skysift.cli.console import print_class_counts, print_flag_counts, print_page_paths, run_command


def report(
    table: o.Tables,
    output: o.PageOutput = None,
    model: o.SourceModel = None,
    maps: Annotated[Path | None, o.make_option("OUT.fits", "Also save the HEALPix maps.")] = None,
    figures: o.Figures = None,
    figure_format: o.FigureFormat = "pdf",
    columns: o.Columns = None,
    dust: o.Dust = None,
    magnitudes: o.Magnitudes = "check",
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    json: o.Json = False,
) -> None:
    """Draw a classified table's sky maps, magnitudes and colours. It needs no labels."""
    with run_command(skysift.report, locals()) as result:
        print(f"{result.classified:,} of {result.rows:,} rows have a class")
        print_class_counts(result.classes, result.classified, result.subclasses)
        print_flag_counts(result.flags, result.unchecked_flags)
        print_page_paths(result.output, result.figure_files)
        if result.maps:
            print(f"Maps: {result.maps} (HEALPix, nside {result.nside}, nested, Galactic)")
