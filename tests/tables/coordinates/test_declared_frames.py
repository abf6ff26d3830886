"""Positions in a declared frame match their ICRS counterparts."""

import polars as pl
import pytest
from astropy.coordinates import FK4, FK5, SkyCoord
from astropy.table import MaskedColumn, Table

import skysift
from skysift.errors import SkysiftError
from skysift.tables.reader import open_table

ICRS = SkyCoord([12.5, 201.25], [-33.0, 47.5], unit="deg")
REFERENCE = pl.DataFrame({"ra": ICRS.ra.deg, "dec": ICRS.dec.deg})


def count_pairs(source):
    return skysift.match(source, REFERENCE, radius=0.01).pairs


def write_votable(path, coosys, fields, rows):
    tags = "".join(f"<FIELD {field}/>" for field in fields)
    cells = "".join("<TR>" + "".join(f"<TD>{cell}</TD>" for cell in row) + "</TR>" for row in rows)
    table = f"<TABLE>{tags}<DATA><TABLEDATA>{cells}</TABLEDATA></DATA></TABLE>"
    path.write_text(f'<VOTABLE version="1.3"><RESOURCE><COOSYS ID="c" {coosys}/>{table}</RESOURCE></VOTABLE>')
    return path


@pytest.mark.parametrize("suffix", ["fits", "parquet"])
@pytest.mark.parametrize("frame", [FK4(equinox="B1900"), FK5(equinox="J1975"), "galactic", "icrs"])
def test_serialized_skycoord_is_converted(tmp_path, frame, suffix):
    Table({"target": ICRS.transform_to(frame)}).write(path := tmp_path / f"a.{suffix}")
    assert count_pairs(path) == 2
    assert len(open_table(path).notes) == (frame != "icrs")


@pytest.mark.parametrize("keywords", [{"RADESYS": "FK4"}, {"EQUINOX": 1950.0}, {"RADE1": "FK4"}])
def test_fits_keywords_are_applied_once(tmp_path, keywords):
    fk4 = ICRS[[0, 1, 1]].fk4
    table = Table({"RA": fk4.ra.to("rad"), "DEC": MaskedColumn(fk4.dec.deg, mask=[0, 0, 1])}, meta=keywords)
    table.write(tmp_path / "a.fits")
    result = skysift.match(tmp_path / "a.fits", REFERENCE, tmp_path / "b.csv", radius=0.01)
    assert result.pairs == 2 and "FK4" in result.notes[0]
    assert count_pairs(tmp_path / "b.csv") == 2
    assert count_pairs(skysift.match(table, REFERENCE, radius=0.01).table) == 2
    assert open_table(table).collect()["DEC_fk4"].to_list() == [*fk4.dec.deg[:2], None]


@pytest.mark.parametrize("reference", ["", 'ref="c"'])
def test_coosys_applies_to_sexagesimal_fields(tmp_path, reference):
    fields = [f'name="{name}" datatype="char" arraysize="*" {reference}' for name in ("RA1950", "DE1950")]
    rows = [text.split() for text in ICRS.fk4.to_string("hmsdms", sep=":", precision=5)]
    assert count_pairs(write_votable(tmp_path / "a.vot", 'system="eq_FK4" equinox="B1950"', fields, rows)) == 2


def test_galactic_fields_are_converted_only_without_an_equatorial_position(tmp_path):
    fields = [f'name="G{axis}" datatype="double" ref="c" ucd="pos.galactic.{axis}"' for axis in ("lon", "lat")]
    rows = list(zip(ICRS.galactic.l.deg, ICRS.galactic.b.deg, strict=True))
    assert count_pairs(write_votable(tmp_path / "a.vot", 'system="galactic"', fields, rows)) == 2
    fields += ['name="ra" datatype="double"', 'name="dec" datatype="double"']
    path = write_votable(tmp_path / "b.vot", 'system="galactic"', fields, [[1, 2, 3, 4]])
    assert open_table(path).collect().rows() == [(1, 2, 3, 4)]


def test_unsupported_frame_is_rejected(tmp_path):
    Table({"ra": [1.0], "dec": [2.0]}, meta={"RADESYS": "GAPPT"}).write(tmp_path / "a.fits")
    with pytest.raises(SkysiftError, match=r"a\.fits.*GAPPT"):
        open_table(tmp_path / "a.fits")
