"""The names under which model files store each class and attribute.

They are part of the model format, and their order is covered by the model hash. A Python class or attribute
can be renamed by changing its key here. Changing a stored name needs a new format and a migration.
"""

from dataclasses import dataclass

from skysift.learn.basis import Basis
from skysift.learn.feature_bounds import FeatureBounds
from skysift.learn.histograms import TrainingHistograms
from skysift.learn.network import Network
from skysift.learn.one_class_svm import OneClassSvm
from skysift.learn.priors import LogPriorRatios
from skysift.learn.svm import Svm
from skysift.models.model import FittedPipeline, Model, Prior
from skysift.models.redshift import RedshiftModel
from skysift.models.sky_posterior import PositionPrior, SkyPosterior
from skysift.models.source_hashes import SourceHashSet
from skysift.models.star_counts import SkyCounts, StarCounts
from skysift.sky.dust import GridMap


@dataclass(frozen=True)
class StoredClass:
    """`name` is the JSON value of `type`. `keys` maps each attribute to its JSON key and zip member name."""

    name: str
    keys: dict[str, str]


def _declare_class(name: str, *attributes: str) -> StoredClass:
    """Each of `attributes` is `attribute:stored_key`, or one word if the two are equal."""
    return StoredClass(name, {entry.split(":")[0]: entry.split(":")[-1] for entry in attributes})


FORMAT_2_KEYS = ("sky_posterior", "redshift_model")
"""Format 2 adds these keys. One without a value is omitted, and a model with neither is written in format 1."""

STORED_CLASSES: dict[type, StoredClass] = {
    Model: _declare_class(
        "Model",
        "recipe",
        "card",
        "pipeline:fitted",
        "histograms:atlas",
        "training_sources:seen",
        "sky_prior:sky",
        "sky_posterior",
        "redshift_model",
    ),
    RedshiftModel: _declare_class("RedshiftModel", "class_indices", "network", "sky_network"),
    SkyPosterior: _declare_class(
        "SkyPosterior",
        "network",
        "baseline",
        "feature_bounds",
        "histograms",
        "position_prior",
        "dust_map",
        "sdss_coverage",
    ),
    PositionPrior: _declare_class("PositionPrior", "star_ratio", "satellites", "yso_terms"),
    GridMap: _declare_class("GridMap", "values"),
    FittedPipeline: _declare_class(
        "Fitted", "classifier", "class_fractions:mix", "encoder", "one_class_svm:boundary", "feature_bounds:envelope"
    ),
    Svm: _declare_class("Svm", "basis", "weights", "sigmoids", "residual"),
    OneClassSvm: _declare_class("Boundary", "basis", "weights"),
    StarCounts: _declare_class("StarCounts", "basis", "weights"),
    Basis: _declare_class("Basis", "centre", "scale", "monomials", "landmarks", "gamma"),
    Network: _declare_class("Network", "centre", "scale", "squash", "gaps", "sizes", "activations", "weights"),
    FeatureBounds: _declare_class("Envelope", "input_count:inputs", "pairs", "slopes", "bounds"),
    TrainingHistograms: _declare_class("Atlas", "magnitude_edges", "colour_edges", "counts", "colour_counts"),
    Prior: _declare_class(
        "Prior",
        "log_ratios:weights",
        "star_counts:stars",
        "star_class",
        "reddened_fraction:disguised",
        "dust_latitude",
        "false_star_fraction:false_stars",
    ),
    LogPriorRatios: _declare_class("Weights", "bright", "faint", "values:logs"),
    SourceHashSet: _declare_class("Fingerprints", "bits", "deltas:steps"),
    SkyCounts: _declare_class("SkyCounts", "stars", "magnitudes", "galaxies", "quasars"),
}
