"""The figures of the reports, as functions that draw on Matplotlib axes and return them.

`axes` is one `Axes` for each panel, or a single one to divide. Without it, a new figure is made. A figure of one panel
returns its `Axes`, and any other an array of them. In the examples, `overview` is a result of `report`, `validation` of
`validate`, `selection` of `fit_selection_function`, and `candidates` of a probabilistic `match`.
"""

from typing import Any

import polars as pl

from skysift.analysis.sample_definitions import get_recorded_recipe
from skysift.analysis.samples.sample_cuts import bind_expression
from skysift.config.output_columns import CLASS_COLUMN
from skysift.errors import SkysiftError
from skysift.plotting import match_page
from skysift.plotting.colour_figures import plot_classes
from skysift.preprocessing.catalogue import open_catalogue
from skysift.preprocessing.column_mapping import find_column, resolve_columns
from skysift.preprocessing.features import evaluate_expressions
from skysift.preprocessing.quantity_reader import ReadOptions
from skysift.tables.reader import TableLike

_MAX_POINT_COUNT = 100_000


def plot_figure(result: Any, name: str, axes: Any = None) -> Any:
    """Draw any figure that `result.figures` names.

    Examples:
        >>> axes = plot_figure(overview, "thresholds_w1")
    """
    if name not in (plots := getattr(result, "plots", None) or {}):
        raise SkysiftError(
            f"This {type(result).__name__} has no figure '{name}'. It has: {', '.join(plots) or 'none'}."
        )
    return plots[name].draw(axes)


def plot_colour_magnitude(table: TableLike, x: str, y: str, axes: Any = None) -> Any:
    """Draw two SQL expressions of a classified table against each other, by class. A magnitude on `y` runs downwards.

    Examples:
        >>> axes = plot_colour_magnitude("redshifts.parquet", "w1mpro - w2mpro", "w1mpro")
    """
    input_table = open_catalogue(table)
    mapping, recipe = resolve_columns(input_table), get_recorded_recipe(input_table)
    expressions = [bind_expression(text, recipe, mapping, ReadOptions()) for text in (x, y)]
    class_column, stride = find_column(input_table, CLASS_COLUMN), input_table.row_count // _MAX_POINT_COUNT + 1
    columns = list(dict.fromkeys([class_column, *(name for expression in expressions for name in expression.columns)]))
    rows = pl.concat(part.load_columns(columns).gather_every(stride) for part in input_table.iter_parts())
    values = [evaluate_expressions(item.read_quantities(rows), {item.text: item.text})[0] for item in expressions]
    magnitudes = [name for name, spec in mapping.specs.items() if spec.kind == "magnitude"]
    is_magnitude = y.strip().lower() in {
        key.lower() for name in magnitudes for key in (name, *mapping.get_candidates(name))
    }
    return plot_classes(rows[class_column].cast(pl.String), values, (x, y), is_magnitude).draw(axes)


def plot_binned_scores(result: Any, quantity: str = "magnitude", axes: Any = None) -> Any:
    """Draw the scores against `magnitude`, `extinction` or `latitude`.

    Examples:
        >>> axes = plot_binned_scores(validation, "latitude")
    """
    return plot_figure(result, f"scores_by_{quantity}", axes)


def plot_separations(result: Any, axes: Any = None) -> Any:
    """Draw the candidates' separations, and the expected purity against completeness.

    Examples:
        >>> axes = plot_separations(candidates)
    """
    return match_page.plot_separations(_require_probabilistic(result).diagnostics).draw(axes)


def plot_counterpart_priors(result: Any, axes: Any = None) -> Any:
    """Draw the learnt distributions of the counterparts beside the field's.

    Examples:
        >>> axes = plot_counterpart_priors(candidates)
    """
    if not _require_probabilistic(result).counterparts.priors:
        raise SkysiftError("The match used positions alone. Give it `priors`.")
    return match_page.plot_priors(result.counterparts).draw(axes)


def _require_probabilistic(result: Any) -> Any:
    if not getattr(result, "counterparts", None):
        raise SkysiftError("This figure needs the result of `match` with `probabilistic=True`.")
    return result


def plot_density_maps(result: Any, axes: Any = None) -> Any:
    """Draw each class's density on the sky.

    Examples:
        >>> axes = plot_density_maps(overview)
    """
    return plot_figure(result, "density_maps", axes)


def plot_probability_maps(result: Any, axes: Any = None) -> Any:
    """Draw each class's mean probability on the sky.

    Examples:
        >>> axes = plot_probability_maps(overview)
    """
    return plot_figure(result, "probability_maps", axes)


def plot_distributions(result: Any, axes: Any = None) -> Any:
    """Draw each class's magnitudes and colours.

    Examples:
        >>> axes = plot_distributions(overview)
    """
    return plot_figure(result, "distributions", axes)


def plot_sky_counts(result: Any, axes: Any = None) -> Any:
    """Draw each class's counts beside the sky's.

    Examples:
        >>> axes = plot_sky_counts(overview)
    """
    return plot_figure(result, "counts_against_sky", axes)


def plot_moving_stars(result: Any, axes: Any = None) -> Any:
    """Draw the mean `p_star` beside the fraction that moves in Gaia.

    Examples:
        >>> axes = plot_moving_stars(overview)
    """
    return plot_figure(result, "stars_against_gaia", axes)


def plot_roc_and_reliability(result: Any, axes: Any = None) -> Any:
    """Draw the ROC curves and the reliability diagram.

    Examples:
        >>> axes = plot_roc_and_reliability(validation)
    """
    return plot_figure(result, "roc_and_reliability", axes)


def plot_magnitudes(result: Any, axes: Any = None) -> Any:
    """Draw the labelled sources' magnitudes beside the table's.

    Examples:
        >>> axes = plot_magnitudes(validation)
    """
    return plot_figure(result, "magnitudes", axes)


def plot_redshift_comparison(result: Any, axes: Any = None) -> Any:
    """Draw `z_phot` against the true redshift.

    Examples:
        >>> axes = plot_redshift_comparison(validation)
    """
    return plot_figure(result, "redshift_comparison", axes)


def plot_redshift_pit(result: Any, axes: Any = None) -> Any:
    """Draw the histogram of the redshifts' PIT.

    Examples:
        >>> axes = plot_redshift_pit(validation)
    """
    return plot_figure(result, "redshift_pit", axes)


def plot_selection_maps(result: Any, axes: Any = None) -> Any:
    """Draw the selection function, the mask and the relative density.

    Examples:
        >>> axes = plot_selection_maps(selection)
    """
    return plot_figure(result, "selection_maps", axes)


def plot_template_trends(result: Any, axes: Any = None) -> Any:
    """Draw the sample's density against each template.

    Examples:
        >>> axes = plot_template_trends(selection)
    """
    return plot_figure(result, "template_trends", axes)


def plot_correlation_function(result: Any, axes: Any = None) -> Any:
    """Draw w(θ) before and after the selection function.

    Examples:
        >>> axes = plot_correlation_function(selection)
    """
    return plot_figure(result, "correlation_function", axes)


def plot_redshift_distribution(result: Any, axes: Any = None) -> Any:
    """Draw the sample's redshifts.

    Examples:
        >>> axes = plot_redshift_distribution(selection)
    """
    return plot_figure(result, "redshift_distribution", axes)
