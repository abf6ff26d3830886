import json

import numpy as np
import polars as pl
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from cdshealpix import nested, ring
from scipy.ndimage import map_coordinates

import skysift
from skysift import Flag, SkysiftError
from skysift.config.recipe import load_recipe
from skysift.tables.dust_maps import read_dust_maps

DEPTH = 5


def compute_ebv(coordinates):
    """Return an E(B−V) whose 0.2 contour is not invariant under any symmetry of the sphere."""
    coordinates = coordinates.galactic
    return 0.2 + 0.1 * np.sin(coordinates.b.rad) + 0.08 * np.cos(coordinates.b.rad) * np.sin(coordinates.l.rad + 1)


def write_map(
    path, ordering="RING", frame="G", header_keys=("ORDERING", "COORDSYS"), unit=None, compute_values=compute_ebv
):
    pixels = np.arange(12 * 4**DEPTH)
    lon, lat = (
        ring.healpix_to_lonlat(pixels, 2**DEPTH) if ordering == "RING" else nested.healpix_to_lonlat(pixels, DEPTH)
    )
    array = compute_values(SkyCoord(lon, lat, frame="galactic" if frame == "G" else "icrs"))
    hdu = fits.BinTableHDU.from_columns([fits.Column("T", "1024E", unit, array=array.reshape(-1, 1024))])
    hdu.header.update(
        {key: value for key, value in {"ORDERING": ordering, "COORDSYS": frame}.items() if key in header_keys}
    )
    hdu.writeto(path)
    return path


def make_candidates(coordinates):
    return (
        pl.DataFrame({"ra": coordinates.icrs.ra.deg, "dec": coordinates.icrs.dec.deg})
        .with_row_index("id")
        .with_columns(w1mpro=15.0, w2mpro=14.5, p_star=0.1, p_xgal=0.9)
    )


@pytest.fixture(scope="module")
def positions():
    rng = np.random.default_rng(0)
    coordinates = SkyCoord(rng.uniform(0, 360, 2000), np.degrees(np.arcsin(rng.uniform(-1, 1, 2000))), unit="deg")
    return coordinates[np.abs(compute_ebv(coordinates) - 0.2) > 0.005]


def select_reliable_ids(positions, dust):
    return skysift.select(make_candidates(positions), sample="reliable", dust=dust).table["id"].to_list()


@pytest.mark.parametrize("ordering", ["RING", "NESTED"])
@pytest.mark.parametrize("frame", ["G", "C"])
def test_frame_and_ordering_are_read_from_the_header(positions, ordering, frame, tmp_path):
    path = write_map(tmp_path / "map.fits", ordering, frame)
    assert select_reliable_ids(positions, path) == np.flatnonzero(compute_ebv(positions) < 0.2).tolist()


def test_missing_header_keys_require_qualifiers(positions, tmp_path):
    path = write_map(tmp_path / "map.fits", "NESTED", "C", header_keys=())
    with pytest.raises(SkysiftError, match=r"names no frame.*map.fits:galactic"):
        select_reliable_ids(positions, path)
    # The suggestion must retain the existing qualifiers, or following it would cause the first error again.
    with pytest.raises(SkysiftError, match=r"names no ordering.*map.fits:equatorial,nested"):
        select_reliable_ids(positions, f"{path}:equatorial")
    assert (
        select_reliable_ids(positions, f"{path}:Equatorial,nested")
        == np.flatnonzero(compute_ebv(positions) < 0.2).tolist()
    )
    with pytest.raises(SkysiftError, match="both nested and ring"):
        select_reliable_ids(positions, f"{write_map(tmp_path / 'ring.fits')}:nested")


def test_pixels_without_data_are_counted_separately(positions, tmp_path):
    path = write_map(
        tmp_path / "map.fits", compute_values=lambda coordinates: np.where(coordinates.b.deg > 0, 0.1, -1.6375e30)
    )
    off_plane = positions[np.abs(positions.galactic.b.deg) > 3]
    result = skysift.select(make_candidates(off_plane), sample="reliable", dust=path)
    assert result.removed["extinction (no dust value)"] == (off_plane.galactic.b.deg < 0).sum()
    assert result.removed["extinction"] == 0


