"""What the page of a probabilistic match shows."""

from dataclasses import dataclass

import numpy as np

from skysift.sky.counterparts import Candidates, MatchModel, compute_posterior


@dataclass(frozen=True)
class MatchDiagnostics:
    """`separations` and `probabilities` (p_any × p_i) are by candidate, and `best_probabilities` by source."""

    radius_arcsec: float
    source_count: int
    separations: np.ndarray
    probabilities: np.ndarray
    best_probabilities: np.ndarray


def compute_match_diagnostics(model: MatchModel, sample: Candidates) -> MatchDiagnostics:
    probabilities, best = compute_posterior(model, sample).probabilities, np.zeros(len(sample.densities))
    np.maximum.at(best, sample.sources, probabilities)
    return MatchDiagnostics(model.radius, len(best), np.hypot(*sample.offsets), probabilities, best[best > 0])
