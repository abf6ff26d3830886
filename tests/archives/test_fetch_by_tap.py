import json
import os
import time
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from expected_rows import build_expected_rows
from polars.testing import assert_frame_equal
from server_sky import SCHEMAS, SURVEYS, simulate_survey

import skysift
from skysift import SkysiftError
from skysift.archives.schema import list_builtin_archives, load_archive
from skysift.config.recipe import load_recipe
from skysift.preprocessing.bound_recipe import bind_recipe
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.quantity_reader import ReadOptions
from skysift.tables.reader import open_table

BOX = (34, 36, -1, 1)
ERROR_PAGE = b"<html><body>Down for maintenance</body></html>"


def fetch_by_tap(output=None, survey="sdss", box=BOX, overwrite=False, **tap):
    tap = {"per_minute": 1e9, "pause": 0, "retries": 2, "tile_deg2": 1.1, **tap}
    return skysift.fetch(survey, output, box=box, via="tap", overwrite=overwrite, settings={"tap": tap})


@pytest.fixture
def expected(mock_server):
    """A grid of spectra, many of them exactly on the edges of tiles."""
    ra, dec = (axis.ravel() for axis in np.meshgrid(np.arange(33.5, 36.6, 0.125), np.arange(-1.5, 1.6, 0.125)))
    mock_server.rows = simulate_survey("sdss").head(len(ra)).with_columns(ra=ra, dec=dec)
    rows = build_expected_rows("sdss").head(len(ra)).with_columns(ra=ra, dec=dec)
    return rows.filter(pl.col("ra").is_between(34, 36, "left"), pl.col("dec").is_between(-1, 1, "left"))


def assert_same_rows(actual, expected):
    assert_frame_equal(actual, expected, check_row_order=False, check_exact=True)


@pytest.mark.parametrize(
    ("max_rows", "reports_overflow", "settings"),
    [
        pytest.param(20, True, {"count": False}, id="OVERFLOW below row_limit"),
        pytest.param(999, False, {"count": False, "row_limit": 16}, id="row_limit reached"),
        pytest.param(20, False, {}, id="truncated without OVERFLOW"),
        pytest.param(999, True, {"row_limit": 16}, id="count reaches row_limit"),
    ],
)
def test_a_truncated_tile_is_split_without_lost_or_duplicate_rows(
    mock_server, expected, max_rows, reports_overflow, settings
):
    unsplit = fetch_by_tap()
    mock_server.max_rows, mock_server.reports_overflow = max_rows, reports_overflow
    result = fetch_by_tap(**settings)
    assert result.splits > 0 == unsplit.splits
    assert_same_rows(result.table, expected)
    assert result.table.equals(unsplit.table)


@pytest.mark.parametrize("survey", SURVEYS)
def test_a_builtin_query_matches_the_documented_table(mock_server, survey):
    mock_server.rows = simulate_survey(survey).head(50)
    expected = build_expected_rows(survey).head(50)
    expected = expected.filter(pl.col("nDetections") >= 2) if survey == "ps1" else expected
    assert_same_rows(fetch_by_tap(survey=survey, box=(33, 37, -2, 2), tile_deg2=100).table, expected)
    assert {query.partition(" FROM ")[2].split()[0] for query in mock_server.requests} == {SCHEMAS[survey]["table"]}


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_a_negative_specobjid_is_converted_to_unsigned(mock_server, expected, dtype):
    identifiers = pl.Series([-(2**63), -1, 2**63 - 1, 300 << 50]).cast(dtype)
    mock_server.rows = expected.head(4).with_columns(specobjid=identifiers)
    assert set(fetch_by_tap().table["specobjid"]) == {str(2**63), str(2**64 - 1), str(2**63 - 1), str(300 << 50)}


