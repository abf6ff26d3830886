"""Figures of the checks against the sky's counts and Gaia's motions."""

import numpy as np

from skysift.analysis.sky_checks import BIN_CENTRES, CHECK_AXIS, MIN_SIGNIFICANCE, CountCheck, MotionCheck
from skysift.plotting.page import Plot, redrawable
from skysift.plotting.style import GREY, create_panels, get_class_styles


@redrawable
def plot_count_check(check: CountCheck) -> Plot:
    figure, panels = create_panels(len(check.expected), share_y=True)
    styles, scale = get_class_styles(list(check.observed)), check.area_deg2 * CHECK_AXIS.bin_width
    for axes, (name, expected) in zip(panels, check.expected.items(), strict=True):
        observed = np.where(check.observed[name] > 0, check.observed[name], np.nan)
        axes.plot(BIN_CENTRES, expected / scale, color=GREY, linestyle="--", label="sky")
        axes.plot(BIN_CENTRES, observed / scale, markersize=4, linewidth=1, label="table", **styles[name])
        axes.set(title=name, xlabel="W1", yscale="log")
        axes.legend(frameon=False, fontsize=9, loc="upper left")
    panels[0].set_ylabel("sources per mag per deg²")
    caption = (
        f"Each class's counts over the {check.area_deg2:,.{2 if check.area_deg2 < 10 else 0}f} deg² of occupied "
        f"pixels, against published counts. "
        "A table that is cut, or beyond its survey's depth, lies below them. One that lies far above is misclassified."
    )
    return Plot("counts_against_sky", figure, caption)


@redrawable
def plot_motion_check(check: MotionCheck) -> Plot:
    figure, (axes,) = create_panels()
    moving, p_star = check.compute_means()
    axes.plot(BIN_CENTRES, p_star, markersize=4, label="mean p_star", **get_class_styles(["star"])["star"])
    axes.plot(BIN_CENTRES, moving, color=GREY, linestyle="--", label="moving in Gaia")
    axes.set(xlabel="W1", ylabel="fraction of classified rows", ylim=(0, 1.03))
    axes.legend(frameon=False, loc="lower left")
    caption = (
        f"A source that moves by over {MIN_SIGNIFICANCE}σ in Gaia is a star. The mean p_star should follow that "
        "fraction, and exceed it a little at faint magnitudes, where Gaia misses stars."
    )
    return Plot("stars_against_gaia", figure, caption)
