import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord, angular_separation, offset_by, search_around_sky
from hypothesis import given, settings
from hypothesis import strategies as st

from skysift.errors import SkysiftError
from skysift.sky.matching import Points, count_neighbours, find_pairs

RULES = ["nearest", "unique", "mutual", "claimed", "all"]
INVALID_POSITIONS = [
    (np.nan, 0),
    (0, np.nan),
    (360.001, 0),
    (-180.001, 0),
    (0, 90.001),
    (-999, -999),
    (np.inf, -np.inf),
]
deterministic = settings(derandomize=True, deadline=None, database=None, max_examples=100)


def draw_positions(rng, row_count, ra, dec, arcsec):
    """Positions up to `arcsec` from a centre, or from one centre each."""
    bearing, distance = rng.uniform(0, 360, row_count) * u.deg, rng.uniform(0, arcsec, row_count) * u.arcsec
    lon, lat = offset_by(ra * u.deg, np.clip(dec, -89.9, 89.9) * u.deg, bearing, distance)
    # Astropy's offsets are imprecise near a pole, so a polar cap is sampled directly.
    is_polar = np.abs(dec) == 90
    return np.where(is_polar, bearing.value, lon.deg), np.where(
        is_polar, np.sign(dec) * (90 - np.minimum(distance.to_value(u.deg), 180)), lat.deg
    )


def apply_rule(candidates, left, right, rule):
    """The rules in plain Python, from (left row, right row, separation) of every pair within the radius."""

    def get_sort_key(side, row, separation):
        return separation, 0 if side.rank is None else side.rank[row], row

    forwards = sorted(candidates, key=lambda pair: (pair[0], get_sort_key(right, pair[1], pair[2])))
    backwards = sorted(candidates, key=lambda pair: get_sort_key(left, pair[0], pair[2]))
    nearest = sorted({pair[0]: pair for pair in reversed(forwards)}.values())
    claimed = {pair[1]: pair for pair in reversed(backwards)}
    match_counts = np.bincount([pair[1] for pair in nearest], minlength=1)
    return {
        "all": forwards,
        "nearest": nearest,
        "unique": [pair for pair in nearest if match_counts[pair[1]] == 1],
        "mutual": [pair for pair in nearest if claimed[pair[1]] == pair],
        "claimed": sorted(claimed.values()),
    }[rule]


def find_brute_force_pairs(left, right, radius):
    def find_valid_indices(side):
        indices = [k for k in range(len(side)) if -180 <= side.ra[k] <= 360 and -90 <= side.dec[k] <= 90]
        return np.array(indices, int)

    i, j = (indices.ravel() for indices in np.meshgrid(find_valid_indices(left), find_valid_indices(right)))
    angles = np.radians([left.ra[i] % 360, left.dec[i], right.ra[j] % 360, right.dec[j]])
    separations = np.degrees(angular_separation(*angles)) * 3600
    return [pair for pair in zip(i, j, separations, strict=True) if pair[2] <= radius]


def assert_all_rules_agree(left, right, radius, candidates, workers=1):
    for rule in RULES:
        pairs = find_pairs(left, right, radius, rule, workers)
        expected = np.reshape(apply_rule(candidates, left, right, rule), (-1, 3))
        np.testing.assert_array_equal(np.c_[pairs.left, pairs.right], expected[:, :2], err_msg=rule)
        np.testing.assert_allclose(pairs.sep_arcsec, expected[:, 2], rtol=1e-8, atol=1e-8)
    counts = np.bincount([pair[0] for pair in candidates], minlength=len(left))
    np.testing.assert_array_equal(count_neighbours(left, right, radius, workers), counts)


@st.composite
def draw_field(draw):
    radius = draw(st.sampled_from([0.01, 1.5, 60, 3600, 36_000, 162_000, 324_000, 647_000, 648_001]))
    ra = draw(st.sampled_from([0, 180, 360]) | st.floats(0, 360))
    dec = draw(st.sampled_from([-90, 90, 0, 89.9]) | st.floats(-89.9, 89.9))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    spread = min(radius * draw(st.sampled_from([0.7, 2, 10])), 648_000)

    def draw_side():
        row_count = draw(st.sampled_from([0, 1, 5, 30, 30]))
        positions = np.column_stack(draw_positions(rng, row_count, ra, dec, spread))
        if draw(st.booleans()):
            positions[:, 0] -= 360 * (positions[:, 0] > 180)
        if draw(st.booleans()):
            positions = np.vstack([positions, INVALID_POSITIONS])
        if draw(st.booleans()):
            positions = rng.choice(positions, 2 * len(positions))
        unique_ranks, tied_ranks = rng.permutation(len(positions)), rng.integers(2, size=len(positions))
        return Points(*rng.permutation(positions).T, [None, unique_ranks, tied_ranks][draw(st.integers(0, 2))])

    return draw_side(), draw_side(), radius


@deterministic
@given(draw_field(), st.sampled_from([1, 3]))
def test_every_rule_agrees_with_brute_force(field, workers):
    assert_all_rules_agree(*field, find_brute_force_pairs(*field), workers)


