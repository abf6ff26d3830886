import itertools

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from skysift.errors import SkysiftError
from skysift.sky.matching import Points, count_neighbours, find_pairs
from skysift.sky.positions import find_valid_positions
from skysift.sky.simulate import draw_sky, simulate_allwise, simulate_gaia, simulate_panstarrs, simulate_spectra

SURVEYS = {
    "cntr": simulate_allwise,
    "objID": simulate_panstarrs,
    "source_id": simulate_gaia,
    "specObjID": lambda sky: simulate_spectra(sky, 900),
}


@pytest.fixture(scope="module")
def default_sky():
    return draw_sky(100_000, 1)


@pytest.fixture(scope="module")
def balanced_sky():
    return draw_sky(20_000, 2, class_fractions=(1, 1, 1))


def get_points(table):
    return Points(*(table[name] if name in table else table[f"{name}Mean"] for name in ("ra", "dec")))


def find_source_indices(table, sky):
    pairs = find_pairs(get_points(table), Points(sky.ra, sky.dec), 1)
    assert len(pairs.left) == len(table["ra"])
    return pairs.right


def compute_error_rate(model, features, labels):
    pipeline = make_pipeline(StandardScaler(), model).fit(features[:3000], labels[:3000])
    return 1 - pipeline.score(features[3000:7000], labels[3000:7000])


@pytest.mark.parametrize("key", SURVEYS)
def test_tables_are_reproducible_and_chunks_have_disjoint_identifiers(key):
    first, repeated, second = (
        SURVEYS[key](draw_sky(2000, seed, first_id=first_id)) for seed, first_id in [(1, 0), (1, 0), (2, 2000)]
    )
    np.testing.assert_equal(first, repeated)
    assert not np.isin(get_points(first).ra, get_points(second).ra).any()
    ids = np.concatenate([first[key], second[key]])
    assert len(np.unique(ids)) == len(ids)
    assert first["simulated"].all() and {len(values) for values in first.values()} == {len(first[key])}


@pytest.mark.parametrize("key", SURVEYS)
@pytest.mark.parametrize("row_count", [0, 1])
def test_skies_of_zero_or_one_row_have_the_full_schema(balanced_sky, key, row_count):
    small_table, full_table = SURVEYS[key](draw_sky(row_count, 0)), SURVEYS[key](balanced_sky)
    assert [(name, small_table[name].dtype) for name in small_table] == [
        (name, full_table[name].dtype) for name in full_table
    ]


@pytest.mark.parametrize("region", [(0, 0, 2), (-10, 90, 1), (266.4, -28.9, 0.01), (30, -60, 120)])
def test_sources_extend_to_the_region_radius(region):
    sky = draw_sky(3000, 3, region=region)
    centre = SkyCoord(*region[:2], unit="deg")
    assert 0.98 < SkyCoord(sky.ra, sky.dec, unit="deg").separation(centre).deg.max() / region[2] <= 1
    for survey in SURVEYS.values():
        table = survey(sky)
        assert find_valid_positions(get_points(table).ra, get_points(table).dec).all()
        assert not any(np.isinf(values).any() for values in table.values() if values.dtype.kind == "f")


def test_default_class_fractions_and_the_galactic_plane(default_sky):
    bright_classes = default_sky.class_indices[simulate_allwise(default_sky)["w1mpro"] < 16]
    np.testing.assert_allclose(np.bincount(bright_classes) / len(bright_classes), [0.70, 0.27, 0.03], rtol=0.06)
    is_low_latitude = np.abs(SkyCoord(default_sky.ra, default_sky.dec, unit="deg").galactic.b.deg) < 10
    assert (
        is_low_latitude[default_sky.class_indices == 0].mean()
        > 2 * np.sin(np.radians(10))
        > 2 * is_low_latitude[default_sky.class_indices == 1].mean()
    )
    assert np.median(default_sky.ebv[is_low_latitude]) > 10 * np.median(default_sky.ebv[~is_low_latitude])


def test_allwise_flags_upper_limits_and_artefacts(default_sky):
    table = simulate_allwise(default_sky)
    for band in ("w1", "w2", "w3"):
        assert np.isfinite(table[f"{band}mpro"]).all() and table[f"{band}mpro"].dtype == np.float32
        np.testing.assert_array_equal(np.isnan(table[f"{band}sigmpro"]), table[f"{band}snr"] < 2)
    assert 0.2 < np.isnan(table["k_m_2mass"]).mean() < 0.8
    assert 0.7 < (table["cc_flags"] == "0000").mean() < 0.95


def test_the_classes_overlap_in_wise_as_real_ones_do(balanced_sky):
    table = simulate_allwise(balanced_sky)
    w1 = table["w1mpro"]
    features = np.c_[w1, w1 - table["w2mpro"], table["w1mag_1"] - table["w1mag_3"]]
    selected = (w1 > 9.5) & (w1 < 16)
    indices = np.sort(
        np.concatenate([np.flatnonzero(selected & (balanced_sky.class_indices == k))[:2400] for k in range(3)])
    )
    indices = np.random.default_rng(0).permutation(indices)
    cubic = SVC(kernel="poly", coef0=1)
    assert 0.20 < compute_error_rate(cubic, features[indices, :2], balanced_sky.class_indices[indices]) < 0.28
    assert 0.10 < compute_error_rate(cubic, features[indices], balanced_sky.class_indices[indices]) < 0.18


