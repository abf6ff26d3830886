"""`match` against brute force, Astropy and closed forms."""

import math

import astropy.units as u
import numpy as np
import polars as pl
import pytest
from astropy.coordinates import Angle, SkyCoord, angular_separation, search_around_sky
from polars.testing import assert_frame_equal

import skysift
from skysift.crossmatch import bands

RULES = ("nearest", "unique", "mutual", "all")
JOINS = ("inner", "left", "anti")


def make_table(ra, dec, name="left"):
    return pl.DataFrame({name: np.arange(len(ra)), "ra": np.array(ra, float), "dec": np.array(dec, float)})


def draw_positions(rng, row_count, ra, dec, arcsec):
    angle, distance = rng.uniform(0, 360, row_count) * u.deg, arcsec * np.sqrt(rng.random(row_count)) * u.arcsec
    positions = SkyCoord(ra * u.deg, dec * u.deg).directional_offset_by(angle, distance)
    return np.array([positions.ra.deg, positions.dec.deg])


def make_edge_case_tables(seed, radius):
    """Clusters at both poles, across RA 0 and elsewhere, with duplicate and invalid positions."""
    rng = np.random.default_rng(seed)
    sides = []
    for name in ("left", "right"):
        clusters = [(0, 90, 25, 5), (0, -90, 25, 5), (0, 0, 40, 6), (200, 61, 110, 11), (77, -30, 12, 0.8)]
        positions = np.hstack(
            [draw_positions(rng, row_count, ra, dec, size * radius) for ra, dec, row_count, size in clusters]
        )
        invalid = [[np.nan, 10, 999, -999, np.inf, 0], [0, np.nan, 0, -999, 0, 90.000001]]
        positions = np.hstack([positions, positions[:, rng.integers(0, positions.shape[1], 25)], invalid])
        sides.append(make_table(*rng.permutation(positions, axis=1), name))
    return sides


