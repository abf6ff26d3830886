import bz2
import hashlib
from importlib.resources import files

import astropy.units as u
import numpy as np
import polars as pl
import pytest
from astropy.coordinates import SkyCoord
from expected_rows import build_expected_rows
from polars.testing import assert_frame_equal
from server_sky import FIELD, build_hats_files, build_parquet_files

import skysift
from skysift import SkysiftError
from skysift.tables.dust_maps import read_dust_maps
from skysift.tables.reader import open_table

FAST_RETRIES = {"pause": 0, "retries": 1, "per_minute": 1e9}


def select_cone(rows, cone):
    coordinates = SkyCoord(*(rows[:, column].to_numpy() * u.deg for column in (1, 2)))
    return rows.filter(coordinates.separation(SkyCoord(*cone[:2], unit="deg")).deg <= cone[2])


def fetch_ps1(output=None, **options):
    return skysift.fetch("ps1", output, via="parquet", settings={"parquet": FAST_RETRIES}, **options)


@pytest.fixture
def ps1_rows(mock_server):
    mock_server.files = {f"/{path}": content for path, content in build_hats_files("ps1", "otmo").items()}
    return build_expected_rows("ps1").filter(pl.col("nDetections") >= 2)


def test_only_the_partitions_of_a_region_are_read(mock_server, ps1_rows):
    result = fetch_ps1(cone=FIELD, recipe="news2020")
    assert_frame_equal(result.table, select_cone(ps1_rows, FIELD).select(result.columns), check_row_order=False)
    assert len({path for path in mock_server.requests if "Npix" in path}) == result.pieces <= 3


def test_a_corrupt_partition_is_reported_and_finished_partitions_are_reused(mock_server, ps1_rows, tmp_path):
    path = "/otmo/dataset/Norder=1/Dir=0/Npix=47.parquet"
    valid_content = mock_server.files[path]
    for content, reason in [
        (valid_content[:-9], "corrupt"),
        (valid_content[:4] + bytes(900) + valid_content[904:], ""),
        (None, "not found"),
    ]:
        mock_server.files[path] = content
        with pytest.raises(SkysiftError, match=f"Npix=47.parquet.*{reason}"):
            fetch_ps1(tmp_path / "ps1", all_sky=True)
    mock_server.files[path], mock_server.requests = valid_content, []
    fetch_ps1(tmp_path / "ps1", all_sky=True)
    assert {request for request in mock_server.requests if "Npix" in request} == {path}
    assert_frame_equal(open_table(tmp_path / "ps1").collect(), ps1_rows, check_row_order=False)


def test_http_503_is_not_reported_as_a_missing_file(mock_server, ps1_rows):
    mock_server.inject_fault = lambda path: (503, b"", {}) if "Npix" in path else None
    with pytest.raises(SkysiftError, match="in 2 attempts: 503"):
        fetch_ps1(cone=FIELD)


def test_s3_503_is_retried_a_bounded_number_of_times(mock_server):
    mock_server.inject_fault = lambda path: (503, b"", {})
    with pytest.raises(SkysiftError, match=r"s3://bucket/hats did not return .* in 2 attempts"):
        fetch_ps1(cone=FIELD, endpoint="s3://bucket/hats")
    assert len(mock_server.requests) <= 4


def test_a_local_copy_is_read_and_never_overwritten(tmp_path):
    for pixel, content in build_parquet_files("allwise", 1).items():
        (tmp_path / f"{pixel // 4}-{pixel}.parquet").write_bytes(content)
    settings = {"parquet": {"healpix": {"order": 1, "path": "{base}-{pixel}.parquet"}}}
    options = {"cone": (0, 60, 40), "endpoint": str(tmp_path), "settings": settings}
    expected = select_cone(build_expected_rows("allwise"), (0, 60, 40))
    assert_frame_equal(skysift.fetch("allwise", **options).table, expected, check_row_order=False)
    for output in (tmp_path, tmp_path / "0-1.parquet"):
        with pytest.raises(SkysiftError, match="input"):
            skysift.fetch("allwise", output, overwrite=True, **options)


@pytest.mark.real_data
def test_a_real_hats_catalogue_is_read(data_directory, tmp_path):
    missing_columns = ["nDetections", *(f"{band}MeanKronMag{suffix}" for band in "grizy" for suffix in ("", "Err"))]
    options = {"endpoint": str(data_directory / "hats" / "ps1_cone")}
    options["settings"] = {"at_least": False, "columns": dict.fromkeys(missing_columns, False)}
    rows = skysift.fetch("ps1", all_sky=True, **options).table
    assert rows.height == 939
    cone = (rows["raMean"][0], rows["decMean"][0], 0.01)
    assert_frame_equal(skysift.fetch("ps1", cone=cone, **options).table, select_cone(rows, cone))
    skysift.fetch("ps1", tmp_path / "none", cone=(cone[0], cone[1] - 40, 1), **options)
    assert open_table(tmp_path / "none").collect().equals(rows.clear())


def fetch_dust(output_directory, **settings):
    return skysift.fetch("sfd", output_directory, settings={"files": FAST_RETRIES | settings})


