import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sklearn_metrics
from sklearn.calibration import calibration_curve

from skysift.learn import metrics


def draw_predictions(rng, row_count, class_count):
    truth = rng.integers(0, class_count, row_count)
    return truth, np.where(rng.random(row_count) < 0.7, truth, rng.integers(0, class_count, row_count))


def draw_probabilities(rng, row_count):
    probability = rng.random(row_count).round(2)
    return rng.random(row_count) < probability**2, probability


@pytest.mark.parametrize("class_count", [2, 3, 5])
@pytest.mark.parametrize("weighted", [False, True])
def test_scores_match_scikit_learn(class_count, weighted):
    rng = np.random.default_rng(class_count)
    labels = draw_predictions(rng, 500, class_count)
    weights = rng.exponential(size=500) if weighted else None
    scores = metrics.compute_scores(*labels, class_count, weights)
    purity, completeness, *_ = sklearn_metrics.precision_recall_fscore_support(*labels, sample_weight=weights)
    assert scores.row_count == 500
    assert scores.confusion == pytest.approx(sklearn_metrics.confusion_matrix(*labels, sample_weight=weights))
    assert scores.error == pytest.approx(sklearn_metrics.zero_one_loss(*labels, sample_weight=weights))
    assert scores.completeness == pytest.approx(completeness)
    assert scores.purity == pytest.approx(purity)
    assert scores.contamination == pytest.approx(1 - purity)
    assert scores.mcc == pytest.approx(sklearn_metrics.matthews_corrcoef(*labels, sample_weight=weights))


def test_mcc_of_a_billion_rows_does_not_overflow():
    confusion = np.array([[9, 1], [1, 9]]) * 10**9
    assert metrics.Scores(confusion, 20 * 10**9).mcc == pytest.approx(0.8)


def test_metrics_of_an_empty_sample_are_nan():
    scores = metrics.compute_scores([], [], 3)
    assert scores.row_count == 0
    assert np.isnan([scores.error, scores.mcc, *scores.completeness, *scores.purity]).all()
    assert np.isnan([metrics.compute_roc_auc([], []), metrics.compute_calibration_error([], [])]).all()
    assert np.isnan(
        [*metrics.compute_mcc_interval(scores), *metrics.compute_auc_interval(metrics.count_scores([], []))]
    ).all()
    assert np.isnan(metrics.compute_wilson_interval(scores.error, 0)).all()


@pytest.mark.parametrize("class_count", [2, 3])
def test_sample_without_a_class_has_completeness_but_no_purity(class_count):
    scores = metrics.compute_scores(
        [1, 1, class_count - 1, class_count - 1], [0, 1, class_count - 1, class_count - 1], class_count
    )
    assert scores.error == 0.25
    assert np.isnan(scores.completeness).tolist() == [True] + [False] * (class_count - 1)
    assert np.isnan([scores.mcc, *scores.purity, *scores.contamination]).all()
    assert np.isnan(metrics.compute_roc_auc([True, True], [0.2, 0.9]))


def test_a_class_that_is_never_predicted_has_no_purity():
    scores = metrics.compute_scores([0, 1, 1], [1, 1, 1], 2, [0.1, 0.2, 0.3])
    assert scores.purity == pytest.approx([np.nan, 5 / 6], nan_ok=True)
    assert np.isnan(scores.mcc)


@pytest.mark.parametrize("predicted", [[0, 2], [0, -1], [0]])
def test_invalid_predicted_classes_are_rejected(predicted):
    with pytest.raises(ValueError):
        metrics.compute_scores([0, 1], predicted, 2)


def test_auc_with_ties_matches_scikit_learn():
    rng = np.random.default_rng(1)
    sample = draw_probabilities(rng, 2000)
    assert metrics.compute_roc_auc(*sample) == pytest.approx(sklearn_metrics.roc_auc_score(*sample))


def test_auc_rejects_nan_scores():
    with pytest.raises(ValueError, match="NaN"):
        metrics.compute_roc_auc([True, False], [0.5, np.nan])


def test_reliability_matches_scikit_learn():
    positive, probability = draw_probabilities(np.random.default_rng(2), 3000)
    observed, predicted = calibration_curve(positive, probability, n_bins=8)
    curve = metrics.compute_reliability(positive, probability, 8)
    assert curve.observed == pytest.approx(observed)
    assert curve.predicted == pytest.approx(predicted)


def test_calibration_error_uses_bin_weights():
    arguments = [False, True, True], [0.1, 0.1, 0.9], 4, [3, 1, 6]
    assert metrics.compute_reliability(*arguments).observed == pytest.approx([0.25, np.nan, np.nan, 1], nan_ok=True)
    assert metrics.compute_calibration_error(*arguments) == pytest.approx(0.4 * 0.15 + 0.6 * 0.1)


@pytest.mark.parametrize(("success_count", "row_count"), [(0, 7), (3, 7), (7, 7), (998, 1000)])
def test_wilson_interval_matches_scipy(success_count, row_count):
    low, high = metrics.compute_wilson_interval(success_count / row_count, row_count, 0.9)
    assert (low, high) == pytest.approx(tuple(binomtest(success_count, row_count).proportion_ci(0.9, "wilson")))
    assert low <= success_count / row_count <= high


def test_intervals_match_a_bootstrap_of_the_rows():
    rng = np.random.default_rng(3)
    truth, predicted = draw_predictions(rng, 600, 3)
    positive, probability = draw_probabilities(rng, 600)
    resamples = rng.integers(0, 600, (1500, 600))
    mccs = [metrics.compute_scores(truth[indices], predicted[indices], 3).mcc for indices in resamples]
    aucs = [metrics.compute_roc_auc(positive[indices], probability[indices]) for indices in resamples]
    scores = metrics.compute_scores(truth, predicted, 3)
    assert metrics.compute_mcc_interval(scores) == pytest.approx(np.quantile(mccs, [0.025, 0.975]), abs=0.006)
    assert metrics.compute_mcc_interval(scores) == metrics.compute_mcc_interval(scores)
    limits = metrics.compute_auc_interval(metrics.count_scores(positive, probability))[1:]
    assert limits == pytest.approx(np.quantile(aucs, [0.025, 0.975]), abs=0.006)
