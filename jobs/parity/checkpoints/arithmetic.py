"""Decode two tiles and measure their difference.

`_exact` defines the figures. `_quick` gives the same for ordinary blocks of floats, several times
faster, and declines all others. Neither uses BLAS, whose sums depend on the processor and the
number of threads: a cluster must give the same digits as one process.
"""

import math
import threading
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ksect.jobs.parity.checkpoints.blocks import BLOCK_ELEMENTS, blocks
from ksect.jobs.parity.checkpoints.figures import Figures
from ksect.jobs.parity.checkpoints.tensor import DTYPES, Tensor

Array = NDArray[Any]

_ROW = 256  # elements that are added in float32; the rows' sums are added in float64
_SMALLEST_SQUARES = 1e-24  # below this, terms that underflow in float32 could matter


class _Scratch(threading.local):
    """Kept by each thread: fresh memory for every step would cost more than the arithmetic."""

    def __init__(self) -> None:
        self.float32 = np.empty((3, BLOCK_ELEMENTS), np.float32)
        self.float64 = np.empty((2, BLOCK_ELEMENTS), np.float64)


_scratch = _Scratch()


def measure_tile(a: Tensor, b: Tensor, rtol: float, atol: float) -> Figures:
    total = Figures()
    floats = all(tile.dtype.startswith(("F", "BF")) and tile.dtype != "F64" for tile in (a, b))
    with np.errstate(all="ignore"):
        for raw_a, raw_b in zip(blocks(a), blocks(b), strict=True):
            figures = None
            if floats and len(raw_a) == BLOCK_ELEMENTS * a.item_bytes:
                figures = _quick(*_as_float32(raw_a, a.dtype, raw_b, b.dtype), rtol, atol)
            if figures is None:
                figures = _exact(_decode(raw_a, a.dtype), _decode(raw_b, b.dtype), rtol, atol)
            total = total.joined(figures)
    return total


def _decode(raw: bytearray, dtype: str) -> Array:
    if dtype == "BOOL":
        return np.frombuffer(raw, np.uint8) != 0
    if dtype == "BF16":
        return (np.frombuffer(raw, np.uint16).astype(np.uint32) << 16).view(np.float32)
    if dtype.startswith("F8"):
        return _float8_values(dtype).take(np.frombuffer(raw, np.uint8))
    return np.frombuffer(raw, DTYPES[dtype].name)


@cache
def _float8_values(dtype: str) -> Array:
    codes = np.arange(256, dtype=np.uint8)
    return codes.view(getattr(ml_dtypes, DTYPES[dtype].name)).astype(np.float32)


def _exact(stored_a: Array, stored_b: Array, rtol: float, atol: float) -> Figures:
    wide = np.result_type(stored_a, stored_b, np.float64)
    a, b = stored_a.astype(wide), stored_b.astype(wide)
    if any(side.dtype.kind in "iu" and side.itemsize == 8 for side in (stored_a, stored_b)):
        (high_a, low_a), (high_b, low_b) = _split(stored_a), _split(stored_b)
        error = np.abs((high_b - high_a) + (low_b - low_a))
    else:
        error = np.abs(b - a)

    beyond_any_tolerance = ~np.isfinite(error)
    if beyond_any_tolerance.any():
        # NaN against NaN, or an infinity against the same, is no difference and spoils no figure.
        alike = beyond_any_tolerance & ((a == b) | (np.isnan(a) & np.isnan(b)))
        a[alike] = b[alike] = error[alike] = 0
        beyond_any_tolerance &= ~alike
    size = np.abs(a)
    past = beyond_any_tolerance | (error > atol + rtol * size)
    relative = np.where((error == 0) | np.isinf(error), error, error / size)
    a, b = a.view(np.float64), b.view(np.float64)  # complex numbers as pairs
    return Figures(
        int(np.count_nonzero(past)),
        float(error.max()),
        float(relative.max()),
        float(error.sum()),
        *(float(np.einsum("i,i", x, y)) for x, y in ((a, a), (b, b), (a, b))),
    )


def _split(values: Array) -> tuple[Array, Array]:
    """Two terms that a float64 holds exactly, where it would round a 64-bit integer."""
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return values.astype(np.result_type(values, np.float64)), np.zeros(1)
    low = np.fmod(values, values.dtype.type(2**11))
    return (values - low).astype(np.float64), low.astype(np.float64)


def _as_float32(
    raw_a: bytearray, dtype_a: str, raw_b: bytearray, dtype_b: str
) -> tuple[Array, Array]:
    """Decode two whole blocks, in any order so long as it is the same."""
    a, b, _ = _scratch.float32
    for raw, dtype, values in ((raw_a, dtype_a, a), (raw_b, dtype_b, b)):
        if dtype_a == dtype_b == "BF16":
            # A bfloat16 is the upper half of a float32, so each word gives two without widening.
            pairs, halves = np.frombuffer(raw, np.uint32), values.view(np.uint32).reshape(2, -1)
            np.left_shift(pairs, 16, out=halves[0])
            np.bitwise_and(pairs, 0xFFFF0000, out=halves[1])
        else:
            np.copyto(values, _decode(raw, dtype))
    return a, b


def _quick(a: Array, b: Array, rtol: float, atol: float) -> Figures | None:
    """The count is exact, and the other figures are good to about seven digits."""
    squares_a, squares_b = _squares(a), _squares(b)
    # NaN and infinity fail here too. With norms far apart, `products` below would lose digits.
    if not _SMALLEST_SQUARES < squares_a < 16 * squares_b < 256 * squares_a < math.inf:
        return None
    error = _scratch.float32[2]
    np.abs(np.subtract(b, a, out=error), out=error)
    worst = error.argmax()
    max_abs = abs(float(b[worst]) - float(a[worst]))
    if max_abs == 0:
        return Figures(0, 0.0, 0.0, 0.0, squares_a, squares_a, squares_a)
    squares_error = _squares(error)
    sum_abs = float(np.einsum("ij->i", error.reshape(-1, _ROW)).sum(dtype=np.float64))
    if rtol or atol:
        past = _count_past_tolerance(a, b, rtol, atol)
    else:
        past = int(np.count_nonzero(error.view(np.uint32)))

    relative = np.abs(np.divide(error, a, out=error), out=error)
    worst = relative.argmax()
    if math.isnan(relative[worst]):  # zero on both sides
        worst = np.fmax(relative, 0, out=relative).argmax()
    max_rel = float(np.abs((np.float64(b[worst]) - np.float64(a[worst])) / np.float64(a[worst])))
    if math.isinf(squares_error) or (math.isinf(relative[worst]) and a[worst] != 0):
        return None
    # Derived from the error, a cosine close to 1 keeps more digits than float32 has.
    products = (squares_a + squares_b - squares_error) / 2
    return Figures(past, max_abs, max_rel, sum_abs, squares_a, squares_b, products)


def _squares(values: Array) -> float:
    rows = values.reshape(-1, _ROW)
    return float(np.einsum("ij,ij->i", rows, rows).sum(dtype=np.float64))


def _count_past_tolerance(a: Array, b: Array, rtol: float, atol: float) -> int:
    """In float64, since rounding would move elements across the edge."""
    allowed, error = _scratch.float64
    np.copyto(allowed, a)
    np.copyto(error, b)
    np.abs(np.subtract(error, allowed, out=error), out=error)
    if not rtol:
        return int(np.count_nonzero(error > atol))
    np.abs(allowed, out=allowed)
    allowed *= rtol
    allowed += atol
    return int(np.count_nonzero(error > allowed))
