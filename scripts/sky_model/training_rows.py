"""Draws simulated catalogue rows, each with a random set of surveys and columns."""

import re

import numpy as np
import polars as pl

from sky_model.observations import PANSTARRS_LIMITS, SDSS_LIMITS, Observer
from sky_model.photometry import compute_error
from sky_model.sources import draw_sources
from skysift.preprocessing.quantity_reader import HAS_PREFIX
from skysift.training.fitting import hide_columns

SURVEYS = ("wise", "2mass", "gaia", "sdss", "ps1", "legacy")
# The common sets of surveys in one table, and each one's fraction of the rows. Other rows get a random set.
SURVEY_SETS = {
    ("wise",): 0.17,
    ("wise", "2mass"): 0.17,
    ("2mass",): 0.01,
    ("wise", "gaia"): 0.09,
    ("wise", "2mass", "gaia"): 0.04,
    ("gaia",): 0.03,
    ("wise", "sdss"): 0.06,
    ("wise", "2mass", "sdss"): 0.07,
    ("sdss",): 0.03,
    ("wise", "ps1"): 0.05,
    ("wise", "2mass", "ps1"): 0.05,
    ("ps1",): 0.03,
    ("legacy",): 0.08,
}
OPTICAL_SETS = {("gaia",): 0.3, ("sdss",): 0.45, ("ps1",): 0.25}
# Errors that a table may lack, and the fraction of rows that lack them.
_OPTIONAL_ERRORS = (
    (r"w[1-4]sigmpro", 0.2),
    (r"w[12]sigmpro", 0.08),
    (r"._msig_2mass", 0.2),
    (r"modelmagerr_.", 0.55),
    (r".meanpsfmagerr", 0.45),
    (r"flux_ivar_.*", 0.15),
)
# The same for the other columns that a table may lack although it has their survey.
_OPTIONAL_COLUMNS = (
    (r"w1(sig)?mpro", 0.005),
    (r"w2(sig)?mpro", 0.015),
    (r"w[34](sig)?mpro", 0.4),
    (r"w4(sig)?mpro", 0.25),
    (r"w1rchi2", 0.6),
    (r"ext_flg", 0.6),
    *((rf"{band}_m(sig)?_2mass", 0.02) for band in "jhk"),
    (r"parallax.*", 0.3),
    (r"gaia_pm.*|pm.*_error", 0.03),
    (r"parallax.*|gaia_pm.*|pm.*_error", 0.15),
    (r"phot_bp_rp_excess_factor", 0.5),
    (r"phot_[br]p_.*", 0.08),
    (r"psfmag_.", 0.4),
    (r"psfmag_[gi]", 0.1),
    (r"modelmag(err)?_.", 0.06),
    (r"(model|psf)mag(err)?_u", 0.1),
    *((rf"(model|psf)mag(err)?_{band}", 0.015) for band in "griz"),
    (r".meankronmag", 0.5),
    (r"[grzy]meankronmag", 0.15),
    (r"ymean.*", 0.1),
    *((rf"{band}mean.*", 0.02) for band in "griz"),
    (r"flux_(ivar_)?w.", 0.06),
    (r"fiber.*", 0.25),
    (r"morphtype", 0.2),
    (r"gaia_phot_.*", 0.25),
)
_PERTURBED_MAGNITUDES = r"w.mpro|._m_2mass|modelmag_[ugiz]|.meanpsfmag|phot_.p?_mean_mag"
# For each error: its magnitude, the survey's 5σ limit and error floor, and the scatter of its logarithm.
_TYPICAL_ERRORS = {
    "w1sigmpro": ("w1mpro", 17.5, 0.023, 0.15),
    "w2sigmpro": ("w2mpro", 16.2, 0.023, 0.15),
    **{f"modelmagerr_{b}": (f"modelmag_{b}", SDSS_LIMITS[b], 0.003, 0.45) for b in "urz"},
    **{f"{b}meanpsfmagerr": (f"{b}meanpsfmag", PANSTARRS_LIMITS[b] + 0.25, 0.003, 0.5) for b in "giy"},
}


