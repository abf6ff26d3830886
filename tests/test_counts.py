from collections import Counter

from skysift.models.predictor import ClassifyCounts


def test_counts_use_the_keys_that_released_part_files_store():
    stored = {"class star": 3, "off_model": 2, "unplaced": 1, "judged fluxes": 9, "suspect fluxes": 4}
    counts = ClassifyCounts.from_stored(stored)
    assert counts == ClassifyCounts(
        rows_by_class=Counter(star=3),
        rows_by_flag=Counter(off_model=2),
        rows_without_position=1,
        checked_rows=Counter(fluxes=9),
        violating_rows=Counter(fluxes=4),
    )
    assert (counts + counts).to_stored() == {"redshifts": 0} | {key: 2 * count for key, count in stored.items()}