def test_intensity_map_is_not_used_as_reddening(positions, labelled, tmp_path):
    path = write_map(
        tmp_path / "map.fits", unit="MJy/sr", compute_values=lambda coordinates: 10 * compute_ebv(coordinates)
    )
    with pytest.raises(SkysiftError, match="no column 'ebv'"):
        select_reliable_ids(positions, path)
    assert "i100" in skysift.study("training", labelled, recipe="kurcz2016", dust=path).table.columns


def test_invalid_map_files_are_rejected(positions, tmp_path):
    (tmp_path / "text.fits").write_text("not a map")
    fits.writeto(tmp_path / "image.fits", np.zeros((4, 4)))
    valid_path = write_map(tmp_path / "map.fits")
    for dust, message in [
        (tmp_path / "absent.fits", "not a dust map"),
        (tmp_path / "text.fits", "text.fits cannot be read"),
        (tmp_path / "image.fits", "neither an SFD image"),
        ([valid_path, valid_path], "second map"),
    ]:
        with pytest.raises(SkysiftError, match=message):
            select_reliable_ids(positions, dust)
    with pytest.raises(SkysiftError, match="is an input"):
        skysift.select(make_candidates(positions), valid_path, sample="reliable", dust=valid_path, overwrite=True)


def test_directory_of_sfd_files(positions, tmp_path):
    for name, pole, value in (("ngp", 1, 0.1), ("sgp", -1, 0.3)):
        header = fits.Header({"LAM_NSGP": pole, "LAM_SCAL": 32, "CRPIX1": 32.5, "CRPIX2": 32.5})
        fits.writeto(tmp_path / f"SFD_dust_4096_{name}.fits", np.full((64, 64), value, np.float32), header)
    assert select_reliable_ids(positions, tmp_path) == np.flatnonzero(positions.galactic.b.deg >= 0).tolist()
    flags = skysift.classify(make_candidates(positions), dust=tmp_path).table["sift_flags"].to_numpy()
    assert np.array_equal(flags & Flag.HIGH_EXTINCTION > 0, positions.galactic.b.deg < 0)


def write_sfd_image(path, value, **cards):
    pole = 1 if "ngp" in path.name else -1
    header = fits.Header({"LAM_NSGP": pole, "LAM_SCAL": 32, "CRPIX1": 32.5, "CRPIX2": 32.5, **cards})
    fits.writeto(path, np.full((64, 64), value), header)
    return path


def test_other_sfd_products_in_a_directory_do_not_fill_missing_maps(tmp_path):
    write_sfd_image(tmp_path / "SFD_dust_4096_ngp.fits", 0.25)
    write_sfd_image(tmp_path / "SFD_dust_1024_ngp.fits", 0.5)
    for product in ("mask_4096", "temp", "xmap", "i60_4096"):
        write_sfd_image(tmp_path / f"SFD_{product}_sgp.fits", 18.0, BUNIT="MJy/sr" if "60" in product else "")
    maps = read_dust_maps(tmp_path)
    assert list(maps) == ["ebv"]
    np.testing.assert_equal(maps["ebv"].get_values(np.zeros(2), np.array([40.0, -40.0])), [0.25, np.nan])


@pytest.mark.parametrize(
    ("name", "value", "cards"),
    [
        ("SFD_xmap_ngp.fits", 1.0, {}),
        ("SFD_i60_4096_ngp.fits", 2.0, {"BUNIT": "MJy/sr"}),
        ("renamed_ngp.fits", 18.0, {"BUNIT": "K"}),
        ("renamed_ngp.fits", 18.0, {"OBJECT": "Temperature"}),
        ("renamed_ngp.fits", np.uint8(3), {}),
    ],
)
def test_a_map_of_another_quantity_requires_a_qualifier(tmp_path, name, value, cards):
    path = write_sfd_image(tmp_path / name, value, **cards)
    with pytest.raises(SkysiftError, match=f"{name}.* not E"):
        read_dust_maps(path)
    assert read_dust_maps(f"{path}:ebv")["ebv"].get_values(np.zeros(1), np.array([40.0])) == pytest.approx(value)


def test_a_healpix_map_is_identified_by_its_selected_column(tmp_path):
    with pytest.raises(SkysiftError, match="temperature map"):
        read_dust_maps(write_map(tmp_path / "temperature.fits", unit="K"))
    columns = [fits.Column(name, "E", unit, array=np.ones(12)) for name, unit in (("I857", "MJy/sr"), ("EBV", "mag"))]
    fits.BinTableHDU.from_columns(columns).writeto(tmp_path / "model.fits")
    assert list(read_dust_maps(f"{tmp_path / 'model.fits'}:galactic,ring")) == ["ebv"]


