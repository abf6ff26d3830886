"""Written tables are read back unchanged, by skysift and by other readers."""

import datetime
import decimal
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import astropy.table
import astropy.units as u
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import ascii
from hypothesis import example, given, settings
from hypothesis import strategies as st

from skysift.counts import Counts
from skysift.errors import SkysiftError
from skysift.execution.output import open_output
from skysift.execution.pool import Pool
from skysift.tables.in_memory import convert_to_input_type
from skysift.tables.metadata import TableMetadata, parse_metadata
from skysift.tables.reader import open_table
from skysift.tables.table import Header
from skysift.tables.writer import resolve_table_destination

TEXT_SUFFIXES = [".csv", ".tsv", ".csv.gz", ".tsv.gz"]
SUFFIXES = [".parquet", "", ".fits", ".vot", ".ecsv", ".tbl", *TEXT_SUFFIXES]
TABLES_BY_TYPE = {
    "Table": astropy.table.Table({"a": [1]}),
    "QTable": astropy.table.QTable({"a": [1]}),
    "pandas": pd.DataFrame({"a": [1]}),
    "arrow": pa.table({"a": [1]}),
    "polars": pl.DataFrame({"a": [1]}),
}
METADATA = parse_metadata({"study": 'it\'s "ours" & <µ>\\ = / ' * 6, "other": [0.25, 0.75]})
UNITS = {"double": "mas / yr", "single": "mag"}


def make_integer_strategy(dtype):
    limits = np.iinfo(dtype)
    return st.integers(limits.min, limits.max) | st.sampled_from([limits.min, limits.max])


# Padding, and strings that parse as a number or null, are documented as lossy and are not generated.
STRINGS = st.tuples(st.sampled_from("x#=\"'\\|<é"), st.text("ab1 ,;\t\"'#|\\<&µ星🔭", max_size=6)).map(
    lambda pair: "".join(pair).strip()
)
COLUMNS = {
    "word": (pl.String, STRINGS),
    "id": (pl.Int64, make_integer_strategy("i8")),
    "big_id": (pl.UInt64, make_integer_strategy("u8")),
    "small": (pl.Int16, make_integer_strategy("i2")),
    "tiny": (pl.Int8, make_integer_strategy("i1")),
    "flags": (pl.UInt8, make_integer_strategy("u1")),
    "double": (pl.Float64, st.floats(allow_nan=False)),
    "single": (pl.Float32, st.floats(allow_nan=False, width=32)),
    "yes": (pl.Boolean, st.booleans()),
    "cc_flags": (pl.String, st.sampled_from(["0000", "0d00", "00H0"])),
}


@st.composite
def draw_frame(draw):
    row_count = draw(st.integers(0, 7))
    names = draw(st.lists(st.sampled_from(list(COLUMNS)), min_size=1, unique=True))
    cells = {name: st.lists(st.none() | COLUMNS[name][1], min_size=row_count, max_size=row_count) for name in names}
    return pl.DataFrame([pl.Series(name, draw(cells[name]), COLUMNS[name][0]) for name in names])


def write_table(frame, path, units=None, metadata=None):
    """Write `frame` in parts of two rows."""
    header = Header(frame.schema, units or {}, metadata or TableMetadata())
    parts = [FramePart(frame.slice(start, 2)) for start in range(0, max(frame.height, 1), 2)]
    with open_output(resolve_table_destination(path, False), Pool(1), str, header) as output:
        output.write_parts(lambda part: (part.frame, Counts()), parts, "Writing", frame.height, Counts)
    return path


class FramePart:
    def __init__(self, frame):
        self.frame, self.row_count = frame, frame.height


