import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import skysift
from skysift import SkysiftError
from skysift.config.recipe import load_recipe

COLUMNS = ["z_phot", "z_phot_lower", "z_phot_upper", "z_phot_odds"]
RECIPE = load_recipe("wise").copy_with(classifier={"teachers": 0, "steps": 500}, training={"folds": 2})


@pytest.fixture(scope="module")
def labelled():
    sky = {"rows": 60_000, "mix": (1, 2, 1)}
    return skysift.label(skysift.simulate("allwise", **sky), skysift.simulate("spectra", **sky), survey="sdss").table


@pytest.fixture(scope="module")
def trained(labelled, tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    rows = labelled.gather_every(2)
    return skysift.train(rows, directory / "model.skysift", recipe=RECIPE, predictions=directory / "folds.parquet")


@pytest.mark.parametrize("priors", ["sky", "training", "star=1,galaxy=1,quasar=1"])
def test_galaxies_and_quasars_get_redshifts_and_classes_do_not_change(labelled, priors):
    plain = skysift.classify(labelled, priors=priors).table
    result = skysift.classify(labelled, priors=priors, redshift_quantiles=26)
    rows = result.table
    assert_frame_equal(rows.select(plain.columns), plain, abs_tol=1e-5)
    is_extragalactic = rows["pred_class"].is_in(["galaxy", "quasar"]).fill_null(False)
    assert all((rows[name].is_not_null() == is_extragalactic).all() for name in COLUMNS)
    assert result.redshifts == is_extragalactic.sum() > 1000
    quantiles = rows.filter(is_extragalactic).select("^z_phot_q.*$").to_numpy()
    assert quantiles.shape[1] == 26 and quantiles.min() >= 0 and (np.diff(quantiles) > 0).all()
    assert (rows["z_phot_q0160"] == rows["z_phot_lower"]).all() and rows["z_phot_odds"].is_between(0, 1).all()


def test_a_redshift_does_not_depend_on_the_other_rows(labelled):
    whole, subset = (skysift.classify(rows, redshift=True).table for rows in (labelled, labelled[7::13]))
    assert_frame_equal(whole[7::13], subset, check_exact=True)


def test_a_classified_table_can_be_classified_again(labelled):
    first = skysift.classify(labelled, redshift_quantiles=5)
    second = skysift.classify(first.table, redshift=True)
    assert second.table["z_phot"].equals(first.table["z_phot"])
    assert second.unused_photometry == first.unused_photometry
    assert "z_phot_q0500" not in second.table.columns and "z_phot_q0500_previous" in second.table.columns


def test_replacing_an_output_removes_its_quantile_file(labelled, tmp_path):
    assert skysift.classify(labelled, tmp_path / "out.fits", redshift_quantiles=5).qp_file.exists()
    skysift.classify(labelled.head(10), tmp_path / "out.fits", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["out.fits"]


def test_train_learns_calibrated_redshifts_from_the_output_of_label(labelled, trained):
    assert set(trained.card.redshifts) == {"galaxy", "quasar"}
    unseen = skysift.classify(labelled.gather_every(2, 1), model=trained.output, redshift=True).table
    scores = skysift.validate(unseen, model=trained.output).redshifts
    z_spec = unseen.filter(pl.col("class") == "galaxy")["spec_z"]
    assert scores["galaxy"].nmad < 0.85 * 1.4826 * ((z_spec - z_spec.median()).abs() / (1 + z_spec)).median()
    assert 0.62 < scores["all"].coverage < 0.74 and scores["all"].pit_distance < 0.07


def test_out_of_fold_predictions_give_the_scores_on_the_card(trained):
    result = skysift.validate(trained.output.with_name("folds.parquet"))
    assert result.redshifts["quasar"].nmad == pytest.approx(trained.card.redshifts["quasar"].nmad)
    assert {"redshift_comparison", "redshift_pit"} <= result.figures.keys()


def test_validate_omits_the_pit_if_the_inputs_and_quantiles_are_gone(labelled, tmp_path):
    skysift.classify(labelled, tmp_path / "out.parquet", redshift=True, keep="class,spec_z,w1mpro")
    result = skysift.validate(tmp_path / "out.parquet")
    assert result.redshifts["all"].coverage > 0 and result.redshifts["all"].cde_loss is None
    assert any("--redshift-quantiles" in note for note in result.notes)


def test_requests_that_cannot_be_met_name_their_cause(labelled):
    with pytest.raises(SkysiftError, match="--redshift-quantiles is 2"):
        skysift.classify(labelled, redshift_quantiles=2)
    with pytest.raises(SkysiftError, match="no extragalactic class with 100 redshifts in 'z'"):
        skysift.train(labelled.drop("spec_z").with_columns(z=19.5), recipe=RECIPE, redshift=True)
    model = skysift.train(labelled.head(1500), recipe=RECIPE, redshift=False).model
    with pytest.raises(SkysiftError, match="has not learnt redshifts"):
        skysift.classify(labelled, model=model, redshift=True)


@pytest.mark.services
@pytest.mark.filterwarnings("ignore::ResourceWarning")  # qp leaves the file open.
@pytest.mark.parametrize("name", ["out.csv.gz", "out"])
def test_qp_reads_the_quantiles(labelled, tmp_path, name):
    import qp

    result = skysift.classify(labelled, tmp_path / name, redshift_quantiles=26)
    ensemble, rows = qp.read(str(tmp_path / f"{name}.qp.fits")), skysift.classify(labelled, redshift=True).table
    assert ensemble.npdf == result.redshifts
    assert ensemble.ppf(0.84).ravel() == pytest.approx(
        rows["z_phot_upper"][ensemble.ancil["row"].astype(int)].to_numpy(), rel=1e-5
    )
