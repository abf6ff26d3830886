"""The `fetch` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import skysift
from skysift.cli import options as o
from skysift.cli.console import run_command
from skysift.errors import SkysiftError

_SURVEY_HELP = "allwise, ps1, gaia, sdss, desi, sfd, or an archive's TOML file."
_OUTPUT_HELP = "A table, whose suffix selects the format, or a directory."
_BOX_HELP = "From and to, in degrees. 350 10 crosses RA 0."
_VIA_HELP = "Default: the Parquet copy for a large region, and TAP for a small one."


def fetch(
    survey: Annotated[str, typer.Argument(metavar="SURVEY", help=_SURVEY_HELP)],
    output: Annotated[Path | None, o.make_output_option("OUT", _OUTPUT_HELP)] = None,
    cone: Annotated[tuple[float, float, float] | None, o.make_option("RA DEC RADIUS", "In degrees.")] = None,
    box: Annotated[tuple[float, float, float, float] | None, o.make_option("RA RA DEC DEC", _BOX_HELP)] = None,
    moc: Annotated[Path | None, o.make_option("FILE", "A MOC in FITS, JSON or ASCII.")] = None,
    all_sky: Annotated[bool, typer.Option("--all-sky", help="Fetch the entire survey.")] = False,
    recipe: Annotated[str | None, o.make_option("NAME|FILE", "Fetch only the photometry this recipe reads.")] = None,
    model: Annotated[str | None, o.make_option("NAME|FILE", "Fetch only the photometry this model reads.")] = None,
    via: Annotated[Literal["tap", "parquet"] | None, typer.Option(help=_VIA_HELP)] = None,
    endpoint: Annotated[str | None, o.make_option("URL", "Override the archive's URL.")] = None,
    timeout: Annotated[float | None, o.make_option("SECONDS", "Fail a request that is idle for this long.")] = None,
    retries: Annotated[int | None, o.make_option("N", "The number of retries of a failed request.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the queries or files; send no request.")] = False,
    format: o.Format = None,
    overwrite: o.Overwrite = False,
    workers: Annotated[int | None, o.make_option("N", "Concurrent requests. Default: the archive's limit.")] = None,
    scheduler: o.Scheduler = None,
    json: o.Json = False,
) -> None:
    """Download a region of a survey, or the dust maps."""
    if output is None and not dry_run:
        raise SkysiftError("The download has no output path. Give -o OUT, or --dry-run to see the queries.")
    with run_command(skysift.fetch, locals()) as result:
        if result.output is None:
            print(f"-- {result.survey} from {result.endpoint}{f': {result.region}' if result.region else ''}")
            if result.via == "parquet":
                print(f"-- Columns: {', '.join(result.columns)}")
            print(*result.requests, sep="\n")
        elif result.rows is None:
            print(f"Fetched {result.pieces} files of {result.survey} into {result.output}, with the right checksums")
        else:
            print(f"Fetched {result.rows:,} rows of {result.survey} into {result.output}")
            print(f"Region: {result.region}")
            print(f"Columns: {', '.join(result.columns)}")
            unit = "Tiles" if result.via == "tap" else "Partitions"
            splits = f", with {result.splits:,} splits at the row limit" if result.splits else ""
            print(f"{unit}: {result.pieces:,}{splits}, from {result.endpoint}")
