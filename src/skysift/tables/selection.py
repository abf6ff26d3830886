"""Selects among the tables of one FITS or VOTable file: by the path suffix `#NUMBER` or `#NAME`, or by content."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from skysift.errors import SkysiftError
from skysift.tables.concatenation import concatenate_tables
from skysift.tables.coordinates.declarations import find_equatorial_pairs
from skysift.tables.table import Table

_PHOTOMETRY_NAME = re.compile(r"mag|mpro|flux|(?:^|_)w[1-4](?:$|_)|^[jhk]_m", re.IGNORECASE)


@dataclass(frozen=True)
class TableEntry:
    """An HDU or a VOTable TABLE. An image has no `columns`."""

    number: int
    name: str
    columns: tuple[str, ...]
    row_count: int

    def format_label(self) -> str:
        content = f"{self.row_count:,} row{'s' * (self.row_count != 1)}" if self.columns else "not a table"
        return f"#{self.number} ({self.name + ', ' if self.name else ''}{content})"

    def compute_rank(self) -> tuple[bool, ...]:
        """The highest rank is the most probable source catalogue. An empty result outranks auxiliary tables."""
        has_photometry = any(map(_PHOTOMETRY_NAME.search, self.columns))
        has_position = bool(find_equatorial_pairs(self.columns))
        return self.name != "LDAC_IMHEAD", has_position, self.row_count > 0, has_photometry


def split_selector(path: Path) -> tuple[Path, str | None]:
    """Split `FILE#SELECTOR`, unless `path` itself exists. A selector may contain `/`, as VizieR's names do."""
    if not path.exists():
        for separator in reversed(list(re.finditer("#", str(path)))):
            if (file := Path(separator.string[: separator.start()])).is_file():
                return file, separator.string[separator.end() :]
    return path, None


def open_selected_tables(
    path: str, entries: Sequence[TableEntry], selector: str | None, open_entry: Callable[[TableEntry], Table]
) -> Table:
    """Without `selector`, open the first table of the highest rank, and all others that have the same columns.

    Photometric catalogues with different columns are ambiguous, and need a `selector`."""
    tables = [entry for entry in entries if entry.columns]
    if selector is not None:
        return open_entry(_find_entry(tables, selector))
    best = max(tables, key=TableEntry.compute_rank)
    catalogues = [entry for entry in tables if all(entry.compute_rank())]
    if any(entry.columns != best.columns for entry in catalogues):
        raise SkysiftError(
            f"the file contains {len(catalogues)} tables with positions and photometry: {_format_labels(catalogues)}. "
            f"Select one, as in {Path(path).name}#{best.number}."
        )
    selected = [entry for entry in tables if entry is best or (entry.columns == best.columns and entry.row_count)]
    table = concatenate_tables([open_entry(entry) for entry in selected])
    if len(entries) == 1:
        return table
    skipped = _format_labels([entry for entry in entries if entry not in selected])
    note = f"{path}: read {_format_labels(selected)}{f'; skipped {skipped}' if skipped else ''}."
    hint = f" To select one table, specify {Path(path).name}#NUMBER or {Path(path).name}#NAME." * (len(tables) > 1)
    return replace(table, notes=(note + hint, *table.notes))


def _find_entry(tables: Sequence[TableEntry], selector: str) -> TableEntry:
    matches = [entry for entry in tables if str(entry.number) == selector]
    matches = matches or [entry for entry in tables if entry.name and entry.name.lower() == selector.lower()]
    if len(matches) != 1:
        cause = f"matches {len(matches)} tables" if matches else "matches no table"
        raise SkysiftError(f"the selector '#{selector}' {cause}. Specify one of {_format_labels(matches or tables)}.")
    return matches[0]


def _format_labels(entries: Sequence[TableEntry]) -> str:
    return ", ".join(entry.format_label() for entry in entries)