def assert_same_values(actual, frame):
    assert actual.columns == frame.columns
    for column, original in zip(actual, frame, strict=True):
        # A type that the format does not support is stored as a wider type or as a string.
        if original.dtype.is_integer():
            assert not column.dtype.is_float() or column.null_count() == len(column)
            values = [None if value is None else int(value) for value in column]
        elif original.dtype == pl.Boolean:
            values = [None if value is None else str(value).lower() == "true" for value in column]
        else:
            values = column.cast(original.dtype).to_list()
        assert values == original.to_list()


def assert_same_units(actual, frame):
    assert {name: u.Unit(unit) for name, unit in actual.items()} == {
        name: u.Unit(unit) for name, unit in UNITS.items() if name in frame.columns
    }


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=25)
@given(frame=draw_frame())
@example(frame=pl.DataFrame({"word": ["#1", "x🔭1", '"', "\\a", "|"], "id": [1, None, None, 3, 4]}))
@example(frame=pl.DataFrame({"id": [1, 2, None], "word": ["a", "b", '"']}))
def test_file_round_trip(suffix, frame):
    with tempfile.TemporaryDirectory() as directory:
        table = open_table(write_table(frame, Path(directory, "out" + suffix), UNITS, METADATA))
        assert_same_values(table.collect(), frame)
    if suffix not in TEXT_SUFFIXES:
        assert table.header.metadata == METADATA
        assert_same_units(table.header.units, frame)
    if suffix in (".parquet", "", ".ecsv"):
        assert table.schema == frame.schema


@pytest.mark.parametrize("table_type", TABLES_BY_TYPE)
@settings(max_examples=20)
@given(frame=draw_frame())
def test_in_memory_round_trip(table_type, frame):
    result = convert_to_input_type(frame, Header(frame.schema, UNITS, METADATA), TABLES_BY_TYPE[table_type])
    assert type(result) is type(TABLES_BY_TYPE[table_type])
    table = open_table(result)
    assert_same_values(table.collect(), frame)
    if table_type != "polars":
        assert table.header.metadata == METADATA
        assert_same_units(table.header.units, frame)


@settings(max_examples=25)
@given(frame=draw_frame(), suffixes=st.lists(st.sampled_from(SUFFIXES), min_size=3, max_size=3))
def test_chained_format_conversions(frame, suffixes):
    actual = frame
    with tempfile.TemporaryDirectory() as directory:
        for index, suffix in enumerate(suffixes):
            actual = open_table(write_table(actual, Path(directory, f"out{index}{suffix}"))).collect()
    assert_same_values(actual, frame)


@pytest.mark.parametrize("suffix", [suffix for suffix in SUFFIXES if suffix != ".tbl"])
@pytest.mark.parametrize("first_name", ["#n", "<b>", "|x", "a;b", "two words", "^a$", "*"])
def test_special_column_names_and_line_breaks(tmp_path, suffix, first_name):
    strings = ["one\ntwo", None, "#3" if suffix == ".ecsv" else "x\n\n# y"]
    frame = pl.DataFrame(
        {first_name: strings, "^b$": [1, None, 3], "µ.A": [0.5, None, 1.5], "µ.a": [True, False, None]}
    )
    assert_same_values(open_table(write_table(frame, tmp_path / f"out{suffix}")).collect(), frame)


@pytest.mark.parametrize(
    ("suffix", "columns"), [(".tbl", {"a|b": [1]}), (".tbl", {"a": ["x\ny"]}), (".ecsv", {"a": ["x\n# y"]})]
)
def test_unsupported_column_is_rejected(tmp_path, suffix, columns):
    with pytest.raises(SkysiftError, match="cannot store"):
        write_table(pl.DataFrame(columns), tmp_path / f"out{suffix}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", SUFFIXES[2:])
