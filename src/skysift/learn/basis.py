"""The basis functions of a kernel machine: monomials or Gaussians."""

from dataclasses import dataclass

import numpy as np

from skysift.compiled import compile_loop, compile_subroutine, create_workspace, exp
from skysift.learn.array_checks import as_feature_matrix, check_array

BLOCK_SIZE = 256
"""Rows per block: small enough that all intermediate values stay in the CPU cache."""


@dataclass(frozen=True)
class Basis:
    """Terms of the standardised row z = (x − centre) / scale. Term 0 is the constant 1.

    With `landmarks`, term t + 1 is exp(−γ|z − landmarks[t]|²). Otherwise it is the monomial
    term[parent] · z[feature], with (parent, feature) = monomials[t].
    """

    centre: np.ndarray
    scale: np.ndarray
    monomials: np.ndarray
    landmarks: np.ndarray
    gamma: float

    def __post_init__(self) -> None:
        check_array(self.centre, np.float64, None)
        check_array(self.scale, np.float64, len(self.centre))
        check_array(self.monomials, np.int64, None, 2)
        check_array(self.landmarks, np.float64, None, len(self.centre))
        parent, feature = self.monomials.T
        in_range = (parent >= 0) & (parent <= np.arange(len(parent))) & (feature >= 0)
        if not (in_range & (feature < len(self.centre))).all() or (len(parent) and len(self.landmarks)):
            raise ValueError("`monomials` has an index out of range, or is combined with `landmarks`")

    @property
    def term_count(self) -> int:
        return 1 + len(self.monomials) + len(self.landmarks)

    def compute_weighted_sums(self, weights: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Multiply `weights` (sums, terms) by the terms of `features` (features, rows), giving (sums, rows)."""
        features = as_feature_matrix(features, len(self.centre), np.float64)
        sums = np.empty((len(weights), features.shape[1]))
        block_sums = create_workspace(len(weights), BLOCK_SIZE)
        _fill_weighted_sums(features, self.create_kernel_arguments(), np.ascontiguousarray(weights), block_sums, sums)
        return sums

    def create_kernel_arguments(self) -> tuple:
        """Return the `basis` argument of `compute_block_sums`, which includes one thread's workspace."""
        workspace = create_workspace(len(self.centre) + len(self.monomials) + 2, BLOCK_SIZE)
        return self.centre, self.scale, self.monomials, self.landmarks, float(self.gamma), workspace


@compile_subroutine
def compute_block_sums(features: np.ndarray, start: int, basis: tuple, weights: np.ndarray, sums: np.ndarray) -> int:
    """Fill `sums` for the block of rows at `start`, and return the block's row count."""
    centre, scale, monomials, landmarks, gamma, workspace = basis
    row_count = min(BLOCK_SIZE, features.shape[1] - start)
    feature_count = len(centre)
    for j in range(feature_count):
        source, z, shift, inverse_scale = features[j, start:], workspace[j], centre[j], 1 / scale[j]
        for i in range(row_count):
            z[i] = (source[i] - shift) * inverse_scale
    for t in range(weights.shape[1]):
        term = workspace[feature_count + min(t, len(monomials) + 1)]
        if t == 0:
            for i in range(row_count):
                term[i] = 1.0
        elif len(monomials):
            parent, z = workspace[feature_count + monomials[t - 1, 0]], workspace[monomials[t - 1, 1]]
            for i in range(row_count):
                term[i] = parent[i] * z[i]
        else:
            z, landmark = workspace[0], landmarks[t - 1, 0]
            for i in range(row_count):
                term[i] = (z[i] - landmark) * (z[i] - landmark)
            for j in range(1, feature_count):
                z, landmark = workspace[j], landmarks[t - 1, j]
                for i in range(row_count):
                    term[i] += (z[i] - landmark) * (z[i] - landmark)
            for i in range(row_count):
                term[i] = exp(-gamma * term[i])
        for s in range(len(weights)):
            total, weight = sums[s], weights[s, t]
            if t == 0:
                for i in range(row_count):
                    total[i] = weight
            elif weight != 0:
                for i in range(row_count):
                    total[i] += weight * term[i]
    return row_count


@compile_loop
def _fill_weighted_sums(
    features: np.ndarray, basis: tuple, weights: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> None:
    for start in range(0, features.shape[1], BLOCK_SIZE):
        row_count = compute_block_sums(features, start, basis, weights, sums)
        for s in range(len(weights)):
            target, total = out[s, start:], sums[s]
            for i in range(row_count):
                target[i] = total[i]
