"""`fetch`: download a region of a survey, or the dust maps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from skysift.api.support.arguments import list_input_files
from skysift.api.support.results import Result, exclude_from_summary
from skysift.archives.downloads import list_initial_requests
from skysift.archives.fetch_plan import FetchPlan, FetchRoute, plan_fetch
from skysift.archives.partitions import ParquetSource
from skysift.archives.regions import parse_region
from skysift.archives.schema import FileService
from skysift.archives.transfer import fetch_files, fetch_rows
from skysift.config.recipe import Recipe, load_recipe
from skysift.errors import SkysiftError
from skysift.execution.pool import create_pool
from skysift.models.model import Model
from skysift.models.model_file import load_model
from skysift.tables.metadata import TableMetadata
from skysift.tables.table import Header
from skysift.tables.writer import PathLike, resolve_destination, resolve_table_destination
from skysift.version import __version__


@dataclass(frozen=True, kw_only=True)
class FetchResult(Result):
    """`pieces` counts the tiles, partitions or files, and `splits` the tiles that were split because they
    exceeded the row limit. `requests` is filled by a dry run. `table` holds the rows if `output` is None."""

    survey: str
    via: str
    endpoint: str
    region: str | None = None
    columns: tuple[str, ...] = ()
    rows: int | None = None
    pieces: int = 0
    splits: int = 0
    requests: tuple[str, ...] = ()
    output: Path | None = None
    table: Any = exclude_from_summary()


def fetch(
    survey: str | PathLike,
    output: PathLike | None = None,
    *,
    cone: Sequence[float] | None = None,
    box: Sequence[float] | None = None,
    moc: Any = None,
    all_sky: bool = False,
    recipe: str | PathLike | Recipe | None = None,
    model: str | PathLike | Model | None = None,
    via: FetchRoute | None = None,
    endpoint: str | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    settings: Mapping[str, Any] | None = None,
    dry_run: bool = False,
    format: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
) -> FetchResult:
    """Download a region of a survey, or the dust maps. After a failure, the same call resumes.

    Args:
        survey: `allwise`, `ps1`, `gaia`, `sdss`, `desi`, `sfd`, or a TOML file that describes an archive.
        output: The output table, or a directory for the maps. Without it, the result's `table` is a Polars frame.
        cone: Right ascension, declination and radius, in degrees.
        box: Right ascension from and to, then declination from and to. The upper edges are excluded.
        moc: A MOC file, or a MOCPy object.
        all_sky: Fetch the whole survey.
        recipe: Fetch only the photometry that this recipe reads, to train and to classify.
        model: Fetch only the photometry that this model reads.
        via: `tap` or `parquet`. By default, the Parquet copy for a large region and TAP for a small one.
        endpoint: A URL that overrides the archive's default.
        timeout: Seconds without data after which a request fails.
        retries: The maximum number of retries of a failed request.
        settings: Overrides of the archive's settings, such as `{"tap": {"row_limit": 50000}}`.
        dry_run: Send no request and write nothing, but list the queries or files in the result's `requests`.
        format: The output format, such as `hats`. By default, it is inferred from the suffix.
        overwrite: Replace an output that exists.
        workers: Concurrent requests, up to the archive's `connections`.
        scheduler: A Dask client, or a scheduler's address, to read a Parquet copy on. TAP queries always
            come from this process, which keeps them under one rate limit.

    Examples:
        >>> plan = skysift.fetch("allwise", cone=(150, 2, 0.1), dry_run=True)
    """
    if recipe is not None and model is not None:
        raise SkysiftError("A model includes its recipe. Give --recipe or --model, not both.")
    input_files = list_input_files([], survey, moc, recipe, model)
    recipe = load_model(model).model.recipe if model is not None else None if recipe is None else load_recipe(recipe)
    has_region = all_sky or any(shape is not None for shape in (cone, box, moc))
    region = parse_region(cone, box, moc, all_sky) if has_region else None
    plan = plan_fetch(
        survey, region, recipe, model is None, settings or {}, via, url=endpoint, timeout=timeout, retries=retries
    )
    return execute_fetch(plan, output, dry_run, format, overwrite, workers, scheduler, input_files)


def execute_fetch(
    plan: FetchPlan,
    output: PathLike | None,
    dry_run: bool = False,
    format: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
    input_files: Sequence[Path] = (),
) -> FetchResult:
    source, max_workers = plan.source, plan.service.connections
    result = FetchResult(survey=plan.archive.title, via=plan.route, endpoint=plan.service.url)
    if not isinstance(source, FileService):
        result = replace(result, region=source.query.region.description, columns=tuple(source.query.schema))
    if dry_run:
        requests = list_initial_requests(source) if isinstance(source, FileService) else source.list_requests()
        return replace(result, requests=tuple(requests))
    workers = max_workers if workers is None else min(workers, max_workers)
    with create_pool(workers, scheduler if plan.route == "parquet" else None) as pool:
        if isinstance(source, FileService):
            if output is None or format:
                raise SkysiftError(f"{result.survey} are downloaded as files. Give -o DIRECTORY, and omit --format.")
            directory = resolve_destination(output, overwrite, input_files, is_directory=True)
            fetch_files(source, directory, pool)
            return replace(result, pieces=len(source.names), output=directory.path)
        if isinstance(source, ParquetSource) and Path(source.service.url).expanduser().exists():
            input_files = [*input_files, Path(source.service.url).expanduser()]
        destination = None if output is None else resolve_table_destination(output, overwrite, input_files, format)
        metadata = TableMetadata(version=__version__, fetched=plan.get_identity())
        header = Header(source.query.schema, dict.fromkeys(plan.archive.position, "deg"), metadata)
        frame, counts = fetch_rows(source, header, destination, pool)
    return replace(
        result,
        rows=counts.row_count,
        pieces=counts.partition_count,
        splits=counts.split_count,
        output=destination.path if destination else None,
        table=frame,
        notes=() if counts.row_count else (f"{result.survey} has no rows in {result.region}.",),
    )
