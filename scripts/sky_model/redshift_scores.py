"""Scores the redshifts of models that are rebuilt without one fold of every table."""

from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl

import skysift
from sky_model.datasets import DataDirectory, get_labels
from sky_model.populations import fit_populations
from sky_model.redshifts import fit_redshift_models
from sky_model.spectroscopic import read_training_set
from skysift.config.output_columns import list_redshift_columns
from skysift.config.recipe import load_recipe
from skysift.execution.pool import create_pool
from skysift.formatting import format_redshift_scores
from skysift.learn.redshift_metrics import compute_redshift_scores, evaluate_predictions
from skysift.models.model_file import load_model
from skysift.training.fitting import fit_pipeline

# For each case: the table, the model, and the columns that it is given if not all.
_CASES = {
    "sdss_wise.csv": ("sdss_wise.csv", "sdss-wise", None),
    "DESI": ("desi_legacy.csv", "legacy-wise", None),
    "eBOSS targets": ("eboss_lrg_targets.parquet", "sdss-wise", None),
    "sdss_wise.csv, WISE alone": ("sdss_wise.csv", "wise", ["w1mpro", "w2mpro", "w3mpro", "w3sigmpro"]),
    "sdss_wise.csv, W1 and W2": ("sdss_wise.csv", "wise", ["w1mpro", "w2mpro"]),
}


def _rebuild_models(data):
    names, models = list(dict.fromkeys(name for _, name, _ in _CASES.values())), {}
    for name, redshift_model in fit_redshift_models(data, fit_populations(data, 0), names).items():
        with create_pool(None) as pool:
            training = read_training_set(load_recipe(name), data, pool)
            pipeline, _ = fit_pipeline(load_recipe(name), training.rows, training.labels, 0, pool.worker_count)
        models[name] = replace(load_model(name).model, pipeline=pipeline, redshift_model=redshift_model)
    return models


def print_redshift_scores(data_path, folds):
    datasets = [DataDirectory(data_path, fold) for fold in folds]
    models = list(map(_rebuild_models, datasets))
    for (title, (file_name, name, columns)), priors in product(_CASES.items(), ("training", "sky")):
        frames = []
        for data, fold_models in zip(datasets, models, strict=True):
            rows = data.read_test_rows(f"labelled/{file_name}")
            options = {"model": fold_models[name], "priors": priors, "redshift_quantiles": 41}
            result = skysift.classify(rows.select(columns or pl.all()), **options).table
            frames.append(result.select(list_redshift_columns(41)).with_columns(z=rows["z"], label=get_labels(rows)))
        print(f"\n{title}, {priors} priors{', with the classes of the shipped model' * (priors == 'sky')}")
        for (label,), rows in (
            pl.concat(frames).filter(pl.col("label") != "star").sort("label").group_by("label", maintain_order=True)
        ):
            scored = rows.drop_nulls("z_phot")
            z_spec, predictions = scored["z"].to_numpy(), scored.drop("z", "label").to_numpy().T
            scores = compute_redshift_scores(z_spec, evaluate_predictions(z_spec, predictions))
            header, (cells,) = format_redshift_scores({label: scores})
            text = ", ".join(f"{key} {value}" for key, value in zip(header[1:], cells[1:], strict=True))
            width = np.median(predictions[2] - predictions[1])
            print(f"  {label}: {text}, median width {width:.2f}, {rows.height - scored.height} without z_phot")
