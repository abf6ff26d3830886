"""Photometric redshifts: a distribution of ln(1 + z) for each extragalactic class, weighted by its probability."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from skysift.compiled import compile_kernel, exp
from skysift.learn.array_checks import check_array
from skysift.learn.metrics import find_predicted_classes
from skysift.learn.mixture_density import summarise_mixtures
from skysift.learn.network import Network
from skysift.learn.redshift_metrics import INTERVAL_LEVELS, OUTLIER_THRESHOLD
from skysift.threads import split_range

_SMOOTHING = 0.02
"""The logistic scale, in ln(1 + z), with which a distribution is smoothed before its peak is found."""
_END_PROBABILITY = 1e-3
"""The quantiles at the levels 0 and 1 exclude this much of each tail, since the distributions are unbounded."""
_BLOCK_SIZE = 12_288


@dataclass(frozen=True)
class RedshiftModel:
    """`network` has a head for each of `class_indices`. A shipped model has `sky_network` too, whose distributions
    hold for uncut catalogues instead of spectroscopic targets."""

    class_indices: np.ndarray
    network: Network
    sky_network: Network | None = None

    def __post_init__(self) -> None:
        check_array(self.class_indices, np.int64, None)
        networks = [self.network, self.sky_network or self.network]
        if not len(self.class_indices) or any(item.output_count % (3 * len(self.class_indices)) for item in networks):
            raise ValueError("its redshift networks do not match their classes")
        if networks[0].input_count != networks[1].input_count:
            raise ValueError("its redshift networks have different inputs")

    def select_network(self, prior_kind: str) -> "RedshiftModel":
        network = self.network if prior_kind == "training" else self.sky_network or self.network
        return RedshiftModel(self.class_indices, network)

    def fold_constants(self, constants: Mapping[int, float]) -> "RedshiftModel":
        return replace(self, network=self.network.fold_constants(constants), sky_network=None)

    def predict(
        self, features: np.ndarray, probabilities: np.ndarray, is_classified: np.ndarray, quantile_count: int = 0
    ) -> np.ndarray:
        """Return the values of `list_redshift_columns` as (columns, rows), which are NaN unless the row's likeliest
        class has a head."""
        has_head = np.isin(np.arange(len(probabilities)), self.class_indices)
        mask = is_classified & has_head[find_predicted_classes(probabilities)]
        levels = np.linspace(0, 1, quantile_count).clip(_END_PROBABILITY, 1 - _END_PROBABILITY)
        levels, window = np.append(INTERVAL_LEVELS, levels), np.log1p([-OUTLIER_THRESHOLD, OUTLIER_THRESHOLD])
        out = np.full((2 + len(levels), len(mask)), np.nan, np.float32)
        # A block's outputs stay in the processor's cache.
        for block in split_range(len(mask), _BLOCK_SIZE):
            indices = np.flatnonzero(mask[block])
            weights = probabilities[self.class_indices, block].take(indices, axis=1) + np.float32(1e-30)
            outputs = self.network.transform(features[:, block].take(indices, axis=1))
            summary = summarise_mixtures(outputs, weights / weights.sum(axis=0), levels, _SMOOTHING, tuple(window))
            quantiles = _convert_to_redshift(summary.quantiles)
            columns = _convert_to_redshift(summary.peaks), *quantiles[:2], summary.odds, *quantiles[2:]
            for target, values in zip(out[:, block], columns, strict=True):
                target[indices] = values
        return out


@compile_kernel
def _convert_to_redshift(values: np.ndarray) -> np.ndarray:
    """NumPy's `expm1` may round differently at the end of an array."""
    flat = values.reshape(-1)
    for i in range(len(flat)):
        flat[i] = exp(flat[i]) - 1
    return values
