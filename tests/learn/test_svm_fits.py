import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.svm import SVC, LinearSVC

from skysift.errors import SkysiftError
from skysift.learn.svm_training import fit_sigmoid, fit_svm

KERNELS = ["linear", "polynomial", "rbf"]
ignore_libsvm_deprecation = pytest.mark.filterwarnings("ignore:.*prob(ability|A_|B_).*deprecated:FutureWarning")


def make_blobs(row_count, class_count=3, separation=1.5, seed=0):
    labels = np.arange(row_count) % class_count
    centres = separation * np.vstack([np.eye(3), -np.eye(3)]).T
    return np.random.default_rng(seed).normal(size=(3, row_count)) + centres[:, labels], labels


def fit_unweighted(features, labels, kernel, **settings):
    return fit_svm(features, labels, np.ones(len(labels)), kernel=kernel, **settings)


def assert_agrees_with_libsvm(features, labels, training_count, kernel):
    svm = fit_unweighted(features[:, :training_count], labels[:training_count], kernel)
    training_features = features[:, :training_count]
    standardised = (features.T - training_features.mean(axis=1)) / training_features.std(axis=1)
    reference = SVC(
        kernel=kernel.replace("polynomial", "poly"),
        gamma="auto",
        coef0=1,
        probability=True,
        decision_function_shape="ovo",
        random_state=0,
    ).fit(standardised[:training_count], labels[:training_count])
    sign_agreement = np.mean((svm.compute_decisions(features).T > 0) == (reference.decision_function(standardised) > 0))
    mean_difference = np.abs(svm.predict_probabilities(features).T - reference.predict_proba(standardised)).mean()
    print(f"{kernel}: {sign_agreement:.3%} of signs agree, probabilities differ by {mean_difference:.4f}")
    assert sign_agreement >= (0.998 if kernel == "rbf" else 0.999)
    assert mean_difference < 0.01


@ignore_libsvm_deprecation
@pytest.mark.parametrize("kernel", KERNELS)
def test_agrees_with_libsvm(kernel):
    features, labels = make_blobs(5000)
    assert_agrees_with_libsvm(features * [[1], [0.01], [30]] + 15, labels, 1500, kernel)


@ignore_libsvm_deprecation
@pytest.mark.real_data
@pytest.mark.parametrize("kernel", KERNELS)
def test_agrees_with_libsvm_on_wise_magnitudes(kernel, data_directory):
    table = pl.read_csv(data_directory / "labelled" / "sdss_wise.csv", skip_rows=1, infer_schema_length=None)
    table = table.filter(pl.col("w1mpro").is_between(9.5, 16, "none"), pl.col("w2mpro").abs() < 99)
    w1, w2, class_names = (table[name].to_numpy() for name in ("w1mpro", "w2mpro", "class"))
    order = np.random.default_rng(0).permutation(len(table))
    labels = np.unique(class_names, return_inverse=True)[1]
    assert_agrees_with_libsvm(np.array([w1, w1 - w2])[:, order], labels[order], 3000, kernel)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("row_count", [500, 40_000])
def test_weighted_objective_does_not_exceed_liblinear(row_count):
    features, labels = make_blobs(row_count, 2)
    features += 1
    weights = np.random.default_rng(1).uniform(0.1, 2, row_count) * (1 + 2 * labels)

    def compute_objective(w, b):
        return w @ w / 2 + weights @ np.maximum(0, 1 - (2 * labels - 1) * (w @ features + b))

    bias, *slopes = -fit_svm(features, labels, weights, kernel="linear", standardise=False).weights[0]
    reference = LinearSVC(loss="hinge", random_state=0).fit(features.T, labels, weights)
    assert compute_objective(np.array(slopes), bias) <= compute_objective(reference.coef_[0], reference.intercept_[0])


def test_warm_start_from_a_subsample_matches_libsvm():
    features, labels = make_blobs(9000, 2, separation=3)
    svm = fit_unweighted(features, labels, "polynomial", standardise=False)
    reference = SVC(kernel="poly", gamma="auto", coef0=1, tol=1e-5).fit(features.T, labels)
    test_features = features[:, :500]
    assert -svm.compute_decisions(test_features)[0] == pytest.approx(
        reference.decision_function(test_features.T), abs=0.02, rel=0.005
    )


def test_weights_apply_to_the_fit_and_the_calibration():
    features, labels = make_blobs(20_000, 2)
    svm = fit_svm(features, labels, np.where(labels, 4.0, 1.0), kernel="linear")
    log_odds = 1.5 * (features[1] - features[0]) + np.log(4)
    assert np.mean((svm.compute_decisions(features)[0] < 0) == (log_odds > 0)) > 0.98
    assert np.abs(svm.predict_probabilities(features)[1] - expit(log_odds)).mean() < 0.01


@pytest.mark.parametrize(("separation", "C"), [(0.5, 1.0), (2.0, 1e-6)])
def test_probabilities_are_calibrated_for_a_small_decision_range(separation, C):
    rng = np.random.default_rng(0)
    labels = (rng.random(6000) < 0.15) * 1
    features = rng.normal(size=(3, 6000))
    features[0] += separation * labels
    expected = expit(separation * features[0] - separation**2 / 2 + np.log(0.15 / 0.85))
    assert (
        np.abs(fit_unweighted(features, labels, "linear", C=C).predict_probabilities(features)[1] - expected).mean()
        < 0.04
    )


