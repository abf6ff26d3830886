"""The page of `compare`."""

from collections.abc import Mapping, Sequence

import numpy as np

from skysift.analysis.comparison import PairedScores
from skysift.formatting import format_paired_scores, format_transitions
from skysift.learn.metrics import compute_wilson_interval
from skysift.plotting.page import HtmlTable, Page, Plot, Section, redrawable
from skysift.plotting.style import ERROR_BAR_STYLE, create_panels, get_series_style


@redrawable
def plot_paired_scores(scores: PairedScores) -> Plot:
    figure, grid = create_panels(2, height=3.2, share_y=True)
    classes = list(scores.first.confusion)
    for axes, (metric, axis) in zip(grid, {"purity": 0, "completeness": 1}.items(), strict=True):
        for index, (label, side) in enumerate({"first": scores.first, "second": scores.second}.items()):
            values = np.array(list(getattr(side, metric).values()), float)
            counts = np.array([list(row.values()) for row in side.confusion.values()]).sum(axis=axis)
            errors = np.abs(compute_wilson_interval(values, counts) - values)
            x = np.arange(len(classes)) + 0.2 * index - 0.1
            axes.errorbar(
                x, values, errors, label=label, linestyle="none", **get_series_style(index), **ERROR_BAR_STYLE
            )
        axes.set(xticks=range(len(classes)), xticklabels=classes, xlim=(-0.5, len(classes) - 0.5), title=metric)
    grid[0].legend(frameon=False)
    return Plot("paired_scores", figure, "Each table's scores on the same rows, with 95% intervals.")


def build_comparison_page(
    names: Sequence[str],
    verdict: str,
    transitions: Mapping[str, Mapping[str, int]],
    scores: PairedScores | None,
    notes: Sequence[str],
) -> Page:
    caption = f"The common rows, by their class in {names[0]} (first) and in {names[1]} (second)."
    sections = [Section("Changes of class", [HtmlTable(*format_transitions(transitions), caption)])]
    if scores:
        caption = (
            f"Only the first is wrong for {scores.only_first_wrong:,} rows, and only the second for "
            f"{scores.only_second_wrong:,}."
        )
        sections.append(
            Section("Scores", [HtmlTable(*format_paired_scores(scores), caption), plot_paired_scores(scores)])
        )
    return Page(f"{names[0]} against {names[1]}", verdict, sections, notes)
