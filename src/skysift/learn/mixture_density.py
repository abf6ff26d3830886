"""Mixture-density networks (Bishop 1994): for each row, a mixture of logistic distributions of one variable.

The network has a head for each group of rows, such as a class. Its outputs are ordered (heads, 3, components): the
components' logits, centres and log scales. A row's distribution is the sum of its heads, with given weights.
"""

from dataclasses import dataclass, replace

import numpy as np

from skysift.compiled import as_readonly, clamp, compile_inline, compile_kernel, exp, tanh
from skysift.learn.network import BATCH_SIZE, Network, apply_softmax

MAX_VALUE = 2.2
"""The variable lies between 0 and this. Probability beyond either end is placed at that end."""
CENTRE_UNIT = 0.2
MIN_SCALE = 0.002
_OUTLIER_DENSITY = 1e-3
"""Added to the density in the loss, so that a wrong target does not pull the mixture."""
_BISECTION_COUNT = 9
_ASCENT_COUNT = 4


@dataclass(frozen=True)
class MixtureSummary:
    """`peaks` and `odds` have one value per row, and `quantiles` has the shape (levels, rows)."""

    peaks: np.ndarray
    odds: np.ndarray
    quantiles: np.ndarray


def summarise_mixtures(
    outputs: np.ndarray, head_weights: np.ndarray, levels: np.ndarray, smoothing: float, window: tuple[float, float]
) -> MixtureSummary:
    """Summarise a network's `outputs`, with the heads weighted by `head_weights` (heads, rows).

    The peak is the highest after `smoothing` is added in quadrature to each scale. The odds are the probability
    between the two offsets in `window` from the peak.
    """
    out = np.empty((2 + len(levels), outputs.shape[1]), np.float32)
    settings = as_readonly(levels, np.float32), np.float32(smoothing), np.float32(window[0]), np.float32(window[1])
    _summarise_batches(as_readonly(outputs, np.float32), as_readonly(head_weights, np.float32), settings, out)
    return MixtureSummary(out[0], out[1], out[2:])