def match_brute_force(left, right, radius, rule, join):
    """(left row, right row, separation), with ties broken by the lowest index."""
    positions = []
    for side in (left, right):
        ra, dec = side["ra"].to_numpy(), side["dec"].to_numpy()
        positions.append(np.radians(np.where((ra >= -180) & (ra <= 360) & (abs(dec) <= 90), [ra, dec], np.nan)))
    separations = np.degrees(angular_separation(*positions[0][:, :, None], *positions[1][:, None, :])) * 3600
    separations = np.where(separations <= radius, separations, np.inf)
    matches = [[j for j in np.argsort(row, kind="stable") if row[j] < np.inf] for row in separations]
    if rule != "all":
        matches = [indices[:1] for indices in matches]
    if rule == "unique":
        matches = [indices if matches.count(indices) == 1 else [] for indices in matches]
    if rule == "mutual":
        matches = [[j for j in indices if separations[:, j].argmin() == i] for i, indices in enumerate(matches)]
    rows = []
    for i, indices in enumerate(matches):
        rows += [(i, int(j), separations[i, j]) for j in indices if join != "anti"]
        rows += [(i, None, None)] if not indices and join != "inner" else []
    schema = {"left": pl.Int64, "right": pl.Int64, "sep_arcsec": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row"), sum(map(len, matches)), matches.count([])


def assert_matches_brute_force(left, right, radius, rule, join, workers=None):
    result = skysift.match(left, right, radius=radius, pairs=rule, join=join, workers=workers)
    expected, pair_count, unmatched_count = match_brute_force(left, right, radius, rule, join)
    expected = expected.select("left") if join == "anti" else expected
    assert_frame_equal(result.table.select(expected.columns), expected, rel_tol=1e-9, abs_tol=1e-9)
    assert (result.pairs, result.unmatched, result.rows) == (pair_count, unmatched_count, expected.height)
    assert_frame_equal(result.table.select(left.columns), left[expected["left"]])
    return result


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("radius", [0.01, 1.5, 300, 3 * 3600])
def test_small_parts_and_bands_agree_with_brute_force(small_limits, radius, rule, join):
    seed = [round(radius * 100), RULES.index(rule), JOINS.index(join)]
    result = assert_matches_brute_force(
        *make_edge_case_tables(seed, radius), radius, rule, join, workers=sum(seed) % 3 + 1
    )
    assert (result.left_without_position, result.right_without_position) == (6, 6)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("radius", [2, 40 * 3600, 1e9])
def test_single_in_memory_band_agrees_with_brute_force(rule, radius):
    assert_matches_brute_force(*make_edge_case_tables(5, min(radius, 3600)), radius, rule, "left")


@pytest.mark.parametrize("rule", RULES)
def test_competing_matches_across_band_edges(small_limits, monkeypatch, rule):
    """Along a meridian, a row's match depends on rows up to three radii away."""
    planned_bands = []
    plan_bands = bands.plan_bands
    monkeypatch.setattr(
        "skysift.crossmatch.matcher.plan_bands", lambda *a: planned_bands.extend(plan_bands(*a)) or planned_bands
    )
    for seed in range(6):
        planned_bands.clear()
        rng = np.random.default_rng(seed)
        dec = np.cumsum(rng.uniform(0.7, 1, 200)) / 3600
        left = make_table(np.zeros(100), rng.permutation(dec[::2]))
        assert_matches_brute_force(
            left, make_table(np.zeros(100), rng.permutation(dec[1::2]), "right"), 1, rule, "left"
        )
        assert len(planned_bands) >= 8


@pytest.mark.parametrize("rule", RULES)
def test_exact_ties_go_to_the_first_row_with_any_number_of_workers(small_limits, rule):
    rng = np.random.default_rng(0)
    dec = np.arange(160) / 1024
    left, right = rng.permutation(dec[::2]), rng.permutation(dec[1::2])
    sides = make_table(np.zeros(80), left), make_table(np.zeros(80), right, "right")
    results = [skysift.match(*sides, radius=4, pairs=rule, workers=workers) for workers in (1, 2, 7)]
    assert results[0] == results[1] == results[2]
    assert all(result.table.equals(results[0].table) for result in results)
    if rule == "nearest":
        assert results[0].table["right"].to_list() == abs(left[:, None] - right).argmin(1).tolist()


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("row_counts", [(0, 3), (3, 0), (0, 0), (3, 3)])
def test_empty_sides_and_no_pairs_keep_the_schema(small_limits, row_counts, rule, join):
    left, right = (
        make_table([1] * row_counts[0], [2] * row_counts[0]),
        make_table([9] * row_counts[1], [9] * row_counts[1], "right"),
    )
    result = assert_matches_brute_force(left, right, 1, rule, join)
    added_columns = [] if join == "anti" else ["right", "ra_right", "dec_right", "sep_arcsec"]
    assert result.table.columns == ["left", "ra", "dec", *added_columns]
    assert result.chance_share is None


def test_astropy_agrees_when_half_the_rows_are_in_one_cluster(small_limits, monkeypatch):
    monkeypatch.setattr("skysift.tables.table.get_part_size", lambda columns: 1500)
    monkeypatch.setattr("skysift.execution.shuffle._MAX_BATCH_ROWS", 2000)
    rng = np.random.default_rng(2)
    positions = [
        np.hstack([draw_positions(rng, 3000, 0, 20, 600), draw_positions(rng, 3000, 0, 20, 2e5)]) for _ in "ab"
    ]
    left, right = make_table(*positions[0]), make_table(*positions[1], "right")
    a, b = (SkyCoord(*side, unit="deg") for side in positions)
    nearest, separations, _ = a.match_to_catalog_sky(b)
    result = skysift.match(left, right, radius=10 * u.arcsec)
    is_matched = separations.arcsec <= 10
    assert result.table["left"].to_list() == np.flatnonzero(is_matched).tolist()
    assert result.table["right"].to_list() == nearest[is_matched].tolist()
    np.testing.assert_allclose(result.table["sep_arcsec"], separations.arcsec[is_matched], atol=1e-8)
    percentiles = np.quantile(separations.arcsec[is_matched], [0.5, 0.9, 0.99])
    np.testing.assert_allclose(list(result.separation_arcsec.values()), percentiles, atol=0.02)
    all_pairs = skysift.match(left, right, radius=10, pairs="all").table
    assert set(all_pairs.select("left", "right").rows()) == set(
        zip(*search_around_sky(a, b, 10 * u.arcsec)[:2], strict=True)
    )


def test_mutual_is_symmetric(small_limits):
    left, right = make_edge_case_tables(3, 1)
    forward, reverse = (
        skysift.match(*sides, radius=1, pairs="mutual").table for sides in ((left, right), (right, left))
    )
    assert sorted(forward["left", "right", "sep_arcsec"].rows()) == sorted(
        reverse["left", "right", "sep_arcsec"].rows()
    )


def test_sexagesimal_and_single_precision_positions(small_limits):
    rng = np.random.default_rng(4)
    left = make_table(*draw_positions(rng, 200, 0, -0.01, 100))
    right = make_table(*draw_positions(rng, 200, 0, -0.01, 100), "right").cast({"ra": pl.Float32, "dec": pl.Float32})
    sexagesimal = left.with_columns(
        ra=pl.Series(Angle(left["ra"].to_numpy(), "deg").to_string("hour", sep=":", precision=9)),
        dec=pl.Series(Angle(left["dec"].to_numpy(), "deg").to_string(sep=" ", precision=9)),
    )
    expected = match_brute_force(left, right.cast(pl.Float64), 6, "nearest", "left")[0]
    joined = skysift.match(sexagesimal, right, radius=6, join="left").table
    assert_frame_equal(joined.select(expected.columns), expected, abs_tol=1e-7)


@pytest.mark.parametrize("shifted_rows", [200_000, 12_000])
@pytest.mark.parametrize("dec", [0, 75])
def test_chance_match_fraction_equals_the_poisson_expectation(monkeypatch, shifted_rows, dec):
    """Every left row has a true match, and a shifted row matches with probability 1 − exp(−πr²ρ)."""
    monkeypatch.setattr(bands, "_MAX_SHIFTED_ROWS", shifted_rows)
    monkeypatch.setattr(bands, "MIN_BAND_ROWS", 20_000)
    positions = draw_positions(np.random.default_rng(6), 60_000, 0, dec, 3600)
    result = skysift.match(make_table(*positions[:, :40_000]), make_table(*positions, "right"), radius=6)
    assert result.chance_share == pytest.approx(1 - math.exp(-60_000 * (6 / 3600) ** 2), rel=0.06)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("left", "right", "pair_count"),
    [
        ("catalogues/allwise_highz_quasars.tbl", "catalogues/ps1_highz_quasars.csv", 233),
        ("labelled/sdss_wise.csv", "labelled/ps1_quasars.csv", 432),
        ("hats/ps1_cone", "hats/delve_cone", 78),
    ],
)
def test_real_catalogues(data_directory, run_cli, tmp_path, left, right, pair_count):
    exit_code, stdout, _ = run_cli(
        "match", data_directory / left, data_directory / right, "--radius", 1.5, "-o", tmp_path / "out.parquet"
    )
    assert (exit_code, pl.read_parquet(tmp_path / "out.parquet").height) == (0, pair_count)
    assert f"Found {pair_count} pairs" in stdout


