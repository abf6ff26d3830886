"""Rebuilds the shipped models, and the source counts that they use, from the real survey tables. It is seeded.

python scripts/build_models.py DATA_DIRECTORY [--only-redshifts]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from sky_model.datasets import DataDirectory
from sky_model.populations import fit_populations
from sky_model.position_terms import fit_sky_counts
from sky_model.posterior import STUDENTS, fit_posteriors, read_quantities
from sky_model.redshifts import fit_redshift_models
from sky_model.spectroscopic import train_spectroscopic_model
from skysift.config.photometric_survey import load_surveys
from skysift.models.card import compute_checksums
from skysift.models.identifiers import compute_identifier_keys
from skysift.models.model_file import MODEL_SUFFIX, load_model, serialise_model
from skysift.models.source_hashes import build_hash_set, compute_nearby_keys, compute_value_keys
from skysift.training.fitting import compute_features

SHIPPED_DIRECTORY = Path(__file__).parents[1] / "src" / "skysift" / "models" / "shipped"
NOTES = (
    "The default probabilities are the sky's. They come from a network that learnt from simulated catalogues of five "
    "populations, fitted to SDSS, DESI, Chandra and brown-dwarf samples, and from real spectroscopic rows. The "
    "manual's page on the models has its scores. The scores and ranges on this card are those of --priors training.",
    "The spectroscopic labels are the SDSS and DESI pipelines' classes, and some are wrong. The SDSS sample has no W1 "
    "or W2 errors. Its Pan-STARRS1 and Gaia columns are simulated from its SDSS photometry.",
)
TRAINING_FILES = (
    *(
        "sdss_wise.csv",
        "desi_legacy.csv",
        "sdss_optical.parquet",
        "sdss_wise_galaxies.parquet",
        "sdss_wise_quasars.parquet",
    ),
    *(
        "eboss_lrg_targets.parquet",
        "desi_wise_quasars.csv",
        "ps1_quasars.csv",
        "ps1_wise_dwarfs.csv",
        "resolve_galaxies.csv",
    ),
)
_TABLES_WITH_POSITIONS = (
    *("labelled/sdss_wise.csv", "labelled/desi_wise_quasars.csv", "labelled/resolve_galaxies.csv"),
    *("labelled/ps1_wise_dwarfs.csv", "labelled/ps1_quasars.csv", "chandra"),
)


def collect_source_keys(data, recipe):
    """Return the keys of the labelled sources from which any part of the models learnt."""
    positions = (data.read_training_rows(name).select("ra", "dec").drop_nulls() for name in _TABLES_WITH_POSITIONS)
    keys = [compute_nearby_keys(rows["ra"].to_numpy(), rows["dec"].to_numpy()) for rows in positions]
    desi = data.read_training_table("labelled/desi_legacy.csv")
    keys.append(compute_identifier_keys(desi["targetid"]))
    if recipe.name == "legacy-wise":
        keys.append(compute_value_keys(compute_features(recipe, read_quantities(desi, {}))))
    return np.concatenate(keys)


def assemble_model(spectroscopic_model, posterior, data):
    model, quantities = spectroscopic_model, set(spectroscopic_model.recipe.feature_quantities)
    surveys = tuple(key for key, survey in load_surveys().items() if not quantities.isdisjoint(survey.quantities))
    update = {"default_priors": "sky", "notes": NOTES, "surveys": surveys, "identifiers": ("targetid",)}
    # Only `legacy-wise` is selected for a table with just the DESI sample's columns, so only it compares features.
    card = model.card.model_copy(update=update if model.recipe.name == "legacy-wise" else update | {"unplaced": 0})
    training_sources = build_hash_set(collect_source_keys(data, model.recipe))
    return replace(model, card=card, training_sources=training_sources, sky_prior=None, sky_posterior=posterior)


def build_models(data, only_redshifts):
    mixtures = fit_populations(data, 0)
    if only_redshifts:
        models = {name: load_model(name).model for name in STUDENTS}
    else:
        (SHIPPED_DIRECTORY / "sky.curves").write_bytes(serialise_model(fit_sky_counts(data.path)))
        posteriors = fit_posteriors(data, mixtures)
        models = {
            name: assemble_model(train_spectroscopic_model(name, data), posteriors[name], data) for name in STUDENTS
        }
    for name, redshift_model in fit_redshift_models(data, mixtures).items():
        card = models[name].card.model_copy(
            update={"checksums": compute_checksums(data.path / "labelled" / file for file in TRAINING_FILES)}
        )
        model = replace(models[name], redshift_model=redshift_model, card=card)
        (SHIPPED_DIRECTORY / f"{name}{MODEL_SUFFIX}").write_bytes(serialise_model(model))
        print(f"{name}: {model.card.cross_test.error:.2%} errors on left-out rows under the training priors")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only-redshifts", action="store_true", help="Keep the classifiers.")
    arguments = parser.parse_args()
    build_models(DataDirectory(arguments.data), arguments.only_redshifts)
