"""Runs a function on each part of a job, on local threads or on a Dask cluster."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from skysift.allocator import retain_freed_memory
from skysift.errors import SkysiftError, summarise_error
from skysift.execution.progress import report_progress
from skysift.tables.table import Part, Table
from skysift.tables.writer import PathLike
from skysift.threads import get_core_count, iter_ordered_results, map_threaded

T = TypeVar("T")
R = TypeVar("R")
_CONNECT_TIMEOUT_SECONDS = 15
_POLARS_THREAD_NAME = re.compile(r"polars-\d|async-executor")


class _ForkGuard:
    """A forked child inherits Polars' thread pool without its threads, so its first query would deadlock."""

    def __init__(self) -> None:
        self.polars_process_id: int | None = None

    def record_polars_threads(self) -> None:
        """Runs before each fork. Without /proc, the threads are assumed to exist."""
        names = [] if sys.platform == "linux" else ["polars-0"]
        for path in Path("/proc/self/task").glob("*/comm"):
            with suppress(OSError):
                names.append(path.read_text(errors="replace"))
        if self.polars_process_id is None and any(map(_POLARS_THREAD_NAME.match, names)):
            self.polars_process_id = os.getpid()

    def check_process(self) -> None:
        if self.polars_process_id not in (None, os.getpid()):
            raise SkysiftError(
                "This process was forked after Polars started its threads, and would deadlock. Use the start "
                "method 'spawn': multiprocessing.get_context('spawn')."
            )


_FORK_GUARD = _ForkGuard()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_FORK_GUARD.record_polars_threads)


@dataclass(frozen=True)
class ExecutionOptions:
    """The arguments of the public functions that change where the work runs, but not its result."""

    workers: int | None = None
    scheduler: Any = None
    scratch: PathLike | None = None


@dataclass(frozen=True)
class Pool:
    worker_count: int
    client: Any = None

    def map_tasks(
        self,
        function: Callable[[T], R],
        items: Iterable[T],
        description: str,
        total: float,
        get_size: Callable[[T], float] = lambda item: 1,
    ) -> Iterator[R]:
        """Yield results in the order of `items`, with few tasks in flight. The items' sizes add up to `total`."""
        sizes: list[float] = []

        def iter_items() -> Iterator[T]:
            for item in items:
                sizes.append(get_size(item))
                yield item

        with report_progress(description, total) as advance:
            for index, result in enumerate(self._iter_results(function, iter_items())):
                advance(sizes[index])
                yield result

    def map_parts(self, function: Callable[[Part], R], table: Table, description: str) -> Iterator[R]:
        """Yield `function`'s result for each part of `table`, in order. Each part has its `start` set."""
        parts = table.iter_indexed_parts()
        return self.map_tasks(function, parts, description, table.row_count, lambda part: part.row_count)

    def _iter_results(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        if self.client is None:
            return map_threaded(function, items, self.worker_count)
        # A task, unlike scattered data, is recomputed when the worker that holds its result dies.
        function_future = self.client.submit(_OpaqueArgument(function).get_value, pure=False)

        def submit_task(item: T) -> Any:
            return self.client.submit(_call_function, function_future, _OpaqueArgument(item), pure=False)

        return iter_ordered_results(submit_task, items, 3 * self.worker_count)


def load_rows(table: Table, row_indices: np.ndarray, columns: list[str], pool: Pool) -> pl.DataFrame:
    """Read only the parts that hold one of the sorted `row_indices`."""

    def load_part(part: Part) -> pl.DataFrame:
        return part.load_columns(columns)[row_indices[part.find_span(row_indices)] - part.start]

    parts = (part for part in table.iter_indexed_parts() if len(row_indices[part.find_span(row_indices)]))
    frames = list(pool.map_tasks(load_part, parts, "Reading rows", table.row_count, lambda part: part.row_count))
    return pl.concat(frames) if frames else pl.DataFrame(schema={name: table.schema[name] for name in columns})


class _OpaqueArgument:
    """Prevents Dask from searching a task's arguments for keys and collections."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def get_value(self) -> Any:
        return self.value


def _call_function(function: Callable[[Any], Any], item: _OpaqueArgument) -> Any:
    retain_freed_memory()
    return function(item.get_value())


@contextmanager
def create_pool(workers: int | None = None, scheduler: Any = None) -> Iterator[Pool]:
    """`scheduler` is a Dask client or a scheduler's address. Without it, the pool has `workers` local threads."""
    _FORK_GUARD.check_process()
    if workers is not None and workers < 1:
        raise SkysiftError(f"--workers is {workers}. Give 1 or more.")
    if scheduler is None:
        yield Pool(workers or get_core_count())
        return
    try:
        import distributed
    except ImportError:
        raise SkysiftError("A cluster needs Dask. Install skysift with its `cluster` extra.") from None
    client = scheduler
    try:
        if not isinstance(scheduler, distributed.Client):
            client = distributed.Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        reason = summarise_error(error)
        raise SkysiftError(f"Cannot connect to a Dask scheduler at {scheduler}: {reason}. Check the address.") from None
    try:
        yield Pool(max(sum(client.nthreads().values()), workers or 2), client)
    except distributed.KilledWorker as error:
        raise SkysiftError(
            "Dask workers died repeatedly on one part. Give each thread 1 GB of memory, and run the command again."
        ) from error
    except (CancelledError, distributed.comm.CommClosedError, distributed.client.ClosedClientError) as error:
        raise SkysiftError("The Dask scheduler disconnected. Restart it, and run the command again.") from error
    finally:
        if client is not scheduler:
            client.close()
