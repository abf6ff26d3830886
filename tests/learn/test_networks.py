from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, log_softmax, softmax
from sklearn.decomposition import PCA
from sklearn.preprocessing import minmax_scale
from threadpoolctl import threadpool_limits

from skysift.learn.adam import run_backward_pass
from skysift.learn.matmul import compute_matmul, create_padded_zeros
from skysift.learn.network import BATCH_SIZE, LINEAR, SILU, TANH, Network, count_weights, run_forward_pass
from skysift.learn.network_training import (
    compute_reconstruction_error,
    extract_encoder,
    fit_autoencoder,
    fit_classifier,
    fit_pca,
)
from skysift.learn.one_class_svm import fit_one_class_svm

ACTIVATIONS = {LINEAR: lambda x: x, TANH: np.tanh, SILU: lambda x: x * expit(x)}


def make_random_network(sizes, activation, rng):
    sizes = np.array(sizes)
    weights = rng.normal(0, 0.3, count_weights(sizes)).astype(np.float32)
    activations = np.array([activation] * (len(sizes) - 2) + [LINEAR])
    ones = np.ones(sizes[0], np.float32)
    return Network(0 * ones, ones, 0.0, np.empty(0, np.int64), sizes, activations, weights)


def run_float64_layers(network, weights, values):
    for (fan_in, fan_out), activation in zip(pairwise(network.sizes), network.activations, strict=True):
        matrix, biases, weights = np.split(weights.astype(float), [fan_in * fan_out, (fan_in + 1) * fan_out])
        values = ACTIVATIONS[activation](matrix.reshape(fan_out, fan_in) @ values + biases[:, None])
    return values


def compute_colours(magnitudes):
    return np.array([blue - red for blue, red in combinations(magnitudes, 2)])


def compute_pca_error(features, component_count):
    rows = minmax_scale(features.T)
    pca = PCA(component_count).fit(rows)
    return np.mean((pca.inverse_transform(pca.transform(rows)) - rows) ** 2)


@pytest.mark.parametrize(("height", "depth", "column_count"), [(1, 1, 1), (3, 32, 192), (4, 5, 48), (13, 192, 65)])
@pytest.mark.parametrize("order", "CF")
def test_matmul_matches_numpy_and_writes_no_extra_rows(height, depth, column_count, order):
    rng = np.random.default_rng(0)
    left = np.asarray(rng.normal(size=(height, depth)), np.float32, order)
    right, out = create_padded_zeros(depth, column_count), create_padded_zeros(height + 4, column_count)
    right[:, :column_count] = rng.normal(size=(depth, column_count))
    compute_matmul(left, right, out, column_count)
    np.testing.assert_allclose(out[:height], left.astype(float) @ right, atol=1e-4)
    assert not out[height:].any()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_forward_pass_matches_numpy(activation):
    rng = np.random.default_rng(1)
    network, features = make_random_network([7, 13, 6, 3], activation, rng), rng.normal(size=(7, 500))
    expected = run_float64_layers(network, network.weights, features)
    np.testing.assert_allclose(network.transform(features), expected, atol=2e-4)
    np.testing.assert_allclose(network.predict_probabilities(features), softmax(expected, axis=0), atol=1e-4)


