"""Updates a network's weights by back-propagation and Adam."""

import numpy as np

from skysift.compiled import compile_kernel, tanh
from skysift.errors import SkysiftError
from skysift.learn.matmul import compute_matmul, create_padded_zeros
from skysift.learn.mixture_density import compute_mixture_gradient
from skysift.learn.network import BATCH_SIZE, SILU, TANH, apply_softmax, run_forward_pass

SQUARED_ERROR, CROSS_ENTROPY = 0, -1


def train_network(
    layers: tuple, dataset: tuple, steps: int, rate: float, decay: float, loss: int, rng: np.random.Generator
) -> None:
    """Update the weights in place by Adam with decoupled weight decay, a short warm-up and cosine annealing to zero.

    `dataset` holds the inputs (rows, inputs), the targets (rows, values) and the row weights. A positive `loss` is
    the head count of a mixture-density network.
    """
    inputs, targets, row_weights = dataset
    progress = (np.arange(steps) + 0.5) / steps
    rates = (rate * np.minimum(progress / 0.03, 1) * (1 + np.cos(np.pi * progress)) / 2).astype(np.float32)
    batches = rng.integers(0, len(inputs), (steps, BATCH_SIZE), np.int32)
    dataset = inputs, targets, (row_weights / row_weights.mean()).astype(np.float32)
    _run_adam(layers, dataset, batches, rates, np.float32(decay), loss)
    if not np.isfinite(layers[2]).all():
        raise SkysiftError("the network did not converge. Remove rows with extreme values.")


@compile_kernel
def _run_adam(layers: tuple, dataset: tuple, batches: np.ndarray, rates: np.ndarray, decay: float, loss: int) -> None:
    sizes, _, weights = layers
    inputs, targets, row_weights = dataset
    f32 = np.float32
    values = create_padded_zeros(sizes.sum(), BATCH_SIZE)
    preactivations, errors = create_padded_zeros(len(values), BATCH_SIZE), create_padded_zeros(len(values), BATCH_SIZE)
    gradient, moment1, moment2 = np.zeros(len(weights), f32), np.zeros(len(weights), f32), np.zeros(len(weights), f32)
    workspace = np.empty((2, BATCH_SIZE), f32)
    batch_targets, batch_weights = np.empty((targets.shape[1], BATCH_SIZE), f32), np.empty(BATCH_SIZE, f32)
    output_row = len(values) - sizes[-1]
    for step in range(len(batches)):
        batch, rate = batches[step], rates[step]
        for i in range(BATCH_SIZE):
            for j in range(sizes[0]):
                values[j, i] = inputs[batch[i], j]
            for j in range(len(batch_targets)):
                batch_targets[j, i] = targets[batch[i], j]
            batch_weights[i] = row_weights[batch[i]]
        run_forward_pass(layers, values, preactivations)
        if loss > 0:
            compute_mixture_gradient(values[output_row:], batch_targets, loss, errors[output_row:])
        else:
            if loss == CROSS_ENTROPY:
                apply_softmax(values[output_row:], workspace)
            # Squared error on a linear output and cross-entropy on a softmax have the same gradient.
            for c in range(sizes[-1]):
                for i in range(BATCH_SIZE):
                    errors[output_row + c, i] = values[output_row + c, i] - batch_targets[c, i]
        for c in range(output_row, len(errors)):
            for i in range(BATCH_SIZE):
                errors[c, i] *= batch_weights[i]
        run_backward_pass(layers, values, preactivations, errors, gradient)
        corrected_rate = f32(rate * np.sqrt(1 - 0.99 ** (step + 1.0)) / (1 - 0.9 ** (step + 1.0)))
        for k in range(len(weights)):
            # The offset keeps the moments of an unused weight out of the slow denormal range.
            g = gradient[k] + f32(1e-15)
            moment1[k] += f32(0.1) * (g - moment1[k])
            moment2[k] += f32(0.01) * (g * g - moment2[k])
            decayed = weights[k] * (f32(1) - rate * decay)
            weights[k] = decayed - corrected_rate * moment1[k] / (np.sqrt(moment2[k]) + f32(1e-7))


@compile_kernel
def run_backward_pass(
    layers: tuple, values: np.ndarray, preactivations: np.ndarray, errors: np.ndarray, gradient: np.ndarray
) -> None:
    """Fill `gradient` from the last layer's `errors`."""
    sizes, activations, weights = layers
    one, half = np.float32(1), np.float32(0.5)
    transposed = create_padded_zeros(BATCH_SIZE, sizes[:-1].max() + 1)
    layer_gradient = create_padded_zeros(sizes[1:].max(), sizes[:-1].max() + 1)
    row, offset = len(values), len(weights)
    for layer in range(len(activations) - 1, -1, -1):
        fan_in, fan_out = sizes[layer], sizes[layer + 1]
        row -= fan_out
        for unit in range(row, row + fan_out):
            error, value, preactivation = errors[unit], values[unit], preactivations[unit]
            if activations[layer] == TANH:
                for i in range(len(error)):
                    error[i] *= one - value[i] * value[i]
            elif activations[layer] == SILU:
                for i in range(len(error)):
                    sigmoid = half * (one + tanh(half * preactivation[i]))
                    error[i] *= sigmoid + value[i] * (one - sigmoid)
        layer_errors, layer_inputs = errors[row : row + fan_out], values[row - fan_in : row]
        # A bias is the weight of an input that is always 1.
        for i in range(BATCH_SIZE):
            for j in range(fan_in):
                transposed[i, j] = layer_inputs[j, i]
            transposed[i, fan_in] = one
        compute_matmul(layer_errors, transposed, layer_gradient, fan_in + 1)
        offset -= (fan_in + 1) * fan_out
        span = slice(offset, offset + fan_in * fan_out)
        matrix_gradient, bias_gradient = gradient[span].reshape(fan_out, fan_in), gradient[span.stop :]
        for unit in range(fan_out):
            for j in range(fan_in):
                matrix_gradient[unit, j] = layer_gradient[unit, j]
            bias_gradient[unit] = layer_gradient[unit, fan_in]
        if layer:
            compute_matmul(weights[span].reshape(fan_out, fan_in).T, layer_errors, errors[row - fan_in :], BATCH_SIZE)
