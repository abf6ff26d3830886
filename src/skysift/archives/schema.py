"""The TOML schema of an archive, and the merging of overrides into the built-in settings."""

import os
import re
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from skysift.config.base import Settings, list_builtin_files, locate_file, read_settings, validate_settings
from skysift.errors import SkysiftError, format_suggestion

ROUTES = ("tap", "parquet", "files")
_IDENTIFIER = r"[A-Za-z][A-Za-z0-9_]{0,127}"
_TABLE_NAME = rf'{_IDENTIFIER}(\.{_IDENTIFIER}){{0,2}}|"[\w/+.-]+"'


def _require_pattern(pattern: str, description: str) -> AfterValidator:
    def check_pattern(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"{value[:70]!r} must be {description}")
        return value

    return AfterValidator(check_pattern)


def _validate_http_url(value: str) -> str:
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{value[:70]!r} must be a URL that begins with http:// or https://")
    return value.rstrip("/")


# Only numbers and names that match these patterns are interpolated into a query.
ColumnName = Annotated[str, _require_pattern(_IDENTIFIER, "letters, digits and underscores, beginning with a letter")]
TableName = Annotated[str, _require_pattern(_TABLE_NAME, "a name such as schema.table")]
FileName = Annotated[str, _require_pattern(r"\w[\w.+-]*", "a file name, without a directory")]
Checksum = Annotated[str, _require_pattern(r"(?i)md5:[0-9a-f]{32}|sha256:[0-9a-f]{64}", "md5:HEX or sha256:HEX")]
HttpUrl = Annotated[str, AfterValidator(_validate_http_url)]


class Service(Settings):
    """The timeout, retries and rate limit of requests. None of these changes the result."""

    timeout: float = Field(300, gt=0, le=86_400)
    """Seconds without data after which a request fails."""
    retries: int = Field(4, ge=0, le=20)
    pause: float = Field(2, ge=0, le=300)
    """Seconds before the first retry. The delay doubles with each retry."""
    per_minute: float = Field(60, ge=0.1)
    """The maximum number of queries or files requested per minute."""
    connections: int = Field(2, ge=1, le=64)
    """The maximum number of concurrent requests."""


class TapService(Service):
    """A Table Access Protocol service."""

    url: HttpUrl
    table: TableName
    row_limit: int = Field(100_000, ge=2, le=10_000_000)
    """Sent as MAXREC. A tile with this many rows is split."""
    tile_deg2: float = Field(1, ge=0.01)
    """The maximum area of one query."""
    circle: bool = True
    """Add a CONTAINS condition around each tile, so that the service can use its spatial index."""
    count: bool = True
    """Count each tile's rows first, to detect a response that is truncated without an OVERFLOW status."""
    mode: Literal["auto", "sync", "async"] = "auto"
    """`auto` queries synchronously, and retries a query that timed out as an asynchronous job."""
    job_timeout: float = Field(1800, gt=0, le=86_400)
    """Seconds after which an unfinished asynchronous job is deleted."""


class HealpixLayout(Settings):
    """One file for each nested HEALPix pixel of an order."""

    order: int = Field(ge=0, le=8)
    path: str = Field(pattern=r"\{pixel\}")
    """`{pixel}` is replaced by the pixel number, and `{base}` by the number of its order-0 parent."""


class ParquetService(Service):
    """A copy of the table in Parquet files: a HATS catalogue or collection, unless `healpix` is given."""

    url: str = Field(min_length=1)
    """An s3://, http:// or https:// URL, or a directory."""
    healpix: HealpixLayout | None = None
    s3_endpoint: HttpUrl | None = None
    s3_region: Annotated[str, _require_pattern(r"[a-z0-9-]+", "a region such as us-east-1")] = "us-east-1"
    above_deg2: float = Field(30, ge=0)
    """A region larger than this is read from the copy, and a smaller one through TAP."""
    per_minute: float = Field(6000, ge=0.1)
    connections: int = Field(4, ge=1, le=64)


