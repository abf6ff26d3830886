"""Resuming after SIGKILL or ENOSPC, and the files that remain."""

import errno
import os
import signal
import subprocess
import sys
from dataclasses import replace

import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import skysift
from skysift.counts import Counts
from skysift.errors import SkysiftError
from skysift.execution.output import open_output
from skysift.execution.pool import Pool
from skysift.tables.reader import open_table
from skysift.tables.table import Header
from skysift.tables.writer import resolve_table_destination

# Runs the CLI, and sends itself SIGKILL on the fifth call of the function that argv[1] names as module:function.
SELF_KILLING_SCRIPT = """
import importlib, itertools, os, signal, sys
from skysift.cli.main import main
from skysift.execution import shuffle

shuffle.MAX_MEMORY_BYTES = 0
module, name = sys.argv[1].split(":")
module, calls = importlib.import_module(module), itertools.count(1)
original = getattr(module, name)
setattr(module, name, lambda *a: original(*a) if next(calls) < 5 else os.kill(os.getpid(), signal.SIGKILL))
main([*sys.argv[2:], "--workers", "1"])
"""
PUBLISH_FUNCTION = "skysift.tables.publishing:publish_output"


def run_until_killed(function_path, *arguments):
    process = subprocess.run(
        [sys.executable, "-c", SELF_KILLING_SCRIPT, function_path, *map(str, arguments)], capture_output=True
    )
    assert process.returncode == -signal.SIGKILL, process.stderr


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def get_part_signatures(directory):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in directory.rglob("part-*")}


@pytest.fixture
def input_directory(labelled, write_part_files, tmp_path):
    return write_part_files(labelled[:1600], tmp_path / "rows")


@pytest.fixture
def output_path(tmp_path):
    (tmp_path / "results").mkdir()
    return tmp_path / "results" / "out"


@pytest.fixture
def run_with_full_disk(monkeypatch):
    """Runs a job whose fourth Parquet write fails with ENOSPC and leaves a partial file."""

    def run_job(job):
        original_write, write_results = pl.DataFrame.write_parquet, []

        def write_or_fail(frame, path, **options):
            if len(write_results) == 3:
                path.write_bytes(b"PAR1")
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            write_results.append(original_write(frame, path, **options))

        with monkeypatch.context() as patch, pytest.raises(SkysiftError, match="No space left on device"):
            patch.setattr(pl.DataFrame, "write_parquet", write_or_fail)
            job()

    return run_job


def assert_same_output(result, expected):
    assert_frame_equal(open_table(result.output).collect(), open_table(expected.output).collect())
    assert open_table(result.output).header == open_table(expected.output).header
    assert replace(result, output=None).summary() == replace(expected, output=None).summary()


@pytest.mark.parametrize("command", ["classify", "match", "label"])
def test_a_resumed_run_equals_an_uninterrupted_run(input_directory, output_path, kurcz_model, tmp_path, command):
    spectra = tmp_path / "spectra.parquet"
    skysift.simulate("spectra", 6000, seed=1, mix=(1, 1, 1)).write_parquet(spectra)
    tables, (option, value) = {
        "classify": ([input_directory], ("model", kurcz_model)),
        "match": ([input_directory, spectra], ("radius", 2)),
        "label": ([input_directory, spectra], ("survey", "sdss")),
    }[command]
    run_until_killed(PUBLISH_FUNCTION, command, *tables, f"--{option}", value, "-o", output_path)
    finished_parts = get_part_signatures(output_path.parent)
    assert len(finished_parts) == 4 and list_names(output_path.parent) == ["out.unfinished"]
    for path in (
        output_path,
        output_path.with_suffix(".unfinished"),
        output_path.with_suffix(".unfinished") / "_parts",
    ):
        with pytest.raises(SkysiftError, match="is unfinished"):
            open_table(path)
    result = getattr(skysift, command)(*tables, output_path, **{option: value})
    assert finished_parts.items() <= get_part_signatures(output_path).items()
    assert_same_output(result, getattr(skysift, command)(*tables, tmp_path / "expected", **{option: value}))
    assert list_names(output_path.parent) == ["out"] and list_names(output_path) == list_names(tmp_path / "expected")


