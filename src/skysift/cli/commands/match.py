"""The `match` command."""

from pathlib import Path
from typing import Annotated

import typer

import skysift
from skysift.cli import options as o
from skysift.cli.console import print_table, run_command
from skysift.config.choices import JoinMode, PairMode
from skysift.formatting import format_counterpart_summary, format_percent

_PAIRS_HELP = (
    "nearest: each left row's nearest. unique: the same, without right rows that are nearest to several. "
    "mutual: each other's nearest. all: every pair."
)
_RADIUS_HELP = "The maximum separation. With --probabilistic, it follows from the errors by default."
_PROBABILISTIC_HELP = "Write every candidate counterpart, with its probability."
_PRIOR_HELP = "Learn the counterparts' distribution in this right column or expression, or in none. It can be repeated."
_JOIN_HELP = "inner: the pairs. left: unmatched left rows too. anti: only those."


def match(
    left: Annotated[Path, typer.Argument(help="The table whose order the output keeps.")],
    right: Annotated[Path, typer.Argument(help="The table to search for matches.")],
    output: o.TableOutput,
    radius: Annotated[float | None, o.make_option("ARCSEC", _RADIUS_HELP)] = None,
    pairs: Annotated[PairMode, typer.Option(help=_PAIRS_HELP)] = "nearest",
    join: Annotated[JoinMode, typer.Option(help=_JOIN_HELP)] = "inner",
    probabilistic: Annotated[bool, o.make_option(None, _PROBABILISTIC_HELP, "--probabilistic")] = False,
    position_error: Annotated[float | None, o.make_option("ARCSEC", "One left error, 1σ per axis.")] = None,
    right_position_error: Annotated[float | None, o.make_option("ARCSEC", "One right error.")] = None,
    right_density: Annotated[
        float | None, o.make_option("N", "Sources per deg², if RIGHT holds only cut-outs.")
    ] = None,
    priors: Annotated[list[str] | None, o.make_option("SQL", _PRIOR_HELP, "--prior")] = None,
    report: Annotated[Path | None, o.make_option("PAGE.html", "Also write a page about the probabilities.")] = None,
    proper_motion: Annotated[bool, typer.Option(help="Move a table with Gaia's motions to the other's epoch.")] = True,
    epoch: Annotated[
        float | None, o.make_option("YEAR", "The left table's epoch, or an MJD. Default: its survey's.")
    ] = None,
    right_epoch: Annotated[float | None, o.make_option("YEAR", "The right table's epoch.")] = None,
    columns: o.Columns = None,
    right_columns: Annotated[
        list[str] | None, o.make_option("QUANTITY=NAME", "Like --column, for the right table.", "--right-column")
    ] = None,
    recipe: Annotated[
        str | None, o.make_option("NAME|FILE", "A recipe whose own quantities --column may name.")
    ] = None,
    scratch: o.Scratch = None,
    format: o.Format = None,
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    json: o.Json = False,
) -> None:
    """Join two tables by position."""
    with run_command(skysift.match, locals()) as result:
        print(f"Found {result.pairs:,} pairs, and wrote {result.rows:,} rows to {result.output}")
        rows = [
            ["left", ", ".join(result.left_position), result.left_rows, result.left_without_position, result.unmatched],
            ["right", ", ".join(result.right_position), result.right_rows, result.right_without_position, ""],
        ]
        print_table(["Side", "position", "rows", "without a position", "unmatched"], rows)
        if result.counterparts and result.pairs:
            print(
                f"Searched {result.radius_arcsec:.3g}″. Counterparts with p_any × p_i > 0.5: "
                f"{result.likely_counterparts:,}"
            )
            print_table(["", ""], format_counterpart_summary(result.counterparts), align_right=False)
            print(f"Page: {result.report}" if result.report else "Give --report PAGE.html for the figures.")
        elif result.pairs:
            print("Separations:", ", ".join(f"{name} {value:.3g}″" for name, value in result.separation_arcsec.items()))
            percentage = format_percent(result.chance_share, 2)
            print(f"Chance matches, from shifted positions: up to {percentage} of the matched rows")
