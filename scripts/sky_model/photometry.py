"""The bands of a source's noise-free spectrum, and their conversion to each survey's filters."""

import numpy as np

BANDS = ("w1", "u", "g", "r", "i", "z", "y", "j", "h", "k", "w2", "w3", "w4")
"""Total magnitudes: SDSS's ugriz and Pan-STARRS1's y on the AB system, and the others on the Vega system."""
EXTINCTION = np.array([0.184, 4.239, 3.303, 2.285, 1.698, 1.263, 1.087, 0.709, 0.449, 0.302, 0.113, 0.09, 0.06])
"""A / E(B−V). In dense clouds silicate absorption raises that of W3 and W4 above the diffuse values."""
REFERENCE_EBV = 0.03
"""The labelled tables are seen through about this much dust, and are not corrected for it."""

# Offset and slope against g−r (Tonry et al. 2012).
PANSTARRS_TERMS = {"g": (-0.012, -0.139), "r": (0.0, -0.007), "i": (0.004, -0.014), "z": (-0.013, 0.039)}
# Approximate slopes against g−i of DECam's filters, which are redder than SDSS's.
_LEGACY_SLOPES = {"g": -0.06, "r": -0.09, "z": -0.03}
# Each Gaia band as weights of SDSS fluxes, and its AB magnitude minus its Vega magnitude.
_GAIA_BANDS = {
    "g": ({"g": 0.25, "r": 0.36, "i": 0.28, "z": 0.11}, 0.114),
    "bp": ({"u": 0.06, "g": 0.58, "r": 0.36}, 0.015),
    "rp": ({"r": 0.16, "i": 0.53, "z": 0.31}, 0.356),
}


def to_panstarrs(magnitudes, band):
    offset, slope = PANSTARRS_TERMS.get(band, (0.0, 0.0))
    return magnitudes[band] + offset + slope * np.clip(np.nan_to_num(magnitudes["g"] - magnitudes["r"], nan=1.4), -1, 2)


def from_panstarrs(magnitudes, band):
    offset, slope = PANSTARRS_TERMS.get(band, (0.0, 0.0))
    colour = np.nan_to_num(magnitudes["g"] - magnitudes["r"], nan=1.2) / 0.868
    return magnitudes[band] - offset - slope * np.clip(colour, -1, 2)


def compute_legacy_offset(band, g_minus_i):
    """Return the Legacy Surveys' magnitude minus SDSS's."""
    return _LEGACY_SLOPES[band] * np.clip(np.nan_to_num(g_minus_i, nan=1.5), -1, 4)


def to_gaia(magnitudes, band):
    weights, ab_offset = _GAIA_BANDS[band]
    flux = sum(weight * 10 ** (-0.4 * (magnitudes[name] - 20)) for name, weight in weights.items())
    return 20 - 2.5 * np.log10(flux) - ab_offset


def compute_error(magnitude, limit, floor):
    """Return the magnitude error of a survey that reaches 5σ at `limit`, and `floor` for bright sources."""
    return np.hypot(floor, 0.217 * 10 ** (0.4 * np.minimum(magnitude - limit, 6)))
