"""Options that several commands share, and parsers for option values."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from skysift.config.choices import MagnitudeMode
from skysift.errors import SkysiftError


def make_option(metavar: str | None, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


def make_output_option(metavar: str, help: str) -> Any:
    return make_option(metavar, help, "-o", "--output")


def parse_column_options(values: list[str] | None) -> dict[str, str]:
    pairs = [value.partition("=") for value in values or []]
    for quantity, _, column in pairs:
        if not quantity.strip() or not column:
            raise SkysiftError(f"'{quantity}' does not name a column. Write QUANTITY=NAME, as in w1mpro=W1.")
    return {quantity: column for quantity, _, column in pairs}


def parse_numbers(option: str, value: str | None, number_type: type = float) -> list[Any] | None:
    try:
        return None if value is None else [number_type(item) for item in value.split(",")]
    except ValueError:
        expected = "integers" if number_type is int else "numbers"
        raise SkysiftError(f"{option} is '{value}'. Give {expected} separated by commas.") from None


def _set_polars_threads(workers: int | None) -> int | None:
    """Polars reads POLARS_MAX_THREADS on import, which happens after the options are parsed."""
    if workers and workers > 0:
        os.environ.setdefault("POLARS_MAX_THREADS", str(workers))
    return workers


Tables = Annotated[list[Path], typer.Argument(metavar="TABLE...", help="Files or directories that form one table.")]
TableOutput = Annotated[
    Path,
    make_output_option(
        "OUT",
        "The suffix selects the format: .parquet .csv .tsv .csv.gz .fits .vot .ecsv .tbl .mrt .reg. "
        "A name without one is a directory of Parquet parts, which can be resumed.",
    ),
]
PageOutput = Annotated[Path | None, make_output_option("REPORT.html", "The page to write.")]
Format = Annotated[str | None, make_option("NAME", "The output's format, such as hats.")]
Overwrite = Annotated[bool, make_option(None, "Replace an existing output.", "--overwrite")]
Json = Annotated[bool, make_option(None, "Print the summary as one JSON object.", "--json")]
Workers = Annotated[
    int | None, typer.Option(metavar="N", callback=_set_polars_threads, help="Threads to use. Default: all cores.")
]
Scheduler = Annotated[str | None, make_option("ADDRESS", "Run on this Dask cluster.")]
Scratch = Annotated[Path | None, make_option("DIR", "The directory for temporary files. Default: beside the output.")]
Columns = Annotated[
    list[str] | None, make_option("QUANTITY=NAME", "Name a column that was not recognised: w1mpro=W1.", "--column")
]
SpectraColumns = Annotated[
    list[str] | None, make_option("QUANTITY=NAME", "Like --column, for the spectra.", "--spectra-column")
]
Dust = Annotated[
    list[str] | None,
    make_option(
        "MAP",
        "An SFD or HEALPix dust map, or a directory of the SFD files. If a header omits the frame or "
        "ordering, append it: map.fits:galactic,ring.",
    ),
]
Magnitudes = Annotated[
    MagnitudeMode,
    make_option(None, "check rejects implausible magnitudes, ab converts WISE's to Vega, as-given skips both."),
]
Figures = Annotated[Path | None, make_option("DIR", "Also save each figure in this directory.")]
FigureFormat = Annotated[Literal["pdf", "png"], make_option(None, "The format of the saved figures.")]
Radius = Annotated[float, make_option("ARCSEC", "The maximum separation.")]
RecipeName = Annotated[str, make_option("NAME|FILE", "A built-in recipe, or a TOML file.")]
SourceModel = Annotated[
    str | None,
    make_option("NAME|FILE", "The model that classified the table. A shipped one is found from the table's metadata."),
]
