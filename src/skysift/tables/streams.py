"""Byte streams over uncompressed, gzip, bzip2, xz, Zstandard and zip files."""

import io
import lzma
import re
import zipfile
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from isal import isal_zlib

from skysift.errors import SkysiftError

_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d(1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "zip": rb"PK\x03\x04",
}
_BUFFER_BYTES = 1 << 18
_GZIP_WINDOW_BITS = 31
_GZIP_PADDING = b"\0 \t\r\n"


def detect_compression(path: Path) -> str | None:
    """Use the magic bytes: browsers decompress a `.gz` without renaming it, and archives omit the suffix."""
    with path.open("rb") as file:
        magic = file.read(10)
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, magic)), None)


def open_stream(path: Path, offset: int = 0) -> pa.NativeFile:
    """Return the decompressed stream, positioned at byte `offset`."""
    compression = detect_compression(path)
    if compression in _PYTHON_OPENERS:
        stream = pa.input_stream(_PYTHON_OPENERS[compression](path), compression=None, buffer_size=_BUFFER_BYTES)
    else:
        stream = pa.input_stream(path, compression=compression)
    if stream.seekable():
        stream.seek(offset)
    else:
        while offset and (skipped_bytes := len(stream.read_buffer(min(offset, 1 << 24)))):
            offset -= skipped_bytes
    return stream


class _GzipFile(io.RawIOBase):
    """Like `gunzip`, and unlike `gzip.open`, ignores the line end that some servers append to the last member."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        self._member = isal_zlib.decompressobj(_GZIP_WINDOW_BITS)

    def readinto(self, buffer: Any) -> int:
        size = 0
        while size < len(buffer):
            pending = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            pending = pending or self._file.read(_BUFFER_BYTES)
            if self._member.eof:
                if not (
                    pending := pending.lstrip(_GZIP_PADDING) or self._file.read(_BUFFER_BYTES).lstrip(_GZIP_PADDING)
                ):
                    break
                self._member = isal_zlib.decompressobj(_GZIP_WINDOW_BITS)
            content = self._member.decompress(pending, min(len(buffer) - size, 4 * _BUFFER_BYTES))
            if not (content or pending or self._member.eof):
                raise EOFError("the gzip stream ends before its end marker")
            buffer[size : size + len(content)] = content
            size += len(content)
        return size

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()


def _open_zip_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if {"[Content_Types].xml", "mimetype"} & set(names):
            raise SkysiftError("the file is a spreadsheet or a document. Save the table as CSV, FITS or Parquet.")
        if len(names) != 1:
            raise SkysiftError(f"the zip archive contains {len(names)} files. Extract it, and specify the tables.")
        return archive.open(names[0])


_PYTHON_OPENERS: dict[str | None, Any] = {"gzip": _GzipFile, "xz": lzma.open, "zip": _open_zip_member}
