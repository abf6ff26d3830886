import copy
import json
import os
import shutil
import subprocess
import sys
import tomllib

import polars as pl
import pytest
import tomlkit
from filelock import FileLock
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import skysift
from skysift import SkysiftError
from skysift.api.support.results import Result
from skysift.config.project import list_example_projects
from skysift.config.recipe import list_builtin_recipes
from skysift.tables.reader import open_table

PROJECT_TOML = """
recipe = "recipe.toml"
catalogue.path = "in/allwise.parquet"
train = { survey = "sdss", path = "in/spectra.parquet" }
select = [{ sample = "stars" }, { pred_class = "quasar", purity = 0.8 }]
"""
STEPS = ["label", "train", "validate out-of-fold", "classify", "select stars", "select quasar-0_8", "report"]


def list_step_names(result, status="made"):
    return [step.name for step in result.steps if step.status == status]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project with local inputs. Rendering HTML is slow, so it is stubbed; test_against_servers.py covers it."""

    def write_stub_page(table, output, **options):
        output.write_text("a page")
        return Result()

    for function_name in ("validate", "report"):
        monkeypatch.setattr(f"skysift.api.support.run_planner.{function_name}", write_stub_page)
    (tmp_path / "project" / "in").mkdir(parents=True)
    for survey in ("allwise", "spectra"):
        skysift.simulate(survey, 5000, mix=(1, 1, 1)).write_parquet(tmp_path / "project/in" / f"{survey}.parquet")
    recipe = list_builtin_recipes()["kurcz2016"].read_text("utf-8").replace("folds = 10", "folds = 2")
    (tmp_path / "project" / "recipe.toml").write_text(recipe, "utf-8")
    (tmp_path / "project" / "sky.toml").write_text(PROJECT_TOML)
    return tmp_path / "project" / "sky.toml"


def replace_text(path, old, new):
    assert old in path.read_text("utf-8")
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


def test_a_project_gives_the_same_results_as_separate_commands(project, run_cli):
    exit_code, stdout, _ = run_cli("run", project, "--json")
    assert exit_code == 0 and [step["name"] for step in json.loads(stdout)["steps"]] == STEPS
    directory = project.parent
    table, recipe = directory / "in/allwise.parquet", directory / "recipe.toml"
    labelled = skysift.label(table, directory / "in/spectra.parquet", survey="sdss", recipe=recipe).table
    expected = skysift.classify(table, model=skysift.train(labelled, recipe=recipe).model).table
    assert open_table(directory / "sky/classified").collect().equals(expected)
    assert open_table(directory / "sky/sample-stars").collect().equals(expected.filter(pred_class="star"))
    # A new process has another hash seed, and so another iteration order of sets.
    second_run = subprocess.run([sys.executable, "-m", "skysift", "run", project], capture_output=True, text=True)
    assert second_run.stdout.count("up to date") == len(STEPS)


def test_only_steps_affected_by_a_change_are_rerun(project):
    directory = project.parent
    assert list_step_names(skysift.run(project, dry_run=True), "due") == STEPS
    assert not (directory / "sky").exists()
    assert list_step_names(skysift.run(project)) == STEPS
    assert list_step_names(skysift.run(project, workers=1)) == []
    for apply_change, expected_steps in [
        (lambda: replace_text(directory / "recipe.toml", "# The paper gives no", "# It gives no"), []),
        (lambda: replace_text(directory / "recipe.toml", "C = 1.0", "C = 2.0"), STEPS[1:]),
        (lambda: replace_text(project, "select =", 'classify.priors = "sky"\nselect ='), STEPS[3:]),
        (lambda: shutil.rmtree(directory / "sky/sample-stars"), ["select stars"]),
        (lambda: os.utime(directory / "in/spectra.parquet"), STEPS),
    ]:
        apply_change()
        assert list_step_names(skysift.run(project, dry_run=True), "due") == expected_steps
        assert list_step_names(skysift.run(project)) == expected_steps
    assert list_step_names(skysift.run(directory.rename(directory.with_name("moved")) / "sky.toml")) == []


def test_a_foreign_file_is_never_overwritten(project):
    (report_path := project.with_suffix("") / "report.html").parent.mkdir()
    report_path.write_text("foreign file")
    with pytest.raises(SkysiftError, match=r"report\.html was not created by this project"):
        skysift.run(project, overwrite=True)
    assert [path.read_text() for path in report_path.parent.iterdir()] == ["foreign file"]
    report_path.unlink()
    skysift.run(project)
    report_path.write_text("modified")
    with pytest.raises(SkysiftError, match="has changed since"):
        skysift.run(project)
    assert report_path.read_text() == "modified"
    assert list_step_names(skysift.run(project, overwrite=True)) == ["report"]


def test_an_interrupted_run_resumes(project, monkeypatch):
    from skysift.execution import manifest

    def publish_or_interrupt(staged_path, destination, original_publish=manifest.publish_output, **options):
        if destination.path.name == "out-of-fold.parquet":
            raise KeyboardInterrupt
        original_publish(staged_path, destination, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(manifest, "publish_output", publish_or_interrupt)
        skysift.run(project)
    assert list_step_names(skysift.run(project)) == STEPS[1:]
    with FileLock(project.with_suffix("") / "_skysift/run.lock"), pytest.raises(SkysiftError, match="Another run"):
        skysift.run(project)


def test_an_error_names_the_failed_step(project):
    pl.DataFrame({"ra": [1.0], "dec": [2.0]}).write_parquet(project.parent / "in/spectra.parquet")
    with pytest.raises(SkysiftError, match=r"sky\.toml, step 'label': .*spectra\.parquet has no column"):
        skysift.run(project)


def test_a_model_project_skips_training_and_refetches_only_for_a_new_region(project, mock_server, kurcz_model):
    from server_sky import simulate_survey

    mock_server.rows = simulate_survey("allwise")
    project.write_text(
        f'model = {json.dumps(str(kurcz_model))}\nregion.cone = [35, 0, 0.1]\ncatalogue.survey = "allwise"\n'
        "archives.allwise.tap.per_minute = 6000"
    )
    assert list_step_names(skysift.run(project)) == ["fetch allwise", "classify", "report"]
    replace_text(project, "6000", '7000\nclassify.priors = "sky"')
    assert list_step_names(skysift.run(project)) == ["classify", "report"]
    replace_text(project, "0.1]", "0.05]")
    assert list_step_names(skysift.run(project)) == ["fetch allwise", "classify", "report"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"stars"', '"starz"', "Did you mean 'stars'"),
        ('"quasar"', '"comet"', "no class 'comet'"),
        ("recipe =", "recipie =", "Did you mean 'recipe'"),
        ("recipe =", 'model = "wise"\nrecipe =', "either `recipe`"),
        ("in/allwise", "allwise", "relative to the project file"),
        ('path = "in/allwise.parquet"', 'survey = "allwise"', r"no `\[region\]`"),
        ('"sdss", path = "in/spectra.parquet"', '"lamost"', "cannot be fetched"),
        ("select =", "archives.gaia.tap.retries = 1\nselect =", "names no archive"),
        ("select = [", 'select = [{ sample = "stars" }, ', "twice"),
        ('"in/allwise.parquet"', '"."', "overlaps the output"),
        ("select =", 'folder = "recipe.toml"\nselect =', "folder"),
    ],
)
def test_an_invalid_project_is_rejected_before_any_step_runs(project, old, new, message):
    replace_text(project, old, new)
    with pytest.raises(SkysiftError, match=rf"sky\.toml.*{message}"):
        skysift.run(project)
    assert not project.with_suffix("").exists()


@pytest.mark.parametrize("name", list_example_projects())
def test_an_example_project_can_be_copied_and_is_valid(name, run_cli, mock_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_cli("run", "--example", name)[0] == 0
    assert "--overwrite" in run_cli("run", "--example", name)[2]
    commands = {step.name.split()[0] for step in skysift.run(f"{name}.toml", dry_run=True).steps}
    assert commands >= {"fetch", "label", "train", "classify", "select", "validate", "report"}
    assert not mock_server.requests


VALID_PROJECT = (
    list_example_projects()["news2020-field"].read_bytes() + b'[archives.ps1.tap]\nrow_limit = 9\ntable = "a.b"\n'
)
STRINGS = ["", ".", "..", "/", "~", "~/", "\0", "x" * 300, "sfd", "sdss", "wise", "p.toml", "in", "é/☃", "a b"]
KEYS = ["path", "moc", "box", "folder", "model", "known", "dust", "files", "parquet", "url", "columns", "extends"]
VALUES = st.recursive(
    st.sampled_from(STRINGS) | st.booleans() | st.floats() | st.integers(-400, 2**63 - 1) | st.dates(),
    lambda children: st.lists(children, max_size=4) | st.dictionaries(st.sampled_from(KEYS), children, max_size=2),
    max_leaves=4,
)


def iter_entries(content):
    for key in list(content) if isinstance(content, dict) else range(len(content)):
        yield content, key
        if isinstance(content[key], dict | list):
            yield from iter_entries(content[key])


@st.composite
def mutate_project(draw):
    if draw(st.integers(0, 3)) == 3:
        start = draw(st.integers(0, len(VALID_PROJECT)))
        return VALID_PROJECT[:start] + draw(st.binary(max_size=4)) + VALID_PROJECT[start + draw(st.integers(0, 300)) :]
    content = copy.deepcopy(tomllib.loads(VALID_PROJECT.decode()))
    entries = list(iter_entries(content))
    container, key = entries[draw(st.integers(0, len(entries) - 1))]
    if draw(st.booleans()):
        del container[key]
        if not isinstance(container, dict) or draw(st.booleans()):
            return tomlkit.dumps(content).encode()
        key = draw(st.sampled_from(KEYS))
    container[key] = draw(st.sampled_from(STRINGS) | VALUES)
    return tomlkit.dumps(content).encode()


@settings(max_examples=400, suppress_health_check=list(HealthCheck))
@given(content=mutate_project())
def test_a_mutated_project_is_valid_or_raises_a_one_line_error(tmp_path, content):
    (path := tmp_path / "p.toml").write_bytes(content)
    try:
        skysift.run(path, dry_run=True)
    except SkysiftError as error:
        assert str(path) in str(error) and "\n" not in str(error) and str(error)[-1] in ".?"
    assert list(tmp_path.iterdir()) == [path]