def draw_samples(
    outputs: np.ndarray, heads: np.ndarray, head_count: int, sample_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return values (samples, rows) from the mixture of each row's head, stratified by component."""
    logits, centres, log_scales = outputs.reshape(head_count, 3, -1, len(heads))[
        heads, ..., np.arange(len(heads))
    ].T.swapaxes(0, 1)
    cumulative = np.exp(logits - logits.max(axis=0)).cumsum(axis=0)
    samples = np.empty((sample_count, len(heads)), np.float32)
    for index, values in enumerate(samples):
        thresholds = cumulative[-1] * (index + rng.random(len(heads))) / sample_count
        components = (cumulative[:-1] < thresholds).sum(axis=0), np.arange(len(heads))
        scales = MIN_SCALE + np.exp(log_scales[components].clip(max=1))
        values[:] = CENTRE_UNIT * centres[components] + scales * rng.logistic(size=len(heads))
    return samples.clip(0, MAX_VALUE)


def fit_scale_factor(outputs: np.ndarray, values: np.ndarray, levels: tuple[float, float]) -> float:
    """Return the factor on the scales of one head, with which the interval between `levels` holds its nominal
    fraction of `values`."""
    low, high, weights = np.log(1 / 4), np.log(4), np.ones((1, len(values)))
    for _ in range(8):
        widened, middle = outputs.copy(), (low + high) / 2
        widened[2 * len(outputs) // 3 :] += middle
        lower, upper = summarise_mixtures(widened, weights, np.array(levels), 0, (0, 0)).quantiles
        is_too_narrow = np.mean((lower <= values) & (values <= upper)) < levels[1] - levels[0]
        low, high = (middle, high) if is_too_narrow else (low, middle)
    return float(np.exp((low + high) / 2))


def widen_components(network: Network, factors: np.ndarray) -> Network:
    """Multiply the scales of each head's components by its entry in `factors`."""
    weights = network.weights.copy()
    weights[-network.output_count :].reshape(len(factors), 3, -1)[:, 2] += np.log(factors)[:, None]
    return replace(network, weights=weights)


@compile_inline
def _decode_scale(log_scale: float) -> float:
    return MIN_SCALE + exp(min(log_scale, 1.0))


@compile_kernel
def compute_mixture_gradient(outputs: np.ndarray, targets: np.ndarray, head_count: int, errors: np.ndarray) -> None:
    """Write the gradient of the mean negative log likelihood with respect to `outputs` (outputs, BATCH_SIZE).

    `targets` (1 + samples, BATCH_SIZE) holds each row's head, then its values.
    """
    size = len(outputs) // head_count
    count, f32 = size // 3, np.float32
    selected, gradient = np.empty((size, BATCH_SIZE), f32), np.zeros((size, BATCH_SIZE), f32)
    terms, workspace = np.empty((size, BATCH_SIZE), f32), np.empty((2, BATCH_SIZE), f32)
    for i in range(BATCH_SIZE):
        for j in range(size):
            selected[j, i] = outputs[int(targets[0, i]) * size + j, i]
    apply_softmax(selected[:count], workspace)
    for k in range(2 * count, size):
        for i in range(BATCH_SIZE):
            selected[k, i] = 1 / _decode_scale(selected[k, i])
    for sample in range(1, len(targets)):
        workspace[0] = 0
        for k in range(count):
            for i in range(BATCH_SIZE):
                inverse_scale = selected[2 * count + k, i]
                u = (targets[sample, i] - f32(CENTRE_UNIT) * selected[count + k, i]) * inverse_scale
                decay = f32(exp(max(-abs(u), -40.0)))
                density = selected[k, i] * inverse_scale * decay / ((f32(1) + decay) * (f32(1) + decay))
                slope = tanh(f32(0.5) * u)
                terms[k, i], terms[count + k, i] = density, density * slope * inverse_scale * f32(CENTRE_UNIT)
                terms[2 * count + k, i] = density * (u * slope - f32(1)) * (f32(1) - f32(MIN_SCALE) * inverse_scale)
                workspace[0, i] += density
        for i in range(BATCH_SIZE):
            workspace[1, i] = f32(1) / ((workspace[0, i] + f32(_OUTLIER_DENSITY)) * f32(len(targets) - 1))
        for j in range(size):
            for i in range(BATCH_SIZE):
                expected = selected[j, i] * workspace[0, i] if j < count else f32(0)
                gradient[j, i] += (expected - terms[j, i]) * workspace[1, i]
    errors[:] = 0
    for i in range(BATCH_SIZE):
        for j in range(size):
            errors[int(targets[0, i]) * size + j, i] = gradient[j, i]


@compile_kernel
def _summarise_batches(outputs: np.ndarray, head_weights: np.ndarray, settings: tuple, out: np.ndarray) -> None:
    levels, smoothing, window_start, window_stop = settings
    f32, count = np.float32, len(outputs) // (3 * len(head_weights))
    # Each component's weight, centre and 1 / (2 × scale), and the last again after smoothing.
    mixture = np.ones((4, len(outputs) // 3, BATCH_SIZE), f32)
    results, workspace = np.empty((len(out), BATCH_SIZE), f32), np.empty((6, BATCH_SIZE), f32)
    for start in range(0, outputs.shape[1], BATCH_SIZE):
        row_count = min(BATCH_SIZE, outputs.shape[1] - start)
        for k in range(mixture.shape[1]):
            row = k // count * 3 * count + k % count
            logits, centres = outputs[row, start:], outputs[row + count, start:]
            log_scales = outputs[row + 2 * count, start:]
            for i in range(row_count):
                mixture[0, k, i], mixture[1, k, i] = logits[i], f32(CENTRE_UNIT) * centres[i]
            for i in range(row_count):
                scale = f32(_decode_scale(log_scales[i]))
                mixture[2, k, i] = f32(0.5) / scale
                mixture[3, k, i] = f32(0.5) / np.sqrt(scale * scale + smoothing * smoothing)
        for head in range(len(head_weights)):
            apply_softmax(mixture[0, head * count : (head + 1) * count], workspace[:2])
            weights = head_weights[head, start:]
            for k in range(head * count, (head + 1) * count):
                for i in range(row_count):
                    mixture[0, k, i] *= weights[i]
        _find_peaks(mixture, workspace, results[0])
        _compute_odds(mixture, results[0], window_start, window_stop, workspace, results[1])
        for index in range(len(levels)):
            _find_quantiles(mixture, levels[index], workspace, results[2 + index])
        for index in range(len(out)):
            source, target = results[index], out[index, start:]
            for i in range(row_count):
                target[i] = source[i]


@compile_inline
def _compute_cdf(mixture: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    half = np.float32(0.5)
    for i in range(BATCH_SIZE):
        out[i] = half
    for k in range(mixture.shape[1]):
        for i in range(BATCH_SIZE):
            out[i] += half * mixture[0, k, i] * tanh((values[i] - mixture[1, k, i]) * mixture[2, k, i])


@compile_inline
def _compute_odds(
    mixture: np.ndarray, peaks: np.ndarray, start: float, stop: float, workspace: np.ndarray, out: np.ndarray
) -> None:
    edges, below = workspace[0], workspace[1]
    for i in range(BATCH_SIZE):
        edges[i] = peaks[i] + start if peaks[i] + start > 0 else np.float32(-100)
    _compute_cdf(mixture, edges, below)
    for i in range(BATCH_SIZE):
        edges[i] = peaks[i] + stop
    _compute_cdf(mixture, edges, out)
    for i in range(BATCH_SIZE):
        out[i] = clamp(out[i] - below[i], np.float32(0), np.float32(1))


@compile_inline
def _find_quantiles(mixture: np.ndarray, level: float, workspace: np.ndarray, out: np.ndarray) -> None:
    """Bisect, then interpolate. That inverts one piecewise-linear function, so a row's quantiles are in order."""
    low_cdf, high_cdf, middle, cdf = workspace[0], workspace[1], workspace[2], workspace[3]
    step = np.float32(MAX_VALUE)
    for i in range(BATCH_SIZE):
        out[i], low_cdf[i], high_cdf[i] = 0, 0, 1
    for _ in range(_BISECTION_COUNT):
        step *= np.float32(0.5)
        for i in range(BATCH_SIZE):
            middle[i] = out[i] + step
        _compute_cdf(mixture, middle, cdf)
        for i in range(BATCH_SIZE):
            out[i] += step if cdf[i] < level else np.float32(0)
        for i in range(BATCH_SIZE):
            low_cdf[i] = max(low_cdf[i], cdf[i] if cdf[i] < level else np.float32(0))
            high_cdf[i] = min(high_cdf[i], np.float32(1) if cdf[i] < level else cdf[i])
    for i in range(BATCH_SIZE):
        out[i] += step * (level - low_cdf[i]) / (high_cdf[i] - low_cdf[i])


@compile_inline
def _find_peaks(mixture: np.ndarray, workspace: np.ndarray, out: np.ndarray) -> None:
    """Start from the centre with the highest smoothed density, and ascend by mean shift."""
    f32, count = np.float32, mixture.shape[1]
    best, density, slope, curvature = workspace[0], workspace[1], workspace[2], workspace[3]
    for i in range(BATCH_SIZE):
        best[i], out[i] = -1, 0
    for candidate in range(count):
        for i in range(BATCH_SIZE):
            density[i] = 0
        for k in range(count):
            for i in range(BATCH_SIZE):
                t = tanh((mixture[1, candidate, i] - mixture[1, k, i]) * mixture[3, k, i])
                density[i] += mixture[0, k, i] * mixture[3, k, i] * (f32(1) - t * t)
        for i in range(BATCH_SIZE):
            centre, previous = mixture[1, candidate, i], out[i]
            out[i], best[i] = centre if density[i] > best[i] else previous, max(density[i], best[i])
    for _ in range(_ASCENT_COUNT):
        for i in range(BATCH_SIZE):
            slope[i], curvature[i] = 0, 1e-20
        for k in range(count):
            for i in range(BATCH_SIZE):
                rate = mixture[3, k, i]
                t = tanh((mixture[1, k, i] - out[i]) * rate)
                term = mixture[0, k, i] * rate * rate * (f32(1) - t * t)
                slope[i] += term * t
                curvature[i] += term * rate * (f32(1) - f32(0.75) * t * t)
        for i in range(BATCH_SIZE):
            out[i] += slope[i] / curvature[i]
    for i in range(BATCH_SIZE):
        out[i] = clamp(out[i], f32(0), f32(MAX_VALUE))
