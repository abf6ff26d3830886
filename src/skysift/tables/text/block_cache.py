"""Keeps the parsed blocks of text files, so that the pass that determines the types is the only one that parses."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO

import polars as pl
import pyarrow as pa

_MAX_DISK_FRACTION = 0.25


class BlockCache:
    """Shared by the files of one table. Blocks beyond `memory_bytes` go to an anonymous temporary file, until that
    takes a quarter of the free space."""

    def __init__(self, memory_bytes: int = 300 << 20) -> None:
        self.memory_bytes, self.disk_bytes = memory_bytes, 0
        self.file: IO[bytes] | None = None
        self.lock = threading.Lock()

    def store_block(self, frame: pl.DataFrame) -> Callable[[], pl.DataFrame] | None:
        """Return a function that loads `frame`, or None if there is no space for it."""
        self.memory_bytes -= (size := int(frame.estimated_size()))
        if self.memory_bytes >= 0:
            return lambda: frame
        with self.lock, suppress(OSError, pl.exceptions.PolarsError):
            if self.file is None:
                self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives as long as the table)
                weakref.finalize(self, self.file.close)
                self.disk_bytes = int(_MAX_DISK_FRACTION * shutil.disk_usage(tempfile.gettempdir()).free)
            offset = self.file.seek(0, 2)
            if offset + size <= self.disk_bytes:
                frame.write_ipc(self.file)
                return partial(self._load_block, self.file, offset, self.file.seek(0, 2) - offset)
        return None

    def _load_block(self, file: IO[bytes], offset: int, size: int) -> pl.DataFrame:
        with self.lock:
            file.seek(offset)
            content = file.read(size)
        # Arrow, unlike Polars, does not copy the content.
        return pl.DataFrame(pa.ipc.open_file(content).read_all().to_reader())
