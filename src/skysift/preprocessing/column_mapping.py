"""Detects the surveys in a table, and maps each quantity to its column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from skysift.config import sql
from skysift.config.photometric_survey import Quantity, load_quantities, load_surveys
from skysift.errors import SkysiftError, format_suggestion
from skysift.preprocessing.conversion import ColumnConverter
from skysift.preprocessing.dialects import Candidates, ColumnIndex, ColumnPair, match_surveys
from skysift.preprocessing.positions import build_position_reader, check_positions_agree, find_generic_positions
from skysift.preprocessing.units import (
    AB_MAGNITUDE,
    UnitConversion,
    get_declared_unit,
    get_magnitude_system,
    get_unit_conversion,
)
from skysift.tables.metadata import TableMetadata
from skysift.tables.table import Table, wrap_read_errors

_GENERIC_POSITION_RANK = 9


@dataclass(frozen=True)
class ColumnMapping:
    """The candidate columns of each quantity. More than one is an error only when the quantity is used."""

    table: Table
    surveys: dict[str, str]
    """Each detected survey, and the archive whose column names the table uses."""
    candidates: Candidates
    scales: dict[str, float]
    specs: dict[str, Quantity]
    positions: tuple[ColumnPair, ...]
    """A row's position is the first of these that is not null."""
    position_rank: int
    ambiguous_positions: tuple[ColumnPair, ...]
    derived: dict[str, str]
    """The expression of each quantity that has no column but can be computed, in order of evaluation."""
    ab_columns: frozenset[str]
    """The columns that the table's metadata records as AB magnitudes."""

    def get_candidates(self, quantity: str) -> tuple[str, ...]:
        """A `quantity` that no survey or recipe declares is looked up as a column name."""
        if quantity in self.candidates or quantity in self.specs:
            return self.candidates.get(quantity, ())
        return ColumnIndex(self.table.columns).get_columns(quantity)

    def has_quantity(self, quantity: str) -> bool:
        return quantity in self.derived or bool(self.get_candidates(quantity))

    def get_column(self, quantity: str) -> str:
        """For a derived quantity, return the column of its first input."""
        if quantity in self.derived:
            return self.get_column(sql.parse_expression(self.derived[quantity]).names[0])
        columns, option = self.get_candidates(quantity), f"--column {quantity}=NAME"
        if len(columns) == 1:
            return columns[0]
        if columns:
            choices = f"'{columns[0]}' or '{columns[1]}'"
            raise SkysiftError(f"{self.table.name}: '{quantity}' could be the column {choices}. Choose with {option}.")
        aliases = self.specs[quantity].names if quantity in self.specs else ()
        hint = next(filter(None, (format_suggestion(name, self.table.columns) for name in (*aliases, quantity))), "")
        if quantity in self.table.header.metadata.quantities:
            hint = " An earlier step dropped it: run that again, with the column in --keep."
        expected = " or ".join(f"'{name}'" for name in (quantity, *aliases))
        raise SkysiftError(f"{self.table.name} has no column {expected}.{hint} If it has another name, give {option}.")

    def build_converter(
        self, quantity: str, column: str, spec: Quantity | None, wise_in_ab: bool = False
    ) -> ColumnConverter:
        """A declared unit has precedence over the metadata, `wise_in_ab` and the archive's usual unit."""
        if spec is None:
            return ColumnConverter(column, None)
        unit = get_declared_unit(column, spec, self.table.header.units.get(column, ""))
        is_ab = spec.kind == "magnitude" and (
            column in self.ab_columns or (wise_in_ab and spec.follows_magnitudes_option)
        )
        if is_ab and not (unit and get_magnitude_system(unit) != ""):
            unit = AB_MAGNITUDE
        with wrap_read_errors(self.table.name):
            if unit:
                conversion = get_unit_conversion(spec, unit, column)
            else:
                conversion = UnitConversion(self._infer_error_factor(quantity, spec) or self.scales.get(quantity, 1.0))
        return ColumnConverter(column, spec, conversion)

    def _infer_error_factor(self, quantity: str, spec: Quantity) -> float | None:
        """An error or inverse variance without a unit follows the declared unit of its flux or motion."""
        if spec.kind not in ("flux_error", "inverse_variance", "motion_error"):
            return None
        survey = next((survey for survey in load_surveys().values() if quantity in survey.quantities), None)
        for name, other in survey.quantities.items() if survey else ():
            is_flux = other.kind == "flux" and (other.band, other.variants) == (spec.band, spec.variants)
            if (is_flux or other.beside == quantity) and len(columns := self.get_candidates(name)) == 1:
                unit = get_declared_unit(columns[0], other, self.table.header.units.get(columns[0], ""))
                power = -2 if spec.kind == "inverse_variance" else 1
                return get_unit_conversion(other, unit, columns[0]).factor ** power if unit else None
        return None

    def require_position(self) -> tuple[ColumnPair, ...]:
        if self.ambiguous_positions:
            first, second = (" and ".join(f"'{name}'" for name in pair) for pair in self.ambiguous_positions[:2])
            cause = f"has two positions with equal claim: {first}, or {second}"
        elif not self.positions:
            cause = "has no position columns that skysift knows"
        else:
            return self.positions
        raise SkysiftError(f"{self.table.name} {cause}. Name them with --column ra=NAME --column dec=NAME.")

    def to_metadata(self, wise_in_ab: bool = False) -> TableMetadata:
        """Return the output metadata from which the next step resolves the same columns and magnitude systems."""
        unambiguous = {name: columns[0] for name, columns in self.candidates.items() if len(columns) == 1}
        ab_columns = self.ab_columns | (_find_wise_columns(unambiguous, self.specs) if wise_in_ab else set())
        metadata = TableMetadata(
            surveys=self.surveys, quantities=unambiguous, scales=self.scales, ab_columns=sorted(ab_columns)
        )
        if not self.positions:
            return metadata
        return metadata.merge_with(TableMetadata(positions=list(self.positions), position_rank=self.position_rank))


