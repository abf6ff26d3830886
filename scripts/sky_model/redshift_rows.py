"""Collects real and simulated galaxies and quasars with their redshifts, as rows of the `sky` recipe's features."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from sky_model.conversions import convert_to_panstarrs, simulate_gaia, simulate_legacy
from sky_model.datasets import SDSS_OPTICAL_COLUMNS, get_labels
from sky_model.position_terms import compute_log_counts, fit_sky_counts
from sky_model.posterior import RECIPE, add_absent_quantities, read_quantities
from sky_model.training_rows import SURVEY_SETS, SURVEYS, draw_catalogue_rows, vary_columns
from skysift.config.photometric_survey import load_quantities
from skysift.models.sky_posterior import GALAXY, QUASAR
from skysift.preprocessing.features import evaluate_expressions
from skysift.threads import map_threaded

SAMPLES = (
    "sdss",
    "sdss_optical",
    "sdss_quasars",
    "sdss_galaxies",
    "eboss",
    "desi",
    "desi_quasars",
    "milliquas",
    "simulated",
)
"""Each has its own selection of targets, and so its own redshifts at given colours."""
HEAD_CLASSES = ("galaxy", "quasar")
_INFRARED = "^w.*mpro$", "^.*_2mass$"
_REDSHIFT_RANGE = (0.002, 5.0)
"""Nearly all of SDSS's higher redshifts are failures of its pipeline."""
_GAIA_EXTINCTION = {"g": 2.3, "bp": 2.9, "rp": 1.7}
_BATCH_ROW_COUNT = 125_000
_MAGNITUDE_SCATTER = {"u": 0.06, "g": 0.025, "r": 0.02, "i": 0.02, "z": 0.03}


@dataclass(frozen=True)
class RedshiftRows:
    """`heads` index `HEAD_CLASSES`, `values` are ln(1 + z), and `samples` index `SAMPLES`. Rows are the last axis."""

    features: np.ndarray
    has_survey: np.ndarray
    heads: np.ndarray
    values: np.ndarray
    samples: np.ndarray

    def take_rows(self, indices):
        return RedshiftRows(*(values[..., indices] for values in vars(self).values()))

    def find_samples(self, *names):
        return np.isin(self.samples, [SAMPLES.index(name) for name in names])


def _iter_real_tables(data):
    """Yield each sample's name, copies of its rows, and their surveys. SDSS's rows are also converted to others."""

    def read_copies(name, copy_count, class_name=None):
        table = data.read_training_table(f"labelled/{name}").rename(SDSS_OPTICAL_COLUMNS | {"Z": "z"}, strict=False)
        labels = pl.lit(class_name) if class_name else get_labels(table)
        table = table.with_columns(label=labels).filter(
            pl.col("label") != "star", pl.col("z").is_between(*_REDSHIFT_RANGE)
        )
        return pl.concat([table] * copy_count)

    def convert_rows(copy_count, convert):
        rows = read_copies("sdss_wise.csv", copy_count)
        return convert(rows).with_columns(rows.select("ra", "dec", "z", "label"))

    def add_infrared(convert):
        return lambda rows: convert(rows).with_columns(rows.select(_INFRARED))

    yield "sdss", read_copies("sdss_wise.csv", 30), ("wise", "2mass", "sdss")
    yield "sdss", read_copies("sdss_wise.csv", 5).drop(_INFRARED), ("sdss",)
    yield "sdss", read_copies("sdss_wise.csv", 6).drop("^.*Mag_.$", "lnLStar_i"), ("wise", "2mass")
    yield "sdss", convert_rows(10, convert_to_panstarrs), ("wise", "2mass", "ps1")
    yield "sdss", convert_rows(3, convert_to_panstarrs).drop(_INFRARED), ("ps1",)
    yield "sdss", convert_rows(5, add_infrared(simulate_gaia)), ("wise", "2mass", "gaia")
    yield "sdss", convert_rows(4, simulate_legacy), ("legacy",)
    yield "sdss_optical", read_copies("sdss_optical.parquet", 3), ("sdss",)
    yield "sdss_quasars", read_copies("sdss_wise_quasars.parquet", 8, "quasar"), ("wise", "sdss")
    yield "sdss_galaxies", read_copies("sdss_wise_galaxies.parquet", 1, "galaxy"), ("wise",)
    yield "eboss", read_copies("eboss_lrg_targets.parquet", 2), ("wise", "sdss")
    yield "desi", read_copies("desi_legacy.csv", 15), ("legacy",)
    yield "desi_quasars", read_copies("desi_wise_quasars.csv", 2), ("wise",)
    yield "milliquas", read_copies("ps1_quasars.csv", 3, "quasar"), ("ps1",)


