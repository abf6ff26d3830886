"""Tests against DaCHS and moto, which `scripts/test_servers.sh start` loads with the rows of `server_sky`."""

import astropy.units as u
import polars as pl
import pytest
from astropy.coordinates import SkyCoord
from expected_rows import build_expected_rows
from mocpy import MOC
from polars.testing import assert_frame_equal
from server_sky import COARSE_ALLWISE, SURVEYS, get_tap_table

import skysift
from skysift import SkysiftError
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.tables.reader import open_table

pytestmark = [pytest.mark.services, pytest.mark.usefixtures("archive_servers")]


def fetch_survey(survey, output=None, via="tap", tap=(), **options):
    tap = {"table": get_tap_table(survey), "per_minute": 1e6, "retries": 0, **dict(tap)}
    return skysift.fetch(survey, output, via=via, settings={"tap": tap}, **options)


def get_served_rows(survey):
    rows = build_expected_rows(survey)
    rows = rows.filter(pl.col("nDetections") >= 2) if survey == "ps1" else rows
    return rows, SkyCoord(*(rows[:, column].to_numpy() * u.deg for column in (1, 2)))


def select_cone(survey, cone):
    rows, coordinates = get_served_rows(survey)
    return rows.filter(coordinates.separation(SkyCoord(*cone[:2], unit="deg")).deg <= cone[2])


def assert_same_rows(actual, expected):
    assert expected.height
    assert_frame_equal(actual, expected, check_row_order=False, rel_tol=1e-6)


@pytest.mark.parametrize("survey", SURVEYS)
@pytest.mark.parametrize("count", [True, False])
def test_a_cone_that_exceeds_the_row_limit_returns_all_rows(survey, count):
    expected = select_cone(survey, (35, 0.1, 0.3))
    result = fetch_survey(survey, cone=(35, 0.1, 0.3), tap={"row_limit": expected.height // 2, "count": count})
    assert result.splits
    assert_same_rows(result.table, expected)


@pytest.mark.parametrize("cone", [(0, 10, 12), (100, 88, 12), (200, -90, 12)])
def test_cones_across_ra_zero_and_the_poles(cone):
    assert_same_rows(fetch_survey("gaia", cone=cone, tap={"tile_deg2": 100}).table, select_cone("gaia", cone))


@pytest.mark.parametrize("survey", SURVEYS[:3])
@pytest.mark.parametrize("via", ["tap", "parquet"])
def test_both_routes_fetch_a_box_and_a_moc(survey, via):
    rows, coordinates = get_served_rows(survey)
    in_box = (coordinates.ra.deg >= 34.9) & (coordinates.ra.deg < 35.2) & (abs(coordinates.dec.deg) < 0.2)
    actual = fetch_survey(survey, via=via, box=(34.9, 35.2, -0.2, 0.2)).table
    assert_same_rows(actual, rows.filter(in_box))
    assert set(resolve_columns(open_table(actual)).surveys) - {"twomass"} == {survey}
    moc = MOC.from_ring(35 * u.deg, 0 * u.deg, internal_radius=0.1 * u.deg, external_radius=0.2 * u.deg, max_depth=11)
    assert_same_rows(fetch_survey(survey, via=via, moc=moc).table, rows.filter(moc.contains_skycoords(coordinates)))


def test_an_all_sky_fetch_is_written_as_hats(tmp_path):
    assert fetch_survey("gaia", tmp_path / "gaia", via=None, all_sky=True, format="hats").via == "parquet"
    assert_same_rows(
        open_table(tmp_path / "gaia").collect(build_expected_rows("gaia").columns), build_expected_rows("gaia")
    )


def test_asynchronous_jobs_return_all_rows():
    expected = select_cone("ps1", (35, 0.1, 0.1))
    assert_same_rows(fetch_survey("ps1", cone=(35, 0.1, 0.1), tap={"mode": "async", "count": False}).table, expected)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_column_that_the_service_lacks_is_a_permanent_error(mode):
    settings = {"columns": {"objtype": "text"}, "tap": {"mode": mode, "count": False, "pause": 0}}
    with pytest.raises(SkysiftError, match=r"objtype.*rejected the query"):
        skysift.fetch("desi", cone=(35, 0, 0.1), settings=settings)


def test_server_errors_are_reported():
    with pytest.raises(SkysiftError, match=r"TAP error: .*missing_table"):
        fetch_survey("gaia", cone=(35, 0, 0.1), tap={"table": "gaiadr3.missing_table"})
    with pytest.raises(SkysiftError, match=r"healpix_k5=\d+/part0.snappy.parquet: file not found"):
        fetch_survey("allwise", via="parquet", cone=(200, 50, 0.1))


def copy_example_project(name, directory):
    """Copy the example project `name`, and append settings for the local servers."""
    path = skysift.run(directory / f"{name}.toml", example=name).project
    lines = ["[archives]", "sfd.files.per_minute = 1e6", f'allwise.tap.table = "{get_tap_table("allwise")}"']
    for survey in SURVEYS:
        if f'survey = "{survey}"' in path.read_text("utf-8"):
            lines += [f"{survey}.tap.per_minute = 1e6"]
    if not name.endswith("field"):
        lines += [f'allwise.parquet.url = "s3://{COARSE_ALLWISE}"', "allwise.parquet.healpix.order = 0"]
        lines += ["sdss.tap.tile_deg2 = 10000", "desi.tap.tile_deg2 = 10000"]
    path.write_text(path.read_text("utf-8") + "\n".join(lines), "utf-8")
    return path


def check_run_result(name, result):
    summaries = {step.name: step.figures for step in result.steps}
    rows, coordinates = get_served_rows("allwise")
    expected = {"kurcz2016": rows, "news2020": rows.filter(coordinates.dec.deg >= -30)}
    assert summaries["fetch allwise"]["rows"] == expected.get(name, select_cone("allwise", (35, 0, 1))).height
    assert summaries["fetch allwise"]["via"] == ("tap" if name.endswith("field") else "parquet")
    assert summaries["train"]["error"] < 0.25
    assert all(summaries[step]["selected"] for step in summaries if step.startswith("select"))
    assert summaries["classify"]["skipped_cuts"] == []
    for page in ("report", "validation-desi", "validation-out-of-fold"):
        assert "<html" in (result.folder / f"{page}.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["kurcz2016-field", "kurcz2016", "news2020-field"])
def test_an_example_project_runs_from_fetch_to_report(name, tmp_path):
    check_run_result(name, skysift.run(path := copy_example_project(name, tmp_path)))
    assert {step.status for step in skysift.run(path).steps} == {"up to date"}


def test_a_project_runs_on_a_cluster(tmp_path):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 1, "threads_per_worker": 2}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        check_run_result(
            "news2020", skysift.run(copy_example_project("news2020", tmp_path), scheduler=cluster.scheduler_address)
        )
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > 100
