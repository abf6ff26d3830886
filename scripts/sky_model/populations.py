"""Fits each population's noise-free magnitudes and size to the labelled tables, given W1."""

import numpy as np
import polars as pl

from sky_model.datasets import find_moving_sources
from sky_model.mixtures import fit_mixture
from sky_model.photometry import (
    BANDS,
    EXTINCTION,
    REFERENCE_EBV,
    compute_error,
    compute_legacy_offset,
    from_panstarrs,
    to_gaia,
)
from skysift.threads import map_threaded

DIMENSIONS = (*BANDS, "size", "redshift")
"""`size` is asinh(x / 0.1), where x is SDSS's PSF magnitude minus its model magnitude. `redshift` is ln(z + 0.02)."""
COMPONENT_COUNTS = {"star": 24, "galaxy": 32, "quasar": 32, "brown_dwarf": 5, "yso": 5}
FIELD_EBV = 0.13
# The 5σ limit and error floor that stand in for a table's missing errors.
_DEFAULT_DEPTHS = {
    **{
        "u": (22.0, 0.04),
        "g": (23.0, 0.02),
        "r": (22.6, 0.02),
        "i": (22.1, 0.02),
        "z": (20.7, 0.03),
        "y": (20.5, 0.03),
    },
    **{"j": (17.2, 0.025), "h": (16.3, 0.03), "k": (15.7, 0.025)},
    **{"w1": (17.4, 0.025), "w2": (16.1, 0.025), "w3": (11.8, 0.03), "w4": (8.1, 0.04)},
}
# W1−W3 and W1−W4 of a source without a detection in that band, unless its limit is fainter still.
_UNDETECTED_COLOURS = {"galaxy": (1.8, 3.6), "quasar": (3.9, 6.2), "yso": (1.0, 2.0)}


