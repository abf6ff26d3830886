"""Runs the manual's examples, page by page, in a copy of the demo's directory."""

import doctest
import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import skysift

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A command without a pipe, a redirection or a substitution runs in this process, which saves its start-up.
PLAIN_COMMAND = re.compile(r"""^skysift ((?:[^<>|$;&*"'\n]|"[^"$\n]*")*)$""", re.MULTILINE)
PAGES = [page for page in sorted((ROOT / "docs").glob("*.md")) if EXAMPLE.search(page.read_text("utf-8"))]
PUBLIC_FUNCTIONS = [item for name in skysift.__all__ if inspect.isfunction(item := getattr(skysift, name))]
PUBLIC_FUNCTIONS += [
    item
    for name, item in vars(skysift.plots).items()
    if name.startswith("plot_") and item.__module__ == "skysift.plots"
]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return skysift.demo(tmp_path_factory.mktemp("manual") / "demo")


def test_the_demo_runs_both_methods_and_ends_with_a_report(demo):
    errors = [figures["error"] for command, figures in demo.steps.items() if command.startswith("train")]
    assert 0.05 < errors[0] < 0.25 and 0 < errors[1] < 0.04
    assert "simulated" in demo.report.read_text("utf-8").lower()


@pytest.mark.services
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_run(page, demo, run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo.folder, tmp_path / "demo"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    examples = EXAMPLE.findall(page.read_text("utf-8"))
    script, program = ("".join(text for kind, text in examples if kind == language) for language in ("sh", "python"))
    for index, text in enumerate(PLAIN_COMMAND.split(script.replace("\\\n", ""))):
        if index % 2:
            exit_code, _, stderr = run_cli(*shlex.split(text, comments=True))
            assert exit_code == 0, stderr
        elif text.strip():
            subprocess.run(["bash", "-euc", text], check=True)
    # A page's Python blocks share their names, so they run as one program, after its commands.
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.fixture(scope="module")
def example_globals(demo, tmp_path_factory):
    """The directory and the names that the docstrings' examples use."""
    directory = shutil.copytree(demo.folder, tmp_path_factory.mktemp("examples") / "demo")
    sources = skysift.match(directory / "redshifts.parquet", directory / "gaia.parquet", radius=1, join="left")
    return directory, {
        "skysift": skysift,
        "overview": skysift.report(sources),
        "validation": skysift.validate(sources, against=directory / "spectra.fits", survey="sdss"),
        "selection": skysift.fit_selection_function(directory / "galaxies.parquet", directory / "fit", random_factor=1),
        "candidates": skysift.match(
            sources.table.head(2000).select("ra", "dec"), sources, probabilistic=True, position_error=2
        ),
    }


@pytest.mark.services
@pytest.mark.parametrize("function", PUBLIC_FUNCTIONS, ids=lambda function: function.__name__)
def test_the_example_of_each_public_function_runs(function, example_globals, monkeypatch):
    directory, names = example_globals
    monkeypatch.chdir(directory)
    test = doctest.DocTestParser().get_doctest(
        function.__doc__, names | {function.__name__: function}, function.__name__, None, 0
    )
    assert test.examples and not doctest.DocTestRunner().run(test).failed
