"""The shipped models, on textbook sources whose class follows from their physics."""

import numpy as np
import polars as pl
import pytest
from astropy.coordinates import SkyCoord
from polars.testing import assert_frame_equal

import skysift
from sky_model.spectroscopic import load_shipped_recipe
from skysift import Flag, SkysiftError
from skysift.models.model_file import list_shipped_models, load_model
from skysift.preprocessing.features import list_required_quantities

OUTPUT_COLUMNS = ["pred_class", "p_star", "p_galaxy", "p_quasar", "pred_subclass", "p_brown_dwarf", "p_yso"]
QUASAR = {"w1mpro": 14.6, "w2mpro": 13.4, "w1sigmpro": 0.03, "w2sigmpro": 0.03}
T_DWARF = {"w1mpro": 15.6, "w2mpro": 13.7, "j_m_2mass": 15.7, "h_m_2mass": 15.6, "k_m_2mass": 15.6}
T_DWARF |= {"zMeanPSFMag": 19.7, "yMeanPSFMag": 18.2, "iMeanPSFMag": None, "rMeanPSFMag": None, "gMeanPSFMag": None}
DISC_STAR = {"w1mpro": 9.6, "w2mpro": 9.1, "w3mpro": 7.2, "w4mpro": 5.0}
DISC_STAR |= {"j_m_2mass": 11.7, "h_m_2mass": 10.7, "k_m_2mass": 10.3}
GAIA_SOURCE = {"phot_g_mean_mag": 19.0, "phot_bp_mean_mag": 19.25, "phot_rp_mean_mag": 18.6, "parallax": 0.0}
GAIA_SOURCE |= {"parallax_error": 0.25, "pmra": 0.1, "pmra_error": 0.25, "pmdec": -0.1, "pmdec_error": 0.25}


def build_position(glon, glat):
    coordinates = SkyCoord(glon, glat, unit="deg", frame="galactic").icrs
    return {"ra": float(coordinates.ra.deg), "dec": float(coordinates.dec.deg)}


def build_rows(*sources):
    return pl.DataFrame(sources, infer_schema_length=None).with_columns(pl.selectors.by_dtype(pl.Null).cast(pl.Float64))


def classify_sources(*sources, **options):
    return skysift.classify(build_rows(*sources), **options).table


@pytest.mark.parametrize(
    ("source", "model", "expected"),
    [
        (QUASAR, "wise", "quasar"),
        ({"w1mpro": 4.0, "w2mpro": 3.4}, "wise", "star"),
        ({"w1mpro": 11.0}, "wise", "star"),
        ({"j_m_2mass": 10.5, "h_m_2mass": 10.1, "k_m_2mass": 10.0}, "wise", "star"),
        ({"w1mpro": 13.0, "w2mpro": 12.8, "w3mpro": 9.0, "w3sigmpro": 0.03}, "wise", "galaxy"),
        ({"w1mpro": 18.4, "w2mpro": 18.6, "w1sigmpro": 0.15, "w2sigmpro": 0.5}, "wise", "galaxy"),
        (GAIA_SOURCE, "sky", "quasar"),
        (GAIA_SOURCE | {"pmra": 9.0}, "sky", "star"),
        (GAIA_SOURCE | {"parallax": 4.0, "pmra": 2.0}, "sky", "star"),
        (dict(zip("ugriz", (19.1, 19.0, 18.9, 18.7, 18.7), strict=True)), "sdss-wise", "quasar"),
        ({"rMeanPSFMag": 19.0, "iMeanPSFMag": 18.6, "rMeanKronMag": 18.0, "iMeanKronMag": 17.6}, "ps1-wise", "galaxy"),
        ({"rMeanPSFMag": 18.0, "iMeanPSFMag": 17.0, "rMeanKronMag": 18.06, "iMeanKronMag": 17.06}, "ps1-wise", "star"),
    ],
)
def test_any_set_of_bands_gets_its_model_and_class(source, model, expected):
    result = skysift.classify(build_rows(source))
    assert (result.model, result.table["pred_class"][0]) == (model, expected)


def test_larger_errors_move_the_answer_towards_the_counts():
    sources = [QUASAR | {"w1sigmpro": error, "w2sigmpro": error} for error in (0.03, 0.3, 0.6)]
    precise, noisy, uninformative = classify_sources(*sources)["p_quasar"]
    assert precise > 0.9 and precise > noisy > uninformative and uninformative < 0.4


