"""Finds the labelled rows of a classified table that its model was trained on."""

import numpy as np
import polars as pl

from skysift.analysis.provenance import ModelProvenance
from skysift.config.output_columns import FLAGS_COLUMN
from skysift.flags import Flag
from skysift.models.source_hashes import compute_position_keys
from skysift.sky.duplicates import NO_KEY

_COARSE_POSITION_DEG = 0.001
"""Rounding to this step moves a position by more than the margin of the model's position hashes."""


def find_training_rows(
    provenance: ModelProvenance,
    sources: pl.DataFrame,
    identifier_keys: dict[str, np.ndarray],
    indices: np.ndarray | slice = slice(None),
) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks of the rows `indices` of `sources`: the training rows, and the rows that could be checked.

    `sources` has `ra`, `dec` and `flags`. `identifier_keys` has the keys of those rows, by column.
    """
    mapping, model = provenance.column_mapping, provenance.model
    metadata, has_flags = mapping.table.header.metadata, mapping.has_quantity(FLAGS_COLUMN)
    is_training = sources["flags"].to_numpy()[indices] & int(Flag.IN_TRAINING_SET) != 0
    if provenance.out_of_fold:
        return is_training, np.ones_like(is_training)
    # Without `priors` the table may hold out-of-fold predictions, whose training rows must be scored.
    can_look_up = model is not None and (provenance.priors is not None or not has_flags)
    ra, dec = (sources[name].cast(pl.Float64).to_numpy() for name in ("ra", "dec"))
    is_checked = np.zeros_like(is_training)
    if (has_flags or can_look_up) and (not model or model.card.unplaced < sum(model.card.counts.values())):
        # `classify` sets the flag before --keep removes the position columns.
        is_checked |= (
            _find_precise_positions(ra, dec)[indices] if mapping.positions else has_flags and bool(metadata.positions)
        )
    if model and can_look_up:
        is_training |= model.training_sources.find_members(compute_position_keys(ra[indices], dec[indices]))
        # A precise position takes precedence, because two catalogues may assign one number to different sources.
        needs_identifier = ~is_checked
        for column, keys in identifier_keys.items():
            if column.lower() in model.card.identifiers:
                is_training |= model.training_sources.find_members(keys) & needs_identifier
                is_checked |= keys != NO_KEY
    return is_training, is_checked


def _find_precise_positions(ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
    has_position, remainders = np.isfinite(ra) & np.isfinite(dec), ra / _COARSE_POSITION_DEG
    remainders -= np.round(remainders)
    is_rounded = np.abs(remainders, out=remainders) < 0.02
    return has_position & ~is_rounded if is_rounded.sum() > has_position.sum() / 2 else has_position


def describe_unchecked_rows(provenance: ModelProvenance, row_count: int) -> str:
    model = provenance.model
    options = ["positions accurate to 1″"] if not model or model.card.unplaced < sum(model.card.counts.values()) else []
    options += [f"the column '{name}'" for name in model.card.identifiers] if model else []
    advice = (
        f"Recognising them needs {' or '.join(options)}" if options else "The model stores no position or identifier"
    )
    advice += "" if model else f", and {FLAGS_COLUMN}. With --model, an identifier column also serves"
    return (
        f"Overlap with the training set was not checked for {row_count:,} scored sources, so training sources, "
        f"if any, inflate these scores. {advice}."
    )
