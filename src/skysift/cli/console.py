"""Runs a command and prints its result. Results go to stdout, and notes and progress bars to stderr."""

import json
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from skysift.cli.options import parse_column_options
from skysift.execution.progress import ProgressCallback, progress_listener
from skysift.formatting import format_percent

if TYPE_CHECKING:
    from skysift.api.support.results import Result

R = TypeVar("R", bound="Result")


@contextmanager
def run_command(function: Callable[..., R], parameters: Mapping[str, Any]) -> Iterator[R]:
    """Call `function` with a command's `parameters`, yield the result for printing, then print its notes.

    Parameters named `*columns` are parsed as QUANTITY=NAME. If the parameter `json` is true, print the result's
    summary and exit without running the `with` block.
    """
    arguments = dict(parameters)
    as_json = arguments.pop("json")
    arguments |= {name: parse_column_options(value) for name, value in arguments.items() if name.endswith("columns")}
    with _draw_progress_bars() if sys.stderr.isatty() else nullcontext():
        result = function(**arguments)
    if as_json:
        print(json.dumps(result.summary(), allow_nan=False))
    else:
        yield result
    sys.stdout.flush()
    for note in result.notes:
        print(f"Note: {note}", file=sys.stderr)
    if as_json:
        raise typer.Exit


@contextmanager
def _draw_progress_bars() -> Iterator[None]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:

        @contextmanager
        def open_task(description: str, total: float) -> Iterator[ProgressCallback]:
            task = progress.add_task(description, total=total)
            try:
                yield lambda amount: progress.advance(task, amount)
            finally:
                progress.remove_task(task)

        token = progress_listener.set(open_task)
        try:
            yield
        finally:
            progress_listener.reset(token)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], align_right: bool = True) -> None:
    """`align_right` applies to all columns but the first. Cells are never interpreted as Rich markup."""
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False, show_header=any(header), header_style="bold")
    for index, title in enumerate(header):
        table.add_column(title, justify="right" if align_right and index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row))
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)
    with console.capture() as captured:
        console.print(table)
    print("".join(f"  {line.rstrip()}\n" for line in captured.get().splitlines()), end="")


def print_class_counts(counts: Mapping[str, int], classified_count: int, subclass_counts: Mapping[str, int]) -> None:
    """The fractions are undefined only if `classified_count` is zero."""
    counts = {**counts, **{f"  {name}, among the stars": count for name, count in subclass_counts.items() if count}}
    fractions = (format_percent(count / classified_count if classified_count else None) for count in counts.values())
    print_table(["Class", "rows", "share"], zip(counts, counts.values(), fractions, strict=True))


def print_flag_counts(counts: Mapping[str, int], unchecked_flags: Collection[str] = ()) -> None:
    rows = ([key.replace("_", " "), "not checked" if key in unchecked_flags else counts[key]] for key in counts)
    print_table(["Flag", "rows"], rows)


def print_removal_counts(counts: Mapping[str, int], subject: str = "Rows") -> None:
    if counts:
        print_table([f"{subject} removed by", "count"], counts.items())


def print_bands(bands: dict[str, str], unused_columns: list[str]) -> None:
    print(f"Bands: {', '.join(f'{band} ({column})' for band, column in bands.items()) or 'none'}")
    if unused_columns:
        print(f"Photometry not used: {', '.join(unused_columns)}")


def print_skipped_cuts(cut_names: Sequence[str]) -> None:
    if cut_names:
        print(f"Cuts skipped for lack of their columns: {', '.join(cut_names)}")


def print_page_paths(page_path: Path | None, figure_paths: Sequence[Path]) -> None:
    print(f"\nPage: {page_path}" if page_path else "\nGive -o REPORT.html for the page of figures.")
    if figure_paths:
        print(f"Figures: {len(figure_paths)} files in {figure_paths[0].parent}")
