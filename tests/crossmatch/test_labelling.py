"""`label`: each survey's rules, the recipes' cuts, repeats and conflicts."""

import json

import numpy as np
import polars as pl
import pytest
from astropy.coordinates import SkyCoord

import skysift
from skysift.config.spectroscopic_survey import list_spectroscopic_surveys
from skysift.errors import SkysiftError
from skysift.tables.reader import open_table

SOURCES = pl.DataFrame({"id": np.arange(20), "ra": np.arange(20.0), "dec": 1.0})
S, G, Q = "star", "galaxy", "quasar"


def make_spectra(header, rows):
    """Row i lies on source i. The first two names in `header` are RA and Dec."""
    rows = [(float(index), 1.0, *row) for index, row in enumerate(rows)]
    return pl.DataFrame(rows, header.split(), orient="row", strict=False)


def get_classes(result, row_count):
    class_by_id = dict(result.table["id", "class"].rows())
    return [class_by_id.get(index) for index in range(row_count)]


# Each row ends with the expected class.
FLAGS = [(0.0, 4, S), (0.7, 3, G), (0.7, 24, G), (2.0, 13, Q), (2.0, 214, Q), (0.7, 2, None), (0.7, 9, None)]
FLAGS += [(2.0, 12, None), (0.0, 0, None), (0.0, 1, None), (0.7, -6, None), (None, 4, None), (-99.0, 4, None)]
DECIMAL_FLAGS = [(z, flag + 0.5, label) for z, flag, label in FLAGS]
DEEP2 = [(0.0, -1, "GALAXY", S), (1.0, 4, "STAR", G), (1.0, 3, "AGN ", Q), (1.0, 2, "GALAXY", None)]
DEEP2 += [(0.0, -2, "STAR", None)]
GAMA = [(-0.0005, 4, S), (0.0019, 3, S), (0.0021, 3, G), (0.3, 5, G), (0.3, 2, None), (-9.0, 4, None)]
NAMED_CLASSES = [("STAR ", 0.0, 0, S), ("galaxy", 0.1, 0, G), ("  QSO", 2.0, 0, Q), ("QSO", 2.0, 4, None)]
NAMED_CLASSES += [("", 0.0, 0, None), ("STAR", 0.0, None, None)]
LAMOST = [("STAR", 1.0, 9.0, S), ("GALAXY", 9.0, -9999.0, G), ("QSO", 5.0, 5.0, Q), ("Unknown", 9.0, 9.0, None)]
LAMOST += [("STAR", 2.0, 4.0, None), ("STAR", -9999.0, -9999.0, None)]
PRIMUS = [(0.0, -1, "STAR  ", S), (0.5, 4, "GALAXY", G), (1.0, 3, "AGN   ", Q), (0.5, 2, "GALAXY", None)]
PRIMUS += [(0.0, -1, "GALAXY", None)]
DESI = [("STAR", "TGT", True, S), ("GALAXY", "SKY", True, None), ("QSO", "TGT", False, None)]
CASES = [
    ("sdss", "ra dec class z zWarning", NAMED_CLASSES),
    ("sdss", "ra dec class zWarning", [("STAR", 16, S), ("QSO", 16, Q), ("QSO", 20, None), ("GALAXY", 0, G)]),
    ("sdss", "PLUG_RA PLUG_DEC CLASS SPECPRIMARY", [("STAR", 1, S), ("STAR", 0, None)]),
    ("sdss", "RA_ICRS DE_ICRS class spCl zsp f_zsp", [(6, *row) for row in NAMED_CLASSES]),
    ("desi", "TARGET_RA TARGET_DEC SPECTYPE Z ZWARN", NAMED_CLASSES),
    ("desi", "RAICRS DEICRS OType z ZWARN", NAMED_CLASSES),
    ("desi", "TARGET_RA TARGET_DEC SPECTYPE SPECTYPE_BEST Z_BEST ZWARN_BEST", [("QSO", *r) for r in NAMED_CLASSES]),
    ("desi", "mean_fiber_ra mean_fiber_dec spectype objtype zcat_primary", DESI),
    ("lamost", "objra objdec class snrg snri", LAMOST),
    ("lamost", "RAJ2000 DEJ2000 Class snrg snri", LAMOST),
    ("gama", "RA DEC Z NQ", GAMA),
    ("gama", "RAJ2000 DEJ2000 z q_z IsBest", [(0.1, 4, 1, G), (0.1, 4, 0, None)]),
    ("deep2", "RA DEC Z ZBEST ZQUALITY CLASS", [(5.0, *row) for row in DEEP2]),
    ("deep2", "RAJ2000 DEJ2000 z q_z", [(0.0, -1, S), (1.0, 3, G), (1.0, 1, None)]),
    ("deimos", "Ra Dec zspec Qf", FLAGS),
    ("deimos", "RAJ2000 DEJ2000 zsp Qf Remarks", [(0.7, 4, "near a star", G)]),
    ("primus", "RA DEC Z ZQUALITY CLASS", PRIMUS),
    ("vipers", "alpha delta zspec zflg", DECIMAL_FLAGS),
    ("vipers", "RAJ2000 DEJ2000 zsp zflg classFlag", [(0.7, 4.5, -1, G)]),
    ("zcosmos", "RAJ2000 DEJ2000 REDSHIFT CC", DECIMAL_FLAGS),
    ("zcosmos", "RAJ2000 DEJ2000 z CClass", DECIMAL_FLAGS),
]