def test_sigmoid_minimises_platt_loss():
    rng = np.random.default_rng(2)
    decisions, weights = rng.normal(0, 2, 300), rng.exponential(size=300)
    positive = rng.random(300) < expit(2 * decisions + 1)
    targets = np.where(positive, 1 - 1 / (positive.sum() + 2), 1 / ((~positive).sum() + 2))

    def compute_loss(parameters):
        z = parameters[0] * decisions + parameters[1]
        return weights @ (targets * np.logaddexp(0, z) + (1 - targets) * np.logaddexp(0, -z))

    assert fit_sigmoid(decisions, positive, weights) == pytest.approx(minimize(compute_loss, [0, 0]).x, abs=1e-4)


@pytest.mark.parametrize("class_count", [2, 3, 5])
def test_coupling_equals_a_direct_solve(class_count):
    features, labels = make_blobs(300, class_count)
    svm = fit_unweighted(features, labels, "polynomial")
    pairwise = expit(-(svm.sigmoids[:, :1] * svm.compute_decisions(features) + svm.sigmoids[:, 1:]))
    first, second = np.triu_indices(class_count, 1)
    for pairs, actual in zip(pairwise.T, svm.predict_probabilities(features).T, strict=True):
        r = np.zeros((class_count, class_count))
        r[first, second], r[second, first] = pairs, 1 - pairs
        system = np.ones((class_count + 1, class_count + 1))
        system[:-1, :-1], system[-1, -1] = np.diag((r**2).sum(axis=0)) - r * r.T, 0
        assert actual == pytest.approx(np.linalg.solve(system, np.eye(class_count + 1)[-1])[:-1], abs=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
def test_workers_do_not_change_the_model(kernel):
    serial, parallel = (fit_unweighted(*make_blobs(450), kernel, seed=5, workers=workers) for workers in (1, 3))
    assert np.array_equal(serial.weights, parallel.weights)
    assert np.array_equal(serial.sigmoids, parallel.sigmoids)


def make_degenerate_cases():
    """Map each case name to its features, labels, fit settings and minimum accuracy."""
    features, labels = make_blobs(300)
    with_outliers = features.copy()
    with_outliers[0, :3] = 1e6, -1e9, 9999
    return {
        "separable": (*make_blobs(300, separation=30), {}, 1),
        "separable with huge C": (*make_blobs(300, separation=30), {"C": 1e8}, 1),
        "duplicates": (np.tile(features[:, :6], 1100), np.tile(labels[:6], 1100), {}, 1),
        "duplicates with conflicting labels": (np.tile(features[:, :7], 90), np.arange(630) % 3, {}, 0.3),
        "a constant feature": (np.vstack([features, np.full(300, 0.1)]), labels, {}, 0.7),
        "only constant features": (np.ones((2, 300)), labels, {}, 0.3),
        "huge C": (features[:, :120], labels[:120], {"C": 1e6}, 0.6),
        "tiny C": (features, labels, {"C": 1e-9}, 0.7),
        "extreme outliers": (with_outliers, labels, {}, 0.6),
        "five rows per class": (*make_blobs(15, separation=4), {}, 0.9),
    }


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name", make_degenerate_cases())
def test_degenerate_cases_converge(name, kernel):
    features, labels, settings, min_accuracy = make_degenerate_cases()[name]
    probabilities = fit_unweighted(features, labels, kernel, **settings).predict_probabilities(features)
    assert np.allclose(probabilities.sum(axis=0), 1)
    assert np.mean(probabilities.argmax(axis=0) == labels) >= min_accuracy


@pytest.mark.parametrize("kernel", KERNELS)
def test_unscaled_outliers_give_an_accurate_fit_or_a_convergence_error(kernel):
    features, labels, *_ = make_degenerate_cases()["extreme outliers"]
    try:
        svm = fit_unweighted(features, labels, kernel, standardise=False)
    except SkysiftError as error:
        assert "did not converge" in str(error)
    else:
        assert np.mean(svm.predict_probabilities(features).argmax(axis=0) == labels) > 0.6


def test_one_outlier_does_not_flatten_the_probabilities():
    features, labels = make_blobs(3000, 2)
    clean = fit_unweighted(features, labels, "polynomial")
    contaminated = fit_unweighted(np.hstack([features, [[60], [-60], [0]]]), np.append(labels, 1), "polynomial")
    assert np.abs(contaminated.predict_probabilities(features) - clean.predict_probabilities(features)).mean() < 0.003


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"labels": np.zeros(6, int)}, "only one class"),
        ({"labels": np.arange(6) % 2 * 2}, "class 1 has no rows"),
        ({"weights": np.arange(6.0) % 3}, "class 0 has no rows"),
        ({"weights": -np.ones(6)}, "not negative"),
        ({"features": np.full((3, 6), np.nan)}, "missing"),
        ({"features": np.eye(3, 6) * 1e200}, "extreme"),
        ({"C": 0}, "positive"),
        ({"coef0": -1}, "coef0"),
        ({"kernel": "poly"}, "one of linear"),
        ({"degree": 40}, "terms"),
    ],
)
def test_invalid_input_raises_a_specific_error(overrides, message):
    features, labels = make_blobs(6)
    arguments = {"features": features, "labels": labels, "weights": np.ones(6), "kernel": "polynomial"}
    with pytest.raises(SkysiftError, match=message):
        fit_svm(**arguments | overrides)


def test_sigmoid_of_equal_decisions_is_the_class_fraction():
    positive = np.arange(1000) < 250
    slope, offset = fit_sigmoid(np.ones(1000), positive, np.full(1000, 1e7))
    assert 1 / (1 + np.exp(slope + offset)) == pytest.approx(0.25, abs=0.002)
