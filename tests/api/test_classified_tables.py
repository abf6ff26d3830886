"""The columns and metadata that one command writes and the next one reads."""

import polars as pl
import pytest
from astropy.table import Table

import skysift
from skysift import SkysiftError


def test_predictions_are_rejected_as_labels(labelled, tmp_path):
    predictions = tmp_path / "folds.parquet"
    trained = skysift.train(
        labelled.rename({"class": "kind"}), recipe="kurcz2016-2d", label="kind", predictions=predictions
    )
    assert skysift.validate(predictions).error == pytest.approx(trained.error)
    with pytest.raises(SkysiftError, match="not the truth"):
        skysift.validate(predictions, label="pred_class")


def test_sample_retains_prediction_columns_and_pandas_index(labelled):
    classified = skysift.classify(labelled.to_pandas()[::-1], priors="training").table
    sample = skysift.select(classified, class_="quasar", purity=0.9, keep="cntr").table
    assert list(sample) == ["cntr", *classified.columns[labelled.width :]] and "p_yso" in sample
    assert len(sample) > 100 and sample["cntr"].equals(classified.loc[sample.index, "cntr"])


def test_astropy_table_retains_user_and_skysift_metadata(labelled, tmp_path):
    table = Table(
        labelled.select("w1mpro", "w2mpro").to_dict(as_series=False), dtype=[float, float], meta={"FIELD": "A"}
    )
    skysift.classify(table).table.write(tmp_path / "saved.fits")
    assert Table.read(tmp_path / "saved.fits").meta["FIELD"] == "A"
    assert skysift.select(tmp_path / "saved.fits", class_="star", purity=0.9).priors["kind"] == "sky"


def test_ab_magnitudes_are_detected_in_few_rows_and_in_classified_csv(labelled, tmp_path):
    ab = labelled.head(300).select(pl.col("w1mpro") + 2.699, pl.col("w2mpro") + 3.339)
    with pytest.raises(SkysiftError, match="look like AB"):
        skysift.classify(ab.head(6))
    assert "too few rows" in skysift.classify(pl.DataFrame({"w1mpro": [16.0], "w2mpro": [16.6]})).notes[0]
    skysift.classify(ab, tmp_path / "ab.csv", magnitudes="ab")
    assert skysift.report(tmp_path / "ab.csv", model="wise").priors["kind"] == "sky"
    pl.read_csv(tmp_path / "ab.csv").drop("sift_ab_columns").write_csv(tmp_path / "ab.csv")
    with pytest.raises(SkysiftError, match="look like AB"):
        skysift.report(tmp_path / "ab.csv")
    assert skysift.report(tmp_path / "ab.csv", model="wise", magnitudes="ab").priors["kind"] == "sky"
