import json

import numpy as np
import polars as pl
import pytest
from astropy.coordinates import SkyCoord
from scipy.stats import binomtest
from sklearn import metrics

import skysift
from skysift import SkysiftError
from skysift.learn.metrics import count_scores
from skysift.plotting.score_figures import compute_roc_curve

CLASS_BY_LABEL = {"STAR": "star", "GALAXY": "galaxy", "QSO": "quasar"}
CLASSES = list(CLASS_BY_LABEL.values())


def read_scored_rows(path):
    rows = pl.read_parquet(path).filter(pl.col("pred_class").is_not_null(), pl.col("sift_flags") & 32 == 0)
    return rows.with_columns(truth=pl.col("class").replace_strict(CLASS_BY_LABEL))


def make_spectra(rows):
    return rows.select("ra", "dec", "class").with_columns(zwarning=0)


def test_scores_equal_scikit_learn(classified_path):
    result, rows = skysift.validate(classified_path), read_scored_rows(classified_path)
    truth, predicted = rows["truth"].to_numpy(), rows["pred_class"].to_numpy()
    assert result.rows == rows.height == 5000 - result.removed["not classified"]
    assert result.error == pytest.approx(1 - metrics.accuracy_score(truth, predicted))
    assert result.mcc == pytest.approx(metrics.matthews_corrcoef(truth, predicted))
    purity, completeness, *_ = metrics.precision_recall_fscore_support(truth, predicted, labels=CLASSES)
    assert list(result.purity.values()) == pytest.approx(purity)
    assert list(result.completeness.values()) == pytest.approx(completeness)
    for name in CLASSES:
        assert result.auc[name] == pytest.approx(metrics.roc_auc_score(truth == name, rows[f"p_{name}"]))
    two_class = result.scores.star_against_extragalactic
    assert two_class.mcc == pytest.approx(metrics.matthews_corrcoef(truth == "star", predicted == "star"))
    wilson = binomtest(result.disagreements, result.rows).proportion_ci(method="wilson")
    assert result.scores.intervals.error == pytest.approx(tuple(wilson))

    latitude = np.abs(SkyCoord(rows["ra"].to_numpy(), rows["dec"].to_numpy(), unit="deg").galactic.b.deg)
    binned_values = {"latitude": latitude, "magnitude": rows["w1mpro"].to_numpy(), "extinction": rows["ebv"].to_numpy()}
    for name, values in binned_values.items():
        assert sum(score_bin.scores.rows for score_bin in result.by[name] if score_bin.scores) == result.rows
        for score_bin in result.by[name][1:-1]:
            inside = (values >= score_bin.low) & (values < score_bin.high)
            if inside.any():
                assert score_bin.scores.error == pytest.approx((truth != predicted)[inside].mean())
            else:
                assert score_bin.scores is None


def test_plotted_roc_points_are_a_subset_of_scikit_learn():
    rng = np.random.default_rng(0)
    positive = rng.random(3000) < 0.3
    p = rng.normal(positive, 1).round(2)
    expected_points = set(zip(*np.round(metrics.roc_curve(positive, p, drop_intermediate=False)[:2], 9), strict=True))
    assert set(zip(*np.round(compute_roc_curve(count_scores(positive, p)), 9), strict=True)) <= expected_points


def test_training_sources_are_removed_and_counted(labelled, holdout_rows, kurcz_model):
    training_rows = skysift.classify(labelled, model=kurcz_model).table.filter(pl.col("pred_class").is_not_null())
    with pytest.raises(SkysiftError, match=r"no labelled source left.*training set.*--predictions"):
        skysift.validate(training_rows)
    holdout = skysift.classify(holdout_rows, model=kurcz_model)
    result = skysift.validate(pl.concat([training_rows, holdout.table]))
    assert (result.rows, result.removed["in the training set"]) == (holdout.classified, training_rows.height)


def test_out_of_fold_predictions_give_the_cross_test(labelled, tmp_path):
    trained = skysift.train(labelled[:1500], recipe="kurcz2016-2d", predictions=tmp_path / "folds.parquet")
    result = skysift.validate(tmp_path / "folds.parquet", model=trained.model)
    assert result.out_of_fold and result.reweighted is None
    assert result.scores.confusion == trained.card.cross_test.confusion


