"""The rotation of a reference frame, from the proper motions of sources that should have none.

Weighted least squares, stored as normal equations so that the parts of a table can be summed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from skysift.compiled import as_readonly, compile_loop
from skysift.errors import SkysiftError
from skysift.sky.frames import compute_cos_degrees, compute_sin_degrees
from skysift.sky.positions import find_valid_positions

# The signs are those of Khramtsov et al. (2020). Other authors reverse all of them.
CONVENTION = "μα* = ωx sinδ cosα + ωy sinδ sinα − ωz cosδ, μδ = −ωx sinα + ωy cosα"
MIN_SOURCES = 3
_MICRO_PER_MILLI = 1000.0


@dataclass(frozen=True)
class Motions:
    """Positions in degrees; motions and errors in mas/yr. `pmra` includes cos δ. A None or NaN `correlation` is 0."""

    ra: np.ndarray
    dec: np.ndarray
    pmra: np.ndarray
    pmdec: np.ndarray
    pmra_error: np.ndarray
    pmdec_error: np.ndarray
    correlation: np.ndarray | None = None

    def __post_init__(self) -> None:
        if len({np.shape(values) for values in vars(self).values() if values is not None}) > 1:
            raise SkysiftError("The proper motion columns differ in length. Give one value per source in each.")

    def compute_measured_mask(self) -> np.ndarray:
        """Return the mask of rows with a valid position, a finite motion and a positive definite covariance."""
        mask = find_valid_positions(self.ra, self.dec) & np.isfinite(self.pmra) & np.isfinite(self.pmdec)
        for error in (self.pmra_error, self.pmdec_error):
            mask &= np.isfinite(error) & (error > 0)
        return mask if self.correlation is None else mask & ~(np.abs(self.correlation) >= 1)

    def compute_zero_motion_mask(self, max_chi2: float = 25.0) -> np.ndarray:
        """Return the mask of measured rows with (μα*/σ)² + (μδ/σ)² < `max_chi2`."""
        with np.errstate(all="ignore"):
            chi2 = (self.pmra / self.pmra_error) ** 2 + (self.pmdec / self.pmdec_error) ** 2
        return self.compute_measured_mask() & (chi2 < max_chi2)

    def take_rows(self, indices: np.ndarray | slice) -> "Motions":
        return Motions(**{name: values[indices] for name, values in vars(self).items() if values is not None})


@dataclass(frozen=True)
class SpinFit:
    """(ωx, ωy, ωz) in µas/yr. The covariance is formal: it is not scaled by `reduced_chi2`."""

    omega: np.ndarray
    covariance: np.ndarray
    source_count: int
    reduced_chi2: float

    @property
    def error(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))


@dataclass(frozen=True)
class SpinSums:
    """[A μ]ᵀ C⁻¹ [A μ], summed over sources, for the model μ = A ω. The default is the empty sum."""

    products: np.ndarray = field(default_factory=lambda: np.zeros((4, 4)))
    source_count: int = 0

    def __add__(self, other: "SpinSums") -> "SpinSums":
        return SpinSums(self.products + other.products, self.source_count + other.source_count)

    def solve_rotation(self) -> SpinFit:
        if self.source_count < MIN_SOURCES:
            raise SkysiftError(
                f"A rotation needs at least {MIN_SOURCES} sources with measured proper motions, "
                f"and there are {self.source_count}. Use a larger sample, matched to Gaia."
            )
        normal_matrix, normal_vector = self.products[:3, :3], self.products[:3, 3]
        if np.linalg.cond(normal_matrix) > 1e12:
            raise SkysiftError(
                "The sources lie in one direction, so a rotation about it cannot be measured. "
                "Use sources spread over more of the sky."
            )
        covariance = np.linalg.inv(normal_matrix)
        omega = covariance @ normal_vector
        chi2 = max(float(self.products[3, 3] - omega @ normal_vector), 0.0)
        return SpinFit(omega, covariance, self.source_count, chi2 / (2 * self.source_count - 3))


def compute_grouped_spin_sums(motions: Motions, groups: np.ndarray, group_count: int) -> list[SpinSums]:
    """Return one sum for each group. Rows of the group `group_count`, and unmeasured rows, are ignored."""
    groups = np.where(motions.compute_measured_mask(), groups, group_count).astype(np.int64)
    correlation = np.zeros(len(groups)) if motions.correlation is None else motions.correlation
    columns = *(values for name, values in vars(motions).items() if name != "correlation"), correlation
    products = np.zeros((group_count, 4, 4))
    _add_equations(tuple(as_readonly(values, np.float64) for values in columns), groups, products)
    return list(map(SpinSums, products, np.bincount(groups, minlength=group_count).tolist()))


def compute_spin_sums(motions: Motions) -> SpinSums:
    return compute_grouped_spin_sums(motions, np.zeros(len(motions.ra), np.int64), 1)[0]


@compile_loop
def _add_equations(columns: tuple, groups: np.ndarray, products: np.ndarray) -> None:
    """Add each row's normal equations, weighted by its full 2×2 covariance, to those of its group."""
    ra, dec, pmra, pmdec, pmra_error, pmdec_error, correlation = columns
    for i in range(len(groups)):
        if groups[i] >= len(products):
            continue
        angle = ra[i] - 360 if ra[i] > 180 else ra[i]
        sin_ra, cos_ra = compute_cos_degrees(angle + 270 if angle < -90 else angle - 90), compute_cos_degrees(angle)
        sin_dec, cos_dec, unit = compute_sin_degrees(dec[i]), compute_cos_degrees(dec[i]), 1 / _MICRO_PER_MILLI
        east = unit * sin_dec * cos_ra, unit * sin_dec * sin_ra, -unit * cos_dec, pmra[i]
        north = -unit * sin_ra, unit * cos_ra, 0.0, pmdec[i]
        rho = correlation[i] if correlation[i] == correlation[i] else 0.0
        scale, east_weight, north_weight = 1 / (1 - rho * rho), 1 / pmra_error[i], 1 / pmdec_error[i]
        cross_weight, total = -scale * rho * east_weight * north_weight, products[groups[i]]
        for j in range(4):
            first = scale * east_weight * east_weight * east[j] + cross_weight * north[j]
            second = scale * north_weight * north_weight * north[j] + cross_weight * east[j]
            for k in range(4):
                total[j, k] += first * east[k] + second * north[k]


def find_magnitude_bins(magnitude: np.ndarray, edges: Sequence[float]) -> np.ndarray:
    """Return k for a `magnitude` in [edges[k − 1], edges[k]), and 0 for one outside all bins."""
    if len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise SkysiftError(f"The bin edges {list(edges)} are invalid. Give two or more, in rising order.")
    return np.digitize(magnitude, edges) % len(edges)
