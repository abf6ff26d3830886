"""Column handling and input validation in `match`."""

import datetime
import json
import shutil
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import skysift
from skysift.crossmatch import matcher
from skysift.errors import SkysiftError
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.tables.reader import open_table

EQUATOR_POINTS = pl.DataFrame({"ra": [1.0, 2.0, 3.0], "dec": [0.0, 0.0, 0.0]})


def draw_cluster(row_count):
    return pl.DataFrame(np.random.default_rng(0).random((row_count, 2)) / 100, ["ra", "dec"])


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".tsv.gz", ".fits", ".vot", ".ecsv", ".tbl", ""])
def test_left_join_with_nulls_preserves_64_bit_identifiers(small_limits, tmp_path, suffix):
    signed, unsigned = [2**63 - 2, 2**53 + 1], [2**64 - 2, 2**63 + 1]
    right = EQUATOR_POINTS[[0, 2]].with_columns(a=pl.Series(signed), b=pl.Series(unsigned, dtype=pl.UInt64))
    skysift.match(EQUATOR_POINTS, right, tmp_path / f"out{suffix}", radius=1, join="left")
    joined = open_table(tmp_path / f"out{suffix}").collect()
    for name, (first, last) in (("a", signed), ("b", unsigned)):
        assert joined[name].cast(pl.String).to_list() == [str(first), None, str(last)]
    assert [path.name for path in tmp_path.iterdir()] == [f"out{suffix}"]


def test_left_join_preserves_64_bit_identifiers_in_pandas():
    right = EQUATOR_POINTS[:1].with_columns(a=2**53 + 1)
    joined = skysift.match(EQUATOR_POINTS.to_pandas(), right, radius=1, join="left").table
    assert int(joined["a"][0]) == 2**53 + 1


def test_on_disk_shuffle_preserves_columns_of_any_type_and_name(small_limits):
    indices = np.arange(200)
    left = pl.DataFrame({"ra": indices / 10, "dec": indices * 37 % 200 / 10})
    strings = pl.Series([f"={index} <script>" for index in indices])
    unusual_columns = {
        "*": strings,
        "^r.*$": strings.cast(pl.Categorical),
        "enum": strings.cast(pl.Enum(strings)),
        "vector": pl.Series(np.c_[indices, indices]),
        "list": pl.Series([[1.0] * (index % 3) for index in indices]),
        "struct": pl.Series([{"a": int(index), "b": [str(index)]} for index in indices]),
        "nothing": pl.Series([None] * 200),
        "flag": pl.Series(indices % 2 == 0),
        "date": pl.Series([datetime.date(2000, 1, 1)] * 200),
        "numeric": pl.Series([Decimal(10**19 + int(index)) for index in indices]),
    }
    right = pl.DataFrame({**left.to_dict(), **unusual_columns})[:150]
    joined = skysift.match(left, right.reverse(), radius=1, join="left").table
    for name, column in unusual_columns.items():
        assert joined[name].dtype == column.dtype
        assert joined[name].to_list() == column[:150].to_list() + [None] * 50


def test_chained_matches_keep_every_column_and_the_newest_separation(tmp_path):
    def make_offset_table(arcsec):
        return EQUATOR_POINTS.with_columns(dec=pl.lit(arcsec / 3600), flux=arcsec)

    first = skysift.match(
        make_offset_table(0.0), make_offset_table(0.1).rename({"flux": "FLUX"}), tmp_path / "first.fits", radius=1
    )
    second = skysift.match(first.output, make_offset_table(0.3), radius=1).table
    assert second.columns == [
        *("ra", "dec", "flux", "ra_right", "dec_right", "FLUX_right", "sep_arcsec_previous"),
        *("ra_right_right", "dec_right_right", "flux_right_right", "sep_arcsec"),
    ]
    assert second["sep_arcsec_previous", "sep_arcsec"].row(0) == pytest.approx((0.1, 0.3))
    reverse = skysift.match(make_offset_table(0.3), first.output, radius=1).table
    assert reverse["sep_arcsec_right", "sep_arcsec"].row(0) == pytest.approx((0.1, 0.3))


def test_metadata_records_the_survey_of_each_column(tmp_path):
    wise, ps1, gaia = (skysift.simulate(name, 2000, seed=2) for name in ("allwise", "ps1", "gaia"))
    skysift.match(wise, ps1, tmp_path / "a.parquet", radius=1.5)
    result = skysift.match(tmp_path / "a.parquet", gaia, tmp_path / "b.parquet", radius=0.5, join="left")
    assert result.left_position == ("raMean", "decMean")
    column_mapping = resolve_columns(open_table(result.output))
    assert (column_mapping.get_column("pmra"), column_mapping.get_column("gaia_pmra")) == ("pmra", "pmra_right")
    rows = pl.read_parquet(result.output)
    motions = dict(gaia["source_id", "pmra"].rows())
    assert rows["pmra_right"].to_list() == [motions.get(source) for source in rows["source_id"]]
    assert rows["pmra_right"].null_count() > rows["source_id"].null_count() > 0