def resolve_columns(
    table: Table,
    columns: Mapping[str, str] | None = None,
    extra: Mapping[str, Quantity] | None = None,
    position_aliases: Sequence[ColumnPair] = (),
) -> ColumnMapping:
    """`columns` is the user's mapping from quantities to columns, and has the highest precedence. `extra` adds
    a recipe's quantities, and `position_aliases` a spectroscopic survey's names for its position."""
    index, metadata, extra = ColumnIndex(table.columns), table.header.metadata, extra or {}
    specs = load_quantities() | dict(extra)
    matches = match_surveys(table.columns, specs, list(extra))
    candidates, ranked_pairs = (
        matches.candidates,
        [(0, index.find_first_pairs(position_aliases)), *matches.ranked_pairs],
    )

    overrides: Candidates = {name: (column,) for name, column in metadata.quantities.items() if column in table.schema}
    reserved = {options[0] for options in overrides.values()}
    candidates = {name: options for name, options in candidates.items() if not reserved.issuperset(options)} | overrides
    specified: Candidates = {
        name.strip().lower(): (_require_column(table, index, column),) for name, column in (columns or {}).items()
    }
    ra, dec = specified.pop("ra", None), specified.pop("dec", None)
    # A recipe may name a column that a survey has too. Only a redshift is never read from the band z.
    for name, spec in extra.items():
        options = index.find_aliased_columns(name, spec)
        stored_aliases = (metadata.recipe or {}).get("columns", {}).get(name, {}).get("names")
        is_resolved = name in overrides and stored_aliases == list(spec.names)
        if options and not is_resolved and name != "redshift" and name not in load_quantities():
            overrides[name] = options

    if ra or dec:
        ra, dec = ra or index.get_columns("ra"), dec or index.get_columns("dec")
        if not (ra and dec):
            raise SkysiftError("A position needs both --column ra=NAME and --column dec=NAME.")
        ranked_pairs = [(0, [(ra[0], dec[0])])]
    elif stored_pairs := [(a, d) for a, d in metadata.positions if a in table.schema and d in table.schema]:
        rank = metadata.position_rank
        if rank is None:
            rank = next((rank for rank, pairs in ranked_pairs if stored_pairs[0] in pairs), _GENERIC_POSITION_RANK)
        ranked_pairs = [(rank, [pair]) for pair in stored_pairs]
    ranked_pairs = [item for item in ranked_pairs if item[1]]
    ranked_pairs = ranked_pairs or [(_GENERIC_POSITION_RANK, find_generic_positions(index))]
    best_rank, best_pairs = ranked_pairs[0]
    if len(best_pairs) > 1 and check_positions_agree(table, best_pairs):
        ranked_pairs, best_pairs = [(best_rank, [pair]) for pair in best_pairs] + ranked_pairs[1:], []
    ambiguous = tuple(best_pairs) if len(best_pairs) > 1 else ()
    positions = () if ambiguous else tuple(dict.fromkeys(pairs[0] for _, pairs in ranked_pairs if len(pairs) == 1))

    scales, candidates = matches.scales | metadata.scales, candidates | overrides
    derived = _add_derived_quantities(candidates, specified, scales)
    # Release 0.1.0 records only that the WISE magnitudes are AB.
    ab_columns = metadata.ab_columns
    if ab_columns is None:
        ab_columns = list(_find_wise_columns(metadata.quantities, specs)) if metadata.wise_in_ab else []
    archives = matches.archives | metadata.surveys
    return ColumnMapping(
        table, archives, candidates, scales, specs, positions, best_rank, ambiguous, derived, frozenset(ab_columns)
    )


