"""Builds a noise-aware recipe from a survey file, alone or as an extension of another recipe."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from skysift.config.base import read_settings, validate_settings
from skysift.config.photometric_survey import PhotometricSurvey, Quantity
from skysift.config.recipe import Recipe
from skysift.config.recipe_includes import merge_settings
from skysift.errors import SkysiftError

_ERROR_KINDS = {"magnitude": "magnitude_error", "flux": "flux_error"}
_ZERO_POINTS = {"nanomaggy": 22.5, "Jy": 8.9, "mJy": 16.4, "uJy": 23.9, "nJy": 31.4}
_SIZE_SCALE = 0.05
_HIDDEN_FRACTIONS = {"band": 0.03, "errors": 0.1, "sizes": 0.2, "survey": 0.15}


def load_survey_recipe(source: Path, base: Recipe | None = None) -> Recipe:
    """The recipe uses every band's colours and error, the difference between a band's kinds of magnitude, and every
    other numeric quantity. With `base`, it keeps that recipe's features and settings too."""
    path = source.expanduser()
    survey = read_settings(path, PhotometricSurvey)
    name = re.sub(r"\W+", "-", survey.title.lower()).strip("-") or path.stem
    try:
        content = _build_settings(survey)
    except SkysiftError as error:
        raise SkysiftError(f"{path}: {error}") from None
    if base is None:
        content |= {"name": name, "description": f"{survey.title}, with its errors", "magnitude": "survey_magnitude"}
        return validate_settings(content | {"classifier": {"kind": "network"}}, Recipe, str(path))
    if base.classifier.kind != "network":
        raise SkysiftError(f"{base.name} is an SVM recipe, and --survey extends only networks. Give another --recipe.")
    if base.magnitude:
        content["features"]["survey_offset"] = f"survey_magnitude - ({base.magnitude})"
    content["hiding"][survey.title] = {"columns": content["optional"], "share": _HIDDEN_FRACTIONS["survey"]}
    content["usable"] = f"{content['usable']} or ({base.usable})" if base.usable else None
    # Making only this survey's bands fainter would falsify their colours with the others.
    content["noise"]["dim"] = False
    content |= {"name": f"{base.name}+{name}", "description": f"{base.name}, extended with {survey.title}"}
    return validate_settings(
        merge_settings(base.model_dump(mode="json", exclude_none=True), content), Recipe, str(path)
    )