@pytest.mark.parametrize("status", [200, 400, 500])
@pytest.mark.parametrize("message", ['column "zeta" does not exist', "ORA-00904: invalid identifier", "Syntax error"])
def test_a_rejected_query_is_not_retried(mock_server, status, message):
    mock_server.inject_fault = lambda query: (status, mock_server.build_error_votable(message), {})
    with pytest.raises(SkysiftError, match=f"{message}. The service rejected the query"):
        fetch_by_tap(tile_deg2=10)
    assert len(mock_server.requests) == 1


@pytest.mark.parametrize(
    ("status", "message"), [(200, "Could not connect to the database"), (400, "Server busy"), (503, "Error 17")]
)
def test_a_transient_tap_error_is_retried(mock_server, expected, status, message):
    response = (status, mock_server.build_error_votable(message), {})
    mock_server.inject_fault = lambda query: response if len(mock_server.requests) < 3 else None
    assert_same_rows(fetch_by_tap(tile_deg2=10).table, expected)


@pytest.mark.parametrize(("status", "message"), [(200, "Query timed out"), (400, "statement timeout"), (504, "")])
def test_a_query_that_times_out_is_repeated_as_a_job(mock_server, expected, status, message):
    response = (status, mock_server.build_error_votable(message), {})
    mock_server.inject_fault = lambda request: response if request.startswith("SELECT") else None
    assert_same_rows(fetch_by_tap(tile_deg2=10).table, expected)
    assert (mock_server.requests.count("/async"), mock_server.jobs) == (2, {})
    with pytest.raises(SkysiftError, match="in 3 attempts"):
        fetch_by_tap(tile_deg2=10, mode="sync")


def test_a_service_without_jobs_is_queried_synchronously_again(mock_server, expected):
    responses = {1: (504, b"", {}), 2: (404, b"", {})}
    mock_server.inject_fault = lambda request: responses.get(len(mock_server.requests))
    assert_same_rows(fetch_by_tap(tile_deg2=10).table, expected)
    assert mock_server.requests[1] == "/async"


@pytest.mark.parametrize(
    ("phase", "error", "job_timeout", "message", "job_count"),
    [
        ("ERROR", "No such field: zeta", 60, "No such field: zeta. The service rejected", 1),
        ("ERROR", "Too many jobs", 60, "in 3 attempts: TAP error: Too many jobs", 3),
        ("ABORTED", "", 60, "in 3 attempts: .*aborted", 3),
        ("EXECUTING", "", 0.01, r"in 3 attempts: the job did not finish within `tap.job_timeout` \(0.01 s\)", 3),
    ],
)
def test_a_failed_job_is_reported_and_deleted(mock_server, expected, phase, error, job_timeout, message, job_count):
    mock_server.job_phase, mock_server.job_error = phase, error
    with pytest.raises(SkysiftError, match=message):
        fetch_by_tap(tile_deg2=10, mode="async", job_timeout=job_timeout)
    assert (mock_server.requests.count("/async"), mock_server.jobs) == (job_count, {})


def test_too_many_rows_at_one_position_raise_an_error(mock_server, expected):
    mock_server.rows = expected.with_columns(ra=35.3, dec=0.3)
    with pytest.raises(SkysiftError, match=r"too small to split\. Raise `tap\.row_limit`"):
        fetch_by_tap(row_limit=10)


def build_faults(mock_server):
    valid_body = mock_server.build_votable(mock_server.rows.head(3))
    return {
        "503": ((503, ERROR_PAGE, {}), "503 Service Unavailable"),
        "429": ((429, b"", {"Retry-After": "0"}), "429"),
        "HTML page": ((200, ERROR_PAGE, {}), "not a VOTable.*Down for maintenance"),
        "empty": ((200, b"", {}), "response is empty"),
        "truncated": ((200, valid_body[:-200], {}), "corrupt or truncated"),
        "disconnected": ((200, valid_body[:-200], {"Content-Length": len(valid_body)}), "IncompleteRead"),
        "error after rows": ((200, mock_server.build_votable(mock_server.rows.head(3), "ERROR"), {}), "TAP error"),
    }


