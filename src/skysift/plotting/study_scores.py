"""Figures and tables of the studies that compare completeness and purity: kernels, size, features, depth."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from skysift.formatting import MISSING_TEXT, format_percent
from skysift.plotting.page import HtmlTable, Page, Plot, Section
from skysift.plotting.style import (
    ERROR_BAR_STYLE,
    GREY,
    add_side_legend,
    create_panels,
    get_class_styles,
    get_series_style,
)
from skysift.training.studies import results

DUST_LABELS = {"i100": "I₁₀₀ (MJy/sr)", "ebv": "E(B−V) (mag)", results.NO_DUST_COLUMN: "dust"}
_TESTS = {"self-check": "the rows that each fit was trained on", "cross-test": "the rows that each fit left out"}
_METRICS = ("completeness", "purity")
_MAX_NARROW_TICKS = 8
"""With more, the panels take the whole width of the page."""
_ERROR_BAR_CAPTION = "Bars are standard deviations over the repeated draws."


def build_kernel_page(study: results.KernelStudy) -> Page:
    table, trials = study.table, _list_scored_trials(study.table)
    errors = ", ".join(f"{trial['kernel']} {format_percent(trial['error'])}" for trial in trials)
    summary = f"Cross-test errors by kernel, on {trials[0]['per_class']:,} sources per class: {errors}."
    plots = [_plot_decisions(study.projections, _list_unique(table, "class"), flag) for flag in (False, True)]
    sections = [_build_score_section(table, {"kernel": "Kernel"}), Section("Decision values", plots)]
    return Page("Kernels", summary, sections, _list_notes(table))


def build_size_page(study: results.SizeStudy) -> Page:
    table, magnitude, trials = study.table, study.magnitude_name, _list_faintest_trials(study.table)
    errors = ", ".join(f"{format_percent(trial['error'])} at {trial['per_class']:,}" for trial in trials)
    summary = f"Cross-test errors for {_format_limit(magnitude, trials[0]['limit'])}: {errors} sources per class."
    plots = _plot_by_limit(table, magnitude, "size", "per_class", "Sources per class", _ERROR_BAR_CAPTION)
    sections = [Section("Against training size", plots), _build_score_section(table, {"limit": f"{magnitude} limit"})]
    return Page("Training size", summary, sections, _list_notes(table))


def build_feature_page(study: results.FeatureStudy) -> Page:
    table, magnitude, trials = study.table, study.magnitude_name, _list_faintest_trials(study.table)
    best = min(trials, key=lambda trial: trial["error"])
    listed = [trial for trial in trials if len(trials) <= _MAX_NARROW_TICKS or trial in (trials[0], best, trials[-1])]
    errors = ", ".join(f"{format_percent(trial['error'])} ({trial['features']})" for trial in listed)
    summary = f"Cross-test errors for {_format_limit(magnitude, trials[0]['limit'])}: {errors}."
    caption = f"All use the same rows. {_ERROR_BAR_CAPTION}"
    plots = _plot_by_limit(table, magnitude, "features", "features", "Features", caption)
    # The features of one limit share their rows, so one line says that those are too few.
    lines = table.with_columns(features=pl.when(pl.col("error").is_null()).then(pl.lit("any")).otherwise("features"))
    lines = lines.unique(["test", "limit", "features", "class"], keep="first", maintain_order=True)
    score_section = _build_score_section(lines, {"limit": f"{magnitude} limit", "features": "features"})
    return Page("Features", summary, [Section("Against the features", plots), score_section], _list_notes(table))


def build_depth_page(study: results.DepthStudy) -> Page:
    table, magnitude, dust_column = study.table, study.magnitude_name, study.dust_column
    has_dust, dust_label = dust_column != results.NO_DUST_COLUMN, DUST_LABELS[dust_column]

    def describe_trial(trial: dict[str, Any]) -> str:
        dust_bin = f", {dust_label} in {trial[dust_column]}" if has_dust else ""
        return f"{format_percent(trial['error'])} for {_format_limit(magnitude, trial['limit'])}{dust_bin}"

    trials = sorted(_list_scored_trials(table), key=lambda trial: trial["error"])
    summary = f"Cross-test errors run from {describe_trial(trials[0])}, to {describe_trial(trials[-1])}."
    classes, limits, plots = _list_unique(table, "class"), _list_unique(table, "limit"), []
    for metric in _METRICS:
        figure, grid = create_panels(len(classes), height=3.6, share_x=True, share_y=True)
        for axes, name in zip(grid, classes, strict=True):
            class_rows = table.filter(pl.col("test") == "cross-test", pl.col("class") == name)
            for index, ((bin_name,), rows) in enumerate(class_rows.group_by(dust_column, maintain_order=True)):
                _draw_curve(axes, rows["limit"].to_numpy(), rows, metric, str(bin_name), get_series_style(index))
            _draw_missing_labels(axes, limits, class_rows, "limit")
            axes.set(title=name, xlabel=f"{magnitude} limit (mag)", xticks=limits)
        grid[0].set_ylabel(f"{metric.capitalize()} (%)")
        if has_dust:
            add_side_legend(figure, dust_label)
        caption = f"Cross-test {metric} of the sources brighter than each limit. {_ERROR_BAR_CAPTION}"
        plots.append(Plot(f"depth_{metric}", figure, caption))
    score_section = _build_score_section(table, {"limit": f"{magnitude} limit", dust_column: dust_label})
    sections = [Section("Against depth and dust", plots), score_section]
    return Page("Depth and dust", summary, sections, _list_notes(table))


def _format_limit(magnitude: str, limit: float | None) -> str:
    return "all rows" if limit is None else f"{magnitude} < {limit:g}"


def _list_unique(table: pl.DataFrame, column: str) -> list[Any]:
    return table[column].unique(maintain_order=True).to_list()


def _list_scored_trials(table: pl.DataFrame) -> list[dict[str, Any]]:
    """Return one cross-test row for each trial that has scores."""
    return table.filter(pl.col("class") == table["class"][0], test="cross-test").drop_nulls("error").to_dicts()


def _list_faintest_trials(table: pl.DataFrame) -> list[dict[str, Any]]:
    trials = _list_scored_trials(table)
    return [trial for trial in trials if trial["limit"] == trials[-1]["limit"]]


def _list_notes(table: pl.DataFrame) -> list[str]:
    rows_per_trial = len(_TESTS) * table["class"].n_unique()
    notes = ["The scores are for equal numbers of each class. On the sky a rare class is far less pure."]
    if missing_count := table["error"].null_count() // rows_per_trial:
        trial_count = table.height // rows_per_trial
        notes.append(
            f"The table cannot fill {missing_count} of the {trial_count} sizes or bins, which show as missing."
        )
    undersized = table.drop_nulls("error").filter(pl.col("real_sources") < pl.col("per_class"))
    if undersized.height:
        notes.append(
            f"Some draws are short of the class {undersized['class'][0]}, with as few as "
            f"{undersized['real_sources'].min()!s} real sources. The recipe's oversampling applies inside each "
            "training fold, and only real sources are scored."
        )
    return notes


def _format_score(row: dict[str, Any], metric: str) -> str:
    values = [f"{100 * value:.1f}" for value in (row[metric], row[f"{metric}_sd"]) if value is not None]
    return " ± ".join(values) or MISSING_TEXT


def _build_score_section(table: pl.DataFrame, key_titles: dict[str, str]) -> Section:
    score_titles = [f"{name} {metric}" for name in _list_unique(table, "class") for metric in _METRICS]
    header, html_tables = [*key_titles.values(), "per class", "fewest real", "errors", *score_titles], []
    for test, description in reversed(_TESTS.items()):
        rows: list[list[Any]] = []
        for key, group in table.filter(test=test).group_by(*key_titles, "per_class", maintain_order=True):
            class_rows = group.to_dicts()
            cells = [_format_score(row, metric) for row in class_rows for metric in _METRICS]
            rows.append([*key, group["real_sources"].min(), _format_score(class_rows[0], "error"), *cells])
        caption = f"The {test}, on {description}, in %. Contamination is 100 − purity."
        html_tables.append(HtmlTable(header, rows, caption))
    return Section("Scores", html_tables)


def _draw_curve(axes: Axes, x: np.ndarray, rows: pl.DataFrame, metric: str, label: str, style: dict[str, Any]) -> None:
    means, deviations = (100 * rows[name].to_numpy() for name in (metric, f"{metric}_sd"))
    axes.errorbar(x, means, np.nan_to_num(deviations), label=label, **ERROR_BAR_STYLE, **style)


def _draw_missing_labels(axes: Axes, positions: Iterable[float], rows: pl.DataFrame, column: str) -> None:
    for x, value in zip(positions, _list_unique(rows, column), strict=True):
        if not rows.filter(pl.col(column) == value)["error"].count():
            axes.update_datalim([(x, 0)], updatey=False)
            transform = axes.get_xaxis_transform()
            axes.text(x, 0.5, "missing", transform=transform, color=GREY, rotation=90, ha="center", va="center")
    axes.margins(x=0.1)


def _plot_by_limit(table: pl.DataFrame, magnitude: str, stem: str, column: str, label: str, caption: str) -> list[Plot]:
    """For each magnitude limit, plot the four panels of Kurcz et al.'s figures 10 and 11 against `column`."""
    values, styles, plots = _list_unique(table, column), get_class_styles(_list_unique(table, "class")), []
    is_numeric, is_wide = table[column].dtype.is_numeric(), len(values) > _MAX_NARROW_TICKS
    positions = np.log10(values) if is_numeric else np.arange(len(values), dtype=float)
    tick_labels = [f"{value:,}" if is_numeric else value for value in values]
    for (limit,), limit_rows in table.group_by("limit", maintain_order=True):
        if not limit_rows["error"].count():
            continue
        figure, grid = create_panels(4, 1 if is_wide else 2, height=2.7, share_x=True, share_y=True)
        figure.set_figwidth(max(figure.get_figwidth(), 10 * is_wide))
        for axes, (metric, test) in zip(grid, product(_METRICS, _TESTS), strict=True):
            rows = limit_rows.filter(test=test)
            for name, style in styles.items():
                _draw_curve(axes, positions, rows.filter(pl.col("class") == name), metric, name, style)
            _draw_missing_labels(axes, positions, rows, column)
            axes.set_xticks(positions, tick_labels, rotation=90 * (len(values) > 5), size=min(9, 500 / len(values)))
            axes.set_title(test if is_wide or metric == _METRICS[0] else "")
            axes.set_ylabel(f"{metric.capitalize()} (%)" if is_wide or test == "self-check" else "")
        for axes in grid[-1 if is_wide else -2 :]:
            axes.set_xlabel(label)
        title = _format_limit(magnitude, limit)
        add_side_legend(figure, title)
        name = stem if limit is None else f"{stem}_{limit:g}"
        plots.append(Plot(name, figure, f"Completeness and purity for {title}. {caption}"))
    return plots


