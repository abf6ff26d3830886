"""FITS nulls, layouts and HDU selection."""

import warnings

import astropy.units as u
import numpy as np
import polars as pl
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, QTable, Table

from skysift.errors import SkysiftError
from skysift.tables.fits import reader
from skysift.tables.reader import open_table
from skysift.tables.table import Header
from skysift.tables.writer import resolve_table_destination, write_file


def write_hdus(path, *hdus):
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path)
    return path


def build_hdu(name, /, **columns):
    return fits.BinTableHDU(Table(columns), name=name)


def read_columns(path):
    return open_table(path).collect().to_dict(as_series=False)


def test_ascii_blanks_and_tnull_are_null(tmp_path):
    columns = [
        fits.Column("count", "I5", array=[77777, -1, 0]),
        fits.Column("flux", "D12.3", array=[1.5, 2.5, 250]),
        fits.Column("ratio", "F6.2", array=[11.25, 22.25, 33.25]),
    ]
    hdu = fits.TableHDU.from_columns(columns)
    hdu.header["TNULL1"], hdu.header["TNULL3"] = "XX", "--"
    content = write_hdus(tmp_path / "a.fits", hdu).read_bytes()
    replacements = {b"77777": b"     ", b"   -1": b"XX   ", b"11.25": b"     ", b"22.25": b"   --", b"33.25": b" 3325"}
    for old, new in replacements.items():
        content = content.replace(old, new)
    (tmp_path / "a.fits").write_bytes(content)
    expected = {"count": [None, None, 0], "flux": [1.5, 2.5, 250], "ratio": [None, None, 33.25]}
    assert read_columns(tmp_path / "a.fits") == expected


def test_bit_and_complex_columns_do_not_change_other_nulls(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_PART_BYTES", 1)
    columns = [
        fits.Column("bits", "9X", array=[[True] * 9, [False] * 9]),
        fits.Column("count", "I", bzero=2**15, null=2**15 - 1, array=np.array([65535, 32767], "u2")),
        fits.Column("visibility", "C", array=[1j, 2]),
        fits.Column("logical", "L", array=[True, True]),
    ]
    path = write_hdus(tmp_path / "a.fits", fits.BinTableHDU.from_columns(columns))
    content = bytearray(path.read_bytes())
    content[2 * 2880 + 12] = 0
    path.write_bytes(content)
    assert read_columns(path) == {
        "bits": [[True] * 9, [False] * 9],
        "count": [None, 32767],
        "visibility": ["1j", "(2+0j)"],
        "logical": [None, True],
    }


def test_mask_columns_are_applied(tmp_path):
    flux = MaskedColumn([[1.0, 2], [3, 4]], mask=[[False, True], [False, False]])
    table = Table({"count": MaskedColumn([4, 5], mask=[True, False]), "flux": flux})
    table.write(tmp_path / "a.fits", serialize_method="data_mask")
    assert read_columns(tmp_path / "a.fits") == {"count": [None, 5], "flux": [[1, None], [3, 4]]}


def test_scaled_and_logarithmic_units_are_preserved(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        QTable({"pmra": [3.0] * u.uas / u.yr, "w1": [17.0] * u.ABmag}).write(tmp_path / "a.fits")
    units = open_table(tmp_path / "a.fits").header.units
    assert u.Unit(units["pmra"]).to("uas/yr") == pytest.approx(1) and units["w1"] == "mag(AB)"


def test_column_oriented_table_is_transposed(tmp_path):
    path = write_hdus(tmp_path / "a.fits", build_hdu("", name=[["ab", "cd"]], ra=[[1.0, 2.0]]))
    assert read_columns(path) == {"name": ["ab", "cd"], "ra": [1, 2]}
    path = write_hdus(tmp_path / "b.fits", build_hdu("", ra=[1.0], flux=[[1.0, 2.0]]))
    assert read_columns(path) == {"ra": [1], "flux": [[1, 2]]}


def test_catalogue_hdus_are_concatenated_and_others_are_named(tmp_path):
    hdus = [build_hdu("LDAC_IMHEAD", card=["x"]), build_hdu("LDAC_OBJECTS", number=[1, 2])]
    hdus += [fits.ImageHDU(np.zeros((2, 2)), name="WEIGHT"), build_hdu("LDAC_OBJECTS", number=[3])]
    table = open_table(write_hdus(tmp_path / "a.fits", *hdus))
    assert table.collect()["number"].to_list() == [1, 2, 3]
    assert "skipped #1 (LDAC_IMHEAD, 1 row), #3 (WEIGHT, not a table)" in table.notes[0]
    with pytest.raises(SkysiftError, match=r"matches 2 tables.*#2.*#4"):
        open_table(tmp_path / "a.fits#LDAC_OBJECTS")


def test_selector_chooses_an_hdu(tmp_path):
    path = write_hdus(tmp_path / "a.fits", build_hdu("LOG", step=[7]), build_hdu("SOURCES", ra=[1.0], dec=[2.0]))
    assert read_columns(path) == read_columns(f"{path}#2") == {"ra": [1], "dec": [2]}
    assert read_columns(f"{path}#1") == read_columns(f"{path}#log") == {"step": [7]}
    assert open_table(f"{path}#1").files == (path,)
    with pytest.raises(SkysiftError, match=r"'#3' matches no table.*LOG.*SOURCES"):
        open_table(f"{path}#3")
    (tmp_path / "a.fits#1").write_text("x,y\n1,2\n")
    assert read_columns(f"{path}#1") == {"x": [1], "y": [2]}
    with pytest.raises(SkysiftError, match="Remove '#2'"):
        open_table(f"{path}#1#2")


@pytest.mark.parametrize("name", ["n" * 69, "'" * 35, "α" * 7])
def test_column_name_longer_than_a_card_is_rejected(tmp_path, name):
    def write_column(column_name):
        frame = pl.DataFrame({column_name: [1]})
        write_file(resolve_table_destination(tmp_path / "a.fits", False), Header(frame.schema), [frame])

    with pytest.raises(SkysiftError, match=name):
        write_column(name)
    write_column("n" * 68)
    assert Table.read(tmp_path / "a.fits").colnames == ["n" * 68]
