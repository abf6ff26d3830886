import json

import numpy as np
import polars as pl
import pytest
from astropy.coordinates import SkyCoord

import skysift
from skysift import SkysiftError
from skysift.config.recipe import load_recipe
from skysift.tables.reader import open_table

col = pl.col


@pytest.fixture(scope="module")
def directory(kurcz_model, tmp_path_factory):
    """Classified tables. The NEWS one has random probabilities, and no model metadata."""
    directory = tmp_path_factory.mktemp("classified")
    wise, ps1, gaia = (skysift.simulate(name, 8000, seed=3, mix=(1, 1, 1)) for name in ("allwise", "ps1", "gaia"))
    for suffix in ("parquet", "csv"):
        skysift.classify(wise, directory / f"kurcz.{suffix}", model=kurcz_model)
    skysift.classify(wise, directory / "wise.csv", model="wise")
    p = np.random.default_rng(0).beta(0.5, 0.2, wise.height)
    skysift.match(wise.with_columns(p_star=1 - p, p_xgal=p), ps1, directory / "two.parquet", radius=1.5)
    skysift.match(directory / "two.parquet", gaia, directory / "news.csv", radius=0.5, join="left")
    return directory


def is_outside_plane(table):
    galactic = SkyCoord(table["ra"].to_numpy(), table["dec"].to_numpy(), unit="deg").galactic
    return pl.Series(np.abs(galactic.b.deg) >= 5 + 15 / (1 + (galactic.l.wrap_at("180d").deg / 60) ** 2))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("sample", ["stars", "galaxies", "quasars"])
def test_kurcz_samples_match_direct_filters(directory, sample, suffix):
    table = pl.read_parquet(directory / "kurcz.parquet")
    cuts = {
        "stars": [col("pred_class") == "star"],
        "galaxies": [is_outside_plane(table), col("w2mpro") <= 16.1, col("p_galaxy") > 0.6],
        "quasars": [is_outside_plane(table), col("w1mpro") >= 10.4, col("w2mpro") >= 10.1, col("p_quasar") > 0.5],
    }
    result = skysift.select(directory / f"kurcz.{suffix}", sample=sample)
    assert result.table["cntr"].to_list() == table.filter(*cuts[sample])["cntr"].to_list()
    assert result.table.columns == table.columns
    assert 0 < result.selected == result.table.height == result.rows - sum(result.removed.values())
    assert result.removed["class (no value)"] == table["pred_class"].null_count()


def test_recipe_of_a_shipped_model_is_inferred_from_csv(directory):
    table = pl.read_csv(directory / "wise.csv")
    expected = table.filter(col("p_galaxy") > 0.5, (col("sift_flags") & 8) == 0)
    result = skysift.select(directory / "wise.csv", sample="galaxies")
    assert result.table["cntr"].to_list() == expected["cntr"].to_list() and result.recipe == "wise"


def test_ambiguous_sample_requires_a_recipe(directory, kurcz_model):
    table = pl.read_parquet(directory / "kurcz.parquet").filter(col("pred_class").is_not_null())
    with pytest.raises(SkysiftError, match=r"different cuts in .*kurcz2016.*wise.*--recipe"):
        skysift.select(table, sample="galaxies")
    expected = skysift.select(directory / "kurcz.parquet", sample="galaxies").table
    assert skysift.select(table, sample="galaxies", recipe="kurcz2016").table.equals(expected)
    assert skysift.select(table, sample="galaxies", model=kurcz_model).table.equals(expected)


@pytest.mark.parametrize("sample", ["extragalactic", "reliable", "point-like", "quasars"])
def test_news_samples_match_direct_filters(directory, sample):
    g, size = col("gMeanPSFMag"), col("gMeanPSFMag") - col("gMeanKronMag")
    cuts = {
        "extragalactic": [],
        "reliable": [col("ebv") < 0.2, col("w1mpro") < 17],
        "point-like": [g > 0, g < 21, size > -0.25, size < 0.05],
        "quasars": [col("w1mpro") - col("w2mpro") > 0.8],
    }
    expected = pl.read_csv(directory / "news.csv").filter(col("p_xgal") > 0.5, *cuts[sample])
    assert expected.height
    assert skysift.select(directory / "news.csv", sample=sample).table["cntr"].to_list() == expected["cntr"].to_list()


