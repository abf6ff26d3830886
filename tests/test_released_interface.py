"""Every released parameter, option, JSON key and TOML key still exists, with the same default.

`stored/interface-*.json` holds the output of `describe_interface` for each release. Additions are allowed.
"""

import dataclasses
import inspect
import json
import typing
from pathlib import Path

import pytest
import typer
from pydantic import BaseModel

import skysift
from skysift.archives.schema import Archive
from skysift.cli.main import app
from skysift.config.photometric_survey import PhotometricSurvey
from skysift.config.project import Project
from skysift.config.recipe import Recipe
from skysift.config.spectroscopic_survey import SpectroscopicSurvey
from skysift.learn import estimators

RELEASES = sorted((Path(__file__).parent / "stored").glob("interface-*.json"))
assert RELEASES


def describe_parameters(function):
    """A positional parameter is pinned with its index."""
    return [
        f"{'' if parameter.kind == parameter.KEYWORD_ONLY else f'{index}:'}{parameter.name}"
        + ("" if parameter.default is parameter.empty else f"={parameter.default!r}")
        for index, parameter in enumerate(inspect.signature(function).parameters.values())
    ]


def describe_options(command):
    for parameter in command.params:
        is_option = parameter.param_type_name == "option"
        for name in parameter.opts if is_option else [f"argument {command.params.index(parameter)}"]:
            yield f"{name}={parameter.default!r}"


def list_keys(annotation, prefix="", parents=()):
    """Yield the dotted path of each field below `annotation`, and each value that a `Literal` allows."""
    if typing.get_origin(annotation) is typing.Literal:
        yield from (f"{prefix[:-1]}={value}" for value in typing.get_args(annotation))
        return
    fields = {}
    is_class = isinstance(annotation, type) and not typing.get_origin(annotation) and annotation not in parents
    if is_class and dataclasses.is_dataclass(annotation):
        hints = typing.get_type_hints(annotation)
        # A field that is excluded from repr holds data, and has no JSON keys below it.
        fields = {field.name: hints[field.name] if field.repr else None for field in dataclasses.fields(annotation)}
    elif is_class and issubclass(annotation, BaseModel):
        fields = {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
    for name, field_type in fields.items():
        yield prefix + name
        yield from list_keys(field_type, f"{prefix}{name}.", (*parents, annotation))
    for argument in typing.get_args(annotation):
        yield from list_keys(argument, prefix, parents)


def describe_interface():
    interface = {"flags": [f"{flag.name}={flag.value}" for flag in skysift.Flag]}
    for name in skysift.__all__:
        if inspect.isfunction(function := getattr(skysift, name)):
            interface[f"function {name}"] = describe_parameters(function)
            interface[f"result {name}"] = list_keys(typing.get_type_hints(function)["return"])
    for name, command in typer.main.get_command(app).commands.items():
        interface[f"command {name}"] = describe_options(command)
    for name in ("SvmClassifier", "NetworkClassifier", "Autoencoder"):
        interface[f"estimator {name}"] = describe_parameters(getattr(estimators, name))
    schemas = {
        "recipe": Recipe,
        "project": Project,
        "photometric survey": PhotometricSurvey,
        "spectroscopic survey": SpectroscopicSurvey,
        "archive": Archive,
    }
    interface |= {f"toml {name}": list_keys(schema) for name, schema in schemas.items()}
    return {section: sorted(set(entries)) for section, entries in interface.items()}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_nothing_released_is_removed_or_renamed(release):
    current = describe_interface()
    # A required parameter may gain a default.
    current = {section: {*entries, *(e.partition("=")[0] for e in entries)} for section, entries in current.items()}
    missing = [
        f"{section}: {entry}"
        for section, entries in json.loads(release.read_text("utf-8")).items()
        for entry in entries
        if entry not in current.get(section, ())
    ]
    assert missing == []
