"""Scores the default model on real tables, through `skysift.classify` and `skysift.select`."""

from itertools import chain

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

import skysift
from sky_model.datasets import find_moving_sources, get_labels
from skysift.tables.reader import open_table

_FIELD_AREA_DEG2 = 0.49
_FIELD_BINS = ((14, 16.5, 0.83, 0.26), (16.5, 17.5, 0.74, 0.26), (17.5, 25, 0.70, 0.06))
_PLANE_FIELDS = ("allwise_all_columns.csv", "allwise_viewer.csv")


class Scorer:
    """`folds` holds a `DataDirectory` and the models that were trained without its holdout fold, for each fold.

    Each `score_` method yields (description, value, lower goal, upper goal). A row without a class counts as wrong.
    """

    def __init__(self, folds):
        self.folds = folds

    def classify_folds(self, read_rows, **options):
        """Classify each fold's `read_rows(data)` with the model that the default would select."""
        outputs = []
        for data, models in self.folds:
            rows = read_rows(data)
            outputs.append(skysift.classify(rows, model=models[skysift.info(rows).models[0]], **options).table)
        return pl.concat(outputs, how="vertical_relaxed")

    def classify_table(self, name, transform=lambda rows: rows):
        return self.classify_folds(lambda data: transform(data.read_test_rows(name)))

    def score_all(self):
        for score in (self.score_field, self.score_chandra, self.score_lists, self.score_plane):
            yield from score()
        yield from chain(self.score_optical_bands(), self.score_leaks(), self.score_priors())

    def score_field(self):
        labels = {"moving": find_moving_sources("pmra", "pmdec"), "seen": pl.col("phot_g_mean_mag").is_not_null()}
        rows = self.classify_table("field", lambda rows: rows.select("ra", "dec", "^w[12](sig)?mpro$", **labels))
        yield "Field, CatWISE alone: classified", rows["pred_class"].is_not_null().mean(), 0.98, None
        for low, high, min_auc, max_error in _FIELD_BINS:
            subset = rows.filter(pl.col("w1mpro").is_between(low, high)).drop_nulls("pred_class")
            name, errors = f"Field, W1 {low}–{high}", (subset["pred_class"] == "star") != subset["moving"]
            yield f"{name}: AUC", roc_auc_score(subset["moving"], subset["p_star"]), min_auc, None
            yield f"{name}: errors", errors.mean(), None, max_error
            yield (
                f"{name}: mean p_star − moving fraction",
                subset["p_star"].mean() - subset["moving"].mean(),
                -0.05,
                0.12,
            )
        sample = skysift.select(rows, class_="star", purity=0.9).table
        yield "Field, 90% pure stars: in Gaia", sample["seen"].mean(), 0.87, None
        yield "Field, 90% pure stars: of the moving sources", sample["moving"].sum() / rows["moving"].sum(), 0.25, None
        area = _FIELD_AREA_DEG2 * rows.height / self.folds[0][0].count_rows("field")
        yield (
            "Field: quasars per deg², W2 < 15.05",
            rows.filter(pl.col("w2mpro") < 15.05)["p_quasar"].sum() / area,
            35,
            110,
        )
        yield "Field: in a rare subclass", rows["pred_subclass"].is_not_null().mean(), None, 0.0005
        rows = self.classify_table("field")
        yield (
            "Field with Gaia: moving sources are stars",
            _compute_fraction(rows.filter(labels["moving"]), "star"),
            0.98,
            None,
        )
        yield "Field with Gaia: in a rare subclass", rows["pred_subclass"].is_not_null().mean(), None, 0.0005

    def score_chandra(self):
        types = open_table(self.folds[0][0].path / "chandra/sources.csv").collect(["chandra_name", "source_type"])
        gaia, allwise = (
            self.classify_table(f"chandra/{survey}.csv").join(types, on="chandra_name", suffix="_label")
            for survey in ("gaia", "allwise")
        )
        is_agn, young = pl.col("source_type") == "AGN", allwise.filter(source_type="YSO")
        yield "Chandra, Gaia: Galactic sources are stars", _compute_fraction(gaia.filter(~is_agn), "star"), 0.98, None
        yield "Chandra, Gaia: AGN are not stars", _compute_fraction(gaia.filter(is_agn), "galaxy", "quasar"), 0.9, None
        yield "Chandra, AllWISE: YSOs are stars", _compute_fraction(young, "star"), 0.9, None
        yield "Chandra, AllWISE: YSOs are yso", young["pred_subclass"].eq_missing("yso").mean(), 0.55, None
        yield "Chandra, AllWISE: AGN are stars", _compute_fraction(allwise.filter(is_agn), "star"), None, 0.04

    def score_lists(self):
        rows = self.classify_table("labelled/desi_wise_quasars.csv")
        yield "R90 quasars are quasars", _compute_fraction(rows, "quasar"), 0.88, None
        rows = self.classify_table("labelled/ps1_wise_dwarfs.csv")
        stars, dwarfs = rows.filter(is_brown_dwarf=0), rows.filter(pl.col("PS1zmag").is_not_null(), is_brown_dwarf=1)
        yield "Field stars with PS1 are stars", _compute_fraction(stars, "star"), 0.99, None
        yield "Stars at W1 < 8 are stars", _compute_fraction(stars.filter(pl.col("W1mag") < 8), "star"), 0.99, None
        yield "L and T dwarfs are stars", _compute_fraction(dwarfs, "star"), 0.92, None
        yield "L and T dwarfs are brown_dwarf", dwarfs["pred_subclass"].eq_missing("brown_dwarf").mean(), 0.75, None
        rows = self.classify_table("labelled/resolve_galaxies.csv")
        yield "RESOLVE galaxies are galaxies", _compute_fraction(rows, "galaxy"), 0.87, None
        for name, goal in (("eboss_lrg_targets.parquet", 0.075), ("sdss_wise.csv", 0.048), ("desi_legacy.csv", None)):
            rows = self.classify_table(f"labelled/{name}").filter(pl.col("sift_flags") & 2 == 0)
            yield f"{name}: errors", rows["pred_class"].ne_missing(get_labels(rows)).mean(), None, goal
        # The nearest stand-in for a list of bright X-ray counterparts.
        columns = "class", "^modelMag_.$", "^w.mpro$", "^._m_2mass$"
        rows = self.classify_table(
            "labelled/sdss_wise.csv", lambda rows: rows.filter(pl.col("w1mpro") < 14.5).select(columns)
        )
        for name, goal in (("star", 0.95), ("quasar", 0.87), ("galaxy", 0.88)):
            fraction = _compute_fraction(rows.filter(get_labels(rows) == name), name)
            yield f"sdss_wise.csv, W1 < 14.5, magnitudes only: {name} recall", fraction, goal, None

    def score_plane(self):
        for name in _PLANE_FIELDS:
            rows = self.classify_folds(lambda data, name=name: open_table(data.path / "catalogues" / name).collect())
            yield f"{name}: classified", rows["pred_class"].is_not_null().mean(), 0.95, None
            yield f"{name}: stars", _compute_fraction(rows.drop_nulls("pred_class"), "star"), 0.97, None

    def score_optical_bands(self):
        """Without infrared bands, most faint spectroscopic quasars look like far commoner stars and galaxies."""
        for description, dropped in (("SDSS alone", ()), ("SDSS model magnitudes alone", ("^psfMag_.$",))):
            rows = self.classify_table(
                "labelled/sdss_wise.csv", lambda rows, dropped=dropped: rows.drop("^w.*$", "^.*2mass$", *dropped)
            )
            for name in ("star", "galaxy", "quasar"):
                yield (
                    f"{description}: {name} recall",
                    _compute_fraction(rows.filter(get_labels(rows) == name), name),
                    None,
                    None,
                )
        yield (
            "Milliquas, PS1 PSF magnitudes alone: quasars",
            _compute_fraction(self.classify_table("labelled/ps1_quasars.csv"), "quasar"),
            None,
            None,
        )

    def score_priors(self):
        """The rows are SDSS's WISE and 2MASS columns, resampled to known class fractions."""

        def read_mixture(data, fractions):
            rows = data.read_test_rows("labelled/sdss_wise.csv").drop("^.*Mag_.$").filter(pl.col("w1mpro") < 16)
            groups = [(rows.filter(get_labels(rows) == name), fraction) for name, fraction in fractions.items()]
            row_count = min(group.height / fraction for group, fraction in groups)
            return pl.concat(group.head(round(row_count * fraction)) for group, fraction in groups)

        fractions = {"star": 0.7, "galaxy": 0.27, "quasar": 0.03}
        rows = self.classify_folds(lambda data: read_mixture(data, fractions), priors=fractions)
        for name in fractions:
            sample = skysift.select(rows, class_=name, purity=0.9).table
            yield (
                f"Stated fractions, 90% pure {name} sample of {sample.height}",
                (get_labels(sample) == name).mean(),
                None,
                None,
            )

    def score_leaks(self):
        """Columns that say nothing new must not move a class."""
        typical_errors = {
            f"w{band}sigmpro": np.hypot(0.023, 0.217 * 10 ** (0.4 * (pl.col(f"w{band}mpro") - limit)))
            for band, limit in ((1, 17.4), (2, 16.1))
        }
        for name, description, transform in (
            ("sdss_wise.csv", "typical WISE errors added", lambda rows: rows.with_columns(**typical_errors)),
            ("sdss_wise.csv", "2MASS errors removed", lambda rows: rows.drop("^._msig_2mass$")),
            ("eboss_lrg_targets.parquet", "E(B−V) added", lambda rows: rows.with_columns(ebv=0.03)),
            ("ps1_wise_dwarfs.csv", "W4 removed", lambda rows: rows.drop("W4mag", "e_W4mag")),
            ("resolve_galaxies.csv", "W4 removed", lambda rows: rows.drop("^w4.*$")),
        ):
            before, after = (self.classify_table(f"labelled/{name}", *change) for change in ((), (transform,)))
            yield (
                f"{name}, {description}: changed class",
                before["pred_class"].ne_missing(after["pred_class"]).mean(),
                None,
                None,
            )


def _compute_fraction(rows, *class_names):
    return rows["pred_class"].is_in(class_names).fill_null(False).mean()


def print_scores(scores):
    print("| Score | Measured | Goal | |\n|---|---|---|---|")
    for description, value, low, high in scores:
        goal = " and ".join(f"{sign} {limit:g}" for sign, limit in (("≥", low), ("≤", high)) if limit is not None)
        is_missed = (low is not None and value < low) or (high is not None and value > high)
        print(f"| {description} | {value:.4g} | {goal} | {'MISSED' * int(is_missed)} |", flush=True)
