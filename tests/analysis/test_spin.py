import json
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from astropy.table import Table

import skysift
from skysift import SkysiftError

col = pl.col
OMEGA = np.array([300.0, -200.0, 100.0])


def build_design_matrix(ra, dec):
    """Shape (sources, 2, 3), in mas per µas."""
    alpha, delta = np.radians(np.asarray(ra)), np.radians(np.asarray(dec))
    east = [np.sin(delta) * np.cos(alpha), np.sin(delta) * np.sin(alpha), -np.cos(delta)]
    north = [-np.sin(alpha), np.cos(alpha), 0 * alpha]
    return np.transpose([east, north], (2, 0, 1)) / 1000


def fit_least_squares(gaia):
    gaia = gaia.drop_nulls("pmra")
    east, north, rho = (gaia[name].to_numpy() for name in ("pmra_error", "pmdec_error", "pmra_pmdec_corr"))
    weight = np.linalg.inv(np.transpose([[east**2, rho * east * north], [rho * east * north, north**2]]))
    matrix, motion = build_design_matrix(gaia["ra"], gaia["dec"]), gaia.select("pmra", "pmdec").to_numpy()
    normal = np.einsum("nia,nij,njb->ab", matrix, weight, matrix)
    return np.linalg.solve(normal, np.einsum("nia,nij,nj->a", matrix, weight, motion))


@pytest.fixture(scope="module")
def quasars():
    """Three surveys of simulated quasars. Each has a pmra, and only Gaia's rotates by OMEGA."""
    sky = {name: skysift.simulate(name, 1500, seed=7, mix=(0, 0, 1)) for name in ("allwise", "ps1", "gaia")}
    shift = build_design_matrix(sky["gaia"]["ra"], sky["gaia"]["dec"]) @ OMEGA
    sky["gaia"] = sky["gaia"].with_columns(col("pmra") + shift[:, 0], col("pmdec") + shift[:, 1])
    sky["ps1"] = sky["ps1"].with_columns(pmra=40.0, pmraErr=5.0, pmdec=-40.0, pmdecErr=5.0)
    return sky


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("order", list(permutations(["allwise", "ps1", "gaia"])), ids="-".join)
def test_motions_come_from_gaia(quasars, order, suffix, tmp_path):
    first, second, third = (quasars[name] for name in order)
    pair_path, triple_path = tmp_path / f"two.{suffix}", tmp_path / f"three.{suffix}"
    skysift.match(first, second, pair_path, radius=1, pairs="mutual")
    skysift.match(pair_path, third, triple_path, radius=1, pairs="mutual")
    matched = (pl.read_csv if suffix == "csv" else pl.read_parquet)(triple_path)
    gaia = matched.select("source_id").join(quasars["gaia"], on="source_id")

    result = skysift.spin(triple_path)

    assert result.sources == gaia["pmra"].count() > 300
    assert result.omega_uas_per_yr == pytest.approx(fit_least_squares(gaia), abs=0.05)
    assert (np.abs(result.omega_uas_per_yr - OMEGA) < 4 * np.array(result.error_uas_per_yr)).all()


