import numpy as np
import polars as pl
import pytest
from astropy.coordinates import SkyCoord

import skysift
from skysift import SkysiftError
from skysift.config.recipe import load_recipe
from skysift.training.baselines import COLOUR_CUTS

PROBABILITY_COLUMNS = ["p_star", "p_galaxy", "p_quasar"]
LABELS = ["STAR", "GALAXY", "QSO"]


def resample_classes(rows, fractions, seed=0):
    """Return the largest random subset of `rows` with the class `fractions`."""
    groups = [
        (rows.filter(pl.col("class") == label), fraction) for label, fraction in zip(LABELS, fractions, strict=True)
    ]
    row_count = min(group.height / fraction for group, fraction in groups)
    return pl.concat(group.sample(int(row_count * fraction), seed=seed) for group, fraction in groups)


@pytest.fixture(scope="module", params=["simulated", pytest.param("real", marks=pytest.mark.real_data)])
def model_and_holdout(request):
    """The `wise` recipe trained on half of a table, and the other half."""
    if request.param == "real":
        path = request.getfixturevalue("data_directory") / "labelled" / "sdss_wise.csv"
        rows = pl.read_csv(path, skip_rows=1, infer_schema_length=None)
    else:
        rows = skysift.simulate("labelled", 24_000, seed=3, mix=(1, 1, 1), cone=(180, 40, 20))
    rows = rows.sample(fraction=1, shuffle=True, seed=0)
    recipe = load_recipe("wise").copy_with(classifier={"teachers": 0}, training={"folds": 2})
    return skysift.train(rows[::2], recipe=recipe).model, rows[1::2]


def test_fixed_priors_follow_bayes_rule(labelled, kurcz_model):
    unweighted = skysift.classify(labelled, model=kurcz_model).table.select(PROBABILITY_COLUMNS).drop_nulls().to_numpy()
    reweighted = skysift.classify(labelled, model=kurcz_model, priors="Star=70, galaxy=27, qso=3")
    expected = unweighted * [0.7, 0.27, 0.03] / list(skysift.info(kurcz_model).card.mix.values())
    np.testing.assert_allclose(
        reweighted.table.select(PROBABILITY_COLUMNS).drop_nulls(),
        expected / expected.sum(axis=1, keepdims=True),
        atol=1e-6,
    )
    assert reweighted.priors["shares"] == pytest.approx({"star": 0.7, "galaxy": 0.27, "quasar": 0.03})
    assert skysift.classify(labelled, priors={"star": 0, "galaxy": 1, "quasar": 1}).classes["star"] == 0


def test_star_probability_increases_towards_the_plane_and_the_bulge():
    coordinates = SkyCoord([90, 90, 90, 0, 180, 90], [60, 30, 10, 10, 10, 0], unit="deg", frame="galactic").icrs
    rows = pl.DataFrame(
        {"ra": [*coordinates.ra.deg, None], "dec": [*coordinates.dec.deg, None], "w1mpro": 15.0, "w2mpro": 14.75}
    )
    high, middle, low, bulge, anticentre, plane, without_position = skysift.classify(rows.with_columns(ebv=0.03)).table[
        "p_star"
    ]
    assert high < middle < anticentre < low < bulge and low < plane
    assert without_position == pytest.approx(high, rel=1e-4)


@pytest.mark.parametrize("fractions", [(0.7, 0.27, 0.03), (0.2, 0.2, 0.6), (0.1, 0.8, 0.1)])
def test_table_priors_recover_the_class_fractions(fractions, model_and_holdout):
    model, rows = model_and_holdout
    estimated = skysift.classify(resample_classes(rows, fractions), model=model, priors="table").priors["shares"]
    assert list(estimated.values()) == pytest.approx(fractions, abs=0.02)
    assert fractions[2] > 0.03 or estimated["quasar"] == pytest.approx(0.03, abs=0.01)


@pytest.mark.parametrize("cut", COLOUR_CUTS)
@pytest.mark.parametrize("fractions", [(0.7, 0.27, 0.03), (1 / 3, 1 / 3, 1 / 3)])
def test_table_priors_reject_a_table_cut_by_colour(cut, fractions, model_and_holdout):
    model, rows = model_and_holdout
    with pytest.raises(SkysiftError, match=r"No mix of the classes explains|--priors table needs 50"):
        skysift.classify(
            resample_classes(rows, fractions).filter(pl.sql_expr(COLOUR_CUTS[cut])), model=model, priors="table"
        )


def test_table_priors_accept_a_magnitude_cut_or_a_single_class(model_and_holdout):
    model, rows = model_and_holdout
    for subset in (rows.filter(pl.col("w1mpro") < 15), rows.filter(pl.col("class") == "QSO")):
        estimated = skysift.classify(subset, model=model, priors="table").priors["shares"]
        assert estimated["quasar"] == pytest.approx((subset["class"] == "QSO").mean(), abs=0.04)


@pytest.mark.parametrize("cut", ["true", "w1mpro - w2mpro > 0.4"])
@pytest.mark.parametrize("label", ["GALAXY", "QSO"])
def test_sample_has_the_requested_purity(cut, label, model_and_holdout):
    model, rows = model_and_holdout
    rows = resample_classes(rows, (0.7, 0.27, 0.03)).filter(pl.sql_expr(cut))
    classified = skysift.classify(rows, model=model, priors="star=0.7,galaxy=0.27,quasar=0.03").table
    sample = skysift.select(classified, class_=label, purity=0.9).table
    assert sample.height > 30
    assert (sample["class"] == label).mean() == pytest.approx(0.9, abs=2.5 * np.sqrt(0.09 / sample.height))


def test_table_priors_keep_the_sky_in_the_plane():
    rows = skysift.simulate("allwise", 2000, seed=2, mix=(1, 0, 0), cone=(281, -4, 0.5))
    estimated, default = (skysift.classify(rows, priors=priors) for priors in ("table", "sky"))
    assert estimated.table.equals(default.table) and estimated.priors["shares"]["star"] > 0.95


def test_table_priors_do_not_follow_noise():
    rng = np.random.default_rng(0)
    w1, colour = rng.uniform(17.8, 18.6, 3000), rng.normal(0.35, 0.45, 3000)
    rows = pl.DataFrame({"w1mpro": w1, "w2mpro": w1 - colour, "w1sigmpro": 0.15, "w2sigmpro": 0.4})
    assert skysift.classify(rows, priors="table").priors["shares"]["star"] < 0.25
