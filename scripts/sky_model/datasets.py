"""Reads the labelled tables under skysift's quantity names, and splits them into folds."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

import skysift
from skysift.config.photometric_survey import load_quantities
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.quantity_reader import POSITION, build_reader, is_available
from skysift.sky.healpix import compute_nested_pixels
from skysift.tables.dust_maps import read_dust_maps
from skysift.tables.reader import open_table

FOLD_COUNT = 5
_CLASS_NAMES = {"STAR": "star", "GALAXY": "galaxy", "QSO": "quasar"}
SDSS_OPTICAL_COLUMNS = {f"dered_{band}": f"modelMag_{band}" for band in "ugriz"}
SDSS_OPTICAL_COLUMNS |= {f"err_{band}": f"modelMagErr_{band}" for band in "ugriz"}


@dataclass(frozen=True)
class DataDirectory:
    """With `holdout_fold`, the training tables lack that fold, and the test tables hold only that fold."""

    path: Path
    holdout_fold: int | None = None

    def read_test_rows(self, name):
        """Return the rows of the file `name` as a user would give them."""
        frame = self._read_file(name)
        return frame if self.holdout_fold is None else frame.filter(self._find_holdout(frame))

    def count_rows(self, name):
        return self._read_file(name).height

    def read_dust_maps(self):
        return read_dust_maps(f"{self.path}/sky/sfd_ebv_nside64_ring_galactic.fits:galactic")

    def read_training_table(self, name):
        frame = self._read_file(name)
        if self.holdout_fold is not None:
            frame = frame.filter(~self._find_holdout(frame))
            if name.startswith("labelled/sdss_") and name != "labelled/sdss_wise.csv":
                # The SDSS tables share objects, which only their redshifts identify.
                holdout_redshifts = self.read_test_rows("labelled/sdss_wise.csv")["z"].cast(pl.Float32)
                frame = frame.filter(~pl.col("z").cast(pl.Float32).is_in(holdout_redshifts.implode()))
        return frame

    def read_training_rows(self, name):
        """Return the quantities that the file has, with its `class`, `z` and any other label columns."""
        frame = self.read_training_table(name).rename(SDSS_OPTICAL_COLUMNS, strict=False)
        column_mapping = resolve_columns(open_table(frame))
        names = [quantity for quantity in (*load_quantities(), *POSITION) if is_available(column_mapping, quantity)]
        quantities = build_reader(column_mapping, names).read_frame(frame)
        labels = {
            "class": "class",
            "spectype": "class",
            "z": "z",
            "Z": "z",
            "source_type": "class",
            "is_brown_dwarf": "is_brown_dwarf",
        }
        labelled = quantities.with_columns(
            frame[column].alias(new) for column, new in labels.items() if column in frame.columns
        )
        return labelled.with_columns(pl.col("^class$").replace(_CLASS_NAMES))

    def _read_file(self, name):
        if name == "field":
            catwise, gaia = (self.path / "field" / f"{survey}.parquet" for survey in ("catwise", "gaia"))
            return skysift.match(catwise, gaia, radius=2, join="left").table
        if name == "chandra":
            allwise, gaia = (self._read_file(f"chandra/{survey}.csv") for survey in ("allwise", "gaia"))
            gaia = gaia.select("chandra_name", "Gmag", "BPmag", "RPmag")
            return allwise.join(gaia, on="chandra_name", how="left", maintain_order="left")
        return open_table(self.path / name).collect()

    def _find_holdout(self, frame):
        """Chandra's sources are left out by whole regions of about 7°, because its young stars lie in a few clouds."""
        if "chandra_name" not in frame.columns:
            return np.random.default_rng(0).permutation(frame.height) % FOLD_COUNT == self.holdout_fold
        sources = self._read_file("chandra/sources.csv")
        sources = sources.with_columns(region=compute_nested_pixels(sources["ra"], sources["dec"], 3))
        regions = sources.group_by("region").agg(yso_count=(pl.col("source_type") == "YSO").sum())
        holdout = regions.sort("yso_count", "region")["region"].gather_every(FOLD_COUNT, self.holdout_fold)
        return frame["chandra_name"].is_in(
            sources.filter(pl.col("region").is_in(holdout.implode()))["chandra_name"].implode()
        )


def get_labels(table):
    if "is_brown_dwarf" in table.columns:
        return table["is_brown_dwarf"].replace_strict({0: "star", 1: "brown_dwarf"})
    return (
        table["class" if "class" in table.columns else "spectype"]
        .str.to_uppercase()
        .replace(_CLASS_NAMES)
        .str.to_lowercase()
    )


def find_moving_sources(pmra="gaia_pmra", pmdec="gaia_pmdec"):
    """An expression that is true where Gaia's motion exceeds 5σ, which marks a star."""
    motion = (pl.col(pmra) ** 2 + pl.col(pmdec) ** 2).sqrt()
    return (motion / pl.col("pmra_error") > 5).fill_null(False)
