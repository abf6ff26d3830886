import numpy as np
import polars as pl
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.time import Time

import skysift
from skysift import SkysiftError
from skysift.tables.reader import open_table

ROW_COUNT = 3000


@pytest.fixture(scope="module")
def gaia():
    """Fast stars over the whole sky, some at the poles and at RA 0."""
    rng = np.random.default_rng(0)
    ra, dec = rng.uniform(0, 360, ROW_COUNT), np.degrees(np.arcsin(rng.uniform(-1, 1, ROW_COUNT)))
    ra[:20], dec[20:24] = 1e-4, [89.999, -89.999, 89.99, -89.99]
    pmra, pmdec = rng.normal(0, 1, (2, ROW_COUNT)) * 10 ** rng.uniform(0, 3.4, ROW_COUNT)
    columns = {"source_id": range(ROW_COUNT), "ra": ra, "dec": dec, "pmra": pmra, "pmdec": pmdec}
    return pl.DataFrame(columns).with_columns(pmra_error=0.1, pmdec_error=0.1)


def observe_stars(gaia, years):
    motions = {
        "pm_ra_cosdec": gaia["pmra"].to_numpy() * units.mas / units.yr,
        "pm_dec": gaia["pmdec"].to_numpy() * units.mas / units.yr,
    }
    start = SkyCoord(
        *gaia.select("ra", "dec").to_numpy().T * units.deg, distance=5 * units.pc, obstime=Time("J2016"), **motions
    )
    moved = start.apply_space_motion(Time(years, format="jyear"))
    return pl.DataFrame({"star": gaia["source_id"], "ra": moved.ra.deg, "dec": moved.dec.deg})


def assert_all_found(rows):
    assert rows.height == ROW_COUNT and (rows["star"] == rows["source_id"]).all() and rows["sep_arcsec"].max() < 0.005


@pytest.mark.parametrize("pairs", ["nearest", "mutual", "all"])
@pytest.mark.parametrize("is_gaia_left", [False, True])
def test_each_row_is_matched_at_its_epoch_across_bands(gaia, pairs, is_gaia_left, small_limits):
    years = np.random.default_rng(1).uniform(1997.5, 2001, ROW_COUNT)
    twomass = observe_stars(gaia, years).with_columns(j_m=9.0, h_m=9.0, k_m=9.0, jdate=Time(years, format="jyear").jd)
    result = skysift.match(*[twomass, gaia][:: -1 if is_gaia_left else 1], radius=0.3, pairs=pairs)
    assert result.epoch_shift.by_row and result.epoch_shift.side == ("left" if is_gaia_left else "right")
    assert_all_found(result.table)


def test_a_surveys_epoch_is_used_recorded_and_can_be_turned_off(gaia, tmp_path):
    wise = observe_stars(gaia, 2010.5).with_columns(w1mpro=9.0, w2mpro=9.0)
    result = skysift.match(wise, gaia, tmp_path / "out.fits", radius=1)
    table = open_table(result.output)
    assert_all_found(table.collect())
    assert table.collect()["ra_right"].equals(gaia["ra"], check_names=False)
    assert table.header.metadata.matches[0].epoch_shift.to_epoch == 2010.5 and "2010.5" in result.notes[0]
    assert skysift.match(wise, gaia, radius=1, proper_motion=False).pairs < 0.8 * ROW_COUNT
    assert skysift.select(wise, known=gaia, known_radius=1).selected == 0


@pytest.mark.filterwarnings("ignore:.*dubious year")
def test_an_unknown_epoch_is_reported_and_can_be_given(gaia):
    plates = observe_stars(gaia, 1955.0)
    assert "--epoch" in skysift.match(plates, gaia, radius=1).notes[0]
    assert_all_found(skysift.match(plates, gaia, radius=1, epoch=1955).table)
    dated = plates.with_columns(night=pl.lit("1955-01-01"))
    assert skysift.match(dated, gaia, radius=1, columns={"epoch": "night"}).pairs == ROW_COUNT
    result = skysift.match(plates, gaia, probabilistic=True, position_error=0.1, epoch=1955, right_density=1000)
    assert result.likely_counterparts == ROW_COUNT
    with pytest.raises(SkysiftError, match="--epoch is 19"):
        skysift.match(plates, gaia, radius=1, epoch=19)
