"""Fetches a region through the Table Access Protocol, one tile at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import polars as pl

from skysift.archives.client import RequestError, TimeoutSession, request_with_retries
from skysift.archives.query import ArchiveQuery
from skysift.archives.schema import TapService
from skysift.archives.tap_protocol import run_async_query, run_sync_query
from skysift.archives.tiles import Tile
from skysift.errors import SkysiftError

T = TypeVar("T")
_MIN_TILE_RADIUS_DEG = 1 / 3600
_MAX_CIRCLE_RADIUS_DEG = 20


@dataclass(frozen=True)
class TapSource:
    service: TapService
    query: ArchiveQuery

    def list_partitions(self) -> list[Tile]:
        return list(self.query.region.iter_tiles(self.service.tile_deg2))

    def list_requests(self) -> list[str]:
        return [self.build_adql(tile) for tile in self.list_partitions()]

    def build_adql(self, tile: Tile, select_list: str | None = None) -> str:
        archive = self.query.archive
        conditions = [f"{archive.position[axis]} {operator} {value!r}" for axis, operator, value in tile.constraints]
        if self.service.circle and (circle := tile.bounding_circle)[2] < _MAX_CIRCLE_RADIUS_DEG:
            point, circle_arguments = ", ".join(archive.position), ", ".join(map(repr, circle))
            conditions.insert(0, f"CONTAINS(POINT('ICRS', {point}), CIRCLE('ICRS', {circle_arguments})) = 1")
        conditions += [f"{name} >= {minimum:.15g}" for name, minimum in archive.at_least.items()]
        where_clause = f" WHERE {' AND '.join(conditions)}" if conditions else ""
        return f"SELECT {select_list or ', '.join(self.query.schema)} FROM {self.service.table}{where_clause}"

    def read_partition(self, tile: Tile) -> tuple[pl.DataFrame, int]:
        """Return the rows and the split count. Sorting makes the rows independent of the server's order and splits."""
        frames, pending, split_count = [pl.DataFrame(schema=self.query.schema)], [tile], 0
        while pending:
            tile = pending.pop()
            if (frame := self._fetch_tile(tile)) is not None:
                frames.append(self.query.filter_region(frame))
            elif tile.bounding_circle[2] < _MIN_TILE_RADIUS_DEG:
                raise SkysiftError(
                    f"{self.service.url} truncates its response even for {tile}, which is too small to split. "
                    "Raise `tap.row_limit`, or use another service."
                )
            else:
                split_count += 1
                pending += filter(self.query.region.intersects_tile, tile.split_in_half())
        frame = pl.concat(frames)
        return frame.sort(list(dict.fromkeys([self.query.archive.identifier, *frame.columns]))), split_count

    def _fetch_tile(self, tile: Tile) -> pl.DataFrame | None:
        """Return all rows of `tile`, or None if they do not fit in one response."""
        expected_count = 0
        if self.service.count:
            expected_count, _ = self._run_query(tile, lambda frame: int(frame.item()), "COUNT(*) AS n")
            if expected_count >= self.service.row_limit:
                return None
            if not expected_count:
                return pl.DataFrame(schema=self.query.schema)
        frame, has_overflow = self._run_query(tile, self.query.cast_columns)
        return None if has_overflow or not expected_count <= frame.height < self.service.row_limit else frame

    def _run_query(
        self, tile: Tile, convert_frame: Callable[[pl.DataFrame], T], select_list: str | None = None
    ) -> tuple[T, bool]:
        service, adql = self.service, self.build_adql(tile, select_list)
        is_async = service.mode == "async"

        def send_request() -> tuple[T, bool]:
            nonlocal is_async
            try:
                with TimeoutSession(service.timeout) as session:
                    frame, has_overflow = (run_async_query if is_async else run_sync_query)(service, adql, session)
            except MemoryError:
                raise
            except Exception as error:
                failure = RequestError.from_root_cause(error, service.timeout)
                if service.mode == "auto":
                    # A service that rejects the job may still answer the next synchronous attempt.
                    failure.permanent &= not is_async
                    is_async = failure.is_timeout
                raise failure from None
            return convert_frame(frame), has_overflow

        return request_with_retries(service, service.url, f"{service.table} at {tile}", send_request)
