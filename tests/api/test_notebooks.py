"""The inputs and results that notebooks use."""

import astropy.table
import polars as pl
import pytest
from astropy.coordinates import SkyCoord
from matplotlib.figure import Figure

import skysift

COLUMNS = ["ra", "dec", "w1mpro", "w2mpro"]


@pytest.fixture(scope="module")
def result(holdout_rows):
    return skysift.classify(holdout_rows.head(300).select(COLUMNS))


def test_dictionaries_and_sky_coordinates_are_tables(result):
    arrays = {name: result.table[name].to_numpy() for name in COLUMNS}
    coordinates = SkyCoord(arrays["ra"], arrays["dec"], unit="deg")
    with_coordinates = {"position": coordinates.galactic, "w1mpro": arrays["w1mpro"], "w2mpro": arrays["w2mpro"]}
    for source in (arrays, with_coordinates, astropy.table.QTable(with_coordinates)):
        assert list(skysift.classify(source).table["p_star"]) == pytest.approx(
            result.table["p_star"].to_list(), abs=1e-5
        )
    assert skysift.match(coordinates[:7], result, radius=1).pairs == 7


def test_a_result_carries_its_priors_to_the_next_function(result):
    assert skysift.select(result, class_="star", purity=0.8).priors["kind"] == "sky"
    assert skysift.select(result.table, class_="star", purity=0.8).priors["kind"] == "unknown"


def test_results_show_as_short_escaped_tables(result):
    selection = skysift.select(result, where="pred_class != '<script>'")
    for item in (result, selection, skysift.info("wise"), skysift.report(result), skysift.info(result)):
        assert item._repr_html_().startswith("<table>") and len(item._repr_html_()) < 6000
    assert "&lt;script&gt;" in selection._repr_html_() and "<script>" not in selection._repr_html_()


def test_unchecked_flags_are_never_zero(result, run_cli, tmp_path):
    flags = skysift.decode_flags(result)
    assert flags["crowded_plane"].equals(result.table["sift_flags"] & 8 != 0, check_names=False)
    assert flags["crowded_plane"].any() and flags["artefact"].null_count() == 300
    path = skysift.classify(result.table.select(COLUMNS[2:]), tmp_path / "a.parquet").output
    lines = run_cli("report", path)[1].splitlines()
    assert next(line for line in lines if "crowded plane" in line).endswith("not checked")


def test_figures_draw_on_the_given_axes(result):
    axes = Figure().subplots()
    assert skysift.plots.plot_colour_magnitude(result, "w1mpro - w2mpro", "w1mpro", axes) is axes
    assert axes.yaxis_inverted() and axes.has_data() and axes.get_xlabel() == "w1mpro - w2mpro"
    overview, figure = skysift.report(result), Figure()
    for name in overview.figures:
        drawn = skysift.plots.plot_figure(overview, name, figure.add_subplot())
        assert getattr(drawn, "flat", [drawn])[0].get_figure(root=True) is figure


@pytest.mark.services
@pytest.mark.filterwarnings("ignore")
def test_an_lsdb_catalogue_stays_lazy(result):
    import dask
    import lsdb

    catalogue = lsdb.from_dataframe(result.table.select(COLUMNS).to_pandas(), partition_rows=100, margin_threshold=None)
    with dask.config.set(scheduler="synchronous"):
        selected = skysift.select(skysift.classify(catalogue), where="p_star > 0.5").table
        assert selected.get_healpix_pixels() == catalogue.get_healpix_pixels() and selected.npartitions > 1
        actual = sorted(selected.compute()["p_star"])
    assert actual == result.table.filter(pl.col("p_star") > 0.5)["p_star"].sort().to_list()
