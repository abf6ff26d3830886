import numpy as np
import polars as pl
import pytest
from astropy import units
from astropy.io import fits
from mocpy import MOC

import skysift
from skysift import SkysiftError
from skysift.cli.main import main
from skysift.sky.footprint import estimate_footprint
from skysift.sky.frames import to_galactic
from skysift.sky.healpix import compute_nested_pixels
from skysift.tables.dust_maps import read_dust_maps


def draw_positions(row_count, ra_range=(0, 360), dec_range=(-90, 90), seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(*ra_range, row_count), np.degrees(
        np.arcsin(rng.uniform(*np.sin(np.radians(dec_range)), row_count))
    )


def compute_ratios(data_values, random_values, edges):
    return (
        np.histogram(data_values, edges)[0]
        / np.histogram(random_values, edges)[0]
        * len(random_values)
        / len(data_values)
    )


def is_in_patch(ra, dec):
    return (ra > 20) & (ra < 60) & (np.abs(dec) < 15) & (np.hypot(ra - 40, dec) > 3)


@pytest.fixture(scope="module")
def patch(tmp_path_factory):
    """A box with a hole, whose density follows a random map of depth."""
    directory, rng = tmp_path_factory.mktemp("patch"), np.random.default_rng(1)
    depth = rng.normal(size=12 * 32**2).astype(np.float32)
    table = fits.BinTableHDU.from_columns([fits.Column("DEPTH", "E", array=depth)])
    table.header.update(ORDERING="NESTED", COORDSYS="C")
    table.writeto(directory / "depth.fits")
    ra, dec = draw_positions(120_000, (20, 60), (-15, 15))
    mask = is_in_patch(ra, dec) & (rng.random(len(ra)) < 0.7 + 0.25 * np.tanh(depth[compute_nested_pixels(ra, dec, 5)]))
    sample = pl.DataFrame({"RA": ra, "DEC": dec, "redshift": rng.gamma(4, 0.1, len(ra))}).filter(mask)
    result = skysift.fit_selection_function(sample, directory / "out", templates={"depth": directory / "depth.fits"})
    return sample, depth, result


def test_randoms_follow_the_footprint_the_template_and_the_redshifts(patch):
    sample, depth, result = patch
    randoms = pl.read_parquet(result.output / "randoms.parquet")
    assert randoms.height == 10 * sample.height == 10 * result.rows
    assert is_in_patch(randoms["ra"].to_numpy(), randoms["dec"].to_numpy()).mean() > 0.995
    assert result.area_deg2 == pytest.approx(40 * 2 * np.degrees(np.sin(np.radians(15))) - 9 * np.pi, rel=0.02)
    assert [name for name, trend in result.templates.items() if trend.shape != "unused"] == ["depth"]
    values = (depth[compute_nested_pixels(rows[:, 0], rows[:, 1], 5)] for rows in (sample, randoms))
    assert compute_ratios(*values, [-9, -1, -0.4, 0, 0.4, 1, 9]) == pytest.approx(1, abs=0.025)
    assert randoms["redshift"].std() == pytest.approx(sample["redshift"].std(), rel=0.01)
    assert result.correlation.before[0] > 0.03 > 10 * abs(result.correlation.after[0])


def test_real_clustering_is_not_absorbed_and_a_seed_repeats(tmp_path):
    rng = np.random.default_rng(2)
    ra, dec = (
        np.repeat(values, 20) + rng.normal(0, 0.5, 40_000) for values in draw_positions(2000, (140, 190), (10, 50))
    )
    mask = MOC.from_cone(165 * units.deg, 30 * units.deg, radius=17 * units.deg, max_depth=9)
    options = {"mask": mask, "random_factor": 1, "seed": 3}
    results = [
        skysift.fit_selection_function(
            pl.DataFrame({"ra": ra, "dec": dec}), tmp_path / str(count), workers=count, **options
        )
        for count in (1, 2)
    ]
    assert results[0].correlation.after == pytest.approx(results[0].correlation.before, abs=0.01)
    assert results[0].rows == mask.contains_lonlat(ra * units.deg, dec * units.deg).sum()
    first, second = (pl.read_parquet(result.output / "randoms.parquet") for result in results)
    assert first.equals(second) and mask.contains_lonlat(*(first.to_numpy().T * units.deg)).all()
    assert MOC.load(str(tmp_path / "1" / "mask.fits")) == mask


def test_the_footprint_of_a_small_field_across_ra_zero_ignores_strays():
    ra, dec = (
        np.append(*pair) for pair in zip(draw_positions(5000, (-1, 1), (-1, 1)), draw_positions(30), strict=True)
    )
    footprint = estimate_footprint(ra % 360, dec, 1)
    moc = MOC.from_healpix_cells(footprint.pixels, footprint.orders, 16)
    ra, dec = draw_positions(200_000, (-2, 2), (-2, 2), 1)
    is_inside, is_true = moc.contains_lonlat(ra * units.deg, dec * units.deg), np.maximum(np.abs(ra), np.abs(dec)) < 1
    assert is_true[is_inside].mean() > 0.995 and is_inside[is_true].mean() > 0.95
    assert moc.sky_fraction * 41253 < 4.02


def test_samples_that_cannot_be_fitted_are_refused(tmp_path):
    rng = np.random.default_rng(0)
    clumps = [
        np.repeat(values, 40) + rng.normal(0, 0.002, 8000) for values in draw_positions(200, (10, 300), (-60, 60))
    ]
    half_sky = MOC.from_healpix_cells(np.arange(6), 0, 0)
    for positions, mask, message in (
        (draw_positions(500), None, "has 500 rows"),
        (draw_positions(3000, (10, 10.3), (0, 0.3)), None, "Give a wider sample"),
        (clumps, None, "too patchy"),
        (draw_positions(20_000, (20, 70), (30, 50)), half_sky, "too patchy"),
    ):
        with pytest.raises(SkysiftError, match=message):
            skysift.fit_selection_function(
                pl.DataFrame(dict(zip(("ra", "dec"), positions, strict=True))), tmp_path / "out", mask=mask
            )
    assert not list(tmp_path.iterdir())


def test_a_project_writes_redshifts_and_a_selection_function(tmp_path):
    skysift.simulate("allwise", 20_000, cone=(180, 40, 5)).write_parquet(tmp_path / "wise.parquet")
    (tmp_path / "field.toml").write_text(
        'model = "wise"\ncatalogue.path = "wise.parquet"\nclassify.redshift = true\n'
        '[[select]]\nsample = "galaxies"\nselection_function = {}\n'
    )
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(tmp_path / "field.toml")])
    assert pl.read_parquet(tmp_path / "field" / "selection-galaxies" / "randoms.parquet").columns == [
        "ra",
        "dec",
        "z_phot",
    ]


