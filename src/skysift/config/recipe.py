"""The schema of recipe files. Each field's docstring is its entry in the manual."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from skysift.config import sql
from skysift.config.base import (
    LowerCase,
    Settings,
    Sql,
    declare_added_key,
    list_builtin_files,
    locate_file,
    read_toml,
    validate_settings,
)
from skysift.config.output_columns import get_probability_column
from skysift.config.photometric_survey import Quantity
from skysift.config.recipe_includes import expand_includes
from skysift.errors import format_suggestion

MAX_FEATURES = 200
MAX_CLASSES = 20
BASE_CLASSES = ("star", "galaxy", "quasar", "extragalactic")


def _normalise_identifier(name: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,59}", name := name.strip().lower()):
        raise ValueError(f"'{name[:70]}' must be letters, digits and underscores, and not begin with a digit")
    return name


Identifier = Annotated[str, AfterValidator(_normalise_identifier)]
Layers = Annotated[tuple[Annotated[int, Field(ge=1, le=512)], ...], Field(min_length=1, max_length=8)]
CaseInsensitive = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Cut(Settings):
    """A condition that a row must satisfy. A string is shorthand for `{ keep = "…" }`."""

    keep: Sql
    """True for the rows to keep."""
    optional: bool = False
    """Skip the cut, and report that, if its columns are missing from a table."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, content: Any) -> Any:
        return {"keep": content} if isinstance(content, str) else content


class ExtraFeature(Settings):
    """A feature that `use` enables, with its associated cut."""

    value: Sql
    keep: Sql = "true"
    """True for the rows in which `value` is valid."""
    use: bool = False


class HiddenColumnGroup(Settings):
    """Columns that are null in random training rows, so that a network can classify tables without them."""

    columns: tuple[LowerCase, ...]
    share: float = Field(0.2, ge=0, le=1)
    """The fraction of training rows in which `columns` are null."""


class NoisyBand(Settings):
    """A magnitude or flux to which training adds noise."""

    error: LowerCase | None = None
    """The quantity that holds its 1σ error."""
    depth: float
    """The magnitude at which the survey reaches 5σ."""
    zero_point: float | None = None
    """For a flux: the magnitude of a flux of 1."""
    band: str = ""
    """Quantities of one band, such as a PSF and a model magnitude, get correlated noise."""


class Noise(Settings):
    """Noisier copies of the training rows, from which a network learns how little a noisy colour says."""

    bands: dict[LowerCase, NoisyBand] = Field(min_length=1)
    share: float = Field(0.4, ge=0, le=1)
    """The fraction of training rows that are made noisier."""
    dim: bool = True
    """Also make some rows fainter, down to the survey's depth. It needs every band of the recipe in `bands`."""


class Training(Settings):
    """How the training rows are sampled, weighted and scored."""

    per_class: int | None = Field(None, ge=10)
    """The maximum number of sources per class, sampled at random. By default, all."""
    folds: int = Field(5, ge=2, le=100)
    seed: int = Field(0, ge=0, lt=2**63)
    balance: bool = False
    """Weight each class by the largest class's row count divided by its row count."""
    error: Sql | None = None
    """A row's magnitude errors in quadrature, σ, for the error-weighted ("fuzzy") fit."""
    fuzzy_sigma: float | None = Field(None, gt=0)
    """σ₀ in the weight 1 / (1 + σ²/σ₀²), normalised to mean 1 in each class. By default, no such weights."""


class Oversampling(Settings):
    """Mock sources for an under-represented class: real sources, perturbed by the median errors."""

    rare: Identifier
    common: Identifier
    ratio: float = Field(0.8, gt=0, le=10)
    """The target size of `rare` relative to `common`. The mock count is rounded up to a multiple of ten."""
    errors: dict[LowerCase, LowerCase]
    """Each quantity to perturb, and the quantity that holds its error."""
    default_error: float = Field(0.025, ge=0)
    """The perturbation's σ if the table has no errors."""


class Encoder(Settings):
    """Compresses the features, scaled to [0, 1], before they are classified."""

    kind: Annotated[Literal["autoencoder", "pca"], CaseInsensitive]
    layers: Layers
    """The layers' sizes down to the bottleneck. PCA keeps as many components as the last."""
    steps: int = Field(10_000, ge=1, le=1_000_000)


class OffModel(Settings):
    """Detects outliers with respect to the training set. They get a flag and no class."""

    kind: Annotated[Literal["one-class-svm", "envelope"], CaseInsensitive]
    nu: float = Field(1e-5, gt=0, le=0.5)
    gamma: float = Field(1e-3, gt=0)
    features: tuple[Identifier, ...] = ()
    """The features that the envelope bounds, with the sum and difference of each adjacent pair.
    By default, all."""
    within: Sql | None = None
    """An additional condition that a row must satisfy, for a limit that the features do not express."""