@pytest.mark.parametrize(
    ("priors", "suffix"), [("sky", "parquet"), ("sky", "csv"), ("star=0.9,galaxy=0.09,quasar=0.01", "fits")]
)
def test_reweighting_equals_classifying_with_sample_class_fractions(
    holdout_rows, kurcz_model, tmp_path, priors, suffix
):
    path = tmp_path / f"sky.{suffix}"
    skysift.classify(holdout_rows, path, model=kurcz_model, priors=priors)
    result = skysift.validate(path, model=kurcz_model)
    skysift.classify(holdout_rows, tmp_path / "reweighted.parquet", model=kurcz_model, priors=result.scores.true_counts)
    rows = read_scored_rows(tmp_path / "reweighted.parquet")
    expected = metrics.confusion_matrix(rows["truth"], rows["pred_class"], labels=CLASSES)
    assert [list(row.values()) for row in result.reweighted.confusion.values()] == expected.tolist()
    assert result.reweighted.confusion != result.scores.confusion


@pytest.mark.parametrize(
    ("keep", "with_model", "reason"), [("class,w1mpro", True, "lacks the"), (None, False, "needs --model")]
)
def test_reweighting_is_skipped_without_sky_prior_inputs(holdout_rows, kurcz_model, tmp_path, keep, with_model, reason):
    skysift.classify(holdout_rows, tmp_path / "sky.parquet", model=kurcz_model, priors="sky", keep=keep)
    result = skysift.validate(tmp_path / "sky.parquet", model=kurcz_model if with_model else None)
    assert result.reweighted is None
    assert any("own priors" in note and reason in note for note in result.notes)


def test_a_sample_without_stars_gives_completeness_only(six_rows, tmp_path):
    result = skysift.validate(six_rows[2:], tmp_path / "page.html")
    assert result.completeness == {"star": None, "galaxy": 0.5, "quasar": 0.5}
    assert result.scores.two_class.completeness["extragalactic"] == 0.75
    assert {result.mcc, *result.purity.values(), *result.auc.values(), result.scores.two_class.mcc} == {None}
    assert "purity cannot be measured" in result.verdict


def test_sample_without_quasars_has_two_class_scores(six_rows):
    result = skysift.validate(six_rows[:4])
    assert result.mcc is None and "roc_and_reliability" in result.figures
    assert result.scores.two_class.purity == {"star": 0.5, "extragalactic": 0.5}
    assert result.scores.two_class.auc["star"] == 0.75


def test_two_class_table_accepts_three_class_labels(six_rows):
    two_class = six_rows.select("class", "p_star", p_xgal=1 - pl.col("p_star"), p_value=0.5)
    result = skysift.validate(two_class)
    assert result.completeness == {"star": 0.5, "extragalactic": 0.75}
    assert any("sift_flags" in note for note in result.notes)


def test_source_in_two_lists_counts_once_and_conflicts_are_excluded(six_rows):
    second = make_spectra(six_rows[2:]).with_columns(pl.Series("class", ["GALAXY", "QSO", "QSO", "QSO"]))
    result = skysift.validate(
        six_rows.drop("class"), against=[make_spectra(six_rows[:5]), second], survey=["sdss", "lamost"]
    )
    assert (result.rows, result.removed["conflicting labels"], result.error) == (5, 1, 0.4)
    assert {name: scores.rows for name, scores in result.by_list.items()} == {"SDSS": 5, "LAMOST": 4}
    assert result.by_list["LAMOST"].mcc is None


def test_a_repeated_row_counts_once(six_rows):
    result = skysift.validate(pl.concat([six_rows, six_rows[:2]]))
    assert (result.rows, result.removed["repeated source"]) == (6, 2)


@pytest.mark.parametrize("name", ["disagreements.csv", "disagreements.fits", "disagreements"])
def test_unedited_disagreements_change_no_label(six_rows, tmp_path, name):
    original_result = skysift.validate(six_rows, disagreements=tmp_path / name)
    corrected_result = skysift.validate(six_rows, corrections=tmp_path / name)
    assert (corrected_result.corrected, corrected_result.scores) == (0, original_result.scores)


