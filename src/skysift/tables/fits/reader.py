"""Reads the tables of a FITS file, in parts."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import polars as pl
from astropy.io import fits

from skysift.errors import SkysiftError
from skysift.tables.basic_types import flatten_vectors, get_vector_shape
from skysift.tables.coordinates.conversion import convert_to_icrs
from skysift.tables.coordinates.declarations import FRAME_KEYWORDS, parse_frame_keywords
from skysift.tables.derived_columns import apply_mask_columns
from skysift.tables.fits.ascii_fields import decode_ascii_rows, parse_ascii_field
from skysift.tables.fits.fields import OPAQUE_CODE, STORAGE_DTYPES, FitsField, decode_rows, get_row_dtype
from skysift.tables.magnitude_system import SYSTEM_KEYWORD, record_ab_columns
from skysift.tables.metadata import METADATA_KEY
from skysift.tables.selection import TableEntry, open_selected_tables
from skysift.tables.streams import detect_compression, open_stream
from skysift.tables.table import (
    Header,
    Part,
    Table,
    check_column_count,
    collect_annotations,
    get_part_size,
    make_unique_names,
    select_columns,
    wrap_frame,
    wrap_read_errors,
)
from skysift.tables.warning_filters import ignore_warnings

_PART_BYTES = 48 << 20
# Astropy parses a card's value on access, and rejects some values that archives write, so only these are accessed.
_USED_KEYWORDS = re.compile(
    r"NAXIS|PCOUNT|TFIELDS|T(TYPE|FORM|UNIT|DIM|NULL|ZERO|SCAL|BCOL|COMM|UCD)|SKYSIFT$|EXTNAME|RADE|EQUI|"
    + SYSTEM_KEYWORD
)
_OPAQUE_BITS = {"X": 1, "C": 64, "M": 128, "P": 64, "Q": 128}
_YAML_BLOCK = re.compile(r"--BEGIN-ASTROPY-SERIALIZED-COLUMNS--\n(.*)\n--END-ASTROPY-SERIALIZED-COLUMNS--", re.DOTALL)


def open_fits(path: Path, selector: str | None = None) -> Table:
    """`selector` is an HDU's index, from 0 for the primary HDU, or its EXTNAME."""
    with ignore_warnings(), path.open("rb") as file, fits.open(file) as hdus:
        cards_by_hdu = [_read_cards(hdu) for hdu in hdus]
        entries = [
            TableEntry(index, str(cards.get("EXTNAME", "")), _read_names(hdu, cards), cards.get("NAXIS2", 0))
            for index, (hdu, cards) in enumerate(zip(hdus, cards_by_hdu, strict=True))
            if cards.get("NAXIS") and "VOTMETA" not in hdu.header
        ]
        if not any(entry.columns for entry in entries):
            raise SkysiftError("the FITS file contains no table, or is truncated. Specify a catalogue, not an image.")

        def open_entry(entry: TableEntry) -> Table:
            cards = {key: value for key, value in cards_by_hdu[0].items() if re.match(SYSTEM_KEYWORD, key)}
            cards |= cards_by_hdu[entry.number]
            if METADATA_KEY.upper() not in cards and "VOTMETA" in hdus[0].header:
                cards |= _read_topcat_metadata(hdus[0].data.tobytes())
            if cards.keys().isdisjoint(FRAME_KEYWORDS):
                cards = cards | {key: value for key, value in cards_by_hdu[0].items() if key in FRAME_KEYWORDS}
            table = _open_hdu(path, hdus[entry.number], cards, list(entry.columns))
            return _apply_conventions(table, hdus[entry.number], cards)

        return open_selected_tables(str(path), entries, selector, open_entry)


def _read_cards(hdu: Any) -> dict[str, Any]:
    cards = [card for card in hdu.header.cards if _USED_KEYWORDS.match(card.keyword)]
    for card in cards:
        if card.keyword.startswith(("EXTNAME", "RADE", "EQUI", "TCOMM", "TUCD", "MAG", "PHOT")):
            card.verify("silentfix+ignore")
    return {card.keyword: card.value for card in cards}


