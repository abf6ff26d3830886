"""Scikit-learn estimators over the fitting functions. Inputs have shape (rows, features)."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state, get_tags
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from skysift.learn.network import Network
from skysift.learn.network_training import (
    compute_reconstruction_error,
    extract_encoder,
    fit_autoencoder,
    fit_classifier,
)
from skysift.learn.svm import Svm
from skysift.learn.svm_training import Kernel, fit_svm

ClassWeight = Mapping[Any, float] | Literal["balanced"] | None
RandomState = int | np.random.RandomState | None


class _Classifier(ClassifierMixin, BaseEstimator):
    class_weight: ClassWeight

    def _fit_model(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Svm | Network:
        raise NotImplementedError

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Sample and class weights multiply, and affect both the probabilities and the decision boundaries."""
        samples, targets = validate_data(self, X, y, **_get_validation_options(self))
        check_classification_targets(targets)
        self.classes_, labels = np.unique(targets, return_inverse=True)
        weights = compute_sample_weight(self.class_weight, targets)
        if sample_weight is not None:
            row_weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
            if row_weights.shape != weights.shape:
                raise ValueError(f"sample_weight has shape {row_weights.shape}, not {weights.shape}")
            weights = weights * row_weights
        # Rows of zero weight must also be excluded from the scaling and the calibration folds.
        mask = weights != 0
        has_weight = np.bincount(labels[mask], minlength=len(self.classes_)) > 0
        if not has_weight.all():
            raise ValueError(f"the weights of class {self.classes_[has_weight.argmin()]} are all zero")
        self.model_ = self._fit_model(samples[mask].T, labels[mask], weights[mask])
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the class probabilities, (rows, classes)."""
        features = _validate_features(self, X)
        return self.model_.predict_probabilities(features).T.astype(float)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each row's most probable class."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]


class SvmClassifier(_Classifier):
    """One-against-one SVMs with Platt's sigmoids and pairwise coupling, like libsvm's.

    The kernel is x·x′, (γ x·x′ + c₀)^degree or exp(−γ|x − x′|²), of the standardised features unless
    `standardise` is false. γ defaults to 1 / features. `model_` is the fitted `Svm`.
    """

    def __init__(
        self,
        kernel: Kernel = "polynomial",
        *,
        C: float = 1.0,
        gamma: float | None = None,
        coef0: float = 1.0,
        degree: int = 3,
        standardise: bool = True,
        class_weight: ClassWeight = None,
        random_state: RandomState = 0,
        workers: int | None = 1,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.coef0 = coef0
        self.degree = degree
        self.standardise = standardise
        self.class_weight = class_weight
        self.random_state = random_state
        self.workers = workers

    def _fit_model(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Svm:
        return fit_svm(features, labels, weights, **_build_fit_arguments(self))

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return log probabilities; for two classes, the log odds of the second.

        scikit-learn requires that these select the same class as `predict`. The raw SVM decision values
        in `pair_decisions` can disagree with it near a decision boundary.
        """
        log_p = np.log(self.predict_proba(X))
        return log_p[:, 1] - log_p[:, 0] if len(self.classes_) == 2 else log_p

    def pair_decisions(self, X: ArrayLike) -> np.ndarray:
        """Return decision values, (rows, pairs), for pairs (0, 1), (0, 2), …; positive favours the first class."""
        features = _validate_features(self, X)
        assert isinstance(self.model_, Svm)
        return self.model_.compute_decisions(features).T


class NetworkClassifier(_Classifier):
    """A small softmax network, for features that may contain NaN.

    With `teachers`, it is distilled from that many networks. `model_` is the fitted `Network`.
    """

    def __init__(
        self,
        layers: Sequence[int] = (64, 32),
        *,
        steps: int = 3000,
        decay: float = 0.1,
        teachers: int = 0,
        class_weight: ClassWeight = None,
        random_state: RandomState = 0,
        workers: int | None = 1,
    ) -> None:
        self.layers = layers
        self.steps = steps
        self.decay = decay
        self.teachers = teachers
        self.class_weight = class_weight
        self.random_state = random_state
        self.workers = workers

    def _fit_model(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Network:
        return fit_classifier(features, labels, weights, **_build_fit_arguments(self))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class Autoencoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The encoder of a tanh autoencoder. `layers` lists the layer sizes up to and including the bottleneck.

    `reconstruction_error_` is the mean squared error on the training features scaled to [0, 1].
    """

    def __init__(
        self, layers: Sequence[int] = (15, 10, 5), *, steps: int = 10_000, random_state: RandomState = 0
    ) -> None:
        self.layers = layers
        self.steps = steps
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        features = validate_data(self, X, **_get_validation_options(self)).T
        autoencoder = fit_autoencoder(features, **_build_fit_arguments(self))
        self.encoder_ = extract_encoder(autoencoder)
        self.reconstruction_error_ = compute_reconstruction_error(autoencoder, features)
        self._n_features_out = self.encoder_.output_count
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the bottleneck activations, (rows, layers[-1])."""
        features = _validate_features(self, X)
        return self.encoder_.transform(features).T

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _get_validation_options(estimator: BaseEstimator) -> dict[str, Any]:
    finite_policy = "allow-nan" if get_tags(estimator).input_tags.allow_nan else True
    return {"dtype": np.float64, "ensure_all_finite": finite_policy}


def _validate_features(estimator: BaseEstimator, X: ArrayLike) -> np.ndarray:
    check_is_fitted(estimator)
    return validate_data(estimator, X, reset=False, **_get_validation_options(estimator)).T


def _build_fit_arguments(estimator: BaseEstimator) -> dict[str, Any]:
    """Convert the estimator's parameters to keyword arguments of its fitting function."""
    arguments = estimator.get_params()
    arguments.pop("class_weight", None)
    state = arguments.pop("random_state")
    arguments["seed"] = state if isinstance(state, int) else int(check_random_state(state).randint(2**31 - 1))
    return arguments
