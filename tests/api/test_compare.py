"""`compare_classifications`."""

import polars as pl
import pytest
from scipy.stats import binomtest

import skysift
from skysift.analysis import comparison
from skysift.errors import SkysiftError


def correct_rows(rows, count):
    """Give the first `count` rows their true class."""
    names = {"p_star": "STAR", "p_galaxy": "GALAXY", "p_quasar": "QSO"}
    is_corrected = pl.int_range(pl.len()) < count
    return rows.with_columns(
        pl.when(is_corrected).then((pl.col("class") == label) * 1.0).otherwise(name).alias(name)
        for name, label in names.items()
    )


@pytest.mark.parametrize(
    ("dropped", "method"),
    [([], "the identifier source_id"), (["source_id"], "position"), (["source_id", "ra", "dec"], "order")],
)
def test_paired_scores_equal_the_counts(six_rows, dropped, method):
    first = six_rows.with_row_index("source_id")
    second = correct_rows(first, 4).drop(dropped)
    result = skysift.compare_classifications(first.drop(dropped), second if method == "order" else second.reverse())
    assert (result.aligned_by, result.rows, result.changed) == (method, 6, 2)
    assert result.transitions["galaxy"]["star"] == result.transitions["star"]["galaxy"] == 1
    assert result.error_difference == pytest.approx(-2 / 6)
    assert result.mcnemar_p == pytest.approx(binomtest(0, 2).pvalue)
    assert result.error_difference_interval[0] < -2 / 6 < 0 < result.error_difference_interval[1]


def test_unequal_priors_are_refused(holdout_rows):
    results = [skysift.classify(holdout_rows.head(100), priors=kind) for kind in ("sky", "training")]
    with pytest.raises(SkysiftError, match="priors differ"):
        skysift.compare_classifications(*results)


def test_training_rows_are_scored_only_out_of_fold(labelled, tmp_path):
    rows = labelled.head(900)
    model = skysift.train(rows, recipe="kurcz2016-2d", predictions=tmp_path / "folds.parquet").model
    in_sample = skysift.classify(rows, model=model)
    result = skysift.compare_classifications(in_sample, tmp_path / "folds.parquet")
    assert result.scores is None and result.removed["in a training set"] > 500
    assert skysift.compare_classifications(*[tmp_path / "folds.parquet"] * 2).scores.rows > 500
    assert set(pl.read_parquet(tmp_path / "folds.parquet")["fold"].drop_nulls()) == set(range(model.card.folds))


def test_the_command_writes_the_page_and_the_changes(six_rows, run_cli, tmp_path):
    six_rows.write_csv(first := tmp_path / "a.csv")
    correct_rows(six_rows, 2).tail(5).write_csv(second := tmp_path / "b.csv")
    exit_code, stdout, _ = run_cli("compare", first, second, "--changes", tmp_path / "c.csv", "-o", tmp_path / "c.html")
    assert exit_code == 0 and "1 of 5 common rows" in stdout and "McNemar" in (tmp_path / "c.html").read_text("utf-8")
    assert pl.read_csv(tmp_path / "c.csv").select("first_row", "second_row", "second_class").rows() == [(2, 1, "star")]


def test_the_identifier_may_be_a_coordinate_but_not_a_list(six_rows):
    swapped = six_rows.with_columns(p_star="p_galaxy", p_galaxy="p_star").reverse()
    assert skysift.compare_classifications(six_rows, swapped, id_column="ra").table["ra"].to_list() == [
        10,
        20,
        30,
        40,
        60,
    ]
    rows = six_rows.with_columns(names=pl.concat_list("ra"))
    with pytest.raises(skysift.SkysiftError, match="holds lists"):
        skysift.compare_classifications(rows, rows, id_column="names")


@pytest.mark.parametrize("dropped", [[], ["ra", "dec"]])
def test_changed_rows_and_counts_span_several_parts(six_rows, monkeypatch, tmp_path, dropped):
    monkeypatch.setattr(comparison, "_SPAN_ROWS", 4)
    first = six_rows.with_row_index("source_id").drop(dropped)
    paths = [tmp_path / f"{index}.parquet" for index in range(3)]
    for path, rows in zip(paths, first.iter_slices(2), strict=True):
        rows.write_parquet(path)
    second = correct_rows(first, 6)
    result = skysift.compare_classifications(paths, second.reverse())
    classes = [rows.select(pl.concat_list("^p_.*$").list.arg_max()).to_series() for rows in (first, second)]
    expected = first.filter(classes[0] != classes[1])
    assert result.table["source_id"].to_list() == expected["source_id"].to_list()
    assert result.table["second_row"].to_list() == [6 - index for index in expected["source_id"]]
    assert result.table["ra"].to_list() == ([None] * expected.height if dropped else expected["ra"].to_list())
    assert (result.scores.only_first_wrong, result.scores.only_second_wrong) == (expected.height, 0)


def test_a_repeated_or_renumbered_identifier_is_not_used(six_rows):
    repeated = six_rows.with_columns(source_id=pl.Series(["a", "b", "c", "d", "e", "a"]))
    assert skysift.compare_classifications(repeated, repeated).aligned_by == "position"
    first = six_rows.with_columns(dec=pl.int_range(6) * 1.0)
    result = skysift.compare_classifications(*(rows.with_row_index("source_id") for rows in (first, first.reverse())))
    assert (result.aligned_by, result.changed) == ("position", 0)


def test_an_order_that_the_labels_or_positions_contradict_is_not_trusted(six_rows):
    bare = six_rows.drop("ra", "dec")
    shifted = pl.concat([bare.tail(3), bare.head(3)])
    with pytest.raises(SkysiftError, match=r"The labels of .* differ row by row"):
        skysift.compare_classifications(bare, shifted)
    first = six_rows.with_columns(dec=pl.int_range(6) * 1.0)
    result = skysift.compare_classifications(first, first.reverse(), align="order")
    assert any("The positions of" in note for note in result.notes)


def test_rows_without_an_identifier_are_aligned_by_position_or_counted(six_rows):
    rows = six_rows.with_columns(source_id=pl.Series([1, 2, None, 4, 5, 6]))
    result = skysift.compare_classifications(rows, rows.reverse())
    assert (result.aligned_by, result.rows) == ("position", 6)
    result = skysift.compare_classifications(rows, rows.reverse(), align="id")
    assert result.rows == 5 and "2 rows have no source_id, so they are not compared." in result.notes


def test_tables_that_share_no_identifier_are_refused(six_rows):
    first, second = (six_rows.drop("ra", "dec").with_row_index("source_id", offset) for offset in (0, 10))
    with pytest.raises(SkysiftError, match="no row in common by the identifier source_id"):
        skysift.compare_classifications(first, second)
