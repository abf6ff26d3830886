"""Training overlap, repeated sources, redshift features, added classes and changed project inputs."""

import os

import numpy as np
import polars as pl
import pytest

import skysift
from skysift import SkysiftError
from skysift.config.recipe import Recipe
from skysift.models.identifiers import compute_identifier_keys
from skysift.sky.duplicates import NO_KEY

RECIPE = Recipe(
    name="colour",
    features={"colour": "w1mpro - w2mpro"},
    classifier={"kernel": "linear"},
    samples={
        "quasars": {"cuts": {"p": "p_quasar > 0.5", "class": "pred_class = 'quasar'"}},
        "blazars": {"cuts": {"class": "pred_class = 'blazar'"}},
    },
)
FOUR_CLASSES = RECIPE.copy_with(classes=dict.fromkeys(["star", "galaxy", "quasar", "blazar"], ()))
COLOURS = {"star": 0.0, "galaxy": 0.4, "quasar": 0.9, "blazar": 1.5}


def make_rows(seed=0, class_count=3):
    """Return 40 separable rows of each class."""
    rng, labels = np.random.default_rng(seed), np.repeat(list(COLOURS)[:class_count], 40)
    row_count = len(labels)
    w1 = rng.uniform(12, 14, row_count)
    return pl.DataFrame(
        {
            "objid": rng.integers(10**17, 10**18, row_count),
            "ra": rng.uniform(100, 350, row_count),
            "dec": rng.uniform(-60, 60, row_count),
            "w1mpro": w1,
            "w2mpro": w1 - [COLOURS[label] for label in labels] + rng.normal(0, 0.02, row_count),
            "class": labels,
        }
    )


def add_motions(rows):
    pmra, pmdec = np.random.default_rng(5).normal(0, 0.2, (2, rows.height))
    return rows.with_columns(pmra=pmra, pmdec=pmdec, pmra_error=0.2, pmdec_error=0.2, phot_g_mean_mag=18.5)


def classify_to_file(rows, model, path, **options):
    return skysift.classify(rows, path, model=model, **options).output


@pytest.fixture(scope="module")
def model():
    return skysift.train(make_rows(), recipe=RECIPE).model


@pytest.mark.parametrize(
    ("dropped_columns", "digit_count", "expected_counts"),
    [(["objid"], 8, (120, 0)), (["ra", "dec"], 5, (120, 0)), ([], 5, (120, 0)), (["objid", "ra", "dec"], 5, (0, 240))],
)
def test_training_rows_are_recognised_after_rounding(model, tmp_path, dropped_columns, digit_count, expected_counts):
    rows = pl.concat([make_rows(), make_rows(1)]).with_columns(pl.col(pl.Float64).round_sig_figs(digit_count))
    result = skysift.validate(classify_to_file(rows.drop(dropped_columns), model, tmp_path / "c.parquet"), model=model)
    assert (result.removed["in the training set"], result.unchecked) == expected_counts
    assert ("not checked" in result.verdict) == bool(result.unchecked)


def test_identifier_keys_ignore_dtype_and_reject_row_numbers():
    expected = compute_identifier_keys(pl.Series([1237648720693755918]))[0]
    keys = compute_identifier_keys(pl.Series(["SDSS 1237648720693755918", "17", None, "1.237648720E+18"]))
    assert expected != NO_KEY
    assert keys.tolist() == [expected, NO_KEY, NO_KEY, NO_KEY]


@pytest.mark.parametrize("dropped_columns", [["objid"], ["ra", "dec"]])
def test_train_counts_a_remeasured_source_once(dropped_columns):
    remeasured = make_rows().with_columns(pl.col("w2mpro") + 0.003, pl.col("dec") + 0.4 / 3600)
    result = skysift.train(pl.concat([make_rows(), remeasured]).drop(dropped_columns), recipe=RECIPE)
    assert (result.rows, result.removed["repeated source"]) == (120, 120)


@pytest.mark.parametrize("column", ["z", "Z_right", "zspec", "spec_z", "Redshift"])
def test_a_redshift_feature_is_refused(column):
    rows = make_rows().with_columns((pl.col("w1mpro") - pl.col("w2mpro")).alias(column))
    recipe = RECIPE.copy_with(definitions={"distance": f"2 * {column}"}, features={"distance": "distance"})
    with pytest.raises(SkysiftError, match=f"'{column}'.*redshift"):
        skysift.train(rows, recipe=recipe)


def test_a_magnitude_named_z_is_a_valid_feature():
    rows = make_rows().with_columns(z=pl.col("w2mpro") + 4)
    assert skysift.train(rows, recipe=RECIPE.copy_with(features={"colour": "z - w1mpro"})).rows == 120


def test_an_added_class_is_merged_into_its_parent(tmp_path):
    model = skysift.train(make_rows(0, 4), recipe=FOUR_CLASSES.copy_with(parents={"blazar": "quasar"})).model
    path = classify_to_file(add_motions(make_rows(1, 4)), model, tmp_path / "c.parquet")
    assert (
        skysift.select(path, class_="extragalactic", purity=0.9)
        .cuts["probability"]
        .startswith("p_galaxy + p_quasar + p_blazar >=")
    )
    assert [skysift.select(path, sample=name).selected for name in ("quasars", "blazars")] == [80, 40]
    assert skysift.spin(path).sources == 120
    assert skysift.validate(path).scores.two_class.true_counts == {"star": 40, "extragalactic": 120}


