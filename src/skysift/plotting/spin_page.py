"""The page of `spin`."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator

from skysift.analysis.spin import MagnitudeBin, Rotation, SpinStatistics
from skysift.formatting import MISSING_TEXT, format_percent
from skysift.plotting.page import DUST_CREDIT, HtmlTable, Page, Plot, Section, list_credits, redrawable
from skysift.plotting.style import GREY, create_panels, get_series_style

_SUBSETS = ("measured", "motionless")
_COMPONENTS = ("ωx", "ωy", "ωz")
FIT_HEADER = ("sources", *(f"{name} (µas/yr)" for name in _COMPONENTS), "χ²/dof")
_MAX_LINEAR_RANGE = 50


def build_spin_page(statistics: SpinStatistics, notes: Sequence[str], table_name: str, surveys: Iterable[str]) -> Page:
    summary = format_spin_summary(statistics)
    fit_rows = [("measured", *format_fit_cells(statistics)), ("motionless", *format_fit_cells(statistics.motionless))]
    caption = f"Weighted by each motion's covariance, with formal errors. Motionless: {statistics.motionless_cut}."
    fit_table = HtmlTable(("Sample", *FIT_HEADER), fit_rows, caption)
    sections = [Section("Rotation", [f"Sign convention: {statistics.convention}.", fit_table])]
    if bins := statistics.by_magnitude:
        items: list[Plot | HtmlTable] = [_plot_rotation_by_magnitude(bins)]
        for subset in _SUBSETS:
            fits = {f"{item.low:g} to {item.high:g}": getattr(item, subset) for item in bins}
            bin_rows = [(name, *format_fit_cells(fit)) for name, fit in fits.items() if fit.sources]
            items.append(HtmlTable(("G (mag)", *FIT_HEADER), bin_rows, f"The {subset} sources."))
        sections.append(Section("Against magnitude", items))
    if purity := statistics.astrometric_purity:
        summary += f" By these motions the candidates are {format_percent(purity.purity)} pure."
        explanation = (
            f"{purity.failing:,} measured sources are not motionless, and count as stars among the "
            f"{purity.candidates:,} candidates with {purity.magnitude} < {purity.limit:g}, the limit that "
            "holds 95% of the measured ones. Candidates without a measured motion count as extragalactic."
        )
        sections.append(Section("Astrometric purity", [explanation]))
    row_counts = [("in the table", statistics.rows)]
    row_counts += [(f"left out: {reason}", count) for reason, count in statistics.removed.items()]
    column_table = HtmlTable(("Quantity", "column"), list(statistics.columns.items()), right_align=False)
    sections.append(Section("Rows and columns used", [HtmlTable(("Rows", "count"), row_counts), column_table]))
    credits = [*list_credits([*surveys, "gaia"]), *([DUST_CREDIT] if "extinction" in statistics.removed else [])]
    return Page(f"Spin of {table_name}", summary, sections, notes, credits=credits)


def format_spin_summary(statistics: SpinStatistics) -> str:
    vectors = statistics.omega_uas_per_yr, statistics.error_uas_per_yr
    digits = _count_decimals(statistics.error_uas_per_yr)
    omega, error = (", ".join(f"{value:.{digits}f}" for value in vector) for vector in vectors)
    warning = " Stars among them bias ω: use the fit to the motionless sources." * (statistics.reduced_chi2 > 2)
    prefix = "Simulated sky. " * statistics.simulated
    return f"{prefix}The motions of {statistics.sources:,} sources rotate by ω = ({omega}) ± ({error}) µas/yr.{warning}"


def format_fit_cells(fit: Rotation | SpinStatistics) -> list[int | str]:
    if fit.omega_uas_per_yr is None or fit.error_uas_per_yr is None:
        return [fit.sources, *[MISSING_TEXT] * 4]
    pairs = zip(fit.omega_uas_per_yr, fit.error_uas_per_yr, strict=True)
    digits = _count_decimals(fit.error_uas_per_yr)
    cells = [f"{value:.{digits}f} ± {error:.{digits}f}" for value, error in pairs]
    reduced_chi2 = fit.reduced_chi2 or 0.0
    return [fit.sources, *cells, f"{reduced_chi2:,.{2 if reduced_chi2 < 100 else 0}f}"]


def _count_decimals(errors: Sequence[float]) -> int:
    """Return enough decimals for no error to be rounded to zero."""
    return int(np.clip(-np.floor(np.log10(min(errors))), 1, 6))


@redrawable
def _plot_rotation_by_magnitude(bins: list[MagnitudeBin]) -> Plot:
    figure, grid = create_panels(2, height=3.8, share_x=True)
    centres, widths = np.array([((item.low + item.high) / 2, item.high - item.low) for item in bins]).T
    for axes, subset in zip(grid, _SUBSETS, strict=True):
        fits = [getattr(item, subset) for item in bins]
        omega = np.array([fit.omega_uas_per_yr or [np.nan] * 3 for fit in fits])
        error = np.array([fit.error_uas_per_yr or [np.nan] * 3 for fit in fits])
        axes.axhline(0, color=GREY, linewidth=0.8)
        for index, name in enumerate(_COMPONENTS):
            shifted = centres + 0.12 * widths * (index - 1)
            style = {**get_series_style(index), "markersize": 4, "linewidth": 1, "capsize": 2}
            axes.errorbar(shifted, omega[:, index], error[:, index], label=name, **style)
        axes.set(title=f"{subset.capitalize()} sources", xlabel="Gaia G (mag)", ylabel="ω (µas/yr)")
        if np.isnan(omega).all():
            axes.set(yticks=[])
            axes.text(0.5, 0.6, "no bin has enough sources", ha="center", color=GREY, transform=axes.transAxes)
        else:
            _compress_outliers(axes, np.abs(omega))
    grid[1].legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    caption = (
        "The rotation in bins of G, with formal 1σ errors. The components are offset slightly in G, and the panels' "
        "scales differ. "
        "A trend on the left that is absent on the right comes from stars in the sample."
    )
    return Plot("omega_against_g", figure, caption)


def _compress_outliers(axes: Axes, amplitudes: np.ndarray) -> None:
    """On a linear axis, a few nearby stars in the brightest bins would flatten all other bins."""
    if np.nanmax(amplitudes) > _MAX_LINEAR_RANGE * (median := np.nanmedian(amplitudes)) > 0:
        linear_limit = 10 ** np.round(np.log10(median))
        axes.set_yscale("symlog", linthresh=linear_limit)
        ticks = [tick for tick in axes.get_yticks() if not 0 < abs(tick) < 0.5 * linear_limit]
        axes.yaxis.set(major_locator=FixedLocator(ticks), major_formatter="{x:,g}")
