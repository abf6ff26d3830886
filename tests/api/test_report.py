import json

import astropy.units as u
import numpy as np
import polars as pl
import pytest
from astropy.coordinates import Latitude, Longitude, SkyCoord
from astropy.table import Table
from cdshealpix.nested import lonlat_to_healpix

import skysift
from skysift import SkysiftError
from skysift.analysis.histograms import Axis, compute_histograms
from skysift.plotting.map_figures import project_aitoff
from skysift.sky.healpix import compute_nested_pixels


def compute_reference_pixels(rows, nside):
    coordinates = SkyCoord(rows["ra"].to_numpy(), rows["dec"].to_numpy(), unit="deg").galactic
    return lonlat_to_healpix(coordinates.l, coordinates.b, nside.bit_length() - 1).astype(int)


@pytest.mark.parametrize("order", [0, 6, 14])
def test_pixels_equal_cdshealpix(order):
    rng = np.random.default_rng(order)
    lon, lat = rng.uniform(-180, 360, 50_000), np.degrees(np.arcsin(rng.uniform(-1, 1, 50_000)))
    lon[:4], lat[:4] = [10, 200, 360, -1e-20], [90, -90, 12.3, 12.3]
    expected = lonlat_to_healpix(Longitude(lon * u.deg), Latitude(lat * u.deg), order)
    assert (compute_nested_pixels(lon, lat, order) == expected).all()
    assert compute_nested_pixels(np.array([np.nan, 1]), np.array([1, np.nan]), order).tolist() == [-1, -1]


def test_histograms_equal_numpy():
    rng = np.random.default_rng(0)
    p = np.ascontiguousarray(rng.dirichlet([0.3] * 3, 20_000).T, np.float32)
    p[:, :100] = np.nan
    values = {name: rng.normal(0, 1, 20_000).astype(np.float32) for name in "xy"}
    values["x"][100:200], values["y"][200:300] = np.nan, np.inf
    x, y = Axis("x", -2, 2, 16), Axis("y", -1, 3, 8)
    histograms, _ = compute_histograms(p, np.zeros(20_000, np.uint8), values, [x], [(x, y)])
    for c in range(3):
        is_class = p[c] == p.max(axis=0)
        expected_2d = np.histogram2d(values["x"][is_class], values["y"][is_class], [x.edges, y.edges])[0]
        assert (histograms.counts_2d[x, y][c] == expected_2d).all()
        expected_1d = np.histogram(values["x"][is_class & (p[c] > 0.75)], x.edges)[0]
        assert (histograms.counts_1d[x].reshape(3, 4, -1)[c, 2:].sum(axis=0) == expected_1d).all()
        assert histograms.probability_sums[c] == pytest.approx(p[c, is_class].sum(dtype=float))


def test_counts_and_maps_equal_bincount(holdout_rows, kurcz_model, tmp_path):
    with_nulls = holdout_rows.with_columns(ra=pl.when(pl.int_range(pl.len()) >= 10).then("ra"))
    classified = skysift.classify(with_nulls, model=kurcz_model)
    paths = [tmp_path / f"{index}.parquet" for index in range(2)]
    for path, rows in zip(paths, classified.table.iter_slices(2500), strict=True):
        rows.write_parquet(path)
    result = skysift.report(paths, maps=tmp_path / "maps.fits")
    assert (result.classes, result.flags) == (classified.classes, classified.flags)
    assert (result.without_position, result.field) == (10, None)

    maps, rows = Table.read(tmp_path / "maps.fits"), classified.table[10:]
    assert (maps.meta["COORDSYS"], maps.meta["ORDERING"], maps.meta["NSIDE"]) == ("G", "NESTED", 64)
    pixels = compute_reference_pixels(rows, 64)
    assert (maps["ROWS"] == np.bincount(pixels, minlength=49152)).all()
    quasars = (rows["pred_class"] == "quasar").fill_null(False).to_numpy()
    assert (maps["N_QUASAR"] == np.bincount(pixels[quasars], minlength=49152)).all()
    means = rows.with_columns(pixel=pixels).drop_nulls("p_star").group_by("pixel").agg(pl.mean("p_star"))
    assert np.allclose(maps["MEAN_P_STAR"][means["pixel"].to_numpy()], means["p_star"], atol=1e-6)


def get_image_value(axes, x, y):
    image = axes.images[0]
    (left, right, low, high), values = image.get_extent(), image.get_array()
    return values[int((y - low) / (high - low) * len(values)), int((x - left) / (right - left) * values.shape[1])]


def make_star_table(glon, glat):
    coordinates = SkyCoord(glon, glat, unit="deg", frame="galactic").icrs
    return pl.DataFrame({"ra": coordinates.ra.deg, "dec": coordinates.dec.deg}).with_columns(p_star=0.9, p_xgal=0.1)


def test_all_sky_map_uses_aitoff_projection_with_longitude_increasing_leftwards():
    rng = np.random.default_rng(0)
    centres = np.repeat([[100.0, 40.0], [-20.0, -60.0]], 500, axis=0) + rng.uniform(-3, 3, (1000, 2))
    axes = skysift.report(make_star_table(*centres.T)).figures["density_maps"].axes[0]
    half_longitude, latitude = np.radians([100 / 2, 40])
    sinc_alpha = np.sinc(np.arccos(np.cos(latitude) * np.cos(half_longitude)) / np.pi)
    x, y = np.degrees([2 * np.cos(latitude) * np.sin(half_longitude), np.sin(latitude)]) / sinc_alpha
    assert project_aitoff(np.array(100), np.array(40)) == pytest.approx((x, y))
    assert get_image_value(axes, x, y) > 0 and get_image_value(axes, -x, y) is np.ma.masked
    assert axes.xaxis_inverted()