@pytest.mark.parametrize(("survey", "header", "rows"), CASES, ids=[case[1] for case in CASES])
def test_each_surveys_rules(survey, header, rows):
    result = skysift.label(SOURCES, make_spectra(header, [row[:-1] for row in rows]), survey=survey)
    assert get_classes(result, len(rows)) == [row[-1] for row in rows]
    assert sum(result.removed.values()) == len(rows) - result.rows


def test_every_survey_has_a_case():
    assert {case[0] for case in CASES} == set(list_spectroscopic_surveys())


@pytest.mark.parametrize(
    ("target", "galaxy", "other"), [("BOSS_TARGET1", 2**62 + 2, 2**40), ("SOURCETYPE", "LRG", "QSO")]
)
def test_boss_galaxy_targets_use_the_noqso_fit(target, galaxy, other):
    rows = [
        ("QSO", 3.0, 4, "GALAXY", 0.5, 0, galaxy),
        ("QSO", 3.0, 0, "GALAXY", 0.5, 4, other),
        ("GALAXY", 0.125, 0, "      ", 0.0, 0, galaxy),
        ("QSO", 3.0, 0, "GALAXY", 0.5, 4, galaxy),
    ]
    header = f"PLUG_RA PLUG_DEC CLASS Z ZWARNING CLASS_NOQSO Z_NOQSO ZWARNING_NOQSO {target}"
    labelled = skysift.label(SOURCES, make_spectra(header, rows), survey="sdss").table
    assert labelled["id", "class", "spec_z"].rows() == [(0, G, 0.5), (1, Q, 3.0), (2, G, 0.125)]


@pytest.mark.parametrize(
    ("header", "row", "redshift"),
    [
        ("z", "0.5", 0.5),
        ("u,g,r,i,z", "19,19,19,19,19", None),
        ("g,r,i,z", "19,19,19,19", None),
        ("u,g,r,i,z", "19,19,19,19,0.5", 0.5),
        ("u,g,r,i,z,redshift", "19,19,19,19,19,0.5", 0.5),
        ("z,redshift", "0.25,0.5", 0.5),
        ("u,g,r,i,z,z", "19,19,19,19,19,0.5", 0.5),
    ],
)
def test_z_as_a_band_or_a_redshift(tmp_path, header, row, redshift):
    (tmp_path / "list.csv").write_text(f"ra,dec,class,{header}\n0,1,GALAXY,{row}\n")
    assert skysift.label(SOURCES, tmp_path / "list.csv", survey="sdss").table["spec_z"].to_list() == [redshift]


def test_user_defined_survey(tmp_path):
    (tmp_path / "custom.toml").write_text("""
        title = "Custom"
        positions = [["x", "y"]]
        columns.velocity = { names = ["cz"], missing = [-1] }
        definitions.redshift = "velocity / 300000"
        cuts.grade = "grade in ('A', 'B')"
        cuts.seeing = { keep = "seeing < 2", optional = true }
        classes = { star = "abs(velocity) < 600", galaxy = "velocity >= 600" }
    """)
    spectra = make_spectra("x y CZ Grade", [(20, "A"), (150_000, "B"), (150_000, "C"), (-1, "A")])
    result = skysift.label(SOURCES, spectra, survey=tmp_path / "custom.toml")
    assert get_classes(result, 4) == [S, G, None, None] and result.table["spec_z"][1] == 0.5
    assert (result.removed, result.skipped_cuts) == ({"no position": 0, "grade": 1, "no class": 1}, ["seeing"])