def test_morphology_separates_a_galaxy_from_a_star():
    source = {"w1mpro": 12.8, "w2mpro": 12.8, "w1sigmpro": 0.024, "w2sigmpro": 0.026}
    rows = classify_sources(source | {"ext_flg": 0, "w1rchi2": 1.0}, source | {"ext_flg": 5, "w1rchi2": 9.0})
    assert rows["pred_class"].to_list() == ["star", "galaxy"]


def test_an_empty_gaia_cell_is_a_non_detection_and_an_absent_column_is_not():
    source = {"w1mpro": 14.5, "w2mpro": 14.52, "w1sigmpro": 0.035, "w2sigmpro": 0.07}
    without_columns = classify_sources(source)["p_star"][0]
    undetected = classify_sources(source | dict.fromkeys(GAIA_SOURCE), source | GAIA_SOURCE)["p_star"][0]
    assert without_columns > 0.5 > undetected


@pytest.mark.parametrize(
    ("columns", "inside", "outside"),
    [
        (("gMeanPSFMag", "rMeanPSFMag", "iMeanPSFMag", "zMeanPSFMag"), (90, 60), (300, -60)),
        (("modelMag_u", "modelMag_g", "modelMag_r", "modelMag_i"), (90, 60), (300, -60)),
    ],
)
def test_an_empty_cell_outside_the_footprint_is_not_a_non_detection(columns, inside, outside):
    source = {"w1mpro": 16.0, "w2mpro": 16.0, "w1sigmpro": 0.05, "w2sigmpro": 0.15}
    sources = [source | build_position(*position) for position in (inside, outside)]
    expected, joined = (
        classify_sources(*(row | extra for row in sources))["p_star"] for extra in ({}, dict.fromkeys(columns))
    )
    assert joined[1] == pytest.approx(expected[1], abs=0.08)


def test_a_row_that_only_the_deeper_wise_catalogue_lists_gets_its_class():
    catwise = {"catwise_w1": 14.6, "catwise_w2": 13.4, "catwise_w1_error": 0.03, "catwise_w2_error": 0.03}
    rows = classify_sources(QUASAR | dict.fromkeys(catwise), dict.fromkeys(QUASAR) | catwise)
    assert rows["p_quasar"][0] == rows["p_quasar"][1] > 0.9


def test_subclasses_are_parts_of_the_star_probability():
    orion = build_position(209, -19.4)
    rows = pl.concat([classify_sources(source)[OUTPUT_COLUMNS] for source in (T_DWARF, DISC_STAR | orion, QUASAR)])
    assert rows["pred_class"].to_list() == ["star", "star", "quasar"]
    assert rows["pred_subclass"].to_list() == ["brown_dwarf", "yso", None]
    np.testing.assert_allclose(rows.select(pl.col("p_star") + pl.col("p_galaxy") + pl.col("p_quasar")), 1, atol=1e-5)
    assert (rows["p_brown_dwarf"] + rows["p_yso"] <= rows["p_star"] + 1e-6).all()


def test_young_stars_follow_the_dust_of_the_shipped_map_or_of_the_table():
    pole, orion = (DISC_STAR | build_position(*position) for position in ((0, 85), (209, -19.4)))
    from_map, from_column = classify_sources(pole, orion), classify_sources(pole | {"ebv": 5.0}, orion | {"ebv": 0.01})
    assert from_map["p_yso"][0] < from_map["p_yso"][1] and from_column["p_yso"][0] > from_column["p_yso"][1]
    assert (from_map["sift_flags"] & Flag.HIGH_EXTINCTION.value).to_list() == [0, Flag.HIGH_EXTINCTION]


@pytest.mark.parametrize(
    "source",
    [
        {"w1mpro": 15.0, "w2mpro": 14.75},
        {"flux_g": 0.8, "flux_r": 2.0, "flux_z": 4.0},
        {"gMeanPSFMag": 21.0, "rMeanPSFMag": 20.2, "iMeanPSFMag": 19.8},
    ],
)
def test_every_band_set_has_more_stars_near_the_plane_and_in_the_magellanic_clouds(source):
    positions = (90, 60), (10, 20), (250, -33), (280.5, -32.9)
    high, low, beside_cloud, in_cloud = classify_sources(
        *(source | build_position(*p) | {"ebv": 0.05} for p in positions)
    )["p_star"]
    assert low > high + 0.05 and in_cloud > beside_cloud + 0.05


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"cc_flags": "0000"}, 0),
        ({"cc_flags": "00DH"}, 0),
        ({"cc_flags": "0h00"}, Flag.ARTEFACT),
        ({"ab_flags": "00"}, 0),
        ({"ab_flags": 0}, 0),
        ({"ab_flags": "0H"}, Flag.ARTEFACT),
        ({"w1mpro": 7.5, "w2mpro": 7.5}, Flag.SATURATED),
        ({"w1mpro": 12.0, "w2mpro": 17.0}, Flag.OFF_MODEL),
    ],
)
def test_wise_flags(values, expected):
    assert classify_sources(QUASAR | values, magnitudes="as-given")["sift_flags"][0] == expected


