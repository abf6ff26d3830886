"""FITS tables, compared with Astropy's reader and writer."""

import bz2
import gzip
import pickle

import numpy as np
import polars as pl
import pytest
from astropy.io import fits
from astropy.table import Table

from skysift.errors import SkysiftError
from skysift.tables.fits import reader
from skysift.tables.reader import open_table
from skysift.tables.table import Header
from skysift.tables.writer import resolve_table_destination, write_file


@pytest.fixture(autouse=True)
def single_row_parts(monkeypatch):
    monkeypatch.setattr(reader, "_PART_BYTES", 1)


def write_hdu(path, columns, hdu_class=fits.BinTableHDU, **cards):
    hdu = hdu_class.from_columns(columns)
    fits.HDUList([fits.PrimaryHDU(np.zeros((3, 3))), hdu]).writeto(path)
    for key, value in cards.items():
        content = path.read_bytes()
        end_card_offset = content.rindex(b"END" + b" " * 77)
        path.write_bytes(
            content[:end_card_offset] + fits.Card(key, value).image.encode() + b"END" + content[end_card_offset + 83 :]
        )
    return path


def read_columns(path):
    return open_table(path).collect().to_dict(as_series=False)


def test_fixed_width_types_are_decoded(tmp_path):
    columns = [
        fits.Column("id", "K", bzero=2**63, array=np.array([2**64 - 1, 0], "u8")),
        fits.Column("count", "I", bzero=2**15, array=np.array([65535, 1], "u2")),
        fits.Column("nullable", "J", null=-999, array=[-999, 4]),
        fits.Column("w1", "E", unit="mag", array=[np.nan, 1.5]),
        fits.Column("logical", "L", array=[True, False]),
        fits.Column("class", "6A", array=["QSO   ", ""]),
        fits.Column("flux", "6D", dim="(3,2)", array=np.arange(12.0).reshape(2, 2, 3)),
        fits.Column("bands", "4A", dim="(2,2)", array=[["g", "r"], ["W1", "W2"]]),
        fits.Column("scaled", "I", array=[2, 4]),
    ]
    path = write_hdu(tmp_path / "a.fits", columns, TSCAL9=0.5, TZERO9=10)
    assert read_columns(path) == {
        "id": [2**64 - 1, 0],
        "count": [65535, 1],
        "nullable": [None, 4],
        "w1": [None, 1.5],
        "logical": [True, False],
        "class": ["QSO", None],
        "flux": np.arange(12.0).reshape(2, 2, 3).tolist(),
        "bands": [["g", "r"], ["W1", "W2"]],
        "scaled": [11, 12],
    }
    table = open_table(path)
    assert table.header.units == {"w1": "mag"}
    assert [pickle.loads(pickle.dumps(part)).load_columns(["nullable"]).item() for part in table.iter_parts()] == [
        None,
        4,
    ]


def test_inconsistent_tdim_is_ignored(tmp_path):
    columns = [fits.Column("class", "6A", array=["GALAXY"]), fits.Column("mags", "2E", array=[[1, 2]])]
    path = write_hdu(tmp_path / "a.fits", columns, TDIM1="(1)", TDIM2="(1)")
    assert read_columns(path) == {"class": ["GALAXY"], "mags": [[1, 2]]}


def test_string_ends_at_first_nul(tmp_path):
    path = write_hdu(tmp_path / "a.fits", [fits.Column("class", "6A", array=["QSOxyz"])])
    path.write_bytes(path.read_bytes().replace(b"QSOxyz", b"QSO\0\xffz"))
    assert read_columns(path) == {"class": ["QSO"]}


def test_variable_length_arrays_and_bits(tmp_path):
    columns = [
        fits.Column("epochs", "PJ()", array=np.array([[1], [2, 3]], object)),
        fits.Column("bits", "2X", array=[[True, False], [False, True]]),
        fits.Column("class", "6A", array=["QSO  ", ""]),
        fits.Column("nullable", "J", null=-1, array=[-1, 4]),
    ]
    assert read_columns(write_hdu(tmp_path / "a.fits", columns)) == {
        "epochs": [[1], [2, 3]],
        "bits": [[True, False], [False, True]],
        "class": ["QSO", None],
        "nullable": [None, 4],
    }


def test_ascii_table_is_read(tmp_path):
    columns = [
        fits.Column("id", "I19", array=[1237679543503683714, 2]),
        fits.Column("w1", "F6.2", array=[1.5, 2.25]),
        fits.Column("class", "A6", array=["QSO", "STAR"]),
    ]
    expected = {"id": [1237679543503683714, 2], "w1": [1.5, 2.25], "class": ["QSO", "STAR"]}
    path = write_hdu(tmp_path / "a.fits", columns, fits.TableHDU)
    assert read_columns(path) == expected


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress])
def test_compressed_file_is_read(tmp_path, compress):
    path = write_hdu(tmp_path / "a.fits", [fits.Column("n", "J", array=[1, 2, 3])])
    path.write_bytes(compress(path.read_bytes()))
    assert read_columns(path) == {"n": [1, 2, 3]}


def test_image_is_rejected(tmp_path):
    fits.PrimaryHDU(np.zeros((2, 2))).writeto(tmp_path / "a.fits")
    with pytest.raises(SkysiftError, match="no table"):
        open_table(tmp_path / "a.fits")


def test_longer_strings_and_late_nulls_rewrite_the_file(tmp_path):
    frame = pl.DataFrame(
        {
            "name": ["a", None, "longer", "much longer still"],
            "count": pl.Series([1, None, -(2**15), 2**15 - 1], dtype=pl.Int16),
            "id": [-(2**63), 5, 6, None],
            "vector": pl.Series([[1, 2]] * 4, dtype=pl.Array(pl.Float32, 2)),
        }
    )
    write_file(resolve_table_destination(tmp_path / "a.fits", False), Header(frame.schema), frame.iter_slices(1))
    assert read_columns(tmp_path / "a.fits") == frame.to_dict(as_series=False)
    with fits.open(tmp_path / "a.fits") as hdus:
        hdus.verify("exception")
    table = Table.read(tmp_path / "a.fits")
    assert all(table[name].tolist() == frame[name].to_list() for name in frame.columns[1:])
    assert [path.name for path in tmp_path.iterdir()] == ["a.fits"]


def test_more_than_999_columns_are_rejected(tmp_path):
    frame = pl.DataFrame(np.zeros((1, 1000)))
    with pytest.raises(SkysiftError, match="999 columns"):
        write_file(resolve_table_destination(tmp_path / "a.fits", False), Header(frame.schema), [frame])