def test_the_kurcz_cuts_on_redshift_errors():
    rows = [("STAR", 0.0, 9e-4), ("STAR", 0.0, 2e-3), ("GALAXY", 0.1, 9e-4), ("GALAXY", 0.1, 2e-3)]
    rows += [("GALAXY", 0.005, 9e-4), ("QSO", 2.0, 9e-3), ("QSO", 2.0, 0.02)]
    spectra = make_spectra("ra dec class z zErr", rows)
    result = skysift.label(SOURCES, spectra, survey="sdss", recipe="kurcz2016")
    assert get_classes(result, 7) == [S, None, G, None, None, Q, None]
    assert (result.removed["redshift_error"], result.removed["relative_error"]) == (3, 1)
    without_errors = skysift.label(SOURCES, spectra.drop("zErr"), survey="sdss", recipe="kurcz2016")
    assert without_errors.rows == 7 and {"redshift_error", "relative_error"} < set(without_errors.skipped_cuts)


@pytest.mark.parametrize("types", [[3, 6, None, 3], ["GALAXY", "STAR", None, "GALAXY"]])
@pytest.mark.parametrize("side", ["spectra", "photometry", "neither"])
def test_the_news_cut_on_extended_stars(side, types):
    tables = {"photometry": SOURCES[:4], "spectra": make_spectra("ra dec class", [["STAR"]] * 3 + [["GALAXY"]])}
    if side in tables:
        tables[side] = tables[side].with_columns(type=pl.Series(types))
    result = skysift.label(**tables, survey="sdss", recipe="news2020")
    assert get_classes(result, 4) == [None if side in tables else S, S, S, G]
    assert result.removed.get("extended_star") == (1 if side in tables else None)
    assert ("extended_star" in result.skipped_cuts, result.repeat_spectra) == (side not in tables, 0)


@pytest.mark.parametrize("workers", [1, 3])
def test_repeats_and_conflicts_against_astropy(small_limits, workers):
    rng = np.random.default_rng(workers)
    a, b = rng.uniform(0, 40 / 3600, (2, 2, 400))
    classes = rng.choice([S, G], 400, p=[0.8, 0.2])
    sources = pl.DataFrame({"id": np.arange(400), "ra": a[0], "dec": a[1], "Class": "old"})
    spectra = pl.DataFrame({"ra": b[0], "dec": b[1], "class": classes, "z": np.arange(400) / 1024})
    result = skysift.label(sources, spectra, survey="sdss", workers=workers)

    nearest, separations, _ = SkyCoord(*b, unit="deg").match_to_catalog_sky(SkyCoord(*a, unit="deg"))
    spectra_by_source = {}
    for row in np.argsort(separations.arcsec)[: (separations.arcsec <= 1).sum()]:
        spectra_by_source.setdefault(int(nearest[row]), []).append(row)
    conflicts = sorted(source + 1 for source, rows in spectra_by_source.items() if len(set(classes[rows])) > 1)
    expected = [
        (s, classes[rows[0]], rows[0] / 1024) for s, rows in sorted(spectra_by_source.items()) if s + 1 not in conflicts
    ]
    assert result.table["id", "class", "spec_z"].rows() == expected
    assert (result.conflicts, result.conflicting_rows) == (len(conflicts), conflicts[:20]) != (0, [])
    assert result.repeat_spectra == sum(len(rows) - 1 for rows in spectra_by_source.values())
    assert result.unmatched_spectra == (separations.arcsec > 1).sum()
    assert set(result.table["Class_previous"]) == {"old"}


def test_no_source_near_any_spectrum_gives_an_empty_table_and_a_note():
    result = skysift.label(SOURCES[5:], make_spectra("ra dec class", [["STAR"]]), survey="sdss", recipe="news2020")
    assert result.table.shape == (0, 6) and "No spectrum lies within 1″" in result.notes[0]


