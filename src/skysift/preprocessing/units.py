"""Converts a column from its declared unit to its quantity's standard unit."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from skysift.config.photometric_survey import Quantity
from skysift.errors import SkysiftError

AB_MAGNITUDE = "mag(AB)"
_MAGGY_JY = 3631.0
_NO_UNIT = re.compile(r"-*|none|null|nan|n/?a|unitless|dimensionless|unknown|\"?[hd]+:m+:s+(\.s+)?\"?", re.IGNORECASE)
_MAGNITUDE_WORDS = {
    "mag",
    "mags",
    "magnitude",
    "magnitudes",
    "ab",
    "abmag",
    "magab",
    "vega",
    "vegamag",
    "magvega",
    "vg",
}
_SPELLINGS = {
    r"^.*\[(.+)\]$|^\((.+)\)$": r"\1\2",
    r"[µμ]|micro": "u",
    r"milli": "m",
    r"(?<=as)pyr$": "/yr",
    r"n(ano)?-?ma?gg?(y|ies)": "nanomaggy",
    r"°|\b(decimal )?deg(ree)?s?\b\.?$": "deg",
    r"\brad(ian)?s?\b": "rad",
    r"^(h|hr|hour)s?$": "hourangle",
    r"arc ?sec(ond)?s?": "arcsec",
    r"arc ?min(ute)?s?": "arcmin",
    r"\b(year|yr)s?(?![a-z])": "yr",
    r"\b(century|cy|cent)(?![a-z])": "hyr",
    r" per ": "/",
    r"\bmas\b": "mas",
    r"(?<=[mun])jy|\bjy|jansky": "Jy",
}
_NAME_SUFFIX = re.compile(
    r"(?:(?<=[_ (\[.])|(?<=^ra)|(?<=^dec)|(?<=^de))"
    r"(rad|radians?|deg|degrees?|hours?|hrs?|(?<=[(\[])h|arcsec|arcmin|[mu]as|mmag|[mun]?jy)"
    r"(?:[_/]?(?:per_?)?(yr|year))?[)\]]?(?:_right)*$",
    re.IGNORECASE,
)
_NAME_SYSTEM = re.compile(r"(?:(?<![a-z])|(?<=mag)|(?<=w\d))(ab|vega|vg)(?:(?![a-z])|(?=mag))", re.IGNORECASE)


@dataclass(frozen=True)
class UnitConversion:
    """The standard value is `factor` × value + `offset`."""

    factor: float = 1.0
    offset: float = 0.0


def get_declared_unit(column: str, quantity: Quantity, header_unit: str) -> str:
    """Return the unit in the table's header, or else in the column's name. It is empty if neither has one."""
    name_unit = _get_name_unit(column, quantity) if quantity.standard_unit else ""
    # Catalogues write a placeholder, or the layout of sexagesimal text, where there is no unit.
    if _NO_UNIT.fullmatch(header_unit.strip()) or (name_unit and get_magnitude_system(header_unit) == ""):
        return name_unit
    return header_unit


def _get_name_unit(column: str, quantity: Quantity) -> str:
    """Return the unit that the name declares, as in `ra_rad`, `W1_AB` or `flux_g[uJy]`, or an empty string."""
    if quantity.kind == "magnitude" and (system := _NAME_SYSTEM.search(column)):
        return f"mag({system[1].upper()})"
    suffix = _NAME_SUFFIX.search(column)
    if not suffix:
        return ""
    unit = suffix[1].lower()
    if quantity.kind == "inverse_variance":
        return f"1/{unit}2"
    return f"{unit}/yr" if suffix[2] or quantity.kind in ("motion", "motion_error") else unit


def get_magnitude_system(unit: str) -> str | None:
    """Return `ab` or `vega` if `unit` is a magnitude on that system, an empty string if it names no system,
    and None if it is not a magnitude."""
    words = set(re.findall(r"[^\W_]+", unit.lower()))
    if not words or not words <= _MAGNITUDE_WORDS:
        return None
    return "ab" if words & {"ab", "abmag", "magab"} else "vega" if any("v" in word for word in words) else ""


def get_unit_conversion(quantity: Quantity, unit: str, column: str) -> UnitConversion:
    """Raise `SkysiftError` if `unit`, which `column` declares, cannot be converted to the standard unit."""
    standard_unit = quantity.standard_unit
    if standard_unit is None or unit in ("", standard_unit):
        return UnitConversion()
    system = get_magnitude_system(unit)
    if standard_unit == "mag" and system is not None:
        if quantity.kind == "magnitude" and system == "vega" and quantity.band and not quantity.ab_offset:
            raise SkysiftError(f"the column '{column}' is in {unit}, and its band is read as AB. Convert it to AB.")
        return UnitConversion(offset=-quantity.ab_offset if quantity.kind == "magnitude" and system == "ab" else 0.0)
    factor = _compute_factor(unit, standard_unit, quantity.ab_offset)
    if factor is not None:
        return UnitConversion(factor)
    if standard_unit == "mag" and _compute_factor(unit, "nanomaggy", 0.0):
        raise SkysiftError(f"the column '{column}' holds fluxes ({unit}), not magnitudes. Convert them.")
    raise SkysiftError(
        f"the column '{column}' has the unit '{unit}', which cannot be converted to {standard_unit}. Correct the "
        "unit, or name another column with --column."
    )


@cache
def _compute_factor(unit: str, standard_unit: str, ab_offset: float) -> float | None:
    """A nanomaggy is on the quantity's own system, so a flux in janskys is scaled by its `ab_offset`."""
    text = unit.strip()
    for pattern, replacement in _SPELLINGS.items():
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    if text == standard_unit:
        return 1.0
    import astropy.units as u

    def replace_maggies(parsed: Any) -> Any:
        maggy = _MAGGY_JY * 10 ** (-0.4 * ab_offset) * u.Jy
        result = parsed.scale * u.one
        for base, power in zip(parsed.bases, parsed.powers, strict=True):
            result = result * (base.to(u.mgy) * maggy if base.is_equivalent(u.mgy) else base) ** power
        return result

    for format in ("generic", "cds"):
        try:
            return float(
                (replace_maggies(u.Unit(text, format=format)) / replace_maggies(u.Unit(standard_unit))).to(u.one).value
            )
        except (ValueError, TypeError, AttributeError):
            continue
    return None
