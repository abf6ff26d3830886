"""Delimited text in the variants that archives, spreadsheets and editors write."""

import bz2
import gzip
import lzma
import pickle
from importlib.resources import files

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from skysift.errors import SkysiftError
from skysift.tables import reader
from skysift.tables.reader import open_table
from skysift.tables.text import block_cache
from skysift.tables.text import reader as text_reader

HEADER = ["name", "id", "ra", "dec", "w1mpro", "cc_flags", "class"]
ROWS = [
    ["J1", "1237679543503683714", "10.9349", "23.2473", "16.471", "0000", "QSO"],
    ["J2", "", "3.0623", "-1.0545", "null", "0d00", "STAR"],
    ["J3", "18446744073709551615", "14.4364", "-10.0953", "15.855", "0000", "GALAXY"],
]
EXPECTED_FRAME = pl.DataFrame(
    {
        "name": ["J1", "J2", "J3"],
        "id": pl.Series([1237679543503683714, None, 2**64 - 1], dtype=pl.UInt64),
        "ra": [10.9349, 3.0623, 14.4364],
        "dec": [23.2473, -1.0545, -10.0953],
        "w1mpro": [16.471, None, 15.855],
        "cc_flags": ["0000", "0d00", "0000"],
        "class": ["QSO", "STAR", "GALAXY"],
    }
)


def format_csv(separator=",", end="\n", cell=str):
    return "".join(separator.join(map(cell, row)) + end for row in [HEADER, *ROWS])


def insert_line(line):
    return format_csv().replace("J2", f"{line}\nJ2")


VARIANTS = {
    "clean": format_csv(),
    "semicolons": format_csv(";"),
    "tabs": format_csv("\t"),
    "pipes": format_csv("|"),
    "spaces": format_csv("   ", cell=lambda cell: cell or "null"),
    "crlf": format_csv(end="\r\n"),
    "bare cr": format_csv("\t", "\r"),
    "byte-order mark": "\ufeff" + format_csv(),
    "byte-order mark and quotes": "\ufeff" + format_csv(cell='"{}"'.format),
    "no final newline": format_csv().rstrip(),
    "padding": format_csv(cell=" {}  ".format),
    "space before quotes": format_csv(", ", cell='"{}"'.format),
    "decimal commas": format_csv(";").replace(".", ","),
    "quoted decimal commas": format_csv(cell=lambda cell: f'"{cell.replace(".", ",")}"' if "." in cell else cell),
    "commas and one decimal point": format_csv(";").replace(".", ",").replace("16,471", "1.6471E+01"),
    "typographic minus": format_csv().replace("-", "−"),
    "other null strings": format_csv().replace("null", "#N/A").replace("J2,", "J2,--"),
    "skyserver": "#Table1\n" + format_csv(),
    "comments": "# made on 2024-01-01, 3 rows\n#\n" + insert_line('# checked, see "notes') + "# end\n",
    "padded comment": insert_line("# checked,,,,,,"),
    "commented header": "# a query\n#" + format_csv("\t"),
    "title": "My sources\n\n" + format_csv(),
    "padded title": "My sources,,,,,,\nRows,3,,,,,\n,,,,,,\n" + format_csv(),
    "column groups": ",,position,position,WISE,WISE,\n" + format_csv(),
    "excel sep line": "sep=;\n" + format_csv(";"),
    "empty rows": insert_line(",,,,,,\n\n  \n,,") + ",,,,,,\n,,,,,,",
    "quoted empty rows": format_csv(cell='"{}"'.format) + ",".join(['""'] * 7) + "\n",
    "padded empty rows": format_csv(", ") + ", " * 5 + ",\n",
    "trailing separator": format_csv(end=",\n"),
    "units": format_csv().replace("J1", ",,deg,deg,mag,,\nJ1"),
    "vizier": format_csv("\t").replace("J1", "\t\tdeg\tdeg\tmag\t\t\n" + "\t".join(["---"] * 7) + "\nJ1"),
    "rdb": format_csv("\t").replace("J1", "S\t19N\tN\tN\tN\tS\tS\nJ1"),
    "code fence": f"```\n{format_csv()}```\n",
}


