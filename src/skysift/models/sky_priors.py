"""Computes the weights that convert a model's probabilities from the training priors to the sky's."""

import numpy as np

from skysift.config.base import list_builtin_files
from skysift.config.recipe import Recipe
from skysift.errors import SkysiftError
from skysift.learn.histograms import TrainingHistograms
from skysift.learn.priors import compute_log_ratios
from skysift.models.model import Prior
from skysift.models.model_file import read_model_file
from skysift.models.star_counts import SkyCounts

# The training stars are hardly reddened. A star has a galaxy's J−W1 at E(B−V) ≈ 1, which the Galaxy's
# dust reaches within two or three degrees of the plane. Half of the stars at b = 0 is a round assumption.
_REDDENED_STAR_FRACTION = 0.5
_DUST_LATITUDE = 2.0

SKY_PRIOR_DESCRIPTIONS = {
    "posterior": "the sky's counts at each row's magnitude, position and dust: stars from the Besançon model, "
    "galaxies from Driver et al. (2016), quasars scaled to Stern et al. (2012) and Assef et al. (2018)",
    "counts": "the sky's counts at each row's W1 and position: stars from the Besançon model, galaxies from "
    "Driver et al. (2016), quasars scaled to Stern et al. (2012)",
    "footprint": "the mix of the spectroscopic survey's targets, with stars scaled by their density at each "
    "row's W1 and position (Besançon model) against that in the training footprint",
}


def load_sky_counts() -> SkyCounts:
    return read_model_file(list_builtin_files("models/shipped", ".curves")["sky"], SkyCounts)[0]


def build_sky_prior(
    recipe: Recipe, histograms: TrainingHistograms, class_fractions: np.ndarray, glon: np.ndarray, glat: np.ndarray
) -> Prior | None:
    """`glon` and `glat` are the positions of the training rows."""
    if not (settings := recipe.priors):
        return None
    sky = load_sky_counts()
    grid, star_class = sky.magnitudes, list(recipe.classes).index("star")
    if settings.method == "counts":
        # `Prior.apply_prior` multiplies by the density of stars at each row's position.
        curves = {"star": np.ones(len(grid)), **sky.extragalactic_curves}
        if unknown := recipe.classes.keys() - curves.keys():
            raise SkysiftError(f"{recipe.name}: there are no sky counts of '{min(unknown)}'. Remove `priors`.")
        target = np.array([curves[name] for name in recipe.classes])
        binned_fractions = histograms.compute_class_fractions(class_fractions)
        training = np.array(
            [np.interp(grid, histograms.magnitude_centres, fractions) for fractions in binned_fractions]
        )
    else:
        population = np.array([settings.population.get(name, 0) for name in recipe.classes])
        population = population if population.any() else histograms.counts.sum(axis=1)
        target, training = np.outer(population / population.sum(), np.ones(len(grid))), class_fractions[:, None]
        glon, glat = glon[:: len(glon) // 5000 + 1], glat[:: len(glon) // 5000 + 1]
        log_densities = (sky.stars.compute_log_density(np.full(len(glon), magnitude), glon, glat) for magnitude in grid)
        target[star_class] /= [np.exp(log_density).mean() for log_density in log_densities]
    log_ratios = compute_log_ratios(target, training, grid[0], grid[-1])
    reddened_fraction = _REDDENED_STAR_FRACTION * class_fractions[star_class]
    return Prior(log_ratios, sky.stars, star_class, reddened_fraction, _DUST_LATITUDE, settings.false_stars)