def test_a_csv_output_records_the_parent_of_an_added_class(tmp_path):
    model = skysift.train(make_rows(0, 4), recipe=FOUR_CLASSES.copy_with(parents={"blazar": "quasar"})).model
    skysift.classify(make_rows(1, 4), tmp_path / "c.csv", model=model, keep="ra")
    result = skysift.select(tmp_path / "c.csv", class_="quasar", purity=0.9)
    assert result.cuts["probability"].startswith("p_quasar + p_blazar >=")


def test_an_added_class_without_a_parent_is_refused(tmp_path):
    model = skysift.train(make_rows(0, 4), recipe=FOUR_CLASSES).model
    for path in (classify_to_file(make_rows(1, 4), model, tmp_path / name) for name in ("c.parquet", "c.csv")):
        with pytest.raises(SkysiftError, match=r"'blazar' has no parent.*\[parents\]"):
            skysift.select(path, class_="extragalactic", purity=0.9)
        recipe = FOUR_CLASSES.copy_with(parents={"blazar": "star"})
        result = skysift.select(path, class_="star", purity=0.9, recipe=recipe)
        assert result.cuts["probability"].startswith("p_star + p_blazar >=")


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_probability_columns_are_found_in_any_order(model, tmp_path, suffix):
    path = classify_to_file(add_motions(make_rows(1)), model, tmp_path / "c.parquet")
    recipe = RECIPE.copy_with(samples={"all": {"cuts": {"any": "w1mpro > 0"}}})
    keep = "p_galaxy,ra,dec,pmra,pmdec,pmra_error,pmdec_error"
    output = skysift.select(path, tmp_path / f"k.{suffix}", recipe=recipe, sample="all", keep=keep).output
    assert skysift.spin(output).sources == 80


def test_known_lists_without_usable_positions_are_reported(model, tmp_path):
    path = classify_to_file(make_rows(1), model, tmp_path / "c.parquet")
    invalid = pl.DataFrame({"ra": [-99.0, None], "dec": [-99.0, None]})
    with pytest.raises(SkysiftError, match="no usable position"):
        skysift.select(path, sample="quasars", known=invalid)
    result = skysift.select(path, sample="quasars", known=pl.concat([invalid, make_rows(1)["ra", "dec"].tail(3)]))
    assert result.selected == 37
    assert any(note.endswith("exclude nothing: 2.") for note in result.notes)


def test_the_class_column_overrides_the_recorded_label_column(tmp_path):
    rows = make_rows().with_columns(pl.col("class").replace({"star": "galaxy", "galaxy": "star"}), kind="class")
    skysift.train(rows, recipe=RECIPE, label="kind", predictions=tmp_path / "folds.parquet")
    assert skysift.validate(tmp_path / "folds.parquet", label="class").error == pytest.approx(2 / 3)


def test_spin_counts_each_gaia_source_once(tmp_path, write_part_files):
    rows = add_motions(make_rows())
    copies = [rows.with_columns(pl.col("dec") + offset / 3600) for offset in (0, 0.3, 2.5)]
    result, expected = skysift.spin(write_part_files(pl.concat(copies), tmp_path / "parts")), skysift.spin(rows)
    assert (result.sources, result.removed["repeated source"]) == (120, 240)
    assert result.error_uas_per_yr == pytest.approx(expected.error_uas_per_yr)


def test_spin_accepts_array_bins_and_reports_simulated_rows(model, tmp_path):
    rows = add_motions(make_rows(1))
    assert not skysift.spin(rows).simulated
    keep = "ra,dec,pmra,pmdec,pmra_error,pmdec_error,phot_g_mean_mag"
    path = classify_to_file(rows.with_columns(simulated=True), model, tmp_path / "c.parquet", keep=keep)
    result = skysift.spin(path, tmp_path / "spin.html", bins=np.array([17, 18, 19]))
    assert [item.measured.sources for item in result.by_magnitude] == [0, 80]
    assert result.summary()["simulated"] is True
    assert "Simulated sky." in (tmp_path / "spin.html").read_text("utf-8")


def test_run_detects_replaced_and_linked_inputs(tmp_path):
    def get_classify_status():
        return skysift.run(project, dry_run=True).steps[0].status

    for name in ("catalogue", "external"):
        (tmp_path / name).mkdir()
    (tmp_path / "catalogue/link").symlink_to(tmp_path / "external")
    make_rows().write_csv(path := tmp_path / "external/rows.csv")
    (project := tmp_path / "sky.toml").write_text('model = "wise"\ncatalogue.path = "catalogue"\n')
    skysift.run(project)
    assert get_classify_status() == "up to date"
    make_rows().reverse().write_csv(replacement := tmp_path / "replacement.csv")
    os.utime(replacement, ns=(path.stat().st_atime_ns, path.stat().st_mtime_ns))
    assert replacement.stat().st_size == path.stat().st_size
    replacement.replace(path)
    assert get_classify_status() == "due"
