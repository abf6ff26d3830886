import json

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS
from cdshealpix import nested, ring
from scipy.interpolate import RegularGridInterpolator

from skysift.errors import SkysiftError
from skysift.sky.dust import HealpixMap, SfdImage, SfdMap


def build_lambert_wcs(pole, scale, crpix):
    """The same projection as FITS WCS keywords, which the SFD headers also contain."""
    wcs, pixel_size = WCS(naxis=2), np.degrees(np.sqrt(2)) / scale
    wcs.wcs.ctype, wcs.wcs.crpix, wcs.wcs.lonpole = ["GLON-ZEA", "GLAT-ZEA"], crpix, 180
    wcs.wcs.crval, wcs.wcs.cdelt = [90 * pole, 90 * pole], [-pole * pixel_size, pole * pixel_size]
    return wcs


@pytest.mark.parametrize("pole", [1, -1])
def test_sfd_agrees_with_wcslib_and_scipy_down_to_the_equator(pole):
    rng = np.random.default_rng(0)
    images = {side: SfdImage(rng.random((64, 64)).astype(">f4"), side, 32, (32.5, 32.5)) for side in (1, -1)}
    glon = np.r_[rng.uniform(-180, 360, 500), 0, 90, 180, 270, 0]
    glat = np.r_[pole * rng.uniform(0, 90, 500), [min(pole * 1e-20, 0)] * 4, pole * 90]
    x, y = build_lambert_wcs(pole, 32, (32.5, 32.5)).wcs_world2pix(glon, glat, 0)
    interpolator = RegularGridInterpolator((np.arange(64), np.arange(64)), images[pole].values.astype(float))
    expected = interpolator(np.clip(np.c_[y, x], 0, 63))
    np.testing.assert_allclose(SfdMap(tuple(images.values())).get_values(glon, glat), expected, atol=1e-9)


def test_cutout_returns_nan_beyond_its_edge():
    cutout = SfdMap((SfdImage(np.ones((4, 8)), 1, 32, (4.5, 2.5)),))
    values = cutout.get_values(np.array([0, 0, 90, 0, 0]), np.array([90, 82, 82, 60, -90]))
    np.testing.assert_array_equal(values, [1, 1, np.nan, np.nan, np.nan])


@pytest.mark.parametrize("frame", ["galactic", "equatorial"])
@pytest.mark.parametrize(("ordering", "nside"), [("ring", 8), ("ring", 3), ("nested", 8), ("nested", 1)])
def test_each_healpix_centre_maps_to_its_pixel(ordering, nside, frame):
    pixels = np.arange(12 * nside**2)
    scheme, resolution = (ring, nside) if ordering == "ring" else (nested, int(np.log2(nside)))
    centres = SkyCoord(*scheme.healpix_to_lonlat(pixels, resolution), frame=frame.replace("equatorial", "icrs"))
    glon, glat = centres.galactic.l.wrap_at("180d").deg, centres.galactic.b.deg
    np.testing.assert_array_equal(HealpixMap(pixels, ordering, frame).get_values(glon, glat), pixels)


@pytest.mark.parametrize("ordering", ["ring", "nested"])
def test_healpix_boundaries_and_poles_map_to_an_adjacent_pixel(ordering):
    scheme, resolution = (ring, 16) if ordering == "ring" else (nested, 4)
    lon, lat = scheme.healpix_to_lonlat(np.arange(3072), resolution)
    corner = np.degrees(np.arcsin(2 / 3))
    glon, glat = np.meshgrid(
        [*range(-180, 361, 45), -1e-15, 360 - 1e-13], [-90, -89, -60, -corner, -30, 0, 30, corner, 60, 89, 90]
    )
    pixels = HealpixMap(np.arange(3072), ordering, "galactic").get_values(glon, glat).astype(int)
    assert SkyCoord(lon[pixels], lat[pixels]).separation(SkyCoord(glon, glat, unit="deg")).deg.max() < 4


@pytest.mark.parametrize(
    "dust_map",
    [
        SfdMap((SfdImage(np.ones((4, 4)), 1, 2, (2.5, 2.5)),)),
        HealpixMap(np.ones(48), "ring", "galactic"),
        HealpixMap(np.ones(48), "nested", "equatorial"),
    ],
)
def test_missing_positions_give_nan(dust_map):
    assert np.isnan(dust_map.get_values(np.array([np.nan, 0, np.inf, 0]), np.array([5, np.nan, 5, 91]))).all()
    assert dust_map.get_values(np.empty(0), np.empty(0)).shape == (0,)


def test_unseen_pixels_give_nan():
    unseen = HealpixMap(np.full(12, -1.6375e30, np.float32), "ring", "galactic")
    assert np.isnan(unseen.get_values(np.ones(1), np.ones(1))).all()


@pytest.mark.parametrize(
    ("map_class", "arguments"),
    [
        (HealpixMap, (np.ones(50), "ring", "galactic")),
        (HealpixMap, (np.ones(0), "ring", "galactic")),
        (HealpixMap, (np.ones(108), "nested", "galactic")),
        (HealpixMap, (np.ones(48), "spiral", "galactic")),
        (HealpixMap, (np.ones(48), "ring", "ecliptic")),
        (SfdImage, (np.ones(4), 1, 2, (1, 1))),
        (SfdImage, (np.ones((4, 4)), 0, 2, (1, 1))),
    ],
)
def test_invalid_maps_are_rejected(map_class, arguments):
    with pytest.raises(SkysiftError):
        map_class(*arguments)


@pytest.fixture
def all_sky_map(data_directory):
    return HealpixMap(fits.getdata(data_directory / "sky/sfd_ebv_nside64_ring_galactic.fits")["I"], "ring", "galactic")


@pytest.mark.real_data
def test_real_cutout_agrees_with_its_wcs_and_the_all_sky_map(data_directory, all_sky_map):
    values, header = fits.getdata(data_directory / "sky/SFD_dust_4096_ngp_cutout.fits", header=True)
    image = SfdImage(values, header["LAM_NSGP"], header["LAM_SCAL"], (header["CRPIX1"], header["CRPIX2"]))
    y, x = np.indices(values.shape)
    glon, glat = WCS(header, fix=False).wcs_pix2world(x, y, 0)
    np.testing.assert_allclose(SfdMap((image,)).get_values(glon, glat), values, rtol=1e-5)
    assert all_sky_map.get_values(glon, glat).mean() == pytest.approx(values.mean(), rel=0.05)


@pytest.mark.real_data
def test_all_sky_map_agrees_with_ned_within_its_resolution(data_directory, all_sky_map):
    entries = json.loads((data_directory / "sky/ned_extinction.json").read_text())
    glon, glat, a_v = np.transpose([[*entry["gal"], entry["sf11_Av"]] for entry in entries])
    ratio = 2.742 * all_sky_map.get_values(glon, glat) / a_v
    assert np.median(ratio) == pytest.approx(1, abs=0.06)
    np.testing.assert_allclose(ratio[glat != 0], 1, atol=0.25)
