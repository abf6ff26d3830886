"""Reads the tables of a VOTable document. Astropy parses it without its rows."""

import io
import math
import re
from dataclasses import replace
from typing import Any

import astropy.table
import polars as pl
from astropy.io import votable
from astropy.utils.xml.iterparser import get_xml_iterator

from skysift.errors import SkysiftError
from skysift.tables.astropy_tables import convert_from_astropy, parse_votable_infos
from skysift.tables.coordinates.conversion import convert_to_icrs
from skysift.tables.coordinates.declarations import (
    DeclaredFrame,
    declare_table_frame,
    find_equatorial_pairs,
    parse_frame,
)
from skysift.tables.magnitude_system import SYSTEM_KEYWORD
from skysift.tables.metadata import METADATA_KEY
from skysift.tables.selection import TableEntry, open_selected_tables
from skysift.tables.table import Table, make_unique_names
from skysift.tables.votable.rows import DATATYPES, decode_binary, decode_tabledata
from skysift.tables.warning_filters import ignore_warnings

_DATA_START = re.compile(
    rb"<!--.*?-->|<((?:\w+:)?DATA)>\s*(?:<!--.*?-->\s*)*<(?:\w+:)?(?:(TABLEDATA)\s*>|(BINARY2?)\s*>\s*<(?:\w+:)?STREAM(?![^>]*href)[^>]*(?<!/)>)",
    re.DOTALL,
)
_FIELD_TAG = re.compile(rb"""<FIELD\s(?:[^>"']|"[^"]*"|'[^']*')*>""")
_DATATYPE = re.compile(rb"""\sdatatype\s*=\s*["'](\w*)["']""")
_ROWS_INFO = "skysift-rows"
_COORDINATE_UCDS = (r"pos.(eq.ra|\w+.lon)", r"pos.(eq.dec|\w+.lat)")


def read_votable(name: str, content: bytes, selector: str | None = None) -> Table:
    """`selector` is a TABLE's number, from 1, or its name."""
    with ignore_warnings():
        markup, data = _split_document(content.removeprefix(b"\xef\xbb\xbf").lstrip())
        _check_self_contained(markup, len(content))
        document = votable.parse(io.BytesIO(_FIELD_TAG.sub(_repair_field, markup)), verify="ignore")
        infos, error = parse_votable_infos(document)
        if error is not None:
            raise SkysiftError(f"the file is an archive's error message, not a table: {error}. Repeat the query.")
        elements = list(document.iter_tables())
        frames = [_decode_rows(element, data, markup) for element in elements]
        entries = [
            TableEntry(number, element.name or element.ID or "", _get_column_names(element), frame.height)
            for number, (element, frame) in enumerate(zip(elements, frames, strict=True), 1)
        ]
        if not any(entry.columns for entry in entries):
            raise SkysiftError("the file contains no table. The query may have failed: repeat it.")

        def open_entry(entry: TableEntry) -> Table:
            element = elements[entry.number - 1]
            columns = list(element.to_table().itercols())
            keywords = (*infos, *element.params)
            meta = {item.name: item.value for item in keywords if re.match(SYSTEM_KEYWORD, str(item.name).upper())}
            meta[METADATA_KEY] = next((item.value for item in keywords if str(item.name).lower() == METADATA_KEY), None)
            table = astropy.table.Table(columns, names=entry.columns, meta=meta, copy=False)
            converted = convert_from_astropy(name, table, frames[entry.number - 1])
            return convert_to_icrs(converted, _find_frames(document, element, entry.columns))

        table = open_selected_tables(name, entries, selector, open_entry)
    infos += [info for element in elements for info in element.infos]
    if any("OVERFLOW" in (str(info.name).upper(), str(info.value).upper()) for info in infos):
        note = f"{name} is incomplete: the archive truncated the result (OVERFLOW). Raise the query's row limit."
        return replace(table, notes=(*table.notes, note))
    return table


