import json

import numpy as np
import polars as pl
import pytest
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import skysift
from skysift import SkysiftError
from skysift.config.recipe import load_recipe
from skysift.training.studies import grid_search
from skysift.training.studies.comparisons import scale_decisions

CROSS_TEST = pl.col("test") == "cross-test"
FAST_OPTIONS = {"recipe": "kurcz2016", "folds": 3}


@pytest.fixture(scope="module")
def labelled_rows():
    return skysift.simulate("labelled", 20_000, seed=2, mix=(1, 1, 1))


@pytest.fixture(scope="module")
def matched_rows(labelled):
    return skysift.match(labelled, skysift.simulate("ps1", 6000, seed=1, mix=(1, 1, 1)), radius=1.5).table


@pytest.fixture(scope="module")
def fast_news_recipe():
    return load_recipe("news2020").copy_with(encoder={"steps": 300}, training={"folds": 3})


def test_scores_agree_with_libsvm(labelled_rows):
    rows = labelled_rows.filter(pl.col("w1mpro").is_between(10, 15.9)).select("w1mpro", "w2mpro", "class").drop_nulls()
    rows = rows.group_by("class", maintain_order=True).head(400)
    features = np.c_[rows["w1mpro"], rows["w1mpro"] - rows["w2mpro"]]
    reference_svm = make_pipeline(StandardScaler(), SVC(kernel="poly", gamma=0.5, coef0=1))
    is_correct = cross_val_predict(reference_svm, features, rows["class"].to_numpy(), cv=10) == rows["class"].to_numpy()
    result = skysift.study("size", rows, recipe="kurcz2016-2d", sizes=[400], limits=[16], repeats=2)
    scores = result.table.filter(CROSS_TEST)
    assert scores["error"][0] == pytest.approx(1 - is_correct.mean(), abs=0.015)
    assert scores["completeness"].mean() == pytest.approx(is_correct.mean(), abs=0.015)


def test_sizes_with_too_few_rows_have_null_scores(labelled_rows, run_cli, tmp_path):
    labelled_rows.write_parquet(tmp_path / "sky.parquet")
    options = ["--recipe", "kurcz2016", "--sizes", "50,90000", "--repeats", 2, "--folds", 3, "--limits", "5,16"]
    exit_code, stdout, stderr = run_cli(
        "study", "size", tmp_path / "sky.parquet", *options, "-o", tmp_path / "size.html", "--json"
    )
    assert exit_code == 0 and "cannot fill 3 of the 4" in stderr and "simulated sky" in stderr
    table = pl.read_csv(tmp_path / "size_numbers.csv")
    assert table.to_dicts() == json.loads(stdout)["numbers"]
    has_scores = (table["per_class"] == 50) & (table["limit"] == 16)
    for name in ("completeness", "purity", "contamination", "error", "purity_sd"):
        assert table[name].is_not_null().to_list() == has_scores.to_list()


def test_mocks_complete_a_sample_but_are_not_scored(labelled_rows):
    rows = labelled_rows.filter(pl.col("w1mpro").is_between(10, 15.9)).select("w1mpro", "w2mpro", "class").drop_nulls()
    imbalanced_rows = pl.concat([rows.filter(pl.col("class") != "QSO"), rows.filter(pl.col("class") == "QSO")[:13]])
    result = skysift.study("size", imbalanced_rows, recipe="kurcz2016-2d", sizes=[300], limits=[16], repeats=1)
    quasars = result.table.filter(CROSS_TEST, pl.col("class") == "quasar").to_dicts()[0]
    assert quasars["real_sources"] == 13
    assert quasars["completeness"] * 13 == pytest.approx(round(quasars["completeness"] * 13))


def test_results_do_not_depend_on_worker_count(labelled_rows):
    serial, parallel = (
        skysift.study("depth", labelled_rows, **FAST_OPTIONS, per_class=50, limits=[16], workers=n) for n in (1, 2)
    )
    assert serial.numbers == parallel.numbers


