import numpy as np
import polars as pl
import pytest
from astropy import units
from polars.testing import assert_frame_equal

import skysift
from skysift import SkysiftError
from skysift.preprocessing.astrometry import find_error_reader
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.sky.counterparts import Candidates, MatchModel, compute_posterior, evaluate_gaussians
from skysift.sky.density import PixelCounts, build_density_map
from skysift.tables.parquet import writer as parquet_writer
from skysift.tables.reader import open_table

SKY_ARCSEC2 = 4 * np.pi * (180 * 3600 / np.pi) ** 2


def draw_field(row_count=20_000, width=0.7, seed=1):
    rng = np.random.default_rng(seed)
    ra, dec = rng.uniform(-width / 2, width / 2, (2, row_count))
    w1 = 18 - rng.exponential(1.2, row_count)
    return pl.DataFrame(
        {"ra": ra % 360, "dec": dec, "w1mpro": w1, "w2mpro": w1 - rng.normal(0.1, 0.25, row_count)}
    ).with_row_index()


def draw_sources(field, count=2000, systematic=0.0, seed=2):
    """70% lie on a row of `field`, mostly a bright or red one. The others lie 30″ from a row."""
    rng, (ra, dec, w1, w2) = np.random.default_rng(seed), field.select("ra", "dec", "w1mpro", "w2mpro").to_numpy().T
    weights = np.nan_to_num(np.exp(-0.5 * ((w1 - 15.8) / 0.9) ** 2) * np.where(w1 - w2 > 0.4, 10, 1))
    is_true, errors = rng.random(count) < 0.7, 2.5 * np.exp(rng.normal(0, 0.4, count))
    rows = np.where(is_true, rng.choice(len(ra), count, False, weights / weights.sum()), rng.choice(len(ra), count))
    east, north = (
        rng.normal(0, np.hypot(errors, systematic), (2, count)) + 30 * ~is_true * rng.choice([-1, 1], (2, count))
    ) / 3600
    positions = {"ra": (ra[rows] + east / np.cos(np.radians(dec[rows]))) % 360, "dec": dec[rows] + north}
    return pl.DataFrame(positions | {"POS_ERR": errors, "truth": np.where(is_true, rows, -1)}).with_row_index("source")


def compute_calibration_gap(matches):
    best = matches.filter(match_flag=1).select(
        p=pl.col("p_any") * pl.col("p_i"), is_true=pl.col("truth") == pl.col("index")
    )
    return (
        best.group_by((5 * pl.col("p")).floor().alias("bin"))
        .agg(gap=(pl.col("p") - pl.col("is_true")).sum().abs())["gap"]
        .sum()
        / best.height
    )


@pytest.fixture(scope="module")
def mock():
    field = draw_field()
    sources = draw_sources(field, systematic=2)
    return sources, field, skysift.match(sources, field, probabilistic=True, join="left")


def test_the_parameters_are_recovered_and_the_probabilities_calibrated(mock):
    sources, field, result = mock
    learnt, rows = result.counterparts, result.table
    assert learnt.fraction == pytest.approx(0.7, abs=0.04) and learnt.systematic_arcsec == pytest.approx(2, abs=0.35)
    assert learnt.density_deg2 == pytest.approx(field.height / 0.49, rel=0.08)
    assert compute_calibration_gap(rows) < 0.03
    assert rows["source"].unique().equals(sources["source"]) and rows["source"].is_sorted()
    matched = rows.drop_nulls("p_i").group_by("source").agg(pl.col("p_i").sum(), best=(pl.col("match_flag") == 1).sum())
    assert (matched["best"] == 1).all() and matched["p_i"].max() < 1.00001
    assert rows.filter(pl.col("index").is_null())["p_any"].unique().to_list() == [0]


def test_select_reaches_the_requested_purity_and_priors_raise_the_completeness(mock):
    sources, field, result = mock
    selected = skysift.select(result.table, purity=0.9)
    true_count = (selected.table["truth"] == selected.table["index"]).sum()
    assert (
        true_count / selected.selected == pytest.approx(0.9, abs=0.025) and selected.table["source"].is_unique().all()
    )
    assert selected.expected_completeness == pytest.approx(true_count / (sources["truth"] >= 0).sum(), abs=0.04)
    by_position = skysift.match(sources, field, probabilistic=True, priors="none").table
    assert skysift.select(by_position, purity=0.9).selected < 0.8 * selected.selected


def test_a_short_list_is_matched_by_position(mock):
    sources, field, _ = mock
    with_priors, without = (
        skysift.match(sources.head(5), field, probabilistic=True, radius=20, priors=priors).table
        for priors in (None, "none")
    )
    assert with_priors["p_any"].to_numpy() == pytest.approx(without["p_any"].to_numpy(), abs=0.05)
    assert skysift.match(sources.clear(), field, probabilistic=True).rows == 0
    assert (
        skysift.match(sources.head(3), field.clear(), probabilistic=True, join="left").table["p_any"].to_list()
        == [0] * 3
    )


