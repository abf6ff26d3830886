"""The schema of project files. Each field's docstring is its entry in the manual.

Paths are relative to the project file.
"""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from skysift.config.base import Settings, list_builtin_files
from skysift.config.choices import JoinMode, MagnitudeMode, PairMode


def _check_name(name: str) -> str:
    if not name.strip() or not name.isprintable() or max(len(segment.encode()) for segment in name.split("/")) > 200:
        raise ValueError(f"{name[:70]!r} is not a usable name")
    return name


Text = Annotated[str, Field(max_length=2000), AfterValidator(_check_name)]
Paths = Text | Annotated[tuple[Text, ...], Field(min_length=1)]
Arcseconds = Annotated[float, Field(gt=0, le=3600)]


def list_example_projects() -> dict[str, Path]:
    return list_builtin_files("config/projects")


class RegionSettings(Settings):
    """The region to fetch, as for `fetch`. Give one of these."""

    cone: tuple[float, float, float] | None = None
    box: tuple[float, float, float, float] | None = None
    moc: Text | None = None
    all_sky: bool = False

    @model_validator(mode="after")
    def _check_single_region(self) -> Self:
        if sum(map(bool, (self.cone, self.box, self.moc, self.all_sky))) != 1:
            raise ValueError("give one of `cone`, `box`, `moc` and `all_sky = true`")
        return self


class CatalogueSettings(Settings):
    """A table of photometry or astrometry. Give `survey` or `path`."""

    survey: Text | None = None
    """The archive to fetch it from: a built-in name, or a TOML file."""
    path: Paths | None = None
    """Existing files or directories that contain it."""
    columns: dict[Text, Text] = {}
    """The column of each quantity that is not detected automatically."""
    all_columns: bool = False
    """Fetch every column that the archive's description lists, and not only the recipe's."""

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if (self.survey is None) == (self.path is None):
            raise ValueError("give either `survey` or `path`")
        return self


class MatchSettings(CatalogueSettings):
    """An additional table, matched to the result of the previous step."""

    radius: Arcseconds
    pairs: PairMode = "nearest"
    join: JoinMode = "inner"
    proper_motion: bool = True
    epoch: float | None = None
    right_epoch: float | None = None


class SpectraSettings(Settings):
    """A list of spectra, to train on or to validate against."""

    survey: Text
    """The spectroscopic survey, as for `label`. Without `path`, the archive of this name is fetched."""
    path: Paths | None = None
    """Existing files or directories that contain the list."""
    radius: Arcseconds = 1.0
    columns: dict[Text, Text] = {}
    """The list's column for each quantity that is not detected automatically."""


class ClassifySettings(Settings):
    """As for `classify`."""

    priors: Text | None = None
    redshift: bool = False
    magnitudes: MagnitudeMode = "check"
    """Applies to training too."""


class SelectionFunctionSettings(Settings):
    """As for `selection-function`. The dust map is the project's."""

    mask: Text | None = None
    templates: dict[Text, Text] = {}
    random_factor: float = Field(10, gt=0, le=1000)
    seed: int = Field(0, ge=0)


class SelectSettings(Settings):
    """A sample to write, as for `select`. Give `sample`, or `pred_class` and `purity`."""

    sample: Text | None = None
    pred_class: Text | None = None
    purity: float | None = Field(None, gt=0, lt=1)
    known: Paths | None = None
    """A list of sources to exclude."""
    selection_function: SelectionFunctionSettings | None = None
    """Also fit the sample's selection function. `{}` gives the defaults."""

    @model_validator(mode="after")
    def _check_single_criterion(self) -> Self:
        if not (self.sample is None) == (self.pred_class is not None) == (self.purity is not None):
            raise ValueError("give either `sample`, or both `pred_class` and `purity`")
        return self


class Project(Settings):
    """The pipeline from the archives to a classified catalogue and its reports."""

    description: str = ""
    folder: Text | None = None
    """The output directory. By default, it is named after the project file."""
    recipe: Text | None = None
    """The recipe to train, on the spectra under `train`."""
    model: Text | None = None
    """A trained model, instead of `recipe` and `train`."""
    dust: Paths = ()
    """`sfd` to fetch the SFD maps, or map files as for `--dust`."""
    region: RegionSettings | None = None
    catalogue: CatalogueSettings
    """The table to classify."""
    match: tuple[MatchSettings, ...] = ()
    train: SpectraSettings | None = None
    classify: ClassifySettings = ClassifySettings()
    select: tuple[SelectSettings, ...] = ()
    validation: tuple[SpectraSettings, ...] = ()
    """Surveys to validate against. A trained model is also validated on its out-of-fold predictions."""
    archives: dict[Text, dict[str, Any]] = {}
    """Overrides of an archive's description, under its name: `archives.ps1.tap.url = "…"`."""

    @model_validator(mode="after")
    def _check_single_model_source(self) -> Self:
        if not (self.model is None) == (self.recipe is not None) == (self.train is not None):
            raise ValueError("give either `recipe` and `[train]`, or `model`")
        return self