def _split_document(content: bytes) -> tuple[bytes, list[tuple[bytes, bytes]]]:
    """Return the markup, in which an INFO with an index replaces each DATA element, and each one's serialisation and
    content."""
    pieces, data, start, offset = [], list[tuple[bytes, bytes]](), 0, 0
    while match := _DATA_START.search(content, offset):
        offset = match.end()
        if not match[1]:
            continue
        prefix = match[1].removesuffix(b"DATA")
        stop = content.find(b"</" + prefix + (match[2] or b"STREAM"), offset)
        if stop < 0 or (end := content.find(b"</" + match[1], stop)) < 0:
            raise SkysiftError("the file is truncated within its rows. Download it again.")
        pieces += [content[start : match.start()], b'<INFO name="%s" value="%d"/>' % (_ROWS_INFO.encode(), len(data))]
        data.append((match[2] or match[3], content[offset:stop]))
        start = offset = content.index(b">", end) + 1
    return b"".join([*pieces, content[start:]]), data


def _repair_field(tag: re.Match[bytes]) -> bytes:
    """LAMOST declares datatype="date", which is not in the standard."""
    return _DATATYPE.sub(lambda match: match[0] if match[1].decode() in DATATYPES else b' datatype="char"', tag[0])


def _decode_rows(element: Any, data: list[tuple[bytes, bytes]], markup: bytes) -> pl.DataFrame:
    if len(element.array):
        raise SkysiftError("the markup around the rows is nonstandard. Save the table again with TOPCAT or Astropy.")
    indices = (int(info.value) for info in element.infos if info.name == _ROWS_INFO)
    serialisation, content = next((data[index] for index in indices), (b"TABLEDATA", b""))
    fields, names = list(element.fields), _get_column_names(element)
    if not fields:
        return pl.DataFrame()
    if serialisation != b"TABLEDATA":
        return decode_binary(content, serialisation == b"BINARY2", fields, names)
    declaration = re.match(rb"""<\?xml[^>]*encoding=["']([\w-]+)""", markup)
    return decode_tabledata(content.decode(declaration[1].decode() if declaration else "utf-8"), fields, names)


def _check_self_contained(content: bytes, file_size: int) -> None:
    """Astropy would open any URL in a STREAM's `href`, and allocate any declared `nrows` or `arraysize`.
    The check uses Astropy's XML parser, so that both parse the same elements."""
    with get_xml_iterator(io.BytesIO(content)) as elements:
        for is_start, tag, attributes, _ in elements:
            if not is_start or not attributes:
                continue
            if tag == "STREAM" and "href" in attributes:
                raise SkysiftError(
                    f"the rows are stored externally, at {attributes['href'][:100]!r}, and skysift follows no "
                    "links. Specify that file instead, or save the table with its rows inline."
                )
            size = attributes.get("nrows") or attributes.get("arraysize") or ""
            if math.prod(map(int, re.findall(r"[0-9]+", size))) > max(file_size, 100_000):
                raise SkysiftError(f"the declared size {size[:40]} exceeds the file size. Download the file again.")


def _get_column_names(element: Any) -> tuple[str, ...]:
    return tuple(make_unique_names([field.name or field.ID for field in element.fields]))


def _find_frames(document: Any, element: Any, names: tuple[str, ...]) -> list[DeclaredFrame]:
    """A COOSYS applies to the fields that reference it. If it is the only one, it also applies without a `ref`."""
    systems, frames = list(document.iter_coosys()), []
    for system in systems:
        fields = {name: field for name, field in zip(names, element.fields, strict=True) if field.ref}
        ucds = {name: field.ucd or "" for name, field in fields.items() if field.ref == system.ID}
        if not ucds and len(systems) == 1:
            frames += declare_table_frame(system.system, system.equinox, names)
        elif frame := parse_frame(system.system, system.equinox):
            longitudes, latitudes = (
                [name for name, ucd in ucds.items() if re.match(pattern, ucd, re.IGNORECASE)]
                for pattern in _COORDINATE_UCDS
            )
            pairs = find_equatorial_pairs(list(ucds)) or list(zip(longitudes, latitudes, strict=False))
            frames += [DeclaredFrame(frame[0], pair, frame[1]) for pair in pairs]
    return frames
