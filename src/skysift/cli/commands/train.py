"""The `train` command."""

from pathlib import Path
from typing import Annotated

import skysift
from skysift.cli import options as o
from skysift.cli.cards import print_card
from skysift.cli.console import print_removal_counts, run_command

_REDSHIFT_HELP = "Learn redshifts too. Default: if the table has them and the recipe is a network."


def train(
    table: o.Tables,
    output: Annotated[Path, o.make_output_option("MODEL", "The model file to write.")],
    recipe: Annotated[str | None, o.make_option("NAME|FILE", "A built-in recipe, or a TOML file.")] = None,
    survey: Annotated[Path | None, o.make_option("FILE", "Use this survey's bands, alone or beside --recipe.")] = None,
    label: Annotated[str, o.make_option("COLUMN", "The column of classes.")] = "class",
    redshift: Annotated[bool | None, o.make_option(None, _REDSHIFT_HELP, "--redshift/--no-redshift")] = None,
    predictions: Annotated[Path | None, o.make_option("OUT", "Also write rows with out-of-fold predictions.")] = None,
    seed: Annotated[int | None, o.make_option("N", "Override the recipe's seed.")] = None,
    columns: o.Columns = None,
    dust: o.Dust = None,
    magnitudes: o.Magnitudes = "check",
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    json: o.Json = False,
) -> None:
    """Train a model on a labelled table, and cross-validate it."""
    with run_command(skysift.train, locals()) as result:
        print(f"Saved {result.recipe} ({result.model_hash[:12]}) as {result.output}")
        print_removal_counts({reason: count for reason, count in result.removed.items() if count})
        print_card(result.card)
