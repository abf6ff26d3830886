"""`demo`: both papers' methods and the default model on a simulated sky, from the cross-match to the reports."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skysift.api.classify import classify
from skysift.api.fit_selection_function import fit_selection_function
from skysift.api.label import label
from skysift.api.match import match
from skysift.api.report import report
from skysift.api.select import select
from skysift.api.simulate import simulate
from skysift.api.support.results import Result
from skysift.api.train import train
from skysift.api.validate import validate
from skysift.tables.publishing import list_files, write_atomically, write_marker
from skysift.tables.table import Header
from skysift.tables.writer import PathLike, resolve_destination, resolve_table_destination, write_file

_SOURCE_COUNT = 150_000
_DOWNLOAD_SOURCE_COUNT = 5000


@dataclass(frozen=True, kw_only=True)
class DemoResult(Result):
    """`steps` maps each command line to the main entries of its summary, on the simulated sky."""

    folder: Path
    steps: dict[str, dict[str, Any]]
    report: Path


def demo(output: PathLike = "skysift-demo", *, overwrite: bool = False, workers: int | None = None) -> DemoResult:
    """Run the full pipeline on a simulated sky, and keep its tables, models and pages as example inputs.

    Args:
        output: The directory to create.
        overwrite: Replace an earlier demo in that directory.
        workers: Threads to use. By default, all cores.

    Examples:
        >>> skysift.demo("second-demo").report.name
        'report.html'
    """
    destination = resolve_destination(output, overwrite, is_directory=True)
    with write_atomically(destination) as directory:
        directory.mkdir()
        _write_inputs(directory)
        steps = dict(_run_steps(directory, workers))
        write_marker(directory, list_files(directory))
    note = "These figures are from a simulated sky. They show that the steps work, not how accurate they are."
    return DemoResult(folder=destination.path, steps=steps, report=destination.path / "report.html", notes=(note,))


def _write_inputs(directory: Path) -> None:
    tables = {f"{survey}.parquet": simulate(survey, _SOURCE_COUNT) for survey in ("allwise", "ps1", "gaia")}
    tables["spectra.fits"] = simulate("spectra", _SOURCE_COUNT)
    tables["download.csv"] = simulate("allwise", _DOWNLOAD_SOURCE_COUNT, seed=1, cone=(150.0, 2.0, 0.5))
    for name, frame in tables.items():
        write_file(resolve_table_destination(directory / name, overwrite=False), Header(frame.schema), [frame])


def _run_steps(directory: Path, workers: int | None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Run each step, and yield the equivalent command line with the main entries of its summary."""
    wise, matched, spectra = (directory / name for name in ("allwise.parquet", "matched.parquet", "spectra.fits"))
    result: Result = match(wise, directory / "ps1.parquet", matched, radius=1.5, pairs="unique", workers=workers)
    command = f"match {wise.name} ps1.parquet --radius 1.5 --pairs unique -o {matched.name}"
    yield _describe_step(command, result, "pairs")

    for recipe, table, labelled_name in (("kurcz2016", wise, "labelled-wise"), ("news2020", matched, "labelled")):
        labelled, model = directory / f"{labelled_name}.parquet", directory / f"{recipe}.skysift"
        folds, catalogue = directory / f"{recipe}-folds.parquet", directory / f"{recipe}-catalogue.parquet"
        command = f"label {table.name} {spectra.name} --survey sdss --recipe {recipe} -o {labelled.name}"
        result = label(table, spectra, labelled, survey="sdss", recipe=recipe, workers=workers)
        yield _describe_step(command, result, "classes")
        command = f"train {labelled.name} --recipe {recipe} -o {model.name} --predictions {folds.name}"
        result = train(labelled, model, recipe=recipe, predictions=folds, workers=workers)
        yield _describe_step(command, result, "rows", "error")
        result = classify(table, catalogue, model=model, workers=workers)
        yield _describe_step(f"classify {table.name} --model {model.name} -o {catalogue.name}", result, "classes")

    # `catalogue`, `folds` and `model` are now those of news2020.
    result = select(catalogue, directory / "news2020-quasars.fits", sample="quasars", workers=workers)
    yield _describe_step(f"select {catalogue.name} --sample quasars -o news2020-quasars.fits", result, "selected")
    result = validate(folds, directory / "validation.html", model=model, workers=workers)
    yield _describe_step(f"validate {folds.name} --model {model.name} -o validation.html", result, "error")

    catalogue, sample = directory / "redshifts.parquet", directory / "galaxies.parquet"
    result = classify(wise, catalogue, redshift=True, workers=workers)
    yield _describe_step(f"classify {wise.name} --redshift -o {catalogue.name}", result, "redshifts")
    result = select(catalogue, sample, sample="galaxies", workers=workers)
    yield _describe_step(f"select {catalogue.name} --sample galaxies -o {sample.name}", result, "selected")
    result = fit_selection_function(sample, directory / "selection", workers=workers)
    yield _describe_step(f"selection-function {sample.name} -o selection", result, "randoms")

    catalogue, model = directory / "kurcz2016-catalogue.parquet", directory / "kurcz2016.skysift"
    result = report(catalogue, directory / "report.html", model=model, workers=workers)
    yield _describe_step(f"report {catalogue.name} --model {model.name} -o report.html", result)


def _describe_step(command: str, result: Result, *keys: str) -> tuple[str, dict[str, Any]]:
    return command, {key: result.summary()[key] for key in keys}
