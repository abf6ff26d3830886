"""The `demo` command."""

from pathlib import Path
from typing import Annotated

import skysift
from skysift.cli import options as o
from skysift.cli.console import run_command
from skysift.formatting import format_percent


def demo(
    output: Annotated[Path, o.make_output_option("DIR", "The directory to create.")] = Path("skysift-demo"),
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    json: o.Json = False,
) -> None:
    """Run both papers' methods on a simulated sky, from the cross-match to a report."""
    with run_command(skysift.demo, locals()) as result:
        print(f"Simulated a sky in {result.folder}, and ran there:")
        for command, summary in result.steps.items():
            entries = (
                f"{name} {f'{value:,}' if isinstance(value, int) else format_percent(value)}"
                for name, value in (summary.get("classes", {}) | summary).items()
                if name != "classes"
            )
            print(f"\n$ skysift {command}\n  {', '.join(entries) or 'done'}")
        print(f"\nOpen {result.report} in a browser.")
