"""The layout of a HATS catalogue, on a local disk or a server."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePosixPath


def get_partition_path(order: int, pixel: int, suffix: str = ".parquet") -> str:
    return f"dataset/Norder={order}/Dir={pixel // 10_000 * 10_000}/Npix={pixel}{suffix}"


def locate_catalogue(read_file: Callable[[str], bytes]) -> tuple[str, dict[str, str]]:
    """Return the catalogue's path prefix, which is empty unless it is in a collection, and its properties.

    `read_file` takes a relative path. The properties are empty if there is no catalogue.
    """

    def read_properties(*names: str) -> dict[str, str]:
        for name in names:
            with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                return dict(re.findall(r"(?m)^(\w+)\s*=\s*(.*?)\s*$", read_file(name).decode("utf-8-sig")))
        return {}

    primary_url = read_properties("collection.properties").get("hats_primary_table_url")
    prefix = f"{PurePosixPath(primary_url).name}/" if primary_url else ""
    return prefix, read_properties(f"{prefix}hats.properties", f"{prefix}properties")
