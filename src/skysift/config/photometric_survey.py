"""Descriptions of photometric surveys: their quantities, and each archive's column names for them.

In a description, a key that contains `{b}` expands to one key for each of the survey's `bands`.
"""

import math
from functools import cache
from typing import Any, Literal

from pydantic import model_validator

from skysift.config.base import LowerCase, Settings, Sql, declare_added_key, list_builtin_files, read_settings

QuantityKind = Literal[
    "magnitude",
    "magnitude_error",
    "flux",
    "flux_error",
    "inverse_variance",
    "motion",
    "motion_error",
    "number",
    "text",
    "band_flags",
]
# The standard unit of each kind, and the range of its physically possible values.
_KINDS = {
    "magnitude": ("mag", -6.0, 35.0),
    "magnitude_error": ("mag", 1e-9, 5.0),
    "flux": ("nanomaggy", -900.0, 1e12),
    "flux_error": ("nanomaggy", 1e-9, 1e9),
    "inverse_variance": ("nanomaggy-2", -math.inf, math.inf),
    "motion": ("mas/yr", -1e5, 1e5),
    "motion_error": ("mas/yr", 1e-9, 1e5),
}
_PER_BAND_KEYS = ("extinction", "ab_offset", "depth")


class Quantity(Settings):
    """A measured quantity. Recipes refer to it by the survey's native column name, in lower case."""

    kind: QuantityKind = "number"
    names: tuple[LowerCase, ...] = ()
    """Aliases of its column name."""
    missing: tuple[float, ...] = ()
    """Sentinel values that are read as null."""
    extinction: float | None = None
    """A / E(B−V), for raw SFD values."""
    ab_offset: float = 0.0
    """AB magnitude minus the survey's native magnitude."""
    beside: LowerCase | None = None
    """For a name that several surveys use: the quantity whose column is adjacent to this quantity's."""
    unit: str | None = declare_added_key(None)
    """The unit that a column is converted to, if it declares one. By default, that of the `kind`."""
    limits: tuple[float, float] | None = declare_added_key(None)
    """Values outside this range are read as null. By default, what is physically possible for the `kind`."""
    band: str | None = declare_added_key(None)
    """The band of a magnitude, a flux or their error, as column names spell it."""
    variants: tuple[LowerCase, ...] = declare_added_key(("",))
    """The words, such as psf or kron, that mark this magnitude among the band's others. "" stands for none."""
    depth: float | None = declare_added_key(None)
    """For `train --survey`: the magnitude at which a point source reaches 5σ."""

    @property
    def standard_unit(self) -> str | None:
        return self.unit or (_KINDS[self.kind][0] if self.kind in _KINDS else None)

    @property
    def valid_range(self) -> tuple[float, float]:
        unit, low, high = _KINDS.get(self.kind, ("", -math.inf, math.inf))
        return self.limits or ((low, high) if self.unit in (None, unit) else (-math.inf, math.inf))

    @property
    def is_photometry(self) -> bool:
        return self.kind in ("magnitude", "flux")

    @property
    def follows_magnitudes_option(self) -> bool:
        """Whether `--magnitudes ab` applies: to WISE's magnitudes, and to a recipe's own that have an offset."""
        return self.kind == "magnitude" and bool(self.ab_offset) and (self.band or "W").startswith("W")


class Dialect(Settings):
    """How one archive names the survey's columns."""

    archive: str
    marks: tuple[tuple[LowerCase, ...], ...]
    """The dialect matches a table that has all the columns of any one of these sets."""
    unless: tuple[LowerCase, ...] = ()
    """The dialect does not match a table that has any of these columns."""
    affixes: bool = True
    """Whether the names may have a prefix or suffix, such as `allwise.` or `_right`."""
    positions: tuple[tuple[LowerCase, LowerCase], ...]
    names: dict[LowerCase, LowerCase] = {}
    scales: dict[LowerCase, float] = {}


