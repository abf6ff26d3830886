"""`simulate`: tables from a seeded, simulated sky, in the archives' column names."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from skysift.errors import SkysiftError
from skysift.sky.simulate import draw_sky, simulate_allwise, simulate_gaia, simulate_panstarrs, simulate_spectra

_LABELS = ["STAR", "GALAXY", "QSO"]
_SURVEYS = {"allwise": simulate_allwise, "labelled": simulate_allwise, "ps1": simulate_panstarrs, "gaia": simulate_gaia}


def simulate(
    survey: str,
    rows: int,
    *,
    seed: int = 0,
    cone: tuple[float, float, float] | None = None,
    mix: Sequence[float] | None = None,
    first_id: int = 0,
) -> pl.DataFrame:
    """Simulate one survey's table. The same arguments give the same sky for every survey.

    Each table has a column `simulated`, which marks any model trained on it as simulated.

    Args:
        survey: `allwise`, `ps1`, `gaia`, `spectra` (an SDSS-like list of about a tenth of the sources), or
            `labelled` (`allwise` with each source's true `class`).
        rows: The number of sources on the sky.
        seed: The random seed.
        cone: Right ascension, declination and radius, in degrees. By default, the whole sky.
        mix: The fractions of stars, galaxies and quasars. By default, about the sky's.
        first_id: The first source's identifier, for drawing a large sky in chunks.

    Examples:
        >>> skysift.simulate("labelled", 100).height
        100
    """
    sky = draw_sky(rows, seed, region=cone, class_fractions=mix, first_id=first_id)
    if survey not in (*_SURVEYS, "spectra"):
        raise SkysiftError(f"There is no simulated '{survey}'. Give {', '.join(_SURVEYS)} or spectra.")
    columns = simulate_spectra(sky, rows // 10) if survey == "spectra" else _SURVEYS[survey](sky)
    frame = pl.DataFrame([_to_series(name, values) for name, values in columns.items()])
    return frame.with_columns(pl.Series("class", _LABELS).gather(sky.class_indices)) if survey == "labelled" else frame


def _to_series(name: str, values: np.ndarray) -> pl.Series:
    return pl.Series(name, pa.array(values)) if values.dtype.kind == "U" else pl.Series(name, values, nan_to_null=True)
