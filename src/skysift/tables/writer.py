"""Resolves the path and format of an output, and writes single files atomically."""

import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path

import polars as pl

from skysift.errors import SkysiftError, format_suggestion
from skysift.tables.publishing import (
    Destination,
    check_no_foreign_files,
    snapshot_destination,
    wrap_write_errors,
    write_atomically,
)
from skysift.tables.table import Header

PathLike = str | os.PathLike[str]

_SUFFIXES_BY_FORMAT = {
    "parquet": (".parquet", ".pq"),
    **{name: (f".{name}",) for name in ("csv", "csv.gz", "tsv", "tsv.gz")},
    "fits": (".fits", ".fit"),
    "votable": (".vot", ".votable", ".xml"),
    "ecsv": (".ecsv",),
    "ipac": (".tbl", ".ipac"),
    "mrt": (".mrt",),
    "ds9": (".reg",),
}
DIRECTORY_FORMATS = ("folder", "hats")


def infer_format(path: Path) -> str | None:
    matches = (name for name, suffixes in _SUFFIXES_BY_FORMAT.items() if path.name.lower().endswith(suffixes))
    # The `.5deg` in a name such as field_0.5deg is not a suffix.
    return next(matches, None if path.suffix[1:2].isalpha() else "folder")


def resolve_table_destination(
    path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = (), format: str | None = None
) -> Destination:
    """Without `format`, the suffix of `path` selects the format, and a path without a suffix is a directory."""
    path = Path(path).expanduser()
    names = [*_SUFFIXES_BY_FORMAT, *DIRECTORY_FORMATS]
    if format is not None and format not in names:
        raise SkysiftError(f"There is no format '{format}'.{format_suggestion(format, names)} Use {', '.join(names)}.")
    format = format or infer_format(path)
    if format is None:
        raise SkysiftError(
            f"{path}: the suffix names no format that skysift writes. Use "
            f"{', '.join(chain(*_SUFFIXES_BY_FORMAT.values()))}, or no suffix for a directory of Parquet files."
        )
    sources = [Path(source).expanduser() for source in inputs]
    for source in sources:
        if source.is_dir() and source.resolve() in path.resolve().parents:
            raise SkysiftError(f"{path} is inside the input {source}, and would become part of it. Use another path.")
    return replace(resolve_destination(path, overwrite, sources, format in DIRECTORY_FORMATS), format=format)


def resolve_destination(
    path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = (), is_directory: bool = False
) -> Destination:
    """Refuse to replace one of `inputs`, a directory with foreign files, or anything unless `overwrite` is true."""
    path = Path(path).expanduser()
    if str(path) == "-":
        raise SkysiftError(
            "The output '-' is not supported: skysift does not write to standard output. Specify a path."
        )
    with wrap_write_errors(path):
        destination = snapshot_destination(path)
        _check_output_path(path, overwrite, [Path(source).expanduser() for source in inputs], is_directory)
    return destination


def _check_output_path(path: Path, overwrite: bool, inputs: list[Path], is_directory: bool) -> None:
    resolved_path = path.resolve()
    for source in inputs if path.exists() else ():
        is_contained = path.is_dir() and source.resolve().is_relative_to(resolved_path)
        if is_contained or (source.exists() and path.samefile(source)):
            raise SkysiftError(f"{path} is an input, or contains one, and is never replaced. Choose another path.")
    if path.is_dir():
        if not is_directory:
            raise SkysiftError(f"{path} is a directory. Specify a file path.")
        if Path.cwd().is_relative_to(resolved_path):
            raise SkysiftError(f"{path} is the working directory, or contains it. Specify a new subdirectory.")
        if not any(path.iterdir()):
            return
        check_no_foreign_files(path)
    elif path.exists() and (is_directory or not path.is_file()):
        raise SkysiftError(f"{path} exists and cannot be replaced by this output. Choose another path.")
    if path.exists() and not overwrite:
        raise SkysiftError(f"{path} already exists. Add --overwrite to replace it, or choose another path.")
    ancestor = next(parent for parent in resolved_path.parents if parent.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise SkysiftError(f"{path} cannot be written: {ancestor} is not a writable directory. Choose another path.")


def write_file(destination: Destination, header: Header, frames: Iterable[pl.DataFrame]) -> None:
    """Write `frames` to a single file. There must be at least one frame, which may be empty."""
    with write_atomically(destination) as path:
        format, _, compression = destination.format.partition(".")
        if format == "parquet":
            from skysift.tables.parquet.writer import write_parquet

            write_parquet(path, header, frames)
        elif format in ("csv", "tsv"):
            from skysift.tables.text.writer import write_text

            write_text(path, header, frames, "," if format == "csv" else "\t", bool(compression))
        elif format == "ds9":
            raise SkysiftError(f"{destination.path}: this table cannot be written as regions. Choose another format.")
        elif format == "fits":
            from skysift.tables.fits.writer import write_fits

            write_fits(path, header, frames)
        elif format == "votable":
            from skysift.tables.votable.writer import write_votable

            write_votable(path, header, frames)
        elif format == "ecsv":
            from skysift.tables.text.ecsv import write_ecsv

            write_ecsv(path, header, frames)
        elif format == "ipac":
            from skysift.tables.text.ipac import write_ipac

            write_ipac(path, header, frames)
        else:
            from skysift.tables.text.mrt import write_mrt

            write_mrt(path, header, frames)
