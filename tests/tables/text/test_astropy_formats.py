"""MRT/CDS, SExtractor and fixed-width text."""

import pytest
from astropy.table import MaskedColumn, Table

from skysift.errors import SkysiftError
from skysift.tables.reader import open_table

SECTION_END = "-" * 80 + "\n"
DESCRIPTION = f"""Byte-by-byte Description of file: stars.dat
{SECTION_END}   Bytes Format Units   Label  Explanations
{SECTION_END}   1-  4 A4     ---     Flags  Flags
       6 A1     ---     DE-    Sign
   7-  8 I2     deg     DEd    Degrees
  10- 14 F5.2   mag     Jmag   ?=99.99 Magnitude
  16- 19 F4.1   mas/yr  pmRA   ? Motion
{SECTION_END}"""
CDS_LINES = "0010 -00 99.99 -1.5\n0000 -07 12.25\n"
CDS_ROWS = [("0010", "-", 0, None, -1.5), ("0000", "-", 7, 12.25, None)]
ROWS = [("NGC 1", 10.5, None), ("NGC 22", -3.25, 7)]


def open_content(tmp_path, content):
    (tmp_path / "stars.dat").write_text(content)
    return open_table(tmp_path / "stars.dat")


def test_mrt_has_declared_nulls_and_units(tmp_path):
    table = open_content(tmp_path, f"Title: Stars\n{'=' * 80}\n{DESCRIPTION}{CDS_LINES}")
    assert table.collect().rows() == CDS_ROWS
    assert table.header.units == {"DEd": "deg", "Jmag": "mag", "pmRA": "mas / yr"}


@pytest.mark.parametrize(
    "content",
    [
        DESCRIPTION + CDS_LINES + SECTION_END,
        f"{DESCRIPTION}(End)\n{SECTION_END}{CDS_LINES}",
        DESCRIPTION.replace("99.99", "-9") + CDS_LINES.replace("99.99", "-9.00"),
    ],
    ids=["closing rule", "embedded readme", "null with decimals"],
)
def test_cds_variant(tmp_path, content):
    assert open_content(tmp_path, content).collect().rows() == CDS_ROWS


def test_cds_file_is_described_by_its_readme(tmp_path):
    other_description = DESCRIPTION.replace("stars.dat", "other.dat").replace("Jmag", "Hmag")
    (tmp_path / "ReadMe").write_text(f"{other_description}\n{DESCRIPTION}\n{'=' * 80}\n(End)\n")
    table = open_content(tmp_path, CDS_LINES)
    assert table.collect().rows() == CDS_ROWS and "Jmag" in table.columns
    with pytest.raises(SkysiftError, match="ReadMe, which has no rows"):
        open_table(tmp_path / "ReadMe")


def test_sextractor_has_vector_columns_and_units(tmp_path):
    header = "#   1 NUMBER  Number\n#   2 MAG_APER  Aperture  [mag]\n#   4 X_WORLD  Position [deg]\n"
    table = open_content(tmp_path, header + "   1  15.5 15.25  1.5e+02\n   2  16.5 16.25  2.5e+01\n")
    assert table.columns == ["NUMBER", "MAG_APER", "MAG_APER_1", "X_WORLD"]
    assert table.collect().rows() == [(1, 15.5, 15.25, 150), (2, 16.5, 16.25, 25)]
    assert table.header.units == {"MAG_APER": "mag", "MAG_APER_1": "mag", "X_WORLD": "deg"}


@pytest.mark.parametrize("separator", [",", " "])
def test_numbered_comments_above_a_header_are_not_sextractor(tmp_path, separator):
    table = open_content(tmp_path, f"# 1 Right ascension\n# 2 Declination\nra{separator}dec\n1{separator}2\n")
    assert table.collect().to_dict(as_series=False) == {"ra": [1], "dec": [2]}


@pytest.mark.parametrize("format", ["fixed_width", "fixed_width_two_line", "rst"])
@pytest.mark.parametrize("header_rows", [["name"], ["name", "unit"]])
def test_fixed_width_written_by_astropy(tmp_path, format, header_rows):
    source = Table({"name": ["NGC 1", "NGC 22"], "dec": [10.5, -3.25], "n": MaskedColumn([0, 7], mask=[True, False])})
    source["dec"].unit = "rad"
    source.write(tmp_path / "a.txt", format=f"ascii.{format}", header_rows=header_rows)
    table = open_table(tmp_path / "a.txt")
    assert (table.columns, table.collect().rows()) == (source.colnames, ROWS)
    assert table.header.units == ({"dec": "rad"} if "unit" in header_rows else {})


@pytest.mark.parametrize(
    "content",
    [
        "Stars\n+--------+-------+---+\n| name   | dec   | n |\n+--------+-------+---+\n"
        "| NGC 1  | 10.5  |   |\n| NGC 22 | -3.25 | 7 |\n+--------+-------+---+\n",
        "| name | dec | n |\n|---|--:|:-:|\n| NGC 1 | 10.5 | … |\n| NGC 22 | −3.25 | 7 |\n",
    ],
    ids=["topcat", "markdown"],
)
def test_bordered_table(tmp_path, content):
    table = open_content(tmp_path, content)
    assert (table.columns, table.collect().rows()) == (["name", "dec", "n"], ROWS)


def test_dashes_that_are_not_aligned_do_not_define_columns(tmp_path):
    assert open_content(tmp_path, "ra dec\n-- ---\n10.25 3.5\n").collect().rows() == [(10.25, 3.5)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (DESCRIPTION + CDS_LINES[:-3], "truncated"),
        ("| a | b |\n| 1 | 2 |\n| 3 | 4\n", "does not have the header's cells"),
        ("a   b\n--- ---\n" + "1.5 2.5\n" * 9000 + "10.25 2\n", "not aligned"),
        (DESCRIPTION + "Note (1): A remark\n" + CDS_LINES, "declared numeric"),
        ((DESCRIPTION + CDS_LINES) * 2, "several tables"),
        ("# 1 A\n# 2 B\n", "no rows"),
        ("# 1 A\n# 2 B\n1 2\n3\n", "do not match the header"),
    ],
    ids=["mrt", "bordered", "ruled", "text in numbers", "two tables", "no rows", "sextractor"],
)
def test_invalid_line_is_rejected(tmp_path, content, message):
    with pytest.raises(SkysiftError, match=rf"stars\.dat.*{message}"):
        open_content(tmp_path, content)