def _find_wise_columns(columns: Mapping[str, str], specs: Mapping[str, Quantity]) -> set[str]:
    return {column for name, column in columns.items() if name in specs and specs[name].follows_magnitudes_option}


def _add_derived_quantities(candidates: Candidates, specified: Candidates, scales: dict[str, float]) -> dict[str, str]:
    """Add `specified` and the surveys' aliases to `candidates`, and return the other derived quantities."""
    detected, derived = dict(candidates), dict[str, str]()
    candidates |= specified
    for survey in load_surveys().values():
        survey_columns = {candidates.get(name) for name in survey.quantities}
        # One survey's errors or flags must never stand beside another's magnitudes.
        blocked = {
            name
            for other in load_surveys().values()
            if other is not survey
            and any(
                detected.get(name) not in (None, *survey_columns)
                or name in derived
                or (name in candidates and name not in (*detected, *specified))
                for name in survey.derived
                if name in other.quantities and other.quantities[name].is_photometry
            )
            for name in other.quantities
        }
        for name, text in survey.derived.items():
            inputs = sql.parse_expression(text).names
            if (
                name in blocked
                or name in candidates
                or name in derived
                or not all(n in candidates or n in derived for n in inputs)
            ):
                continue
            if text in candidates:
                candidates[name] = candidates[text]
                scales |= {name: scales[text]} if text in scales else {}
            else:
                derived[name] = text
    return derived


def _require_column(table: Table, index: ColumnIndex, name: str) -> str:
    columns = (name,) if name in table.schema else index.get_columns(name.strip().lower())
    if len(columns) != 1:
        suggestion = format_suggestion(name, table.columns) or " See its columns with `skysift info`."
        raise SkysiftError(f"{table.name} has no column '{name}'.{suggestion}")
    return columns[0]


def find_column(table: Table, name: str) -> str:
    """Return the column that matches `name` exactly, or else case-insensitively."""
    return _require_column(table, ColumnIndex(table.columns), name)


def find_columns(mapping: ColumnMapping, names: str | Sequence[str] | None) -> list[str]:
    """Return the distinct columns that `names` lists, as a sequence or separated by commas. None is all.

    A name that no column has may be a quantity's, such as `ra` or `w1mpro`.
    """
    table, index = mapping.table, ColumnIndex(mapping.table.columns)
    if names is None:
        return table.columns
    columns: list[str] = []
    for name in names.split(",") if isinstance(names, str) else names:
        key = name.strip().lower()
        if index.get_columns(key) or name in table.schema:
            columns.append(find_column(table, name))
        elif key in ("ra", "dec") and mapping.positions:
            readers = (build_position_reader(table, pair) for pair in mapping.positions)
            columns += (column for reader in readers for column in getattr(reader, key).columns)
        else:
            columns.append(mapping.get_column(key) if mapping.has_quantity(key) else find_column(table, name))
    return list(dict.fromkeys(columns))
