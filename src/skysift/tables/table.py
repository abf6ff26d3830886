"""A table of any size: a header, and parts that are loaded independently."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from skysift.column_descriptions import describe_column
from skysift.errors import SkysiftError, summarise_error
from skysift.tables.metadata import METADATA_FORMAT, TableMetadata, parse_metadata
from skysift.threads import split_range

MAX_COLUMNS = 5000
_CELLS_PER_PART = 8_000_000


@dataclass(frozen=True)
class Annotation:
    """A column's description and IVOA Unified Content Descriptor. Either may be empty."""

    description: str = ""
    ucd: str = ""


def collect_annotations(entries: Iterable[tuple[str, object, object]]) -> dict[str, Annotation]:
    """Each entry is a column's name, description and UCD, which may be None."""
    texts = (
        (name, " ".join(str(description or "").split()), str(ucd or "").strip()) for name, description, ucd in entries
    )
    return {name: Annotation(description, ucd) for name, description, ucd in texts if description or ucd}


@dataclass(frozen=True)
class Header:
    """Everything in a table except its rows. `metadata` describes how skysift created the table."""

    schema: pl.Schema
    units: dict[str, str] = field(default_factory=dict)
    metadata: TableMetadata = field(default_factory=TableMetadata)
    annotations: dict[str, Annotation] = field(default_factory=dict)

    def get_annotation(self, name: str) -> Annotation:
        return self.annotations.get(name) or Annotation()

    def select_columns(self, new_names: Mapping[str, str], added: Mapping[str, pl.DataType] | None = None) -> "Header":
        """Return the header of the keys of `new_names` under their new names, and then skysift's `added` columns."""
        return Header(
            pl.Schema({**{new_name: self.schema[name] for name, new_name in new_names.items()}, **(added or {})}),
            {new_names[name]: unit for name, unit in self.units.items() if name in new_names},
            self.metadata,
            {new_names[name]: item for name, item in self.annotations.items() if name in new_names}
            | collect_annotations((name, *describe_column(name)) for name in added or ()),
        )

    def to_json(self) -> str:
        units = {name: unit for name, unit in self.units.items() if name in self.schema}
        return json.dumps({**self.metadata.to_dict(), "format": METADATA_FORMAT, "units": units}, separators=(",", ":"))

    @staticmethod
    def parse_json(schema: pl.Schema, units: dict[str, str], content: str | bytes | None) -> "Header":
        """Parse the metadata in `content`. The file format's `units` override the units stored there."""
        metadata = json.loads(content) if content else {}
        if metadata.pop("format", METADATA_FORMAT) > METADATA_FORMAT:
            raise SkysiftError("the file was written by a newer skysift. Upgrade skysift to read it.")
        stored_units = {name: str(unit) for name, unit in metadata.pop("units", {}).items() if name in schema}
        return Header(schema, stored_units | units, parse_metadata(metadata))


@dataclass(frozen=True)
class Part:
    """Consecutive rows. A part can be pickled and read on another machine."""

    row_count: int
    read: Callable[[list[str]], pl.DataFrame]
    source: str
    start: int = 0
    """The index of the first row. Only `Table.iter_indexed_parts` sets it."""
    members: tuple[tuple[str, int], ...] = ()
    """The source and row count of each part that was merged into this one."""

    @property
    def segments(self) -> tuple[tuple[str, int], ...]:
        return self.members or ((self.source, self.row_count),)

    def load_columns(self, columns: Sequence[str]) -> pl.DataFrame:
        if not columns:
            return pl.DataFrame(height=self.row_count)
        with wrap_read_errors(self.source):
            return self.read(list(columns))

    def preload_columns(self, columns: Iterable[str]) -> "Part":
        """Read `columns` now, and return a part that serves only those, from memory."""
        return replace(self, read=partial(select_columns, self.load_columns(list(dict.fromkeys(columns)))))

    def find_span(self, row_indices: np.ndarray) -> slice:
        """Return the slice of the sorted table-wide `row_indices` that lies in this part."""
        return slice(*np.searchsorted(row_indices, [self.start, self.start + self.row_count]).tolist())


