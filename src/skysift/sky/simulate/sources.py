"""The ground truth of the simulation: positions, magnitudes and extinction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skysift.errors import SkysiftError
from skysift.sky.frames import to_galactic
from skysift.sky.positions import find_valid_positions
from skysift.sky.simulate.populations import (
    BANDS,
    compute_magnitudes,
    draw_galaxies,
    draw_normal,
    draw_quasars,
    draw_stars,
)

STAR, GALAXY, QUASAR = 0, 1, 2
Cone = tuple[float, float, float]

# Counts of each class per bin of W1: power laws, cut off where AllWISE becomes incomplete.
_W1_GRID = np.linspace(6, 18, 241)
_W1_COUNTS = 10 ** np.outer([0.26, 0.6, 0.58], _W1_GRID) / (1 + np.exp((_W1_GRID - 16.2) / 0.25))
# The class fractions at W1 < 16 are those of Kurcz et al. (2016).
_DEFAULT_FRACTIONS = np.array([0.70, 0.27, 0.03]) * _W1_COUNTS.sum(axis=1) / _W1_COUNTS[:, _W1_GRID < 16].sum(axis=1)
_RING_COUNT, _SECTOR_COUNT = 256, 512
_MAX_ID = 10**15


@dataclass(frozen=True)
class Sky:
    """One entry per source, in random order. `kind` is 0 for a star, 1 for a galaxy, 2 for a quasar.

    `magnitudes` holds the total magnitude in each of BANDS, after extinction. `size` is a half-light radius in
    arcseconds. `parallax` is in mas and `motion`, (2, rows), in mas/yr. `crowding` runs from 0 to 1.
    """

    seed: int
    ids: np.ndarray
    class_indices: np.ndarray
    ra: np.ndarray
    dec: np.ndarray
    ebv: np.ndarray
    crowding: np.ndarray
    magnitudes: np.ndarray
    redshift: np.ndarray
    size: np.ndarray
    parallax: np.ndarray
    motion: np.ndarray

    def __len__(self) -> int:
        return len(self.class_indices)

    def get_magnitude(self, band: str) -> np.ndarray:
        return self.magnitudes[BANDS.index(band)]


def draw_sky(
    row_count: int,
    seed: int,
    *,
    region: Cone | None = None,
    class_fractions: Sequence[float] | None = None,
    first_id: int = 0,
) -> Sky:
    """Draw `row_count` sources that AllWISE would list, all-sky or in `region`: (ra, dec, radius) in degrees.

    `class_fractions` is for stars, galaxies and quasars among all rows. By default they are 70, 27 and 3%
    at W1 < 16, in any region. Identifiers are consecutive from `first_id`, so disjoint ranges never collide.
    """
    region = (0.0, 90.0, 180.0) if region is None else region
    fractions = _DEFAULT_FRACTIONS if class_fractions is None else np.asarray(class_fractions, float)
    _check_arguments(row_count, seed, region, fractions, first_id)
    rng = np.random.default_rng([seed, 0])
    counts = rng.multinomial(row_count, fractions / fractions.sum())
    ra, dec = _draw_positions(rng, counts, region)
    ebv, density = _compute_ebv_and_density(ra, dec)
    kind = np.repeat(np.arange(3, dtype=np.int8), counts)

    class_blocks = []
    for class_index, draw_population in enumerate((draw_stars, draw_galaxies, draw_quasars)):
        cumulative = np.cumsum(_W1_COUNTS[class_index]) - _W1_COUNTS[class_index, 0]
        w1 = np.interp(cumulative[-1] * rng.random(counts[class_index]), cumulative, _W1_GRID).astype(np.float32)
        class_ebv = ebv[kind == class_index]
        population = draw_population(rng, w1, class_ebv)
        if class_index == STAR:
            # A star is inside the dust layer, so only part of the column reddens it.
            class_ebv = class_ebv * np.sqrt(rng.random(len(class_ebv), np.float32))
        properties = np.array([population.redshift, population.size, population.parallax], np.float32)
        class_blocks.append(np.vstack([compute_magnitudes(population.colours, w1, class_ebv), properties]))

    order = rng.permutation(row_count)
    values = np.hstack(class_blocks).take(order, axis=1)
    redshift, size, parallax = values[len(BANDS) :]
    # 4.74 km/s is one astronomical unit a year. Distant stars are in the halo, and faster.
    speed = 30 + 10 / (parallax + 0.1)
    return Sky(
        seed=seed,
        ids=first_id + np.arange(row_count, dtype=np.int64),
        class_indices=kind[order],
        ra=ra[order],
        dec=dec[order],
        ebv=ebv[order],
        crowding=(density / (density + 30))[order],
        magnitudes=values[: len(BANDS)],
        redshift=redshift,
        size=size,
        parallax=parallax,
        motion=parallax * speed / 4.74 * draw_normal(rng, 2, row_count),
    )


def offset_positions(
    ra: np.ndarray | float, dec: np.ndarray | float, separation: np.ndarray, bearing_turns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Offset by `separation` degrees along a great circle. `bearing_turns` is the position angle divided by 360°."""
    angle, bearing, latitude = np.radians(separation, dtype=float), 2 * np.pi * bearing_turns, np.radians(dec)
    cos_angle, sin_angle = np.cos(angle), np.sin(angle)
    north, east = sin_angle * np.cos(bearing), sin_angle * np.sin(bearing)
    sin_dec, cos_dec = np.sin(latitude), np.cos(latitude)
    x, z = cos_angle * cos_dec - north * sin_dec, cos_angle * sin_dec + north * cos_dec
    new_dec = np.degrees(np.arctan2(z, np.sqrt(x * x + east * east)))
    return (ra + np.degrees(np.arctan2(east, x))) % 360, new_dec


