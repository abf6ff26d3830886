import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import confusion_matrix

import skysift
from skysift import Flag, SkysiftError
from skysift.config.recipe import Recipe, load_recipe
from skysift.training.fitting import oversample_rows

CLASS_NAMES = {"STAR": "star", "GALAXY": "galaxy", "QSO": "quasar"}
SMALL_NETWORK = {"steps": 300, "teachers": 2, "trees": 5}


@pytest.fixture(scope="module")
def matched_rows():
    wise, optical = (skysift.simulate(survey, 4000, seed=2, mix=(1, 1, 1)) for survey in ("labelled", "ps1"))
    return skysift.match(wise, optical, radius=1.5, pairs="unique").table


def test_printed_scores_match_the_out_of_fold_predictions(labelled, run_cli, tmp_path):
    labelled.write_parquet(table := tmp_path / "in.parquet")
    arguments = ["--recipe", "kurcz2016", "-o", tmp_path / "m", "--predictions", tmp_path / "folds.parquet"]
    exit_code, stdout, stderr = run_cli("train", table, *arguments, "--json")
    summary, predictions = json.loads(stdout), pl.read_parquet(tmp_path / "folds.parquet")
    assert (exit_code, predictions.height) == (0, labelled.height)
    assert "simulated" in stderr and summary["card"]["simulated"]
    assert (predictions["sift_flags"] & int(Flag.IN_TRAINING_SET)).max() == 0
    predictions = predictions.drop_nulls("pred_class")
    counts = confusion_matrix(
        predictions["class"].replace(CLASS_NAMES), predictions["pred_class"], labels=list(CLASS_NAMES.values())
    )
    assert summary["rows"] == counts.sum()
    assert summary["error"] == pytest.approx(1 - np.trace(counts) / counts.sum())
    assert list(summary["completeness"].values()) == pytest.approx(np.diag(counts) / counts.sum(axis=1))
    assert list(summary["purity"].values()) == pytest.approx(np.diag(counts) / counts.sum(axis=0))


def test_train_and_info_print_the_scores_and_the_card(labelled, run_cli, tmp_path):
    labelled.write_parquet(table := tmp_path / "in.parquet")
    for _, stdout, _ in (
        run_cli("train", table, "--recipe", "kurcz2016-2d", "-o", tmp_path / "m"),
        run_cli("info", tmp_path / "m"),
    ):
        for expected_text in ("Self-check", "Cross-test", "contamination", "SIMULATED", "Stern 2012", "Mateos 2012"):
            assert expected_text in stdout


def test_duplicate_rows_do_not_leak_into_the_cross_test():
    rng = np.random.default_rng(0)
    noise = pl.DataFrame(rng.normal(size=(300, 20))).with_columns(
        pl.Series("class", rng.choice(list(CLASS_NAMES), 300))
    )
    overfitting_network = {"kind": "network", "steps": 1000, "teachers": 0}
    recipe = Recipe(name="noise", features={name: name for name in noise.columns[:-1]}, classifier=overfitting_network)
    card = skysift.train(pl.concat([noise, noise]), recipe=recipe).card
    assert card.self_check.error < 0.1
    assert card.cross_test.error > 0.55


@pytest.mark.parametrize("name", ["kurcz2016", "news2020", "ps1-wise"])
def test_model_depends_on_the_seed_but_not_on_the_worker_count(name, matched_rows):
    recipe = load_recipe(name).copy_with(classifier=SMALL_NETWORK, training={"folds": 2})
    recipe = recipe.copy_with(encoder={"steps": 300}) if recipe.encoder else recipe
    hashes = [
        skysift.train(matched_rows, recipe=recipe, workers=workers, seed=seed).model_hash
        for workers, seed in [(1, 0), (3, 0), (1, 1)]
    ]
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize("kind", ["autoencoder", "pca"])
def test_news_flags_extreme_colours_and_few_training_rows(kind, matched_rows):
    result = skysift.train(
        matched_rows, recipe=load_recipe("news2020").copy_with(encoder={"kind": kind, "steps": 2000})
    )
    assert result.error < 0.05 and result.card.off_model_share < 0.02
    assert result.card.mix == pytest.approx({"star": 0.5, "extragalactic": 0.5})
    inliers = skysift.classify(matched_rows, model=result.model).table.drop_nulls("p_xgal").head(5)
    outliers = inliers.select(matched_rows.columns).with_columns(pl.col("zMeanPSFMag") - 14, yMeanPSFMag=28.9)
    assert skysift.classify(outliers, model=result.model).flags["off_model"] == 5