def test_sources_outside_the_right_table_do_not_lower_the_fraction(mock):
    sources, field, result = mock
    wider = pl.concat([sources, sources.with_columns(pl.col("dec") + 2)])
    assert skysift.match(wider, field, probabilistic=True).counterparts.fraction == pytest.approx(
        result.counterparts.fraction, abs=0.01
    )


def test_the_result_does_not_depend_on_parts_or_bands(mock, small_limits, write_part_files, tmp_path):
    sources, field, result = mock
    paths = write_part_files(sources, tmp_path / "left", 3), write_part_files(field, tmp_path / "right", 5)
    skysift.match(*paths, tmp_path / "out", probabilistic=True, join="left", report=tmp_path / "page.html")
    assert_frame_equal(open_table(tmp_path / "out").collect(), result.table)
    assert open_table(tmp_path / "out").header.metadata.matches[-1].counterparts == result.counterparts
    assert "Learnt priors" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize("cutout_radius", [6, 20])
def test_cutouts_are_refused_without_right_density(cutout_radius):
    field = draw_field(400_000, 3)
    sources = draw_sources(field, 150)
    cutouts = skysift.match(field, sources.select("ra", "dec"), radius=cutout_radius).table.select(field.columns)
    with pytest.raises(SkysiftError, match="only around the targets"):
        skysift.match(sources, cutouts, probabilistic=True)
    assert skysift.match(
        sources, cutouts, probabilistic=True, right_density=44_000
    ).counterparts.fraction == pytest.approx(0.65, abs=0.12)


def test_the_density_holds_at_edges_and_follows_a_step():
    rng = np.random.default_rng(0)
    ra, dec = np.append(rng.uniform(10, 11, 5000), rng.uniform(11, 12, 100_000)), rng.uniform(0, 1, 105_000)
    density_map, offsets = build_density_map(PixelCounts.count_positions(ra, dec)), rng.random(500)
    for ra, dec, expected in (
        (10 + 0.6 * offsets, 0.002, 5000),
        (11.2 + 0.7 * offsets, 0.998, 1e5),
        (11.2 + 0.7 * offsets, 0.5, 1e5),
    ):
        assert np.median(density_map.evaluate(ra, np.full(500, dec))[0]) * 3600**2 == pytest.approx(expected, rel=0.2)


def test_bayes_factors_and_posteriors_have_their_closed_forms():
    separations, variance = np.array([0.5, 2.0, 5.0]), 2.5**2 + 0.3**2
    offsets, covariances = separations * np.array([[0.6], [0.8]]), np.array([[variance], [variance], [0]]).repeat(3, 1)
    factors = 2 * SKY_ARCSEC2 / (4 * np.pi * variance) * np.exp(-(separations**2) / (2 * variance))
    assert SKY_ARCSEC2 * np.exp(evaluate_gaussians(offsets, covariances, 0.0)[0]) == pytest.approx(factors, rel=1e-6)
    candidates = Candidates(
        np.zeros(3, int), offsets, covariances, np.zeros(3, int), np.array([0.004]), np.array([variance])
    )
    posterior = compute_posterior(MatchModel(100, np.ones(1), 0.8, 0.0, 0.0), candidates)
    weights = 0.8 * factors / (0.004 * SKY_ARCSEC2)
    assert posterior.probabilities == pytest.approx(weights / (0.2 + weights.sum()), rel=1e-6)


@pytest.mark.services
def test_bayes_factors_agree_with_nway():
    from nwaylib import bayesdistance

    separations, left, right = np.linspace(0, 12, 25), np.linspace(1, 4, 25), 0.3
    covariances = np.array([[1], [1], [0]]) * (left**2 + right**2)
    log_densities = evaluate_gaussians(np.array([separations, 0 * separations]), covariances, 0.0)[0]
    assert log_densities / np.log(10) + np.log10(SKY_ARCSEC2) == pytest.approx(
        bayesdistance.log_bf2(separations, left, right), abs=1e-6
    )


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"POS_ERR": 2.0, "RADEC_ERR": 9.0}, (4, 4, 0)),
        ({"SRCID": 1, "POSERR": 2.0}, (2, 2, 0)),
        ({"posErr": 2.0}, (4, 4, 0)),
        ({"POSERR": 2.0}, (2, 2, 0)),
        ({"SC_POSERR": 2.0}, (2, 2, 0)),
        ({"ePos": 2.0}, (2, 2, 0)),
        ({"err_ellipse_r0": 4.896, "err_ellipse_r1": 2.448, "err_ellipse_ang": 0.0}, (1, 4, 0)),
        ({"r0": 4.896, "r1": 2.448, "PA": 45.0}, (2.5, 2.5, 1.5)),
        ({"x_pixel_error": 0.2, "y_pixel_error": 0.4}, (81, 324, 0)),
        ({"w1mpro": 15.0, "w2mpro": 15.0, "sigra": 0.2, "sigdec": 0.3, "sigradec": -0.1}, (0.04, 0.09, -0.01)),
        (
            {"source_id": 1, "phot_g_mean_mag": 15.0, "ra_error": 1000.0, "dec_error": 2000.0, "ra_dec_corr": 0.5},
            (1, 4, 1),
        ),
        ({"j_m": 9.0, "h_m": 9.0, "k_m": 9.0, "err_maj": 0.2, "err_min": 0.1, "err_ang": 90}, (0.04, 0.01, 0)),
        ({"gMeanPSFMag": 20.0, "raMean": 1.0, "decMean": 1.0, "raMeanErr": 0.1, "decMeanErr": 0.2}, (0.01, 0.04, 0)),
        ({"ra_ivar": 3600.0**2, "dec_ivar": 3600.0**2}, (0.2509, 1.0009, 0)),
        ({"position_error": 3.0, "POS_ERR": 1.0}, (9, 9, 0)),
    ],
)
def test_each_catalogue_has_its_convention(columns, expected):
    frame = pl.DataFrame([{"ra": 10.0, "dec": 60.0} | columns])
    reader = find_error_reader(resolve_columns(open_table(frame)), None)
    assert reader.read_covariances(frame)[:, 0] == pytest.approx(expected, abs=1e-5)