@pytest.mark.parametrize(("glon", "glat"), [(0.0, 10.0), (180.0, -40.0), (77.0, 89.9)])
def test_small_field_is_mapped_at_higher_resolution(glon, glat, tmp_path):
    rng = np.random.default_rng(1)
    centre = SkyCoord(glon, glat, unit="deg", frame="galactic")
    coordinates = centre.directional_offset_by(rng.uniform(0, 360, 8000) * u.deg, rng.random(8000) ** 0.5 / 2 * u.deg)
    rows = make_star_table(coordinates.l.deg, coordinates.b.deg)
    result = skysift.report(rows, maps=tmp_path / "maps.fits")
    assert centre.separation(SkyCoord(result.field.glon, result.field.glat, unit="deg", frame="galactic")).deg < 0.05
    assert 0.5 < result.field.radius < 0.7
    image = result.figures["density_maps"].axes[0].images[0].get_array()
    assert image.count() > 0.5 * image.size
    assert np.ma.median(image) == pytest.approx(8000 / (np.pi * 0.25), rel=0.15)
    maps = Table.read(tmp_path / "maps.fits")
    pixels, counts = np.unique(compute_reference_pixels(rows, result.nside), return_counts=True)
    assert (maps["PIXEL"] == pixels).all() and (maps["ROWS"] == counts).all()


def test_shipped_model_is_resolved_and_every_figure_is_saved(run_cli, tmp_path):
    sky = [skysift.simulate(survey, 3000, seed=2) for survey in ("allwise", "ps1")]
    skysift.classify(skysift.match(*sky, radius=1.5).table, tmp_path / "sky.fits", model="wise")
    options = "--figures", tmp_path / "figures", "--figure-format", "png", "--json"
    exit_code, stdout, _ = run_cli("report", tmp_path / "sky.fits", *options)
    assert exit_code == 0 and json.loads(stdout)["model"] == "wise" and json.loads(stdout)["simulated"]
    assert "--model" not in stdout
    assert {path.stem for path in (tmp_path / "figures").glob("*.png")} == {
        "counts_against_sky",
        *("density_maps", "probability_maps", "distributions", "w1_w2_against_measured_w2_w3"),
        *("thresholds_w1", "thresholds_w1_w2", "thresholds_w2_w3"),
        *("g_psf_kron_against_g_psf", "g_psf_kron_against_w1_w2"),
    }


def test_model_supplies_the_provenance_missing_from_csv(classified_path, kurcz_model, tmp_path):
    pl.read_parquet(classified_path).drop("ra", "dec").write_csv(path := tmp_path / "classified.csv")

    def get_legend_labels(result):
        return result.figures["thresholds_w1"].axes[0].get_legend_handles_labels()[1]

    without_model, with_model = skysift.report(path), skysift.report(path, model=kurcz_model)
    assert without_model.classes == with_model.classes and "density_maps" not in without_model.figures
    assert without_model.priors is None and any("Give --model" in note for note in without_model.notes)
    assert with_model.priors["kind"] == "training"
    assert "training set" in get_legend_labels(with_model) and "training set" not in get_legend_labels(without_model)


def test_page_is_written_for_one_row_and_for_unclassified_rows(six_rows, tmp_path):
    assert skysift.report(six_rows[:1], tmp_path / "one.html").classes["star"] == 1
    prediction_columns = [name for name in six_rows.columns if name[0] == "p"]
    six_rows.with_columns(pl.lit(None).alias(name) for name in prediction_columns).write_csv(tmp_path / "no.csv")
    assert skysift.report(tmp_path / "no.csv", tmp_path / "none.html").classified == 0
    assert "None of the 6 rows has a class" in (tmp_path / "none.html").read_text("utf-8")


def test_invalid_input_raises_and_writes_no_output(six_rows, classified_path, tmp_path):
    cases = [
        (six_rows[:0], {}, "has no rows"),
        (six_rows.drop("ra", "dec"), {"maps": tmp_path / "maps.fits"}, "no positions to map"),
        (six_rows, {"maps": tmp_path / "maps.png"}, "ends in .fits"),
        (six_rows, {"figures": classified_path}, "needs a directory"),
        (six_rows, {"figure_format": "gif"}, "pdf or png"),
        (classified_path, {"model": "wise"}, "Give the model that classified it"),
    ]
    for table, options, message in cases:
        with pytest.raises(SkysiftError, match=message):
            skysift.report(table, tmp_path / "page.html", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.real_data
def test_report_on_real_allwise_cone(data_directory, tmp_path):
    classified = skysift.classify(data_directory / "catalogues/allwise_viewer.csv", tmp_path / "cone.parquet")
    result = skysift.report(tmp_path / "cone.parquet", tmp_path / "page.html")
    assert result.classes == classified.classes and result.field.radius < 0.5
    assert (tmp_path / "page.html").stat().st_size < 5e6


def test_a_close_up_is_the_same_from_parts_of_different_extent(write_part_files, tmp_path):
    rows = skysift.classify(skysift.simulate("allwise", 4000, cone=(150, 20, 4))).table.sort("dec")
    paths = write_part_files(rows, tmp_path / "parts", files=20)
    expected, result = (skysift.report(table).sky for table in (rows, paths))
    assert result.order == expected.order > 6 and result.pixels.tolist() == expected.pixels.tolist()
    np.testing.assert_allclose(result.sums, expected.sums)
