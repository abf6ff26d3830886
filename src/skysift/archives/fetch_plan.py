"""Resolves the rows, columns and service of a fetch, without sending any request."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from skysift.archives.partitions import ParquetSource
from skysift.archives.query import ArchiveQuery, build_fetch_schema
from skysift.archives.regions import Region
from skysift.archives.schema import Archive, FileService, Service, load_archive
from skysift.archives.tap import TapSource
from skysift.config.recipe import Recipe
from skysift.errors import SkysiftError

FetchRoute = Literal["tap", "parquet"]
_TRANSPORT_SETTINGS = {
    *Service.model_fields,
    "row_limit",
    "count",
    "circle",
    "mode",
    "job_timeout",
    "above_deg2",
    "s3_region",
}


@dataclass(frozen=True)
class FetchPlan:
    """`source` reads the rows of a table, or lists the files to download."""

    archive: Archive
    route: str
    source: TapSource | ParquetSource | FileService

    @property
    def service(self) -> Any:
        return getattr(self.archive, self.route)

    def get_identity(self) -> dict[str, Any]:
        """Return the settings that determine the result. Run manifests hash them, so a change repeats downloads."""
        identity = {"survey": self.archive.title, **self.service.model_dump(mode="json", exclude=_TRANSPORT_SETTINGS)}
        if isinstance(self.source, FileService):
            return identity
        if self.archive.unsigned:
            identity["unsigned"] = list(self.archive.unsigned)
        return identity | {
            "region": self.source.query.region.description,
            "position": list(self.archive.position),
            "columns": {name: self.archive.columns[name] for name in self.source.query.schema},
            "at_least": self.archive.at_least,
        }


def plan_fetch(
    survey: object,
    region: Region | None,
    recipe: Recipe | None,
    for_training: bool,
    settings: Mapping[str, Any],
    via: FetchRoute | None = None,
    **overrides: Any,
) -> FetchPlan:
    """Each of `overrides` that is not None replaces a setting of the selected service."""
    overrides = {key: value for key, value in overrides.items() if value is not None}
    route = _select_route(load_archive(survey, settings), region, via, overrides.get("url"))
    archive = load_archive(survey, settings, {route: overrides})
    if archive.files:
        return FetchPlan(archive, route, archive.files)
    if region is None:
        raise SkysiftError(f"{archive.title} needs a region. Give --cone, --box, --moc or --all-sky.")
    query = ArchiveQuery(archive, build_fetch_schema(archive, recipe, for_training), region)
    return FetchPlan(archive, route, (TapSource if route == "tap" else ParquetSource)(getattr(archive, route), query))


def _select_route(archive: Archive, region: Region | None, via: str | None, endpoint: str | None) -> str:
    routes = [route for route in get_args(FetchRoute) if getattr(archive, route)]
    if via is not None and via not in routes:
        suggestion = f"Give {' or '.join(routes)}" if routes else "Omit --via"
        raise SkysiftError(f"{archive.title} cannot be fetched via '{via}'. {suggestion}.")
    if via or len(routes) < 2:
        return via or next(iter(routes), "files")
    if endpoint:
        return "tap" if endpoint.lower().startswith(("http://", "https://")) else "parquet"
    return "parquet" if region and archive.parquet and region.area_deg2 > archive.parquet.above_deg2 else "tap"
