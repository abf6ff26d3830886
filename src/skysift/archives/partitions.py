"""Fetches a region from a Parquet or HATS copy, reading only the required partitions and columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import fsspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from aiohttp import ClientError, ClientTimeout

from skysift.archives.client import RequestError, request_with_retries
from skysift.archives.query import ArchiveQuery, match_column_names
from skysift.archives.schema import ParquetService
from skysift.errors import SkysiftError, summarise_error
from skysift.tables.hats import get_partition_path, locate_catalogue

T = TypeVar("T")


@dataclass(frozen=True)
class ParquetSource:
    service: ParquetService
    query: ArchiveQuery

    def list_partitions(self) -> list[str]:
        """Return the paths, relative to `service.url`, of the partitions that intersect the region."""
        if layout := self.service.healpix:
            pixels = np.arange(12 * 4**layout.order)
            return [
                layout.path.replace("{pixel}", str(pixel)).replace("{base}", str(pixel >> 2 * layout.order))
                for pixel in pixels[self.query.region.intersects_pixels(layout.order, pixels)]
            ]
        return self._run_request("a HATS catalogue's partition_info.csv", self._list_hats_partitions)

    def list_requests(self) -> list[str]:
        """Sends no request, so a placeholder stands for the partitions of a HATS catalogue."""
        paths = self.list_partitions() if self.service.healpix else ["(the partitions listed in partition_info.csv)"]
        return [f"{self.service.url.rstrip('/')}/{path}" for path in paths]

    def read_partition(self, path: str) -> tuple[pl.DataFrame, int]:
        """Return the partition's rows, and the number of splits, which is always 0."""

        def read_files(filesystem: Any, root: str) -> pl.DataFrame:
            files = [f"{root}/{path}"]
            if path.endswith("/"):
                files = sorted(name for name in filesystem.ls(files[0], detail=False) if name.endswith(".parquet"))
            frames = [frame for file in files for frame in self._iter_row_groups(filesystem, file)]
            return pl.concat([pl.DataFrame(schema=self.query.schema), *frames])

        return self._run_request(path, read_files), 0

    def _iter_row_groups(self, filesystem: Any, path: str) -> Iterator[pl.DataFrame]:
        minima = self.query.archive.at_least
        # Arrow requests the exact byte ranges of the columns, so a read-ahead cache would only fetch other columns.
        with filesystem.open(path, cache_type="none") as stream:
            try:
                file = pq.ParquetFile(stream, pre_buffer=True)
                names = match_column_names([*self.query.schema, *minima], file.schema_arrow.names)
                conditions = [pl.col(names[name]).fill_nan(None) >= minimum for name, minimum in minima.items()]
                for index in range(file.num_row_groups):
                    frame = pl.DataFrame(file.read_row_group(index, list(names.values()), use_threads=False))
                    yield self.query.filter_region(self.query.cast_columns(frame.filter(True, *conditions)))
            except pa.ArrowInvalid as error:
                raise RequestError(f"the file is corrupt ({summarise_error(error)})") from None

    def _list_hats_partitions(self, filesystem: Any, root: str) -> list[str]:
        prefix, properties = locate_catalogue(lambda name: filesystem.cat_file(f"{root}/{name}"))
        listing = filesystem.cat_file(f"{root}/{prefix}partition_info.csv")
        pixels = pl.read_csv(listing, columns=["Norder", "Npix"]).select("Norder", "Npix").cast(pl.Int64)
        in_region = self.query.region.intersects_pixels(*(column.to_numpy() for column in pixels))
        suffix = properties.get("hats_npix_suffix", ".parquet")
        return [prefix + get_partition_path(order, pixel, suffix) for order, pixel in pixels.filter(in_region).rows()]

    def _run_request(self, resource: str, read_resource: Callable[[Any, str], T]) -> T:
        filesystem, root = _open_filesystem(self.service)

        def send_request() -> T:
            try:
                return read_resource(filesystem, root.rstrip("/"))
            except PermissionError:
                raise RequestError("access denied", permanent=True) from None
            except FileNotFoundError as error:
                # Over HTTP, fsspec raises FileNotFoundError for every failure, with the real error as its cause.
                cause = error.__cause__
                if isinstance(cause, ClientError | TimeoutError) and getattr(cause, "status", None) != 404:
                    raise
                raise RequestError("file not found", permanent=True) from None

        return request_with_retries(self.service, self.service.url, resource, send_request)


def _open_filesystem(service: ParquetService) -> tuple[Any, str]:
    scheme, timeout = fsspec.utils.get_protocol(service.url), service.timeout
    if scheme == "s3":
        filesystem, root = fsspec.url_to_fs(
            service.url,
            anon=True,
            endpoint_url=service.s3_endpoint,
            client_kwargs={"region_name": service.s3_region},
            config_kwargs={"connect_timeout": timeout, "read_timeout": timeout, "retries": {"max_attempts": 0}},
            use_listings_cache=False,
        )
        filesystem.retries = 1  # One attempt: `request_with_retries` makes the others.
        return filesystem, root
    if scheme in ("http", "https"):
        client_timeout = ClientTimeout(sock_connect=timeout, sock_read=timeout)
        return fsspec.url_to_fs(service.url, client_kwargs={"timeout": client_timeout, "trust_env": True})
    if scheme != "file":
        raise SkysiftError(f"{service.url} cannot be read. Give an s3://, http:// or https:// URL, or a directory.")
    return fsspec.url_to_fs(service.url)
