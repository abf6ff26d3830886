"""The entry point of the `skysift` command."""

import gc
import sys
from importlib import import_module
from typing import Annotated

import typer

from skysift.cli.process_settings import configure_process
from skysift.errors import SkysiftError, summarise_error
from skysift.version import __version__

# In the order of `--help`.
_COMMAND_NAMES = (
    *("classify", "train", "match", "label", "select", "selection_function", "spin", "study"),
    *("explain", "compare", "validate", "report", "fetch", "run", "demo", "recipes", "info"),
)

app = typer.Typer(
    help="Tell the stars, galaxies and quasars in a sky survey apart.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name in _COMMAND_NAMES:
    app.command()(getattr(import_module(f"skysift.cli.commands.{name}"), name))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"skysift {__version__}")
        raise typer.Exit


@app.callback()
def _add_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run a command. On invalid input, print one message to stderr and exit with status 2."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        app(arguments, prog_name="skysift")
    except SkysiftError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename or 'A file'}: {summarise_error(error)}. Check it, and run the command again."
    except MemoryError:
        message = "Out of memory. Reduce --workers, or use Parquet, CSV or FITS, which are read in chunks."
    print(f"skysift: {message}", file=sys.stderr)
    sys.exit(2)


def run_process() -> None:
    """Run `main` with the settings for a dedicated process."""
    configure_process()
    try:
        main()
    finally:
        # Skip the garbage collection at exit, which would traverse every imported object.
        gc.freeze()