def test_extreme_inputs_are_clamped_and_missing_inputs_are_zero():
    network = replace(make_random_network([1, 1], LINEAR, np.random.default_rng(0)), weights=np.float32([1, 0]))
    features = np.array([[np.nan, 1e20, 1e300, -np.inf]])
    assert network.transform(features)[0].tolist() == [0, 1e6, 1e6, -1e6]
    assert replace(network, squash=1 / 25).transform(features)[0] == pytest.approx([0, 5, 5, -5])


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("use_softmax", [False, True])
def test_gradients_equal_finite_differences(activation, use_softmax):
    rng = np.random.default_rng(2)
    network = make_random_network([3, 49, 5, 2], activation, rng)
    values, preactivations, errors = (create_padded_zeros(network.sizes.sum(), BATCH_SIZE) for _ in range(3))
    values[:3] = rng.normal(size=(3, BATCH_SIZE))
    targets = softmax(rng.normal(size=(2, BATCH_SIZE)), axis=0)

    def compute_loss(weights):
        outputs = run_float64_layers(network, weights, values[:3])
        return -np.sum(targets * log_softmax(outputs, axis=0)) if use_softmax else np.sum((outputs - targets) ** 2) / 2

    run_forward_pass(network.layers, values, preactivations)
    errors[-2:] = (softmax(values[-2:], axis=0) if use_softmax else values[-2:]) - targets
    gradient = np.empty_like(network.weights)
    run_backward_pass(network.layers, values, preactivations, errors, gradient)
    perturbations = 1e-5 * np.eye(len(gradient))
    expected = (
        np.array([compute_loss(network.weights + h) - compute_loss(network.weights - h) for h in perturbations]) / 2e-5
    )
    np.testing.assert_allclose(gradient, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("teachers", [0, 2])
def test_classifier_matches_bayes_probabilities_with_weights_and_missing_values(teachers):
    rng = np.random.default_rng(3)
    labels = np.arange(20_000) % 2
    features = rng.normal(size=(2, 20_000)) + labels - 0.5
    missing = rng.random(20_000) < np.where(labels, 0.4, 0.1)
    features[1, missing] = np.nan
    log_odds = np.log(3) + features[0] + np.where(missing, np.log(4), features[1] + np.log(0.6 / 0.9))
    settings = {"layers": [12], "steps": 1000, "decay": 0.1, "teachers": teachers}
    network = fit_classifier(features, labels, np.where(labels, 3.0, 1.0), **settings)
    assert np.abs(network.predict_probabilities(features)[1] - expit(log_odds)).mean() < 0.015


def test_workers_and_blas_threads_do_not_change_the_model():
    features = np.random.default_rng(4).normal(size=(30, 500))
    dataset = features, (features[0] > 0) * 1, np.ones(500)

    def fit_weights(thread_count):
        with threadpool_limits(thread_count):
            return fit_classifier(
                *dataset, layers=[64, 32], steps=50, decay=0.1, teachers=3, workers=thread_count
            ).weights

    assert np.array_equal(fit_weights(1), fit_weights(3))


@pytest.mark.parametrize("shape", [(2, 400), (6, 2)])
@pytest.mark.parametrize("scatter", [0, 1])
def test_pca_limits_the_component_count_and_accepts_constant_features(shape, scatter):
    features = np.random.default_rng(5).normal(15, scatter, shape)
    encoded = fit_pca(features, 3).transform(features)
    assert encoded.shape == (2, shape[1])
    assert encoded.var(axis=1).sum() == pytest.approx(minmax_scale(features.T).var(axis=0).sum(), abs=1e-5)


def test_pca_matches_a_full_svd():
    rng = np.random.default_rng(5)
    features = rng.normal(size=(6, 6)) @ rng.normal(size=(6, 400)) + 15
    expected = PCA(3, svd_solver="full").fit_transform(minmax_scale(features.T)).T
    np.testing.assert_allclose(np.abs(fit_pca(features, 3).transform(features)), np.abs(expected), atol=1e-5)


def test_autoencoder_reconstructs_a_nonlinear_curve_better_than_pca():
    t = np.random.default_rng(6).uniform(-1, 1, 2000)
    features = np.array([t, 20 + t**2, 100 * np.sin(2 * t), 0 * t])
    autoencoder = fit_autoencoder(features, [8, 1], steps=2000, seed=0)
    error = np.mean((autoencoder.transform(features).T - minmax_scale(features.T)) ** 2)
    assert compute_reconstruction_error(autoencoder, features) == pytest.approx(error, rel=0.01)
    assert error < compute_pca_error(features, 1) / 20


@pytest.mark.real_data
def test_news_encoder_has_lower_error_than_pca_and_separates_outliers(data_directory):
    table = pl.read_csv(data_directory / "labelled" / "sdss_wise.csv", skip_rows=1, infer_schema_length=None)
    g, r, i = (table[f"psfMag_{band}"] for band in "gri")
    u, z = table["modelMag_u"] + g - table["modelMag_g"], table["modelMag_z"] + i - table["modelMag_i"]
    bands = np.array([band.to_numpy() for band in (u, g, r, i, z, table["w1mpro"], table["w2mpro"])])
    mask = (np.abs(bands) < 99).all(axis=0) & (bands[5] > 13.8) & (np.abs(bands[1:3] - 18.5) < 4.5).all(axis=0)
    bands = bands[:, mask]
    features = compute_colours(bands)
    autoencoder = fit_autoencoder(features, [15, 10, 5], steps=10_000, seed=0)
    assert compute_reconstruction_error(autoencoder, features) < 0.95 * compute_pca_error(features, 5)
    encoder = extract_encoder(autoencoder)
    encoded = encoder.transform(features)
    one_class_svm = fit_one_class_svm(encoded[:, ::16], 1e-5, 1e-3)
    outliers = compute_colours(bands + np.random.default_rng(0).normal(0, 15, bands.shape))
    assert one_class_svm.find_outliers(encoded).mean() < 0.02
    assert one_class_svm.find_outliers(encoder.transform(outliers)).mean() > 0.99