def test_depth_reports_its_dust_column(labelled_rows):
    options = {**FAST_OPTIONS, "limits": [16], "repeats": 1, "per_class": 40}
    by_ebv = skysift.study("depth", labelled_rows, **options)
    assert by_ebv.table["ebv"].n_unique() == 4 and any("no 100 µm map" in note for note in by_ebv.notes)
    by_i100 = skysift.study("depth", labelled_rows.with_columns(i100=pl.col("ebv") * 50), **options)
    assert by_i100.table["i100"][0] == "[0, 1)" and not any("100 µm" in note for note in by_i100.notes)
    assert by_i100.table.drop("i100").equals(by_ebv.table.drop("ebv"))
    assert any(
        "not binned by dust" in note for note in skysift.study("depth", labelled_rows.drop("ebv"), **options).notes
    )


def test_features_are_compared_on_the_same_rows(labelled_rows):
    result = skysift.study("features", labelled_rows, **FAST_OPTIONS, limits=[16], repeats=1)
    scores = result.table.filter(CROSS_TEST, pl.col("class") == "star")
    assert scores["features"].to_list() == ["w1 + w1_w2", "+ concentration", "+ motion"]
    assert scores["real_sources"].n_unique() == 1 and result.removed["motion"] > 0
    assert scores["error"][1] < scores["error"][0]
    without_motion = skysift.study(
        "features", labelled_rows.drop("pmra", "sigpmra"), **FAST_OPTIONS, per_class=50, limits=[16]
    )
    assert without_motion.table["features"].n_unique() == 2 and any(
        "motion is not studied" in note for note in without_motion.notes
    )


def test_encoders_are_compared(matched_rows, fast_news_recipe):
    result = skysift.study("features", matched_rows, recipe=fast_news_recipe, limits=[23], repeats=1, per_class=200)
    assert set(result.table["features"]) == {"autoencoder", "pca", "no encoder"}
    assert result.table["error"].max() < 0.2


def test_kernel_study_plots_training_and_validation_decisions(labelled_rows, tmp_path):
    result = skysift.study(
        "kernels",
        labelled_rows,
        tmp_path / "k.html",
        **FAST_OPTIONS,
        per_class=200,
        figures=tmp_path / "figures",
        figure_format="png",
    )
    assert set(result.table["kernel"]) == {"polynomial", "rbf"}
    for name, row_count in (("decisions_training", 198), ("decisions_validation", 2)):
        assert (tmp_path / "figures" / f"{name}.png").exists()
        panels = result.figures[name].axes
        assert len(panels) == 6
        assert {patch.get_data().values.sum() for axes in panels for patch in axes.patches} == {row_count}
    assert scale_decisions(np.array([-1e9, -1, 0, 2])) == pytest.approx([-1, np.exp(-1) - 1, 0, 1 - np.exp(-2)])


def test_tuning_writes_a_recipe_that_trains(labelled_rows, run_cli, tmp_path):
    labelled_rows.write_parquet(tmp_path / "sky.parquet")
    grid = ["--grid", "C=1e-5,3", "--grid", "gamma=0.5", "--grid", "coef0=0,2"]
    options = ["--recipe", "kurcz2016", "--folds", 3, "--per-class", 200, "-o", tmp_path / "t.html", "--json"]
    summary = json.loads(run_cli("study", "tuning", tmp_path / "sky.parquet", *grid, *options)[1])
    best_row = min(summary["numbers"], key=lambda row: row["error"])
    assert summary["best"] == {name: best_row[name] for name in ("C", "gamma", "coef0")} and best_row["C"] == 3
    expected_recipe = load_recipe("kurcz2016").copy_with(
        name="kurcz2016-tuned", classifier=summary["best"], training={"folds": 3}
    )
    assert load_recipe(tmp_path / "t_recipe.toml") == expected_recipe
    assert skysift.train(labelled_rows[:3000], recipe=tmp_path / "t_recipe.toml").error < 0.3


def test_holdout_rows_are_excluded_from_the_grid_search(labelled_rows, monkeypatch):
    search_ra, holdout_ra = set(), set()
    run_cross_validation, compute_features = grid_search.run_cross_validation, grid_search.compute_features

    def spy_cross_validation(recipe, training, *args):
        search_ra.update(training.rows["ra"])
        return run_cross_validation(recipe, training, *args)

    def spy_compute_features(recipe, rows):
        holdout_ra.clear()
        holdout_ra.update(rows["ra"])
        return compute_features(recipe, rows)

    monkeypatch.setattr(grid_search, "run_cross_validation", spy_cross_validation)
    monkeypatch.setattr(grid_search, "compute_features", spy_compute_features)
    result = skysift.study(
        "tuning", labelled_rows, **FAST_OPTIONS, per_class=100, grid={"C": [1], "gamma": [1], "coef0": [1, 2]}
    )
    assert (len(search_ra), len(holdout_ra), result.held_out["rows"]) == (225, 75, 75) and not search_ra & holdout_ra


