"""Descriptions, UCDs, machine-readable tables and the methods paragraph."""

import hashlib
import subprocess

import astropy.table
import numpy as np
import polars as pl
import pytest

import skysift
from skysift.errors import SkysiftError
from skysift.tables.reader import open_table


@pytest.fixture
def annotated_path(holdout_rows, tmp_path):
    columns = {name: holdout_rows[name].head(60).to_numpy() for name in ("ra", "dec", "w1mpro", "w2mpro")}
    table = astropy.table.Table({"designation": [f"J {index}" for index in range(60)], **columns})
    table["w1mpro"].description, table["w1mpro"].meta, table["w1mpro"].unit = "Profile fit", {"ucd": "phot.mag"}, "mag"
    table.write(tmp_path / "input.vot", format="votable")
    return tmp_path / "input.vot"


@pytest.mark.parametrize("suffix", [".parquet", ".fits", ".vot", ".ecsv", ".tbl", "", "-hats"])
def test_annotations_survive_a_chain_of_commands(annotated_path, suffix, tmp_path):
    format = "hats" if suffix == "-hats" else None
    path = skysift.classify(annotated_path, tmp_path / f"a{suffix}", format=format).output
    path = skysift.match(path, annotated_path, tmp_path / f"b{suffix}", radius=1, format=format).output
    info = skysift.info(skysift.select(path, tmp_path / f"c{suffix}", sort_by="ra", format=format).output)
    assert info.descriptions["w1mpro"] == info.descriptions["w1mpro_right"] == "Profile fit"
    expected = ["phot.mag", "src.class", "stat.probability", "meta.code.qual"]
    assert [info.ucds[name] for name in ("w1mpro", "pred_class", "p_star", "sift_flags")] == expected


@pytest.mark.parametrize("suffix", [".vot", ".ecsv", ".tbl", ".mrt"])
def test_astropy_reads_what_is_written(annotated_path, suffix, tmp_path):
    expected = skysift.classify(annotated_path).table
    path = skysift.classify(annotated_path, tmp_path / f"a{suffix}").output
    table = astropy.table.Table.read(
        path, format={".vot": "votable", ".tbl": "ascii.ipac"}.get(suffix, f"ascii{suffix}")
    )
    assert table.colnames == expected.columns and table["w1mpro"].unit == "mag"
    for rows in (open_table(table).collect(), open_table(path).collect()):
        assert rows.cast(expected.schema).equals(expected)


@pytest.mark.services
@pytest.mark.parametrize(("first", "second"), [(".fits", ".fits"), (".fits", ".vot"), (".vot", ".fits")])
def test_the_record_survives_stilts(annotated_path, first, second, tmp_path):
    path, copy = skysift.classify(annotated_path, tmp_path / f"a{first}").output, tmp_path / f"b{second}"
    subprocess.run(["stilts", "tpipe", f"in={path}", "cmd=head 9", f"out={copy}"], check=True)
    info = skysift.info(copy)
    assert info.record == skysift.info(path).record and info.rows == 9 and info.ucds["pred_class"] == "src.class"


@pytest.mark.services
def test_stilts_reads_a_machine_readable_table(annotated_path, tmp_path):
    path = skysift.classify(annotated_path, tmp_path / "a.mrt").output
    subprocess.run(["stilts", "tcopy", "ifmt=mrt", path, tmp_path / "b.csv"], check=True)
    assert pl.read_csv(tmp_path / "b.csv")["designation"].equals(open_table(annotated_path).collect()["designation"])


def test_the_methods_name_the_model_and_cite_each_paper(annotated_path, run_cli, tmp_path):
    result = skysift.classify(annotated_path, tmp_path / "a.fits")
    paragraph, entries = run_cli("info", result.output, "--methods")[1].split("\n\n")
    assert all(text in paragraph for text in (result.model_hash, skysift.__version__, "W1", "sky priors"))
    assert "Wright et al. 2010" in paragraph and "@article{Wright2010," in entries and "Khramtsov" not in entries
    with pytest.raises(SkysiftError, match="no record"):
        skysift.info(annotated_path).format_methods()


def test_a_trained_model_describes_its_own_training(labelled, tmp_path):
    labelled.head(300).write_parquet(path := tmp_path / "mine.parquet")
    info = skysift.info(skysift.train(path, recipe="wise", redshift=False))
    text = info.format_methods()
    assert hashlib.sha256(path.read_bytes()).hexdigest() in text and "five populations" not in text
    assert info.recipe.description != skysift.info("wise").recipe.description


@pytest.mark.parametrize("suffix", [".fits", ".vot", ".tbl", ".mrt"])
def test_one_long_string_is_refused_by_name(suffix, tmp_path):
    rows = pl.DataFrame({"n": np.arange(10_000.0), "note": ["x" * 100_000, *["a"] * 9999]})
    with pytest.raises(SkysiftError, match="column 'note'"):
        skysift.select(rows, tmp_path / f"a{suffix}", where="n >= 0")
