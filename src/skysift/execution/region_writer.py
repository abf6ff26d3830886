"""Writes the rows of an output as DS9 regions."""

import re
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from skysift.errors import SkysiftError
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.quantity_reader import POSITION, QuantityReader, build_reader
from skysift.tables.table import Header, wrap_frame

_RADIUS_ARCSEC = 3
_LABEL_NAME = r"(?i)(.*[_. ])?(designation|name)|allwise|(target|obj|object|source)_?id|id|cntr"


def build_output_position_reader(header: Header, path: Path) -> QuantityReader:
    """Raise `SkysiftError` if `header` has no position columns."""
    mapping = resolve_columns(wrap_frame(str(path), pl.DataFrame(schema=header.schema), header))
    if not mapping.positions:
        raise SkysiftError(
            f"{path} cannot be written, since its format needs positions. Keep the position columns, name them with "
            "--column ra=NAME --column dec=NAME, or choose another format."
        )
    return build_reader(mapping, POSITION)


def write_regions(path: Path, header: Header, frames: Iterable[pl.DataFrame]) -> None:
    """Each row is a circle, labelled with its rank and its name, where it has them."""
    reader, names = (
        build_output_position_reader(header, path),
        [name for name in header.schema if re.fullmatch(_LABEL_NAME, name)],
    )
    label_columns = [
        *{"rank"}.intersection(header.schema),
        *sorted(names, key=lambda name: header.schema[name] != pl.String)[:1],
    ]
    with path.open("w", encoding="utf-8") as file:
        file.write("# Region file format: DS9 version 4.1\nicrs\n")
        for frame in frames:
            positions = reader.read_frame(frame)
            if count := positions.height - positions.drop_nulls().height:
                raise SkysiftError(
                    f"{path}: {count:,} rows have no position. Remove them with --where 'ra is not null'."
                )
            texts = [frame[name].alias(str(index)).cast(pl.String) for index, name in enumerate(label_columns)]
            # DS9 has no escapes, so a character that would end the text or the line is replaced.
            label = pl.concat_str(pl.lit(None, pl.String), *texts, separator=": ", ignore_nulls=True).str.replace_all(
                r"""[{}"'\\;|\p{C}\p{Zl}\p{Zp}]""", "_"
            )
            coordinates = (pl.col(name).cast(pl.Decimal(12, 7)) for name in POSITION)
            lines = positions.select(
                pl.format(f'circle({{}},{{}},{_RADIUS_ARCSEC}") # text=', *coordinates) + "{" + label + "}\n"
            )
            file.write(lines.to_series().str.join("").item())
