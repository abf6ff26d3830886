"""HATS as output and as input. LSDB and its `hats` library are the independent readers."""

import shutil

import numpy as np
import polars as pl
import pyarrow.dataset as ds
import pytest
from astropy.coordinates import SkyCoord
from polars.testing import assert_frame_equal

import skysift
from skysift.errors import SkysiftError
from skysift.execution import hats_writer
from skysift.tables.reader import open_table

EMPTY_TABLE = pl.DataFrame(schema={"ra": pl.Float64, "dec": pl.Float64})
# LSDB calls deprecated pandas functions.
IGNORE_LSDB_WARNINGS = pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning")


@pytest.fixture
def sky(small_limits, monkeypatch):
    """Half of its rows are in one square degree across RA 0."""
    monkeypatch.setattr(hats_writer, "MAX_PIXEL_ROWS", 60)
    rng = np.random.default_rng(0)
    ra = np.r_[rng.uniform(0, 360, 296), 0, 360, 5, 5, rng.uniform(-0.5, 0.5, 300) % 360]
    dec = np.r_[np.degrees(np.arcsin(rng.uniform(-1, 1, 296))), 0, 0, 90, -90, rng.uniform(10, 11, 300)]
    return pl.DataFrame({"id": np.arange(600) + 2**62, "ra": ra, "dec": dec})


def convert_to_hats(rows, path, **options):
    return skysift.match(rows, EMPTY_TABLE, path, radius=1, join="anti", format="hats", **options).output


def test_dense_pixels_are_split_and_each_row_is_in_its_pixel(sky, tmp_path):
    path = convert_to_hats(sky, tmp_path / "sky")
    listing = pl.read_csv(path / "partition_info.csv")
    assert listing["Norder"].min() == 0 and listing["Norder"].max() >= 6
    for order, pixel in listing.rows():
        pixel_path = path / f"dataset/Norder={order}/Dir={pixel // 10000 * 10000}/Npix={pixel}.parquet"
        index = pl.read_parquet(pixel_path)["_healpix_29"]
        assert 0 < len(index) <= 60 and index.is_sorted()
        assert set((index.to_numpy() >> 2 * (29 - order)).tolist()) == {pixel}
    table = open_table(path)
    assert_frame_equal(table.collect(sky.columns).sort("id"), sky)
    assert table.header.metadata.to_dict()["matches"][0]["join"] == "anti"
    assert [entry.name for entry in tmp_path.iterdir()] == ["sky"]


def test_the_metadata_file_indexes_every_row_group(sky, tmp_path):
    dataset = ds.parquet_dataset(convert_to_hats(sky, tmp_path / "sky") / "dataset/_metadata")
    assert_frame_equal(pl.DataFrame(dataset.to_table(sky.columns)).sort("id"), sky)
    path = convert_to_hats(sky[:10], tmp_path / "sky", overwrite=True)
    assert ds.parquet_dataset(path / "dataset/_metadata").count_rows() == 10


def test_rows_at_one_position_stay_in_one_file(sky, tmp_path):
    path = convert_to_hats(sky.with_columns(ra=1.0, dec=1.0), tmp_path / "sky")
    assert (len(list(path.rglob("*.parquet"))), open_table(path).row_count) == (1, 600)


def test_reserved_hats_columns_of_both_inputs_are_renamed(sky, tmp_path):
    hats_rows = sky.with_columns(_healpix_29=-1, Norder=3, Dir=0, Npix=pl.col("id") % 7)
    result = skysift.match(hats_rows, hats_rows, tmp_path / "out", radius=0.001, format="hats")
    actual = open_table(result.output).collect().sort("id")
    assert actual.columns == [
        *("_healpix_29", "id", "ra", "dec", "Norder_previous", "Dir_previous", "Npix_previous"),
        *("id_right", "ra_right", "dec_right", "Norder_right", "Dir_right", "Npix_right", "sep_arcsec"),
    ]
    assert actual["Npix_previous"].to_list() == hats_rows["Npix"].to_list()
    reference = open_table(convert_to_hats(sky, tmp_path / "reference")).collect().sort("id")
    assert actual["_healpix_29"].equals(reference["_healpix_29"])


def test_rows_without_a_position_are_rejected_and_the_parts_are_reused(sky, tmp_path, monkeypatch):
    rows = pl.concat([sky, sky[:3].with_columns(dec=-999.0)])
    with pytest.raises(SkysiftError, match="3 of its 603 rows have no position"):
        convert_to_hats(rows, tmp_path / "sky")
    assert not (tmp_path / "sky").exists()
    monkeypatch.setattr("skysift.crossmatch.join.select_renamed", lambda *_: pytest.fail("a part was recomputed"))
    assert skysift.match(rows, EMPTY_TABLE, tmp_path / "sky", radius=1, join="anti").rows == 603


def test_an_output_without_position_columns_is_rejected_before_writing(labelled, kurcz_model, tmp_path):
    with pytest.raises(SkysiftError, match="its format needs positions"):
        skysift.classify(labelled, tmp_path / "out", model=kurcz_model, keep="w1mpro", format="hats")
    assert not any(tmp_path.iterdir())