def test_binned_fits_over_several_parts_match_least_squares(quasars, tmp_path):
    gaia = quasars["gaia"]
    for index, part in enumerate(gaia.iter_slices(300)):
        part.write_parquet(tmp_path / f"{index}.parquet")
    result = skysift.spin(tmp_path, bins=[2, 3, 19, 21])
    assert result.omega_uas_per_yr == pytest.approx(fit_least_squares(gaia), abs=0.01)
    empty, bright, _ = result.by_magnitude
    assert empty.measured.omega_uas_per_yr is None and empty.measured.sources == 0
    expected = fit_least_squares(gaia.filter(col("phot_g_mean_mag") < 19))
    assert bright.measured.omega_uas_per_yr == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_purity_needs_a_left_join(suffix, tmp_path):
    ps1, gaia = (skysift.simulate(name, 8000, seed=8, mix=(1, 8, 3)) for name in ("ps1", "gaia"))
    p = np.random.default_rng(0).beta(2, 0.1, ps1.height)
    ps1 = ps1.with_columns(p_star=1 - p, p_xgal=p)
    for join in ("left", "inner"):
        skysift.match(ps1, gaia, tmp_path / f"{join}.{suffix}", radius=0.5, join=join)
    rows = skysift.match(ps1, gaia, radius=0.5, join="left").table.filter(col("p_xgal") > 0.5, col("decMean") > -30)
    measured = rows.drop_nulls("pmra")
    motionless = measured.filter(
        (col("pmra") / col("pmra_error")) ** 2 + (col("pmdec") / col("pmdec_error")) ** 2 < 25, col("p_xgal") > 0.95
    )
    g = col("gMeanPSFMag")
    limit = measured.filter(g > 0)["gMeanPSFMag"].quantile(0.95, "higher")
    expected = 1 - (measured.height - motionless.height) / rows.filter(g > 0, g <= limit).height

    result = skysift.spin(tmp_path / f"left.{suffix}", min_dec=-30)

    assert result.astrometric_purity.purity == pytest.approx(expected, abs=1e-3)
    assert result.motionless.sources == motionless.height
    assert result.motionless.omega_uas_per_yr == pytest.approx(fit_least_squares(motionless), abs=0.05)
    assert result.sources + sum(result.removed.values()) == result.rows
    inner = skysift.spin(tmp_path / f"inner.{suffix}")
    assert inner.astrometric_purity is None and any("--join left" in note for note in inner.notes)


def test_command_prints_the_fit_and_writes_an_escaped_page(quasars, run_cli, tmp_path):
    path = tmp_path / "<b>gaia.csv"
    quasars["gaia"].write_csv(path)
    exit_code, stdout, _ = run_cli("spin", path, "-o", tmp_path / "spin.html")
    assert exit_code == 0 and "μδ = −ωx sinα + ωy cosα" in stdout
    page = (tmp_path / "spin.html").read_text("utf-8")
    assert "data:image/png" in page and "<b>gaia" not in page
    omega = json.loads(run_cli("spin", path, "--json")[1])["omega_uas_per_yr"]
    assert omega == pytest.approx(fit_least_squares(quasars["gaia"]), abs=0.01)


def test_invalid_input_raises_and_writes_no_output(quasars, tmp_path):
    gaia = quasars["gaia"]
    for table, options, message in [
        (quasars["allwise"], {}, "no Gaia proper motions"),
        (gaia[:2], {}, "at least 3"),
        (gaia[:0], {}, "at least 3"),
        (gaia, {"max_ebv": 0.1}, "--dust"),
        (gaia, {"bins": [20, 18]}, "rising order"),
        (gaia, {"magnitude": "nothing"}, "no column 'nothing'"),
    ]:
        with pytest.raises(SkysiftError, match=message):
            skysift.spin(table, tmp_path / "spin.html", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.real_data
def test_icrf_quasars_give_the_reference_rotation(data_directory):
    path = data_directory / "catalogues" / "gaia_dr2_icrf_quasars.fits"
    result = skysift.spin(path)
    assert result.omega_uas_per_yr == pytest.approx((15.9, 10.2, 0.4), abs=0.05)
    assert result.error_uas_per_yr == pytest.approx((4.7, 4.3, 5.3), abs=0.05)
    assert result.sources == result.motionless.sources == 2820

    table = Table.read(path, unit_parse_strict="silent")[
        "ra", "dec", "pmra", "pmdec", "pmra_error", "pmdec_error", "pmra_pmdec_corr"
    ]
    shift = build_design_matrix(table["ra"], table["dec"]) @ (10 * OMEGA)
    table["pmra"] += shift[:, 0]
    table["pmdec"] += shift[:, 1]
    assert skysift.spin(table).omega_uas_per_yr == pytest.approx(result.omega_uas_per_yr + 10 * OMEGA, abs=0.01)


@pytest.mark.parametrize("is_simulated", [False, True])
def test_the_simulated_note_follows_the_values_of_the_column(is_simulated):
    notes = skysift.spin(skysift.simulate("gaia", 2000).with_columns(simulated=is_simulated)).notes
    assert any("simulated" in note for note in notes) == is_simulated
