"""Reads a TOML file into a Pydantic model, and reports a validation failure as one `SkysiftError`."""

import tomllib
import typing
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from skysift.config import sql
from skysift.errors import SkysiftError, format_suggestion, summarise_error

MAX_BYTES = 1 << 20


class Settings(BaseModel):
    """Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


SettingsT = TypeVar("SettingsT", bound=Settings)
Sql = Annotated[str, AfterValidator(lambda expression: sql.parse_expression(expression).text)]
LowerCase = Annotated[str, AfterValidator(lambda value: value.strip().lower())]


def declare_added_key(default: Any) -> Any:
    """Declare a key that release 0.1.0 lacks. At its default it is not stored, so model hashes do not change."""
    return Field(default, exclude_if=lambda value: value == default)


def list_builtin_files(directory: str, suffix: str = ".toml") -> dict[str, Path]:
    """Return the files in `directory`, which is relative to the package root, by name without `suffix`."""
    paths = sorted((Path(__file__).parents[1] / directory).glob(f"*{suffix}"))
    return {path.name.removesuffix(suffix): path for path in paths}


def locate_file(name_or_path: object, builtin_files: dict[str, Path], noun: str) -> Path:
    """Resolve a key of `builtin_files`, or else a path. `noun` names the file type in the error message."""
    if isinstance(name_or_path, str) and (key := name_or_path.strip().lower()) in builtin_files:
        return builtin_files[key]
    if (path := Path(str(name_or_path)).expanduser()).is_file():
        return path
    raise SkysiftError(
        f"'{name_or_path}' is neither a file nor a built-in {noun}."
        f"{format_suggestion(str(name_or_path), builtin_files)} The built-in ones are {', '.join(builtin_files)}."
    )


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SkysiftError(f"it is larger than {MAX_BYTES >> 20} MB")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise SkysiftError(f"{path} is not a UTF-8 TOML file: {summarise_error(error)}. Correct it.") from None


def read_settings(path: Path, schema: type[SettingsT]) -> SettingsT:
    return validate_settings(read_toml(path), schema, str(path))


def validate_settings(content: Any, schema: type[SettingsT], source_name: str) -> SettingsT:
    try:
        return schema.model_validate(content)
    except ValidationError as validation_error:
        errors = validation_error.errors()
    # A misspelt key is reported as both unknown and missing. The unknown key is the cause.
    error = next((error for error in errors if error["type"] == "extra_forbidden"), errors[0])
    key_path = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        suggestion = format_suggestion(str(error["loc"][-1]), _collect_keys(schema)) or " Remove it."
        raise SkysiftError(f"{source_name}: the key `{key_path}` is unknown.{suggestion}")
    if error["type"] == "missing":
        raise SkysiftError(f"{source_name}: the key `{key_path}` is missing. Add it.")
    reason = error["msg"].removeprefix("Value error, ").rstrip(".")
    location = f"{source_name}: `{key_path}`" if key_path else source_name
    raise SkysiftError(f"{location}: {reason}{'' if reason[-1] == '?' else '. Correct it.'}")


def _collect_keys(annotation: Any) -> set[str]:
    if isinstance(annotation, type) and typing.get_origin(annotation) is None and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        return {*fields, *(key for field in fields.values() for key in _collect_keys(field.annotation))}
    return {key for argument in typing.get_args(annotation) for key in _collect_keys(argument)}