def test_dust_map_downloads_are_verified_and_resumed(mock_server, tmp_path):
    mock_server.add_dust_maps()
    last_path = "/api/access/datafile/3"
    for response, reason in [
        ((200, b"<html>Sorry</html>", {}), "does not match the checksum md5:"),
        ((503, b"", {}), "503"),
        ((200, b"SIMPLE", {"Content-Length": 99}), "IncompleteRead"),
    ]:
        mock_server.inject_fault = lambda path, response=response: response if path == last_path else None
        with pytest.raises(SkysiftError, match=f"SFD_i100_4096_sgp.fits in 2 attempts: .*{reason}"):
            fetch_dust(tmp_path / "sfd")
        assert not (tmp_path / "sfd").exists()
    mock_server.inject_fault, mock_server.requests = lambda path: None, []
    fetch_dust(tmp_path / "sfd")
    assert mock_server.requests[1:] == [last_path]
    values = {
        name: dust.get_values(np.array([10.0]), np.array([-50.0]))[0]
        for name, dust in read_dust_maps(tmp_path / "sfd").items()
    }
    assert values == pytest.approx({"ebv": 0.03, "i100": 1.5})
    assert [path.name for path in tmp_path.iterdir()] == ["sfd"]


def test_a_configured_checksum_overrides_dataverse_and_is_required_for_a_mirror(mock_server, tmp_path):
    mock_server.add_dust_maps()
    name = "SFD_dust_4096_ngp.fits"
    with pytest.raises(SkysiftError, match="checksum sha256:000"):
        fetch_dust(tmp_path / "sfd", names=[name], checksums={name: "sha256:" + "0" * 64})
    assert not list(tmp_path.iterdir())
    mirror = {"names": [name], "doi": False, "url": f"{mock_server.url}/mirror"}
    with pytest.raises(SkysiftError, match="`checksums` must give one"):
        fetch_dust(tmp_path / "sfd", **mirror)
    content = mock_server.files[f"/mirror/{name}"]
    fetch_dust(tmp_path / "sfd", **mirror, checksums={name: f"sha256:{hashlib.sha256(content).hexdigest()}"})
    assert (tmp_path / "sfd" / name).read_bytes() == content


def test_an_html_page_is_rejected_as_a_dataverse_file_list(mock_server, tmp_path):
    mock_server.inject_fault = lambda path: (200, b"<html></html>", {})
    with pytest.raises(SkysiftError, match="not a Dataverse file list"):
        fetch_dust(tmp_path / "sfd")


@pytest.mark.parametrize("blocked_prefix", ["/api/datasets", "/api/access"])
@pytest.mark.parametrize(("status", "action"), [(202, "challenge"), (405, "captcha")])
def test_a_firewall_challenge_is_reported_without_retries(mock_server, tmp_path, blocked_prefix, status, action):
    mock_server.add_dust_maps()
    response = (status, b"", {"x-amzn-waf-action": action})
    mock_server.inject_fault = lambda path: response if path.startswith(blocked_prefix) else None
    with pytest.raises(SkysiftError, match=r"firewall.*SFD_dust_4096_ngp.fits in a browser.*EWCNL5.*--dust"):
        fetch_dust(tmp_path / "sfd", names=["SFD_dust_4096_ngp.fits"])
    assert sum(path.startswith(blocked_prefix) for path in mock_server.requests) == 1
    assert not list(tmp_path.iterdir())


def test_http_202_is_not_parsed_as_a_result(mock_server, tmp_path):
    mock_server.inject_fault = lambda path: (202, b"", {})
    with pytest.raises(SkysiftError, match=r"in 2 attempts: accepted without a result \(HTTP 202\)"):
        fetch_dust(tmp_path / "sfd")


def write_bulk_file(rows, path):
    lines = rows.with_columns(end=None).write_csv(separator="|", include_header=False)
    path.write_bytes(bz2.compress(lines.encode(), 1))
    return path


def test_allwise_bulk_files_classify_like_the_same_rows_in_memory(kurcz_model, tmp_path):
    rows = build_expected_rows("allwise").head(600).with_columns(designation=pl.lit("J022000.00+000000.0"))
    names = files("skysift.tables.text").joinpath("allwise_bulk_columns.txt").read_text().split()
    assert [names.index(name) + 1 for name in ("cntr", "w1mpro", "cc_flags", "w1mag_3")] == [13, 17, 56, 145]
    bulk_rows = rows.select(pl.col(name) if name in rows.columns else pl.lit(None).alias(name) for name in names)
    parts = [
        write_bulk_file(bulk_rows[n * 300 : n * 300 + 300], tmp_path / f"wise-allwise-cat-part0{n}.bz2") for n in (0, 1)
    ]
    actual, expected = (skysift.classify(table, model=kurcz_model, keep="cntr").table for table in (parts, rows))
    assert_frame_equal(actual, expected, abs_tol=1e-4)


@pytest.mark.real_data
def test_real_rows_in_bulk_format_give_the_expected_selection_count(data_directory, kurcz_model, tmp_path):
    rows = pl.read_csv(
        data_directory / "catalogues" / "allwise_all_columns.csv", infer_schema=False, null_values="null"
    )
    result = skysift.classify(write_bulk_file(rows, tmp_path / "wise-allwise-cat-part01.bz2"), model=kurcz_model)
    assert result.rows == 1371
    assert result.rows - result.flags["failed_selection"] == 1185
