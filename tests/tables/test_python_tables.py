"""Indexes, units and metadata of pandas, Arrow and Astropy tables, and process-wide state."""

import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.table import Table

import skysift
from skysift.tables.parquet import reader as parquet_reader
from skysift.tables.reader import open_table

POSITIONS = {"ra": [10.0, 20.0, 30.0], "dec": [1.0, 2.0, 3.0]}


def build_radian_table():
    return Table({name: np.radians(values) for name, values in POSITIONS.items()}, units=["rad", "rad"])


def test_named_range_index_in_parquet_is_a_column(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_reader, "get_part_size", lambda column_count: 1)
    frame = pd.DataFrame(POSITIONS, index=pd.RangeIndex(90, 0, -30, name="number"))
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=1)
    table = open_table(tmp_path / "a.parquet")
    assert table.columns == ["number", "ra", "dec"] and table.collect(["number"])["number"].to_list() == [90, 60, 30]


def test_ecsv_null_is_null_only_in_numeric_columns(tmp_path):
    header = "# %ECSV 1.0\n# ---\n# datatype:\n# - {name: a, datatype: string}\n# - {name: b, datatype: int16}\n"
    (tmp_path / "a.ecsv").write_text(header + "# - {name: c, datatype: bool}\na b c\nnull null null\nx 0 True\n")
    assert open_table(tmp_path / "a.ecsv").collect().rows() == [("null", None, None), ("x", 0, True)]


@pytest.mark.parametrize("name", [None, "key", "sep_arcsec", "ra"])
def test_match_and_label_preserve_the_pandas_index(name):
    frame = pd.DataFrame(POSITIONS, index=pd.Index([7, 5, 9], name=name))
    spectra = pd.DataFrame({"ra": [30.0, 20.0], "dec": [3.0, 2.0], "class": "QSO", "z": 1.0, "zwarning": 0})
    matched = skysift.match(frame, spectra, radius=1).table
    labelled = skysift.label(frame, spectra, survey="sdss").table
    assert matched.index.equals(frame.index[1:]) and labelled.index.equals(frame.index[1:])
    assert list(labelled) == ["ra", "dec", "class", "spec_z", "spec_sep_arcsec"]
    assert matched["sep_arcsec"].tolist() == [0, 0]


def test_replaced_astropy_column_has_no_stale_unit():
    table = skysift.match(build_radian_table(), pa.table(POSITIONS), radius=1).table
    table["ra"] = np.array(POSITIONS["ra"])
    assert skysift.match(table, pa.table(POSITIONS), radius=1).pairs == 3


def test_replaced_arrow_column_has_no_stale_unit(tmp_path):
    skysift.match(build_radian_table(), pa.table(POSITIONS), tmp_path / "a.parquet", radius=1)
    stored = pq.read_table(tmp_path / "a.parquet")
    for table in (stored, skysift.match(stored, pa.table(POSITIONS), radius=1).table):
        assert skysift.match(table.set_column(0, "ra", [POSITIONS["ra"]]), pa.table(POSITIONS), radius=1).pairs == 3


def test_pandas_result_has_default_units():
    result = skysift.match(pd.DataFrame(POSITIONS), build_radian_table(), radius=1).table
    assert result["ra_right"].tolist() == pytest.approx(POSITIONS["ra"])


def test_astropy_metadata_is_preserved():
    table = Table(POSITIONS, meta={"observer": "Leavitt"})
    table["ra"].description, table["ra"].format, table["ra"].meta = "Right ascension", ".3f", {"ucd": "pos.eq.ra"}
    result = skysift.match(table, table, radius=1).table
    assert result.meta["observer"] == "Leavitt" and result["ra"].meta == {"ucd": "pos.eq.ra"}
    assert (result["ra"].description, result["ra"].format) == ("Right ascension", ".3f")


def test_arrow_metadata_is_preserved():
    schema = pa.schema([pa.field("ra", pa.float64(), metadata={"ucd": "pos"}), ("dec", pa.float64())], {"run": "4"})
    result = skysift.match(pa.table(POSITIONS, schema), pa.table(POSITIONS), radius=1).table
    assert result.schema.metadata[b"run"] == b"4" and result.schema.field("ra").metadata == {b"ucd": b"pos"}


def test_concurrent_reads_do_not_leak_a_warning_filter(tmp_path):
    for index in range(30):
        build_radian_table().write(tmp_path / f"{index}.ecsv")
    open_table(tmp_path / "0.ecsv")
    filters = list(warnings.filters)
    assert open_table(tmp_path, workers=4).row_count == 90
    assert warnings.filters == filters


@pytest.mark.skipif(sys.platform != "linux", reason="thread names are read from /proc")
def test_fork_fails_only_after_polars_started_threads(tmp_path):
    script = """
import multiprocessing
from skysift import SkysiftError, match

def count_pairs():
    try:
        return match("a.csv", "a.csv", radius=1).pairs
    except SkysiftError as error:
        return str(error)

def run_forked():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(count_pairs).get(timeout=120)

assert run_forked() == count_pairs() == 3
assert "spawn" in run_forked()
"""
    pd.DataFrame(POSITIONS).to_csv(tmp_path / "a.csv", index=False)
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
