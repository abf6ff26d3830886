import numpy as np
import polars as pl
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import Table

import skysift
from skysift import SkysiftError
from skysift.config.photometric_survey import Quantity
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.quantity_reader import build_reader
from skysift.tables.reader import open_table


def describe_columns(names):
    return skysift.info(pl.DataFrame({name: [1.0] for name in names.split()}))


def read_quantities(table, *names, **columns):
    input_table = open_table(table)
    return build_reader(resolve_columns(input_table, columns), names).read_part(next(input_table.iter_parts()))


@pytest.mark.parametrize(
    ("names", "quantity", "column"),
    [
        ("W1MPRO W2MPRO", "w1mpro", "W1MPRO"),
        ("W1mag W2mag e_W1mag", "w1mpro", "W1mag"),
        ("W1mag W2mag e_W1mag e_W2mag", "w1sigmpro", "e_W1mag"),
        ("w1mag w2mag w1mpro w2mpro", "w1mpro", "w1mpro"),
        ("allwise.w1mpro allwise.w2mpro", "w2mpro", "allwise.w2mpro"),
        ("w1mpro w2mpro w1mpro_new w2mpro_new", "w1mpro", "w1mpro"),
        ("W1mag_x W2mag_x e_W1mag_x e_W2mag_x", "w2mpro", "W2mag_x"),
        ("gmag rmag imag zmag ymag", "gmeanpsfmag", "gmag"),
        ("umag gmag rmag imag zmag", "modelmag_g", "gmag"),
        ("u g r i z redshift", "modelmag_z", "z"),
        ("w1mpro w2mpro pmra sigpmra x y pmra_right pmra_error pmdec_error", "pmra", "pmra"),
        ("w1mpro w2mpro pmra sigpmra x y pmra_right pmra_error pmdec_error", "gaia_pmra", "pmra_right"),
    ],
)
def test_archive_column_names_resolve_to_quantities(names, quantity, column):
    assert describe_columns(names).quantities[quantity] == column


@pytest.mark.parametrize(
    ("names", "quantity"),
    [
        ("w1mag w2mag w1sigm", "w1mpro"),
        ("modelMag_g modelMag_r z", "modelmag_z"),
        ("flux_u flux_g flux_r flux_i flux_z", "modelmag_r"),
        ("raMean decMean pmra pmraErr w1mpro w2mpro", "pmra"),
    ],
)
def test_similar_column_names_are_not_matched(names, quantity):
    assert quantity not in describe_columns(names).quantities


@pytest.mark.parametrize(
    ("names", "position"),
    [
        ("ra_01 dec_01 ra dec w1mpro w2mpro", ("ra", "dec")),
        ("ra dec raMean decMean gMeanPSFMag", ("raMean", "decMean")),
        ("_RAJ2000 _DEJ2000 RAJ2000 DEJ2000", ("RAJ2000", "DEJ2000")),
        ("host_ra host_dec host_ra_err host_dec_err", ("host_ra", "host_dec")),
    ],
)
def test_survey_position_takes_precedence(names, position):
    assert describe_columns(names).position == position


def test_ambiguous_position_raises_unless_columns_are_specified():
    table = pl.DataFrame({"ra_a": [1.0], "dec_a": [2.0], "ra_b": [3.0], "dec_b": [4.0]})
    with pytest.raises(SkysiftError, match=r"'ra_a' and 'dec_a', or 'ra_b' and 'dec_b'"):
        read_quantities(table, "ra")
    assert read_quantities(table, "ra", "dec", ra="RA_B", dec="dec_b").row(0) == (3, 4)


def test_duplicate_column_name_raises_only_when_read(tmp_path):
    (path := tmp_path / "t.csv").write_text("w1mpro,w2mpro,w1mpro\n13,14,15\n")
    assert read_quantities(path, "w2mpro").item() == 14
    with pytest.raises(SkysiftError, match=r"'w1mpro' or 'w1mpro#2'"):
        read_quantities(path, "w1mpro")


def test_null_sentinels_are_specific_to_each_quantity():
    table = pl.DataFrame(
        {
            "gMeanPSFMag": [-999, 20, np.nan],
            "w1mpro": [9999, -9999, np.inf],
            "flux_g": [-99, -1, -999],
            "custom": [-999, -99, 9999],
        },
        strict=False,
    )
    rows = read_quantities(table, "gmeanpsfmag", "w1mpro", "flux_g", "custom")
    assert rows.rows() == [(None, None, None, -999), (20, None, -1, -99), (None, None, None, 9999)]


