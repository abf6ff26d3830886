import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table
from polars.testing import assert_frame_equal

import skysift
from skysift import Flag, SkysiftError
from skysift.tables import table as table_module
from skysift.tables.reader import open_table

PROBABILITY_COLUMNS = ["p_star", "p_galaxy", "p_quasar"]
ADDED_COLUMNS = ["pred_class", *PROBABILITY_COLUMNS, "sift_flags"]
SUBCLASS_COLUMNS = ["pred_subclass", "p_brown_dwarf", "p_yso"]


@pytest.fixture(scope="module")
def sources():
    return skysift.simulate("allwise", 3000, seed=5)


def predict_columns(table, **options):
    return skysift.classify(table, **options).table.select(ADDED_COLUMNS)


@pytest.fixture(params=["wise", "kurcz"])
def model(request, kurcz_model):
    return kurcz_model if request.param == "kurcz" else None


def test_output_has_every_row_with_consistent_predictions(sources, model):
    result = skysift.classify(sources, model=model)
    assert_frame_equal(result.table.drop(ADDED_COLUMNS + SUBCLASS_COLUMNS * (model is None)), sources)
    unclassified = (result.table["sift_flags"] & 7) > 0
    for name in ADDED_COLUMNS[:-1]:
        assert result.table[name].is_null().equals(unclassified, check_names=False)
    classified = result.table.filter(~unclassified)
    probabilities = classified.select(PROBABILITY_COLUMNS).to_numpy()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)
    expected_classes = [PROBABILITY_COLUMNS[index][2:] for index in probabilities.argmax(axis=1)]
    assert classified["pred_class"].to_list() == expected_classes
    assert result.classes == dict(classified["pred_class"].value_counts().iter_rows())
    assert result.flags == {flag.key: ((result.table["sift_flags"] & int(flag)) > 0).sum() for flag in Flag}


def test_predictions_do_not_depend_on_other_rows(sources, model, monkeypatch):
    expected = predict_columns(sources, model=model)
    order = np.random.default_rng(0).permutation(sources.height)
    red_rows = np.flatnonzero((sources["w1mpro"] - sources["w2mpro"]).fill_null(0) > 0.8)
    monkeypatch.setattr(table_module, "get_part_size", lambda columns: 701)
    for rows in (order, red_rows, [17]):
        assert_frame_equal(predict_columns(sources[rows], model=model, workers=3), expected[rows], check_exact=True)


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".tsv.gz", ".fits", ".vot", ".ecsv", ".tbl", ""])
def test_predictions_are_equal_in_every_format(sources, suffix, tmp_path):
    first_result = skysift.classify(sources.head(200), tmp_path / f"a{suffix}")
    reclassified = skysift.classify(first_result.output).table
    assert_frame_equal(reclassified.select(ADDED_COLUMNS), predict_columns(sources.head(200)), check_exact=True)
    assert reclassified["pred_class_previous"].to_list() == reclassified["pred_class"].to_list()
    if "sv" not in suffix or suffix == ".ecsv":
        metadata = open_table(first_result.output).header.metadata.to_dict()
        assert (metadata["model"]["hash"], metadata["priors"]) == (first_result.model_hash, first_result.priors)
        assert (metadata["version"], metadata["recipe"]["name"]) == (skysift.__version__, "wise")


def test_output_table_has_the_input_type(sources):
    rows, expected = sources.head(50), predict_columns(sources.head(50))["p_star"].to_list()
    indexed = rows.to_pandas().set_index("cntr")
    for input_table in (indexed, rows.to_arrow(), Table.from_pandas(rows.to_pandas())):
        output_table = skysift.classify(input_table).table
        assert type(output_table) is type(input_table)
        assert open_table(output_table).collect()["p_star"].to_list() == expected
    assert skysift.classify(indexed).table.index.equals(indexed.index)


def test_flags_follow_the_papers_rules(sources, kurcz_model):
    result = skysift.classify(sources, model=kurcz_model).table
    flagged = {flag: ((result["sift_flags"] & int(flag)) > 0).to_numpy() for flag in Flag}
    values = {name: sources[name].to_numpy() for name in sources.columns}
    contaminated = np.array([bool(set(value[:2]) & set("DPHO")) for value in values["cc_flags"]])
    failed = (values["w1mpro"] <= 9.5) | (values["w1mpro"] >= 16) | (values["w1snr"] < 5) | (values["w2snr"] < 2)
    failed |= contaminated | (values["w1sat"] > np.float32(0.1)) | (values["w2sat"] > np.float32(0.1))
    assert np.array_equal(flagged[Flag.FAILED_SELECTION], failed)
    coordinates = SkyCoord(values["ra"], values["dec"], unit="deg").galactic
    in_plane = np.abs(coordinates.b.deg) < 5 + 15 / (1 + (coordinates.l.wrap_at("180d").deg / 60) ** 2)
    assert np.array_equal(flagged[Flag.CROWDED_PLANE], in_plane)
    assert np.array_equal(flagged[Flag.HIGH_EXTINCTION], values["ebv"] >= np.float32(0.2))
    assert not flagged[Flag.IN_TRAINING_SET].any()


