"""Units, impossible values, magnitude systems and column names, through the public functions."""

import astropy.units as u
import numpy as np
import polars as pl
import pytest
from astropy.table import Table

import skysift
from skysift import SkysiftError
from skysift.preprocessing.band_names import parse_band_name

ROW_COUNT = 24
PROBABILITIES = ["p_star", "p_galaxy", "p_quasar"]
W1 = np.tile([12.4, 15.1, 14.8], ROW_COUNT // 3) + np.linspace(0, 0.3, ROW_COUNT)
W2 = W1 - np.tile([-0.04, 0.25, 1.15], ROW_COUNT // 3)
SOURCES = pl.DataFrame(
    {
        "ra": np.linspace(150, 152, ROW_COUNT),
        "dec": np.linspace(-0.6, 2, ROW_COUNT),
        "w1mpro": W1,
        "w1sigmpro": np.tile([0.024, 0.038, 0.033], ROW_COUNT // 3),
        "w2mpro": W2,
        "w2sigmpro": np.tile([0.025, 0.07, 0.035], ROW_COUNT // 3),
        "w3mpro": W2 - np.tile([0.1, 3.2, 2.9], ROW_COUNT // 3),
        "w3sigmpro": np.tile([0.35, 0.2, 0.09], ROW_COUNT // 3),
        "j_m_2mass": W1 + np.tile([0.5, 1.5, 2.0], ROW_COUNT // 3),
    }
)
WISE_ONLY = SOURCES.select("ra", "dec", "w1mpro", "w1sigmpro", "w2mpro", "w2sigmpro")
AB_SOURCES = WISE_ONLY.with_columns(pl.col("w1mpro") + 2.699, pl.col("w2mpro") + 3.339)


def assert_same_probabilities(table, expected_table, tolerance=1e-4, **options):
    actual, expected = skysift.classify(table, **options), skysift.classify(expected_table)
    assert actual.classified == expected.classified > 0
    for name in PROBABILITIES:
        np.testing.assert_allclose(np.array(actual.table[name]), expected.table[name], atol=tolerance)
    return actual


def build_astropy_table(**quantities):
    return Table({**{column.name: column.to_numpy() for column in SOURCES}, **quantities})


def build_position_table(unit):
    return build_astropy_table(**{name: (SOURCES[name].to_numpy() * u.deg).to(unit) for name in ("ra", "dec")})


@pytest.mark.parametrize(
    ("column", "factor", "offset", "unit"),
    [("w2sigmpro", 1000, 0, u.mmag), ("j_m_2mass", 1, 0.91, u.ABmag), ("w3mpro", 1, 5.174, u.ABmag)],
)
def test_declared_photometric_units_are_converted(column, factor, offset, unit):
    values = (SOURCES[column].to_numpy() * factor + offset) * unit
    assert_same_probabilities(build_astropy_table(**{column: values}), SOURCES)


def test_an_incompatible_unit_is_refused():
    with pytest.raises(SkysiftError, match=r"'w1sigmpro' has the unit 'km'"):
        skysift.classify(build_astropy_table(w1sigmpro=SOURCES["w1sigmpro"].to_numpy() * u.km))


@pytest.mark.parametrize("unit", [u.rad, u.arcmin, u.mas])
@pytest.mark.parametrize("suffix", [".csv", ".parquet", None])
def test_positions_survive_outputs_with_and_without_units(unit, suffix, tmp_path):
    build_position_table(unit).write(tmp_path / "input.ecsv")
    result = skysift.classify(tmp_path / "input.ecsv", suffix and tmp_path / f"output{suffix}")
    assert skysift.match(result.output or result.table, SOURCES, radius=0.01).pairs == ROW_COUNT


def test_units_are_converted_per_file(tmp_path):
    build_position_table(u.rad)[:10].write(tmp_path / "a.ecsv")
    build_astropy_table()[10:].write(tmp_path / "b.ecsv")
    assert skysift.match(tmp_path, SOURCES, radius=0.01).pairs == ROW_COUNT


def test_a_unit_in_a_column_name_is_honoured():
    table = SOURCES.select(ra_rad=pl.col("ra").radians(), dec_rad=pl.col("dec").radians())
    assert skysift.match(table, SOURCES, radius=0.01).pairs == ROW_COUNT


@pytest.mark.parametrize(
    ("column", "sentinel"), [("j_m_2mass", 88.888), ("w3mpro", -999999500.0), ("w3sigmpro", 9.99), ("w3sigmpro", -1.0)]
)
def test_impossible_values_are_missing_and_counted(column, sentinel):
    def replace_values(value):
        return SOURCES.with_columns(pl.when(pl.int_range(ROW_COUNT) < 17).then(value).otherwise(column).alias(column))

    result = assert_same_probabilities(replace_values(sentinel), replace_values(None))
    assert result.impossible_values == {column: 17}


def test_ab_magnitudes_are_detected_by_their_errors():
    with pytest.raises(SkysiftError, match="--magnitudes ab"):
        skysift.classify(AB_SOURCES)
    assert_same_probabilities(AB_SOURCES, WISE_ONLY, magnitudes="ab")


@pytest.mark.parametrize(("w1", "colour", "error"), [(18.2, 0.3, 0.3), (18.3, 3.1, 0.3), (-0.8, 0.1, 0.02)])
def test_extreme_vega_tables_are_accepted(w1, colour, error):
    magnitudes = w1 + np.linspace(0, 0.3, 40)
    table = pl.DataFrame({"w1mpro": magnitudes, "w2mpro": magnitudes - colour}).with_columns(w1sigmpro=error)
    assert not any("AB" in note for note in skysift.classify(table).notes)


def test_the_recorded_magnitude_system_applies_only_to_the_recorded_columns(tmp_path):
    path = skysift.classify(AB_SOURCES, tmp_path / "ab.parquet", magnitudes="ab").output
    assert_same_probabilities(path, WISE_ONLY)
    assert_same_probabilities(skysift.match(WISE_ONLY, path, tmp_path / "joined.parquet", radius=1).output, WISE_ONLY)


@pytest.mark.parametrize(
    ("magnitude", "error"),
    [
        ("W{}", "e_W{}"),
        ("w{}", "w{}_err"),
        ("AllWISE_W{}mag", "AllWISE_W{}mag_unc"),
        ("W{}mproPM", "e_W{}mproPM"),
        ("W{}mag", "dW{}mag"),
        ("wise{}", "wise{}_err"),
    ],
)
def test_wise_bands_are_detected_by_grammar(magnitude, error):
    names = {f"w{band}mpro": magnitude.format(band) for band in (1, 2)}
    names |= {f"w{band}sigmpro": error.format(band) for band in (1, 2)}
    result = assert_same_probabilities(WISE_ONLY.rename(names), WISE_ONLY)
    assert list(result.bands.values()) == [magnitude.format(1), magnitude.format(2)]


@pytest.mark.parametrize("column", ["[M/H]", "M_K", "J-H", "redshift", "mu"])
def test_other_quantities_are_not_bands(column):
    assert parse_band_name(column) is None


def test_unwise_fluxes_are_vega_nanomaggies():
    fluxes = {f"FW{band}": 10 ** ((22.5 - pl.col(f"w{band}mpro")) / 2.5) for band in (1, 2)}
    expected = skysift.classify(WISE_ONLY).table["pred_class"]
    assert skysift.classify(WISE_ONLY.select("ra", "dec", **fluxes)).table["pred_class"].equals(expected)


def test_unused_photometry_is_named():
    assert skysift.classify(WISE_ONLY.with_columns(NUVmag=21.0, seeing=1.1)).unused_photometry == ["NUVmag"]


def test_an_unrecognised_error_column_is_named():
    table = WISE_ONLY.rename({"w1sigmpro": "w1mpro_stdev"})
    assert skysift.classify(table).unused_photometry == ["w1mpro_stdev"]


def test_missing_wise_magnitudes_do_not_prompt_advice_on_optical_bands():
    assert not any("optical" in note for note in skysift.classify(SOURCES.with_columns(w1sigmpro=None)).notes)


def test_positions_that_agree_are_not_rivals():
    def build_table(offset_deg):
        return SOURCES.select(ra_a="ra", dec_a="dec", ra_b="ra", dec_b=pl.col("dec") + offset_deg)

    assert skysift.match(build_table(1e-6), SOURCES, radius=1).pairs == ROW_COUNT
    with pytest.raises(SkysiftError, match="two positions"):
        skysift.match(build_table(0.01), SOURCES, radius=1)


def test_split_positions_keep_the_sign_of_zero_degrees():
    table = pl.DataFrame({"RAh": [1], "RAm": [2], "RAs": [24.0], "DE-": ["-"], "DEd": [0], "DEm": [45], "DEs": [0.0]})
    assert skysift.match(table, pl.DataFrame({"ra": [15.6], "dec": [-0.75]}), radius=0.01).pairs == 1


def test_an_unknown_quantity_is_an_error_in_every_option():
    classified, columns = skysift.classify(SOURCES).table, {"decc": "dec"}
    calls = [
        lambda: skysift.match(SOURCES, SOURCES, radius=1, columns=columns),
        lambda: skysift.match(SOURCES, SOURCES, radius=1, right_columns=columns),
        lambda: skysift.label(SOURCES, SOURCES, survey="sdss", columns=columns),
        lambda: skysift.label(SOURCES, SOURCES, survey="sdss", spectra_columns=columns),
        lambda: skysift.select(classified, class_="quasar", purity=0.5, columns=columns),
        lambda: skysift.report(classified, columns=columns),
        lambda: skysift.spin(classified, columns=columns),
        lambda: skysift.info(SOURCES, columns=columns),
    ]
    for call in calls:
        with pytest.raises(SkysiftError, match="unknown quantity 'decc'"):
            call()


def test_different_priors_are_not_pooled(tmp_path):
    paths = [
        skysift.classify(SOURCES, tmp_path / f"{kind}.parquet", priors=kind).output for kind in ("sky", "training")
    ]
    with pytest.raises(SkysiftError, match="priors differ"):
        skysift.select(paths, class_="quasar", purity=0.5)


@pytest.mark.parametrize("suffix", [".fits", ".ecsv"])
def test_a_header_keyword_declares_ab_for_every_band(suffix, tmp_path):
    offsets = {"w1mpro": 2.699, "w2mpro": 3.339, "w3mpro": 5.174, "j_m_2mass": 0.91}
    table = build_astropy_table(**{name: SOURCES[name].to_numpy() + offset for name, offset in offsets.items()})
    table.meta["MAGSYS"] = "AB"
    table.write(tmp_path / f"ab{suffix}")
    assert_same_probabilities(tmp_path / f"ab{suffix}", SOURCES)
    assert_same_probabilities(tmp_path / f"ab{suffix}", SOURCES, magnitudes="ab")


@pytest.mark.parametrize("suffix", [".vot", ".ecsv"])
def test_a_description_declares_ab_for_its_column(suffix, tmp_path):
    table = build_astropy_table(w2mpro=W2 + 3.339)
    table["w2mpro"].description = "W2 magnitude (AB)"
    table.write(tmp_path / f"ab{suffix}", format="votable" if suffix == ".vot" else None)
    assert_same_probabilities(tmp_path / f"ab{suffix}", SOURCES)


@pytest.mark.parametrize("magnitudes", ["check", "ab"])
@pytest.mark.parametrize("suffix", [".csv", None])
def test_ab_survives_outputs_without_metadata(suffix, magnitudes, tmp_path):
    result = skysift.classify(AB_SOURCES, suffix and tmp_path / f"ab{suffix}", magnitudes="ab", keep=AB_SOURCES.columns)
    assert_same_probabilities(result.output or result.table, WISE_ONLY, magnitudes=magnitudes)


def test_an_inverse_variance_without_a_unit_follows_its_flux():
    fluxes = {"flux_g": 4.0, "flux_r": 6.0, "flux_z": 7.0, "flux_w1": 9.0, "flux_w2": 8.0}
    table = pl.DataFrame({**fluxes, "flux_ivar_g": 900.0, "flux_ivar_w2": 0.7})
    scaled = Table({name: [flux * 3.631] * u.uJy for name, flux in fluxes.items()})
    scaled["flux_ivar_g"], scaled["flux_ivar_w2"] = 900 / 3.631**2, 0.7 / 3.631**2
    assert_same_probabilities(scaled, table)


def test_the_unit_or_frame_in_a_specified_position_column_is_honoured():
    hours = SOURCES.select((pl.col("ra") / 15).alias("RA[h]"), pl.col("dec").alias("Dec[deg]"))
    assert skysift.match(hours, SOURCES, radius=0.01, columns={"ra": "RA[h]", "dec": "Dec[deg]"}).pairs == ROW_COUNT
    with pytest.raises(SkysiftError, match="'RAB1950' declares a frame"):
        skysift.match(SOURCES.rename({"ra": "RAB1950"}), SOURCES, radius=1, columns={"ra": "RAB1950"})
