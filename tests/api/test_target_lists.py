"""`select` with cuts, regions and rankings."""

import astropy.units as u
import numpy as np
import polars as pl
import pytest
from astropy.coordinates import SkyCoord
from mocpy import MOC
from regions import Regions

import skysift
from skysift.errors import SkysiftError


def test_cuts_come_before_the_ranking(six_rows):
    known = pl.DataFrame({"ra": [60.0], "dec": [80.0]})
    result = skysift.select(six_rows, class_="quasar", where=["dec >= 0", "ra > 35"], known=known, top_count=2)
    assert result.table.select("ra", "rank").rows() == [(50, 1), (40, 2)]
    assert result.removed == {"dec >= 0": 2, "ra > 35": 1, "already known": 1}
    assert result.expected_members == pytest.approx(0.8)


def test_cuts_come_before_the_purity(six_rows):
    assert skysift.select(six_rows, class_="galaxy", purity=0.55).table["ra"].to_list() == [20, 30, 40, 60]
    assert skysift.select(six_rows, class_="galaxy", purity=0.55, where="ra != 30").table["ra"].to_list() == [20, 60]


def test_a_list_without_the_class_gets_a_note(six_rows):
    notes = skysift.select(six_rows, class_="quasar", where="dec < 0", top_count=5).notes
    assert any("No selected row" in note for note in notes) and any("Only 2 rows" in note for note in notes)


def test_ranking_over_many_parts_equals_a_stable_sort(classified_path, small_limits):
    rows = pl.read_parquet(classified_path)
    result = skysift.select(rows, sort_by="round(w1mpro) desc", top_count=300)
    expected = rows.drop_nulls("w1mpro").sort(
        pl.col("w1mpro").round(mode="half_away_from_zero"), descending=True, maintain_order=True
    )
    assert result.table["cntr"].equals(expected["cntr"].head(300))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"where": "name is null"}, [20]),
        ({"where": "name is not null and name = other"}, [10, 40]),
        ({"where": "name like 'b%'"}, [10]),
        ({"where": "name == 'a'"}, [30]),
        ({"where": "15 < ra <= 40"}, [20, 30, 40]),
        ({"where": "not 10 < ra - 5 < 40 < 50 or ra = 30"}, [10, 30, 50, 60]),
        ({"sort_by": "name", "top_count": 2}, [30, 10]),
    ],
)
def test_expressions_mean_what_they_say(six_rows, arguments, expected):
    rows = six_rows.with_columns(name=pl.Series(["b", None, "a", "d", "e", "f"]), other=pl.Series(list("bxxdxx")))
    assert skysift.select(rows, **arguments).table["ra"].to_list() == expected


def test_ds9_and_moc_regions_are_excluded(six_rows, tmp_path):
    (tmp_path / "a.reg").write_text("icrs\ncircle(10,-5,1d)\npolygon(28,-1,32,-1,32,1,28,1)\n")
    MOC.from_cone(60 * u.deg, 80 * u.deg, radius=1 * u.deg, max_depth=8).save(str(tmp_path / "b.fits"))
    result = skysift.select(six_rows, exclude_region=[tmp_path / "a.reg", tmp_path / "b.fits"])
    assert result.table["ra"].to_list() == [20, 40, 50]


def test_names_stay_text_in_a_region_file(six_rows, tmp_path):
    rows = six_rows.with_columns(designation=pl.lit("a} color=red\ncircle(1,1,9) # {;"))
    regions = Regions.read(skysift.select(rows, tmp_path / "a.reg", sort_by="ra desc").output, format="ds9")
    assert np.allclose(SkyCoord([region.center for region in regions]).icrs.ra.deg, [60, 50, 40, 30, 20, 10])


def test_keep_takes_standard_names(six_rows):
    rows = six_rows.rename({"ra": "RAJ2000", "dec": "DEJ2000"})
    assert skysift.select(rows, where="dec > 0", keep="ra,dec").table.columns[:2] == ["RAJ2000", "DEJ2000"]


def test_candidates_need_every_match_and_the_class(six_rows):
    probabilities = {"p_any": 0.5, "p_i": 1.0, "match_flag": 1, "p_any_previous": 0.8, "p_i_previous": 1.0}
    rows = six_rows.with_columns(**probabilities, match_flag_previous=pl.Series([1, 1, 0, 1, 1, 1]))
    assert skysift.select(rows, top_count=6).expected_members == pytest.approx(5 * 0.4)
    assert skysift.select(rows, class_="galaxy", top_count=1).expected_members == pytest.approx(0.6 * 0.4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"where": "colour > 1"}, "no column 'colour'"),
        ({"where": "ra < 15 & dec > 0"}, "with `and`"),
        ({"where": "ra + 1"}, "not true or false"),
        ({"where": "read_csv('a')"}, "no function"),
        ({"top_count": 3}, "--sort-by"),
        ({"top_count": 0, "class_": "star"}, "--top is 0"),
    ],
)
def test_invalid_arguments_are_named(six_rows, arguments, message):
    with pytest.raises(SkysiftError, match=message):
        skysift.select(six_rows, **arguments)
