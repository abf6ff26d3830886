"""Scores of photometric redshifts against spectroscopic ones."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

OUTLIER_THRESHOLD = 0.15
INTERVAL_LEVELS = (0.16, 0.84)
_PIT_BIN_COUNT = 20


@dataclass(frozen=True)
class RedshiftScores:
    """With e = (z_phot − z_spec) / (1 + z_spec), `bias` is the median of e, `nmad` is 1.4826 times its median
    absolute deviation, and `outlier_fraction` is the fraction with |e| > 0.15. `coverage` is the fraction inside the
    68% interval.

    The PIT is each source's cumulative probability at z_spec. `pit_distance` is its Kolmogorov–Smirnov distance from
    a uniform distribution. It, `pit_histogram` and `cde_loss` are None without the whole distributions.
    """

    rows: int
    bias: float
    nmad: float
    outlier_fraction: float
    coverage: float | None = None
    pit_distance: float | None = None
    cde_loss: float | None = None
    pit_histogram: list[int] | None = None


def evaluate_predictions(z_spec: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """`predictions` (columns, rows) holds z_phot, the interval's ends, the odds, and any evenly spaced quantiles.

    Return the first four, then each row's PIT and its term of the CDE loss (Izbicki & Lee 2017). Those are NaN without
    quantiles, between which the density is taken to be constant.
    """
    quantiles = predictions[4:]
    pit, loss = np.full((2, len(z_spec)), 0 if len(quantiles) else np.nan)
    for low, high in pairwise(quantiles):
        widths, step = np.maximum(high - low, 1e-5, dtype=float), 1 / (len(quantiles) - 1)
        pit = pit + step * ((z_spec - low) / widths).clip(0, 1)
        loss = loss + step / widths * (step - 2 * ((low <= z_spec) & (z_spec < high)))
    return np.vstack([predictions[:4], pit.clip(0, 1), loss], dtype=np.float32)


def compute_redshift_scores(z_spec: np.ndarray, evaluated: np.ndarray) -> RedshiftScores:
    """`evaluated` is from `evaluate_predictions`."""
    z_phot, lower, upper, _, pit, loss = evaluated
    errors = (z_phot.astype(float) - z_spec) / (1 + z_spec)
    bias, outlier_fraction = float(np.median(errors)), float(np.mean(np.abs(errors) > OUTLIER_THRESHOLD))
    nmad = float(1.4826 * np.median(np.abs(errors - bias)))
    coverage = float(np.mean((lower <= z_spec) & (z_spec <= upper))) if np.isfinite(lower + upper).all() else None
    if np.isnan(pit).any():
        return RedshiftScores(len(errors), bias, nmad, outlier_fraction, coverage)
    distance = float(np.abs(np.sort(pit) - (np.arange(len(pit)) + 0.5) / len(pit)).max() + 0.5 / len(pit))
    histogram, cde_loss = np.histogram(pit, _PIT_BIN_COUNT, (0, 1))[0].tolist(), float(loss.mean(dtype=float))
    return RedshiftScores(len(errors), bias, nmad, outlier_fraction, coverage, distance, cde_loss, histogram)
