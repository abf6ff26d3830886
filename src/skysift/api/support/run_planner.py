"""Converts a project to a list of steps, and validates it before any step runs."""

import re
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

from skysift.api.classify import classify
from skysift.api.fetch import execute_fetch
from skysift.api.fit_selection_function import fit_selection_function
from skysift.api.label import label
from skysift.api.match import match
from skysift.api.report import report
from skysift.api.select import select
from skysift.api.support.results import Result, to_json_value
from skysift.api.train import train
from skysift.api.validate import validate
from skysift.archives.fetch_plan import plan_fetch
from skysift.archives.regions import parse_region
from skysift.archives.schema import list_builtin_archives
from skysift.config.output_columns import SUBCLASSES
from skysift.config.project import (
    CatalogueSettings,
    Paths,
    Project,
    SelectionFunctionSettings,
    SelectSettings,
    SpectraSettings,
)
from skysift.config.recipe import list_builtin_recipes, load_recipe
from skysift.config.spectroscopic_survey import list_spectroscopic_surveys, load_spectroscopic_survey
from skysift.errors import SkysiftError, format_suggestion
from skysift.execution.manifest import MANIFEST_DIRECTORY, Step
from skysift.execution.pool import ExecutionOptions
from skysift.models.model_file import list_shipped_models, load_model
from skysift.tables.dust_maps import list_dust_files, split_qualifiers
from skysift.tables.selection import split_selector
from skysift.version import __version__

Job = Callable[..., Result]
SpectraSource = tuple[str | Path, list[Path]]
"""A spectroscopic survey's name or TOML file, and the files of its spectra."""