class Measurements:
    """One table's `values` and `errors`, by dimension. A value is NaN where the table has none."""

    def __init__(self, rows, population):
        self.rows, self.population = rows, population
        self.values = {name: np.full(rows.height, np.nan) for name in DIMENSIONS}
        self.errors = {name: np.full(rows.height, np.nan) for name in DIMENSIONS}
        self._add_optical()
        self._add_infrared()
        if "flux_r" in rows.columns:
            self._add_legacy()
        redshift = self.get_column("z")
        self.add_values("redshift", np.log(np.where(redshift > 0.001, redshift, np.nan) + 0.02), 0.02)

    def get_column(self, name):
        return (
            self.rows[name].cast(pl.Float64).to_numpy()
            if name in self.rows.columns
            else np.full(self.rows.height, np.nan)
        )

    def add_values(self, name, values, errors=np.nan):
        """Fill the rows that have no value yet. A NaN error is replaced by the survey's typical one."""
        if name in _DEFAULT_DEPTHS:
            limit, floor = _DEFAULT_DEPTHS[name]
            errors = np.where(np.isnan(errors), compute_error(values, limit, floor), np.fmax(errors, floor))
        is_new = np.isnan(self.values[name]) & np.isfinite(values) & (errors < 1.2)
        self.values[name][is_new], self.errors[name][is_new] = (
            values[is_new],
            np.broadcast_to(errors, is_new.shape)[is_new],
        )

    def add_size(self, size, error):
        self.add_values("size", np.arcsinh(size / 0.1), np.minimum(error / np.hypot(0.1, size), 1.0))

    def _add_optical(self):
        panstarrs = {band: self.get_column(f"{band}meanpsfmag") for band in "grizy"}
        for band in "ugriz":
            self.add_values(band, self.get_column(f"modelmag_{band}"), self.get_column(f"modelmagerr_{band}"))
        for band in "grizy":
            # Quasars vary between Pan-STARRS1's epochs.
            error = np.hypot(self.get_column(f"{band}meanpsfmagerr"), 0.08 if self.population == "quasar" else 0.03)
            self.add_values(band, from_panstarrs(panstarrs, band), np.where(panstarrs[band] < 13.5, 0.2, error))
        self.add_size(
            self.get_column("psfmag_r") - self.get_column("modelmag_r"),
            compute_error(self.get_column("psfmag_r"), 23, 0.02),
        )

    def _add_infrared(self):
        w1 = self.get_column("w1mpro")
        for band in ("w1", "w2", "w3", "w4"):
            value, error = self.get_column(f"{band}mpro"), self.get_column(f"{band}sigmpro")
            has_errors = f"{band}sigmpro" in self.rows.columns
            is_limit = np.isnan(error) if has_errors else value > _DEFAULT_DEPTHS[band][0] + 0.55
            if band in ("w1", "w2"):
                self.add_values(
                    band, np.where(is_limit & has_errors, np.nan, value), np.where(value < 7.5, 0.15, error)
                )
                continue
            self.add_values(band, np.where(is_limit, np.nan, value), error)
            if self.population in _UNDETECTED_COLOURS:
                colour = _UNDETECTED_COLOURS[self.population][band == "w4"]
                self.add_values(band, np.maximum(value + 0.4, w1 - colour), 0.6)
        # Near its limit, 2MASS lists only the sources that scatter bright.
        is_complete = ~(w1 > (14.3 if self.population in ("galaxy", "quasar") else 15)) | (
            self.population == "brown_dwarf"
        )
        for band in "jhk":
            value = np.where(is_complete, self.get_column(f"{band}_m_2mass"), np.nan)
            self.add_values(band, value, self.get_column(f"{band}_msig_2mass"))

    def _add_legacy(self):
        with np.errstate(divide="ignore", invalid="ignore"):
            fluxes = {band: self.get_column(f"flux_{band}") for band in ("g", "r", "z", "w1", "w2")}
            magnitudes = {band: 22.5 - 2.5 * np.log10(flux) for band, flux in fluxes.items()}
            for band, flux in fluxes.items():
                error = 1.0857 / (flux * np.sqrt(self.get_column(f"flux_ivar_{band}")))
                offset = {"w1": 2.699, "w2": 3.339}.get(band) or compute_legacy_offset(
                    band, 0.85 * (magnitudes["g"] - magnitudes["z"])
                )
                self.add_values(band, np.where(error < 0.55, magnitudes[band] - offset, np.nan), np.hypot(error, 0.03))
            # A source that W1 does not detect is bluer than most.
            self.add_values("w1", np.maximum(19.8, self.values["r"] - 3.3) + 0 * self.values["r"], 0.8)
            size = -2.75 * np.log10(self.get_column("fiberflux_r") / fluxes["r"] / 0.778)
            self.add_size(size, 0.02 + 0.15 * size)

    def add_gaia_colours(self, star_magnitudes, colour_name, error):
        """Estimate ugriz from RP and a Gaia colour, along the locus of `star_magnitudes`."""
        locus_rp = to_gaia(star_magnitudes, "rp")
        locus_colour = to_gaia(star_magnitudes, colour_name) - locus_rp
        rp = self.get_column("phot_rp_mean_mag")
        colour = np.clip(
            self.get_column(f"phot_{colour_name}_mean_mag") - rp, *np.quantile(locus_colour, [0.002, 0.999])
        )
        for band, factor in zip("ugriz", (4, 2, 1, 1, 1), strict=True):
            curve = np.polynomial.Polynomial.fit(locus_colour, star_magnitudes[band] - locus_rp, 3)
            self.add_values(band, rp + curve(colour), np.minimum(factor * compute_error(rp, 21, error), 1.1))

    def add_faint_galaxy_colours(self, rng):
        """Draw optical colours for field galaxies that no spectra cover, extrapolated from DESI's and eBOSS's."""
        w1, normal = self.values["w1"], lambda scatter: rng.normal(0, scatter, self.rows.height)
        r_w1 = np.clip(4.8 + 0.6 * (w1 - 16), 3.5, 6.0) + normal(0.95)
        z_w1 = 0.55 * r_w1 + 0.7 + normal(0.22)
        r, z = w1 + r_w1, w1 + z_w1
        g = r + np.clip(1.35 - 0.2 * (w1 - 16), 0.7, 1.4) + normal(0.35)
        for band, values in {
            "r": r,
            "z": z,
            "i": z + 0.4 * (r - z) + normal(0.08),
            "g": g,
            "u": g + 1.1 + normal(0.6),
        }.items():
            self.add_values(band, values, 0.05)
        self.add_values("redshift", np.log(np.clip(0.2 * r_w1 - 0.35 + 0.05 * (w1 - 16), 0.1, 2)) + normal(0.25), 0.05)
        self.add_size(np.clip(1.1 - 0.18 * (r - 19), 0.35, 1.5) * np.exp(normal(0.4)), 0.05)

    def to_arrays(self, total_weight, ebv=REFERENCE_EBV):
        """Return values, errors and row weights, with the extinction of `ebv` reduced to the reference's."""
        self.add_values(
            "y", self.values["z"] - 0.42 * (self.values["i"] - self.values["z"]), np.hypot(0.1, self.errors["z"])
        )
        values, errors = (np.stack(list(columns.values()), axis=1) for columns in (self.values, self.errors))
        values[:, : len(BANDS)] -= (ebv - REFERENCE_EBV) * EXTINCTION
        if self.population not in ("galaxy", "quasar"):
            values[:, len(BANDS) :], errors[:, len(BANDS) :] = 0.0, 0.1
        mask = np.isfinite(values[:, : len(BANDS)]).sum(axis=1) >= 2
        return values[mask], errors[mask], np.full(mask.sum(), total_weight / mask.sum())


