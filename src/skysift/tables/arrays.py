"""Conversions between Polars columns and NumPy arrays that minimise copying."""

import numpy as np
import polars as pl
import pyarrow as pa

from skysift.compiled import compile_loop

_BLOCK_ROWS = 4096


def to_float_array(column: pl.Series, out: np.ndarray | None = None) -> np.ndarray:
    """Convert a float column, with NaN for null. `to_numpy` alone is ten times slower if there are nulls."""
    if not column.has_nulls():
        return column.to_numpy() if out is None else np.positive(column.to_numpy(), out=out)
    values, validity = _get_float_buffers(column if column.dtype.is_float() else column.cast(pl.Float64))
    bit_type = np.dtype(f"i{values.itemsize}")
    # Setting every bit makes a NaN, without a branch.
    null_bits = _unpack_bitmap(validity, len(values)).view(np.int8) - np.int8(1)
    bits = np.bitwise_or(values.view(bit_type), null_bits, out=None if out is None else out.view(bit_type))
    return bits.view(values.dtype)


def cast_to_float(column: pl.Series, dtype: type[pl.DataType] = pl.Float32) -> pl.Series:
    """An ordinary cast gives the same result, but checks each float that it narrows, and takes 15 times as long."""
    return column.cast(dtype, wrap_numerical=True)


def to_mask(column: pl.Series) -> np.ndarray:
    """Convert a Boolean column, with false for null. This is ten times as fast as `to_numpy`."""
    array = column.rechunk().to_arrow()
    return _unpack_bitmap(_copy_bitmap(array, 0) & _copy_bitmap(array, 1), len(array))


def to_masked_series(values: np.ndarray, is_valid: np.ndarray) -> pl.Series:
    """Wrap the contiguous array `values` in a column that is null where `is_valid` is false."""
    return _wrap_buffers(values, np.packbits(is_valid, bitorder="little"))


def mask_invalid_values(column: pl.Series, low: float, high: float, sentinels: tuple[float, ...]) -> pl.Series:
    """Return the float `column` with null for NaN, infinity, `sentinels` and values outside [`low`, `high`]. The values
    are read once, and are not copied."""
    values, validity = _get_float_buffers(column)
    limits = np.clip([low, high, *sentinels], np.finfo(values.dtype).min, np.finfo(values.dtype).max)
    workspace = np.empty(_BLOCK_ROWS // 8, np.uint64)
    _clear_invalid_bits(values, limits.astype(values.dtype), workspace.view(np.uint8), workspace, validity)
    return _wrap_buffers(values, validity).alias(column.name)


@compile_loop
def _clear_invalid_bits(
    values: np.ndarray, limits: np.ndarray, is_valid: np.ndarray, words: np.ndarray, validity: np.ndarray
) -> None:
    """`limits` holds the range, then the sentinels. `words` is a view of the workspace `is_valid`."""
    low, high = limits[0], limits[1]
    for start in range(0, len(values), _BLOCK_ROWS):
        block, block_validity = values[start : start + _BLOCK_ROWS], validity[start // 8 :]
        for i in range(len(block)):
            is_valid[i] = (block[i] >= low) & (block[i] <= high)
        for index in range(2, len(limits)):
            sentinel = limits[index]
            for i in range(len(block)):
                is_valid[i] &= block[i] != sentinel
        for i in range((len(block) + 7) // 8):
            # The product gathers the lowest bit of each byte in its top byte.
            word = words[i] & np.uint64(0x0101010101010101)
            block_validity[i] &= np.uint8(word * np.uint64(0x0102040810204080) >> np.uint64(56))


def _get_float_buffers(column: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return a read-only view of the values, which are undefined at nulls, and a copy of the validity bitmap."""
    array = column.rechunk().to_arrow()
    values = np.frombuffer(array.buffers()[1], f"f{array.type.byte_width}", array.offset + len(array))[array.offset :]
    values.flags.writeable = False
    return values, _copy_bitmap(array, 0)


def _copy_bitmap(array: pa.Array, buffer_index: int) -> np.ndarray:
    """Return the bitmap from the array's first row. An absent one has every bit set."""
    (start, shift), size = divmod(array.offset, 8), (len(array) + 7) // 8
    bitmap = np.full(size + 1, 255, np.uint8)
    if buffer := array.buffers()[buffer_index]:
        source = np.frombuffer(buffer, np.uint8)[start : start + size + 1]
        bitmap[: len(source)] = source
    return bitmap[:-1] >> shift | bitmap[1:] << 8 - shift if shift else bitmap[:-1]


def _unpack_bitmap(bitmap: np.ndarray, row_count: int) -> np.ndarray:
    return np.unpackbits(bitmap, count=row_count, bitorder="little").view(bool)


def _wrap_buffers(values: np.ndarray, validity: np.ndarray) -> pl.Series:
    buffers = [pa.py_buffer(validity), pa.py_buffer(values)]
    array = pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)
    # `pl.Series(array)` would import `pyarrow.compute`, which takes 70 ms.
    return pl.DataFrame(pa.table([array], names=["values"]).to_reader()).to_series().alias("")
