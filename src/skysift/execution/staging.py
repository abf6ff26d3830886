"""The locked directory `NAME.unfinished`, in which an output is built until it is published."""

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from skysift.errors import SkysiftError, summarise_error
from skysift.tables.directories import UNFINISHED_MARKER, get_staging_path
from skysift.tables.publishing import FINISHED_MARKER, remove_empty_directories, wrap_write_errors

PARTS_DIRECTORY = "_parts"
_LOCK_FILE = "_lock"
_SCRATCH_LIST = "_scratches.txt"
_SCRATCH_PREFIX = ".skysift-scratch-"
_PART_PATTERN = "part-[0-9][0-9][0-9][0-9][0-9]*[0-9].parquet"


def acquire_lock(lock_path: Path, output_path: Path) -> AbstractContextManager[Any]:
    """Lock `lock_path` without blocking, or raise `SkysiftError` if another process holds it."""
    from filelock import FileLock, Timeout

    with wrap_write_errors(output_path):
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            return FileLock(lock_path, timeout=0).acquire()
        except Timeout:
            raise SkysiftError(
                f"Another run is writing {output_path}. Wait for it to end, or choose another output path."
            ) from None


@contextmanager
def open_staging_directory(output_path: Path, identity: str) -> Iterator[Path]:
    """Yield the locked staging directory of `output_path`.

    Finished parts survive a failure, and are reused by the next run with the same `identity`.
    """
    directory = get_staging_path(output_path)
    marker_path = directory / UNFINISHED_MARKER
    with wrap_write_errors(output_path):
        # A run that is killed during cleanup can leave these entries without the marker.
        is_staging = directory.is_dir() and (
            marker_path.exists()
            or {path.name for path in directory.iterdir()} <= {PARTS_DIRECTORY, _LOCK_FILE, _SCRATCH_LIST}
        )
        if directory.exists() and not is_staging:
            raise SkysiftError(
                f"Cannot write {output_path}: {directory} exists and has no {UNFINISHED_MARKER}. Move it or "
                "change --output."
            )
        directory.mkdir(parents=True, exist_ok=True)
        marker_path.touch()
    with acquire_lock(directory / _LOCK_FILE, output_path):
        try:
            with wrap_write_errors(output_path):
                _remove_scratch_directories(directory)
                marker = json.dumps({"identity": identity})
                if marker_path.read_text() != marker:
                    remove_parts(directory)
                marker_path.write_text(marker)
            yield directory
        finally:
            with suppress(OSError):
                _clean_up(directory)


def remove_parts(staging_directory: Path, retained_names: Collection[str] = ()) -> None:
    """Delete the parts that are not in `retained_names`, their temporary files, and their markers."""
    for pattern in (_PART_PATTERN, f".{_PART_PATTERN}.*.tmp", UNFINISHED_MARKER, FINISHED_MARKER):
        for path in (staging_directory / PARTS_DIRECTORY).glob(pattern):
            if path.name not in retained_names:
                path.unlink(missing_ok=True)


@contextmanager
def open_scratch_directory(staging_directory: Path | None, parent: Path | None = None) -> Iterator[Path]:
    """Yield an empty temporary directory in `parent`.

    The default parent is `staging_directory`, whose disk must hold the output and be visible to all workers.
    """
    parent = (parent or staging_directory or Path(tempfile.gettempdir())).expanduser().resolve()
    with ExitStack() as stack:
        try:
            parent.mkdir(parents=True, exist_ok=True)
            directory = stack.enter_context(
                tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=parent, ignore_cleanup_errors=True)
            )
        except OSError as error:
            raise SkysiftError(
                f"The temporary files in {parent} cannot be written: {summarise_error(error)}. It must be a writable "
                "directory with free space. Where a command has --scratch, that names another."
            ) from error
        if staging_directory:
            # If this process is killed, the next run deletes the directories in this list.
            with wrap_write_errors(staging_directory), (staging_directory / _SCRATCH_LIST).open("ab") as scratch_list:
                scratch_list.write(os.fsencode(directory) + b"\n")
        yield Path(directory)


def _remove_scratch_directories(staging_directory: Path) -> None:
    list_path = staging_directory / _SCRATCH_LIST
    for line in list_path.read_bytes().splitlines() if list_path.exists() else ():
        if (directory := Path(os.fsdecode(line))).name.startswith(_SCRATCH_PREFIX):
            shutil.rmtree(directory, ignore_errors=True)
    list_path.unlink(missing_ok=True)


def _clean_up(staging_directory: Path) -> None:
    """Delete the staging directory, unless it holds finished work or files that skysift did not write."""
    if not any((staging_directory / PARTS_DIRECTORY).glob(_PART_PATTERN)):
        remove_parts(staging_directory)
    _remove_scratch_directories(staging_directory)
    remove_empty_directories(staging_directory)
    if {path.name for path in staging_directory.iterdir()} <= {UNFINISHED_MARKER, _LOCK_FILE}:
        for name in (UNFINISHED_MARKER, _LOCK_FILE):
            (staging_directory / name).unlink(missing_ok=True)
        staging_directory.rmdir()