def test_killed_runs_to_a_file_leave_no_output_and_no_accumulated_temporary_files(
    input_directory, output_path, tmp_path
):
    output_path, scratch = output_path.with_suffix(".csv"), tmp_path / "scratch"
    for _ in range(2):
        run_until_killed(
            "skysift.crossmatch.join:select_renamed",
            "match",
            input_directory,
            input_directory,
            "--radius",
            1,
            "-o",
            output_path,
            "--scratch",
            scratch,
        )
        assert list_names(output_path.parent) == ["out.csv.unfinished"]
        assert len(list_names(scratch)) == len(list(output_path.parent.rglob("*.tmp"))) == 1
    with pytest.raises(SkysiftError, match="is unfinished"):
        open_table(output_path)
    assert skysift.match(input_directory, input_directory, output_path, radius=1).rows == 1600
    assert (list_names(output_path.parent), list_names(scratch)) == (["out.csv"], [])


def test_a_run_killed_while_writing_hats_resumes(input_directory, output_path, tmp_path):
    run_until_killed(
        "skysift.execution.hats_writer:_write_pixel",
        "match",
        input_directory,
        input_directory,
        "--radius",
        1,
        "-o",
        output_path,
        "--format",
        "hats",
    )
    assert list_names(output_path.parent) == ["out.unfinished"]
    result, expected = (
        skysift.match(input_directory, input_directory, path, radius=1, format="hats")
        for path in (output_path, tmp_path / "b")
    )
    assert_same_output(result, expected)
    assert list_names(output_path.parent) == ["out"]


def test_a_full_disk_preserves_the_old_output_and_the_finished_parts(
    input_directory, output_path, run_with_full_disk, tmp_path
):
    skysift.match(input_directory, input_directory, output_path, radius=1, join="anti")
    old_signatures = get_part_signatures(output_path)
    run_with_full_disk(
        lambda: skysift.match(input_directory, input_directory, output_path, radius=1, overwrite=True, workers=1)
    )
    assert get_part_signatures(output_path) == old_signatures and open_table(output_path).row_count == 0
    finished_parts = get_part_signatures(output_path.with_suffix(".unfinished"))
    result = skysift.match(input_directory, input_directory, output_path, radius=1, overwrite=True)
    assert len(finished_parts) == 3 and finished_parts.items() <= get_part_signatures(output_path).items()
    assert_same_output(result, skysift.match(input_directory, input_directory, tmp_path / "expected", radius=1))
    assert list_names(output_path.parent) == ["out"]


@pytest.mark.parametrize("failing_function", [(pl.DataFrame, "write_csv"), (pa.ipc, "new_stream")])
def test_a_full_disk_preserves_an_old_file(small_limits, input_directory, output_path, monkeypatch, failing_function):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    output_path = output_path.with_suffix(".csv")
    output_path.write_text("old")
    monkeypatch.setattr(*failing_function, raise_disk_full)
    with pytest.raises(SkysiftError, match=r"results/out\.csv.* cannot be written: No space"):
        skysift.match(input_directory, input_directory, output_path, radius=1, overwrite=True)
    assert (output_path.read_text(), list_names(output_path.parent)) == ("old", ["out.csv"])


@pytest.mark.parametrize("change", ["input", "shorter input", "frame", "model", "priors", "keep", "column"])
def test_stale_parts_of_classify_are_not_reused(
    input_directory, output_path, labelled, kurcz_model, run_with_full_disk, tmp_path, change
):
    model = tmp_path / "model.skysift"
    model.write_bytes(kurcz_model.read_bytes())
    source = labelled[:1600] if change == "frame" else input_directory
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("skysift.tables.table.get_part_size", lambda columns: 200)
        run_with_full_disk(lambda: skysift.classify(source, output_path, model=model, workers=1))
        if change == "model":
            skysift.train(labelled[:900], model, recipe="kurcz2016", overwrite=True)
        if "input" in change:
            labelled[2000 : 2200 if change == "input" else 2050].write_parquet(input_directory / "1.parquet")
        source = labelled[1:1601] if change == "frame" else source
        options = {
            "priors": {"priors": "sky"},
            "keep": {"keep": "ra,dec"},
            "column": {"columns": {"w1mag_3": "w1mag_1"}},
        }.get(change, {})
        assert_same_output(
            *(skysift.classify(source, path, model=model, **options) for path in (output_path, tmp_path / "b"))
        )