@pytest.mark.parametrize(
    ("left", "right", "options", "message"),
    [
        ("x,y", "ra,dec", [], "left.csv has no position columns that skysift knows. Name them with --column"),
        ("x,y", "x,y", [], "has no position columns"),
        ("ra,dec", "x,y", [], "right.csv has no position columns that skysift knows. Name them with --right-"),
        ("ra_a,dec_a,ra_b,dec_b", "ra,dec", [], "equal claim: 'ra_a' and 'dec_a', or 'ra_b' and 'dec_b'"),
        ("ra,dec", "x,y", ["--right-column", "ra=x"], "both --right-column ra=NAME and --right-column dec"),
        ("ra,dec", "ra,dec", ["--radius", "0"], "The radius is 0"),
        ("ra,dec", "ra,dec", ["--radius", "-1"], "The radius is -1"),
        ("ra,dec", "ra,dec", ["--radius", "nan"], "The radius is nan"),
        ("ra,dec", "ra,dec", ["--workers", "0"], "--workers is 0"),
        ("ra,dec", "ra,dec", ["--scratch", "left.csv/below"], "cannot be written"),
        ("ra,dec", "ra,dec", ["-o", "right.csv", "--overwrite"], "is an input"),
    ],
)
def test_bad_input_gives_one_message_and_no_output(run_cli, tmp_path, monkeypatch, left, right, options, message):
    monkeypatch.chdir(tmp_path)
    for name, header in (("left.csv", left), ("right.csv", right)):
        (tmp_path / name).write_text(f"{header}\n{','.join(f'{index}.5' for index in range(header.count(',') + 1))}\n")
    exit_code, stdout, stderr = run_cli("match", "left.csv", "right.csv", "--radius", 1, "-o", "out.fits", *options)
    assert (exit_code, stdout) == (2, "")
    assert message in " ".join(stderr.split())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["left.csv", "right.csv"]


def test_command_prints_match_statistics(run_cli, tmp_path):
    EQUATOR_POINTS.write_csv(tmp_path / "left.csv")
    EQUATOR_POINTS[:2].rename({"ra": "x", "dec": "y"}).write_csv(tmp_path / "right.csv")
    command = ["match", tmp_path / "left.csv", tmp_path / "right.csv", "--radius", 1, "-o", tmp_path / "o.csv"]
    command += ["--right-column", "ra=x", "--right-column", "dec=y"]
    assert "Found 2 pairs" in run_cli(*command)[1]
    assert run_cli(*command)[0] == 2
    summary = json.loads(run_cli(*command, "--json", "--overwrite")[1])
    assert (summary["pairs"], summary["unmatched"], summary["right_position"]) == (2, 1, ["x", "y"])


@pytest.fixture
def fail_on_match(monkeypatch):
    monkeypatch.setattr(matcher, "match_band", lambda *_: pytest.fail("match_band was called"))


@pytest.fixture
def low_disk_space(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)


def test_all_pairs_exceeding_memory_are_rejected_with_the_estimate(tmp_path, fail_on_match):
    with pytest.raises(SkysiftError, match=r"about 40,000,000,000 pairs, 1,600\.0 GB, .* in memory"):
        skysift.match(draw_cluster(200_000), draw_cluster(200_000), tmp_path / "out", radius=100, pairs="all")
    assert not any(tmp_path.iterdir())


def test_all_pairs_that_fit_a_file_may_not_fit_memory(small_limits, tmp_path, monkeypatch):
    monkeypatch.setattr(matcher, "_get_memory_bytes", lambda: 2_500_000)
    options = {"radius": 1, "pairs": "all", "workers": 1}
    rows = pl.DataFrame({"ra": 0.0, "dec": np.arange(1000) // 20 / 10})
    with pytest.raises(SkysiftError, match=r"about 20,000 pairs.* in memory"):
        skysift.match(rows, rows, **options)
    assert skysift.match(rows, rows, tmp_path / "out.parquet", **options).pairs == 20_000


def test_dense_cluster_among_isolated_rows_is_counted(monkeypatch, fail_on_match):
    monkeypatch.setattr(matcher, "_get_memory_bytes", lambda: 1_000_000)
    left = pl.DataFrame({"ra": np.linspace(10, 350, 40_000), "dec": 0.0})
    left = pl.concat([left[:1], draw_cluster(100), left[1:]])
    with pytest.raises(SkysiftError, match="about 200,000 pairs"):
        skysift.match(left, draw_cluster(2000), radius=100, pairs="all")


def test_all_pairs_exceeding_disk_space_are_rejected(tmp_path, fail_on_match, low_disk_space):
    with pytest.raises(SkysiftError, match=r"about 90,000 pairs.* on the disk"):
        skysift.match(draw_cluster(300), draw_cluster(300), tmp_path / "out.csv", radius=100, pairs="all")
    assert not any(tmp_path.iterdir())


def test_insufficient_scratch_space_is_reported(small_limits, tmp_path, fail_on_match, low_disk_space):
    with pytest.raises(SkysiftError, match=r"scratch space, and .*fast has .* --scratch"):
        skysift.match(draw_cluster(5000), draw_cluster(5000), tmp_path / "out", radius=1, scratch=tmp_path / "fast")
    assert [path.name for path in tmp_path.rglob("*")] == ["fast"]


def test_scratch_directory_is_left_unchanged(small_limits, tmp_path):
    (tmp_path / "existing.txt").touch()
    result = skysift.match(draw_cluster(200), draw_cluster(200), radius=1, scratch=tmp_path)
    assert_frame_equal(result.table["ra", "dec"], draw_cluster(200))
    assert [path.name for path in tmp_path.iterdir()] == ["existing.txt"]
