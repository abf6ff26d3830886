"""A small dense network: the autoencoder's encoder, a PCA projection, or a classifier."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from skysift.compiled import clamp, compile_loop, compile_subroutine, exp32, tanh
from skysift.learn.array_checks import as_feature_matrix, check_array
from skysift.learn.matmul import TILE_WIDTH, compute_matmul, create_padded_zeros, view_as_matrix

LINEAR, TANH, SILU = 0, 1, 2
BATCH_SIZE = 4 * TILE_WIDTH
"""Rows per forward pass, in training and in prediction."""
_SOFTMAX_BLOCK_SIZE = 1024


@dataclass(frozen=True)
class Network:
    """The first layer's inputs are z / √(1 + squash·z²) for z = (x − centre) / scale, or 0 for a missing value,
    followed by a missing-value indicator for each feature index in `gaps`.

    Layer n maps sizes[n] values to sizes[n + 1]. `weights` concatenates each layer's matrix and biases.
    """

    centre: np.ndarray
    scale: np.ndarray
    squash: float
    gaps: np.ndarray
    sizes: np.ndarray
    activations: np.ndarray
    weights: np.ndarray

    def __post_init__(self) -> None:
        check_array(self.centre, np.float32, None)
        check_array(self.scale, np.float32, self.input_count)
        check_array(self.gaps, np.int64, None)
        check_array(self.activations, np.int64, None)
        check_array(self.sizes, np.int64, len(self.activations) + 1)
        in_range = ((self.gaps >= 0) & (self.gaps < self.input_count)).all()
        if not in_range or not ((self.sizes > 0) & (self.sizes < 10_000)).all():
            raise ValueError("an index in `gaps` or a layer size in `sizes` is out of range")
        if self.sizes[0] != self.input_count + len(self.gaps):
            raise ValueError(f"`sizes[0]` is {self.sizes[0]}, but must be {self.input_count + len(self.gaps)}")
        check_array(self.weights, np.float32, count_weights(self.sizes))

    @property
    def input_count(self) -> int:
        return len(self.centre)

    @property
    def output_count(self) -> int:
        return int(self.sizes[-1])

    @property
    def scaling(self) -> tuple:
        return self.centre, self.scale, np.float32(self.squash), self.gaps

    @property
    def layers(self) -> tuple:
        return self.sizes, self.activations, self.weights

    def find_unused_features(self) -> np.ndarray:
        """Return a mask of the features whose value and missing-value indicator have no weight."""
        matrix = self.weights[: self.sizes[0] * self.sizes[1]].reshape(self.sizes[1], -1)
        feature_indices = np.append(np.arange(self.input_count), self.gaps)
        return np.bincount(feature_indices, np.count_nonzero(matrix, axis=0)) == 0

    def fold_constants(self, constants: Mapping[int, float]) -> "Network":
        """Return the network over the other features, given the value of each feature index in `constants`."""
        is_variable = ~np.isin(np.arange(self.input_count), list(constants))
        row = np.array([[constants.get(index, 0)] for index in range(self.input_count)], np.float32)
        is_kept = np.append(is_variable, is_variable[self.gaps])
        matrix, other_weights = np.split(self.weights.copy(), [self.sizes[0] * self.sizes[1]])
        matrix = matrix.reshape(self.sizes[1], -1)
        biases = other_weights[: len(matrix)]
        constant_layer = replace(
            self, sizes=self.sizes[:2], activations=np.array([LINEAR]), weights=np.append(matrix * ~is_kept, biases)
        )
        biases[:] = constant_layer.transform(row)[:, 0]
        return replace(
            self,
            centre=self.centre[is_variable],
            scale=self.scale[is_variable],
            gaps=(np.cumsum(is_variable) - 1)[self.gaps[is_variable[self.gaps]]],
            sizes=np.append(is_kept.sum(), self.sizes[1:]),
            weights=np.append(matrix[:, is_kept], other_weights),
        )

    def transform(self, features: np.ndarray) -> np.ndarray:
        """Return the last layer's activations, (outputs, rows)."""
        features = as_feature_matrix(features, self.input_count, np.float32)
        out = np.empty((self.output_count, features.shape[1]), np.float32)
        values = create_padded_zeros.py_func(self.sizes.sum(), BATCH_SIZE)
        _run_batches(features, self.scaling, self.layers, values, out)
        return out

    def predict_probabilities(self, features: np.ndarray) -> np.ndarray:
        """Return the softmax of the last layer, (classes, rows)."""
        return convert_logits(self.transform(features))


