"""`explain_sources`."""

import polars as pl
import pytest

import skysift
from skysift.errors import SkysiftError

SOURCES = pl.DataFrame(
    {
        "designation": ["<b>star</b>", "quasar", "empty"],
        "ra": [150.0, 151, 152],
        "dec": [2.0, 2, 2],
        "w1mpro": [9.0, 14.5, None],
        "w1sigmpro": [0.02, 0.03, None],
        "w2mpro": [9.05, 13.2, None],
        "w2sigmpro": [0.02, 0.03, None],
        "w3mpro": [None, 10.0, None],
        "w3sigmpro": [None, 0.06, None],
    }
)


@pytest.mark.parametrize("priors", [None, "training", {"star": 0.2, "galaxy": 0.3, "quasar": 0.5}])
def test_probabilities_are_those_of_classify(priors, tmp_path):
    path = skysift.classify(SOURCES, tmp_path / "a.parquet", priors=priors).output
    result = skysift.explain_sources(path, row=[1, 2])
    for source, row in zip(result.sources, pl.read_parquet(path).iter_rows(named=True), strict=False):
        assert source.pred_class == row["pred_class"]
        assert source.probabilities == pytest.approx({name: row[f"p_{name}"] for name in source.probabilities})
    assert "w3mpro" in result.sources[0].missing_inputs and max(result.sources[1].effects.values()) > 0


def test_each_way_of_choosing_finds_the_source():
    choices = {"row": 2}, {"where": "designation = 'quasar'"}, {"position": "151.0005,2"}
    assert [skysift.explain_sources(SOURCES, **choice).sources[0].name for choice in choices] == ["quasar"] * 3


def test_a_row_without_a_class_names_the_failed_cut(kurcz_model, holdout_rows):
    rows = holdout_rows.head(1).with_columns(w1snr=pl.lit(0.5))
    source = skysift.explain_sources(rows, row=1, model=kurcz_model).sources[0]
    assert source.pred_class is None and any("w1snr" in reason and "0.5" in reason for reason in source.reasons)


def test_the_command_prints_and_draws(run_cli, tmp_path):
    SOURCES.write_csv(tmp_path / "a.csv")
    exit_code, stdout, _ = run_cli("explain", tmp_path / "a.csv", "--where", "ra > 0", "-o", tmp_path / "a.html")
    assert exit_code == 0 and stdout.count("With the priors") == 2 and "Because" in stdout
    assert "<b>star" not in (tmp_path / "a.html").read_text("utf-8")
    assert "&lt;b&gt;star" in skysift.explain_sources(SOURCES, row=1)._repr_html_()


@pytest.mark.parametrize(
    ("choice", "message"),
    [({}, "Give one of"), ({"row": 4}, "rows 1 to 3"), ({"row": 0}, "rows 1 to 3"), ({"position": "10,10"}, "radius")],
)
def test_invalid_choices_are_named(choice, message):
    with pytest.raises(SkysiftError, match=message):
        skysift.explain_sources(SOURCES, **choice)
