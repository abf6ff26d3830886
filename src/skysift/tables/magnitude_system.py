"""Reads the magnitude system that a file declares in a header keyword or in its columns' descriptions."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from skysift.tables.metadata import TableMetadata
from skysift.tables.table import Table

SYSTEM_KEYWORD = r"(MAG|PHOT)_?SYS(TEM)?$"
_AB = re.compile(r"\bAB(?i:mag)?\b")


def record_ab_columns(table: Table, keywords: Mapping[str, Any], descriptions: Mapping[str, str | None]) -> Table:
    """A keyword such as `MAGSYS = 'AB'` covers every column. skysift's own metadata has precedence."""
    has_keyword = any(re.match(SYSTEM_KEYWORD, key) and _AB.match(str(keywords[key]).upper()) for key in keywords)
    columns = [
        name
        for name, dtype in table.schema.items()
        if dtype.is_float()
        and "vega" not in (description := descriptions.get(name) or "").lower()
        and (has_keyword or _AB.search(description))
    ]
    if not columns or table.header.metadata.ab_columns is not None:
        return table
    metadata = table.header.metadata.merge_with(TableMetadata(ab_columns=columns))
    notes = ("The header declares AB magnitudes, so every band without its own system is read as AB.",) * has_keyword
    return replace(table, header=replace(table.header, metadata=metadata), notes=table.notes + notes)
