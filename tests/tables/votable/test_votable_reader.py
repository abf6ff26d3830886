"""VOTable documents as archives write them."""

import base64
import struct

import pytest
from astropy.io import votable

from skysift.errors import SkysiftError
from skysift.tables.reader import open_table


def format_table(fields, rows, name="t"):
    cells = "".join("<TR>" + "".join(f"<TD>{cell}</TD>" for cell in row) + "</TR>" for row in rows)
    tags = "".join(f"<FIELD {field}/>" for field in fields)
    return f'<TABLE name="{name}">{tags}<DATA><TABLEDATA>{cells}</TABLEDATA></DATA></TABLE>'


def write_document(tmp_path, body, version="1.4"):
    (tmp_path / "a.vot").write_text(f'<VOTABLE version="{version}"><RESOURCE>{body}</RESOURCE></VOTABLE>')
    return tmp_path / "a.vot"


@pytest.mark.parametrize("size", ["", "arraysize='2'"])
def test_strings_are_not_truncated(tmp_path, size):
    path = write_document(tmp_path, format_table([f"name='id' datatype='char' {size}"], [["NGC 1275"]]))
    assert open_table(path).collect().rows() == [("NGC 1275",)]


@pytest.mark.parametrize("version", ["1.1", "1.4"])
def test_null_text_is_null_only_in_numeric_fields(tmp_path, version):
    fields = ['name="n" datatype="short"', 'name="text" datatype="char" arraysize="*"', 'name="x" datatype="float"']
    table = format_table(fields, [["", "NULL", "null"], ["NULL", "-", "--"], [0, "a", -1]])
    expected = [(None, "NULL", None), (None, "-", None), (0, "a", -1)]
    assert open_table(write_document(tmp_path, table, version)).collect().rows() == expected


def test_binary_char_fields_are_utf8(tmp_path):
    row = b"\0" + struct.pack(">i", 6) + "α Cen".encode() + "é".encode().ljust(4, b"\0") + b"A"
    fields = "".join(
        f'<FIELD name="{name}" datatype="char" {size}/>'
        for name, size in (("a", 'arraysize="*"'), ("b", 'arraysize="4"'), ("c", ""))
    )
    stream = f'<STREAM encoding="base64">{base64.b64encode(row).decode()}</STREAM>'
    path = write_document(tmp_path, f"<TABLE>{fields}<DATA><BINARY2>{stream}</BINARY2></DATA></TABLE>")
    assert open_table(path).collect().rows() == [("α Cen", "é", "A")]


@pytest.mark.parametrize("status", ["OK", "OVERFLOW"])
def test_overflow_adds_a_note(tmp_path, status):
    body = format_table(['name="n" datatype="int"'], [[1]]) + f'<INFO name="QUERY_STATUS" value="{status}"/>'
    notes = open_table(write_document(tmp_path, body)).notes
    assert ["truncated" in note for note in notes] == [True] * (status == "OVERFLOW")


def test_table_is_selected_by_content_or_selector(tmp_path):
    position = ['name="RAJ2000" datatype="double"', 'name="DEJ2000" datatype="double"']
    body = format_table(position, [[1, 2]], "II/1/fields")
    body += format_table([*position, 'name="Jmag" datatype="float"'], [[3, 4, 15]], "II/1/stars")
    path = write_document(tmp_path, body)
    table = open_table(path)
    assert table.collect().rows() == [(3, 4, 15)] and "skipped #1 (II/1/fields, 1 row)" in table.notes[0]
    assert open_table(f"{path}#II/1/fields").collect().rows() == open_table(f"{path}#1").collect().rows() == [(1, 2)]


def test_catalogues_with_different_columns_need_a_selector(tmp_path):
    fields = [[f'name="{name}" datatype="float"' for name in ("ra", "dec", band)] for band in ("Jmag", "Vmag")]
    path = write_document(tmp_path, format_table(fields[0], [[1, 2, 3]], "ir") + format_table(fields[1], [[4, 5, 6]]))
    with pytest.raises(SkysiftError, match=r"2 tables.*#1 \(ir, 1 row\).*a\.vot#1"):
        open_table(path)
    assert open_table(f"{path}#2").collect().rows() == [(4, 5, 6)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("serialisation", ["tabledata", "binary", "binary2"])
def test_each_serialisation_is_read_as_astropy_reads_it(tmp_path, serialisation):
    fields = [
        'name="text" datatype="char" arraysize="*"',
        'name="wide" datatype="unicodeChar" arraysize="*"',
        'name="x" datatype="float"',
        'name="n" datatype="long"',
        'name="flag" datatype="boolean"',
        'name="pair" datatype="double" arraysize="2"',
        'name="list" datatype="long" arraysize="*"',
        'name="bits" datatype="bit" arraysize="3"',
    ]
    rows = [
        ["a &amp; b", "&#945; Cen", 1.5, "0x10", "T", "1 2", "1 2 3", "101"],
        ["<![CDATA[<TD>]]>", "<!-- </TD> -->x", "NaN", -(2**62), "false", "3 NaN", "4", "010"],
    ]
    document = votable.parse(write_document(tmp_path, format_table(fields, rows)), verify="ignore")
    document.to_xml(str(tmp_path / "b.vot"), tabledata_format=serialisation)
    for name in ("a.vot", "b.vot"):
        expected = open_table(votable.parse_single_table(tmp_path / name, verify="ignore").to_table()).collect()
        assert open_table(tmp_path / name).collect().rows() == expected.rows()
    assert expected["text"].to_list() == ["a & b", "<TD>"] and expected["n"].to_list() == [16, -(2**62)]