@pytest.mark.parametrize(
    ("galaxy_count", "quasar_count", "mock_count"), [(1000, 333, 470), (1000, 800, 0), (10_000, 10_000, 0)]
)
def test_oversampling_follows_the_formula(galaxy_count, quasar_count, mock_count):
    labels = np.repeat([1, 2], [galaxy_count, quasar_count])
    rows = pl.DataFrame({"w1mpro": 10.0 + labels, "w2mpro": 11.0, "w1sigmpro": 0.1})
    oversampled, all_labels = oversample_rows(load_recipe("kurcz2016-2d"), rows, labels, np.random.default_rng(0))
    assert all_labels[len(labels) :].tolist() == [2] * mock_count
    if mock_count:
        mock_rows = oversampled[len(labels) :]
        assert mock_rows["w1mpro"].mean() == pytest.approx(12, abs=0.02)
        assert (mock_rows["w1mpro"].std(), mock_rows["w2mpro"].std()) == pytest.approx((0.1, 0.025), rel=0.15)


def test_per_class_limits_the_sample_and_motion_can_be_a_feature(labelled):
    recipe = load_recipe("kurcz2016")
    motion = {"motion": recipe.extra_features["motion"].model_dump() | {"use": True}}
    result = skysift.train(labelled, recipe=recipe.copy_with(training={"per_class": 100}, extra_features=motion))
    assert result.card.counts == {"star": 100, "galaxy": 100, "quasar": 100}
    assert list(result.card.ranges)[-1] == "motion" and result.removed["motion"] > 0


def test_error_weights_downweight_noisy_rows():
    rng = np.random.default_rng(0)
    x, noisy = rng.normal(size=2000), np.arange(2000) >= 500
    # The noisy rows, which are the majority, have inverted labels.
    rows = pl.DataFrame({"x": x, "sigma": np.where(noisy, 1, 0.01), "class": np.where((x > 0) ^ noisy, "a", "b")})
    unweighted = Recipe.model_validate(
        {"name": "x", "classes": {"a": [], "b": []}, "features": {"x": "x"}, "classifier": {"kernel": "linear"}}
    )
    fuzzy = unweighted.copy_with(training={"error": "sigma", "fuzzy_sigma": 0.1})
    probe = pl.DataFrame({"x": [1.0]})
    classes = [
        skysift.classify(probe, model=skysift.train(rows, recipe=recipe).model).table["pred_class"][0]
        for recipe in (unweighted, fuzzy)
    ]
    assert classes == ["b", "a"]


def test_labels_are_normalised_and_duplicates_are_removed(labelled):
    reference = skysift.train(labelled, recipe="kurcz2016-2d")
    relabelled = labelled.with_columns(pl.col("class").replace({"QSO": "Quasar   ", "STAR": " star"}))
    usable = relabelled.filter(pl.col("w1mpro").is_between(12, 14), pl.col("cc_flags") == "0000").head(7)
    unlabelled = usable.with_columns(pl.col("ra") / 2, pl.lit("").alias("class"))
    with_duplicates = skysift.train(
        pl.concat([relabelled, usable, unlabelled]).rename({"class": "CLASS"}), recipe="kurcz2016-2d"
    )
    assert with_duplicates.model_hash == reference.model_hash
    assert (with_duplicates.removed["repeated source"], with_duplicates.removed["no label"]) == (7, 7)
    conflicting = usable.with_columns(pl.col("class").replace_strict({"GALAXY": "STAR"}, default="GALAXY"))
    assert skysift.train(pl.concat([relabelled, conflicting]), recipe="kurcz2016-2d").rows == reference.rows - 7


@pytest.mark.parametrize(
    ("modify_table", "message"),
    [
        (lambda rows: rows.with_columns(pl.col("class").replace({"QSO": "QS0"})), "unknown label 'QS0'"),
        (lambda rows: rows.filter(pl.col("class") == "STAR"), "0 usable rows of the class 'galaxy'"),
        (lambda rows: rows.filter((pl.col("class") != "QSO") | (pl.row_index() < 15)), "class 'quasar'"),
        (lambda rows: rows.drop("class"), "--label"),
        (lambda rows: rows.drop("w1mag_3"), "no column 'w1mag_3'"),
        (lambda rows: rows.clear(), "0 usable rows"),
    ],
)
def test_invalid_table_raises_and_writes_no_output(modify_table, message, labelled, tmp_path):
    with pytest.raises(SkysiftError, match=message):
        skysift.train(modify_table(labelled), tmp_path / "m", recipe="kurcz2016", predictions=tmp_path / "p.csv")
    assert not list(tmp_path.iterdir())


def test_custom_survey_needs_only_a_recipe(labelled, tmp_path):
    rows = labelled.select(MAG_A=pl.col("w1mpro"), MAG_B=pl.col("w2mpro").fill_null(99), kind=pl.col("class"))
    (recipe := tmp_path / "custom.toml").write_text(
        'name = "custom"\n[columns]\nb = { names = ["MAG_B"], missing = [99] }\n[features]\ncolour = "mag_a - b"\n'
    )
    model = skysift.train(rows, recipe=recipe, label="kind").model
    probes = pl.DataFrame({"MAG_A": [15.0, 15.0], "MAG_B": [13.8, 99]})
    assert skysift.classify(probes, model=model).table["pred_class"].to_list() == ["quasar", None]
