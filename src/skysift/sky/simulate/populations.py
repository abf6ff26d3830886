"""Properties of stars, galaxies and quasars before extinction and noise. Optical bands are AB, others Vega."""

from dataclasses import dataclass

import numpy as np

BANDS = ("g", "r", "i", "z", "y", "j", "h", "k", "w1", "w2", "w3")
COLOURS = ("g-r", "r-i", "i-z", "z-y", "i-w1", "j-h", "h-k", "k-w1", "w1-w2", "w2-w3")
# A / E(B−V) in each band; the optical values are from Schlafly & Finkbeiner (2011).
EXTINCTION = np.array([3.172, 2.271, 1.682, 1.322, 1.087, 0.72, 0.46, 0.31, 0.184, 0.113, 0.1], np.float32)

# Each row of a locus is an interpolation node: a spectral type or a redshift, then COLOURS.
# fmt: off
_STARS = np.array([  # The first column is the fraction of stars that are bluer.
    [0.000, -0.30, -0.25, -0.20, -0.10, -0.2, -0.05, -0.05, 0.00, -0.03, 0.0],
    [0.015,  0.20,  0.05,  0.00,  0.00,  1.0,  0.25,  0.05, 0.03, -0.02, 0.0],
    [0.300,  0.45,  0.18,  0.06,  0.03,  1.5,  0.38,  0.07, 0.05, -0.04, 0.0],
    [0.520,  0.75,  0.33,  0.15,  0.08,  2.0,  0.55,  0.12, 0.07, -0.06, 0.0],
    [0.720,  1.15,  0.65,  0.30,  0.15,  2.5,  0.65,  0.19, 0.10,  0.03, 0.1],
    [0.920,  1.22,  1.15,  0.52,  0.25,  3.0,  0.60,  0.24, 0.15,  0.16, 0.2],
    [0.995,  1.25,  1.60,  0.75,  0.40,  3.7,  0.60,  0.30, 0.20,  0.22, 0.3],
    [1.000,  1.40,  2.20,  1.30,  0.80,  5.5,  0.75,  0.50, 0.40,  0.30, 0.5],
])
_PASSIVE = np.array([
    [0.0, 0.70, 0.35, 0.22, 0.15, 2.3, 0.70, 0.30, 0.50, -0.05, 0.8],
    [0.2, 1.10, 0.48, 0.28, 0.18, 2.8, 0.75, 0.58, 0.55,  0.15, 1.3],
    [0.4, 1.55, 0.65, 0.33, 0.20, 3.5, 0.80, 0.70, 0.65,  0.15, 1.5],
    [0.6, 1.45, 1.05, 0.42, 0.22, 4.2, 0.85, 0.70, 0.90,  0.05, 1.5],
    [1.0, 1.20, 1.10, 0.85, 0.40, 5.6, 0.85, 0.80, 1.20,  0.05, 1.6],
    [1.5, 0.90, 0.90, 0.80, 0.60, 6.8, 0.90, 0.85, 1.30,  0.35, 1.8],
])
_STAR_FORMING = np.array([
    [0.0, 0.35, 0.18, 0.10, 0.05, 1.8, 0.60, 0.25, 0.50, 0.10, 3.3],
    [0.1, 0.65, 0.36, 0.20, 0.12, 2.5, 0.70, 0.48, 0.65, 0.18, 3.6],
    [0.3, 1.00, 0.42, 0.28, 0.17, 3.2, 0.75, 0.68, 0.65, 0.30, 3.5],
    [0.6, 0.95, 0.70, 0.28, 0.20, 4.0, 0.75, 0.65, 0.85, 0.25, 3.5],
    [1.0, 0.60, 0.75, 0.55, 0.25, 5.0, 0.80, 0.70, 1.10, 0.25, 3.4],
    [1.5, 0.45, 0.50, 0.50, 0.50, 6.0, 0.80, 0.75, 1.20, 0.55, 3.4],
])
_QUASARS = np.array([
    [0.0, 0.45,  0.35, 0.15,  0.10, 3.7, 0.80, 0.90, 1.3, 0.80, 2.6],
    [0.5, 0.20,  0.20, 0.15,  0.10, 4.1, 0.75, 0.85, 1.4, 0.95, 2.7],
    [1.0, 0.22,  0.02, 0.08,  0.02, 4.1, 0.45, 0.70, 1.5, 1.20, 2.8],
    [1.5, 0.18,  0.20, 0.02,  0.00, 3.8, 0.60, 0.35, 1.4, 1.35, 3.0],
    [2.2, 0.12,  0.12, 0.22,  0.05, 3.4, 0.45, 0.70, 1.0, 1.15, 3.3],
    [3.0, 0.28,  0.14, 0.05,  0.10, 3.2, 0.50, 0.50, 0.9, 0.75, 3.5],
    [4.0, 1.50,  0.15, 0.05,  0.05, 3.4, 0.55, 0.55, 0.9, 0.55, 3.4],
    [5.0, 2.50,  1.70, 0.15,  0.10, 4.0, 0.55, 0.60, 1.0, 0.70, 3.1],
])
_STAR_SCATTER =   (0.05, 0.03, 0.02, 0.02, 0.08, 0.04, 0.03, 0.03, 0.04, 0.1)
_GALAXY_SCATTER = (0.13, 0.06, 0.05, 0.06, 0.28, 0.08, 0.08, 0.15, 0.08, 0.4)
_QUASAR_SCATTER = (0.14, 0.12, 0.12, 0.12, 0.45, 0.15, 0.15, 0.20, 0.17, 0.3)
# The excess in COLOURS from warm dust, per magnitude of excess in W1−W2.
_WARM_DUST = np.array([0, 0, 0, 0, 1.0, 0.2, 0.5, 0.9, 1.0, 1.0], np.float32)
# fmt: on