@pytest.fixture(params=["one block", "many blocks", "on disk", "no cache"])
def read_text(request, tmp_path, monkeypatch):
    """Return a function that reads text in one block, or in many that are cached in memory, on disk or not at all."""
    if request.param == "no cache":
        monkeypatch.setattr(block_cache, "_MAX_DISK_FRACTION", 0)
    if request.param in ("on disk", "no cache"):
        monkeypatch.setattr(reader, "BlockCache", lambda: block_cache.BlockCache(0))

    def read_content(content, block_bytes=40):
        if request.param != "one block":
            monkeypatch.setattr(text_reader, "_BLOCK_BYTES", block_bytes)
        path = tmp_path / "sources.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = open_table(path)
        frame = table.collect()
        assert (frame.schema, frame.height) == (table.schema, table.row_count)
        assert all(part.load_columns(table.columns[-1:]).height == part.row_count for part in table.iter_parts())
        return frame

    return read_content


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_parses_to_the_expected_frame(read_text, variant):
    assert_frame_equal(read_text(VARIANTS[variant]), EXPECTED_FRAME, check_exact=True)


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_compression_is_detected_from_content_and_members_are_concatenated(read_text, compress):
    content = format_csv().encode()
    assert_frame_equal(read_text(compress(content[:70]) + compress(content[70:])), EXPECTED_FRAME)


@pytest.mark.parametrize("null", ["---", "…", "...", "—", "–", r"\nodata", r"$\cdots$", "$-$", r"\N"])
def test_null_literals_from_papers(read_text, null):
    assert read_text(f"a,b\n{null},1.5\n2.5,{null}\n").rows() == [(None, 1.5), (2.5, None)]


@pytest.mark.parametrize("template", ["−%s", "–%s", "$-$%s", "$-%s$", "--%s", "− %s", r"\textminus%s"])
def test_minus_signs_from_papers(read_text, template):
    assert read_text(f"a,b\n{template % 1.5},{template % 7}\n$+$2.5,3\n").rows() == [(-1.5, -7), (2.5, 3)]


@pytest.mark.parametrize("signs", [["-", "-"], ["-", "+"], ["-", None]])
@pytest.mark.parametrize("name", ["DE-", "dec_sign"])
def test_sign_column_is_text(read_text, name, signs):
    frame = read_text(f"DEd,{name},w3\n" + "".join(f"5,{sign or ''},-\n" for sign in signs))
    assert frame.rows() == [(5, sign, None) for sign in signs]


def test_uncompressed_file_with_gz_suffix(tmp_path):
    (tmp_path / "a.csv.gz").write_text(format_csv())
    assert_frame_equal(open_table(tmp_path / "a.csv.gz").collect(), EXPECTED_FRAME)


@pytest.mark.parametrize("variant", ["units", "vizier"])
def test_unit_row_is_parsed(tmp_path, variant):
    (tmp_path / "a.csv").write_text(VARIANTS[variant])
    assert open_table(tmp_path / "a.csv").header.units == {"ra": "deg", "dec": "deg", "w1mpro": "mag"}


@pytest.mark.parametrize(
    ("early", "late", "dtype", "expected"),
    [
        ("1", "2.5", pl.Float64, [1.0, 2.5]),
        ("2.5", "1", pl.Float64, [2.5, 1.0]),
        ("1", "0001", pl.String, ["1", "0001"]),
        ("1", "-00", pl.String, ["1", "-00"]),
        ("1", "-0", pl.String, ["1", "-0"]),
        ("1E1207", "2E15", pl.String, ["1E1207", "2E15"]),
        ("12", "3E0102", pl.String, ["12", "3E0102"]),
        ("12", "47e3", pl.String, ["12", "47e3"]),
        ("1e5", "2e-3", pl.Float64, [1e5, 0.002]),
        ("1.5D+01", "25d-1", pl.Float64, [15.0, 2.5]),
        ("1.5", "-.25D2", pl.Float64, [1.5, -25.0]),
        ("1d00", "0d10", pl.String, ["1d00", "0d10"]),
        ("1.5", "3–4", pl.String, ["1.5", "3–4"]),
        ("-1", "0", pl.Int64, [-1, 0]),
        ("1.50", "faint", pl.String, ["1.50", "faint"]),
        ("1.5", "NA", pl.Float64, [1.5, None]),
        ("NA", "faint", pl.String, ["NA", "faint"]),
        ("", "faint", pl.String, [None, "faint"]),
        ("", "true", pl.Boolean, [None, True]),
        ("TRUE", "3", pl.String, ["TRUE", "3"]),
        ("nan", "1237679543503683714", pl.Int64, [None, 1237679543503683714]),
        ("", "1237679543503683714.0", pl.Int64, [None, 1237679543503683714]),
        ("1", str(2**64 - 1), pl.UInt64, [1, 2**64 - 1]),
        ("-1", str(2**64 - 1), pl.String, ["-1", str(2**64 - 1)]),
        ("1", str(10**24 + 1), pl.String, ["1", str(10**24 + 1)]),
        ("", "", pl.Float64, [None, None]),
    ],
)
def test_common_type_represents_early_and_late_values(read_text, early, late, dtype, expected):
    frame = read_text("row,^a$\n" + f"7,{early}\n" * 300 + f"7,{late}\n" * 300, block_bytes=500)
    assert frame.schema["^a$"] == dtype
    assert frame["^a$"].to_list() == [expected[0]] * 300 + [expected[1]] * 300


