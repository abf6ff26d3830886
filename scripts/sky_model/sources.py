"""Draws noise-free sources from the populations, in proportion to their counts on the sky."""

from dataclasses import dataclass

import numpy as np

from sky_model.photometry import BANDS, EXTINCTION, REFERENCE_EBV
from sky_model.position_terms import GRID
from skysift.models.sky_posterior import BROWN_DWARF, GALAXY, POPULATIONS, QUASAR, STAR, YSO

BOOSTS = np.array([3.0, 1.0, 4.0, 300.0, 1.0])
"""The factors by which each population is oversampled. The model divides them out."""
# The range of W1 over which each population's colours are constrained by data. Beyond it they are held.
_COLOUR_RANGES = ((6, 16), (11, 19.5), (10.5, 17.5), (12, 16.5), (6, 13))


@dataclass(frozen=True)
class Sources:
    """`magnitudes` are by band, after extinction. `size` is SDSS's PSF minus model magnitude. `parallax` is in mas."""

    population: np.ndarray
    magnitudes: dict[str, np.ndarray]
    size: np.ndarray
    ebv: np.ndarray
    parallax: np.ndarray
    redshift: np.ndarray | None = None


def compute_sampling_density(w1):
    """The unnormalised density in W1 of the drawn sources."""
    return np.interp(w1, [-2, 6, 9, 11, 13, 18.5, 19.5, 22], [0.01, 0.06, 0.3, 0.6, 1, 1.2, 0.7, 0.3])


def compute_undersampling(w1, log_counts):
    """Return the oversampled counts on the sky over the density of the drawn sources, at `w1`."""
    return np.interp(w1, GRID, BOOSTS @ np.exp(log_counts)) / compute_sampling_density(w1)


def draw_sources(mixtures, log_counts, row_count, rng):
    """Return the sources, and each one's W1 before extinction."""
    density = compute_sampling_density(GRID)
    w1 = rng.choice(GRID, row_count, p=density / density.sum()) + rng.uniform(-0.125, 0.125, row_count)
    log_weights = np.array([np.interp(w1, GRID, counts) for counts in log_counts + np.log(BOOSTS)[:, None]])
    population = np.argmax(log_weights + rng.gumbel(size=log_weights.shape), axis=0)
    values = np.empty((row_count, len(BANDS) + 2))
    for index, name in enumerate(POPULATIONS):
        rows = population == index
        anchors = w1[rows].clip(*_COLOUR_RANGES[index])
        values[rows] = mixtures[name].draw_conditional(anchors, rng)
        values[rows, : len(BANDS)] += (w1[rows] - anchors)[:, None]
    _truncate_tails(values, population, rng)
    _obscure_quasars(values, population, mixtures["galaxy"], rng)
    is_extragalactic = np.isin(population, (GALAXY, QUASAR))
    size = np.where(is_extragalactic, 0.1 * np.sinh(values[:, len(BANDS)].clip(0, 4.3)), 0)
    redshift = np.where(is_extragalactic, np.exp(values[:, -1]) - 0.02, 0)
    parallax = draw_parallax(population, dict(zip(BANDS, values.T, strict=False)), rng)
    _set_stellar_mid_infrared(values, population, rng)

    ebv = np.where(
        rng.random(row_count) < 0.6,
        np.exp(rng.normal(np.log(0.035), 0.8, row_count)),
        np.exp(rng.uniform(np.log(0.08), np.log(30), row_count)),
    )
    # A star is behind part of the dust, and in the plane usually a small part. Its counts include that.
    star_fractions = np.where(
        ebv < 0.3, rng.uniform(0.3, 1.1, row_count), rng.random(row_count) ** (1 + np.log1p(ebv) / 2)
    )
    fractions = np.select(
        [is_extragalactic, population == STAR], [np.exp(rng.normal(0, 0.15 + 0.3 * (ebv > 0.5))), star_fractions]
    )
    extinction = np.outer(np.maximum(ebv * fractions - REFERENCE_EBV, 0), EXTINCTION)
    extinction -= np.where(is_extragalactic, 0, extinction[:, 0])[:, None]
    magnitudes = (values[:, : len(BANDS)] + extinction).clip(-8, 45)
    return Sources(
        population, dict(zip(BANDS, np.ascontiguousarray(magnitudes.T), strict=True)), size, ebv, parallax, redshift
    ), w1


