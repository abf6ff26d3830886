"""Checks of a classified table that need no labels: its counts against the sky's, and `p_star` against Gaia."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from skysift.analysis.histograms import Axis, Histograms
from skysift.analysis.sky_maps import SkyMap
from skysift.models.sky_priors import load_sky_counts
from skysift.sky.healpix import compute_pixel_area

MOTION_TITLE = "Gaia motion"
MOTION_SIGNIFICANCE = "sqrt(pow(gaia_pmra / pmra_error, 2) + pow(gaia_pmdec / pmdec_error, 2))"
MIN_SIGNIFICANCE = 5
CHECK_AXIS = Axis("W1", 9.0, 20.0, 22)
"""The range over which the published counts are fitted."""
BIN_CENTRES = (CHECK_AXIS.edges[:-1] + CHECK_AXIS.edges[1:]) / 2
MIN_BIN_ROWS = 30
_MAX_DENSITY_RATIO = 2.5
_MAX_STAR_EXCESS, _MAX_STAR_DEFICIT = 0.6, 0.15
_MAX_SAMPLED_PIXELS = 2000


@dataclass(frozen=True)
class CountCheck:
    """By class and bin of `CHECK_AXIS`: the table's rows, and the sources that the sky has in the same area."""

    observed: dict[str, np.ndarray]
    expected: dict[str, np.ndarray]
    area_deg2: float

    def iter_notes(self) -> Iterator[str]:
        """A cut only removes rows, so only an excess is evidence of a fault."""
        for name, expected in self.expected.items():
            ratios = np.where(self.observed[name] >= MIN_BIN_ROWS, self.observed[name] / expected, 0)
            if ratios.max() > _MAX_DENSITY_RATIO:
                yield (
                    f"At W1 = {BIN_CENTRES[ratios.argmax()]:g}, the class {name} has {ratios.max():.1f} times the "
                    "sources that the sky has in this area. Outside a cluster or nearby galaxy, most are misclassified."
                )


def build_count_check(histograms: Histograms, sky: SkyMap, classes: Sequence[str]) -> CountCheck:
    """`histograms` must include `CHECK_AXIS`. The area is that of the occupied pixels of `sky`."""
    from cdshealpix.nested import healpix_to_lonlat

    counts, area = load_sky_counts(), len(sky.pixels) * compute_pixel_area(sky.order)
    glon, glat = healpix_to_lonlat(sky.pixels[:: len(sky.pixels) // _MAX_SAMPLED_PIXELS + 1], sky.order)
    position = (glon.deg + 180) % 360 - 180, glat.deg
    log_stars = [counts.stars.compute_log_density(np.full(len(glon), centre), *position) for centre in BIN_CENTRES]
    densities = {"star": np.exp(log_stars).mean(axis=1)}
    for name, curve in counts.extragalactic_curves.items():
        densities[name] = np.exp(np.interp(BIN_CENTRES, counts.magnitudes, np.log(curve)))
    observed = histograms.counts_1d[CHECK_AXIS].reshape(len(classes), -1, CHECK_AXIS.bin_count).sum(axis=1)
    scale = area * CHECK_AXIS.bin_width
    expected = {name: densities[name] * scale for name in classes if name in densities}
    return CountCheck(dict(zip(classes, observed, strict=True)), expected, area)


@dataclass(frozen=True)
class MotionCheck:
    """`sums` has a column for each bin of `CHECK_AXIS`: classified rows, moving rows, and summed `p_star`."""

    sums: np.ndarray

    def __add__(self, other: "MotionCheck") -> "MotionCheck":
        return MotionCheck(self.sums + other.sums)

    def compute_means(self) -> np.ndarray:
        """Return the moving fraction and the mean `p_star`, which are NaN in a bin of under `MIN_BIN_ROWS` rows."""
        return self.sums[1:] / np.where(self.sums[0] >= MIN_BIN_ROWS, self.sums[0], np.nan)

    def iter_notes(self) -> Iterator[str]:
        """Every moving source is a star, but Gaia misses faint stars, so a small excess of `p_star` is expected."""
        moving, p_star = self.compute_means()
        for excess in (p_star - moving - _MAX_STAR_EXCESS, moving - p_star - _MAX_STAR_DEFICIT):
            if self.sums[1].any() and excess[index := np.nan_to_num(excess).argmax()] > 0:
                yield (
                    f"At W1 = {BIN_CENTRES[index]:g}, the mean p_star is {p_star[index]:.0%}, but {moving[index]:.0%} "
                    "of the rows move in Gaia."
                )


def count_moving_sources(magnitude: np.ndarray, significance: np.ndarray, p_star: np.ndarray) -> MotionCheck:
    is_classified = np.isfinite(p_star)
    bins = CHECK_AXIS.find_bins(magnitude)[is_classified]
    weights = None, significance[is_classified] > MIN_SIGNIFICANCE, p_star[is_classified]
    return MotionCheck(np.array([np.bincount(bins, values, CHECK_AXIS.bin_count + 1)[:-1] for values in weights]))