def test_parquet_only_types_are_converted(tmp_path, suffix):
    frame = pl.DataFrame(
        {
            "when": [datetime.datetime(2020, 1, 2, 3, 4, 5), None, None],
            "list": [[1, 2], None, []],
            "number": [decimal.Decimal(10**22 + 1), None, None],
            "label": pl.Series(["star", None, "quasar"], dtype=pl.Enum(["star", "quasar"])),
            "kind": pl.Series(["a", None, "b"], dtype=pl.Categorical),
            "nothing": [None] * 3,
            "vector": pl.Series([[1, 2], None, [3, None]], dtype=pl.Array(pl.Int32, 2)),
        }
    )
    actual = open_table(write_table(frame, tmp_path / f"out{suffix}")).collect().to_dict(as_series=False)
    assert datetime.datetime.fromisoformat(actual["when"][0]) == frame["when"][0]
    assert actual["list"] == ["[1, 2]", None, "[]"]
    assert actual["number"] == [str(10**22 + 1), None, None]
    assert all(actual[name] == frame[name].to_list() for name in ("label", "kind", "nothing"))
    is_stored_as_string = suffix in (".tbl", ".vot", *TEXT_SUFFIXES)
    assert actual["vector"] == (
        ["[1, 2]", None, "[3, null]"] if is_stored_as_string else [[1, 2], [None, None], [3, None]]
    )


@pytest.mark.parametrize("suffix", [".parquet", ".fits", ".vot", ".ecsv", ".tbl"])
@pytest.mark.parametrize("unit", ["mag(AB)", "nanomaggy", "log(cm.s**-2)", "µJy", "1/nanomaggy^2", "h:m:s"])
def test_nonstandard_units_are_preserved(tmp_path, suffix, unit):
    path = write_table(pl.DataFrame({"a": [1.5]}), tmp_path / f"out{suffix}", {"a": unit})
    assert u.Unit(open_table(path).header.units["a"], parse_strict="silent") == u.Unit(unit, parse_strict="silent")


SAMPLE = pl.DataFrame(
    {
        "id": [1237679543503683714, None, -5],
        "big_id": pl.Series([2**64 - 1, 2**63 + 1, 7], dtype=pl.UInt64),
        "double": [0.1, None, 1e-300],
        "word": ["a, b", "quasar", None],
    }
)


@pytest.mark.parametrize("suffix", [".fits", ".vot", ".ecsv", ".tbl", ".csv"])
def test_astropy_reads_written_files(tmp_path, suffix):
    path = write_table(SAMPLE, tmp_path / f"out{suffix}", UNITS, METADATA)
    if suffix == ".csv":
        table = ascii.read(path, format="csv", converters={"big_id": str})
    else:
        table = astropy.table.Table.read(path, **({"format": "ipac"} if suffix == ".tbl" else {}))
        assert table["double"].unit == u.mas / u.yr
    assert table["id"].tolist() == SAMPLE["id"].to_list()
    assert list(map(int, table["big_id"])) == SAMPLE["big_id"].to_list()
    assert table["double"].tolist() == SAMPLE["double"].to_list()
    assert [value or None for value in table["word"].tolist()] == SAMPLE["word"].to_list()


def test_astropy_and_pyarrow_read_the_parquet_metadata(tmp_path):
    frame = pl.DataFrame({"word": ["a", None, "b", "c", "a much longer word"]})
    path = write_table(frame, tmp_path / "out.parquet", metadata=METADATA)
    assert astropy.table.Table.read(path)["word"][-1] == "a much longer word"
    assert open_table(pq.read_table(path)).header.metadata == METADATA


def test_parquet_preserves_every_type(tmp_path):
    frame = pl.DataFrame(
        {
            "label": pl.Series(["star"], dtype=pl.Enum(["quasar", "star"])),
            "vector": pl.Series([[1, 2]], dtype=pl.Array(pl.Int32, 2)),
            "nested": [{"when": datetime.date(2020, 1, 2), "list": [1.5]}],
        }
    )
    actual = open_table(write_table(frame, tmp_path / "out.parquet")).collect()
    assert actual.schema == frame.schema and actual.equals(frame)
    with pytest.raises(SkysiftError, match="128-bit"):
        write_table(pl.Series("id", [2**100], pl.Int128).to_frame(), tmp_path / "wide.parquet")


