"""Trains large networks on simulated and real rows, and distils them into each shipped model's sky posterior."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from sky_model.conversions import convert_to_panstarrs, simulate_gaia
from sky_model.datasets import SDSS_OPTICAL_COLUMNS, get_labels
from sky_model.position_terms import (
    build_coverage_map,
    build_dust_map,
    build_position_prior,
    compute_log_counts,
    fit_sky_counts,
)
from sky_model.sources import BOOSTS, compute_undersampling
from sky_model.spectroscopic import redraw_labels
from sky_model.training_rows import OPTICAL_SETS, SURVEY_SETS, SURVEYS, draw_catalogue_rows, perturb_real_rows
from skysift.config.recipe import load_recipe
from skysift.learn.feature_bounds import fit_feature_bounds
from skysift.learn.histograms import build_training_histograms
from skysift.learn.network_training import distil_classifier, fit_classifier
from skysift.models.sky_posterior import CLASSES, POPULATIONS, SkyPosterior
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.features import add_definitions, evaluate_expressions
from skysift.preprocessing.quantity_reader import ReadOptions, build_reader
from skysift.tables.reader import open_table
from skysift.threads import map_threaded

RECIPE = load_recipe("sky")
# For each model: its surveys, the one that most of its rows must have, its layers, and its training steps.
STUDENTS = {
    "sky": (SURVEYS, None, (64, 48), 300_000),
    "wise": (("wise", "2mass"), None, (32, 24), 250_000),
    "sdss-wise": (("wise", "2mass", "sdss"), "sdss", (48, 32), 250_000),
    "ps1-wise": (("wise", "2mass", "ps1"), "ps1", (48, 32), 160_000),
    "legacy-wise": (("legacy",), None, (32, 32), 60_000),
}
TEACHER = {"layers": (96, 64), "steps": 400_000, "decay": 0.01}
_TEACHER_COUNT = 2
_BATCH_ROW_COUNT = 125_000
_MAX_WEIGHT_RATIO = 5
# The simulation cannot reproduce these, so they would tell a real row from a simulated one, and with that its class.
_UNSIMULATED_FEATURES = (
    *("sdss_extent_g", "sdss_extent_i", "sdss_psf_g_r", "sdss_psf_r_i", "sdss_star_misfit"),
    *("legacy_blending", "legacy_round", "legacy_disc", "legacy_bulge", "legacy_gaia_g", "legacy_bp_rp"),
)
_BASELINE_FEATURES = ("magnitude", "dust", "w1_offset", "has_w1", "has_gaia", "has_sdss", "has_ps1", "has_legacy")
_MAX_HISTOGRAM_EBV = 0.1
_MAX_REAL_FRACTIONS = {"gaia": (0.3, 1.5, 1, 0, 0), "sdss": (0.5, 1, 0.3, 0, 0), "ps1": (0.5, 1, 0.3, 0, 0)}
# A network is most accurate where its probabilities are near a half. So the rare populations are drawn often, but are
# weighted back towards the sky's proportions: in the teachers' loss, and further in the students' targets.
_TEACHER_BOOSTS = np.array([3.0, 1.0, 4.0, 30.0, 1.0])
_STUDENT_BOOSTS = np.array([2.0, 1.0, 2.0, 4.0, 1.0])


@dataclass(frozen=True)
class Rows:
    """`features` are those of `RECIPE`, and `colours` those of all shipped recipes. The last axis is the rows."""

    features: np.ndarray
    colours: np.ndarray
    has_survey: np.ndarray
    populations: np.ndarray
    weights: np.ndarray
    is_simulated: np.ndarray
    ebv: np.ndarray

    def take_rows(self, indices):
        return Rows(*(values[..., indices] for values in vars(self).values()))

    def select_features(self, recipe, names=None):
        """Return the features of `recipe`. Those that are not in `names` are missing."""
        features = self.features[[list(RECIPE.features).index(name) for name in recipe.features]]
        features[[names is not None and name not in names for name in recipe.features]] = np.nan
        return features


_COLOURS = list(dict.fromkeys(text for name in STUDENTS for text in load_recipe(name).colours.values()))


def read_quantities(table, dust_maps):
    column_mapping = resolve_columns(open_table(table))
    options = ReadOptions(dust_maps if column_mapping.positions else {})
    return build_reader(column_mapping, (), RECIPE.feature_quantities, options).read_frame(table)


def add_absent_quantities(quantities):
    """Return every quantity and definition of `RECIPE`."""
    absent = read_quantities(pl.DataFrame({"id": [0]}), {}).drop(quantities.columns, strict=False)
    return add_definitions(RECIPE, quantities.join(absent, how="cross") if absent.width else quantities)


def _evaluate_rows(quantities, has_survey, populations, compute_weights, is_simulated):
    """`compute_weights` takes the rows' estimated W1. Rows without a band are dropped."""
    quantities = add_absent_quantities(quantities)
    expressions = RECIPE.features | dict.fromkeys(_UNSIMULATED_FEATURES, "null")
    features = evaluate_expressions(quantities, expressions)
    colours = evaluate_expressions(quantities, {text: text for text in _COLOURS})
    flags, ebv = np.full(quantities.height, is_simulated), quantities["ebv"].to_numpy()
    rows = Rows(features, colours, has_survey, populations, compute_weights(features[0]), flags, ebv)
    return rows.take_rows(np.isfinite(features[0]))


