"""Fits PCA, the autoencoder, the distilled classifier and mixture-density networks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from skysift.learn.adam import CROSS_ENTROPY, SQUARED_ERROR, train_network
from skysift.learn.array_checks import as_feature_matrix, check_training_data
from skysift.learn.mixture_density import CENTRE_UNIT, MIN_SCALE
from skysift.learn.network import LINEAR, SILU, TANH, Network, count_weights, prepare_inputs
from skysift.threads import map_threaded

_BOOSTED_TREES_WEIGHT = 0.4
_MAX_SCALING_ROWS = 500_000


def fit_pca(features: np.ndarray, component_count: int) -> Network:
    """Return the leading principal components of the features scaled to [0, 1], as one linear layer."""
    from sklearn.decomposition import PCA

    low, span = _compute_minmax_scaling(features)
    pca = PCA(min(component_count, *features.shape), svd_solver="covariance_eigh")
    # The explained variance ratio, which is not used, is 0 / 0 if all features are constant.
    with np.errstate(invalid="ignore"):
        pca.fit(np.asarray((features.T - low) / span, np.float64))
    weights = np.append(pca.components_, -pca.components_ @ pca.mean_).astype(np.float32)
    sizes = np.array([len(features), pca.n_components_])
    return Network(low, span, 0.0, np.empty(0, np.int64), sizes, np.array([LINEAR]), weights)


def fit_autoencoder(features: np.ndarray, layers: Sequence[int], *, steps: int, seed: int) -> Network:
    """Fit to the features scaled to [0, 1]. `layers` lists the encoder's layer sizes, ending with the bottleneck."""
    low, span = _compute_minmax_scaling(features)
    sizes = np.array([len(features), *layers, *layers[-2::-1], len(features)])
    rng = np.random.default_rng(seed)
    # Inputs with a standard deviation of 0.5 reach the nonlinear range of tanh. With less, the network converges to
    # the PCA solution; with more, or without weight decay, it saturates and maps outliers among the inliers.
    # All features have the same scale factor, so the loss keeps its minimum, and the last layer inverts the scaling.
    mean = ((features.mean(axis=1) - low) / span).astype(np.float32)
    scale = np.float32(2 * np.sqrt(np.mean(features.var(axis=1, dtype=float) / span**2)) or 1)
    weights, activations = _initialise_layers(sizes, TANH, rng)
    network = Network(low + mean * span, span * scale, 0.0, np.empty(0, np.int64), sizes, activations, weights)
    inputs = _prepare_input_rows(network.scaling, features)
    train_network(network.layers, (inputs, inputs, np.ones(len(inputs))), steps, 3e-2, 0.02, SQUARED_ERROR, rng)
    network.weights[count_weights(sizes[:-1]) :] *= scale
    network.weights[-len(features) :] += mean
    return network


def extract_encoder(autoencoder: Network) -> Network:
    """Return the layers up to and including the bottleneck."""
    depth = len(autoencoder.activations) // 2
    sizes = autoencoder.sizes[: depth + 1]
    weights = autoencoder.weights[: count_weights(sizes)]
    return replace(autoencoder, sizes=sizes, activations=autoencoder.activations[:depth], weights=weights)


def compute_reconstruction_error(autoencoder: Network, features: np.ndarray) -> float:
    """Return the mean squared error on `features` scaled to [0, 1] by their minima and maxima."""
    low, span = _compute_minmax_scaling(features)
    return float(np.mean((autoencoder.transform(features) - (features - low[:, None]) / span[:, None]) ** 2))


