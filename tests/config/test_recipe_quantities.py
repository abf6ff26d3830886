"""Every command agrees on the quantities that a recipe reads."""

import pytest

import skysift
from skysift.config.recipe import load_recipe


@pytest.fixture
def recipe():
    """`w4mpro` and `seeing` appear only in `off_model.within`."""
    off_model = {"kind": "envelope", "within": "coalesce(w4mpro, 0) < 99 and seeing < 2"}
    return load_recipe("kurcz2016-2d").copy_with(off_model=off_model)


def test_fetch_requests_the_quantities_of_off_model_within(recipe):
    options = {"cone": (10, 10, 0.1), "dry_run": True}
    assert "w4mpro" not in skysift.fetch("allwise", recipe="kurcz2016-2d", **options).columns
    assert "w4mpro" in skysift.fetch("allwise", recipe=recipe, **options).columns


def test_columns_accepts_a_quantity_of_off_model_within(recipe, labelled):
    table, columns = labelled[:600].with_columns(fwhm=3.0), {"seeing": "fwhm"}
    model = skysift.train(table, recipe=recipe, columns=columns).model
    assert skysift.classify(table, model=model, columns=columns).classified == 0
    assert skysift.classify(table.with_columns(fwhm=1.0), model=model, columns=columns).classified > 300
