"""Descriptions of spectroscopic surveys: their column names, quality cuts and class rules."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from skysift.config.base import LowerCase, Settings, Sql, list_builtin_files, locate_file, read_settings
from skysift.config.photometric_survey import Quantity
from skysift.config.recipe import Cut, Identifier


class SpectroscopicSurvey(Settings):
    """How `label` reads, filters and classifies a list of spectra."""

    title: str
    credit: str = ""
    positions: tuple[tuple[LowerCase, LowerCase], ...] = ()
    """The survey's column names for right ascension and declination, in order of preference."""
    columns: dict[LowerCase, Quantity] = {}
    """Each column's aliases (`names`) in order of preference, its `kind` if it is text, and its null sentinels
    (`missing`). The key is tried last, unless `names` lists it. No column is used twice."""
    photometry: dict[LowerCase, Quantity] = {}
    """Columns that a recipe's cuts may read from the photometry, if they are missing from the list."""
    optional: tuple[LowerCase, ...] = ()
    """Columns that the class rules do not require."""
    definitions: dict[Identifier, Sql] = {}
    """Named values for later expressions. One may replace a column. A missing column is null."""
    cuts: dict[Identifier, Cut] = {}
    """The quality cuts."""
    classes: dict[Literal["star", "galaxy", "quasar"], Sql] = Field(min_length=1)
    """A condition for each class. A spectrum gets the first that it satisfies, and is excluded if there is none."""


def list_spectroscopic_surveys() -> dict[str, Path]:
    return list_builtin_files("config/spectroscopic")


def load_spectroscopic_survey(source: object) -> SpectroscopicSurvey:
    return read_settings(locate_file(source, list_spectroscopic_surveys(), "spectroscopic survey"), SpectroscopicSurvey)