def test_band_flags_are_stripped_and_zero_padded():
    assert read_quantities(pl.DataFrame({"cc_flags": [0, None]}), "cc_flags").to_series().to_list() == ["0000", None]
    assert read_quantities(pl.DataFrame({"cc_flags": ["0", " D000"]}), "cc_flags").to_series().to_list() == [
        "0000",
        "D000",
    ]


def test_error_quotes_the_non_numeric_value():
    with pytest.raises(SkysiftError, match=r"'W1MPRO' holds 'about 13', which is not a number"):
        read_quantities(pl.DataFrame({"W1MPRO": ["12.5", "about 13"]}), "w1mpro")


def test_units_are_converted():
    table = Table({"w1mpro": [16.699] * u.ABmag, "w2mpro": [14.0] * u.mag})
    table["pmra"], table["sigpmra"] = [0.25] * u.arcsec / u.yr, [30.0] * u.mas / u.yr
    table["ra"], table["dec"] = [np.pi] * u.rad, [10.0] * u.deg
    rows = read_quantities(table, "w1mpro", "w2mpro", "pmra", "sigpmra", "ra", "dec")
    assert rows.row(0) == pytest.approx((14, 14, 250, 30, 180, 10))
    table["w2mpro"].unit = u.mJy
    with pytest.raises(SkysiftError, match="holds fluxes"):
        read_quantities(table, "w2mpro")


@pytest.mark.parametrize("format_options", [{"sep": ":"}, {"sep": " "}, {}])
def test_sexagesimal_positions_match_astropy(format_options):
    coordinates = SkyCoord([0.001, 187.3, 359.99], [-0.3, 45.6, -89.1], unit="deg")
    ra, dec = (
        coordinates.ra.to_string("hourangle", precision=7, **format_options),
        coordinates.dec.to_string(precision=6, **format_options),
    )
    rows = read_quantities(pl.DataFrame({"ra": list(ra), "dec": list(dec)}), "ra", "dec")
    np.testing.assert_allclose(rows.to_numpy(), np.c_[coordinates.ra.deg, coordinates.dec.deg], atol=1e-8)


@pytest.mark.parametrize("coordinate", ["12:61:00", "12:30:00:00", "north", "1e", "12h30x"])
def test_invalid_coordinate_raises(coordinate):
    with pytest.raises(SkysiftError, match="not a coordinate"):
        read_quantities(pl.DataFrame({"ra": [coordinate], "dec": ["1"]}), "ra")


def test_recipe_quantity_can_alias_a_survey_column():
    table = open_table(pl.DataFrame({name: [1.0] for name in ("u", "g", "r", "i", "z", "gMeanPSFMag")}))
    extra = {"green": Quantity(names=("gMeanPSFMag",)), "redshift": Quantity(names=("z",))}
    column_mapping = resolve_columns(table, extra=extra)
    assert column_mapping.get_column("green") == "gMeanPSFMag"
    assert not column_mapping.has_quantity("redshift")


@pytest.mark.parametrize("suffix", ["_right", "_gaia", "_2"])
@pytest.mark.parametrize("wise_bands", [("W1mag", "W2mag"), ("W1mproPM", "W2mproPM")])
@pytest.mark.parametrize("gaia_first", [False, True])
def test_motion_columns_of_a_join_map_to_the_nearest_survey(gaia_first, wise_bands, suffix):
    motion = ["pmRA", "e_pmRA", "pmDE", "e_pmDE"]
    wise_motion, gaia_motion = (
        [name + suffix * is_second for name in motion] for is_second in (gaia_first, not gaia_first)
    )
    wise, gaia = [*wise_bands, *wise_motion], ["Plx", "e_Plx", *gaia_motion, "Gmag", "BPmag", "RPmag"]
    quantities = skysift.info(pl.DataFrame(dict.fromkeys(gaia + wise if gaia_first else wise + gaia, 1.0))).quantities
    assert [quantities[name] for name in ("gaia_pmra", "pmra_error", "gaia_pmdec", "pmdec_error")] == gaia_motion
