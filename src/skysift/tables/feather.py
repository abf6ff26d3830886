"""Feather (Arrow IPC) files and streams."""

from dataclasses import replace

import pyarrow as pa

from skysift.tables.in_memory import open_in_memory
from skysift.tables.table import Table

_FILE_SIGNATURE = b"ARROW1"
FEATHER_SIGNATURES = (_FILE_SIGNATURE, b"\xff\xff\xff\xff")


def read_feather(name: str, content: bytes) -> Table:
    open_reader = pa.ipc.open_file if content.startswith(_FILE_SIGNATURE) else pa.ipc.open_stream
    arrow_table = open_reader(content).read_all()
    arrow_table.validate(full=True)
    return replace(open_in_memory(arrow_table), name=name)
