"""What skysift records in an output about how it was made. An alias is the key that files store."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from skysift.errors import SkysiftError

METADATA_KEY = "skysift"
METADATA_FORMAT = 1


class _MetadataModel(BaseModel):
    """Unknown keys are preserved, and only the keys that were read or set are written."""

    model_config = ConfigDict(extra="allow", frozen=True, populate_by_name=True, defer_build=True)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


class ModelReference(_MetadataModel):
    name: str
    hash: str
    simulated: bool


class TrainingSummary(_MetadataModel):
    """What a methods paragraph needs from a model's card. `checksums` holds each training file's SHA-256."""

    name: str
    checksums: dict[str, str]
    counts: dict[str, int]
    folds: int
    error: float | None


class PriorSummary(_MetadataModel):
    """`kind` is sky, training, table or fixed, or mixed for files that differ.

    Sky priors vary by row, and have no `fractions`."""

    kind: str
    fractions: dict[str, float] = Field(default={}, alias="shares")
    basis: str

    @model_validator(mode="after")
    def _require_fractions(self) -> Self:
        if self.kind in ("training", "table", "fixed") and not self.fractions:
            raise ValueError(f"{self.kind} priors need `shares`")
        return self


class EpochShift(_MetadataModel):
    """The positions of `side` were moved by their proper motions. With `by_row`, `to_epoch` is only typical."""

    side: str
    from_epoch: float
    to_epoch: float
    by_row: bool


class FeaturePrior(_MetadataModel):
    """The fraction of counterparts, and of field sources, in each bin of a feature. `bins` are the inner edges or the
    class names. The last fractions are of the rows without a value."""

    bins: list[float] | list[str]
    counterparts: list[float]
    field: list[float]


class CounterpartSummary(_MetadataModel):
    """`fraction` of the left rows inside the right table's footprint have a counterpart. Of the counterparts,
    `within_radius` are among the candidates, and `tail_fraction` have offsets three times as wide as their errors.
    `density_deg2` is the right table's median."""

    left_errors: str
    median_error_arcsec: float
    right_errors: str | None
    fraction: float
    within_radius: float
    systematic_arcsec: float
    tail_fraction: float
    density_deg2: float
    priors: dict[str, FeaturePrior]


class MatchStep(_MetadataModel):
    radius_arcsec: float
    pairs: str
    join: str
    right: str
    right_surveys: list[str]
    right_columns: list[str]
    epoch_shift: EpochShift | None = None
    counterparts: CounterpartSummary | None = None


class LabelSource(_MetadataModel):
    survey: str
    credit: str
    radius_arcsec: float


class SelectionStep(_MetadataModel):
    sample: str | None
    class_name: str | None = Field(alias="class")
    requested_purity: float | None = Field(alias="asked")
    cuts: dict[str, str]
    threshold: dict[str, float | None]
    known: str | None = None
    known_radius_arcsec: float | None = None
    excluded_regions: list[str] = []
    top_count: int | None = None
    ranked_by: str | None = None


class TableMetadata(_MetadataModel):
    """`surveys` to `position_rank` hold the column mapping, so that the next command finds the same columns.

    `recipe` and `fetched` are dictionaries, because their schemas belong to higher layers.
    """

    version: str | None = None
    surveys: dict[str, str] = {}
    quantities: dict[str, str] = {}
    scales: dict[str, float] = {}
    positions: list[tuple[str, str]] = Field(default=[], alias="position")
    position_rank: int | None = None
    model: ModelReference | None = None
    recipe: dict[str, Any] | None = None
    priors: PriorSummary | None = None
    training_fractions: dict[str, float] = Field(default={}, alias="training_mix")
    out_of_fold: bool = False
    label_column: str | None = None
    wise_in_ab: bool | None = None
    ab_columns: list[str] | None = None
    simulated: bool = False
    matches: list[MatchStep] = []
    labels: LabelSource | None = None
    selections: list[SelectionStep] = []
    fetched: dict[str, Any] | None = None
    study: str | None = None
    training: TrainingSummary | None = None
    bands: dict[str, str] = {}
    unchecked_flags: list[str] | None = None

    @property
    def has_simulated_model(self) -> bool:
        return bool(self.model and self.model.simulated)

    def merge_with(self, *overrides: "TableMetadata") -> "TableMetadata":
        """Return a copy in which each key that is set in one of `overrides` has its last value."""
        changes = {key: value for other in overrides for key, value in other if key in other.model_fields_set}
        return self.model_copy(update=changes)


def parse_metadata(content: Any) -> TableMetadata:
    try:
        return TableMetadata.model_validate(content)
    except ValidationError as failure:
        error = failure.errors()[0]
    key = ".".join(map(str, error["loc"]))
    cause = "is missing" if error["type"] == "missing" else f"is invalid ({error['msg']})"
    raise SkysiftError(
        f"the key `{key}` of its {METADATA_KEY} metadata {cause}. Write the table again with skysift, or "
        f"remove the metadata entry '{METADATA_KEY}'."
    )
