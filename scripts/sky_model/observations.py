"""What each survey would list for a set of sources, under skysift's quantity names. NaN is an empty cell.

Each row gets its own depth, so that a network learns what an error means and not one survey's depth.
"""

import numpy as np

from sky_model.photometry import compute_error, compute_legacy_offset, to_gaia, to_panstarrs
from skysift.models.sky_posterior import GALAXY, QUASAR

SDSS_LIMITS = {"u": 22.1, "g": 23.1, "r": 22.7, "i": 22.2, "z": 20.8}
PANSTARRS_LIMITS = {"g": 22.5, "r": 22.3, "i": 22.2, "z": 21.5, "y": 20.5}


class Observer:
    """`crowding` runs from 0 at high Galactic latitude to 1 in the dustiest fields. `extra_error` adds to the
    magnitude errors of a few rows, as in a shallower survey or a poor measurement."""

    def __init__(self, sources, rng):
        self.sources, self.rng, self.row_count = sources, rng, len(sources.size)
        self.crowding = np.clip(np.log(sources.ebv / 0.2 + 1e-9) / np.log(25), 0, 1)
        self.is_extragalactic = np.isin(sources.population, (GALAXY, QUASAR))
        self.extra_error = self.draw_mask(0.08) * (0.04 + 0.8 * rng.random(self.row_count) ** 1.5)

    def draw_normal(self, scatter=1.0):
        return self.rng.standard_normal(self.row_count, np.float32) * scatter

    def draw_mask(self, probability):
        return self.rng.random(self.row_count, np.float32) < probability

    def draw_noise(self, outlier_fraction=0.03):
        """Gaussian noise, three times as wide in `outlier_fraction` of the rows."""
        return self.draw_normal(1 + 2 * self.draw_mask(outlier_fraction))

    def measure_band(self, magnitude, limit, floor, scale=1.0, outlier_fraction=0.03):
        """Add noise in flux, `scale` times the formal error. Return the magnitude, its error and its S/N."""
        snr = 5 * 10 ** (0.4 * (limit - magnitude - floor * self.draw_noise(outlier_fraction)).clip(-20, 20))
        snr = snr + scale * self.draw_noise(outlier_fraction)
        measured = limit - 2.5 * np.log10(np.maximum(snr, 0.05) / 5)
        return measured, compute_error(measured, limit, floor), snr

    def draw_extra_error(self):
        """Return `extra_error` for one survey or band: scattered, and absent in some rows."""
        return self.extra_error * np.exp(self.draw_normal(0.3)) * self.draw_mask(0.8)

    def add_saturation(self, magnitude, level, scatter):
        """Scatter the magnitudes brighter than `level`, mostly fainter, by up to `scatter`."""
        depth = np.clip((level - magnitude) / 3, 0, 1) * self.rng.random(self.row_count) ** 2
        return magnitude + scatter * depth * (0.6 + self.draw_normal())

    def observe_wise(self):
        magnitudes, crowding = self.sources.magnitudes, self.crowding
        is_deep = self.draw_mask(0.45)
        shallower = 1.8 * crowding * self.rng.random(self.row_count)
        w1_limit = np.where(is_deep, 18.75 + self.draw_normal(0.45), 17.6 + self.draw_normal(0.3)) - shallower
        w2_limit = w1_limit - 1.3 + self.draw_normal(0.15) + 0.5 * shallower
        scale = np.where(is_deep, 1.45, 1.05) * (1 + crowding)
        # A blend brightens both bands, by a neighbour of nearly any colour.
        blend = self.rng.exponential(0.25, self.row_count) * self.draw_mask(0.06 + 0.2 * crowding)
        blend *= np.clip((magnitudes["w1"] - 10) / 5, 0, 1)
        # CatWISE's W2 is 0.04 mag fainter than AllWISE's for bright sources.
        w2_offset = is_deep * np.interp(magnitudes["w2"], [14.5, 16.5], [0.042, 0.01])
        columns, snrs = {}, []
        for band, limit, offset in (
            ("w1", w1_limit, blend),
            ("w2", w2_limit, blend * (1 + self.draw_normal(0.25)) - w2_offset),
        ):
            true = self.add_saturation(magnitudes[band] - offset, 8.0 - (band == "w2"), 0.6)
            true += self.draw_normal(0.06 * crowding)
            floor = np.hypot(np.where(is_deep, 0.013, 0.022), self.draw_extra_error())
            value, error, snr = self.measure_band(
                true, limit, floor, scale, np.where(is_deep, 0.02, 0.007) + 0.1 * crowding
            )
            # Deblending and saturation raise some formal errors.
            error = np.hypot(
                error, 0.04 * self.draw_mask(0.06) * self.rng.random(self.row_count) + 0.06 * np.clip(7.5 - value, 0, 5)
            )
            upper_limit = np.where(
                is_deep & self.draw_mask(0.7), np.nan, limit - 2.5 * np.log10((2 + np.maximum(snr, 0)) / 5)
            )
            columns[f"{band}mpro"] = np.where(snr < 2, upper_limit, value)
            columns[f"{band}sigmpro"] = np.where((snr < 2) | self.draw_mask(0.004), np.nan, error)
            snrs.append(snr)
        depth = self.draw_normal(0.25)
        nebula = crowding * self.rng.exponential(1.5, self.row_count)
        for band, limit in (("w3", 11.75), ("w4", 8.15)):
            limit = limit + depth + self.draw_normal(0.1) - nebula
            # Nebulosity gives false detections.
            floor = np.hypot(0.018, self.draw_extra_error())
            value, error, snr = self.measure_band(
                magnitudes[band], limit, floor, 1.05 + 2.5 * crowding, 0.02 + 0.25 * crowding
            )
            columns[f"{band}mpro"] = np.where(snr < 2, limit - 2.5 * np.log10((2 + np.maximum(snr, 0)) / 5), value)
            columns[f"{band}sigmpro"] = np.where(snr < 2, np.nan, error)
        columns |= self._observe_wise_shape(columns["w1mpro"])
        is_listed = np.maximum(*snrs) > 4.6 + self.draw_normal(0.6)
        return mask_columns(columns, is_listed & ~self.draw_mask(0.01))

    def _observe_wise_shape(self, w1):
        """The excess χ² grows with the squared S/N and size, as for the RESOLVE galaxies."""
        size = self.sources.size
        excess = np.minimum(
            10 ** (-0.52 * (w1 - 14.5)) * (size / 2.3) ** 3 * np.exp(self.draw_normal(0.7)),
            30 * np.exp(self.draw_normal(0.4)),
        )
        has_neighbour = self.draw_mask(0.1 + 0.35 * self.crowding + 0.3 * (w1 < 12))
        rchi2 = (
            np.exp(self.draw_normal(0.13 + 0.5 * (w1 < 8)))
            + excess
            + has_neighbour * np.exp(self.draw_normal(1.2) - 0.3 * np.maximum(w1 - 12, 0))
        )
        is_in_2mass_extended = (size > 0.7) & (w1 + self.draw_normal(0.35) < 12.6 + 0.55 * size)
        is_poor_fit = (rchi2 > 3) | self.draw_mask(0.01 + 0.2 * self.crowding)
        flag = np.select([is_in_2mass_extended, self.draw_mask(0.004 + 0.05 * self.crowding)], [4, 2], 0) + is_poor_fit
        return {"w1rchi2": rchi2, "ext_flg": flag.astype(float)}

    def observe_2mass(self):
        depth = self.draw_normal(0.2) - 0.8 * self.crowding * self.rng.random(self.row_count)
        columns, snrs = {}, []
        for band, limit in (("j", 17.2), ("h", 16.3), ("k", 15.7)):
            true = self.add_saturation(self.sources.magnitudes[band], 5.0, 0.3) + self.draw_normal(
                0.05 * self.is_extragalactic
            )
            value, error, snr = self.measure_band(true, limit + depth, np.hypot(0.024, self.draw_extra_error()), 1.1)
            upper_limit = limit + depth - 2.5 * np.log10((2 + np.maximum(snr, 0)) / 5)
            columns[f"{band}_m_2mass"] = np.where(snr < 3.5, upper_limit, value)
            columns[f"{band}_msig_2mass"] = np.where(
                (snr < 3.5) | self.draw_mask(0.01), np.nan, error + 0.25 * (value < 4.2)
            )
            snrs.append(snr)
        return mask_columns(columns, (np.max(snrs, axis=0) > 6.5 + self.draw_normal(0.8)) & ~self.draw_mask(0.015))

    def observe_gaia(self):
        sources = self.sources
        # G is measured in a narrow window, and BP and RP in a wide one.
        size = sources.size * np.exp(self.draw_normal(0.2))
        variation = self.draw_normal(0.15 * (sources.population == QUASAR))
        g = to_gaia(sources.magnitudes, "g") + variation + 1.9 * size + 0.25 * size**2
        columns = {"phot_g_mean_mag": g + self.draw_normal(compute_error(g, 23.6, 0.02))}
        contamination = self.rng.exponential(0.5, self.row_count) * self.draw_mask(0.04 + 0.4 * self.crowding)
        for band, limit in (("bp", 21.0), ("rp", 20.7)):
            true = (
                to_gaia(sources.magnitudes, band)
                + variation
                + 0.45 * size
                - contamination * (1 + self.draw_normal(0.5)) * np.clip((g - 12) / 5, 0, 1.5)
            )
            value = self.measure_band(true, limit, 0.025)[0]
            columns[f"phot_{band}_mean_mag"] = np.minimum(value, limit + 0.8 + self.draw_normal(0.35))
        fluxes = [
            10 ** (-0.4 * (columns[f"phot_{band}_mean_mag"] - zero_point))
            for band, zero_point in (("bp", 25.34), ("rp", 24.75), ("g", 25.69))
        ]
        columns["phot_bp_rp_excess_factor"] = (fluxes[0] + fluxes[1]) / fluxes[2]
        # Users often remove BP where it is biased.
        lacks_bp = self.draw_mask(0.02) | (self.draw_mask(0.25) & (columns["phot_bp_mean_mag"] > 20.3))
        for name in ("phot_bp_mean_mag", "phot_bp_rp_excess_factor"):
            columns[name] = np.where(lacks_bp, np.nan, columns[name])
        columns["phot_rp_mean_mag"] = np.where(self.draw_mask(0.012), np.nan, columns["phot_rp_mean_mag"])

        error = np.hypot(0.018, np.interp(g, [13, 15, 17, 19, 20, 21], [0, 0.025, 0.075, 0.26, 0.55, 1.6]))
        error *= np.exp(self.draw_normal(0.3) + 0.8 * self.draw_mask(0.1) + 0.6 * size)
        scale = 1.06 + 0.9 * np.minimum(size, 1)
        # Distant stars still move with the Galaxy's rotation, and the Magellanic Clouds' by under 2 mas/yr.
        dispersion = np.hypot(7.5 * sources.parallax, np.where(self.draw_mask(0.03), 1.3, 3.2)) * ~self.is_extragalactic
        astrometry = {
            "parallax_error": 0.95 * error,
            "pmra_error": error,
            "pmdec_error": error * np.exp(self.draw_normal(0.15)),
        }
        noise_scale = scale * (1 + 1.2 * self.draw_mask(0.01 + 0.1 * np.minimum(size, 1)))
        astrometry["parallax"] = sources.parallax - 0.02 + self.draw_normal(noise_scale * astrometry["parallax_error"])
        for name in ("pmra", "pmdec"):
            astrometry[f"gaia_{name}"] = self.draw_normal(dispersion) + self.draw_normal(
                noise_scale * astrometry[f"{name}_error"]
            )
        unsolved_fraction = (
            np.interp(g, [19, 20, 20.5, 21, 21.05], [0.02, 0.06, 0.25, 0.75, 1])
            + 0.06 * self.crowding
            + np.clip(size - 0.4, 0, 0.75)
        )
        columns |= mask_columns(astrometry, ~self.draw_mask(unsolved_fraction))
        limit = 20.85 + self.draw_normal(0.22) + 0.7 * np.minimum(size, 1) - 0.4 * self.crowding
        return mask_columns(columns, (g < limit) & ~self.draw_mask(0.02 + 0.3 * (size > 0.6)))

    def observe_sdss(self):
        sources, depth = self.sources, self.draw_normal(0.25)
        columns, snrs = {}, []
        # A blend with a neighbour makes a few point sources look extended.
        size = sources.size * np.exp(self.draw_normal(0.12)) + self.rng.exponential(
            0.3, self.row_count
        ) * self.draw_mask(0.012)
        is_saturated, extra_error = sources.magnitudes["r"] < 14.2, self.draw_extra_error()
        for band, limit in SDSS_LIMITS.items():
            true = self.add_saturation(sources.magnitudes[band], 14.2, 2.5)
            row_limit, floor = limit + depth - 0.35 * np.minimum(size, 2), 0.02 + 0.02 * (band == "u")
            value, _, snr = self.measure_band(true, row_limit, np.hypot(floor, extra_error), 1.1)
            columns[f"modelmagerr_{band}"] = self._report_error(value, row_limit, extra_error)
            # SDSS's asinh magnitudes stay finite at zero flux.
            columns[f"modelmag_{band}"] = np.minimum(value, limit + 2.3 + self.draw_normal(0.7))
            noise = compute_error(value, limit + 0.7, 0.016) * self.draw_noise()
            noise += is_saturated * np.abs(self.draw_normal(0.5)) * self.draw_mask(0.6)
            columns[f"psfmag_{band}"] = columns[f"modelmag_{band}"] + size * np.exp(self.draw_normal(0.08)) + noise
            snrs += [snr] * (band in "gri")
        return mask_columns(columns, (np.max(snrs, axis=0) > 5) & ~self.draw_mask(0.05))

    def _report_error(self, magnitude, limit, extra_error):
        """An optical catalogue's errors lack the calibration floor, and are estimated from few exposures."""
        error = compute_error(np.minimum(magnitude, limit + 1.8), limit, 0.003) * np.exp(self.draw_normal(0.4))
        return np.hypot(error, extra_error)

    def observe_panstarrs(self):
        sources = self.sources
        depth = self.draw_normal(0.25) + 1.0 * self.draw_mask(0.25)
        size = 0.85 * sources.size * np.exp(self.draw_normal(0.15)) + self.rng.exponential(
            0.3, self.row_count
        ) * self.draw_mask(0.03 + 0.2 * self.crowding)
        columns, detection_count, extra_error = {}, 0, self.draw_extra_error()
        for band, limit in PANSTARRS_LIMITS.items():
            total = self.add_saturation(to_panstarrs(sources.magnitudes, band), 13.5, 1.5) + self.draw_normal(
                0.06 * (sources.population == QUASAR)
            )
            value, error, snr = self.measure_band(
                total + size * np.exp(self.draw_normal(0.1)), limit + depth, np.hypot(0.018, extra_error), 1.1
            )
            is_detected = (snr > 7 + self.draw_normal(1.5)) & ~self.draw_mask(0.015)
            columns[f"{band}meanpsfmag"] = np.where(is_detected, value, np.nan)
            reported_error = self._report_error(value, limit + depth, extra_error)
            columns[f"{band}meanpsfmagerr"] = np.where(is_detected, reported_error, np.nan)
            kron = value - size + 0.06 + np.hypot(0.03, error) * self.draw_noise(0.08)
            columns[f"{band}meankronmag"] = np.where(is_detected & ~self.draw_mask(0.02), kron, np.nan)
            detection_count = detection_count + is_detected
        return mask_columns(columns, (detection_count > 0) & ~self.draw_mask(0.03))

    def observe_legacy(self, gaia):
        """`gaia` is what `observe_gaia` returned."""
        magnitudes, size = self.sources.magnitudes, self.sources.size * np.exp(self.draw_normal(0.15))
        depth, columns, snrs, extra_error = self.draw_normal(0.3), {}, [], self.draw_extra_error()
        true = {
            band: magnitudes[band] + compute_legacy_offset(band, magnitudes["g"] - magnitudes["i"]) for band in "grz"
        }
        true |= {"w1": magnitudes["w1"] + 2.699, "w2": magnitudes["w2"] + 3.339}
        for band, ivar in {"g": 1200, "r": 420, "z": 85, "w1": 3.0, "w2": 0.68}.items():
            flux = 10 ** (-0.4 * (true[band] + 0.025 * self.draw_noise() - 22.5))
            is_optical = band in "grz"
            sky_variance = (
                10 ** (-0.8 * (depth + self.draw_normal(0.15)) * (1 if is_optical else 0.4) + 0.45 * size * is_optical)
                / ivar
            )
            variance = (
                sky_variance + np.maximum(flux, 0) * (2e-4 if is_optical else 5e-3) + (0.5 * extra_error * flux) ** 2
            )
            columns[f"flux_{band}"] = flux + np.sqrt(variance) * self.draw_noise() * (1.1 if is_optical else 1.4)
            columns[f"flux_ivar_{band}"] = 1 / variance
            snrs += [columns[f"flux_{band}"] / np.sqrt(variance)] * is_optical
        snr = np.max(snrs, axis=0)
        is_point = (size * snr < 4 + self.draw_normal(1.5)) | (size < 0.06)
        is_point &= ~self.draw_mask(0.02)
        fibre_flux = columns["flux_r"] * 0.778 * np.where(is_point, 1, 10 ** (-np.maximum(size, 0.1) / 2.75))
        columns["fiberflux_r"] = fibre_flux
        columns |= {f"gaia_phot_{band}_mean_mag": gaia[f"phot_{band}_mean_mag"] for band in ("g", "bp", "rp")}
        is_listed = ((snr > 6) | (extra_error > 0.2)) & ~self.draw_mask(0.02)
        return mask_columns(columns, is_listed) | {
            "morphtype": np.where(is_listed, np.where(is_point, "PSF", "REX"), "")
        }


def mask_columns(columns, is_listed):
    return {name: np.where(is_listed, values, np.nan).astype(np.float32) for name, values in columns.items()}
