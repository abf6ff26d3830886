import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import skysift
from skysift import SkysiftError
from skysift.analysis.samples import row_selection


def make_three_class_table(quasar, dtype=pl.Float32):
    p = pl.Series(quasar, dtype=dtype)
    return pl.DataFrame({"id": range(len(p)), "p_star": (1 - p) * 0.75, "p_galaxy": (1 - p) / 4, "p_quasar": p})


def select_by_brute_force(p, purity):
    """Return the row indices of the largest sample, by trying every threshold."""
    p = np.asarray(p, float)
    for threshold in np.unique(p[~np.isnan(p)]):
        if p[p >= threshold].mean() >= purity - 1e-13:
            return np.flatnonzero(p >= threshold)
    return np.array([], int)


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
@pytest.mark.parametrize("max_cached_rows", [0, 10**6])
@pytest.mark.parametrize("purity", [0.01, 0.5, 0.93, 0.9999])
def test_sample_is_the_largest_with_the_requested_purity(dtype, max_cached_rows, purity, tmp_path, monkeypatch):
    monkeypatch.setattr(row_selection, "MAX_CACHED_ROWS", max_cached_rows)
    rng = np.random.default_rng(1)
    p = np.concatenate([rng.beta(0.2, 0.5, 3000), rng.integers(0, 21, 1000) / 20, [np.nan] * 50])
    table = make_three_class_table(rng.permutation(p), dtype)
    for index, part in enumerate(table.iter_slices(1000)):
        part.write_parquet(tmp_path / f"{index}.parquet")
    p = table["p_quasar"].to_numpy().astype(float)
    expected = select_by_brute_force(p, purity)

    result = skysift.select(tmp_path, class_="quasar", purity=purity)

    assert result.table["id"].to_list() == expected.tolist()
    assert result.threshold == p[expected].min()
    assert result.expected_purity == pytest.approx(p[expected].mean(), rel=1e-12)
    assert result.expected_completeness == pytest.approx(p[expected].sum() / np.nansum(p), rel=1e-12)
    assert result.removed == {"not classified": 50, "probability": 4000 - len(expected)}


@settings(max_examples=60)
@given(
    st.lists(
        st.sampled_from([0.0, -0.0, 1e-300, 0.25, 0.5, 0.5 + 1e-12, 0.5001, 1.0, None]) | st.floats(0, 1), max_size=12
    ),
    st.sampled_from([0.25, 0.5, 0.50005, 0.75, 1.0]),
)
def test_ties_and_boundary_values_match_brute_force(values, purity):
    table = make_three_class_table(values, pl.Float64)
    result = skysift.select(table, class_="quasar", purity=purity, workers=1)
    assert result.table["id"].to_list() == select_by_brute_force(table["p_quasar"].to_numpy(), purity).tolist()


def test_rows_with_probability_equal_to_purity_are_selected():
    assert skysift.select(make_three_class_table([0.9, 0.9, 0.1]), class_="QSO", purity=0.9).selected == 2


def test_extragalactic_adds_galaxies_and_quasars():
    table = make_three_class_table(np.random.default_rng(2).random(500))
    expected = select_by_brute_force((table["p_galaxy"] + table["p_quasar"]).to_numpy(), 0.8)
    assert skysift.select(table, class_="extragalactic", purity=0.8).table["id"].to_list() == expected.tolist()


def test_a_two_class_table_has_no_quasars():
    table = pl.DataFrame({"p_star": [0.1, 0.8], "p_xgal": [0.9, 0.2]})
    assert skysift.select(table, class_="Extragalactic", purity=0.6).selected == 1
    with pytest.raises(SkysiftError, match="no probability for the class 'qso'"):
        skysift.select(table, class_="qso", purity=0.6)


def test_unattainable_purity_gives_an_empty_sample_and_the_maximum_purity(run_cli, tmp_path):
    make_three_class_table([0.2, 0.75, None]).write_csv(tmp_path / "in.csv")
    exit_code, stdout, stderr = run_cli(
        "select", tmp_path / "in.csv", "--class", "quasar", "--purity", 0.9, "-o", tmp_path / "out.parquet"
    )
    assert exit_code == 0 and "75.000%" in stdout and "Priors: unknown" in stdout and "unattainable" in stderr
    assert pl.read_parquet(tmp_path / "out.parquet").shape == (0, 4)


def test_measured_purity_matches_the_request_and_priors_are_reported(run_cli, kurcz_model, tmp_path):
    sky = skysift.simulate("labelled", 30_000, seed=5, mix=(1, 1, 1))
    for name in ("in.fits", "in.csv"):
        skysift.classify(sky, tmp_path / name, model=kurcz_model)
    arguments = ["--class", "QSO", "--purity", 0.9, "--json", "--overwrite", "-o", tmp_path / "out.csv"]
    summary = json.loads(run_cli("select", tmp_path / "in.fits", *arguments)[1])
    assert summary["priors"]["kind"] == "training"
    assert (pl.read_csv(tmp_path / "out.csv")["class"] == "QSO").mean() == pytest.approx(0.9, abs=0.02)

    from_csv = json.loads(run_cli("select", tmp_path / "in.csv", *arguments)[1])
    assert from_csv["selected"] == summary["selected"] and from_csv["priors"]["kind"] == "unknown"
    with_model = json.loads(run_cli("select", tmp_path / "in.csv", "--model", kurcz_model, *arguments)[1])
    assert with_model["priors"]["kind"] == "training"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give --sample"),
        ({"class_": "quasar"}, "Give --sample"),
        ({"purity": 0.9}, "Give --class"),
        ({"class_": "quasar", "top_count": 0}, "--top is 0"),
        ({"class_": "quasar", "purity": 90}, "such as 0.9"),
        ({"class_": "quasar", "purity": float("nan")}, "such as 0.9"),
        ({"class_": "quasars", "purity": 0.9}, "Did you mean 'quasar'"),
        ({"class_": "quasar", "purity": 0.9}, "outside 0 to 1"),
    ],
)
def test_invalid_arguments_raise_and_write_no_output(arguments, message, tmp_path):
    with pytest.raises(SkysiftError, match=message):
        skysift.select(make_three_class_table([0.5, 80]), tmp_path / "out.csv", **arguments)
    assert not list(tmp_path.iterdir())
