"""Groups rows by a key when they may not fit in memory: each part is sorted by key and written to a
`ShuffleStore` as one block, and each group is then gathered from all the blocks."""

import math
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from skysift.errors import SkysiftError
from skysift.execution.pool import Pool
from skysift.sorting import find_upper_bounds, sort_keys
from skysift.tables.publishing import wrap_write_errors
from skysift.tables.table import take_rows, wrap_read_errors

MAX_MEMORY_BYTES = 500 << 20
"""A larger store is written to disk."""
_MAX_BATCH_ROWS = 4_000_000
_READ_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)
_RECORD_ROWS = 2048


@dataclass(frozen=True)
class BlockFile:
    """An Arrow stream of record batches of `_RECORD_ROWS` rows. `offsets` has the byte offset of each, and the end.
    A range of rows then takes one read beside the schema's, which is several times faster than mapping the file."""

    path: Path
    offsets: np.ndarray

    @staticmethod
    def write_frame(path: Path, frame: pl.DataFrame) -> "BlockFile":
        table = frame.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
        batches, offsets = table.to_batches(_RECORD_ROWS), []
        with (
            pa.output_stream(path, None, buffer_size=1 << 20) as stream,
            pa.ipc.new_stream(stream, table.schema) as file,
        ):
            # The empty batch puts the schema and any dictionaries before the first offset.
            for batch in (batches[0][:0], *batches):
                file.write_batch(batch)
                offsets.append(stream.tell())
        return BlockFile(path, np.array(offsets))

    def read_rows(self, start: int, row_count: int) -> pa.Table:
        indices = [0, start // _RECORD_ROWS, math.ceil((start + row_count) / _RECORD_ROWS)]
        schema_size, begin, end = self.offsets[indices].tolist()
        content = np.empty(schema_size + end - begin, np.uint8)
        with wrap_read_errors(str(self.path)), self.path.open("rb") as file:
            byte_count = file.readinto(content.data[:schema_size])
            file.seek(begin)
            if byte_count + file.readinto(content.data[schema_size:]) < len(content):
                raise EOFError("the file is shorter than when it was written")
            table = pa.ipc.open_stream(pa.py_buffer(content), options=_READ_OPTIONS).read_all()
        return table.slice(start % _RECORD_ROWS, row_count)


@dataclass(frozen=True)
class RowRange:
    """Consecutive rows of a `SortedBlock`."""

    content: pl.DataFrame | BlockFile
    start: int
    row_count: int


@dataclass(frozen=True)
class SortedBlock:
    """Rows sorted by key. The rows of keys[i] run from starts[i] to starts[i + 1]."""

    content: pl.DataFrame | BlockFile
    keys: np.ndarray
    starts: np.ndarray

    def get_range(self, min_key: int, max_key: int) -> RowRange:
        """Return the rows with min_key ≤ key ≤ max_key."""
        start, stop = self.starts[np.searchsorted(self.keys, [min_key, max_key + 1])].tolist()
        return RowRange(self.content, start, stop - start)


@dataclass(frozen=True)
class ShuffleStore:
    """Stores blocks in `directory`, or in memory if it is None."""

    directory: Path | None

    def write_block(self, frame: pl.DataFrame, keys: np.ndarray) -> SortedBlock:
        """`keys` are small non-negative integers. The sort is stable."""
        order, offsets = sort_keys(keys)
        return self.write_sorted_block(take_rows(frame, order) if (keys[1:] < keys[:-1]).any() else frame, offsets)

    def write_sorted_block(self, frame: pl.DataFrame, offsets: np.ndarray) -> SortedBlock:
        """`frame` is in the order that `sort_keys` returned with `offsets`."""
        unique_keys = np.flatnonzero(np.diff(offsets)).astype(np.int32)
        starts = np.append(offsets[unique_keys], offsets[-1])
        if self.directory is None or not frame.height:
            return SortedBlock(frame, unique_keys, starts)
        with wrap_write_errors(self.directory):
            file = BlockFile.write_frame(self.directory / f"{uuid.uuid4().hex}.arrow", frame)
        return SortedBlock(file, unique_keys, starts)


def find_part_indices(part_starts: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
    """Return the index of the part that holds each row."""
    return find_upper_bounds(np.append(part_starts[1:] - 1, np.iinfo(np.int64).max), row_indices)


def create_store(byte_count: float, pool: Pool, scratch: Path) -> ShuffleStore:
    """A store for a cluster is always on disk, because the workers share no memory."""
    if pool.client is None and byte_count <= MAX_MEMORY_BYTES:
        return ShuffleStore(None)
    if byte_count > (free_bytes := shutil.disk_usage(scratch).free):
        raise SkysiftError(
            f"The job needs about {byte_count / 1e9:,.1f} GB of scratch space, and {scratch.parent} has "
            f"{free_bytes / 1e9:,.1f} GB free. Free disk space, write to a larger disk, or change --scratch."
        )
    return ShuffleStore(scratch)


def create_unchecked_store(max_byte_count: float, scratch: Path) -> ShuffleStore:
    """For local threads, and a size that may lie far below `max_byte_count`, so that the free space is not checked."""
    return ShuffleStore(scratch if max_byte_count > MAX_MEMORY_BYTES else None)


def estimate_row_bytes(schema: pl.Schema) -> int:
    return sum(map(_estimate_cell_bytes, schema.dtypes()))


def _estimate_cell_bytes(dtype: pl.DataType) -> int:
    if isinstance(dtype, pl.Array):
        return dtype.size * _estimate_cell_bytes(dtype.inner)  # type: ignore[arg-type]
    return 4 if dtype in (pl.UInt32, pl.Int32, pl.Float32) else 8 if dtype.is_numeric() or dtype == pl.Boolean else 32


def get_key_ranges(blocks: Iterable[SortedBlock], min_key: int, max_key: int) -> list[RowRange]:
    return [row_range for block in blocks if (row_range := block.get_range(min_key, max_key)).row_count]


def group_ranges_by_key(blocks: Iterable[SortedBlock], key_count: int) -> list[list[RowRange]]:
    """Return the row ranges of each key from 0 to `key_count` − 1."""
    ranges: list[list[RowRange]] = [[] for _ in range(key_count)]
    for block in blocks:
        starts = block.starts.tolist()
        for key, start, stop in zip(block.keys.tolist(), starts, starts[1:], strict=False):
            ranges[key].append(RowRange(block.content, start, stop - start))
    return ranges


def iter_batches(ranges: Iterable[RowRange], max_rows: int) -> Iterator[list[RowRange]]:
    """Split `ranges` into batches of at most `max_rows` rows, preserving the row order."""
    batch, capacity = [], max_rows
    for row_range in ranges:
        offset = 0
        while row_count := min(row_range.row_count - offset, capacity):
            batch.append(RowRange(row_range.content, row_range.start + offset, row_count))
            offset, capacity = offset + row_count, capacity - row_count
            if not capacity:
                yield batch
                batch, capacity = [], max_rows
    if batch:
        yield batch


def load_ranges(
    ranges: Iterable[RowRange], schema: pl.Schema, filter_rows: Callable[..., pl.DataFrame] = lambda frame: frame
) -> pl.DataFrame:
    """Load `ranges` into one frame, applying `filter_rows` to each batch."""
    frames = [filter_rows(_load_batch(batch, schema)) for batch in iter_batches(ranges, _MAX_BATCH_ROWS)]
    return pl.concat(frames, rechunk=True) if frames else pl.DataFrame(schema=schema)


def _load_batch(ranges: list[RowRange], schema: pl.Schema) -> pl.DataFrame:
    if isinstance(ranges[0].content, pl.DataFrame):
        frames = [row_range.content.slice(row_range.start, row_range.row_count) for row_range in ranges]  # type: ignore[union-attr]
        return pl.concat(frames, rechunk=True)
    tables = [row_range.content.read_rows(row_range.start, row_range.row_count) for row_range in ranges]  # type: ignore[union-attr]
    frame = pl.DataFrame(pa.concat_tables(tables).combine_chunks().to_reader())
    return pl.DataFrame([frame[name].cast(dtype) for name, dtype in schema.items()])


def delete_blocks(blocks: Iterable[SortedBlock]) -> None:
    for block in blocks:
        if isinstance(block.content, BlockFile):
            block.content.path.unlink()
