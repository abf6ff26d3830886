import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from skysift.learn.estimators import Autoencoder, NetworkClassifier, SvmClassifier

CLASSIFIERS = [
    SvmClassifier("linear"),
    SvmClassifier("polynomial", degree=2),
    SvmClassifier("rbf"),
    NetworkClassifier((8,), steps=300),
]


WEIGHT_EQUIVALENCE_FAILURES = {
    SvmClassifier: "as in SVC: a repeated row can fall in several calibration folds, a weighted one cannot",
    NetworkClassifier: "as in MLPClassifier with minibatches: repeating a row changes which rows are drawn",
}


def get_expected_failures(estimator):
    reason = WEIGHT_EQUIVALENCE_FAILURES.get(type(estimator))
    return {"check_sample_weight_equivalence_on_dense_data": reason} if reason else {}


@parametrize_with_checks([*CLASSIFIERS, Autoencoder((4, 2), steps=50)], expected_failed_checks=get_expected_failures)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def dataset():
    X, y = make_classification(600, 4, n_informative=3, n_redundant=0, n_classes=3, flip_y=0.3, random_state=0)
    return X, np.array(["star", "galaxy", "quasar"])[y]


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=repr)
def test_predict_returns_the_most_probable_class(classifier, dataset):
    test_rows = np.random.default_rng(0).normal(0, 3, (20_000, 4))
    fitted = clone(classifier).fit(*dataset)
    assert (fitted.predict(test_rows) == fitted.classes_[fitted.predict_proba(test_rows).argmax(axis=1)]).all()


def test_sample_and_class_weights_match_libsvm(dataset):
    weights = np.random.default_rng(1).uniform(0.2, 3, 600)
    parameters = {"kernel": "linear", "class_weight": {"star": 3, "quasar": 0.7}}
    svm = SvmClassifier(standardise=False, **parameters).fit(*dataset, weights)
    reference = SVC(decision_function_shape="ovo", tol=1e-6, **parameters).fit(*dataset, weights)
    assert svm.pair_decisions(dataset[0]) == pytest.approx(reference.decision_function(dataset[0]), abs=5e-3)


def test_autoencoder_works_in_a_pipeline(dataset):
    pipeline = make_pipeline(Autoencoder((6, 3), steps=300), SvmClassifier("rbf")).fit(*dataset)
    assert pipeline[0].get_feature_names_out().tolist() == ["autoencoder0", "autoencoder1", "autoencoder2"]
    assert pipeline.score(*dataset) > 0.5
