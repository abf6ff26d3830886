"""Maps of density and mean probability: the whole sky in Aitoff's projection, or a close-up of a field."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Ellipse
from matplotlib.projections.geo import AitoffAxes
from numpy.typing import ArrayLike

from skysift.analysis.sky_maps import SkyField, SkyMap
from skysift.config.output_columns import get_probability_column
from skysift.plotting.page import Plot, redrawable
from skysift.plotting.style import DENSITY_COLOURMAP, GREY, PROBABILITY_COLOURMAP, create_panels
from skysift.sky.healpix import compute_nested_pixels, compute_pixel_area

MapPanel = tuple[str, np.ndarray, Normalize]
"""A title, an image and its colour scale."""
_EMPTY_COLOUR = "#EDEDED"
_SKY_IMAGE_WIDTH, _FIELD_IMAGE_WIDTH = 720, 420
_SKY_ROWS_PER_PIXEL, _FIELD_ROWS_PER_PIXEL = 15, 5


def plot_maps(sky: SkyMap, field: SkyField | None, classes: Sequence[str]) -> list[Plot]:
    pixels = compute_nested_pixels(*compute_raster(field), sky.order)

    def build_panel(sky_map: SkyMap, values: np.ndarray, title: str, build_norm: Callable[..., Normalize]) -> MapPanel:
        width_deg = np.sqrt(compute_pixel_area(sky_map.order))
        width_text = f"{width_deg:.2g}°" if width_deg > 0.5 else f"{60 * width_deg:.2g}′"
        indices = sky_map.find_indices(pixels >> 2 * (sky.order - sky_map.order))
        image = np.append(values, np.nan).astype(np.float32)[indices]
        return f"{title}, {width_text} pixels", image, build_norm(values[np.isfinite(values)])

    def reduce_resolution(row_count: float) -> SkyMap:
        """A class with a smaller `row_count` gets wider pixels."""
        rows_per_pixel = (_FIELD_ROWS_PER_PIXEL if field else _SKY_ROWS_PER_PIXEL) * sky.row_counts.sum() / row_count
        return sky.reduce_to_density(rows_per_pixel, max(sky.order - 2, 0), min_pixel_count=100)

    map_panels = []
    for index, name in enumerate(["every row", *classes]):
        if row_count := [sky.row_counts, *sky.counts][index].sum():
            reduced = reduce_resolution(row_count)
            counts = [reduced.row_counts, *reduced.counts][index]
            density = np.where(counts > 0, counts / compute_pixel_area(reduced.order), np.nan)
            map_panels.append(build_panel(reduced, density, f"{name}: {row_count:,.0f}", _build_log_norm))
    projection_caption = describe_projection(field)
    caption = (
        f"Sources on the sky, by class. {projection_caption} Empty HEALPix pixels are grey, and those that the table "
        "covers in part show too low a density. Galaxies or quasars that crowd towards the plane are probably stars."
    )
    plots = [draw_maps("density_maps", caption, map_panels, field, "sources per deg²", DENSITY_COLOURMAP)]
    if sky.counts.any():
        reduced = reduce_resolution(sky.counts.sum())
        columns = zip(reduced.mean_probabilities, map(get_probability_column, classes), strict=True)
        map_panels = [build_panel(reduced, means, title, _build_linear_norm) for means, title in columns]
        caption = "The mean probability of each class, over all the classified sources in a pixel."
        plots.append(
            draw_maps(
                "probability_maps",
                f"{caption} {projection_caption}",
                map_panels,
                field,
                "mean probability",
                PROBABILITY_COLOURMAP,
            )
        )
    return plots


def compute_raster(field: SkyField | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the Galactic position of each pixel of a map's image."""
    return _compute_field_raster(field) if field else _compute_aitoff_raster()


def describe_projection(field: SkyField | None) -> str:
    return (
        f"A close-up around l = {field.glon:.2f}°, b = {field.glat:+.2f}°, with Galactic north up."
        if field
        else "Aitoff projection in Galactic coordinates, with l = 0° at the centre and rising to the left."
    )


