"""Read a tile's bytes in blocks that stay in the processor's cache. Nothing is mapped."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ksect.jobs import limits
from ksect.jobs.errors import KsectError
from ksect.jobs.parity.tensors.tensor import Tensor
from ksect.jobs.text import open_bytes

_COMPARED_AT_ONCE = 64 * 1024  # elements
_CHEAP_READ_BYTES = 64 * limits.KIB
_LARGEST_READ_BYTES = 8 * limits.MIB


def same_bytes(a: Tensor, b: Tensor) -> bool:
    if a.dtype != b.dtype:
        return False
    both = zip(blocks(a, _COMPARED_AT_ONCE), blocks(b, _COMPARED_AT_ONCE), strict=True)
    return all(first == second for first, second in both)


def blocks(tile: Tensor, block_elements: int) -> Iterator[bytearray]:
    """The elements in row-major order. Each block is overwritten by the next."""
    with _open(tile) as file:
        block = bytearray(min(tile.elements, block_elements) * tile.item_bytes)
        for start in range(0, tile.nbytes, len(block)):
            if tile.nbytes - start < len(block):
                block = bytearray(tile.nbytes - start)
            _fill(block, file, tile)
            yield block


@contextmanager
def _open(tile: Tensor) -> Iterator[io.BufferedIOBase]:
    """A stream of the tile's elements."""
    source = tile.source
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open_bytes(Path(source)) as file:
            file.seek(tile.offset)
            yield file if tile.contiguous else io.BytesIO(_gathered(tile, file))
    except OSError as error:
        raise KsectError(f"{source!s}: cannot be read: {error.strerror}") from None


def _fill(block: bytearray | memoryview, file: io.BufferedIOBase, tile: Tensor) -> None:
    if file.readinto(block) < len(block):
        raise KsectError(f"{tile.source!s}: was truncated while it was being read")


def _gathered(tile: Tensor, file: io.BufferedIOBase) -> bytes:
    """Collect scattered elements, without reading much of what lies between them."""
    import numpy as np

    item = np.dtype(f"V{tile.item_bytes}" if tile.item_bytes > 8 else f"u{tile.item_bytes}")

    def gather(part: Tensor, into: Any) -> None:
        if part.extent <= min(_LARGEST_READ_BYTES, max(_CHEAP_READ_BYTES, 4 * part.nbytes)):
            stretch = bytearray(part.extent)
            file.seek(part.offset)
            _fill(stretch, file, part)
            strides = [step * item.itemsize for step in part.strides]
            into[...] = np.ndarray(part.shape, item, stretch, strides=strides)
            return
        axis = next(axis for axis, size in enumerate(part.shape) if size > 1)
        if part.narrowed(axis, 0, 1).contiguous:
            for number, run in enumerate(into.reshape(part.shape[axis], -1).view(np.uint8)):
                file.seek(part.offset + number * part.strides[axis] * item.itemsize)
                _fill(run.data, file, part)
            return
        half = (part.shape[axis] + 1) // 2
        for start in (0, half):
            window = (*[slice(None)] * axis, slice(start, start + half))
            gather(part.narrowed(axis, start, half), into[window])

    order = tile.storage_order
    elements = np.empty(tile.permuted(order).shape, item)
    gather(tile.permuted(order), elements)
    stored, ordered = elements.transpose(np.argsort(order)), np.empty(tile.shape, item)
    # In strips, because a transposing copy in one go misses the cache at every element.
    width = tile.shape[-1] if order == sorted(order) else max(8, tile.shape[-1] // 256)
    for start in range(0, tile.shape[-1], width):
        ordered[..., start : start + width] = stored[..., start : start + width]
    return ordered.tobytes()
