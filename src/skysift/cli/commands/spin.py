"""The `spin` command."""

from pathlib import Path
from typing import Annotated

import skysift
from skysift.cli import options as o
from skysift.cli.console import print_removal_counts, print_table, run_command
from skysift.formatting import format_percent


def spin(
    table: o.Tables,
    output: Annotated[Path | None, o.make_output_option("PAGE.html", "Also write a page with ω against G.")] = None,
    bins: Annotated[str | None, o.make_option("G,G,...", "The bin edges. Default: integer magnitudes.")] = None,
    max_ebv: Annotated[float | None, o.make_option("MAG", "Use only rows of lower E(B−V). NEWS has 0.1.")] = None,
    min_dec: Annotated[float | None, o.make_option("DEG", "Use only rows north of this. NEWS has -30.")] = None,
    magnitude: Annotated[
        str | None, o.make_option("COLUMN", "Limits the purity estimate. Default: g, or else W1.")
    ] = None,
    columns: o.Columns = None,
    dust: o.Dust = None,
    figures: o.Figures = None,
    figure_format: o.FigureFormat = "pdf",
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    json: o.Json = False,
) -> None:
    """Measure the rotation of the frame from Gaia proper motions."""
    with run_command(skysift.spin, locals() | {"bins": o.parse_numbers("--bins", bins)}) as result:
        from skysift.plotting.spin_page import FIT_HEADER, format_fit_cells, format_spin_summary

        print(format_spin_summary(result))
        print(f"Sign convention: {result.convention}")
        print(f"Columns: {', '.join(result.columns.values())}")
        print_removal_counts(result.removed)
        print(f"Motionless: {result.motionless_cut}")
        for subset, overall_fit in (("measured", result), ("motionless", result.motionless)):
            fits = [(f"G {item.low:g} to {item.high:g}", getattr(item, subset)) for item in result.by_magnitude]
            rows = ([title, *format_fit_cells(fit)] for title, fit in [("all", overall_fit), *fits])
            print_table([subset.capitalize(), *FIT_HEADER], rows)
        if purity := result.astrometric_purity:
            print(
                f"Astrometric purity: {format_percent(purity.purity)} = 1 − {purity.failing:,} failing / "
                f"{purity.candidates:,} candidates with {purity.magnitude} < {purity.limit:g}"
            )
        if result.output:
            print(f"Wrote {result.output}")
