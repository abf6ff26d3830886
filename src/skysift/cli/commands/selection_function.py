"""The `selection-function` command."""

from pathlib import Path
from typing import Annotated

import skysift
from skysift.cli import options as o
from skysift.cli.console import print_removal_counts, print_table, run_command
from skysift.errors import SkysiftError
from skysift.formatting import format_percent

_MASK_HELP = "The footprint. Default: estimated from the sample."
_TEMPLATE_HELP = "Another HEALPix map to fit, such as depth=depth.fits. It can be repeated."


def selection_function(
    table: o.Tables,
    output: Annotated[Path, o.make_output_option("DIR", "The directory to write.")],
    dust: o.Dust = None,
    mask: Annotated[Path | None, o.make_option("MOC", _MASK_HELP)] = None,
    templates: Annotated[list[str] | None, o.make_option("NAME=MAP", _TEMPLATE_HELP, "--template")] = None,
    random_factor: Annotated[float, o.make_option("N", "The number of randoms per row.")] = 10,
    seed: Annotated[int, o.make_option("N", "The randoms' seed.")] = 0,
    columns: o.Columns = None,
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    json: o.Json = False,
) -> None:
    """Fit a sample's footprint and selection function, and draw randoms."""
    with run_command(skysift.fit_selection_function, locals() | {"templates": _parse_templates(templates)}) as result:
        print(f"{result.rows:,} rows over {result.area_deg2:,.1f} deg², at NSIDE {result.nside}")
        low, high = result.selection_range
        print(
            f"Selection function: {'uniform' if low == high else f'{low:.2f} to {high:.2f} (1st to 99th percentile)'}"
        )
        print_removal_counts({reason: count for reason, count in result.removed.items() if count})
        rows = (
            [
                name,
                trend.shape,
                *(format_percent(max(abs(ratio - 1) for ratio in ratios)) for ratios in (trend.before, trend.after)),
            ]
            for name, trend in result.templates.items()
        )
        print_table(["Template", "term", "largest deviation before", "after"], rows)
        print(f"Randoms: {result.randoms:,}{f', with {result.redshift_column}' * bool(result.redshift_column)}")
        print(f"Wrote {', '.join(result.files)} in {result.output}")


def _parse_templates(values: list[str] | None) -> dict[str, str]:
    templates: dict[str, str] = {}
    for name, _, path in (value.partition("=") for value in values or []):
        if not name.strip() or not path or name.strip() in templates:
            raise SkysiftError(f"--template '{name}' needs a distinct name and a file, as in depth=depth.fits.")
        templates[name.strip()] = path
    return templates
