import os
from pathlib import Path

import polars as pl
import pytest
from hypothesis import settings

import skysift

# Imported now, so that they never bind a `get_part_size` that a test has patched.
import skysift.tables.parquet.reader
import skysift.tables.parquet.writer
from skysift.cli.main import main
from skysift.crossmatch import bands, matcher
from skysift.execution import shuffle
from skysift.tables import table

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_directory():
    """The directory of real survey files, for tests marked `real_data`."""
    directory = Path(os.environ.get("SKYSIFT_DATA", "")).resolve()
    if not (directory / "labelled" / "sdss_wise.csv").exists():
        pytest.fail("SKYSIFT_DATA must name the directory of real survey files")
    return directory


@pytest.fixture
def run_cli(capsys):
    """Runs the command in this process, and gives its exit code, standard output and standard error."""

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return (exit_info.value.code or 0, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def labelled():
    """Simulated AllWISE rows with their classes, in about equal numbers."""
    return skysift.simulate("labelled", 6000, seed=1, mix=(1, 1, 1))


@pytest.fixture(scope="session")
def kurcz_model(labelled, tmp_path_factory):
    """The file of a `kurcz2016` model trained on `labelled`."""
    path = tmp_path_factory.mktemp("models") / "kurcz.skysift"
    skysift.train(labelled, path, recipe="kurcz2016")
    return path


@pytest.fixture
def small_limits(monkeypatch):
    """Sizes at which a few hundred rows make many parts, bands and batches, shuffled on disk."""
    monkeypatch.setattr(table, "get_part_size", lambda columns: 70)
    monkeypatch.setattr(bands, "MIN_BAND_ROWS", 20)
    monkeypatch.setattr(bands, "_SAMPLE_STRIDE", 1)
    monkeypatch.setattr(shuffle, "MAX_MEMORY_BYTES", 0)
    monkeypatch.setattr(shuffle, "_MAX_BATCH_ROWS", 90)
    monkeypatch.setattr(shuffle, "_RECORD_ROWS", 16)
    monkeypatch.setattr(matcher, "_MAX_BATCH_BYTES", 20_000)


@pytest.fixture(scope="session")
def write_part_files():
    """Saves a frame as a directory of files, each of which is one part."""

    def write_files(frame, directory, files=8):
        directory.mkdir()
        for index, rows in enumerate(frame.iter_slices(-(-frame.height // files))):
            rows.write_parquet(directory / f"{index}.parquet")
        return directory

    return write_files


@pytest.fixture(scope="session")
def holdout_rows():
    """Simulated, labelled rows over the whole sky, none of which `kurcz_model` was trained on."""
    return skysift.simulate("labelled", 5000, seed=7, mix=(3, 2, 1))


@pytest.fixture(scope="session")
def classified_path(holdout_rows, kurcz_model, tmp_path_factory):
    """The file of `holdout_rows`, classified."""
    path = tmp_path_factory.mktemp("classified") / "judged.parquet"
    skysift.classify(holdout_rows, path, model=kurcz_model)
    return path


@pytest.fixture
def six_rows():
    """Six classified rows without photometry. The second, fourth and last have the wrong class."""
    return pl.DataFrame(
        {
            "ra": [10.0, 20, 30, 40, 50, 60],
            "dec": [-5.0, -5, 0, 5, 5, 80],
            "class": ["STAR", "STAR", "GALAXY", "GALAXY", "QSO", "QSO"],
            "pred_class": ["star", "galaxy", "galaxy", "star", "quasar", "galaxy"],
            "p_star": [0.8, 0.3, 0.1, 0.6, 0.1, 0.1],
            "p_galaxy": [0.1, 0.6, 0.8, 0.3, 0.2, 0.5],
            "p_quasar": [0.1, 0.1, 0.1, 0.1, 0.7, 0.4],
            "sift_flags": [0] * 6,
        }
    )
