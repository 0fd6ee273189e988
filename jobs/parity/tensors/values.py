"""Compare the values of pairs of tensors, in pieces that a Mapper may run anywhere.

How tensors are cut, and the order in which figures add up, depend on the tensors alone. So the
result is the same to the last bit with any Mapper and any number of threads.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import compress
from typing import NamedTuple, TypeVar

from ksect.jobs import limits
from ksect.jobs.parity.mapper import Mapper
from ksect.jobs.parity.tensors.blocks import same_bytes
from ksect.jobs.parity.tensors.tensor import Figures, Tensor, tiles

Value = TypeVar("Value")
Pairs = dict[str, tuple[Tensor, Tensor]]

TILE_BYTES = 8 * limits.MIB  # a thread's unit of work
PIECE_BYTES = 256 * limits.MIB  # a task's
_PIECE_TILES = 10_000
_MOST_THREADS = 4
_WORTH_A_THREAD_BYTES = 256 * limits.KIB


class _Tile(NamedTuple):
    name: str
    a: Tensor
    b: Tensor
    rtol: float
    atol: float


def measure(pairs: Pairs, rtol: float, atol: float, mapper: Mapper) -> dict[str, Figures]:
    """Figures for each pair of one shape. Pairs of equal bytes are never decoded."""
    if not pairs:
        return {}
    probed = mapper(partial(_run, _is_same), _pieces(pairs, rtol, atol))
    unequal = {name for part in probed for name, same in part if not same}

    figures = dict.fromkeys(pairs, Figures())
    if unequal:
        to_decode = {name: pair for name, pair in pairs.items() if name in unequal}
        for part in mapper(partial(_run, _figures), _pieces(to_decode, rtol, atol)):
            for name, more in part:
                figures[name] = figures[name].joined(more)
    return figures


def _pieces(pairs: Pairs, rtol: float, atol: float) -> Iterator[list[_Tile]]:
    piece, size = [], 0
    for tile in _tiles(pairs, rtol, atol):
        piece.append(tile)
        size += max(tile.a.nbytes, tile.b.nbytes)
        if size >= PIECE_BYTES or len(piece) >= _PIECE_TILES:
            yield piece
            piece, size = [], 0
    if piece:
        yield piece


def _tiles(pairs: Pairs, rtol: float, atol: float) -> Iterator[_Tile]:
    for name, (a, b) in pairs.items():
        tolerances = rtol, atol
        if a.packed:
            a, b, tolerances = a.as_bytes(), b.as_bytes(), (0.0, 0.0)
        for first, second in tiles(a, b, TILE_BYTES // max(a.item_bytes, b.item_bytes)):
            yield _Tile(name, _trimmed(first), _trimmed(second), *tolerances)


def _trimmed(tile: Tensor) -> Tensor:
    """A tile that travels with its data takes only its own."""
    if isinstance(tile.source, str):
        return tile
    return tile._replace(source=tile.source[tile.offset : tile.offset + tile.extent], offset=0)


def _run(work: Callable[[_Tile], Value], piece: list[_Tile]) -> list[tuple[str, Value]]:
    # Over small tiles, threads would only fight for the interpreter.
    is_large = [tile.a.nbytes >= _WORTH_A_THREAD_BYTES for tile in piece]
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as threads:
        large = iter(list(threads.map(work, compress(piece, is_large))))
    return [
        (tile.name, next(large) if done else work(tile))
        for tile, done in zip(piece, is_large, strict=True)
    ]


def _is_same(tile: _Tile) -> bool:
    return same_bytes(tile.a, tile.b)


def _figures(tile: _Tile) -> Figures:
    from ksect.jobs.parity.tensors.arithmetic import measure_tile

    return measure_tile(tile.a, tile.b, tile.rtol, tile.atol)
