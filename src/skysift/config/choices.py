"""The values that options accept. The command line imports this module, so it imports no library."""

from typing import Literal

PairMode = Literal["nearest", "unique", "mutual", "all"]
JoinMode = Literal["inner", "left", "anti"]
MagnitudeMode = Literal["check", "ab", "as-given"]
"""check: reject implausible magnitudes. ab: convert WISE magnitudes to Vega. as-given: skip the checks."""
AlignMode = Literal["auto", "id", "position", "order"]
