"""Expected results on the real survey tables."""

import polars as pl
import pytest

import skysift
from skysift.tables.reader import open_table

pytestmark = pytest.mark.real_data


@pytest.fixture(scope="module")
def kurcz_2d(data_directory):
    return skysift.train(data_directory / "labelled" / "sdss_wise.csv", recipe="kurcz2016-2d")


def test_kurcz_with_two_features_matches_the_error_of_libsvm(kurcz_2d):
    assert kurcz_2d.rows == 12_534
    assert 0.26 < kurcz_2d.error < 0.275
    assert not kurcz_2d.card.simulated


@pytest.mark.parametrize("name", ["allwise_viewer.csv", "allwise_upload.tbl", "allwise_bright_agn.tbl"])
def test_kurcz_model_classifies_real_downloads(name, kurcz_2d, data_directory):
    result = skysift.classify(data_directory / "catalogues" / name, model=kurcz_2d.model)
    assert result.classified > 0.6 * result.rows
    assert max(result.classes, key=result.classes.get) == ("star" if "viewer" in name else "quasar")


def test_kurcz_selection_row_counts(kurcz_model, data_directory):
    result = skysift.classify(data_directory / "catalogues" / "allwise_all_columns.csv", model=kurcz_model)
    assert (result.table.height, result.classified, result.skipped_cuts) == (1371, 1185, [])


def test_news_error_and_outliers_on_sdss(data_directory):
    path = data_directory / "labelled" / "sdss_wise.csv"
    result = skysift.train(path, recipe="news2020-sdss")
    assert result.rows == 16_387
    assert result.error < 0.019 and result.card.off_model_share < 0.001
    rows = open_table(path).collect().filter(pl.col("psfMag_g").is_between(17, 21), pl.col("w1mpro") > 14).head(100)
    outliers = rows.with_columns(modelMag_z=pl.lit(31.0), modelMag_u=pl.col("modelMag_u") - 12)
    assert skysift.classify(outliers, model=result.model).flags["off_model"] == 100


def test_news_runs_on_real_panstarrs_rows(data_directory):
    wise, optical = (skysift.simulate(survey, 9000, mix=(1, 1, 1)) for survey in ("labelled", "ps1"))
    model = skysift.train(skysift.match(wise, optical, radius=1.5).table, recipe="news2020").model
    dwarfs = skysift.classify(data_directory / "labelled" / "ps1_wise_dwarf_galaxies.fits", model=model)
    columns = {f"{band}MeanPSFMag": f"PS_{band}" for band in "grizy"}
    cluster = skysift.classify(data_directory / "labelled" / "ps1_wise_gaia_m67.fits", model=model, columns=columns)
    assert dwarfs.classes["extragalactic"] > 400 and cluster.classes["star"] > 550


def test_every_wise_table_classifies_with_no_options(data_directory):
    results = {path.name: skysift.classify(path) for path in (data_directory / "catalogues").glob("allwise_*")}
    assert len(results) == 7 and {result.model for result in results.values()} == {"wise"}
    assert all(
        result.classified > 0.95 * (result.rows - result.flags["missing_input"])
        for result in results.values()
        if result.rows
    )


@pytest.mark.parametrize(("name", "model"), [("sdss_wise.csv", "sdss-wise"), ("desi_legacy.csv", "legacy-wise")])
def test_shipped_models_flag_their_training_sources(name, model, data_directory):
    result = skysift.classify(data_directory / "labelled" / name)
    assert result.model == model
    assert result.flags["in_training_set"] >= sum(skysift.info(model).card.counts.values())


# No part of the shipped models was fitted to the tables below, or tuned on them.


def compute_star_fraction(rows):
    assert rows.height > 100
    return rows["pred_class"].eq_missing("star").mean()


def test_bright_active_galaxies_are_not_stars(data_directory):
    rows = skysift.classify(data_directory / "catalogues" / "allwise_bright_agn.tbl").table
    assert compute_star_fraction(rows.filter(pl.col("w1mpro") - pl.col("w3mpro") > 2.5)) < 0.1


def test_sources_with_a_parallax_are_stars_without_gaia(data_directory):
    rows = open_table(data_directory / "labelled" / "ps1_wise_gaia_m67.fits").collect()
    rows = rows.filter(pl.col("gaia_dr2_source.parallax_over_error") > 5)
    columns = {f"{band}MeanPSFMag": f"PS_{band}" for band in "grizy"}
    assert compute_star_fraction(skysift.classify(rows, model="ps1-wise", columns=columns).table) > 0.97


def test_dwarf_galaxies_are_not_stars(data_directory):
    result = skysift.classify(data_directory / "labelled" / "ps1_wise_dwarf_galaxies.fits")
    assert result.classes["galaxy"] + result.classes["quasar"] > 0.87 * result.rows


def test_table_priors_recover_the_stars_of_an_x_ray_list_from_2mass_and_catwise(data_directory):
    catwise, twomass = (
        open_table(data_directory / "chandra" / f"{name}.csv").collect() for name in ("catwise", "2mass")
    )
    rows = catwise.join(twomass.select("chandra_name", "^(e_)?[JHK]mag$"), on="chandra_name", how="left")
    shares = skysift.classify(rows, priors="table").priors["shares"]
    assert shares["star"] == pytest.approx((rows["source_type"] != "AGN").mean(), abs=0.05)
