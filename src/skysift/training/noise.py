"""Makes training rows noisier, so that a network learns how little a noisy colour says."""

import numpy as np
import polars as pl

from skysift.config.recipe import Noise, NoisyBand
from skysift.errors import SkysiftError
from skysift.preprocessing.quantity_reader import HAS_PREFIX

_MAGNITUDES_PER_LN = 2.5 / np.log(10)
_MIN_TARGET_SNR, _MAX_TARGET_SNR = 4, 100
_MIN_DETECTED_SNR = 1.5
_BAND_CORRELATION = 0.9
_MAX_NOISE_RATIO = 100


def add_noise(noise: Noise, rows: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Give `noise.share` of the rows a lower S/N in their best band, with errors to match.

    A row is observed as by a shallower survey or, if no training row is that faint, made fainter at the same depth.
    """
    bands = {name: band for name, band in noise.bands.items() if name in rows.columns and rows[name].count()}
    if not bands:
        return rows
    fluxes = {name: _to_flux(rows[name].to_numpy(), band) for name, band in bands.items()}
    best_snr = np.nan_to_num(np.fmax.reduce(list(fluxes.values())))
    target_snr = np.exp(rng.uniform(np.log(_MIN_TARGET_SNR), np.log(_MAX_TARGET_SNR), rows.height))
    is_noisy = (rng.random(rows.height) < noise.share) & (best_snr > target_snr)
    noise_factor = np.where(is_noisy, best_snr / target_snr, 1)
    is_dimmed = is_noisy & noise.dim & (target_snr < np.quantile(best_snr, 0.02)) & (rng.random(rows.height) < 0.7)
    common_noise = {band.band or name: rng.standard_normal(rows.height) for name, band in bands.items()}
    for name, band in bands.items():
        flux = fluxes[name]
        original_error = _read_flux_error(rows, flux, band)
        error = np.maximum(original_error, noise_factor)
        normal = _BAND_CORRELATION * common_noise[band.band or name]
        normal += np.sqrt(1 - _BAND_CORRELATION**2) * rng.standard_normal(rows.height)
        flux = flux + np.sqrt(error**2 - original_error**2) * normal
        flux, error = (values / np.where(is_dimmed, noise_factor, 1) for values in (flux, error))
        value, error = _from_flux(flux, error, band)
        rows = _replace_values(rows, name, value, is_noisy)
        if band.error in rows.columns:
            # At the survey's own depth, a row without errors is still what a table without them would hold.
            needs_error = is_noisy & (~is_dimmed | rows[band.error].is_not_null().to_numpy())
            rows = _replace_values(rows, band.error, error, needs_error)
            if HAS_PREFIX + band.error in rows.columns:
                rows = _replace_values(rows, HAS_PREFIX + band.error, np.ones(rows.height), needs_error)
    return rows


def check_flux_depths(noise: Noise, rows: pl.DataFrame, table_name: str) -> None:
    """A flux in another unit than the recipe's would get noise of the wrong size."""
    for name, band in noise.bands.items():
        if band.zero_point is not None and band.error in rows.columns and rows[band.error].count():
            ratio = np.quantile(_to_flux(rows[band.error].drop_nulls().to_numpy(), band), 0.05)
            if not 1 / _MAX_NOISE_RATIO < ratio < _MAX_NOISE_RATIO:
                raise SkysiftError(
                    f"{table_name}: the smallest errors of '{name}' are {ratio:.3g} times the noise that a depth of "
                    f"{band.depth:g} implies. Correct its `unit` or `depth` in the survey file."
                )


def _to_flux(values: np.ndarray, band: NoisyBand) -> np.ndarray:
    """Return the flux in units of the survey's 1σ noise."""
    if band.zero_point is None:
        return 5 * np.exp((band.depth - values.astype(float)) / _MAGNITUDES_PER_LN)
    return 5 * values * np.exp((band.depth - band.zero_point) / _MAGNITUDES_PER_LN)


def _read_flux_error(rows: pl.DataFrame, flux: np.ndarray, band: NoisyBand) -> np.ndarray:
    """A row without an error has the survey's noise."""
    errors = rows[band.error].to_numpy() if band.error in rows.columns else np.full(rows.height, np.nan)
    errors = errors * flux / _MAGNITUDES_PER_LN if band.zero_point is None else _to_flux(errors, band)
    return np.nan_to_num(errors, nan=1)


def _from_flux(flux: np.ndarray, error: np.ndarray, band: NoisyBand) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and its error in the band's own form. A magnitude that is not detected is missing."""
    if band.zero_point is not None:
        unit = _to_flux(np.ones(1), band)
        return flux / unit, (error + 0 * flux) / unit
    flux = np.where(flux > _MIN_DETECTED_SNR * error, flux, np.nan)
    return band.depth - _MAGNITUDES_PER_LN * np.log(flux / 5), _MAGNITUDES_PER_LN * error / flux


def _replace_values(rows: pl.DataFrame, name: str, values: np.ndarray, mask: np.ndarray) -> pl.DataFrame:
    column = pl.Series(name, values, nan_to_null=True).cast(rows.schema[name])
    return rows.with_columns(column.zip_with(pl.Series(mask), rows[name]))