def _add_scatter_and_dust(rows, rng):
    """Scatter each band, so that no network memorises a row. Put a fifth of the rows behind more dust than the
    spectroscopic surveys saw."""
    ebv = np.exp(rng.uniform(np.log(0.02), np.log(0.6), rows.height)) * (rng.random(rows.height) < 0.2)
    scatter = {band: rng.normal(0, sigma, rows.height) for band, sigma in _MAGNITUDE_SCATTER.items()}
    columns = [pl.col("ebv").fill_null(pl.Series(np.exp(rng.normal(np.log(0.03), 0.7, rows.height)))) + ebv]
    for name, spec in load_quantities().items():
        if spec.is_photometry and name in rows.columns and rows[name].count():
            gaia_band = re.search(r"phot_(\w+)_mean", name)
            shift = ebv * (_GAIA_EXTINCTION[gaia_band[1]] if gaia_band else spec.extinction)
            shift = shift + (scatter[spec.band] if spec.band in scatter else rng.normal(0, 0.025, rows.height))
            columns.append(pl.col(name) + shift if spec.kind == "magnitude" else pl.col(name) * 10 ** (-0.4 * shift))
    return rows.with_columns(column.cast(pl.Float32) for column in columns)


def _build_rows(quantities, has_survey, heads, redshifts, sample):
    features = evaluate_expressions(add_absent_quantities(quantities), RECIPE.features)
    samples = np.full(len(heads), SAMPLES.index(sample), np.int8)
    rows = RedshiftRows(features, has_survey, heads, np.log1p(redshifts, dtype=np.float32), samples)
    return rows.take_rows(np.isfinite(features[0]) & (heads >= 0) & (redshifts > 0) & (redshifts < _REDSHIFT_RANGE[1]))


def build_redshift_rows(data, mixtures, simulated_count, seed):
    log_counts, dust_maps = compute_log_counts(fit_sky_counts(data.path)), data.read_dust_maps()

    def simulate_batch(index):
        rng = np.random.default_rng([seed, 1, index])
        quantities, has_survey, sources, _ = draw_catalogue_rows(
            mixtures, log_counts, _BATCH_ROW_COUNT, SURVEY_SETS, rng
        )
        heads = np.select([sources.population == GALAXY, sources.population == QUASAR], [0, 1], -1)
        return _build_rows(quantities, has_survey, heads, sources.redshift, "simulated")

    def perturb_table(item):
        index, (sample, table, surveys) = item
        rng = np.random.default_rng([seed, 2, index])
        quantities = _add_scatter_and_dust(read_quantities(table, dust_maps), rng)
        heads = table["label"].replace_strict(HEAD_CLASSES, range(len(HEAD_CLASSES))).to_numpy()
        has_survey = np.repeat(np.isin(SURVEYS, surveys)[:, None], table.height, axis=1)
        return _build_rows(vary_columns(quantities, rng), has_survey, heads, table["z"].to_numpy(), sample)

    batches = [*map_threaded(simulate_batch, range(simulated_count // _BATCH_ROW_COUNT))]
    batches += map_threaded(perturb_table, enumerate(_iter_real_tables(data)))
    return RedshiftRows(
        *(np.concatenate(arrays, axis=-1) for arrays in zip(*(vars(b).values() for b in batches), strict=True))
    )
