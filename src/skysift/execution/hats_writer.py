"""Writes a table as a HATS catalogue: one Parquet file for each HEALPix pixel, with dense pixels split."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from skysift.errors import SkysiftError
from skysift.execution import shuffle
from skysift.execution.pool import Pool
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.quantity_reader import POSITION, QuantityReader, build_reader
from skysift.tables.hats import get_partition_path
from skysift.tables.parquet.writer import write_parquet_part
from skysift.tables.table import Header, Part, Table, get_part_size, rename_conflicting_columns
from skysift.version import __version__

HEALPIX_COLUMN = "_healpix_29"
MAX_PIXEL_ROWS = 1_000_000
_ADDED_POSITION = ("hats_ra", "hats_dec")
# Readers derive these columns from the directory names, so the files must not contain them.
_PARTITION_KEYS = ("Norder", "Dir", "Npix")
_INDEX_ORDER = 29
# Pixels of this order are 0.2″ wide. Rows closer than that count as one position, and stay in one file.
_MAX_PARTITION_ORDER = 20


@dataclass(frozen=True)
class _Pixel:
    order: int
    number: int

    @property
    def index_range(self) -> tuple[int, int]:
        """The half-open range of its order-29 indices."""
        shift = 2 * (_INDEX_ORDER - self.order)
        return self.number << shift, (self.number + 1) << shift

    @property
    def path(self) -> str:
        return get_partition_path(self.order, self.number)


def write_hats(table: Table, directory: Path, name: str, pool: Pool, scratch: Path) -> None:
    """Create the catalogue `name` in `directory`, with the rows sorted by HEALPix index."""
    mapping = resolve_columns(table)
    reader = build_reader(mapping, POSITION)
    max_rows = min(4 * get_part_size(len(table.columns)), MAX_PIXEL_ROWS)
    stride = max_rows // 1000 + 1
    results = pool.map_parts(partial(_sample_positions, reader, stride), table, "Finding pixels")
    samples, missing_counts, in_degrees = zip(*results, strict=True)
    if sum(missing_counts):
        raise SkysiftError(
            f"{name} cannot be a HATS catalogue: {sum(missing_counts):,} of its {table.row_count:,} rows have no "
            "position. Remove them from the input, or omit --format hats to keep the finished parts."
        )
    pixels = _partition_sky(np.sort(np.concatenate(samples)), max_rows // stride)

    added = {HEALPIX_COLUMN: pl.Int64()} | ({} if all(in_degrees) else dict.fromkeys(_ADDED_POSITION, pl.Float64()))
    new_names = rename_conflicting_columns([column for column in table.columns if column not in added], _PARTITION_KEYS)
    header = replace(table.header, schema=pl.Schema(added | table.get_renamed_schema(new_names)))
    store = shuffle.create_store(table.row_count * shuffle.estimate_row_bytes(header.schema), pool, scratch)
    pixel_starts = np.array([pixel.index_range[0] for pixel in pixels])
    write_block = partial(_write_block, reader, new_names, header.schema, pixel_starts, store)
    ranges_by_pixel = shuffle.group_ranges_by_key(pool.map_parts(write_block, table, "Sorting by pixel"), len(pixels))
    # A catalogue needs one file, even if it has no rows.
    tasks = [task for task in zip(pixels, ranges_by_pixel, strict=True) if task[1]] or [(pixels[0], [])]

    root = directory.absolute()
    list(pool.map_tasks(partial(_write_pixel, root, header), tasks, "Writing pixels", len(tasks)))
    _write_dataset_metadata(root / "dataset", [root / pixel.path for pixel, _ in tasks])
    listing = "".join(f"{pixel.order},{pixel.number}\n" for pixel, _ in tasks)
    (directory / "partition_info.csv").write_text(f"Norder,Npix\n{listing}", "ascii")
    ra_column, dec_column = mapping.positions[0] if all(in_degrees) else _ADDED_POSITION
    properties = {
        "obs_collection": name,
        "dataproduct_type": "object",
        "hats_nrows": table.row_count,
        "hats_col_ra": ra_column,
        "hats_col_dec": dec_column,
        "hats_col_healpix": HEALPIX_COLUMN,
        "hats_col_healpix_order": _INDEX_ORDER,
        "hats_order": max(pixel.order for pixel, _ in tasks),
        "hats_builder": f"skysift {__version__}",
    }
    lines = (f"{key}={' '.join(str(value).splitlines())}\n" for key, value in properties.items())
    (directory / "hats.properties").write_text("".join(lines).replace("\\", "\\\\"), "utf-8")


def _write_dataset_metadata(dataset_directory: Path, paths: list[Path]) -> None:
    """Write the schema to `_common_metadata`, and the row group statistics of all `paths` to `_metadata`."""

    def read_footer(path: Path) -> pq.FileMetaData:
        footer = pq.read_metadata(path)
        footer.set_file_path(path.relative_to(dataset_directory).as_posix())
        return footer

    pq.write_metadata(pq.read_schema(paths[0]), dataset_directory / "_common_metadata")
    combined_footer = read_footer(paths[0])
    for path in paths[1:]:
        combined_footer.append_row_groups(read_footer(path))
    # An empty file has no row group, and HATS validation rejects a `_metadata` that omits a partition.
    if combined_footer.num_rows:
        combined_footer.write_metadata_file(dataset_directory / "_metadata")


def _compute_healpix_indices(positions: pl.DataFrame) -> np.ndarray:
    from astropy.coordinates import Latitude, Longitude
    from cdshealpix.nested import lonlat_to_healpix

    ra, dec = Longitude(positions["ra"].to_numpy(), "deg"), Latitude(positions["dec"].to_numpy(), "deg")
    return lonlat_to_healpix(ra, dec, _INDEX_ORDER, num_threads=1).astype(np.int64)


def _sample_positions(reader: QuantityReader, stride: int, part: Part) -> tuple[np.ndarray, int, bool]:
    """Return the HEALPix index of every `stride`-th row, the number of rows without a position, and whether the
    first pair of position columns holds every position in decimal degrees, as HATS readers expect."""
    frame = part.load_columns(reader.columns)
    positions = reader.read_frame(frame)
    in_degrees = len(reader.positions[0].columns) == len(POSITION) and all(
        frame[column].dtype.is_float() and frame[column].cast(pl.Float64).equals(positions[quantity])
        for column, quantity in zip(reader.positions[0].columns, POSITION, strict=False)
    )
    positions = positions.drop_nulls()
    sample = _compute_healpix_indices(positions.gather_every(stride, -part.start % stride))
    return sample, part.row_count - positions.height, in_degrees


def _partition_sky(sample: np.ndarray, max_count: int) -> list[_Pixel]:
    """Return sorted pixels that cover the sky, each with at most `max_count` indices of the sorted `sample`."""
    pixels, pending = [], [_Pixel(0, number) for number in reversed(range(12))]
    while pending:
        pixel = pending.pop()
        start, stop = np.searchsorted(sample, pixel.index_range)
        if stop - start > max_count and pixel.order < _MAX_PARTITION_ORDER:
            pending += [_Pixel(pixel.order + 1, 4 * pixel.number + child) for child in (3, 2, 1, 0)]
        else:
            pixels.append(pixel)
    return pixels


def _write_block(
    reader: QuantityReader,
    new_names: dict[str, str],
    schema: pl.Schema,
    pixel_starts: np.ndarray,
    store: shuffle.ShuffleStore,
    part: Part,
) -> shuffle.SortedBlock:
    frame = part.load_columns(list(dict.fromkeys([*new_names, *reader.columns])))
    positions = reader.read_frame(frame)
    indices = _compute_healpix_indices(positions)
    columns = {HEALPIX_COLUMN: pl.Series(indices), **dict(zip(_ADDED_POSITION, positions, strict=True))}
    columns |= {new_name: frame[column] for column, new_name in new_names.items()}
    frame = pl.DataFrame([columns[column].alias(column) for column in schema])
    return store.write_block(frame, np.searchsorted(pixel_starts, indices, side="right") - 1)


def _write_pixel(directory: Path, header: Header, task: tuple[_Pixel, list[shuffle.RowRange]]) -> None:
    pixel, ranges = task
    (path := directory / pixel.path).parent.mkdir(parents=True, exist_ok=True)
    frame = shuffle.load_ranges(ranges, header.schema).sort(HEALPIX_COLUMN, maintain_order=True)
    write_parquet_part(path, header, frame, {})