@pytest.mark.parametrize("name", ["503", "429", "HTML page", "empty", "truncated", "disconnected", "error after rows"])
def test_a_transient_error_is_retried_a_bounded_number_of_times(mock_server, expected, tmp_path, name):
    response, reason = build_faults(mock_server)[name]
    mock_server.inject_fault = lambda query: response
    with pytest.raises(
        SkysiftError, match=f"{mock_server.url} did not return .* RA 34 to 36.* in 3 attempts: .*{reason}"
    ):
        fetch_by_tap(tmp_path / "out.parquet", tile_deg2=10)
    assert len(mock_server.requests) == 3
    assert not list(tmp_path.iterdir())
    mock_server.inject_fault = lambda query: response if len(mock_server.requests) in (4, 6, 7) else None
    assert_same_rows(fetch_by_tap(tile_deg2=10).table, expected)


def test_an_unresponsive_server_times_out(mock_server, expected):
    mock_server.inject_fault = lambda query: mock_server.shutdown_event.wait() and (200, b"", {})
    with pytest.raises(SkysiftError, match=r"in 2 attempts: timed out after 0\.05 s"):
        fetch_by_tap(timeout=0.05, retries=1)


def test_an_unreachable_service_prints_a_one_line_error(mock_server, run_cli, tmp_path):
    mock_server.shutdown()
    mock_server.server_close()
    exit_code, _, stderr = run_cli("fetch", "gaia", "--cone", 1, -2, 0.1, "--retries", 0, "-o", tmp_path / "gaia")
    assert (exit_code, stderr.count("\n")) == (2, 1)
    assert mock_server.url in stderr and "Connection refused" in stderr
    assert not list(tmp_path.iterdir())


def test_permanent_errors_are_not_retried(mock_server, expected):
    mock_server.inject_fault = lambda query: (404, b"", {})
    with pytest.raises(SkysiftError, match="404"):
        fetch_by_tap(tile_deg2=10)
    for rows, reason in [
        (expected.drop("zerr"), "no column 'zerr'"),
        (expected.with_columns(pl.col("specobjid").cast(pl.Float64)), "loses digits"),
        (expected.with_columns(z=pl.lit("high")), "'z' cannot be cast to float32"),
    ]:
        mock_server.inject_fault = lambda query, rows=rows: (200, mock_server.build_votable(rows), {})
        with pytest.raises(SkysiftError, match=reason):
            fetch_by_tap(tile_deg2=10, count=False)
    assert len(mock_server.requests) == 4