def collect_measurements(data, rng):
    """Return each population's tables as arrays. The weights stand for each table's share of the sky's sources."""
    tables = {
        name: data.read_training_rows(f"labelled/{name}")
        for name in (
            *("sdss_wise.csv", "sdss_optical.parquet", "desi_legacy.csv", "eboss_lrg_targets.parquet"),
            *("sdss_wise_galaxies.parquet", "sdss_wise_quasars.parquet", "desi_wise_quasars.csv"),
            *("ps1_quasars.csv", "resolve_galaxies.csv", "ps1_wise_dwarfs.csv"),
        )
    }
    tables = {name.partition(".")[0]: rows for name, rows in tables.items()}
    field, chandra = data.read_training_rows("field"), data.read_training_rows("chandra")
    colour = pl.col("w1mpro") - pl.col("w2mpro")

    def measure_rows(name, population, *conditions, max_rows=5000):
        rows = tables[name] if isinstance(name, str) else name
        rows = rows.filter(pl.col("class") == population) if isinstance(name, str) and "class" in rows.columns else rows
        rows = rows.filter(True, *conditions)
        return Measurements(rows.sample(min(rows.height, max_rows), seed=0), population)

    # Blends and wrong labels give 1–2% of the spectroscopic stars the infrared colours of galaxies and quasars.
    is_photospheric = [
        colour.abs() < 0.55,
        pl.col("modelmag_z") - pl.col("w1mpro")
        < 1.9 + 1.1 * (pl.col("modelmag_i") - pl.col("modelmag_z")).clip(0) + 0.5,
    ]
    is_ordinary = pl.col("is_brown_dwarf") == 0
    sdss_stars = measure_rows("sdss_wise", "star", *is_photospheric)
    star_magnitudes = {band: sdss_stars.values[band] for band in "ugriz"}
    is_complete = np.isfinite(sum(star_magnitudes.values()))
    star_magnitudes = {band: values[is_complete] for band, values in star_magnitudes.items()}

    # CatWISE's scatter in this field is 1.6 times its formal errors.
    field = field.with_columns(pl.col("w1sigmpro", "w2sigmpro") * 1.6)
    field_stars = measure_rows(field, "star", find_moving_sources(), colour.abs() < 0.4)
    field_stars.add_gaia_colours(star_magnitudes, "g", 0.04)
    is_quasar_like = colour - 1.5 * pl.col("w2sigmpro") > 0.55
    field_galaxies = measure_rows(
        field,
        "galaxy",
        pl.col("phot_g_mean_mag").is_null(),
        pl.col("w1mpro").is_between(15, 18.3),
        ~is_quasar_like,
        colour > -0.6,
        max_rows=7000,
    )
    field_galaxies.add_faint_galaxy_colours(rng)
    ysos = measure_rows(chandra, "yso", pl.col("class") == "YSO")
    ysos.add_gaia_colours(star_magnitudes, "bp", 0.2)
    # A YSO that Gaia does not see is deeply embedded.
    for band, excess in zip("ugriz", (5, 3, 1.5, 0, -1.5), strict=True):
        ysos.add_values(band, np.maximum(21.5, ysos.values["w1"] + 9) + excess, 1.0)
    dwarfs = measure_rows("ps1_wise_dwarfs", "brown_dwarf", pl.col("is_brown_dwarf") == 1)
    for band, previous, colour_index in (
        ("z", "j", 3.2),
        ("i", "z", 2.2),
        ("r", "i", 2.2),
        ("g", "r", 2.0),
        ("u", "g", 2.0),
    ):
        dwarfs.add_values(band, dwarfs.values[previous] + colour_index, 0.4)

    return {
        "star": [
            sdss_stars.to_arrays(2.5),
            field_stars.to_arrays(5, FIELD_EBV),
            measure_rows("sdss_optical", "star", max_rows=3000).to_arrays(0.7),
            measure_rows("desi_legacy", "star").to_arrays(0.3),
            measure_rows("eboss_lrg_targets", "star", *is_photospheric).to_arrays(0.4),
            measure_rows("ps1_wise_dwarfs", "star", is_ordinary, pl.col("w1mpro") < 10).to_arrays(1),
            # The compilation's fainter stars are mostly late M dwarfs, which are rare on the sky.
            measure_rows("ps1_wise_dwarfs", "star", is_ordinary, pl.col("w1mpro") >= 10).to_arrays(0.02),
        ],
        "galaxy": [
            measure_rows("sdss_wise", "galaxy", max_rows=7000).to_arrays(5),
            field_galaxies.to_arrays(7, FIELD_EBV),
            measure_rows("sdss_optical", "galaxy", max_rows=3000).to_arrays(1.5),
            measure_rows("sdss_wise_galaxies", "galaxy", max_rows=3000).to_arrays(1.2),
            measure_rows("desi_legacy", "galaxy").to_arrays(4),
            measure_rows("eboss_lrg_targets", "galaxy", max_rows=2000).to_arrays(1),
            measure_rows("resolve_galaxies", "galaxy").to_arrays(0.6),
        ],
        "quasar": [
            measure_rows("sdss_wise", "quasar", max_rows=7000).to_arrays(5),
            measure_rows("sdss_optical", "quasar", max_rows=4000).to_arrays(2),
            measure_rows("sdss_wise_quasars", "quasar").to_arrays(2.5),
            measure_rows("desi_wise_quasars", "quasar", max_rows=3000).to_arrays(1.5),
            measure_rows("desi_legacy", "quasar").to_arrays(1.2),
            measure_rows("ps1_quasars", "quasar", max_rows=3000).to_arrays(1),
            measure_rows(chandra, "quasar", pl.col("class") == "AGN", colour > 0.5).to_arrays(0.4),
        ],
        "brown_dwarf": [dwarfs.to_arrays(1)],
        "yso": [ysos.to_arrays(1)],
    }


def fit_populations(data, seed):
    """Return each population's `Mixture` over `DIMENSIONS`."""
    measurements = collect_measurements(data, np.random.default_rng(seed))

    def fit_population(name):
        values, errors, weights = map(np.concatenate, zip(*measurements[name], strict=True))
        return fit_mixture(
            values, errors, weights / weights.mean(), COMPONENT_COUNTS[name], np.random.default_rng(seed)
        )

    return dict(zip(measurements, map_threaded(fit_population, measurements), strict=True))
