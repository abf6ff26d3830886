"""Scores the default model against its goals, and both papers' methods and LightGBM on the same real rows.

    python benchmarks/accuracy.py DATA_DIRECTORY [--folds 1 2] [--only sky | training | redshifts]

For each fold, the sky model is rebuilt without that fifth of every table, which takes about ten minutes. Fold 0 was
used to choose its settings, and folds 1 and 2 the width of the redshifts' intervals.
A row that a method leaves without a class counts as an error.
"""

import argparse
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import lightgbm
import numpy as np

from skysift.config.recipe import Recipe, load_recipe
from skysift.execution.pool import Pool
from skysift.learn.metrics import compute_calibration_error
from skysift.models.model_file import load_model
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.quantity_reader import ReadOptions
from skysift.tables.reader import open_table
from skysift.tables.table import Table
from skysift.threads import map_threaded
from skysift.training.cross_validation import assign_folds
from skysift.training.fitting import compute_features, fit_pipeline, hide_columns
from skysift.training.training_set import TrainingSet, load_training_set

FOLD_COUNT = 5


def read_training_set(table: Table, recipe: Recipe, label_column: str) -> TrainingSet:
    return load_training_set(resolve_columns(table), recipe, label_column, ReadOptions(), "check", Pool(2))


def predict_out_of_fold(table: Table, recipe_name: str, label_column: str, folds, visible=None, **overrides):
    """Return the probabilities under the training priors (NaN for a row without a class), and a mask of the rows
    that the recipe selects. With `visible`, also return those for the rows' `visible` columns alone."""
    recipe = load_recipe(recipe_name).copy_with(**overrides)
    all_rows = read_training_set(table, recipe, label_column)
    row_folds = folds[all_rows.row_indices]
    hidden_sets = [(), [name for name in recipe.optional if name not in visible]] if visible else [()]
    results = [np.full((len(recipe.classes), table.row_count), np.nan, np.float32) for _ in hidden_sets]

    def predict_fold(fold):
        training, test = (all_rows.take_rows(np.flatnonzero(mask)) for mask in (row_folds != fold, row_folds == fold))
        pipeline, _ = fit_pipeline(recipe, training.rows, training.labels, fold)
        for hidden, probabilities in zip(hidden_sets, results, strict=True):
            prediction = pipeline.predict(compute_features(recipe, hide_columns(test.rows, hidden)))
            probabilities[:, test.row_indices[~prediction.off_model]] = prediction.probabilities[
                :, ~prediction.off_model
            ]

    list(map_threaded(predict_fold, range(FOLD_COUNT)))
    return results[0], np.isin(np.arange(table.row_count), all_rows.row_indices), *results[1:]


def predict_with_lightgbm(table: Table, recipe_name: str, label_column: str, folds):
    """Return out-of-fold probabilities from LightGBM with default settings, on the recipe's features."""
    recipe = load_recipe(recipe_name)
    all_rows = read_training_set(table, recipe, label_column)
    features = compute_features(recipe, all_rows.rows).T
    probabilities = np.full((3, table.row_count), np.nan)
    for fold in range(FOLD_COUNT):
        is_test = folds[all_rows.row_indices] == fold
        estimator = lightgbm.LGBMClassifier(verbose=-1).fit(features[~is_test], all_rows.labels[~is_test])
        probabilities[:, all_rows.row_indices[is_test]] = estimator.booster_.predict(features[is_test]).T
    return probabilities


def format_error_rate(probabilities, labels, mask, two_classes=False):
    probabilities, labels = probabilities[:, mask], labels[mask]
    is_wrong = (probabilities[0] > 0.5) != (labels == 0) if two_classes else probabilities.argmax(axis=0) != labels
    is_unclassified = np.isnan(probabilities[0])
    return f"{(is_wrong | is_unclassified).mean():.2%} ({is_unclassified.sum()} without a class)"


def format_calibration_errors(probabilities, labels):
    mask = ~np.isnan(probabilities[0])
    errors = (compute_calibration_error(labels[mask] == index, p[mask]) for index, p in enumerate(probabilities))
    return ", ".join(f"{error:.3f}" for error in errors)


def open_labelled_table(path: Path, label_column: str) -> tuple[Table, np.ndarray, np.ndarray]:
    table = open_table(path)
    labels = table.collect([label_column])[label_column].replace_strict({"STAR": 0, "GALAXY": 1, "QSO": 2}).to_numpy()
    return table, labels, assign_folds(labels, FOLD_COUNT, 0)