def _read_chandra_gaia(data):
    """An active galaxy counts as a galaxy if Gaia's wide BP and RP windows hold far more light than its G window."""
    types = data.read_training_table("chandra/sources.csv").select("chandra_name", true_type="source_type")
    rows = data.read_training_table("chandra/gaia.csv").join(types, on="chandra_name", maintain_order="left")
    active_class = pl.when(pl.col("Gmag") - pl.col("RPmag") > 1.4).then(pl.lit("galaxy")).otherwise(pl.lit("quasar"))
    classes = pl.when(true_type="AGN").then(active_class).otherwise(pl.lit("star"))
    return rows.filter(pl.col("true_type") != "YSO").with_columns(classes.alias("class"))


def _iter_real_tables(data, rng):
    """Yield copies of the spectroscopic tables, whose optical data correct the mixtures, with their surveys."""

    def read_copies(name, copy_count):
        return pl.concat([data.read_training_table(f"labelled/{name}")] * copy_count)

    sdss = redraw_labels("sdss-wise", read_copies("sdss_wise.csv", 1), 20, data, rng)
    infrared = "^w.*mpro$", "^.*_2mass$"
    yield sdss, ("wise", "2mass", "sdss")
    sdss = sdss.head(sdss.height // 4)
    yield sdss.drop(infrared), ("sdss",)
    yield convert_to_panstarrs(sdss), ("wise", "2mass", "ps1")
    yield convert_to_panstarrs(sdss).drop(infrared), ("ps1",)
    yield simulate_gaia(sdss).with_columns(sdss["class"]), ("gaia",)
    yield pl.concat([_read_chandra_gaia(data)] * 30), ("gaia",)
    yield read_copies("sdss_optical.parquet", 1).rename(SDSS_OPTICAL_COLUMNS), ("sdss",)
    yield read_copies("eboss_lrg_targets.parquet", 2), ("wise", "sdss")
    yield redraw_labels("legacy-wise", read_copies("desi_legacy.csv", 1), 6, data, rng), ("legacy",)
    yield read_copies("ps1_wise_dwarfs.csv", 3), ("wise", "2mass", "ps1")


def build_training_rows(data, mixtures, row_count, seed):
    log_counts = compute_log_counts(fit_sky_counts(data.path))

    def simulate_batch(index):
        rng = np.random.default_rng([seed, index])
        # Optical bands alone separate the classes only by fine detail, which needs more rows.
        is_optical = index % 2
        drawn = draw_catalogue_rows(
            mixtures, log_counts, _BATCH_ROW_COUNT, OPTICAL_SETS if is_optical else SURVEY_SETS, rng
        )
        quantities, has_survey, sources, w1 = drawn

        def compute_weights(magnitude):
            # The sources are not drawn with the sky's slope in W1. Among rows of one measured magnitude, these
            # weights restore it, and so the number of faint sources that scatter bright.
            weights = compute_undersampling(w1, log_counts) / compute_undersampling(magnitude, log_counts)
            return weights.clip(1 / _MAX_WEIGHT_RATIO, _MAX_WEIGHT_RATIO)

        rows = _evaluate_rows(quantities, has_survey, sources.population, compute_weights, True)
        if not is_optical:
            return rows
        # A selection by measured magnitude leaves the posterior unchanged.
        return rows.take_rows(
            rng.random(len(rows.weights)) < np.interp(rows.features[0], [12, 15, 18.5, 19.5], [0.2, 1, 1, 0.1])
        )

    batches = list(map_threaded(simulate_batch, range(row_count // _BATCH_ROW_COUNT)))
    rng, dust_maps = np.random.default_rng(seed), data.read_dust_maps()
    for table, surveys in _iter_real_tables(data, rng):
        quantities = perturb_real_rows(read_quantities(table, dust_maps), rng)
        populations = get_labels(table).replace_strict(POPULATIONS, range(len(POPULATIONS))).to_numpy()
        has_survey = np.repeat(np.isin(SURVEYS, surveys)[:, None], table.height, axis=1)
        weights = np.minimum(BOOSTS[populations], _MAX_WEIGHT_RATIO)
        batches.append(_evaluate_rows(quantities, has_survey, populations, lambda _, w=weights: w, False))
    rows = Rows(*(np.concatenate(arrays, axis=-1) for arrays in zip(*(vars(b).values() for b in batches), strict=True)))
    _limit_real_weights(rows)
    return rows


def _limit_real_weights(rows):
    """Faint quasars were targeted by their infrared colours. Without those, their number in a spectroscopic table says
    nothing of the sky, so at each magnitude such rows may add only `_MAX_REAL_FRACTIONS` to the simulated weight."""
    cells = np.round(rows.features[0]).clip(0, 30).astype(int) * len(POPULATIONS) + rows.populations
    for survey, fractions in _MAX_REAL_FRACTIONS.items():
        limits = np.tile(fractions, 31)
        is_alone = rows.has_survey[SURVEYS.index(survey)] & (rows.has_survey.sum(axis=0) == 1)
        masks = is_alone & rows.is_simulated, is_alone & ~rows.is_simulated
        simulated, real = (np.bincount(cells[mask], rows.weights[mask], len(limits)) for mask in masks)
        rows.weights[masks[1]] *= np.minimum(limits * simulated / np.maximum(real, 1e-9), 1)[cells[masks[1]]]


def predict_with_teachers(rows, seed):
    """Return the mean probabilities (populations, rows) of large networks, under `_STUDENT_BOOSTS`."""
    weights = rows.weights * np.where(rows.is_simulated, (_TEACHER_BOOSTS / BOOSTS)[rows.populations], 1)

    def predict_with_teacher(index):
        network = fit_classifier(rows.features, rows.populations, weights, **TEACHER, seed=10 * seed + index)
        return network.predict_probabilities(rows.features)

    probabilities = np.mean(list(map_threaded(predict_with_teacher, range(_TEACHER_COUNT))), axis=0)
    probabilities *= (_STUDENT_BOOSTS / _TEACHER_BOOSTS)[:, None]
    return probabilities / probabilities.sum(axis=0)


def _remove_boosts(network):
    weights = network.weights.copy()
    weights[-len(POPULATIONS) :] -= np.log(_STUDENT_BOOSTS)
    return replace(network, weights=weights)


def _fit_bounds(recipe, rows):
    """A rare population must be inside the bounds too, so each has the same number of rows."""
    rng, names = np.random.default_rng(0), list(recipe.features)
    indices = [rng.choice(np.flatnonzero(rows.populations == index), 100_000) for index in range(len(POPULATIONS))]
    features = rows.take_rows(np.concatenate(indices)).select_features(recipe)
    return fit_feature_bounds(
        features, [names.index(name) for name in recipe.off_model.features if name != "magnitude"]
    )


def _build_histograms(recipe, rows):
    rows = rows.take_rows((rows.populations < len(CLASSES)) & (rows.ebv < _MAX_HISTOGRAM_EBV))
    colours = rows.colours[[_COLOURS.index(text) for text in recipe.colours.values()]]
    return build_training_histograms(rows.features[0], colours, rows.populations, len(CLASSES))


def distil_posteriors(data, all_rows, probabilities, seed):
    """Return the `SkyPosterior` of each model in `STUDENTS`."""
    position_prior = build_position_prior(fit_sky_counts(data.path))
    dust_map = build_dust_map(data.read_dust_maps()["ebv"])
    coverage = build_coverage_map(data.path / "sky" / "sdss_footprint_moc.fits")

    def distil_posterior(name):
        recipe, (surveys, main_survey, layers, steps) = load_recipe(name), STUDENTS[name]
        mask = ~all_rows.has_survey[~np.isin(SURVEYS, surveys)].any(axis=0)
        if main_survey:
            mask &= all_rows.has_survey[SURVEYS.index(main_survey)] | (np.arange(len(mask)) % 6 == 0)
        rows, targets = all_rows.take_rows(mask), probabilities[:, mask]
        settings = {"layers": layers, "steps": steps, "decay": 0.002, "seed": seed}
        network = distil_classifier(rows.select_features(recipe), targets, rows.weights, **settings)
        simulated = rows.take_rows(np.flatnonzero(rows.is_simulated)[:800_000])
        settings |= {"layers": (12, 8), "steps": 20_000}
        baseline_features = simulated.select_features(recipe, _BASELINE_FEATURES)
        weights = simulated.weights * (_STUDENT_BOOSTS / BOOSTS)[simulated.populations]
        baseline = fit_classifier(baseline_features, simulated.populations, weights, **settings)
        networks = map(_remove_boosts, (network, baseline))
        bounds, histograms = _fit_bounds(recipe, rows), _build_histograms(recipe, simulated)
        return SkyPosterior(*networks, bounds, histograms, position_prior, dust_map, coverage)

    return dict(zip(STUDENTS, map_threaded(distil_posterior, STUDENTS), strict=True))


def fit_posteriors(data, mixtures, seed=0, row_count=5_000_000):
    rows = build_training_rows(data, mixtures, row_count, seed)
    return distil_posteriors(data, rows, predict_with_teachers(rows, seed), seed)
