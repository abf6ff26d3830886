"""`info`: a model's card, or what was recognised in a table."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skysift.analysis.methods import format_methods
from skysift.analysis.sample_definitions import get_recorded_recipe
from skysift.api.support.results import Result
from skysift.config.photometric_survey import load_surveys
from skysift.config.recipe import Recipe, list_builtin_recipes
from skysift.errors import SkysiftError
from skysift.models.card import SIMULATED_MODEL_NOTE, ModelCard, summarise_training
from skysift.models.model import Model
from skysift.models.model_file import get_model_format, is_model_file, load_model
from skysift.models.registry import find_compatible_models
from skysift.preprocessing.catalogue import open_catalogue
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.features import check_quantity_names
from skysift.tables.metadata import ModelReference, PriorSummary, TableMetadata, parse_metadata
from skysift.tables.reader import TableLike
from skysift.version import __version__

_PRIOR_BASES = {
    "sky": "the counts on the sky at each source's magnitude and position",
    "training": "the training set's mix",
}


@dataclass(frozen=True, kw_only=True)
class ModelInfo(Result):
    """A model's recipe and card."""

    name: str
    hash: str
    format: int
    recipe: Recipe
    card: ModelCard

    def format_methods(self) -> str:
        """Return a methods paragraph for a paper, followed by the BibTeX of what it cites."""
        quantities, surveys = set(self.recipe.feature_quantities), load_surveys()
        bands = {
            f"{surveys[key].title} {spec.band}": name
            for key in self.card.surveys
            if key in surveys
            for name, spec in surveys[key].quantities.items()
            if name in quantities and spec.is_photometry
        }
        metadata = TableMetadata(
            version=__version__,
            surveys=dict.fromkeys(self.card.surveys, ""),
            model=ModelReference(name=self.name, hash=self.hash, simulated=self.card.simulated),
            recipe=self.recipe.model_dump(mode="json"),
            training=summarise_training(self.card),
            bands=bands or dict.fromkeys(self.recipe.all_features, ""),
            priors=PriorSummary(
                kind=f"its default, {self.card.default_priors}", basis=_PRIOR_BASES[self.card.default_priors]
            ),
        )
        return format_methods(metadata)


@dataclass(frozen=True, kw_only=True)
class TableInfo(Result):
    """`quantities` maps each quantity to its column, and `ambiguous` to its candidates if there are several.
    `models` lists the compatible shipped models, best first. `record` is the table's skysift metadata."""

    name: str
    rows: int
    columns: dict[str, str]
    units: dict[str, str]
    surveys: dict[str, str]
    position: tuple[str, str] | None
    quantities: dict[str, str]
    ambiguous: dict[str, tuple[str, ...]]
    models: list[str]
    record: dict[str, Any]
    descriptions: dict[str, str]
    ucds: dict[str, str]

    def format_methods(self) -> str:
        """Return a methods paragraph for a paper, followed by the BibTeX of what it cites."""
        metadata = parse_metadata(self.record)
        if not metadata.version:
            raise SkysiftError(
                f"{self.name} has no record of how skysift made it, which CSV cannot hold. Give an output in Parquet, "
                "FITS, VOTable or ECSV, or give the model."
            )
        return format_methods(metadata, "z_phot" in self.columns)


def info(source: TableLike | Model, *, columns: dict[str, str] | None = None) -> ModelInfo | TableInfo:
    """Describe a model or a table.

    Args:
        source: A shipped model's name, a model file, or a table in any form that `classify` takes.
        columns: The column that holds a quantity, such as `{"w1mpro": "W1"}`.

    Examples:
        >>> skysift.info("download.csv").models[0]
        'wise'
        >>> paragraph = skysift.info("redshifts.parquet").format_methods()
    """
    source = model if isinstance(model := getattr(source, "model", None), Model) else source
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    is_builtin_name = path and not path.exists() and str(source).lower() in list_builtin_recipes()
    if isinstance(source, Model) or is_builtin_name or (path and is_model_file(path)):
        loaded = load_model(source)
        recipe, card = loaded.model.recipe, loaded.model.card
        notes = (SIMULATED_MODEL_NOTE,) if card.simulated else ()
        return ModelInfo(
            name=recipe.name,
            hash=loaded.hash,
            format=get_model_format(loaded.model),
            recipe=recipe,
            card=card,
            notes=notes,
        )
    table = open_catalogue(source, columns=columns)
    check_quantity_names(columns, get_recorded_recipe(table))
    column_mapping = resolve_columns(table, columns)
    ambiguous = {name: candidates for name, candidates in column_mapping.candidates.items() if len(candidates) > 1}
    if column_mapping.ambiguous_positions:
        ambiguous["ra"], ambiguous["dec"] = zip(*column_mapping.ambiguous_positions, strict=True)
    return TableInfo(
        name=table.name,
        rows=table.row_count,
        columns={name: str(dtype) for name, dtype in table.schema.items()},
        units=table.header.units,
        surveys=column_mapping.surveys,
        position=column_mapping.positions[0] if column_mapping.positions else None,
        quantities=column_mapping.to_metadata().quantities,
        ambiguous=ambiguous,
        models=find_compatible_models(column_mapping),
        record=table.header.metadata.to_dict(),
        descriptions={name: item.description for name, item in table.header.annotations.items() if item.description},
        ucds={name: item.ucd for name, item in table.header.annotations.items() if item.ucd},
        notes=table.notes + ((SIMULATED_MODEL_NOTE,) if table.header.metadata.has_simulated_model else ()),
    )