def _build_settings(survey: PhotometricSurvey) -> dict[str, Any]:
    quantities, by_band = survey.quantities, dict[str, list[str]]()
    for name, spec in quantities.items():
        if spec.is_photometry:
            by_band.setdefault(spec.band or name, []).append(name)
    if not by_band:
        raise SkysiftError('no quantity has `kind = "magnitude"` or `kind = "flux"`. Add the survey\'s bands.')
    definitions, features, noisy_bands, hiding = {}, dict[str, str](), {}, {}
    for band, names in by_band.items():
        if (depth := quantities[names[0]].depth) is None:
            raise SkysiftError(f"the quantity '{names[0]}' has no `depth`. Add the magnitude at which it reaches 5σ.")
        for name in names:
            noisy_bands[name] = _describe_noise(survey, name, band, quantities[name].depth or depth)
            definitions[f"{_to_identifier(name)}_value"] = _format_magnitude(name, **noisy_bands[name])
        features |= _iter_band_features(names, noisy_bands[names[0]])
        columns = [column for name in names for column in (name, noisy_bands[name]["error"]) if column]
        hiding[f"{survey.title} {band}"] = {"columns": columns, "share": _HIDDEN_FRACTIONS["band"]}

    magnitudes = {band: f"{_to_identifier(names[0])}_value" for band, names in by_band.items()}
    ordered = list(magnitudes.values())
    from_middle = sorted(ordered, key=lambda name: abs(ordered.index(name) - len(ordered) // 2 + 0.25))
    definitions["survey_magnitude"] = f"coalesce({', '.join(from_middle)})" if ordered[1:] else ordered[0]
    colours = {f"{a}−{b}": f"{magnitudes[a]} - {magnitudes[b]}" for a, b in pairwise(magnitudes)}
    bounded = {"survey_magnitude": "survey_magnitude"}
    bounded |= {f"survey_colour_{index}": colour for index, colour in enumerate(colours.values(), 1)}
    # These keep a colour where the band between two others is missing.
    features |= {f"{name}_offset": f"{name} - survey_magnitude" for name in from_middle[1:]}
    features |= {_to_identifier(name): f'"{name}"' for name, spec in quantities.items() if spec.kind == "number"}
    errors = [band["error"] for band in noisy_bands.values() if band["error"]]
    sizes = [name for names in by_band.values() for name in names[1:]]
    for group, columns in (("errors", errors), ("sizes", sizes)):
        if columns:
            hiding[f"{survey.title} {group}"] = {"columns": columns, "share": _HIDDEN_FRACTIONS[group]}
    return {
        "columns": {name: spec.model_dump(mode="json", exclude_none=True) for name, spec in quantities.items()},
        "optional": list(quantities),
        "definitions": definitions,
        "features": bounded | features,
        "usable": "survey_magnitude is not null",
        "colours": dict(list(colours.items())[:10]),
        "hiding": hiding,
        "noise": {"bands": noisy_bands},
        "off_model": {"kind": "envelope", "features": list(bounded)},
    }


def _describe_noise(survey: PhotometricSurvey, name: str, band: str, depth: float) -> dict[str, Any]:
    """Return the fields of a `NoisyBand`."""
    spec = survey.quantities[name]

    def is_its_error(other: Quantity) -> bool:
        return (other.kind, other.band, other.variants) == (_ERROR_KINDS[spec.kind], spec.band, spec.variants)

    error = next((key for key, other in survey.quantities.items() if is_its_error(other)), None)
    if spec.kind == "flux" and spec.standard_unit not in _ZERO_POINTS:
        raise SkysiftError(f"the flux '{name}' has the unit '{spec.unit}'. Give one of {', '.join(_ZERO_POINTS)}.")
    if error and survey.quantities[error].standard_unit != spec.standard_unit:
        raise SkysiftError(f"'{name}' and its error '{error}' have different units. Give both the same `unit`.")
    zero_point = _ZERO_POINTS[str(spec.standard_unit)] if spec.kind == "flux" else None
    return {"error": error, "depth": depth, "zero_point": zero_point, "band": band}


def _compute_sky_noise(depth: float, zero_point: float) -> float:
    return math.pow(10, 0.4 * (zero_point - depth)) / 5


def _format_magnitude(name: str, depth: float, zero_point: float | None, **_: Any) -> str:
    """A flux becomes a magnitude that stays finite through zero (Lupton et al. 1999)."""
    if zero_point is None:
        return f'"{name}"'
    snr = f'"{name}" * {1 / _compute_sky_noise(depth, zero_point):.6e}'
    return f"{depth + 2.5 * math.log10(5):.4f} - 2.5 * log10(({snr} + sqrt(pow({snr}, 2) + 4)) / 2)"


def _iter_band_features(names: list[str], noise: dict[str, Any]) -> Iterator[tuple[str, str]]:
    first, error = _to_identifier(names[0]), noise["error"]
    yield f"{first}_present", f'"has_{names[0]}"'
    if error and noise["zero_point"] is None:
        yield f"{first}_noise", f'ln("{error}" + 0.005)'
    elif error:
        variance = _compute_sky_noise(noise["depth"], noise["zero_point"]) ** 2
        yield f"{first}_noise", f'ln("{error}" / sqrt(pow("{names[0]}", 2) + {variance:.6e}) + 0.005)'
    for name in map(_to_identifier, names[1:]):
        size = f"({first}_value - {name}_value) / {_SIZE_SCALE}"
        yield f"{name}_size", f"ln({size} + sqrt(pow({size}, 2) + 1))"


def _to_identifier(name: str) -> str:
    return re.sub(r"[^a-z0-9]+|^(?=\d)", "_", name)[:45]