def test_edited_disagreements_correct_the_labels(six_rows, tmp_path):
    path = tmp_path / "disagreements.csv"
    skysift.validate(six_rows, disagreements=path)
    disagreements = pl.read_csv(path)
    assert disagreements["table_row"].to_list() == [2, 4, 6]
    assert disagreements["legacy_viewer"][0].endswith("?ra=20.000000&dec=-5.000000&zoom=16")
    edited = disagreements.with_columns(pl.Series("class", ["Galaxy ", None, "quasar"]))
    edited.write_csv(path)
    for corrections in (path, edited.select("ra", "dec", "class")):
        result = skysift.validate(six_rows, corrections=corrections)
        assert (result.corrected, result.rows, result.disagreements) == (2, 5, 1)
    with pytest.raises(SkysiftError, match="made for another table"):
        skysift.validate(six_rows.reverse(), corrections=path)
    with pytest.raises(SkysiftError, match="never replaced"):
        skysift.validate(six_rows, corrections=path, disagreements=path, overwrite=True)


def test_an_empty_table_of_disagreements_is_accepted(six_rows, tmp_path):
    correct_rows = six_rows.gather_every(2)
    assert skysift.validate(correct_rows, disagreements=tmp_path / "none.csv").disagreements == 0
    assert skysift.validate(correct_rows, corrections=tmp_path / "none.csv").error == 0


def test_parts_give_the_same_scores_and_rows_as_one_table(six_rows, tmp_path):
    paths = [tmp_path / f"{index}.parquet" for index in range(3)]
    for path, rows in zip(paths, six_rows.iter_slices(2), strict=True):
        rows.write_parquet(path)
    result = skysift.validate(paths, against=make_spectra(six_rows), survey="sdss", disagreements=tmp_path / "w.csv")
    assert result.error == 0.5
    assert pl.read_csv(tmp_path / "w.csv").select("table_row", "ra").rows() == [(2, 20), (4, 40), (6, 60)]


def test_invalid_input_raises_and_writes_no_output(six_rows, classified_path, tmp_path):
    offset_spectra = make_spectra(six_rows).with_columns(pl.col("ra") + 1)
    cases = [
        (six_rows.drop("class"), {}, "--label, or give --against"),
        (six_rows.with_columns(pl.lit("").alias("class")), {}, "has no labels"),
        (six_rows.with_columns(pl.lit("comet").alias("class")), {}, "unknown label 'comet'"),
        (six_rows.select("ra", "dec", "class"), {}, "Run `skysift classify`"),
        (six_rows[:4].drop("p_quasar"), {}, "do not add up to 1"),
        (six_rows, {"against": offset_spectra, "survey": "sdss"}, "No spectrum"),
        (six_rows, {"against": offset_spectra}, "one --survey for each"),
        (six_rows, {"survey": "sdss"}, "Add --against"),
        (six_rows, {"corrections": six_rows.select("class")}, "to identify each source"),
        (six_rows, {"corrections": pl.DataFrame({"table_row": [1, 1], "class": CLASSES[:2]})}, "two different"),
        (classified_path, {"model": "wise"}, "was classified with kurcz2016"),
    ]
    for table, options, message in cases:
        with pytest.raises(SkysiftError, match=message):
            skysift.validate(table, tmp_path / "page.html", disagreements=tmp_path / "w.csv", **options)
    assert not list(tmp_path.iterdir())


def test_command_prints_json_or_a_summary(run_cli, six_rows, tmp_path):
    six_rows.write_csv(path := tmp_path / "tiny.csv")
    exit_code, stdout, stderr = run_cli("validate", path, "--json")
    assert (exit_code, json.loads(stdout)["error"]) == (0, 0.5) and "does not record its model" in stderr
    exit_code, stdout, _ = run_cli("validate", path, "--against", path, "--survey", "lamost")
    assert exit_code == 0 and stdout.startswith("The class is wrong for 50.00%")


