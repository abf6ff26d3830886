"""Writes the parts that a job computes to memory, to one file, or to a directory that can be resumed."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from skysift.counts import Counts
from skysift.errors import SkysiftError
from skysift.execution.pool import Pool
from skysift.execution.region_writer import build_output_position_reader, write_regions
from skysift.execution.staging import PARTS_DIRECTORY, open_scratch_directory, open_staging_directory, remove_parts
from skysift.tables.directories import UNFINISHED_MARKER
from skysift.tables.publishing import (
    Destination,
    list_files,
    publish_output,
    snapshot_destination,
    wrap_write_errors,
    write_atomically,
    write_marker,
)
from skysift.tables.reader import open_table
from skysift.tables.table import Header, Part, Table, wrap_read_errors
from skysift.tables.writer import DIRECTORY_FORMATS, PathLike, write_file
from skysift.version import __version__

CountsT = TypeVar("CountsT", bound=Counts)
_COUNTS_KEY = "skysift_tally"


def compute_fingerprint(
    tables: Iterable[Table], *settings: object, files: Iterable[Path] = (), by_part: bool = False
) -> str:
    """Return a hash that changes with the content of `tables`, `settings`, `files` or skysift's version.

    With `by_part`, each output part depends only on one input part. The tables' files are then left out of
    the hash, and `write_parts` repeats only the parts whose source file changed.
    """
    state: list[object] = [__version__, *settings]
    files = list(files)
    for table in tables:
        files += () if by_part else table.files
        # The name's selector, as in file.fits#2, tells the tables of one file apart.
        state += [str(table.schema), table.header.to_json(), *table.name.split("#")[1:]]
        if not table.files:
            for part in table.iter_parts():
                state.append(hashlib.sha256(part.load_columns(table.columns).serialize()).hexdigest())
    state += [_describe_file(file) for file in files if not file.is_dir()]
    return hashlib.sha256(json.dumps(state, default=str, sort_keys=True).encode()).hexdigest()


def _describe_file(file: Path) -> str:
    status = file.stat()
    return f"{file.resolve()} {status.st_size} {status.st_mtime_ns}"


@dataclass(frozen=True)
class _PartTask:
    """An input `item`, the `path` of its output part, and a hash of the rows that it is read from."""

    item: Any
    path: Path
    source_hash: str

    @property
    def row_count(self) -> float:
        return self.item.row_count


def _iter_part_tasks(items: Iterable[Any], directory: Path) -> Iterator[_PartTask]:
    offsets: Counter[str] = Counter()
    for index, item in enumerate(items):
        source = ""
        for name, row_count in item.segments if isinstance(item, Part) else ():
            if os.path.isfile(name):  # noqa: PTH113 (a source may be any text)
                source += f"{_describe_file(Path(name))} {offsets[name]} {row_count}"
                offsets[name] += row_count
        # The description is hashed, so that a shared catalogue does not disclose its author's paths.
        yield _PartTask(item, directory / f"part-{index:06d}.parquet", hashlib.sha256(os.fsencode(source)).hexdigest())


@dataclass(frozen=True)
class OutputWriter:
    """Builds `destination` in `staging_directory`. Without a destination, the rows are returned."""

    destination: Destination | None
    pool: Pool
    header: Header
    staging_directory: Path | None

    def write_parts(
        self,
        process_item: Callable[[Any], tuple[pl.DataFrame, CountsT]],
        items: Iterable[Any],
        description: str,
        row_count: float,
        counts_type: type[CountsT],
        check_counts: Callable[[CountsT], None] = lambda counts: None,
    ) -> tuple[pl.DataFrame | None, CountsT]:
        """Run `process_item` on each item, write the frames in order, and sum the counts.

        The items' `row_count` attributes add up to `row_count`. `check_counts` receives the sum before the
        output is published, and may raise `SkysiftError` to discard it. A frame may hold a String column as an Enum,
        which a Parquet file encodes faster.
        """
        total = counts_type()
        if not self.destination or self.destination.format != "parquet":
            process_item = partial(_decode_enums, process_item, self.header.schema)

        def iter_results(function: Callable[[Any], tuple[Any, CountsT]], tasks: Iterable[Any]) -> Iterator[Any]:
            nonlocal total
            for result, counts in self.pool.map_tasks(function, tasks, description, row_count, attrgetter("row_count")):
                total += counts
                yield result
            try:
                check_counts(total)
            except SkysiftError:
                # A later run must not resume from rejected parts.
                if self.staging_directory:
                    remove_parts(self.staging_directory)
                raise

        if self.destination is None or self.staging_directory is None:
            return pl.concat(iter_results(process_item, items)), total
        with wrap_write_errors(self.destination.path):
            if self.destination.format in DIRECTORY_FORMATS:
                directory = self.staging_directory / PARTS_DIRECTORY
                directory.mkdir(exist_ok=True)
                (directory / UNFINISHED_MARKER).touch()
                save_part = partial(_save_part, process_item, counts_type, self.header)
                row_counts = dict(iter_results(save_part, _iter_part_tasks(items, directory)))
                self._publish_directory(self.destination, directory, row_counts)
            else:
                self._write_file(self.destination, iter_results(process_item, items))
        return None, total

    def _write_file(self, destination: Destination, frames: Iterator[pl.DataFrame]) -> None:
        with self.open_scratch_directory() as scratch:
            staged_path = scratch / destination.path.name
            try:
                if destination.format == "ds9":
                    write_regions(staged_path, self.header, frames)
                else:
                    write_file(Destination(staged_path, destination.format), self.header, frames)
            except SkysiftError as error:
                raise SkysiftError(str(error).replace(str(staged_path), str(destination.path))) from error
            publish_output(staged_path, destination)

    def _publish_directory(self, destination: Destination, directory: Path, row_counts: dict[str, int]) -> None:
        """`row_counts` is keyed by the names of the parts in `directory`."""
        with self.open_scratch_directory() as scratch:
            remove_parts(directory.parent, row_counts)
            finished_path, files = directory, list(row_counts)
            if destination.format == "hats":
                from skysift.execution.hats_writer import write_hats

                finished_path = scratch / "catalogue"
                table = open_table([directory / name for name in row_counts])
                write_hats(table, finished_path, destination.path.name, self.pool, scratch)
                files = list_files(finished_path)
            write_marker(finished_path, files, rows=sum(row_counts.values()), parts=len(row_counts))
            publish_output(finished_path, destination)
        remove_parts(directory.parent)

    def open_scratch_directory(self, parent: PathLike | None = None) -> AbstractContextManager[Path]:
        return open_scratch_directory(self.staging_directory, Path(parent) if parent else None)


def _decode_enums(
    process_item: Callable[[Any], tuple[pl.DataFrame, CountsT]], schema: pl.Schema, item: Any
) -> tuple[pl.DataFrame, CountsT]:
    frame, counts = process_item(item)
    # A gather is several times faster than a cast.
    columns = [
        column.dtype.categories.gather(column.to_physical()).alias(column.name)
        for column in frame
        if isinstance(column.dtype, pl.Enum) and schema.get(column.name) == pl.String
    ]
    return frame.with_columns(columns) if columns else frame, counts


def _save_part(
    process_item: Callable[[Any], tuple[pl.DataFrame, CountsT]],
    counts_type: type[CountsT],
    header: Header,
    task: _PartTask,
) -> tuple[tuple[str, int], CountsT]:
    """Write the part unless it exists with the same source hash. Parts are renamed only when complete."""
    with suppress(SkysiftError), wrap_read_errors(str(task.path)):
        source_hash, row_count, stored_counts = json.loads(pl.read_parquet_metadata(task.path)[_COUNTS_KEY])
        if source_hash == task.source_hash:
            return (task.path.name, row_count), counts_type.from_stored(stored_counts)
    from skysift.tables.parquet.writer import write_parquet_part

    frame, counts = process_item(task.item)
    footer = {_COUNTS_KEY: json.dumps([task.source_hash, frame.height, counts.to_stored()])}
    with write_atomically(snapshot_destination(task.path)) as temporary_path:
        write_parquet_part(temporary_path, header, frame, footer)
    return (task.path.name, frame.height), counts


@contextmanager
def open_output(
    destination: Destination | None, pool: Pool, compute_identity: Callable[[], str], header: Header
) -> Iterator[OutputWriter]:
    """Lock `destination` and yield its writer. A directory resumes if `compute_identity()` is unchanged."""
    if destination is None:
        yield OutputWriter(None, pool, header, None)
        return
    if destination.format in ("hats", "ds9"):
        build_output_position_reader(header, destination.path)
    identity = compute_identity() if destination.format in DIRECTORY_FORMATS else ""
    with open_staging_directory(destination.path, identity) as staging_directory:
        yield OutputWriter(destination, pool, header, staging_directory)
