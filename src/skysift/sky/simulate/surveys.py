"""Each survey's catalogue of a simulated sky, with its archive's column names.

Every survey covers the whole sky, at one epoch. Each has a separate random number stream, so a table
does not depend on which others were generated.
"""

import numpy as np

from skysift.errors import SkysiftError
from skysift.sky.simulate.populations import draw_normal, draw_tail
from skysift.sky.simulate.sources import QUASAR, STAR, Sky, offset_positions

Columns = dict[str, np.ndarray]

# The magnitude at which the signal-to-noise ratio is 1, in an uncrowded field.
_WISE_NOISE = {"w1": 19.1, "w2": 17.9, "w3": 13.4}
_TWOMASS_NOISE = {"j": 18.7, "h": 17.9, "k": 17.3}
_PS1_NOISE = {"g": 24.6, "r": 24.5, "i": 24.4, "z": 23.7, "y": 22.6}
# The magnitude at which each WISE band begins to saturate.
_SATURATION = {"w1": 8.0, "w2": 7.0, "w3": 3.8}
_ARTEFACT_FLAGS = np.array(["h000", "hh00", "dd00", "00h0", "000H", "H000", "HH00", "DD00", "0P00", "OO00"])
_CLASSES = np.array(["STAR", "GALAXY", "QSO"])
_PS1_MISSING = -999
_MAG_PER_LN = 1.0857362


def simulate_allwise(sky: Sky) -> Columns:
    """One row for every source, in the sky's order. A magnitude without an error is an upper limit."""
    rng, row_count = np.random.default_rng([sky.seed, 1]), len(sky)
    depth_loss = 1.8 * sky.crowding + 0.15 * draw_normal(rng, row_count)
    # Blends and cosmic rays add scatter beyond the reported error.
    noise_scale = 1 + 1.5 * draw_tail(rng, row_count, 0.05 + 0.6 * sky.crowding)
    saturation = {band: np.clip(0.07 * (limit - sky.get_magnitude(band)), 0, 1) for band, limit in _SATURATION.items()}
    # In W3 emission from interstellar dust (cirrus) is often attributed to the source.
    cirrus_flux = {"w3": 10 * np.minimum(sky.ebv, 5) * draw_tail(rng, row_count, 0.5)}

    table: Columns = {}
    for band, depth in _WISE_NOISE.items():
        noise = depth - depth_loss
        flux = _compute_flux(sky.get_magnitude(band), noise) + cirrus_flux.get(band, 0)
        measured, error, snr = _simulate_photometry(rng, flux, noise, 0.021 + saturation[band], noise_scale)
        limit = noise - _MAG_PER_LN * np.log(np.maximum(snr, 0) + 2)
        table[f"{band}mpro"] = np.where(snr < 2, limit, measured)
        table[f"{band}sigmpro"] = np.where(snr < 2, np.nan, error)
        table[f"{band}snr"] = snr
    table["w1sat"], table["w2sat"] = saturation["w1"], saturation["w2"]
    table["cc_flags"] = np.full(row_count, "0000")
    is_flagged = rng.random(row_count) < 0.04 + 0.4 * sky.crowding
    table["cc_flags"][is_flagged] = rng.choice(_ARTEFACT_FLAGS, is_flagged.sum())

    # The 5.5″ aperture misses more of an extended source than the 11″ one, which also includes neighbours.
    inverse_snr = 1 / _compute_flux(sky.get_magnitude("w1"), _WISE_NOISE["w1"] - depth_loss)
    extent = np.log1p((sky.size / 1.5) ** 2)
    blend_scale = np.minimum(0.03 + 2 * inverse_snr + 0.02 * sky.ebv, 0.3)
    blending = draw_tail(rng, row_count, 0.2 + 0.7 * sky.crowding) * blend_scale
    small_noise, large_noise = draw_normal(rng, 2, row_count) * np.minimum(0.01 + inverse_snr, 0.3) * noise_scale
    table["w1mag_1"] = table["w1mpro"] + 0.62 - 0.1 * extent + 0.3 * small_noise
    table["w1mag_3"] = table["w1mpro"] + 0.08 - 0.5 * extent - blending + 0.9 * large_noise

    motion_error = np.rint(30 + 8000 * inverse_snr)
    motion_error[rng.random(row_count) < 0.002] = np.nan
    table["pmra"], table["pmdec"] = np.rint(sky.motion + motion_error * noise_scale * draw_normal(rng, 2, row_count))
    table["sigpmra"], table["sigpmdec"] = motion_error, np.rint(1.05 * motion_error)

    for band, depth in _TWOMASS_NOISE.items():
        noise = depth - 0.4 * depth_loss
        flux = _compute_flux(sky.get_magnitude(band), noise)
        measured, error, snr = _simulate_photometry(rng, flux, noise, 0.022, noise_scale)
        table[f"{band}_m_2mass"] = np.where(snr < 5, np.nan, measured)
        table[f"{band}_msig_2mass"] = np.where(snr < 5, np.nan, error)

    ra, dec = _perturb_positions(rng, sky.ra, sky.dec, np.minimum(0.05 + 2.5 * inverse_snr, 1))
    return _add_simulated_column({"cntr": 10**17 + sky.ids, "ra": ra, "dec": dec, **table, "ebv": sky.ebv.copy()})