def test_reference_frame_excludes_known_quasars(directory, run_cli, tmp_path):
    expected = pl.read_csv(directory / "news.csv").filter(
        col("p_xgal") > 0.95,
        col("w1mpro") - col("w2mpro") > 0.8,
        col("decMean") > -30,
        col("ebv") < 0.1,
        (col("pmra_right") / col("pmra_error")) ** 2 + (col("pmdec_right") / col("pmdec_error")) ** 2 < 25,
    )
    expected[::3].select(A=col("ra"), D=col("dec")).write_csv(tmp_path / "known.csv")
    command = ["select", directory / "news.csv", "--sample", "reference-frame", "-o", tmp_path / "out"]
    exit_code, _, stderr = run_cli(*command)
    assert exit_code == 2 and "--known LIST" in stderr
    command += ["--known", tmp_path / "known.csv", "--known-radius", 3]
    exit_code, _, stderr = run_cli(*command)
    assert exit_code == 2 and "--known-column ra=NAME" in stderr
    assert [path.name for path in tmp_path.iterdir()] == ["known.csv"]

    summary = json.loads(run_cli(*command, "--known-column", "ra=A", "--known-column", "dec=D", "--json")[1])
    assert summary["removed"]["already known"] == expected[::3].height > 10
    remaining = expected.filter(pl.int_range(pl.len()) % 3 != 0)
    assert pl.read_parquet(tmp_path / "out" / "*.parquet")["cntr"].to_list() == remaining["cntr"].to_list()


def test_a_dust_cut_is_never_skipped(directory):
    table = pl.read_csv(directory / "news.csv")
    with pytest.raises(SkysiftError, match="--dust"):
        skysift.select(table.drop("ebv"), sample="reliable")
    with_nulls = table.with_columns(ebv=pl.when(col("dec") > 0).then("ebv"))
    result = skysift.select(with_nulls, sample="reliable")
    assert result.removed["extinction (no dust value)"] == table.filter(col("p_xgal") > 0.5, col("dec") <= 0).height
    assert any("no value for them" in note for note in result.notes)


def test_cuts_use_vega_magnitudes_for_an_ab_table(kurcz_model, tmp_path):
    vega = skysift.simulate("allwise", 3000, seed=4, mix=(1, 1, 1)).drop("w3mpro")
    ab = vega.with_columns(col("w1mpro", "w1mag_1", "w1mag_3") + 2.699, col("w2mpro") + 3.339)
    skysift.classify(vega, tmp_path / "vega.parquet", model=kurcz_model)
    expected = skysift.select(tmp_path / "vega.parquet", sample="galaxies").selected
    for name in ("ab.parquet", "ab.csv"):
        skysift.classify(ab, tmp_path / name, model=kurcz_model, magnitudes="ab")
        assert skysift.select(tmp_path / name, sample="galaxies", recipe="kurcz2016").selected == expected
    open_table(tmp_path / "ab.csv").collect().drop("sift_ab_columns").write_csv(tmp_path / "ab.csv")
    with pytest.raises(SkysiftError, match="look like AB"):
        skysift.select(tmp_path / "ab.csv", sample="galaxies", recipe="kurcz2016")
    assert skysift.select(tmp_path / "ab.csv", sample="galaxies", magnitudes="ab").selected == expected


def test_sample_retains_metadata_and_can_be_empty(directory, tmp_path):
    skysift.select(directory / "kurcz.parquet", tmp_path / "stars.fits", sample="Stars")
    empty = skysift.select(tmp_path / "stars.fits", tmp_path / "none.parquet", sample="quasars")
    assert empty.selected == 0 and empty.priors["kind"] == "training"
    reselected = skysift.select(tmp_path / "none.parquet", sample="galaxies", keep="cntr,p_star")
    assert reselected.table.shape == (0, 6)


def test_user_defined_cuts_are_applied(directory):
    cuts = {"all": "true", "north": "dec > 0", "off": "(sift_flags & 1) = 1"}
    cuts["bright"] = {"keep": "no_such_column < 1", "optional": True}
    recipe = load_recipe("kurcz2016").copy_with(samples={"mine": {"cuts": cuts}})
    result = skysift.select(directory / "kurcz.parquet", sample="mine", recipe=recipe)
    expected = pl.read_parquet(directory / "kurcz.parquet").filter(col("dec") > 0, col("sift_flags") % 2 == 1)
    assert result.table.equals(expected) and result.skipped_cuts == ["bright"]


def test_command_prints_cuts_and_errors(directory, run_cli, tmp_path):
    table = directory / "kurcz.parquet"
    exit_code, stdout, _ = run_cli("select", table, "--sample", "galaxies", "-o", tmp_path / "out.csv")
    assert exit_code == 0 and "plane" in stdout and "p_galaxy > 0.6" in stdout
    for arguments, message in [
        (["--sample", "galaxies", "-o", tmp_path / "out.csv"], "already exists"),
        (["--sample", "galaxies", "-o", table, "--overwrite"], "is an input"),
        (["--sample", "galaxys", "-o", tmp_path / "new.csv"], "Did you mean 'galaxies'"),
    ]:
        exit_code, _, stderr = run_cli("select", table, *arguments)
        assert exit_code == 2 and message in stderr
    with pytest.raises(SkysiftError, match="skysift classify"):
        skysift.select(skysift.simulate("allwise", 10), sample="stars")