@dataclass(frozen=True)
class Table:
    """`iter_parts()` yields at least one part, and the same parts on every call and for any number of workers."""

    name: str
    header: Header
    row_count: int
    iter_parts: Callable[[], Iterator[Part]]
    files: tuple[Path, ...] = ()
    """The input files, followed by any directories that were passed to `open_table`."""
    notes: tuple[str, ...] = ()
    """What every command must tell the user about how the table was read, such as files that were skipped."""

    @property
    def schema(self) -> pl.Schema:
        return self.header.schema

    @property
    def columns(self) -> list[str]:
        return self.schema.names()

    def get_renamed_schema(self, new_names: Mapping[str, str]) -> dict[str, pl.DataType]:
        """Return the types of the keys of `new_names`, under their new names."""
        return {new_name: self.schema[name] for name, new_name in new_names.items()}

    def iter_indexed_parts(self) -> Iterator[Part]:
        start = 0
        for part in self.iter_parts():
            yield replace(part, start=start)
            start += part.row_count

    def collect(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        return pl.concat(
            [part.load_columns(self.columns if columns is None else columns) for part in self.iter_parts()]
        )


def get_part_size(column_count: int) -> int:
    """Return a row count that amortises Python's overhead per part and bounds memory use."""
    return min(max(_CELLS_PER_PART // max(column_count, 1), 2000), 500_000)


def wrap_frame(name: str, frame: pl.DataFrame, header: Header | None = None) -> Table:
    def iter_parts() -> Iterator[Part]:
        for span in split_range(frame.height, get_part_size(frame.width)) or [slice(0, 0)]:
            yield Part(span.stop - span.start, partial(select_columns, frame[span]), name)

    return Table(name, header or Header(frame.schema), frame.height, iter_parts)


def select_columns(frame: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """Select by literal name. `DataFrame.select` would interpret a name such as `*` or `^a$` as a pattern."""
    return pl.DataFrame([frame.get_column(name) for name in columns])


def take_rows(frame: pl.DataFrame, indices: np.ndarray) -> pl.DataFrame:
    """Polars gathers three times as fast from one chunk, which repays a copy unless few rows are taken."""
    return (frame.rechunk() if 10 * len(indices) > frame.height else frame)[indices]


def filter_rows(frame: pl.DataFrame, mask: np.ndarray | pl.Series) -> pl.DataFrame:
    """`DataFrame.filter` copies a frame of several chunks first, which takes as long as filtering it."""
    mask = pl.Series(mask)
    return pl.DataFrame([column.filter(mask) for column in frame] or None, height=int(mask.sum()))


def select_renamed(frame: pl.DataFrame, new_names: Mapping[str, str]) -> pl.DataFrame:
    """Return the columns that are keys of `new_names`, under their new names."""
    return pl.DataFrame(
        [frame[name].alias(new_name) for name, new_name in new_names.items()] or None, height=frame.height
    )


def make_unique_names(names: Sequence[str]) -> list[str]:
    """Repeated names become `name#2`, `name#3`, …; a blank one becomes `column7`."""
    name_counts: dict[str, int] = {}
    for column_number, name in enumerate(names, 1):
        stem = candidate = name.strip() or f"column{column_number}"
        while candidate in name_counts:
            name_counts[stem] += 1
            candidate = f"{stem}#{name_counts[stem]}"
        name_counts[candidate] = 1
    return list(name_counts)


def rename_conflicting_columns(names: Sequence[str], added: Iterable[str], suffix: str = "_previous") -> dict[str, str]:
    """Map each of `names` to its output name. A name that is also in `added`, ignoring case, gets `suffix`."""
    added = {name.lower() for name in added}
    used_names = added | {name.lower() for name in names}
    new_names = {}
    for name in dict.fromkeys(names):
        new_name = name
        while name.lower() in added and new_name.lower() in used_names:
            new_name += suffix
        used_names.add(new_name.lower())
        new_names[name] = new_name
    return new_names


def check_column_count(column_count: int) -> None:
    if not column_count:
        raise SkysiftError("there are no columns. Specify a table of sources.")
    if column_count > MAX_COLUMNS:
        raise SkysiftError(f"there are {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. Save fewer columns.")


@contextmanager
def wrap_read_errors(source: str) -> Iterator[None]:
    """Convert any exception raised while reading to a `SkysiftError` that names `source`."""
    try:
        yield
    except SkysiftError as error:
        raise (
            error if str(error).startswith(tuple(source + end for end in " :/")) else SkysiftError(f"{source}: {error}")
        ) from None
    except MemoryError:
        message = f"{source} exceeds the available memory. If it is not damaged, reduce workers or save it as Parquet."
        raise SkysiftError(message) from None
    except (Exception, pl.exceptions.PanicException) as error:
        message = f"{source} cannot be read: {summarise_error(error)}. If it is damaged or truncated, get it again."
        raise SkysiftError(message) from error
