"""The `recipes` command."""

from typing import Annotated

import typer

import skysift
from skysift.cli import options as o
from skysift.cli.console import print_table, run_command

_NAME_HELP = "A recipe, spectroscopic survey or model file, to print as TOML."


def recipes(name: Annotated[str | None, typer.Argument(help=_NAME_HELP)] = None, json: o.Json = False) -> None:
    """List the built-in recipes, or print one to edit."""
    with run_command(skysift.recipes, locals()) as result:
        if result.text is not None:
            # TOML is UTF-8, whatever the terminal's encoding is.
            typer.echo(result.text.encode(), nl=False)
            return
        rows = ([key, "yes" if key in result.models else "", result.recipes[key]] for key in result.recipes)
        print_table(["Recipe", "trained", "description"], rows, align_right=False)
        print(f"\nSpectroscopic surveys for `label`: {', '.join(result.spectroscopic_surveys)}")
        print("Print one to edit with: skysift recipes NAME > mine.toml")