@redrawable
def draw_maps(
    name: str, caption: str, map_panels: Sequence[MapPanel], field: SkyField | None, unit: str, colourmap: str
) -> Plot:
    figure, grid = create_panels(len(map_panels), 2, 4.0 if field else 3.3)
    x_max, y_max = (field.radius, field.radius) if field else (180, 90)
    extent = x_max, -x_max, -y_max, y_max
    bar_options: dict[str, Any] = {} if field else {"orientation": "horizontal", "shrink": 0.6, "pad": 0.02}
    for axes, (title, values, norm) in zip(grid, map_panels, strict=True):
        axes.set_title(title, fontsize=11)
        image = axes.imshow(values, colourmap, norm, extent=extent, origin="lower", interpolation="nearest")
        if field:
            axes.set(
                facecolor=_EMPTY_COLOUR,
                xlabel=f"offset from l = {field.glon:.1f}° (deg)",
                ylabel=f"offset from b = {field.glat:.1f}° (deg)",
            )
            axes.locator_params(nbins=4)
        else:
            _draw_graticule(axes)
        figure.colorbar(image, ax=axes, label=unit, aspect=30, **bar_options).ax.tick_params(labelsize=8)
    return Plot(name, figure, caption)


def _build_log_norm(values: np.ndarray) -> Normalize:
    low, high = np.quantile(values, [0.005, 0.999])
    return LogNorm(low, max(high, 5 * low))


def _build_linear_norm(values: np.ndarray) -> Normalize:
    low, high = np.quantile(values, [0.005, 0.995])
    return Normalize(max(min(low, high - 0.02), 0), max(high, 0.02))


def project_aitoff(glon: ArrayLike, glat: ArrayLike) -> np.ndarray:
    """Project Galactic degrees to map degrees, with x and y on the last axis. Matplotlib's x is half as wide."""
    positions = np.radians(np.stack(np.broadcast_arrays(glon, glat), axis=-1))
    return np.degrees(AitoffAxes.AitoffTransform(1).transform(positions)) * [2, 1]


def _compute_pixel_centres(width: int, height: int) -> Sequence[np.ndarray]:
    """Return x and y of an image's pixels, from −1 to 1, with x increasing to the left."""
    return np.meshgrid(1 - (2 * np.arange(width) + 1) / width, (2 * np.arange(height) + 1) / height - 1)


def _compute_aitoff_raster() -> tuple[np.ndarray, np.ndarray]:
    """Invert Aitoff's projection (Matplotlib does not): the azimuthal equidistant one of (l/2, b), with x doubled."""
    x, y = (np.pi / 2 * centres for centres in _compute_pixel_centres(_SKY_IMAGE_WIDTH, _SKY_IMAGE_WIDTH // 2))
    distance = np.hypot(x, y)
    sinc = np.where(distance < np.pi / 2, np.sinc(distance / np.pi), np.nan)
    return np.degrees(2 * np.arctan2(x * sinc, np.cos(distance))), np.degrees(np.arcsin(y * sinc))


def _compute_field_raster(field: SkyField) -> tuple[np.ndarray, np.ndarray]:
    """Invert the azimuthal equidistant projection about the centre of `field`."""
    x, y = np.radians(field.radius) * np.array(_compute_pixel_centres(_FIELD_IMAGE_WIDTH, _FIELD_IMAGE_WIDTH))
    distance, lat = np.hypot(x, y), np.radians(field.glat)
    east, north, radial = x * np.sinc(distance / np.pi), y * np.sinc(distance / np.pi), np.cos(distance)
    glon = field.glon + np.degrees(np.arctan2(east, radial * np.cos(lat) - north * np.sin(lat)))
    return glon % 360, np.degrees(np.arcsin(np.clip(radial * np.sin(lat) + north * np.cos(lat), -1, 1)))


def _draw_graticule(axes: Axes) -> None:
    axes.set_axis_off()
    axes.add_patch(Ellipse((0, 0), 360, 180, facecolor=_EMPTY_COLOUR, edgecolor=GREY, linewidth=0.8, zorder=-1))
    meridians, parallels, steps = range(-120, 180, 60), range(-60, 90, 30), np.linspace(-1, 1, 61)
    lines = [project_aitoff(glon, 90 * steps) for glon in meridians] + [
        project_aitoff(180 * steps, glat) for glat in parallels
    ]
    axes.add_collection(LineCollection(lines, color=GREY, linewidth=0.3))
    for glat, (x, y) in zip(parallels, project_aitoff(180, parallels), strict=True):
        axes.text(x + 4, 1.06 * y, f"{glat}°".replace("-", "−"), ha="right", va="center", size=8)
    background = {"facecolor": "white", "alpha": 0.6, "linewidth": 0, "pad": 0.8}
    for glon, (x, y) in zip(meridians, project_aitoff(meridians, -30), strict=True):
        axes.text(x, y, f"{glon % 360}°", ha="center", va="center", size=7, bbox=background)
    axes.set(xlim=(184, -184), ylim=(-92, 92))
