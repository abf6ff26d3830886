"""Several files as one table."""

import pickle

import polars as pl
import pytest
from astropy.table import Table

import skysift
from skysift.errors import SkysiftError
from skysift.tables.parquet import reader as parquet_reader
from skysift.tables.reader import open_table


def write_parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(columns).write_parquet(path)
    return path


def read_columns(source):
    return open_table(source).collect().to_dict(as_series=False)


def test_files_differ_in_type_order_case_and_format(tmp_path):
    (tmp_path / "a.csv").write_text("id,w1,flags\n,1,0\n")
    (tmp_path / "b.csv").write_text("W1,ID,flags\n2.5,1237679543503683714,0d00\n")
    write_parquet(tmp_path / "c.parquet", id=[float("nan")], w1=pl.Series([3], dtype=pl.Float32), flags=[None])
    assert read_columns(sorted(tmp_path.iterdir())) == {
        "id": [None, 1237679543503683714, None],
        "w1": [1, 2.5, 3],
        "flags": ["0", "0d00", None],
    }


def test_directory_is_read_in_natural_order_and_follows_symlinks(tmp_path):
    for n, name in enumerate(["in/p2.parquet", "in/p10.pq", "elsewhere/p.parquet", "in/_skip/p.parquet"]):
        write_parquet(tmp_path / name, n=[n])
    (tmp_path / "in/z").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "in")
    assert read_columns(tmp_path / "in") == {"n": [0, 1, 2]}
    (tmp_path / "in/gone.parquet").symlink_to(tmp_path / "nowhere")
    with pytest.raises(SkysiftError, match="broken link"):
        open_table(tmp_path / "in")


@pytest.mark.parametrize(
    ("names", "expected_rows", "skipped_names"),
    [
        (["a.csv", "b.txt", "_c.csv", ".d/e.csv"], [0], ".d, _c.csv, b.txt"),
        (["a.csv", "b.parquet", "_SUCCESS"], [1], "a.csv"),
        (["a.dat", "b.txt", "README.txt"], [0, 1], "README.txt"),
    ],
)
def test_skipped_entries_are_named_in_a_note(tmp_path, names, expected_rows, skipped_names):
    for index, name in enumerate(names):
        path = write_parquet(tmp_path / name, n=[index])
        if path.suffix != ".parquet":
            path.write_text(f"n\n{index}\n")
    table = open_table(tmp_path)
    assert table.collect()["n"].to_list() == expected_rows
    assert len(table.notes) == 1 and f"Skipped in {tmp_path}: {skipped_names}. " in table.notes[0]


def test_file_that_is_also_specified_is_not_reported_as_skipped(tmp_path):
    write_parquet(tmp_path / "a.parquet", n=[0])
    (tmp_path / "b.csv").write_text("n\n1\n")
    table = open_table([tmp_path, tmp_path / "b.csv"])
    assert (table.row_count, table.notes) == (2, ())


def test_pandas_index_in_some_parts_is_skipped(tmp_path):
    write_parquet(tmp_path / "a.parquet", n=[0], __index_level_0__=[7])
    write_parquet(tmp_path / "b.parquet", n=[1])
    assert read_columns(tmp_path) == {"n": [0, 1]}
    assert "__index_level_0__" in open_table(tmp_path).notes[0]


def test_hive_partition_values_become_columns(tmp_path):
    write_parquet(tmp_path / "field=2/kind=a%3Db/p.parquet", n=[0, 1])
    write_parquet(tmp_path / "field=__HIVE_DEFAULT_PARTITION__/kind=007/p.parquet", n=[2])
    assert read_columns(tmp_path) == {"n": [0, 1, 2], "field": [2, 2, None], "kind": ["a=b", "a=b", "007"]}


def test_files_with_different_columns_are_rejected(tmp_path):
    with pytest.raises(SkysiftError, match="only one has the column 'b'"):
        open_table([write_parquet(tmp_path / "1.parquet", a=[1]), write_parquet(tmp_path / "2.parquet", a=[1], b=[2])])


def test_units_are_merged_across_files_and_must_agree(tmp_path):
    paths = [write_parquet(tmp_path / "bare.parquet", flux=[1.0]), tmp_path / "Jy.fits", tmp_path / "mJy.fits"]
    for path in paths[1:]:
        Table({"flux": [1.0]}, units={"flux": path.stem}).write(path)
    assert open_table(paths[:2]).header.units == {"flux": "Jy"}
    with pytest.raises(SkysiftError, match=r"mJy.*Jy"):
        open_table(paths)