def test_delays_follow_the_rate_limit_backoff_and_retry_after(mock_server, expected, monkeypatch):
    clock = SimpleNamespace(now=time.monotonic(), monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr("skysift.archives.client.time", clock)
    request_times, responses = [], [(503, b"", {}), (503, b"", {}), (429, b"", {"Retry-After": "100"}), None, None]
    mock_server.inject_fault = lambda query: request_times.append(clock.now) or responses.pop(0)
    fetch_by_tap(tile_deg2=10, per_minute=12, pause=10, retries=3, url=f"{mock_server.url}/mock-clock")
    assert np.diff(request_times) == pytest.approx([10, 20, 100, 5])


@pytest.mark.parametrize("name", ["out", "out.fits"])
def test_a_resumed_fetch_skips_finished_tiles(mock_server, expected, tmp_path, name):
    mock_server.inject_fault = lambda query: (503, b"", {}) if "ra >= 35.0" in query and "dec >= 0.0" in query else None
    with pytest.raises(SkysiftError, match="run the command again to resume"):
        fetch_by_tap(tmp_path / name)
    assert not (tmp_path / name).exists()
    mock_server.inject_fault, mock_server.requests = lambda query: None, []
    result = fetch_by_tap(tmp_path / name, timeout=77)
    assert (len(mock_server.requests), result.pieces, result.rows) == (2, 4, expected.height)
    assert_same_rows(open_table(tmp_path / name).collect(), expected)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    with pytest.raises(SkysiftError, match="--overwrite"):
        fetch_by_tap(tmp_path / name)


def test_tiles_of_another_region_are_not_reused(mock_server, expected, tmp_path):
    mock_server.inject_fault = lambda query: (503, b"", {}) if "ra >= 35.0" in query else None
    with pytest.raises(SkysiftError):
        fetch_by_tap(tmp_path / "out", box=(34, 36, -1.5, 0.5))
    mock_server.inject_fault = lambda query: None
    fetch_by_tap(tmp_path / "out")
    assert_same_rows(open_table(tmp_path / "out").collect(), expected)


def test_a_download_is_reused_after_a_disk_full_error(mock_server, expected, tmp_path, monkeypatch):
    def raise_disk_full(*arguments):
        raise SkysiftError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(SkysiftError, match="No space"):
        patch.setattr("skysift.archives.transfer.write_file", raise_disk_full)
        fetch_by_tap(tmp_path / "out.csv")
    mock_server.requests = []
    assert fetch_by_tap(tmp_path / "out.csv").rows == expected.height
    assert not mock_server.requests


def test_an_empty_region_returns_the_full_schema(mock_server, expected, tmp_path):
    result = fetch_by_tap(tmp_path / "out.parquet", box=(100, 101, 0, 1))
    assert_same_rows(pl.read_parquet(tmp_path / "out.parquet"), expected.clear())
    assert "no rows" in result.notes[0]


def test_only_the_columns_of_a_recipe_are_requested(kurcz_model):
    def get_columns(survey, **options):
        return set(skysift.fetch(survey, box=BOX, dry_run=True, **options).columns)

    required = "cntr ra dec w1mpro w2mpro w3mpro w1snr w2snr w1sat w2sat cc_flags w1mag_1 w1mag_3"
    assert get_columns("allwise", model=kurcz_model) == set(required.split())
    assert get_columns("allwise", recipe="kurcz2016") == {
        *required.split(),
        "w1sigmpro",
        "w2sigmpro",
        "w1sigm_1",
        "w1sigm_3",
    }
    bands = {f"{band}MeanPSFMag{suffix}" for band in "grizy" for suffix in ("", "Err")}
    assert get_columns("ps1", recipe="news2020") == {"objID", "raMean", "decMean", "gMeanKronMag", *bands}
    assert get_columns("sdss", recipe="news2020") == get_columns("sdss")


@pytest.mark.parametrize("name", ["kurcz2016", "wise"])
def test_a_fetched_table_binds_to_its_recipe_without_skipped_cuts(mock_server, tmp_path, name):
    mock_server.rows = simulate_survey("allwise")
    skysift.fetch("allwise", tmp_path / "w.csv", cone=(35, 0, 0.1), recipe=name, settings={"tap": {"count": False}})
    mapping = resolve_columns(open_table(tmp_path / "w.csv"))
    assert mapping.surveys["allwise"] == "IRSA"
    assert bind_recipe(load_recipe(name), mapping, ReadOptions()).skipped_cuts == []


def test_a_dry_run_prints_the_default_endpoints_and_sends_no_request(mock_server, run_cli, monkeypatch):
    for variable in [name for name in os.environ if name.startswith("SKYSIFT_")]:
        monkeypatch.delenv(variable)
    for arguments, expected_text in {
        "allwise --cone 150 -2 0.1": "https://irsa.ipac.caltech.edu/TAP",
        "ps1 --box 350 10 0 0.01": "FROM ps1_dr2.mean_object WHERE CONTAINS(POINT('ICRS', raMean, decMean)",
        "gaia --cone 0 90 0.1": "FROM gaiadr3.gaia_source",
        "sdss --all-sky": "FROM sdss_dr17.specobj WHERE ra < ",
        "desi --cone 1 2 3": "https://datalab.noirlab.edu/tap",
        "allwise --all-sky": "wise-allwise.parquet/healpix_k0=11/healpix_k5=12287/part0.snappy.parquet",
        "ps1 --cone 1 2 30": "s3://stpubdata/panstarrs/ps1/public/hats/otmo",
        "sfd": "https://dataverse.harvard.edu/api/datasets/",
    }.items():
        exit_code, stdout, _ = run_cli("fetch", *arguments.split(), "--dry-run")
        assert exit_code == 0 and expected_text in stdout
    assert not mock_server.requests


def test_endpoint_precedence_is_option_then_file_then_environment(mock_server, run_cli, tmp_path):
    def get_endpoint(*arguments):
        return json.loads(run_cli("fetch", *arguments, "--cone", 1, 2, 0.1, "--dry-run", "--json")[1])["endpoint"]

    (archive_file := tmp_path / "custom.toml").write_text(f'extends = "gaia"\ntap.url = "{mock_server.url}/file"')
    assert get_endpoint("gaia") == mock_server.url
    assert get_endpoint(archive_file) == f"{mock_server.url}/file"
    assert get_endpoint(archive_file, "--endpoint", f"{mock_server.url}/option") == f"{mock_server.url}/option"
    assert load_archive("ps1", {"at_least": False, "columns": {"nDetections": False}}).at_least == {}
    assert set(list_builtin_archives()) == {"allwise", "ps1", "gaia", "sdss", "desi", "sfd"}


@pytest.mark.parametrize(
    "settings",
    [
        {"tap": {"table": "t WHERE 1=1 --"}},
        {"tap": {"table": '"a" JOIN "b"'}},
        {"tap": {"table": "t\n"}},
        {"columns": {"ra, secret": "text"}},
        {"at_least": {"z": "0 OR 1=1"}},
        {"position": ["ra", "dec)"]},
        {"tap": {"url": "ftp://127.0.0.1"}},
        {"tap": {"row_limt": 5}},
    ],
)
def test_invalid_settings_are_rejected_before_a_query_is_built(settings):
    with pytest.raises(SkysiftError, match="The settings of sdss"):
        skysift.fetch("sdss", box=BOX, settings=settings, dry_run=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("allwize --all-sky --dry-run", "Did you mean 'allwise'"),
        ("allwise --dry-run", "needs a region"),
        ("allwise --all-sky", "Give -o"),
        ("sdss --all-sky --via parquet --dry-run", "Give tap"),
        ("sdss --all-sky --timeout 0 --dry-run", "timeout"),
        ("allwise --all-sky --recipe wise --model wise --dry-run", "not both"),
    ],
)
def test_invalid_arguments_exit_with_an_error_message(run_cli, arguments, message):
    exit_code, _, stderr = run_cli("fetch", *arguments.split())
    assert exit_code == 2 and message in stderr


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("irsa_error.xml", "Either wrong or missing coordinate"),
        ("vizier_error.xml", "database is not currently reachable"),
        ("skyserver.txt", "not a VOTable"),
        ("mast_ps1.json", "not a VOTable"),
        ("gaia.fits", "not a VOTable|corrupt"),
        ("gaia.ecsv", "not a VOTable"),
        ("irsa_m31.xml", "no column 'source_id'"),
        ("irsa_gator.xml", "no column 'source_id'"),
        ("vizier_several_tables.xml", "no column 'source_id'"),
    ],
)
def test_recorded_errors_and_unexpected_responses_are_rejected(mock_server, data_directory, name, reason):
    mock_server.inject_fault = lambda query: (200, (data_directory / "replies" / name).read_bytes(), {})
    with pytest.raises(SkysiftError, match=reason):
        fetch_by_tap(survey="gaia", count=False, retries=0, tile_deg2=10)


@pytest.mark.real_data
def test_a_recorded_gaia_response_preserves_source_id_digits(mock_server, data_directory):
    mock_server.inject_fault = lambda query: (200, (data_directory / "replies" / "gaia.vot").read_bytes(), {})
    rows = fetch_by_tap(survey="gaia", box=(0, 360, -90, 90), count=False, tile_deg2=50_000).table
    assert rows["source_id"].to_list() == [4583627001381815936, 5348723816842275584]
    assert resolve_columns(open_table(rows)).get_column("gaia_pmra") == "pmra"
