"""The section of `validate` on photometric redshifts."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from skysift.analysis.redshifts import RedshiftValidation
from skysift.formatting import format_redshift_scores
from skysift.learn.redshift_metrics import OUTLIER_THRESHOLD
from skysift.plotting.page import HtmlTable, Plot, Section, SectionItem, redrawable
from skysift.plotting.style import DENSITY_COLOURMAP, GREY, create_panels, get_class_styles


def build_redshift_section(redshifts: RedshiftValidation) -> Section:
    caption = (
        "With e = (z_phot − z_spec) / (1 + z_spec): the bias is the median of e, NMAD is 1.4826 times its median "
        f"absolute deviation, and outliers have |e| > {OUTLIER_THRESHOLD}. A lower CDE loss is better. Sources with a "
        f"true redshift but no z_phot, mostly since they were called stars: {redshifts.missing_count:,}."
    )
    items: list[SectionItem] = [HtmlTable(*format_redshift_scores(redshifts.scores), caption)]
    items.append(_plot_comparison(redshifts))
    items += [_plot_pit(redshifts)] if redshifts.scores["all"].pit_histogram else []
    return Section("Redshifts", items)


@redrawable
def _plot_comparison(redshifts: RedshiftValidation) -> Plot:
    figure, grid = create_panels(len(redshifts.samples), height=4.2)
    for axes, (name, sample) in zip(grid, redshifts.samples.items(), strict=True):
        _draw_comparison(name, sample, axes)
    caption = "z_phot against z_spec, by true class. Outliers lie beyond the dashed lines."
    return Plot("redshift_comparison", figure, caption)


def _draw_comparison(class_name: str, sample: np.ndarray, axes: Axes) -> None:
    limits = np.array([0, 1.1 * np.quantile(sample, 0.985) + 0.05])
    bin_count = int(np.clip(2 * np.sqrt(sample.shape[1]), 30, 150))
    counts = np.histogram2d(sample[1], sample[0], bin_count, [limits, limits])[0]
    norm = LogNorm(1, max(10, counts.max()))
    image = axes.imshow(
        np.ma.masked_equal(counts, 0),
        DENSITY_COLOURMAP,
        norm,
        origin="lower",
        extent=(*limits, *limits),
        interpolation="nearest",
    )
    axes.figure.colorbar(image, ax=axes, label="sources per cell", pad=0.02, shrink=0.8)
    for offset in (-OUTLIER_THRESHOLD, 0, OUTLIER_THRESHOLD):
        axes.plot(limits, limits + offset * (1 + limits), color=GREY, linewidth=0.8, linestyle="--" if offset else "-")
    axes.set(xlim=limits, ylim=limits, xlabel="z_spec", ylabel="z_phot", title=f"{class_name} ({sample.shape[1]:,})")


@redrawable
def _plot_pit(redshifts: RedshiftValidation) -> Plot:
    figure, (axes,) = create_panels()
    for name, style in get_class_styles(list(redshifts.samples)).items():
        counts = np.array(redshifts.scores[name].pit_histogram)
        axes.stairs(
            counts / counts.mean(),
            np.linspace(0, 1, len(counts) + 1),
            color=style["color"],
            label=name,
            baseline=None,
            linewidth=1.5,
        )
    axes.axhline(1, color=GREY, linestyle="--", linewidth=0.8)
    axes.set(xlabel="PIT", ylabel="density", xlim=(0, 1), ylim=(0, None))
    axes.legend(frameon=False)
    caption = (
        "The probability integral transform (PIT): each source's cumulative probability at z_spec. Calibrated "
        "distributions give a flat histogram, too narrow ones a U, and too wide ones a central peak."
    )
    return Plot("redshift_pit", figure, caption)
