"""The figures of `validate`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from skysift.analysis.histograms import Histogram
from skysift.analysis.validation.metrics import Assessment, Bin, Interval
from skysift.analysis.validation.score_counts import LabelledSample, ScoreCounts
from skysift.learn import metrics
from skysift.plotting.densities import compute_span, draw_histogram, draw_point_densities, draw_training_histogram
from skysift.plotting.page import Plot, redrawable
from skysift.plotting.style import GREY, PROBABILITY_COLOURMAP, create_panels, get_class_styles, get_series_style

Style = Mapping[str, Any]
_MAX_SCATTER_POINTS = 5000


@redrawable
def plot_roc_and_reliability(plot_name: str, counts: ScoreCounts, scores: Assessment) -> Plot:
    if not scores.has_every_class:
        counts, scores = counts.merged or counts, scores.two_class
    figure, (roc_axes, reliability_axes) = create_panels(2, height=3.9)
    # With two classes, the curves of the first mirror those of the second, and are omitted.
    for index, (name, style) in list(enumerate(get_class_styles(counts.classes).items()))[len(counts.classes) == 2 :]:
        label = f"{name}: AUC {scores.auc[name]:.4f}"
        roc_axes.plot(*compute_roc_curve(counts.level_counts[index]), color=style["color"], label=label)
        curve = counts.compute_reliability(index)
        intervals = metrics.compute_wilson_interval(curve.observed, curve.bin_weights)
        label = f"{name}: mean gap {scores.calibration_error[name]:.3f}"
        _draw_series(reliability_axes, curve.predicted, curve.observed, intervals, label, style)
    roc_axes.set(xscale="log", xlim=(max(1 / scores.rows, 1e-4), 1), ylim=(0, 1.02))
    roc_axes.set(xlabel="share of the other classes let in", ylabel="completeness")
    reliability_axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=0.8)
    reliability_axes.set(xlabel="probability given", ylabel="share truly in the class")
    for axes in (roc_axes, reliability_axes):
        axes.legend(frameon=False, fontsize=9, loc="lower right")
    caption = (
        "Left: ROC curves of each class against the rest. Right: the reliability diagram, with 95% "
        "intervals. Probabilities that suit this sample's mix of classes lie on the diagonal."
    )
    return Plot(plot_name, figure, caption)


def compute_roc_curve(level_counts: np.ndarray) -> np.ndarray:
    """Return the false and true positive rates (2, points) at a few hundred descending thresholds."""
    totals = np.cumsum(level_counts[:, ::-1], axis=1)
    rates = totals / totals[:, -1:]
    indices = np.searchsorted(rates[0], np.geomspace(1e-4, 1, 300)), np.searchsorted(rates[1], np.linspace(0, 1, 200))
    return rates[:, np.unique([*indices[0], *indices[1], rates.shape[1] - 1])]


def _draw_series(axes: Axes, x: Any, y: Any, intervals: Any, label: str, style: Style) -> None:
    """`intervals` has the shape (2, points): lower limits, then upper limits."""
    axes.plot(x, y, label=label, markersize=4, linewidth=1.2, **style)
    axes.vlines(x, intervals[0], intervals[1], color=style["color"], linewidth=0.8, alpha=0.6)


def _draw_metric(
    axes: Axes, bins: Sequence[Bin], metric: str, class_name: str | None, label: str, style: Style, two_class: bool
) -> None:
    """Draw the `Assessment` field `metric` at each bin's median. `class_name` is None for the MCC."""

    def get_estimate(scores: Assessment) -> tuple[float | None, Interval]:
        scores = scores.two_class if two_class else scores
        value, interval = getattr(scores, metric), getattr(scores.intervals, metric)
        return (value, interval) if class_name is None else (value[class_name], interval[class_name])

    estimates = [get_estimate(bin_.scores) if bin_.scores else (None, None) for bin_ in bins]
    values = np.array([value for value, _ in estimates], float)
    if np.isfinite(values).any():
        intervals = np.array([interval or (None, None) for _, interval in estimates], float).T
        _draw_series(axes, np.array([bin_.median for bin_ in bins], float), values, intervals, label, style)


def _set_panel_labels(grid: np.ndarray, x_label: str, y_labels: Sequence[str]) -> None:
    for axes, y_label in zip(grid, y_labels, strict=True):
        axes.set(xlabel=x_label, ylabel=y_label)
        if axes.lines:
            axes.legend(frameon=False, fontsize=8)
        else:
            axes.set(yticks=[])
            axes.text(0.5, 0.5, "no bin has every class", ha="center", color=GREY, transform=axes.transAxes)