def test_legacy_mask_bits():
    source = {"flux_g": 8.0, "flux_r": 10.0, "flux_z": 12.0}
    rows = classify_sources(*(source | {"maskbits": bits} for bits in (0, 1 << 11, 1 << 1, 1 << 13, 1 << 3, None)))
    assert rows["sift_flags"].to_list() == [0, 0, Flag.ARTEFACT, Flag.ARTEFACT, Flag.SATURATED, 0]


def test_fixed_priors_stay_noise_aware():
    noise = {"w1mpro": 18.3, "w2mpro": 18.4, "w1sigmpro": 0.2, "w2sigmpro": 0.54}
    rows = classify_sources(noise, QUASAR, priors="star=0.2,galaxy=0.7,quasar=0.1")
    assert rows["pred_class"].to_list() == ["galaxy", "quasar"] and 0.1 < rows["p_star"][0] < 0.4


def test_a_limited_model_agrees_with_the_general_one_and_ignores_other_bands(holdout_rows):
    limited, general = (skysift.classify(holdout_rows, model=name).table for name in ("wise", "sky"))
    assert (limited["p_star"] - general["p_star"]).abs().mean() < 0.03
    with_gaia = holdout_rows.with_columns(phot_g_mean_mag=18.0, parallax=5.0, parallax_error=0.1)
    assert_frame_equal(skysift.classify(with_gaia, model="wise").table[OUTPUT_COLUMNS], limited[OUTPUT_COLUMNS])


@pytest.mark.parametrize("name", list_shipped_models())
def test_a_shipped_model_has_its_recipe_and_needs_only_one_band(name):
    recipe = load_shipped_recipe(name)
    assert load_model(name).model.recipe == recipe and list_required_quantities(recipe) == []
    with pytest.raises(SkysiftError, match=f"has no band that {name} uses"):
        skysift.classify(pl.DataFrame({"ra": [1.0], "dec": [1.0]}), model=name)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_select_report_and_validate_understand_subclasses(suffix, tmp_path):
    ordinary = {"w1mpro": 11.0, "w2mpro": 11.05, "j_m_2mass": 11.5, "h_m_2mass": 11.15, "k_m_2mass": 11.07}
    labelled = [(DISC_STAR, "YSO"), (DISC_STAR, "star"), (ordinary, "yso"), (ordinary, "star"), (ordinary, "galaxy")]
    sources = [
        source | {"class": label} | build_position(209, -19.4 + i / 100) for i, (source, label) in enumerate(labelled)
    ]
    skysift.classify(build_rows(*sources), path := tmp_path / f"classified.{suffix}")
    assert skysift.select(path, class_="yso", purity=0.8, keep="class").table["pred_subclass"].to_list() == ["yso"] * 2
    assert skysift.select(path, class_="star", purity=0.9).cuts["probability"].startswith("p_star >=")
    assert skysift.report(path).subclasses == {"brown_dwarf": 0, "yso": 2}
    result = skysift.validate(path)
    assert (
        result.completeness["star"] == 1
        and result.subclasses.completeness["yso"] == result.subclasses.purity["yso"] == 0.5
    )


def test_purity_selection_excludes_and_counts_flagged_rows():
    rows = classify_sources(*(QUASAR | {"cc_flags": flags} for flags in ("0000", "D000", "0000", "0p00")))
    result = skysift.select(rows, class_="quasar", purity=0.9)
    assert (result.selected, result.removed["artefact or saturated"]) == (2, 2)
    assert skysift.select(rows, class_="quasar", purity=0.9, include_flagged=True).selected == 4


def test_an_artefact_in_either_wise_catalogue_is_flagged():
    source = {"W1mag": 14.6, "W2mag": 13.4, "W1mproPM": 14.6, "W2mproPM": 13.4}
    assert classify_sources(source | {"ccf": "dd00"}, source | {"ccf": "0000"})["sift_flags"].to_list() == [64, 0]


def test_dereddened_sdss_magnitudes_are_read_and_the_redshift_is_not():
    magnitudes = dict(zip("ugriz", (19.1, 19.0, 18.9, 18.7, 18.7), strict=True))
    dereddened = {f"dered_{band}": value for band, value in magnitudes.items()} | {"z": 1.5}
    assert_frame_equal(*(classify_sources(source)[OUTPUT_COLUMNS] for source in (dereddened, magnitudes)))
