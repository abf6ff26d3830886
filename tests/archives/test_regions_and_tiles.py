import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import Latitude, Longitude, SkyCoord
from cdshealpix.nested import lonlat_to_healpix
from mocpy import MOC

from skysift import SkysiftError
from skysift.archives.regions import parse_region
from skysift.archives.tiles import Tile

CONES = [
    *[(150, 2, 1), (0, 0, 2), (359.9, -40, 3), (360, 10, 0.01), (10, 90, 2), (200, -89, 1.5)],
    *[(45, 41.81, 1), (80, 88, 1.999), (30, 20, 100), (5, 5, 180), (90, 0, 1e-4), (181, 0, 89.9), (45, -40.8, 146)],
]
BOXES = [
    (10, 20, -5, 5),
    (270, 273, -90, -10),
    (45, 90, 41.8, 90),
    (250, 180, 0, 80),
    (350, 10, 60, 90),
    (0, 360, -90, -80),
    (300, 0, 0, 1),
    (1, 359, 40, 43),
    (0, 360, -30, 90),
]


def sample_positions(ra, dec, radius):
    """Return random positions around (ra, dec), and some at RA 0, RA 360 and the poles."""
    rng = np.random.default_rng(1)
    angles = rng.uniform(0, 360, 20_000), min(radius * 1.3, 180) * np.sqrt(rng.uniform(0, 1, 20_000))
    points = SkyCoord(ra, dec, unit="deg").directional_offset_by(*(angle * u.deg for angle in angles))
    return np.append(points.ra.deg, [0, 360, ra, ra, ra]), np.append(points.dec.deg, [dec, dec, 90, -90, dec])


def check_region(region, ra, dec, expected_mask):
    assert expected_mask.any()
    np.testing.assert_array_equal(region.contains_positions(ra, dec), expected_mask)
    ra, dec = ra[expected_mask], dec[expected_mask]
    tile_counts = np.zeros(len(ra), int)
    for tile in region.iter_tiles(region.area_deg2 / 30):
        in_tile = tile.contains_positions(ra, dec)
        tile_counts += in_tile
        *centre, radius = tile.bounding_circle
        distances = SkyCoord(*centre, unit="deg").separation(SkyCoord(ra[in_tile], dec[in_tile], unit="deg"))
        assert (distances.deg <= radius).all()
    assert (tile_counts == 1).all()
    for order in (0, 5, 9):
        pixels = lonlat_to_healpix(Longitude(ra * u.deg), Latitude(dec * u.deg), order).astype(np.int64)
        assert region.intersects_pixels(order, pixels).all()


@pytest.mark.parametrize("cone", CONES)
def test_each_point_of_a_cone_is_in_one_tile_and_a_selected_partition(cone):
    ra, dec = sample_positions(*cone)
    distances = SkyCoord(*cone[:2], unit="deg").separation(SkyCoord(ra, dec, unit="deg")).deg
    check_region(parse_region(cone=cone), ra, dec, distances <= cone[2])


@pytest.mark.parametrize("box", BOXES)
def test_each_point_of_a_box_is_in_one_tile_and_a_selected_partition(box):
    west, east, south, north = box
    ra, dec = (axis.ravel() for axis in np.meshgrid(np.arange(0, 360, 0.625), np.arange(-90, 90.1, 0.625)))
    in_ra_range = (ra >= west) & (ra < east) if west < east else (ra >= west) | (ra < east)
    check_region(parse_region(box=box), ra, dec, in_ra_range & (dec >= south) & ((dec < north) | (north == 90)))


@pytest.mark.parametrize("format", ["fits", "json", "ascii"])
def test_a_moc_is_read_from_each_format(format, tmp_path):
    moc = MOC.from_string("3/0 3 700 4/1100-1107 6/49151")
    moc.save(str(tmp_path / "moc"), format)
    ra, dec = sample_positions(0, 0, 180)
    check_region(parse_region(moc=tmp_path / "moc"), ra, dec, moc.contains_lonlat(ra * u.deg, dec * u.deg))


def test_a_small_region_intersects_few_partitions():
    pixels = np.arange(12 * 4**5)
    assert parse_region(cone=(150, 2, 0.1)).intersects_pixels(5, pixels).sum() <= 4
    assert parse_region(box=(359.9, 0.1, 10, 10.1)).intersects_pixels(5, pixels).sum() <= 4


def test_all_sky_tile_areas_sum_to_the_sphere():
    tiles = list(parse_region(all_sky=True).iter_tiles(100))
    assert sum(tile.area_deg2 for tile in tiles) == pytest.approx(41252.96)
    assert Tile().constraints == []


@pytest.mark.parametrize(
    "shape",
    [
        *({"cone": cone} for cone in [(0, 91, 1), (400, 0, 1), (0, 0, 0), (0, 0, np.nan), (1, 2), "123"]),
        *({"box": box} for box in [(5, 5, 0, 1), (0, 10, 5, -5), (360, 0, 0, 1), (0, 1, 0, "1 OR 1=1")]),
        {"moc": "no such file"},
        {"moc": __file__},
        {"moc": MOC.new_empty(3)},
        {"cone": (1, 2, 3), "all_sky": True},
    ],
)
def test_an_invalid_region_is_rejected(shape):
    with pytest.raises(SkysiftError, match=r"Give|get it again"):
        parse_region(**shape)