@settings(deterministic, max_examples=15)
@given(st.integers(0, 2**32), st.floats(-2, 5.8))
def test_all_pairs_agree_with_astropy(seed, log_radius):
    rng, radius = np.random.default_rng(seed), 10**log_radius
    ra, dec = rng.uniform(0, 360, 60), np.degrees(np.arcsin(rng.uniform(-1, 1, 60)))
    left, right = Points(ra, dec), Points(*draw_positions(rng, 60, ra, dec, 2 * radius))
    assert_all_rules_agree(left, right, radius, find_astropy_pairs(left, right, radius))


def find_astropy_pairs(left, right, radius):
    sides = (SkyCoord(side.ra, side.dec, unit="deg") for side in (left, right))
    i, j, separation, _ = search_around_sky(*sides, radius * u.arcsec)
    return list(zip(i.tolist(), j.tolist(), separation.arcsec.tolist(), strict=True))


@pytest.mark.parametrize(
    ("ra", "dec", "spread", "radius", "workers"),
    [(0, 90, 648_000, 600, 3), (0, -90, 300, 1, 1), (0, 0, 3, 0.01, 3), (180, 70, 3600, 10, 1)],
)
def test_many_strips_agree_with_astropy(ra, dec, spread, radius, workers):
    rng = np.random.default_rng(5)
    left = Points(*draw_positions(rng, 3000, ra, dec, spread))
    counterparts = draw_positions(rng, 3000, left.ra, left.dec, 2 * radius)
    right = Points(
        *np.hstack([counterparts, draw_positions(rng, 45_000, ra, dec, 4 * spread if spread < 1e5 else spread)])
    )
    assert_all_rules_agree(left, right, radius, find_astropy_pairs(left, right, radius), workers)


def test_pairs_across_every_strip_edge_are_matched_once_with_any_number_of_workers():
    # Rows alternate along RA 0/360, so each left row is equidistant from the right rows north and south of it.
    indices = np.arange(40_000)
    left = Points(np.zeros(len(indices)), (2 * indices + 1) / 1024)
    right = Points(np.full(len(indices), 360.0), 2 * indices / 1024)
    for workers in (1, 3):
        assert count_neighbours(left, right, 4, workers).tolist() == [2] * 39_999 + [1]
        np.testing.assert_array_equal(find_pairs(left, right, 4, "nearest", workers).right, indices)
        ranked = Points(right.ra, right.dec, -indices)
        np.testing.assert_array_equal(find_pairs(left, ranked, 4, "nearest", workers).right[:-1], indices[1:])


@pytest.mark.parametrize("pole", [90.0, -90.0])
def test_pole_is_one_point_for_any_right_ascension(pole):
    left = Points(np.array([10.0, 10.0]), np.array([pole, pole * (1 - 1e-6)]))
    right = Points(np.array([190.0, 100, 10, -20]), np.full(4, pole))
    pairs = find_pairs(left, right, 1)
    assert pairs.right.tolist() == [0, 0] and pairs.sep_arcsec[0] == 0


def test_radius_of_180_degrees_includes_the_antipode():
    left, right = (Points(np.array([0.0, 30]), np.array([90.0, 0])), Points(np.array([0.0, 210]), np.array([-90.0, 0])))
    assert count_neighbours(left, right, 180 * 3600).tolist() == [2, 2]


@pytest.mark.parametrize("radius", [0, 1e-300])
def test_zero_radius_pairs_identical_positions(radius):
    side = Points(np.array([1.0, 1, 2]), np.zeros(3))
    assert count_neighbours(side, side, radius).tolist() == [2, 2, 1]


def test_float32_is_matched_in_float64():
    left = Points(np.array([359.99997], ">f4"), np.array([45], ">f4"))
    right = Points(np.array([0.0001]), np.array([45.0]))
    exact = Points(left.ra.astype(float), left.dec.astype(float))
    assert_all_rules_agree(left, right, 1, find_brute_force_pairs(exact, right, 1))


@pytest.mark.parametrize(
    ("right", "radius", "rule"),
    [
        (Points(np.zeros(2), np.zeros(2)), -1, "nearest"),
        (Points(np.zeros(2), np.zeros(2)), np.nan, "nearest"),
        (Points(np.zeros(2), np.zeros(2)), 1, "mutal"),
        (Points(np.zeros(2), np.zeros(1)), 1, "nearest"),
        (Points(np.zeros(2), np.zeros(2), np.arange(1)), 1, "nearest"),
    ],
)
def test_invalid_arguments_are_rejected(right, radius, rule):
    with pytest.raises(SkysiftError):
        find_pairs(Points(np.zeros(1), np.zeros(1)), right, radius, rule)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("dec", "radius"), [(0, 30), (0, 3600), (90, 40), (-60, 400_000)])
def test_crowded_cells_agree_with_brute_force(rule, dec, radius):
    """Each side has a clump of 1″ in a field of 2′, and repeats three of its positions 40 times."""
    rng, sides = np.random.default_rng(3), []
    for _ in range(2):
        positions = np.hstack([draw_positions(rng, 120, 0, dec, arcsec) for arcsec in (1, 120)])
        positions = np.hstack([positions, np.repeat(positions[:, [0, 1, 200]], 40, axis=1)])[:, rng.permutation(360)]
        sides.append(Points(*np.ascontiguousarray(positions), rng.integers(0, 50, 360)))
    pairs, expected = find_pairs(*sides, radius, rule), apply_rule(find_brute_force_pairs(*sides, radius), *sides, rule)
    assert list(zip(pairs.left, pairs.right, strict=True)) == [pair[:2] for pair in expected]