def test_column_with_100_000_leading_nulls(read_text):
    frame = read_text("ra,id\n" + "1.5,\n" * 100_000 + "2.5,1237679543503683714\n", block_bytes=50_000)
    assert frame["id"].to_list() == [None] * 100_000 + [1237679543503683714]


@pytest.mark.parametrize("block_bytes", [7, 16, 33, 100])
def test_quoted_fields_span_block_boundaries(read_text, block_bytes):
    notes = ["plain", "a,b", "two\nlines", 'say "so"', "x\n,\n#1,2\n\ny", "=1+1", "<script>"] * 5
    expected = pl.DataFrame({"n": range(len(notes)), "note": notes})
    assert_frame_equal(read_text(expected.write_csv(), block_bytes), expected)


def test_arcsecond_symbol_is_not_a_quote(read_text):
    assert read_text("n,size\n" + '1,5"\n' * 51)["size"].to_list() == ['5"'] * 51


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("ra,dec\n", {"ra": [], "dec": []}),
        ("id\n1\n2\n", {"id": [1, 2]}),
        ("name\nNGC 1275\nM 31\n", {"name": ["NGC 1275", "M 31"]}),
        ("Title,\nra,dec\n1,2\n", {"ra": [1], "dec": [2]}),
        (",ra\n0,1.5\n", {"column1": [0], "ra": [1.5]}),
        ("a,a,obs#,*\n1,2,3,4\n", {"a": [1], "a#2": [2], "obs#": [3], "*": [4]}),
        ("ref ra dec\nA,B 1.5 2\nC,D 3.5 4\n", {"ref": ["A,B", "C,D"], "ra": [1.5, 3.5], "dec": [2, 4]}),
        ("a b c\n1,5 2,5 3,5\n4,5 5,5 6,5\n", {"a": [1.5, 4.5], "b": [2.5, 5.5], "c": [3.5, 6.5]}),
        ("ra,dec\n1 2 3,4 5 6\n2 3 4,5 6 7\n", {"ra": ["1 2 3", "2 3 4"], "dec": ["4 5 6", "5 6 7"]}),
        ("kind,w1\ntotal,1\npsf,2\ntotal,5\n", {"kind": ["total", "psf", "total"], "w1": [1, 2, 5]}),
        ("kind,n,w1\npsf,a,2\nmedian,b,5\n", {"kind": ["psf", "median"], "n": ["a", "b"], "w1": [2, 5]}),
        ("RA,Dec\n1,2\n", {"RA": [1], "Dec": [2]}),
        ("band,kind\ns,d\nu,v\n", {"band": ["s", "u"], "kind": ["d", "v"]}),
        ("#a,b,c,d,e,f\nu,v,w,x,y,1\n", dict(zip("abcdef", [*map(list, "uvwxy"), [1]], strict=True))),
        ('ra,bands\n1.25,"1,2"\n', {"ra": [1.25], "bands": ["1,2"]}),
        ('name,ra\n"#1",2\n#N/A,3\n', {"name": ["#1", "#N/A"], "ra": [2, 3]}),
        ("n,a,b\nJ1,1,2\nJ2,,\nJ3,3,4\n", {"n": ["J1", "J2", "J3"], "a": [1, None, 3], "b": [2, None, 4]}),
    ],
)
def test_small_tables(read_text, content, expected):
    assert read_text(content).to_dict(as_series=False) == expected