class Classifier(Settings):
    """An SVM for each pair of classes, or a small network."""

    kind: Annotated[Literal["svm", "network"], CaseInsensitive] = "svm"
    kernel: Annotated[Literal["linear", "polynomial", "rbf"], CaseInsensitive] = "rbf"
    C: float = Field(1.0, gt=0, le=1e9)
    gamma: float | None = Field(None, gt=0, le=1e6)
    """By default, 1 / features."""
    coef0: float = Field(1.0, ge=0, le=1e6)
    degree: int = Field(3, ge=1, le=10)
    standardise: bool = True
    layers: Layers = (32, 32)
    """A network's hidden layers."""
    steps: int = Field(3000, ge=1, le=1_000_000)
    """A network's training steps. It takes at most 300 plus one for every three rows."""
    decay: float = Field(0.05, ge=0, le=10)
    """Adam's weight decay."""
    teachers: int = Field(4, ge=0, le=64)
    """The size of the ensemble that is distilled into one network. 0 trains one network directly."""
    trees: int = Field(0, ge=0, le=2000)
    """The number of boosting rounds of the tree model that is added to that ensemble."""


class RedshiftNetwork(Settings):
    """The mixture-density network that learns redshifts, if the training table has them."""

    layers: Layers = (48, 48, 32)
    components: int = Field(4, ge=1, le=16)
    """The number of components in each class's distribution."""
    steps: int = Field(4000, ge=1, le=1_000_000)
    decay: float = Field(0.15, ge=0, le=10)


class SkyPriors(Settings):
    """The settings of `--priors sky`. `magnitude` must be W1, on the Vega system."""

    method: Annotated[Literal["counts", "footprint"], CaseInsensitive]
    """counts: the sky's counts at the row's W1 and position, for training sets selected on data that are
    not model inputs. footprint: scale only the stars, by their density relative to the training footprint's."""
    population: dict[Identifier, Annotated[float, Field(gt=0)]] = {}
    """For `footprint`: the class counts that the training set was resampled from, if it was."""
    false_stars: float = Field(0.0, ge=0, le=0.2)
    """The fraction of extragalactic training sources that are mislabelled as stars."""


class Sample(Settings):
    """A cleaned sample for `select --sample`. Its cuts can also read the classified table's columns."""

    description: str = ""
    cuts: dict[Identifier, Cut]
    exclude_known: bool = False
    """Exclude the sources of a user-supplied list."""


