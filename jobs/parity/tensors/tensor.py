"""A tensor that stays on disk: its type, and where its elements lie."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Dtype(NamedTuple):
    bits: int
    name: str  # in torch, and in numpy or ml_dtypes


# By the names that safetensors gives them, which results use for torch files too.
DTYPES = {
    "BOOL": Dtype(8, "bool"),
    **{f"U{bits}": Dtype(bits, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"I{bits}": Dtype(bits, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": Dtype(bits, f"float{bits}") for bits in (16, 32, 64)},
    **{f"C{bits}": Dtype(bits, f"complex{bits}") for bits in (64, 128)},
    "BF16": Dtype(16, "bfloat16"),
    "F8_E4M3": Dtype(8, "float8_e4m3fn"),
    "F8_E4M3FNUZ": Dtype(8, "float8_e4m3fnuz"),
    "F8_E5M2": Dtype(8, "float8_e5m2"),
    "F8_E5M2FNUZ": Dtype(8, "float8_e5m2fnuz"),
    "F8_E8M0": Dtype(8, "float8_e8m0fnu"),
    "F6_E2M3": Dtype(6, "float6_e2m3fn"),
    "F6_E3M2": Dtype(6, "float6_e3m2fn"),
    "F4": Dtype(4, "float4_e2m1fn_x2"),
}


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    source: str | bytes  # a file's absolute path, or the data where no file holds it as it is
    offset: int  # of the first element, in bytes
    strides: tuple[int, ...]  # in elements

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.elements * DTYPES[self.dtype].bits // 8

    @property
    def packed(self) -> bool:
        """Whether elements share bytes. Such a tensor can be read only `as_bytes`."""
        return DTYPES[self.dtype].bits < 8

    @property
    def item_bytes(self) -> int:
        return DTYPES[self.dtype].bits // 8

    @property
    def extent(self) -> int:
        """Bytes from the start of the first element to the end of the last."""
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.item_bytes

    @property
    def contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, row_major(self.shape), strict=True)
        return all(size == 1 or step == expected for size, step, expected in axes)

    @property
    def storage_order(self) -> list[int]:
        """The axes, from the longest step to the shortest."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    def as_bytes(self) -> "Tensor":
        return self._replace(dtype="U8", shape=(self.nbytes,), strides=(1,))

    def flattened(self) -> "Tensor":
        """Of a contiguous tensor."""
        return self._replace(shape=(self.elements,), strides=(1,))

    def permuted(self, axes: Sequence[int]) -> "Tensor":
        return self._replace(
            shape=tuple(self.shape[axis] for axis in axes),
            strides=tuple(self.strides[axis] for axis in axes),
        )

    def narrowed(self, axis: int, start: int, length: int) -> "Tensor":
        length = min(length, self.shape[axis] - start)
        return self._replace(
            shape=(*self.shape[:axis], length, *self.shape[axis + 1 :]),
            offset=self.offset + start * self.strides[axis] * self.item_bytes,
        )


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of a contiguous tensor."""
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


def tiles(a: Tensor, b: Tensor, most_elements: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Cut two tensors of one shape alike. Where their layouts allow, the tiles are flat."""
    if not a.elements:
        return
    a, b = a.permuted(a.storage_order), b.permuted(a.storage_order)
    if a.contiguous and b.contiguous:
        a, b = a.flattened(), b.flattened()
        for start in range(0, a.elements, most_elements):
            yield a.narrowed(0, start, most_elements), b.narrowed(0, start, most_elements)
    elif a.elements <= most_elements:
        yield a, b
    else:
        # Tiles that are nearly square have long runs of neighbours in either layout.
        axis = a.shape.index(max(a.shape))
        half = (a.shape[axis] + 1) // 2
        for start in (0, half):
            first, second = a.narrowed(axis, start, half), b.narrowed(axis, start, half)
            yield from tiles(first, second, most_elements)


@dataclass
class Checkpoint:
    tensors: dict[str, Tensor] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)  # that hold the tensors
    metadata: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # on what was left unread


def top_prefix(name: str) -> str:
    return name.partition(".")[0]


class Figures(NamedTuple):
    """Sums and maxima of a difference, in a form that adds up from blocks to a whole tensor."""

    past_tolerance: int = 0
    max_abs: float = 0.0
    max_rel: float = 0.0
    sum_abs: float = 0.0
    squares_a: float = 0.0
    squares_b: float = 0.0
    products: float = 0.0

    def joined(self, other: "Figures") -> "Figures":
        return Figures(
            self.past_tolerance + other.past_tolerance,
            _greater(self.max_abs, other.max_abs),
            _greater(self.max_rel, other.max_rel),
            self.sum_abs + other.sum_abs,
            self.squares_a + other.squares_a,
            self.squares_b + other.squares_b,
            self.products + other.products,
        )

    @property
    def cosine(self) -> float:
        if self.max_abs == 0:
            return 1.0
        norms = math.sqrt(self.squares_a) * math.sqrt(self.squares_b)
        if not math.isfinite(norms):
            return math.nan
        return max(-1.0, min(1.0, self.products / norms)) if norms else 0.0


def _greater(x: float, y: float) -> float:
    """`max` would drop a NaN in second place."""
    return y if y > x or math.isnan(y) else x