def test_training_sources_are_flagged_within_one_arcsecond(labelled, kurcz_model):
    rng = np.random.default_rng(0)
    coordinates = SkyCoord(labelled["ra"].to_numpy(), labelled["dec"].to_numpy(), unit="deg")

    def compute_flags(offset_arcsec):
        angles = rng.uniform(0, 6.28, len(coordinates))
        shifted = coordinates.directional_offset_by(angles, np.radians(offset_arcsec / 3600))
        table = labelled.with_columns(ra=shifted.ra.deg, dec=shifted.dec.deg)
        return predict_columns(table, model=kurcz_model)["sift_flags"]

    flags = compute_flags(1.0)
    assert ((flags & int(Flag.IN_TRAINING_SET)) > 0).equals((flags & 7) == 0)
    assert (compute_flags(8.0) & int(Flag.IN_TRAINING_SET)).max() == 0


def test_only_a_row_without_any_detection_is_a_missing_input():
    rows = pl.DataFrame({"w1mpro": [14.0, None, 9999, 14, 14], "w2mpro": [14.0, 14, None, None, 14]})
    assert predict_columns(rows)["sift_flags"].to_list() == [0, 0, 2, 0, 0]
    errors = pl.Series([0.03] * 4 + [None])
    assert predict_columns(rows.with_columns(w1sigmpro=errors, w2sigmpro=errors))["sift_flags"][4] == 2


def test_an_absent_column_is_not_a_non_detection():
    row = pl.DataFrame({"w1mpro": [14.3], "w2mpro": [14.25]})
    undetected = row.with_columns(pl.lit(None, float).alias(f"{band}_m_2mass") for band in "jhk")
    p_absent, p_undetected = (predict_columns(table, priors="training")["p_star"].item() for table in (row, undetected))
    # A star this bright would be in 2MASS.
    assert p_undetected < p_absent - 0.1


def test_a_w3_limit_is_not_a_measurement():
    rows = pl.DataFrame({"w1mpro": [15.5] * 2, "w2mpro": [15.4] * 2, "w3mpro": [11.8] * 2, "w3sigmpro": [0.25, None]})
    p_detected, p_limit = predict_columns(rows, priors="training")["p_star"]
    assert p_detected < p_limit - 0.1


@pytest.mark.parametrize(("w1", "w2"), [(17, 9), (14, 19), (25, 25)])
def test_outliers_get_no_class(w1, w2):
    assert predict_columns(pl.DataFrame({"w1mpro": [float(w1)], "w2mpro": [float(w2)]})).row(0) == (*[None] * 4, 4)


def test_an_impossible_magnitude_is_missing():
    rows = predict_columns(pl.DataFrame({"w1mpro": [1e30, None, 1e30], "w2mpro": [14.0, 14, None]}))
    assert rows.row(0) == rows.row(1) and rows.row(2) == (*[None] * 4, 2)


def test_ab_magnitudes_and_fluxes_are_rejected_or_converted(sources, tmp_path):
    wise = sources.select("w1mpro", "w2mpro")
    ab = wise.with_columns(pl.col("w1mpro") + 2.699, pl.col("w2mpro") + 3.339)
    with pytest.raises(SkysiftError, match="look like AB"):
        skysift.classify(ab, tmp_path / "out.parquet")
    with pytest.raises(SkysiftError, match="fluxes"):
        skysift.classify(
            ab.with_columns(((23.9 - pl.col(name)) * 0.921).exp().alias(name) for name in ab.columns), tmp_path / "out"
        )
    assert not list(tmp_path.iterdir())
    assert_frame_equal(predict_columns(ab, magnitudes="ab"), predict_columns(wise), abs_tol=1e-3)


def test_default_model_uses_the_most_columns(sources):
    matched = skysift.match(sources, skysift.simulate("ps1", 3000, seed=5), radius=1.5).table
    assert skysift.classify(matched).model == "ps1-wise"
    assert skysift.classify(sources).model == "wise"
    with pytest.raises(SkysiftError, match="has no band that any shipped model uses"):
        skysift.classify(sources.select("ra", "dec"))