@pytest.mark.parametrize("rule", ["nearest", "mutual", "all"])
def test_discarding_far_rows_of_a_large_table_changes_nothing(rule, monkeypatch):
    rng = np.random.default_rng(5)
    ra, dec = rng.uniform(-180, 360, 3000), np.append(rng.uniform(-90, 90, 2000), rng.uniform(89.9, 90, 1000))
    ra[:500], ra[500] = rng.uniform(-0.01, 0.01, 500), np.nan
    large = pl.DataFrame({"ra": ra, "dec": dec}).with_row_index()
    small = large.gather_every(15).with_columns(pl.col("ra") + 0.012, pl.col("dec") - 0.005)
    for tables in ((large, small), (small, large)):
        results = []
        for row_count in (10**6, 100):
            monkeypatch.setattr(bands, "MIN_BAND_ROWS", row_count)
            results.append(skysift.match(*tables, radius=60, pairs=rule))
        assert results[0].table.equals(results[1].table) and results[0].pairs > 150
        assert results[0].chance_share == pytest.approx(results[1].chance_share)
        assert [result.left_without_position + result.right_without_position for result in results] == [1, 1]


@pytest.mark.parametrize("pairs", ["nearest", "all"])
def test_wide_row_indices_give_the_same_pairs(small_limits, monkeypatch, pairs):
    rng = np.random.default_rng(0)
    left, right = (
        pl.DataFrame({"ra": rng.uniform(1, 1.1, size), "dec": rng.uniform(0, 0.1, size)}) for size in (200, 300)
    )
    expected = skysift.match(left, right, radius=20, pairs=pairs).table
    monkeypatch.setattr(bands, "_MAX_NARROW_ROWS", 250)
    assert expected.height > 100 and skysift.match(left, right, radius=20, pairs=pairs).table.equals(expected)
