"""Transfers the rows or files of a fetch plan to an output that can be resumed."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from skysift.archives.downloads import download_file, locate_files
from skysift.archives.partitions import ParquetSource
from skysift.archives.schema import FileService
from skysift.archives.tap import TapSource
from skysift.counts import Counts, declare_count
from skysift.errors import SkysiftError
from skysift.execution.output import compute_fingerprint, open_output
from skysift.execution.pool import Pool
from skysift.execution.staging import open_staging_directory
from skysift.tables.publishing import (
    Destination,
    publish_output,
    remove_recorded_files,
    wrap_write_errors,
    write_marker,
)
from skysift.tables.reader import open_table
from skysift.tables.table import Header
from skysift.tables.writer import DIRECTORY_FORMATS, resolve_table_destination, write_file


@dataclass(frozen=True, kw_only=True)
class FetchCounts(Counts):
    row_count: int = declare_count("rows")
    partition_count: int = declare_count("pieces")
    split_count: int = declare_count("splits")


@dataclass(frozen=True)
class _Partition:
    """`location` is a tile or a path. Its rows are not known in advance, so progress counts it as one."""

    location: Any
    row_count: int = 1


def fetch_rows(
    source: TapSource | ParquetSource, header: Header, destination: Destination | None, pool: Pool
) -> tuple[pl.DataFrame | None, FetchCounts]:
    """The frame is None if there is a `destination`."""
    if destination and destination.format not in DIRECTORY_FORMATS:
        return None, _fetch_to_file(source, header, destination, pool)
    # A region outside the survey has no partitions, but an empty output still needs one part.
    partitions = [_Partition(location) for location in source.list_partitions()] or [_Partition(None)]
    description = f"Fetching {source.query.archive.title}"
    with open_output(
        destination, pool, partial(compute_fingerprint, [], header.to_json(), partitions), header
    ) as writer:
        return writer.write_parts(
            partial(_read_partition, source), partitions, description, len(partitions), FetchCounts
        )


def _read_partition(source: TapSource | ParquetSource, partition: _Partition) -> tuple[pl.DataFrame, FetchCounts]:
    if partition.location is None:
        return pl.DataFrame(schema=source.query.schema), FetchCounts()
    frame, split_count = source.read_partition(partition.location)
    return frame, FetchCounts(row_count=frame.height, partition_count=1, split_count=split_count)


def _fetch_to_file(
    source: TapSource | ParquetSource, header: Header, destination: Destination, pool: Pool
) -> FetchCounts:
    """A download is too slow to repeat, so the rows of a single file go to a resumable directory first."""
    parts = resolve_table_destination(f"{destination.path}.parts", overwrite=True, format="folder")
    table = counts = None
    if parts.path.exists():
        with suppress(SkysiftError):
            table = open_table(parts.path)
        if table is None or not table.header.metadata.fetched:
            raise SkysiftError(
                f"Cannot write {destination.path}: {parts.path} exists and is not a download. Move it or "
                "change --output."
            )
    if table is None or table.header.metadata != header.metadata:
        counts = fetch_rows(source, header, parts, pool)[1]
        table = open_table(parts.path)
    write_file(destination, header, (part.load_columns(table.columns) for part in table.iter_parts()))
    counts = counts or FetchCounts(row_count=table.row_count, partition_count=sum(map(Path.is_file, table.files)))
    remove_recorded_files(parts.path)
    return counts


def fetch_files(service: FileService, destination: Destination, pool: Pool) -> None:
    locations = locate_files(service)
    with open_staging_directory(destination.path, "") as staging_directory, wrap_write_errors(destination.path):
        directory = staging_directory / "_files"
        directory.mkdir(exist_ok=True)

        def download_by_name(name: str) -> None:
            download_file(service, directory, name, *locations[name])

        list(pool.map_tasks(download_by_name, locations, "Fetching files", len(locations)))
        # Pooch leaves its temporary file behind if the process is killed.
        for path in directory.glob("tmp" + "[a-z0-9_]" * 8):
            if path.name not in locations:
                path.unlink()
        write_marker(directory, locations)
        publish_output(directory, destination)