def fit_classifier(
    features: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    *,
    layers: Sequence[int],
    steps: int,
    decay: float,
    teachers: int = 0,
    trees: int = 0,
    unlabelled: np.ndarray | None = None,
    seed: int = 0,
    workers: int | None = 1,
) -> Network:
    """Fit a softmax network to `features` (features, rows), which may contain NaN.

    With `teachers`, that many larger networks are fitted to `labels`, and the returned network to their mean
    probabilities on `features` and `unlabelled`: nearly the ensemble's accuracy, at the cost of one network.
    `trees` rounds of boosted trees join the ensemble, since they resolve sharp class boundaries that networks smooth.
    """
    check_training_data(features, labels, weights)
    scaling, class_count = _compute_input_scaling(features), int(labels.max()) + 1
    labelled_set = _prepare_input_rows(scaling, features), np.eye(class_count, dtype=np.float32)[labels], weights
    if not teachers:
        return _fit_network(scaling, labelled_set, layers, steps, decay, [seed, 0])
    student_features = features if unlabelled is None else np.hstack([features, unlabelled])
    student_inputs = _prepare_input_rows(scaling, student_features)
    teacher_layers = [*(2 * size for size in layers), layers[-1]]

    def predict_with_teacher(index: int) -> np.ndarray:
        if index < 0:
            return _fit_boosted_trees(labelled_set[0], labels, weights, trees, seed).predict_proba(student_inputs).T
        teacher = _fit_network(scaling, labelled_set, teacher_layers, steps, decay, [seed, index])
        return teacher.predict_probabilities(student_features)

    predictions = list(map_threaded(predict_with_teacher, range(-1 if trees else 0, teachers), workers))
    soft_targets = np.mean(predictions[-teachers:], axis=0)
    if trees:
        soft_targets = (1 - _BOOSTED_TREES_WEIGHT) * soft_targets + _BOOSTED_TREES_WEIGHT * predictions[0]
    student_set = student_inputs, np.ascontiguousarray(soft_targets.T, np.float32), np.ones(len(student_inputs))
    return _fit_network(scaling, student_set, layers, 5 * steps, decay / 50, [seed, teachers])


def distil_classifier(
    features: np.ndarray,
    probabilities: np.ndarray,
    weights: np.ndarray,
    *,
    layers: Sequence[int],
    steps: int,
    decay: float,
    seed: int = 0,
) -> Network:
    """Fit a softmax network to another model's `probabilities` (classes, rows)."""
    scaling = _compute_input_scaling(features)
    dataset = _prepare_input_rows(scaling, features), np.ascontiguousarray(probabilities.T, np.float32), weights
    return _fit_network(scaling, dataset, layers, steps, decay, [seed, 0])


def fit_mixture_network(
    features: np.ndarray,
    heads: np.ndarray,
    samples: np.ndarray,
    weights: np.ndarray,
    *,
    components: int,
    layers: Sequence[int],
    steps: int,
    decay: float,
    seed: int = 0,
) -> Network:
    """Fit each row's entry of `heads` to its `samples` (samples, rows): a measurement, or draws from another model."""
    scaling, biases = _compute_input_scaling(features), np.zeros((heads.max() + 1, 3, components), np.float32)
    for head, (_, centres, log_scales) in enumerate(biases):
        values = samples[0, heads == head]
        centres[:] = np.quantile(values, (np.arange(components) + 0.5) / components) / CENTRE_UNIT
        log_scales[:] = np.log(values.std() / 3 + MIN_SCALE)
    dataset = (
        _prepare_input_rows(scaling, features),
        np.ascontiguousarray(np.vstack([heads, samples], dtype="f4").T),
        weights,
    )
    return _fit_network(scaling, dataset, layers, steps, decay, [seed, 0], biases)


def _fit_network(
    scaling: tuple,
    dataset: tuple,
    layers: Sequence[int],
    steps: int,
    decay: float,
    seed: Sequence[int],
    mixture_biases: np.ndarray | None = None,
) -> Network:
    """Fit a softmax, or mixtures that start from `mixture_biases` (heads, 3, components).

    An input that is constant in `dataset` gets no weight, so that a table's extra column cannot move a class.
    """
    inputs, targets, row_weights = dataset
    rng, is_constant = np.random.default_rng(seed), inputs.min(axis=0) == inputs.max(axis=0)
    is_constant[0] &= not is_constant.all()
    output_count = targets.shape[1] if mixture_biases is None else mixture_biases.size
    sizes = np.array([np.count_nonzero(~is_constant), *layers, output_count])
    variable_inputs = np.compress(~is_constant, inputs, axis=1) if is_constant.any() else inputs
    weights, activations = _initialise_layers(sizes, SILU, rng)
    if mixture_biases is not None:
        weights[count_weights(sizes[:-1]) :] *= 0.1
        weights[-output_count:] = mixture_biases.ravel()
    loss = CROSS_ENTROPY if mixture_biases is None else len(mixture_biases)
    train_network((sizes, activations, weights), (variable_inputs, targets, row_weights), steps, 6e-3, decay, loss, rng)
    matrix = np.zeros((sizes[1], len(is_constant)), np.float32)
    matrix[:, ~is_constant] = weights[: sizes[0] * sizes[1]].reshape(sizes[1], -1)
    weights = np.append(matrix, weights[sizes[0] * sizes[1] :])
    centre, scale, squash, gaps = scaling
    return Network(centre, scale, squash, gaps, np.append(len(is_constant), sizes[1:]), activations, weights)


