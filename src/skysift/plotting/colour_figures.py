"""Distributions of magnitude and colour by class, compared with the training set's."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.colors import to_rgb

from skysift.analysis.histograms import (
    LEVEL_COUNT,
    MEASURED_W2_W3,
    SIZE_MAGNITUDES,
    THRESHOLDS,
    W1_W2,
    Axis,
    Histogram,
    Histograms,
    get_training_histogram,
)
from skysift.models.model import Model
from skysift.plotting.densities import compute_span, draw_density_panels, draw_histogram, draw_training_histogram
from skysift.plotting.page import Plot, redrawable
from skysift.plotting.style import GREY, create_panels, get_class_styles, make_slug

_LINE_STYLES = ("-", "--", "-.", ":")
_STERN_QUASAR_CUT, _POINT_SOURCE_CUT = 0.8, 0.05


def plot_distributions(
    histograms: Histograms, classes: Sequence[str], model: Model | None, magnitude: str | None
) -> list[Plot]:
    counts_by_axis = {axis: counts for axis, counts in histograms.counts_1d.items() if counts.any()}
    plots = [_plot_class_distributions(counts_by_axis, classes)] if counts_by_axis else []
    for axis, counts in counts_by_axis.items():
        training = get_training_histogram(model, None if axis.title == magnitude else axis.title)
        plots.append(_plot_by_threshold(axis, counts.reshape(len(classes), LEVEL_COUNT, -1), classes, training))
    return plots


@redrawable
def _plot_class_distributions(counts_by_axis: dict[Axis, np.ndarray], classes: Sequence[str]) -> Plot:
    figure, grid = create_panels(len(counts_by_axis), 2 if len(counts_by_axis) == 4 else 3, 3.0)
    for axes, (axis, counts) in zip(grid, counts_by_axis.items(), strict=True):
        counts = counts.reshape(len(classes), LEVEL_COUNT, -1)
        class_histograms = [(axis.edges, class_counts) for class_counts in counts.sum(axis=1)]
        span = compute_span(class_histograms)
        for (name, style), histogram in zip(get_class_styles(classes).items(), class_histograms, strict=True):
            draw_histogram(axes, histogram, span, color=style["color"], linewidth=1.5, label=name)
        axes.set(xlim=span, xlabel=f"{axis.title} (mag)", ylabel="share per mag")
    grid[0].legend(frameon=False, fontsize=9)
    caption = (
        "Each class's distribution, scaled to unit area. WISE magnitudes are Vega, and optical ones AB. "
        "Colours are as the recipe defines them, so they include any upper limits that it takes as values."
    )
    return Plot("distributions", figure, caption)


@redrawable
def _plot_by_threshold(axis: Axis, counts: np.ndarray, classes: Sequence[str], training: Histogram | None) -> Plot:
    figure, grid = create_panels(len(classes), height=2.9)
    labels = ["all", *(f"p > {threshold}" for threshold in THRESHOLDS)]
    for index, (axes, (name, style)) in enumerate(zip(grid, get_class_styles(classes).items(), strict=True)):
        axes.set_title(name, fontsize=11)
        axes.set(xlabel=f"{axis.title} (mag)", ylabel="" if index % 3 else "share per mag")
        cumulative_counts = np.cumsum(counts[index, ::-1], axis=0)[::-1]
        if not cumulative_counts.any():
            axes.text(0.5, 0.5, "no sources", ha="center", color=GREY, transform=axes.transAxes)
            axes.set(xticks=[], yticks=[])
            continue
        training_histograms = [(training[0], training[1][index])] if training else []
        span = compute_span([(axis.edges, cumulative_counts[0]), *training_histograms])
        if training:
            draw_training_histogram(axes, training_histograms[0], span)
        for level, level_counts in enumerate(cumulative_counts):
            if level == 0 or level_counts.sum() < cumulative_counts[level - 1].sum():
                colour = tuple(np.array(to_rgb(style["color"])) * (1 - level / len(THRESHOLDS)))
                label, line_style = f"{labels[level]} ({level_counts.sum():,})", _LINE_STYLES[level]
                draw_histogram(axes, (axis.edges, level_counts), span, color=colour, linestyle=line_style, label=label)
        axes.set(xlim=span, ylim=(0, 1.45 * axes.get_ylim()[1]))
        axes.legend(frameon=False, fontsize=7, loc="upper left", ncols=2, columnspacing=0.8)
    caption = f"{axis.title} of each class at rising thresholds on its probability, scaled to unit area."
    if training:
        caption += " Where candidates lie outside the training set's grey, the model is extrapolating."
    return Plot(f"thresholds_{make_slug(axis.title)}", figure, caption)


@redrawable
def plot_colour_diagram(x: Axis, y: Axis, counts: np.ndarray, classes: Sequence[str]) -> Plot:
    """`counts` has the shape (classes, x bins, y bins)."""
    rebin_factor = 1 if counts.sum() > 100_000 else 2
    counts = counts.reshape(len(classes), x.bin_count // rebin_factor, rebin_factor, -1, rebin_factor).sum(axis=(2, 4))
    counts_by_title = {f"{name} ({cells.sum():,})": cells for name, cells in zip(classes, counts, strict=True)}
    axis_labels = f"{x.title} (mag)", f"{y.title} (mag)"
    figure, grid = draw_density_panels(counts_by_title, [(x.low, x.high), (y.low, y.high)], axis_labels)
    cuts = {W1_W2: _STERN_QUASAR_CUT} | dict.fromkeys(SIZE_MAGNITUDES, _POINT_SOURCE_CUT)
    for axes in grid:
        for axis, draw_line in ((x, axes.axvline), (y, axes.axhline)):
            if axis.title in cuts:
                draw_line(cuts[axis.title], color="black", linestyle="--", linewidth=0.8)
    caption = f"{y.title} against {x.title}, for the sources that have both and lie within the frame."
    if x.title == MEASURED_W2_W3:
        caption += " Upper limits in W3 are left out, if the table has the errors that tell them."
    if y.title in SIZE_MAGNITUDES:
        caption += f" Point sources lie below the dashed line at {_POINT_SOURCE_CUT}, and extended ones above."
    if W1_W2 in (x.title, y.title):
        caption += f" Stern et al. (2012) select quasars beyond the dashed line at W1−W2 = {_STERN_QUASAR_CUT}."
    return Plot(f"{make_slug(y.title)}_against_{make_slug(x.title)}", figure, caption)


@redrawable
def plot_classes(classes: pl.Series, values: Sequence[np.ndarray], labels: Sequence[str], invert_y: bool) -> Plot:
    """A rarer class is drawn over a commoner one."""
    figure, (axes,) = create_panels(height=4.5)
    names = classes.drop_nulls().alias("name").value_counts(sort=True)["name"].to_list()
    size = float(np.clip(3e4 / max(len(classes), 1), 0.6, 16))
    for name, style in get_class_styles(names).items():
        mask = (classes == name).fill_null(False).to_numpy()
        axes.scatter(
            values[0][mask],
            values[1][mask],
            size,
            color=style["color"],
            label=name,
            linewidths=0,
            alpha=0.7,
            rasterized=True,
        )
    axes.set(xlabel=labels[0], ylabel=labels[1])
    axes.yaxis.set_inverted(invert_y)
    if names:
        axes.legend(frameon=False, markerscale=(20 / size) ** 0.5, loc="upper right")
    return Plot("colour_magnitude", figure, "")