@redrawable
def plot_binned_scores(quantity: str, x_label: str, bins: Sequence[Bin], overall: Assessment) -> Plot:
    has_purity = overall.two_class.has_every_class
    figure, grid = create_panels(3 if has_purity else 1, share_x=True)
    for name, style in get_class_styles(list(overall.confusion)).items():
        _draw_metric(grid[0], bins, "completeness", name, name, style, two_class=False)
    if has_purity:
        two_class = not overall.has_every_class
        for name, style in get_class_styles(list((overall.two_class if two_class else overall).confusion)).items():
            _draw_metric(grid[1], bins, "purity", name, name, style, two_class)
        _draw_metric(grid[2], bins, "mcc", None, "all classes", get_series_style(6), two_class=False)
        if overall.star_against_extragalactic:
            _draw_metric(grid[2], bins, "mcc", None, "star against extragalactic", get_series_style(3), two_class=True)
    if quantity == "extinction" and all(bin_.median is None or bin_.median > 0 for bin_ in bins):
        grid[0].set_xscale("log")
    _set_panel_labels(grid, x_label, ["completeness", "purity", "MCC"][: len(grid)])
    caption = f"Scores against {quantity}, at each bin's median, with 95% intervals."
    caption += " A bin that lacks a class has no purity or MCC." * has_purity
    return Plot(f"scores_by_{quantity}", figure, caption)


@redrawable
def plot_list_scores(x_label: str, bins_by_list: Mapping[str, Sequence[Bin]], overall: Assessment) -> Plot:
    figure, grid = create_panels(2, height=3.4, share_x=True)
    classes = list(overall.two_class.confusion)
    for index, (name, bins) in enumerate(bins_by_list.items()):
        _draw_metric(grid[0], bins, "mcc", None, name, get_series_style(index), two_class=True)
        _draw_metric(grid[1], bins, "completeness", classes[-1], name, get_series_style(index), two_class=True)
    _set_panel_labels(grid, x_label, ["MCC", f"{classes[-1]} completeness"])
    return Plot("scores_by_list", figure, f"Scores for {' against '.join(classes)} in each list, with 95% intervals.")


@redrawable
def plot_magnitudes(x_label: str, histograms: Mapping[str, Histogram], training: Histogram | None) -> Plot:
    figure, (axes,) = create_panels(height=3.6)
    histograms = {name: histogram for name, histogram in histograms.items() if histogram[1].any()}
    span = compute_span([*histograms.values(), *([training] if training else [])])
    if training:
        draw_training_histogram(axes, training, span)
    for index, (name, histogram) in enumerate(histograms.items()):
        style = {"color": get_series_style(index - 1)["color"], "linestyle": "-" if index else "--"}
        draw_histogram(axes, histogram, span, label=f"{name} ({histogram[1].sum():,})", linewidth=1.4, **style)
    axes.set(xlim=span, xlabel=x_label, ylabel="share per mag")
    axes.legend(frameon=False, fontsize=9)
    caption = "Magnitudes, each set scaled to unit area. The scores hold only where there are labelled sources."
    return Plot("magnitudes", figure, caption)


@redrawable
def plot_redshifts(magnitude_label: str, magnitudes: np.ndarray, redshifts: np.ndarray) -> Plot:
    figure = draw_point_densities({"galaxies": np.stack([redshifts, magnitudes])}, ["redshift", magnitude_label])
    caption = f"Redshift and magnitude of the {len(redshifts):,} scored galaxies that have both."
    return Plot("redshifts", figure, caption)


@redrawable
def plot_encoded_features(sample: LabelledSample, encoded: np.ndarray) -> Plot:
    groups = {name: encoded[:2, sample.true_classes == index] for index, name in enumerate(sample.classes)}
    figure = draw_point_densities(groups, ["first encoded feature", "second encoded feature"])
    return Plot("encoded_features", figure, "The encoder's first two features, by true class.")


@redrawable
def plot_missed_stars(size_title: str, colours: np.ndarray, sizes: np.ndarray, p_star: np.ndarray) -> Plot:
    figure, (axes,) = create_panels(height=3.8)
    subset = slice(None, None, len(sizes) // _MAX_SCATTER_POINTS + 1)
    x, y = colours[subset], sizes[subset]
    points = axes.scatter(x, y, 12, 1 - p_star[subset], cmap=PROBABILITY_COLOURMAP, vmin=0.5, vmax=1)
    figure.colorbar(points, ax=axes, label="probability of not being a star")
    axes.set(xlabel="W1−W2 (mag)", ylabel=f"{size_title} (mag)")
    caption = (
        f"The {len(sizes):,} labelled stars that were given another class. Those well above zero are "
        "extended: blends, or galaxies with a wrong label."
    )
    return Plot("missed_stars", figure, caption)