def test_output_is_compatible_with_topcat(tmp_path):
    frame = pl.DataFrame({"id": [1, 2], "a": [None, 1.5], "yes": [True, None]})
    assert 'datatype="boolean"' in write_table(frame, tmp_path / "out.vot").read_text()
    assert write_table(frame, tmp_path / "out.csv").read_text() == "id,a,yes\n1,,true\n2,1.5,\n"


@pytest.mark.parametrize("suffix", [".parquet", ""])
def test_pyarrow_reads_written_parquet(tmp_path, suffix):
    assert pq.read_table(write_table(SAMPLE, tmp_path / f"out{suffix}")).to_pylist() == SAMPLE.to_dicts()


@pytest.mark.parametrize("format", ["parquet", "fits", "votable", "ascii.ecsv", "ascii.ipac"])
def test_astropy_files_are_read_regardless_of_suffix(tmp_path, format):
    table = astropy.table.Table({"id": [1237679543503683714, 2], "w1": [0.0, 2.5]}, masked=True)
    table["w1"].unit, table["w1"].mask, table["id"].mask = "mag", [True, False], [False, True]
    table.write(tmp_path / "table.dat", format=format)
    actual = open_table(tmp_path / "table.dat")
    assert actual.collect().to_dict(as_series=False) == {"id": [1237679543503683714, None], "w1": [None, 2.5]}
    assert actual.header.units == {"w1": "mag"}


def test_astropy_mixin_columns_are_converted():
    table = astropy.table.QTable({"at": SkyCoord([10], [20], unit="deg"), "flux": np.array([2], ">f4") * u.Jy})
    actual = open_table(table)
    assert actual.collect().rows(named=True) == [{"at.ra": 10, "at.dec": 20, "flux": 2}]
    assert actual.header.units == {"at.ra": "deg", "at.dec": "deg", "flux": "Jy"}


def test_pandas_objects_and_index():
    frame = pd.DataFrame({"id": [2**64 - 1, None], 7: ["a", 1]}, dtype=object).assign(w1=[math.nan, 1.5])
    frame.index = pd.Index([5, 3], name="row")
    actual = open_table(frame).collect()
    assert actual.rows() == [(5, str(2**64 - 1), "a", None), (3, None, "1", 1.5)]
    restored = convert_to_input_type(actual, Header(actual.schema), frame, same_rows=True)
    assert restored.index.equals(frame.index) and list(restored) == ["id", "7", "w1"]


@pytest.mark.parametrize("source", [7, [pl.DataFrame({"a": [1]})], [], pl.DataFrame(), pd.Series([1])])
def test_non_table_input_is_rejected(source):
    with pytest.raises(SkysiftError, match="table"):
        open_table(source)


def test_streamed_formats_avoid_slow_imports(tmp_path):
    script = """
import sys
from skysift.tables.reader import open_table
from skysift.tables.writer import resolve_table_destination, write_file
table = open_table("in.csv")
for name in ("a.fits", "b.parquet", "c.csv.gz"):
    write_file(resolve_table_destination(name, False), table.header, [table.collect()])
    table = open_table(name)
assert table.collect().height == 3
assert not {"pandas", "astropy.table"} & set(sys.modules)
"""
    SAMPLE.write_csv(tmp_path / "in.csv")
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@settings(max_examples=40)
@given(frame=draw_frame().filter(len))
def test_mrt_round_trip(frame):
    frame = frame.drop("yes", strict=False).with_row_index("row")
    frame = frame.with_columns(pl.col(pl.String).str.replace_all(r"[^ -~]", "x"))
    frame = frame.with_columns(pl.col(pl.Float32, pl.Float64).replace([np.inf, -np.inf], None))
    with tempfile.TemporaryDirectory() as directory:
        assert_same_values(open_table(write_table(frame, Path(directory, "out.mrt"))).collect(), frame)
