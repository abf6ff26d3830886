"""Opens files, directories and in-memory frames as a `Table`."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from skysift.errors import SkysiftError
from skysift.tables.concatenation import add_hive_columns, concatenate_tables
from skysift.tables.directories import describe_skipped_paths, list_table_files, read_hats_properties
from skysift.tables.feather import FEATHER_SIGNATURES, read_feather
from skysift.tables.in_memory import open_in_memory, unwrap_table
from skysift.tables.metadata import TableMetadata
from skysift.tables.selection import split_selector
from skysift.tables.streams import detect_compression, open_stream
from skysift.tables.table import Table, check_column_count, wrap_read_errors
from skysift.tables.text.block_cache import BlockCache
from skysift.tables.text.formats import detect_text_format, find_readme
from skysift.tables.text.reader import open_text
from skysift.threads import map_threaded

_HEAD_BYTES = 1 << 16
TableLike = Any
"""A path, several paths, an Astropy table, a pandas, Polars or Arrow frame, or whatever `unwrap_table` accepts."""


def open_table(
    source: TableLike, workers: int | None = None, convert_units: Callable[[Table], Table] | None = None
) -> Table:
    """Several files or directories are concatenated in the order of `source`.

    If they differ in units or magnitude system, `convert_units` is applied to each file.
    """
    if isinstance(source := unwrap_table(source), Table):
        return source
    if isinstance(source, str | os.PathLike):
        source = [source]
    if not isinstance(source, list | tuple):
        with wrap_read_errors("the table"):
            table = open_in_memory(source)
            check_column_count(len(table.schema))
            return table
    if not source:
        raise SkysiftError("No table was specified. Pass at least one file.")
    if not all(isinstance(item, str | os.PathLike) for item in source):
        raise SkysiftError("A list of tables may contain only paths. Concatenate the frames, or pass one at a time.")
    paths, block_cache = [Path(item).expanduser() for item in source], BlockCache()
    listings, selectors = [], []
    for path in paths:
        with wrap_read_errors(str(path)):
            file, selector = split_selector(path)
            listings.append(list_table_files(file))
            selectors += [selector] * len(listings[-1].members)
    members = [member for listing in listings for member in listing.members]

    def open_member(index: int) -> Table:
        path, hive_values = members[index]
        with wrap_read_errors(str(path)):
            table = _open_file(path, selectors[index], block_cache, workers if len(members) == 1 else 1)
            check_column_count(len(table.schema))
            return add_hive_columns(table, hive_values) if hive_values else table

    tables = list(map_threaded(open_member, range(len(members)), workers if len(members) > 1 else 1))
    name = str(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
    files = (*(path for path, _ in members), *filter(Path.is_dir, paths))
    table = replace(concatenate_tables(tables, convert_units), name=name, files=files)
    table = replace(table, notes=(*describe_skipped_paths(listings), *table.notes))
    if properties := read_hats_properties(paths[0])[1]:
        position = (properties.get("hats_col_ra", ""), properties.get("hats_col_dec", ""))
        if all(column in table.schema for column in position):
            metadata = TableMetadata(positions=[position]).merge_with(table.header.metadata)
            table = replace(table, header=replace(table.header, metadata=metadata))
    return table


def _open_file(path: Path, selector: str | None, block_cache: BlockCache, workers: int | None) -> Table:
    """Detect the format from the content, because the file names that archives use are unreliable."""
    with open_stream(path) as stream:
        head = stream.read(_HEAD_BYTES)
        stripped_head = head.removeprefix(b"\xef\xbb\xbf").lstrip()
        if selector is not None and not stripped_head.startswith((b"<", b"SIMPLE  =")):
            raise SkysiftError(f"only FITS and VOTable files contain several tables. Remove '#{selector}'.")
        if stripped_head.startswith(b"<"):
            if b"VOTABLE" not in head.upper():
                raise SkysiftError(
                    "the file is a web page, not a table. Repeat a failed download, or save an HTML table as CSV."
                )
            from skysift.tables.votable.reader import read_votable

            return read_votable(str(path), head + stream.read(), selector)
        if stripped_head.startswith(b"# %ECSV"):
            from skysift.tables.text.ecsv import read_ecsv

            return read_ecsv(str(path), head + stream.read())
        if head.startswith(FEATHER_SIGNATURES):
            return read_feather(str(path), head + stream.read())
    if head.startswith(b"PAR1"):
        if compression := detect_compression(path):
            raise SkysiftError(f"the Parquet file is wrapped in {compression}. Decompress it first.")
        from skysift.tables.parquet.reader import open_parquet

        return open_parquet(path)
    if head.startswith(b"SIMPLE  ="):
        if detect_compression(path) == "zstd":
            raise SkysiftError("the FITS file is wrapped in zstd, which Astropy does not read. Decompress it first.")
        from skysift.tables.fits.reader import open_fits

        return open_fits(path, selector)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x89HDF")):
        raise SkysiftError("the file is a spreadsheet or HDF5. Save the table as CSV, FITS or Parquet.")
    if re.match(rb'\[\s*{|{\s*"', stripped_head):
        raise SkysiftError("the file is JSON, which skysift does not read. Save the table as CSV, FITS or Parquet.")
    if head[257:262] == b"ustar":
        raise SkysiftError("the file is a tar archive. Extract it, and specify the tables.")
    return _open_text_file(path, head, block_cache, workers)


def _open_bytes(content: bytes, offset: int) -> pa.NativeFile:
    return pa.BufferReader(content[offset:])


def _open_text_file(path: Path, head: bytes, block_cache: BlockCache, workers: int | None) -> Table:
    format = detect_text_format(head)
    readme = None if format else find_readme(path)
    if not format and not readme:
        opener = partial(_open_bytes, head) if len(head) < _HEAD_BYTES else partial(open_stream, path)
        return open_text(str(path), opener, block_cache, workers)
    with open_stream(path) as stream:
        content = stream.read()
    if format == "ipac":
        from skysift.tables.text.ipac import read_ipac

        return read_ipac(str(path), content)
    from skysift.tables.text.astropy_formats import convert_fixed_width, read_cds, read_sextractor

    if format == "sextractor":
        return read_sextractor(path, content)
    if format in ("bordered", "ruled"):
        delimited = convert_fixed_width(content, format)
        return open_text(str(path), partial(_open_bytes, delimited), block_cache, workers)
    return read_cds(path, content, readme)