def test_allwise_bulk_files_have_no_header(read_text):
    names = files("skysift.tables.text").joinpath("allwise_bulk_columns.txt").read_text().split()
    frame = read_text(bz2.compress(b"".join(b"J1|" + b"%d.5|" % n * 297 + b"\n" for n in range(2))))
    assert frame.columns == names and len(names) == 298
    assert frame["w1mpro"].to_list() == [0.5, 1.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (format_csv() + "Total,,28.4336,12.0975,32.326,,\n", "contains totals"),
        (format_csv() + ",,28.4336,12.0975,32.326,,\n", "contains totals"),
        (insert_line("#J9,1,2.5,3.5,4.5,0000,QSO"), "a source or a comment"),
        (insert_line("checked by eye"), "1 fields where the header has 7"),
        (format_csv() + format_csv(), "header is repeated"),
        (format_csv()[:-20], "truncated"),
        (format_csv().replace("STAR", '"STAR'), "never closed"),
        ("a;b;c\n1,5;2,25;3.306\n", "decimals or thousands"),
        ("1,2,3\n4,5,6\n", "Add a header"),
        ("", "empty"),
        (format_csv().encode("utf-16"), "not UTF-8"),
        (b"a,b\n" + b"1,x\n" * 4000 + b"2,\xe9\n", "not UTF-8"),
        ("<html><body>503</body></html>", "web page"),
        ('{"data": [1, 2]}', "JSON"),
        (",".join(f"c{n}" for n in range(5001)), "limit is 5,000"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_invalid_text_is_rejected(read_text, content, message):
    with pytest.raises(SkysiftError, match=rf"sources\.csv.*{message}"):
        read_text(content, block_bytes=60 if len(content) < 1000 else 5000)


@pytest.mark.parametrize("body", [format_csv(), "ra,dec,w1\n1.5,2,3\n2.5,3,4\n"])
def test_spreadsheet_remark_row_is_rejected(read_text, body):
    with pytest.raises(SkysiftError, match="a remark or a source"):
        read_text(body + "Source: IRSA" + "," * body.split()[0].count(",") + "\n", block_bytes=1000)


@pytest.mark.parametrize("separator", [",", "\t", "   "])
def test_arcsecond_marks_mix_with_quoted_line_breaks_and_comments(read_text, separator):
    notes = ["one", "two\nlines", "three", "x\n#y\n\nz", "five"] * 6
    sizes = [f'{index}.5"' if index % 4 else "none" for index in range(len(notes))]
    lines = [separator.join(["ra", "dec", "size", "note"])]
    for index, (size, note) in enumerate(zip(sizes, notes, strict=True)):
        lines += [separator.join([f"{index}.25", "-3.5", size, f'"{note}"' if "\n" in note else note])]
        lines += ["# checked"] * (index % 7 == 5)
    frame = read_text("\n".join(lines) + "\n")
    assert frame["note"].to_list() == notes
    assert frame["size"].to_list() == sizes


@pytest.mark.parametrize("period", [2, 4, 7])
def test_spaces_separate_fields_despite_quoted_commas_and_line_breaks(read_text, period):
    notes = [{0: "two\nlines", 1: "a, b"}.get(index % period, "plain") for index in range(30)]
    lines = [f'{index}.25  -3.5  14.5  "{note}"\n' for index, note in enumerate(notes)]
    assert read_text("ra     dec   w1    note\n" + "".join(lines))["note"].to_list() == notes


def test_parts_can_be_pickled_and_do_not_depend_on_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(text_reader, "_BLOCK_BYTES", 60)
    monkeypatch.setattr(reader, "BlockCache", lambda: block_cache.BlockCache(100))
    (tmp_path / "a.csv").write_text(format_csv())
    serial_parts, parallel_parts = (list(open_table(tmp_path / "a.csv", workers).iter_parts()) for workers in (1, 3))
    assert [part.row_count for part in serial_parts] == [part.row_count for part in parallel_parts] and len(
        serial_parts
    ) > 1
    assert_frame_equal(
        pl.concat(pickle.loads(pickle.dumps(part)).load_columns(HEADER) for part in serial_parts), EXPECTED_FRAME
    )


@pytest.mark.parametrize("name_length", [5, 600_000])
def test_rows_that_span_the_parser_chunks(tmp_path, name_length):
    names = [f"first line\n{index}" for index in range(30_000)]
    names[20_000] = "x" * name_length
    expected = pl.DataFrame({"ra": [index / 8 for index in range(len(names))], "dec": 0.5, "name": names})
    expected.write_csv(tmp_path / "rows.csv")
    assert_frame_equal(open_table(tmp_path / "rows.csv").collect(), expected)


def test_quoted_crlf_is_preserved_at_chunk_boundaries(tmp_path):
    expected = pl.DataFrame({"ra": [index / 8 for index in range(60_000)], "dec": 0.5, "name": "plain"})
    expected = expected.with_columns(
        name=pl.when(pl.col("ra") < 400).then("name").otherwise(pl.lit("a\r\n" * 21 + "a"))
    )
    expected.write_csv(tmp_path / "rows.csv")
    assert_frame_equal(open_table(tmp_path / "rows.csv").collect(), expected)


def test_a_long_cell_in_the_first_row(tmp_path):
    expected = pl.DataFrame({"ra": [1.5, 2.5], "dec": 0.5, "name": ["x" * 200_000, "y"]})
    expected.write_csv(tmp_path / "rows.csv")
    assert_frame_equal(open_table(tmp_path / "rows.csv").collect(), expected)


@pytest.mark.parametrize("notes", [['"ok', "ok", 'off 5"'], ['"ok', '"ok"', '"ok"']])
def test_rows_between_an_open_quote_and_a_later_quote_are_rejected(tmp_path, notes):
    lines = [f"{index}.5,{note},-{index}.25" for index, note in enumerate(["ok"] * 200 + notes + ["ok"])]
    (tmp_path / "rows.csv").write_text("\n".join(["ra,note,dec", *lines]))
    with pytest.raises(SkysiftError, match="is not closed in its line"):
        open_table(tmp_path / "rows.csv")
