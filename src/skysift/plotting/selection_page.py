"""The page of `selection-function`."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from skysift.analysis.selection_function.checks import Correlation, TemplateTrend
from skysift.analysis.selection_function.grid import MaskedGrid
from skysift.analysis.selection_function.templates import TEMPLATE_LABELS
from skysift.analysis.sky_maps import find_field
from skysift.plotting.map_figures import compute_raster, describe_projection, draw_maps
from skysift.plotting.page import Plot, Section, redrawable
from skysift.plotting.style import DENSITY_COLOURMAP, ERROR_BAR_STYLE, GREY, PALETTE, create_panels, get_series_style
from skysift.sky.frames import to_equatorial, to_galactic
from skysift.sky.healpix import compute_nested_pixels, compute_pixel_area, compute_pixel_centres

_STAGES = {"before": "uniform randoms", "after": "with the selection function"}
_ROWS_PER_MAP_PIXEL = 100


def plot_selection_maps(grid: MaskedGrid, counts: np.ndarray, expected: np.ndarray, selection: np.ndarray) -> Plot:
    galactic = to_galactic(*compute_pixel_centres(grid.pixels, grid.order))
    field = find_field(np.unique(compute_nested_pixels(*galactic, grid.order)), grid.order)
    pixels = compute_nested_pixels(*to_equatorial(*compute_raster(field)), grid.order)
    indices = np.searchsorted(grid.pixels, pixels).clip(max=len(grid.pixels) - 1)
    order, _, groups = grid.group_pixels(max(2 * int(counts.sum()) // _ROWS_PER_MAP_PIXEL, 100))
    before, after = (np.bincount(groups, counts) / np.bincount(groups, values) for values in expected)
    spread = max(np.quantile(np.abs(before[groups] - 1), 0.95), 0.05)
    density_norm, width = Normalize(max(1 - spread, 0), 1 + spread), f"{np.sqrt(compute_pixel_area(order)):.2g}° pixels"
    panels = [
        ("selection function", selection, Normalize(min(np.quantile(selection, 0.01), 0.95), 1)),
        ("fraction of the pixel inside the mask", grid.coverage, Normalize(0, 1)),
        (f"data / randoms before, {width}", before[groups], density_norm),
        (f"data / randoms after, {width}", after[groups], density_norm),
    ]
    images = [
        (title, np.where(grid.pixels[indices] == pixels, values[indices], np.nan), norm)
        for title, values, norm in panels
    ]
    caption = f"The selection function, the mask, and the sample's relative density. {describe_projection(field)}"
    return draw_maps("selection_maps", caption, images, field, "", DENSITY_COLOURMAP)


@redrawable
def _plot_trends(trends: Mapping[str, TemplateTrend]) -> Plot:
    figure, grid = create_panels(len(trends), 2)
    for axes, (name, trend) in zip(grid, trends.items(), strict=True):
        _draw_stages(axes, trend.values, trend, 1)
        axes.set(xlabel=TEMPLATE_LABELS.get(name, name), ylabel="data / randoms", title=f"{name}: {trend.shape}")
    grid[0].legend(frameon=False, fontsize=9)
    caption = (
        "The sample's density against each template. The bars are from the scatter between regions, so they include "
        "real clustering. A template is unused if it did not predict the counts in left-out regions."
    )
    return Plot("template_trends", figure, caption)


def _draw_stages(axes: Axes, x: list[float], values: TemplateTrend | Correlation, reference: float) -> None:
    for index, (stage, label) in enumerate(_STAGES.items()):
        axes.errorbar(
            x, getattr(values, stage), values.errors, label=label, **get_series_style(1 - index), **ERROR_BAR_STYLE
        )
    axes.axhline(reference, color=GREY, linestyle="--", linewidth=0.8)


@redrawable
def _plot_correlation(correlation: Correlation) -> Plot:
    figure, (axes,) = create_panels(height=3.8)
    _draw_stages(axes, correlation.separations_deg, correlation, 0)
    axes.set(xscale="log", xlabel="θ (deg)", ylabel="w(θ)")
    axes.legend(frameon=False)
    caption = (
        "The angular correlation function from pairs of pixels, with Poisson errors. Smaller angles need a pair "
        "counter."
    )
    return Plot("correlation_function", figure, caption)


@redrawable
def _plot_redshift_distribution(distribution: pl.DataFrame, column: str) -> Plot:
    figure, (axes,) = create_panels(height=3.6)
    edges = np.append(distribution["z_min"], distribution["z_max"][-1])
    for index, (name, label) in enumerate({"density": column, "stacked_density": "sum of the distributions"}.items()):
        if name in distribution.columns:
            axes.stairs(distribution[name], edges, label=label, color=PALETTE[index], linewidth=1.5)
    cumulative = distribution["count"].cum_sum().to_numpy()
    axes.set(xlabel="redshift", ylabel="sources per deg² per unit redshift")
    axes.set_xlim(0, 1.2 * edges[np.searchsorted(cumulative, 0.998 * cumulative[-1]) + 1])
    axes.legend(frameon=False)
    return Plot("redshift_distribution", figure, "The redshifts of the rows inside the mask.")


def build_selection_sections(
    maps: Plot,
    trends: Mapping[str, TemplateTrend],
    correlation: Correlation,
    redshifts: tuple[pl.DataFrame, str] | None,
) -> Sequence[Section]:
    return [
        Section("Maps", [maps]),
        Section("Templates", [_plot_trends(trends)] if trends else []),
        Section("Clustering", [_plot_correlation(correlation)]),
        Section("Redshifts", [_plot_redshift_distribution(*redshifts)] if redshifts else []),
    ]
