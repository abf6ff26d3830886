"""Reads a row group that is too large for memory. Polars would load all of a column's pages for each part."""

import threading
import uuid
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from skysift.threads import get_core_count

_BUFFER_BYTES = 1 << 18


class LargeGroupReader:
    """Decodes each requested column once, in batches of `batch_size` rows. It keeps the latest batches, because threads
    ask for them slightly out of order. In another process, consecutive pickled copies share one reader."""

    def __init__(self, path: Path, group_index: int, batch_size: int, schema: pl.Schema) -> None:
        self.path, self.group_index, self.batch_size, self.schema = path, group_index, batch_size, schema
        self.lock, self.token = threading.Lock(), uuid.uuid4()
        self.file: pq.ParquetFile | None = None
        self.cursors: dict[str, tuple[Iterator[tuple[int, pa.RecordBatch]], deque[tuple[int, pa.RecordBatch]]]] = {}

    def __reduce__(self) -> tuple:
        return _get_shared_reader, (
            self.token,
            self.path,
            self.group_index,
            self.batch_size,
            tuple(self.schema.items()),
        )

    def read_batch(self, batch_index: int, columns: list[str]) -> pl.DataFrame:
        with self.lock:
            batches = [self._read_column(batch_index, name) for name in columns]
        series = (pl.DataFrame(batch).get_column(name) for name, batch in zip(columns, batches, strict=True))
        return pl.DataFrame([column.cast(self.schema[column.name]) for column in series])

    def _read_column(self, batch_index: int, name: str) -> pa.RecordBatch:
        self.file = self.file or pq.ParquetFile(self.path, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        if name not in self.cursors or self.cursors[name][1][0][0] > batch_index:
            batches = self.file.iter_batches(self.batch_size, [self.group_index], [name], use_threads=False)
            self.cursors[name] = enumerate(batches), deque(maxlen=get_core_count() + 3)
        remaining, latest = self.cursors[name]
        while not latest or latest[-1][0] < batch_index:
            latest.append(next(remaining))
        return latest[batch_index - latest[0][0]][1]


@lru_cache(maxsize=1)
def _get_shared_reader(
    token: uuid.UUID, path: Path, group_index: int, batch_size: int, fields: tuple
) -> LargeGroupReader:
    """`token` identifies the original, so that a later job never gets the batches of a file that has changed."""
    reader = LargeGroupReader(path, group_index, batch_size, pl.Schema(fields))
    reader.token = token
    return reader