def score_sdss(data_directory: Path):
    table, labels, folds = open_labelled_table(data_directory / "labelled" / "sdss_wise.csv", "class")
    results, selections = {}, {}
    for name in ("kurcz2016-2d", "news2020-sdss", "sdss-wise"):
        results[name], selections[name] = predict_out_of_fold(table, name, "class", folds)
    results["wise"], _, results["wise, W1 and W2 only"] = predict_out_of_fold(
        table, "wise", "class", folds, ("w1mpro", "w2mpro")
    )
    for name in ("wise", "sdss-wise"):
        results[f"LightGBM on {name}'s features"] = predict_with_lightgbm(table, name, "class", folds)
    samples = {"9.5 < W1 < 16": selections["kurcz2016-2d"], "NEWS's selection": selections["news2020-sdss"]}
    for title, mask in (samples | {"all": np.ones(table.row_count, bool)}).items():
        print(f"\nsdss_wise.csv, {title}, {mask.sum():,} rows: three classes | star against extragalactic")
        for name, probabilities in results.items():
            if name not in selections or selections[name][mask].all():
                three_class_error = format_error_rate(probabilities, labels, mask) if len(probabilities) == 3 else "-"
                print(f"  {name}: {three_class_error} | {format_error_rate(probabilities, labels, mask, True)}")
    for name in ("wise", "sdss-wise"):
        print(f"{name}: calibration errors {format_calibration_errors(results[name], labels)}")


def score_desi(data_directory: Path):
    table, labels, folds = open_labelled_table(data_directory / "labelled" / "desi_legacy.csv", "spectype")
    probabilities, is_usable = predict_out_of_fold(table, "legacy-wise", "spectype", folds)
    peer_probabilities = predict_with_lightgbm(table, "legacy-wise", "spectype", folds)
    for title, mask in (("rows with photometry", is_usable), ("all", np.ones(table.row_count, bool))):
        print(f"\ndesi_legacy.csv, {title}, {mask.sum():,} rows")
        print(f"  legacy-wise: {format_error_rate(probabilities, labels, mask)}")
        print(f"  LightGBM: {format_error_rate(peer_probabilities, labels, mask)}")
    print(f"legacy-wise: calibration errors {format_calibration_errors(probabilities, labels)}")

    print("\nThe error-weighted RBF SVM on r and four colours")
    bands = ("g", "r", "z", "w1", "w2")
    variance = " + ".join(f"1 / (flux_ivar_{b} * (f_{b} * f_{b} + 1 / flux_ivar_{b}))" for b in bands)
    features = {f"{a}_{b}": f"legacy_{a} - legacy_{b}" for a, b in pairwise(bands)} | {"r": "legacy_r"}
    overrides = {"features": features, "hiding": {}, "usable": None, "off_model": None, "priors": None}
    overrides["classifier"] = {"kind": "svm", "kernel": "rbf"}
    for sigma in (None, 1.0, 0.3, 0.1):
        overrides["training"] = {"error": f"1.086 * sqrt({variance})", "fuzzy_sigma": sigma}
        probabilities, mask = predict_out_of_fold(table, "legacy-wise", "spectype", folds, **overrides)
        print(f"  fuzzy_sigma = {sigma}: {format_error_rate(probabilities, labels, mask)} on {mask.sum():,} rows")


def score_sky(data_directory: Path, folds):
    from sky_model.datasets import DataDirectory
    from sky_model.populations import fit_populations
    from sky_model.posterior import fit_posteriors
    from sky_model.scores import Scorer, print_scores

    def build_fold(fold):
        data = DataDirectory(data_directory, fold)
        posteriors = fit_posteriors(data, fit_populations(data, 0))
        return data, {name: replace(load_model(name).model, sky_posterior=posteriors[name]) for name in posteriors}

    print(f"Default settings, on the rows of folds {', '.join(map(str, folds))} of {FOLD_COUNT}\n")
    print_scores(Scorer(list(map(build_fold, folds))).score_all())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--folds", type=int, nargs="+", default=[1, 2], choices=range(FOLD_COUNT))
    parser.add_argument("--only", choices=["sky", "training", "redshifts"])
    arguments = parser.parse_args()
    sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
    if arguments.only in (None, "redshifts"):
        from sky_model.redshift_scores import print_redshift_scores

        print_redshift_scores(arguments.data, arguments.folds)
    if arguments.only in (None, "sky"):
        score_sky(arguments.data, arguments.folds)
    if arguments.only in (None, "training"):
        score_sdss(arguments.data)
        score_desi(arguments.data)