def _check_arguments(row_count: int, seed: int, region: Cone, fractions: np.ndarray, first_id: int) -> None:
    for name, value in (("rows", row_count), ("seed", seed), ("first_id", first_id)):
        if not isinstance(value, int | np.integer) or value < 0:
            raise SkysiftError(f"`{name}` of a simulated sky is {value}. Give a non-negative integer.")
    if first_id + row_count > _MAX_ID:
        raise SkysiftError(f"`first_id` is {first_id}. Keep `first_id` + `rows` at most {_MAX_ID:.0e}.")
    if len(region) != 3 or not (find_valid_positions(*region[:2]) and 0 < region[2] <= 180):
        raise SkysiftError(f"The cone {region} is invalid. Give (RA, Dec, radius) in degrees, with 0 < radius ≤ 180.")
    if fractions.shape != (3,) or not (fractions.min() >= 0 and 0 < fractions.sum() < np.inf):
        raise SkysiftError(
            f"`mix` is {fractions.tolist()}. Give the fractions of stars, galaxies and quasars: "
            "three finite, non-negative numbers that are not all 0."
        )


def _compute_ebv_and_density(ra: np.ndarray, dec: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return E(B−V), and the stellar density relative to the Galactic poles."""
    glon, glat = (angle.astype(np.float32) for angle in to_galactic(ra, dec))
    abs_glat, inner_disc = np.abs(glat), 1 / (1 + (glon / 70) ** 2)
    slab = 1 / (np.sin(np.radians(abs_glat)) + 0.04)
    lon, lat = np.radians(glon), np.radians(glat)
    clouds = np.exp(0.7 * np.cos(lat) * np.sin(5 * lon + 7 * lat) * np.cos(3 * lon - 11 * lat))
    ebv = clouds * (0.02 * slab**1.2 + 20 * inner_disc * np.exp(-abs_glat / 0.8))
    bulge = 50 / (1 + (glon / 14) ** 2 + (glat / 9) ** 2) ** 2
    return ebv, slab * (1 + 2 * inner_disc * np.cos(lat)) + bulge


def _draw_positions(rng: np.random.Generator, counts: np.ndarray, region: Cone) -> tuple[np.ndarray, np.ndarray]:
    """Return positions grouped by class. `region` is divided into equal-area cells, each sampled uniformly."""
    ra, dec, radius = region

    def compute_positions(cells: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ring, sector = np.divmod(cells, _SECTOR_COUNT)
        half_chord = np.sin(np.radians(radius / 2)) * np.sqrt((ring + offsets[0]) / _RING_COUNT)
        separation = 2 * np.degrees(np.arcsin(half_chord))
        return offset_positions(ra, dec, separation, (sector + offsets[1]) / _SECTOR_COUNT)

    cells = np.arange(_RING_COUNT * _SECTOR_COUNT)
    ebv, density = np.array(_compute_ebv_and_density(*compute_positions(cells, np.full(2, 0.5))), float)
    # Extinction and stellar confusion reduce the density of extragalactic sources.
    extragalactic = 10 ** (-0.1 * ebv) / (1 + density / 30)
    selected_cells = [
        np.repeat(cells, rng.multinomial(count, weights / weights.sum()))
        for count, weights in zip(counts, (density, extragalactic, extragalactic), strict=True)
    ]
    return compute_positions(np.concatenate(selected_cells), rng.random((2, counts.sum())))
