import numpy as np
import pytest
from astropy.coordinates import SkyCoord

from skysift.errors import SkysiftError
from skysift.sky import frames
from skysift.sky.frames import compute_plane_half_width, to_equatorial, to_galactic


@pytest.fixture(scope="module")
def positions():
    """Random positions, the branch boundaries of the series, and each frame's poles in the other frame."""
    rng = np.random.default_rng(0)
    grid = np.meshgrid(np.arange(-180, 361, 22.5), np.arange(-90, 91, 22.5))
    galactic_poles = SkyCoord([0, 0], [90, -90], unit="deg", frame="galactic").icrs
    equatorial_poles = SkyCoord([0, 0], [90, -90], unit="deg").galactic
    lon = np.r_[rng.uniform(-180, 360, 20_000), grid[0].ravel(), galactic_poles.ra.deg, equatorial_poles.l.deg]
    return lon, np.r_[rng.uniform(-90, 90, 20_000), grid[1].ravel(), galactic_poles.dec.deg, equatorial_poles.b.deg]


@pytest.mark.parametrize(
    ("convert", "source", "target", "min_lon"),
    [(to_galactic, "icrs", "galactic", -180), (to_equatorial, "galactic", "icrs", 0)],
)
def test_agrees_with_astropy(positions, convert, source, target, min_lon):
    lon, lat = convert(*positions)
    expected = SkyCoord(*positions, unit="deg", frame=source).transform_to(target)
    assert SkyCoord(lon, lat, unit="deg", frame=target).separation(expected).deg.max() < 1e-8
    assert min_lon <= lon.min() and lon.max() <= min_lon + 360


def test_missing_and_out_of_range_positions_give_nan():
    ra = np.array([np.nan, 10, 360.1, -180.1, 10, np.inf, -999, 1e300])
    dec = np.array([10, np.nan, 10, 10, 90.1, 10, -999, -np.inf])
    assert np.isnan(to_galactic(ra, dec)).all()


def test_results_are_bitwise_independent_of_other_rows(positions):
    ra, dec = (values[:100] for values in positions)
    single_row_results = [to_galactic(*position) for position in zip(ra, dec, strict=True)]
    np.testing.assert_array_equal(np.transpose(single_row_results), to_galactic(ra, dec))


def test_one_compiled_signature_serves_every_dtype_and_layout():
    values = np.arange(12.0)
    expected = np.array(to_galactic(values, values))
    for equivalent in (values.astype(">f4"), values.astype(int), np.frombuffer(values.tobytes())):
        np.testing.assert_array_equal(to_galactic(equivalent, equivalent), expected)
    np.testing.assert_array_equal(to_galactic(values[::2], values[::2]), expected[:, ::2])
    transposed = values.reshape(3, 4).T
    np.testing.assert_array_equal(to_galactic(transposed, transposed)[0], expected[0].reshape(3, 4).T)
    assert to_equatorial(values[:0], values[:0])[0].shape == (0,)
    assert len(frames._rotate_positions.signatures) == 1


def test_unequal_lengths_are_rejected():
    with pytest.raises(SkysiftError, match="one longitude and one latitude"):
        to_galactic(np.zeros(3), np.zeros(2))


def test_mask_has_the_published_widths_for_either_longitude_range():
    widths = compute_plane_half_width(np.array([0, 360, 180, -180, 60, -60, 300]))
    np.testing.assert_allclose(widths, [20, 20, 6.5, 6.5, 12.5, 12.5, 12.5])