def count_weights(sizes: np.ndarray) -> int:
    return int(((sizes[:-1] + 1) * sizes[1:]).sum())


@compile_subroutine
def prepare_inputs(features: np.ndarray, start: int, row_count: int, scaling: tuple, out: np.ndarray) -> None:
    """Write the first layer's inputs for `row_count` rows from `start`. `scaling` is `Network.scaling`."""
    centre, scale, squash, nullable_indices = scaling
    one, zero, max_z = np.float32(1), np.float32(0), np.float32(1e6)
    for j in range(len(centre)):
        source, target, shift, inverse_scale = features[j, start:], out[j], centre[j], one / scale[j]
        for i in range(row_count):
            z = clamp((source[i] - shift) * inverse_scale, -max_z, max_z)
            z = z / np.sqrt(one + squash * z * z)
            target[i] = z if source[i] == source[i] else zero
    for g in range(len(nullable_indices)):
        source, target = features[nullable_indices[g], start:], out[len(centre) + g]
        for i in range(row_count):
            target[i] = one if source[i] != source[i] else zero


@compile_subroutine
def run_forward_pass(layers: tuple, values: np.ndarray, preactivations: np.ndarray) -> None:
    """Fill `values` (Σ sizes, BATCH_SIZE) from its first layer, and `preactivations` unless it is empty."""
    sizes, activations, weights = layers
    one, half = np.float32(1), np.float32(0.5)
    row = offset = 0
    for layer in range(len(activations)):
        fan_in, fan_out = sizes[layer], sizes[layer + 1]
        matrix = view_as_matrix(weights[offset:], fan_out, fan_in)
        compute_matmul(matrix, values[row : row + fan_in], values[row + fan_in :], BATCH_SIZE)
        row += fan_in
        offset += fan_in * fan_out
        for unit in range(row, row + fan_out):
            bias = weights[offset + unit - row]
            if len(preactivations):
                for i in range(BATCH_SIZE):
                    preactivations[unit, i] = values[unit, i] + bias
            if activations[layer] == TANH:
                for i in range(BATCH_SIZE):
                    values[unit, i] = tanh(values[unit, i] + bias)
            elif activations[layer] == SILU:
                for i in range(BATCH_SIZE):
                    x = half * (values[unit, i] + bias)
                    values[unit, i] = x * (one + tanh(x))
            else:
                for i in range(BATCH_SIZE):
                    values[unit, i] += bias
        offset += fan_out


@compile_loop
def apply_softmax(logits: np.ndarray, workspace: np.ndarray) -> None:
    """Convert `logits` (classes, rows) to probabilities in place, in blocks as wide as `workspace` (2, block rows)."""
    for start in range(0, logits.shape[1], workspace.shape[1]):
        maximum, total = workspace[0, : logits.shape[1] - start], workspace[1]
        for i in range(len(maximum)):
            maximum[i], total[i] = -np.inf, 0
        for c in range(len(logits)):
            row = logits[c, start:]
            for i in range(len(maximum)):
                maximum[i] = row[i] if row[i] > maximum[i] else maximum[i]
        for c in range(len(logits)):
            row = logits[c, start:]
            for i in range(len(maximum)):
                row[i] = exp32(row[i] - maximum[i]) + np.float32(1e-12)
                total[i] += row[i]
        for c in range(len(logits)):
            row = logits[c, start:]
            for i in range(len(maximum)):
                row[i] /= total[i]


def convert_logits(logits: np.ndarray) -> np.ndarray:
    """Apply the softmax to `logits` (classes, rows) in place, and return them."""
    apply_softmax(logits, np.empty((2, _SOFTMAX_BLOCK_SIZE), np.float32))
    return logits


@compile_loop
def _run_batches(features: np.ndarray, scaling: tuple, layers: tuple, values: np.ndarray, out: np.ndarray) -> None:
    last_layer = values[len(values) - len(out) :]
    for start in range(0, features.shape[1], BATCH_SIZE):
        row_count = min(BATCH_SIZE, features.shape[1] - start)
        prepare_inputs(features, start, row_count, scaling, values)
        run_forward_pass(layers, values, values[:0])
        for c in range(len(out)):
            target, source = out[c, start:], last_layer[c]
            for i in range(row_count):
                target[i] = source[i]
