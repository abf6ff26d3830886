"""Files that are truncated, corrupted, or refer to external resources."""

import base64
import bz2
import gzip
import random

import polars as pl
import pytest

from skysift.errors import SkysiftError
from skysift.tables.reader import open_table
from skysift.tables.table import Header
from skysift.tables.writer import resolve_table_destination, write_file

FRAME = pl.DataFrame({"name": [f"J{n}" for n in range(200)], "id": range(200), "w1": [10.125] * 200})
SUFFIXES = [".csv", ".fits", ".vot", ".ecsv", ".tbl", ".parquet"]


def write_sources(tmp_path, suffix, row_count=200):
    path = tmp_path / f"sources{suffix}"
    write_file(resolve_table_destination(path, False), Header(FRAME.schema, {"w1": "mag"}), [FRAME.head(row_count)])
    return path, path.read_bytes()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress])
def test_truncated_file_is_rejected(tmp_path, suffix, compress):
    path, content = write_sources(tmp_path, suffix)
    content = compress(content)
    lengths = [len(content) // 3, len(content) * 3 // 4, len(content) - 5]
    if compress is bytes and suffix in (".csv", ".ecsv", ".tbl"):
        # Text truncated at a line end is a valid shorter table, so these lengths end within a row.
        lengths = [content.index(b"J50") + 2, content.index(b"J199") + 6]
    elif compress is bytes and suffix == ".fits":
        lengths = [100, 2880, 3000, 5760, 9000]
    for length in [0, *lengths]:
        path.write_bytes(content[:length])
        with pytest.raises(SkysiftError, match=path.name):
            open_table(path).collect()


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".csv.gz"])
def test_corrupted_file_is_read_or_raises_skysift_error(tmp_path, suffix):
    path, content = write_sources(tmp_path, suffix, row_count=10)
    rng = random.Random(1)
    offsets = [offset for offset, byte in enumerate(content) if byte not in b" \0"]
    if suffix == ".parquet":
        # Only the footer: some damage within a page makes Polars abort the process, which the manual states.
        offsets = [
            offset for offset in offsets if offset >= len(content) - 8 - int.from_bytes(content[-8:-4], "little")
        ]
    for _ in range(120):
        damaged = bytearray(content)
        for offset in rng.sample(offsets, rng.randint(1, 3)):
            replacement = rng.choice([b"", rng.randbytes(1), *(bytes([byte]) for byte in b'09-"\n\r,#|')])
            damaged[offset : offset + 1] = replacement
        path.write_bytes(damaged)
        try:
            table = open_table(path)
            assert table.collect().shape == (table.row_count, len(table.columns))
        except SkysiftError as error:
            assert path.name in str(error)


@pytest.mark.parametrize("suffix", [".fits", ".parquet"])
def test_file_deleted_after_opening_raises_skysift_error(tmp_path, suffix):
    path, _ = write_sources(tmp_path, suffix)
    table = open_table(path)
    path.unlink()
    with pytest.raises(SkysiftError, match=path.name):
        table.collect()


def test_metadata_from_a_newer_version_is_rejected(tmp_path):
    FRAME.write_parquet(tmp_path / "a.parquet", metadata={"skysift": '{"format": 99}'})
    with pytest.raises(SkysiftError, match="newer skysift"):
        open_table(tmp_path / "a.parquet")


def write_votable(tmp_path, data, doctype="", table="", size="4"):
    (tmp_path / "a.vot").write_text(
        f'<?xml version="1.0"?>{doctype}<VOTABLE version="1.4"><RESOURCE><TABLE {table}>'
        f'<FIELD name="word" datatype="char" arraysize="{size}"/>'
        f"<DATA>{data}</DATA></TABLE></RESOURCE></VOTABLE>"
    )
    return tmp_path / "a.vot"


@pytest.mark.parametrize(
    ("doctype", "data"),
    [
        ("", "<BINARY><STREAM href='{0}'/></BINARY>"),
        ("", "<BINARY2><STREAM href='{0}'/></BINARY2>"),
        ("", "<FITS><STREAM href='{0}'/></FITS>"),
        ("", "<PARQUET type='VOTable-remote-file'><STREAM href='{0}'/></PARQUET>"),
        ("", "<BINARY><v:STREAM xmlns:v='v' href='{0}'/></BINARY>"),
        ("<!DOCTYPE VOTABLE [<!ATTLIST STREAM href CDATA '{0}'>]>", "<BINARY><STREAM/></BINARY>"),
        ("<!DOCTYPE VOTABLE [<!ENTITY s \"&#60;STREAM href='{0}'/>\">]>", "<BINARY>&s;</BINARY>"),
    ],
)
def test_votable_with_external_stream_is_rejected(tmp_path, doctype, data):
    (external_path := tmp_path / "other").write_text("mine")
    with pytest.raises(SkysiftError, match="follows no links"):
        open_table(write_votable(tmp_path, data.format(external_path.as_uri()), doctype.format(external_path.as_uri())))


def test_external_entities_are_not_read(tmp_path):
    (external_path := tmp_path / "other").write_text("mine")
    (dtd_path := tmp_path / "rules.dtd").write_text('<!ENTITY b "mine">')
    doctype = f'<!DOCTYPE VOTABLE SYSTEM "{dtd_path.as_uri()}" [<!ENTITY a SYSTEM "{external_path.as_uri()}">]>'
    path = write_votable(tmp_path, "<TABLEDATA><TR><TD>&a;</TD></TR><TR><TD>&b;</TD></TR></TABLEDATA>", doctype)
    assert open_table(path).collect()["word"].to_list() == ["&a;", "&b;"]


@pytest.mark.parametrize("declared", [{"table": 'nrows="2000000"'}, {"size": "2000000"}])
def test_votable_with_excessive_declared_size_is_rejected(tmp_path, declared):
    with pytest.raises(SkysiftError, match="exceeds the file size"):
        open_table(write_votable(tmp_path, "<TABLEDATA/>", **declared))


def test_votable_with_inline_stream_is_read(tmp_path):
    stream = f"<BINARY><STREAM encoding='base64'>{base64.b64encode(b'star').decode()}</STREAM></BINARY>"
    assert open_table(write_votable(tmp_path, stream)).collect().rows() == [("star",)]