def _truncate_tails(values, population, rng):
    """Give a source that its mixture draws too often the colours of another of similar brightness.

    Beyond M9 a star is an L dwarf. A galaxy with W1−W2 above about 0.7 is nearly always outshone by its nucleus, and
    with more of them the simulation would far exceed the density of the R90 selection (Assef et al. 2018). The spectra
    are limited in r, so at faint W1 they favour blue sources. Those are thinned until the galaxies at r < 20 have the
    colours of DESI's, which are nearly complete there.
    """
    w1, g, r, i, z, j, w2 = (values[:, BANDS.index(band)] for band in ("w1", "g", "r", "i", "z", "j", "w2"))
    faintness = np.interp(w1, [13.5, 16.5], [0, 1])
    galaxy_fraction = np.interp(r - w1, [1.5, 2.5, 3.2, 4.2], [0.035, 0.18, 0.5, 1]) ** faintness
    galaxy_fraction *= np.interp(g - r, [0.1, 0.5], [0.1, 1]) ** (faintness * np.interp(r, [21.5, 23], [1, 0]))
    galaxy_fraction *= np.interp(w1 - w2, [0.55, 0.85], [1, 0.07])
    quasar_fraction = np.interp(r - w1, [3.3, 4.8], [0.2, 1]) ** np.interp(w1, [13.5, 15.5], [0, 1])
    star_fraction = (z - j < 2.45) & (i - z < 1.8) & (z - w1 < 3.7)
    for index, fraction in ((STAR, star_fraction), (GALAXY, galaxy_fraction), (QUASAR, quasar_fraction)):
        is_excluded = rng.random(len(w1)) >= fraction
        rows, donors = (np.flatnonzero((population == index) & mask) for mask in (is_excluded, ~is_excluded))
        if len(donors):
            donors = donors[np.argsort(w1[donors])]
            donors = donors[np.searchsorted(w1[donors], w1[rows]).clip(0, len(donors) - 1)]
            offsets = w1[rows] - w1[donors]
            values[rows] = values[donors]
            values[rows, : len(BANDS)] += offsets[:, None]


def _obscure_quasars(values, population, galaxies, rng):
    """Spectra miss the obscured quasars, which are about half of those that WISE selects. Blueward of K they show
    only a host galaxy."""
    w1 = values[:, BANDS.index("w1")]
    rows = np.flatnonzero((population == QUASAR) & (rng.random(len(w1)) < np.interp(w1, [13, 15.5], [0.1, 0.5])))
    hosts = galaxies.draw_conditional(anchors := (w1[rows] + 1).clip(*_COLOUR_RANGES[GALAXY]), rng)
    hosts[:, : len(BANDS)] += (w1[rows] + 1 - anchors)[:, None]
    _truncate_tails(hosts, np.full(len(rows), GALAXY), rng)
    columns = [*range(BANDS.index("u"), BANDS.index("k")), *range(len(BANDS), values.shape[1])]
    values[np.ix_(rows, columns)] = hosts[:, columns]


def _set_stellar_mid_infrared(values, population, rng):
    """Few labelled stars have W3 or W4. They are photospheres, but for dust shells and discs around a few."""
    w1, w2, w3, w4 = (BANDS.index(band) for band in ("w1", "w2", "w3", "w4"))
    rows = np.flatnonzero(population == STAR)
    excess = rng.exponential(0.8, len(rows)) * (rng.random(len(rows)) < np.where(values[rows, w1] < 8, 0.05, 0.003))
    values[rows, w2] -= 0.25 * excess
    values[rows, w3] = values[rows, w2] - rng.normal(0.05, 0.05, len(rows)) - excess
    values[rows, w4] = values[rows, w3] - rng.normal(0.05, 0.05, len(rows)) - 0.8 * excess
    rows = population == BROWN_DWARF
    values[rows, w3] = values[rows, w2] - 0.8 - 0.3 * (values[rows, w1] - values[rows, w2])
    values[rows, w4] = values[rows, w3] - 0.3


def draw_parallax(population, magnitudes, rng):
    """From the main sequence's absolute W1 at each g−i, with giants and white dwarfs where they are common."""
    w1, colour = magnitudes["w1"], np.nan_to_num(magnitudes["g"] - magnitudes["i"], nan=1.0)
    absolute = np.interp(colour, [0, 0.5, 0.8, 1.5, 2.2, 2.6, 3, 3.5, 4.3], [1.5, 3, 3.6, 4.5, 5.4, 6.6, 7.8, 9, 10])
    is_giant = (colour < 2.4) & (rng.random(len(w1)) < np.interp(w1, [8, 13, 15], [0.7, 0.25, 0.08]))
    is_white_dwarf = (colour < 0.1) & (w1 > 15) & (rng.random(len(w1)) < 0.5)
    absolute = np.select([population == BROWN_DWARF, is_white_dwarf, is_giant], [11.5, 11.5, -1.5], absolute)
    parallax = 10 ** (0.2 * (absolute + rng.normal(0, 0.7, len(w1)) - w1) + 2)
    parallax = np.where(population == YSO, np.exp(rng.normal(0.5, 0.7, len(w1))), parallax)
    return np.where(np.isin(population, (GALAXY, QUASAR)), 0, np.nan_to_num(parallax, nan=1.0).clip(0, 700))
