"""A fitted SVM: one decision function and one sigmoid for each pair of classes."""

import math
from dataclasses import dataclass

import numpy as np

from skysift.compiled import clamp, compile_loop, compile_subroutine, create_workspace, exp
from skysift.learn.array_checks import as_feature_matrix, check_array
from skysift.learn.basis import BLOCK_SIZE, Basis, compute_block_sums


@dataclass(frozen=True)
class Svm:
    """Pairs are ordered (0, 1), (0, 2), …, (1, 2), …; a positive decision value favours the pair's first class.

    P(first | first or second) = 1 / (1 + exp(A·f + B)), with (A, B) = sigmoids[pair].
    """

    basis: Basis
    weights: np.ndarray
    sigmoids: np.ndarray
    residual: float

    def __post_init__(self) -> None:
        check_array(self.weights, np.float64, None, self.basis.term_count)
        check_array(self.sigmoids, np.float64, len(self.weights), 2)
        if self.output_count < 2 or math.comb(self.output_count, 2) != len(self.weights):
            raise ValueError(f"`weights` has {len(self.weights)} rows, but needs one for each pair of classes")

    @property
    def input_count(self) -> int:
        return len(self.basis.centre)

    @property
    def output_count(self) -> int:
        return (1 + math.isqrt(1 + 8 * len(self.weights))) // 2

    def compute_decisions(self, features: np.ndarray) -> np.ndarray:
        """Return the decision values, (pairs, rows)."""
        return self.basis.compute_weighted_sums(self.weights, features)

    def predict_probabilities(self, features: np.ndarray) -> np.ndarray:
        """Return the class probabilities, (classes, rows)."""
        features = as_feature_matrix(features, self.input_count, np.float64)
        out = np.empty((self.output_count, features.shape[1]), np.float32)
        logit_weights = self.weights * self.sigmoids[:, :1]
        logit_weights[:, 0] += self.sigmoids[:, 1]
        buffers = create_workspace(len(logit_weights), BLOCK_SIZE), create_workspace(len(out), len(out) + 1, BLOCK_SIZE)
        _fill_probabilities(features, self.basis.create_kernel_arguments(), logit_weights, buffers, out)
        return out


@compile_loop
def _fill_probabilities(
    features: np.ndarray, basis: tuple, logit_weights: np.ndarray, buffers: tuple, out: np.ndarray
) -> None:
    class_count, (pairwise, system) = len(out), buffers
    for start in range(0, features.shape[1], BLOCK_SIZE):
        row_count = compute_block_sums(features, start, basis, logit_weights, pairwise)
        for pair in range(len(pairwise)):
            r = pairwise[pair]
            for i in range(row_count):
                r[i] = clamp(1 / (1 + exp(r[i])), 1e-7, 1 - 1e-7)
        _solve_pairwise_coupling(pairwise, row_count, system)
        total = pairwise[0]
        for i in range(row_count):
            total[i] = 0.0
        for c in range(class_count):
            p = system[c, class_count]
            for i in range(row_count):
                p[i] = p[i] if p[i] > 1e-12 else 1e-12
                total[i] += p[i]
        for c in range(class_count):
            target, p = out[c, start:], system[c, class_count]
            for i in range(row_count):
                target[i] = p[i] / total[i]


@compile_subroutine
def _solve_pairwise_coupling(pairwise: np.ndarray, row_count: int, system: np.ndarray) -> None:
    """Pairwise coupling by the second method of Wu, Lin & Weng (2004), solved exactly.

    The p that minimises pᵀQp with Σp = 1 is proportional to the solution of (Q + 11ᵀ)p = 1. That matrix
    is positive definite, so elimination needs no pivoting. The solution is written to `system[:, -1]`.
    """
    class_count = len(system)
    for a in range(class_count):
        for b in range(a, class_count + 1):
            for i in range(row_count):
                system[a, b, i] = 1.0
    pair = 0
    for a in range(class_count):
        for b in range(a + 1, class_count):
            r, q_aa, q_bb, q_ab = pairwise[pair], system[a, a], system[b, b], system[a, b]
            for i in range(row_count):
                q_aa[i] += (1 - r[i]) * (1 - r[i])
            for i in range(row_count):
                q_bb[i] += r[i] * r[i]
            for i in range(row_count):
                q_ab[i] -= r[i] * (1 - r[i])
            pair += 1
    for a in range(class_count):
        pivot = system[a, a]
        for i in range(row_count):
            pivot[i] = 1 / pivot[i]
        for b in range(a + 1, class_count):
            coefficient = system[a, b]
            for c in range(b, class_count + 1):
                target, pivot_row = system[b, c], system[a, c]
                for i in range(row_count):
                    target[i] -= coefficient[i] * pivot[i] * pivot_row[i]
    for a in range(class_count - 1, -1, -1):
        p, pivot = system[a, class_count], system[a, a]
        for b in range(a + 1, class_count):
            coefficient, solved = system[a, b], system[b, class_count]
            for i in range(row_count):
                p[i] -= coefficient[i] * solved[i]
        for i in range(row_count):
            p[i] *= pivot[i]