def _plot_decisions(projections: results.Projections, classes: list[str], is_validation: bool) -> Plot:
    kernel_count, styles = len(projections.decisions), get_class_styles(classes)
    figure, grid = create_panels(kernel_count * len(projections.class_pairs), kernel_count, height=2.3, share_x=True)
    mask = projections.validation_mask == is_validation
    edges = np.linspace(-1, 1, 21 if is_validation else 81)
    for index, (pair, row) in enumerate(zip(projections.class_pairs, grid.reshape(-1, kernel_count), strict=True)):
        for axes, (kernel, decisions) in zip(row, projections.decisions.items(), strict=True):
            for label, line_style in zip(pair, ("-", "--"), strict=True):
                counts = np.histogram(decisions[index, mask & (projections.labels == label)], edges)[0]
                colour = styles[classes[label]]["color"]
                axes.stairs(counts, edges, color=colour, fill=True, alpha=0.2)
                axes.stairs(counts, edges, color=colour, linestyle=line_style, label=classes[label])
            for margin in (np.expm1(-1), 0, -np.expm1(-1)):
                axes.axvline(margin, color=GREY, linewidth=0.8, linestyle=":" if margin else "-")
            axes.set_title(kernel if index == 0 else "")
        row[0].set_ylabel("Sources")
        row[-1].legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    for axes in grid[-kernel_count:]:
        axes.set_xlabel("sign(f) (1 − exp(−|f|))")
    subset = "rows that the fit left out" if is_validation else "rows that the fit was trained on"
    caption = (
        f"Each pair's decision value f, for the {subset} ({int(mask.sum()):,} of {len(mask):,}). The solid line "
        "is the boundary, and the dotted ones are the margins at f = ±1."
    )
    return Plot(f"decisions_{'validation' if is_validation else 'training'}", figure, caption)
