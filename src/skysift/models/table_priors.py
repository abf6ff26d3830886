"""Estimates the class fractions of a table for `--priors table`, and checks that they can explain it."""

from dataclasses import dataclass

import numpy as np

from skysift.errors import SkysiftError
from skysift.learn.histograms import TrainingHistograms, find_bins
from skysift.learn.priors import compute_colour_misfit, compute_log_ratios, estimate_class_fractions
from skysift.models.model import Model, Prior

_MIN_SAMPLE_ROWS = 50
_MAX_MISSING_FRACTION = 0.05
_MAX_SKY_MISSING_FRACTION = 0.2
"""The simulated sky mixes surveys of several depths, so its colours fit any one table less closely."""
_MIN_SPECTROSCOPIC_FRACTION = 0.97
_SUGGESTION = "Use --priors sky, or give the class fractions of the population before any cut."


@dataclass(frozen=True)
class PriorSample:
    """Classified rows, along the last axis, with the recipe's magnitude and colours.

    `training` holds the probabilities under the training priors, with NaN outside the training set's range. For a model
    with a sky posterior, `sky` holds those under the sky's class fractions, which are `sky_fractions`.
    """

    training: np.ndarray
    sky: np.ndarray
    sky_fractions: np.ndarray
    keeps_sky_priors: np.ndarray
    magnitude: np.ndarray
    colours: np.ndarray

    def take_rows(self, mask: np.ndarray) -> "PriorSample":
        return PriorSample(*(values[..., mask] for values in vars(self).values()))


@dataclass(frozen=True)
class TableEstimate:
    """`prior` corrects the probabilities of the prior kind `base`. `fractions` are averaged over the rows."""

    base: str
    prior: Prior | None
    fractions: np.ndarray


@dataclass(frozen=True)
class _Fit:
    """`missing_fractions` and `distances` have a value for each colour: see `compute_colour_misfit`."""

    prior: Prior
    fractions: np.ndarray
    missing_fractions: np.ndarray
    distances: np.ndarray


def estimate_table_priors(model: Model, table_name: str, sample: PriorSample) -> TableEstimate:
    """A sky posterior serves unless the table is more like the spectroscopic sample, whose selection it lacks."""
    if not model.recipe.colours:
        raise SkysiftError(f"--priors table needs `colours` in the recipe, to validate its estimate. {_SUGGESTION}")
    if (row_count := len(sample.magnitude)) < _MIN_SAMPLE_ROWS:
        requirement = f"--priors table needs {_MIN_SAMPLE_ROWS}"
        raise SkysiftError(f"{table_name} has {row_count} rows to classify, and {requirement}. {_SUGGESTION}")
    if not model.sky_posterior:
        fit = _fit_training_classes(model, sample)
        _check_fit(fit, _MAX_MISSING_FRACTION, model, table_name)
        return TableEstimate("training", fit.prior, fit.fractions)

    estimated = sample.take_rows(~sample.keeps_sky_priors)
    if len(estimated.magnitude) < _MIN_SAMPLE_ROWS:
        return TableEstimate("sky", None, sample.sky.mean(axis=1, dtype=float))
    histograms = model.sky_posterior.histograms
    equal_fractions = np.full(histograms.counts.shape, 1 / len(histograms.counts))
    likelihoods = estimated.sky / estimated.sky_fractions
    fit = _fit_classes(
        likelihoods / likelihoods.sum(axis=0), estimated, histograms, equal_fractions, estimated.sky_fractions
    )
    is_in_range = np.isfinite(sample.training[0])
    if (is_in_range & ~sample.keeps_sky_priors).mean() >= _MIN_SPECTROSCOPIC_FRACTION:
        other = _fit_training_classes(model, sample.take_rows(is_in_range))
        if other.distances.max() < fit.distances.max() and other.missing_fractions.max() <= _MAX_MISSING_FRACTION:
            return TableEstimate("training", other.prior, other.fractions)
    _check_fit(fit, _MAX_SKY_MISSING_FRACTION, model, table_name)
    counts = fit.fractions * len(estimated.magnitude) + sample.sky[:, sample.keeps_sky_priors].sum(axis=1, dtype=float)
    return TableEstimate("table", fit.prior, counts / counts.sum())


def _fit_training_classes(model: Model, sample: PriorSample) -> _Fit:
    base_fractions = model.histograms.compute_class_fractions(model.pipeline.class_fractions)
    return _fit_classes(sample.training, sample, model.histograms, base_fractions, None)


def _fit_classes(
    probabilities: np.ndarray,
    sample: PriorSample,
    histograms: TrainingHistograms,
    base_fractions: np.ndarray,
    sky_fractions: np.ndarray | None,
) -> _Fit:
    magnitude, centres = sample.magnitude, histograms.magnitude_centres
    fractions = estimate_class_fractions(
        probabilities.astype(float), magnitude, histograms, base_fractions, sky_fractions
    )
    misfits = [
        compute_colour_misfit(colour, magnitude, fractions, histograms, i) for i, colour in enumerate(sample.colours)
    ]
    prior = Prior(compute_log_ratios(fractions, base_fractions, centres[0], centres[-1]))
    return _Fit(
        prior, fractions[:, find_bins(magnitude, histograms.magnitude_edges)].mean(axis=1), *np.transpose(misfits)
    )


def _check_fit(fit: _Fit, max_missing_fraction: float, model: Model, table_name: str) -> None:
    for name, missing in zip(model.recipe.colours, fit.missing_fractions, strict=True):
        if missing > max_missing_fraction:
            raise SkysiftError(
                f"No mix of the classes explains {table_name}: the best fit predicts {missing:.0%} of its sources at "
                f"values of {name} where the table has almost none. It appears to be cut by colour, which "
                f"strongly biases --priors table. {_SUGGESTION}"
            )
