"""An MkDocs hook that generates the reference pages from the package itself."""

import contextlib
import io
import typing
from importlib import import_module

from mkdocs.structure.files import File

import skysift
from skysift.api.support.results import Result
from skysift.cli.main import app, main
from skysift.config.base import Settings
from skysift.config.photometric_survey import load_surveys
from skysift.config.recipe import Recipe
from skysift.flags import FLAG_DESCRIPTIONS, UNCLASSIFIED


def render_output(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as stdout, contextlib.suppress(SystemExit):
        main(list(arguments))
    return f"```text\n{stdout.getvalue()}```\n"


def render_commands():
    names = [command.name or command.callback.__name__.replace("_", "-") for command in app.registered_commands]
    sections = (f"## {name}\n\n{render_output(name, '--help')}" for name in names)
    return "# Commands\n\nInvalid input exits with status 2.\n\n" + "\n".join(sections)


def render_functions():
    page = (
        "# Python\n\nEach function is `skysift.NAME`. Invalid input raises `skysift.SkysiftError`. A result's "
        "`summary()` is what `--json` prints. The examples run in the directory of `skysift demo`.\n\n"
    )
    for name in skysift.__all__:
        if name.islower() and not name.startswith("_"):
            page += f"::: skysift.api.{name}.{name}\n\n"
            module = import_module(f"skysift.api.{name}")
            for member in vars(module).values():
                if isinstance(member, type) and issubclass(member, Result) and member.__module__ == module.__name__:
                    page += f"::: {member.__module__}.{member.__name__}\n"
                    page += "    options: {heading_level: 3, members: false}\n\n"
                    page += "Fields: " + ", ".join(f"`{field}`" for field in member.__dataclass_fields__) + ".\n\n"
    page += "::: skysift.plots\n    options: {filters: ['^plot_']}\n\n"
    for estimator in ("SvmClassifier", "NetworkClassifier", "Autoencoder"):
        page += f"::: skysift.learn.estimators.{estimator}\n    options: {{members: false}}\n\n"
    return page


def find_section_schema(annotation):
    if isinstance(annotation, type) and not typing.get_origin(annotation) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(find_section_schema, typing.get_args(annotation))), None)


def render_keys(schema=Recipe, path="", section_paths=None):
    """Render a table of keys for `schema` and each nested schema. `section_paths` holds those already rendered."""
    section_paths = {} if section_paths is None else section_paths
    rows, subsections = "", ""
    section_paths[schema] = path
    docstrings = read_field_docstrings(schema)
    for name, field in schema.model_fields.items():
        section, key_path = find_section_schema(field.annotation), f"{path}.{name}".lstrip(".")
        key_path += ".NAME" if section and typing.get_origin(field.annotation) is dict else ""
        choices = typing.get_args(field.annotation) if typing.get_origin(field.annotation) is typing.Literal else ()
        description = docstrings.get(name, "") + "".join(f" `{choice}`" for choice in choices)
        default = "" if section or field.default in (None, (), {}, "") else f"`{field.default}`"
        if section and section not in section_paths:
            subsections += render_keys(section, key_path, section_paths)
        description += f" See `[{section_paths[section]}]`." if section else ""
        rows += f"| `{name}` | {'required' if field.is_required() else default} | {description.strip()} |\n"
    title = f"## [{path}]" if path else "# Recipe keys"
    return f"{title}\n\n{schema.__doc__}\n\n| Key | Default | Meaning |\n|---|---|---|\n{rows}\n{subsections}"


def read_field_docstrings(schema):
    import griffe

    members = griffe.load(f"{schema.__module__}.{schema.__name__}").members
    return {name: " ".join(member.docstring.value.split()) for name, member in members.items() if member.docstring}


def render_cards():
    page = "# Model cards\n\nWhat `skysift info NAME` prints. Scores are from held-out rows.\n\n"
    return page + "\n".join(f"## {name}\n\n{render_output('info', name)}" for name in skysift.recipes().models)


def render_columns():
    page = (
        "# Flags and quantities\n\n## Bits of `sift_flags`\n\n| Value | `skysift.Flag` | The "
        "row… | Gets a class |\n|---|---|---|---|\n"
    )
    for flag, meaning in FLAG_DESCRIPTIONS.items():
        page += f"| {int(flag)} | `{flag.name}` | {meaning} | {'no' if flag & UNCLASSIFIED else 'yes'} |\n"
    for survey in load_surveys().values():
        page += f"\n## {survey.title}\n\n| Quantity | Other names | Missing values |\n|---|---|---|\n"
        for name, quantity in survey.quantities.items():
            aliases = {*quantity.names, *(dialect.names[name] for dialect in survey.dialects if name in dialect.names)}
            missing = ", ".join(f"{value:g}" for value in quantity.missing)
            page += f"| `{name}` | {', '.join(f'`{alias}`' for alias in sorted(aliases))} | {missing} |\n"
    return page


def on_files(files, config):
    pages = {"commands": render_commands(), "python": render_functions(), "recipes": render_keys()}
    pages |= {"cards": render_cards(), "columns": render_columns()}
    for name, content in pages.items():
        files.append(File.generated(config, f"reference/{name}.md", content=content))
    return files
