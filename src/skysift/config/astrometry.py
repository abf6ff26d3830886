"""The schema of `astrometry.toml`: each catalogue's conventions for position errors and epochs."""

from functools import cache
from pathlib import Path

from skysift.config.base import LowerCase, Settings, Sql, read_settings


class Convention(Settings):
    title: str
    survey: str | None = None
    """The photometric survey whose position the table must use."""
    position: str = ".*"
    """A pattern for the lower-case name of the right ascension column."""
    marks: tuple[tuple[LowerCase, ...], ...] = ((),)
    """The table must have all the columns of one of these sets."""
    exact_name: str | None = None
    """A column that the table must have, in this letter case."""
    unless: tuple[LowerCase, ...] = ()
    """The table must have none of these columns."""


class ErrorConvention(Convention):
    """The axes are 1σ in arcseconds. The first points `angle` degrees east of north."""

    units: dict[LowerCase, str]
    """Each required column, with the unit that it has unless it declares one."""
    optional: dict[LowerCase, str] = {}
    first_axis: Sql
    second_axis: Sql | None = None
    angle: Sql = "90"
    correlation: Sql = "0"


class EpochConvention(Convention):
    columns: tuple[LowerCase, ...] = ()
    """A row's epoch is the first of these that has a value: a year, MJD, JD or date. `a + b` is the mean of two."""
    typical: float | None = None
    """The Julian year of the other rows."""


class Conventions(Settings):
    errors: tuple[ErrorConvention, ...]
    epochs: tuple[EpochConvention, ...]


@cache
def load_conventions() -> Conventions:
    return read_settings(Path(__file__).with_suffix(".toml"), Conventions)
