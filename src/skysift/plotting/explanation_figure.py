"""The figure of `explain`: each source's magnitude and colours, over those of each class."""

from collections.abc import Sequence

import numpy as np

from skysift.analysis.explanations import Explanation
from skysift.learn.histograms import find_bins
from skysift.models.model import Model
from skysift.plotting.page import Plot
from skysift.plotting.style import create_panels, get_class_styles

_BIN_SPAN = 1


def plot_explanations(model: Model, explanations: Sequence[Explanation]) -> Plot:
    histograms, styles = (model.sky_posterior or model).histograms, get_class_styles(list(model.recipe.classes))
    titles = [title for title in model.recipe.colours if any(item.colours[title] is not None for item in explanations)]
    magnitude_title = "estimated W1" if model.sky_posterior else model.recipe.magnitude or "magnitude"
    figure, grid = create_panels(len(explanations) * (1 + len(titles)), 1 + len(titles), 2.6)
    for row, item in zip(grid.reshape(len(explanations), -1), explanations, strict=True):
        index = (
            len(histograms.magnitude_centres) - 1
            if item.magnitude is None
            else int(find_bins(np.array(item.magnitude), histograms.magnitude_edges))
        )
        nearby = histograms.colour_counts[:, :, max(index - _BIN_SPAN, 0) : index + _BIN_SPAN + 1].sum(axis=2)
        panels = [(magnitude_title, item.magnitude, histograms.magnitude_edges, histograms.counts)]
        for colour_index, title in enumerate(model.recipe.colours):
            panels += [(title, item.colours[title], histograms.colour_edges[colour_index], nearby[colour_index])] * (
                title in titles
            )
        for axes, (title, value, edges, counts) in zip(row, panels, strict=True):
            for (name, style), values in zip(styles.items(), counts, strict=True):
                axes.stairs(values / max(values.max(), 1), edges, color=style["color"], label=name)
            if value is not None:
                axes.axvline(value, color="black", linewidth=1.5)
            axes.set(xlabel=f"{title}{' (missing)' if value is None else f' = {value:.2f}'}", yticks=[], ylim=(0, 1.08))
        row[0].set_ylabel(f"row {item.row:,}: {item.pred_class or 'no class'}")
    grid[0].legend(frameon=False, fontsize=8, loc="upper left")
    population = "simulated sky" if model.sky_posterior else "training set"
    caption = (
        f"Each source (black) over the classes of the {population}, whose colours are those at about its magnitude."
    )
    return Plot("explanations", figure, caption)