def _fit_boosted_trees(inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, rounds: int, seed: int) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier

    trees = HistGradientBoostingClassifier(
        max_iter=rounds,
        learning_rate=min(10 / rounds, 0.3),
        min_samples_leaf=100,
        max_features=0.4,
        l2_regularization=10,
        early_stopping=False,
        random_state=seed % 2**32,
    )
    # Multithreaded sums would depend on the thread count.
    with threadpool_limits(1, "openmp"):
        return trees.fit(inputs, labels, sample_weight=None if np.ptp(weights) == 0 else weights)


def _compute_minmax_scaling(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = features.min(axis=1).astype(np.float32), features.max(axis=1).astype(np.float32)
    return low, np.where(high > low, high - low, np.float32(1))


def _compute_robust_scaling(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's median, and half its 16–84% range if that is non-zero."""
    centre, scale = np.zeros(len(features), np.float32), np.ones(len(features), np.float32)
    for j, values in enumerate(features):
        values = values[:: len(values) // _MAX_SCALING_ROWS + 1]
        if len(values := values[np.isfinite(values)]):
            low, centre[j], high = np.percentile(values, [16, 50, 84])
            scale[j] = (high - low) / 2 or values.std() or 1
    return centre, scale


def _find_nullable_features(features: np.ndarray) -> np.ndarray:
    """Return the index of one feature for each distinct pattern of missing rows."""
    patterns: dict[bytes, int] = {}
    for j, missing in enumerate(np.isnan(features)):
        if missing.any():
            patterns.setdefault(np.packbits(missing).tobytes(), j)
    return np.array(list(patterns.values()), np.int64)


def _compute_input_scaling(features: np.ndarray) -> tuple:
    """Return the first four fields of `Network`."""
    return *_compute_robust_scaling(features), 1 / 25, _find_nullable_features(features)


def _initialise_layers(sizes: np.ndarray, activation: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights, as orthogonal matrices and zero biases, and the activations."""
    parameters = []
    for fan_in, fan_out in pairwise(sizes):
        parameters += [_draw_orthogonal_matrix(fan_out, fan_in, rng).ravel(), np.zeros(fan_out)]
    return np.concatenate(parameters).astype(np.float32), np.array([activation] * (len(sizes) - 2) + [LINEAR])


def _draw_orthogonal_matrix(row_count: int, column_count: int, rng: np.random.Generator) -> np.ndarray:
    """Use Gram–Schmidt, since LAPACK's rounding errors vary with the build and training would amplify them."""
    vectors = rng.standard_normal(sorted((row_count, column_count)))
    for k, vector in enumerate(vectors):
        vector /= np.sqrt(np.sum(vector**2))
        vectors[k + 1 :] -= np.sum(vectors[k + 1 :] * vector, axis=1, keepdims=True) * vector
    return vectors if row_count <= column_count else vectors.T


def _prepare_input_rows(scaling: tuple, features: np.ndarray) -> np.ndarray:
    """Return the first layer's inputs as (rows, inputs), so that sampling a row reads contiguous memory."""
    centre, scale, squash, nullable_indices = scaling
    features = as_feature_matrix(features, len(centre), np.float32)
    out = np.empty((len(centre) + len(nullable_indices), features.shape[1]), np.float32)
    prepare_inputs(features, 0, features.shape[1], (centre, scale, np.float32(squash), nullable_indices), out)
    return np.ascontiguousarray(out.T)
