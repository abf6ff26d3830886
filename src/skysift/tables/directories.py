"""Lists the files of a table: one file, a directory of parts, a Hive-partitioned data set, or a HATS catalogue."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from skysift.errors import SkysiftError
from skysift.tables.hats import locate_catalogue
from skysift.tables.publishing import FINISHED_MARKER
from skysift.tables.table import wrap_read_errors

UNFINISHED_MARKER = "_unfinished.json"
_COMPRESSION_SUFFIX = r"(\.(gz|bz2|xz|zst|zip))?"
# Only the files that match the first pattern with any match are read: the others may be copies or documentation.
_TABLE_FILE_PATTERNS = (
    r".*\.(parquet|parq|pq)",
    rf".*\.(fits?|csv|tsv|ecsv|tbl|ipac|vot|votable|xml|feather|arrow){_COMPRESSION_SUFFIX}|.*\.bz2",
    rf"(?!readme).*\.(txt|dat|cat|mrt){_COMPRESSION_SUFFIX}",
)
# Files that skysift, Spark, Dask, HATS and macOS write beside the rows.
_SIDECAR_NAME = re.compile(
    rf"{re.escape(FINISHED_MARKER)}|_skysift|_SUCCESS|_(common_)?metadata|data_thumbnail\.parquet|\..*\.crc|\.DS_Store|\._.*"
)


@dataclass(frozen=True)
class FileListing:
    """`members` are the files of a table, each with the Hive partition values from its `key=value` directories."""

    members: list[tuple[Path, dict[str, str]]]
    skipped_paths: tuple[Path, ...] = ()


def describe_skipped_paths(listings: list[FileListing]) -> tuple[str, ...]:
    """Return a note for each directory with entries that no listing includes."""
    member_paths = {path for listing in listings for path, _ in listing.members}
    names_by_directory: dict[Path, list[str]] = {}
    for path in sorted({path for listing in listings for path in listing.skipped_paths} - member_paths):
        names_by_directory.setdefault(path.parent, []).append(path.name)
    return tuple(
        f"Skipped in {directory}: {', '.join(names)}. To include a table, specify its path as well."
        for directory, names in names_by_directory.items()
    )


def get_staging_path(path: Path) -> Path:
    """Return the directory in which the output `path` is built until it is published."""
    path = path.resolve()
    return path.with_name(path.name + ".unfinished")


def read_hats_properties(path: Path) -> tuple[Path, dict[str, str]]:
    """Return `path`, or its primary catalogue if it is a HATS collection, and that directory's HATS properties."""
    prefix, properties = locate_catalogue(lambda name: (path / name).read_bytes())
    return path / prefix, properties


def list_table_files(path: Path) -> FileListing:
    """List the files of the table at `path`, and the other entries of its directory."""
    if not path.exists() and not get_staging_path(path).exists():
        raise SkysiftError(f"{path} does not exist. Check the path.")
    if path.is_file():
        return FileListing([(path, {})])
    if not path.exists() or (path / UNFINISHED_MARKER).exists():
        raise SkysiftError(f"{path} is unfinished. Repeat the command that created it to resume.")
    if not path.is_dir():
        raise SkysiftError(f"{path} is a pipe or a device, which cannot be read twice. Save it as a file.")
    directory, hats_properties = read_hats_properties(path)
    directory = directory / "dataset" if hats_properties and (directory / "dataset").is_dir() else directory
    entries = list(_iter_entries(directory))
    files = _select_table_files(entries)
    if not files:
        raise SkysiftError(f"{path} contains no table files. Specify a file, or a directory of Parquet files.")
    files.sort(key=lambda file: [int(s) if i % 2 else s for i, s in enumerate(re.split(r"([0-9]+)", str(file)))])
    if hats_properties:
        files = [file for file in files if "Npix=" in str(file.relative_to(directory))]
        _check_partitions(directory.parent, files)
    elif (directory / FINISHED_MARKER).exists():
        with wrap_read_errors(str(directory)):
            part_count = json.loads((directory / FINISHED_MARKER).read_text("ascii"))["parts"]
        if len(files) != part_count:
            raise SkysiftError(f"{path} has {len(files)} parts, but was written with {part_count}. Regenerate it.")
    members = [(file, {} if hats_properties else _parse_hive_values(file.relative_to(directory))) for file in files]
    return FileListing(members, tuple(set(entries) - set(files)))


def _select_table_files(entries: list[Path]) -> list[Path]:
    visible_entries = [entry for entry in entries if not entry.name.startswith((".", "_"))]
    for pattern in _TABLE_FILE_PATTERNS:
        if files := [entry for entry in visible_entries if re.fullmatch(pattern, entry.name, re.IGNORECASE)]:
            if broken_file := next((file for file in files if not file.is_file()), None):
                raise SkysiftError(f"{broken_file} is a broken link or not a regular file. Repair or remove it.")
            return files
    return []


def _parse_hive_values(relative_path: Path) -> dict[str, str]:
    pairs = (name.split("=", 1) for name in relative_path.parts[:-1] if "=" in name)
    return {unquote(key): unquote(value) for key, value in pairs}


def _iter_entries(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield files, and directories whose name begins with `.` or `_`. Follow symbolic links.

    Unlike `rglob`, raise an error for a directory that cannot be listed.
    """
    if (resolved_path := directory.resolve()) in ancestors:
        return
    for path in directory.iterdir():
        if path.is_dir() and not path.name.startswith((".", "_")):
            yield from _iter_entries(path, (*ancestors, resolved_path))
        elif not _SIDECAR_NAME.fullmatch(path.name):
            yield path


def _check_partitions(catalogue: Path, files: list[Path]) -> None:
    info_path = catalogue / "partition_info.csv"
    if info_path.is_file():
        file_pixels = {pixel for file in files for pixel in re.findall(r"Norder=(\d+).*Npix=(\d+)", str(file))}
        with wrap_read_errors(str(info_path)):
            partition_info = pl.read_csv(info_path, columns=["Norder", "Npix"], infer_schema=False, glob=False)
        for order, pixel in partition_info.select("Norder", "Npix").iter_rows():
            if (order, pixel) not in file_pixels:
                raise SkysiftError(f"{catalogue} has no partition Norder={order}, Npix={pixel}. Download it again.")
