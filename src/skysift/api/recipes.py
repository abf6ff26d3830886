"""`recipes`: list the built-in recipes, or return one as TOML."""

from dataclasses import dataclass
from pathlib import Path

from skysift.api.support.results import Result
from skysift.config.base import locate_file
from skysift.config.recipe import list_builtin_recipes, load_recipe
from skysift.config.recipe_includes import format_without_includes
from skysift.config.spectroscopic_survey import list_spectroscopic_surveys, load_spectroscopic_survey
from skysift.models.model_file import is_model_file, list_shipped_models, load_model
from skysift.tables.writer import PathLike


@dataclass(frozen=True, kw_only=True)
class RecipesResult(Result):
    """The dictionaries map names to descriptions. `text` is the TOML of `name`."""

    recipes: dict[str, str]
    models: list[str]
    spectroscopic_surveys: dict[str, str]
    text: str | None


def recipes(name: str | PathLike | None = None) -> RecipesResult:
    """List the built-in recipes and spectroscopic surveys, or return one as TOML to edit.

    Args:
        name: A recipe, a spectroscopic survey, or a model file (for its recipe).

    Examples:
        >>> "sky" in skysift.recipes().models
        True
    """
    text = None
    if name is not None and is_model_file(Path(name)):
        import tomlkit

        text = tomlkit.dumps(load_model(name).model.recipe.model_dump(mode="json", exclude_none=True))
    elif name is not None:
        path = locate_file(name, list_builtin_recipes() | list_spectroscopic_surveys(), "recipe")
        text = format_without_includes(path)
    return RecipesResult(
        recipes={key: load_recipe(key).description for key in list_builtin_recipes()},
        models=list(list_shipped_models()),
        spectroscopic_surveys={key: load_spectroscopic_survey(key).title for key in list_spectroscopic_surveys()},
        text=text,
    )
