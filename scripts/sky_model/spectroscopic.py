"""Trains each shipped model's network for `--priors training` on a spectroscopic sample."""

from dataclasses import replace

import numpy as np
import polars as pl

from sky_model.conversions import convert_to_panstarrs, simulate_gaia
from skysift.config.recipe import load_recipe
from skysift.execution.pool import create_pool
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.quantity_reader import ReadOptions
from skysift.tables.reader import open_table
from skysift.training.cross_validation import run_cross_validation
from skysift.training.fitting import compute_features, fit_pipeline, hide_columns
from skysift.training.model_builder import build_model
from skysift.training.training_set import load_training_set

_LABELS = ("STAR", "GALAXY", "QSO")
SAMPLE_NAMES = {"legacy-wise": "DESI DR1 spectra", "sky": "SDSS and DESI DR1 spectra"}


def read_training_set(recipe, data, pool):
    """`sky` learns from both samples. Its SDSS rows have a random choice of SDSS, Pan-STARRS1 and Gaia columns."""

    def read_table(table, label_column):
        return load_training_set(resolve_columns(open_table(table)), recipe, label_column, ReadOptions(), "check", pool)

    sdss, desi = (data.read_training_table(f"labelled/{name}.csv") for name in ("sdss_wise", "desi_legacy"))
    if recipe.name == "legacy-wise":
        return read_table(desi, "spectype")
    if recipe.name != "sky":
        return read_table(convert_to_panstarrs(sdss) if recipe.name == "ps1-wise" else sdss, "class")
    joined = pl.concat([sdss, convert_to_panstarrs(sdss).select("^.Mean.*$"), simulate_gaia(sdss)], how="horizontal")
    first, second = read_table(joined, "class"), read_table(desi, "spectype")
    rows, rng = first.rows, np.random.default_rng(0)
    for pattern in ("^(modelmag|psfmag|lnlstar).*$", "^.mean.*$"):
        rows = hide_columns(rows, rows.select(pattern).columns, pl.Series(rng.random(rows.height) < 0.55))
    labels = np.append(first.labels, second.labels)
    rows = pl.concat([rows, second.rows], how="diagonal_relaxed")
    return replace(
        first, rows=rows, labels=labels, row_indices=np.arange(len(labels)), identifier_keys=second.identifier_keys
    )


def load_shipped_recipe(name):
    """The shipped models are built once, so each distils an ensemble."""
    return load_recipe(name).copy_with(classifier={"teachers": 4, "steps": 5000})


def train_spectroscopic_model(name, data):
    recipe = load_shipped_recipe(name)
    with create_pool(None) as pool:
        training = replace(read_training_set(recipe, data, pool), name=SAMPLE_NAMES.get(name, "SDSS spectra"))
        validation = run_cross_validation(recipe, training, 0, pool, fit_all_rows=True)
        return build_model(recipe, training, validation, ())


def redraw_labels(name, table, copy_count, data, rng):
    """Return copies of `table` whose `class` is drawn from the probabilities of the recipe `name`.

    A large network would memorise the wrong and unlucky labels of rows that it sees many times. The recipe's
    regularised ensemble does not.
    """
    recipe = load_shipped_recipe(name)
    with create_pool(None) as pool:
        training = read_training_set(recipe, data, pool)
        pipeline, _ = fit_pipeline(recipe, training.rows, training.labels, 0, pool.worker_count)
    thresholds = np.tile(
        pipeline.predict(compute_features(recipe, training.rows)).probabilities.cumsum(axis=0), copy_count
    )
    labels = (rng.random(thresholds.shape[1]) > thresholds[:-1]).sum(axis=0)
    return table[np.tile(training.row_indices, copy_count)].with_columns(pl.Series("class", _LABELS).gather(labels))
