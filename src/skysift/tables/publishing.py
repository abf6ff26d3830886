"""Publishes finished outputs atomically, and deletes only files that skysift recorded writing."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from skysift.errors import SkysiftError, summarise_error
from skysift.tables.hats import get_partition_path

FINISHED_MARKER = "_skysift.json"
"""The file in an output directory that lists the other files that skysift wrote there."""


@dataclass(frozen=True)
class Destination:
    """An output path. `signature` identifies what was there when it was checked, and is None for nothing."""

    path: Path
    format: str = ""
    signature: tuple[int, ...] | None = None


def snapshot_destination(path: Path, format: str = "") -> Destination:
    """Return a destination that may replace what is at `path` now, but nothing that appears later."""
    try:
        status = (path / FINISHED_MARKER if path.is_dir() else path).stat()
    except (FileNotFoundError, NotADirectoryError):
        return Destination(path, format)
    return Destination(path, format, (status.st_ino, status.st_size, status.st_mtime_ns))


def list_files(directory: Path) -> list[str]:
    """Return the relative paths of all entries below `directory` except real subdirectories."""
    paths = (path for path in directory.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def write_marker(directory: Path, files: Any, **counts: int) -> None:
    """Record that skysift wrote `files`, a collection of paths relative to `directory`."""
    (directory / FINISHED_MARKER).write_text(json.dumps({**counts, "files": files}))


def _read_recorded_files(directory: Path) -> set[str]:
    """A missing or damaged marker records no file."""
    try:
        marker = json.loads((directory / FINISHED_MARKER).read_bytes())
        files = marker["files"] if "files" in marker else _infer_table_files(directory, marker["parts"])
        return {FINISHED_MARKER, *files}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def _infer_table_files(directory: Path, part_count: int) -> list[str]:
    """Migrate the marker of a table that skysift 0.1.0 wrote, which holds counts but no file list."""
    if not (directory / "hats.properties").exists():
        return [f"part-{index:06d}.parquet" for index in range(part_count)]
    pixels = [map(int, line.split(",")) for line in (directory / "partition_info.csv").read_text().split()[1:]]
    partitions = [get_partition_path(order, pixel) for order, pixel in pixels]
    return ["hats.properties", "partition_info.csv", "dataset/_common_metadata", *partitions]


def check_no_foreign_files(directory: Path, allow_hidden: bool = False) -> None:
    """Raise `SkysiftError` if `directory` holds a file that its marker does not record.

    Finder's .DS_Store is exempt, and with `allow_hidden` every hidden file. `publish_output` preserves those.
    """
    recorded_files = _read_recorded_files(directory)
    for name in list_files(directory):
        components = name.split("/")
        is_hidden = any(component.startswith(".") for component in components)
        if name not in recorded_files and components[-1] != ".DS_Store" and not (allow_hidden and is_hidden):
            raise SkysiftError(
                f"{directory} holds files that skysift did not write, such as {name}. Move them, or choose "
                "another output path."
            )


def remove_recorded_files(directory: Path) -> None:
    """Delete the files that the marker records, and the directories that this leaves empty."""
    for name in _read_recorded_files(directory).intersection(list_files(directory)):
        (directory / name).unlink()
    remove_empty_directories(directory)


def remove_empty_directories(directory: Path) -> None:
    for path, _, _ in os.walk(directory, topdown=False):
        with suppress(OSError):
            Path(path).rmdir()


@contextmanager
def write_atomically(destination: Destination) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and publish it if the block succeeds."""
    temporary_path = _make_hidden_path(destination.path.resolve(), "tmp")
    try:
        with wrap_write_errors(destination.path):
            temporary_path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary_path
            publish_output(temporary_path, destination)
    finally:
        with suppress(OSError):
            shutil.rmtree(temporary_path) if temporary_path.is_dir() else temporary_path.unlink()


def publish_output(finished_path: Path, destination: Destination, allow_hidden: bool = False) -> None:
    """Move `finished_path` to `destination`, unless the destination changed after it was checked."""
    path = destination.path.resolve()
    signature = snapshot_destination(path).signature
    conflict = SkysiftError(
        f"{destination.path} was created or modified while this command ran, so it was not replaced. Choose "
        "another output path, or run the command again with --overwrite."
    )
    if signature not in (None, destination.signature):
        raise conflict
    try:
        if path.is_dir() and finished_path.is_dir():
            check_no_foreign_files(destination.path, allow_hidden)
            _replace_directory(finished_path, path)
        elif signature is None and finished_path.is_file():
            _move_exclusively(finished_path, path)
        else:
            # Renaming a directory fails if a file or a non-empty directory has the new name.
            finished_path.replace(path)
    except OSError:
        if signature is None and snapshot_destination(path).signature:
            raise conflict from None
        raise


def _move_exclusively(source: Path, path: Path) -> None:
    """Raise `FileExistsError` if `path` exists. A plain rename would replace it."""
    try:
        path.hardlink_to(source)
    except OSError:
        # FAT and some network file systems have no hard links, so reserve the name instead.
        path.touch(exist_ok=False)
        source.replace(path)
    else:
        source.unlink()


def _replace_directory(source: Path, path: Path) -> None:
    """Replace the directory `path`, and move the files that its marker does not record into the new one."""
    backup_path = path.rename(_make_hidden_path(path, "old"))
    try:
        source.rename(path)
    except BaseException:
        if not path.exists():
            backup_path.rename(path)
        raise
    remove_recorded_files(backup_path)
    for name in list_files(backup_path):
        if not (path / name).exists():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (backup_path / name).rename(path / name)
    remove_empty_directories(backup_path)


def _make_hidden_path(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.{suffix}")


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an operating system error, such as a full disk, to a `SkysiftError` that names `path`."""
    try:
        yield
    except (OSError, pl.exceptions.ComputeError) as error:
        if not isinstance(error, OSError) and "os error" not in str(error):
            raise
        raise SkysiftError(
            f"{path} cannot be written: {summarise_error(error)}. Free disk space or choose another output path, "
            "and run the command again."
        ) from error
