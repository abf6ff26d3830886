"""What Pan-STARRS1, Gaia and the Legacy Surveys would list for the sources of an SDSS table."""

import numpy as np
import polars as pl

from sky_model.observations import Observer
from sky_model.photometry import BANDS, PANSTARRS_TERMS, REFERENCE_EBV
from sky_model.sources import Sources, draw_parallax


def convert_to_panstarrs(sdss: pl.DataFrame) -> pl.DataFrame:
    """Convert SDSS photometry to the Pan-STARRS1 system (Tonry et al. 2012, linear terms), with that survey's noise.

    Model magnitudes approximate Kron magnitudes, which miss about 0.06 mag of a point source's flux. The noise
    models Pan-STARRS1's shallower exposures and the variability of quasars between its epochs.
    """
    rng = np.random.default_rng(0)
    sdss = sdss.with_columns(pl.col("^(model|psf)Mag_.$").replace([9999, -9999], None))
    sdss = sdss.with_columns(psfMag_z=pl.col("modelMag_z") + pl.col("psfMag_i") - pl.col("modelMag_i"))
    colour = sdss["psfMag_g"] - sdss["psfMag_r"]
    # The magnitude at which the error is 0.1.
    depths = {"g": 22.2, "r": 22.0, "i": 21.8, "z": 21.2}
    variability = np.where(sdss["class"] == "QSO", 0.06, 0.0)
    output_columns = []
    for band, depth in depths.items():
        offset, slope = PANSTARRS_TERMS[band]
        psf, kron = (sdss[f"{kind}Mag_{band}"] + offset + slope * colour for kind in ("psf", "model"))
        error = np.hypot(0.01, np.minimum(0.1 * 10 ** (0.4 * (psf.to_numpy() - depth)), 0.3))
        common_noise = rng.normal(size=len(psf)) * np.hypot(error, variability)
        extent = np.clip((psf - kron).to_numpy(), 0, None)
        # Mean PSF photometry follows each exposure's seeing, which matters for an extended source.
        psf += common_noise + rng.normal(size=len(psf)) * 0.12 * extent
        kron += common_noise + 0.06 + rng.normal(size=len(psf)) * np.hypot(0.03, 1.5 * error)
        output_columns += [psf.alias(f"{band}MeanPSFMag"), kron.alias(f"{band}MeanKronMag")]
    i, z = (output_columns[index] for index in (4, 6))
    y = (
        z
        - 0.42 * (i - z)
        + rng.normal(size=len(z)) * np.hypot(0.08, 0.2 * 10 ** (0.4 * (z.to_numpy().clip(max=22) - 20.7)))
    )
    output_columns.append(y.set((y > rng.normal(20.3, 0.4, len(y))).fill_null(False), None).alias("yMeanPSFMag"))
    return sdss.select(pl.col("ra", "dec", "class", "^w[123].*mpro$", "^.*_2mass$")).with_columns(output_columns)


def _build_observer(sdss: pl.DataFrame) -> Observer:
    rng = np.random.default_rng(0)
    sdss = sdss.with_columns(pl.col("^(model|psf)Mag_.$", "^w[12]mpro$").replace([9999, -9999], None))
    magnitudes = {band: sdss[f"modelMag_{band}"].to_numpy() for band in BANDS[1:6]}
    magnitudes |= {band: sdss[f"{band}mpro"].to_numpy() for band in ("w1", "w2")}
    population = sdss["class"].replace_strict({"STAR": 0, "GALAXY": 1, "QSO": 2}).to_numpy()
    size = (sdss["psfMag_r"] - sdss["modelMag_r"]).fill_null(0).clip(0).to_numpy() * (population > 0)
    ebv, parallax = np.full(sdss.height, REFERENCE_EBV), draw_parallax(population, magnitudes, rng)
    return Observer(Sources(population, magnitudes, size, ebv, parallax), rng)


def simulate_gaia(sdss: pl.DataFrame) -> pl.DataFrame:
    """Return what Gaia would list for the SDSS sources, from their magnitudes and sizes."""
    columns = _build_observer(sdss).observe_gaia()
    return pl.DataFrame({name.removeprefix("gaia_"): values for name, values in columns.items()}).fill_nan(None)


def simulate_legacy(sdss: pl.DataFrame) -> pl.DataFrame:
    observer = _build_observer(sdss)
    return pl.DataFrame(observer.observe_legacy(observer.observe_gaia())).fill_nan(None)
