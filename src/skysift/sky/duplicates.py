"""Groups the rows that describe the same source."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from skysift.sky.matching import Points, count_neighbours, find_pairs
from skysift.sky.positions import find_valid_positions

NO_KEY = -1
SAME_SOURCE_ARCSEC = 1.0
SAME_COUNTERPART_ARCSEC = 5.0


def find_usable_positions(ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
    """The position (0, 0) is a placeholder for none."""
    return find_valid_positions(ra, dec) & ((ra != 0) | (dec != 0))


def group_duplicate_rows(
    ra: np.ndarray,
    dec: np.ndarray,
    fallback_keys: Sequence[np.ndarray] = (),
    counterparts: np.ndarray | None = None,
    workers: int | None = None,
) -> np.ndarray:
    """Return, for each row, the lowest index among the rows of its source.

    Rows are linked if they are within `SAME_SOURCE_ARCSEC`, or within `SAME_COUNTERPART_ARCSEC` with equal
    `counterparts`. A row without a position is linked to the first row that is equal in one of `fallback_keys`,
    preferably one with a position. `NO_KEY` links nothing.
    """
    has_position = find_usable_positions(ra, dec)
    links = []
    for keys in fallback_keys:
        unplaced = np.flatnonzero(~has_position & (keys != NO_KEY))
        placed = np.flatnonzero(has_position & np.isin(keys, keys[unplaced])) if len(unplaced) else unplaced
        indices = np.append(placed, unplaced)
        links.append((unplaced, indices[_find_first_equal_rows(keys[indices])[len(placed) :]]))

    # Equal positions are linked first, because the pair count is quadratic in their number.
    indices = np.flatnonzero(has_position)
    first_indices = indices[_find_first_equal_rows(ra[indices], dec[indices])]
    is_first = indices == first_indices
    links.append((indices[~is_first], first_indices[~is_first]))
    indices = indices[is_first]
    del first_indices
    radius_arcsec = SAME_SOURCE_ARCSEC if counterparts is None else SAME_COUNTERPART_ARCSEC
    points = Points(ra, dec) if len(indices) == len(ra) else Points(ra[indices], dec[indices])
    indices = indices[count_neighbours(points, points, radius_arcsec, workers) > 1]
    points = Points(ra[indices], dec[indices])
    pairs = find_pairs(points, points, radius_arcsec, "all", workers)
    left, right = indices[pairs.left], indices[pairs.right]
    is_linked = pairs.sep_arcsec <= SAME_SOURCE_ARCSEC
    if counterparts is not None:
        is_linked |= (counterparts[left] == counterparts[right]) & (counterparts[left] != NO_KEY)
    links.append((left[is_linked], right[is_linked]))
    return label_components(len(ra), *map(np.concatenate, zip(*links, strict=True)))


def _find_first_equal_rows(*arrays: np.ndarray) -> np.ndarray:
    frame = pl.DataFrame({str(index): array for index, array in enumerate(arrays)})
    first_indices = np.arange(frame.height)
    hashes = frame.hash_rows()
    ordered = np.sort(hashes.to_numpy())
    duplicates = frame.with_row_index("row").filter(
        hashes.is_in(pl.Series(ordered[1:][ordered[1:] == ordered[:-1]]).implode())
    )
    first_indices[duplicates["row"]] = duplicates.select(pl.col("row").min().over(frame.columns)).to_series()
    return first_indices


def label_components(row_count: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Label each connected component with its lowest index."""
    labels = np.arange(row_count)
    while (labels[left] != labels[right]).any():
        lowest = np.minimum(labels[left], labels[right])
        for indices in (labels[left], labels[right], left, right):
            np.minimum.at(labels, indices, lowest)
        labels = labels[labels]
    return labels