def test_tuning_news_selects_c_by_auc_and_nu_by_off_model_fraction(matched_rows, fast_news_recipe, tmp_path):
    grid = {"C": [1e-6, 1], "nu": [1e-4, 0.2], "off_model_gamma": [0.01]}
    result = skysift.study("tuning", matched_rows, recipe=fast_news_recipe, grid=grid, tuned_recipe=tmp_path / "r.toml")
    assert result.best == {"C": 1, "nu": 1e-4, "off_model_gamma": 0.01}
    assert result.table.filter(pl.col("nu") == 0.2)["off_model_share"].item() == pytest.approx(0.2, abs=0.03)
    assert result.held_out["tuned"]["auc"] > 0.95 and load_recipe(tmp_path / "r.toml") == result.tuned


def test_training_follows_the_oversampling_formula(labelled_rows, matched_rows, fast_news_recipe):
    rows = labelled_rows.filter(pl.col("w1mpro").is_between(10, 15.9)).select("w1mpro", "w2mpro", "class").drop_nulls()
    rows = rows.filter((pl.col("class") != "QSO") | (pl.int_range(pl.len()) % 5 == 0))
    result = skysift.study("training", rows, recipe="kurcz2016-2d", limits=[15])
    bright_labels = rows.filter(pl.col("w1mpro") < 15)["class"]
    galaxy_count, quasar_count = (bright_labels == "GALAXY").sum(), (bright_labels == "QSO").sum()
    mock_count = 10 * np.ceil((0.8 * galaxy_count - quasar_count) / 10)
    assert mock_count > 0 and result.table["after"].to_list()[1:] == [galaxy_count, quasar_count + mock_count]
    assert set(result.figures) == {"features", "oversampling"}
    balanced = skysift.study("training", labelled_rows, recipe="kurcz2016-2d")
    assert set(balanced.figures) == {"features"} and "needs no oversampling" in balanced.verdict
    encoded = skysift.study("training", matched_rows, recipe=fast_news_recipe).figures["features"]
    assert encoded.axes[0].get_xlabel() == "encoded feature 1"


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("kernel", {}, "Did you mean 'kernels'"),
        ("size", {"label": "kind"}, "--label"),
        ("size", {"sizes": [10**6]}, "can fill no size"),
        ("size", {"sizes": [2]}, "10 or more"),
        ("size", {"repeats": 0}, "1 or more"),
        ("depth", {"sizes": [100]}, "is for size"),
        ("tuning", {"grid": {"nu": [0.1]}}, "give values of C, gamma, coef0"),
        ("tuning", {"grid": {"C": [-1]}}, "greater than 0"),
        ("tuning", {"recipe": "wise"}, "is for SVMs"),
    ],
)
def test_invalid_options_raise_and_write_no_files(labelled, kind, options, message, tmp_path):
    with pytest.raises(SkysiftError, match=message):
        skysift.study(kind, labelled, tmp_path / "out.html", **{"recipe": "kurcz2016", **options})
    assert not list(tmp_path.iterdir())


def test_numbers_output_cannot_overwrite_the_input(labelled, tmp_path):
    labelled.write_csv(path := tmp_path / "a_numbers.csv")
    with pytest.raises(SkysiftError, match="is an input"):
        skysift.study("size", path, tmp_path / "a.html", recipe="kurcz2016", overwrite=True)


@pytest.mark.real_data
def test_depth_and_feature_studies_on_real_data(data_directory):
    path = data_directory / "labelled" / "sdss_wise.csv"
    dust = f"{data_directory}/sky/sfd_ebv_nside64_ring_galactic.fits:galactic"
    result = skysift.study("depth", path, recipe="kurcz2016-2d", dust=dust, limits=[16], repeats=1, folds=3)
    assert result.rows == 12_534 and result.table["error"].is_between(0.18, 0.32).all()
    with pytest.raises(SkysiftError, match="nothing to compare"):
        skysift.study("features", path, recipe="kurcz2016-2d")
