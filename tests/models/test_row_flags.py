import numpy as np
import pytest

from skysift.flags import Flag
from skysift.models.row_flags import combine_flags, find_obscured_rows
from skysift.models.sky_posterior import SkyContext


def build_context(glon, glat, ebv):
    return SkyContext(np.empty(0), *np.array([glon, glat], float), np.array(ebv, np.float32))


def test_obscured_rows_are_in_the_plane_or_behind_dust():
    context = build_context(
        [0, 0, 180, 180, np.nan, 0], [-19.9, 20, 6.4, -6.6, np.nan, 90], [0, 0, 0, 0.19, np.nan, 0.2]
    )
    assert find_obscured_rows(context).tolist() == [True, False, True, False, False, True]


@pytest.mark.parametrize(
    ("recipe_flags", "model_flags", "expected"),
    [
        (0, Flag.OFF_MODEL, Flag.OFF_MODEL),
        (Flag.ARTEFACT, Flag.OFF_MODEL, Flag.ARTEFACT | Flag.OFF_MODEL),
        (Flag.SATURATED, Flag.OFF_MODEL, Flag.SATURATED),
        (Flag.SATURATED | Flag.OFF_MODEL, 0, Flag.SATURATED | Flag.OFF_MODEL),
        (Flag.FAILED_SELECTION | Flag.OFF_MODEL, Flag.OFF_MODEL, Flag.FAILED_SELECTION),
        (Flag.MISSING_INPUT, Flag.OFF_MODEL, Flag.MISSING_INPUT),
    ],
)
def test_off_model_depends_on_the_other_flags(recipe_flags, model_flags, expected):
    arrays = (np.full(2, value, np.uint8) for value in (recipe_flags, model_flags))
    flags = combine_flags(*arrays, np.array([False, True]), build_context([0, 0], [90, 90], [0, 0]))
    assert flags.tolist() == [expected, expected | Flag.IN_TRAINING_SET]
