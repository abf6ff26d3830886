"""Trains ensembles of mixture-density networks, and distils them into each shipped model's redshift networks."""

import numpy as np

from sky_model.posterior import RECIPE, STUDENTS
from sky_model.redshift_rows import HEAD_CLASSES, SAMPLES, build_redshift_rows
from sky_model.training_rows import SURVEYS
from skysift.config.recipe import load_recipe
from skysift.learn.mixture_density import draw_samples, widen_components
from skysift.learn.network_training import fit_mixture_network
from skysift.models.redshift import RedshiftModel
from skysift.models.sky_posterior import CLASSES
from skysift.threads import map_threaded

# For each model: the teachers' steps, and the students' layers and steps.
SETTINGS = {
    "sky": (50_000, (80, 56, 48), 90_000),
    "sdss-wise": (24_000, (64, 48, 48), 60_000),
    "ps1-wise": (18_000, (56, 48, 32), 40_000),
    "legacy-wise": (12_000, (48, 32), 25_000),
    "wise": (14_000, (32, 24), 30_000),
}
_TEACHER = {"components": 5, "layers": (80, 64, 48), "decay": 0.1}
_TEACHER_COUNT, _DRAW_COUNT = 4, 2
_OPTICAL_FEATURES = ("sdss_brightness", "ps1_z_w1", "legacy_brightness", "gaia_w1")
_RESAMPLED = ("sdss_optical", "sdss_quasars", "sdss_galaxies")
"""These tables hold SDSS's targets in other proportions, so the teachers are asked about them as about `sdss`."""
_SCALE_FACTORS = np.array([1.0, 1.1])
"""For each head. Without its factor, the quasars' 68% intervals held about 65% of left-out rows."""
_SIMULATED_COUNT = 1_500_000


def _compute_student_weights(rows):
    """Return the row weights for the training priors, and for the sky's.

    Spectroscopic targets were chosen by optical data. Given those, their redshifts are nearly the sky's. Without them
    they are not, except for the quasars that were listed by their WISE colours.
    """
    optical = rows.features[[list(RECIPE.features).index(name) for name in _OPTICAL_FEATURES]]
    is_simulated, is_wise_selected = rows.find_samples("simulated"), rows.find_samples("desi_quasars")
    training = np.select([is_simulated, is_wise_selected], [0.1, 0.2], 1.0)
    return training, np.select([is_simulated, is_wise_selected], [1.0, 0.5], np.isfinite(optical).any(axis=0))


def _fit_redshift_model(name, all_rows, seed):
    recipe, (surveys, main_survey, *_), (teacher_steps, layers, steps) = (
        load_recipe(name),
        STUDENTS[name],
        SETTINGS[name],
    )
    mask = ~all_rows.has_survey[~np.isin(SURVEYS, surveys)].any(axis=0)
    if main_survey:
        mask &= all_rows.has_survey[SURVEYS.index(main_survey)] | (np.arange(len(mask)) % 3 == 0)
    rows, indicators = all_rows.take_rows(mask), np.eye(len(SAMPLES), dtype=np.float32)
    features = rows.features[[list(RECIPE.features).index(feature) for feature in recipe.features]]
    # A teacher is told each row's sample, so that one sample's selection does not bias the others.
    inputs = np.vstack([features, indicators[:, rows.samples]])
    queries = np.vstack([features, indicators[:, rows.samples * ~rows.find_samples(*_RESAMPLED)]])

    def draw_from_teacher(index):
        dataset = inputs, rows.heads, rows.values[None], np.ones(len(rows.heads))
        teacher = fit_mixture_network(*dataset, **_TEACHER, steps=teacher_steps, seed=10 * seed + index)
        rng = np.random.default_rng([seed, index])
        return draw_samples(teacher.transform(queries), rows.heads, len(HEAD_CLASSES), _DRAW_COUNT, rng)

    samples = np.vstack(list(map_threaded(draw_from_teacher, range(_TEACHER_COUNT))))

    def fit_student(weights):
        dataset = (values[..., weights > 0] for values in (features, rows.heads, samples, weights))
        return fit_mixture_network(*dataset, components=4, layers=layers, steps=steps, decay=0.003, seed=seed)

    students = map_threaded(fit_student, _compute_student_weights(rows))
    networks = (widen_components(network, _SCALE_FACTORS) for network in students)
    return RedshiftModel(np.array([CLASSES.index(head) for head in HEAD_CLASSES]), *networks)


def fit_redshift_models(data, mixtures, names=tuple(SETTINGS), seed=0):
    rows = build_redshift_rows(data, mixtures, _SIMULATED_COUNT, seed)
    return {name: _fit_redshift_model(name, rows, seed) for name in names}