def test_a_named_error_column_keeps_its_declared_unit(mock):
    from astropy.table import Table

    sources, field, _ = mock
    table = Table(
        {
            "ra": sources["ra"][:50],
            "dec": sources["dec"][:50],
            "sigma": sources["POS_ERR"][:50].to_numpy() / 60 * units.arcmin,
        }
    )
    with pytest.raises(SkysiftError, match="--column position_error=NAME"):
        skysift.match(table, field, probabilistic=True)
    named = skysift.match(table, field, probabilistic=True, columns={"position_error": "sigma"})
    assert named.radius_arcsec == pytest.approx(
        skysift.match(sources.head(50), field, probabilistic=True).radius_arcsec
    )


@pytest.mark.real_data
def test_chandra_sources_find_their_catalogued_counterparts(data_directory):
    for name in ("allwise", "catwise", "2mass", "gaia"):
        paths = (data_directory / "chandra" / f"{stem}.csv" for stem in ("sources", name))
        result = skysift.match(*paths, probabilistic=True, right_density=20_000)
        best = result.table.filter(match_flag=1)
        assert "Chandra" in result.counterparts.left_errors and result.counterparts.right_errors
        assert (best["chandra_name"] == best["chandra_name_right"]).mean() > 0.95 and best["p_any"].median() > 0.95


@pytest.mark.real_data
def test_mocks_on_the_real_field_are_calibrated(data_directory):
    field = pl.read_parquet(data_directory / "field" / "catwise.parquet").with_row_index()
    assert (
        compute_calibration_gap(skysift.match(draw_sources(field, 3000, seed=77), field, probabilistic=True).table)
        < 0.03
    )


def test_completeness_counts_the_counterparts_beyond_the_radius(mock):
    field = mock[1]
    sources = draw_sources(field)
    selected = skysift.select(skysift.match(sources, field, probabilistic=True, radius=4), purity=0.8)
    true_count = (selected.table["truth"] == selected.table["index"]).sum()
    assert selected.expected_completeness == pytest.approx(true_count / (sources["truth"] >= 0).sum(), abs=0.06)


def test_implausible_inputs_are_named(mock):
    sources, field = mock[0].head(300), mock[1]
    with pytest.raises(SkysiftError, match="candidates show at least"):
        skysift.match(sources, field, probabilistic=True, right_density=11)
    changes = {"in arcseconds": pl.col("POS_ERR") / 3600, "do not overlap": pl.col("dec") + 30}
    changes["may lie beyond"] = pl.col("POS_ERR").shift(fill_value=9999)
    for text, change in changes.items():
        assert text in " ".join(skysift.match(sources.with_columns(change), field, probabilistic=True).notes)


def test_short_lists_get_no_systematic_error(mock):
    lists = (draw_sources(mock[1], 10, seed=seed) for seed in range(6))
    errors = [skysift.match(sources, mock[1], probabilistic=True).counterparts.systematic_arcsec for sources in lists]
    assert np.median(errors) < 0.3


def test_an_interrupted_match_resumes_to_the_same_rows(mock, write_part_files, tmp_path, monkeypatch):
    tables = write_part_files(mock[0], tmp_path / "sources"), mock[1]
    expected, written_paths = skysift.match(*tables, probabilistic=True).table, []
    write_part = parquet_writer.write_parquet_part

    def write_or_fail(path, *arguments):
        written_paths.append(path)
        if len(written_paths) == 4:
            raise KeyboardInterrupt
        write_part(path, *arguments)

    monkeypatch.setattr(parquet_writer, "write_parquet_part", write_or_fail)
    with pytest.raises(KeyboardInterrupt):
        skysift.match(*tables, tmp_path / "out", probabilistic=True, workers=1)
    result = skysift.match(*tables, tmp_path / "out", probabilistic=True, workers=1)
    assert len(written_paths) == 9
    assert_frame_equal(open_table(result.output).collect(), expected)
