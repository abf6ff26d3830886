"""Files that released versions wrote open in this one, and give the answers that they gave then.

Everything in `stored/` was made from simulated rows, and is never regenerated. `format-N` holds small models,
their recipes, and what each wrote for the same rows. `run-VERSION` is a project with its run directory.
"""

import io
import json
import os
import pickle
import shutil
import socket
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import skysift
from skysift.config.recipe import load_recipe
from skysift.models.model_file import load_model, serialise_model
from skysift.tables.reader import open_table

STORED = Path(__file__).parent / "stored"
MODELS = sorted(STORED.glob("format-*/*.skysift"))
assert MODELS


@pytest.mark.parametrize("model", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
@pytest.mark.parametrize("suffix", [".parquet", ".fits"])
def test_a_stored_model_gives_its_stored_answers(model, suffix):
    stored = open_table(model.with_suffix(suffix))
    metadata, rows = stored.header.metadata.to_dict(), stored.collect()
    inputs = rows[:, : rows.columns.index("pred_class")]
    again = skysift.classify(inputs, model=model, priors=metadata["priors"]["kind"])
    assert_frame_equal(again.table.drop("sift_parents", strict=False), rows, abs_tol=1e-5)
    assert again.model_hash == metadata["model"]["hash"]
    assert load_recipe(model.with_suffix(".toml")) == skysift.info(model).recipe
    assert skysift.select(model.with_suffix(suffix), class_="star", purity=0.5).selected > 0


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_saving_a_stored_model_reproduces_its_members(path):
    def read_members(source):
        with zipfile.ZipFile(source) as archive:
            return [(name, archive.read(name)) for name in archive.namelist()]

    assert read_members(io.BytesIO(serialise_model(load_model(path).model))) == read_members(path)


@pytest.mark.parametrize("path", sorted(STORED.glob("format-*/*.parquet")), ids=lambda path: path.stem)
def test_stored_metadata_is_written_back_unchanged(path):
    expected = json.loads(pl.read_parquet_metadata(path)["skysift"])
    assert json.loads(open_table(path).header.to_json()) == expected


def test_pickled_estimator_models_give_their_stored_answers():
    stored = pickle.loads((STORED / "estimators-0.1.0/fitted.pickle").read_bytes())
    features = np.array(stored["features"]).T
    for name, (model, expected) in stored["models"].items():
        actual = model.transform(features) if name == "Autoencoder" else model.predict_probabilities(features)
        np.testing.assert_allclose(actual.T, expected, atol=1e-5)


@pytest.fixture
def stored_run(tmp_path, monkeypatch):
    """A copy of the stored project with the modification times that Git does not keep, and no network."""
    directory = shutil.copytree(STORED / "run-0.1.0", tmp_path / "run")
    for name, time_ns in json.loads((directory / "modification_times.json").read_text()).items():
        os.utime(directory / name, ns=(time_ns, time_ns))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address: pytest.fail(f"a download from {address}"))
    return directory


def test_a_stored_run_repeats_no_download_and_loses_nothing(stored_run):
    paths = set(stored_run.rglob("*"))
    tables = {name: open_table(stored_run / "sky" / name).collect() for name in ("classified", "sample-stars")}
    downloads = {path: path.read_bytes() for name in ("allwise", "sfd") for path in stored_run.glob(f"sky/{name}/*")}
    statuses = {step.name: step.status for step in skysift.run(stored_run / "sky.toml").steps}
    assert statuses["fetch allwise"] == statuses["fetch sfd"] == "up to date"
    assert {path: path.read_bytes() for path in downloads} == downloads
    assert paths <= set(stored_run.rglob("*"))
    for name, expected in tables.items():
        assert_frame_equal(open_table(stored_run / "sky" / name).collect(), expected, abs_tol=1e-5)


def test_the_outputs_of_a_stored_run_can_be_replaced(stored_run):
    project = stored_run / "sky.toml"
    project.write_text('classify.priors = "sky"\n' + project.read_text())
    rerun_steps = [step.name for step in skysift.run(project).steps if step.status == "made"]
    assert rerun_steps == ["classify", "select stars", "report"]
    row_count = open_table(stored_run / "hats").row_count
    result = skysift.classify(stored_run / "sky/allwise", stored_run / "hats", format="hats", overwrite=True)
    assert result.rows == row_count > 0
    assert not list(stored_run.rglob("*.old"))
