"""Outputs are published atomically, and never replace inputs or foreign files."""

import subprocess
import sys
import threading

import polars as pl
import pytest

from skysift.errors import SkysiftError
from skysift.tables.publishing import FINISHED_MARKER, write_atomically
from skysift.tables.reader import open_table
from skysift.tables.table import Header
from skysift.tables.writer import resolve_table_destination, write_file

FRAME = pl.DataFrame({"n": [1, 2], "word": ["a", "b"]})


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".csv.gz", ".fits", ".vot", ".ecsv", ".tbl"])
@pytest.mark.parametrize("failure", [SkysiftError("bad row"), KeyboardInterrupt()])
@pytest.mark.parametrize("part_count", [0, 9])
def test_failed_write_preserves_the_existing_file(tmp_path, suffix, failure, part_count):
    def iter_frames():
        for _ in range(part_count):
            assert threading.current_thread() is threading.main_thread()
            yield FRAME
        raise failure

    (path := tmp_path / f"out{suffix}").write_text("before")
    with pytest.raises(type(failure)) as exception_info:
        write_file(resolve_table_destination(path, True), Header(FRAME.schema), iter_frames())
    assert exception_info.value is failure
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "before"


INTERRUPTED_WRITE_SCRIPT = """
import os, resource, signal, sys, threading
import numpy as np, polars as pl
from skysift.errors import SkysiftError
from skysift.tables.table import Header
from skysift.tables.writer import resolve_table_destination, write_file

frame = pl.DataFrame({"x": np.random.default_rng(0).random(50_000)})

def iter_frames(interrupt):
    for n in range(2000):
        if interrupt and n == 8:
            threading.Thread(target=os.kill, args=(os.getpid(), signal.SIGINT)).start()
        yield frame

signal.signal(signal.SIGINT, signal.default_int_handler)
for expected in (KeyboardInterrupt, SkysiftError):
    if expected is SkysiftError:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    for name in ("out.parquet", "out.csv", "out.fits"):
        try:
            destination = resolve_table_destination(name, False)
            write_file(destination, Header(frame.schema), iter_frames(expected is KeyboardInterrupt))
        except expected as error:
            print(type(error).__name__, error)
"""


def test_interrupt_and_full_disk_leave_no_files(tmp_path):
    process = subprocess.run(
        [sys.executable, "-c", INTERRUPTED_WRITE_SCRIPT], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.count("KeyboardInterrupt") == process.stdout.count("cannot be written") == 3
    assert not list(tmp_path.iterdir())


def test_replacing_an_output_requires_overwrite(tmp_path):
    (path := tmp_path / "OUT.CSV").write_text("before")
    with pytest.raises(SkysiftError, match="--overwrite"):
        resolve_table_destination(path, False)
    write_file(resolve_table_destination(path, True), Header(FRAME.schema), [FRAME])
    assert path.read_text() == "n,word\n1,a\n2,b\n"


def test_directory_with_foreign_files_is_not_replaced(tmp_path):
    (directory := tmp_path / "out").mkdir()
    assert resolve_table_destination(directory, False).format == "folder"
    (directory / "thesis.tex").touch()
    with pytest.raises(SkysiftError, match="did not write"):
        resolve_table_destination(directory, True)
    (directory / FINISHED_MARKER).write_text('{"rows": 0, "parts": 1}')
    (directory / "thesis.tex").rename(directory / "part-000000.parquet")
    with write_atomically(resolve_table_destination(directory, True)) as temporary_path:
        temporary_path.mkdir()
        (temporary_path / "part").touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["out", "part"]


@pytest.mark.parametrize("output", ["in/a.csv", "in/../in/a.csv", "soft.csv", "hard.csv", "linked/a.csv", "in"])
@pytest.mark.parametrize("source", ["in/a.csv", "soft.csv"])
def test_an_input_is_never_replaced(tmp_path, output, source):
    (tmp_path / "in").mkdir()
    FRAME.write_csv(tmp_path / "in/a.csv")
    (tmp_path / "soft.csv").symlink_to(tmp_path / "in/a.csv")
    (tmp_path / "hard.csv").hardlink_to(tmp_path / "in/a.csv")
    (tmp_path / "linked").symlink_to(tmp_path / "in")
    with pytest.raises(SkysiftError, match="never replaced"):
        resolve_table_destination(tmp_path / output, True, open_table(tmp_path / source).files)


def test_output_inside_an_input_directory_is_rejected(tmp_path):
    FRAME.write_parquet(tmp_path / "a.parquet")
    resolve_table_destination(tmp_path / "b.parquet", False, open_table(tmp_path / "a.parquet").files)
    for name in ("b.parquet", "deeper/out"):
        with pytest.raises(SkysiftError, match="inside the input"):
            resolve_table_destination(tmp_path / name, True, open_table(tmp_path).files)


@pytest.mark.parametrize(
    ("name", "message"),
    [("out.xlsx", "no format"), ("file/out.csv", "cannot be written"), ("x" * 300 + ".csv", "cannot be written")],
    ids=["suffix", "under a file", "long name"],
)
def test_invalid_output_path_is_rejected(tmp_path, name, message):
    (tmp_path / "file").touch()
    with pytest.raises(SkysiftError, match=message):
        resolve_table_destination(tmp_path / name, False)