def simulate_panstarrs(sky: Sky) -> Columns:
    """Mean photometry of the sources that Pan-STARRS1 detects and of unrelated neighbours, shuffled."""
    rng = np.random.default_rng([sky.seed, 2])
    indices = np.flatnonzero(rng.random(len(sky)) < 0.98)
    with_neighbour = np.flatnonzero(rng.random(len(sky)) < 0.2 + 0.4 * sky.crowding)
    keys = rng.permutation(np.concatenate([2 * indices, 2 * with_neighbour + 1]))
    row_count, primary, is_neighbour = len(keys), keys // 2, keys % 2 == 1
    # A neighbour lies within 6″, and is a fainter copy of a random source.
    template = np.where(is_neighbour, rng.integers(max(len(sky), 1), size=row_count), primary)
    dimming = is_neighbour * (1 + 2 * rng.random(row_count, np.float32))
    psf_loss = _compute_psf_loss(sky.size[template])
    noise_scale = 1 + 2 * draw_tail(rng, row_count, 0.04)
    # The bands are observed on different nights, between which a quasar varies and the seeing changes.
    variability = np.float32(0.06) * (sky.class_indices[template] == QUASAR) + 0.05 * psf_loss**2

    table: Columns = {}
    detections = np.zeros(row_count, np.int16)
    for band, noise in _PS1_NOISE.items():
        total = sky.get_magnitude(band)[template] + dimming + variability * draw_normal(rng, row_count)
        psf, error, snr = _simulate_photometry(rng, _compute_flux(total + psf_loss, noise), noise, 0.005, noise_scale)
        kron = total + 0.07 + (0.015 + 1.5 * error) * noise_scale * draw_normal(rng, row_count)
        is_missing = (snr < 4) | (rng.random(row_count, np.float32) < 0.005)
        for name, values in (("PSFMag", psf), ("PSFMagErr", error), ("KronMag", kron)):
            table[f"{band}Mean{name}"] = np.where(is_missing, _PS1_MISSING, values)
        detections += np.where(is_missing, 0, np.minimum(snr / 2, 12)).astype(np.int16)

    neighbour_offset = 6 * np.sqrt(rng.uniform(0.02, 1, row_count))
    offset_arcsec = np.where(is_neighbour, neighbour_offset, rng.rayleigh(0.03 + 0.04 * psf_loss))
    ra, dec = offset_positions(sky.ra[primary], sky.dec[primary], offset_arcsec / 3600, rng.random(row_count))
    ids = 12 * 10**16 + 2 * sky.ids[primary] + is_neighbour
    table = {"objID": ids, "raMean": ra, "decMean": dec, "nDetections": detections, **table}
    detected = np.flatnonzero(detections)
    return _add_simulated_column({name: values[detected] for name, values in table.items()})