@pytest.mark.parametrize("change", [{"radius": 9000}, {"pairs": "unique"}, {"join": "left"}, {}])
def test_stale_parts_of_match_are_not_reused(
    input_directory, output_path, labelled, run_with_full_disk, tmp_path, change
):
    right = tmp_path / "right.parquet"
    labelled[:800:2].write_parquet(right)
    run_with_full_disk(lambda: skysift.match(input_directory, right, output_path, radius=7000, workers=1))
    if not change:
        labelled[1:800:2].write_parquet(right)
    assert_same_output(
        *(
            skysift.match(input_directory, right, path, **{"radius": 7000} | change)
            for path in (output_path, tmp_path / "b")
        )
    )


def test_a_corrupt_finished_part_is_recomputed(input_directory, output_path, run_with_full_disk, tmp_path):
    run_with_full_disk(lambda: skysift.match(input_directory, input_directory, output_path, radius=1, workers=1))
    part = next(output_path.parent.rglob("part-000001.parquet"))
    part.write_bytes(part.read_bytes()[:1000])
    assert_same_output(
        *(
            skysift.match(input_directory, input_directory, path, radius=1)
            for path in (output_path, tmp_path / "expected")
        )
    )


def test_a_corrupt_input_is_reported_and_finished_parts_are_reused_after_repair(
    input_directory, output_path, kurcz_model, tmp_path
):
    valid_content = (input_directory / "6.parquet").read_bytes()
    (input_directory / "6.parquet").write_bytes(valid_content[:4] + b"\xff" * 4000 + valid_content[4004:])
    with pytest.raises(SkysiftError, match=r"rows/6\.parquet cannot be read"):
        skysift.classify(input_directory, output_path, model=kurcz_model)
    finished_parts = get_part_signatures(output_path.parent)
    assert len(finished_parts) >= 6 and not output_path.exists()
    (input_directory / "6.parquet").write_bytes(valid_content)
    result = skysift.classify(input_directory, output_path, model=kurcz_model)
    assert finished_parts.items() <= get_part_signatures(output_path).items()
    assert_same_output(result, skysift.classify(input_directory, tmp_path / "expected", model=kurcz_model))


@pytest.mark.parametrize("suffix", ["", ".fits"])
def test_a_concurrent_run_on_one_output_is_rejected_and_the_first_completes(input_directory, output_path, suffix):
    output_path, table = output_path.with_suffix(suffix), open_table(input_directory)

    def process_part(part):
        with pytest.raises(SkysiftError, match="Another run is writing"):
            skysift.match(input_directory, input_directory, output_path, radius=1, overwrite=True)
        return part.load_columns(["ra"]), Counts()

    header = Header(pl.Schema({"ra": pl.Float64}))
    with open_output(resolve_table_destination(output_path, False), Pool(1), lambda: "first", header) as writer:
        writer.write_parts(process_part, table.iter_parts(), "Writing", table.row_count, Counts)
    assert_frame_equal(open_table(output_path).collect(), table.collect(["ra"]))


def test_a_rejected_result_leaves_no_files(input_directory, output_path, kurcz_model):
    fluxes = open_table(input_directory).collect().with_columns(pl.col("w1mpro") * 500)
    with pytest.raises(SkysiftError, match="not magnitudes"):
        skysift.classify(fluxes, output_path, model=kurcz_model)
    assert list_names(output_path.parent) == []


def test_a_foreign_directory_at_the_staging_path_is_preserved(input_directory, output_path):
    output_path.with_suffix(".unfinished").mkdir()
    (output_path.with_suffix(".unfinished") / "thesis.tex").touch()
    with pytest.raises(SkysiftError, match=r"exists and has no _unfinished\.json"):
        skysift.match(input_directory, input_directory, output_path, radius=1, overwrite=True)
    assert list_names(output_path.with_suffix(".unfinished")) == ["thesis.tex"]
