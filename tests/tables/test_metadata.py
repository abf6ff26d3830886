"""Table metadata is validated on reading, and its unknown keys are preserved."""

import json

import polars as pl
import pytest

import skysift
from skysift import SkysiftError


def copy_with_metadata(source, path, edit):
    metadata = json.loads(pl.read_parquet_metadata(source)["skysift"])
    edit(metadata)
    pl.read_parquet(source).write_parquet(path, metadata={"skysift": json.dumps(metadata)})
    return path


@pytest.mark.parametrize("command", ["info", "report", "validate", "spin"])
@pytest.mark.parametrize(
    ("edit", "key"),
    [
        (lambda metadata: metadata["model"].pop("hash"), "model.hash"),
        (lambda metadata: metadata["priors"].pop("kind"), "priors.kind"),
        (lambda metadata: metadata["priors"].pop("shares"), "priors"),
        (lambda metadata: metadata.update(labels={"survey": "SDSS"}), "labels.credit"),
        (lambda metadata: metadata.update(matches=[{"radius_arcsec": 1}]), "matches.0.pairs"),
        (lambda metadata: metadata.update(position=["ra"]), "position.0"),
    ],
)
def test_incomplete_metadata_is_refused_by_key(classified_path, tmp_path, command, edit, key):
    path = copy_with_metadata(classified_path, tmp_path / "edited.parquet", edit)
    with pytest.raises(SkysiftError, match=rf"edited\.parquet: the key `{key}` of its skysift metadata"):
        getattr(skysift, command)(path)


def test_a_model_without_recorded_priors_is_described(classified_path, tmp_path, run_cli):
    path = copy_with_metadata(classified_path, tmp_path / "edited.parquet", lambda metadata: metadata.pop("priors"))
    exit_code, stdout, _ = run_cli("info", path)
    assert exit_code == 0 and "unknown" in stdout


def test_unknown_keys_propagate_to_the_next_output(classified_path, tmp_path):
    def add_keys(metadata):
        metadata["observer"] = {"night": 3}
        metadata["model"]["origin"] = "cluster"

    path = copy_with_metadata(classified_path, tmp_path / "edited.parquet", add_keys)
    output = skysift.select(path, tmp_path / "stars.fits", sample="stars").output
    output_metadata = skysift.info(output).record
    assert (output_metadata["observer"], output_metadata["model"]["origin"]) == ({"night": 3}, "cluster")