class RunPlanner:
    """Paths in `project` are relative to `base_directory`. Outputs go to `directory`."""

    def __init__(self, project: Project, base_directory: Path, directory: Path, execution: ExecutionOptions) -> None:
        self.project, self.base_directory, self.run_directory = project, base_directory, directory
        self.local_options: dict[str, Any] = {"workers": execution.workers}
        self.cluster_options = self.local_options | {"scheduler": execution.scheduler}
        self.shuffle_options: dict[str, Any] = self.cluster_options | {"scratch": execution.scratch}
        self.steps: dict[str, Step] = {}
        self.input_paths: list[Path] = []
        self.fetched_surveys: set[str] = set()
        region = project.region
        moc = self._resolve_paths(region.moc)[0] if region and region.moc else None
        self.region = parse_region(region.cone, region.box, moc, region.all_sky) if region else None
        if project.model:
            self.model = self._resolve_name(project.model, list_shipped_models())
            self.recipe = load_model(self.model).model.recipe
        else:
            self.recipe = load_recipe(self._resolve_name(str(project.recipe), list_builtin_recipes()))
        self.dust, self.dust_paths = self._plan_dust()

    def plan_steps(self) -> list[Step]:
        project, dust, dust_paths = self.project, self.dust, self.dust_paths
        sources = [self._plan_spectra(spectra) for spectra in (project.train, *project.validation) if spectra]
        table, columns = self._plan_matches()
        if project.train:
            model = self._plan_training(self._plan_labels(table, columns, project.train, sources.pop(0)))
        else:
            model = Path(list_shipped_models().get(str(self.model), self.model))
        job: Job = partial(classify, table, model=model, dust=dust, **self.cluster_options)
        settings = {**project.classify.model_dump(), "columns": columns}
        classified = self._add_step("classify", "classified", [*table, model, *dust_paths], job, settings)
        for selection in project.select:
            self._plan_selection(selection, classified)
        for spectra, (survey, paths) in zip(project.validation, sources, strict=True):
            name = _to_slug(Path(spectra.survey).stem)
            job = partial(
                validate, classified, against=paths, survey=survey, model=model, dust=dust, **self.local_options
            )
            settings = {"radius": spectra.radius, "spectra_columns": spectra.columns}
            inputs = [classified, model, *paths, *dust_paths, *([survey] if isinstance(survey, Path) else [])]
            self._add_step(f"validate {name}", f"validation-{name}.html", inputs, job, settings)
        job = partial(report, classified, model=model, dust=dust, **self.cluster_options)
        self._add_step("report", "report.html", [classified, model, *dust_paths], job)
        self._check_plan()
        return list(self.steps.values())

    def _plan_dust(self) -> tuple[list[str], list[Path]]:
        """Return the values of `--dust`, and the paths of the maps."""
        if self.project.dust in ("sfd", ("sfd",)):
            directory = self._plan_fetch("sfd", is_dust=True)
            return [str(directory)], [directory]
        dust = [str(path) for path in self._join_paths(self.project.dust)]
        self.input_paths += (paths := [path for path, _ in list_dust_files(dust)])
        return dust, paths

    def _plan_spectra(self, spectra: SpectraSettings) -> SpectraSource:
        survey = self._resolve_name(spectra.survey, list_spectroscopic_surveys())
        load_spectroscopic_survey(survey)  # Raises now if its file is invalid.
        if spectra.path:
            return survey, self._resolve_paths(spectra.path)
        if survey not in list_builtin_archives():
            raise SkysiftError(f"the spectra of {spectra.survey} cannot be fetched. Give their file as `path`.")
        return survey, [self._plan_fetch(str(survey), all_columns=True)]

    def _plan_catalogue(self, catalogue: CatalogueSettings) -> list[Path]:
        if catalogue.path:
            return self._resolve_paths(catalogue.path)
        return [self._plan_fetch(str(catalogue.survey), catalogue.all_columns)]

    def _plan_matches(self) -> tuple[list[Path], dict[str, str]]:
        """Return the table to classify, and the `columns` that its metadata does not record."""
        table, columns = self._plan_catalogue(self.project.catalogue), self.project.catalogue.columns
        for number, catalogue in enumerate(self.project.match, 1):
            right = self._plan_catalogue(catalogue)
            name = _to_slug(Path(catalogue.survey).stem) if catalogue.survey else str(number)
            settings = catalogue.model_dump(exclude=set(CatalogueSettings.model_fields))
            settings |= {"columns": columns, "right_columns": catalogue.columns}
            job = partial(match, table, right, recipe=self.recipe, **self.shuffle_options)
            table, columns = [self._add_step(f"match {name}", f"matched-{name}", [*table, *right], job, settings)], {}
        return table, columns

    def _plan_labels(
        self, table: list[Path], columns: dict[str, str], spectra: SpectraSettings, source: SpectraSource
    ) -> Path:
        survey, paths = source
        job = partial(label, table, paths, survey=survey, recipe=self.recipe, **self.shuffle_options)
        settings = {"radius": spectra.radius, "columns": columns, "spectra_columns": spectra.columns}
        extra_key = [load_spectroscopic_survey(survey), self.recipe.label_cuts]
        return self._add_step("label", "labelled.parquet", [*table, *paths], job, settings, extra_key)

    def _plan_training(self, labelled: Path) -> Path:
        options = {"dust": self.dust, **self.local_options}

        def train_model(model: Path, predictions: Path, **settings: Any) -> Result:
            return train(labelled, model, recipe=self.recipe, predictions=predictions, **options, **settings)

        inputs, settings = [labelled, *self.dust_paths], self.project.classify.model_dump(exclude={"priors"})
        self._add_step("train", "model.skysift out-of-fold.parquet", inputs, train_model, settings, self.recipe)
        model, predictions = self.steps["train"].outputs
        job = partial(validate, predictions, model=model, **options)
        inputs = [predictions, model, *self.dust_paths]
        self._add_step("validate out-of-fold", "validation-out-of-fold.html", inputs, job)
        return model

    def _plan_selection(self, selection: SelectSettings, classified: Path) -> None:
        kind, choices = "sample", [*self.recipe.samples]
        if selection.sample is None:
            subclasses = [name for name in SUBCLASSES if name in self.recipe.classes.get("star", ())]
            classes = [*self.recipe.classes, *self.recipe.parents.values(), "extragalactic", *subclasses]
            kind, choices = "class", [*dict.fromkeys(classes)]
        if (target := str(selection.sample or selection.pred_class)) not in choices:
            hint = f"{format_suggestion(target, choices)} It has {', '.join(choices) or 'none'}."
            raise SkysiftError(f"{self.recipe.name} has no {kind} '{target}'.{hint}")
        if selection.sample and self.recipe.samples[target].exclude_known and not selection.known:
            raise SkysiftError(f"the sample '{target}' excludes known sources. Give their list as `known`.")
        known = self._resolve_paths(selection.known) if selection.known else []
        name = _to_slug(selection.sample or f"{target}-{selection.purity}")
        job = partial(select, classified, known=known or None, dust=self.dust, **self.shuffle_options)
        settings = {"sample": selection.sample, "class_": selection.pred_class, "purity": selection.purity}
        sample = self._add_step(
            f"select {name}", f"sample-{name}", [classified, *known, *self.dust_paths], job, settings
        )
        if selection.selection_function:
            self._plan_selection_function(name, selection.selection_function, sample)

    def _plan_selection_function(self, name: str, settings: SelectionFunctionSettings, sample: Path) -> None:
        masks = self._resolve_paths(settings.mask) if settings.mask else []
        templates = {key: self._join_paths(value)[0] for key, value in settings.templates.items()}
        paths = [self._resolve_paths(str(split_qualifiers(value)[0]))[0] for value in settings.templates.values()]
        options: dict[str, Any] = {"dust": self.dust, "mask": masks[0] if masks else None, "templates": templates}
        job = partial(fit_selection_function, sample, **options, **self.local_options)
        inputs, arguments = (
            [sample, *masks, *paths, *self.dust_paths],
            settings.model_dump(exclude={"mask", "templates"}),
        )
        self._add_step(f"selection-function {name}", f"selection-{name}", inputs, job, arguments, settings.templates)

    def _plan_fetch(self, survey: str, all_columns: bool = False, is_dust: bool = False) -> Path:
        if self.region is None and not is_dust:
            raise SkysiftError(f"there is no `[region]` to fetch {survey} for. Add one.")
        archive, recipe = self._resolve_name(survey, list_builtin_archives()), None if all_columns else self.recipe
        plan = plan_fetch(archive, self.region, recipe, bool(self.project.train), self.project.archives.get(survey, {}))
        if (plan.route == "files") != is_dust:
            raise SkysiftError(f"{survey} provides {'no maps' if is_dust else 'no table'}. Name another archive.")
        self.fetched_surveys.add(survey)
        name = _to_slug(Path(survey).stem)
        job = partial(execute_fetch, plan, overwrite=True, **self.cluster_options)
        # The key omits `__version__`, so that an upgrade repeats no download.
        step = Step(f"fetch {name}", (self.run_directory / name,), (), plan.get_identity(), partial(_run_job, job))
        if self.steps.get(step.name, step).settings != step.settings:
            raise SkysiftError(f"{name} is fetched twice, with different settings. Remove one.")
        return self.steps.setdefault(step.name, step).outputs[0]

    def _add_step(
        self, name: str, outputs: str, inputs: list[Path], job: Job, settings: Any = None, extra_key: Any = None
    ) -> Path:
        """Return the path of the first of the space-separated `outputs`. `settings` are keyword arguments of `job`,
        and `extra_key` is whatever its result depends on besides them and `inputs`."""
        if name in self.steps:
            raise SkysiftError(f"the step '{name}' is defined twice. Remove one.")
        paths, settings = tuple(self.run_directory / output for output in outputs.split()), settings or {}
        # A `dust` value can hold options that the file's signature misses, as in map.fits:galactic,ring.
        dust = self.project.dust if set(inputs) & set(self.dust_paths) else None
        key = to_json_value([__version__, settings, extra_key, dust])
        job = partial(job, overwrite=True, **settings)
        self.steps[name] = Step(name, paths, tuple(inputs), key, partial(_run_job, job))
        return paths[0]

    def _join_paths(self, values: Paths) -> list[Path]:
        return [self.base_directory / expand_home(value) for value in ([values] if isinstance(values, str) else values)]

    def _resolve_name(self, name: str, builtin_names: Collection[str]) -> str | Path:
        """Return one of `builtin_names`, or the path of an input file."""
        if name.lower() in builtin_names:
            return name.lower()
        if not (path := self.base_directory / expand_home(name)).is_file():
            hint = format_suggestion(name, builtin_names) or " Check the name."
            choices = ", ".join(builtin_names)
            raise SkysiftError(f"'{name}' is neither a file beside the project nor one of {choices}.{hint}")
        self.input_paths.append(path)
        return path

    def _resolve_paths(self, values: Paths) -> list[Path]:
        paths = self._join_paths(values)
        for path, _ in map(split_selector, paths):
            if not path.exists():
                raise SkysiftError(f"{path} does not exist. Paths are relative to the project file.")
            self.input_paths.append(path)
        return paths

    def _check_plan(self) -> None:
        if unused := sorted(set(self.project.archives) - self.fetched_surveys):
            hint = format_suggestion(unused[0], self.fetched_surveys) or " Remove it."
            raise SkysiftError(f"`archives.{unused[0]}` names no archive that is fetched.{hint}")
        step_outputs = [path for step in self.steps.values() for path in step.outputs]
        for output in (outputs := [self.run_directory / MANIFEST_DIRECTORY, *step_outputs]):
            if outputs.count(output) > 1:
                raise SkysiftError(f"two steps would write {output}. Rename the archive's file.")
            for path in self.input_paths:
                if path.resolve().is_relative_to(output.resolve()) or output.resolve().is_relative_to(path.resolve()):
                    raise SkysiftError(f"the input {path} overlaps the output {output}. Choose another `folder`.")


def _run_job(job: Job, *outputs: Path) -> dict[str, Any]:
    return job(*outputs).summary()


def expand_home(path: str) -> Path:
    return Path(path).expanduser() if path.startswith("~/") else Path(path)


def _to_slug(name: str) -> str:
    """Return a safe directory name, with no suffix that would select an output format."""
    return re.sub(r"[^a-z0-9_-]", "_", name.lower())
