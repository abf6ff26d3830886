"""One self-contained HTML page: a summary, sections of figures and tables, the model card and credits."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial, wraps
from pathlib import Path
from typing import Any, ParamSpec

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from skysift.config.photometric_survey import load_surveys
from skysift.errors import SkysiftError
from skysift.formatting import MISSING_TEXT
from skysift.plotting.style import disable_mathtext, draw_on_axes
from skysift.tables.publishing import Destination, write_atomically
from skysift.tables.writer import PathLike, resolve_destination
from skysift.version import __version__

FIGURE_FORMATS = ("pdf", "png")
PAPER_CREDITS = (
    "The three-class WISE method: Kurcz et al. 2016, A&A 592, A25.",
    "The WISE × Pan-STARRS1 method (NEWS): Khramtsov et al. 2020, A&A 644, A69.",
)
DUST_CREDIT = "Dust, if it is from the SFD maps: Schlegel, Finkbeiner & Davis (1998)."
_PAGE_DPI, _PRINT_DPI = 110, 250
Parameters = ParamSpec("Parameters")


@dataclass(frozen=True)
class Plot:
    """`name` is the figure's key in a result, and the stem of its file name. `redraw` is set by `redrawable`."""

    name: str
    figure: Figure
    caption: str
    redraw: Callable[[], "Plot"] | None = None

    def draw(self, axes: Any = None) -> Any:
        """Draw the figure again, on `axes` or on a new figure. Return its axes, or an array of them."""
        assert self.redraw
        if axes is None:
            disable_mathtext(figure := self.redraw().figure)
            panels = [panel for panel in figure.axes if panel.get_label() != "<colorbar>"]
        else:
            with draw_on_axes(axes) as panels:
                self.redraw()
            for panel in panels:
                disable_mathtext(panel)
        return panels[0] if len(panels) == 1 else np.array(panels, object)


def redrawable(function: Callable[Parameters, Plot]) -> Callable[Parameters, Plot]:
    """Decorate a function that draws one figure with `create_panels`, so that users can draw it on their own axes."""

    @wraps(function)
    def build_plot(*arguments: Parameters.args, **options: Parameters.kwargs) -> Plot:
        redraw = partial(function, *arguments, **options)
        return replace(redraw(), redraw=redraw)

    return build_plot


@dataclass(frozen=True)
class HtmlTable:
    """Cells are formatted by `format_cell`. If `right_align` is true, all columns but the first are right-aligned."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    right_align: bool = True


SectionItem = Plot | HtmlTable | str
"""A string is rendered as a paragraph."""


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[SectionItem]


@dataclass(frozen=True)
class Page:
    """`notes` are warnings shown below `summary`. Every string is HTML-escaped."""

    title: str
    summary: str
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    card: Section | None = None
    credits: Sequence[str] = PAPER_CREDITS

    def __post_init__(self) -> None:
        for figure in self.figures.values():
            disable_mathtext(figure)

    @property
    def plots(self) -> dict[str, Plot]:
        return {item.name: item for section in self.sections for item in section.items if isinstance(item, Plot)}

    @property
    def figures(self) -> dict[str, Figure]:
        return {name: plot.figure for name, plot in self.plots.items()}

    def render_html(self) -> str:
        environment = jinja2.Environment(
            autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
        )
        environment.filters |= {"cell": format_cell, "data_uri": _encode_data_uri}
        environment.tests["plot"] = lambda item: isinstance(item, Plot)
        template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
        sections = [section for section in (*self.sections, self.card) if section and section.items]
        return template.render(page=self, sections=sections, version=__version__)


@dataclass(frozen=True)
class PageDestination:
    """The checked output paths of a page, from `resolve_page_destination`."""

    page: Destination | None
    figure_directory: Path | None
    format: str
    overwrite: bool
    inputs: tuple[PathLike, ...]

    @property
    def path(self) -> Path | None:
        return self.page.path if self.page else None

    def write_page(self, page: Page) -> list[Path]:
        """Write the page and the figure files, all or none, and return the paths of the figure files."""
        figures = {
            resolve_destination(self.figure_directory / f"{name}.{self.format}", self.overwrite, self.inputs): figure
            for name, figure in page.figures.items()
            if self.figure_directory
        }
        with ExitStack() as stack:
            if self.page:
                # A file name in the page may contain bytes that are not valid UTF-8.
                staging_path = stack.enter_context(write_atomically(self.page))
                staging_path.write_text(page.render_html(), "utf-8", errors="replace")
            for destination, figure in figures.items():
                staging_path = stack.enter_context(write_atomically(destination))
                staging_path.write_bytes(render_figure(figure, self.format, _PRINT_DPI))
        return [destination.path for destination in figures]


def resolve_page_destination(
    output: PathLike | None,
    figures: PathLike | None = None,
    figure_format: str = "pdf",
    overwrite: bool = False,
    inputs: Iterable[PathLike] = (),
) -> PageDestination:
    """Check the page path `output` and the directory `figures`, before any computation."""
    inputs = tuple(inputs)
    if figure_format not in FIGURE_FORMATS:
        raise SkysiftError(f"--figure-format is '{figure_format}'. Give {' or '.join(FIGURE_FORMATS)}.")
    if output is not None and Path(output).suffix.lower() not in (".html", ".htm"):
        raise SkysiftError(f"{output} is to be an HTML page. Give a file name that ends in .html.")
    page = None if output is None else resolve_destination(output, overwrite, inputs)
    directory = None if figures is None else Path(figures).expanduser()
    if directory and not directory.is_dir():
        if directory.exists() or (page and directory.resolve().is_relative_to(page.path.resolve())):
            raise SkysiftError(f"{directory} is a file, and --figures needs a directory. Give another path.")
        resolve_destination(directory, overwrite, is_directory=True)
    return PageDestination(page, directory, figure_format, overwrite, inputs)


def list_credits(survey_keys: Iterable[str], spectra: Mapping[str, str] | None = None) -> list[str]:
    """List citations for `survey_keys`, for `spectra` (a credit for each survey title) and for both papers."""
    surveys = [load_surveys()[key] for key in dict.fromkeys(survey_keys) if key in load_surveys()]
    credits = [f"{survey.title} data: {survey.credit}." for survey in surveys]
    credits += [f"{title} spectra: {credit}." for title, credit in (spectra or {}).items() if credit]
    return [*credits, *PAPER_CREDITS]


def format_cell(value: Any) -> str:
    """Integers get thousands separators. None and non-finite values become `MISSING_TEXT`."""
    value = value.item() if hasattr(value, "item") else value
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return MISSING_TEXT
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


def render_figure(figure: Figure, format: str, dpi: int) -> bytes:
    buffer = io.BytesIO()
    # Journals reject the Type 3 fonts that Matplotlib embeds by default.
    with warnings.catch_warnings(), matplotlib.rc_context({"pdf.fonttype": 42}):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format=format, dpi=dpi, facecolor="white")
    return buffer.getvalue()


def _encode_data_uri(figure: Figure) -> str:
    return "data:image/png;base64," + base64.b64encode(render_figure(figure, "png", _PAGE_DPI)).decode()