def _read_topcat_metadata(votable: bytes) -> dict[str, str]:
    """TOPCAT and STILTS keep a table's parameters in a VOTable, in the primary HDU."""
    parameters = (item.attrib for item in ElementTree.fromstring(votable).iterfind(".//{*}PARAM"))
    return {METADATA_KEY.upper(): item["value"] for item in parameters if item.get("name", "").lower() == METADATA_KEY}


def _read_names(hdu: Any, cards: dict[str, Any]) -> tuple[str, ...]:
    if not isinstance(hdu, fits.BinTableHDU | fits.TableHDU) or not cards["TFIELDS"]:
        return ()
    check_column_count(cards["TFIELDS"])
    return tuple(make_unique_names([_unescape_value(cards.get(f"TTYPE{n + 1}", "")) for n in range(cards["TFIELDS"])]))


def _open_hdu(path: Path, hdu: Any, cards: dict[str, Any], names: list[str]) -> Table:
    data_offset, row_count, row_bytes = hdu.fileinfo()["datLoc"], cards["NAXIS2"], cards["NAXIS1"]
    if row_count < 0 or row_bytes < 1:
        raise SkysiftError(f"NAXIS1={row_bytes}, NAXIS2={row_count} is an invalid size. Download the file again.")
    truncation_message = f"{path} is truncated: it has fewer rows than NAXIS2={row_count}. Download it again."
    data_end = data_offset + row_count * row_bytes + cards.get("PCOUNT", 0)
    if not detect_compression(path) and path.stat().st_size < data_end:
        raise SkysiftError(truncation_message)
    build_decoder = _prepare_decoding(hdu, cards, names)
    units = {name: unit for n, name in enumerate(names, 1) if (unit := _unescape_value(cards.get(f"TUNIT{n}", "")))}
    header = Header.parse_json(build_decoder(b"", slice(0, 0))(names).schema, units, cards.get(METADATA_KEY.upper()))

    def iter_parts() -> Iterator[Part]:
        with wrap_read_errors(str(path)), open_stream(path, data_offset) as stream:
            part_size = min(get_part_size(len(names)), max(_PART_BYTES // row_bytes, 1))
            for start in range(0, max(row_count, 1), part_size):
                part_row_count = min(part_size, row_count - start)
                data = stream.read_buffer(part_row_count * row_bytes)
                if len(data) < part_row_count * row_bytes:
                    raise SkysiftError(truncation_message)
                yield Part(part_row_count, build_decoder(data, slice(start, start + part_row_count)), str(path))
            # A compressed stream verifies its checksum only at the end.
            while not stream.seekable() and stream.read_buffer(1 << 20):
                pass

    descriptions = {name: str(cards.get(f"TCOMM{n}", "")) for n, name in enumerate(names, 1)}
    texts = (
        (name, *(_unescape_value(cards.get(f"{key}{n}", "")) for key in ("TCOMM", "TUCD")))
        for n, name in enumerate(names, 1)
    )
    header = replace(header, annotations=collect_annotations(texts))  # type: ignore[arg-type]
    return record_ab_columns(Table(str(path), header, row_count, iter_parts), cards, descriptions)


def _prepare_decoding(
    hdu: Any, cards: dict[str, Any], names: list[str]
) -> Callable[[bytes, slice], Callable[[list[str]], pl.DataFrame]]:
    """Return a function from a part's bytes and row span to its picklable `Part.read`."""
    if isinstance(hdu, fits.TableHDU):
        ascii_fields = [parse_ascii_field(cards, n, name) for n, name in enumerate(names, 1)]
        return lambda data, span: partial(decode_ascii_rows, data, ascii_fields, cards["NAXIS1"])
    fields = [_parse_field(cards, n, name) for n, name in enumerate(names, 1)]
    if cards["NAXIS1"] != get_row_dtype(fields).itemsize:
        raise SkysiftError(f"the column widths do not sum to NAXIS1={cards['NAXIS1']}. Download the file again.")
    opaque = [_read_opaque_column(hdu, index, field) for index, field in enumerate(fields) if field.code == OPAQUE_CODE]
    return lambda data, span: partial(_decode_part, data, fields, {column.name: column[span] for column in opaque})


def _read_opaque_column(hdu: Any, index: int, field: FitsField) -> pl.Series:
    from skysift.tables.astropy_tables import convert_to_series

    if not field.width:
        return pl.Series(field.name, dtype=pl.Float32).clear(hdu.header["NAXIS2"])
    return convert_to_series(field.name, hdu.data.field(index))


def _decode_part(
    data: bytes, fields: Sequence[FitsField], opaque_columns: dict[str, pl.Series], names: list[str]
) -> pl.DataFrame:
    frame = decode_rows(data, fields, [name for name in names if name not in opaque_columns])
    return select_columns(pl.DataFrame([*frame, *opaque_columns.values()]), names) if opaque_columns else frame


def _apply_conventions(table: Table, hdu: Any, cards: dict[str, Any]) -> Table:
    """Apply what other writers declare: a column-oriented layout, Astropy's YAML header, masks and frames."""
    frames = parse_frame_keywords(cards, table.columns)
    if METADATA_KEY.upper() not in cards:
        table = _transpose_column_oriented(table)
    comments = "\n".join(str(card.value) for card in hdu.header.cards if card.keyword == "COMMENT")
    if yaml := _YAML_BLOCK.search(comments):
        from skysift.tables.astropy_tables import apply_astropy_header

        # Astropy splits a line after 70 characters, and marks the split with a backslash.
        return apply_astropy_header(table, re.sub(r"(?m)^(.{70})\\\n", r"\1", yaml[1]), frames)
    return convert_to_icrs(table if METADATA_KEY.upper() in cards else apply_mask_columns(table), frames)


def _transpose_column_oriented(table: Table) -> Table:
    """One row of vectors of equal length N (TOPCAT's colfits, an IDL structure) is a table of N rows."""
    lengths = {get_vector_shape(dtype)[:1] for dtype in table.schema.values()}
    if table.row_count != 1 or len(lengths) != 1 or lengths == {()}:
        return table
    columns = (flatten_vectors(column).reshape(get_vector_shape(column.dtype)) for column in table.collect())
    frame = pl.DataFrame(dict(zip(table.columns, columns, strict=True)))
    return wrap_frame(table.name, frame, replace(table.header, schema=frame.schema))


def _unescape_value(value: object) -> str:
    return re.sub(r"\\U([0-9a-f]{8})", lambda match: chr(int(match[1], 16)), str(value).strip())


def _parse_field(cards: dict[str, Any], n: int, name: str) -> FitsField:
    """Bits, complex numbers and variable-length arrays are opaque fields, which Astropy decodes."""
    tform = re.match(r"(\d*)([A-Z])", str(cards[f"TFORM{n}"]).strip().upper())
    if not tform or tform[2] not in ("A", *STORAGE_DTYPES, *_OPAQUE_BITS):
        raise SkysiftError(f"TFORM{n}={cards[f'TFORM{n}']!r} is not a FITS column type. Download the file again.")
    repeat, code = int(tform[1] or 1), tform[2]
    if code in _OPAQUE_BITS or not repeat:
        return FitsField(name, OPAQUE_CODE, width=math.ceil(repeat * _OPAQUE_BITS.get(code, 0) / 8))
    # Some writers give every column TDIM = (1), so TDIM is used only if its product equals the repeat count.
    shape = tuple(int(size) for size in re.findall(r"\d+", str(cards.get(f"TDIM{n}", ""))))[::-1]
    if code == "A":
        is_vector = len(shape) > 1 and shape[-1] < repeat == math.prod(shape)
        return FitsField(name, code, shape[:-1], shape[-1]) if is_vector else FitsField(name, code, width=repeat)
    shape = () if repeat == 1 else shape if shape and math.prod(shape) == repeat else (repeat,)
    null = cards.get(f"TNULL{n}")
    null = int(null) if re.fullmatch(r"\s*[-+]?\d+\s*", str(null)) and code in "BIJK" else None  # type: ignore[arg-type]
    return FitsField(name, code, shape, 0, null, cards.get(f"TZERO{n}", 0), cards.get(f"TSCAL{n}", 1))
