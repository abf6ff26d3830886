"""The shuffle store, in memory and on disk."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from skysift.errors import SkysiftError
from skysift.execution import shuffle


def build_rows(start, stop):
    index = pl.col("index")
    text = pl.when(index % 5 > 0).then(pl.format("name {}", index))
    return pl.DataFrame({"index": range(start, stop)}).with_columns(
        key=index * 7 % 4,
        text=text,
        category=text.cast(pl.Categorical),
        kind=pl.when(index % 3 > 0).then(pl.lit("b")).cast(pl.Enum(["a", "b"])),
        is_even=index % 2 == 0,
        values=pl.int_ranges(index % 3),
    )


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_each_key_returns_its_rows_in_order(small_limits, tmp_path, is_on_disk):
    frames = [build_rows(0, 128), build_rows(128, 128), build_rows(128, 131), build_rows(131, 400)]
    store = shuffle.ShuffleStore(tmp_path if is_on_disk else None)
    blocks = [store.write_block(frame, frame["key"].to_numpy()) for frame in frames]
    for key, ranges in enumerate(shuffle.group_ranges_by_key(blocks, 5)):
        assert_frame_equal(shuffle.load_ranges(ranges, frames[0].schema), pl.concat(frames).filter(key=key))
    shuffle.delete_blocks(blocks)
    assert not list(tmp_path.iterdir())


def test_a_truncated_block_is_reported(small_limits, tmp_path):
    frame = build_rows(0, 100)
    block = shuffle.ShuffleStore(tmp_path).write_block(frame, np.zeros(100, int))
    path = block.content.path
    path.write_bytes(path.read_bytes()[: block.content.offsets[2]])
    with pytest.raises(SkysiftError, match="shorter than when it was written"):
        shuffle.load_ranges([block.get_range(0, 0)], frame.schema)