def simulate_spectra(sky: Sky, row_count: int) -> Columns:
    """Draw `row_count` SDSS-like spectra, or fewer if `sky` has too few targets, with classes as balanced as possible.

    3% are repeat spectra. 4% have a warning; half of those have the wrong class, as have 0.3% of the others.
    """
    if row_count < 0:
        raise SkysiftError(f"The number of spectra is {row_count}. Give a non-negative integer.")
    rng = np.random.default_rng([sky.seed, 3])
    is_bright = sky.get_magnitude("i") < 21.5
    class_members = sorted((np.flatnonzero(is_bright & (sky.class_indices == kind)) for kind in range(3)), key=len)
    target_count, targets = row_count - int(0.03 * row_count), np.empty(0, np.intp)
    for index, members in enumerate(class_members):
        sample_size = min(len(members), (target_count - len(targets)) // (3 - index))
        targets = np.append(targets, rng.choice(members, sample_size, replace=False))
    repeat_count = (row_count - target_count) * len(targets) // max(target_count, 1)
    repeats = rng.choice(targets, repeat_count, replace=False)
    keys = rng.permutation(np.concatenate([2 * targets, 2 * repeats + 1]))
    row_count, source = len(keys), keys // 2

    has_warning = rng.random(row_count) < 0.04
    is_mislabelled = rng.random(row_count) < np.where(has_warning, 0.5, 0.003)
    kind = (sky.class_indices[source] + is_mislabelled * rng.integers(1, 3, row_count)) % 3
    error = np.array([2e-5, 5e-5, 4e-4])[kind] * np.exp(0.8 * draw_normal(rng, row_count) + 2 * has_warning)
    redshift = np.where(is_mislabelled, np.array([0, 0.8, 4])[kind] * rng.random(row_count), sky.redshift[source])
    # The identifiers of SDSS's later plates do not fit a signed 64-bit integer.
    plates = rng.choice(np.array([3 * 10**17, 2 * 10**18, 7 * 10**18, 12 * 10**18], np.uint64), row_count)
    ra, dec = _perturb_positions(rng, sky.ra[source], sky.dec[source], np.full(row_count, 0.06))
    table = {
        "specObjID": plates + (2 * sky.ids[source] + keys % 2).astype(np.uint64),
        "ra": ra,
        "dec": dec,
        "class": _CLASSES[kind],
        "z": (redshift + error * draw_normal(rng, row_count)).astype(np.float32),
        "zErr": error.astype(np.float32),
        "zWarning": has_warning * rng.choice(np.array([4, 4, 4, 16, 5], np.int32), row_count),
    }
    return _add_simulated_column(table)


def simulate_gaia(sky: Sky) -> Columns:
    """Sources to G = 21, in a frame that does not rotate. Faint and extended sources have only a position."""
    rng = np.random.default_rng([sky.seed, 4])
    # Gaia's small window includes only the core of a galaxy.
    g, r, i = map(sky.get_magnitude, "gri")
    magnitude = 0.1 * g + 0.4 * r + 0.5 * i + 1.8 * _compute_psf_loss(sky.size)
    indices = np.flatnonzero((magnitude < 21) & (rng.random(len(sky)) < 0.98))
    row_count, magnitude = len(indices), magnitude[indices]
    is_star = sky.class_indices[indices] == STAR
    error = (0.015 + 0.5 * 10 ** (0.33 * (magnitude - 20))) * np.where(is_star, 1, 1 + 2 * sky.size[indices])
    error[(magnitude > 20.7) | (sky.size[indices] > 1.5) | (rng.random(row_count) < 0.015)] = np.nan
    parallax_error, pmra_error, pmdec_error = error * np.exp(0.15 * draw_normal(rng, 3, row_count))
    correlation = np.where(np.isnan(error), np.nan, np.tanh(0.3 * draw_normal(rng, row_count)))
    pmra_noise, pmdec_noise, parallax_noise = rng.standard_normal((3, row_count))
    pmdec_noise = correlation * pmra_noise + np.sqrt(1 - correlation**2) * pmdec_noise
    ra, dec = _perturb_positions(rng, sky.ra[indices], sky.dec[indices], np.full(row_count, 0.001))
    table = {
        "source_id": 4 * 10**18 + sky.ids[indices],
        "ra": ra,
        "dec": dec,
        "parallax": sky.parallax[indices] + parallax_error * parallax_noise,
        "parallax_error": parallax_error,
        "pmra": sky.motion[0, indices] + pmra_error * pmra_noise,
        "pmdec": sky.motion[1, indices] + pmdec_error * pmdec_noise,
        "pmra_error": pmra_error,
        "pmdec_error": pmdec_error,
        "pmra_pmdec_corr": correlation,
        "phot_g_mean_mag": magnitude + 0.01 * draw_normal(rng, row_count),
    }
    return _add_simulated_column(table)


def _add_simulated_column(table: Columns) -> Columns:
    return {**table, "simulated": np.ones(len(next(iter(table.values()))), bool)}


def _compute_flux(magnitude: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
    """In units of the noise flux. `noise` is a magnitude."""
    return np.exp(np.maximum(noise - magnitude, -30) / _MAG_PER_LN)


def _simulate_photometry(
    rng: np.random.Generator,
    flux: np.ndarray,
    noise: np.ndarray | float,
    error_floor: np.ndarray | float,
    noise_scale: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a magnitude, its error and the signal-to-noise ratio. `error_floor` is the error of a bright source."""
    sigma = np.sqrt(1 + (error_floor * flux) ** 2)
    measured = flux + sigma * noise_scale * draw_normal(rng, len(flux))
    positive_flux = np.maximum(measured, 1e-3)
    return noise - _MAG_PER_LN * np.log(positive_flux), _MAG_PER_LN * sigma / positive_flux, measured / sigma


def _compute_psf_loss(size: np.ndarray) -> np.ndarray:
    """The optical PSF magnitude minus the total magnitude, for a half-light radius of `size` arcseconds."""
    return 1.25 * np.log10(1 + (size / 0.7) ** 2)


def _perturb_positions(
    rng: np.random.Generator, ra: np.ndarray, dec: np.ndarray, sigma_arcsec: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return offset_positions(ra, dec, rng.rayleigh(size=len(ra)) * sigma_arcsec / 3600, rng.random(len(ra)))