class MagnitudeCheck(Settings):
    """`problem` is reported if most rows satisfy one of the conditions in `signs`."""

    signs: tuple[Sql, ...]
    problem: str
    max_fraction: float = 0.6
    """The table is refused if a larger fraction of the checked rows shows a sign."""
    fewest_rows: int = 10
    """A smaller table may fail by chance, and gets a note instead of an error."""


class PhotometricSurvey(Settings):
    title: str
    credit: str = ""
    position_rank: int = 9
    """Among several surveys in one table, the position of the lowest rank is used."""
    bands: tuple[str, ...] = ()
    quantities: dict[LowerCase, Quantity]
    dialects: tuple[Dialect, ...] = ()
    checks: tuple[MagnitudeCheck, ...] = ()
    labels: tuple[LowerCase, ...] = ()
    """The words that name the survey within a column's name, as in `WISE_W1`."""
    identifying_bands: tuple[LowerCase, ...] = ()
    """The bands that tell this survey's unlabelled columns from those of a survey with similar bands."""
    exclusive: bool = False
    """The survey reuses another's column names. It is matched first, and its columns are hidden from the others."""
    derived: dict[LowerCase, Sql] = {}
    """Quantities, also of other surveys, to compute from this survey's where the table has no column for them."""

    @property
    def band_keys(self) -> set[str]:
        return {quantity.band.lower() for quantity in self.quantities.values() if quantity.band}

    @property
    def variant_words(self) -> set[str]:
        return {word for quantity in self.quantities.values() for word in quantity.variants if word}

    @model_validator(mode="before")
    @classmethod
    def _expand_band_templates(cls, content: dict[str, Any]) -> dict[str, Any]:
        bands = content.get("bands", ())
        if not isinstance(content.get("quantities"), dict) or not all(isinstance(band, str) for band in bands):
            return content

        def substitute_band(value: Any, index: int) -> Any:
            if isinstance(value, dict):
                lists = {key: value[key] for key in _PER_BAND_KEYS if isinstance(value.get(key), list)}
                for key, values in lists.items():
                    if len(values) != len(bands):
                        raise ValueError(f"`{key}` has {len(values)} values for the {len(bands)} `bands`")
                per_band = {key: values[index] for key, values in lists.items()}
                return {key: substitute_band(item, index) for key, item in value.items()} | per_band
            if isinstance(value, list):
                return [substitute_band(item, index) for item in value]
            return value.replace("{b}", bands[index]) if isinstance(value, str) else value

        def expand_keys(section: dict[str, Any]) -> dict[str, Any]:
            pairs = ((key, index) for key in section for index in range(len(bands) if "{b}" in key else 1))
            return {substitute_band(key, i): substitute_band(section[key], i) for key, i in pairs} if bands else section

        dialects = [
            {**dialect, "names": expand_keys(dialect.get("names", {}))} for dialect in content.get("dialects", ())
        ]
        sections = {key: expand_keys(content.get(key, {})) for key in ("quantities", "derived")}
        return {**content, **sections, "dialects": dialects}


@cache
def load_surveys() -> dict[str, PhotometricSurvey]:
    paths = list_builtin_files("config/photometric")
    surveys = {name: read_settings(path, PhotometricSurvey) for name, path in paths.items()}
    return dict(sorted(surveys.items(), key=lambda item: item[1].position_rank))


COMMON_QUANTITIES = {
    "ebv": Quantity(
        names=("e(b-v)", "e_bv", "ebv_sfd", "sfd_ebv"), missing=(99, 99.99), unit="mag", limits=(-0.1, 500)
    ),
    "i100": Quantity(missing=(9999,), unit="MJy/sr", limits=(-5, 1e5)),
}
"""Quantities that are independent of any survey."""


@cache
def load_quantities() -> dict[str, Quantity]:
    return COMMON_QUANTITIES | dict(item for survey in load_surveys().values() for item in survey.quantities.items())