class Recipe(Settings):
    """The specification for training a model on a labelled table."""

    name: str = Field(min_length=1, max_length=100)
    description: str = ""
    reference: str = ""
    """The paper to cite for the method."""
    classes: dict[Identifier, tuple[LowerCase, ...]] = Field(
        {"star": ("star",), "galaxy": ("galaxy",), "quasar": ("quasar", "qso")}, min_length=2, max_length=MAX_CLASSES
    )
    """Each class, and the labels that map to it, case-insensitively."""
    parents: dict[Identifier, Annotated[Literal["star", "galaxy", "quasar"], CaseInsensitive]] = declare_added_key({})
    """The parent of each added class, into which samples and scores merge it."""
    columns: dict[LowerCase, Quantity] = {}
    """Columns of a survey that is not built in: their aliases (`names`) and null sentinels (`missing`)."""
    optional: tuple[LowerCase, ...] = ()
    """Columns that may be missing from a table."""
    deredden: bool = False
    """Correct magnitudes and fluxes for Galactic extinction first."""
    definitions: dict[Identifier, Sql] = Field({}, max_length=MAX_FEATURES)
    """Named values for later expressions to use."""
    selection: dict[Identifier, Cut] = Field({}, max_length=MAX_FEATURES)
    label_cuts: dict[Identifier, Cut] = Field({}, max_length=MAX_FEATURES)
    """Additional cuts on spectra, for `label --recipe`. They can read `class` and the survey's columns."""
    features: dict[Identifier, Sql] = Field(min_length=1, max_length=MAX_FEATURES)
    extra_features: dict[Identifier, ExtraFeature] = Field({}, max_length=20)
    usable: Sql | None = None
    """For a network, true for the rows with enough inputs to classify. By default, a row needs every feature that
    uses no optional column."""
    magnitude: Sql | None = None
    """The magnitude that scores and priors are binned by."""
    colours: dict[str, Sql] = Field({}, max_length=20)
    """Colours whose distributions the model stores, for reports and for checking `--priors table`."""
    flags: dict[Literal["artefact", "saturated"], dict[Identifier, Sql]] = declare_added_key({})
    """For each of these flags, conditions of which any one sets it. A condition on a missing value is false."""
    hiding: dict[str, HiddenColumnGroup] = Field({}, max_length=100)
    noise: Noise | None = declare_added_key(None)
    training: Training = Training()
    oversampling: Oversampling | None = None
    encoder: Encoder | None = None
    off_model: OffModel | None = None
    classifier: Classifier = Classifier()
    redshift: RedshiftNetwork = declare_added_key(RedshiftNetwork.model_construct())
    priors: SkyPriors | None = None
    samples: dict[str, Sample] = {}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        class_names = [*self.parents, *(self.priors.population if self.priors else ())]
        class_names += [self.oversampling.rare, self.oversampling.common] if self.oversampling else []
        bounded = self.off_model.features if self.off_model else ()
        for noun, names, defined in (("class", class_names, self.classes), ("feature", bounded, self.all_features)):
            for name in names:
                if name not in defined:
                    raise ValueError(f"there is no {noun} '{name}'.{format_suggestion(name, defined)}")
        if base_classes := [name for name in self.parents if name in BASE_CLASSES]:
            raise ValueError(f"`parents` is for added classes, and '{base_classes[0]}' is built in")
        labels = [label for name, labels in self.classes.items() for label in {name, *labels}]
        if len(set(labels)) < len(labels):
            raise ValueError("`classes` maps one label to two classes")
        is_network = self.classifier.kind == "network"
        if is_network and (self.encoder or (self.off_model and self.off_model.kind != "envelope")):
            raise ValueError("a network supports no `encoder`, and only `envelope` as `off_model.kind`")
        if not is_network and (self.hiding or self.usable or self.noise):
            raise ValueError("an SVM needs every feature, so `hiding`, `noise` and `usable` are for networks only")
        if self.training.fuzzy_sigma and not self.training.error:
            raise ValueError("`training.fuzzy_sigma` needs `training.error`")
        if self.priors and not (self.magnitude and "star" in self.classes):
            raise ValueError("`priors` needs `magnitude`, and a class named star")
        if self.priors and self.priors.population and set(self.priors.population) != set(self.classes):
            raise ValueError("`priors.population` must list every class")
        return self

    @property
    def all_features(self) -> dict[str, str]:
        return self.features | {name: extra.value for name, extra in self.extra_features.items() if extra.use}

    @property
    def all_cuts(self) -> dict[str, Cut]:
        return self.selection | {name: Cut(keep=extra.keep) for name, extra in self.extra_features.items() if extra.use}

    @property
    def probability_columns(self) -> list[str]:
        return [get_probability_column(name) for name in self.classes]

    @property
    def feature_quantities(self) -> list[str]:
        return self.list_quantities(*self.all_features.values())

    @property
    def prediction_expressions(self) -> list[str]:
        """Every expression that a prediction evaluates, except the cuts, of which a table may skip some."""
        within = self.off_model.within if self.off_model else None
        conditions = [condition for conditions in self.flags.values() for condition in conditions.values()]
        return list(filter(None, [*self.all_features.values(), self.usable, within, self.magnitude, *conditions]))

    def list_quantities(self, *expressions: str | None) -> list[str]:
        """Return the quantities that `expressions` read from a table, directly or through definitions."""
        names = [name for expression in expressions if expression for name in sql.parse_expression(expression).names]
        for defined, expression in reversed(self.definitions.items()):
            if defined in names:
                names = [name for name in names if name != defined] + list(sql.parse_expression(expression).names)
        return list(dict.fromkeys(names))

    def copy_with(self, **sections: Any) -> "Recipe":
        """Return a modified copy, as in `recipe.copy_with(classifier={"kernel": "rbf"})`. A dictionary
        is merged into a section of settings, and replaces a list of cuts or features."""
        content = self.model_dump()
        for key, value in sections.items():
            is_merged = isinstance(getattr(self, key, None), Settings) and isinstance(value, dict)
            content[key] = content[key] | value if is_merged else value
        return validate_settings(content, Recipe, self.name)


def list_builtin_recipes() -> dict[str, Path]:
    return list_builtin_files("config/recipes")


def load_recipe(source: object) -> Recipe:
    """`source` is a built-in recipe's name, the path of a TOML file, or a `Recipe`."""
    if isinstance(source, Recipe):
        return source
    path = locate_file(source, list_builtin_recipes(), "recipe")
    return validate_settings(expand_includes(read_toml(path), path), Recipe, str(path))
