import numpy as np
import pytest

from skysift.sorting import find_upper_bounds, sort_keys


@pytest.mark.parametrize("row_count", [0, 1, 1000])
def test_keys_are_sorted_stably_with_their_offsets(row_count):
    keys = 3 * np.random.default_rng(0).integers(0, 40, row_count)
    order, offsets = sort_keys(keys)
    assert order.tolist() == np.argsort(keys, kind="stable").tolist()
    assert offsets.tolist() == np.searchsorted(np.sort(keys), np.arange(keys.max(initial=0) + 2)).tolist()


@pytest.mark.parametrize("bound_count", [1, 2, 7, 64])
def test_upper_bounds_equal_numpy_with_ties(bound_count):
    rng = np.random.default_rng(0)
    bounds, values = np.sort(rng.integers(0, 30, bound_count)), rng.integers(-2, 33, 700)
    expected = np.searchsorted(bounds, values).clip(max=bound_count - 1)
    assert find_upper_bounds(bounds, values).tolist() == expected.tolist()