@pytest.mark.parametrize("row_group_size", [3, 1000])
def test_parquet_part_size_is_bounded(tmp_path, monkeypatch, row_group_size):
    monkeypatch.setattr(parquet_reader, "get_part_size", lambda columns: 10)
    path = tmp_path / "odd [1] *.parquet"
    pl.DataFrame({"*": range(100), "^a$": range(100)}).write_parquet(path, row_group_size=row_group_size)
    parts = pickle.loads(pickle.dumps(list(open_table(path).iter_indexed_parts())))
    assert sum(part.row_count for part in parts) == 100 and max(part.row_count for part in parts) <= 30
    for part in parts:
        assert part.load_columns(["^a$"]).rows() == [(n,) for n in range(part.start, part.start + part.row_count)]


def test_missing_empty_and_unfinished_paths_are_rejected(tmp_path):
    (tmp_path / "out.unfinished").mkdir()
    for name, message in [("none", "does not exist"), ("", "no table files"), ("out", "unfinished")]:
        with pytest.raises(SkysiftError, match=message):
            open_table(tmp_path / name)


@pytest.mark.real_data
def test_every_real_table_opens(data_directory):
    paths = [path for name in ("labelled", "catalogues", "hats") for path in (data_directory / name).iterdir()]
    paths += [
        *data_directory.glob("replies/gaia.*"),
        *data_directory.glob("sky/*.csv"),
        *data_directory.glob("sky/s*.fits"),
    ]
    paths += [data_directory / "replies" / name for name in ("irsa_gator.xml", "irsa_m31.xml", "skyserver.txt")]
    frames = {path.name: open_table(path).collect() for path in paths}
    expected_row_counts = {
        "sdss_wise.csv": 19_975,
        "desi_legacy.csv": 6636,
        "ps1_quasars.csv": 23_940,
        "ps1_wise_gaia_m67.fits": 1585,
        "allwise_all_columns.csv": 1371,
        "allwise_highz_quasars.tbl": 488,
        "gaia_dr2_icrf_quasars.fits": 2820,
        "ps1_cone": 939,
        "small_sky_collection": 131,
    }
    assert {name: frames[name].height for name in expected_row_counts} == expected_row_counts
    assert frames["allwise_all_columns.csv"].width == 298
    assert frames["sdss_wise.csv"]["objID"][0] == 1237679543503683714
    assert set(frames["sdss_spectra_coma.fits"]["clazz"].str.strip_chars()) == {"GALAXY", "QSO", "STAR"}
    for name in ("irsa_error.xml", "vizier_error.xml", "vizier_several_tables.xml"):
        with pytest.raises(SkysiftError, match=r"error message|84 tables with positions"):
            open_table(data_directory / "replies" / name)


def test_small_files_are_merged_into_one_part_and_validated_separately(tmp_path):
    rows = skysift.simulate("allwise", 4000).select("ra", "dec", "w1mpro", "w1sigmpro", "w2mpro", "w2sigmpro")
    for index, frame in enumerate(rows.iter_slices(100)):
        frame.write_parquet(tmp_path / f"{index}.parquet")
    assert len(list(open_table(tmp_path).iter_parts())) == 1
    assert skysift.classify(tmp_path).table.equals(skysift.classify(rows).table)
    rows.head(100).with_columns(pl.col("w1mpro") + 2.699, pl.col("w2mpro") + 3.339).write_parquet(
        tmp_path / "7.parquet"
    )
    with pytest.raises(SkysiftError, match=r"7\.parquet: in"):
        skysift.classify(tmp_path)


def test_a_large_row_group_is_read_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_reader, "MAX_GROUP_BYTES", 2000)
    monkeypatch.setattr(parquet_reader, "get_part_size", lambda column_count: 30)
    rows = pl.DataFrame({"a": range(1010)}).with_columns(
        **{"a.b": pl.col("a").cast(pl.String), "c": pl.concat_list("a")}
    )
    rows.write_parquet(tmp_path / "a.parquet", row_group_size=500)
    table = open_table(tmp_path / "a.parquet")
    parts = list(table.iter_indexed_parts())
    assert table.collect().equals(rows) and max(part.row_count for part in parts) == 30
    for part in (*reversed(parts), pickle.loads(pickle.dumps(parts[9]))):
        assert part.load_columns(["c", "a"]).equals(rows.slice(part.start, part.row_count).select("c", "a"))
    # On a cluster, the copies in one worker share a reader, so that the row group is not decoded again for each.
    first, second, other_group = (pickle.loads(pickle.dumps(parts[index])).read.func.__self__ for index in (3, 4, 20))
    assert first is second is not other_group
