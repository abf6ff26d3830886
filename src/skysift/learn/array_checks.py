"""Array validation. Compiled kernels do not check bounds, and model files are untrusted input."""

import numpy as np

from skysift.errors import SkysiftError


def check_array(array: np.ndarray, dtype: type, *shape: int | None) -> None:
    """Raise `ValueError` unless `array` is finite and has `dtype` and `shape`. `None` matches any length."""
    is_valid = isinstance(array, np.ndarray) and array.dtype == dtype and array.ndim == len(shape)
    is_valid = is_valid and all(expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True))
    if not is_valid or not np.isfinite(array).all():
        raise ValueError(f"expected a finite {np.dtype(dtype)} array of shape {shape}")


def check_training_data(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
    """Require one label and one weight per row, and two or more classes, each of positive total weight."""
    if not features.shape[1:] == labels.shape == weights.shape:
        raise ValueError(f"expected `labels` and `weights` of shape {features.shape[1:]}, one value per row")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise SkysiftError("the sample weights must be finite and not negative.")
    class_weights = np.bincount(labels, weights)
    if len(class_weights) < 2:
        raise SkysiftError("the training labels contain only one class. Add rows of a second class.")
    if not class_weights.all():
        raise SkysiftError(f"class {class_weights.argmin()} has no rows of positive weight. Add rows of that class.")


def as_feature_matrix(values: np.ndarray, feature_count: int, dtype: type) -> np.ndarray:
    """Return `values` as the contiguous (features, rows) array that compiled kernels require."""
    if values.ndim != 2 or len(values) != feature_count:
        raise ValueError(f"expected an array of shape ({feature_count}, rows), not {values.shape}")
    with np.errstate(over="ignore"):
        return np.require(values, dtype, ["C", "W"])
