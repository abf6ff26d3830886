"""One- and two-dimensional histograms that several pages draw."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from skysift.analysis.histograms import Histogram
from skysift.plotting.style import DENSITY_COLOURMAP, GREY, create_panels

Span = tuple[float, float]
_TAIL_FRACTION = 0.003


def compute_span(histograms: Sequence[Histogram]) -> Span:
    """Return the axis limits that cover each of `histograms`, except its tails."""
    quantiles = np.array([_TAIL_FRACTION, 1 - _TAIL_FRACTION])
    limits = [
        edges[np.searchsorted(np.cumsum(counts), quantiles * counts.sum()) + np.arange(2)]
        for edges, counts in histograms
        if counts.any()
    ]
    low, high = np.min(limits), np.max(limits)
    margin = max(0.04 * (high - low), 2 * np.diff(histograms[0][0][:2])[0])
    return float(low - margin), float(high + margin)


def draw_histogram(axes: Axes, histogram: Histogram, span: Span, **style: Any) -> None:
    """Draw a non-empty `histogram` with unit area, merging its bins to suit its row count."""
    edges, counts = histogram
    if row_count := counts.sum():
        target_width = (span[1] - span[0]) / np.clip(3 * row_count ** (1 / 3), 12, 70)
        starts = np.arange(0, len(counts), max(round(target_width / (edges[1] - edges[0])), 1))
        merged_edges = np.append(edges[starts], edges[-1])
        densities = np.add.reduceat(counts, starts) / np.diff(merged_edges) / row_count
        # Matplotlib takes a long time over each step, so those outside `span` are omitted.
        start, stop = (np.searchsorted(merged_edges, span) + np.array([-2, 1])).clip(0, len(densities))
        start = min(start, stop - 1)
        axes.stairs(densities[start:stop], merged_edges[start : stop + 1], **style)


def draw_training_histogram(axes: Axes, histogram: Histogram, span: Span) -> None:
    draw_histogram(axes, histogram, span, fill=True, color=GREY, alpha=0.35, linewidth=0, label="training set")


def draw_density_panels(
    counts_by_title: Mapping[str, np.ndarray], spans: Sequence[Span], axis_labels: Sequence[str]
) -> tuple[Figure, np.ndarray]:
    """Draw a panel for each array of counts (x bins, y bins), on one logarithmic colour scale."""
    figure, grid = create_panels(len(counts_by_title), height=3.4, share_x=True, share_y=True)
    norm = LogNorm(1, max(10, *(counts.max() for counts in counts_by_title.values())))
    options = {"aspect": "auto", "interpolation": "nearest", "origin": "lower", "extent": (*spans[0], *spans[1])}
    for index, (axes, (title, counts)) in enumerate(zip(grid, counts_by_title.items(), strict=True)):
        image = axes.imshow(np.ma.masked_equal(counts.T, 0), DENSITY_COLOURMAP, norm, **options)
        axes.set_title(title, fontsize=11)
        axes.set(xlabel=axis_labels[0], ylabel="" if index % 3 else axis_labels[1])
    figure.colorbar(image, ax=list(grid), label="sources per cell", pad=0.02)
    return figure, grid


def draw_point_densities(groups: Mapping[str, np.ndarray], labels: Sequence[str]) -> Figure:
    """Bin and draw the first two variables of each group (variables, rows). A single variable is on both axes."""
    x, y = 0, min(1, len(labels) - 1)
    spans = []
    for variable in (x, y):
        values = np.concatenate([group[variable] for group in groups.values()], dtype=float)
        values = values[np.isfinite(values)]
        low, high = np.quantile(values, [0.001, 0.999]) if len(values) else (0, 1)
        margin = 0.05 * (high - low) or 0.5
        spans.append((low - margin, high + margin))
    bin_count = int(np.clip(np.sqrt(max(group.shape[1] for group in groups.values())), 30, 90))
    counts_by_title = {
        f"{name} ({group.shape[1]:,})": np.histogram2d(group[x], group[y], bin_count, spans)[0]
        for name, group in groups.items()
    }
    return draw_density_panels(counts_by_title, spans, (labels[x], labels[y]))[0]