@pytest.mark.parametrize(
    ("survey", "content", "message"),
    [
        ("sdds", "ra,dec,class\n0,1,STAR", "Did you mean 'sdss'"),
        ("sdss", "ra,dec,class,zWarning\n0,1,STAR,4", "list.csv has no usable SDSS spectra (zwarning: 1)"),
        ("sdss", "ra,dec,class\n0,1,NEBULA\n,,STAR", "(no position: 1, no class: 1)"),
        ("sdss", "ra,dec,class", "it has no rows"),
        ("sdss", "x,y,class\n0,1,STAR", "--spectra-column ra=NAME"),
        ("sdss", "ra,dec,class,z,z\n0,1,STAR,0.1,0.2", "'redshift' could be the column 'z' or 'z#2'"),
        ("desi", "ra,dec,class\n0,1,STAR", "has no column 'spectype'"),
        ("gama", "ra,dec,z\n0,1,0.1", "--spectra-column nq=NAME"),
        ("vipers", "ra,dec,zflg\n0,1,4.5", "has no column 'redshift'"),
        ("typo.toml", "ra,dec,class\n0,1,STAR", "the key `clases` is unknown"),
    ],
)
def test_bad_input_gives_one_message_and_no_output(run_cli, tmp_path, monkeypatch, survey, content, message):
    monkeypatch.chdir(tmp_path)
    SOURCES.write_csv("sources.csv")
    (tmp_path / "list.csv").write_text(content + "\n")
    (tmp_path / "typo.toml").write_text('title = "Custom"\nclases.star = "true"')
    exit_code, stdout, stderr = run_cli("label", "sources.csv", "list.csv", "--survey", survey, "-o", "out")
    assert (exit_code, stdout, len(list(tmp_path.iterdir()))) == (2, "", 3)
    assert message in " ".join(stderr.split())


def test_the_command_prints_cuts_and_conflicts(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SOURCES.write_csv("sources.csv")
    (tmp_path / "list.csv").write_text("ra,dec,kind,class\n0,1,STAR,a\n0,1,QSO,a\n1,1,QSO,a\n")
    command = "label sources.csv list.csv --survey SDSS --spectra-column class=kind -o out.csv --overwrite"
    stdout = run_cli(*command.split())[1]
    assert "lack of their columns: zwarning" in stdout and "disagree: rows 1" in stdout
    assert json.loads(run_cli(*command.split(), "--json")[1])["classes"] == {S: 0, G: 0, Q: 1}


def test_label_refuses_to_replace_its_spectra(tmp_path):
    make_spectra("ra dec class", [["STAR"]]).write_csv(tmp_path / "list.csv")
    with pytest.raises(SkysiftError, match="is an input"):
        skysift.label(SOURCES, tmp_path / "list.csv", tmp_path / "list.csv", survey="sdss", overwrite=True)


DESI_QUALITY_FILTER = (pl.col("ZWARN") == 0) & (pl.col("OBJTYPE") == "TGT") & pl.col("ZCAT_PRIMARY")
LAMOST_QUALITY_FILTER = (pl.col("snrg") >= 5) | (pl.col("snri") >= 5)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("file", "survey", "columns", "quality_filter"),
    [
        ("sdss_spectra_skyserver.csv", "sdss", "ra dec class redshift", True),
        ("sdss_spectra_coma.fits", "sdss", "ra dec clazz z", True),
        ("desi_spectra.parquet", "desi", "TARGET_RA TARGET_DEC SPECTYPE Z", DESI_QUALITY_FILTER),
        ("lamost_cone.xml", "lamost", "ra dec class z", LAMOST_QUALITY_FILTER),
    ],
)
def test_real_spectra_label_sources_at_the_same_positions(data_directory, file, survey, columns, quality_filter):
    rows = open_table(data_directory / "labelled" / file).collect().filter(quality_filter).select(columns.split())
    rows.columns = ["ra", "dec", "class", "z"]
    rows = rows.with_columns(pl.col("class").str.strip_chars().replace_strict({"STAR": S, "GALAXY": G, "QSO": Q}))
    sources = rows.unique(["ra", "dec"], keep="first", maintain_order=True)
    result = skysift.label(sources["ra", "dec"], data_directory / "labelled" / file, survey=survey)
    assert result.spectra - sum(result.removed.values()) == rows.height
    assert (result.rows + result.conflicts, result.unmatched_spectra) == (sources.height, 0)
    joined = result.table.join(sources, on=["ra", "dec"])
    assert joined["class"].equals(joined["class_right"])
    np.testing.assert_allclose(joined["spec_z"].fill_null(-9999), joined["z"], rtol=1e-6)
    if "coma" in file:
        assert result.classes[S] + result.classes[Q] == 166
