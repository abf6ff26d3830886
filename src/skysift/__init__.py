"""Tell the stars, galaxies and quasars in a sky survey apart.

Each command is a function here. They are imported on first use, to keep the start quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from skysift.errors import SkysiftError as SkysiftError
from skysift.flags import Flag as Flag
from skysift.version import __version__ as __version__

if TYPE_CHECKING:
    from skysift import plots as plots
    from skysift.api.classify import classify as classify
    from skysift.api.compare_classifications import compare_classifications as compare_classifications
    from skysift.api.decode_flags import decode_flags as decode_flags
    from skysift.api.demo import demo as demo
    from skysift.api.explain_sources import explain_sources as explain_sources
    from skysift.api.fetch import fetch as fetch
    from skysift.api.fit_selection_function import fit_selection_function as fit_selection_function
    from skysift.api.info import info as info
    from skysift.api.label import label as label
    from skysift.api.match import match as match
    from skysift.api.recipes import recipes as recipes
    from skysift.api.report import report as report
    from skysift.api.run import run as run
    from skysift.api.select import select as select
    from skysift.api.simulate import simulate as simulate
    from skysift.api.spin import spin as spin
    from skysift.api.study import study as study
    from skysift.api.train import train as train
    from skysift.api.validate import validate as validate

_FUNCTIONS = (
    *("classify", "demo", "fetch", "info", "label", "match", "recipes", "report", "run", "select"),
    *("compare_classifications", "decode_flags", "explain_sources", "fit_selection_function"),
    *("simulate", "spin", "study", "train", "validate"),
)
__all__ = ["Flag", "SkysiftError", "__version__", *_FUNCTIONS]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("skysift.plots")
    if name not in _FUNCTIONS:
        raise AttributeError(f"module 'skysift' has no attribute '{name}'")
    return getattr(import_module(f"skysift.api.{name}"), name)


def __dir__() -> list[str]:
    return __all__
