"""The checks of `report` against the sky's counts and Gaia's motions."""

import numpy as np
import polars as pl
import pytest

import skysift


def build_field(row_count, p_star, moving_fraction):
    """One square degree at the north Galactic pole, where W1 = 18–18.5 has a few hundred stars."""
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "ra": rng.uniform(192.3, 193.42, row_count),
            "dec": rng.uniform(26.6, 27.6, row_count),
            "w1mpro": rng.uniform(18.01, 18.49, row_count),
            "pmra": np.where(np.arange(row_count) < moving_fraction * row_count, 9.0, 0.5),
        }
    ).with_columns(
        pmra_error=1.0, pmdec=0.0, pmdec_error=1.0, pred_class=pl.lit("star"), p_star=p_star, p_galaxy=1 - p_star
    )


def test_faint_galaxies_that_are_called_stars_fail_both_checks():
    result = skysift.report(build_field(8000, 0.95, 0.05))
    assert any("At W1 = 18.25, the class star has" in note for note in result.notes)
    assert any("mean p_star is 95%, but 5% of the rows move" in note for note in result.notes)
    assert np.nanmax(result.figures["counts_against_sky"].axes[0].lines[1].get_ydata()) == pytest.approx(16e3, rel=0.2)


def test_a_plausible_field_has_the_figures_and_no_note():
    result = skysift.report(build_field(8000, 0.1, 0.05))
    assert {"counts_against_sky", "stars_against_gaia"} <= result.figures.keys()
    assert not any("At W1" in note for note in result.notes)


def test_moving_sources_with_a_low_star_probability_are_reported():
    notes = skysift.report(build_field(200, 0.2, 0.7)).notes
    assert any("mean p_star is 20%, but 70% of the rows move" in note for note in notes)
