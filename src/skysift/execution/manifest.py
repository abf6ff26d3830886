"""Records the inputs and outputs of each project step, so that up-to-date steps can be skipped."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from skysift.config.base import Settings
from skysift.errors import SkysiftError
from skysift.tables.publishing import (
    check_no_foreign_files,
    publish_output,
    snapshot_destination,
    wrap_write_errors,
    write_atomically,
)
from skysift.tables.selection import split_selector

MANIFEST_DIRECTORY = "_skysift"
"""Holds the manifest, its lock file, and the staged outputs of the running step."""


@dataclass(frozen=True)
class Step:
    """`execute` takes one path per output and returns a summary. It depends only on `settings` and `inputs`."""

    name: str
    outputs: tuple[Path, ...]
    inputs: tuple[Path, ...]
    settings: Any
    execute: Callable[..., dict[str, Any]]


class _Entry(Settings):
    """An alias is the key that `ledger.json` stores."""

    model_config = ConfigDict(populate_by_name=True)

    key: str
    signatures: tuple[str, ...] = Field(alias="stamps")
    replaced_signatures: tuple[str, ...] = Field(alias="replaced")
    summary: dict[str, Any] = Field(alias="figures")


class _ManifestFile(Settings):
    steps: dict[str, _Entry] = {}


def _hash_json(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()


def _compute_signature(path: Path) -> str:
    """Hash each file's relative path, size and mtime, which moving `path` preserves. Empty if `path` is missing."""
    if not path.exists():
        return ""
    # Hidden files are ignored, because file managers create them.
    files = sorted(path.rglob("[!.]*")) if path.is_dir() else [path]
    statuses = [(file.relative_to(path), file.stat()) for file in files if file.is_file()]
    return _hash_json([(name, status.st_size, status.st_mtime_ns) for name, status in statuses])


def _compute_signatures(paths: Iterable[Path]) -> tuple[str, ...]:
    return tuple(map(_compute_signature, paths))


def _iter_input_states(path: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[tuple[str, int, int, int, int]]:
    """Follow symbolic links, as the table readers do. The inode and ctime distinguish files of equal size and
    mtime, and renaming a parent directory preserves both."""
    if (file := split_selector(path)[0]).is_file():
        status = file.stat()
        yield path.name, status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns
    elif path.is_dir() and (resolved_path := path.resolve()) not in ancestors:
        for child in sorted(path.glob("[!.]*")):
            for name, size, mtime, inode, ctime in _iter_input_states(child, (*ancestors, resolved_path)):
                yield f"{path.name}/{name}", size, mtime, inode, ctime


def _compute_key(step: Step) -> str:
    return _hash_json([step.settings, [list(_iter_input_states(path)) for path in step.inputs]])


class RunManifest:
    def __init__(self, directory: Path) -> None:
        self.path = directory / MANIFEST_DIRECTORY / "ledger.json"
        try:
            self.entries = _ManifestFile.model_validate_json(self.path.read_bytes()).steps if self.path.exists() else {}
        except ValueError:
            raise SkysiftError(f"{self.path} is corrupt. Restore it, or change the project's `folder`.") from None

    def get_cached_summary(self, step: Step) -> dict[str, Any] | None:
        """Return the recorded summary of `step`, or None if the step is out of date."""
        entry = self.entries.get(step.name)
        if entry and entry.key == _compute_key(step) and entry.signatures == _compute_signatures(step.outputs):
            return entry.summary
        return None

    def check_outputs(self, steps: Iterable[Step], overwrite: bool) -> None:
        """Raise `SkysiftError` if an output exists without a manifest entry, contains foreign files, or was
        modified and `overwrite` is false."""
        for step in steps:
            entry = self.entries.get(step.name)
            for path in step.outputs:
                if (signature := _compute_signature(path)) and entry is None:
                    raise SkysiftError(f"{path} was not created by this project. Move it, or change `folder`.")
                if path.is_dir():
                    check_no_foreign_files(path, allow_hidden=True)
                if entry and signature not in ("", *entry.signatures, *entry.replaced_signatures) and not overwrite:
                    raise SkysiftError(f"{path} has changed since this project wrote it. Move it, or add --overwrite.")

    def run_step(self, step: Step, overwrite: bool) -> dict[str, Any]:
        """Record the outputs before publishing them, so that a killed run leaves no output without an entry."""
        key, staged_paths = _compute_key(step), [self.path.with_name(path.name) for path in step.outputs]
        summary = step.execute(*staged_paths)
        summary.pop("output", None)
        self.check_outputs([step], overwrite)
        signatures, replaced = _compute_signatures(staged_paths), _compute_signatures(step.outputs)
        self.entries[step.name] = _Entry(key=key, signatures=signatures, replaced_signatures=replaced, summary=summary)
        with write_atomically(snapshot_destination(self.path)) as temporary_path:
            temporary_path.write_text(
                _ManifestFile(steps=self.entries).model_dump_json(indent=1, by_alias=True), "utf-8"
            )
        for staged_path, path in zip(staged_paths, step.outputs, strict=True):
            with wrap_write_errors(path):
                if path.is_symlink():
                    path.unlink()
                publish_output(staged_path, snapshot_destination(path), allow_hidden=True)
        return summary
