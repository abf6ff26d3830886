"""Jobs on a real Dask cluster of processes, on loopback."""

import os
import signal
import socket
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import dask
import polars as pl
import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

import skysift
from skysift.errors import SkysiftError
from skysift.execution.progress import progress_listener
from skysift.tables.reader import open_table

pytestmark = pytest.mark.services


def start_local_cluster(worker_count, directory, processes=True):
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        processes=processes,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(directory),
        silence_logs=50,
    )


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    # Dask would wait half a minute for a killed worker to respond.
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "5s"}),
        start_local_cluster(2, tmp_path_factory.mktemp("dask")) as cluster,
        Client(cluster) as client,
    ):
        yield client


@contextmanager
def call_at_half_progress(description, action):
    """Call `action` once, when the progress bar with `description` reaches 50%."""
    action_results = []

    @contextmanager
    def track_progress(current_description, total):
        amounts = []

        def advance_progress(amount):
            amounts.append(amount)
            if current_description == description and sum(amounts) >= total / 2 and not action_results:
                action_results.append(action())

        yield advance_progress

    token = progress_listener.set(track_progress)
    try:
        yield
    finally:
        progress_listener.reset(token)
    assert action_results


@pytest.mark.parametrize(
    ("command", "description", "output", "format"),
    [
        ("classify", "Classifying", "out", None),
        ("match", "Matching", "out", "hats"),
        ("label", "Writing", "out.fits", None),
    ],
)
def test_a_cluster_that_loses_a_worker_gives_the_threaded_result(
    client, labelled, kurcz_model, write_part_files, tmp_path, monkeypatch, command, description, output, format
):
    monkeypatch.setattr("skysift.crossmatch.bands.MIN_BAND_ROWS", 100)
    monkeypatch.chdir(tmp_path)
    write_part_files(labelled, tmp_path / "rows", 16)
    spectra = skysift.simulate("spectra", 6000, seed=1, mix=(1, 1, 1))
    spectra.write_csv("spectra.csv")
    tables, options = {
        "classify": (["rows"], {"model": kurcz_model, "priors": "table"}),
        "match": (["rows", spectra], {"radius": 2, "pairs": "mutual", "join": "left"}),
        "label": (["rows", "spectra.csv"], {"survey": "sdss", "recipe": "kurcz2016"}),
    }[command]
    function = getattr(skysift, command)
    expected = function(*tables, f"threaded-{output}", format=format, **options)
    client.wait_for_workers(2)
    worker_pid = min(client.run(os.getpid).values())
    scheduler = client if command == "match" else client.scheduler.address
    with call_at_half_progress(description, lambda: os.kill(worker_pid, signal.SIGKILL)):
        result = function(*tables, output, format=format, scheduler=scheduler, **options)
    assert_frame_equal(open_table(output).collect(), open_table(expected.output).collect())
    assert replace(result, output=None) == replace(expected, output=None)
    assert not list(tmp_path.glob("*.unfinished"))


def test_rows_and_errors_are_returned_from_the_workers(client, labelled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skysift.match(labelled, labelled[:50], "some.fits", radius=1)
    assert_frame_equal(
        skysift.match(labelled, "some.fits", radius=1, scheduler=client).table,
        skysift.match(labelled, "some.fits", radius=1).table,
    )
    (tmp_path / "bad.csv").write_text("ra,dec\n1,1\nnorth,2\n")
    with pytest.raises(SkysiftError, match=r"bad\.csv: the column 'ra' holds 'north'"):
        skysift.match("bad.csv", labelled, radius=1, scheduler=client)


def test_an_unreachable_scheduler_is_reported(labelled, monkeypatch):
    monkeypatch.setattr("skysift.execution.pool._CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        with pytest.raises(SkysiftError, match=f"Cannot connect to a Dask scheduler at {address}"):
            skysift.match(labelled, labelled, radius=1, scheduler=address)


def test_a_scheduler_disconnect_is_reported_and_finished_parts_remain(
    labelled, write_part_files, tmp_path, monkeypatch
):
    monkeypatch.setattr("skysift.execution.pool._CONNECT_TIMEOUT_SECONDS", 2)
    rows = write_part_files(labelled, tmp_path / "rows", 16)
    with (
        start_local_cluster(1, tmp_path, processes=False) as cluster,
        pytest.raises(SkysiftError, match="scheduler disconnected"),
        call_at_half_progress("Writing", cluster.close),
    ):
        skysift.match(rows, rows, tmp_path / "out", radius=1, scheduler=cluster.scheduler_address)
    assert len(list(tmp_path.glob("out.unfinished/_parts/part-*"))) >= 8


def test_redshifts_and_counterparts_equal_the_threaded_ones(client, labelled):
    sources = labelled.head(500).select("ra", pl.col("dec") + 3e-4)
    for function, options in (
        (partial(skysift.classify, labelled), {"redshift": True}),
        (partial(skysift.match, sources, labelled), {"probabilistic": True, "position_error": 1, "right_density": 1e4}),
    ):
        assert function(**options, scheduler=client).table.equals(function(**options).table)