def test_panstarrs_has_missing_values_and_neighbours_and_its_colours_separate_stars(balanced_sky):
    wise, optical = simulate_allwise(balanced_sky), simulate_panstarrs(balanced_sky)
    neighbour_counts = count_neighbours(get_points(wise), get_points(optical), 1.5)
    assert 0.01 < (neighbour_counts == 0).mean() < 0.15 and 0.003 < (neighbour_counts > 1).mean() < 0.05
    pairs = find_pairs(get_points(wise), get_points(optical), 1.5, "unique")
    bands = [optical[f"{band}MeanPSFMag"][pairs.right] for band in "grizy"]
    bands = np.array([*bands, wise["w1mpro"][pairs.left], wise["w2mpro"][pairs.left]])
    is_measured = (bands != -999).all(axis=0)
    assert 0.5 < is_measured.mean() < 0.95
    colours, is_star = np.diff(bands.T[is_measured]), balanced_sky.class_indices[pairs.left][is_measured] == 0
    assert 0.004 < compute_error_rate(LinearSVC(), colours, is_star) < 0.025


def test_spectra_have_equal_classes_repeats_and_bad_labels(balanced_sky):
    table = simulate_spectra(balanced_sky, 9000)
    source_indices = find_source_indices(table, balanced_sky)
    assert len(source_indices) == 9000 and len(np.unique(source_indices)) == 8730
    np.testing.assert_allclose(np.bincount(balanced_sky.class_indices[source_indices]), 3000, rtol=0.02)
    is_mislabelled = table["class"] != np.array(["STAR", "GALAXY", "QSO"])[balanced_sky.class_indices[source_indices]]
    assert (
        is_mislabelled[table["zWarning"] != 0].mean() > 0.3 and 0 < is_mislabelled[table["zWarning"] == 0].mean() < 0.01
    )
    assert len(set(zip(source_indices, table["class"], strict=True))) > 8730
    assert table["specObjID"].dtype == np.uint64 and table["specObjID"].max() > 2**63


def test_spectra_compensate_for_an_absent_class():
    sky = draw_sky(2000, 4, class_fractions=(1, 1, 0))
    assert len(simulate_spectra(sky, 600)["z"]) == 600
    assert len(simulate_spectra(sky, 10**6)["z"]) < 2100


def test_only_stars_move_in_gaia(balanced_sky):
    table = simulate_gaia(balanced_sky)
    class_indices, is_measured = (
        balanced_sky.class_indices[find_source_indices(table, balanced_sky)],
        np.isfinite(table["pmra"]),
    )
    x, y, rho = (table["pmra"] / table["pmra_error"], table["pmdec"] / table["pmdec_error"], table["pmra_pmdec_corr"])
    chi2 = (x * x - 2 * rho * x * y + y * y) / (1 - rho * rho)
    assert chi2[is_measured & (class_indices > 0)].mean() == pytest.approx(2, abs=0.1)
    assert (chi2[is_measured & (class_indices == 0)] > 25).mean() > 0.9
    assert 0.02 < (~is_measured).mean() < 0.3


@pytest.mark.parametrize(
    "arguments",
    [
        {"row_count": -1},
        {"row_count": 1.5},
        {"seed": -1},
        {"first_id": 2**62},
        {"region": (0, 91, 1)},
        {"region": (0, 0, 0)},
        {"region": (0, 0)},
        {"class_fractions": (1, 1)},
        {"class_fractions": (0, 0, 0)},
        {"class_fractions": (1, -1, 1)},
        {"class_fractions": (1, np.nan, 1)},
    ],
)
def test_invalid_arguments_are_rejected(arguments):
    with pytest.raises(SkysiftError):
        draw_sky(**{"row_count": 10, "seed": 0, **arguments})


@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore::astropy.io.fits.verify.VerifyWarning")
def test_real_colours_lie_within_the_simulated_ranges(data_directory, default_sky):
    wise, optical = simulate_allwise(default_sky), simulate_panstarrs(default_sky)

    def compute_fraction_in_range(real, simulated, first, second):
        real, simulated = ((t[first] - t[second])[(t[first] > 0) & (t[second] > 0)] for t in (real, simulated))
        return ((real > simulated.min()) & (real < simulated.max())).mean()

    plane = np.genfromtxt(data_directory / "catalogues/allwise_all_columns.csv", delimiter=",", names=True)
    for colour in ("w1mpro w2mpro", "w2mpro w3mpro", "w1mag_1 w1mag_3", "j_m_2mass h_m_2mass"):
        assert compute_fraction_in_range(plane, wise, *colour.split()) > 0.95
    names = [f"{band}MeanPSFMag" for band in "grizy"]
    fluxes = fits.getdata(data_directory / "labelled/ps1_wise_gaia_m67.fits")["ucal_fluxqz.median"]
    m67 = dict(zip(names, -2.5 * np.log10(fluxes[(fluxes > 0).all(axis=1)].T), strict=True))
    dwarfs = fits.getdata(data_directory / "labelled/ps1_wise_dwarf_galaxies.fits")
    for colour in itertools.pairwise(names):
        assert compute_fraction_in_range(m67, optical, *colour) > 0.99
        assert compute_fraction_in_range(dwarfs, optical, *colour) > 0.9
