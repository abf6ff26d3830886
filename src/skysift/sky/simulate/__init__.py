"""A seeded, simulated sky, and the tables that four surveys would produce from it.

The parameters are round values that approximate the real catalogues, including the overlap between classes.
It is for demonstrations, tests and benchmarks; a model trained on it is not valid for real data.
"""

from skysift.sky.simulate.sources import Sky, draw_sky
from skysift.sky.simulate.surveys import simulate_allwise, simulate_gaia, simulate_panstarrs, simulate_spectra

__all__ = ["Sky", "draw_sky", "simulate_allwise", "simulate_gaia", "simulate_panstarrs", "simulate_spectra"]