def test_deredden_subtracts_the_extinction_of_the_raw_map(labelled, tmp_path):
    base_recipe = load_recipe("kurcz2016-2d").copy_with(training={"folds": 2})
    deredden_recipe = base_recipe.copy_with(deredden=True)
    unreddened = labelled.drop("ebv")
    reddened = unreddened.with_columns(pl.col("w1mpro") + 2 * 0.184, pl.col("w2mpro") + 2 * 0.113)
    dust = write_map(tmp_path / "map.fits", compute_values=lambda coordinates: np.full(len(coordinates), 2.0))
    models = (
        skysift.train(unreddened, recipe=base_recipe).model,
        skysift.train(reddened, recipe=deredden_recipe, dust=dust).model,
    )
    expected = skysift.classify(unreddened, tmp_path / "clear.parquet", model=models[0])
    actual = skysift.classify(reddened, tmp_path / "dimmed.parquet", model=models[1], dust=dust)
    assert actual.classified == expected.classified
    probabilities = [pl.read_parquet(result.output)["p_star"].to_numpy() for result in (expected, actual)]
    assert probabilities[1] == pytest.approx(probabilities[0], abs=0.01, nan_ok=True)

    faint_recipe = deredden_recipe.copy_with(samples={"faint": {"cuts": {"depth": "w1mpro > 15"}}})
    selection = skysift.select(actual.output, sample="faint", recipe=faint_recipe, dust=dust)
    assert selection.selected == (unreddened["w1mpro"] > 15).sum()
    with pytest.raises(SkysiftError, match="--dust"):
        skysift.classify(reddened, model=models[1])
    with pytest.raises(SkysiftError, match="--dust"):
        skysift.select(actual.output, sample="galaxies")


@pytest.mark.real_data
def test_real_sfd_cutout_matches_wcs_interpolation(data_directory):
    from astropy.wcs import WCS

    path = data_directory / "sky" / "SFD_dust_4096_ngp_cutout.fits"
    image, header = fits.getdata(path, header=True)
    x, y = np.random.default_rng(0).uniform(0, min(image.shape) - 1, (2, 500))
    cards = {key: header[key] for key in header if key.startswith(("CTYPE", "CRPIX", "CRVAL", "CD", "LONPOLE"))}
    interior_positions = WCS(cards).pixel_to_world(x, y)
    expected = map_coordinates(image.astype(float), [y, x], order=1)
    assert read_dust_maps(path)["ebv"].get_values(interior_positions.l.deg, interior_positions.b.deg) == pytest.approx(
        expected, rel=1e-3
    )

    table = pl.concat(
        [
            make_candidates(interior_positions),
            make_candidates(SkyCoord(interior_positions.l, -interior_positions.b, frame="galactic")),
        ]
    )
    limit = float(np.median(expected))
    recipe = load_recipe("news2020").copy_with(samples={"clear": {"cuts": {"dust": f"ebv < {limit}"}}})
    removed = skysift.select(table, sample="clear", recipe=recipe, dust=path).removed
    assert removed["dust (no dust value)"] == 500 and removed["dust"] == pytest.approx(250, abs=2)


@pytest.mark.real_data
def test_real_healpix_map_matches_ned(data_directory):
    path = data_directory / "sky" / "sfd_ebv_nside64_ring_galactic.fits"
    with pytest.raises(SkysiftError, match="names no frame"):
        read_dust_maps(path)
    ned = json.loads((data_directory / "sky" / "ned_extinction.json").read_text())
    coordinates = SkyCoord([" ".join(item["equ"]) for item in ned])
    # Schlafly & Finkbeiner's V-band coefficient for the raw map.
    ebv = np.array([item["sf11_Av"] for item in ned]) / 2.742
    assert select_reliable_ids(coordinates, f"{path}:galactic") == np.flatnonzero(ebv < 0.2).tolist()
    ratio = read_dust_maps(f"{path}:galactic")["ebv"].get_values(*np.array([item["gal"] for item in ned]).T) / ebv
    # The map's pixels are nearly a degree wide, so individual positions differ.
    assert np.median(ratio) == pytest.approx(1, abs=0.08)