@dataclass(frozen=True)
class Population:
    """`colours` has shape (COLOURS, rows). `size` is a half-light radius in arcseconds, `parallax` is in mas."""

    colours: np.ndarray
    redshift: np.ndarray
    size: np.ndarray
    parallax: np.ndarray


def draw_normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def draw_tail(rng: np.random.Generator, row_count: int, fraction: float | np.ndarray) -> np.ndarray:
    """Exponential with mean 1 in `fraction` of the rows, and 0 in the others."""
    return np.maximum(rng.standard_exponential(row_count, np.float32) + np.log(fraction, dtype=np.float32), 0)


def draw_stars(rng: np.random.Generator, w1: np.ndarray, ebv: np.ndarray) -> Population:
    """Dwarfs and giants. Young and evolved stars with circumstellar dust are more frequent where E(B−V) is high."""
    row_count = len(w1)
    quantile = rng.random(row_count)
    colours = _interpolate_locus(_STARS, quantile) + _draw_scatter(rng, _STAR_SCATTER, row_count)
    colours += np.outer(_WARM_DUST, 0.45 * draw_tail(rng, row_count, 0.01 + 0.04 * np.minimum(ebv, 5)))
    is_giant = (quantile < 0.6) & (rng.random(row_count) < 0.15)
    absolute_w1 = np.where(is_giant, -0.5, 2 + 5.5 * quantile) + 0.5 * draw_normal(rng, row_count)
    parallax = 10 ** (2 - 0.2 * (w1 - absolute_w1))
    return Population(colours, 2e-4 * draw_normal(rng, row_count), np.zeros(row_count), parallax)


def draw_galaxies(rng: np.random.Generator, w1: np.ndarray, ebv: np.ndarray) -> Population:
    """Fainter galaxies are more distant and smaller. Some are nearby dwarfs, and some have an obscured AGN."""
    row_count = len(w1)
    is_dwarf = rng.random(row_count) < 0.04
    median_redshift = 0.28 * 10 ** (0.22 * (w1 - 15)) * np.where(is_dwarf, 0.1, 1)
    redshift = np.minimum(median_redshift * np.exp(0.4 * draw_normal(rng, row_count)), 1.5)
    is_passive = ~is_dwarf & (rng.random(row_count) < 0.5)
    colours = np.where(is_passive, _interpolate_locus(_PASSIVE, redshift), _interpolate_locus(_STAR_FORMING, redshift))
    colours += _draw_scatter(rng, _GALAXY_SCATTER, row_count)
    colours += np.outer(_WARM_DUST, 0.35 * draw_tail(rng, row_count, 0.1))
    size = 1.3 * 10 ** (-0.13 * (w1 - 15)) * np.where(is_dwarf, 2, 1) * np.exp(0.45 * draw_normal(rng, row_count))
    return Population(colours, redshift, size, np.zeros(row_count))


def draw_quasars(rng: np.random.Generator, w1: np.ndarray, ebv: np.ndarray) -> Population:
    """At low redshift the host galaxy may dominate the colours. Some quasars are reddened by dust in the host."""
    row_count = len(w1)
    redshift = np.clip(1.15 * 10 ** (0.14 * (w1 - 16)) * np.exp(0.5 * draw_normal(rng, row_count)), 0.03, 5)
    host_fraction = rng.random(row_count, np.float32) ** 2 * np.clip(1.4 - redshift, 0, 1).astype(np.float32)
    colours = (1 - host_fraction) * _interpolate_locus(_QUASARS, redshift)
    colours += host_fraction * _interpolate_locus(_STAR_FORMING, redshift)
    colours += _draw_scatter(rng, _QUASAR_SCATTER, row_count)
    colours += np.outer(_compute_colours(EXTINCTION), 0.25 * draw_tail(rng, row_count, 0.25))
    return Population(colours, redshift, 1.2 * host_fraction, np.zeros(row_count))


def compute_magnitudes(colours: np.ndarray, w1: np.ndarray, ebv: np.ndarray) -> np.ndarray:
    """Return shape (BANDS, rows), with `colours` reddened by `ebv`. `w1` already includes extinction."""
    reddened = colours + np.outer(_compute_colours(EXTINCTION), ebv.astype(np.float32))
    gr, ri, iz, zy, iw, jh, hk, kw, w12, w23 = reddened
    i, k, w2 = w1 + iw, w1 + kw, w1 - w12
    return np.stack([i + ri + gr, i + ri, i, i - iz, i - iz - zy, k + hk + jh, k + hk, k, w1, w2, w2 - w23])


def _compute_colours(values: np.ndarray) -> np.ndarray:
    first, second = np.transpose([[BANDS.index(band) for band in colour.split("-")] for colour in COLOURS])
    return values[first] - values[second]


def _interpolate_locus(locus: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Return the colours at `coordinates` along `locus`. One index into a fine lookup table gives all ten."""
    grid = np.linspace(0, locus[-1, 0], 4096)
    lookup_table = np.array([np.interp(grid, locus[:, 0], colour) for colour in locus.T[1:]], np.float32)
    return lookup_table.take((coordinates / grid[1]).astype(np.intp), axis=1, mode="clip")


def _draw_scatter(rng: np.random.Generator, sigmas: tuple[float, ...], row_count: int) -> np.ndarray:
    """Gaussian, but several times wider for 6% of rows: binaries, variables and other outliers."""
    scale = 1 + draw_tail(rng, row_count, 0.06)
    return np.outer(np.array(sigmas, np.float32), scale) * draw_normal(rng, len(sigmas), row_count)
