"""`run`: run a project's steps from fetch to report, skipping those that are up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from skysift.api.support.results import Result
from skysift.api.support.run_planner import RunPlanner, expand_home
from skysift.config.base import read_settings
from skysift.config.project import Project, list_example_projects
from skysift.errors import SkysiftError, format_suggestion
from skysift.execution.manifest import MANIFEST_DIRECTORY, RunManifest, Step
from skysift.execution.pool import ExecutionOptions, create_pool
from skysift.execution.progress import report_progress
from skysift.execution.staging import acquire_lock
from skysift.tables.publishing import write_atomically
from skysift.tables.writer import PathLike, resolve_destination

StepStatus = Literal["made", "up to date", "due"]


@dataclass(frozen=True)
class StepOutcome:
    """`figures` is the summary that the step's command prints with `--json`."""

    name: str
    status: StepStatus
    outputs: tuple[str, ...]
    figures: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class RunResult(Result):
    """`steps` are in execution order. Their outputs are in the directory `folder`."""

    project: Path
    folder: Path | None = None
    steps: tuple[StepOutcome, ...] = ()


def run(
    project: PathLike | None = None,
    *,
    example: str | None = None,
    dry_run: bool = False,
    scratch: PathLike | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
) -> RunResult:
    """Fetch, match, label, train, classify, select, validate and report, as a project file specifies.

    A step is rerun only if its settings or inputs change. After a failure, the same call resumes.

    Args:
        project: The project file. With `example`, where to write it: by default `NAME.toml`.
        example: Write a copy of this shipped project, and run nothing: `kurcz2016`, `kurcz2016-field`,
            `news2020` or `news2020-field`.
        dry_run: Check the project and list the steps that are due, but send no request and write nothing.
        scratch: The directory for the temporary files of matching. By default, the project's.
        overwrite: Also replace outputs that were modified after the project wrote them.
        workers: Threads to use. By default, all cores.
        scheduler: A Dask client, or a scheduler's address, for the steps that process entire catalogues.

    Examples:
        >>> copy = skysift.run("field.toml", example="kurcz2016-field")
        >>> plan = skysift.run("field.toml", dry_run=True)
    """
    if example is not None:
        return _copy_example(example, project, overwrite, dry_run)
    if project is None:
        raise SkysiftError("No project was given. Name its file, or get one with --example kurcz2016-field.")
    path = Path(project).expanduser()
    if not path.is_file():
        hint = f"`skysift run --example {path.stem}`" if path.stem in list_example_projects() else "--example"
        raise SkysiftError(f"{path} is not a file. Check the name, or get a shipped project with {hint}.")
    settings = read_settings(path, Project)
    directory = path.parent / expand_home(settings.folder or path.stem)
    with create_pool(workers, None if dry_run else scheduler) as pool:
        with _add_error_context(str(path)):
            execution = ExecutionOptions(workers, pool.client, scratch)
            steps = RunPlanner(settings, path.parent, directory, execution).plan_steps()
            if directory.exists() and not directory.is_dir():
                raise SkysiftError(f"{directory} is not a directory. Set `folder` to another path.")
        manifest = RunManifest(directory)
        manifest.check_outputs(steps, overwrite)
        outcomes = tuple(_check_steps(steps, manifest) if dry_run else _run_steps(steps, directory, overwrite, path))
    first_step_by_note: dict[str, str] = {}
    for outcome in outcomes:
        for note in outcome.figures["notes"] if outcome.status == "made" else ():
            first_step_by_note.setdefault(note, outcome.name)
    notes = tuple(f"{step_name}: {note}" for note, step_name in first_step_by_note.items())
    return RunResult(project=path, folder=directory, steps=outcomes, notes=notes)


def _check_steps(steps: list[Step], manifest: RunManifest) -> Iterator[StepOutcome]:
    """A step is due if it has no valid manifest entry, or reads the output of a step that is due."""
    stale_outputs: set[Path] = set()
    for step in steps:
        summary = None if stale_outputs.intersection(step.inputs) else manifest.get_cached_summary(step)
        stale_outputs.update(step.outputs if summary is None else ())
        yield _build_outcome(step, "due" if summary is None else "up to date", summary or {})


def _run_steps(steps: list[Step], directory: Path, overwrite: bool, project_path: Path) -> Iterator[StepOutcome]:
    lock = acquire_lock(directory / MANIFEST_DIRECTORY / "run.lock", directory)
    with lock, report_progress(f"Steps of {project_path.name}", len(steps)) as advance:
        # Read the manifest again under the lock: another run may have updated it.
        manifest = RunManifest(directory)
        for step in steps:
            if (summary := manifest.get_cached_summary(step)) is not None:
                yield _build_outcome(step, "up to date", summary)
            else:
                with _add_error_context(f"{project_path}, step '{step.name}'"):
                    summary = manifest.run_step(step, overwrite)
                yield _build_outcome(step, "made", summary)
            advance(1)


def _build_outcome(step: Step, status: StepStatus, summary: dict[str, Any]) -> StepOutcome:
    return StepOutcome(step.name, status, tuple(path.name for path in step.outputs), summary)


@contextmanager
def _add_error_context(context: str) -> Iterator[None]:
    try:
        yield
    except SkysiftError as error:
        raise SkysiftError(f"{context}: {error}") from error


def _copy_example(name: str, output: PathLike | None, overwrite: bool, dry_run: bool) -> RunResult:
    if name not in (paths := list_example_projects()):
        raise SkysiftError(f"There is no example '{name}'.{format_suggestion(name, paths)} Give {', '.join(paths)}.")
    if dry_run:
        raise SkysiftError("--example only writes a file. Omit --dry-run, and give it when you run the copy.")
    destination = resolve_destination(output or f"{name}.toml", overwrite, [paths[name]])
    with write_atomically(destination) as temporary_path:
        temporary_path.write_bytes(paths[name].read_bytes())
    return RunResult(project=destination.path)
