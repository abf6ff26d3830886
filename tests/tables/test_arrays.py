import numpy as np
import polars as pl
import pytest

from skysift.tables.arrays import mask_invalid_values, to_float_array, to_mask

SLICES = [slice(0, 0), slice(0, 1), slice(3, 12), slice(8, 4104), slice(13, 9001)]


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
@pytest.mark.parametrize("span", SLICES[1:])
def test_invalid_values_become_null_at_any_offset(dtype, span):
    choices = [None, np.nan, np.inf, -np.inf, -1.0, 0.0, 2.5, 9.0, 10.0, 10.5]
    values = [choices[index] for index in np.random.default_rng(0).integers(len(choices), size=9001)]
    column = pl.Series("x", values, dtype)[span]
    masked = mask_invalid_values(column, 0, 10, (9,))
    assert masked.to_list() == [value if value in (0, 2.5, 10) else None for value in values[span]]
    assert column.null_count() == values[span].count(None)
    np.testing.assert_array_equal(to_float_array(column), column.to_numpy())


@pytest.mark.parametrize("span", SLICES)
def test_null_is_false_in_a_mask(span):
    values = [(None, True, False)[index] for index in np.random.default_rng(0).integers(3, size=9001)]
    column = pl.Series(values, dtype=pl.Boolean)[span]
    assert to_mask(column).tolist() == [value is True for value in values[span]]
    assert to_mask(~column).tolist() == [value is False for value in values[span]]
