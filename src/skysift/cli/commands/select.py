"""The `select` command."""

from pathlib import Path
from typing import Annotated

import skysift
from skysift.cli import options as o
from skysift.cli.console import print_removal_counts, print_skipped_cuts, print_table, run_command
from skysift.formatting import format_percent, format_priors

_CLASS_HELP = "star, galaxy, quasar, extragalactic, brown_dwarf or yso."
_FLAGGED_HELP = "With --class: also consider artefacts and saturated sources."


def select(
    table: o.Tables,
    output: o.TableOutput,
    sample: Annotated[str | None, o.make_option("NAME", "A sample that the recipe defines.")] = None,
    class_: Annotated[str | None, o.make_option("CLASS", _CLASS_HELP, "--class")] = None,
    purity: Annotated[float | None, o.make_option("P", "Keep the largest sample of this expected purity.")] = None,
    where: Annotated[list[str] | None, o.make_option("SQL", "Keep the rows for which this holds. Repeatable.")] = None,
    top_count: Annotated[int | None, o.make_option("N", "Keep the N best rows, with a rank.", "--top")] = None,
    sort_by: Annotated[str | None, o.make_option("SQL", "Rank by this, lowest first. Append desc to reverse.")] = None,
    exclude_region: Annotated[list[Path] | None, o.make_option("FILE", "A MOC or DS9 regions. Repeatable.")] = None,
    include_flagged: Annotated[bool, o.make_option(None, _FLAGGED_HELP, "--include-flagged")] = False,
    recipe: Annotated[str | None, o.make_option("NAME|FILE", "Default: the recipe in the table's metadata.")] = None,
    model: Annotated[str | None, o.make_option("NAME|FILE", "Use this model's recipe.")] = None,
    known: Annotated[Path | None, o.make_option("LIST", "A table of known sources to exclude.")] = None,
    known_radius: Annotated[float, o.make_option("ARCSEC", "The maximum separation from a known source.")] = 1.5,
    known_columns: Annotated[
        list[str] | None, o.make_option("QUANTITY=NAME", "Like --column, for the known sources.", "--known-column")
    ] = None,
    keep: Annotated[str | None, o.make_option("COL,...", "Write only these beside the results.")] = None,
    columns: o.Columns = None,
    dust: o.Dust = None,
    magnitudes: o.Magnitudes = "check",
    scratch: o.Scratch = None,
    format: o.Format = None,
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    json: o.Json = False,
) -> None:
    """Keep the rows that pass cuts, reach a purity, or rank highest."""
    with run_command(skysift.select, locals()) as result:
        print(f"Selected {result.selected:,} of {result.rows:,} rows into {result.output}")
        if result.sample:
            print(f"Sample: {result.sample}, of {result.recipe}")
            print_table(["Cut", "keeps"], result.cuts.items(), align_right=False)
        if purity and result.threshold is None:
            print(f"Highest attainable purity: {format_percent(result.best_purity, 3)}")
        elif purity:
            completeness = format_percent(result.expected_completeness, 2)
            print(f"Threshold: probability ≥ {result.threshold:.7g}")
            print(f"Expected purity: {format_percent(result.expected_purity, 2)}")
            print(
                f"Expected completeness: {completeness} of "
                f"{'the class among the rows that pass the cuts' if class_ else 'the counterparts'}"
            )
        if result.ranked_by:
            print(f"Ranked by: {result.ranked_by}")
        if result.expected_members is not None:
            print(f"Expected true members: {result.expected_members:,.1f} of {result.selected:,}")
        if class_ or sample:
            print(f"Priors: {format_priors(result.priors)}")
        print_removal_counts(result.removed)
        print_skipped_cuts(result.skipped_cuts)
