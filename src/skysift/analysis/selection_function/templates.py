"""Evaluates the maps of what may change a sample's density, on the pixels of its grid."""

from collections.abc import Mapping

import numpy as np

from skysift.analysis.selection_function.grid import MaskedGrid
from skysift.errors import SkysiftError
from skysift.models.model_file import load_model
from skysift.models.sky_priors import load_sky_counts
from skysift.sky.dust import GridMap, HealpixMap, SfdMap
from skysift.sky.frames import to_galactic
from skysift.sky.healpix import compute_pixel_centres, list_subpixels
from skysift.sky.positions import to_unit_vectors
from skysift.tables.dust_maps import DustMaps

TEMPLATE_LABELS = {
    "dust": "E(B−V) (mag)",
    "stars": "log₁₀ stars per mag per deg² at W1 = 15",
    "ecliptic": "|ecliptic latitude| (deg)",
    "magellanic_clouds": "ln excess of Magellanic stars",
}
_MIN_RANGES = {"stars": 0.05, "ecliptic": 5.0, "magellanic_clouds": 0.05}
"""Over a smaller range these smooth templates cannot matter, and could only absorb a real gradient."""
_ECLIPTIC_POLE = (270.0, 66.5607)
_STAR_MAGNITUDE = 15.0
_MAX_UNDEFINED_FRACTION = 0.02


def evaluate_templates(
    grid: MaskedGrid, dust_maps: DustMaps, user_maps: Mapping[str, HealpixMap]
) -> dict[str, np.ndarray]:
    """Return each template that varies over the footprint. A map is averaged over four points in each pixel."""
    sky = load_model("wise").model.sky_posterior
    assert sky
    ra, dec = compute_pixel_centres(grid.pixels, grid.order)
    glon, glat = to_galactic(ra, dec)
    log_stars = load_sky_counts().stars.compute_log_density(np.full(len(ra), _STAR_MAGNITUDE), glon, glat)
    sine = to_unit_vectors(ra, dec) @ to_unit_vectors(*np.array(_ECLIPTIC_POLE))
    points = to_galactic(*compute_pixel_centres(list_subpixels(grid.pixels), grid.order + 1))

    def average_map(name: str, sky_map: SfdMap | HealpixMap | GridMap) -> np.ndarray:
        samples = np.ma.masked_invalid(sky_map.get_values(*points).reshape(-1, 4))
        values = samples.mean(axis=1, dtype=float).filled(np.nan)
        if (fraction := np.average(np.isnan(values), weights=grid.coverage)) > _MAX_UNDEFINED_FRACTION:
            raise SkysiftError(
                f"The map of '{name}' has no value in {fraction:.0%} of the footprint. Check its frame and ordering, "
                "or give a --mask that it covers."
            )
        return np.where(np.isnan(values), np.nanmedian(values), values)

    templates = {
        "dust": average_map("dust", dust_maps.get("ebv", sky.dust_map)),
        "stars": log_stars / np.log(10),
        "ecliptic": np.degrees(np.arcsin(np.abs(sine).clip(max=1))),
        "magellanic_clouds": sky.position_prior.add_satellite_terms(np.zeros(len(ra)), glon, glat),
    }
    templates = {name: values for name, values in templates.items() if np.ptp(values) > _MIN_RANGES.get(name, 0)}
    templates |= {name: average_map(name, sky_map) for name, sky_map in user_maps.items()}
    return {name: values for name, values in templates.items() if np.ptp(values) > 1e-6 * np.abs(values).max()}