class FileService(Service):
    """Files on a Dataverse server or, without `doi`, in a directory on a web server."""

    url: HttpUrl
    doi: str | None = None
    names: tuple[FileName, ...] = Field(min_length=1)
    checksums: dict[FileName, Checksum] = {}

    @model_validator(mode="after")
    def _check_checksums(self) -> Self:
        if unknown := [name for name in self.checksums if name not in self.names]:
            raise ValueError(f"'{unknown[0]}' has a checksum, but is not among the `names`")
        if not self.doi and (missing := [name for name in self.names if name not in self.checksums]):
            raise ValueError(f"without a `doi`, `checksums` must give one for {missing[0]}")
        return self


class Archive(Settings):
    """The services that provide a survey, and the names and types of its columns."""

    title: str
    identifier: ColumnName = ""
    position: tuple[ColumnName, ColumnName] = ("ra", "dec")
    columns: dict[ColumnName, Literal["float32", "float64", "int32", "int64", "text", "boolean"]] = {}
    at_least: dict[ColumnName, float] = {}
    """Only rows with at least this value in each column are fetched."""
    unsigned: tuple[ColumnName, ...] = ()
    """Unsigned 64-bit columns that the service stores as signed. 2**64 is added to their negative values."""
    tap: TapService | None = None
    parquet: ParquetService | None = None
    files: FileService | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if bool(self.files) == bool(self.tap or self.parquet):
            raise ValueError("an archive has either `files`, or one or both of `tap` and `parquet`")
        if len({name.lower() for name in self.columns}) < len(self.columns):
            raise ValueError("two `columns` differ only in letter case")
        if self.files:
            return self
        if not self.identifier:
            raise ValueError("a table needs an `identifier`")
        for name in (self.identifier, *self.position, *self.at_least, *self.unsigned):
            if name not in self.columns:
                raise ValueError(f"'{name}' is not among the `columns`.{format_suggestion(name, self.columns)}")
        for name in (*self.position, *self.at_least):
            if self.columns[name] in ("text", "boolean"):
                raise ValueError(f"the column '{name}' must be numeric")
        return self


class _ArchiveFile(Settings):
    model_config = ConfigDict(extra="allow")
    extends: str | None = None


def list_builtin_archives() -> dict[str, Path]:
    return list_builtin_files("archives/builtin")


def load_archive(choice: object, *settings: Mapping[str, Any]) -> Archive:
    """Merge, in increasing precedence: the built-in file, environment variables, the user's file that `extends`
    the built-in one, and each of `settings`."""
    builtin_paths = list_builtin_archives()
    path = locate_file(choice, builtin_paths, "archive")
    content = read_settings(path, _ArchiveFile).model_dump()
    base_name = content.pop("extends")
    if path in builtin_paths.values():
        content = _merge_settings(content, _read_environment(path.stem, content))
    elif base_name is not None:
        if base_name not in builtin_paths:
            raise SkysiftError(f"{path}: `extends` must be one of {', '.join(builtin_paths)}. Correct it.")
        content = _merge_settings(load_archive(base_name).model_dump(exclude_unset=True), content)
    return validate_settings(reduce(_merge_settings, settings, content), Archive, f"The settings of {choice}")


def _read_environment(name: str, content: dict[str, Any]) -> dict[str, Any]:
    overrides: dict[str, Any] = {route: {} for route in ROUTES if route in content}
    for route, settings in overrides.items():
        if url := os.environ.get(f"SKYSIFT_{name}_{route}".upper()):
            settings["url"] = url
        if route == "parquet" and (endpoint := os.environ.get("SKYSIFT_S3_ENDPOINT")):
            settings["s3_endpoint"] = endpoint
    return overrides


def _merge_settings(content: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge TOML tables recursively. TOML has no null, so `false` removes a key whose value is not a boolean."""
    merged = dict(content)
    for key, value in overrides.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            merged[key] = _merge_settings(merged[key], value)
        elif value is False and not isinstance(merged.get(key, False), bool):
            del merged[key]
        else:
            merged[key] = value
    return merged
