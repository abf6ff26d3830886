"""Figures and tables of the grid search over an SVM's parameters."""

import polars as pl

from skysift.formatting import format_percent
from skysift.plotting.page import HtmlTable, Page, Plot, Section
from skysift.plotting.style import ERROR_BAR_STYLE, add_side_legend, create_panels, get_series_style
from skysift.training.studies.results import TuningStudy

_LABELS = {"C": "C", "gamma": "γ", "coef0": "c₀", "nu": "ν", "off_model_gamma": "one-class γ"}
_LABELS |= {"error": "errors", "auc": "ROC AUC", "off_model_share": "off-model share"}


def build_tuning_page(study: TuningStudy) -> Page:
    holdout, best = study.holdout, study.best_parameters
    initial_error, tuned_error = holdout.initial["error"], holdout.tuned["error"]
    summary = (
        f"The best settings are {', '.join(_format_parameter(name, value) for name, value in best.items())}. On "
        f"{holdout.row_count:,} rows that had no part in the choice they give {format_percent(tuned_error, 2)} "
        f"errors, against {format_percent(initial_error, 2)} for the recipe as it was."
    )
    recipes = ("as it was", study.initial_parameters, holdout.initial), ("tuned", best, holdout.tuned)
    rows = [
        [title, *(parameters[name] for name in best), *(_format_metric(*score) for score in scores.items())]
        for title, parameters, scores in recipes
    ]
    header = ["Recipe", *(_LABELS[name] for name in (*best, *holdout.tuned))]
    caption = f"Both are fitted to the {study.search_row_count:,} rows of the search, and scored on the others."
    sections = [Section("On rows kept out of the search", [HtmlTable(header, rows, caption)])]
    for (step,), points in study.table.group_by("step", maintain_order=True):
        names = [name for name in best if points[name].count()]
        metric = study.classifier_metric if step == "classifier" else "off_model_share"
        rows = [
            [*values, _format_metric(metric, mean), _format_metric(metric, deviation)]
            for *values, mean, deviation in points.select(*names, metric, f"{metric}_sd").rows()
        ]
        header = [*(_LABELS[name] for name in (*names, metric)), "standard deviation"]
        caption = "Means over the folds. The best of many such scores flatters its settings."
        plot = _plot_grid_scores(points, names, metric, best, str(step))
        title = "The classifier" if step == "classifier" else "The one-class SVM"
        sections.append(Section(title, [plot, HtmlTable(header, rows, caption)]))
    notes = []
    if failure_count := study.table.filter(step="classifier")[study.classifier_metric].null_count():
        notes.append(f"The fit did not converge for {failure_count} of the settings, shown as missing.")
    if tuned_error > initial_error:
        notes.append("On the rows kept out, the tuned recipe makes more errors. Keep the recipe as it was.")
    return Page("Tuning", summary, sections, notes)


def _format_parameter(name: str, value: float) -> str:
    return f"{_LABELS[name]} = {value:.3g}"


def _format_metric(metric: str, value: float | None) -> str:
    if metric == "auc" and value is not None:
        return f"{value:.5f}"
    return format_percent(value, 3 if metric == "off_model_share" else 2)


def _plot_grid_scores(points: pl.DataFrame, names: list[str], metric: str, best: dict[str, float], step: str) -> Plot:
    """The first parameter in `names` is the x axis. The second has a curve per value, and the third a panel."""

    def group_points(frame: pl.DataFrame, index: int) -> dict[str, pl.DataFrame]:
        if index >= len(names):
            return {"": frame}
        groups = frame.group_by(names[index], maintain_order=True)
        return {_format_parameter(names[index], value): group for (value,), group in groups}

    scale, x_name, panel_groups = 1 if metric == "auc" else 100, names[0], group_points(points, 2)
    figure, grid = create_panels(len(panel_groups), height=3.6, share_x=True, share_y=True)
    for axes, (title, panel_points) in zip(grid, panel_groups.items(), strict=True):
        for index, (label, curve) in enumerate(group_points(panel_points, 1).items()):
            means, deviations = (scale * curve[name].to_numpy() for name in (metric, f"{metric}_sd"))
            style = ERROR_BAR_STYLE | get_series_style(index)
            axes.errorbar(curve[x_name].to_numpy(), means, deviations, label=label, **style)
        best_row = panel_points.filter(*(pl.col(name) == best[name] for name in names))
        axes.plot(best_row[x_name], scale * best_row[metric], "o", color="black", markersize=13, fillstyle="none")
        axes.set(title=title, xlabel=_LABELS[x_name], xscale="log")
        axes.ticklabel_format(axis="y", useOffset=False)
    grid[0].set_ylabel(_LABELS[metric] if metric == "auc" else f"{_LABELS[metric].capitalize()} (%)")
    if len(names) > 1:
        add_side_legend(figure)
    caption = f"The {_LABELS[metric]}, with standard deviations over the folds. The ring marks the best."
    return Plot(f"tuning_{step}", figure, caption)
