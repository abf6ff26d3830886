"""Writes Parquet files."""

import base64
import queue
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from skysift.errors import SkysiftError
from skysift.tables.basic_types import get_max_length
from skysift.tables.in_memory import annotate_schema
from skysift.tables.metadata import METADATA_KEY
from skysift.tables.table import Header, get_part_size


def write_parquet(path: Path, header: Header, frames: Iterable[pl.DataFrame]) -> None:
    """Polars compresses each frame on all cores while the next ones are produced. `frames` is consumed on the
    calling thread, so that an error or Ctrl-C stops the producer. The sink finishes before this function returns.

    A column that is String in `header` may be an Enum in `frames`. Parquet stores both alike."""
    first_frame = next(frames := iter(frames))
    frames = chain([first_frame], frames)
    enums = {name: dtype for name, dtype in first_frame.schema.items() if isinstance(dtype, pl.Enum)}
    for name, dtype in header.schema.items():
        if dtype in (pl.Int128, pl.UInt128):
            raise SkysiftError(f"Parquet has no 128-bit integers, as in the column '{name}'. Cast it to String.")
    pending_frames: queue.SimpleQueue[pl.DataFrame | None] = queue.SimpleQueue()
    free_slots = threading.Semaphore(2)
    max_lengths = {name: len("None") for name, dtype in header.schema.items() if dtype == pl.String}
    del first_frame

    def iter_pending_frames(*_: object) -> Iterator[pl.DataFrame]:
        while (frame := pending_frames.get()) is not None:
            free_slots.release()
            yield frame

    with path.open("wb") as file, ThreadPoolExecutor(1) as executor:
        try:
            sink = executor.submit(
                register_io_source(iter_pending_frames, schema={**header.schema, **enums}).sink_parquet,
                file,
                compression="snappy",
                row_group_size=min(get_part_size(len(header.schema)), 250_000),
                metadata=lambda context: _build_footer(context.arrow_schema, header, max_lengths),
            )
            sink.add_done_callback(lambda _: free_slots.release())
            for frame in frames:
                free_slots.acquire()
                if sink.done():
                    break
                pending_frames.put(frame)
                for name, length in max_lengths.items():
                    strings = enums[name].categories if name in enums else frame[name]
                    max_lengths[name] = max(length, get_max_length(strings))
        finally:
            pending_frames.put(None)
        sink.result()


def _build_footer(arrow_schema: str, header: Header, max_lengths: dict[str, int]) -> dict[str, str]:
    """PyArrow exposes only the metadata inside `ARROW:schema`. Astropy fails on a string column with nulls unless
    `table::len::NAME` gives its maximum length."""
    lengths = {f"table::len::{name}": str(length) for name, length in max_lengths.items()}
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(arrow_schema)))
    fields = [
        pa.field(field.name, pa.large_string())
        if field.name in max_lengths and pa.types.is_dictionary(field.type)
        else field
        for field in schema
    ]
    schema = annotate_schema(pa.schema(fields, lengths), header)
    return {METADATA_KEY: header.to_json(), "ARROW:schema": base64.b64encode(schema.serialize()).decode()}


def write_parquet_part(path: Path, header: Header, frame: pl.DataFrame, key_values: dict[str, str]) -> None:
    """Write one frame, with `key_values` added to the footer."""
    max_lengths = {
        name: max(get_max_length(frame[name]), len("None")) for name in frame.columns if frame.schema[name] == pl.String
    }
    frame.write_parquet(
        path,
        compression="snappy",
        row_group_size=get_part_size(frame.width),
        metadata=lambda context: _build_footer(context.arrow_schema, header, max_lengths) | key_values,
    )
