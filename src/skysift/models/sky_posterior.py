"""The posterior of five populations on the real sky: a network's logits, plus terms for the row's position."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from skysift.compiled import as_readonly, compile_loop
from skysift.config.output_columns import SUBCLASSES
from skysift.learn.array_checks import check_array
from skysift.learn.feature_bounds import FeatureBounds
from skysift.learn.histograms import TrainingHistograms
from skysift.learn.network import Network, convert_logits
from skysift.models.star_counts import StarCounts
from skysift.sky.dust import GridMap
from skysift.threads import split_range

CLASSES = ("star", "galaxy", "quasar")
POPULATIONS = (*CLASSES, *SUBCLASSES)
"""The population `star` excludes the subclasses, and the class `star` includes them."""
STAR, GALAXY, QUASAR, BROWN_DWARF, YSO = range(len(POPULATIONS))
COUNTS_RANGE = (9.5, 19.5)
"""The range of W1 over which the star counts are fitted. Beyond it, their ratio between positions is held."""
DEFAULT_EBV = 0.03
_CACHED_ROWS = 32_768
"""The temporary arrays of this many rows stay in the CPU cache."""


@dataclass(frozen=True)
class SkyContext:
    """Each row's estimated W1, Galactic position and E(B−V), with NaN where unknown."""

    magnitude: np.ndarray
    glon: np.ndarray
    glat: np.ndarray
    ebv: np.ndarray


@dataclass(frozen=True)
class PositionPrior:
    """The populations' densities at a position, relative to those that the networks assume.

    Stars follow `star_ratio`, times 1 + a·exp(−r / s) at r degrees from each (l, b, s, a) of `satellites`. Young
    stellar objects follow min(c·E(B−V)^p, m), with (c, p, m) = `yso_terms`.
    """

    star_ratio: StarCounts
    satellites: np.ndarray
    yso_terms: np.ndarray

    def __post_init__(self) -> None:
        check_array(self.satellites, np.float64, None, 4)
        check_array(self.yso_terms, np.float64, 3)
        if (self.satellites[:, 2:] <= 0).any() or (self.yso_terms <= 0).any():
            raise ValueError("a satellite's scale or amplitude, or one of `yso_terms`, is not positive")

    def convert_to_probabilities(self, logits: np.ndarray, context: SkyContext) -> np.ndarray:
        """Add each row's terms to `logits` (populations, rows), and apply the softmax, in place."""
        factor, power, limit = self.yso_terms.tolist()
        for span in split_range(len(context.glon), _CACHED_ROWS):
            magnitude = np.fmax(np.fmin(context.magnitude[span], COUNTS_RANGE[1]), COUNTS_RANGE[0])
            position = context.glon[span], context.glat[span]
            log_star_ratio = self.star_ratio.compute_log_density(magnitude, *position)
            logits[STAR, span] += self.add_satellite_terms(log_star_ratio, *position).astype(np.float32)
            ebv = context.ebv[span].astype(np.float32)
            ebv[np.isnan(ebv)] = DEFAULT_EBV
            logits[YSO, span] += np.minimum(math.log(factor) + power * np.log(ebv.clip(0.003, 1000)), math.log(limit))
        return convert_logits(logits)

    def add_satellite_terms(self, log_density: np.ndarray, glon: np.ndarray, glat: np.ndarray) -> np.ndarray:
        """Add in place, and return `log_density`."""
        _add_satellite_terms(
            log_density, (as_readonly(glon, np.float64), as_readonly(glat, np.float64)), self.satellites
        )
        return log_density


@compile_loop
def _add_satellite_terms(log_star_ratio: np.ndarray, position: tuple, satellites: np.ndarray) -> None:
    glon, glat = position
    for index in range(len(satellites)):
        centre_glon, centre_glat, scale = satellites[index, 0], satellites[index, 1], satellites[index, 2]
        shrink = math.cos(math.radians(centre_glat))
        for i in range(len(glon)):
            east, north = (glon[i] - centre_glon) * shrink, glat[i] - centre_glat
            squared_distance = east * east + north * north
            if squared_distance < 144 * scale * scale:
                log_star_ratio[i] += math.log1p(satellites[index, 3] * math.exp(-math.sqrt(squared_distance) / scale))


@dataclass(frozen=True)
class SkyPosterior:
    """`network` gives the logits of `POPULATIONS` from a recipe's features. `baseline` gives them from only the
    magnitude, the dust and which surveys the table has, so it holds the sky's class fractions for such a row.

    `histograms` are of the simulated sky, and `feature_bounds` enclose every population.
    """

    network: Network
    baseline: Network
    feature_bounds: FeatureBounds
    histograms: TrainingHistograms
    position_prior: PositionPrior
    dust_map: GridMap
    sdss_coverage: GridMap

    def __post_init__(self) -> None:
        input_counts = {self.network.input_count, self.baseline.input_count, self.feature_bounds.input_count}
        if len(input_counts) > 1 or {self.network.output_count, self.baseline.output_count} != {len(POPULATIONS)}:
            raise ValueError("its sky networks have inconsistent sizes")

    @property
    def maps(self) -> dict[str, GridMap]:
        """Keyed by the quantity that each supplies to a table that lacks it."""
        return {"ebv": self.dust_map, "sdss_coverage": self.sdss_coverage}

    def list_unused_features(self) -> list[int]:
        is_unused = self.network.find_unused_features() & self.baseline.find_unused_features()
        return np.setdiff1d(np.flatnonzero(is_unused), self.feature_bounds.pairs).tolist()

    def fold_constants(self, constants: Mapping[int, float]) -> "SkyPosterior":
        """Return the posterior over the other features, given the value of each feature index in `constants`."""
        network, baseline = self.network.fold_constants(constants), self.baseline.fold_constants(constants)
        return replace(
            self, network=network, baseline=baseline, feature_bounds=self.feature_bounds.drop_features(constants)
        )

    def predict_classes(self, features: np.ndarray, context: SkyContext) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities of `CLASSES`, and each subclass's fraction of the star probability."""
        return _merge_subclasses(
            self.position_prior.convert_to_probabilities(self.network.transform(features), context)
        )

    def compute_class_fractions(self, features: np.ndarray, context: SkyContext) -> np.ndarray:
        """Return the sky's fractions of `CLASSES` at each row's magnitude and position."""
        logits = self.baseline.transform(features)
        return _merge_subclasses(self.position_prior.convert_to_probabilities(logits, context))[0]


def _merge_subclasses(populations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    classes, subclasses = populations[: len(CLASSES)], populations[len(CLASSES) :]
    for values in subclasses:
        classes[STAR] += values
    subclasses /= classes[STAR]
    np.minimum(classes[STAR], np.float32(1), out=classes[STAR])
    return classes, subclasses
