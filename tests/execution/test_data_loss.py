"""skysift deletes only files that it recorded writing, and replaces nothing that appears during a run."""

import errno
import json
import os
from pathlib import Path

import pytest

import skysift
from skysift import SkysiftError
from skysift.api.support.results import Result
from skysift.config.recipe import list_builtin_recipes
from skysift.config.spectroscopic_survey import list_spectroscopic_surveys
from skysift.execution.pool import Pool
from skysift.tables.reader import open_table

NOTES = "observing notes"


@pytest.fixture
def catalogue(labelled, tmp_path):
    labelled[:300].write_parquet(path := tmp_path / "catalogue.parquet")
    return path


def write_notes(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(NOTES)
    return path


def write_notes_during_run(monkeypatch, path):
    """Create `path` once, after the output has been checked and while the workers run."""
    original_map = Pool.map_tasks

    def map_after_writing(*arguments, **options):
        monkeypatch.setattr(Pool, "map_tasks", original_map)
        write_notes(path)
        return original_map(*arguments, **options)

    monkeypatch.setattr(Pool, "map_tasks", map_after_writing)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    ("output", "format", "late_file"),
    [
        ("late", None, "late/notes.txt"),
        ("late", None, "late"),
        ("late", "hats", "late/dataset/notes.txt"),
        ("late.csv", None, "late.csv"),
        ("late.fits", None, "late.fits/notes.txt"),
    ],
)
def test_a_file_that_appears_during_a_run_is_not_replaced(
    catalogue, tmp_path, monkeypatch, output, format, late_file, overwrite
):
    write_notes_during_run(monkeypatch, tmp_path / late_file)
    with pytest.raises(SkysiftError, match=output):
        skysift.classify(catalogue, tmp_path / output, format=format, overwrite=overwrite)
    assert (tmp_path / late_file).read_text() == NOTES
    assert skysift.classify(catalogue, tmp_path / "other", format=format).rows == 300


def test_a_refused_directory_is_published_by_the_next_run(catalogue, tmp_path, monkeypatch):
    write_notes_during_run(monkeypatch, notes_path := tmp_path / "out/notes.txt")
    with pytest.raises(SkysiftError, match=r"notes\.txt"):
        skysift.classify(catalogue, tmp_path / "out")
    notes_path.unlink()
    skysift.classify(catalogue, tmp_path / "out")
    assert open_table(tmp_path / "out").row_count == 300
    assert sorted(path.name for path in tmp_path.iterdir()) == ["catalogue.parquet", "out"]


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_the_second_of_two_concurrent_models_is_refused(labelled, tmp_path, monkeypatch, has_hard_links):
    """The other process publishes between the last check and the rename."""
    output, original_link = tmp_path / "same.skysift", Path.hardlink_to

    def link_after_other_process(path, source):
        write_notes(path)
        if not has_hard_links:
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))
        original_link(path, source)

    monkeypatch.setattr(Path, "hardlink_to", link_after_other_process)
    with pytest.raises(SkysiftError, match="created or modified while this command ran"):
        skysift.train(labelled[:600], output, recipe="kurcz2016-2d")
    assert [path.read_text() for path in tmp_path.iterdir()] == [NOTES]


@pytest.mark.parametrize("has_file_list", [True, False])
@pytest.mark.parametrize("format", ["folder", "hats"])
@pytest.mark.parametrize(
    "name", ["dataset/notes.txt", "parts/notes.txt", "rows", "properties", "part-000099.parquet", ".notes"]
)
def test_overwrite_refuses_a_directory_with_foreign_files(catalogue, tmp_path, name, format, has_file_list):
    output = skysift.classify(catalogue, tmp_path / "out", format=format).output
    if not has_file_list:
        # Release 0.1.0 wrote neither the list nor a HATS catalogue's _metadata.
        (output / "dataset/_metadata").unlink(missing_ok=True)
        marker = json.loads((output / "_skysift.json").read_text())
        (output / "_skysift.json").write_text(json.dumps({key: marker[key] for key in ("rows", "parts")}))
    notes_path = write_notes(output / name)
    with pytest.raises(SkysiftError, match=f"did not write, such as {name}"):
        skysift.classify(catalogue, output, format=format, overwrite=True)
    assert notes_path.read_text() == NOTES
    notes_path.rename(output / ".DS_Store")
    skysift.classify(catalogue, output, format=format, overwrite=True)
    assert (output / ".DS_Store").read_text() == NOTES
    assert sorted(path.name for path in tmp_path.iterdir()) == ["catalogue.parquet", "out"]


@pytest.mark.parametrize("name", ["notes.txt", "_parts/notes.txt"])
def test_files_added_to_the_staging_directory_survive(catalogue, tmp_path, monkeypatch, name):
    write_notes_during_run(monkeypatch, tmp_path / "out.unfinished" / name)
    skysift.classify(catalogue, tmp_path / "out")
    assert [path.read_text() for path in tmp_path.rglob("notes.txt")] == [NOTES]


def test_run_preserves_files_added_to_an_output(catalogue, tmp_path, monkeypatch):
    def write_page(table, output, **options):
        output.write_text("a page")
        return Result()

    monkeypatch.setattr("skysift.api.support.run_planner.report", write_page)
    (project := tmp_path / "project.toml").write_text('model = "wise"\ncatalogue.path = "catalogue.parquet"\n')
    skysift.run(project)
    notes_path = write_notes(tmp_path / "project/classified/notes.txt")
    with pytest.raises(SkysiftError, match=r"notes\.txt"):
        skysift.run(project, overwrite=True)
    hidden_path = notes_path.rename(notes_path.with_name(".notes"))
    project.write_text(project.read_text() + 'classify.priors = "training"')
    assert [step.status for step in skysift.run(project).steps] == ["made", "made"]
    assert hidden_path.read_text() == NOTES
    assert [step.status for step in skysift.run(project).steps] == ["up to date", "up to date"]


@pytest.mark.parametrize("output", ["recipe", "survey"])
def test_label_never_replaces_its_recipe_or_survey(catalogue, tmp_path, output):
    originals = {"recipe": list_builtin_recipes()["kurcz2016"], "survey": list_spectroscopic_surveys()["sdss"]}
    paths = {name: tmp_path / f"{name}.toml" for name in originals}
    for name, path in paths.items():
        path.write_bytes(originals[name].read_bytes())
    spectra = skysift.simulate("spectra", 6000, seed=1, mix=(1, 1, 1))
    with pytest.raises(SkysiftError, match="is an input"):
        skysift.label(catalogue, spectra, paths[output], format="csv", overwrite=True, **paths)
    assert paths[output].read_bytes() == originals[output].read_bytes()
