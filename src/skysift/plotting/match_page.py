"""The page of a probabilistic match."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from skysift.analysis.counterparts import MatchDiagnostics
from skysift.config.output_columns import CLASS_COLUMN
from skysift.formatting import format_counterpart_summary
from skysift.plotting.page import HtmlTable, Page, Plot, Section, redrawable
from skysift.plotting.style import GREY, PALETTE, create_panels
from skysift.tables.metadata import CounterpartSummary, FeaturePrior

_GROUPS = ("counterparts", "field")


def _draw_separations(diagnostics: MatchDiagnostics, axes: Axes) -> None:
    edges = np.linspace(0, diagnostics.radius_arcsec, int(np.clip(np.sqrt(len(diagnostics.separations)), 10, 60)) + 1)
    weights = diagnostics.probabilities, 1 - diagnostics.probabilities
    for label, colour, values in zip(_GROUPS, (PALETTE[0], GREY), weights, strict=True):
        axes.stairs(
            np.histogram(diagnostics.separations, edges, weights=values)[0],
            edges,
            label=label,
            color=colour,
            linewidth=1.5,
        )
    axes.set(xlabel="separation (arcsec)", ylabel="candidates, weighted by probability")
    axes.legend(frameon=False)


def _draw_purity_completeness(diagnostics: MatchDiagnostics, axes: Axes) -> None:
    totals = np.sort(diagnostics.best_probabilities)[::-1].cumsum()
    axes.plot(
        totals / max(diagnostics.probabilities.sum(), 1e-9),
        totals / np.arange(1, len(totals) + 1),
        color=PALETTE[0],
        marker="." if len(totals) < 100 else "",
    )
    axes.set(xlabel="expected completeness", ylabel="expected purity", xlim=(0, 1))


def _draw_counterpart_prior(title: str, prior: FeaturePrior, axes: Axes) -> None:
    is_class = title == CLASS_COLUMN
    for index, (label, colour) in enumerate(zip(_GROUPS, (PALETTE[0], GREY), strict=True)):
        fractions = np.array(getattr(prior, label))
        if is_class:
            axes.bar(np.arange(len(fractions)) + 0.4 * index - 0.2, fractions, 0.4, label=label, color=colour)
            axes.set_xticks(range(len(fractions)), [*map(str, prior.bins), "none"])
        else:
            style: dict[str, Any] = {
                "linestyle": "--" if index else "-",
                "drawstyle": "steps-post" if len(prior.bins) <= 2 else "default",
            }
            axes.plot(prior.bins, fractions.cumsum()[:-2], label=label, color=colour, marker=".", **style)
    axes.set(xlabel=title, ylabel="fraction" if is_class else "cumulative fraction", ylim=(0, 1.02))
    axes.legend(frameon=False, fontsize=9, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))


@redrawable
def plot_separations(diagnostics: MatchDiagnostics) -> Plot:
    figure, (separation_axes, purity_axes) = create_panels(2, height=3.8)
    _draw_separations(diagnostics, separation_axes)
    _draw_purity_completeness(diagnostics, purity_axes)
    caption = (
        f"Of the {diagnostics.source_count:,} sources that the priors were learnt from. Left: the separations of their "
        "candidates. Right: samples of the best candidates, ranked by p_any × p_i, as the probabilities predict them."
    )
    return Plot("separations_and_purity", figure, caption)


@redrawable
def plot_priors(summary: CounterpartSummary) -> Plot:
    figure, grid = create_panels(len(summary.priors))
    for axes, (name, prior) in zip(grid, summary.priors.items(), strict=True):
        _draw_counterpart_prior(name, prior, axes)
    caption = (
        "The learnt distribution of the counterparts, beside the field's. The match uses their joint distribution."
    )
    return Plot("counterpart_priors", figure, caption)


def build_match_page(
    title: str, summary: CounterpartSummary, diagnostics: MatchDiagnostics, notes: Sequence[str], credits: Sequence[str]
) -> Page:
    if not len(diagnostics.separations):
        return Page(title, "No source has a candidate, so nothing was learnt.", [], notes, None, credits)
    sections = [Section("Counterparts", [plot_separations(diagnostics)])]
    sections.append(Section("Learnt priors", [plot_priors(summary)] if summary.priors else []))
    sections.append(Section("The model", [HtmlTable((), format_counterpart_summary(summary), right_align=False)]))
    verdict = (
        f"{summary.fraction:.0%} of the sources have a counterpart, with a systematic error of "
        f"{summary.systematic_arcsec:.2f}″."
    )
    return Page(title, verdict, sections, notes, None, credits)