def draw_catalogue_rows(mixtures, log_counts, row_count, survey_sets, rng):
    """Return the quantities with their `has_` columns, a mask (surveys, rows) of the `SURVEYS` in each row's table,
    the sources, and their W1 before extinction."""
    sources, w1 = draw_sources(mixtures, log_counts, row_count, rng)
    observer = Observer(sources, rng)
    gaia = observer.observe_gaia()
    columns_by_survey = (
        *(observer.observe_wise(), observer.observe_2mass(), gaia),
        *(observer.observe_sdss(), observer.observe_panstarrs(), observer.observe_legacy(gaia)),
    )
    fractions = [*survey_sets.values(), max(1 - sum(survey_sets.values()), 0)]
    set_indices = rng.choice(len(fractions), row_count, p=fractions)
    has_survey = np.array([[survey in surveys for surveys in (*survey_sets, ())] for survey in SURVEYS])[:, set_indices]
    has_survey |= (set_indices == len(survey_sets)) & (rng.random(has_survey.shape) < 0.5)
    rows = pl.DataFrame({name: values for columns in columns_by_survey for name, values in columns.items()})
    rows = rows.with_columns(pl.col("morphtype").replace("", None), ebv=sources.ebv.astype(np.float32)).fill_nan(None)
    rows = rows.with_columns(pl.lit(1, pl.Float32).alias(HAS_PREFIX + name) for name in rows.columns)
    for columns, mask in zip(columns_by_survey, has_survey, strict=True):
        rows = hide_columns(rows, columns, pl.Series(~mask))
    # A table without errors is taken to have its survey's usual ones.
    rows = _hide_patterns(rows, _OPTIONAL_ERRORS, rng, observer.extra_error == 0)
    return _hide_dust(_hide_patterns(rows, _OPTIONAL_COLUMNS, rng, 1.0), rng), has_survey, sources, w1


def _hide_patterns(rows, patterns, rng, fraction_scale):
    for pattern, fraction in patterns:
        names = [name for name in rows.columns if re.fullmatch(pattern, name)]
        rows = hide_columns(rows, names, pl.Series(rng.random(rows.height) < fraction * fraction_scale))
    return rows


def _hide_dust(rows, rng):
    """A table without positions is most likely at high latitude, as its priors assume."""
    return _hide_patterns(rows, [("ebv", 0.25)], rng, np.where(rows["ebv"].to_numpy() < 0.15, 1, 0.05))


def perturb_real_rows(rows, rng):
    """Return a copy with small magnitude noise and random hidden columns."""
    magnitudes = [name for name in rows.columns if re.fullmatch(_PERTURBED_MAGNITUDES, name)]
    rows = rows.with_columns(pl.col(name) + rng.normal(0, 0.015, rows.height).astype(np.float32) for name in magnitudes)
    return vary_columns(rows, rng)


def vary_columns(rows, rng):
    """Return a copy with random hidden columns.

    Rows get typical errors and dust where their table has none, since otherwise a missing column would mark a
    spectroscopic target. Only the table of stars has Pan-STARRS1's errors, so those are replaced too.
    """
    rows = hide_columns(rows, [f"{band}meanpsfmagerr" for band in "giy"])
    for name, (magnitude, limit, floor, scatter) in _TYPICAL_ERRORS.items():
        if rows[name].count() == 0 and rows[magnitude].count():
            errors = compute_error(np.minimum(rows[magnitude].to_numpy(), limit + 1.8), limit, floor)
            errors = pl.Series(name, errors * np.exp(rng.normal(0, scatter, rows.height)), pl.Float32, nan_to_null=True)
            rows = rows.with_columns(errors, pl.lit(1, pl.Float32).alias(HAS_PREFIX + name))
    typical_ebv = pl.Series(np.exp(rng.normal(np.log(0.03), 0.7, rows.height)), dtype=pl.Float32)
    rows = _hide_patterns(rows.with_columns(pl.col("ebv").fill_null(typical_ebv)), _OPTIONAL_ERRORS, rng, 1.0)
    return _hide_dust(_hide_patterns(rows, _OPTIONAL_COLUMNS, rng, 0.5), rng)
