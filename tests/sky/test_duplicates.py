import numpy as np

from skysift.sky.duplicates import NO_KEY, group_duplicate_rows

ARCSEC = 1 / 3600


def test_rows_within_one_arcsecond_are_grouped_transitively_and_across_zero_ra():
    ra = np.array([359.9999, 50, 50, 0.0001, 50, 50, 50])
    dec = 10 + ARCSEC * np.array([0, 1.6, 0, 0, 0.8, 3, 3])
    assert group_duplicate_rows(ra, dec).tolist() == [0, 1, 1, 0, 1, 5, 5]


def test_fallback_keys_never_link_two_rows_that_have_positions():
    ra, dec = np.array([[np.nan, 0, 0, np.nan, 20, 30], [np.nan, 0, 0, np.nan, 5, 5]])
    keys = np.array([7, 7, NO_KEY, NO_KEY, 7, 7])
    assert group_duplicate_rows(ra, dec, [keys]).tolist() == [0, 0, 2, 3, 0, 5]


def test_equal_counterparts_link_nearby_rows():
    dec, counterparts = ARCSEC * np.array([0, 2, 4, 60]), np.array([1, 1, 2, 1])
    assert group_duplicate_rows(np.full(4, 9.0), dec, counterparts=counterparts).tolist() == [0, 0, 2, 3]
