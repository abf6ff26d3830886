"""Fits the counts on the sky, and the maps that the shipped models carry."""

import numpy as np
import polars as pl

from skysift.models.sky_posterior import COUNTS_RANGE, PositionPrior
from skysift.models.star_counts import SkyCounts, fit_star_counts
from skysift.sky.dust import GridMap
from skysift.sky.frames import to_equatorial

GRID = np.arange(-2.0, 22.01, 0.25)
# The Magellanic Clouds as exponential discs: l, b, scale length, and central density relative to the foreground's.
_SATELLITES = np.array([[-79.5, -32.9, 1.5, 40.0], [-57.2, -44.3, 0.8, 35.0]])
_YSO_TERMS = np.array([5.0, 1.5, 100.0])
# Quasars per magnitude per deg², by W1: the counts of spectroscopic quasars, scaled to the 61.9 per deg² of Stern et
# al. (2012) and the 151 per deg² of Assef et al. (2018), with a Euclidean slope at the bright end.
_QUASAR_COUNTS = {-2: 3e-9, 10: 0.04, 13.5: 4, 14.5: 17, 15.5: 70, 16.5: 220, 17.5: 380, 19.5: 400, 22: 330}
# 0.44 per deg² at J < 17.5 (Skrzypek et al. 2016), Euclidean until the disc ends.
_BROWN_DWARF_COUNTS = {-2: 1e-11, 15.6: 0.6, 17.5: 6, 19: 10, 22: 3}
# The shape of the Chandra sample's counts. `PositionPrior` scales them by the dust.
_YSO_COUNTS = {-2: 1e-4, 6: 0.3, 9: 4, 11: 12, 13: 16, 15: 12, 18: 4, 22: 0.1}


def _interpolate_log_counts(counts, magnitudes):
    return np.interp(magnitudes, list(counts), np.log(list(counts.values())))


def fit_sky_counts(data_path):
    grid = np.arange(COUNTS_RANGE[0], COUNTS_RANGE[1] + 0.1, 0.25)
    stars = pl.read_csv(data_path / "sky" / "star_counts.csv").unpivot(index=["glon", "glat"])
    stars = stars.filter(pl.col("value") > 0)
    magnitude = stars["variable"].str.strip_prefix("k_").cast(pl.Float64).to_numpy()
    glon = (stars["glon"].to_numpy() + 180.0) % 360 - 180
    star_counts = fit_star_counts(magnitude, glon, stars["glat"].to_numpy(), stars["value"].to_numpy())
    galaxies = pl.read_csv(data_path / "sky" / "galaxy_counts.csv")
    curve = np.polynomial.Polynomial.fit(galaxies["vega_mag"], np.log(galaxies["per_mag_deg2"]), 5)
    return SkyCounts(star_counts, grid, np.exp(curve(grid)), np.exp(_interpolate_log_counts(_QUASAR_COUNTS, grid)))


def compute_log_counts(counts):
    """Return each population's log counts per magnitude per deg² on `GRID`, at high Galactic latitude."""
    clamped, nowhere = GRID.clip(*COUNTS_RANGE), np.full(len(GRID), np.nan)
    brighter, fainter = np.minimum(GRID - clamped, 0), np.maximum(GRID - clamped, 0)
    stars = counts.stars.compute_log_density(clamped, nowhere, nowhere) + 0.85 * brighter
    # The Besançon model has fewer bright stars than move in the field, and more faint ones than its colours allow.
    stars += np.interp(GRID, [15.5, 16, 18.5, 22], [0.25, 0.2, -1.0, -1.0])
    galaxies = np.interp(GRID, counts.magnitudes, np.log(counts.galaxies)) + 1.38 * brighter + 0.5 * fainter
    others = (_interpolate_log_counts(curve, GRID) for curve in (_QUASAR_COUNTS, _BROWN_DWARF_COUNTS, _YSO_COUNTS))
    return np.array([stars, galaxies, *others])


def build_position_prior(counts):
    """The ratio of the star counts to those at high latitude is a cubic in the same variables, so its fit is exact."""
    axes = np.linspace(*COUNTS_RANGE, 6), np.linspace(0, 180, 6), np.linspace(0, 90, 8)
    magnitude, glon, glat = (values.ravel() for values in np.meshgrid(*axes))
    here, reference = (counts.stars.compute_log_density(magnitude, glon, b) for b in (glat, glat * np.nan))
    return PositionPrior(fit_star_counts(magnitude, glon, glat, np.exp(here - reference)), _SATELLITES, _YSO_TERMS)


def build_dust_map(healpix_map):
    """Average over cells of 1° × 0.5°, and round to 5% so that the map compresses."""
    glon, glat = np.meshgrid(np.linspace(-180, 180, 361), np.linspace(-90, 90, 361))
    offsets = [(x, y) for x in (-1 / 3, 0, 1 / 3) for y in (-1 / 8, 1 / 8)]
    mean = np.mean([healpix_map.get_values((glon + x) % 360, (glat + y).clip(-90, 90)) for x, y in offsets], axis=0)
    return GridMap(np.exp(0.05 * np.round(np.log(mean.clip(0.003)) / 0.05)).astype(np.float32))


def build_coverage_map(moc_path):
    """1 where the whole of a 1° cell is in the footprint, else 0."""
    from astropy import units
    from mocpy import MOC

    footprint = MOC.from_fits(moc_path)
    glon, glat = np.meshgrid(np.linspace(-180, 180, 361), np.linspace(-90, 90, 181))
    corners = (
        to_equatorial((glon + x).ravel() % 360, (glat + y).clip(-90, 90).ravel())
        for x in (-0.4, 0.4)
        for y in (-0.4, 0.4)
    )
    is_covered = np.all([footprint.contains_lonlat(ra * units.deg, dec * units.deg) for ra, dec in corners], axis=0)
    return GridMap(is_covered.reshape(glon.shape).astype(np.float32))
