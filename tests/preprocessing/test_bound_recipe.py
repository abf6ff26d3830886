"""Constant folding must not change a feature."""

import numpy as np
import polars as pl
import pytest

from skysift.config.photometric_survey import load_quantities
from skysift.config.recipe import load_recipe
from skysift.models.model_file import load_model
from skysift.preprocessing.bound_recipe import bind_recipe
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.quantity_reader import ReadOptions
from skysift.tables.reader import open_table
from skysift.training.fitting import compute_features

RECIPE = load_recipe("sky")


@pytest.mark.parametrize("seed", range(12))
def test_folding_keeps_the_features_and_probabilities_for_any_columns(seed):
    rng, specs = np.random.default_rng(seed), load_quantities()
    names = [name for name in RECIPE.optional if name in specs and specs[name].kind != "text"]
    names = rng.choice(names, rng.integers(1, len(names)), replace=False).tolist()
    ranges = {name: (10, 20) if specs[name].is_photometry else (0.01, 1) for name in names}
    columns = {name: np.where(rng.random(50) < 0.3, np.nan, rng.uniform(*ranges[name], 50)) for name in names}
    frame = pl.DataFrame({f"column{index}": values for index, values in enumerate(columns.values())})
    bound = bind_recipe(
        RECIPE, resolve_columns(open_table(frame), dict(zip(names, frame.columns, strict=True))), ReadOptions()
    )
    quantities = bound.reader.read_frame(frame)
    batch, expected = bound.compute_features(bound.add_definitions(quantities)), compute_features(RECIPE, quantities)
    assert batch.constant_features
    np.testing.assert_allclose(batch.features, expected, rtol=1e-6)
    network = load_model("sky").model.sky_posterior.network
    folded = network.fold_constants(batch.constant_features).predict_probabilities(batch.variable_features)
    np.testing.assert_allclose(folded, network.predict_probabilities(expected), atol=1e-4)
