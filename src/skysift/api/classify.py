"""`classify`: a class and probabilities for every row of a table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from skysift.api.support.arguments import (
    can_store_units,
    describe_renamed_columns,
    list_input_files,
    resolve_optional_destination,
)
from skysift.api.support.lazy import map_partitions
from skysift.api.support.results import Result, exclude_from_summary
from skysift.config.choices import MagnitudeMode
from skysift.config.output_columns import PARENTS_COLUMN, QUANTILE_COUNT_RANGE, SUBCLASSES
from skysift.errors import SkysiftError
from skysift.execution.output import compute_fingerprint, open_output
from skysift.execution.pool import create_pool
from skysift.flags import Flag
from skysift.models.card import SIMULATED_MODEL_NOTE
from skysift.models.classification import build_classifier, build_output_header, collect_prior_sample
from skysift.models.model import Model
from skysift.models.model_file import load_model
from skysift.models.predictor import ClassifyCounts, PartClassifier
from skysift.models.priors import PriorsLike, get_prior_kind, resolve_priors
from skysift.models.registry import select_model
from skysift.preprocessing.catalogue import AB_COLUMN, add_ab_column, open_catalogue
from skysift.preprocessing.column_mapping import find_columns, resolve_columns
from skysift.preprocessing.features import check_quantity_names, describe_photometry
from skysift.preprocessing.quantity_reader import ReadOptions
from skysift.tables.concatenation import add_hive_columns
from skysift.tables.dust_maps import DustLike, read_dust_maps
from skysift.tables.in_memory import convert_to_input_type, is_lsdb_catalogue, unwrap_table
from skysift.tables.metadata import PriorSummary, TableMetadata
from skysift.tables.publishing import Destination
from skysift.tables.reader import TableLike, open_table
from skysift.tables.table import Header
from skysift.tables.writer import PathLike, resolve_destination

_MIN_NOTE_FRACTION = 0.2
_QP_HEADER_BYTES = 2 * 2880


@dataclass(frozen=True, kw_only=True)
class ClassifyResult(Result):
    """`classes` and `flags` hold row counts. `table` holds the rows if `output` is None."""

    rows: int
    classified: int
    classes: dict[str, int]
    subclasses: dict[str, int]
    """The rows of each kind of star that `pred_subclass` names. They are included in `classes`."""
    flags: dict[str, int]
    redshifts: int | None
    """The number of rows with a photometric redshift, if any were requested."""
    model: str
    model_hash: str
    simulated: bool
    priors: dict[str, Any]
    surveys: dict[str, str]
    bands: dict[str, str]
    """The column of each band that the model used."""
    unused_photometry: list[str]
    impossible_values: dict[str, int]
    """For each column, the number of values that were read as missing."""
    position: tuple[str, str] | None
    skipped_cuts: list[str]
    unchecked_flags: list[str]
    output: Path | None
    qp_file: Path | None
    table: Any = exclude_from_summary()
    header: Header = exclude_from_summary()


def classify(
    table: TableLike,
    output: PathLike | None = None,
    *,
    model: str | PathLike | Model | None = None,
    priors: PriorsLike = None,
    redshift: bool = False,
    redshift_quantiles: int | None = None,
    keep: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    dust: DustLike = None,
    magnitudes: MagnitudeMode = "check",
    format: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
) -> ClassifyResult:
    """Give every row a class, probabilities and flags.

    Args:
        table: A path, several paths, an Astropy table, or a pandas, Polars or Arrow frame.
        output: The output path, whose suffix selects the format. If None, the rows are returned in the
            result's `table`, with the type of the input.
        model: A shipped model's name, a model file, or a trained model. By default `sky`, limited
            to the surveys that the table has.
        priors: `sky`, `training`, `table`, or fractions such as `{"star": 0.7, "galaxy": 0.27, "quasar": 0.03}`.
            By default `sky` for the shipped models and `training` for others.
        redshift: Add a photometric redshift, its 68% interval and its odds to each galaxy and quasar.
        redshift_quantiles: Also add this many quantiles of each redshift's distribution, at evenly spaced levels from
            0 to 1. Beside `output`, they are written to a file for `qp.read`, named like it plus `.qp.fits`.
        keep: The input columns to pass through. By default, all.
        columns: The column that holds a quantity, such as `{"w1mpro": "W1"}`.
        dust: Dust maps, in place of the table's E(B−V) or a shipped model's coarse map.
        magnitudes: `check` rejects implausible magnitudes, `ab` converts WISE's to Vega, and `as-given` skips both.
        format: The output format, such as `hats`, if the suffix does not determine it.
        overwrite: Replace an existing output.
        workers: Threads to use. By default, all cores.
        scheduler: A Dask client, or a scheduler's address.

    Examples:
        >>> result = skysift.classify("download.csv", redshift=True)
        >>> result.table.columns[-4:]
        ['z_phot', 'z_phot_lower', 'z_phot_upper', 'z_phot_odds']
    """
    arguments = {name: value for name, value in locals().items() if name not in ("table", "scheduler")}
    if is_lsdb_catalogue(table := unwrap_table(table)) and output is None:
        if str(priors).strip().lower() == "table":
            raise SkysiftError("--priors table needs every row at once. Give an output, or other priors.")
        return map_partitions(classify, table, arguments)  # type: ignore[return-value]
    quantile_count = _parse_quantile_count(redshift, redshift_quantiles)
    with create_pool(workers, scheduler) as pool:
        # Load the model first, so that a corrupt model file is reported before a large table is scanned.
        loaded = None if model is None else load_model(model)
        keep_units = can_store_units(output, format, table)
        input_table = open_catalogue(table, workers, columns, keep_units)
        if magnitudes == "ab" and not keep_units:
            input_table = add_ab_column(input_table, columns)
        row_count, input_files = input_table.row_count, list_input_files([input_table], model, dust=dust)
        destination = resolve_optional_destination(output, overwrite, input_files, format)
        qp_destination = None
        if destination and quantile_count:
            qp_destination = resolve_destination(_get_qp_path(destination), overwrite, input_files)

        # Resolve the columns, and bind the model's features to them.
        column_mapping = resolve_columns(input_table, columns, loaded.model.recipe.columns if loaded else None)
        loaded = loaded or select_model(column_mapping)
        recipe = loaded.model.recipe
        check_quantity_names(columns, recipe)
        if recipe.parents and not keep_units:
            parents = "|".join(map("=".join, recipe.parents.items()))
            input_table = add_hive_columns(input_table, {PARENTS_COLUMN: parents})
            column_mapping = replace(column_mapping, table=input_table)
        if keep:
            keep = [
                *find_columns(column_mapping, keep),
                *(name for name in (AB_COLUMN, PARENTS_COLUMN) if name in input_table.schema),
            ]
        options = ReadOptions(read_dust_maps(dust), wise_in_ab=magnitudes == "ab")
        prior_kind = get_prior_kind(priors, loaded.model)
        classifier = build_classifier(
            loaded.model, column_mapping, options, magnitudes, keep, prior_kind, quantile_count
        )

        # Resolve the priors.
        estimate_priors = prior_kind == "table"
        sample = collect_prior_sample(classifier, input_table, pool) if estimate_priors else None
        resolved = resolve_priors(priors, loaded.model, input_table.name, sample)
        classifier = replace(classifier, prior_base=resolved.base, prior=resolved.prior)

        # For each part: compute the features, predict, apply the priors, and write.
        run_metadata = TableMetadata(priors=resolved.summary, wise_in_ab=options.wise_in_ab)
        header = build_output_header(classifier, loaded.hash, column_mapping, run_metadata)
        settings = header.to_json(), list(header.schema), dust, magnitudes
        dust_files = list_input_files([], dust=dust)
        compute_identity = partial(
            compute_fingerprint, [input_table], *settings, files=dust_files, by_part=not estimate_priors
        )
        with open_output(destination, pool, compute_identity, header) as writer:
            parts, check_counts = input_table.iter_parts(), classifier.magnitude_validator.check_counts
            frame, counts = writer.write_parts(
                classifier, parts, "Classifying", row_count, ClassifyCounts, check_counts
            )
        if destination and qp_destination:
            from skysift.analysis.redshifts import write_qp_file

            write_qp_file(open_table(destination.path, workers), qp_destination)
        elif destination and overwrite:
            _remove_stale_qp_file(_get_qp_path(destination))

    bands, unused_photometry = describe_photometry(column_mapping, recipe.feature_quantities)
    notes = [*input_table.notes, *_iter_notes(classifier, counts, row_count, resolved.summary, model is None)]
    return ClassifyResult(
        rows=row_count,
        classified=counts.rows_by_class.total(),
        classes={name: counts.rows_by_class[name] for name in recipe.classes},
        subclasses={name: counts.rows_by_subclass[name] for name in SUBCLASSES if loaded.model.sky_posterior},
        flags={flag.key: counts.rows_by_flag[flag.key] for flag in Flag},
        redshifts=None if quantile_count is None else counts.rows_with_redshift,
        model=recipe.name,
        model_hash=loaded.hash,
        simulated=loaded.model.card.simulated,
        priors=resolved.summary.to_dict(),
        surveys=column_mapping.surveys,
        bands=bands,
        unused_photometry=unused_photometry,
        impossible_values=dict(+counts.impossible_values),
        position=column_mapping.positions[0] if column_mapping.positions else None,
        skipped_cuts=classifier.bound_recipe.skipped_cuts,
        unchecked_flags=classifier.list_unchecked_flags(),
        output=destination.path if destination else None,
        qp_file=qp_destination.path if qp_destination else None,
        header=header,
        table=None if frame is None else convert_to_input_type(frame, header, table, same_rows=True),
        notes=tuple(notes),
    )


def _parse_quantile_count(redshift: bool, count: int | None) -> int | None:
    """Return None without redshifts. Quantiles imply them."""
    low, high = QUANTILE_COUNT_RANGE
    if count is not None and count not in range(low, high + 1):
        raise SkysiftError(f"--redshift-quantiles is {count}. Give an integer from {low} to {high}.")
    return int(count) if count else 0 if redshift else None


def _get_qp_path(destination: Destination) -> Path:
    return destination.path.parent / f"{destination.path.name}.qp.fits"


def _remove_stale_qp_file(path: Path) -> None:
    """Its row indices were those of the output that has been replaced. A file that skysift did not write stays."""
    if path.is_file():
        with path.open("rb") as file:
            headers = file.read(_QP_HEADER_BYTES)
        if b"SKYSIFT =" in headers and b"pdf_name" in headers:
            path.unlink()


def _iter_notes(
    classifier: PartClassifier, counts: ClassifyCounts, row_count: int, priors: PriorSummary, is_default_model: bool
) -> Iterator[str]:
    model = classifier.model
    off_model_count = counts.rows_by_flag[Flag.OFF_MODEL.key]
    if model.card.simulated:
        yield SIMULATED_MODEL_NOTE
    yield from classifier.magnitude_validator.iter_notes(counts)
    if is_default_model:
        yield f"The model {model.recipe.name} was selected for these columns. Give --model to use another."
    if counts.rows_without_position and priors.kind == "sky":
        yield f"{counts.rows_without_position:,} rows have no position, and get the priors of high Galactic latitude."
    if off_model_count > _MIN_NOTE_FRACTION * row_count:
        yield (
            f"{off_model_count / row_count:.0%} of the rows are unlike the training set. Compare their "
            "magnitudes, units and colours with the ranges that `skysift info MODEL` prints."
        )
    yield from describe_renamed_columns(classifier.output_columns)
