"""The style of all figures. They use Matplotlib's object API, and do not modify its global state."""

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from skysift.errors import SkysiftError

# Okabe and Ito's palette, whose colours are distinct under every common form of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
GREY = "#8C8C8C"
DENSITY_COLOURMAP, PROBABILITY_COLOURMAP = "viridis", "cividis"
ERROR_BAR_STYLE: dict[str, Any] = {"markersize": 4, "linewidth": 1, "capsize": 2}
_CLASS_STYLE_INDICES = {"star": 0, "galaxy": 1, "quasar": 2, "extragalactic": 3}
_WIDTH_INCHES = 10.0
_target_axes: ContextVar[list[Any] | None] = ContextVar("target_axes", default=None)
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def get_series_style(index: int) -> dict[str, Any]:
    """Return `color` and `marker` for the series at `index` in a legend."""
    return {"color": PALETTE[index % len(PALETTE)], "marker": MARKERS[index % len(MARKERS)]}


def get_class_styles(classes: Sequence[str]) -> dict[str, dict[str, str]]:
    """Return each class's `color` and `marker`. The standard classes have the same style in every figure."""
    is_standard = set(classes) <= _CLASS_STYLE_INDICES.keys()
    return {
        name: get_series_style(_CLASS_STYLE_INDICES[name] if is_standard else index)
        for index, name in enumerate(classes)
    }


@contextmanager
def draw_on_axes(axes: Any) -> Iterator[list[Any]]:
    """Make `create_panels` return `axes`, one or several. The yielded list then holds the panels."""
    token = _target_axes.set(targets := list(np.ravel(axes)))
    try:
        yield targets
    finally:
        _target_axes.reset(token)


def create_panels(
    count: int = 1, max_columns: int = 3, height: float = 3.2, share_x: bool = False, share_y: bool = False
) -> tuple[Figure, np.ndarray]:
    """Create a page-wide figure, and return it with its axes in row-major order. `height` is in inches per row."""
    column_count = min(max_columns, count)
    row_count = -(-count // column_count)
    if (targets := _target_axes.get()) is not None:
        if len(targets) == 1 and count > 1:
            cell, figure = targets[0].get_subplotspec(), targets[0].figure
            targets.pop().remove()
            targets += map(figure.add_subplot, islice(cell.subgridspec(row_count, column_count), count))
        if len(targets) != count:
            raise SkysiftError(
                f"This figure has {count} panels, and `axes` has {len(targets)}. Give {count}, or one to divide."
            )
        return targets[0].figure, np.array(targets, object)
    figure = Figure((_WIDTH_INCHES if column_count > 1 else 6.5, height * row_count), layout="constrained")
    grid = figure.subplots(row_count, column_count, squeeze=False, sharex=share_x, sharey=share_y).ravel()
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
        axes.locator_params(nbins=6)
    for axes in grid[count:]:
        axes.remove()
    return figure, grid[:count]


def add_side_legend(figure: Figure, title: str | None = None) -> None:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), title=title, loc="outside right center", frameon=False)


def make_slug(title: str) -> str:
    """Convert `title` for use in a file name. A checksum is appended if the conversion drops characters."""
    name = re.sub(r"[^a-z0-9]+", "_", title.lower()).strip("_")[:40]
    return name if re.fullmatch(r"[A-Za-z0-9 −]{1,40}", title) else f"{name}_{zlib.crc32(ascii(title).encode()):x}"


def disable_mathtext(artist: Figure | Axes) -> None:
    """Render every label literally, since a column or file name may contain `$`."""
    for axes in artist.findobj(Axes):
        for axis in (axes.xaxis, axes.yaxis):
            # Matplotlib's default tick labels for logarithmic axes use mathtext.
            if axis.get_scale() == "log" and isinstance(axis.get_major_locator(), LogLocator):
                low, high = sorted(axis.get_view_interval())
                if high < 150 * low:
                    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 4 * low else "all"))
                axis.set_major_formatter(FuncFormatter(_format_log_tick))
            if axis.get_scale() == "log":
                axis.set_minor_formatter(NullFormatter())
    for text in artist.findobj(Text):
        text.set_parse_math(False)
        text.set_usetex(False)


def _format_log_tick(value: float, tick_index: int) -> str:
    if 1e-3 <= value < 1e4 or value <= 0:
        return f"{value:g}"
    mantissa, exponent = f"{value:.0e}".split("e")
    return f"{'' if mantissa == '1' else mantissa + '×'}10{str(int(exponent)).translate(_SUPERSCRIPTS)}"
