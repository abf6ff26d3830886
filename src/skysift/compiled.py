"""Numba's settings, and elementary functions that it can vectorise.

A loop that calls the C library's exp or log is not vectorised. These versions use only arithmetic, so the
compiler processes four or eight rows at once, and on any machine a row's result is independent of its index.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic

_NUMBA_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}


class _KernelCache(FunctionCache):
    """Numba imports all its implementations, and SciPy, before it reads a cache. That takes 0.4 s, and cached machine
    code needs only the runtime."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


def compile_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, release the GIL, and cache on disk if a cache directory is writable."""
    kernel = numba.njit(**options, **_NUMBA_OPTIONS)(function)
    with suppress(RuntimeError):
        kernel._cache = _KernelCache(function)
    return kernel


def compile_loop(function: Callable[..., Any]) -> Any:
    """Compile a kernel that neither allocates nor returns an array. Without reference counts, it compiles in half the
    time, and its views cost nothing."""
    return compile_kernel(function, _nrt=False)


def compile_subroutine(function: Callable[..., Any]) -> Any:
    """Like `compile_loop`, but a kernel that calls it includes its source, so that it is not optimised twice."""
    return compile_kernel(function, _nrt=False, inline="always")


def compile_inline(function: Callable[..., Any]) -> Any:
    """Compile for inlining into kernels. The result cannot be called from Python."""
    options: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(**options, **_NUMBA_OPTIONS)(function)


def as_readonly(values: np.ndarray, dtype: type) -> np.ndarray:
    """Return a read-only view, so that NumPy and Arrow arrays use the same compiled specialisation."""
    view = np.require(values, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view


def create_workspace(*shape: int) -> np.ndarray:
    """Allocate float64 values at the start of a cache line. NumPy aligns to 16 bytes, which splits vector loads."""
    buffer = np.empty(math.prod(shape) + 8)
    start = -(buffer.ctypes.data // 8) % 8
    return buffer[start : start + math.prod(shape)].reshape(shape)


def _make_bit_cast(source: Any, target: Any) -> Any:
    def infer_signature(typing_context: Any, value: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate_code

    return intrinsic(infer_signature)


_cast_to_bits = _make_bit_cast(numba.float64, numba.int64)
_cast_to_float = _make_bit_cast(numba.int64, numba.float64)
_cast_to_bits32 = _make_bit_cast(numba.float32, numba.int32)
_cast_to_float32 = _make_bit_cast(numba.int32, numba.float32)

_LN2 = math.log(2.0)
# Adding 1.5 × 2^52 rounds a float to an integer and leaves that integer in its lowest bits.
_ROUNDING_OFFSET = 1.5 * 2.0**52


@compile_inline
def clamp(x: Any, low: Any, high: Any) -> Any:
    """Limit `x` to [low, high]. NaN becomes `low`."""
    x = x if x > low else low
    return x if x < high else high


@compile_inline
def exp(x: float) -> float:
    """e^x to 1e-12, for |x| up to 700: 2^k times the Taylor series of the remainder."""
    x = clamp(x, -700.0, 700.0)
    shifted = x * (1 / _LN2) + _ROUNDING_OFFSET
    r = x - (shifted - _ROUNDING_OFFSET) * _LN2
    tail = 1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800))))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * tail)))))
    return series * _cast_to_float((_cast_to_bits(shifted) + 1023) << 52)


@compile_inline
def exp32(x: Any) -> Any:
    """`exp` of a float32 to 2e-7, for |x| up to 87, at twice the vector width."""
    f32 = np.float32
    x = clamp(x, f32(-87), f32(87))
    shifted = x * f32(1 / _LN2) + f32(1.5 * 2**23)
    k = shifted - f32(1.5 * 2**23)
    # ln 2 is split, so that the first product is exact.
    r = x - k * f32(355 / 512) - k * f32(_LN2 - 355 / 512)
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * tail)))
    return series * _cast_to_float32(np.int32((_cast_to_bits32(shifted) + 127) << 23))


@compile_inline
def log(x: float) -> float:
    """ln x to 1e-7, for positive x: the exponent, plus the artanh series of the mantissa."""
    bits = _cast_to_bits(x)
    exponent = _cast_to_float((bits >> 52) | 0x4330000000000000) - (2.0**52 + 1023)
    mantissa = _cast_to_float((bits & 0xFFFFFFFFFFFFF) | 0x3FF0000000000000)
    s = (mantissa - math.sqrt(2.0)) / (mantissa + math.sqrt(2.0))
    s2 = s * s
    return (exponent + 0.5) * _LN2 + 2 * s * (1 + s2 * (1 / 3 + s2 * (1 / 5 + s2 * (1 / 7))))


@compile_inline
def tanh(x: Any) -> Any:
    """tanh of a float32, to 1e-4: Lambert's continued fraction, clamped where it reaches 1."""
    f32 = np.float32
    x = clamp(x, f32(-4.97), f32(4.97))
    x2 = x * x
    numerator = x * (f32(135135) + x2 * (f32(17325) + x2 * (f32(378) + x2)))
    return numerator / (f32(135135) + x2 * (f32(62370) + x2 * (f32(3150) + x2 * f32(28))))