@pytest.mark.real_data
def test_real_out_of_fold_predictions(data_directory, tmp_path):
    folds = tmp_path / "folds.parquet"
    trained = skysift.train(data_directory / "labelled/sdss_wise.csv", recipe="kurcz2016-2d", predictions=folds)
    dust = f"{data_directory}/sky/sfd_ebv_nside64_ring_galactic.fits:galactic"
    result = skysift.validate(folds, tmp_path / "page.html", model=trained.model, dust=dust)
    assert result.rows == 12_534
    assert result.error == pytest.approx(0.269, abs=0.005)
    assert {"scores_by_extinction", "redshifts", "missed_stars"} <= result.figures.keys()


def test_spilled_and_sampled_table_gives_the_in_memory_scores(classified_path, tmp_path, monkeypatch):
    rows = pl.read_parquet(classified_path)
    # Each copy lies 0.8″ from its original, across the edge of a strip of declination. Some have another label.
    rows = rows.with_columns(dec=(pl.col("dec") / 0.06).round() * 0.06 - 0.4 / 3600)
    copies = rows[:600].with_columns(pl.col("dec") + 0.8 / 3600)
    copies = pl.concat([copies[:400], copies[400:].with_columns(pl.col("class").replace({"STAR": "QSO"}))])
    paths = [tmp_path / f"{index}.parquet" for index in range(3)]
    for path, frame in zip(paths, (rows[:2500], rows[2500:], copies), strict=True):
        frame.write_parquet(path)
    expected = skysift.validate(paths, disagreements=tmp_path / "expected.csv")
    is_classified = pl.col("pred_class").is_not_null()
    conflict_count = rows[400:600].filter(is_classified, pl.col("class") == "STAR").height
    assert expected.removed["conflicting labels"] == 2 * conflict_count > 0
    assert expected.removed["repeated source"] == copies.filter(is_classified).height - conflict_count

    monkeypatch.setattr("skysift.execution.shuffle.MAX_MEMORY_BYTES", 0)
    monkeypatch.setattr("skysift.crossmatch.duplicate_search.BUCKET_ROWS", 700)
    monkeypatch.setattr("skysift.analysis.validation.scoring.MAX_SAMPLE_ROWS", 2000)
    monkeypatch.setattr("skysift.analysis.validation.score_counts.MAX_LEVEL_COUNT", 1000)
    result = skysift.validate(paths, disagreements=tmp_path / "spilled.csv", scratch=tmp_path / "scratch")
    assert (result.removed, result.scores.confusion) == (expected.removed, expected.scores.confusion)
    assert result.auc == pytest.approx(expected.auc, abs=1e-4) and result.auc != expected.auc
    assert (tmp_path / "spilled.csv").read_text() == (tmp_path / "expected.csv").read_text()
    assert not list((tmp_path / "scratch").iterdir())


def test_rows_without_positions_are_grouped_by_each_identifier(six_rows, monkeypatch):
    monkeypatch.setattr("skysift.crossmatch.duplicate_search.BUCKET_ROWS", 2)
    rows = six_rows.drop("ra", "dec").with_columns(
        cntr=pl.Series([1, 1, 3, 4, 5, 6]) + 10**9, objID=pl.Series([3, 4, 7, 7, 8, None]) + 10**9
    )
    result = skysift.validate(rows)
    assert (result.rows, result.removed["repeated source"]) == (4, 2)


def test_a_row_without_a_position_repeats_a_row_with_its_identifier(six_rows, monkeypatch):
    monkeypatch.setattr("skysift.crossmatch.duplicate_search.BUCKET_ROWS", 2)
    rows = six_rows.with_columns(cntr=pl.Series([1, 2, 3, 4, 5, 5]) + 10**9)
    copies = rows[:2].with_columns(pl.Series("class", ["STAR", "QSO"]), ra=pl.lit(None, pl.Float64))
    result = skysift.validate(pl.concat([copies, rows], how="vertical_relaxed"))
    assert (result.rows, result.removed["repeated source"], result.removed["conflicting labels"]) == (5, 1, 2)


def test_an_unusable_scratch_directory_is_named(six_rows, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SkysiftError, match=r"temporary files in .*file.*--scratch"):
        skysift.validate(six_rows, scratch=tmp_path / "file")
