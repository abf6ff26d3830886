"""The surface density of stars as a function of W1 magnitude and Galactic position."""

import math
from dataclasses import dataclass, replace

import numpy as np

from skysift.compiled import as_readonly, compile_loop, log
from skysift.learn.array_checks import check_array
from skysift.learn.basis import Basis
from skysift.learn.feature_maps import list_monomials
from skysift.sky.frames import compute_sin_degrees
from skysift.sky.positions import as_positions

_DEFAULT_GLON, _DEFAULT_GLAT = 90.0, 60.0
"""The position in degrees that is assumed for a row without one."""
_MONOMIALS = list_monomials(3, 3)[0]


@dataclass(frozen=True)
class StarCounts:
    """ln(stars per magnitude per deg²) as a cubic in W1, ln(sin|b| + 0.05) and √|l|."""

    basis: Basis
    weights: np.ndarray

    def __post_init__(self) -> None:
        check_array(self.basis.centre, np.float64, 3)
        check_array(self.weights, np.float64, 1, self.basis.term_count)
        if not np.array_equal(self.basis.monomials, _MONOMIALS):
            raise ValueError("the `monomials` of its star counts are not those of a cubic")

    def compute_log_density(self, magnitude: np.ndarray, glon: np.ndarray, glat: np.ndarray) -> np.ndarray:
        """`glon` is in [−180°, 180°]."""
        glon, glat = as_positions(glon, glat)
        magnitude = as_readonly(magnitude, np.float64)
        if magnitude.shape != glon.shape:
            raise ValueError(f"`magnitude` has shape {magnitude.shape}, but the positions have shape {glon.shape}")
        scaling, out = (*self.basis.centre, *(1 / self.basis.scale)), np.empty(len(glon))
        _fill_log_density(magnitude, glon, glat, scaling, tuple(self.weights[0]), out)
        return out


@compile_loop
def _fill_log_density(
    magnitude: np.ndarray, glon: np.ndarray, glat: np.ndarray, scaling: tuple, w: tuple, out: np.ndarray
) -> None:
    """`scaling` holds the three centres, then the inverse scales. `w` is in the order of `_MONOMIALS`."""
    for i in range(len(out)):
        lon, lat = abs(glon[i]), abs(glat[i])
        lon, lat = lon if lat == lat else _DEFAULT_GLON, lat if lat == lat else _DEFAULT_GLAT
        x = (magnitude[i] - scaling[0]) * scaling[3]
        y = (log(compute_sin_degrees(lat) + 0.05) - scaling[1]) * scaling[4]
        z = (math.sqrt(lon) - scaling[2]) * scaling[5]
        xx = w[4] + x * w[10] + y * w[11] + z * w[12]
        x_factor = w[1] + x * xx + y * (w[5] + y * w[13] + z * w[14]) + z * (w[6] + z * w[15])
        y_factor = w[2] + y * (w[7] + y * w[16] + z * w[17]) + z * (w[8] + z * w[18])
        out[i] = w[0] + x * x_factor + y * y_factor + z * (w[3] + z * (w[9] + z * w[19]))


@dataclass(frozen=True)
class SkyCounts:
    """Curves fitted to published counts, per magnitude per deg², at evenly spaced W1 `magnitudes`."""

    stars: StarCounts
    magnitudes: np.ndarray
    galaxies: np.ndarray
    quasars: np.ndarray

    @property
    def extragalactic_curves(self) -> dict[str, np.ndarray]:
        return {"galaxy": self.galaxies, "quasar": self.quasars, "extragalactic": self.galaxies + self.quasars}


def fit_star_counts(magnitude: np.ndarray, glon: np.ndarray, glat: np.ndarray, density: np.ndarray) -> StarCounts:
    def compute_terms(basis: Basis) -> np.ndarray:
        unit_counts = (StarCounts(basis, weights[None]) for weights in np.eye(basis.term_count))
        return np.array([counts.compute_log_density(magnitude, glon, glat) for counts in unit_counts])

    basis = Basis(np.zeros(3), np.ones(3), _MONOMIALS, np.empty((0, 3)), 1.0)
    regressors = compute_terms(basis)[1:4]
    basis = replace(basis, centre=regressors.mean(axis=1), scale=regressors.std(axis=1))
    return StarCounts(basis, np.linalg.lstsq(compute_terms(basis).T, np.log(density))[0][None])