@pytest.mark.services
def test_healpy_mocpy_and_treecorr_read_the_files(patch):
    import healpy
    import treecorr

    sample, _, result = patch
    selection, counts = healpy.read_map(result.output / "selection_function.fits", (0, 2))
    pixels = healpy.ang2pix(result.nside, sample["RA"].to_numpy(), sample["DEC"].to_numpy(), lonlat=True)
    assert (np.bincount(pixels, minlength=len(counts)) == counts).all() and selection[pixels].min() > 0.3
    assert MOC.from_fits(result.output / "mask.fits").contains_lonlat(*(sample[:, :2].to_numpy().T * units.deg)).all()
    angles = {"ra_units": "deg", "dec_units": "deg"}
    randoms = treecorr.Catalog(
        str(result.output / "randoms.parquet"), ra_col="ra", dec_col="dec", last_row=100_000, **angles
    )
    data = treecorr.Catalog(ra=sample["RA"].to_numpy(), dec=sample["DEC"].to_numpy(), **angles)
    dd, dr, rr = (treecorr.NNCorrelation(min_sep=0.2, max_sep=1, nbins=2, sep_units="deg") for _ in range(3))
    dd.process(data), dr.process(data, randoms), rr.process(randoms)
    assert np.abs(dd.calculateXi(rr=rr, dr=dr)[0]).max() < 0.005


@pytest.mark.real_data
def test_dust_is_removed_and_a_dipole_remains(data_directory, tmp_path):
    dust = f"{data_directory}/sky/sfd_ebv_nside64_ring_galactic.fits:galactic"
    dust_map, (ra, dec) = read_dust_maps(dust)["ebv"], draw_positions(2_300_000, seed=5)
    glon, glat = to_galactic(ra, dec)
    ebv = dust_map.get_values(glon, glat)
    fractions = (np.abs(glat) > 30) * np.exp(-3 * ebv) * np.where(glat > 0, 1, 1 / 1.04)
    mask = np.random.default_rng(6).random(len(ra)) < fractions
    skysift.fit_selection_function(
        pl.DataFrame({"ra": ra[mask], "dec": dec[mask]}), tmp_path / "out", dust=dust, random_factor=4
    )
    random_glon, random_glat = to_galactic(*pl.read_parquet(tmp_path / "out" / "randoms.parquet").to_numpy().T)
    assert (np.abs(random_glat) < 30).mean() < 0.005
    edges = np.quantile(ebv[mask], np.linspace(0, 1, 9))
    assert compute_ratios(ebv[mask], dust_map.get_values(random_glon, random_glat), edges) == pytest.approx(
        1, abs=0.015
    )
    south, north = compute_ratios(glat[mask], random_glat, [-90, 0, 90])
    assert north / south - 1 == pytest.approx(0.04, rel=0.3)
