"""How a check spreads its pieces of work without knowing where they run."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

Piece = TypeVar("Piece")
Part = TypeVar("Part")


class Mapper(Protocol):
    def __call__(self, work: Callable[[Piece], Part], pieces: Iterable[Piece], /) -> Iterator[Part]:
        """Yield `work(piece)` in order, reading only a few pieces ahead.

        `work` may run in another process that sees the same files at the same absolute paths,
        so it, the pieces and the parts must pickle.
        """


def in_process(work: Callable[[Piece], Part], pieces: Iterable[Piece], /) -> Iterator[Part]:
    return map(work, pieces)
