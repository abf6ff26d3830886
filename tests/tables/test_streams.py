"""Compressed inputs, Feather, and standard output."""

import gzip
import io
import lzma
import zipfile

import polars as pl
import pyarrow as pa
import pytest

from skysift.errors import SkysiftError
from skysift.tables.reader import open_table
from skysift.tables.table import Header
from skysift.tables.writer import resolve_table_destination, write_file

FRAME = pl.DataFrame({"name": ["a", "b"], "count": [4, None], "w1": [11.5, 12.25]})


def compress_zip(content, names=("table",)):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


def write_compressed(tmp_path, suffix, compress):
    path = tmp_path / f"table{suffix}"
    write_file(resolve_table_destination(path, False), Header(FRAME.schema), [FRAME])
    path.write_bytes(compress(path.read_bytes()))
    return path


@pytest.mark.parametrize("suffix", [".csv", ".vot", ".tbl", ".fits"])
@pytest.mark.parametrize("compress", [lzma.compress, compress_zip, lambda content: gzip.compress(content) + b"\r\n"])
def test_compressed_file_is_read(tmp_path, suffix, compress):
    assert open_table(write_compressed(tmp_path, suffix, compress)).collect().rows() == FRAME.rows()


def test_zstandard_file_is_read(tmp_path):
    path = write_compressed(tmp_path, ".csv", lambda content: pa.compress(content, "zstd", asbytes=True))
    assert open_table(path).collect().rows() == FRAME.rows()


@pytest.mark.parametrize(
    ("compress", "message"),
    [
        (lambda content: compress_zip(content, ["a.csv", "b.csv"]), "contains 2 files"),
        (lambda content: compress_zip(content, ["[Content_Types].xml", "xl/workbook.xml"]), "spreadsheet"),
        (lambda content: gzip.compress(content) + gzip.compress(content)[1:], "damaged"),
        (lambda content: lzma.compress(content)[:-9], "damaged"),
    ],
)
def test_unreadable_archive_is_rejected(tmp_path, compress, message):
    with pytest.raises(SkysiftError, match=rf"table\.csv.*{message}"):
        open_table(write_compressed(tmp_path, ".csv", compress))


@pytest.mark.parametrize("create_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_feather_preserves_nulls_and_units(tmp_path, create_writer):
    schema = pa.schema([("name", pa.string()), ("count", pa.int64()), pa.field("w1", "f8", metadata={"unit": "mag"})])
    with create_writer(tmp_path / "a.feather", schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(FRAME.to_arrow().cast(schema))
    table = open_table(tmp_path)
    assert (table.collect().rows(), table.header.units) == (FRAME.rows(), {"w1": "mag"})


@pytest.mark.parametrize("format", [None, "csv"])
def test_standard_output_is_rejected(format):
    with pytest.raises(SkysiftError, match="standard output"):
        resolve_table_destination("-", False, format=format)
