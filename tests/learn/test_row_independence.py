"""A row's outputs are bitwise independent of its index and of the table's row count."""

import numpy as np
import pytest

from skysift.learn.network_training import fit_autoencoder, fit_classifier
from skysift.learn.one_class_svm import fit_one_class_svm
from skysift.learn.svm_training import fit_svm

ROW_COUNT = 1237


@pytest.fixture(scope="module")
def predictors():
    """Map each output name to its prediction function and input features."""
    rng = np.random.default_rng(0)
    labels, weights = np.arange(ROW_COUNT) % 3, np.ones(ROW_COUNT)
    wide = rng.normal(size=(30, ROW_COUNT)) + rng.normal(size=(30, 3))[:, labels] / 3
    with_nulls, narrow = np.where(rng.random(wide.shape) < 0.02, np.nan, wide), wide[:3]
    network = fit_classifier(with_nulls, labels, weights, layers=[64, 33], steps=20, decay=0.1)
    cases = {
        "network probabilities": (network.predict_probabilities, with_nulls),
        "autoencoder": (fit_autoencoder(wide, [15, 10, 5], steps=20, seed=0).transform, wide),
        "one-class SVM": (fit_one_class_svm(narrow, 0.02, 0.3).compute_decisions, narrow),
    }
    for kernel in ("polynomial", "rbf"):
        svm = fit_svm(narrow[:, :300], labels[:300], weights[:300], kernel=kernel)
        cases[f"{kernel} decisions"] = svm.compute_decisions, narrow
        cases[f"{kernel} probabilities"] = svm.predict_probabilities, narrow
    return cases


@pytest.mark.parametrize("layout", ["shuffled", "sliced", "one row"])
def test_outputs_are_bitwise_independent_of_row_order_and_count(predictors, layout):
    selections = {
        "shuffled": [np.random.default_rng(1).permutation(ROW_COUNT), slice(None, None, -1)],
        "sliced": [slice(start, start + size) for start in (1, 190) for size in (0, 3, 17, 65, 193, 257, 900)],
        "one row": [[row] for row in range(0, ROW_COUNT, 3)],
    }
    for name, (predict, features) in predictors.items():
        expected = predict(features)
        for indices in selections[layout]:
            assert predict(features[:, indices]).tobytes() == expected[..., indices].tobytes(), name
