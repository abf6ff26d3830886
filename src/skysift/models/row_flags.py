"""Combines the flags of the recipe, the model, the position and the training set in one pass over the rows."""

import numpy as np

from skysift.compiled import as_readonly, compile_inline, compile_loop
from skysift.flags import HIGH_EXTINCTION_EBV, Flag
from skysift.models.sky_posterior import SkyContext
from skysift.sky.frames import compute_plane_half_width
from skysift.sky.positions import as_positions

_OFF_MODEL, _SATURATED = int(Flag.OFF_MODEL), int(Flag.SATURATED)
_NOT_PREDICTED = int(Flag.FAILED_SELECTION | Flag.MISSING_INPUT)
_CROWDED_PLANE, _HIGH_EXTINCTION = int(Flag.CROWDED_PLANE), int(Flag.HIGH_EXTINCTION)
_IN_TRAINING_SET = int(Flag.IN_TRAINING_SET)
_compute_half_width = compile_inline(compute_plane_half_width)


def combine_flags(
    recipe_flags: np.ndarray, model_flags: np.ndarray, is_training: np.ndarray, context: SkyContext
) -> np.ndarray:
    """`recipe_flags` are those of a `FeatureBatch`, and `model_flags` has only the bit `OFF_MODEL`."""
    flags = np.empty(len(recipe_flags), np.uint8)
    position = *as_positions(context.glon, context.glat), as_readonly(context.ebv, np.float32)
    _fill_flags(recipe_flags, model_flags, is_training, *position, flags)
    return flags


def find_obscured_rows(context: SkyContext) -> np.ndarray:
    """Return the mask of the rows in the crowded plane or behind much dust."""
    zeros = np.zeros(len(context.glon), np.uint8)
    return combine_flags(zeros, zeros, zeros.view(bool), context) != 0


@compile_loop
def _fill_flags(
    recipe_flags: np.ndarray,
    model_flags: np.ndarray,
    is_training: np.ndarray,
    glon: np.ndarray,
    glat: np.ndarray,
    ebv: np.ndarray,
    flags: np.ndarray,
) -> None:
    for i in range(len(flags)):
        bits, outlier_bit = recipe_flags[i], model_flags[i]
        # Saturation explains any colour, so a saturated source is not an outlier.
        bits |= 0 if bits & _SATURATED else outlier_bit
        bits &= ~_OFF_MODEL if bits & _NOT_PREDICTED else -1
        bits |= _CROWDED_PLANE * (abs(glat[i]) < _compute_half_width(glon[i]))
        bits |= _HIGH_EXTINCTION * (ebv[i] >= np.float32(HIGH_EXTINCTION_EBV))
        flags[i] = bits | _IN_TRAINING_SET * is_training[i]
