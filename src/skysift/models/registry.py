"""Selects the shipped model for a table's columns.

`sky` takes any bands. The others are the same model limited to some surveys, and are faster.
"""

from skysift.config.photometric_survey import load_surveys
from skysift.config.recipe import Recipe
from skysift.errors import SkysiftError
from skysift.models.model_file import LoadedModel, load_model
from skysift.preprocessing.band_names import looks_like_photometry
from skysift.preprocessing.column_mapping import ColumnMapping

GENERAL_MODEL = "sky"
_WISE_SURVEYS = {"allwise", "catwise", "unwise", "twomass"}
_SURVEYS_BY_MODEL = {
    "wise": _WISE_SURVEYS,
    "sdss-wise": {"sdss", *_WISE_SURVEYS},
    "ps1-wise": {"ps1", *_WISE_SURVEYS},
    "legacy-wise": {"legacy"},
}
_ASTROMETRY = ("gaia_pmra", "parallax")
_LEGACY_OPTICAL = ("flux_g", "flux_r", "flux_z")
_MAX_LISTED_COLUMNS = 8


def _find_measured_surveys(column_mapping: ColumnMapping) -> set[str]:
    """Return the surveys of which the table has photometry. Gaia's astrometry counts beside any photometry."""
    surveys = {
        key
        for key, survey in load_surveys().items()
        for name, spec in survey.quantities.items()
        if spec.is_photometry and column_mapping.has_quantity(name) and (key != "legacy" or name in _LEGACY_OPTICAL)
    }
    return surveys | {"gaia"} if surveys and any(map(column_mapping.has_quantity, _ASTROMETRY)) else surveys


def find_compatible_models(column_mapping: ColumnMapping) -> list[str]:
    """Return the shipped models that can classify the table. The first is the smallest that uses all its surveys."""
    surveys = _find_measured_surveys(column_mapping)
    complete = [name for name, used in _SURVEYS_BY_MODEL.items() if surveys <= used][:1]
    # A model with optical bands is listed only for a table that has them.
    partial = [name for name, used in _SURVEYS_BY_MODEL.items() if surveys & (used - _WISE_SURVEYS or used)]
    return list(dict.fromkeys([*complete, GENERAL_MODEL, *partial])) if surveys else []


def select_model(column_mapping: ColumnMapping) -> LoadedModel:
    if compatible := find_compatible_models(column_mapping):
        return load_model(compatible[0])
    raise build_no_photometry_error(column_mapping, "any shipped model")


def check_has_photometry(recipe: Recipe, column_mapping: ColumnMapping) -> None:
    """A recipe whose quantities are all optional still needs one band."""
    specs = column_mapping.specs
    bands = [name for name in recipe.feature_quantities if name in specs and specs[name].is_photometry]
    if bands and not any(map(column_mapping.has_quantity, bands)):
        raise build_no_photometry_error(column_mapping, recipe.name, "w1mpro" if "w1mpro" in bands else bands[0])


def build_no_photometry_error(column_mapping: ColumnMapping, model_name: str, example: str = "w1mpro") -> SkysiftError:
    photometry = ", ".join(list(filter(looks_like_photometry, column_mapping.table.columns))[:_MAX_LISTED_COLUMNS])
    return SkysiftError(
        f"{column_mapping.table.name} has no band that {model_name} uses{photometry and f' among {photometry}'}. "
        f"If its columns have other names, give them, as in --column {example}=NAME. Otherwise match it to a survey "
        "such as AllWISE or Gaia, or train a model."
    )