def test_keep_and_columns_options(sources):
    renamed = sources.select("cntr", W1="w1mpro", W2="w2mpro")
    result = skysift.classify(renamed, keep="CNTR", columns={"w1mpro": "W1", "w2mpro": "w2"})
    assert result.table.columns == ["cntr", *ADDED_COLUMNS, *SUBCLASS_COLUMNS]
    assert_frame_equal(result.table.select(ADDED_COLUMNS), predict_columns(sources.select("w1mpro", "w2mpro")))
    assert any("3,000 rows have no position" in note for note in result.notes)


def test_empty_input_gives_the_full_schema(sources, tmp_path):
    skysift.classify(sources.clear(), tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").schema == skysift.classify(sources).table.schema


def test_the_command_prints_json_and_notes_a_simulated_model(sources, kurcz_model, run_cli, tmp_path):
    sources.write_csv(path := tmp_path / "in.csv")
    exit_code, stdout, stderr = run_cli("classify", path, "--model", kurcz_model, "-o", tmp_path / "out.fits", "--json")
    assert (exit_code, json.loads(stdout)["rows"], json.loads(stdout)["simulated"]) == (0, 3000, True)
    assert "simulated sky" in stderr
    assert len(Table.read(tmp_path / "out.fits")) == 3000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "kurcz2016"], "skysift train"),
        (["--model", "wyse"], "Did you mean 'wise'"),
        (["--model", "legacy-wise"], "in.csv has no band that legacy-wise uses"),
        (["--keep", "cnt"], "Did you mean 'cntr'"),
        (["--column", "w1mpro"], "QUANTITY=NAME"),
        (["--column", "w1mpr=w1mag_1"], "Did you mean 'w1mpro'"),
        (["--column", "w1mpro=cc_flags"], "not a number"),
        (["--workers", "0"], "1 or more"),
        (["--priors", "star=1,galaxy=-1,quasar=1"], "0 or more"),
        (["--priors", "star=1,galaxy=1,comet=1"], "unknown class 'comet'"),
        (["--priors", "star=1,galaxy=1"], "no share for 'quasar'"),
        (["--priors", "skies"], "Give sky, training, table"),
    ],
)
def test_invalid_input_exits_with_2_and_writes_nothing(arguments, message, sources, run_cli, tmp_path):
    sources.head(200).write_csv(path := tmp_path / "in.csv")
    exit_code, stdout, stderr = run_cli("classify", path, "-o", tmp_path / "out.csv", *arguments)
    assert (exit_code, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr
    assert list(tmp_path.iterdir()) == [path]


def test_classifying_imports_no_heavy_library(sources, tmp_path):
    sources.head(50).write_csv(tmp_path / "in.csv")
    program = (
        "import sys, skysift; skysift.classify('in.csv', 'out.parquet');"
        "print(*(m for m in ('sklearn', 'pandas', 'astropy', 'matplotlib', 'dask') if m in sys.modules))"
    )
    process = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert process.stdout.strip() == ""


def test_overwrite_keeps_foreign_files_in_the_output_directory(sources, tmp_path, monkeypatch):
    skysift.classify(sources, tmp_path / "out")
    skysift.classify(sources, tmp_path / "out", overwrite=True)
    (tmp_path / "out" / "notes.txt").write_text("mine")
    with pytest.raises(SkysiftError, match=r"such as notes\.txt"):
        skysift.classify(sources, tmp_path / "out", overwrite=True)
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    with pytest.raises(SkysiftError, match="working directory"):
        skysift.classify(sources, ".")


def test_one_ab_file_among_vega_files_is_refused_by_name(tmp_path):
    rows = skysift.simulate("allwise", 4000, seed=3).select("ra", "dec", "w1mpro", "w1sigmpro", "w2mpro", "w2sigmpro")
    (tmp_path / "parts").mkdir()
    rows.head(3800).write_csv(tmp_path / "parts" / "a.csv")
    rows.tail(200).write_csv(tmp_path / "parts" / "b.csv")
    assert skysift.classify(tmp_path / "parts").rows == 4000
    rows.tail(200).with_columns(pl.col("w1mpro") + 2.699, pl.col("w2mpro") + 3.339).write_csv(tmp_path / "parts/b.csv")
    with pytest.raises(SkysiftError, match=r"b\.csv: .*look like AB.*separately"):
        skysift.classify(tmp_path / "parts")


def test_a_categorical_magnitude_may_hold_a_sentinel():
    rows = pl.DataFrame({"w1mpro": ["14.1", "99.99", "15.0"], "w2mpro": [14.0, 14.5, 14.9]})
    result = skysift.classify(rows.cast({"w1mpro": pl.Categorical}))
    assert result.impossible_values == {"w1mpro": 1}
    assert result.table["p_star"].equals(skysift.classify(rows).table["p_star"])
