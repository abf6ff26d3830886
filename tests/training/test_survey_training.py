"""`train --survey`, on an invented survey in which the classes differ by one colour and by size."""

import numpy as np
import polars as pl
import pytest

import skysift
from skysift import SkysiftError
from skysift.config.recipe import load_recipe
from skysift.learn.metrics import compute_calibration_error

DEPTH = 25.0
COLOURS = {"star": 0.0, "galaxy": 0.5, "quasar": -0.5}
MAGNITUDE_SURVEY = f"""
title = "New Survey"
bands = ["vis", "nir"]
[quantities]
"mag_{{b}}" = {{ kind = "magnitude", band = "{{b}}", depth = [{DEPTH}, {DEPTH}] }}
"err_{{b}}" = {{ kind = "magnitude_error", band = "{{b}}" }}
"""
FLUX_SURVEY = f"""
title = "New Survey"
bands = ["vis", "nir"]
[quantities]
"f_{{b}}" = {{ kind = "flux", band = "{{b}}", unit = "nJy", depth = {DEPTH} }}
"df_{{b}}" = {{ kind = "flux_error", band = "{{b}}", unit = "nJy" }}
"""


def observe_sources(row_count, bright, faint, seed):
    rng = np.random.default_rng(seed)
    labels, nir = rng.choice(list(COLOURS), row_count), rng.uniform(bright, faint, row_count)
    vis = nir + np.vectorize(COLOURS.get)(labels) + rng.normal(0, 0.05, row_count)
    columns, noise = {"class": labels}, 10 ** (0.4 * (31.4 - DEPTH)) / 5
    for band, magnitude in (("vis", vis), ("nir", nir)):
        flux = 10 ** (0.4 * (31.4 - magnitude)) + rng.normal(0, noise, row_count)
        detected = np.where(flux > 1.5 * noise, flux, np.nan)
        columns |= {f"f_{band}": flux, f"df_{band}": np.full(row_count, noise)}
        columns |= {f"mag_{band}": 31.4 - 2.5 * np.log10(detected), f"err_{band}": 1.0857 * noise / detected}
    return pl.DataFrame(columns)


def write_survey(directory, text):
    (directory / "survey.toml").write_text(text)
    return directory / "survey.toml"


@pytest.mark.parametrize("text", [MAGNITUDE_SURVEY, FLUX_SURVEY], ids=["magnitudes", "fluxes"])
def test_a_model_of_bright_rows_is_calibrated_at_the_survey_limit(text, tmp_path):
    result = skysift.train(observe_sources(900, 18, 21, 0), survey=write_survey(tmp_path, text))
    assert result.recipe == "new-survey" and result.error < 0.01
    rows = skysift.classify(observe_sources(4000, 24.3, 25, 1), model=result.model).table
    assert rows["pred_class"].null_count() < 0.03 * rows.height
    rows = rows.drop_nulls("pred_class")
    assert (rows["pred_class"] != rows["class"]).mean() > 0.15
    assert compute_calibration_error((rows["class"] == "star").to_numpy(), rows["p_star"].to_numpy()) < 0.06


def test_a_survey_extends_a_recipe(labelled, tmp_path):
    colour = pl.col("class").replace_strict({"STAR": 0.0, "GALAXY": 0.5, "QSO": -0.5})
    rows = labelled.head(900).with_columns(mag_nir=20.0, mag_vis=20 + colour, err_vis=0.01, err_nir=0.01)
    recipe = load_recipe("wise").copy_with(classifier={"teachers": 0}, training={"folds": 2})
    result = skysift.train(rows, recipe=recipe, survey=write_survey(tmp_path, MAGNITUDE_SURVEY))
    assert result.recipe == "wise+new-survey" and result.error < 0.02 < result.card.without["New Survey"].error < 0.3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f", depth = [{DEPTH}, {DEPTH}]", "", "'mag_vis' has no `depth`"),
        (f"[{DEPTH}, {DEPTH}]", "[25]", "`depth` has 1 values for the 2 `bands`"),
        ('"err_{b}"', '"error_{b}"', "has no column 'error_vis'"),
        ("[quantities]", "[quantity]", "`quantity` is unknown"),
        ('"magnitude",', '"number",', "no quantity has"),
    ],
)
def test_a_wrong_survey_file_is_refused_with_the_cause(old, new, message, tmp_path):
    with pytest.raises(SkysiftError, match=message):
        skysift.train(observe_sources(90, 18, 21, 0), survey=write_survey(tmp_path, MAGNITUDE_SURVEY.replace(old, new)))


def test_training_needs_a_recipe_or_a_survey(labelled):
    with pytest.raises(SkysiftError, match=r"--recipe .* or --survey"):
        skysift.train(labelled)


def test_a_flux_unit_that_contradicts_the_depth_is_refused(tmp_path):
    survey = write_survey(tmp_path, FLUX_SURVEY.replace(', unit = "nJy"', ""))
    with pytest.raises(SkysiftError, match=r"errors of 'f_vis' are 3\.6\de\+03 times.*`unit`"):
        skysift.train(observe_sources(90, 18, 21, 0), survey=survey)