def test_commands_read_and_write_hats_catalogues(labelled, kurcz_model, tmp_path):
    rows = convert_to_hats(labelled, tmp_path / "rows")
    assert skysift.info(rows).summary()["rows"] == labelled.height
    assert skysift.train(rows, tmp_path / "model.skysift", recipe="kurcz2016-2d").output.exists()
    result = skysift.classify(rows, tmp_path / "classes", model=kurcz_model, format="hats")
    expected = skysift.classify(labelled, model=kurcz_model).table
    table = open_table(result.output)
    assert_frame_equal(table.collect(expected.columns), expected, check_row_order=False)
    assert table.header.metadata.to_dict()["model"]["hash"] == result.model_hash
    spectra = skysift.simulate("spectra", 6000, seed=1, mix=(1, 1, 1))
    labels = skysift.label(rows, convert_to_hats(spectra, tmp_path / "z"), tmp_path / "l", survey="sdss", format="hats")
    assert labels.classes == skysift.label(labelled, spectra, survey="sdss").classes
    assert open_table(labels.output).row_count == labels.rows > 400


@pytest.mark.real_data
def test_a_collection_gives_the_same_pairs_with_and_without_its_margins(data_directory, tmp_path):
    collection = data_directory / "hats" / "small_sky_collection"
    without_margins = shutil.copytree(collection / "small_sky_order1", tmp_path / "without-margins")
    rows = open_table(without_margins).collect()
    coordinates = SkyCoord(rows["ra"].to_numpy(), rows["dec"].to_numpy(), unit="deg")
    expected = int((coordinates[:, None].separation(coordinates).deg <= 2.7).sum())
    for source in (collection, without_margins):
        assert skysift.match(source, source, radius=2.7 * 3600, pairs="all").pairs == expected > 131


def open_with_lsdb(path):
    import lsdb
    from hats.io.validation import is_valid_catalog

    assert is_valid_catalog(path, strict=True)
    return lsdb.open_catalog(path)


def convert_to_sexagesimal(sky):
    strings = SkyCoord(sky["ra"].to_numpy(), sky["dec"].to_numpy(), unit="deg").to_string("hmsdms", precision=6)
    return sky.with_columns(
        ra=pl.Series([string.split()[0] for string in strings]),
        dec=pl.Series([string.split()[1] for string in strings]),
    )


@pytest.mark.services
@IGNORE_LSDB_WARNINGS
@pytest.mark.parametrize("variant", ["degrees", "sexagesimal", "coalesced", "hats columns"])
def test_lsdb_opens_and_searches_the_catalogue(sky, tmp_path, variant):
    if variant == "coalesced":
        ps1 = sky[::2].select(raMean="ra", decMean="dec")
        skysift.match(sky, ps1, tmp_path / "sky", radius=0.001, join="left", format="hats")
    else:
        hats_rows = sky.with_columns(_healpix_29=-1, Norder=3, Dir=0, Npix=1)
        convert_to_hats(
            {"degrees": sky, "sexagesimal": convert_to_sexagesimal(sky), "hats columns": hats_rows}[variant],
            tmp_path / "sky",
        )
    catalogue = open_with_lsdb(tmp_path / "sky")
    from hats.pixel_math.spatial_index import compute_spatial_index

    assert len(catalogue) == 600
    info, rows = catalogue.hc_structure.catalog_info, catalogue.compute(progress_bar=False)
    assert info.ra_column == ("ra" if variant in ("degrees", "hats columns") else "hats_ra")
    index = compute_spatial_index(rows[info.ra_column].to_numpy() % 360, rows[info.dec_column].to_numpy())
    assert rows.index.to_list() == index.tolist() == sorted(index)
    coordinates = SkyCoord(sky["ra"].to_numpy(), sky["dec"].to_numpy(), unit="deg")
    for ra, dec, radius_deg in ((0, 10.5, 0.3), (100, 80, 25)):
        actual = catalogue.cone_search(ra, dec, radius_deg * 3600).compute(progress_bar=False)
        in_cone = coordinates.separation(SkyCoord(ra, dec, unit="deg")).deg <= radius_deg
        assert sorted(actual["id"]) == sky["id"].filter(in_cone).to_list() != []


@pytest.mark.services
@IGNORE_LSDB_WARNINGS
@pytest.mark.parametrize("row_group_size", [7, 1000])
def test_lsdb_samples_rows_and_reads_column_statistics(sky, tmp_path, monkeypatch, row_group_size):
    monkeypatch.setattr(hats_writer, "get_part_size", lambda column_count: row_group_size)
    # `flux` is null in whole pixels.
    sky = sky.with_columns(flux=pl.when(pl.col("dec") > 10.5).then("dec"), name=pl.col("id").cast(pl.String))
    catalogue = open_with_lsdb(convert_to_hats(sky, tmp_path / "sky"))
    statistics = catalogue.aggregate_column_statistics()
    for name in ("dec", "flux", "name"):
        actual = statistics.loc[name, ["min_value", "max_value", "null_count", "row_count"]].to_list()
        expected = [sky[name].min(), sky[name].max(), sky[name].null_count(), 600]
        assert list(map(str, actual)) == list(map(str, expected))
    sample = catalogue.random_sample(n=40, seed=1)
    assert len(sample) == len(set(sample["id"]).intersection(sky["id"])) == 40


@pytest.mark.services
@IGNORE_LSDB_WARNINGS
def test_lsdb_opens_an_empty_catalogue(sky, tmp_path):
    rows = open_with_lsdb(convert_to_hats(sky[:0], tmp_path / "sky")).compute(progress_bar=False)
    assert (len(rows), list(rows.columns)) == (0, sky.columns)


def test_skysift_opens_an_empty_catalogue(sky, tmp_path):
    result = skysift.match(sky, EMPTY_TABLE, tmp_path / "none", radius=1, format="hats")
    assert open_table(result.output).collect().shape == (0, 7)
